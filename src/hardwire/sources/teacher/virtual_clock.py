"""Detection of the calls that read a clock, and a virtual clock that replaces it."""

import contextlib
import datetime
import functools
import operator
import sys
import threading
import time
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hardwire.rollout.python_loop import is_library
from hardwire.sources.teacher.snapshot import Binding, list_global_bindings

_COUNTERS = ("time", "monotonic", "perf_counter", "process_time", "thread_time", "clock_gettime")
_CALENDAR_FUNCTIONS = {"localtime": 0, "gmtime": 0, "ctime": 0, "asctime": 0, "strftime": 1}
"""Each function reads the clock if it is called with at most this many arguments."""
_TIME_FUNCTIONS = {
    getattr(time, name)
    for name in (*_COUNTERS, *(f"{name}_ns" for name in _COUNTERS), *_CALENDAR_FUNCTIONS)
    if hasattr(time, name)
}
_DATETIME = datetime.datetime
_DATE = datetime.date
_DATETIME_METHODS = {_DATETIME.now, _DATETIME.utcnow, _DATETIME.today, _DATE.today}
_CLOCK_FUNCTIONS = _TIME_FUNCTIONS | _DATETIME_METHODS
_SLEEP = time.sleep
_TIME = time.time
_LOCALTIME = time.localtime


class ClockReads:
    """The calls to clock functions that were made inside `record_calls()`."""

    def __init__(self) -> None:
        self.functions: set[Any] = set()
        self.namespaces: dict[int, dict[str, Any]] = {}
        """The callers' globals, by id."""
        self._descriptions: dict[str, bool] = {}
        """For the description of each call, whether the caller is library code."""

    @contextlib.contextmanager
    def record_calls(self) -> Iterator[None]:
        previous_profiler = sys.getprofile()
        sys.setprofile(self._handle_event)
        try:
            yield
        finally:
            sys.setprofile(previous_profiler)

    def add_partials(self, bindings: Iterable[Binding]) -> None:
        """Add clock functions that `functools.partial` wraps, whose calls the profiler misses."""
        for binding in bindings:
            function = binding.value.func if type(binding.value) is functools.partial else None
            if isinstance(function, types.BuiltinFunctionType) and function in _CLOCK_FUNCTIONS:
                self.functions.add(function)
                self._descriptions[f"{function.__qualname__}() through functools.partial"] = False

    def describe_calls(self) -> str:
        """Describe up to three calls and their locations, with the user's code first."""
        return ", ".join(sorted(self._descriptions, key=self._descriptions.__getitem__)[:3])

    def _handle_event(self, frame: types.FrameType, event: str, function: Any) -> None:
        if event == "c_call" and function in _CLOCK_FUNCTIONS:
            self.functions.add(function)
            self.namespaces[id(frame.f_globals)] = frame.f_globals
            file_name = frame.f_code.co_filename
            description = f"{function.__qualname__}() at {Path(file_name).name}:{frame.f_lineno}"
            self._descriptions[description] = is_library(file_name)


