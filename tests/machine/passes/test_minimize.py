"""State minimization preserves behavior and reaches the minimum state count."""

import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hardwire.machine import (
    MISSING,
    Among,
    Assign,
    Element,
    Guard,
    Input,
    Integers,
    Linear,
    Link,
    Machine,
    Missing,
    Output,
    State,
    Term,
)
from hardwire.machine.passes.minimize import minimize_machine
from tests.support.histories import assert_equal_traces, compute_trace
from tests.support.machines import generate_any_machine
from tests.support.properties import set_examples

DISCRETE_INPUTS = (Input("a", Integers(2)), Input("b", Integers(3)))
LINEAR_INPUTS = (Input("x", Linear(0, low=-100, high=100)),)


def make_link(code, next_state, *conditions):
    return Link(when=conditions, do=(Assign("y", code),), to=next_state)


def build_machine(inputs, *states, **fields):
    return Machine(inputs=inputs, outputs=(Output("y", Integers(3)),), states=states, **fields)


def make_threshold(threshold, weight=1, name="x"):
    """Return the condition `weight * name >= threshold`."""
    return Element((Term(weight, name),), -threshold)


@set_examples(150)
@given(st.integers(0, 2**32))
def test_minimization_preserves_traces_and_is_idempotent(seed):
    machine = generate_any_machine(seed)
    minimized = minimize_machine(machine)
    assert_equal_traces(machine, minimized, seed)
    assert minimize_machine(minimized) == minimized


def generate_redundant_automaton(rng):
    """Return a machine with two copies of each state, and each state's transition table.

    The copies express the same transitions with different links. A table maps each pair of input
    codes to the output code and the next state.
    """
    code_pairs = list(itertools.product([MISSING, 0, 1], [MISSING, 0, 1, 2]))
    original_count = rng.randint(1, 4)
    tables = {}
    states = []
    for index in range(original_count):
        transitions = [
            (int(rng.random() < 0.2), rng.randrange(original_count + 1))
            for _ in range(rng.randint(1, 3))
        ]
        original_table = {codes: rng.choice(transitions) for codes in code_pairs}
        for prefix in "pq":
            table = {
                codes: (output, f"{rng.choice('pq')}{next_index}")
                for codes, (output, next_index) in original_table.items()
            }
            default = rng.choice(list(table.values()))
            links = [
                make_link(*table[a, b], *rng.sample([Among("a", (a,)), Among("b", (b,))], 2))
                for a, b in rng.sample(code_pairs, len(code_pairs))
                if table[a, b] != default or rng.random() < 0.3
            ]
            tables[f"{prefix}{index}"] = table
            states.append(State(f"{prefix}{index}", (*links, make_link(*default))))
    states += [
        State(f"{prefix}{original_count}", label=rng.choice(["yes", "no"])) for prefix in "pq"
    ]
    return build_machine(DISCRETE_INPUTS, *states), tables


@given(st.integers(0, 2**32))
def test_state_count_matches_table_filling_algorithm(seed):
    machine, tables = generate_redundant_automaton(random.Random(seed))
    labels = {state.name: state.label for state in machine.states}
    reachable = {"p0"}
    for _ in labels:
        reachable |= {
            next_state for name in reachable for _, next_state in tables.get(name, {}).values()
        }
    equivalent_pairs = {
        (left, right) for left in reachable for right in reachable if labels[left] == labels[right]
    }
    for _ in labels:
        equivalent_pairs = {
            (left, right)
            for left, right in equivalent_pairs
            if all(
                output == tables[right][codes][0]
                and (next_state, tables[right][codes][1]) in equivalent_pairs
                for codes, (output, next_state) in tables.get(left, {}).items()
            )
        }
    equivalence_classes = {
        frozenset(right for right in reachable if (left, right) in equivalent_pairs)
        for left in reachable
    }
    minimized = minimize_machine(machine)
    assert len(minimized.states) == len(equivalence_classes)
    assert_equal_traces(machine, minimized, seed)


def test_ring_of_3000_states_is_reduced_to_its_period():
    ring = [
        State(f"s{i}", (make_link(int(i % 1500 == 0), f"s{(i + 1) % 3000}"),)) for i in range(3000)
    ]
    minimized = minimize_machine(build_machine(DISCRETE_INPUTS, *ring))
    assert [state.name for state in minimized.states] == [f"s{i}" for i in range(1500)]


