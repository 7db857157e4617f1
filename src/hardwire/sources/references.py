"""Traversal of the objects that a callable references, and detection of the user's code."""

import dis
import functools
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from hardwire.rollout.python_loop import is_library

ATOMIC_TYPES = (str, bytes, int, float, complex, np.generic, types.NoneType)
"""Immutable types that reference no other objects."""


def traverse_objects(roots: Iterable[Any], visit_object: Callable[[Any], Iterable[Any]]) -> None:
    """Visit each object that `roots` reach once, in breadth-first order, skipping atomic values.

    Tuples, bound methods and partial functions are followed here. Every other object is passed to
    `visit_object`, which returns the objects to follow from it.
    """
    queue = list(roots)  # It keeps each object alive, so that no id is reused.
    visited_ids = set()
    for value in queue:
        if id(value) in visited_ids:
            continue
        visited_ids.add(id(value))
        references: Iterable[Any]
        match value:
            case tuple():
                references = value
            case types.MethodType():
                references = value.__self__, value.__func__
            case functools.partial():
                references = value.func, value.args, value.keywords
            case _:
                references = visit_object(value)
        queue += (item for item in references if not isinstance(item, ATOMIC_TYPES))


def iterate_code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield `code`, then the code of its nested functions and classes, depth first."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from iterate_code_objects(constant)


def list_names(code: types.CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the global names and the attribute names that `code` and its inner functions read."""
    instructions = [
        instruction
        for nested_code in iterate_code_objects(code)
        for instruction in dis.get_instructions(nested_code)
    ]

    def select_names(opname: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item.argval for item in instructions if item.opname == opname))

    return select_names("LOAD_GLOBAL"), select_names("LOAD_ATTR")


def iterate_assigned_cells(function: types.FunctionType) -> Iterator[types.CellType]:
    """Yield the closure cells of `function`, except those whose variable is not assigned yet."""
    empty_cell = types.CellType()
    return (cell for cell in function.__closure__ or () if cell != empty_cell)


def is_user_function(function: types.FunctionType, roots: Iterable[Any]) -> bool:
    """Return whether `function` is part of the user's code whose entry points are `roots`.

    Installed code counts only if it is in hardwire or in the package of one of `roots`.
    """
    packages = {"hardwire", *map(get_package, roots)}
    return get_package(function) in packages or not is_library(function.__code__.co_filename)


def is_user_module(module: types.ModuleType) -> bool:
    file_name = getattr(module, "__file__", None)
    is_namespace_package = "__path__" in vars(module) and not file_name
    return is_namespace_package or not is_library(file_name or "<frozen>")


def is_user_class(cls: type) -> bool:
    """Return whether `cls` is defined in the user's code.

    A class from a notebook, or from a file that was run by its path, has no module with a file.
    """
    file_name = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return not is_library(file_name) if file_name else not is_stdlib_class(cls)


def is_user_instance(value: Any) -> bool:
    """Return whether the attributes of `value` are defined by the user's code."""
    return isinstance(value, types.SimpleNamespace) or is_user_class(type(value))


def is_stdlib_class(cls: type) -> bool:
    return get_package(cls) in sys.stdlib_module_names


def get_package(definition: Any) -> str:
    """Return the top-level package of the function or class `definition`."""
    return str(getattr(definition, "__module__", "")).partition(".")[0]
