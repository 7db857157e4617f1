"""Inputs that wrap around, such as angles and free-running counters: the option `wrap`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hardwire.errors import InputError
from hardwire.machine import Input, Linear
from hardwire.machine.base import SUM_LIMIT
from hardwire.ports.input_quantization import MAX_MAGNITUDE
from hardwire.ports.option_values import convert_to_number, parse_by_name
from hardwire.ports.port import Port


def apply_wrap_periods(inputs: Sequence[Port], option_value: Any) -> tuple[Port, ...]:
    """Return `inputs` with the periods that `option_value`, the value of `wrap`, assigns."""
    # A period without an input name is stored under "".
    periods = parse_by_name("wrap", option_value, inputs, "input", [""])
    if "" in periods:
        raise InputError(
            "`wrap` takes NAME=PERIOD: name each input that wraps, as in `wrap={'heading': 360}`."
        )
    return tuple(
        replace(port, wrap=_parse_period(port, periods[port.name]))
        if port.name in periods
        else port
        for port in inputs
    )


def get_code_modulus(input_spec: Input, period: float) -> int:
    """Return the modulus, in codes of `input_spec`, of a difference that wraps every `period`.

    It is `period` to the nearest code, or a divisor of that if the coder is itself modular.
    """
    coder = input_spec.coder
    if not isinstance(coder, Linear):
        raise InputError(f'`wrap`: "{input_spec.name}" has no linear coder, so it cannot wrap.')
    modulus = math.gcd(round(period / coder.scale), coder.modulus or 0)
    if not 2 <= modulus <= SUM_LIMIT:
        raise InputError(
            f'`wrap`: the period {period:g} of "{input_spec.name}" must be from 2 to '
            f"{SUM_LIMIT:,} times its resolution, which is {coder.scale:g}."
        )
    return modulus


def _parse_period(port: Port, value: Any) -> float:
    if port.discrete_values:
        raise InputError(f'`wrap`: "{port.name}" is discrete. Only a measurement can wrap.')
    period = convert_to_number(value)
    if not 0 < period <= MAX_MAGNITUDE:
        raise InputError(
            f'`wrap`: "{port.name}" needs a positive, finite period in its own units, as in '
            f"`wrap={{{port.name!r}: 360}}`, not {value!r}."
        )
    return period
