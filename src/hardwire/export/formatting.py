"""Text formatting that the back ends share: block comments, lists, sums and line wrapping."""

import re
from collections.abc import Iterable

MAX_LINE_LENGTH = 100
INDENT = "    "
SOFT_BREAK = "\n"
"""Marks a space in a statement at which `wrap_statement` may start a new line."""
LIST_SEPARATOR = f",{SOFT_BREAK}"


def format_comment(text: str) -> str:
    """Return `text` as a one-line block comment for C or Verilog.

    Non-printable characters are escaped, and comment delimiters and trigraphs are split by a
    space, so that no `text` can end, nest or continue the comment, or hide code.
    """
    printable_text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return "/* " + re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", printable_text) + " */"


def format_list(prefix: str, items: Iterable[object], suffix: str, depth: int = 0) -> str:
    """Return a wrapped statement with the comma-separated `items` between `prefix` and `suffix`."""
    return "\n".join(wrap_statement(prefix + LIST_SEPARATOR.join(map(str, items)) + suffix, depth))


def wrap_statement(statement: str, depth: int) -> list[str]:
    """Return `statement` as lines indented by `depth` levels, split at soft breaks if too long."""
    first_segment, *segments = statement.split(SOFT_BREAK)
    lines = [INDENT * depth + first_segment]
    for segment in segments:
        if len(lines[-1]) + len(segment) < MAX_LINE_LENGTH:
            lines[-1] += f" {segment}"
        else:
            lines.append(INDENT * (depth + 2) + segment)
    return lines


def join_signed_terms(terms: Iterable[tuple[int, str]]) -> str:
    """Return a sum of (coefficient, text) pairs. Each coefficient supplies only the sign."""
    (first_coefficient, first_text), *other_terms = terms
    segments = [f"-{first_text}" if first_coefficient < 0 else first_text]
    segments += (f"{'-' if coefficient < 0 else '+'} {text}" for coefficient, text in other_terms)
    return SOFT_BREAK.join(segments)


def format_offset(operand: str, offset: int) -> str:
    """Return the expression `operand + offset`, or `operand` alone if `offset` is zero."""
    return f"{operand} {'-' if offset < 0 else '+'} {abs(offset)}" if offset else operand
