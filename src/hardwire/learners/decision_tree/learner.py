"""The decision graph learner: selects an operating point, then fits and cross-validates."""

import dataclasses
import functools
import math
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from hardwire.config.options import Options
from hardwire.errors import InputError
from hardwire.evaluation.score_types import ClassificationMetrics
from hardwire.learners.decision_tree.binning import sample_rows
from hardwire.learners.decision_tree.cross_validation import CrossValidator
from hardwire.learners.decision_tree.dataset import BinnedDataset, GrowthConfig
from hardwire.learners.decision_tree.graph import Subgraph
from hardwire.learners.decision_tree.pareto import (
    OperatingPoint,
    select_within_standard_error,
    trace_cost_curve,
)
from hardwire.learners.decision_tree.synthesis import build_machine
from hardwire.machine import Machine
from hardwire.machine.size import code_bytes
from hardwire.rollout.runner import BudgetExhausted
from hardwire.tasks.cases.dataset import Cases
from hardwire.training.protocol import TrainingContext

_SPLIT_WORK_BUDGET = 240_000
"""Approximate product of the default search width and the number of cells in the table."""
_MIN_SEARCH_WIDTH = 4
_MAX_SEARCH_WIDTH = 16
_MAX_FULL_WIDTH_CURVE_CASES = 300
"""The cost curve of a larger table is traced with a third of the search width."""
_MAX_CURVE_CASES = 40_000
_LEAF_PENALTY_GROWTH = 1.6
_MAX_LEAF_PENALTY = 2


@dataclass(frozen=True)
class FittedTree:
    machine: Machine
    metrics: ClassificationMetrics
    correct_count: int
    """Number of training cases that the machine classifies correctly."""
    training_cost: float
    """Sum of test costs and misclassification losses over the training cases."""


