"""Quantization of output ports."""

import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from hardwire.machine import Assign, Input, Linear, Link, Machine, State
from hardwire.ports.port import Port, get_code_range, make_output

VALUES = st.floats(-1e9, 1e9, allow_subnormal=False)


def decode_in_machine(output_spec, code):
    """Return the value that the interpreter gives `output_spec` for `code`."""
    link = Link(do=[Assign(output_spec.name, code)], to="s")
    machine = Machine(
        inputs=[Input("x", Linear(0))], outputs=[output_spec], states=[State("s", [link])]
    )
    return machine.start().step(0)


@given(VALUES, VALUES)
def test_output_codes_reach_both_bounds_without_exceeding_them(low, high):
    assume(high - low > 1e-5 * max(abs(low), abs(high), 1e-9))
    output_spec = make_output(Port("y", low, high))
    min_value, max_value = (
        decode_in_machine(output_spec, code) for code in get_code_range(output_spec.decoder)
    )
    assert low <= min_value < max_value <= high
    assert (min_value, max_value) == pytest.approx((low, high), rel=2e-7, abs=1e-40)
    assert decode_in_machine(output_spec, output_spec.safe) == min(max(0, min_value), max_value)


@pytest.mark.parametrize(("low", "high"), [(-math.inf, math.inf), (0, math.inf), (500, math.inf)])
def test_unbounded_output_gets_a_finite_range_inside_its_bounds(low, high):
    decoder = make_output(Port("y", low, high)).decoder
    assert low <= decoder.low <= decoder.high - 100 < 1e4
