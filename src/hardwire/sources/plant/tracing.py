"""Location of the first line at which a compiled call and its Python original differ.

The functions are recompiled with instrumentation that reports each number that they assign. That
takes as long as compiling the plant, so it is done only after a difference has been found.
"""

import contextlib
import ctypes
import math
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.ir
import numba
import numpy as np
from numba.core import ir

from hardwire.rollout.python_loop import is_library, preserve_random_state, seed_global_generators
from hardwire.sources.plant.calls import FUNCTION_NAMES, RELATIVE_TOLERANCE, Call, flatten_value
from hardwire.sources.plant.checked_compiler import CheckedLower, create_compiler
from hardwire.sources.plant.closure_capture import ClosureCapture
from hardwire.sources.plant.compiled_random import seed_compiled_generators
from hardwire.sources.plant.locations import format_location

_sites: list[tuple[str, int]] = []
"""The file and the line of each traced assignment."""
_assignments: list[tuple[int, float]] = []
"""The index in `_sites` and the value of each assignment that has been executed."""


def _record_assignment(site_index: int, value: float) -> None:
    _assignments.append((site_index, value))


_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_double)(_record_assignment)


class _TracingLower(CheckedLower):
    """A lowering that reports each numeric assignment in the user's code to `_CALLBACK`."""

    def lower_inst(self, instruction: Any) -> None:
        if isinstance(instruction, ir.SetItem | ir.StaticSetItem):
            self._trace_variable(instruction.value)
        super().lower_inst(instruction)
        if isinstance(instruction, ir.Assign) and _is_computed(instruction):
            self._trace_variable(instruction.target)

    def _trace_variable(self, variable: Any) -> None:
        is_number = isinstance(self.typeof(variable.name), numba.types.Float | numba.types.Integer)
        if not is_number or is_library(self.loc.filename):
            return
        (value,) = self.load_variables([variable], numba.types.float64)
        int64 = llvmlite.ir.IntType(64)
        prototype = llvmlite.ir.FunctionType(llvmlite.ir.VoidType(), [int64, value.type])
        address = int64(ctypes.cast(_CALLBACK, ctypes.c_void_p).value)
        callback = self.builder.inttoptr(address, prototype.as_pointer())
        self.builder.call(callback, [int64(len(_sites)), value])
        _sites.append((self.loc.filename, self.loc.line))


def _is_computed(assignment: Any) -> bool:
    """Return whether `assignment` gives a user variable a new value, not a copy or an argument."""
    source = assignment.value
    is_copy = isinstance(source, ir.Var) and not source.is_temp
    is_undefined = isinstance(source, ir.Expr) and source.op in ("null", "undef")
    return not (assignment.target.is_temp or is_copy or is_undefined or isinstance(source, ir.Arg))


_TRACING_COMPILER = create_compiler(_TracingLower)


def locate_difference(functions: Sequence[Any], calls: Sequence[Call], seed: int) -> str:
    """Return the location of the difference in the last of `calls`: its line, or its function.

    The earlier calls are repeated to bring the generators to the same state.
    """
    *earlier_calls, last_call = calls
    traced_functions = ClosureCapture(*functions, compiler=_TRACING_COMPILER).functions
    tracer = _PythonTracer()
    with preserve_random_state():
        seed_global_generators(seed)
        seed_compiled_generators(seed)
        for call in earlier_calls:
            call.repeat_call(functions[call.index])
            call.repeat_call(traced_functions[call.index])
            _assignments.clear()
        tracer.trace_call(lambda: last_call.repeat_call(functions[last_call.index]))
        last_call.repeat_call(traced_functions[last_call.index])
    assignments = _assignments.copy()
    _assignments.clear()
    for site_index, value in assignments:
        if not tracer.has_value(value):
            return format_location(*_sites[site_index])
    if code := tracer.first_code:
        return format_location(code.co_filename, code.co_firstlineno)
    return f"{FUNCTION_NAMES[last_call.index]}()"


class _PythonTracer:
    """Collects every number that a variable in the user's code holds during a call."""

    def __init__(self) -> None:
        self.first_code: types.CodeType | None = None
        self._values: set[float] = set()

    def trace_call(self, function: Callable[[], Any]) -> None:
        previous_tracer = sys.gettrace()
        sys.settrace(self._trace_frame)
        try:
            function()
        finally:
            sys.settrace(previous_tracer)

    def has_value(self, value: float) -> bool:
        return value in self._values or any(
            math.isclose(value, other, rel_tol=RELATIVE_TOLERANCE) for other in self._values
        )

    def _trace_frame(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        if is_library(frame.f_code.co_filename):
            return None
        self.first_code = self.first_code or frame.f_code
        for value in flatten_value(list(frame.f_locals.values())):
            if isinstance(value, float | np.floating | np.integer | int):
                with contextlib.suppress(OverflowError):
                    self._values.add(float(value))
        return self._trace_frame
