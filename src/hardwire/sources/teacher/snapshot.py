"""A snapshot of the mutable state that a callable can reach, which can be restored in place.

A deep copy is insufficient: it does not copy functions' closures and globals, and it fails on open
files.
"""

import collections
import functools
import random
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from hardwire.rollout.python_loop import is_library
from hardwire.sources.references import (
    ATOMIC_TYPES,
    is_stdlib_class,
    is_user_class,
    is_user_instance,
    iterate_assigned_cells,
    iterate_code_objects,
    traverse_objects,
)

_MAX_LENGTH = 100_000
"""A longer container or array is assumed to be constant."""
_PLAIN_DATA_TYPES = (*ATOMIC_TYPES, np.ndarray, np.random.Generator, types.BuiltinFunctionType)


@dataclass(frozen=True)
class Binding:
    """A variable or attribute: its saved value, and a function that assigns to it."""

    value: Any
    assign: Callable[[Any], None]


class StateSnapshot:
    """The state that is reachable from `root`.

    The traversal follows attributes, containers, closures, defaults and the globals that user code
    references. It skips environments, and objects of the standard library such as loggers and
    files. For an object of another library it saves only numbers and arrays, since other attributes
    may own resources.
    """

    def __init__(self, root: Any) -> None:
        self.bindings: list[Binding] = []
        self._content_restorers: list[Callable[[], None]] = []
        self._generator_restorers: list[Callable[[], None]] = []
        traverse_objects([root], self._save_item)

    def restore_state(self) -> None:
        """Restore everything but random generators, which would repeat samples in each episode."""
        for restore in self._content_restorers:
            restore()
        for binding in self.bindings:
            binding.assign(binding.value)

    def restore_generators(self) -> None:
        for restore in self._generator_restorers:
            restore()

    def _save_item(self, item: Any) -> Iterable[Any]:
        """Save the state of `item` itself, and return the objects that it references."""
        match item:
            case np.random.Generator():
                restore = functools.partial(setattr, item.bit_generator, "state")
                self._save_generator(restore, item.bit_generator.state)
            case np.random.RandomState():
                self._save_generator(item.set_state, item.get_state(legacy=False))
            case random.Random() if not isinstance(item, random.SystemRandom):
                self._save_generator(item.setstate, item.getstate())
            case np.ndarray():
                if item.flags.writeable and item.size <= _MAX_LENGTH:
                    self._content_restorers.append(functools.partial(np.copyto, item, item.copy()))
            case dict() | list() | set() | collections.deque():
                return self._save_container(item) if len(item) <= _MAX_LENGTH else ()
            case types.FunctionType():
                return self._save_bindings(_list_function_bindings(item))
            case type():
                if is_user_class(item):
                    return [*item.__bases__, *self._save_bindings(_list_class_bindings(item))]
            case gymnasium.Env():
                pass
            case _ if is_user_instance(item):
                slots = self._save_bindings(_list_slot_bindings(item))
                return [type(item), getattr(item, "__dict__", None), *slots]
            case _ if not is_stdlib_class(type(item)):
                attributes = getattr(item, "__dict__", {})
                bindings = (
                    *_list_slot_bindings(item),
                    *_list_item_bindings(attributes, attributes),
                )
                return self._save_bindings(
                    binding for binding in bindings if isinstance(binding.value, _PLAIN_DATA_TYPES)
                )
        return ()

    def _save_generator(self, set_state: Callable[[Any], None], state: Any) -> None:
        self._generator_restorers.append(functools.partial(set_state, state))

    def _save_bindings(self, bindings: Iterable[Binding]) -> list[Any]:
        start = len(self.bindings)
        self.bindings += bindings
        return [binding.value for binding in self.bindings[start:]]

    def _save_container(self, container: Any) -> Iterable[Any]:
        if isinstance(container, dict):
            self._content_restorers.append(
                functools.partial(_remove_other_keys, container, set(container))
            )
            return self._save_bindings(_list_item_bindings(container, container))
        items = list(container)
        self._content_restorers.append(functools.partial(_replace_items, container, items))
        return items


def list_global_bindings(namespace: dict[str, Any], names: Iterable[str]) -> list[Binding]:
    """Return a binding for each of `names` that `namespace` defines, except dunder names."""
    defined_names = [name for name in names if name in namespace and not name.startswith("__")]
    return _list_item_bindings(namespace, defined_names)


def _list_item_bindings(mapping: dict[Any, Any], keys: Iterable[Any]) -> list[Binding]:
    return [Binding(mapping[key], functools.partial(mapping.__setitem__, key)) for key in keys]


def _list_slot_bindings(instance: Any) -> list[Binding]:
    return [
        Binding(getattr(instance, name), functools.partial(slot.__set__, instance))
        for cls in type(instance).__mro__
        if "__slots__" in vars(cls)
        for name, slot in vars(cls).items()
        if isinstance(slot, types.MemberDescriptorType) and hasattr(instance, name)
    ]


def _bind_attribute(owner: Any, name: str, value: Any) -> Binding:
    return Binding(value, functools.partial(setattr, owner, name))


def _list_function_bindings(function: types.FunctionType) -> Iterator[Binding]:
    for cell in iterate_assigned_cells(function):
        yield _bind_attribute(cell, "cell_contents", cell.cell_contents)
    for name in ("__defaults__", "__kwdefaults__", "__dict__"):
        yield _bind_attribute(function, name, getattr(function, name))
    if is_library(function.__code__.co_filename):
        return
    names = {name for code in iterate_code_objects(function.__code__) for name in code.co_names}
    for binding in list_global_bindings(function.__globals__, names):
        yield binding
        if isinstance(binding.value, types.ModuleType):
            namespace = vars(binding.value)
            file_name = namespace.get("__file__")
            if file_name and not is_library(file_name):
                yield from list_global_bindings(namespace, names)


def _list_class_bindings(cls: type) -> Iterator[Binding]:
    for name, value in vars(cls).items():
        is_reserved = name.startswith("_") and name.endswith("_")
        if isinstance(value, types.FunctionType) or not is_reserved:
            yield Binding(value, functools.partial(_set_class_attribute, cls, name))


def _set_class_attribute(cls: type, name: str, value: Any) -> None:
    if vars(cls).get(name) is not value:  # An Enum rejects every assignment to a member.
        setattr(cls, name, value)


def _remove_other_keys(mapping: dict[Any, Any], keys: set[Any]) -> None:
    for key in mapping.keys() - keys:
        del mapping[key]


def _replace_items(container: Any, items: list[Any]) -> None:
    container.clear()
    add_items = container.update if isinstance(container, set) else container.extend
    add_items(items)
