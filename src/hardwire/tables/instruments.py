"""LabVIEW and oscilloscope exports, which can store sample times outside their columns."""

import contextlib
import math
import re
from datetime import date

import numpy as np
from numpy.typing import NDArray

from hardwire.errors import InputError
from hardwire.names import normalize_name
from hardwire.tables.raw_table import RawTable
from hardwire.units import DAY_SECONDS

_LABVIEW_SIGNATURE = "LabVIEW Measurement"
_LABVIEW_HEADER = re.compile(r"^X_Value([\t,;]).*$", re.MULTILINE)
_LABVIEW_PREAMBLE_CHARACTERS = 4096


def merge_labview_segments(source: str, text: str) -> tuple[str, NDArray[np.float64] | None]:
    """Merge the segments of a LabVIEW measurement file into one table, preserving line numbers.

    Each segment has a preamble and a header. Returns the merged text and, if the X_Value column is
    empty, the time of each line as computed from the preambles. Any other `text` is returned
    unchanged, with None for the times.
    """
    if not text.startswith(_LABVIEW_SIGNATURE):
        return text, None
    if not (first_header := _LABVIEW_HEADER.search(text)):
        return text, None
    delimiter = first_header[1]
    text_chunks = []
    time_chunks: list[NDArray[np.float64]] = []
    time_origin = None
    for segment in re.split(rf"^(?=Channels{delimiter})", text, flags=re.MULTILINE):
        header = _LABVIEW_HEADER.search(segment)
        preamble = segment[: header.end()] if header else segment
        body = segment[len(preamble) :]
        preamble_line_count = preamble.count("\n")
        text_chunks.append("\n" * preamble_line_count)
        time_chunks.append(np.full(preamble_line_count, np.nan))
        if not header:
            continue
        if header[0] != first_header[0]:
            line_number = sum(map(len, time_chunks)) + 1
            raise InputError(
                f"{source}, line {line_number}: the channels of this segment differ from those of "
                "the first. Save the segments in separate files."
            )
        preamble_rows = (line.split(delimiter) for line in preamble.split("\n"))
        fields = {cells[0]: cells[1] for cells in preamble_rows if len(cells) > 1}
        wall_time, offset, period = _parse_segment_timing(fields)
        is_first_segment = time_origin is None
        if time_origin is None:
            time_origin = wall_time
        start_time = wall_time - time_origin or offset
        time_chunks.append(start_time + period * np.arange(-1, body.count("\n") - 1))
        text_chunks.append(_simplify_header(header[0], delimiter) if is_first_segment else "")
        text_chunks.append(body)
    last_time = time_chunks[-1][-1:] + period if len(time_chunks[-1]) else [np.nan]
    has_x_values = not text[first_header.end() :].lstrip("\n").startswith(delimiter)
    return "".join(text_chunks), None if has_x_values else np.concatenate([*time_chunks, last_time])


def get_labview_decimal_mark(text: str) -> str | None:
    """Return the declared decimal mark if `text` is a LabVIEW measurement file, otherwise None."""
    if not text.startswith(_LABVIEW_SIGNATURE):
        return None
    preamble = text[:_LABVIEW_PREAMBLE_CHARACTERS]
    match = re.search(r"^Decimal_Separator.([.,])", preamble, re.MULTILINE)
    return match[1] if match else None


def _simplify_header(header: str, delimiter: str) -> str:
    """Clear the names of the Comment column and of every X_Value column except the first."""
    first_name, *names = header.removesuffix(f"{delimiter}Comment").split(delimiter)
    return delimiter.join([first_name, *("" if name == "X_Value" else name for name in names), ""])


def _parse_segment_timing(fields: dict[str, str]) -> tuple[float, float, float]:
    """Return a segment's Date plus Time, X0 and Delta_X, in seconds. Absent `fields` are 0."""
    wall_time = 0.0
    if match := re.fullmatch(r"(\d+):(\d+):([\d.,]+)", fields.get("Time", "")):
        wall_time = 3600 * int(match[1]) + 60 * int(match[2]) + _parse_float(match[3])
    with contextlib.suppress(ValueError):
        wall_time += DAY_SECONDS * date.strptime(fields.get("Date", ""), "%Y/%m/%d").toordinal()
    return wall_time, _parse_float(fields.get("X0", "")), _parse_float(fields.get("Delta_X", ""))


def apply_sample_increment(raw_table: RawTable, line_count: int) -> None:
    """Set `raw_table.line_times` if the units row has the sample period under "Increment".

    Rigol oscilloscopes use this format, in which each row has a sample number and no time.
    """
    indices = {normalize_name(name): index for index, name in enumerate(raw_table.header)}
    if "start" not in indices or "increment" not in indices:
        return
    if period := _parse_float(raw_table.units.get(indices["increment"], "")):
        raw_table.line_times = period * np.arange(line_count, dtype=np.float64)
        raw_table.header[indices["start"]] = ""
        raw_table.header[indices["increment"]] = ""


def _parse_float(cell: str) -> float:
    """Parse `cell` with either decimal mark, or return 0 if it is not a finite number."""
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return 0.0
    return number if math.isfinite(number) else 0.0
