"""Lowering of sensor fault detection and fault policies to IR statements."""

from collections.abc import Iterator

from hardwire.export import ir
from hardwire.export.constant_folding import FALSE, TRUE, build_clip, build_sum
from hardwire.machine.base import HOLD_COUNTER_RESET
from hardwire.machine.model import Input, Machine
from hardwire.machine.ranges import Range


class SensorSampler:
    """The variables and statements that sample one sensor.

    `code` is the value that rules read, `is_valid` is 0 in a step with a fault, and `hold_counter`
    is 0 while the sensor has timed out. `memory` lists the persistent variables.
    """

    def __init__(self, machine: Machine, input_spec: Input) -> None:
        name = input_spec.name
        code_range = Range(*input_spec.valid_codes)
        initial_code = min(max(0, code_range.low), code_range.high)
        max_repeat_count = (input_spec.stuck_after or 0) + 1
        self._input_spec = input_spec
        self._port = ir.make_input_port(machine, name)
        self._missing_code = ir.Constant(machine.missing_code, name)
        self.code = ir.Variable("code", name, code_range, initial_code)
        self.hold_counter = ir.Variable("grace", name, Range(0, HOLD_COUNTER_RESET), 0)
        self.is_valid = get_validity_variable(name)
        self._previous_code = ir.Variable("previous", name, code_range, initial_code)
        self._repeat_count = ir.Variable("repeats", name, Range(0, max_repeat_count), 0)
        self.memory = self.code, self.hold_counter, self._previous_code, self._repeat_count

    def build_statements(self) -> Iterator[ir.Statement]:
        """Yield statements that validate the reading, then store it or apply the fault policy."""
        input_spec = self._input_spec
        if input_spec.is_protected:
            is_in_range = ir.Member(self._port, (self.code.range,), input_spec.name)
            yield ir.Let(self.is_valid, is_in_range)
        else:
            yield ir.Let(self.is_valid, ir.Compare(self._port, "!=", self._missing_code))
        code = build_clip(self._port, self.code.range)
        if input_spec.stuck_after:
            yield ir.If(
                ((self.is_valid, self._detect_stuck_reading(code, input_spec.stuck_after)),)
            )
        valid_block = (
            ir.Set(self.code, code),
            ir.Set(self.hold_counter, ir.Constant(HOLD_COUNTER_RESET)),
        )
        fault_block = ir.Set(ir.FAULT_FLAG, TRUE), *self._apply_policy()
        yield ir.If(((self.is_valid, valid_block),), fault_block)

    def _detect_stuck_reading(self, code: ir.Expression, stuck_after: int) -> ir.Block:
        """Return statements that clear `is_valid` once `code` has repeated `stuck_after` times."""
        repeat_count = self._repeat_count
        incremented_count = build_clip(build_sum([(1, repeat_count)], 1), repeat_count.range)
        is_unchanged = ir.Compare(self._port, "==", self._previous_code)
        restart_block = ir.Set(self._previous_code, code), ir.Set(repeat_count, ir.Constant(1))
        is_stuck = ir.Compare(repeat_count, ">", ir.Constant(stuck_after))
        return (
            ir.If(((is_unchanged, (ir.Set(repeat_count, incremented_count),)),), restart_block),
            ir.If(((is_stuck, (ir.Set(self.is_valid, FALSE),)),)),
        )

    def _apply_policy(self) -> ir.Block:
        """Return the statements of the input's `on_fault` policy, for a step with a fault."""
        policy = self._input_spec.on_fault
        counter = self.hold_counter
        if isinstance(policy, int):
            substitute_code = ir.Constant(policy, self._input_spec.name)
            return ir.Set(self.code, substitute_code), ir.Set(counter, ir.Constant(1))
        if policy == "hold":
            return (ir.Set(counter, build_clip(counter, ir.BIT)),)
        return (ir.Set(counter, build_clip(build_sum([(1, counter)], -1), counter.range)),)


def get_validity_variable(input_name: str) -> ir.Variable:
    return ir.Variable("valid", input_name, ir.BIT)
