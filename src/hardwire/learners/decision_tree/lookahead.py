"""Top-down induction of a decision graph, with lookahead at each split."""

from collections.abc import Callable

import numpy as np

from hardwire.learners.decision_tree.binning import sample_rows
from hardwire.learners.decision_tree.graph import (
    ALL_BINS,
    LinearCondition,
    MaskCondition,
    Rule,
    SplitCondition,
    Subgraph,
)
from hardwire.learners.decision_tree.split_data import SplitSearchData
from hardwire.learners.decision_tree.split_kernel import (
    LINEAR_SPLIT,
    NO_SPLIT,
    choose_split,
    partition_rows,
)
from hardwire.learners.decision_tree.subgraph_merging import SubgraphMerger, join_branches
from hardwire.tasks.cases.dataset import Rows

_SPLIT_SAMPLE_SIZE = 8000
"""Approximate number of rows on which a split of a large table is chosen."""
_MAX_DEPTH = 300
_SMALL_NODE_RATIO = 200
"""A node is split with a search width of 1 if a large table has this many times its rows."""
_RETRY_SEARCH_WIDTH = 64
_RETRY_COST_FRACTION = 0.2
"""A leaf is searched again if its avoidable cost exceeds this fraction of the root's."""


def grow_graph(
    data: SplitSearchData, search_width: int, check_budget: Callable[[], None]
) -> Subgraph:
    """Grow a decision graph on all rows of `data`, and return its root.

    At each split, a greedy tree is grown below each of `search_width` candidate tests.
    `check_budget` is called at each node, and may raise to cancel the search.
    """
    merger = SubgraphMerger(data)
    test_count = len(data.test_costs)
    row_count = len(data.labels)
    root_avoidable_cost = 0.0

    def grow_rules(rows: Rows, acquired: frozenset[int], depth: int) -> list[Rule]:
        nonlocal root_avoidable_cost
        check_budget()
        acquired_mask = np.zeros(test_count, bool)
        acquired_mask[list(acquired)] = True
        sample_data, sample = _subsample_data(data, rows)
        is_small_node = row_count > _SPLIT_SAMPLE_SIZE and _SMALL_NODE_RATIO * len(rows) < row_count
        answer, avoidable_cost, split, mask_or_bias, weights = choose_split(
            sample_data, sample, acquired_mask, 1 if is_small_node else search_width
        )
        if split == NO_SPLIT and len(sample) < len(rows):
            answer, avoidable_cost, split, mask_or_bias, weights = choose_split(
                data, rows, acquired_mask, 1
            )
        if depth == 0:
            root_avoidable_cost = (
                avoidable_cost if split == NO_SPLIT else avoidable_cost * len(rows) / len(sample)
            )
        is_costly = avoidable_cost > _RETRY_COST_FRACTION * root_avoidable_cost
        if split == NO_SPLIT and is_costly and search_width < test_count:
            # Tests with no individual gain may be informative jointly, as the inputs of XOR are.
            _, _, split, mask_or_bias, weights = choose_split(
                sample_data, sample, acquired_mask, _RETRY_SEARCH_WIDTH
            )
        if split == NO_SPLIT or depth > _MAX_DEPTH:
            return merger.build_answer_rules(answer, rows, acquired)

        condition: SplitCondition
        if split == LINEAR_SPLIT:
            terms = tuple((test, weight) for test, weight in enumerate(weights.tolist()) if weight)
            condition = LinearCondition(terms, mask_or_bias)
        else:
            condition = MaskCondition(split, mask_or_bias & ALL_BINS)
        true_count = partition_rows(data, rows, split, mask_or_bias, weights)
        new_tests = data.list_pending_tests(condition.tests, acquired)
        true_rules = grow_rules(rows[:true_count], acquired.union(new_tests), depth + 1)
        false_rules = grow_rules(rows[true_count:], acquired.union(new_tests), depth + 1)
        rules = join_branches(condition, true_rules, false_rules)
        return merger.prepend_tests(new_tests, rules, rows, acquired)

    _, root = grow_rules(np.arange(row_count), frozenset(), 0)[0]
    return root


def _subsample_data(data: SplitSearchData, rows: Rows) -> tuple[SplitSearchData, Rows]:
    """Return the data and the row indices on which to choose a split of `rows`.

    For a large table, the data is a copy of a sample of `rows` that fits in the CPU cache.
    """
    if len(data.labels) <= 2 * _SPLIT_SAMPLE_SIZE:
        return data, rows
    sample = sample_rows(data.labels, rows, _SPLIT_SAMPLE_SIZE)
    sample_data = data._replace(
        bins=data.bins.take(sample, 1),
        labels=data.labels[sample],
        leaf_penalty=data.leaf_penalty * len(data.labels) / len(rows),
    )
    return sample_data, np.arange(len(sample))