class DecisionTreeLearner:
    """Learns a cost-sensitive classifier from `cases`.

    It reads the options `seed`, `caution`, `max_cost`, `accuracy`, `states`, `max_bytes` and
    `seconds`. Only `search_policy` needs a `context`.
    """

    best: FittedTree
    """The result of `search_policy`."""

    def __init__(
        self,
        cases: Cases,
        options: Options,
        executor: Executor,
        context: TrainingContext | None = None,
    ) -> None:
        self.cases = cases
        self._options = options
        self._executor = executor
        self._context = context
        self._rng = np.random.default_rng(options.seed)
        self._is_cancelled = False
        caution = 1 if options.caution is None else options.caution
        self._create_dataset = functools.partial(
            BinnedDataset, caution=caution, check_budget=self._check_budget
        )
        self.dataset = self._create_dataset(cases)
        self._search_width = int(
            np.clip(_SPLIT_WORK_BUDGET // cases.values.size, _MIN_SEARCH_WIDTH, _MAX_SEARCH_WIDTH)
        )
        self.pareto_points: list[OperatingPoint] = []
        self.selected_point: OperatingPoint | None = None

    def fit_default_machine(self) -> Machine:
        """Return the machine of the default search width, without cross-validating it."""
        return self._fit_within_size_limits(self._select_config())[0]

    def search_policy(self) -> bool:
        """Report the default fit and then, if `seconds` is set, better fits from wider searches."""
        config = self._select_config()
        self._report_best(self._fit_and_evaluate(config))
        while self._options.seconds and config.search_width < 2 * len(self.cases.tests):
            config = dataclasses.replace(config, search_width=2 * config.search_width)
            candidate = self._fit_and_evaluate(config)
            # Selection by training cost keeps the held-out metrics unbiased.
            if candidate.training_cost < self.best.training_cost:
                self._report_best(candidate)
        return False

    def prune_policy(self) -> None:
        """Do nothing: each graph is pruned as it is grown."""

    def cancel_searches(self) -> None:
        """Cancel the searches that are running on other threads."""
        self._is_cancelled = True

    def compute_full_information_accuracy(self) -> float:
        """Return the held-out accuracy of a graph that is grown with zero test costs."""
        self._is_cancelled = False
        error_cost = 1.0 if self.cases.tariff.error is None else None
        config = GrowthConfig(search_width=1, error_cost=error_cost, has_free_tests=True)
        predictions, _ = self._validator.predict_held_out(config)
        return float((predictions == self._validator.held_out_labels).mean())

    @functools.cached_property
    def _validator(self) -> CrossValidator:
        return CrossValidator(self.cases, self._rng, self._create_dataset, self._executor)

    def _report_best(self, fit: FittedTree) -> None:
        assert self._context
        self.best = fit
        self._context.report_best(lambda: fit.machine, fit.metrics.mean)

    def _check_budget(self) -> None:
        if self._is_cancelled:
            raise BudgetExhausted
        if self._context:
            self._context.check_budget()

    def _select_config(self) -> GrowthConfig:
        """Return the default configuration. Without an error cost, select one on the cost curve."""
        if self.cases.tariff.error is not None:
            return GrowthConfig(self._search_width)
        max_cost = self._options.max_cost
        min_accuracy = self._options.accuracy
        points = self.pareto_points = self._trace_cost_curve(max_cost, min_accuracy)
        feasible = [point for point in points if max_cost is None or point.cost <= max_cost]
        feasible = feasible or points[:1]
        if min_accuracy:
            self.selected_point = min(
                feasible, key=lambda point: (-min(point.accuracy, min_accuracy), point.cost)
            )
        elif self.dataset.is_exhaustive:
            self.selected_point = min(feasible, key=lambda point: (-point.accuracy, point.cost))
        else:
            self.selected_point = select_within_standard_error(feasible)
        return GrowthConfig(self._search_width, self.selected_point.error_cost, max_cost=max_cost)

    def _trace_cost_curve(
        self, max_cost: float | None, min_accuracy: float | None
    ) -> list[OperatingPoint]:
        """Return operating points from held-out cases, or from all cases of an exhaustive table."""
        cases = self.cases
        search_width = self._search_width
        if len(cases) > _MAX_FULL_WIDTH_CURVE_CASES:
            search_width = max(search_width // 3, 2)
        if not self.dataset.is_exhaustive:
            if len(cases) > _MAX_CURVE_CASES:
                rows = sample_rows(cases.labels, np.arange(len(cases)), _MAX_CURVE_CASES)
                cases = cases.select_rows(rows)
            validator = CrossValidator(cases, self._rng, self._create_dataset, self._executor)

        def measure_point(error_cost: float) -> OperatingPoint:
            config = GrowthConfig(search_width, error_cost)
            if self.dataset.is_exhaustive:
                root = self.dataset.grow_graph(config)
                predictions, costs = self.dataset.predict_answers(root, cases)
                labels = cases.labels
            else:
                predictions, costs = validator.predict_held_out(config)
                labels = validator.held_out_labels
            return OperatingPoint(error_cost, float(costs.mean()), predictions == labels)

        def is_feasible(point: OperatingPoint) -> bool:
            if min_accuracy:
                return point.accuracy >= min_accuracy
            return max_cost is None or point.cost <= max_cost

        return trace_cost_curve(measure_point, cases.tariff.prices, len(cases), is_feasible)

    def _fit_within_size_limits(
        self, config: GrowthConfig
    ) -> tuple[Machine, GrowthConfig, Subgraph]:
        """Increase the leaf penalty of `config` until the machine is within the size limits.

        Return the machine, the final configuration and the root of the decision graph.
        """
        max_states = self._options.states or math.inf
        max_bytes = self._options.max_bytes
        while config.leaf_penalty < _MAX_LEAF_PENALTY:
            root = self.dataset.grow_graph(config)
            machine = build_machine(root, self.cases, self.dataset.binning)
            is_within_state_limit = len(machine.states) <= max_states
            if is_within_state_limit and (not max_bytes or code_bytes(machine) <= max_bytes):
                return machine, config, root
            leaf_penalty = _LEAF_PENALTY_GROWTH * config.leaf_penalty
            config = dataclasses.replace(config, leaf_penalty=leaf_penalty)
        limits = " and ".join(
            f"`{keyword}={limit}`"
            for keyword, limit in (("states", self._options.states), ("max_bytes", max_bytes))
            if limit
        )
        raise InputError(
            f"{self.cases.name}: no recognizer is within {limits}. Increase the size limit."
        )

    def _fit_and_evaluate(self, config: GrowthConfig) -> FittedTree:
        machine, config, root = self._fit_within_size_limits(config)
        predictions, costs = self.dataset.predict_answers(root, self.cases)
        labels = self.cases.labels
        training_cost = costs.sum() + self.dataset.build_losses(config)[labels, predictions].sum()
        return FittedTree(
            machine,
            self._validator.compute_metrics(config),
            correct_count=int((predictions == labels).sum()),
            training_cost=float(training_cost),
        )
