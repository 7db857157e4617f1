"""Recorded calls of a plant's functions, and the comparison of their results."""

import cmath
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

FUNCTION_NAMES = ("reset", "observe", "step")
RELATIVE_TOLERANCE = 1e-6
"""The relative rounding error that is allowed in the result of one call."""
_FLOAT32_RESOLUTION = 1e-6
_FLOAT64_RESOLUTION = 1e-12
"""These two are additional tolerances, relative to the largest value in a call. They allow for
the error that cancellation leaves in a small result."""


@dataclass(frozen=True)
class Call:
    """A call of the plant function `FUNCTION_NAMES[index]`, with its result or exception."""

    index: int
    arguments: tuple[Any, ...]
    outcome: Any

    def repeat_call(self, function: Callable[..., Any]) -> Any:
        """Return the result or the exception of `function` on a copy of the arguments."""
        return _get_outcome(function, _copy_value(self.arguments))

    def is_identical(self, result: Any) -> bool:
        expected = _convert_to_python(flatten_value(self.outcome))
        return bool(expected == _convert_to_python(flatten_value(result)))

    def describe_mismatch(self, result: Any) -> str | None:
        """Describe how `result` differs from `outcome`, or return None if only by rounding."""
        expected = flatten_value(self.outcome)
        actual = _convert_to_python(flatten_value(result))
        name = f"{FUNCTION_NAMES[self.index]}()"
        if len(expected) != len(actual):
            return f"{name} returns {len(expected)} values in Python, and {len(actual)} compiled"
        tolerance = _compute_tolerance(expected + flatten_value(self.arguments))
        for value, compiled_value in zip(_convert_to_python(expected), actual, strict=True):
            if not _is_close(value, compiled_value, tolerance):
                return f"{name} returns {value} in Python, and {compiled_value} compiled"
        # A difference in the state's precision accumulates: a float32 sum can stop growing.
        for value, compiled_value in zip(flatten_value(self._get_state()), actual, strict=False):
            if (
                isinstance(value, np.float32)
                and abs(float(np.float32(compiled_value)) - compiled_value) > 0
            ):
                return f"{name} returns a float32 state in Python, and a float64 state compiled"
        return None

    def _get_state(self) -> Any:
        """Return the plant state in `outcome`, or an empty tuple for a call of `observe`."""
        function_name = FUNCTION_NAMES[self.index]
        if function_name == "observe":
            return ()
        return self.outcome[0] if function_name == "step" else self.outcome


def record_calls(function: Any, index: int, calls: list[Call]) -> Callable[..., Any]:
    """Wrap `function`, which is `FUNCTION_NAMES[index]`, to append each call to `calls`."""

    def record_call(*arguments: Any) -> Any:
        original_arguments = _copy_value(arguments)
        outcome = _get_outcome(function, arguments)
        calls.append(Call(index, original_arguments, _copy_value(outcome)))
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return record_call


def flatten_value(value: Any) -> list[Any]:
    """Return the scalars in nested tuples, lists, dicts and arrays. A float32 keeps its type."""
    if isinstance(value, np.ndarray):
        return list(value.flat) if value.dtype == np.float32 else value.ravel().tolist()
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, tuple | list):
        return [value]
    scalars = []
    for item in value:
        if isinstance(item, float):  # Recursion would double the time of this common case.
            scalars.append(item)
        else:
            scalars += flatten_value(item)
    return scalars


def _convert_to_python(scalars: list[Any]) -> list[Any]:
    """Convert NumPy scalars, since NumPy would round the other operand of `==` to float32."""
    return [item.item() if isinstance(item, np.generic) else item for item in scalars]


def _compute_tolerance(scalars: list[Any]) -> float:
    has_float32 = any(isinstance(item, np.float32) for item in scalars)
    magnitudes = [abs(float(item)) for item in scalars if isinstance(item, float | np.float32)]
    max_magnitude = max(filter(cmath.isfinite, magnitudes), default=0.0)
    return max_magnitude * (_FLOAT32_RESOLUTION if has_float32 else _FLOAT64_RESOLUTION)


def _is_close(expected: Any, actual: Any, absolute_tolerance: float) -> bool:
    if expected == actual:
        return True
    if not (isinstance(expected, float | complex) and isinstance(actual, numbers.Complex)):
        return False
    return (cmath.isnan(expected) and cmath.isnan(actual)) or cmath.isclose(
        expected, actual, rel_tol=RELATIVE_TOLERANCE, abs_tol=absolute_tolerance
    )


def _get_outcome(function: Any, arguments: tuple[Any, ...]) -> Any:
    """Return the result of `function(*arguments)`, or the exception that it raises."""
    try:
        return function(*arguments)
    except Exception as error:  # `find_difference` compares and reports it like a result.
        return error


def _copy_value(value: Any) -> Any:
    """Return a deep copy of a `value` that Numba supports, much faster than `copy.deepcopy`."""
    if isinstance(value, tuple):
        items = [item if isinstance(item, float) else _copy_value(item) for item in value]
        return tuple.__new__(type(value), items)
    if isinstance(value, list):
        return list(map(_copy_value, value))
    return value.copy() if isinstance(value, np.ndarray | dict) else value
