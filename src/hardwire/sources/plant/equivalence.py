"""Comparison of compiled plant functions with their Python originals, call by call.

The two may round differently, as `x**3` does, and a chaotic or unstable plant amplifies that error
without bound. When two runs disagree, each call of the Python run is therefore repeated in compiled
code with the same arguments. This compares single steps, in which rounding errors stay small.
"""

import contextlib
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.core.errors import NumbaError

from hardwire.errors import InputError
from hardwire.rollout.python_loop import format_user_exception
from hardwire.sources.plant.calls import FUNCTION_NAMES, Call, record_calls
from hardwire.sources.plant.checked_compiler import ArithmeticMismatch
from hardwire.sources.plant.compiled_random import seed_compiled_generators
from hardwire.sources.plant.locations import describe_compile_error
lazy from hardwire.sources.plant.tracing import locate_difference

_log = logging.getLogger("hardwire")
_RUN_TOLERANCE = 1e-9
"""Two runs whose values agree to this relative tolerance need no comparison of their calls."""


def warn_of_fallback(name: str, reason: str) -> None:
    _log.warning("%s runs as plain Python, typically 20 to 100 times slower: %s", name, reason)


def count_equal_rows(actual: np.ndarray, expected: np.ndarray) -> int:
    """Return the number of leading rows in which `actual` and `expected` agree."""
    row_count = min(len(actual), len(expected))
    is_close = np.isclose(
        actual[:row_count], expected[:row_count], _RUN_TOLERANCE, 0, equal_nan=True
    )
    return int(np.append(is_close.all(axis=1), False).argmin())


def find_difference(
    functions: Sequence[Any],
    compiled_functions: Sequence[Any],
    run_python: Callable[..., Any],
    seed: int,
) -> str | None:
    """Describe why two runs with `seed` disagree, or return None if the only cause is rounding.

    `run_python(reset, observe, step)` repeats the Python run with substitutes for `functions`.
    """
    calls: list[Call] = []
    with contextlib.suppress(InputError):  # The last recorded call holds the failure.
        run_python(*(record_calls(function, i, calls) for i, function in enumerate(functions)))
    seed_compiled_generators(seed)
    has_rounding_error = False
    for call_count, call in enumerate(calls, 1):
        outcome = call.repeat_call(compiled_functions[call.index])
        if isinstance(call.outcome, Exception):
            if isinstance(outcome, Exception):
                break
            description = format_user_exception(call.outcome, f"{FUNCTION_NAMES[call.index]}()")
            return f"{description}, but not when compiled"
        if isinstance(outcome, ArithmeticMismatch | NumbaError):
            return describe_compiled_exception(outcome)
        if call.is_identical(outcome):
            continue
        if isinstance(outcome, Exception):
            cause: str | None = describe_compiled_exception(outcome)
        else:
            cause = call.describe_mismatch(outcome)
        if cause:
            return f"{locate_difference(functions, calls[:call_count], seed)}: {cause}"
        has_rounding_error = True
    if has_rounding_error:
        return None
    return "each call agrees with Python, but the compiled episode does not"


def describe_compiled_exception(error: Exception) -> str:
    if isinstance(error, ArithmeticMismatch):
        return str(error)
    if isinstance(error, NumbaError):
        return describe_compile_error(error)
    return f"only the compiled code raises {type(error).__name__} ({error})"
