"""Wide coders, which keep a resolution at which a valid range does not fit in int16."""

import math

from hardwire.machine import Linear
from hardwire.machine.base import CODE_LIMIT, SUM_LIMIT, WIDE_CODE_LIMIT

MAX_WIDE_CODE = WIDE_CODE_LIMIT - 1
"""The maximum magnitude of a valid code of a wide input that has a fault policy."""
MAX_PERIOD_CODES = 2**28
"""A longer period is reduced by a modular coder, since a valid range may span two periods."""
_MAX_PERIOD_DIVISOR = 2**20
"""The largest ratio of a period to the modulus of its coder that is tried."""


def make_wide_coder(exponent: int, valid_range: tuple[float, float]) -> Linear | None:
    """Return a wide coder whose codes cover `valid_range` at `exponent`, or None if none does.

    Its zero is 0 if possible, so that the difference of two such inputs needs no bias.
    """
    first_code, last_code = (math.floor(math.ldexp(bound, exponent)) for bound in valid_range)
    if last_code - first_code > 2 * MAX_WIDE_CODE:
        return None
    zero = 0
    if max(-first_code, last_code) > MAX_WIDE_CODE:
        zero = (first_code + last_code + 1) // 2
        if zero - first_code <= CODE_LIMIT:
            # Codes within int16 would select float32, which lacks the precision at this offset.
            zero -= 2 * CODE_LIMIT + 1
    if abs(zero) > SUM_LIMIT:
        return None
    return Linear(exponent, zero, first_code - zero, last_code - zero)


def make_modular_coder(exponent: int, period_codes: int) -> Linear | None:
    """Return a coder whose modulus is the largest usable divisor of `period_codes`, or None."""
    min_divisor = -(-period_codes // MAX_PERIOD_CODES)
    max_divisor = min(period_codes // (CODE_LIMIT + 2), _MAX_PERIOD_DIVISOR)
    for divisor in range(min_divisor, max_divisor + 1):
        modulus, remainder = divmod(period_codes, divisor)
        if not remainder:
            return Linear(exponent, 0, 0, modulus - 1, modulus)
    return None
