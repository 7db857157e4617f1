"""Conversion of a Gymnasium space to named ports and the layout that packs their values."""

from typing import Any

import numpy as np
from gymnasium import spaces

from hardwire.errors import InputError
from hardwire.machine import Integers
from hardwire.machine.layout import Array, Group, Layout, Scalar
from hardwire.ports.port import Port

MAX_VALUES = 1024
_MIN_IMAGE_SIZE = 64
"""A three-dimensional uint8 array with at least this many values is treated as an image."""


def flatten_space(space: spaces.Space[Any], name: str) -> tuple[list[Port], Layout]:
    """Return the ports of `space`, in layout order, and its layout.

    Port names begin with `name`, except that the keys of a top-level Dict replace it.
    """
    ports, layout = _flatten_subspace(space, name, is_top_level=True)
    if len(ports) > MAX_VALUES:
        raise _create_size_error(len(ports))
    if not ports:
        raise InputError(
            f"{space} has no values, and a machine needs at least one input and one output. "
            "For a constant, use Discrete(1)."
        )
    return ports, layout


def _flatten_subspace(
    space: Any, name: str, is_top_level: bool = False
) -> tuple[list[Port], Layout]:
    if isinstance(space, spaces.Discrete):
        return [Port(name, discrete_values=Integers(int(space.n), int(space.start)))], Scalar()
    if isinstance(space, spaces.Dict):
        keys = tuple(map(_convert_key, space.spaces))
        items = zip(keys, space.values(), strict=True)
        subspaces = [
            _flatten_subspace(item, str(key) if is_top_level else f"{name}_{key}")
            for key, item in items
        ]
        return _combine_subspaces(subspaces, keys)
    prefix = name if is_top_level else f"{name}_"
    if isinstance(space, spaces.Tuple):
        return _combine_subspaces(
            [_flatten_subspace(item, f"{prefix}{i}") for i, item in enumerate(space)], None
        )
    if not isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        raise InputError(
            f"a {type(space).__name__} space is not supported. Wrap the environment to use Box, "
            "Discrete, MultiDiscrete or MultiBinary spaces, or a Tuple or Dict of them."
        )
    dtype: Any = np.dtype(space.dtype).name
    size = int(np.prod(space.shape))
    is_image = len(space.shape) == 3 and dtype == "uint8" and size >= _MIN_IMAGE_SIZE
    if size > MAX_VALUES or is_image:
        raise _create_size_error(size, space.shape)
    names = [name] if size == 1 else [f"{prefix}{i}" for i in range(size)]
    ports = [_make_element_port(space, i, name) for i, name in enumerate(names)]
    return ports, Array(tuple(map(int, space.shape)), dtype)


def _convert_key(key: Any) -> str | int:
    if not isinstance(key, str | int | np.integer):
        raise InputError(f"the Dict key {key!r} must be a string or an integer.")
    return key if isinstance(key, str) else int(key)


def _make_element_port(space: Any, index: int, name: str) -> Port:
    if isinstance(space, spaces.MultiDiscrete):
        return Port(
            name,
            discrete_values=Integers(int(space.nvec.flat[index]), int(space.start.flat[index])),
        )
    if isinstance(space, spaces.MultiBinary) or space.dtype == bool:
        return Port(name, discrete_values=Integers(2))
    low, high = float(space.low.flat[index]), float(space.high.flat[index])
    return Port(name, low, high, integer=space.dtype.kind in "iu")


def _combine_subspaces(
    subspaces: list[tuple[list[Port], Layout]], keys: tuple[str | int, ...] | None
) -> tuple[list[Port], Layout]:
    ports = [port for subspace_ports, _ in subspaces for port in subspace_ports]
    return ports, Group(tuple(layout for _, layout in subspaces), keys)


def _create_size_error(size: int, shape: tuple[int, ...] = ()) -> InputError:
    problem = f"shape {shape} looks like an image" if len(shape) > 1 else f"it has {size:,} values"
    return InputError(
        f"{problem}. hardwire supports up to {MAX_VALUES:,} values, and no images. Wrap the "
        "environment so that it returns a few measurements."
    )
