"""Printing of messages and result sections on a terminal."""

import logging
import sys
from collections.abc import Iterator, Mapping

from hardwire.errors import InputError
lazy from hardwire.report.flags import convert_keywords_to_flags
lazy from hardwire.report.formatting import escape_control_characters

_HEADING_WIDTH = 8


class LogHandler(logging.Handler):
    """Prints to the current `sys.stderr`, which the progress bar replaces while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


def print_message(message: str) -> None:
    print(format_message(message), file=sys.stderr)


def print_error(error: InputError) -> None:
    """Print `error`. Text that it quotes from an exception of the user's code is not converted."""
    cause = error.__cause__
    quoted_text = "" if cause is None or isinstance(cause, InputError) else str(cause)
    parts = str(error).split(quoted_text) if "`" in quoted_text else [str(error)]
    print(_escape_lines(quoted_text.join(map(convert_keywords_to_flags, parts))), file=sys.stderr)


def format_message(message: str) -> str:
    """Return `message` with flags in place of keywords, and safe to print on a terminal."""
    return _escape_lines(convert_keywords_to_flags(message))


def format_sections(sections: Mapping[str, str]) -> Iterator[str]:
    """Yield each section as its heading, followed by its text in a column."""
    for heading, text in sections.items():
        indented_text = format_message(text).replace("\n", "\n" + " " * (_HEADING_WIDTH + 1))
        yield f"{heading:{_HEADING_WIDTH}} {indented_text}"


def _escape_lines(text: str) -> str:
    return "\n".join(map(escape_control_characters, text.split("\n")))
