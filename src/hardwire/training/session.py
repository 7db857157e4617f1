"""The training driver: the time budget, callbacks, Ctrl-C and the best machine, for any learner."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from hardwire.evaluation.metrics import MetricGroup
from hardwire.evaluation.score import Score
from hardwire.machine import Machine
from hardwire.rollout.runner import BudgetExhausted
from hardwire.training.protocol import MachineBuilder, Problem, list_learner_metrics

_MAX_SCORING_FRACTION = 0.25
"""The largest fraction of the time budget that is reserved for the final score."""


@dataclass(frozen=True)
class Progress:
    """The best machine so far. `score` is the learner's own estimate, which is biased upward."""

    score: float
    steps: int
    seconds: float
    target: float | None
    _build_machine: MachineBuilder = field(repr=False)

    @property
    def machine(self) -> Machine:
        return self._build_machine()


@dataclass(frozen=True)
class Callbacks:
    on_improvement: Callable[[Progress], object] | None = None
    """Called with each new best machine. A true result stops the run."""
    on_progress: Callable[[Progress], object] | None = None
    """Called at each budget check, for a progress display."""


@dataclass(frozen=True)
class TrainingOutcome:
    machine: Machine
    score: Score
    is_confirmed: bool
    """Whether episodes other than those of `score` have confirmed the target."""
    is_interrupted: bool
    learner_metrics: Sequence[MetricGroup] = ()


def run_training(problem: Problem, seconds: float | None, callbacks: Callbacks) -> TrainingOutcome:
    """Search, prune and finalize a machine for `problem`, and then score it once."""
    session = _TrainingSession(problem, seconds or math.inf, callbacks)
    learner = problem.create_learner(session)
    session.start_time = time.perf_counter()  # Compilation is not charged to the budget.
    while True:
        is_confirmed = False
        with session.suppress_stop(), session.run_phase(problem.search_fraction):
            is_confirmed = learner.search_policy()
        with session.suppress_stop(), session.run_phase(1.0):
            learner.prune_policy()
        machine = problem.finalize_machine(session)
        if not is_confirmed or session.is_stopped or problem.validate_target(machine, session):
            break
    score = problem.score_machine(machine, session)
    metrics = list_learner_metrics(learner)
    return TrainingOutcome(machine, score, is_confirmed, session.is_interrupted, metrics)


class _TrainingSession:
    """The TrainingContext of one run."""

    def __init__(self, problem: Problem, max_seconds: float, callbacks: Callbacks) -> None:
        self.max_seconds = max_seconds
        self.start_time = time.perf_counter()
        self.is_interrupted = False
        self.is_stopped = False
        """Whether a callback or Ctrl-C has ended the search."""
        self.build_unsimplified: MachineBuilder | None = None
        self._problem = problem
        self._callbacks = callbacks
        self._build_best: MachineBuilder | None = None
        self._best_score = math.nan
        self._budget_fraction: float | None = None
        """None outside the search and pruning phases, where the budget is not enforced."""

    @contextlib.contextmanager
    def run_phase(self, budget_fraction: float) -> Iterator[None]:
        """Enforce the budget in the block, until `budget_fraction` of it has been used."""
        self._budget_fraction = budget_fraction
        try:
            self._problem.begin_phase(budget_fraction)
            self.check_budget()
            yield
        finally:
            self._budget_fraction = None

    @contextlib.contextmanager
    def suppress_stop(self) -> Iterator[None]:
        try:
            yield
        except BudgetExhausted:
            pass
        except KeyboardInterrupt:
            self.is_interrupted = True
            self.is_stopped = True
            self._problem.handle_interrupt()
            if self._build_best is None:
                raise

    def check_budget(self) -> None:
        # The deadline cannot end a run that has no machine to return.
        if self._budget_fraction is not None and self._build_best:
            deadline = self._compute_deadline(self._budget_fraction)
            if self.is_stopped or time.perf_counter() > deadline:
                raise BudgetExhausted
        if self._callbacks.on_progress and self._build_best:
            self._callbacks.on_progress(self._get_progress())

    def report_best(
        self, build: MachineBuilder, score: float, build_unsimplified: MachineBuilder | None = None
    ) -> None:
        self._build_best = functools.cache(build)
        self._best_score = score
        self.build_unsimplified = build_unsimplified
        on_improvement = self._callbacks.on_improvement
        if on_improvement and on_improvement(self._get_progress()):
            self.is_stopped = True
        self.check_budget()

    def get_best_machine(self) -> Machine:
        return self._get_progress().machine

    def _compute_deadline(self, budget_fraction: float) -> float:
        max_scoring_seconds = _MAX_SCORING_FRACTION * self.max_seconds
        scoring_seconds = min(self._problem.estimate_scoring_seconds(), max_scoring_seconds)
        return self.start_time + budget_fraction * (self.max_seconds - scoring_seconds)

    def _get_progress(self) -> Progress:
        assert self._build_best
        return Progress(
            self._best_score,
            self._problem.step_count,
            time.perf_counter() - self.start_time,
            self._problem.target,
            self._build_best,
        )
