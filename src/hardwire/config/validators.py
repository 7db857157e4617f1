"""Validators of option values. Each takes the keyword and a value, and returns the normal form."""

import csv
import math
import numbers
import re
import reprlib
import string
from collections.abc import Mapping, Sequence
from typing import Any

from hardwire.errors import OptionError, suggest_names
from hardwire.units import parse_time_unit

_MAX_INT64 = 2**63 - 1
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def validate_float(
    option: str,
    value: Any,
    *,
    above: float = -math.inf,
    minimum: float = -math.inf,
    maximum: float = math.inf,
) -> float:
    """Require a finite number. The bound `above` is exclusive, and the others are inclusive."""
    number = _convert_to_float(value)
    if math.isfinite(number) and number > above and minimum <= number <= maximum:
        return number
    bounds = ((" above", above), (" of at least", minimum), (", up to", maximum))
    constraints = "".join(f"{text} {bound:g}" for text, bound in bounds if math.isfinite(bound))
    raise _create_error(option, f"a finite number{constraints}", value)


def validate_integer(option: str, value: Any, minimum: int, maximum: int = _MAX_INT64) -> int:
    number = _convert_to_float(value)
    if number.is_integer() and minimum <= int(value) <= maximum:
        return int(value)
    shows_maximum = maximum < _MAX_INT64 or number >= maximum
    bounds = f"from {minimum} to {maximum:,}" if shows_maximum else f"of at least {minimum}"
    raise _create_error(option, f"a whole number {bounds}", value)


def validate_fraction(option: str, value: Any) -> float:
    """Require a number from 0 to 1, or a percentage such as "20%"."""
    text = str(value)
    try:
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        return validate_float(option, fraction, minimum=0, maximum=1)
    except ValueError:
        raise _create_error(option, "a fraction such as 0.2 or 20%", value) from None


def validate_choice(option: str, value: Any, choices: Sequence[str]) -> str:
    """Require one of `choices`, in any letter case."""
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    expected = f"one of {', '.join(choices)}" if len(choices) > 1 else choices[0]
    suggestion = suggest_names(value, choices) if isinstance(value, str) else ""
    raise _create_error(option, expected, value, suggestion)


def validate_columns(option: str, value: Any) -> list[str]:
    """Require distinct column names, in a list or separated by commas."""
    cells = value
    if not isinstance(value, list | tuple):
        try:
            cells = next(csv.reader([str(value).strip()], skipinitialspace=True))
        except csv.Error:
            cells = ()
    names = [str(cell).strip() for cell in cells]
    if not names or not all(names) or len(set(names)) < len(names):
        raise _create_error(option, "distinct column names, separated by commas", value)
    return names


def validate_levels(option: str, value: Any) -> Any:
    """Require a level count, or a mapping from names to level counts."""
    if isinstance(value, Mapping):
        return {name: validate_integer(option, count, 2, 256) for name, count in value.items()}
    return validate_integer(option, value, 2, 256)


def validate_encoding(option: str, value: Any) -> str:
    try:
        if isinstance(value, str) and value.isascii() and "a".encode(value).decode(value):
            return value
    except LookupError, ValueError:
        pass
    raise _create_error(option, "a text encoding, such as cp1252 or utf-16", value)


def validate_delimiter(option: str, value: Any) -> str:
    delimiter = _DELIMITER_NAMES.get(value.lower(), value) if isinstance(value, str) else ""
    if len(delimiter) != 1 or delimiter not in f"\t {string.punctuation}" or delimiter in '"#.+-':
        raise _create_error(option, 'tab, space or a punctuation mark, such as ";"', value)
    return delimiter


def validate_decimal_mark(option: str, value: Any) -> str:
    if value not in (".", ","):
        raise _create_error(option, '"." or ","', value)
    return str(value)


def validate_time_unit(option: str, value: Any) -> str:
    if not (isinstance(value, str) and parse_time_unit(value)):
        raise _create_error(option, "s, ms, us, ns, min, h, d or a multiple, such as 10ms", value)
    return value.lower()


def validate_time_format(option: str, value: Any) -> str:
    if not (isinstance(value, str) and re.search("%-?[YymbBdejFDHIMSTRsc]", value)):
        raise _create_error(option, 'a strptime format, such as "%d/%m/%Y %H:%M"', value)
    return value


def _convert_to_float(value: Any) -> float:
    """Return NaN for a value that is not a number, and infinity for one that overflows."""
    try:
        return float(value) if isinstance(value, numbers.Real) else math.nan
    except OverflowError:
        return math.inf


def _create_error(option: str, expected: str, value: Any, suggestion: str = "") -> OptionError:
    return OptionError(option, f"must be {expected}, not {reprlib.repr(value)}.{suggestion}")
