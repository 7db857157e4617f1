"""Requantization of inputs preserves the control law."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from hardwire import InputError
from hardwire.machine import Assign, Element, Guard, Input, Largest, Linear, Signal, Term
from hardwire.machine.passes.requantize import requantize_inputs
from tests.support.parts import make_element, make_law_machine, make_link, make_machine

HIGH_RESOLUTION_INPUT = Input("x", Linear(4, 0, -1600, 1600), on_fault="safe")


def replace_coder(machine, exponent, zero, low, high):
    return requantize_inputs(
        machine, [replace(HIGH_RESOLUTION_INPUT, coder=Linear(exponent, zero, low, high))]
    )


@given(st.integers(0, 2**32), st.integers(0, 4), st.integers(-3000, 3000))
def test_linear_law_is_preserved_and_extends_beyond_old_range(seed, dropped_bit_count, zero):
    rng = random.Random(seed)
    weight = rng.choice([-1, 1]) * rng.randint(128, 255) << 11
    bias = rng.randint(-(2**26), 2**26)
    machine = make_law_machine(
        make_element(x=weight, bias=bias, shift=20, low=-30000, high=30000),
        inputs=[HIGH_RESOLUTION_INPUT],
    )
    run = replace_coder(machine, 4 - dropped_bit_count, zero, -32000, 32000).start()
    for reading in np.linspace(-1500, 1500, 31):
        expected = (weight * reading * 16 + bias) / 2**20
        assert run.step(reading) == pytest.approx(expected, abs=1 + 2**dropped_bit_count / 2)


def test_argmax_elements_share_one_scale():
    linear_score = Element((Term(600_000, "x"),), -4_800_000)
    constant_score = Element((), 4_800_000)
    machine = make_machine(
        make_link(y=Largest((1, 2), (linear_score, constant_score))), inputs=[HIGH_RESOLUTION_INPUT]
    )
    run = replace_coder(machine, 4, 0, -32000, 32000).start()
    assert [run.step(reading) for reading in (0.9, 1.1, 1900)] == [2, 1, 1]


def test_unavoidable_overflow_is_rejected():
    machine = make_law_machine(make_element(x=1), inputs=[HIGH_RESOLUTION_INPUT])
    with pytest.raises(InputError, match="could overflow"):
        replace_coder(machine, -20, 0, -32000, 32000)


def test_product_is_preserved_when_both_coders_change():
    inputs = [HIGH_RESOLUTION_INPUT, Input("z", Linear(2, 40, -100, 100))]
    law = make_element(Term(3, "x", times="z"), x=50, shift=6, low=-30000, high=30000)
    new_inputs = [Input("x", Linear(3, 70, -2000, 2000)), Input("z", Linear(2, -9, -400, 400))]
    run = requantize_inputs(make_law_machine(law, inputs=inputs), new_inputs).start()
    for x, z in [(-150, 30), (0, 0), (99, -20), (200, 50)]:
        # A new code of x represents the upper of the two old codes that it covers.
        expected = (16 * x + 1) * (3 * (4 * z - 40) + 50) / 64
        assert run.step((x, z)) == pytest.approx(expected, abs=1.5)


def test_product_whose_weight_would_be_rounded_away_is_rejected():
    law = make_element(Term(3, "x", times="x"), shift=12)
    machine = make_law_machine(law, inputs=[HIGH_RESOLUTION_INPUT])
    with pytest.raises(InputError, match="could overflow"):
        replace_coder(machine, 4, 0, -32000, 32000)


def test_product_in_a_guard_cannot_lose_resolution():
    guard = Guard([Element([Term(1, "x", times="x")], -900)], [Assign("y", 0)])
    machine = make_law_machine(1, inputs=[HIGH_RESOLUTION_INPUT], guards=[guard])
    run = replace_coder(machine, 4, 100, -2000, 2000).start()
    assert [run.step(code / 16) for code in (-30, -29, 29, 30)] == [0, 1, 1, 0]
    with pytest.raises(InputError, match='a guard multiplies "x" by "x"'):
        replace_coder(machine, 3, 0, -2000, 2000)


def test_rows_of_a_uniform_block_keep_one_shift():
    rows = [
        Signal(name, make_element(x=weight, shift=20), block="k")
        for name, weight in (("a", 2**19), ("b", 64))
    ]
    machine = make_machine(inputs=[HIGH_RESOLUTION_INPUT], signals=rows)
    # 2^19 * 32,000 needs 34 bits.
    requantized = replace_coder(machine, 4, 0, -32000, 32000)
    assert [signal.element.shift for signal in requantized.signals] == [16, 16]
