"""The base class of the machine's structs, and the numeric limits that every back end shares."""

import msgspec

from hardwire.errors import InputError

MISSING = -32768
"""The code of a missing reading."""

CODE_LIMIT = 32767
"""The maximum magnitude of every code other than MISSING and those of a wide input."""

WIDE_CODE_LIMIT = 2**29 - 1
"""The maximum magnitude of a wide input's code. The difference of two is within SUM_LIMIT."""

WIDE_MISSING = -(2**30)
"""Replaces MISSING in the exports of a machine with a wide input, for which -32768 can be valid."""

SUM_LIMIT = 2**30 - 1
"""The maximum magnitude of a product or partial sum. It fits MicroPython's small integers."""

MAX_DELAY = 1024
"""The maximum length of a delay line, in steps."""

SCALED_READING_LIMIT = 4e9
"""Scaled readings saturate here, outside every valid range, so that they convert to int64."""

MODULAR_READING_LIMIT = 2.0**53
"""A modular coder accepts scaled readings below this magnitude, where a double has every count."""

MISSING_INPUT_HOLD_STEPS = 2
"""The number of steps for which sums read the last valid code of a faulty input."""

HOLD_COUNTER_RESET = MISSING_INPUT_HOLD_STEPS + 1
"""An input's hold counter after a valid reading. Faults decrement it. At 0 the input times out."""


class MachineNode(
    msgspec.Struct,
    frozen=True,
    omit_defaults=True,
    repr_omit_defaults=True,
    forbid_unknown_fields=True,
):
    """An immutable struct that is validated when it is constructed or decoded from a file."""

    def __post_init__(self) -> None:
        for field in self.__struct_fields__:
            if isinstance(value := getattr(self, field), list):
                msgspec.structs.force_setattr(self, field, tuple(value))
        self._validate_fields()

    def _validate_fields(self) -> None:
        """Raise InputError if a field is invalid, without regard to the enclosing machine."""


def require_integer(description: str, value: object, low: int, high: int) -> None:
    """Raise InputError, naming `description`, unless `value` is an int from `low` to `high`."""
    if type(value) is not int or not low <= value <= high:
        raise InputError(f"{description} must be an int from {low} to {high}, not {value!r}")


def seed_shift_register(seed: int) -> int:
    """Return the initial value of the adaptive elements' xorshift register for `seed`.

    The value is never zero, which is a fixed point of xorshift.
    """
    return (seed * 2654435761 + 2463534242) % (2**32 - 1) + 1
