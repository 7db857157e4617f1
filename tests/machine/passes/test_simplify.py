"""Constant folding and dead-signal elimination preserve behavior."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from hardwire.machine import (
    Assign,
    Element,
    Guard,
    Input,
    Integers,
    Largest,
    Linear,
    Link,
    Machine,
    Output,
    Scaled,
    Signal,
    State,
    Term,
)
from hardwire.machine.passes.simplify import simplify_machine
from tests.support.histories import assert_equal_traces, compute_trace
from tests.support.machines import generate_any_machine
from tests.support.properties import set_examples

CONTINUOUS_DECODER = Scaled(1.0, -1000.0, 1000.0)


def build_machine(value, *signals, decoder=CONTINUOUS_DECODER, extra_assignments=(), **fields):
    return Machine(
        inputs=tuple(Input(name, Linear(0, low=-100, high=100)) for name in "xz"),
        outputs=(Output("y", decoder),),
        signals=signals,
        states=(State("s", (Link(do=(Assign("y", value), *extra_assignments), to="s"),)),),
        **fields,
    )


def make_sum(bias=0, shift=0, low=-1000, high=1000, **weights):
    """Return an element with a term per keyword. The prefix `last_` reads the previous step."""
    terms = (
        Term(weight, key.removeprefix("last_"), "last_" in key) for key, weight in weights.items()
    )
    return Element(tuple(terms), bias, shift, low, high)


def prune_weights(machine, rng):
    """Return `machine` with many zero weights and many even weights, as a learner produces."""

    def prune_element(element):
        quantum = rng.choice([1, 4, 256])
        terms = []
        for term in element.terms:
            weight = int(term.weight / quantum) * quantum if rng.random() < 0.7 else 0
            terms.append(replace(term, weight=weight))
        return replace(element, terms=tuple(terms))

    return machine.map_elements(prune_element)


@set_examples(200)
@given(st.integers(0, 2**32), st.booleans())
def test_simplification_preserves_traces(seed, should_prune):
    machine = generate_any_machine(seed)
    machine = prune_weights(machine, random.Random(seed)) if should_prune else machine
    simplified = simplify_machine(machine)
    assert (simplified.inputs, simplified.outputs) == (machine.inputs, machine.outputs)
    assert_equal_traces(machine, simplified, seed)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (make_sum(x=3, z=0), make_sum(x=3)),
        (make_sum(bias=41, shift=2, x=0), 10),
        (make_sum(bias=5000, x=1), 1000),
        (make_sum(bias=-7, shift=4, x=12, z=-20), make_sum(bias=-2, shift=2, x=3, z=-5)),
        (make_sum(shift=1, x=8), make_sum(x=4)),
        (
            Largest((1, 2, 3), (make_sum(x=1), make_sum(bias=-201, z=1), make_sum(z=1))),
            Largest((1, 3), (make_sum(x=1), make_sum(z=1))),
        ),
        (Largest((1, 2), (make_sum(bias=100), make_sum(x=1))), 1),
        (Largest((1, 2), (make_sum(x=1), make_sum(bias=100))),) * 2,
        (Largest((1, 2), (make_sum(x=1), make_sum(x=1, z=0))), 1),
        (Largest((4, 4), (make_sum(x=1), make_sum(z=1))), 4),
    ],
)
def test_values_are_folded_and_reduced(value, expected):
    assert simplify_machine(build_machine(value)) == build_machine(expected)


def test_carry_preserves_low_bits_of_bias():
    integrator = Signal("i", make_sum(bias=2, shift=4, last_i=16, x=8), reset=0, carry=True)
    (signal,) = simplify_machine(build_machine(make_sum(i=1), integrator)).signals
    assert signal.element == make_sum(bias=1, shift=3, last_i=8, x=4)


def test_integrator_with_zero_gain_is_folded_to_constant():
    integrator = Signal("i", make_sum(shift=8, last_i=256, x=0), reset=7, carry=True)
    machine = build_machine(make_sum(x=1, i=2), integrator)
    assert simplify_machine(machine) == build_machine(make_sum(bias=14, x=1))


@pytest.mark.parametrize(("reset", "extra_assignments"), [(0, ()), (5, (Assign("c", 9),))])
def test_constant_signal_is_kept_if_its_last_value_can_differ(reset, extra_assignments):
    machine = build_machine(
        make_sum(last_c=1),
        Signal("c", make_sum(bias=5), reset),
        extra_assignments=extra_assignments,
    )
    assert simplify_machine(machine) == machine


def test_unused_signal_cycle_is_removed():
    signals = (
        Signal("a", make_sum(last_a=1, last_b=1, x=1), reset=0),
        Signal("b", make_sum(a=1), reset=0),
        Signal("c", make_sum(z=1)),
    )
    assignment = Assign("a", make_sum(c=1))
    machine = build_machine(make_sum(x=1), *signals, extra_assignments=(assignment,))
    assert simplify_machine(machine) == build_machine(make_sum(x=1))


def test_computed_binary_output_becomes_threshold_test():
    machine = build_machine(make_sum(bias=-11, low=0, high=1, x=4, z=-6), decoder=Integers(2))
    threshold_test = Element((Term(2, "x"), Term(-3, "z")), -6)
    assert simplify_machine(machine).states[0].links == (
        Link(when=(threshold_test,), do=(Assign("y", 1),), to="s"),
        Link(do=(Assign("y", 0),), to="s"),
    )


def test_zero_weight_still_disables_guard_on_timed_out_sensor():
    machine = build_machine(3, guards=(Guard((make_sum(x=1, z=0),), (Assign("y", 9),)),))
    trace = compute_trace(simplify_machine(machine), [(1, None), (1, 1)])
    assert trace == [(0.0, None), (9.0, None)]


def test_uniform_block_keeps_one_shift():
    rows = [
        Signal("a", make_sum(bias=9, shift=4, x=16, z=32), block="k"),
        Signal("b", make_sum(shift=4, x=6), block="k"),
        Signal("c", make_sum(bias=100, shift=4, x=0), block="k"),
    ]
    guard = Guard((make_sum(c=1, x=1),), (Assign("y", 0),))
    simplified = simplify_machine(build_machine(make_sum(a=1, b=1), *rows, guards=(guard,)))
    assert [signal.element for signal in simplified.signals] == [
        make_sum(bias=4, shift=3, x=8, z=16),
        make_sum(shift=3, x=3),
        make_sum(bias=50, shift=3),
    ]


@pytest.mark.parametrize("operands", [("x", "five"), ("five", "x")])
def test_product_with_a_constant_signal_becomes_a_plain_term(operands):
    value = Element((Term(3, operands[0], times=operands[1]),), low=-1000, high=1000)
    machine = build_machine(value, Signal("five", make_sum(bias=5)))
    assert simplify_machine(machine) == build_machine(make_sum(x=15))
