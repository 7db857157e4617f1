"""Matching of a machine's inputs and outputs to a simulator's ports by name."""

import logging
import re
from collections.abc import Sequence
from typing import Any, Protocol

from hardwire.errors import InputError
from hardwire.machine import Cuts, Input, Integers, Linear, Machine, Scaled
from hardwire.machine.layout import Layout
from hardwire.names import NameIndex
from hardwire.ports.port import Port

_POSITIONAL_NAME = re.compile(r"(obs|action)\d*(_\d+)*|\d+(_\d+)*|observation\[\d+\]")
"""The names generated for unnamed components of a Gymnasium space and unnamed table columns."""
_DEFAULT_LABEL = re.compile(r"[uxy]\[\d+\]")
"""python-control's default signal labels. Two different labels denote different signals."""
_RELATIVE_PERIOD_TOLERANCE = 0.05
_RELATIVE_RANGE_TOLERANCE = 1e-6


class SimulatorInterface(Protocol):
    """The attributes of a simulator that determine whether a machine can control it."""

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    period: float | None
    observation: Layout | None
    action: Layout | None


def adapt_machine(
    machine: Machine, simulator: SimulatorInterface, allows_unread: bool = True
) -> Machine:
    """Return `machine` with its inputs and outputs in the order and layout of `simulator`.

    If `allows_unread`, the result ignores the inputs that only the simulator has. Raises
    InputError if the names or the value sets do not match.
    """
    if allows_unread:
        machine = _add_unread_inputs(machine, simulator.inputs)
    input_indices, output_indices = match_ports(machine, simulator)
    period_ratio = machine.period / simulator.period if machine.period and simulator.period else 1
    if abs(period_ratio - 1) > _RELATIVE_PERIOD_TOLERANCE:
        logging.getLogger("hardwire").warning(
            "%s has a period of %g s, but the machine was made for %g s. The machine takes one "
            "step for each simulator step.",
            simulator.name,
            simulator.period,
            machine.period,
        )
    return machine.replace(
        inputs=tuple(machine.inputs[i] for i in input_indices),
        outputs=tuple(machine.outputs[i] for i in output_indices),
        observation=simulator.observation,
        action=simulator.action,
    )


def _add_unread_inputs(machine: Machine, ports: Sequence[Port]) -> Machine:
    """Return `machine` with an additional, unread input for each of `ports` that it lacks.

    The machine is unchanged unless every input matches a port by a name that is not positional.
    """
    name_index = NameIndex([port.name for port in ports])
    input_names = [input_spec.name for input_spec in machine.inputs]
    matches = [name_index.find_indices(name) for name in input_names]
    has_positional_name = any(map(_POSITIONAL_NAME.fullmatch, input_names))
    if len(matches) >= len(ports) or not all(matches) or has_positional_name:
        return machine
    matched_indices = {index for indices in matches for index in indices}
    # These inputs have no fault policy, so a reading outside the coder's range is clamped.
    unread_inputs = (
        Input(port.name, port.discrete_values or Linear(0))
        for index, port in enumerate(ports)
        if index not in matched_indices
    )
    return machine.replace(inputs=(*machine.inputs, *unread_inputs), observation=None)


def match_ports(machine: Machine, simulator: SimulatorInterface) -> tuple[list[int], list[int]]:
    """Return the index in `machine` of each input of `simulator`, and of each output."""
    coders = {input_spec.name: input_spec.coder for input_spec in machine.inputs}
    decoders = {output_spec.name: output_spec.decoder for output_spec in machine.outputs}
    return (
        _match_direction(simulator.name, "input", simulator.inputs, coders),
        _match_direction(simulator.name, "output", simulator.outputs, decoders),
    )


def _match_direction(
    source_name: str, direction: str, ports: Sequence[Port], coders: dict[str, Any]
) -> list[int]:
    """Return the index in `coders` of each of `ports`. `direction` is "input" or "output"."""
    port_names = [port.name for port in ports]
    machine_names = list(coders)
    indices = _match_names(port_names, machine_names)
    if indices is None:
        raise InputError(
            f"{source_name} has the {direction}s ({', '.join(port_names)}), but the machine has "
            f"({', '.join(machine_names)}). They are matched by name: rename them in the source "
            "or in the machine's file."
        )
    for port, index in zip(ports, indices, strict=True):
        if not _has_compatible_values(port, coders[machine_names[index]]):
            raise InputError(
                f'{source_name}: the {direction} "{port.name}" takes other values than the '
                f'machine\'s "{machine_names[index]}".'
            )
    return indices


def _match_names(port_names: list[str], machine_names: list[str]) -> list[int] | None:
    """Return the index in `machine_names` of each of `port_names`, or None if not one-to-one."""
    if len(port_names) != len(machine_names):
        return None
    name_index = NameIndex(machine_names)
    indices = []
    for index, name in enumerate(port_names):
        matches = name_index.find_indices(name)
        if len(matches) == 1:
            indices.append(matches[0])
        elif _can_match_by_index(name, machine_names[index]):
            indices.append(index)
    return indices if len(set(indices)) == len(port_names) else None


def _can_match_by_index(port_name: str, machine_name: str) -> bool:
    """Return whether one name is generated, and so identifies only the position of its signal."""
    names = port_name, machine_name
    default_label_count = sum(bool(_DEFAULT_LABEL.fullmatch(name)) for name in names)
    return default_label_count == 1 or any(map(_POSITIONAL_NAME.fullmatch, names))


def _has_compatible_values(port: Port, coder: Any) -> bool:
    if port.discrete_values is None:
        if isinstance(coder, Scaled):
            tolerance = _RELATIVE_RANGE_TOLERANCE * (coder.high - coder.low)
            return port.low - tolerance <= coder.low and coder.high <= port.high + tolerance
        return isinstance(coder, Linear | Cuts)
    if isinstance(coder, Integers) and not isinstance(port.discrete_values, Integers):
        return coder == Integers(port.discrete_values.count)
    return bool(coder == port.discrete_values)
