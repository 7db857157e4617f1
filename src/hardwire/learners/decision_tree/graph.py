"""The decision graph: a DAG in which each node acquires one test and branches on binned values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hardwire.learners.decision_tree.binning import MISSING_BIN
from hardwire.learners.decision_tree.split_data import SplitSearchData
from hardwire.tasks.cases.dataset import Rows

ALL_BINS: int = 2 ** (MISSING_BIN + 1) - 1
"""The mask that contains every bin."""


class MaskCondition(NamedTuple):
    """True if the bit of `mask` for the bin of `test` is set."""

    test: int
    mask: int

    @property
    def tests(self) -> list[int]:
        return [self.test]

    def evaluate_rows(self, bins: NDArray[np.uint8], rows: Rows) -> NDArray[np.bool_]:
        return np.asarray(np.uint64(self.mask) >> bins[self.test][rows] & np.uint64(1), bool)


class LinearCondition(NamedTuple):
    """True if `bias` plus the weighted sum of bin indices is at least 0.

    `weights` holds (test, weight) pairs. A missing value counts as bin −1.
    """

    weights: tuple[tuple[int, int], ...]
    bias: int

    @property
    def tests(self) -> list[int]:
        return [test for test, _ in self.weights]

    def evaluate_rows(self, bins: NDArray[np.uint8], rows: Rows) -> NDArray[np.bool_]:
        sums = np.full(len(rows), self.bias)
        for test, weight in self.weights:
            sums += weight * ((bins[test][rows].astype(int) + 1) % (MISSING_BIN + 1) - 1)
        return sums >= 0


type SplitCondition = MaskCondition | LinearCondition
type Subgraph = DecisionNode | int
"""The root node of a subgraph, or the answer index of a leaf."""
type Rule = tuple[tuple[SplitCondition, ...], Subgraph]
"""A conjunction of conditions, and the successor for the cases that satisfy it."""


@dataclass(frozen=True, eq=False)
class DecisionNode:
    """A node that acquires `test` and follows the first matching rule. The last is the default."""

    test: int
    rules: tuple[Rule, ...]
    reachable_tests: frozenset[int]
    """Tests that this node or a descendant acquires."""
    prerequisite_tests: frozenset[int]
    """Tests that must have been acquired before this node."""
    reachable_answers: frozenset[int]


def route_rows(
    data: SplitSearchData,
    bins: NDArray[np.uint8],
    root: Subgraph,
    rows: Rows,
    acquired: frozenset[int],
) -> Iterator[tuple[Rows, int, float]]:
    """Yield the rows, the answer and the test cost per row of each path that `rows` take.

    The tests in `acquired` were acquired before `root`, and are not included in the cost.
    """
    stack = [(root, rows, acquired, 0.0)]
    while stack:
        node, rows, acquired, cost = stack.pop()
        if not isinstance(node, DecisionNode):
            yield rows, node, cost
            continue
        cost += data.get_test_cost(node.test, acquired)
        acquired |= {node.test}
        for conditions, successor in node.rules:
            match_mask = np.ones(len(rows), bool)
            for condition in conditions:
                match_mask &= condition.evaluate_rows(bins, rows)
            matching_rows = rows[match_mask]
            if len(matching_rows):
                stack.append((successor, matching_rows, acquired, cost))
                rows = rows[~match_mask]
            if not len(rows):
                break


def compute_graph_cost(
    data: SplitSearchData, root: Subgraph, rows: Rows, acquired: frozenset[int]
) -> float:
    """Return the sum of test costs and misclassification losses over the training `rows`."""
    return sum(
        cost * len(leaf_rows) + float(data.losses[data.labels[leaf_rows], answer].sum())
        for leaf_rows, answer, cost in route_rows(data, data.bins, root, rows, acquired)
    )
