"""Test costs and misclassification costs of a cost-sensitive recognizer."""

import math
from collections.abc import Iterable

from hardwire.errors import InputError
from hardwire.machine.base import MachineNode

REFER = "refer"
"""The label of the reject option, which refers a case to a person."""


class Price(MachineNode, frozen=True):
    """The cost of one test: `cost`, or `in_group` after another test of the same `group`."""

    cost: float
    group: str = ""
    in_group: float = 0.0

    def _validate_fields(self) -> None:
        _validate_costs(self.cost, self.in_group)


class Loss(MachineNode, frozen=True):
    """The `cost` of predicting the label `answer` for a case whose true class is `truth`."""

    truth: str
    answer: str
    cost: float

    def _validate_fields(self) -> None:
        _validate_costs(self.cost)


class Tariff(MachineNode, frozen=True):
    """A cost model. `prices` has one test cost per input, and `column` names the class column.

    A misclassification costs `error` and a referral costs `refer`, unless an entry of `losses`
    overrides that cost. `error` is None if no misclassification cost was specified.
    """

    column: str
    prices: tuple[Price, ...]
    error: float | None = None
    refer: float | None = None
    losses: tuple[Loss, ...] = ()

    def _validate_fields(self) -> None:
        _validate_costs(self.error or 0, self.refer or 0)


def compute_total_cost(tests: Iterable[Price]) -> float:
    """Return the cost of performing `tests` in order, with group discounts applied."""
    total_cost = 0.0
    used_groups: set[str] = set()
    for test in tests:
        total_cost += test.in_group if test.group and test.group in used_groups else test.cost
        used_groups.add(test.group)
    return total_cost


def _validate_costs(*costs: float) -> None:
    for cost in costs:
        if not 0 <= cost < math.inf:
            raise InputError(f"a cost must be a finite number of at least 0, not {cost!r}")
