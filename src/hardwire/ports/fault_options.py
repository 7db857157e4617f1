"""Application of `valid_range`, `on_fault` and `stuck_after` to the input ports of any source."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hardwire.config.options import Options
from hardwire.errors import InputError
from hardwire.ports.input_quantization import MAX_MAGNITUDE, Interval
from hardwire.ports.option_values import parse_by_name, parse_durations, parse_port_value
from hardwire.ports.port import Port


def apply_fault_options(
    inputs: Sequence[Port], options: Options, period: float | None
) -> tuple[Port, ...]:
    """Return `inputs` updated with `valid_range`, `on_fault` and `stuck_after` from `options`."""
    measurements = [port for port in inputs if not port.discrete_values]
    ranges = parse_by_name("valid_range", options.valid_range, measurements, "measurement")
    policies = parse_by_name("on_fault", options.on_fault, inputs, "input")
    # A duration without an input name is stored under "".
    durations = parse_by_name("stuck_after", options.stuck_after, inputs, "input", [""])
    if "" in durations:
        raise InputError(
            "`stuck_after` takes NAME=TIME: name each input, because a set point is constant by "
            "design."
        )
    ports = []
    for port in inputs:
        if port.name in ranges:
            port = replace(port, valid_range=_parse_valid_range(port.name, ranges[port.name]))
        if port.name in policies:
            port = _apply_fault_policy(port, policies[port.name])
        if port.name in durations:
            step_count = _parse_stuck_steps(port.name, durations[port.name], period)
            port = replace(port, stuck_after=step_count)
        ports.append(port)
    return tuple(ports)


def _parse_valid_range(name: str, value: Any) -> Interval:
    try:
        low, high = map(float, value.split(":") if isinstance(value, str) else value)
    except ValueError, TypeError:
        low = high = math.nan
    if not -MAX_MAGNITUDE <= low < high <= MAX_MAGNITUDE:
        raise InputError(
            f'`valid_range`: "{name}" needs finite LOW:HIGH with LOW below HIGH, as in '
            f"`valid_range={{{name!r}: (-40, 150)}}`, not {value!r}."
        )
    return low, high


def _apply_fault_policy(port: Port, value: Any) -> Port:
    """Return `port` with the fault policy `value`: "safe", "hold" or a substitute reading."""
    keyword = str(value).strip().lower()
    if keyword in ("safe", "hold"):
        return replace(port, on_fault="hold" if keyword == "hold" else "safe")
    low, high = port.valid_range or (port.low, port.high)
    substitute = parse_port_value(
        "`on_fault`", replace(port, low=low, high=high), value, "safe, hold or "
    )
    return replace(port, on_fault=float(substitute))


def _parse_stuck_steps(name: str, value: Any, period: float | None) -> int:
    first_count, last_count = parse_durations("stuck_after", value, period)
    if first_count != last_count or first_count < 1:
        raise InputError(
            f'`stuck_after`: "{name}" needs one duration of at least one step, as in '
            f'`stuck_after={{{name!r}: "10min"}}`, not {value!r}.'
        )
    return first_count
