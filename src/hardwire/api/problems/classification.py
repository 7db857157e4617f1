"""Learning a cost-sensitive recognizer from a table of labeled cases."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np

from hardwire.api.request import LearningRequest
from hardwire.api.result import Result
from hardwire.config.options import Options
from hardwire.errors import InputError, OptionError
from hardwire.evaluation.metrics import CostAccuracy, CostAccuracyTradeoff
from hardwire.evaluation.score import Score
from hardwire.learners.decision_tree.learner import DecisionTreeLearner
from hardwire.learners.decision_tree.pareto import OperatingPoint, find_pareto_front
from hardwire.learners.decision_tree.synthesis import is_referral
from hardwire.machine import Link, Machine
from hardwire.machine.tariff import compute_total_cost
from hardwire.rollout.executor import count_cores
from hardwire.tasks.cases.dataset import Cases
from hardwire.tasks.cases.reading import open_cases
from hardwire.training.protocol import Learner, Problem, TrainingContext
from hardwire.training.session import run_training


class ClassificationProblem(Problem):
    """Learning from every case, with a score by cross-validation."""

    search_fraction = 1.0

    def __init__(self, cases: Cases, options: Options, pool: Executor) -> None:
        self.target = options.target if options.accuracy is None else options.accuracy
        self._cases = cases
        self._options = options
        self._pool = pool

    @property
    def step_count(self) -> int:
        return len(self._cases)

    def create_learner(self, context: TrainingContext) -> Learner:
        self._learner = DecisionTreeLearner(self._cases, self._options, self._pool, context)
        return self._learner

    def handle_interrupt(self) -> None:
        self._learner.cancel_searches()

    def score_machine(self, machine: Machine, context: TrainingContext) -> Score:
        return self._learner.best.metrics

    def get_assured_score(self, score: Score, is_confirmed: bool) -> float:
        """The target applies to the estimate itself, which is exact if every case is listed."""
        if self._learner.dataset.is_exhaustive and self._cases.tariff.error is None:
            return self._learner.best.correct_count / len(self._cases)
        return score.mean

    def measure_tradeoff(self, excluded_column_notes: Sequence[str]) -> CostAccuracyTradeoff:
        learner = self._learner
        selected_point = learner.selected_point
        points = find_pareto_front(learner.pareto_points)
        if selected_point and selected_point not in points:
            points.append(selected_point)
        return CostAccuracyTradeoff(
            pareto_front=list(map(_convert_point, points)),
            selected_point=_convert_point(selected_point) if selected_point else None,
            all_tests_cost=compute_total_cost(self._cases.tariff.prices),
            all_tests_accuracy=learner.compute_full_information_accuracy(),
            excluded_column_notes=excluded_column_notes,
            case_count=len(self._cases),
            correct_count=learner.best.correct_count if learner.dataset.is_exhaustive else None,
            is_constant=_count_answers(learner.best.machine) == 1,
            has_error_cost=bool(self._cases.tariff.error),
        )


def learn_from_cases(request: LearningRequest) -> Result:
    options = request.options
    if len(request.sources) != 1:
        raise OptionError("label", "takes one table. Join the tables into one.")
    require_single_objective(options)
    cases, excluded_column_notes = open_cases(request.sources[0], options)
    request.register_source(cases.name)
    if options.steps and len(cases) > options.steps:
        rows = np.random.default_rng(options.seed).choice(len(cases), options.steps, replace=False)
        cases = cases.select_rows(np.sort(rows))
    with ThreadPoolExecutor(options.workers or count_cores()) as pool:
        problem = ClassificationProblem(cases, options, pool)
        outcome = run_training(problem, options.seconds, request.callbacks)
        tradeoff = problem.measure_tradeoff(excluded_column_notes)
    return dataclasses.replace(Result.from_outcome(problem, outcome, tradeoff), step_unit="cases")


def require_single_objective(options: Options) -> None:
    if options.accuracy is not None and options.target is not None:
        raise InputError("Give `accuracy` or `target`, not both: `accuracy` is also the target.")
    for name, limit in (("max_cost", options.max_cost), ("accuracy", options.accuracy)):
        if limit is not None and options.error_cost is not None:
            raise InputError(
                f"Give `error_cost` or `{name}`: each selects a point on the cost-accuracy curve."
            )


def _convert_point(point: OperatingPoint) -> CostAccuracy:
    return CostAccuracy(point.error_cost, point.cost, point.accuracy)


def _count_answers(machine: Machine) -> int:
    """Return the number of terminal states that are entered other than by a referral."""
    destinations = {
        rule.to
        for rule in machine.iterate_rules()
        if isinstance(rule, Link) and not is_referral(rule)
    }
    return sum(state.name in destinations for state in machine.states if state.label)
