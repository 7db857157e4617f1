"""Strict parsing of JSON files that a user may have edited."""

import collections
import json
import math
from pathlib import Path
from typing import Any, NoReturn

from hardwire._files import read_bytes
from hardwire.errors import InputError

_MAX_INTEGER_DIGITS = 300
"""An integer with at most this many digits converts to a float without overflow."""


def read_json(path: Path, max_bytes: int, file_description: str) -> Any:
    """Parse `path`, rejecting duplicate keys and numbers that are not finite as floats.

    `file_description` names the expected content in error messages, as in "a machine file".
    """
    data = read_bytes(path, max_bytes)
    diagnosis = f"damaged, or not {file_description}"
    try:
        return json.loads(
            data,
            object_pairs_hook=_build_object,
            parse_int=_parse_integer,
            parse_float=_parse_float,
            parse_constant=_reject_constant,
        )
    except json.JSONDecodeError as error:
        location = f"{path}, line {error.lineno}, column {error.colno}"
        raise InputError(f"{location}: {diagnosis}: {error.msg}.") from None
    except UnicodeError, RecursionError:
        raise InputError(f"{path}: {diagnosis}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        ((key, count),) = collections.Counter(key for key, _ in pairs).most_common(1)
        raise InputError(
            f'"{key[:40]}" is given {count} times in one object. Remove the duplicate keys.'
        )
    return members


def _parse_integer(text: str) -> int:
    if len(text) > _MAX_INTEGER_DIGITS:
        raise InputError(
            f"the number that begins {text[:12]} is too large. "
            f"The limit is {_MAX_INTEGER_DIGITS} digits."
        )
    return int(text)


def _parse_float(text: str) -> float:
    value = float(text)
    if math.isinf(value):
        raise InputError(f"the number {text[:40]} is too large for a 64-bit float.")
    return value


def _reject_constant(text: str) -> NoReturn:
    raise InputError(f"{text} is not a valid JSON number. Replace it with a finite number.")
