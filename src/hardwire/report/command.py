"""Reconstruction of the `hardwire learn` command from a machine's origin."""

import shlex
from collections.abc import Mapping
from typing import Any

from hardwire.machine import Origin
from hardwire.report.formatting import escape_control_characters

_COLUMN_LIST_OPTIONS = ("imitate", "actions", "given", "inputs")


def format_learn_command(origin: Origin) -> str:
    """Return the shell command that repeats the run `origin`.

    An argument that was a Python object appears as its name.
    """
    options = dict(origin.options)
    arguments = ["hardwire", "learn", origin.source, *map(str, options.pop("more", ()))]
    for keyword, option_value in (options | {"seed": origin.seed}).items():
        flag = f"--{keyword.replace('_', '-')}"
        for value in _list_flag_values(keyword, option_value):
            if value is True:
                arguments.append(flag)
            elif str(value).startswith("-"):
                arguments.append(f"{flag}={value}")
            else:
                arguments += flag, str(value)
    return escape_control_characters(shlex.join(arguments))


def _list_flag_values(keyword: str, option_value: Any) -> list[Any]:
    """Return the value of each occurrence of the flag that sets `keyword` to `option_value`."""
    if isinstance(option_value, Mapping):
        return [f"{name}={_format_flag_value(value)}" for name, value in option_value.items()]
    values = option_value if isinstance(option_value, list) else [option_value]
    if keyword in _COLUMN_LIST_OPTIONS:
        return [",".join(f'"{name}"' if "," in str(name) else str(name) for name in values)]
    if keyword == "delay":
        return [_format_flag_value(option_value)]
    return values


def _format_flag_value(value: Any) -> str:
    """Return `value` as text. A pair is written as LOW:HIGH."""
    return ":".join(map(str, value)) if isinstance(value, list) and len(value) == 2 else str(value)
