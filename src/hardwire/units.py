"""Parsing and conversion of the units of time and measurement in tables and options."""

import itertools
import re
import unicodedata
from typing import NamedTuple

DAY_SECONDS = 86400.0

_TIME_UNITS = {
    spelling: seconds
    for seconds, spellings in {
        1e-9: "ns nsec nanos nanosecond nanoseconds",
        1e-6: "us μs usec usecs μsec micros microsec microsecond microseconds",
        1e-3: "ms msec msecs millis millisec millisecond milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        DAY_SECONDS: "d day days",
    }.items()
    for spelling in spellings.split()
}
_SI_PREFIXES = {"p": 1e-12, "n": 1e-9, "μ": 1e-6, "u": 1e-6, "m": 1e-3, "c": 1e-2, "h": 1e2}
_SI_PREFIXES |= {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}
_BASE_UNITS = {
    spelling: base
    for base, spellings in {
        "°C": "c °c *c oc degc degreesc celsius degreescelsius",
        "°F": "f °f *f of degf degreesf fahrenheit degreesfahrenheit",
        "K": "kelvin",
        "V": "v volt volts",
        "A": "a amp amps ampere amperes",
        "W": "w watt watts",
        "Ω": "ω ohm ohms",
        "%": "% %rh percent",
        "°": "° deg degrees",
        "l": "l",
    }.items()
    for spelling in spellings.split()
}
_UNIT_SYMBOLS = "m g N J Wh Ah Hz Pa bar psi rad rpm m/s lx $ € £"
_BASE_UNITS |= {symbol.casefold(): symbol for symbol in _UNIT_SYMBOLS.split()}


class Unit(NamedTuple):
    """A multiple of a base unit. For example, "mV" is `Unit(factor=0.001, base="V")`."""

    factor: float
    base: str


def parse_time_unit(text: str) -> float | None:
    """Return the duration in seconds of a unit such as "ms" or "10 ms", ignoring case.

    The result is None if `text` is not a unit of time, or its multiplier is 0.
    """
    match = re.fullmatch(
        r"[x×]?(\d{1,9}(?:\.\d{1,9})?)?(\D+)", _normalize_spelling(text).casefold()
    )
    if not match or match[2] not in _TIME_UNITS:
        return None
    return float(match[1] or 1) * _TIME_UNITS[match[2]] or None


def round_within_tolerance(value: float, tolerance: float) -> float:
    """Round `value` to the fewest significant digits that change it by at most `tolerance`."""
    candidates = (float(f"{value:.{digit_count}g}") for digit_count in range(1, 18))
    return next(candidate for candidate in candidates if abs(candidate - value) <= tolerance)


def parse_unit(text: str) -> Unit | None:
    """Return the unit that `text` denotes, or None if it is not recognized."""
    text = _normalize_spelling(text).strip("()[]")
    if text == "K":
        return Unit(1.0, "K")
    if seconds := _TIME_UNITS.get(text.casefold()):
        return Unit(seconds, "s")
    if base := _BASE_UNITS.get(text.casefold()):
        return Unit(1.0, base)
    if text[:1] in _SI_PREFIXES and (base := _BASE_UNITS.get(text[1:].casefold())):
        return Unit(_SI_PREFIXES[text[0]], base)
    return None


def compute_conversion_factor(source: str, target: str) -> float | None:
    """Return the factor that converts a value from the unit `source` to the unit `target`.

    The result is None unless both units are multiples of the same base unit.
    """
    source_unit = parse_unit(source)
    target_unit = parse_unit(target)
    if source_unit and target_unit:
        has_same_base = source_unit.base == target_unit.base
        return source_unit.factor / target_unit.factor if has_same_base else None
    if is_same_spelling(source, target):
        return 1.0
    unit_pairs = itertools.product(_list_interpretations(source), _list_interpretations(target))
    for source_unit, target_unit in unit_pairs:
        if source_unit.base == target_unit.base:
            return source_unit.factor / target_unit.factor
    return None


def is_si_prefix(text: str) -> bool:
    return _normalize_spelling(text) in _SI_PREFIXES


def _list_interpretations(text: str) -> list[Unit]:
    """Interpret an unrecognized unit as a base unit and, if possible, as an SI-prefixed unit."""
    text = _normalize_spelling(text)
    interpretations = [Unit(1.0, text)]
    if len(text) > 2 and text[0] in _SI_PREFIXES:
        interpretations.append(Unit(_SI_PREFIXES[text[0]], text[1:]))
    return interpretations


def is_same_spelling(first: str, second: str) -> bool:
    """Return whether two units are equal apart from case, whitespace and Unicode normalization."""
    return _normalize_spelling(first).casefold() == _normalize_spelling(second).casefold()


def _normalize_spelling(text: str) -> str:
    # NFKC would turn the masculine ordinal, which is often typed for a degree sign, into "o".
    return "".join(unicodedata.normalize("NFKC", text.replace("º", "°")).split())
