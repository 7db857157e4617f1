"""Stratified group k-fold cross-validation of decision graph induction."""

from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np
from numpy.typing import NDArray

from hardwire.evaluation.classification_metrics import compute_classification_metrics
from hardwire.evaluation.score_types import ClassificationMetrics
from hardwire.learners.decision_tree.dataset import BinnedDataset, GrowthConfig
from hardwire.learners.decision_tree.duplicates import group_duplicates
from hardwire.learners.decision_tree.synthesis import build_machine
from hardwire.tasks.cases.dataset import Cases, Rows
from hardwire.tasks.cases.inference import predict_cases

FOLD_COUNT = 5
_SUFFICIENT_HELD_OUT_CASES = 4000
"""The remaining folds are skipped once this many cases are held out."""


class CrossValidator:
    """Folds that are stratified by class, with all duplicates of a case in the same fold."""

    def __init__(
        self,
        cases: Cases,
        rng: np.random.Generator,
        create_dataset: Callable[[Cases], BinnedDataset],
        executor: Executor,
    ) -> None:
        self._cases = cases
        self._executor = executor
        groups = group_duplicates(cases)
        first_rows = rng.permutation(np.flatnonzero(groups == np.arange(len(cases))))
        group_count = len(first_rows)
        rows_by_class = first_rows[np.argsort(cases.labels[first_rows], kind="stable")]
        group_folds = np.empty(len(cases), int)
        group_folds[rows_by_class] = np.arange(group_count) % FOLD_COUNT
        row_folds = group_folds[groups]
        sufficient_fold_count = -(-_SUFFICIENT_HELD_OUT_CASES * FOLD_COUNT // group_count)
        folds = range(min(FOLD_COUNT, group_count, sufficient_fold_count))

        def create_training_set(fold: int) -> BinnedDataset:
            return create_dataset(cases.select_rows(np.flatnonzero(row_folds != fold)))

        self._held_out_sets = [cases.select_rows(np.flatnonzero(row_folds == i)) for i in folds]
        self._training_sets = list(executor.map(create_training_set, folds))
        # Duplicates are not independent, so intervals use Kish's effective sample size.
        group_sizes = np.bincount(groups[row_folds < len(folds)])
        self._effective_sample_size = float(group_sizes.sum() ** 2 / (group_sizes**2).sum())
        self.held_out_labels = np.concatenate([held_out.labels for held_out in self._held_out_sets])

    def predict_held_out(
        self, config: GrowthConfig, *, should_run_machine: bool = False
    ) -> tuple[Rows, NDArray[np.float64]]:
        """Return the predicted answer and the test cost of each held-out case.

        With `should_run_machine`, each fold's graph is converted to a Machine, which predicts.
        """

        def predict_fold(
            training_set: BinnedDataset, held_out: Cases
        ) -> tuple[Rows, NDArray[np.float64]]:
            root = training_set.grow_graph(config)
            if not should_run_machine:
                return training_set.predict_answers(root, held_out)
            machine = build_machine(root, held_out, training_set.binning)
            test_names = [test.name for test in held_out.tests]
            tests = [test_names.index(input_spec.name) for input_spec in machine.inputs]
            result = predict_cases(machine, held_out.values[tests])
            return result.get_label_indices(machine, held_out.answers), result.costs

        results = self._executor.map(predict_fold, self._training_sets, self._held_out_sets)
        predictions, costs = zip(*results, strict=True)
        return np.concatenate(predictions), np.concatenate(costs)

    def compute_metrics(self, config: GrowthConfig) -> ClassificationMetrics:
        """Return the held-out metrics of the machines that are grown with `config`."""
        cases = self._cases
        is_complete = len(self.held_out_labels) == len(cases)
        predictions, costs = self.predict_held_out(config, should_run_machine=True)
        return compute_classification_metrics(
            cases.classes,
            cases.tariff,
            self.held_out_labels,
            predictions,
            costs,
            "cross-validated cases" if is_complete else "held-out cases",
            self._effective_sample_size,
        )
