"""Layouts, which map a simulator's observations and actions to flat inputs and outputs."""

import math
from typing import Literal

from hardwire.errors import InputError
from hardwire.machine.base import CODE_LIMIT, MachineNode, require_integer

type Dtype = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64",
]  # fmt: skip


class Scalar(MachineNode, frozen=True, tag="scalar"):
    """A single value, as in a Gymnasium Discrete space."""

    @property
    def size(self) -> int:
        return 1


class Array(MachineNode, frozen=True, tag="array"):
    """A NumPy array, flattened in row-major order."""

    shape: tuple[int, ...]
    dtype: Dtype

    def _validate_fields(self) -> None:
        require_integer("an array's number of axes", len(self.shape), 0, 16)
        for length in self.shape:
            require_integer("an array's length", length, 0, CODE_LIMIT)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Group(MachineNode, frozen=True, tag="group"):
    """A tuple of layouts, or a dict of layouts if `keys` is set."""

    items: tuple[Layout, ...]
    keys: tuple[str | int, ...] | None = None

    def _validate_fields(self) -> None:
        if self.keys is not None and len(self.keys) != len(self.items):
            raise InputError(
                f"a group must have one key per item, but has {len(self.keys)} keys for "
                f"{len(self.items)} items"
            )

    @property
    def size(self) -> int:
        return sum(item.size for item in self.items)


type Layout = Scalar | Array | Group
