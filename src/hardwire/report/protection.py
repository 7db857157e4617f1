"""The warning for a machine without fault policies, such as one loaded from a format 1 file."""

from hardwire.machine.coders import Linear, Symbols
from hardwire.machine.model import Machine


def describe_missing_protection(machine: Machine) -> str | None:
    """Return a warning that states which fault protection `machine` lacks, and how to add it.

    Return None if the machine has fault policies or needs none. The remedy is a shell command,
    because the warning is part of the printed rules and of the report.
    """
    inputs = machine.inputs
    if any(input_spec.on_fault is not None for input_spec in inputs) or _is_from_pomdp(machine):
        return None
    if machine.tariff:
        return (
            "This recognizer lacks fault protection: it answers even if a test gives no valid "
            "reading. To add protection, run hardwire learn again."
        )
    if machine.labels and not any(input_spec.is_sensor for input_spec in inputs):
        return None  # In such a recognizer, a missing reading already fails every test.
    hazards = []
    if any(isinstance(input_spec.coder, Linear) for input_spec in inputs):
        hazards.append("an out-of-range reading is clamped")
    if not all(input_spec.is_sensor for input_spec in inputs):
        hazards.append("a missing discrete input does not make the outputs safe")
    if machine.guards:
        hazards.append("a guard may hold an output on while its sensor is dead")
    return (
        f"This machine lacks fault protection: {'; '.join(hazards)}. To add protection, run "
        "hardwire learn again, with --valid-range and --safe as needed."
    )


def _is_from_pomdp(machine: Machine) -> bool:
    """Return whether `machine` has the interface of a POMDP policy: one observation, one action.

    Such a machine needs no fault policy: its first observation is missing by design.
    """
    coders = [
        *(input_spec.coder for input_spec in machine.inputs),
        *(output_spec.decoder for output_spec in machine.outputs),
    ]
    is_symbolic = all(isinstance(coder, Symbols) for coder in coders)
    return is_symbolic and machine.names == ["observation", "action"] and not machine.observation