class VirtualClock:
    """A clock that starts at the real time and then advances only on request.

    It advances by `advance_time`, by `sleep`, and by `seconds_per_reading` at each reading. Other
    threads keep the real clock.
    """

    def __init__(self) -> None:
        self._seconds_per_reading = 0.0
        self._elapsed_seconds = 0.0
        self._epoch = _TIME()
        self._origins: dict[Any, Any] = {}
        self._thread_id: int | None = None

    def restart_time(self, seconds_per_reading: float) -> None:
        """Return to the original start time, so that an equal rate gives equal readings."""
        self._seconds_per_reading = seconds_per_reading
        self._elapsed_seconds = 0.0

    def advance_time(self, seconds: float) -> None:
        self._elapsed_seconds += seconds

    @contextlib.contextmanager
    def replace_functions(self, reads: ClockReads, bindings: Iterable[Binding]) -> Iterator[None]:
        """Replace the functions in `reads` with virtual ones for the duration of the context.

        They are replaced in their modules, in their callers' globals and in `bindings`, so it does
        not matter how they were imported or stored.
        """
        replacements: dict[Any, Any] = {
            function: _Replacement(function, self._make_function(function), self._is_active)
            for function in (*reads.functions, _SLEEP)
        }
        for cls in (_DATETIME, _DATE):
            methods = {
                function.__name__: replacements[function]
                for function in reads.functions
                if function.__self__ is cls
            }
            if methods:
                replacements[cls] = _ProxyMetaclass(cls.__name__, (cls,), methods)
        namespaces = (vars(time), vars(datetime), *reads.namespaces.values())
        global_bindings = [
            binding
            for namespace in namespaces
            for binding in list_global_bindings(namespace, namespace)
        ]
        with contextlib.ExitStack() as stack:
            for binding in (*bindings, *global_bindings):
                value = _substitute_functions(binding.value, replacements)
                if value is not binding.value:
                    stack.callback(binding.assign, binding.value)
                    binding.assign(value)
            self._thread_id = threading.get_ident()
            try:
                yield
            finally:
                self._thread_id = None  # The code may have kept a reference to a replacement.

    def _is_active(self) -> bool:
        return threading.get_ident() == self._thread_id

    def _read_elapsed(self) -> float:
        self.advance_time(self._seconds_per_reading)
        return self._elapsed_seconds

    def _read_timestamp(self) -> float:
        return self._epoch + self._read_elapsed()

    def _make_function(self, function: Any) -> Callable[..., Any]:
        if function is _SLEEP:
            return self.advance_time
        if function in _DATETIME_METHODS:
            return functools.partial(self._read_datetime, function)
        if function.__name__ in _CALENDAR_FUNCTIONS:
            return functools.partial(self._read_calendar, function)
        return functools.partial(self._read_counter, function)

    def _read_counter(self, function: Any, *arguments: Any) -> Any:
        origin = self._origins.setdefault((function, arguments), function(*arguments))
        elapsed = self._read_elapsed()
        return origin + (round(elapsed * 1e9) if isinstance(origin, int) else elapsed)

    def _read_calendar(self, function: Any, *arguments: Any) -> Any:
        if len(arguments) > _CALENDAR_FUNCTIONS[function.__name__]:
            return function(*arguments)
        timestamp = self._read_timestamp()
        takes_tuple = function.__name__ in ("asctime", "strftime")
        return function(*arguments, _LOCALTIME(timestamp) if takes_tuple else timestamp)

    def _read_datetime(self, method: Any, *arguments: Any, **keywords: Any) -> Any:
        timestamp = self._read_timestamp()
        if method.__name__ == "utcnow":
            return _DATETIME.fromtimestamp(timestamp, datetime.UTC).replace(tzinfo=None)
        return method.__self__.fromtimestamp(timestamp, *arguments, **keywords)


@dataclass(frozen=True)
class _Replacement:
    """A callable object that, like a built-in, does not bind when it is a class attribute."""

    real: Callable[..., Any]
    virtual: Callable[..., Any]
    is_active: Callable[[], bool]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        function = self.virtual if self.is_active() else self.real
        return function(*arguments, **keywords)


class _ProxyMetaclass(type):
    """The metaclass of a subclass whose `isinstance` test accepts instances of its base.

    A subclass is needed because the methods of `datetime` cannot be reassigned.
    """

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.__bases__[0])


def _substitute_functions(value: Any, replacements: dict[Any, Any]) -> Any:
    if type(value) is tuple:  # A function's defaults are a tuple.
        items = tuple(_substitute_functions(item, replacements) for item in value)
        return value if all(map(operator.is_, items, value)) else items
    if type(value) is functools.partial:
        function = _substitute_functions(value.func, replacements)
        if function is not value.func:
            return functools.partial(function, *value.args, **value.keywords)
    is_candidate = type(value) in (types.BuiltinFunctionType, type)
    return replacements.get(value, value) if is_candidate else value
