"""The experiments from which a model is fitted: one in open loop, and then around controllers."""

import collections
import itertools
from collections.abc import Sequence

import numpy as np

from hardwire._typing import Floats
from hardwire.identification.open_loop import (
    GROUP_SIZE,
    explore_open_loop,
    get_end_step,
    get_experiment_length,
)
from hardwire.identification.recording import Recording
from hardwire.learners.identification.config import IdentificationConfig
from hardwire.learners.identification.controller import Controller
from hardwire.policies.state_feedback import Excitation
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream
from hardwire.rollout.simulator import RolloutRequest


class Experimenter:
    """Runs experiments and keeps their steps. Creating it runs the open-loop experiment."""

    def __init__(
        self, runner: RolloutRunner, seed_stream: SeedStream, hyperparameters: IdentificationConfig
    ) -> None:
        self._runner = runner
        self._seed_stream = seed_stream
        self._hyperparameters = hyperparameters
        self._open_loop = explore_open_loop(runner, seed_stream)
        self._closed_loop = collections.deque[Recording](maxlen=hyperparameters.max_experiments)
        self.episode_length = get_experiment_length(runner)
        """The length of the episodes that test a design. It is shorter for a fast instability."""
        recording = self._open_loop
        if termination_count := int(recording.terminated.sum()):
            survival_steps = len(recording) // termination_count
            self.episode_length = min(
                self.episode_length, hyperparameters.survival_factor * survival_steps
            )

    @property
    def has_terminations(self) -> bool:
        return bool(self._open_loop.terminated.any())

    def get_recording(self) -> Recording:
        return Recording.from_parts([self._open_loop, *self._closed_loop])

    def get_operating_rows(self) -> Floats:
        """Return observations that a controller is likely to meet.

        In open loop, an integrating plant drifts far from any state that a controller allows.
        """
        rows = self._open_loop.observations
        if not self._closed_loop:
            return rows
        initial_rows = rows[self._open_loop.episode_starts]
        return np.concatenate([initial_rows, *(part.observations for part in self._closed_loop)])

    def excite_closed_loop(self, controller: Controller) -> None:
        """Add episodes of `controller`, with noise on its outputs, to the recording."""
        amplitudes = self._hyperparameters.excitation_amplitudes
        self._closed_loop.append(self._record_episodes(controller, amplitudes))

    def estimate_hessian(self, controller: Controller) -> Floats:
        """Return `Controller.estimate_hessian` on new episodes.

        Slight excitation keeps the earlier actions from being exact functions of other operands.
        """
        amplitudes = [self._hyperparameters.hessian_amplitude]
        return controller.estimate_hessian(self._record_episodes(controller, amplitudes))

    def _record_episodes(self, controller: Controller, amplitudes: Sequence[float]) -> Recording:
        runner = self._runner
        law = controller.law
        template = controller.number_format.build_template(law.operands, has_excitation=True)
        settings = zip(
            itertools.cycle(amplitudes), itertools.cycle(self._hyperparameters.excitation_poles)
        )
        length = self.episode_length
        end_step = get_end_step(runner, self._hyperparameters.closed_loop_steps)
        parts = []
        while runner.step_count < end_step:
            seeds = self._seed_stream.take_seeds(GROUP_SIZE)
            excitations = (Excitation(*next(settings), seed) for seed in seeds.tolist())
            points = np.array([np.append(law.point, item.point) for item in excitations])
            request = RolloutRequest(
                template.build_bytecode(points),
                template.program.memory,
                np.arange(len(seeds)),
                seeds,
                max_steps=length,
                record_steps=length,
            )
            parts.append(
                Recording.from_result(runner.run_episodes(request), runner.simulator.inputs)
            )
        return Recording.from_parts(parts)
