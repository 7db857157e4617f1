"""The record of how a machine was learned."""

import math
import os
import platform
from collections.abc import Mapping
from typing import Any

lazy import gymnasium
lazy import numba
lazy import numpy as np

from hardwire._version import __version__
from hardwire.config.options import OPTION_SPECS, Options
from hardwire.machine import Machine, Origin


def create_origin(source: str, options: Mapping[str, Any], seed: int = 0, steps: int = 0) -> Origin:
    versions = {"hardwire": __version__, "python": platform.python_version()}
    versions |= {module.__name__: module.__version__ for module in (gymnasium, numba, np)}
    return Origin(source, _convert_to_json(options), seed, steps, versions)


def select_recorded_options(options: Options) -> dict[str, Any]:
    """Return the set options that affect the result, by keyword."""
    return {
        name: value
        for name, value in options.iterate_set_options()
        if OPTION_SPECS[name].affects_result
    }


def get_recorded_options(machine: Machine) -> Mapping[str, Any]:
    """Return the options that `machine` was learned with. They are not validated."""
    return machine.origin.options if machine.origin else {}


def _convert_to_json(value: Any) -> Any:
    """Return `value` in JSON types. An object that has no JSON form is replaced by its name."""
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_convert_to_json, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Machine):
        return "Machine"
    if hasattr(value, "columns"):
        return "DataFrame"
    if callable(value) or hasattr(value, "predict"):
        return getattr(value, "__name__", type(value).__name__)
    is_finite_float = isinstance(value, float) and math.isfinite(value)
    return value if is_finite_float or isinstance(value, int | str | None) else repr(value)
