"""Encoding of the lowered step function as Z3 formulas over integers."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import z3

from hardwire.export import ir
from hardwire.export.fault_detection import get_validity_variable
from hardwire.export.lowering import lower_machine
from hardwire.machine import Machine

type Formula = Any
"""A Z3 expression. Z3 has no type annotations."""
type _Environment = dict[ir.Variable | ir.Port, Formula]

_RELATIONS = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
}


class TransitionSystem:
    """A lowered machine. Its memory is a list of integers that starts with the state index."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.step = lower_machine(machine, expand_sensors=True)
        self.state_variable = self.step.state or ir.Variable("state", None, ir.Constant(0).range, 0)
        self.variables = [self.state_variable, *self.step.memory]
        self.state_indices = {state.name: i for i, state in enumerate(machine.states)}

    def create_symbolic_memory(self) -> list[Formula]:
        return [z3.FreshInt(variable.role) for variable in self.variables]

    def create_initial_memory(self) -> list[Formula]:
        return [z3.IntVal(variable.reset) for variable in self.variables]

    def encode_memory_bounds(self, memory: Sequence[Formula]) -> Formula:
        """Return the constraint that each value in `memory` is within its variable's range."""
        return z3.And(
            [
                z3.And(variable.range.low <= value, value <= variable.range.high)
                for value, variable in zip(memory, self.variables, strict=True)
            ]
        )


class Frame:
    """The symbolic execution of one step from `memory`, on arbitrary inputs.

    `constraints` restricts the `free_variables`. An input code is valid or missing, unless
    `allows_any_code`. `is_missing` maps each input to whether it is faulty or unobserved.
    """

    def __init__(
        self, system: TransitionSystem, memory: Sequence[Formula], allows_any_code: bool = False
    ) -> None:
        machine = system.machine
        self.system = system
        self.memory = memory
        self.constraints: list[Formula] = []
        self.free_variables: list[Formula] = []
        self.inputs: dict[str, Formula] = {}
        environment: _Environment = dict(zip(system.variables, memory, strict=True))
        missing_code = machine.missing_code
        for input_spec in machine.inputs:
            port = ir.make_input_port(machine, input_spec.name)
            code = self.add_free_variable(z3.FreshInt("code"))
            self.inputs[input_spec.name] = code
            environment[port] = code
            # An out-of-range code is equivalent to a missing one or to the nearest valid one.
            low, high = port.range if allows_any_code else input_spec.valid_codes
            self.constraints.append(z3.Or(code == missing_code, z3.And(low <= code, code <= high)))
        self._execute_block(system.step.body, environment)
        self.next_memory = [environment[variable] for variable in system.variables]
        self.is_missing = {
            input_spec.name: environment[get_validity_variable(input_spec.name)] == 0
            if input_spec.is_sensor
            else self.inputs[input_spec.name] == missing_code
            for input_spec in machine.inputs
        }
        output_names = [output_spec.name for output_spec in machine.outputs]
        self.outputs = {
            name: environment[ir.Port("out", name, machine.ranges.of[name])]
            for name in output_names
        }

    def add_free_variable(self, variable: Formula) -> Formula:
        self.free_variables.append(variable)
        return variable

    def _execute_block(self, block: ir.Block, environment: _Environment) -> None:
        state_indices = self.system.state_indices
        for statement in block:
            match statement:
                case ir.Set(target, value):
                    environment[target] = self._encode_integer(value, environment)
                case ir.Goto(state):
                    environment[self.system.state_variable] = z3.IntVal(state_indices[state])
                case ir.If(ir_branches, else_block):
                    branches = [
                        (self._encode_boolean(condition, environment), body)
                        for condition, body in ir_branches
                    ]
                    self._execute_branches(branches, else_block, environment)
                case ir.Switch(cases):
                    state_index = environment[self.system.state_variable]
                    branches = [(state_index == state_indices[name], body) for name, body in cases]
                    self._execute_branches(branches, (), environment)
                case ir.Section(_, body):
                    self._execute_block(body, environment)

    def _execute_branches(
        self,
        branches: list[tuple[Formula, ir.Block]],
        else_block: ir.Block,
        environment: _Environment,
    ) -> None:
        """Execute every branch, and merge the results into `environment` as if-then-else terms."""
        initial_environment = dict(environment)
        self._execute_block(else_block, environment)
        for condition, body in reversed(branches):
            branch_environment = dict(initial_environment)
            self._execute_block(body, branch_environment)
            for key, value in branch_environment.items():
                else_value = environment.get(key, value)
                is_unchanged = value is else_value
                environment[key] = value if is_unchanged else z3.If(condition, value, else_value)

    def _encode_integer(self, expression: ir.Expression, environment: _Environment) -> Formula:
        match expression:
            case ir.Constant(number):
                return z3.IntVal(number)
            case ir.Port() | ir.Variable():
                return environment[expression]
            case ir.Sum(terms, bias):
                products = [
                    weight * self._encode_integer(operand, environment) for weight, operand in terms
                ]
                return z3.Sum([*products, z3.IntVal(bias)])
            case ir.Product(left, right):
                left_value = self._encode_integer(left, environment)
                return left_value * self._encode_integer(right, environment)
            case ir.Shift(operand, bits):
                return self._encode_integer(operand, environment) / (1 << bits)
            case ir.Remainder(operand, bits):
                return self._encode_integer(operand, environment) % (1 << bits)
            case ir.Clip(operand, (low, high)):
                value = self._encode_integer(operand, environment)
                return z3.If(value < low, low, z3.If(value > high, high, value))
            case ir.Select(condition, if_true, if_false):
                return z3.If(
                    self._encode_boolean(condition, environment),
                    self._encode_integer(if_true, environment),
                    self._encode_integer(if_false, environment),
                )
        return z3.If(self._encode_boolean(expression, environment), 1, 0)

    def _encode_boolean(self, expression: ir.Expression, environment: _Environment) -> Formula:
        match expression:
            case ir.Compare(left, relation, right):
                return _RELATIONS[relation](
                    self._encode_integer(left, environment),
                    self._encode_integer(right, environment),
                )
            case ir.Member(operand, intervals):
                value = self._encode_integer(operand, environment)
                return z3.Or([z3.And(low <= value, value <= high) for low, high in intervals])
            case ir.All(operands):
                return z3.And([self._encode_boolean(operand, environment) for operand in operands])
        return self._encode_integer(expression, environment) != 0


type Goal = Callable[[Frame], Formula]
"""Encodes the condition to reach in one step. It may add constraints and free variables."""
