"""A simulator as a training problem: the step budget, the valid ranges and the final score."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator

import numpy as np

from hardwire._typing import Ints
from hardwire.evaluation.determinism import repeat_episode
from hardwire.evaluation.score import (
    EVALUATION_EPISODE_COUNT,
    Score,
    compute_cvar_samples,
    evaluate_machine,
)
from hardwire.machine import Machine
from hardwire.machine.runtime.interpreter import get_step_address
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.rollout.simulator import RolloutRequest
from hardwire.training.config import TrainingConfig
from hardwire.training.protocol import Learner, Problem, ReportBest, TrainingContext
from hardwire.training.range_fitting import RangeFitter
lazy from hardwire.rollout.checkpoint import CheckpointLog

type LearnerFactory = Callable[[RolloutRunner, TrainingConfig, ReportBest], Learner]

INTERRUPTED_SCORE_SECONDS = 2.0
"""The time for the final score after Ctrl-C."""
_MIN_SCORE_SECONDS = 0.5
_MIN_SCORE_TIME_FRACTION = 0.2
"""The final score gets at least this fraction of the time budget, even after the deadline."""
_CHECK_TIME_FRACTION = 0.05
"""The fraction of the time budget that each check before the final score may take."""
_RANGE_STEP_FRACTION = 0.04
"""The fraction of the steps that is used to fit the valid ranges."""
_MAX_RESERVED_RANGE_EPISODES = 64
_MIN_RANGE_EPISODES = 8
_MIN_CHEAP_RANGE_EPISODES = 1000
_MAX_RANGE_WIDENINGS = 3
_MAX_CHEAP_EPISODE_STEPS = 2000
_INITIAL_VALIDATION_EPISODES = 4
"""If this many returns are equal, as those of the search were, validation needs no more."""


class SimulationProblem(Problem):
    """Learning by running episodes on `executor`, within `max_steps` simulator steps."""

    def __init__(
        self,
        executor: RolloutExecutor,
        config: TrainingConfig,
        learner_factory: LearnerFactory,
        max_steps: int | None = None,
        checkpoint: CheckpointLog | None = None,
    ) -> None:
        self.target = config.target
        self.score_seeds: Ints = np.empty(0, np.int64)
        """The seeds that were drawn for the final score."""
        self.nondeterminism: str | None = None
        """How two episodes of the result with the same seed differed, if they did."""
        self._executor = executor
        self._simulator = executor.simulator
        self._config = config
        self._learner_factory = learner_factory
        self._max_steps = max_steps or math.inf
        self._seed_stream = SeedStream(config.seed, SeedPurpose.SCORE)
        self._runner = RolloutRunner(executor, risk=config.risk, checkpoint=checkpoint)
        self._runner.step_count = self._simulator.check_step_count
        self._runner.max_steps = self._max_steps

    @property
    def step_count(self) -> int:
        return self._runner.step_count

    def create_learner(self, context: TrainingContext) -> Learner:
        get_step_address()  # Compiles the step kernel before the clock starts.
        self._runner.on_budget_check = context.check_budget
        return self._learner_factory(self._runner, self._config, context.report_best)

    def begin_phase(self, budget_fraction: float) -> None:
        self._executor.remaining_episodes = math.inf
        reserved_steps = self._count_range_steps() + self._count_repeat_steps()
        self._runner.max_steps = min(
            budget_fraction * self._max_steps, self._max_steps - reserved_steps
        )

    def estimate_scoring_seconds(self) -> float:
        episode_count = self._count_score_episodes()
        if self._simulator.list_inferred_inputs():
            episode_count += self._count_min_range_episodes()
        return episode_count * self._executor.seconds_per_episode

    def handle_interrupt(self) -> None:
        self._executor.shutdown()

    def finalize_machine(self, context: TrainingContext) -> Machine:
        """Return the best machine, with valid ranges that cover its closed-loop readings."""
        fitter = RangeFitter(self._config, context.get_best_machine(), context.build_unsimplified)
        if not self._simulator.list_inferred_inputs():
            return fitter.machine
        episode_length = self._get_episode_length()
        min_count = self._count_min_range_episodes()
        proportional_count = _RANGE_STEP_FRACTION * self.step_count / episode_length
        desired_count = max(min(proportional_count, EVALUATION_EPISODE_COUNT), min_count)
        desired_count = min(desired_count, max(self._count_timely_episodes(context), 1))
        for _ in range(_MAX_RANGE_WIDENINGS):
            remaining_steps = self._max_steps - self._count_repeat_steps() - self.step_count
            # Each episode may run twice, to compare coarser codes.
            affordable_count = remaining_steps / (2 * episode_length)
            if affordable_count < 0.5:
                break
            seeds = self._seed_stream.take_seeds(math.ceil(min(desired_count, affordable_count)))
            if not self._widen_ranges(fitter, seeds, context):
                break
        return fitter.machine

    def validate_target(self, machine: Machine, context: TrainingContext) -> bool:
        """Return whether `machine` is one standard error above the target on held-out episodes.

        The search tests many candidates, so one with rare failures may have passed by chance. The
        result is also true if the budget has no room for this test, and so none for more search.
        """
        with self._open_final_runner(context) as runner:
            runner.deadline = context.start_time + context.max_seconds
            seeds = self._seed_stream.take_seeds(_INITIAL_VALIDATION_EPISODES)
            returns = runner.run_episodes(RolloutRequest.from_machine(machine, seeds)).returns
            if np.ptp(returns):
                seeds = self._seed_stream.take_seeds(self._count_score_episodes() - len(returns))
                rollout = runner.run_episodes(RolloutRequest.from_machine(machine, seeds))
                returns = np.append(returns, rollout.returns)
            samples = compute_cvar_samples(returns) if self._config.risk else returns
            score = Score.from_returns(samples, 0)
            return self.target is None or (score.mean + score.low) / 2 >= self.target
        return True

    def score_machine(self, machine: Machine, context: TrainingContext) -> Score:
        with self._open_final_runner(context) as runner:
            if not context.is_interrupted and self._count_timely_episodes(context) >= 2:
                seed = self._seed_stream.take_seeds(1)
                self.nondeterminism = repeat_episode(
                    runner.run_episodes, self._simulator, machine, seed
                )
        self.score_seeds = self._seed_stream.take_seeds(self._count_score_episodes())
        self._executor.remaining_episodes = len(self.score_seeds)
        if not context.is_interrupted:
            min_seconds = max(_MIN_SCORE_TIME_FRACTION * context.max_seconds, _MIN_SCORE_SECONDS)
            deadline = context.start_time + context.max_seconds
            with context.suppress_stop():
                return self.run_score_episodes(
                    machine, max(deadline - time.perf_counter(), min_seconds)
                )
        return self.run_score_episodes(machine, INTERRUPTED_SCORE_SECONDS)

    def run_score_episodes(self, machine: Machine, seconds: float) -> Score:
        """Score `machine` on as many of `score_seeds` as fit into `seconds`."""
        deadline = time.perf_counter() + seconds
        return evaluate_machine(
            machine, self._executor, self.score_seeds, deadline, self._config.risk
        )

    def _widen_ranges(self, fitter: RangeFitter, seeds: Ints, context: TrainingContext) -> bool:
        with self._open_final_runner(context) as runner:
            return not context.is_interrupted and fitter.widen_ranges(runner, seeds)
        return False

    @contextlib.contextmanager
    def _open_final_runner(self, context: TrainingContext) -> Iterator[RolloutRunner]:
        """Yield a runner with the remaining steps and no deadline.

        The block ends early if the steps run out, or on Ctrl-C.
        """
        runner = RolloutRunner(self._executor)
        runner.max_steps = self._max_steps - self.step_count
        runner.longest_episode = self._runner.longest_episode
        try:
            with context.suppress_stop():
                yield runner
        finally:
            self._runner.step_count += runner.step_count

    def _count_score_episodes(self) -> int:
        """Ten times as many cheap episodes make the interval about a third as wide."""
        return EVALUATION_EPISODE_COUNT * (10 if self._has_cheap_episodes() else 1)

    def _count_min_range_episodes(self) -> int:
        return _MIN_CHEAP_RANGE_EPISODES if self._has_cheap_episodes() else _MIN_RANGE_EPISODES

    def _count_timely_episodes(self, context: TrainingContext) -> float:
        """Return how many episodes a check may run within its part of the time budget."""
        seconds_per_episode = self._executor.seconds_per_episode or 1e-9
        return _CHECK_TIME_FRACTION * context.max_seconds / seconds_per_episode

    def _count_range_steps(self) -> float:
        """Return the steps to reserve for fitting the valid ranges: 0, or at least one episode."""
        if math.isinf(self._max_steps) or not self._simulator.list_inferred_inputs():
            return 0
        episode_length = self._get_episode_length()
        max_reserved_steps = 2 * _MAX_RESERVED_RANGE_EPISODES * episode_length
        steps = max(min(_RANGE_STEP_FRACTION * self._max_steps, max_reserved_steps), episode_length)
        return steps if steps <= self._max_steps - self.search_fraction * self._max_steps else 0

    def _count_repeat_steps(self) -> int:
        """Return the steps to reserve for the determinism check, which runs one episode twice."""
        steps = 2 * self._get_episode_length()
        is_affordable = steps <= _RANGE_STEP_FRACTION * self._max_steps
        return (
            steps if is_affordable and self._simulator.capabilities.needs_determinism_probe else 0
        )

    def _has_cheap_episodes(self) -> bool:
        return (
            self._simulator.capabilities.has_low_step_cost
            and self._runner.longest_episode <= _MAX_CHEAP_EPISODE_STEPS
        )

    def _get_episode_length(self) -> int:
        return self._simulator.horizon or self._runner.longest_episode
