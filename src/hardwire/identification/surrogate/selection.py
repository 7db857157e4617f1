"""Selection of a surrogate model's structure."""

import functools
import math
from collections.abc import Collection, Iterable

import numpy as np

from hardwire.errors import InputError
from hardwire.identification.surrogate.dataset import TransitionDataset
from hardwire.identification.surrogate.features import (
    MIN_TRAJECTORY_STEPS_PER_MEMORY_STEP,
    ModelStructure,
    count_regressors,
    make_basis,
)
from hardwire.identification.surrogate.fitting import MAX_EXPLAINED_ERROR, SurrogateModel
from hardwire.identification.surrogate.segments import split_trajectories
from hardwire.identification.surrogate.simulation_error import SimulationErrorEstimator

_MIN_TRANSITIONS = 8
_MAX_ONE_STEP_ROWS = 10_000
_ONE_STEP_LENGTH_SCALES = (6.0, 3.0, 1.5)

# Cross-validation of free runs.
_MIN_FREE_RUN_TRANSITIONS = 50
_MAX_FREE_RUN_ROWS = 1600
_FOLD_COUNT = 4
_MIN_SEGMENT_COUNT = 24
_MAX_VALIDATION_STEPS = 64
_MAX_SIMULATION_STEPS = 512
_MAX_PREDICTABLE_ERROR = 0.5
"""Free runs are shortened until they have at most this error, in standard deviations."""
_MAX_SIMULATION_WEIGHTS = 200
"""A model with more weights is fitted to the one-step error only, which is much faster."""
_MEMORIES = ((0, 1), (1, 1), (1, 4), (2, 4), (2, 12), (6, 2), (6, 5), (3, 30))
"""The (order, time constant) of each candidate, from the simplest."""
_DEFAULT_MEMORY = (1, 4)
_FREE_RUN_LENGTH_SCALES = (4.0, 1.5)
_DEFAULT_LENGTH_SCALE = 3.0
_MAX_ERROR_RATIO = 0.95
"""A later candidate is selected only if it reduces the validation error to this fraction."""
_MAX_INPUT_ERROR_RATIO = 0.8
"""The same for an exogenous input, which under feedback may correlate with a disturbance."""


def fit_memoryless_model(dataset: TransitionDataset, seed: int) -> SurrogateModel:
    """Return the model without history whose length scale minimizes the one-step error."""
    transition_count = len(dataset.changes)
    if transition_count < _MIN_TRANSITIONS:
        raise InputError(
            f"The fast model needs at least {_MIN_TRANSITIONS} transitions within episodes, but "
            f"there are {transition_count}. For one-step episodes, use another `method`."
        )
    training_data = dataset.take_prefix(_MAX_ONE_STEP_ROWS)
    models = (
        SurrogateModel(training_data, ModelStructure(length_scale=length_scale), seed)
        for length_scale in _ONE_STEP_LENGTH_SCALES
    )
    return min(models, key=lambda model: np.log(model.regression.error + 1e-12).sum())


def select_model_structure(
    dataset: TransitionDataset,
    memoryless_model: SurrogateModel,
    seed: int,
    predicts_reward: bool,
    setpoint_indices: Collection[int] = (),
) -> ModelStructure:
    """Select the structure for transitions from a simulator.

    It is that of `memoryless_model`, unless its one-step error is high or there are exogenous
    inputs to exclude. A model that `predicts_reward` keeps Fourier features and all inputs. Any
    other model excludes those of `setpoint_indices` that are exogenous.
    """
    is_explained = np.median(memoryless_model.relative_errors) <= MAX_EXPLAINED_ERROR
    can_exclude_inputs = dataset.exogenous_indices and not predicts_reward
    has_enough_data = len(dataset.changes) >= _MIN_FREE_RUN_TRANSITIONS
    if not has_enough_data or (is_explained and not can_exclude_inputs):
        return memoryless_model.structure
    selector = _FreeRunSelector(dataset, seed)
    excluded_inputs = () if predicts_reward else selector.select_excluded_inputs(setpoint_indices)
    linear_structure = selector.select_memory(excluded_inputs)
    candidates = [
        *([] if predicts_reward else [linear_structure]),
        *_list_one_step_structures(memoryless_model.structure.length_scale, excluded_inputs),
        *selector.list_nonlinear_structures(linear_structure),
    ]
    return selector.select_best(candidates)


def select_log_structure(dataset: TransitionDataset, seed: int) -> ModelStructure:
    """Select the exogenous inputs, then the memory, then the nonlinearity, by free-run error."""
    selector = _FreeRunSelector(dataset, seed)
    excluded_inputs = selector.select_excluded_inputs(setpoint_indices=())
    linear_structure = selector.select_memory(excluded_inputs)
    nonlinear_structures = selector.list_nonlinear_structures(linear_structure)
    if not nonlinear_structures:
        nonlinear_structures = _list_one_step_structures(_DEFAULT_LENGTH_SCALE, excluded_inputs)
    return selector.select_best([linear_structure, *nonlinear_structures])


def _list_one_step_structures(
    length_scale: float, excluded_inputs: tuple[int, ...]
) -> list[ModelStructure]:
    """List the nonlinear structures for a one-step fit: without history, and with one step."""
    return [ModelStructure(order, 1, length_scale, excluded_inputs) for order in (0, 1)]


