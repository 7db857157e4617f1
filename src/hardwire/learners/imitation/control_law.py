"""A floating-point control law, and the fitting of its parameters by Levenberg-Marquardt.

    integral = previous integral + integral terms + bias - leak rate * previous integral
    output   = clip(integral + other terms)

The integral starts at the offset and is subject to an anti-windup scheme. Without an integrator, it
stays at the offset. Features and output are scaled to order 1 by powers of two, so a weight that is
rounded here keeps its significant bits in the integer machine.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hardwire._jit import kernel
from hardwire._typing import Floats
from hardwire.numerics.levenberg_marquardt import LevenbergMarquardt

# Kinds of basis term. Each term has a weight and a shape parameter, which is the decay rate of a
# filtered derivative and the breakpoint of a hinge. The other kinds have a fixed shape of 1.
LINEAR, DIFFERENCE, FILTERED_DERIVATIVE, UPPER_HINGE, LOWER_HINGE, INTEGRAL = range(6)

# Anti-windup schemes. The last two are forms of conditional integration: while the output is
# saturated, FREEZE stops the integrator, and UNWIND_ONLY lets it move out of saturation.
NO_INTEGRATOR, BACK_CALCULATION, CLAMPING, FREEZE, UNWIND_ONLY = range(5)

# Indices into the parameter vector. A weight and a shape for each term follow from FIRST_TERM.
OFFSET, INTEGRATOR_BIAS, LEAK_RATE, TRACKING_GAIN, INTEGRATOR_MIN, INTEGRATOR_MAX = range(6)
FIRST_TERM = 6

# Bits of a row's flags.
RUN_START = 1
STALLED = 2
UNSCORED = 4

_FINITE_DIFFERENCE_STEP = 1e-7
_MIN_DECAY_RATE = 2.0**-10
_MINIMIZER = LevenbergMarquardt(
    initial_damping=1e-4,
    min_damping=1e-10,
    max_damping=1e3,
    damping_increase=10,
    damping_decrease=30,
    tolerance=2e-3,
    is_scale_invariant=True,
)


class BasisTerm(NamedTuple):
    kind: int
    feature_index: int


@dataclass(frozen=True)
class RegressionData:
    """The time series to which a control law is fitted."""

    features: Floats
    """Shape (features, rows)."""
    targets: Floats
    """The logged output, or NaN where it is unknown."""
    flags: Any
    output_min: float
    output_max: float
    observer_gain: float
    """Fraction of each output error that corrects the integrator, so that drift does not dominate
    the fit. The synthesized machine has no such observer."""
    check_budget: Callable[[], None]


class _Fit(NamedTuple):
    """A law with its residuals, which the loss and the Jacobian both need."""

    law: ControlLaw
    residuals: Floats


@dataclass(frozen=True, eq=False)
class ControlLaw:
    anti_windup: int
    terms: tuple[BasisTerm, ...]
    parameters: Floats
    optional_parameters: frozenset[int] = frozenset()
    """Which of INTEGRATOR_BIAS and LEAK_RATE the law includes."""

    @property
    def has_integrator(self) -> bool:
        return self.anti_windup != NO_INTEGRATOR

    @property
    def free_indices(self) -> list[int]:
        """The indices of the parameters that are fitted."""
        indices = [OFFSET, *sorted(self.optional_parameters)]
        if self.anti_windup == BACK_CALCULATION:
            indices.append(TRACKING_GAIN)
        elif self.anti_windup == CLAMPING:
            indices += INTEGRATOR_MIN, INTEGRATOR_MAX
        for i, term in enumerate(self.terms):
            indices.append(get_weight_index(i))
            if term.kind in (FILTERED_DERIVATIVE, UPPER_HINGE, LOWER_HINGE):
                indices.append(get_shape_index(i))
        return indices

    def add_term(self, term: BasisTerm, shape: float = 1.0) -> ControlLaw:
        """Return a copy that also has `term`, with a weight of 0."""
        parameters = np.append(self.parameters, (0.0, shape))
        return replace(self, terms=(*self.terms, term), parameters=parameters)

    def remove_term(self, index: int) -> ControlLaw:
        """Return a copy without the term at `index`."""
        parameters = np.delete(self.parameters, (get_weight_index(index), get_shape_index(index)))
        terms = self.terms[:index] + self.terms[index + 1 :]
        return replace(self, terms=terms, parameters=parameters)

    def replace_parameter(self, index: int, value: float) -> ControlLaw:
        parameters = self.parameters.copy()
        parameters[index] = value
        return replace(self, parameters=parameters)

    def apply_step(self, indices: Sequence[int], step: Floats) -> ControlLaw:
        """Return a copy with `step` added to the parameters at `indices`, within their bounds."""
        parameters = self.parameters.copy()
        parameters[indices] += step
        parameters[[LEAK_RATE, TRACKING_GAIN]] = parameters[[LEAK_RATE, TRACKING_GAIN]].clip(0, 1)
        for i, term in enumerate(self.terms):
            if term.kind == FILTERED_DERIVATIVE:
                index = get_shape_index(i)
                parameters[index] = min(max(parameters[index], _MIN_DECAY_RATE), 1)
        return replace(self, parameters=parameters)

    def simulate_response(self, data: RegressionData) -> tuple[Floats, Floats]:
        """Return the residual of each row of `data`, and the peak magnitudes of the law's state.

        There is one peak for each term's filter, or 0 if it has none, then one for the integrator.
        """
        return _simulate_response(
            data.features,
            data.targets,
            data.flags,
            np.array(self.terms, np.int64).reshape(-1, 2),
            self.parameters,
            self.anti_windup,
            data.output_min,
            data.output_max,
            data.observer_gain,
        )

    def compute_residuals(self, data: RegressionData) -> Floats:
        return self.simulate_response(data)[0]

    def compute_jacobian(
        self, data: RegressionData, residuals: Floats, indices: Sequence[int]
    ) -> Floats:
        """Return the forward differences of `residuals`, with a row for each of `indices`."""
        perturbed_laws = (
            self.replace_parameter(i, self.parameters[i] + _FINITE_DIFFERENCE_STEP) for i in indices
        )
        perturbed_residuals = np.array([law.compute_residuals(data) for law in perturbed_laws])
        return (perturbed_residuals - residuals) / _FINITE_DIFFERENCE_STEP

    def fit_parameters(
        self, data: RegressionData, max_iterations: int = 20, fixed_indices: Sequence[int] = ()
    ) -> tuple[ControlLaw, float]:
        """Return the law fitted to `data` by Levenberg-Marquardt, and its mean squared error."""
        indices = [i for i in self.free_indices if i not in fixed_indices]

        def compute_derivatives(fit: _Fit) -> tuple[Floats, Floats]:
            data.check_budget()
            jacobian = fit.law.compute_jacobian(data, fit.residuals, indices)
            gradient = np.einsum("in,n", jacobian, fit.residuals)
            return gradient, np.einsum("in,jn->ij", jacobian, jacobian)

        def apply_step(fit: _Fit, step: Floats) -> _Fit:
            law = fit.law.apply_step(indices, step)
            return _Fit(law, law.compute_residuals(data))

        initial_fit = _Fit(self, self.compute_residuals(data))
        fit, loss = _MINIMIZER.minimize_loss(
            initial_fit, _sum_squared_residuals, compute_derivatives, apply_step, max_iterations
        )
        scored_mask = ~np.isnan(data.targets) & (data.flags & (STALLED | UNSCORED) == 0)
        return fit.law, loss / max(int(scored_mask.sum()), 1)


def get_weight_index(term_index: int) -> int:
    return FIRST_TERM + 2 * term_index


def get_shape_index(term_index: int) -> int:
    return FIRST_TERM + 2 * term_index + 1


def _sum_squared_residuals(fit: _Fit) -> float:
    return float(np.einsum("n,n", fit.residuals, fit.residuals))


@kernel
def _simulate_response(
    features: Floats,
    targets: Floats,
    flags: Any,
    terms: Any,
    parameters: Floats,
    anti_windup: int,
    output_min: float,
    output_max: float,
    observer_gain: float,
) -> tuple[Floats, Floats]:
    row_count = len(targets)
    direct_sum = np.zeros(row_count)
    integrand = np.zeros(row_count)
    peaks = np.zeros(len(terms) + 1)
    for i in range(len(terms)):
        kind = terms[i, 0]
        values = features[terms[i, 1]]
        weight = parameters[FIRST_TERM + 2 * i]
        shape = parameters[FIRST_TERM + 2 * i + 1]
        if kind in (LINEAR, INTEGRAL):
            destination = direct_sum if kind == LINEAR else integrand
            for t in range(row_count):
                destination[t] += weight * values[t]
        elif kind in (UPPER_HINGE, LOWER_HINGE):
            sign = 1.0 if kind == UPPER_HINGE else -1.0
            for t in range(row_count):
                direct_sum[t] += weight * max(sign * (values[t] - shape), 0.0)
        else:
            derivative = 0.0
            peak = 0.0
            for t in range(1, row_count):
                if flags[t] & RUN_START:
                    derivative = 0.0
                else:
                    derivative = (1 - shape) * derivative + values[t] - values[t - 1]
                # Flushing to zero avoids slow arithmetic on subnormal numbers.
                derivative = derivative if abs(derivative) > 1e-30 else 0.0
                direct_sum[t] += weight * derivative
                peak = max(peak, abs(derivative))
            peaks[i] = peak

    residuals = np.zeros(row_count)
    integral = parameters[OFFSET]
    saturation_excess = 0.0
    peak = 0.0
    for t in range(row_count):
        if flags[t] & RUN_START:
            integral = parameters[OFFSET]
            saturation_excess = 0.0
        if flags[t] & STALLED:
            continue
        previous_integral = integral
        if anti_windup != NO_INTEGRATOR:
            leak = parameters[LEAK_RATE] * integral
            integral += integrand[t] + parameters[INTEGRATOR_BIAS] - leak
            if anti_windup == BACK_CALCULATION:
                integral -= parameters[TRACKING_GAIN] * saturation_excess
            elif anti_windup == CLAMPING:
                integral = max(integral, parameters[INTEGRATOR_MIN])
                integral = min(integral, parameters[INTEGRATOR_MAX])
            peak = max(peak, abs(integral))
        output = min(max(integral + direct_sum[t], output_min), output_max)
        saturation_excess = integral + direct_sum[t] - output
        if (
            anti_windup >= FREEZE
            and saturation_excess
            and (anti_windup == FREEZE or saturation_excess * (integral - previous_integral) > 0)
        ):
            integral = previous_integral
        if not np.isnan(targets[t]):
            if observer_gain:
                integral += observer_gain * (targets[t] - output)
            if not flags[t] & UNSCORED:
                residuals[t] = output - targets[t]
    peaks[-1] = peak
    return residuals, peaks
