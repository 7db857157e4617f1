"""Conversion of a command's parsed flags to Python keyword arguments."""

import ast
from collections.abc import Collection, Sequence
from typing import Any

import typer

from hardwire.errors import OptionError

_CONSTANTS = {"true": True, "false": False, "none": None, "null": None}


def collect_keywords(context: typer.Context, exclude: Collection[str] = ()) -> dict[str, Any]:
    """Return the parameters that have a value as keywords, apart from --json and `exclude`."""
    keywords = {
        name: value
        for name, value in context.params.items()
        if value is not None and name not in (*exclude, "as_json")
    }
    if "levels" in keywords:
        keywords["levels"] = _parse_levels(keywords["levels"])
    if "env_arg" in keywords:
        keywords["env_arg"] = parse_env_arguments(keywords["env_arg"])
    return keywords


def parse_env_arguments(pairs: Sequence[str]) -> dict[str, Any]:
    """Parse KEY=VALUE pairs. A value is a Python literal, true, false, none, null, or else text."""
    arguments = {}
    for pair in pairs:
        key, separator, text = (part.strip() for part in pair.partition("="))
        if not separator or not key.isidentifier():
            raise OptionError("env_arg", f'needs KEY=VALUE, as in g=9.81, not "{pair}".')
        arguments[key] = _parse_literal(text)
    return arguments


def _parse_literal(text: str) -> Any:
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    try:
        return ast.literal_eval(text)
    except ValueError, SyntaxError:
        return text


def _parse_levels(arguments: Sequence[str]) -> int | dict[str, int] | None:
    """Return one level count for every measurement, or a count for each name."""
    if len(arguments) == 1 and arguments[0].isdecimal():
        return int(arguments[0])
    pairs = [argument.rpartition("=") for argument in arguments]
    if not all(name and count.strip().isdecimal() for name, _, count in pairs):
        raise OptionError("levels", "takes one number, or NAME=N for each of several names.")
    return {name.strip(): int(count) for name, _, count in pairs} or None
