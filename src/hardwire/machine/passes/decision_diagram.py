"""A canonical form of the function that selects a state's link.

Each condition becomes a test of one multi-valued variable against a set of values, stored as a bit
mask. A state's links then become a reduced ordered decision diagram (Bryant 1986), which is equal
for any two lists of links that select equivalently. Different linear forms are treated as
independent variables, so the comparison is sound but incomplete: it may miss an equivalence, but
never reports a false one.
"""

import collections
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from hardwire.machine.base import MISSING
from hardwire.machine.coders import Linear
from hardwire.machine.model import Among, Condition, Element, Machine, Missing, State

# A diagram can grow exponentially. Beyond these limits, links are compared syntactically.
MAX_NODES = 4096
MAX_DEPTH = 200

_ALL_VALUES = -1
"""The mask in which every bit is set."""

type Domains = dict[str, range]
"""The codes of each cuts or symbols input, where -1 means unobserved."""
type _Tests = tuple[tuple[int, int], ...]
"""A link's tests as pairs of a variable and the mask of its passing values, sorted by variable."""
type _Candidates = tuple[tuple[int, _Tests], ...]
"""The links that can still be selected, as pairs of a link index and its remaining tests."""
type _Node = tuple[Hashable, tuple[tuple[int, int], ...]]
"""A variable and its branches, as pairs of a mask of values and a child index."""


class DecisionDiagram(NamedTuple):
    """The indices of the links that can be selected, and the nodes that select among them.

    A child index refers to the state's links followed by `nodes`. Children precede their parents.
    """

    reachable_links: tuple[int, ...]
    nodes: tuple[_Node, ...]


def find_passing_codes(condition: Condition, domains: Domains) -> tuple[str, set[int]] | None:
    """Return the input that `condition` tests and the codes that satisfy it.

    Return None unless `condition` reads only the current code of one input in `domains`, with no
    product term. A sensor fault has no code, so the result for `Missing` of a sensor is None.
    """
    if isinstance(condition, Among):
        return condition.of, set(condition.codes)
    if isinstance(condition, Missing):
        return (condition.of, {MISSING}) if -1 in domains.get(condition.of, ()) else None
    operands = {(term.of, term.last) for term in condition.terms}
    if len(operands) != 1 or condition.has_products:
        return None
    ((name, is_delayed),) = operands
    if is_delayed or name not in domains:
        return None

    def is_satisfied(code: int) -> bool:
        total = condition.bias + sum(
            term.weight * (max(code, -1) if term.among is None else code in term.among)
            for term in condition.terms
        )
        return min(max(total, condition.low), condition.high) >= 0

    codes = (MISSING if code < 0 else code for code in domains[name])
    return name, set(filter(is_satisfied, codes))


def get_domains(machine: Machine) -> Domains:
    domains = {}
    for input_spec in machine.inputs:
        if not isinstance(input_spec.coder, Linear):
            low, high = machine.ranges.of[input_spec.name]
            domains[input_spec.name] = range(low, high + 1)
    return domains


