"""Two learners that run in turn, and share one budget and one best machine."""

import functools
import math
from collections.abc import Callable
from typing import Protocol

from hardwire.evaluation.metrics import MetricGroup
from hardwire.identification.task_statistics import TaskStatistics
from hardwire.machine.size import code_bytes
from hardwire.rollout.runner import BudgetExhausted, RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.training.config import TrainingConfig
from hardwire.training.protocol import Learner, MachineBuilder, ReportBest, list_learner_metrics
from hardwire.training.selection import NEGLIGIBLE_LOSS, EvaluatedPolicy, PairedEvaluator

# Each pair has the value for a simulator with a high step cost, then that for a low one.
_SCREENING_SEED_COUNTS = (8, 16)
_DECISION_SEED_COUNTS = (24, 512)
_UNPROVEN_STEP_FRACTION = 0.5
"""The share of a step budget that the specialist may use before it has reported a machine."""
_SCREENING_LOSS = 0.03
"""A machine that is worse by this fraction on the screening seeds is not tested further."""


class GeneralLearner(Learner, Protocol):
    """A learner that suits any task, and reports a first machine when it is created."""

    statistics: TaskStatistics


class StagedLearner:
    """Runs a specialized learner, and then a general one unless the target is confirmed.

    The specialist may report no machine. If it does report one, the general learner's machines are
    withheld until one of them is better, or scores alike and is smaller.
    """

    def __init__(
        self,
        runner: RolloutRunner,
        config: TrainingConfig,
        report_best: ReportBest,
        create_specialist: Callable[[ReportBest, TaskStatistics], Learner],
        create_general: Callable[[ReportBest], GeneralLearner],
    ) -> None:
        self._runner = runner
        self._report_best = report_best
        self._seed = config.seed
        self._max_steps = 0.0
        """The step limit of the search phase."""
        self._build_leader: MachineBuilder | None = None
        """The specialist's best machine, for as long as it is the best of both."""
        self._leader_policy: EvaluatedPolicy | None = None
        self._report_withheld: Callable[[], None] | None = None
        self._general = create_general(self._report_general)
        self._specialist = create_specialist(self._report_specialist, self._general.statistics)
        self._general_episode_count = runner.episode_count
        self._is_specialist_finished = False

    def search_policy(self) -> bool:
        if not self._is_specialist_finished:
            if self._run_specialist():
                return True
            self._is_specialist_finished = True
            # The general learner schedules its work by this count.
            self._runner.episode_count = self._general_episode_count
        is_confirmed = self._general.search_policy()
        if is_confirmed and self._build_leader and self._report_withheld:
            self._build_leader = None
            self._report_withheld()
        return is_confirmed

    def prune_policy(self) -> None:
        (self._general if self._is_specialist_finished else self._specialist).prune_policy()

    def list_metrics(self) -> list[MetricGroup]:
        return list_learner_metrics(self._specialist) if self._build_leader else []

    def _run_specialist(self) -> bool:
        """Search and prune, and return whether the target is confirmed."""
        runner = self._runner
        self._max_steps = runner.max_steps
        remaining_steps = runner.max_steps - runner.step_count
        runner.max_steps = runner.step_count + _UNPROVEN_STEP_FRACTION * remaining_steps
        try:
            if self._specialist.search_policy():
                return True
        except BudgetExhausted:
            if self._build_leader:
                raise
            runner.check_budget()  # Only the specialist's share of the steps may have run out.
        finally:
            runner.max_steps = self._max_steps
        self._specialist.prune_policy()
        return False

    def _report_specialist(
        self, build: MachineBuilder, score: float, build_unsimplified: MachineBuilder | None = None
    ) -> None:
        self._build_leader = build
        self._runner.max_steps = max(self._runner.max_steps, self._max_steps)
        self._report_best(build, score, build_unsimplified)

    def _report_general(
        self, build: MachineBuilder, score: float, build_unsimplified: MachineBuilder | None = None
    ) -> None:
        report = functools.partial(self._report_best, build, score, build_unsimplified)
        self._report_withheld = report
        if self._build_leader is None or self._beats_leader(build, self._build_leader):
            self._build_leader = None
            report()

    def _beats_leader(self, build: MachineBuilder, build_leader: MachineBuilder) -> bool:
        runner = self._runner
        episode_count = runner.episode_count
        leader = self._leader_policy or EvaluatedPolicy.from_machine(build_leader(), runner)
        self._leader_policy = leader
        machine = build()
        challenger = EvaluatedPolicy.from_machine(machine, runner)
        is_low_cost = runner.simulator.capabilities.has_low_step_cost
        seed_stream = SeedStream(self._seed, SeedPurpose.STAGES)
        evaluator = PairedEvaluator(runner, seed_stream, _SCREENING_SEED_COUNTS[is_low_cost])
        scale = self._general.statistics.get_score_scale(evaluator.get_mean_return(leader))
        margin = math.copysign(
            NEGLIGIBLE_LOSS * scale, code_bytes(machine) - code_bytes(build_leader())
        )
        screening_margin = -_SCREENING_LOSS * scale
        difference = evaluator.estimate_difference(challenger, leader, screening_margin)
        if difference >= screening_margin:
            evaluator.extend_seeds(_DECISION_SEED_COUNTS[is_low_cost])
            difference = evaluator.estimate_difference(challenger, leader, margin)
        runner.episode_count = episode_count
        return difference >= margin
