"""The machine in the Record sketch, which applies guards and limits to excitation signals."""

from typing import NamedTuple

from hardwire.export.c.syntax import format_float
from hardwire.machine import Assign, Link, Machine, Output, Scaled, State
from hardwire.machine.passes.bumpless_transfer import make_output_readback
from hardwire.machine.passes.simplify import simplify_machine
from hardwire.names import make_unique_name

_CONTINUOUS_LEVEL_COUNT = 5


class ExcitationLevels(NamedTuple):
    """`level_count` evenly spaced values from `low` to `high`. The values are C float literals."""

    low: str
    high: str
    safe: str
    level_count: int


def build_recorder_machine(machine: Machine) -> Machine:
    """Return a machine that has an additional input for each output of `machine`.

    It copies each such input to its output, subject to the guards and output limits of `machine`.
    """
    used_names = set(machine.names)
    excitation_inputs = []
    assignments = []
    for output_spec in machine.outputs:
        input_name = make_unique_name(f"{output_spec.name}_test", used_names)
        input_spec, value = make_output_readback(output_spec, input_name)
        excitation_inputs.append(input_spec)
        assignments.append(Assign(output_spec.name, value))
    recorder = machine.freeze().replace(
        inputs=(*machine.inputs, *excitation_inputs),
        states=(State("record", (Link(do=tuple(assignments), to="record"),)),),
        observation=None,
        origin=None,
    )
    return simplify_machine(recorder)


def choose_excitation_levels(output_spec: Output) -> ExcitationLevels:
    """Return the default excitation of `output_spec`.

    A continuous output ranges from its safe value halfway to each limit. A discrete output takes
    all of its values.
    """
    decoder = output_spec.decoder
    if isinstance(decoder, Scaled):
        safe = min(
            max((output_spec.safe + decoder.zero) * decoder.scale, decoder.low), decoder.high
        )
        low, high = (safe + decoder.low) / 2, (safe + decoder.high) / 2
        level_count = _CONTINUOUS_LEVEL_COUNT
    else:
        first_value = decoder.start
        level_count = decoder.count
        low, high = first_value, first_value + level_count - 1
        safe = first_value + output_spec.safe
    return ExcitationLevels(
        low=format_float(float(low)),
        high=format_float(float(high)),
        safe=format_float(float(safe)),
        level_count=level_count,
    )