class DiagramBuilder:
    """Builds the decision diagrams of one machine's states over a shared variable order."""

    def __init__(self, machine: Machine) -> None:
        self._variables: dict[Hashable, int] = {}
        self._domain_masks: dict[int, int] = {}
        self._tests: dict[Condition, tuple[int, int] | bool] = {}
        self._diagrams: dict[tuple[tuple[Condition, ...], ...], DecisionDiagram] = {}
        self._node_ids: dict[Hashable, int] = {}

        domains = get_domains(machine)
        conditions = (condition for rule in machine.iterate_rules() for condition in rule.when)
        inequalities: dict[Hashable, list[tuple[int, bool, Element]]] = collections.defaultdict(
            list
        )
        for condition in dict.fromkeys(conditions):
            if set_test := find_passing_codes(condition, domains):
                name, codes = set_test
                mask = sum(1 << (max(code, -1) - domains[name].start) for code in codes)
                self._add_test(condition, name, mask, len(domains[name]))
            elif not isinstance(condition, Element):
                self._add_test(condition, condition, mask=1, value_count=2)
            else:
                low, high = machine.ranges.compute_result_range(condition)
                if low >= 0 or high < 0:
                    self._tests[condition] = low >= 0
                else:
                    linear_form, threshold, is_lower_bound = _normalize_inequality(condition)
                    inequalities[linear_form].append((threshold, is_lower_bound, condition))
        # The values of a linear form's variable are the intervals between all of its thresholds.
        for linear_form, comparisons in inequalities.items():
            thresholds = sorted({threshold for threshold, _, _ in comparisons})
            ranks = {threshold: rank for rank, threshold in enumerate(thresholds, 1)}
            for threshold, is_lower_bound, condition in comparisons:
                below_mask = (1 << ranks[threshold]) - 1
                mask = ~below_mask if is_lower_bound else below_mask
                self._add_test(condition, linear_form, mask, len(ranks) + 1)

    def _add_test(
        self, condition: Condition, variable_key: Hashable, mask: int, value_count: int
    ) -> None:
        """Record `condition` as a test of a variable against `mask`, or as a constant."""
        variable = self._variables.setdefault(variable_key, len(self._variables))
        domain_mask = (1 << value_count) - 1
        self._domain_masks[variable] = domain_mask
        mask &= domain_mask
        self._tests[condition] = bool(mask) if mask in (0, domain_mask) else (variable, mask)

    def is_always_true(self, condition: Condition) -> bool:
        return self._tests[condition] is True

    def is_unsatisfiable(self, conditions: Sequence[Condition]) -> bool:
        return self._combine_tests(conditions) is None

    def _combine_tests(self, conditions: Sequence[Condition]) -> _Tests | None:
        """Return `conditions` as one test per variable, or None if they cannot all be true."""
        masks: dict[int, int] = {}
        for test in map(self._tests.__getitem__, conditions):
            if test is False:
                return None
            if test is not True:
                variable, mask = test
                masks[variable] = masks.get(variable, _ALL_VALUES) & mask
        return tuple(sorted(masks.items())) if all(masks.values()) else None

    def build_diagram(self, state: State) -> DecisionDiagram:
        """Return the decision diagram of `state`, which must not be terminal."""
        link_conditions = tuple(link.when for link in state.links)
        if link_conditions not in self._diagrams:
            candidates = []
            for link_index, conditions in enumerate(link_conditions):
                if (tests := self._combine_tests(conditions)) is not None:
                    candidates.append((link_index, tests))
                    if not tests:
                        break
            diagram = self._expand_candidates(tuple(candidates), len(state.links))
            self._diagrams[link_conditions] = diagram
        return self._diagrams[link_conditions]

    def _expand_candidates(self, all_candidates: _Candidates, link_count: int) -> DecisionDiagram:
        """Build a diagram from `all_candidates` by memoized Shannon expansion."""
        reachable_links: set[int] = set()
        nodes: list[_Node] = []
        node_indices: dict[_Candidates, int] = {}

        def build_node(candidates: _Candidates, depth: int) -> int:
            first_link_index, first_tests = candidates[0]
            if not first_tests:
                reachable_links.add(first_link_index)
                return first_link_index
            if candidates not in node_indices:
                if len(nodes) > MAX_NODES or depth > MAX_DEPTH:
                    raise OverflowError
                variable = min(tests[0][0] for _, tests in candidates if tests)
                cofactors = _compute_cofactors(candidates, variable, self._domain_masks[variable])
                branches = tuple(
                    (mask, build_node(cofactor, depth + 1)) for mask, cofactor in cofactors
                )
                node_indices[candidates] = link_count + len(nodes)
                nodes.append((variable, branches))
            return node_indices[candidates]

        try:
            build_node(all_candidates, 0)
        except OverflowError:
            # Fall back to one node, whose variable is the index of the first passing link in this
            # exact list of tests.
            link_indices, link_tests = zip(*all_candidates, strict=True)
            branches = tuple((1 << i, link_index) for i, link_index in enumerate(link_indices))
            return DecisionDiagram(link_indices, ((link_tests, branches),))
        return DecisionDiagram(tuple(sorted(reachable_links)), tuple(nodes))

    def compute_signature(self, diagram: DecisionDiagram, effects: Sequence[Hashable]) -> Hashable:
        """Reduce `diagram` with `effects`, one per link, as its leaves, and return the root's key.

        Two states with equal signatures select links with equal effects for every input.
        """
        keys = list(effects)
        for variable, branches in diagram.nodes:
            child_masks: dict[Hashable, int] = collections.defaultdict(int)
            for mask, child_index in branches:
                child_masks[keys[child_index]] |= mask
            if len(child_masks) == 1:
                keys.extend(child_masks)
            else:
                node = variable, frozenset(child_masks.items())
                keys.append(self._node_ids.setdefault(node, len(self._node_ids)))
        return keys[-1 if diagram.nodes else diagram.reachable_links[0]]


def _normalize_inequality(condition: Element) -> tuple[Hashable, int, bool]:
    """Return `condition` as `(linear_form, threshold, is_lower_bound)`.

    The condition is `linear_form >= threshold` if `is_lower_bound`, and its negation otherwise. The
    weights of the form are coprime, and the first is positive.
    """
    terms = sorted(
        ((term.operand_names, term.last, term.among or ()), term.weight)
        for term in condition.terms
        if term.weight
    )
    weights = [weight for _, weight in terms]
    divisor = math.gcd(*weights)
    min_sum = -(condition.bias // divisor)
    is_lower_bound = weights[0] > 0
    signed_divisor = divisor if is_lower_bound else -divisor
    linear_form = tuple((operand, weight // signed_divisor) for operand, weight in terms)
    return linear_form, min_sum if is_lower_bound else 1 - min_sum, is_lower_bound


def _compute_cofactors(
    candidates: _Candidates, variable: int, domain_mask: int
) -> list[tuple[int, _Candidates]]:
    """Partition the values of `variable` by the `candidates` that remain for each value."""
    # A group is complete once it has a link with no remaining test, which shadows all later links.
    complete_groups: list[tuple[int, _Candidates]] = []
    open_groups: list[tuple[int, _Candidates]] = [(domain_mask, ())]
    for link_index, tests in candidates:
        if tests and tests[0][0] == variable:
            passing_mask = tests[0][1]
            remaining_tests = tests[1:]
        else:
            passing_mask = _ALL_VALUES
            remaining_tests = tests
        previous_groups = open_groups
        open_groups = []
        for mask, earlier_candidates in previous_groups:
            if mask & ~passing_mask:
                open_groups.append((mask & ~passing_mask, earlier_candidates))
            if mask & passing_mask:
                cofactor = (*earlier_candidates, (link_index, remaining_tests))
                groups = open_groups if remaining_tests else complete_groups
                groups.append((mask & passing_mask, cofactor))
    return complete_groups
