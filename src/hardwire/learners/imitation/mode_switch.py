"""Search for the condition that switches a continuous output between two linear laws."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hardwire._typing import Floats, Ints
from hardwire.learners.imitation.control_law import RegressionData
from hardwire.learners.imitation.dataset import Mask
from hardwire.learners.imitation.features import Feature
from hardwire.learners.imitation.rule_induction import Codes, Split
from hardwire.learners.imitation.thresholds import build_condition
from hardwire.machine import Condition

_MAX_CONTINUOUS_INPUTS = 16
"""The search is skipped if there are more continuous inputs."""
_MAX_PAIRED_INDICATORS = 8
_GRID_SIZE = 9
"""Number of thresholds that are evaluated at each level of the grid search."""
_REFINED_FEATURE_COUNT = 4
_SATURATION_MARGIN = 0.005
"""The output counts as saturated within this fraction of its range from a limit."""
_MIN_ROWS_PER_COEFFICIENT = 20
_MIN_MODE_ROWS_PER_COLUMN = 4
_RIDGE = 1e-6

type _Conjunction = tuple[Split, ...]


class ModeCondition(NamedTuple):
    """A conjunction of `splits` on `features`, each of which selects its upper side."""

    features: Sequence[Feature]
    splits: _Conjunction

    def evaluate_rows(self, rows: Ints) -> Mask:
        masks = [
            self.features[split.feature_index].codes[rows] >= split.upper_code
            for split in self.splits
        ]
        return np.asarray(np.all(masks, axis=0))

    def build_conditions(self) -> tuple[Condition, ...]:
        return tuple(
            build_condition(self.features[split.feature_index], split) for split in self.splits
        )


def find_mode_condition(
    features: Sequence[Feature], data: RegressionData, rows: Ints, max_loss: float
) -> ModeCondition | None:
    """Return the best condition if a linear law per mode has a mean squared error below `max_loss`.

    `rows` are the dataset rows of `data`. Rows with a saturated output are ignored, since they
    carry little information about a linear law.
    """
    input_indices = [
        i
        for i, feature in enumerate(features)
        if len(feature.terms) == 1 and not feature.is_indicator
    ]
    margin = _SATURATION_MARGIN * (data.output_max - data.output_min)
    targets = data.targets
    unsaturated_mask = (targets > data.output_min + margin) & (targets < data.output_max - margin)
    min_rows = _MIN_ROWS_PER_COEFFICIENT * (len(input_indices) + 1)
    if len(input_indices) > _MAX_CONTINUOUS_INPUTS or unsaturated_mask.sum() < min_rows:
        return None
    columns = [np.ones(len(rows)), *data.features[input_indices], targets]
    samples = np.column_stack(columns)[unsaturated_mask]
    rows = rows[unsaturated_mask]
    gram_matrix = samples.T @ samples

    @functools.cache
    def compute_loss(splits: _Conjunction) -> float:
        data.check_budget()
        mode_samples = samples[ModeCondition(features, splits).evaluate_rows(rows)]
        smaller_mode_size = min(len(mode_samples), len(samples) - len(mode_samples))
        if smaller_mode_size < _MIN_MODE_ROWS_PER_COLUMN * len(columns):
            return np.inf
        mode_gram_matrix = mode_samples.T @ mode_samples
        residual_sum = _compute_residual_sum(mode_gram_matrix)
        residual_sum += _compute_residual_sum(gram_matrix - mode_gram_matrix)
        return residual_sum / len(samples)

    def compute_split_loss(split: Split) -> float:
        return compute_loss((split,))

    indicator_splits = [
        Split(i, 0, 1, is_upper=True) for i, feature in enumerate(features) if feature.is_indicator
    ]
    candidates: list[_Conjunction] = [(split,) for split in indicator_splits]
    candidates += itertools.combinations(indicator_splits[:_MAX_PAIRED_INDICATORS], 2)
    unique_codes = {
        i: np.unique(feature.codes[rows])
        for i, feature in enumerate(features)
        if not feature.is_indicator
    }
    grids = (_build_split_grid(i, codes) for i, codes in unique_codes.items())
    coarse_splits = [min(grid, key=compute_split_loss) for grid in grids if grid]
    for split in sorted(coarse_splits, key=compute_split_loss)[:_REFINED_FEATURE_COUNT]:
        refined_split = _refine_split(split, unique_codes[split.feature_index], compute_split_loss)
        candidates.append((refined_split,))
    best_splits = min(candidates, key=compute_loss, default=())
    if best_splits and compute_loss(best_splits) < max_loss:
        return ModeCondition(features, best_splits)
    return None


def _build_split_grid(feature_index: int, sorted_codes: Codes) -> list[Split]:
    """Return up to `_GRID_SIZE` evenly spaced splits between adjacent `sorted_codes`."""
    if len(sorted_codes) < 2:
        return []
    indices = np.unique(np.linspace(0, len(sorted_codes) - 2, _GRID_SIZE).astype(int))
    return [
        Split(feature_index, int(sorted_codes[i]), int(sorted_codes[i + 1]), is_upper=True)
        for i in indices
    ]


def _refine_split(
    split: Split, sorted_codes: Codes, compute_loss: Callable[[Split], float]
) -> Split:
    """Return the best split of a coarse-to-fine grid search around `split`."""
    while len(sorted_codes) > _GRID_SIZE + 1:
        center = int(np.searchsorted(sorted_codes, split.upper_code))
        radius = len(sorted_codes) // (_GRID_SIZE - 1) + 1
        sorted_codes = sorted_codes[max(center - radius - 1, 0) : center + radius + 1]
        grid = _build_split_grid(split.feature_index, sorted_codes)
        split = min([split, *grid], key=compute_loss)
    return split


def _compute_residual_sum(gram_matrix: Floats) -> float:
    """Return the residual sum of squares of the last column, regressed on the other columns."""
    normal_matrix = gram_matrix[:-1, :-1]
    moments = gram_matrix[:-1, -1]
    coefficients = np.linalg.solve(normal_matrix + _RIDGE * np.eye(len(normal_matrix)), moments)
    return float(gram_matrix[-1, -1] - moments @ coefficients)
