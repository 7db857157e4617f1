"""The operands of a linear controller, which are also the state of the fitted model."""

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from hardwire._typing import Floats
from hardwire.identification.cost_model import ErrorTerm
from hardwire.identification.recording import Recording
from hardwire.identification.structure import Role, Structure, compute_changes
from hardwire.ports.port import Port


class OperandKind(enum.Enum):
    CONSTANT = enum.auto()
    ERROR = enum.auto()
    """The set point of a measurement minus that measurement."""
    LEVEL = enum.auto()
    """An input that the actions do not affect, minus its mean."""
    CHANGE = enum.auto()
    """The change of an input in one step."""
    ACTION = enum.auto()
    """An earlier output, minus its value at the operating point."""
    INTEGRAL = enum.auto()
    """The sum of the errors of a measurement, including the current one."""
    CLIPPED_ERROR = enum.auto()
    """An error that saturates, and so changes the gain near the set point."""


class Operand(NamedTuple):
    kind: OperandKind
    port: int = 0
    """The index of the output for ACTION, and otherwise of the input."""
    delay: int = 0


class Order(NamedTuple):
    """The lengths of the delay lines."""

    change_count: int
    """The number of changes of each input. With 0, the current readings are the whole state."""
    action_count: int


@dataclass(frozen=True)
class OperandSpace:
    """The definition of every operand, in the user's units."""

    ports: tuple[Port, ...]
    structure: Structure
    action_center: Floats
    """The outputs at the operating point."""
    unread_levels: frozenset[int]
    """The inputs that are read only through differences: angles and wide counters."""
    error_limits: dict[int, float] = field(default_factory=dict)
    """By measurement, the magnitude at which CLIPPED_ERROR saturates."""

    @classmethod
    def from_structure(
        cls,
        ports: tuple[Port, ...],
        structure: Structure,
        action_center: Floats,
        unread_levels: Iterable[int],
    ) -> Self:
        """The set point of a measurement in `unread_levels` is added to them."""
        indices = set(unread_levels)
        pairs = (error for error in structure.errors if error.measurement in indices)
        indices |= {error.setpoint for error in pairs if error.setpoint is not None}
        return cls(ports, structure, action_center, frozenset(indices))

    def get_error(self, measurement: int) -> ErrorTerm:
        return next(error for error in self.structure.errors if error.measurement == measurement)

    def list_dynamic_inputs(self) -> list[int]:
        """Return the inputs whose changes are operands: all used ones but held set points."""
        structure = self.structure
        return [
            i
            for i, role in enumerate(structure.roles)
            if role is not Role.UNUSED and not (role is Role.SETPOINT and structure.is_held[i])
        ]

    def list_state_operands(self, order: Order) -> list[Operand]:
        """Return the operands from which a model of `order` predicts the next readings."""
        structure = self.structure
        exogenous = structure.list_inputs(Role.SETPOINT, Role.FEEDFORWARD)
        return [
            Operand(OperandKind.CONSTANT),
            *(Operand(OperandKind.ERROR, error.measurement) for error in structure.errors),
            *(Operand(OperandKind.LEVEL, i) for i in exogenous if i not in self.unread_levels),
            *(
                Operand(OperandKind.CHANGE, i, delay)
                for i in self.list_dynamic_inputs()
                for delay in range(order.change_count)
            ),
            *(
                Operand(OperandKind.ACTION, i, delay)
                for i in range(len(self.action_center))
                for delay in range(1, order.action_count + 1)
            ),
        ]

    def compute_values(self, operands: Sequence[Operand], recording: Recording) -> Floats:
        """Return the value of each of `operands`, as a row, in each step of `recording`."""
        observations = recording.observations
        changes = np.ascontiguousarray(compute_changes(recording, self.ports).T)
        action_offsets = np.ascontiguousarray((recording.actions - self.action_center).T)
        values = np.empty((len(operands), len(recording)))
        for row, (kind, port, delay) in zip(values, operands, strict=True):
            match kind:
                case OperandKind.CONSTANT:
                    row[:] = 1.0
                case OperandKind.LEVEL:
                    row[:] = observations[:, port] - self.structure.means[port]
                case OperandKind.CHANGE:
                    row[:] = recording.delay_rows(changes[port], delay + 1)
                case OperandKind.ACTION:
                    row[:] = recording.delay_rows(action_offsets[port], delay)
                case OperandKind.ERROR:
                    row[:] = self.get_error(port).compute_errors(observations)
                case OperandKind.INTEGRAL:
                    errors = self.get_error(port).compute_errors(observations)
                    row[:] = recording.accumulate_rows(errors)
                case OperandKind.CLIPPED_ERROR:
                    limit = self.error_limits[port]
                    row[:] = self.get_error(port).compute_errors(observations).clip(-limit, limit)
        return values
