"""The option `setpoint`, which overrides the inferred pairing of measurements and set points."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hardwire.errors import InputError, suggest_names
from hardwire.names import NameIndex
from hardwire.ports.option_values import convert_to_number, parse_by_name
from hardwire.ports.port import Port


def apply_setpoints(inputs: Sequence[Port], option_value: Any) -> tuple[Port, ...]:
    """Return `inputs` with the set points that `option_value`, the value of `setpoint`, assigns."""
    # A set point without a measurement's name is stored under "".
    values = parse_by_name("setpoint", option_value, inputs, "input", [""])
    if "" in values:
        raise InputError(
            "`setpoint` takes MEASUREMENT=INPUT or MEASUREMENT=NUMBER, as in "
            "`setpoint={'level': 'target'}`."
        )
    ports = tuple(
        replace(port, setpoint=_parse_setpoint(port, values[port.name], inputs))
        if port.name in values
        else port
        for port in inputs
    )
    for port in ports:
        if port.setpoint in values:
            raise InputError(
                f'`setpoint`: "{port.setpoint}" cannot be both a measurement and a set point.'
            )
    return ports


def _parse_setpoint(port: Port, value: Any, inputs: Sequence[Port]) -> str | float:
    """Return the name of the input that `value` refers to, or else `value` as a number."""
    names = [other.name for other in inputs]
    matches = NameIndex(names).find_indices(value.strip()) if isinstance(value, str) else []
    for used_port in (port, *(inputs[index] for index in matches)):
        if used_port.discrete_values:
            raise InputError(f'`setpoint`: "{used_port.name}" is discrete, so it has no error.')
    if len(matches) == 1:
        return names[matches[0]]
    number = convert_to_number(value)
    if not math.isfinite(number):
        raise InputError(
            f'`setpoint`: "{port.name}" needs an input or a finite number, not {value!r}.'
            f"{suggest_names(str(value), names)}"
        )
    return number
