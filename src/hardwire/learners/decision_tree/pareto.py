"""The trade-off between test cost and accuracy, traced by varying the misclassification cost."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hardwire.machine.tariff import Price

_INITIAL_POINT_COUNT = 9
_BISECTION_COUNT = 3


@dataclass(frozen=True)
class OperatingPoint:
    """The result of training with the misclassification cost `error_cost`."""

    error_cost: float
    cost: float
    """Mean test cost per case."""
    correct_mask: NDArray[np.bool_] = field(repr=False, compare=False)

    @property
    def accuracy(self) -> float:
        return float(self.correct_mask.mean())


def trace_cost_curve(
    measure_point: Callable[[float], OperatingPoint],
    test_costs: tuple[Price, ...],
    case_count: int,
    is_feasible: Callable[[OperatingPoint], bool],
) -> list[OperatingPoint]:
    """Return operating points in order of increasing `error_cost`.

    The first interval in which `is_feasible` changes, if any, is refined by geometric bisection.
    """
    costs = [test_cost.cost for test_cost in test_costs if test_cost.cost] or [1.0]
    error_costs = np.geomspace(
        2 * min(costs), sum(costs) * math.sqrt(case_count), _INITIAL_POINT_COUNT - 1
    ).tolist()
    # At the last point, one error costs more than acquiring every test for every case.
    error_costs.append(2 * sum(costs) * case_count)
    points = [measure_point(float(f"{error_cost:.2g}")) for error_cost in error_costs]
    for _ in range(_BISECTION_COUNT):
        for i in range(1, len(points)):
            if is_feasible(points[i]) != is_feasible(points[i - 1]):
                midpoint = math.sqrt(points[i - 1].error_cost * points[i].error_cost)
                points.insert(i, measure_point(midpoint))
                break
    return points


def select_within_standard_error(points: list[OperatingPoint]) -> OperatingPoint:
    """Return the cheapest of `points` within one standard error of the most accurate one.

    The standard error is that of McNemar's test. A point with zero cost is eligible only if no
    other point is more accurate.
    """
    best = max(points, key=lambda point: (point.accuracy, -point.cost))

    def is_eligible(point: OperatingPoint) -> bool:
        if point.accuracy == best.accuracy:
            return True
        deficit = int(best.correct_mask.sum()) - int(point.correct_mask.sum())
        discordant_count = int((best.correct_mask != point.correct_mask).sum())
        return deficit**2 < discordant_count and point.cost > 0

    return min(filter(is_eligible, points), key=lambda point: (point.cost, -point.accuracy))


def find_pareto_front(points: list[OperatingPoint]) -> list[OperatingPoint]:
    """Return the `points` that are not dominated in cost and accuracy, cheapest first."""
    front: list[OperatingPoint] = []
    for point in sorted(points, key=lambda point: (point.cost, -point.accuracy)):
        if not front or point.accuracy > front[-1].accuracy:
            front.append(point)
    return front