class _FreeRunSelector:
    """Compares structures by cross-validation of free runs on segments of `dataset`."""

    def __init__(self, dataset: TransitionDataset, seed: int) -> None:
        self._dataset = dataset
        self._seed = seed
        max_depth = max(dataset.typical_steps / MIN_TRAJECTORY_STEPS_PER_MEMORY_STEP, 1)
        self._memories = [memory for memory in _MEMORIES if math.prod(memory) <= max_depth]
        self._default_memory = _DEFAULT_MEMORY if _DEFAULT_MEMORY in self._memories else (1, 1)
        self._step_count = self._select_step_count()
        max_steps = min(len(dataset.changes) // _MIN_SEGMENT_COUNT, _MAX_VALIDATION_STEPS)
        validation_steps = min(self._step_count, max_steps)
        self._segments = split_trajectories(dataset, validation_steps, _MAX_FREE_RUN_ROWS)
        self._get_validation_error = functools.cache(self._compute_validation_error)

    def select_best(
        self, structures: Iterable[ModelStructure], max_error_ratio: float = _MAX_ERROR_RATIO
    ) -> ModelStructure:
        """Return the structure with the lowest error, with a preference for the earlier ones."""
        best, *others = structures
        for structure in others:
            max_error = max_error_ratio * self._get_validation_error(best)
            if self._get_validation_error(structure) < max_error:
                best = structure
        return best

    def select_excluded_inputs(self, setpoint_indices: Collection[int]) -> tuple[int, ...]:
        """Return the exogenous inputs that one pass of backward elimination removes.

        A set point is always removed: within few episodes, it could stand in for an unmeasured
        load. The memory is selected first, because an input could also compensate for a poor one.
        """
        exogenous_indices = self._dataset.exogenous_indices
        excluded_inputs = tuple(i for i in exogenous_indices if i in setpoint_indices)
        structure = self.select_memory(excluded_inputs)
        for index in sorted(set(exogenous_indices) - set(excluded_inputs)):
            exclusions = tuple(sorted((*structure.excluded_inputs, index)))
            reduced_structure = self._create_structure(structure.memory, 0.0, exclusions)
            structure = self.select_best([reduced_structure, structure], _MAX_INPUT_ERROR_RATIO)
        return structure.excluded_inputs

    def select_memory(self, excluded_inputs: tuple[int, ...]) -> ModelStructure:
        """Return the best linear structure."""
        return self.select_best(
            self._create_structure(memory, 0.0, excluded_inputs) for memory in self._memories
        )

    def list_nonlinear_structures(self, linear_structure: ModelStructure) -> list[ModelStructure]:
        """List the structures with Fourier features that can minimize the simulation error.

        A nonlinearity may act on a hidden state that the best linear model does not need, so the
        default memory is a candidate too.
        """
        excluded_inputs = linear_structure.excluded_inputs
        structures = (
            self._create_structure(memory, length_scale, excluded_inputs)
            for memory in (self._default_memory, linear_structure.memory)
            for length_scale in _FREE_RUN_LENGTH_SCALES
        )
        return [structure for structure in structures if structure.simulation_steps]

    def _create_structure(
        self, memory: tuple[int, float], length_scale: float, excluded_inputs: tuple[int, ...]
    ) -> ModelStructure:
        """Create a structure that minimizes the simulation error, if it is small enough."""
        structure = ModelStructure(*memory, length_scale, excluded_inputs, self._step_count)
        basis = make_basis(self._dataset, structure, self._seed)
        feature_count = basis.fourier_weights.shape[1] + count_regressors(basis)
        if feature_count * len(self._dataset.modeled_indices) > _MAX_SIMULATION_WEIGHTS:
            return structure._replace(simulation_steps=0)
        return structure

    def _select_step_count(self) -> int:
        """Return the longest free run that a linear one-step model still predicts.

        An unstable plant diverges from any model, and longer runs would favor a stable one.
        """
        dataset = self._dataset
        basis = make_basis(dataset, ModelStructure(*self._memories[:4][-1]), self._seed)

        def compute_error(step_count: int) -> float:
            segments = split_trajectories(dataset, step_count, _MAX_FREE_RUN_ROWS)
            estimator = SimulationErrorEstimator(dataset, basis, segments)
            return estimator.compute_relative_error(estimator.fit_one_step_weights())

        max_error = max(_MAX_PREDICTABLE_ERROR, 2 * compute_error(1))
        step_count = min(dataset.typical_steps, _MAX_SIMULATION_STEPS)
        while step_count > 1 and compute_error(step_count) > max_error:
            step_count //= 2
        return step_count

    def _compute_validation_error(self, structure: ModelStructure) -> float:
        """Return the geometric mean of the folds' errors, which one outlier does not dominate."""
        basis = make_basis(self._dataset, structure, self._seed)
        estimator = SimulationErrorEstimator(self._dataset, basis, self._segments)
        folds = np.arange(len(self._segments)) % _FOLD_COUNT
        errors = []
        for fold in np.unique(folds):
            training = estimator.select_segments(folds != fold)
            if structure.simulation_steps:
                weights = training.fit_weights()
            else:
                weights = training.fit_one_step_weights()
            errors.append(estimator.select_segments(folds == fold).compute_relative_error(weights))
        return float(np.exp(np.mean(np.log(errors))))
