"""Stepwise selection of a control law's terms, by forward selection and backward elimination."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from hardwire.learners.imitation.control_law import (
    BACK_CALCULATION,
    CLAMPING,
    FILTERED_DERIVATIVE,
    FIRST_TERM,
    FREEZE,
    INTEGRATOR_BIAS,
    INTEGRATOR_MAX,
    INTEGRATOR_MIN,
    LEAK_RATE,
    LOWER_HINGE,
    NO_INTEGRATOR,
    UNWIND_ONLY,
    UPPER_HINGE,
    BasisTerm,
    ControlLaw,
    RegressionData,
)

_MAX_TERMS = 24
_FITTED_ADDITIONS = 3
"""Number of additions, ranked by their first-order gain, that are fitted in full."""
_FITTED_REMOVALS = 2
_MIN_PARAMETER_PENALTY = 0.05
_MIN_COST_REDUCTION = 0.01
_BREAKPOINT_QUANTILES = 0.15, 0.5, 0.85
_INITIAL_DECAY_RATES = 0.4, 0.1, 0.02


class StepwiseSelector:
    """Minimizes log(mean squared error + `loss_floor`) plus a penalty for each free parameter.

    `is_indicator` marks the features of `data` that are 0 or 1, which get no hinge terms.
    """

    def __init__(
        self, data: RegressionData, is_indicator: Sequence[bool], loss_floor: float
    ) -> None:
        self._data = data
        self._is_indicator = is_indicator
        self._loss_floor = loss_floor
        row_count = len(data.targets)
        self._parameter_penalty = max(_MIN_PARAMETER_PENALTY, 2 * math.log(row_count) / row_count)
        self._breakpoints = np.quantile(data.features, _BREAKPOINT_QUANTILES, axis=1).T.tolist()

    def select_law(self, initial_laws: Sequence[ControlLaw], kinds: Sequence[int]) -> ControlLaw:
        """Return a local optimum reached from the best of `initial_laws`, by adding `kinds`."""
        neighborhoods = (
            self._propose_removals,
            self._propose_anti_windup_schemes,
            functools.partial(self._propose_additions, kinds=kinds),
        )
        cost, law = self._fit_best(initial_laws)
        for _ in range(2 * _MAX_TERMS):
            for propose_neighbors in neighborhoods:
                neighbor_cost, neighbor = self._fit_best(propose_neighbors(law))
                if neighbor_cost < cost - _MIN_COST_REDUCTION:
                    cost = neighbor_cost
                    law = neighbor
                    break
            else:
                break
        return law

    def iterate_pruned_laws(self, law: ControlLaw) -> Iterator[ControlLaw]:
        """Yield `law`, then each result of backward elimination that still has a term."""
        while law.terms:
            yield law
            _, law = self._fit_best(self._propose_removals(law))

    def _fit_best(self, laws: Iterable[ControlLaw]) -> tuple[float, ControlLaw]:
        """Fit each of `laws`, and return the lowest cost and its law. The default cost is inf."""
        best_cost = math.inf
        best_law = ControlLaw(NO_INTEGRATOR, (), np.zeros(FIRST_TERM))
        for law in laws:
            fitted_law, loss = law.fit_parameters(self._data)
            penalty = self._parameter_penalty * len(fitted_law.free_indices)
            cost = math.log(loss + self._loss_floor) + penalty
            if cost < best_cost:
                best_cost = cost
                best_law = fitted_law
        return best_cost, best_law

    def _propose_anti_windup_schemes(self, law: ControlLaw) -> Iterator[ControlLaw]:
        if not law.has_integrator:
            return
        law = law.replace_parameter(INTEGRATOR_MIN, self._data.output_min)
        law = law.replace_parameter(INTEGRATOR_MAX, self._data.output_max)
        for scheme in (FREEZE, UNWIND_ONLY, BACK_CALCULATION, CLAMPING):
            if scheme != law.anti_windup:
                yield replace(law, anti_windup=scheme)

    def _propose_removals(self, law: ControlLaw) -> Iterator[ControlLaw]:
        """Yield `law` without each of the weights that have the lowest Wald statistics."""
        data = self._data
        free_indices = law.free_indices
        jacobian = law.compute_jacobian(data, law.compute_residuals(data), free_indices)
        hessian = np.einsum("in,jn->ij", jacobian, jacobian)
        covariance = np.linalg.inv(hessian + np.diag(1e-10 * np.diag(hessian) + 1e-9))
        variances = dict(zip(free_indices, np.abs(np.diag(covariance)), strict=True))
        weight_indices = [*law.optional_parameters, *range(FIRST_TERM, len(law.parameters), 2)]
        weight_indices.sort(key=lambda i: law.parameters[i] ** 2 / variances[i])
        for index in weight_indices[:_FITTED_REMOVALS]:
            # The other parameters compensate to first order, unless that increases the error.
            step = -covariance[free_indices.index(index)] * law.parameters[index] / variances[index]
            reduced_law = min(
                law.apply_step(free_indices, step).replace_parameter(index, 0.0),
                law.replace_parameter(index, 0.0),
                key=lambda candidate: np.sum(candidate.compute_residuals(data) ** 2),
            )
            if index in law.optional_parameters:
                yield replace(reduced_law, optional_parameters=law.optional_parameters - {index})
            else:
                yield reduced_law.remove_term((index - FIRST_TERM) // 2)

    def _propose_additions(self, law: ControlLaw, kinds: Sequence[int]) -> Iterator[ControlLaw]:
        """Yield the extensions of `law` that reduce the squared error most, to first order."""
        if len(law.terms) >= _MAX_TERMS:
            return
        data = self._data
        residuals = law.compute_residuals(data)
        jacobian = law.compute_jacobian(data, residuals, law.free_indices)
        basis = np.linalg.qr(jacobian.T)[0].T.copy()
        scored_laws = []
        for extended_law, weight_index in self._enumerate_additions(law, kinds):
            data.check_budget()
            sensitivity = extended_law.compute_jacobian(data, residuals, [weight_index])[0]
            projection = np.einsum("i,in", np.einsum("in,n", basis, sensitivity), basis)
            orthogonal_part = sensitivity - projection
            squared_norm = np.sum(orthogonal_part**2)
            if squared_norm > 1e-9 * np.sum(sensitivity**2):
                gain = np.sum(orthogonal_part * residuals) ** 2 / squared_norm
                scored_laws.append((gain, extended_law))
        scored_laws.sort(key=lambda pair: -pair[0])
        yield from (extended_law for _, extended_law in scored_laws[:_FITTED_ADDITIONS])

    def _enumerate_additions(
        self, law: ControlLaw, kinds: Sequence[int]
    ) -> Iterator[tuple[ControlLaw, int]]:
        """Yield each extension of `law` by one weight of 0, and that weight's parameter index."""
        if law.has_integrator:
            for index in sorted({INTEGRATOR_BIAS, LEAK_RATE} - law.optional_parameters):
                yield replace(law, optional_parameters=law.optional_parameters | {index}), index
        for feature_index, is_indicator in enumerate(self._is_indicator):
            breakpoints = () if is_indicator else self._breakpoints[feature_index]
            initial_shapes: dict[int, Sequence[float]] = {
                FILTERED_DERIVATIVE: _INITIAL_DECAY_RATES,
                UPPER_HINGE: breakpoints,
                LOWER_HINGE: breakpoints,
            }
            for kind in kinds:
                for shape in initial_shapes.get(kind, [1.0]):
                    yield law.add_term(BasisTerm(kind, feature_index), shape), len(law.parameters)
