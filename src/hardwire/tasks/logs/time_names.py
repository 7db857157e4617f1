"""Parsing of column headings for indications of time: a name, a unit or a format."""

import enum
import re
from typing import NamedTuple

from hardwire.names import normalize_name
from hardwire.tasks.logs.dates import HOURS_AND_MINUTES, MINUTES_AND_SECONDS
from hardwire.units import parse_time_unit, parse_unit

_CERTAIN_TIME_NAME = re.compile(
    r"(?:elapsed|unix|epoch|sim|log|local|utc|date)? ?time ?(?:stamp|elapsed|utc)?"
    r"|elapsed|last (?:changed|updated)"
)
_POSSIBLE_TIME_NAME = re.compile(
    r"t|ts|date|uptime|epoch|created at|seconds?|secs?|millis|micros|ms|minutes|x value|x axis"
    r"|zeit|zeitstempel|uhrzeit|datum|temps|heure|tiempo|tempo|hora|fecha|tijd|tid|czas"
    r"|время|时间|時間|時刻|시간"
)
_COUNTER_NAME = re.compile(r"(?:(?:time ?)?step|tick|sample|frame|index|row)s?")
_DATE_NAME = re.compile(r"date|datum|fecha")
_ZONE_OR_FORMAT = re.compile(
    r".*(?:\w:\w|yy).*|utc|gmt|local|unix|epoch|[a-z]{1,3}[sde]t|(?:utc|gmt) ?[-+][\d:]+|-"
)
_FORMAT_TEMPLATES = {
    r"m{1,2}:s{1,2}(?:\.\w+)?|min:sec": MINUTES_AND_SECONDS,
    r"h{1,2}:(?:m{1,2}|min)": HOURS_AND_MINUTES,
    r"dd?([-/.])mm?\1yyyy.*": r"%d\1%m\1%Y",
    r"mm?([-/.])dd?\1yyyy.*": r"%m\1%d\1%Y",
}
"""Maps the pattern of an annotation such as "dd/mm/yyyy" to its `strptime` format."""


class NameConfidence(enum.IntEnum):
    """How strongly a name indicates a time column. Only a CERTAIN name cannot be a sensor's."""

    CERTAIN = enum.auto()
    POSSIBLE = enum.auto()
    NONE = enum.auto()


class Heading(NamedTuple):
    """The time-related information in a column's name and unit annotation."""

    confidence: NameConfidence
    unit_seconds: float | None
    """The declared unit of time, in seconds."""
    time_format: str | None
    unknown_unit: str
    """The annotation, if it is not recognized as a unit, format or zone of time, or a counter."""
    has_non_time_unit: bool
    """Whether `unknown_unit` is a unit of another quantity, which makes the column a reading."""
    is_counter: bool
    is_date: bool


def parse_heading(name: str, unit_cell: str = "") -> Heading:
    """Parse a `name` such as "Time (ms)" or "t_min". `unit_cell` is its cell in the units row."""
    stem, *annotations = re.split(r"[(\[]| / ", name, maxsplit=1)
    annotation = (
        normalize_name("".join(annotations) or unit_cell).strip("()[] ").removeprefix("in ")
    )
    unit_seconds = parse_time_unit(annotation)
    words = re.findall(r"[^\W_]+", normalize_name(stem))
    if not (words and parse_time_unit(words[-1])):  # Split camel case in "TimeUS", not in "t_uS".
        words = re.findall(r"[^\W_]+", normalize_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", stem)))
    has_time_word = bool(re.search("time|^t$|^t ", " ".join(words)))
    if annotation == "m" and has_time_word:
        unit_seconds = 60.0
    # In other names, such as "flow_l_min" and "i_d", only a unit of at most 1 s is unambiguous.
    suffix_seconds = parse_time_unit(words[-1]) if words and not unit_seconds else None
    stem_words = words[:-1] or words
    if suffix_seconds and (suffix_seconds <= 1 or has_time_word or _is_time_name(stem_words)):
        unit_seconds = suffix_seconds
        words = stem_words
    stem = " ".join(words).removesuffix(" in")
    time_format = None
    for pattern, template in _FORMAT_TEMPLATES.items():
        if match := re.fullmatch(pattern, annotation):
            time_format = match.expand(template)
    is_counter = not unit_seconds and any(map(_COUNTER_NAME.fullmatch, (stem, annotation)))
    is_recognized = (
        unit_seconds or time_format or is_counter or _ZONE_OR_FORMAT.fullmatch(annotation)
    )
    unknown_unit = "" if is_recognized else annotation
    # An uppercase T denotes a temperature, unless it has a unit of time.
    is_temperature = stem == "t" and not name.startswith("t") and not unit_seconds
    is_possible_name = _POSSIBLE_TIME_NAME.fullmatch(stem) or _COUNTER_NAME.fullmatch(stem)
    if _CERTAIN_TIME_NAME.fullmatch(stem):
        confidence = NameConfidence.CERTAIN
    elif is_possible_name and not is_temperature and not unknown_unit:
        confidence = NameConfidence.POSSIBLE
    else:
        confidence = NameConfidence.NONE
    return Heading(
        confidence=confidence,
        unit_seconds=unit_seconds,
        time_format=time_format,
        unknown_unit=unknown_unit,
        has_non_time_unit=parse_unit(unknown_unit) is not None,
        is_counter=is_counter,
        is_date=bool(_DATE_NAME.fullmatch(stem)),
    )


def _is_time_name(words: list[str]) -> bool:
    stem = " ".join(words).removesuffix(" in")
    return bool(_CERTAIN_TIME_NAME.fullmatch(stem) or _POSSIBLE_TIME_NAME.fullmatch(stem))
