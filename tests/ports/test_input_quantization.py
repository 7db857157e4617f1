"""Selection of the coder of an input port."""

import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from hardwire.ports.input_quantization import make_inputs
from hardwire.ports.port import Port


def encode_value(coder, value):
    code = math.floor(float(np.float32(value)) * 2.0**coder.k) - coder.zero
    return min(max(code, coder.low), coder.high)


@given(st.floats(-1e9, 1e9, allow_subnormal=False), st.floats(1e-3, 1e6))
def test_coder_resolves_the_observed_range_and_has_headroom(center, half_width):
    assume(half_width > 1e-4 * abs(center))
    (input_spec,) = make_inputs(
        [Port("x")], np.array([[center - half_width], [center + half_width]])
    )
    codes = [
        encode_value(input_spec.coder, center + half_width * factor)
        for factor in (-1.4, -1, 1, 1.4)
    ]
    assert min(np.diff(codes)) > 90


@pytest.mark.parametrize("high", [1023, 4095, 65532])
def test_integer_input_that_fits_int16_is_encoded_losslessly(high):
    (input_spec,) = make_inputs([Port("adc", 0, high, integer=True)], np.array([[500.0], [510.0]]))
    assert len({encode_value(input_spec.coder, count) for count in range(high + 1)}) == high + 1


def test_excessively_wide_declared_bounds_are_ignored():
    (input_spec,) = make_inputs([Port("x", -3e38, 3e38)], np.array([[-0.1], [0.1]]))
    assert input_spec.coder.scale < 1e-4


def test_inputs_with_overlapping_ranges_share_an_exponent():
    air, setpoint = make_inputs([Port("a"), Port("s")], np.array([[20.5, 40.5], [120.5, 80.5]]))
    assert air.coder.k == setpoint.coder.k
