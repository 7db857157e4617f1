"""Immutability, traversal and range analysis of a machine."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from hardwire.machine import (
    Assign,
    Guard,
    Input,
    Integers,
    Largest,
    Linear,
    Loss,
    Output,
    Price,
    Signal,
    State,
    Symbols,
    Tariff,
)
from tests.support.machines import generate_machine
from tests.support.parts import X, make_element, make_law_machine, make_link, make_machine

RANGES = st.tuples(st.integers(-6, 6), st.integers(-6, 6)).map(sorted)
COEFFICIENTS = st.integers(-20, 20)


def test_machine_is_immutable_and_copies_list_arguments():
    inputs = [X]
    machine = make_machine(inputs=inputs)
    inputs.clear()
    assert machine.inputs == (X,)
    with pytest.raises(AttributeError):
        machine.period = 1.0


def test_equal_machines_have_equal_hashes():
    assert len({generate_machine(1), generate_machine(1), generate_machine(2)}) == 2


def test_labels_are_distinct_and_in_state_order():
    terminals = [State(f"end{i}", label=label) for i, label in enumerate(["b", "a", "b"])]
    assert make_machine(states=[State("on", [make_link(y=0)]), *terminals]).labels == ("b", "a")


def test_iterate_elements_and_map_elements_use_same_order():
    elements = [make_element(bias=bias) for bias in range(6)]
    machine = make_machine(
        make_link(elements[1], y=Largest((0, 1), elements[2:4])),
        make_link(y=elements[4]),
        signals=[Signal("s", elements[0])],
        guards=[Guard((elements[5],), (Assign("y", 0),))],
    )
    counter = itertools.count(10)
    mapped = machine.map_elements(
        lambda element: replace(element, bias=next(counter) * element.bias)
    )
    assert [element.bias for element in machine.iterate_elements()] == [0, 1, 2, 3, 4, 5]
    assert [element.bias for element in mapped.iterate_elements()] == [0, 11, 24, 39, 56, 75]


def test_recognizer_with_tariff_can_be_built_from_public_classes():
    tariff = Tariff("class", (Price(2.0),), error=10.0, losses=(Loss("bad", "good", 50.0),))
    machine = make_machine(
        inputs=[Input("x", Integers(2))],
        outputs=[Output("y", Symbols(("x", "done")))],
        states=[
            State("on", [make_link(y=0, to="measured")]),
            State("measured", [make_link(y=1, to="end")]),
            State("end", label="good"),
        ],
        tariff=tariff,
    )
    assert machine.recognize({"x": 1}.get) == "good"


def test_output_range_covers_safe_code_links_and_guards():
    guard = Guard((make_element(x=1),), (Assign("y", 70),))
    machine = make_law_machine(
        make_element(low=5, high=9), inputs=[X, Input("die", Integers(6))], guards=[guard]
    )
    assert machine.ranges.of == {"x": (-100, 100), "die": (-1, 5), "y": (0, 70)}


@given(RANGES, RANGES, RANGES, COEFFICIENTS, COEFFICIENTS, COEFFICIENTS, st.integers(0, 3))
def test_element_range_matches_brute_force(a_range, b_range, clip, a_weight, b_weight, bias, shift):
    element = make_element(
        a=a_weight, b=b_weight, bias=bias, shift=shift, low=clip[0], high=clip[1]
    )
    inputs = [Input("a", Linear(0, 0, *a_range)), Input("b", Linear(0, 0, *b_range))]
    ranges = make_law_machine(element, inputs=inputs).ranges
    pairs = itertools.product(range(a_range[0], a_range[1] + 1), range(b_range[0], b_range[1] + 1))
    totals = [a_weight * a + b_weight * b + bias for a, b in pairs]
    results = [max(clip[0], min(total // 2**shift, clip[1])) for total in totals]
    assert ranges.compute_sum_range(element) == (min(totals), max(totals))
    assert ranges.compute_result_range(element) == (min(results), max(results))
