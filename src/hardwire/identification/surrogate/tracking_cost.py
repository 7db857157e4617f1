"""A sparse model of the reward, as a weighted sum of absolute and squared deviations.

Fourier features round off the kink of `|measurement - set point|`, which is where a good controller
spends its time. They also cannot extrapolate to another set point.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from hardwire._typing import Floats
from hardwire.identification.surrogate.dataset import TransitionDataset, subsample_indices
from hardwire.language.arithmetic import assemble_expression
lazy from hardwire.language.parse import parse_expression

_MAX_ROWS = 2000
_MAX_TERMS = 8
_MIN_ROWS_PER_TERM = 10
_MAX_PAIRWISE_INPUTS = 12
"""With more inputs, only an exogenous one may be the reference of another."""
_CENTER_QUANTILES = np.linspace(0, 1, 9)
_MAX_ERROR_RATIO = 0.9
"""A term is added only if it reduces the RMS error to this fraction."""
_NEGLIGIBLE_ERROR = 1e-4
_MAX_ERROR = 0.2
"""Both errors are relative to the reward's standard deviation."""
_MAX_CENTER_EVALUATIONS = 10


class TrackingCost(NamedTuple):
    """The negated reward, as a function of a step's actions and the inputs after them."""

    program: Floats
    """The assembled expression. It is empty if no such cost fits."""
    error: float
    """The RMS error of the fit, which is infinite if no such cost fits."""
    reference_indices: tuple[int, ...] = ()
    """The inputs from which a deviation is measured."""


class _Deviation(NamedTuple):
    """`|row[column] - row[reference]| ** power`, with `center` for a `reference` of None."""

    column: int
    power: int
    reference: int | None = None
    center: float = 0.0

    def compute_values(self, rows: Floats) -> Floats:
        reference = self.center if self.reference is None else rows[:, self.reference]
        return np.asarray(np.abs(rows[:, self.column] - reference) ** self.power)

    def format_expression(self) -> str:
        reference = f"({self.center!r})" if self.reference is None else f"x{self.reference}"
        difference = f"(x{self.column} - {reference})"
        return f"abs{difference}" if self.power == 1 else f"{difference} * {difference}"


def fit_tracking_cost(dataset: TransitionDataset) -> TrackingCost:
    """Fit the rewards of `dataset` by forward selection of deviations."""
    no_cost = TrackingCost(np.empty(0), math.inf)
    source_rows = np.flatnonzero(dataset.remaining_steps > 0)
    # The reward of a step in which a set point changes may use either of its values.
    is_held = ~dataset.changes[:, dataset.exogenous_indices].any(axis=1)
    is_valid = dataset.valid_mask[source_rows] & dataset.valid_mask[source_rows + 1]
    source_rows = subsample_indices(source_rows[is_held & is_valid], _MAX_ROWS)
    costs = -dataset.rewards[source_rows]
    max_term_count = min(len(costs) // _MIN_ROWS_PER_TERM, _MAX_TERMS)
    if not max_term_count or not np.ptp(costs):
        return no_cost
    rows = dataset.create_cost_rows(source_rows)
    terms = _select_terms(_list_candidates(dataset, rows), rows, costs, max_term_count)
    (intercept, *weights), residuals = _solve_weights(terms, rows, costs)
    if residuals.std() > _MAX_ERROR * costs.std():
        return no_cost
    summands = [f"({float(intercept)!r})"] + [
        f"({float(weight)!r}) * {term.format_expression()}"
        for weight, term in zip(weights, terms, strict=True)
    ]
    expression = parse_expression(" + ".join(summands), "the fitted cost")
    variables = dict.fromkeys(f"x{i}" for i in range(rows.shape[1]))
    return TrackingCost(
        program=assemble_expression(expression, variables),
        error=float(residuals.std()),
        reference_indices=tuple(term.reference for term in terms if term.reference is not None),
    )


def _list_candidates(dataset: TransitionDataset, rows: Floats) -> list[_Deviation]:
    """List each input's deviations from the others, and then each column's from constants."""
    input_count = len(dataset.inputs)
    pairs = list(itertools.product(dataset.modeled_indices, dataset.exogenous_indices))
    if input_count <= _MAX_PAIRWISE_INPUTS:
        pairs += itertools.combinations(dataset.modeled_indices, 2)
    candidates = [_Deviation(i, power, j) for i, j in pairs for power in (1, 2)]
    for column in [*dataset.modeled_indices, *range(input_count, rows.shape[1])]:
        for center in np.unique(np.quantile(rows[:, column], _CENTER_QUANTILES)).tolist():
            candidates += [_Deviation(column, power, center=center) for power in (1, 2)]
    return candidates


def _select_terms(
    candidates: Sequence[_Deviation], rows: Floats, costs: Floats, max_count: int
) -> list[_Deviation]:
    """Select terms by orthogonal least squares (Chen, Billings and Luo, 1989)."""
    values = np.column_stack([candidate.compute_values(rows) for candidate in candidates])
    min_norms = 1e-12 * np.sum(values**2, axis=0) + 1e-300
    terms: list[_Deviation] = []
    residuals = costs - costs.mean()
    while len(terms) < max_count and residuals.std() > _NEGLIGIBLE_ERROR * costs.std():
        _, orthogonal_values = _solve_weights(terms, rows, values)
        norms = np.sum(orthogonal_values**2, axis=0) + min_norms
        reductions = (residuals @ orthogonal_values) ** 2 / norms
        # Of equivalent candidates, the first has a set point as its reference if any does.
        index = int(np.argmax(reductions >= (1 - 1e-6) * reductions.max()))
        new_terms = _optimize_centers([*terms, candidates[index]], rows, costs)
        _, new_residuals = _solve_weights(new_terms, rows, costs)
        if new_residuals.std() > _MAX_ERROR_RATIO * residuals.std():
            break
        terms = new_terms
        residuals = new_residuals
    return terms


def _optimize_centers(terms: list[_Deviation], rows: Floats, costs: Floats) -> list[_Deviation]:
    """Return `terms` with the constant centers that minimize the error, by variable projection."""
    indices = [i for i, term in enumerate(terms) if term.reference is None]
    if not indices:
        return terms
    scales = rows[:, [terms[i].column for i in indices]].std(axis=0)

    def shift_centers(shifts: Floats) -> list[_Deviation]:
        shifted_terms = terms.copy()
        for i, shift in zip(indices, (shifts * scales).tolist(), strict=True):
            shifted_terms[i] = terms[i]._replace(center=terms[i].center + shift)
        return shifted_terms

    solution = least_squares(
        lambda shifts: _solve_weights(shift_centers(shifts), rows, costs)[1] / costs.std(),
        np.zeros(len(indices)),
        max_nfev=_MAX_CENTER_EVALUATIONS,
    )
    return shift_centers(solution.x)


def _solve_weights(
    terms: Sequence[_Deviation], rows: Floats, targets: Floats
) -> tuple[Floats, Floats]:
    """Return the least-squares weights of a constant and of `terms`, and the residuals."""
    design_matrix = np.column_stack(
        [np.ones(len(rows)), *(term.compute_values(rows) for term in terms)]
    )
    weights = np.linalg.lstsq(design_matrix, targets)[0]
    return weights, targets - design_matrix @ weights
