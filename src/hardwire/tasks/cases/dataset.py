"""The dataset of a cost-sensitive classification task: labeled cases and their cost model."""

import dataclasses
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hardwire.machine.tariff import REFER, Price, Tariff
from hardwire.ports.port import Port

Rows = NDArray[np.int64]
"""Indices of cases."""


@dataclass(frozen=True)
class Cases:
    """Labeled cases. A test is a feature that has an acquisition cost."""

    name: str
    tests: tuple[Port, ...]
    values: NDArray[np.float32]
    """Test results, of shape (tests, cases). Symbols are stored as indices, and NaN is missing."""
    classes: tuple[str, ...]
    labels: NDArray[np.int32]
    """The index in `classes` of each case's true class."""
    tariff: Tariff
    """The cost model."""
    requires: dict[int, list[int]] = field(default_factory=dict)
    """For each test index, the indices of the tests that must precede it."""
    mandatory: dict[str, list[int]] = field(default_factory=dict)
    """For each answer, the indices of the tests that must precede it."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def answers(self) -> tuple[str, ...]:
        return list_answers(self.classes, self.tariff)

    def select_rows(self, rows: Rows) -> Cases:
        """Return the subset of the cases at the indices `rows`."""
        return dataclasses.replace(self, values=self.values.take(rows, 1), labels=self.labels[rows])


def list_answers(classes: tuple[str, ...], cost_model: Tariff) -> tuple[str, ...]:
    """Return the possible predictions: `classes`, then REFER if `cost_model` has a cost for it."""
    has_referral_cost = cost_model.refer is not None or any(
        loss.answer == REFER for loss in cost_model.losses
    )
    return (*classes, REFER) if has_referral_cost and REFER not in classes else classes


def build_loss_matrix(
    classes: tuple[str, ...], answers: tuple[str, ...], cost_model: Tariff
) -> NDArray[np.float64]:
    """Return the cost of each answer (column) for each true class (row).

    `answers` must begin with `classes`.
    """
    matrix = (cost_model.error or 0.0) * (1 - np.eye(len(classes), len(answers)))
    answer_indices = {answer: index for index, answer in enumerate(answers)}
    if cost_model.refer is not None:
        matrix[:, answer_indices[REFER]] = cost_model.refer
    for loss in cost_model.losses:
        class_index = answer_indices.get(loss.truth, len(classes))
        if class_index < len(classes) and loss.answer in answer_indices:
            matrix[class_index, answer_indices[loss.answer]] = loss.cost
    return matrix


def build_cost_arrays(
    test_costs: tuple[Price, ...],
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return each test's cost before and after its group is set up, and each test's group ID.

    A group's ID is the index of its first test. An ungrouped test forms a group by itself.
    """
    first_tests: dict[str | int, int] = {}
    group_ids = [first_tests.setdefault(test.group or i, i) for i, test in enumerate(test_costs)]
    costs = [(test.cost, test.in_group if test.group else test.cost) for test in test_costs]
    return np.array(costs, float), np.array(group_ids, np.int64)
