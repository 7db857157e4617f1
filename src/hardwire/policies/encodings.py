"""Binary encodings of quantization levels, and the thresholds between the levels."""

from typing import get_args

import numpy as np

from hardwire._typing import Floats, Ints
from hardwire.config.options import Code
from hardwire.machine import Linear
from hardwire.machine.encoding import encode_readings

ENCODINGS = get_args(Code)


def build_codebook(encoding: Code, level_count: int) -> Ints:
    """Return the codeword of each level as a row of +1 and -1. Two levels use a single bit."""
    levels = np.arange(level_count)[:, None]
    bits: np.ndarray
    if encoding == "thermometer" or level_count <= 2:
        bits = levels > np.arange(level_count - 1)
    elif encoding == "one-hot":
        bits = levels == np.arange(level_count)
    else:
        codewords = levels ^ (levels >> 1) if encoding == "gray" else levels
        bits = codewords >> np.arange((level_count - 1).bit_length()) & 1
    return 2 * bits.astype(np.int64) - 1


def compute_level_thresholds(coder: Linear, readings: Floats, level_count: int) -> list[int]:
    """Return the input codes that divide `readings` into at most `level_count` levels.

    If there are more distinct codes than levels, the thresholds are quantiles of the distinct
    codes, and one threshold is at zero if the readings have both signs.
    """
    distinct_codes = np.unique(encode_readings(coder, readings))
    if len(distinct_codes) <= level_count:
        thresholds = np.ceil((distinct_codes[1:] + distinct_codes[:-1]) / 2)
    else:
        thresholds = np.ceil(np.quantile(distinct_codes, np.arange(1, level_count) / level_count))
        if distinct_codes[0] < -coder.zero < distinct_codes[-1]:
            thresholds[np.abs(thresholds + coder.zero).argmin()] = -coder.zero
    return sorted({int(threshold) for threshold in thresholds if threshold > distinct_codes[0]})
