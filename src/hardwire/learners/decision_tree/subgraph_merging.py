"""Bottom-up construction of decision nodes, with sharing of equivalent subgraphs."""

import collections
from collections.abc import Hashable, Sequence

from hardwire.learners.decision_tree.binning import MISSING_BIN
from hardwire.learners.decision_tree.graph import (
    ALL_BINS,
    DecisionNode,
    LinearCondition,
    MaskCondition,
    Rule,
    SplitCondition,
    Subgraph,
    compute_graph_cost,
)
from hardwire.learners.decision_tree.split_data import SplitSearchData
from hardwire.tasks.cases.dataset import Rows

_MAX_SUBSTITUTES = 4
"""Number of existing nodes that are evaluated as substitutes for a new node."""
_MISSING_CONDITION_PENALTY = 1.5
"""Size, in rules, that is charged for a condition that includes the missing bin."""


class SubgraphMerger:
    """Creates nodes, and reuses an existing node that is identical or costs no more.

    In each method, `rows` are the training rows that reach the new subgraph, and `acquired` is the
    set of tests that precede it.
    """

    def __init__(self, data: SplitSearchData) -> None:
        self._data = data
        self._nodes_by_structure: dict[Hashable, DecisionNode] = {}
        self._nodes_by_signature: dict[Hashable, list[DecisionNode]] = collections.defaultdict(list)

    def prepend_tests(
        self, tests: Sequence[int], rules: list[Rule], rows: Rows, acquired: frozenset[int]
    ) -> list[Rule]:
        """Return rules that acquire `tests` in order and then apply `rules`."""
        for i in reversed(range(len(tests))):
            node = self._get_or_create_node(tests[i], tuple(rules), rows, acquired.union(tests[:i]))
            rules = [((), node)]
        return rules

    def build_answer_rules(self, answer: int, rows: Rows, acquired: frozenset[int]) -> list[Rule]:
        """Return rules that acquire the mandatory tests of `answer` and then return it."""
        tests = self._data.list_pending_tests([len(self._data.test_costs) + answer], acquired)
        return self.prepend_tests(tests, [((), answer)], rows, acquired)

    def _get_or_create_node(
        self, test: int, rules: tuple[Rule, ...], rows: Rows, acquired: frozenset[int]
    ) -> DecisionNode:
        if (test, rules) in self._nodes_by_structure:
            return self._nodes_by_structure[test, rules]
        node = self._create_node(test, rules)
        similar_nodes = self._nodes_by_signature[test, node.reachable_tests, node.reachable_answers]
        substitutes = [other for other in similar_nodes if other.prerequisite_tests <= acquired]
        if substitutes:
            max_cost = compute_graph_cost(self._data, node, rows, acquired) * (1 + 1e-12)
            for substitute in substitutes[:_MAX_SUBSTITUTES]:
                if compute_graph_cost(self._data, substitute, rows, acquired) <= max_cost:
                    return substitute
        similar_nodes.append(node)
        self._nodes_by_structure[test, rules] = node
        return node

    def _create_node(self, test: int, rules: tuple[Rule, ...]) -> DecisionNode:
        data = self._data
        tests = {test}
        prerequisites = set(data.get_required_tests(test))
        answers: set[int] = set()
        for conditions, successor in rules:
            for condition in conditions:
                prerequisites.update(condition.tests)
            if isinstance(successor, DecisionNode):
                tests |= successor.reachable_tests
                prerequisites |= successor.prerequisite_tests
                answers |= successor.reachable_answers
            else:
                answers.add(successor)
                prerequisites.update(data.get_required_tests(len(data.test_costs) + successor))
        return DecisionNode(
            test, rules, frozenset(tests), frozenset(prerequisites - {test}), frozenset(answers)
        )


def join_branches(
    condition: SplitCondition, true_rules: list[Rule], false_rules: list[Rule]
) -> list[Rule]:
    """Return one ordered rule list for "if `condition` then `true_rules` else `false_rules`"."""
    if true_rules == false_rules:
        return true_rules
    # The condition is added to the shorter branch, preferably one without the missing bin.
    penalty = 0.0
    if isinstance(condition, MaskCondition):
        has_missing_bin = condition.mask >> MISSING_BIN
        penalty = _MISSING_CONDITION_PENALTY if has_missing_bin else -_MISSING_CONDITION_PENALTY
    if len(true_rules) + penalty > len(false_rules):
        condition = _negate_condition(condition)
        true_rules, false_rules = false_rules, true_rules
    rules = [
        (_add_condition(condition, conditions), successor) for conditions, successor in true_rules
    ]
    rules += false_rules
    if isinstance(condition, MaskCondition) and all(
        other.tests == condition.tests for conditions, _ in rules for other in conditions
    ):
        branches = [(_get_mask(conditions), successor) for conditions, successor in rules]
        return build_switch_rules(condition.test, branches)
    return rules


def build_switch_rules(test: int, branches: Sequence[tuple[int, Subgraph]]) -> list[Rule]:
    """Return one rule on `test` for each successor in the (mask, successor) pairs `branches`.

    Where masks overlap, the first branch takes precedence.
    """
    masks: dict[Subgraph, int] = collections.defaultdict(int)
    unassigned_bins = ALL_BINS
    for mask, successor in branches:
        if mask & unassigned_bins:
            masks[successor] |= mask & unassigned_bins
            unassigned_bins &= ~mask
    # The default rule has the largest mask, which contains the missing bin as its highest bit.
    *successors, default_successor = sorted(masks, key=masks.__getitem__)
    rules: list[Rule] = [
        ((MaskCondition(test, masks[successor]),), successor) for successor in successors
    ]
    return [*rules, ((), default_successor)]


def _get_mask(conditions: tuple[SplitCondition, ...]) -> int:
    if conditions and isinstance(conditions[0], MaskCondition):
        return conditions[0].mask
    return ALL_BINS


def _negate_condition(condition: SplitCondition) -> SplitCondition:
    if isinstance(condition, MaskCondition):
        return MaskCondition(condition.test, ALL_BINS ^ condition.mask)
    weights = tuple((test, -weight) for test, weight in condition.weights)
    return LinearCondition(weights, -condition.bias - 1)


def _add_condition(
    condition: SplitCondition, conditions: tuple[SplitCondition, ...]
) -> tuple[SplitCondition, ...]:
    """Prepend `condition` to `conditions`, intersecting it with a mask on the same test."""
    if isinstance(condition, MaskCondition):
        for i, other in enumerate(conditions):
            if isinstance(other, MaskCondition) and other.test == condition.test:
                intersection = MaskCondition(condition.test, condition.mask & other.mask)
                return intersection, *conditions[:i], *conditions[i + 1 :]
    return condition, *conditions
