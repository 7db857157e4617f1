"""Curriculum learning with the automatic trainer of Gaines and Quarmby.

An integral controller adjusts the task difficulty to hold the policy's error at a tolerance.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hardwire._typing import Ints
from hardwire.errors import InputError
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.simulator import RolloutRequest, RolloutResult, Simulator
from hardwire.sources.teacher.adapters import wrap_scalar_function
from hardwire.training.config import TrainingConfig

_MAX_RECORDED_STEPS = 2000
"""A user's error function is evaluated on at most this many steps of an episode."""


class Curriculum:
    """Controls `difficulty`, which starts at 0, or stays at 1 if `config.tolerance` is None.

    Each call of `run_episodes` adds `rate * (tolerance - error) / abs(tolerance)`, clipped to
    `±rate`. The error is the mean of `config.error` over the steps or, by default, the negated mean
    step reward.
    """

    def __init__(self, simulator: Simulator, config: TrainingConfig, rate: float = 0.02) -> None:
        if config.tolerance is not None and not simulator.has_difficulty:
            raise InputError(f"`tolerance` requires {simulator.name}'s reset to take a difficulty.")
        self.is_active = config.tolerance is not None
        self.difficulty = 0.0 if self.is_active else 1.0
        self._tolerance = config.tolerance
        self._rate = rate
        self._input_count = len(simulator.inputs)
        self._error_function: Callable[[Any], float] | None = None
        self._record_steps = 0
        if config.error:
            self._error_function = wrap_scalar_function(config.error, simulator, "error")
            self._record_steps = min(simulator.horizon or _MAX_RECORDED_STEPS, _MAX_RECORDED_STEPS)

    def run_episodes(self, runner: RolloutRunner, request: RolloutRequest) -> RolloutResult:
        """Run `request` at the current difficulty, then update the difficulty from the error."""
        record_steps = max(request.record_steps, self._record_steps)
        result = runner.run_episodes(
            replace(request, difficulty=self.difficulty, record_steps=record_steps)
        )
        if self._tolerance is not None:
            error = self._compute_error(request.seeds, result)
            relative_margin = (self._tolerance - error) / (abs(self._tolerance) or 1.0)
            increment = self._rate * min(max(relative_margin, -1), 1)
            self.difficulty = min(max(self.difficulty + increment, 0.0), 1.0)
        return result

    def _compute_error(self, seeds: Ints, result: RolloutResult) -> float:
        """Return the mean error per step. Of episodes with equal seeds, only the best counts."""
        best_indices = list({seeds[i]: i for i in np.argsort(result.returns)}.values())
        if self._error_function:
            trajectories = result.get_trajectories()
            rows = np.concatenate([trajectories[i] for i in best_indices])[:, : self._input_count]
            return float(np.mean([self._error_function(row) for row in rows]))
        step_count = max(int(result.step_counts[best_indices].sum()), 1)
        return -float(result.returns[best_indices].sum()) / step_count
