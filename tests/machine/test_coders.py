"""The arithmetic of coders and decoders."""

import math
from fractions import Fraction

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hardwire.machine import Cuts, Input, Integers, Linear, Output, Scaled, Symbols
from tests.support.parts import make_element, make_law_machine

FLOATS = st.floats(-1e6, 1e6, width=32, allow_subnormal=False)


def encode_value(coder, value):
    machine = make_law_machine(
        make_element(x=1, low=-32767, high=32767), inputs=[Input("x", coder)]
    )
    return machine.start().step([value])


def decode_code(decoder, code):
    return make_law_machine(code, outputs=[Output("y", decoder)]).start().step(0)


@pytest.mark.parametrize(
    ("value", "expected"),
    [(2.5, 0), (2.74, 0), (2.75, 1), (-0.1, -11), (99, 30), (math.inf, 30), (-1e300, -20)],
)
def test_linear_coder_floors_offsets_and_clamps(value, expected):
    assert encode_value(Linear(2, 10, -20, 30), value) == expected


def test_value_is_rounded_to_float32_before_encoding():
    assert encode_value(Linear(0), 1 - 1e-9) == 1
    assert encode_value(Cuts((0.1,)), 0.1) == 1


@given(FLOATS, st.integers(0, 20), st.integers(-(10**6), 10**6))
def test_linear_coder_matches_exact_arithmetic(value, exponent, zero):
    exact_code = math.floor(Fraction(value) * 2**exponent) - zero
    assert encode_value(Linear(exponent, zero), value) == max(-32767, min(exact_code, 32767))


@given(st.lists(FLOATS, min_size=1, unique=True), FLOATS)
def test_cuts_coder_counts_points_at_or_below_value(points, value):
    for reading in (value, points[0]):
        expected = sum(point <= reading for point in points)
        assert encode_value(Cuts(sorted(points)), reading) == expected


def test_integers_coder_treats_out_of_range_and_fractional_values_as_missing():
    values = [-3, -2, 0, 1, -0.5, math.inf, None]
    codes = [encode_value(Integers(3, start=-2), value) for value in values]
    assert codes == [-1, 0, 2, -1, -1, -1, -1]


def test_scaled_decoder_multiplies_in_float32_and_clamps():
    decoder = Scaled(0.1, -1, 1, zero=2)
    assert decode_code(decoder, 1) == float(np.float32(3) * np.float32(0.1)) != 3 * 0.1
    assert [decode_code(decoder, 99), decode_code(decoder, -99)] == [1, -1]


def test_symbols_start_is_zero_and_is_not_serialized():
    symbols = Symbols(("off", "on"))
    assert symbols.start == 0
    assert msgspec.to_builtins(symbols).keys() == {"type", "names"}


def test_symbols_decode_to_str_and_integers_to_int():
    assert decode_code(Symbols(("off", "on")), 1) == "on"
    assert repr(decode_code(Integers(3, start=-1), 2)) == "1"
