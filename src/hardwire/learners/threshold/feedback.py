"""Base classes of the feedback methods, which train the adaptive elements during rollouts."""

import abc
from collections.abc import Callable
from typing import Any

import numpy as np

from hardwire._typing import Floats, Ints, Words
from hardwire.identification.task_statistics import collect_random_rollouts
from hardwire.learners.threshold.advice import pretrain_on_advice
from hardwire.learners.threshold.architecture import ThresholdArchitecture
from hardwire.machine import Machine
from hardwire.machine.runtime.bytecode import read_back_weights
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream
from hardwire.rollout.simulator import EpisodeEnd, RolloutRequest
from hardwire.training.advice_prior import AdvicePrior
from hardwire.training.config import TrainingConfig

_SAMPLE_STEP_COUNT = 1000


class Feedback(abc.ABC):
    """Builds a controller for the simulator of `runner`, and rollout requests that train it."""

    def __init__(
        self, runner: RolloutRunner, config: TrainingConfig, seed_stream: SeedStream
    ) -> None:
        self.runner = runner
        self.config = config
        simulator = runner.simulator
        observations = self.collect_samples(seed_stream)[:, : len(simulator.inputs)]
        self.architecture = ThresholdArchitecture(simulator, config, observations)
        prior = AdvicePrior(simulator, observations, config.seed)
        self.start_training(pretrain_on_advice(self.architecture, prior, config.seed))

    def collect_samples(self, seed_stream: SeedStream) -> Floats:
        """Return recorded steps, one per row, that are representative of the training episodes."""
        trajectories = collect_random_rollouts(self.runner, seed_stream, _SAMPLE_STEP_COUNT)[0]
        return np.concatenate(trajectories)

    @abc.abstractmethod
    def start_training(self, machine: Machine) -> None:
        """Start from `machine`, which is `architecture.machine` with any weights and guards."""

    @abc.abstractmethod
    def create_request(self, seeds: Ints, max_steps: int, **options: Any) -> RolloutRequest:
        """Return a request for episodes that update the weights while they run."""

    @abc.abstractmethod
    def get_programs(self) -> Words:
        """Return a copy of the current bytecode, with one row for each controller."""

    def build_machines(self) -> list[Machine]:
        """Return one machine for each controller, with its current weights."""
        machine = self.architecture.machine
        return [read_back_weights(machine, bytecode) for bytecode in self.get_programs()]


class PerStepFeedback(Feedback):
    """Feedback on each decision, which a user-supplied function provides from Python."""

    def start_training(self, machine: Machine) -> None:
        self.run = machine.adapt(self.config.seed)
        self.run.bytecode[:] = self.runner.simulator.remove_range_limits(self.run.bytecode)

    def create_request(self, seeds: Ints, max_steps: int, **options: Any) -> RolloutRequest:
        return RolloutRequest.from_agent(_FeedbackAgent(self), seeds, max_steps, **options)

    def get_programs(self) -> Words:
        return self.run.bytecode[None].copy()

    @abc.abstractmethod
    def create_step_function(self, observation: Floats, action: Floats) -> Callable[[], int]:
        """Return the function that runs each step of one episode.

        That function reads `observation`, writes `action`, and returns the same flags as
        `run.step_flat`.
        """


class _FeedbackAgent:
    """Adapts a `PerStepFeedback` to the `Agent` protocol."""

    def __init__(self, feedback: PerStepFeedback) -> None:
        self._feedback = feedback

    def begin_episode(self, row: Floats) -> Callable[[], int]:
        input_count = len(self._feedback.runner.simulator.inputs)
        return self._feedback.create_step_function(row[:input_count], row[input_count:-1])

    def end_episode(self, end: EpisodeEnd) -> None:
        """Do nothing: feedback is given in the following step, and the last step has none."""
