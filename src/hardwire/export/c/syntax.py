"""C syntax: integer types and float literals."""

import math
import struct

from hardwire.export.ir import INT16, INT32
from hardwire.machine.ranges import Range

# uint16_t is omitted: where int has 16 bits, it would make the surrounding arithmetic unsigned.
_TYPE_RANGES = {"uint8_t": Range(0, 255), "int16_t": INT16, "int32_t": INT32}


def select_type(value_range: Range) -> str:
    """Return the narrowest C integer type that can represent `value_range`."""
    return next(c_type for c_type, limits in _TYPE_RANGES.items() if value_range.is_within(limits))


def format_float(value: float) -> str:
    """Return the shortest decimal literal that converts to the float32 `value`.

    Hexadecimal float literals are not used, because C++ lacks them before C++17.
    """
    for digit_count in range(1, 9):
        rounded = float(f"{value:.{digit_count}g}")
        # Testing both adjacent doubles rejects a literal that is correct only by double rounding.
        neighbors = (math.nextafter(rounded, direction) for direction in (-math.inf, math.inf))
        if rounded == value or all(_is_same_float32(neighbor, value) for neighbor in neighbors):
            break
    else:
        rounded = float(f"{value:.9g}")
    return f"{value if value.is_integer() and abs(value) < 1e10 else rounded!r}f"


def _is_same_float32(first: float, second: float) -> bool:
    try:
        return struct.pack("<f", first) == struct.pack("<f", second)
    except OverflowError:
        return False
