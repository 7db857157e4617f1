"""Selection of each output's safe value: the user's value, or else the de-energized state."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hardwire.errors import InputError
from hardwire.machine import Machine, Symbols
from hardwire.names import NameIndex, normalize_name
from hardwire.ports.option_values import MAX_LISTED_SYMBOLS, parse_by_name, parse_port_value
from hardwire.ports.port import Port, decode_output

_DE_ENERGIZED_SYMBOLS = (
    {"off", "false", "0", "0%", "de-energized", "deenergized", "aus", "arrêt", "apagado"},
    {
        "standby", "stand-by", "stop", "stopped", "idle", "inactive", "disabled", "closed", "close",
        "none", "no", "noop", "no-op", "coast", "rest",
    },
)  # fmt: skip
"""Sets of lower-case symbols, in order of precedence."""


def find_de_energized(symbols: Sequence[str]) -> str | None:
    """Return the symbol that names a de-energized state, or None if it is absent or ambiguous."""
    normalized_symbols = [normalize_name(symbol) for symbol in symbols]
    if sorted(normalized_symbols) == ["high", "low"]:  # These are the levels of a digital pin.
        return symbols[normalized_symbols.index("low")]
    for candidates in _DE_ENERGIZED_SYMBOLS:
        indices = [i for i, symbol in enumerate(normalized_symbols) if symbol in candidates]
        if indices:
            return symbols[indices[0]] if len(indices) == 1 else None
    return None


def apply_safe_values(
    outputs: Sequence[Port], option_value: Any, *, is_log: bool = False, location: str = "`safe`"
) -> tuple[Port, ...]:
    """Return `outputs` with safe values from `option_value`, the value of the option `safe`.

    A port without an entry keeps its safe value, or else gets its de-energized state if it has
    one. A log covers only part of an output's range, so with `is_log` the safe value may lie
    outside the logged values. An error message about a value starts with `location`.
    """
    values = parse_by_name("safe", option_value, outputs, "output")
    ports = []
    for port in outputs:
        safe_value = port.safe
        if port.name in values:
            safe_value = _parse_safe_value(location, port, values[port.name], is_log)
        elif safe_value is None and isinstance(port.discrete_values, Symbols):
            safe_value = find_de_energized(port.discrete_values.names)
        elif safe_value is None and is_log:
            safe_value = 0.0
        ports.append(replace(port, safe=safe_value))
    return tuple(ports)


def copy_safe_values(outputs: Sequence[Port], machine: Machine) -> tuple[Port, ...]:
    """Return `outputs` with the safe values of `machine`, whose outputs are in the same order."""
    ports = []
    for port, output_spec in zip(outputs, machine.outputs, strict=True):
        value = decode_output(output_spec, output_spec.safe)
        if isinstance(port.discrete_values, Symbols):
            ports.append(replace(port, safe=port.discrete_values.names[int(value)]))
        else:
            ports.append(replace(port, safe=value))
    return tuple(ports)


def require_safe_values(outputs: Sequence[Port]) -> None:
    """Raise InputError if an output with named symbols has no safe value."""
    for port in outputs:
        if isinstance(port.discrete_values, Symbols) and port.safe is None:
            symbols = ", ".join(
                f'"{symbol}"' for symbol in port.discrete_values.names[:MAX_LISTED_SYMBOLS]
            )
            raise InputError(
                f'output "{port.name}" has no safe value: its symbols ({symbols}) do not name '
                f"exactly one de-energized state. Set `safe={{{port.name!r}: SYMBOL}}`: the value "
                "that it is to take when a sensor fails."
            )


def _parse_safe_value(location: str, port: Port, value: Any, is_log: bool) -> float | str:
    if not isinstance(port.discrete_values, Symbols):
        number = parse_port_value(location, port, value)
        if port.integer and not is_log and not number.is_integer():
            raise InputError(f'{location}: "{port.name}" takes an integer, not "{value}".')
        return number
    symbol = str(value).strip()
    # A symbol that the log lacks is probably a typing error, unless it is a de-energized state.
    if (
        is_log
        and not NameIndex(port.discrete_values.names).find_indices(symbol)
        and find_de_energized([symbol])
    ):
        return symbol
    return port.discrete_values.names[int(parse_port_value(location, port, symbol))]
