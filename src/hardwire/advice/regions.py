"""Polyhedra of input codes on which several threshold elements hold, with a feasibility test."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
lazy from scipy.optimize import LinearConstraint, milp

from hardwire.machine import Element, Linear

type _WeightedSum = tuple[tuple[str, int], ...]
"""(name, weight) pairs sorted by name. The sign is normalized so the first weight is at least 0."""
type _Interval = tuple[float, float]

_MILP_INFEASIBLE = 2


@dataclass(frozen=True)
class Region:
    """A lower and an upper bound on each of several weighted sums of input codes."""

    bounds: dict[_WeightedSum, _Interval]

    @classmethod
    def from_elements(cls, elements: Iterable[Element], coders: Mapping[str, Linear]) -> Region:
        """Return the region in which all `elements` hold and their operands have valid codes."""
        constraints: list[tuple[_WeightedSum, _Interval]] = []
        for element in elements:
            terms = sorted((term.of, term.weight) for term in element.terms)
            for name, _ in terms:
                constraints.append((((name, 1),), (coders[name].low, coders[name].high)))
            if terms[0][1] >= 0:
                constraints.append((tuple(terms), (-element.bias, math.inf)))
            else:
                negated_terms = tuple((name, -weight) for name, weight in terms)
                constraints.append((negated_terms, (-math.inf, element.bias)))
        return cls(_intersect_constraints(constraints))

    def __and__(self, other: Region) -> Region:
        return Region(_intersect_constraints([*self.bounds.items(), *other.bounds.items()]))

    def is_trivially_disjoint(self, other: Region) -> bool:
        """Return whether one sum has disjoint intervals in this region and in `other`.

        This needs no linear program, and decides most pairs.
        """
        for weighted_sum, (low, high) in self.bounds.items():
            other_interval = other.bounds.get(weighted_sum)
            if other_interval and (other_interval[0] > high or other_interval[1] < low):
                return True
        return False

    def is_empty(self) -> bool:
        """Return whether the bounds are infeasible over the real numbers."""
        if any(low > high for low, high in self.bounds.values()):
            return True
        if all(len(weighted_sum) == 1 for weighted_sum in self.bounds):
            return False
        names = sorted({name for weighted_sum in self.bounds for name, _ in weighted_sum})
        matrix = [[weights.get(name, 0) for name in names] for weights in map(dict, self.bounds)]
        constraint = LinearConstraint(matrix, *np.transpose(list(self.bounds.values())))
        result = milp(np.zeros(len(names)), constraints=constraint, bounds=(-np.inf, np.inf))
        return bool(result.status == _MILP_INFEASIBLE)


def _intersect_constraints(
    constraints: Iterable[tuple[_WeightedSum, _Interval]],
) -> dict[_WeightedSum, _Interval]:
    bounds: dict[_WeightedSum, _Interval] = {}
    for weighted_sum, (low, high) in constraints:
        previous_low, previous_high = bounds.get(weighted_sum, (low, high))
        bounds[weighted_sum] = max(low, previous_low), min(high, previous_high)
    return bounds
