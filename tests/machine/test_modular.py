"""The division-free reduction by a modulus, compared with Python's `%`."""

from hypothesis import given
from hypothesis import strategies as st

from hardwire.machine.base import SUM_LIMIT
from hardwire.machine.modular import plan_reduction
from hardwire.machine.ranges import Range, wrap_range

VALUES = st.integers(-SUM_LIMIT, SUM_LIMIT) | st.integers(-2000, 2000)
MODULI = st.integers(2, 400) | st.integers(2, SUM_LIMIT) | st.integers(1, 29).map(lambda n: 2**n)


@given(st.lists(VALUES, min_size=3, max_size=3).map(sorted), MODULI)
def test_reduction_equals_the_centered_remainder_and_stays_within_small_integers(values, modulus):
    value_range = Range(values[0], values[-1])
    mask_bits, corrections, working_range = plan_reduction(value_range, modulus)
    assert working_range.magnitude <= SUM_LIMIT
    low, high = wrap_range(value_range, modulus)
    for value in values:
        expected = (value + modulus // 2) % modulus - modulus // 2
        if mask_bits:
            value &= 2**mask_bits - 1
        for limit, offset in corrections:
            if value > limit if offset < 0 else value < limit:
                value += offset
            assert working_range.low <= value <= working_range.high
        assert low <= value == expected <= high
