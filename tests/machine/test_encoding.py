"""The vectorized encoder gives the codes that the interpreter computes."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hardwire.machine import Cuts, Input, Integers, Linear, Symbols
from hardwire.machine.base import CODE_LIMIT, SUM_LIMIT, WIDE_CODE_LIMIT
from hardwire.machine.encoding import compute_unbounded_codes, encode_readings
from hardwire.machine.runtime.bytecode import BANKS
from hardwire.machine.runtime.interpreter import UNREADABLE, bind_step
from tests.support.parts import make_law_machine

CODE_RANGES = st.lists(st.integers(-CODE_LIMIT, CODE_LIMIT), min_size=2, max_size=2).map(sorted)
LINEAR_CODERS = st.builds(
    lambda exponent, zero, code_range: Linear(exponent, zero, *code_range),
    st.integers(-100, 100),
    st.just(0) | st.integers(-SUM_LIMIT, SUM_LIMIT),
    st.just((-CODE_LIMIT, CODE_LIMIT)) | CODE_RANGES,
)
WIDE_CODERS = st.builds(
    lambda exponent, zero, low: Linear(exponent, zero, low, WIDE_CODE_LIMIT),
    st.integers(-100, 100),
    st.integers(-SUM_LIMIT, SUM_LIMIT),
    st.integers(-WIDE_CODE_LIMIT, WIDE_CODE_LIMIT),
) | st.integers(CODE_LIMIT + 2, WIDE_CODE_LIMIT).map(
    lambda count: Linear(3, 0, 0, count - 1, count)
)
CUT_POINTS = st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), unique=True)
CUTS_CODERS = CUT_POINTS.map(sorted).map(Cuts)
DISCRETE_CODERS = st.just(Symbols(("off", "on"))) | st.builds(
    Integers, st.integers(1, 9), st.integers(-(2**24), 2**24 - 9)
)
SPECIAL_READINGS = [math.nan, math.inf, -math.inf, 1e300, -1e300, -0.0, -1e-45, -1e-30]


def encode_with_interpreter(coder, readings):
    """Return the code of each reading, which is read from the interpreter's memory."""
    program = make_law_machine(0, inputs=[Input("x", coder)]).runtime.program
    memory = program.memory.copy()
    values = np.empty(1)
    execute_step = bind_step(program.bytecode, memory, values, np.empty(1))
    codes = []
    for reading in readings:
        values[0] = reading
        codes.append(math.nan if execute_step() & UNREADABLE else memory[BANKS])
    return codes


def list_bin_edges(coder):
    if isinstance(coder, Linear):
        codes = coder.low, (coder.low + coder.high) // 2, coder.high, coder.high + 1
        return [(code + coder.zero) * coder.scale for code in codes]
    if isinstance(coder, Cuts):
        return coder.points
    return range(coder.start - 1, coder.start + coder.count + 1)


@pytest.mark.parametrize(
    "coders",
    [LINEAR_CODERS, WIDE_CODERS, CUTS_CODERS, DISCRETE_CODERS],
    ids=["linear", "wide", "cuts", "discrete"],
)
@given(data=st.data())
def test_codes_match_the_interpreter(coders, data):
    coder = data.draw(coders)
    # A relative offset of 1e-9 is lost in the rounding to float32, and one of 1e-7 is not.
    factors = 1 + np.array([-1e-7, -1e-9, 0, 1e-9, 1e-7])
    edge_readings = np.outer(list_bin_edges(coder), factors).ravel()
    readings = [*edge_readings, *SPECIAL_READINGS, *data.draw(st.lists(st.floats()))]
    expected = encode_with_interpreter(coder, readings)
    np.testing.assert_array_equal(encode_readings(coder, readings), expected)


def test_unbounded_codes_extend_beyond_the_valid_range():
    assert compute_unbounded_codes(Linear(2, 10, -5, 5), [-0.1, 1e5]).tolist() == [-11, 399_990]
    assert compute_unbounded_codes(Integers(2, start=3), [0, 9]).tolist() == [-3, 6]
