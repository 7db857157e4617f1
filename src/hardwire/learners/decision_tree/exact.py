"""The decision graph of minimum training cost for a small table, by dynamic programming."""

from itertools import pairwise

import numpy as np

from hardwire.learners.decision_tree.binning import MISSING_BIN
from hardwire.learners.decision_tree.graph import ALL_BINS, Rule, Subgraph
from hardwire.learners.decision_tree.split_data import SplitSearchData
from hardwire.learners.decision_tree.subgraph_merging import SubgraphMerger, build_switch_rules
from hardwire.tasks.cases.dataset import Rows

_SUBPROBLEMS_PER_WIDTH = 20_000
"""Number of subproblems that may be solved for each unit of search width."""
_MAX_ROWS = 20_000
_MAX_TESTS = 24

type _ActionCosts = tuple[np.ndarray, list[tuple[float, int]]]
"""Cost of each answer's mandatory tests, and the available (cost, test) pairs in rising order."""


class _SubproblemLimitError(Exception):
    pass


def find_optimal_graph(data: SplitSearchData, search_width: int) -> Subgraph | None:
    """Return the root of the optimal graph, or None if the table is too large to solve."""
    row_count = len(data.labels)
    if row_count > _MAX_ROWS or len(data.test_costs) > _MAX_TESTS:
        return None
    solver = _ExactSolver(data, _SUBPROBLEMS_PER_WIDTH * search_width)
    try:
        solver.solve_subproblem(2**row_count - 1, frozenset())
    except _SubproblemLimitError:
        return None
    _, root = solver.build_rules(np.arange(row_count), frozenset())[0]
    return root


def _pack_bitset(mask: np.ndarray) -> int:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


class _ExactSolver:
    """Memoized branch and bound. A set of rows is a Python integer with one bit per row."""

    def __init__(self, data: SplitSearchData, max_subproblems: int) -> None:
        self._data = data
        self._max_subproblems = max_subproblems
        self._merger = SubgraphMerger(data)
        self._test_count = len(data.test_costs)
        self._bin_bitsets = [
            [_pack_bitset(bins == bin_index) for bin_index in np.unique(bins)] for bins in data.bins
        ]
        self._class_bitsets = [_pack_bitset(data.labels == i) for i in range(len(data.losses))]
        self._solutions: dict[tuple[int, frozenset[int]], tuple[float, int]] = {}
        self._action_costs: dict[frozenset[int], _ActionCosts] = {}

    def solve_subproblem(self, row_set: int, acquired: frozenset[int]) -> tuple[float, int]:
        """Return the minimum total cost of `row_set` after the tests `acquired`, and its action."""
        if solution := self._solutions.get((row_set, acquired)):
            return solution
        if len(self._solutions) > self._max_subproblems:
            raise _SubproblemLimitError
        if acquired not in self._action_costs:
            self._action_costs[acquired] = self._compute_action_costs(acquired)
        mandatory_costs, available_tests = self._action_costs[acquired]
        row_count = row_set.bit_count()
        class_counts = np.array([(row_set & bitset).bit_count() for bitset in self._class_bitsets])
        answer_costs = class_counts @ self._data.losses + row_count * mandatory_costs
        best_cost = float(answer_costs.min())
        best_action = self._test_count + int(answer_costs.argmin())
        for test_cost, test in available_tests:
            cost = test_cost * row_count
            if cost >= best_cost:
                break
            for bitset in self._bin_bitsets[test]:
                if cost < best_cost and (subset := row_set & bitset):
                    cost += self.solve_subproblem(subset, acquired | {test})[0]
            if cost < best_cost - 1e-9:
                best_cost = cost
                best_action = test
        self._solutions[row_set, acquired] = best_cost, best_action
        return best_cost, best_action

    def build_rules(self, rows: Rows, acquired: frozenset[int]) -> list[Rule]:
        """Return one unconditional rule that leads to the solved subgraph for `rows`."""
        data = self._data
        row_set = _pack_bitset(np.bincount(rows, minlength=len(data.labels)) > 0)
        _, action = self._solutions[row_set, acquired]
        if action >= self._test_count:
            return self._merger.build_answer_rules(action - self._test_count, rows, acquired)
        test = action
        row_bins = data.bins[test][rows]
        bins, bin_sizes = (array.tolist() for array in np.unique(row_bins, return_counts=True))
        successors = {
            bin_index: self.build_rules(rows[row_bins == bin_index], acquired | {test})[0][1]
            for bin_index in bins
        }
        branches = [(1 << bin_index, successor) for bin_index, successor in successors.items()]
        # An empty bin follows the nearest occupied bin if ordered, and otherwise the largest one.
        valid_bins = [bin_index for bin_index in bins if bin_index != MISSING_BIN]
        if data.is_ordered[test] and valid_bins:
            stops = [(low + high + 1) // 2 for low, high in pairwise(valid_bins)] + [MISSING_BIN]
            for bin_index, stop in zip(valid_bins, stops, strict=True):
                branches.append(((1 << stop) - 1, successors[bin_index]))
        largest_bin = bins[bin_sizes.index(max(bin_sizes))]
        branches.append((ALL_BINS, successors[largest_bin]))
        rules = build_switch_rules(test, branches)
        return self._merger.prepend_tests([test], rules, rows, acquired)

    def _compute_action_costs(self, acquired: frozenset[int]) -> _ActionCosts:
        data = self._data
        mandatory_costs = [
            data.compute_acquisition_cost([self._test_count + answer], acquired)
            for answer in range(data.losses.shape[1])
        ]
        available_tests = sorted(
            (data.get_test_cost(test, acquired), test)
            for test in range(self._test_count)
            if set(data.get_required_tests(test)) - acquired == {test}
        )
        return np.array(mandatory_costs), available_tests
