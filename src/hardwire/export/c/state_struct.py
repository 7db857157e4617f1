"""The members of NAME_t, and the CRC seed that ties a saved NAME_t to one machine and layout."""

import zlib
from typing import NamedTuple

from hardwire.export import ir
from hardwire.export.c.delay_lines import History
from hardwire.export.c.identifiers import Identifiers
from hardwire.export.c.step import has_sensor_struct
from hardwire.export.c.syntax import select_type
from hardwire.export.online_learning import OnlineLearningConfig
from hardwire.machine import Machine
from hardwire.machine.serialization import compute_fingerprint

# The comment on a member, by role. {} is the name of its input, signal or output.
_COMMENTS = {
    "state": "state in which the next step starts",
    "started": "0 after a reset or sensor timeout, 1 after a normal step",
    "last": 'value of "{}" in the previous step',
    "held": 'value of "{}" assigned by the most recent transition',
    "age": 'steps since "{}" last switched, saturated at its longest dwell time',
    "code": 'last valid code of "{}", or its substitute code',
    "grace": 'hold counter of "{}"; 0 means that the input has timed out',
    "previous": 'last in-range code of "{}", for stuck-reading detection',
    "repeats": 'consecutive in-range readings of "{}" with the same code',
    "carry": 'remainder of the right shift of "{}" in the previous step',
    "sensor": 'last valid code and hold counter of "{}"',
    "sensor_counter": 'hold counter of "{}", whose code is not used',
    "history": "the delay lines, end to end",
}

# These strings are hashed into the CRC seed, so they are part of the saved-state format: changing
# one makes NAME_restore reject the states that devices have already saved. They are never shown.
_HASHED_TAGS = {
    "state": "the state that the next step starts in",
    "started": "0 before the first step, and after a stall",
    "last": '"{}" in the step before',
    "held": '"{}" as the last link gave it',
    "age": 'the steps since "{}" last switched',
    "code": 'the last valid code of "{}", or its substitute',
    "grace": 'the grace counter of "{}", which is 0 while it is dead',
    "previous": 'the last in-range code of "{}"',
    "repeats": 'the readings of "{}" in a row that had that code',
    "carry": 'what the shift of "{}" dropped in the step before',
    "sensor": '"{}"',
    "sensor_counter": 'the grace of "{}", which no sum reads',
    "history": "the delay lines",
}


class StructMember(NamedTuple):
    c_type: str
    identifier: str
    role: str
    owner_name: str | None
    """The name of the input, signal or output to which the member belongs."""
    reset_values: dict[str, int | str | None]
    """The reset value for each field accessor: "" for a scalar, or for example ".code"."""

    @property
    def comment(self) -> str:
        return _COMMENTS[self.role].format(self.owner_name)


def list_struct_members(
    step: ir.Step, identifiers: Identifiers, history: History
) -> list[StructMember]:
    """Return the members of NAME_t, widest first so that there is no padding between them.

    The array of delay lines is last, so that short instructions can address the other members.
    """
    initial_state = next(iter(identifiers.states.values()))
    sensor_type = f"{identifiers.prefix}_sensor_t"
    members = []
    for variable in (step.state, *step.memory):
        if variable is not None and variable not in history.indices:
            c_type = select_type(variable.range)
            identifier = identifiers.get_variable_name(variable.role, variable.name)
            reset_value = initial_state if variable is step.state else variable.reset
            members.append(
                StructMember(c_type, identifier, variable.role, variable.name, {"": reset_value})
            )
    for sensor in step.sensors:
        identifier = identifiers.get_sensor_name(sensor)
        input_name = sensor.port.name
        if has_sensor_struct(step, sensor):
            member = StructMember(
                sensor_type, identifier, "sensor", input_name, {".code": 0, ".grace": 0}
            )
        else:
            member = StructMember("uint8_t", identifier, "sensor_counter", input_name, {"": 0})
        members.append(member)
    type_order = ["int32_t", sensor_type, "int16_t", "uint8_t"]
    members.sort(key=lambda member: type_order.index(member.c_type))
    if history.indices:
        declarator = f"history[{len(history.indices)}]"
        members.append(StructMember("int16_t", declarator, "history", None, {}))
    return members


def compute_crc_seed(
    machine: Machine, members: list[StructMember], learning: OnlineLearningConfig | None
) -> int:
    """Return the initial CRC value of a saved state: a hash of `machine` and the struct layout.

    The hashed text is part of the saved-state format, and must not change between releases.
    """
    members_text = ", ".join(map(_serialize_member, members))
    learning_text = "None"
    if learning:
        learning_text = f"Learning(seed={learning.seed!r}, triplicate={learning.triplicate!r})"
    return zlib.crc32(f"([{members_text}], {learning_text})".encode(), compute_fingerprint(machine))


def _serialize_member(member: StructMember) -> str:
    tag = _HASHED_TAGS[member.role].format(member.owner_name)
    return (
        f"_Field(type={member.c_type!r}, name={member.identifier!r}, note={tag!r}, "
        f"resets={member.reset_values!r})"
    )
