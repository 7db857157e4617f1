"""Capture of a user's functions, and the current values that they reference, for Numba.

Numba cannot call a plain Python helper, and it compiles the globals that a function reads as
constants. This module therefore traverses a function's references, wraps each helper with
`numba.njit`, and adds each value to a fingerprint. Compiled code is reused only for an equal
fingerprint, and is never cached on disk.
"""

import random
import types
from collections.abc import Hashable, Sequence
from typing import Any

import numba
import numpy as np

from hardwire.sources.plant.checked_compiler import CHECKED_COMPILER
from hardwire.sources.plant.compiled_random import sample_gaussian
from hardwire.sources.references import get_package, is_user_function, is_user_module, list_names


class ClosureCapture:
    """Copies of the functions `roots`, in `functions`, with their globals and closures captured.

    `fingerprint` changes when any captured code or value does. `compiler` is Numba's
    `pipeline_class` for the copies. If it is None, the copies are plain Python, even of functions
    that the user has decorated with `numba.njit`.
    """

    def __init__(self, *roots: Any, compiler: type | None = CHECKED_COMPILER) -> None:
        self._roots = roots
        self._compiler = compiler
        self._fingerprint_parts: list[Hashable] = []
        self._copies: dict[Any, Any] = {}
        self.code_objects: set[types.CodeType] = set()
        self.uses_stdlib_random = False
        self._has_jitted_sampling = False
        self.functions = [self._capture_value(root) for root in roots]

    @property
    def fingerprint(self) -> Hashable:
        return tuple(self._fingerprint_parts)

    def get_reference_functions(self) -> Sequence[Any]:
        """Return the Python functions that the compiled functions must agree with.

        A function that the user has decorated would sample from Numba's generators, and the others
        from NumPy's. Undecorated copies share one random stream, as the compiled functions do.
        """
        if self._has_jitted_sampling:
            return ClosureCapture(*self._roots, compiler=None).functions
        return self._roots

    def _capture_value(self, value: Any, attributes: tuple[str, ...] = ()) -> Any:
        """Return the substitute for `value`, of which only `attributes` may be read."""
        function = getattr(value, "py_func", value)
        if function is not value and get_package(function) == "hardwire":
            return value  # This is a hardwire kernel, which is already compiled.
        if isinstance(function, types.FunctionType) and is_user_function(function, self._roots):
            return self._capture_function(function, is_jitted=function is not value)
        if isinstance(value, types.ModuleType) and (value is random or is_user_module(value)):
            return self._capture_module(value, attributes)
        module_name = getattr(getattr(value, "__self__", value), "__module__", None)
        self.uses_stdlib_random |= module_name == "random"
        self._fingerprint_parts.append(_compute_fingerprint(value))
        return sample_gaussian if value is random.gauss and self._compiler else value

    def _capture_function(self, function: types.FunctionType, is_jitted: bool) -> Any:
        code = function.__code__
        self._fingerprint_parts.append(
            (code, _compute_fingerprint(function.__defaults__), is_jitted)
        )
        if (function, is_jitted) not in self._copies:
            global_names, attributes = list_names(code)
            self.code_objects.add(code)
            self._has_jitted_sampling |= is_jitted and "random" in code.co_names
            namespace = {"__name__": function.__module__}
            cells = tuple(types.CellType() for _ in function.__closure__ or ())
            copy = types.FunctionType(
                code, namespace, function.__name__, function.__defaults__, cells
            )
            self._copies[function, is_jitted] = self._compile_function(copy, is_jitted)
            for name in global_names:
                if name in function.__globals__:
                    namespace[name] = self._capture_value(function.__globals__[name], attributes)
            for cell, original in zip(cells, function.__closure__ or (), strict=True):
                cell.cell_contents = self._capture_value(original.cell_contents, attributes)
        return self._copies[function, is_jitted]

    def _compile_function(self, function: types.FunctionType, is_jitted: bool) -> Any:
        if self._compiler is None:
            return function
        # A function that the user has decorated has Numba's arithmetic when Python calls it too.
        options = {} if is_jitted else {"pipeline_class": self._compiler}
        return numba.njit(boundscheck=True, no_cfunc_wrapper=True, **options)(function)

    def _capture_module(
        self, module: types.ModuleType, attributes: tuple[str, ...]
    ) -> types.ModuleType:
        """Return a copy of `module` that has only `attributes`, with their values captured."""
        copy = types.ModuleType(module.__name__)
        for name in attributes:
            if name in vars(module):
                remaining_attributes = tuple(other for other in attributes if other != name)
                setattr(copy, name, self._capture_value(vars(module)[name], remaining_attributes))
        return copy


def _compute_fingerprint(value: Any) -> Hashable:
    """Return a key that is equal for two values only if Numba compiles the same code for both."""
    if isinstance(value, np.ndarray | np.generic):
        return str(value.dtype), value.shape, value.tobytes()
    if isinstance(value, tuple):
        return type(value), *map(_compute_fingerprint, value)
    if isinstance(value, int | float | complex | str | bytes | None):
        return type(value).__name__, repr(value)
    return value if isinstance(value, Hashable) else object()
