"""Conversion of a decision graph to a Machine."""

import functools
import math

import numpy as np

from hardwire.learners.decision_tree.binning import MISSING_BIN, Binning
from hardwire.learners.decision_tree.graph import (
    DecisionNode,
    LinearCondition,
    MaskCondition,
    Rule,
    SplitCondition,
    Subgraph,
)
from hardwire.machine import (
    MISSING,
    Among,
    Assign,
    Condition,
    Cuts,
    Element,
    Input,
    Link,
    Machine,
    Missing,
    Output,
    State,
    Symbols,
    Term,
)
from hardwire.machine.tariff import REFER, Tariff
from hardwire.names import make_unique_name
from hardwire.tasks.cases.dataset import Cases


def build_machine(root: Subgraph, cases: Cases, binning: Binning) -> Machine:
    """Return a machine with a state for each node, and only the tests and cut points in use.

    A test that has no missing value in `cases` is required: without a valid value for it, the
    machine refers the case.
    """
    nodes = _list_nodes(root)
    used_tests = {node.test for node in nodes}
    tests = sorted(used_tests) or [0]
    inputs, bins_by_code = _build_inputs(tests, nodes, cases, binning)
    input_names = tuple(input_spec.name for input_spec in inputs)
    done_code = len(inputs)
    query_output = Output(
        make_unique_name("ask", set(input_names)),
        Symbols((*input_names, make_unique_name("done", set(input_names)))),
        done_code,
    )

    required_tests = {test for test in used_tests if not np.isnan(cases.values[test]).any()}
    labels = cases.answers if REFER in cases.answers else (*cases.answers, REFER)
    referral = labels.index(REFER)
    reachable_answers = root.reachable_answers if isinstance(root, DecisionNode) else {root}
    answers = sorted({*reachable_answers, referral} if required_tests else reachable_answers)
    used_names = {"start"}
    state_names: dict[Subgraph, str] = {
        node: make_unique_name(cases.tests[node.test].name, used_names) for node in nodes
    }
    state_names |= {answer: make_unique_name(labels[answer], used_names) for answer in answers}

    @functools.cache
    def convert_condition(condition: SplitCondition) -> Condition | bool:
        """Return the machine's form of `condition`, or its truth value if that is constant."""
        if isinstance(condition, LinearCondition):
            divisor = math.gcd(*(weight for _, weight in condition.weights))
            terms = tuple(
                Term(weight // divisor, cases.tests[test].name)
                for test, weight in condition.weights
            )
            return Element(terms, condition.bias // divisor)
        code_bins = list(enumerate(bins_by_code[condition.test]))
        if condition.test not in required_tests:
            code_bins.append((MISSING, MISSING_BIN))
        codes = tuple(code for code, bin_index in code_bins if condition.mask >> bin_index & 1)
        if 0 < len(codes) < len(code_bins):
            return Among(cases.tests[condition.test].name, codes)
        return bool(codes)

    def build_transition(when: tuple[Condition, ...], successor: Subgraph) -> Link:
        code = tests.index(successor.test) if isinstance(successor, DecisionNode) else done_code
        return Link(when=when, do=(Assign(query_output.name, code),), to=state_names[successor])

    def convert_rules(rules: tuple[Rule, ...]) -> tuple[Link, ...]:
        """Return the transitions for `rules`, omitting unreachable and redundant ones."""
        transitions: list[Link] = []
        for split_conditions, successor in rules:
            conditions = list(map(convert_condition, split_conditions))
            if False not in conditions and (not transitions or transitions[-1].when):
                when = tuple(item for item in conditions if not isinstance(item, bool))
                transitions.append(build_transition(when, successor))
        while len(transitions) > 1 and transitions[-2].to == transitions[-1].to:
            del transitions[-2]
        return tuple(transitions)

    def build_state(node: DecisionNode) -> State:
        transitions = convert_rules(node.rules)
        if node.test in required_tests:
            when = (Missing(cases.tests[node.test].name),)
            transitions = (build_transition(when, referral), *transitions)
        return State(state_names[node], transitions)

    cost_model = cases.tariff
    test_costs = tuple(cost_model.prices[test] for test in tests)
    return Machine(
        inputs=inputs,
        outputs=(query_output,),
        states=(
            State("start", (build_transition((), root),)),
            *map(build_state, nodes),
            *(State(state_names[answer], label=labels[answer]) for answer in answers),
        ),
        tariff=Tariff(
            cost_model.column, test_costs, cost_model.error, cost_model.refer, cost_model.losses
        ),
    )


def is_referral(transition: Link) -> bool:
    """Return whether `transition` refers a case because a required value is missing."""
    return any(isinstance(condition, Missing) for condition in transition.when)


def _list_nodes(root: Subgraph) -> list[DecisionNode]:
    """Return each node that is reachable from `root` once, in breadth-first order."""
    nodes = [root] if isinstance(root, DecisionNode) else []
    visited = set(nodes)
    for node in nodes:
        for _, successor in node.rules:
            if isinstance(successor, DecisionNode) and successor not in visited:
                visited.add(successor)
                nodes.append(successor)
    return nodes


def _build_inputs(
    tests: list[int], nodes: list[DecisionNode], cases: Cases, binning: Binning
) -> tuple[tuple[Input, ...], dict[int, list[int]]]:
    """Return an input for each of `tests`, and for each test the lowest bin of each input code."""
    conditions = {
        condition for node in nodes for conjunction, _ in node.rules for condition in conjunction
    }
    inputs = []
    bins_by_code = {}
    for test in tests:
        port = cases.tests[test]
        table = binning.tables[test].tolist()
        cuts = [] if port.discrete_values else _find_used_cuts(test, len(table), conditions)
        coder = port.discrete_values or Cuts(tuple(table[i] for i in cuts), port.valid_range)
        inputs.append(Input(port.name, coder, port.unit, on_fault="unobserved"))
        bins_by_code[test] = table if port.discrete_values else [0, *(i + 1 for i in cuts)]
    return tuple(inputs), bins_by_code


def _find_used_cuts(test: int, cut_count: int, conditions: set[SplitCondition]) -> list[int]:
    """Return the indices of the cut points of `test` at which the mask of a condition changes.

    A linear condition uses the bin index as a number, so it needs every cut point.
    """
    change_bits = 0
    for condition in conditions:
        if test in condition.tests:
            if not isinstance(condition, MaskCondition):
                return list(range(cut_count))
            change_bits |= condition.mask ^ (condition.mask >> 1)
    return [i for i in range(cut_count) if change_bits >> i & 1]
