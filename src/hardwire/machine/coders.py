"""Coders, which quantize input values to integer codes, and decoders, which map codes to outputs.

This module only declares their parameters. runtime/interpreter.py implements the arithmetic, and
encoding.py applies that of the coders to arrays.
"""

import itertools
import math
import struct

import msgspec

from hardwire.errors import InputError
from hardwire.machine.base import (
    CODE_LIMIT,
    SUM_LIMIT,
    WIDE_CODE_LIMIT,
    MachineNode,
    require_integer,
)

FLOAT32_MAX = 3.4028234663852886e38
MAX_EXACT_FLOAT32_INTEGER = 2**24
"""A float32 represents every integer up to this magnitude exactly."""


def round_to_float32(value: float) -> float:
    """Return the float32 nearest to `value`. Raise InputError if it is not finite."""
    if not abs(value) <= FLOAT32_MAX:
        raise InputError(f"{value!r} is not a finite 32-bit float")
    return float(struct.unpack("f", struct.pack("f", value))[0])


class Linear(MachineNode, frozen=True, tag="linear"):
    """A uniform quantizer: `code = floor(float32(x) * 2**k) - zero`, valid from `low` to `high`.

    The coder is wide if a valid code exceeds int16. It then reads `x` in double precision. With
    `modulus`, it is wide and its code is `floor(x * 2**k) mod modulus`, for a free-running counter.
    """

    k: int
    zero: int = 0
    low: int = -CODE_LIMIT
    high: int = CODE_LIMIT
    modulus: int | None = None

    def _validate_fields(self) -> None:
        require_integer("a coder's k", self.k, -100, 100)
        require_integer("a coder's zero", self.zero, -SUM_LIMIT, SUM_LIMIT)
        require_integer("a coder's low", self.low, -WIDE_CODE_LIMIT, WIDE_CODE_LIMIT)
        require_integer("a coder's high", self.high, self.low, WIDE_CODE_LIMIT)
        if self.modulus is not None:
            require_integer("a coder's modulus", self.modulus, CODE_LIMIT + 2, WIDE_CODE_LIMIT)
            if (self.zero, self.low, self.high) != (0, 0, self.modulus - 1):
                raise InputError(
                    f"a coder with modulus={self.modulus} must have zero=0, low=0 and "
                    f"high={self.modulus - 1}, not {self.zero}, {self.low} and {self.high}"
                )

    @property
    def is_wide(self) -> bool:
        return max(-self.low, self.high) > CODE_LIMIT

    @property
    def code_limit(self) -> int:
        """The magnitude at which the code of a reading outside the valid range saturates."""
        return WIDE_CODE_LIMIT if self.is_wide else CODE_LIMIT

    @property
    def scale(self) -> float:
        """The quantization step, in the input's units."""
        return math.ldexp(1.0, -self.k)


class Cuts(MachineNode, frozen=True, tag="cuts"):
    """A nonuniform quantizer: the code is the number of `points` at or below `float32(x)`.

    If `valid_range` is set, a reading outside it is coded as missing.
    """

    points: tuple[float, ...]
    valid_range: tuple[float, float] | None = None

    def _validate_fields(self) -> None:
        if self.valid_range is not None:
            low, high = map(round_to_float32, self.valid_range)
            if low > high:
                raise InputError(
                    f"Cuts(valid_range=...) must have low <= high, not {low:g} and {high:g}"
                )
            msgspec.structs.force_setattr(self, "valid_range", (low, high))
        msgspec.structs.force_setattr(self, "points", tuple(map(round_to_float32, self.points)))
        require_integer("the number of cut points", len(self.points), 0, CODE_LIMIT - 1)
        for previous, point in itertools.pairwise(self.points):
            if previous >= point:
                raise InputError(
                    "cut points must be strictly increasing as 32-bit floats, but "
                    f"{point!r} follows {previous!r}"
                )

    @property
    def count(self) -> int:
        return len(self.points) + 1


class Symbols(MachineNode, frozen=True, tag="symbols"):
    """A discrete value with named symbols: the code is the symbol's index in `names`."""

    names: tuple[str, ...]

    def _validate_fields(self) -> None:
        require_integer("the number of symbols", len(self.names), 1, CODE_LIMIT)
        if len({name for name in self.names if isinstance(name, str)}) < len(self.names):
            raise InputError("symbols must be distinct strings")

    @property
    def count(self) -> int:
        return len(self.names)

    @property
    def start(self) -> int:
        """The flat value of the first symbol, as in `Integers.start`. It is not serialized."""
        return 0


class Integers(MachineNode, frozen=True, tag="integers"):
    """`count` consecutive integers, as in a Gymnasium Discrete space: `code = x - start`."""

    count: int
    start: int = 0

    def _validate_fields(self) -> None:
        require_integer("the number of symbols", self.count, 1, CODE_LIMIT)
        require_integer(
            "the first symbol",
            self.start,
            -MAX_EXACT_FLOAT32_INTEGER,
            MAX_EXACT_FLOAT32_INTEGER - self.count,
        )


class Scaled(MachineNode, frozen=True, tag="scaled"):
    """A continuous output: `value = clamp(float32(code + zero) * scale, low, high)`, in float32."""

    scale: float
    low: float
    high: float
    zero: int = 0

    def _validate_fields(self) -> None:
        for field in ("scale", "low", "high"):
            msgspec.structs.force_setattr(self, field, round_to_float32(getattr(self, field)))
        require_integer("a decoder's zero", self.zero, -SUM_LIMIT, SUM_LIMIT)
        if self.scale <= 0 or self.low > self.high:
            raise InputError(
                "a decoder must have scale > 0 and low <= high as 32-bit floats, not "
                f"scale={self.scale:g}, low={self.low:g}, high={self.high:g}"
            )


type Coder = Linear | Cuts | Symbols | Integers
type Decoder = Scaled | Symbols | Integers
