"""Conversion of observations and actions to and from the interpreter's flat float64 rows."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from hardwire._typing import Floats
from hardwire.errors import InputError, suggest_names
from hardwire.machine.coders import Integers, Symbols
from hardwire.machine.layout import Array, Group, Layout, Scalar
from hardwire.machine.model import Input, Output
from hardwire.names import NameIndex, is_missing, normalize_name

Reader = Callable[[Any, Floats], None]
"""A function that flattens an observation into a row."""
Writer = Callable[[Floats], Any]
"""A function that builds an action from a row."""


def make_layout_reader(layout: Layout, start: int | None = None) -> Reader:
    """Return a reader of observations in `layout`, which fills the row from index `start`.

    If `start` is None, the layout covers the whole row. For an observation of the wrong shape, the
    reader raises a built-in exception.
    """
    row_slice = _get_row_slice(layout, start)
    start = start or 0
    if isinstance(layout, Scalar):

        def read_scalar(observation: Any, row: Floats) -> None:
            row[start] = observation

        return read_scalar

    if isinstance(layout, Array):
        shape = layout.shape
        is_flat = len(shape) == 1
        asarray = np.asarray  # Avoids an attribute lookup in every step.

        def read_array(observation: Any, row: Floats) -> None:
            array = asarray(observation)
            if array.shape != shape and not array.size == 1 == layout.size:
                raise ValueError(f"it has shape {array.shape}, not {shape}")
            row[row_slice] = array if is_flat else array.ravel()

        return read_array

    readers = []
    for key, item in zip(layout.keys or range(len(layout.items)), layout.items, strict=True):
        if item.size:
            readers.append((key, make_layout_reader(item, start)))
        start += item.size
    item_count = len(layout.items)

    def read_group(observation: Any, row: Floats) -> None:
        if layout.keys is None and len(observation) != item_count:
            raise ValueError(f"it has {len(observation)} items, not {item_count}")
        for key, reader in readers:
            reader(observation[key], row)

    return read_group


def _get_row_slice(layout: Layout, start: int | None) -> slice | EllipsisType:
    """Return the index of `layout` in a row. NumPy handles `...` in half the time of a slice."""
    return ... if start is None else slice(start, start + layout.size)


def make_layout_writer(layout: Layout, start: int | None = None) -> Writer:
    """Return a writer of actions in `layout`. `start` is as in `make_layout_reader`."""
    row_slice = _get_row_slice(layout, start)
    start = start or 0
    if isinstance(layout, Scalar):
        return lambda row: int(row.item(start))
    if isinstance(layout, Array):
        shape = layout.shape
        dtype = np.dtype(layout.dtype)
        if len(shape) == 1 and row_slice is ...:
            return operator.methodcaller("astype", dtype)
        return lambda row: row[row_slice].astype(dtype).reshape(shape)
    writers = []
    for item in layout.items:
        writers.append(make_layout_writer(item, start))
        start += item.size
    keys = layout.keys
    if keys is None:
        return lambda row: tuple(writer(row) for writer in writers)
    return lambda row: {key: writer(row) for key, writer in zip(keys, writers, strict=True)}


def make_named_reader(inputs: Sequence[Input], sparse: bool = False) -> Reader:
    """Return a reader of a mapping by name, a sequence in order or, for one input, a scalar.

    With `sparse`, an input that is absent from a mapping is missing, and not an error.
    """
    names = [input_spec.name for input_spec in inputs]
    converters = [make_value_converter(input_spec) for input_spec in inputs]

    def read_named(observation: Any, row: Floats) -> None:
        if hasattr(observation, "keys"):
            observation = (
                [*map(observation.get, names)] if sparse else _select_values(observation, names)
            )
        elif isinstance(observation, str) or not hasattr(observation, "__len__"):
            observation = (observation,)
        if len(observation) != len(names):
            raise ValueError(f"it has {len(observation)} values, not {len(names)}")
        for i, value in enumerate(observation):
            row[i] = converters[i](value)

    return read_named


def _select_values(observation: Mapping[str, Any], names: list[str]) -> list[Any]:
    for name in names:
        if name not in observation:
            hint = suggest_names(name, map(str, observation.keys()))
            raise InputError(f'it has no "{name}" (pass None for a missing reading).{hint}')
    return [observation[name] for name in names]


def make_value_converter(input_spec: Input) -> Callable[[Any], float]:
    """Return a function that converts a Python value or a table cell to a flat input value."""
    if not isinstance(input_spec.coder, Symbols):
        return _convert_number
    name_index = NameIndex(input_spec.coder.names)

    def convert_symbol(value: Any) -> float:
        indices = () if value is None else name_index.find_indices(str(value))
        return indices[0] if len(indices) == 1 else math.nan

    return convert_symbol


def _convert_number(value: Any) -> float:
    try:
        return math.nan if value is None else float(value)
    except TypeError, ValueError:
        text = normalize_name(str(value))
        if text in ("true", "false"):
            return float(text == "true")
        if is_missing(text):
            return math.nan
        raise


def make_named_writer(outputs: Sequence[Output]) -> Writer:
    """Return a writer whose action is a scalar for one output, and a tuple for several."""
    converters = [_make_output_converter(output) for output in outputs]
    if len(converters) == 1:
        convert_output = converters[0]
        return lambda row: convert_output(row.item())
    return lambda row: tuple(
        convert(value) for convert, value in zip(converters, row.tolist(), strict=True)
    )


def _make_output_converter(output: Output) -> Callable[[float], Any]:
    if isinstance(output.decoder, Symbols):
        names = output.decoder.names
        return lambda value: names[int(value)]
    return int if isinstance(output.decoder, Integers) else float


def read_rows(
    observations: Any, layout: Layout | None, read_observation: Reader, input_count: int
) -> tuple[Floats, bool]:
    """Return one row per observation, and whether `observations` is a batch.

    An observation of None becomes a row of NaN.
    """
    if isinstance(observations, np.ndarray) and observations.dtype.kind in "biuf":
        shape = () if isinstance(layout, Scalar) else getattr(layout, "shape", None)
        if shape is not None and shape in (observations.shape, observations.shape[1:]):
            rows = observations.astype(np.float64, order="C").reshape(-1, input_count)
            return rows, observations.shape != shape
    batch = None if observations is None else _split_batch(observations, layout)
    rows = np.full((1 if batch is None else len(batch), input_count), math.nan)
    for observation, row in zip([observations] if batch is None else batch, rows, strict=True):
        if observation is not None:
            read_observation(observation, row)
    return rows, batch is not None


def write_rows(rows: Floats, layout: Layout) -> Any:
    """Return `rows` as a batch of actions, as `gymnasium.vector.utils.batch_space` defines it."""
    if isinstance(layout, Scalar):
        return rows[:, 0].astype(int)
    if isinstance(layout, Array):
        return rows.astype(layout.dtype).reshape(len(rows), *layout.shape)
    batches = []
    start = 0
    for item in layout.items:
        batches.append(write_rows(rows[:, start : start + item.size], item))
        start += item.size
    return tuple(batches) if layout.keys is None else dict(zip(layout.keys, batches, strict=True))


def _split_batch(observation: Any, layout: Layout | None) -> list[Any] | None:
    """Split a vector environment's batch into observations. Return None if it is not a batch."""
    if isinstance(layout, Group):
        keys = layout.keys or range(len(layout.items))
        columns = {
            key: _split_batch(observation[key], item)
            for key, item in zip(keys, layout.items, strict=True)
            if item.size
        }
        if any(column is None for column in columns.values()):
            return None
        return [
            dict.fromkeys(keys) | dict(zip(columns, row, strict=True))
            for row in zip(*columns.values(), strict=True)
        ]
    if hasattr(observation, "keys"):
        return None
    if isinstance(layout, Array):
        axis_count = len(layout.shape)
    else:
        axis_count = 0 if isinstance(layout, Scalar) else 1
    return list(observation) if np.ndim(observation) > axis_count else None
