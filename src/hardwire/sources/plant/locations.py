"""Locations in the user's code, for messages about compilation."""

import linecache
import re
from pathlib import Path

from hardwire.rollout.python_loop import is_library

_MAX_SOURCE_LENGTH = 100
_MAX_CAUSE_LENGTH = 200
_NUMBA_LOCATION = re.compile(r'File "(.+?)", line (\d+)|.* (?:at|from) (.+?) \((\d+)\)$', re.M)
_REPLACEMENTS = (
    (r"<[\w.]+OverloadSelector object at \w+>, \((.*?),?\)", r"a constant of type \1"),
    (r"Module\(<module '([\w.]+)'.*>\)", r"module \1"),
    (r"(?:Function|Dispatcher)\(<(?:[\w-]+ )*?'?([\w.]+)'?(?: at 0x\w+)?>\)", r"\1"),
    (r"<class '(?:.*?\.)?(\w+)'>", r"\1"),
    (r"<(?:function |built-in \w+ )?([\w.<>]+?)(?: [^<>]*)? at 0x\w+>", r"\1"),
    (r"\.? Raised from .*", ""),
)
"""Patterns in Numba's messages, most of them an object's repr, and their replacements."""


def format_location(file_name: str, line_number: int) -> str:
    """Return `plant.py:12`, followed by that line's text if the file can be read."""
    location = f"{Path(file_name).name}:{line_number}"
    linecache.checkcache(file_name)
    source = linecache.getline(file_name, line_number).strip()
    return f'{location} "{source[:_MAX_SOURCE_LENGTH]}"' if source else location


def describe_compile_error(error: Exception) -> str:
    """Reduce Numba's `error` to one line: the first cause, and the user's source line if any."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    text = re.sub(r"No implementation of function .*\s+>>> ", "No implementation of ", text)
    lines = (line.strip() for line in text.splitlines())
    causes = (line for line in lines if line and not line.startswith("Failed in"))
    cause = next(causes, type(error).__name__)
    for pattern, replacement in _REPLACEMENTS:
        cause = re.sub(pattern, replacement, cause)
    location = "it"
    for match in _NUMBA_LOCATION.finditer(text):
        file_name, line_number = filter(None, match.groups())
        if not is_library(str(Path(file_name).resolve())):
            location = format_location(file_name, int(line_number))
            break
    return f"Numba cannot compile {location} ({cause[:_MAX_CAUSE_LENGTH]})"
