"""The interfaces between the training driver, a learner and a problem."""

import abc
import contextlib
from collections.abc import Callable
from typing import Protocol, runtime_checkable

from hardwire.evaluation.metrics import MetricGroup
from hardwire.evaluation.score import Score
from hardwire.machine import Machine

type MachineBuilder = Callable[[], Machine]


class ReportBest(Protocol):
    def __call__(
        self, build: MachineBuilder, score: float, build_unsimplified: MachineBuilder | None = None
    ) -> None:
        """Record a new best machine and the learner's estimate of its score, and check the budget.

        `simplify_machine` drops what cannot matter within the current valid ranges. A learner that
        calls it also passes `build_unsimplified`, which is used if a range has to be widened.
        """


class Learner(Protocol):
    """A learning algorithm. Its methods end by BudgetExhausted when the budget does.

    Creating it compiles its kernels, which is not charged to the time budget, and may report one
    initial machine.
    """

    def search_policy(self) -> bool:
        """Report successively better machines, and return whether the target is confirmed.

        False means that the search has stalled. After True it may be called again, to continue as
        if the confirmation had failed.
        """

    def prune_policy(self) -> None:
        """Refine the best machine, usually by reporting a smaller one with an equivalent score."""


@runtime_checkable
class SupportsMetrics(Protocol):
    def list_metrics(self) -> list[MetricGroup]:
        """Return what the learner has inferred about the task, for the user to check."""


def list_learner_metrics(learner: Learner) -> list[MetricGroup]:
    return learner.list_metrics() if isinstance(learner, SupportsMetrics) else []


class TrainingContext(Protocol):
    """The state of a training run, as its problem and its learner see it."""

    max_seconds: float
    start_time: float
    """On `time.perf_counter`."""
    is_interrupted: bool
    build_unsimplified: MachineBuilder | None
    """As in the latest call of `report_best`."""

    def report_best(
        self, build: MachineBuilder, score: float, build_unsimplified: MachineBuilder | None = None
    ) -> None:
        """See ReportBest."""

    def check_budget(self) -> None:
        """Raise BudgetExhausted if the phase's time is over or the user has stopped the run."""

    def get_best_machine(self) -> Machine: ...

    def suppress_stop(self) -> contextlib.AbstractContextManager[None]:
        """Return a context that ends on BudgetExhausted or Ctrl-C, after which the run goes on."""


class Problem(abc.ABC):
    """What is learned from. It creates the learner, and owns the final evaluation."""

    target: float | None
    """The score to reach. Higher scores are better."""
    search_fraction = 0.9
    """The fraction of the budget for the search. Pruning may use the remainder."""

    @property
    @abc.abstractmethod
    def step_count(self) -> int:
        """The steps, rows or cases that have been learned from so far."""

    @abc.abstractmethod
    def create_learner(self, context: TrainingContext) -> Learner: ...

    @abc.abstractmethod
    def score_machine(self, machine: Machine, context: TrainingContext) -> Score:
        """Return the final score, on data that took no part in any decision."""

    def begin_phase(self, budget_fraction: float) -> None:  # noqa: B027
        """Limit the steps taken so far to `budget_fraction` of the step budget."""

    def estimate_scoring_seconds(self) -> float:
        """Return the time to reserve for `score_machine`."""
        return 0.0

    def finalize_machine(self, context: TrainingContext) -> Machine:
        """Return the machine to score, once the learner has stopped."""
        return context.get_best_machine()

    def validate_target(self, machine: Machine, context: TrainingContext) -> bool:
        """Return whether the finalized `machine` upholds the learner's confirmation."""
        return True

    def handle_interrupt(self) -> None:  # noqa: B027
        """Release whatever Ctrl-C may have left in an inconsistent state."""

    def get_assured_score(self, score: Score, is_confirmed: bool) -> float:
        """Return the value that must reach the target: the lower confidence bound of `score`.

        If independent episodes have already confirmed the target, the mean is sufficient.
        """
        return score.mean if is_confirmed else score.low

    def is_target_reached(self, score: Score, is_confirmed: bool = False) -> bool | None:
        """Return whether `score` reaches the target, or None if there is no target."""
        if self.target is None:
            return None
        return self.get_assured_score(score, is_confirmed) >= self.target
