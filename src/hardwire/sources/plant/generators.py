"""Seeding of the random generators that a plant creates, in addition to the global ones."""

import contextlib
import random
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from hardwire.sources.references import (
    is_user_class,
    is_user_function,
    is_user_instance,
    is_user_module,
    iterate_assigned_cells,
    list_names,
    traverse_objects,
)

type Generator = np.random.BitGenerator | np.random.RandomState | random.Random

_GLOBAL_GENERATORS = (np.random.random.__self__, random.random.__self__)  # type: ignore[attr-defined]


class PlantGenerators:
    """The generators that `functions` reach through globals, closures, defaults and attributes."""

    def __init__(self, *functions: Any) -> None:
        self._generators = _find_generators(functions)

    def seed_generators(self, seed: int) -> None:
        """Seed each generator with a separate stream that depends only on `seed` and its index."""
        for index, generator in enumerate(self._generators):
            if isinstance(generator, random.Random):
                generator.seed(f"{seed} {index}")
            elif isinstance(generator, np.random.RandomState):
                generator.seed([seed, index])
            else:
                generator.state = type(generator)([seed, index]).state

    @contextlib.contextmanager
    def preserve_states(self) -> Iterator[None]:
        """Restore the state of each generator on exit."""
        with contextlib.ExitStack() as stack:
            for generator in self._generators:
                if isinstance(generator, random.Random):
                    stack.callback(generator.setstate, generator.getstate())
                elif isinstance(generator, np.random.RandomState):
                    stack.callback(generator.set_state, generator.get_state())
                else:
                    stack.callback(setattr, generator, "state", generator.state)
            yield


def _find_generators(roots: tuple[Any, ...]) -> list[Generator]:
    """Return the seedable, non-global generators, in an order that is equal in every process."""
    generators: list[Generator] = []

    def visit_object(value: Any) -> Iterable[Any]:
        if not isinstance(value, np.random.BitGenerator | np.random.RandomState | random.Random):
            return _list_references(value, roots)
        if value not in _GLOBAL_GENERATORS and not isinstance(value, random.SystemRandom):
            generators.append(value)
        return ()

    traverse_objects(roots, visit_object)
    return generators


def _list_references(value: Any, roots: tuple[Any, ...]) -> Iterable[Any]:
    match value:
        case np.random.Generator():
            return [value.bit_generator]
        case types.FunctionType():
            return _list_function_references(value) if is_user_function(value, roots) else ()
        case types.BuiltinMethodType():
            return [value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case list():
            return value
        case dict():
            return value.values()
        case types.ModuleType():
            return vars(value).values() if is_user_module(value) else ()
        case type():
            return [*vars(value).values(), *value.__bases__] if is_user_class(value) else ()
    if is_user_instance(value):
        return type(value), object.__getstate__(value)
    return ()


def _list_function_references(function: types.FunctionType) -> Iterator[Any]:
    global_names, _ = list_names(function.__code__)
    yield from (function.__globals__.get(name) for name in global_names)
    yield from (function.__defaults__, function.__kwdefaults__)
    yield from (cell.cell_contents for cell in iterate_assigned_cells(function))
