"""Formatting of individual names and numbers for display."""

import itertools
import math
import re
from decimal import Decimal
from fractions import Fraction

from hardwire.machine.coders import FLOAT32_MAX, round_to_float32

SOFT_BREAK = "\v"
"""A space at which a long formula may be wrapped. Names cannot contain it once they are escaped."""
_MIN_SIGNIFICANT_DIGITS = 3
_MAX_SIGNIFICANT_DIGITS = 17
_MAX_UNROUNDED_INTEGER_DIGITS = 6
_KEYWORDS = {"and", "in", "is", "last", "missing", "not", "or"}


def escape_control_characters(text: str) -> str:
    """Return `text` with an escape sequence in place of each non-printable character."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )


def format_name(text: str) -> str:
    """Return the variable name `text` for a formula, quoted if it is not a plain identifier."""
    return _quote_unless_matching(r"[^\W\d][\w.]*(\[[\w.,]+\][\w.]*)*", text)


def format_symbol(text: str) -> str:
    """Return a symbol, state name or label, quoted if necessary.

    These never occur in arithmetic, so a leading digit, "+" and "-" need no quotes.
    """
    return _quote_unless_matching(r"[\w.+-]+", text)


def _quote_unless_matching(pattern: str, text: str) -> str:
    if re.fullmatch(pattern, text) and text not in _KEYWORDS:
        return text
    return '"' + escape_control_characters(re.sub(r'(["\\])', r"\\\1", text)) + '"'


def format_number(value: float, tolerance: float = math.inf) -> str:
    """Format `value` with three significant digits, or more if needed to be within `tolerance`.

    An integer part of up to six digits is never rounded.
    """
    integer_digits = len(f"{abs(value):.0f}")
    min_digits = _MIN_SIGNIFICANT_DIGITS
    if integer_digits <= _MAX_UNROUNDED_INTEGER_DIGITS:
        min_digits = max(min_digits, integer_digits)
    for digits in range(min_digits, _MAX_SIGNIFICANT_DIGITS + 1):
        text = f"{value:.{digits}g}"
        if abs(float(text) - value) <= tolerance:
            break
    return _remove_exponent(text)


def format_number_in_interval(low: float, width: float) -> str:
    """Format a number with few digits from the half-open interval [`low`, `low + width`)."""
    for exponent in itertools.count(math.floor(math.log10(max(abs(low), width))) + 1, -1):
        step = Fraction(10) ** exponent
        value = math.ceil(Fraction(low) / step) * step
        if value < Fraction(low) + Fraction(width):
            return format_number(float(value), abs(float(value)) * 1e-15)
    raise AssertionError


def format_float32(value: float) -> str:
    """Return the shortest decimal that parses back to the float32 `value`."""
    candidates = (f"{value:.{digits}g}" for digits in range(1, _MAX_SIGNIFICANT_DIGITS + 1))
    shortest = next(
        text
        for text in candidates
        if abs(float(text)) <= FLOAT32_MAX and round_to_float32(float(text)) == value
    )
    return _remove_exponent(shortest)


def _remove_exponent(text: str) -> str:
    """Return the number `text` in positional notation, unless it is very small or very large."""
    if float(text) == 0:
        return "0"
    return f"{Decimal(text):f}" if 1e-5 <= abs(float(text)) < 1e10 else text
