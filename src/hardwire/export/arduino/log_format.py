"""The CSV format that the Record sketch prints, and the baud rate needed for one row per period."""

import csv
import io
import itertools
import math
from dataclasses import dataclass
from decimal import Decimal

from hardwire.export.c.syntax import format_float
from hardwire.machine import Coder, Cuts, Decoder, Integers, Linear, Machine, Scaled, Symbols
from hardwire.names import make_unique_name

STEP_COUNT = 3600
"""The default number of rows in a recording."""
BAUD_RATES = (115_200, 250_000, 500_000, 1_000_000, 2_000_000)
"""Rates of the Arduino Serial Monitor. A 16 MHz AVR generates those above 115,200 exactly."""
_BITS_PER_BYTE = 10
"""Eight data bits, a start bit and a stop bit."""
_MAX_UTILIZATION = 0.9
"""The fraction of a period in which the longest row must be sent."""
_AVR_CYCLES_PER_BYTE = 420
"""Cycles per step divided by the bytes of the longest row, measured for a PID under simavr."""
_SIGNIFICANT_DIGITS = 7
"""The decimal precision of a float32."""
_CUTS_RESOLUTION = 1e-4
"""The resolution of an input with cut points, relative to the largest point's magnitude."""
_MAX_TIME_DECIMALS = 9
"""The fractional part of the time is counted in a uint32."""
_MAX_DECIMALS = 37
"""The power of ten that scales a value must be representable as a float32."""


@dataclass(frozen=True)
class Column:
    """A column of either `symbols` (C string literals) or numbers with `decimals` decimals."""

    max_bytes: int
    symbols: tuple[str, ...] = ()
    decimals: int = 0
    wide_coder: Linear | None = None
    """The coder of a wide input, which is printed from its integer code."""

    @property
    def multiplier(self) -> str:
        """The C literal for 10**decimals, which converts a value to fixed point."""
        return format_float(10.0**self.decimals)


@dataclass(frozen=True)
class LogFormat:
    """The layout of a log, and the baud rate and AVR clock frequency that it requires.

    `header` is the CSV header as a C string literal. `period_ticks` is the period in units of
    10**-time_decimals seconds.
    """

    header: str
    columns: tuple[Column, ...]
    time_decimals: int
    period_ticks: int
    max_row_bytes: int
    min_baud_rate: int
    min_avr_hertz: int

    @property
    def baud_rate(self) -> int | None:
        """The lowest sufficient rate in `BAUD_RATES`, or None if none is sufficient."""
        return next((rate for rate in BAUD_RATES if rate >= self.min_baud_rate), None)


def build_log_format(machine: Machine, period: float) -> LogFormat:
    names = [port.name for port in machine.inputs] + [port.name for port in machine.outputs]
    columns = (
        *(_build_column(port.coder) for port in machine.inputs),
        *(_build_column(port.decoder) for port in machine.outputs),
    )
    rounded_period = Decimal(f"{period:.{_SIGNIFICANT_DIGITS}g}")
    time_decimals = min(max(-int(rounded_period.as_tuple().exponent), 0), _MAX_TIME_DECIMALS)
    time_bytes = len(f"{STEP_COUNT * period:.{time_decimals}f}")
    cell_bytes = sum(len(",") + column.max_bytes for column in columns)
    row_bytes = time_bytes + cell_bytes + len("\r\n")
    return LogFormat(
        header=_format_c_string(_encode_cells(make_unique_name("time", set(names)), *names)),
        columns=columns,
        time_decimals=time_decimals,
        period_ticks=round(rounded_period.scaleb(time_decimals)),
        max_row_bytes=row_bytes,
        min_baud_rate=math.ceil(row_bytes * _BITS_PER_BYTE / (period * _MAX_UTILIZATION)),
        min_avr_hertz=math.ceil(row_bytes * _AVR_CYCLES_PER_BYTE / period),
    )


def _build_column(coder: Coder | Decoder) -> Column:
    if isinstance(coder, Symbols):
        cells = [_encode_cells(name) for name in coder.names]
        return Column(max(map(len, cells)), symbols=tuple(map(_format_c_string, cells)))
    extremes, resolution = _get_extremes_and_resolution(coder)
    # Print one digit beyond the resolution. A negative `decimals` is a count of trailing zeros.
    decimals = min(1 - math.floor(math.log10(resolution)), _MAX_DECIMALS)
    max_bytes = max(len(f"{value:.{max(decimals, 0)}f}") for value in extremes)
    if isinstance(coder, Linear) and coder.is_wide:
        # An exact expansion has one decimal for each fraction bit.
        extra_bytes = max(coder.k - max(decimals, 0), 0)
        return Column(max_bytes + extra_bytes, decimals=decimals, wide_coder=coder)
    return Column(max_bytes, decimals=decimals)


def _get_extremes_and_resolution(
    coder: Linear | Cuts | Integers | Scaled,
) -> tuple[tuple[float, ...], float]:
    """Return the values that print longest, and the smallest difference that the log resolves."""
    match coder:
        case Linear():
            codes = coder.low, coder.high + 1
            return tuple((code + coder.zero) * coder.scale for code in codes), coder.scale
        case Scaled():
            return (coder.low, coder.high), coder.scale
        case Integers():
            return (coder.start, coder.start + coder.count - 1), 1.0
    magnitude = max(map(abs, coder.points), default=0.0) or 1.0
    bin_widths = [high - low for low, high in itertools.pairwise(coder.points)]
    return (-10 * magnitude,), min([_CUTS_RESOLUTION * magnitude, *bin_widths])


def _encode_cells(*cells: str) -> bytes:
    """Return `cells` as one CSV row in UTF-8, without the line terminator."""
    line = io.StringIO()
    csv.writer(line, lineterminator="\r\n").writerow(cells)
    return line.getvalue().removesuffix("\r\n").encode()


def _format_c_string(data: bytes) -> str:
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
        for byte in data
    )
    return f'"{"".join(escaped)}"'
