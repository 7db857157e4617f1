"""Behavioral cloning by CMA-ES, and sensitivity analysis, on replayed demonstrations."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hardwire._typing import Floats
from hardwire.machine.runtime.replay import replay_episodes
from hardwire.numerics.cma import create_optimizer
from hardwire.policies.builder import Architecture
from hardwire.policies.template import Template
from hardwire.training.dagger import Demonstration
from hardwire.training.selection import Candidate

_MIN_STEP_COUNT = 2000
_MIN_EPISODE_COUNT = 3
_POPULATION_SIZE = 16
_RESTART_COUNT = 6
_RESTART_SIGMA = 1.0
_RESTART_GENERATIONS = 20
_REFINEMENT_SIGMA = 0.3
_REFINEMENT_GENERATIONS = 100
_LOCAL_ACTION_DEVIATION = 0.25
"""Approximate action error between a candidate and the samples of a local search around it."""
_PERTURBATION_FACTORS = 2.0 ** np.arange(-9, 1)
"""The perturbations at which sensitivity is measured, relative to the scale of a parameter."""


class _Solution(NamedTuple):
    error: float
    point: Floats


class CmaCloner:
    """Fits architectures that have no gradient, on a random sample of complete demonstrations.

    The action error is the mean over steps and outputs of a mismatch indicator for a discrete
    output, and of the absolute error over the actions' standard deviation for a continuous one.
    """

    def __init__(self, demonstrations: Sequence[Demonstration], rng: np.random.Generator) -> None:
        shuffled = [demonstrations[i] for i in rng.permutation(len(demonstrations))]
        episode_ends = np.cumsum([len(episode.inputs) for episode in shuffled])
        episode_count = max(
            int(np.searchsorted(episode_ends, _MIN_STEP_COUNT)) + 1, _MIN_EPISODE_COUNT
        )
        sample = shuffled[:episode_count]
        self._rng = rng
        self._episode_ends = episode_ends[:episode_count]
        self._inputs = np.concatenate([episode.inputs for episode in sample])
        self._target_actions = np.concatenate([episode.target_actions for episode in sample])
        actions = np.concatenate([episode.actions for episode in sample])
        self._action_stds = actions.std(axis=0) + 1e-9

    def compute_error(self, candidate: Candidate) -> float:
        """Return the action error between `candidate` and the teacher."""
        points = candidate.point[None]
        return float(self._compute_errors(candidate.template, points, self._target_actions)[0])

    def fit(self, architecture: Architecture, initial_point: Floats | None) -> Candidate:
        """Minimize the action error, from `initial_point` or from the best of several restarts."""
        if initial_point is None:
            solutions = (
                self._minimize_error(
                    architecture,
                    architecture.sample_initial_point(self._rng),
                    _RESTART_SIGMA,
                    _RESTART_GENERATIONS,
                )
                for _ in range(_RESTART_COUNT)
            )
            initial_point = min(solutions, key=lambda solution: solution.error).point
        refined = self._minimize_error(
            architecture, initial_point, _REFINEMENT_SIGMA, _REFINEMENT_GENERATIONS
        )
        return Candidate(architecture.template, refined.point)

    def calibrate_prior(self, architecture: Architecture, candidate: Candidate) -> Architecture:
        """Return `architecture` with the template of `candidate` and a prior for a local search.

        The standard deviations are set so that each parameter changes the actions about equally.
        """
        template = candidate.template
        point = candidate.point
        prior_stds = architecture.stds
        free_mask = template.active_mask & (prior_stds > 0)
        reference_actions = self._compute_actions(template, point[None])[0]
        max_error = _LOCAL_ACTION_DEVIATION / math.sqrt(free_mask.sum() or 1)
        stds = np.zeros(len(point))
        for i in np.flatnonzero(free_mask).tolist():
            perturbations = max(prior_stds[i], abs(point[i])) * _PERTURBATION_FACTORS
            points = np.tile(point, (len(perturbations), 1))
            points[:, i] += perturbations
            accepted_mask = self._compute_errors(template, points, reference_actions) <= max_error
            accepted_prefix_length = int(accepted_mask.cumprod().sum())
            stds[i] = perturbations[max(accepted_prefix_length - 1, 0)]
        return replace(architecture.replace_stds(stds), template=template)

    def _compute_actions(self, template: Template, points: Floats) -> Floats:
        """Return the actions on the recorded inputs, indexed by point, step and output."""
        bytecode = template.build_bytecode(points)
        initial_memories = template.program.memory[None]
        return replay_episodes(bytecode, initial_memories, self._inputs, self._episode_ends).actions

    def _compute_errors(self, template: Template, points: Floats, target_actions: Floats) -> Floats:
        """Return the action error of each point. A NaN in `target_actions` contributes 0."""
        errors = np.abs(self._compute_actions(template, points) - target_actions)
        np.nan_to_num(errors, copy=False)
        for i, output_spec in enumerate(template.skeleton.outputs):
            is_discrete = hasattr(output_spec.decoder, "count")
            if is_discrete:
                errors[:, :, i] = errors[:, :, i] > 0
            else:
                errors[:, :, i] /= self._action_stds[i]
        return np.asarray(errors.mean(axis=(1, 2)))

    def _minimize_error(
        self, architecture: Architecture, origin: Floats, sigma: float, generation_count: int
    ) -> _Solution:
        """Return the best point of one CMA-ES run that starts at `origin`."""
        template = architecture.template
        seed = int(self._rng.integers(2**31))
        optimizer = create_optimizer(max(len(origin), 2), sigma, _POPULATION_SIZE, seed)
        initial_errors = self._compute_errors(template, origin[None], self._target_actions)
        best = _Solution(float(initial_errors[0]), origin)
        for _ in range(generation_count):
            samples = np.array([optimizer.ask() for _ in range(_POPULATION_SIZE)])
            points = origin + samples[:, : len(origin)] * architecture.stds
            errors = self._compute_errors(template, points, self._target_actions)
            optimizer.tell(list(zip(samples, errors, strict=True)))
            if errors.min() < best.error:
                best = _Solution(float(errors.min()), points[errors.argmin()])
        return best
