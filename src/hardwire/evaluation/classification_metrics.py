"""Metrics of a cost-sensitive classifier: test cost, accuracy and the confusion matrix."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hardwire.evaluation.score import UPPER_QUANTILE, Score
from hardwire.evaluation.score_types import ClassificationMetrics
from hardwire.machine import Machine
from hardwire.machine.tariff import REFER, Tariff
from hardwire.numerics.statistics import compute_proportion_bound
from hardwire.tables.dialect import Dialect
from hardwire.tasks.cases.dataset import build_loss_matrix, list_answers
from hardwire.tasks.cases.inference import predict_table
from hardwire.tasks.cases.reading import read_labels
from hardwire.tasks.column_types import log_table_notes
from hardwire.tasks.table import read_table

_MAX_DENSE_CLASSES = 8
"""With more predicted classes than this, the confusion matrix omits its zero entries."""


def compute_classification_metrics(
    classes: tuple[str, ...],
    cost_model: Tariff,
    labels: NDArray[np.int32],
    predictions: NDArray[np.int64],
    test_costs: NDArray[np.float64],
    basis: str,
    independent_count: float | None = None,
) -> ClassificationMetrics:
    """Compute the metrics of `predictions` against `labels`, both of which are class indices.

    If some cases are duplicates, `independent_count` is the effective sample size for the
    confidence interval.
    """
    answers = list_answers(classes, cost_model)
    case_count = len(labels)
    correct_count = int((labels == predictions).sum())
    accuracy = correct_count / case_count
    sample_size = independent_count or case_count
    if cost_model.error is None:
        effective_errors = (case_count - correct_count) * sample_size / case_count
        effective_correct = correct_count * sample_size / case_count
        low = 1 - compute_proportion_bound(effective_errors, sample_size, UPPER_QUANTILE)
        high = compute_proportion_bound(effective_correct, sample_size, UPPER_QUANTILE)
        score = Score(accuracy, low, high, case_count, case_count)
    else:
        error_costs = build_loss_matrix(classes, answers, cost_model)[labels, predictions]
        total_costs = test_costs + error_costs
        # A t interval needs two samples, so a single case is repeated.
        score = Score.from_returns(-np.resize(total_costs, max(case_count, 2)), case_count)
        half_width = (score.high - score.mean) * math.sqrt(case_count / sample_size)
        score = replace(score, low=score.mean - half_width, high=score.mean + half_width)

    cell_indices = labels * len(answers) + predictions
    cell_counts = np.bincount(cell_indices, minlength=len(classes) * len(answers))
    confusion_matrix = cell_counts.reshape(len(classes), -1).tolist()
    is_dense = len(answers) <= _MAX_DENSE_CLASSES
    confusions = {
        true_class: {
            answer: count for answer, count in zip(answers, row, strict=True) if count or is_dense
        }
        for true_class, row in zip(classes, confusion_matrix, strict=True)
        if any(row)
    }
    return ClassificationMetrics(
        mean=score.mean,
        low=score.low,
        high=score.high,
        episodes=case_count,
        steps=case_count,
        basis=basis,
        cost=float(test_costs.mean()),
        accuracy=accuracy,
        total=None if cost_model.error is None else -score.mean,
        confusions=confusions,
    )


def evaluate_on_table(machine: Machine, source: Any, dialect: Dialect) -> ClassificationMetrics:
    """Evaluate `machine` on the table `source`, which has its inputs and its label column."""
    cost_model = machine.tariff
    assert cost_model
    input_names = [input_spec.name for input_spec in machine.inputs]
    table = read_table(source, [*input_names, cost_model.column], dialect)
    predictions = predict_table(machine, table)
    machine_classes = [
        label for label in machine.labels if label not in list_answers((), cost_model)
    ]
    # A referral that has no cost counts as an incorrect class, and is listed only if it occurs.
    if REFER in machine_classes:
        is_referred = predictions.get_label_indices(machine, (REFER,)) == 0
        if not is_referred.any():
            machine_classes.remove(REFER)
    machine_classes += dict.fromkeys(
        loss.truth for loss in cost_model.losses if loss.truth not in machine_classes
    )
    classes, labels = read_labels(table, cost_model.column, machine_classes)
    log_table_notes([table.raw_table])
    predicted_indices = predictions.get_label_indices(machine, list_answers(classes, cost_model))
    return compute_classification_metrics(
        classes, cost_model, labels, predicted_indices, predictions.costs, "cases"
    )
