"""Reduction of a signal's value by its modulus, without division."""

from typing import NamedTuple

from hardwire.machine.base import SUM_LIMIT
from hardwire.machine.ranges import Range, compute_hull, get_wrapped_range

_MAX_CORRECTIONS_WITHOUT_MASK = 2
"""A mask needs one correction after it, so it does not save code for this many or fewer."""


class Correction(NamedTuple):
    """Adds `offset`, a multiple of the modulus, to a value that lies beyond `limit`.

    A negative `offset` applies above `limit`, and a positive one below it.
    """

    limit: int
    offset: int


class Reduction(NamedTuple):
    """Keeps the `mask_bits` low bits of a value, unless that is 0, then applies `corrections`."""

    mask_bits: int
    corrections: list[Correction]
    working_range: Range
    """The range of the value after the mask and after each correction."""


def plan_reduction(value_range: Range, modulus: int) -> Reduction:
    """Return the operations that wrap any value in `value_range` by `modulus`."""
    reduction = _plan_corrections(value_range, modulus)
    if modulus.bit_count() == 1 and len(reduction.corrections) > _MAX_CORRECTIONS_WITHOUT_MASK:
        masked_reduction = _plan_corrections(Range(0, modulus - 1), modulus)
        return masked_reduction._replace(mask_bits=modulus.bit_length() - 1)
    return reduction


def _plan_corrections(value_range: Range, modulus: int) -> Reduction:
    """Raise a value that is too low, and then halve the excess periods with each correction."""
    wrapped_range = get_wrapped_range(modulus)
    low, high = value_range
    corrections = []
    while low < wrapped_range.low:
        missing_periods = -((low - wrapped_range.low) // modulus)
        offset = min(missing_periods, SUM_LIMIT // modulus) * modulus
        corrections.append(Correction(wrapped_range.low, offset))
        low += offset
        high = max(high, wrapped_range.low - 1 + offset)
    excess_periods = -((wrapped_range.high - high) // modulus)
    while excess_periods > 0:
        removed_periods = (excess_periods + 1) // 2
        limit = wrapped_range.high + (removed_periods - 1) * modulus
        corrections.append(Correction(limit, -removed_periods * modulus))
        excess_periods -= removed_periods
    return Reduction(0, corrections, compute_hull([Range(value_range.low, high), wrapped_range]))
