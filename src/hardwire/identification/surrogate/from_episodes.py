"""A surrogate of a simulator, with its dynamics and its reward fitted to recorded episodes."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from hardwire._typing import Floats
from hardwire.identification.excitation import is_exogenous
from hardwire.identification.surrogate.dataset import TransitionDataset
from hardwire.identification.surrogate.features import ModelStructure
from hardwire.identification.surrogate.fitting import SurrogateModel
from hardwire.identification.surrogate.selection import fit_memoryless_model, select_model_structure
from hardwire.identification.surrogate.simulator import SurrogateSimulator
from hardwire.identification.surrogate.tracking_cost import TrackingCost, fit_tracking_cost
from hardwire.language.arithmetic import get_evaluator_address
from hardwire.rollout.simulator import Simulator

_STRUCTURE_SELECTION_GROWTH = 1.5
"""The model structure is selected again when the dataset has grown by this factor."""
_MAX_COST_ERROR_RATIO = 2
"""A tracking cost is preferred up to this multiple of the error of the Fourier features, because it
extrapolates to other set points."""
_MIN_SETPOINT_LEVELS = 3
"""An input with fewer levels may be a flag that the actions affect, such as a contact."""


class EpisodeSurrogate:
    """Fits surrogates of `simulator` to a growing list of its trajectories."""

    def __init__(self, simulator: Simulator, seed: int) -> None:
        self._simulator = simulator
        self._seed = seed
        self._structure = ModelStructure()
        self._structure_row_count = 0
        """The size of the dataset on which the structure was selected."""
        self._structure_setpoints: tuple[int, ...] = ()
        """The exogenous inputs of that dataset."""
        self._cost: TrackingCost | None = None
        """The model of the reward, or None if the features predict it."""

    def fit_simulator(
        self, trajectories: Sequence[Floats], terminated_flags: Sequence[bool], horizon: int
    ) -> SurrogateSimulator:
        """Return a surrogate whose episodes start as `trajectories` do, with their set points."""
        simulator = self._simulator
        dataset = TransitionDataset.from_trajectories(
            simulator.inputs, simulator.outputs, trajectories, terminated_flags
        )
        dataset = dataclasses.replace(dataset, exogenous_indices=_find_setpoints(dataset))
        if self._cost:
            self._cost = fit_tracking_cost(dataset)
        has_grown = len(dataset.rows) > _STRUCTURE_SELECTION_GROWTH * self._structure_row_count
        has_cost_failed = self._cost is not None and math.isinf(self._cost.error)
        if has_grown or has_cost_failed or dataset.exogenous_indices != self._structure_setpoints:
            self._select_structure(dataset)
        model = SurrogateModel(dataset, self._structure, self._seed)

        config = model.create_rollout_config(dataset, np.flatnonzero(dataset.episode_start_mask))
        if self._cost:
            config = config._replace(
                evaluator_address=get_evaluator_address(), cost_program=self._cost.program
            )
        # While all policies have the same return, the search maximizes model uncertainty instead.
        has_constant_reward = config.min_reward == config.max_reward
        should_explore = has_constant_reward and not dataset.terminated_mask.any()
        config = config._replace(
            penalizes_uncertainty=True, is_stochastic=True, reward_uncertainty=should_explore
        )
        surrogate = SurrogateSimulator(simulator.name, model, config, horizon)
        surrogate.period = simulator.period
        surrogate.advice = simulator.advice
        surrogate.observation = simulator.observation
        surrogate.action = simulator.action
        return surrogate

    def _select_structure(self, dataset: TransitionDataset) -> None:
        """Select the model of the reward, and then the structure of the dynamics."""
        cost = fit_tracking_cost(dataset)
        model = fit_memoryless_model(dataset, self._seed)
        max_error = _MAX_COST_ERROR_RATIO * model.regression.error[-1]
        self._cost = cost if cost.error < max_error else None
        self._structure = select_model_structure(
            dataset,
            model,
            self._seed,
            predicts_reward=self._cost is None,
            setpoint_indices=cost.reference_indices,
        )
        self._structure_row_count = len(dataset.rows)
        self._structure_setpoints = dataset.exogenous_indices


def _find_setpoints(dataset: TransitionDataset) -> tuple[int, ...]:
    """Return the inputs that are piecewise constant, unless that leaves none to model."""
    indices = []
    for i, port in enumerate(dataset.inputs):
        values = dataset.rows[:, i]
        changes = dataset.changes[:, i]
        may_be_state = port.discrete_values or len(np.unique(values)) < _MIN_SETPOINT_LEVELS
        if (
            np.ptp(values)
            and not (may_be_state and changes.any())
            and is_exogenous(values, changes)
        ):
            indices.append(i)
    return tuple(indices) if len(indices) < len(dataset.inputs) else ()
