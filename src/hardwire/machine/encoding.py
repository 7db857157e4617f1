"""Vectorized conversion of readings to input codes, with the interpreter's arithmetic.

Codes are returned as floats, so that NaN can mark a reading that has no code. A symbol is passed as
its index.
"""

import numpy as np
from numpy.typing import ArrayLike

from hardwire._typing import Floats
from hardwire.machine.base import MODULAR_READING_LIMIT, SCALED_READING_LIMIT
from hardwire.machine.coders import Coder, Cuts, Linear


def encode_readings(coder: Coder, readings: ArrayLike) -> Floats:
    """Return the code of each of `readings`, before any fault policy is applied.

    A continuous reading outside the valid range saturates. The code is NaN if the reading is NaN,
    or is not one of the values of a discrete `coder`.
    """
    codes = compute_unbounded_codes(coder, readings)
    if isinstance(coder, Linear):
        return np.clip(codes, coder.low, coder.high)
    if isinstance(coder, Cuts):
        return codes
    return np.where((codes >= 0) & (codes < coder.count), codes, np.nan)


def compute_unbounded_codes(coder: Coder, readings: ArrayLike) -> Floats:
    """Return the codes of `encode_readings` without limiting them to the codes of `coder`."""
    if isinstance(coder, Linear) and coder.is_wide:
        return _compute_wide_codes(coder, readings)
    with np.errstate(over="ignore", under="ignore"):
        values = np.asarray(readings, np.float32)
        if isinstance(coder, Linear):
            # The product is a float32, so a negative reading that underflows has the code of zero.
            scaled = values * np.float32(2.0**coder.k)
            saturated = np.clip(scaled, -SCALED_READING_LIMIT, SCALED_READING_LIMIT)
            return np.asarray(np.floor(saturated), np.float64) - coder.zero
    if isinstance(coder, Cuts):
        return np.where(np.isnan(values), np.nan, np.searchsorted(coder.points, values, "right"))
    return np.where(values == np.floor(values), values.astype(np.float64) - coder.start, np.nan)


def _compute_wide_codes(coder: Linear, readings: ArrayLike) -> Floats:
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        counts = np.floor(np.asarray(readings, np.float64) * 2.0**coder.k)
        codes = np.clip(counts, -SCALED_READING_LIMIT, SCALED_READING_LIMIT) - coder.zero
        if coder.modulus:
            codes = np.where(np.abs(counts) < MODULAR_READING_LIMIT, counts % coder.modulus, codes)
    return np.asarray(codes)
