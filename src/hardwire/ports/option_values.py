"""Parsing of option values: NAME=VALUE lists, quantities with units, and durations.

The parameter `option` is the Python keyword of an option, such as "valid_range".
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from hardwire.errors import InputError, suggest_names
from hardwire.machine import Input, Linear, Symbols
from hardwire.machine.runtime.marshalling import make_value_converter
from hardwire.names import NameIndex
from hardwire.ports.input_quantization import MAX_MAGNITUDE
from hardwire.ports.port import Port
from hardwire.units import parse_time_unit

UNIT_SECONDS = {
    unit: seconds
    for unit in ("us", "µs", "ms", "s", "sec", "min", "h")
    if (seconds := parse_time_unit(unit))
}
"""The seconds in each time unit that an option accepts."""
MAX_LISTED_SYMBOLS = 12
_QUANTITY = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(\S*)\s*")
_MAX_STEPS = {"delay": 10_000, "dwell": 10**9, "stuck_after": 10**9}
_STEP_ROUNDING_TOLERANCE = 1e-9
"""Keeps floating-point error from rounding a whole number of steps up."""


def parse_by_name(
    option: str,
    option_value: Any,
    ports: Sequence[Port],
    port_kind: str,
    default_names: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Return the value that `option_value` assigns to each of `ports`, by port name.

    `option_value` is a mapping, a "NAME=VALUE" string, a bare value, or a list of strings and bare
    values. A bare value applies to `default_names`, or to all ports if that is None, and a named
    value overrides it. `port_kind` describes the ports in the error message.
    """
    port_names = [port.name for port in ports]
    if default_names is None:
        default_names = port_names
    values: dict[str, Any] = {}
    for name, value in sorted(_list_named_values(option_value), key=lambda item: bool(item[0])):
        matches = [port_names[index] for index in NameIndex(port_names).find_indices(name)]
        if not port_names or (name and len(matches) != 1):
            ending = f' "{name}".{suggest_names(name, port_names)}' if name else "."
            raise InputError(f"`{option}`: there is no {port_kind}{ending}")
        values |= dict.fromkeys(matches if name else default_names, value)
    return values


def convert_to_number(value: Any) -> float:
    """Return `value` as a float, or NaN if it is a bool or is not a number."""
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except ValueError, TypeError, OverflowError:
        return math.nan


def _list_named_values(option_value: Any) -> list[tuple[str, Any]]:
    """Return the (name, value) pairs of `option_value`. A bare value has the name ""."""
    if option_value is None:
        return []
    if isinstance(option_value, Mapping):
        return [(str(name), value) for name, value in option_value.items()]
    pairs = []
    for item in option_value if isinstance(option_value, list) else [option_value]:
        if isinstance(item, str):
            name, _, value = item.rpartition("=")
            pairs.append((name.strip(), value))
        else:
            pairs.append(("", item))
    return pairs


def parse_quantity(option: str, text: Any, units: Sequence[str], example: str) -> tuple[float, str]:
    """Return the non-negative number in `text` and its unit, which must be one of `units`."""
    match = _QUANTITY.fullmatch(str(text).lower())
    if not match or match[2] not in units or math.isinf(float(match[1])):
        raise InputError(f'`{option}` takes something like {example}, not "{text}".')
    return float(match[1]), match[2]


def count_steps_per_unit(option: str, unit: str, period: float | None) -> float:
    """Return the number of steps of `period` seconds in one time `unit`."""
    if not period:
        raise InputError(f"`{option}`: the source has no period, so count in steps, not {unit}.")
    return UNIT_SECONDS[unit] / period


def parse_durations(option: str, option_value: Any, period: float | None) -> tuple[int, int]:
    """Return two step counts from a pair of durations, or from one duration that is used twice.

    A duration with a time unit is rounded up to whole steps.
    """
    if isinstance(option_value, tuple | list):
        durations = list(option_value)
    else:
        durations = str(option_value).split(":", 1)
    quantities = [
        parse_quantity(option, duration, ("", *UNIT_SECONDS), "2 (steps), 1.5s, 10min or 2h")
        for duration in durations
    ]
    last_unit = quantities[-1][1] if quantities else ""
    has_fractional_steps = not last_unit and any(number % 1 for number, _ in quantities)
    if len(quantities) not in (1, 2) or has_fractional_steps:
        raise InputError(
            f"`{option}` takes one or two whole numbers of steps, or times such as 1.5s."
        )
    step_counts = []
    for number, unit in quantities:
        unit = unit or last_unit  # In "0:20ms", the unit applies to both numbers.
        steps_per_unit = count_steps_per_unit(option, unit, period) if unit else 1
        step_counts.append(math.ceil(number * steps_per_unit - _STEP_ROUNDING_TOLERANCE))
    if max(step_counts) > _MAX_STEPS[option]:
        raise InputError(f"`{option}` is longer than the limit of {_MAX_STEPS[option]:,} steps.")
    return step_counts[0], step_counts[-1]


def parse_port_value(location: str, port: Port, value: Any, alternatives: str = "") -> float:
    """Return `value` as a number that is valid for `port`. A symbol is returned as its index.

    The error message starts with `location`, and lists `alternatives` before the valid values.
    """
    domain = port.discrete_values
    try:
        number = make_value_converter(Input(port.name, domain or Linear(0)))(value)
    except ValueError, TypeError, OverflowError:
        number = math.nan
    if isinstance(domain, Symbols):
        is_valid = not math.isnan(number)
        expected = f"one of {', '.join(domain.names[:MAX_LISTED_SYMBOLS])}"
    elif domain:
        max_value = domain.start + domain.count - 1
        is_valid = domain.start <= number <= max_value and number.is_integer()
        expected = f"an integer from {domain.start} to {max_value}"
    else:
        is_valid = max(port.low, -MAX_MAGNITUDE) <= number <= min(port.high, MAX_MAGNITUDE)
        is_bounded = math.isfinite(port.low) or math.isfinite(port.high)
        expected = f"a number from {port.low:g} to {port.high:g}" if is_bounded else "a number"
    if not is_valid:
        raise InputError(
            f'{location}: "{port.name}" takes {alternatives}{expected}, not "{value}".'
        )
    return number
