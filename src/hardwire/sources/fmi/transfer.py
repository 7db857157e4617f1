"""Transfer of variables between an FMU instance and a row of floats."""

import collections
import ctypes
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from hardwire._typing import Floats
from hardwire.sources.fmi.variables import DTYPES, Variable

type RowLayout = Mapping[int, Variable]
"""A mapping from an index in a row to the variable that is stored there."""


class _Call(NamedTuple):
    """One call of an FMI getter or setter.

    Each item of `index_pairs` is an index in `buffer` and the corresponding index in the row.
    `buffer` is a memory view, which is several times as fast as NumPy for a few numbers.
    """

    function: Callable[[], int]
    buffer: Any
    index_pairs: list[tuple[int, int]]
    convert: Callable[[float], float]


def build_getter(instance: Any, version: int, row: Floats, layout: RowLayout) -> Callable[[], None]:
    """Return a function that copies the variables in `layout` from `instance` to `row`."""
    calls = list(_bind_calls(instance, version, "Get", layout))
    row_view: Any = row.data

    def get_values() -> None:
        for function, buffer, index_pairs, _ in calls:
            function()
            for buffer_index, row_index in index_pairs:
                row_view[row_index] = buffer[buffer_index]

    return get_values


def build_setter(instance: Any, version: int, row: Floats, layout: RowLayout) -> Callable[[], None]:
    """Return a function that copies the variables in `layout` from `row` to `instance`.

    An array is set as a whole, so its elements outside `layout` get their start values.
    """
    calls = list(_bind_calls(instance, version, "Set", layout))
    row_view: Any = row.data

    def set_values() -> None:
        for function, buffer, index_pairs, convert in calls:
            for buffer_index, row_index in index_pairs:
                buffer[buffer_index] = convert(row_view[row_index])
            function()

    return set_values


def _bind_calls(instance: Any, version: int, direction: str, layout: RowLayout) -> Iterator[_Call]:
    """Yield one call for each base type in `layout`. `direction` is "Get" or "Set"."""
    variables_by_type: dict[str, dict[int, Variable]] = collections.defaultdict(dict)
    for row_index, variable in layout.items():
        variables_by_type[variable.storage.base_type][row_index] = variable
    for base_type, variables in variables_by_type.items():
        storages = {
            variable.storage.value_reference: variable.storage for variable in variables.values()
        }
        values = np.zeros(
            sum(storage.size for storage in storages.values()), DTYPES[version][base_type]
        )
        offsets = {}
        offset = 0
        for reference, storage in storages.items():
            offsets[reference] = offset
            if direction == "Set" and storage.size > 1:
                values[offset : offset + storage.size] = storage.parse_start_values()
            offset += storage.size
        references = (ctypes.c_uint * len(storages))(*storages)
        arguments = [
            instance.component,
            references,
            len(references),
            np.ctypeslib.as_ctypes(values),
        ]
        if version == 3:
            arguments.append(len(values))
        yield _Call(
            functools.partial(getattr(instance, f"fmi{version}{direction}{base_type}"), *arguments),
            values.data,
            [
                (offsets[variable.storage.value_reference] + variable.index, row_index)
                for row_index, variable in variables.items()
            ],
            float if values.dtype.kind == "f" else round,
        )