def test_states_with_complementary_threshold_tests_are_merged():
    first = State("first", (make_link(1, "second", make_threshold(5)), make_link(0, "second")))
    second = State(
        "second", (make_link(0, "first", make_threshold(-13, weight=-3)), make_link(1, "first"))
    )
    assert minimize_machine(build_machine(LINEAR_INPUTS, first, second)).states == (
        State("first", (make_link(1, "first", make_threshold(5)), make_link(0, "first"))),
    )


def test_threshold_on_discrete_input_is_equivalent_to_set_test():
    first = State(
        "first", (make_link(1, "second", make_threshold(1, name="b")), make_link(0, "second"))
    )
    second = State("second", (make_link(1, "first", Among("b", (1, 2))), make_link(0, "first")))
    assert len(minimize_machine(build_machine(DISCRETE_INPUTS, first, second)).states) == 1


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        pytest.param([(1, make_threshold(101)), (0,)], [(0,)], id="out of range"),
        pytest.param([(1, make_threshold(-100)), (0,)], [(1,)], id="always taken"),
        pytest.param(
            [(1, make_threshold(-100), make_threshold(3)), (0,)],
            [(1, make_threshold(3)), (0,)],
            id="always true",
        ),
        pytest.param(
            [(1, make_threshold(3)), (2, make_threshold(7)), (0,)],
            [(1, make_threshold(3)), (0,)],
            id="shadowed",
        ),
        pytest.param(
            [(1, make_threshold(3)), (2, make_threshold(-2, -1)), (0,)],
            [(1, make_threshold(3)), (2,)],
            id="dead default",
        ),
        pytest.param(
            [(1, make_threshold(3)), (0, Missing("x")), (0,)],
            [(1, make_threshold(3)), (0,)],
            id="equal to the default",
        ),
        pytest.param(
            [(2, make_threshold(101)), (1, Element((Term(1, "y", last=True),), -2)), (0,)],
            [(0,)],
            id="depends on an output code of a dead link",
        ),
    ],
)
def test_redundant_links_and_conditions_are_removed(links, expected):
    original_state, expected_state = (
        State("s", tuple(make_link(code, "s", *conditions) for code, *conditions in rules))
        for rules in (links, expected)
    )
    machine = build_machine(LINEAR_INPUTS, original_state)
    assert minimize_machine(machine).states == (expected_state,)


def test_state_entered_only_by_dead_link_is_removed():
    first = State("s", (make_link(0, "end", make_threshold(101)), make_link(0, "s")))
    machine = build_machine(LINEAR_INPUTS, first, State("end", label="yes"))
    assert len(minimize_machine(machine).states) == 1


def test_always_true_guard_keeps_its_sensor_dependency():
    false_guard, true_guard = (
        Guard((make_threshold(threshold),), (Assign("y", 2),)) for threshold in (101, -100)
    )
    minimized = minimize_machine(
        build_machine(
            LINEAR_INPUTS, State("s", (make_link(1, "s"),)), guards=(false_guard, true_guard)
        )
    )
    assert minimized.guards == (true_guard,)
    assert compute_trace(minimized, [None, 0.0]) == [(0, None), (2, None)]


def test_states_that_exceed_diagram_limits_are_compared_syntactically():
    inputs = tuple(Input(f"i{i}", Integers(2)) for i in range(40))
    set_tests = [Among(input_spec.name, (1,)) for input_spec in inputs]
    # Testing all of the first half before any of the second makes the diagram exponential.
    link_conditions = [set_tests[:20], *zip(set_tests[:20], set_tests[20:], strict=True)]

    def make_state(name, next_state, default_code):
        links = (
            make_link(i % 2, next_state, *conditions)
            for i, conditions in enumerate(link_conditions)
        )
        return State(name, (*links, make_link(default_code, next_state)))

    machine = build_machine(
        inputs, make_state("p", "q", 0), make_state("q", "r", 2), make_state("r", "q", 2)
    )
    minimized = minimize_machine(machine)
    assert [state.name for state in minimized.states] == ["p", "q"]
    assert_equal_traces(machine, minimized)
