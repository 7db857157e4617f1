"""Conversion of MAT-file variables to columns. `isolation` runs this in a subprocess."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import scipy.io
lazy import scipy.sparse

from hardwire.errors import InputError
from hardwire.names import NameIndex, normalize_name

_PERIOD_NAMES = ("ts", "dt")
_RATE_NAMES = ("fs",)


class MatlabVariables(NamedTuple):
    """The equal-length columns, the names of vectors of other lengths, and the sample period."""

    columns: dict[str, NDArray[Any]]
    skipped_names: list[str]
    period: float | None


def read_variables(
    source: str, data: bytes, expected_names: Sequence[str]
) -> Iterator[MatlabVariables]:
    """Yield the variables of the MAT-file in `data`, as a single item.

    The column length is that of the first vector found among `expected_names`. If none is found,
    it is the most frequent vector length.
    """
    stream = io.BytesIO(data)
    if scipy.io.matlab.matfile_version(stream)[0] > 1:
        raise InputError(
            f"{source}: MAT-file version 7.3 is not supported. In MATLAB, save it with -v7."
        )
    leaves = dict(_flatten_variable((), scipy.io.loadmat(stream, simplify_cells=True)))
    # A struct field is qualified with its path only if its name is not unique.
    name_counts = Counter(path[-1] for path in leaves)
    arrays = {
        path[-1] if name_counts[path[-1]] == 1 else ".".join(path): array
        for path, array in leaves.items()
    }
    vectors = {name: array for name, array in arrays.items() if array.size > 1}
    if not vectors:
        raise InputError(
            f"{source}: the file has no vectors or matrices. MATLAB objects, such as tables, "
            "timetables and time series, are not supported. Save their columns as vectors, or use "
            "writetable."
        )
    lengths = list(map(len, vectors.values()))
    name_index = NameIndex(list(vectors))
    matches = [index for name in expected_names for index in name_index.find_indices(name)]
    length = lengths[matches[0]] if matches else Counter(lengths).most_common(1)[0][0]
    columns = {name: array for name, array in vectors.items() if len(array) == length}
    skipped_names = [name for name in vectors if name not in columns]
    yield MatlabVariables(columns, skipped_names, _find_period(arrays))


def _flatten_variable(
    path: tuple[str, ...], value: Any
) -> Iterator[tuple[tuple[str, ...], NDArray[Any]]]:
    """Yield the path and the array of each scalar, vector and matrix column in `value`."""
    if isinstance(value, Mapping):
        for name, field in value.items():
            if not name.startswith("__"):
                yield from _flatten_variable((*path, name), field)
    elif isinstance(value, list) and all(map(_is_record, value)) and value:
        yield from _flatten_variable(
            path, {name: np.array([row[name] for row in value]) for name in value[0]}
        )
    elif isinstance(value, list):  # A struct array.
        for index, element in enumerate(value, 1):
            yield from _flatten_variable((*path[:-1], f"{path[-1]}_{index}"), element)
    elif not scipy.sparse.issparse(value):
        array = np.asarray(value)
        if array.dtype == object and all(isinstance(cell, str) for cell in array.flat):
            array = array.astype(str)
        if array.dtype.kind not in "biufU" or array.ndim > 2:
            return
        if array.ndim < 2:
            yield path, array
            return
        # Samples run along the longer axis.
        for index, column in enumerate(array.T if len(array) >= array.shape[1] else array, 1):
            yield (*path[:-1], f"{path[-1]}_{index}"), column


def _is_record(value: Any) -> bool:
    """Return whether `value` is a struct of scalars, which is one row of a struct array."""
    return isinstance(value, Mapping) and all(map(np.isscalar, value.values()))


def _find_period(arrays: Mapping[str, NDArray[Any]]) -> float | None:
    """Return the sample period in seconds from a positive scalar named Ts, dt or Fs, if any."""
    for name, array in arrays.items():
        if array.size == 1 and array.dtype.kind in "iuf" and 0 < array.item() < np.inf:
            if normalize_name(name) in _PERIOD_NAMES:
                return float(array.item())
            if normalize_name(name) in _RATE_NAMES:
                return 1 / float(array.item())
    return None
