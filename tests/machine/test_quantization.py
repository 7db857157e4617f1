"""Quantization of real weighted sums, checked by hand and against real arithmetic."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hardwire.machine import Element, Term
from hardwire.machine.quantization import (
    Summand,
    choose_scaling,
    quantize_element,
    round_to_significant_bits,
)
from tests.support.parts import make_law_machine

LIMITS = (-32767, 32767)
X_TERMS = (Term(1, "x"),)


@pytest.mark.parametrize(
    ("value", "bit_count", "expected"),
    [(0.3, 2, 0.25), (-0.35, 2, -0.375), (1000, 3, 1024), (5, 2, 4), (7, 2, 8), (0.0, 4, 0)],
)
def test_significant_bits_are_rounded_half_to_even(value, bit_count, expected):
    assert round_to_significant_bits(value, bit_count) == expected


@pytest.mark.parametrize(
    ("sum_bound", "headroom", "is_scale_free", "expected"),
    [
        (800, 0.1, False, (20, 20)),
        (800, 0.3, False, (19, 19)),
        (1, 0.1, False, (24, 24)),
        (1, 0.1, True, (29, 0)),
        (2**32, 0.1, False, (-3, 0)),
    ],
)
def test_scaling_is_the_largest_that_leaves_the_headroom(
    sum_bound, headroom, is_scale_free, expected
):
    assert choose_scaling(sum_bound, headroom, is_scale_free) == expected


@pytest.mark.parametrize(("has_carry", "rounding_offset"), [(False, 2**21), (True, 0)])
def test_bias_compensates_for_the_center_with_the_rounded_weight(has_carry, rounding_offset):
    """The bound is 0.7 * (200 + 8) + 1 + 2 = 148.6, which leaves 22 bits. 0.7 rounds to 3/4."""
    difference = Term(1, "x"), Term(-1, "x", last=True)
    summands = [Summand(0.7, difference, center=8), Summand(1e-9, X_TERMS)]
    element = quantize_element(
        summands, 1.0, LIMITS, {"x": 100}, headroom=0.3, weight_bits=2, has_carry=has_carry
    )
    expected_terms = Term(3 * 2**20, "x"), Term(-3 * 2**20, "x", last=True)
    assert element == Element(expected_terms, -5 * 2**22 + rounding_offset, 22, *LIMITS)


@given(st.floats(-100, 100), st.floats(-100, 100), st.floats(-1000, 1000), st.integers(-100, 100))
def test_element_rounds_the_real_sum_to_the_nearest_code(weight, center, bias, code):
    summands = [Summand(weight, X_TERMS, center)]
    element = quantize_element(summands, bias, LIMITS, {"x": 100}, headroom=0.1)
    output = make_law_machine(element).start().step(code)
    assert output == pytest.approx(weight * (code - center) + bias, abs=0.51)
