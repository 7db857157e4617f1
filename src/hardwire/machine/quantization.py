"""Quantization of a real weighted sum to the integer weights, bias and shift of an element.

`quantize_element` builds one element. A kernel that quantizes a population calls the functions that
it is composed of, which are compiled into the kernel, and are not compiled when Python calls them.

`headroom` is the fraction of `SUM_LIMIT` that is reserved for rounding. Rounding a weight to one
significant bit can increase it by a third, which requires a headroom of more than 0.25.
"""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from hardwire._jit import Pointer, register_for_kernels
from hardwire.machine.base import SUM_LIMIT
from hardwire.machine.model import Element, Term

MAX_SHIFT = 24
"""The largest shift that quantization selects."""
_ROUNDING_MARGIN = 2.0
"""Codes that are added to the bound of a sum, for the rounding offset or the carried remainder."""
_MIN_SUM_BOUND = 1e-30
"""Keeps the scale factor finite if every coefficient is zero."""
_FLOAT_BITS = sys.float_info.mant_dig
_MIN_FLOAT_EXPONENT = sys.float_info.min_exp


class Summand(NamedTuple):
    """The real value `weight * (sum of terms - center)`."""

    weight: float
    terms: tuple[Term, ...]
    center: float = 0.0


def quantize_element(
    summands: Sequence[Summand],
    bias: float,
    limits: tuple[int, int],
    magnitudes: Mapping[str, int],
    *,
    headroom: float,
    weight_bits: int = _FLOAT_BITS,
    has_carry: bool = False,
) -> Element:
    """Return the fixed-point form of `clip(sum of summands + bias, *limits)`.

    `magnitudes` maps the name of each operand to the largest magnitude of its code. A summand whose
    weight rounds to zero is omitted. `has_carry` is the `carry` of the signal that it defines.
    """
    sum_bound = compute_sum_bound(summands, bias, magnitudes)
    fraction_bits, shift = choose_scaling(sum_bound, headroom, is_scale_free=False)
    weights = [summand.weight for summand in summands]
    centers = [summand.center for summand in summands]
    factor = 2.0**fraction_bits
    scaled_bias = quantize_weights(
        weights, centers, 0, len(weights), bias * factor, factor, weight_bits
    )
    terms = tuple(
        replace(term, weight=term.weight * int(weight))
        for summand, weight in zip(summands, weights, strict=True)
        if weight
        for term in summand.terms
    )
    return Element(terms, quantize_bias(scaled_bias, shift, has_carry), shift, *limits)


def compute_sum_bound(
    summands: Sequence[Summand], bias: float, magnitudes: Mapping[str, int]
) -> float:
    """Return a bound on the magnitude of every partial sum of `summands` and `bias`."""
    return abs(bias) + sum(
        abs(weight) * (compute_max_magnitude(terms, magnitudes) + abs(center))
        for weight, terms, center in summands
    )


def compute_max_magnitude(terms: Sequence[Term], magnitudes: Mapping[str, int]) -> int:
    """Return a bound on the sum of `terms`, from the `magnitudes` of their operands."""
    return sum(
        abs(term.weight)
        * math.prod(magnitudes[name] for name in term.operand_names if term.among is None)
        for term in terms
    )


@register_for_kernels
def choose_scaling(sum_bound: float, headroom: float, is_scale_free: bool) -> tuple[int, int]:
    """Return the fraction bits and the shift of a sum whose magnitude is at most `sum_bound`.

    Coefficients are to be multiplied by `2**fraction_bits`. That exponent equals the shift, except
    if `is_scale_free`, which means that only the sign or the rank of the sum is used, or if it is
    negative, in which case the sum is attenuated because it would overflow.
    """
    margin = _MIN_SUM_BOUND if is_scale_free else _ROUNDING_MARGIN
    fraction_bits = math.floor(math.log2((1 - headroom) * SUM_LIMIT / (sum_bound + margin)))
    if is_scale_free:
        return fraction_bits, 0
    fraction_bits = min(fraction_bits, MAX_SHIFT)
    return fraction_bits, max(fraction_bits, 0)


@register_for_kernels
def round_to_significant_bits(
    value: float, bit_count: int, min_exponent: int = _MIN_FLOAT_EXPONENT
) -> float:
    """Round `value` to a multiple of `2**min_exponent` with `bit_count` significant bits."""
    resolution = 2.0 ** max(math.frexp(value)[1] - bit_count, min_exponent)
    return float(np.rint(value / resolution) * resolution)


@register_for_kernels
def quantize_weights(
    weights: Pointer,
    centers: Pointer,
    start: int,
    stop: int,
    scaled_bias: float,
    factor: float,
    weight_bits: int,
) -> float:
    """Scale `weights[start:stop]` by `factor` in place, and round them to `weight_bits` bits.

    Return `scaled_bias` minus the weighted sum of `centers`, so that each operand is measured from
    its center. That sum uses the rounded weights, so their rounding error is zero at `centers`.
    """
    for i in range(start, stop):
        weights[i] = round_to_significant_bits(weights[i] * factor, weight_bits, 0)
        scaled_bias -= weights[i] * centers[i]
    return scaled_bias


@register_for_kernels
def quantize_bias(scaled_bias: float, shift: int, has_carry: bool) -> int:
    """Return the integer bias with which the result of an element is rounded to nearest."""
    # `>>` rounds down, so half a code is added, unless the remainder is carried over.
    rounding_offset = 0 if has_carry else (1 << shift) >> 1
    return int(np.rint(scaled_bias)) + rounding_offset
