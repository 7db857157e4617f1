"""Formatting of the IR as one combinational Verilog block, with explicit operand widths."""

from collections.abc import Iterator
from typing import NamedTuple

from hardwire.export import ir
from hardwire.export.constant_folding import build_sum
from hardwire.export.formatting import INDENT, SOFT_BREAK, join_signed_terms, wrap_statement
from hardwire.export.identifiers import Namespace
from hardwire.export.verilog.syntax import RESERVED_SIGNAL_NAMES, compute_width, format_literal
from hardwire.machine import Machine
from hardwire.machine.ranges import Range

_TEMPORARY_STEMS = {
    ir.Sum: "total",
    ir.Product: "product",
    ir.Shift: "shifted",
    ir.Clip: "clipped",
    ir.Remainder: "remainder",
}


class Register(NamedTuple):
    """A clocked register. `next_name` is the combinational signal that holds its next value."""

    name: str
    next_name: str
    width: int
    reset_value: int


class AdaptiveRegisters(NamedTuple):
    """The registers of an adaptive element. `name` is the vector of its concatenated weights."""

    name: str
    statement: ir.EvaluateAdaptive
    pattern: list[Register]
    response: Register
    weight_width: int
    sum_width: int


class StepPrinter:
    """Formats IR blocks as Verilog, and records the signals that the module must declare.

    `temporary_widths` maps each combinational temporary to its width. `unused_signals` is an
    ordered set of the signals that may have unread bits, which a linter would otherwise report.
    """

    def __init__(self, machine: Machine, step: ir.Step) -> None:
        namespace = Namespace(RESERVED_SIGNAL_NAMES)
        self._namespace = namespace
        self.inputs = namespace.allocate_identifiers("in", (spec.name for spec in machine.inputs))
        self.outputs = namespace.allocate_identifiers(
            "out", (spec.name for spec in machine.outputs)
        )
        self.states = namespace.allocate_identifiers(
            "STATE", (state.name for state in machine.states)
        )
        self.state_width = compute_width(Range(0, len(machine.states) - 1))
        self.label_width = compute_width(Range(-1, max(len(machine.labels) - 1, 0)))
        self.temporary_widths: dict[str, int] = {}
        self.unused_signals = dict.fromkeys(self.inputs.values())
        self._temporary_names: dict[ir.Variable, str] = {}
        # Assignments that must precede the statement being formatted, and their indentation.
        self._pending_lines: list[str] = []
        self._depth = 0
        self.output_registers = {
            spec.name: self._create_register(
                self.outputs[spec.name], machine.ranges.of[spec.name], spec.safe
            )
            for spec in machine.outputs
        }
        self.memory_registers = {
            variable: self._create_register(
                namespace.get_variable_name(variable.role, variable.name),
                variable.range,
                variable.reset or 0,
            )
            for variable in step.memory
        }
        self.next_state = namespace.allocate_identifier("state_next")
        self.next_missing = namespace.allocate_identifier("missing_next")
        self.adaptive_registers = {
            statement: self._create_adaptive_registers(statement)
            for statement in step.adaptive_elements
        }

    def get_learning_name(self, stem: str) -> str:
        """Return the identifier for `stem` in the learning logic, allocating it on first use."""
        return self._namespace.get_variable_name("learn", stem)

    def format_block(self, block: ir.Block, depth: int) -> Iterator[str]:
        for i, statement in enumerate(block):
            if i and isinstance(statement, ir.Section):
                yield ""
            yield from self._format_statement(statement, depth)

    def _create_register(self, name: str, value_range: Range, reset_value: int) -> Register:
        next_name = self._namespace.allocate_identifier(f"{name}_next")
        return Register(name, next_name, compute_width(value_range), reset_value)

    def _create_adaptive_registers(self, statement: ir.EvaluateAdaptive) -> AdaptiveRegisters:
        namespace = self._namespace
        name = namespace.get_variable_name("element", statement.target.name)
        pattern = [
            self._create_register(
                namespace.allocate_identifier(f"{name}_x{i}"),
                Range(min(value.range.low, -1), max(value.range.high, 1)),
                0,
            )
            for i, value in enumerate(statement.pattern)
        ]
        weight_width = compute_width(Range(0, statement.adaptive_spec.bound))
        sum_width = 1 + max(
            compute_width(Range(0, statement.max_partial_sum)),
            weight_width,
            *(register.width for register in pattern),
        )
        response_name = namespace.allocate_identifier(f"{name}_response")
        response = self._create_register(response_name, ir.BIT, 0)
        return AdaptiveRegisters(name, statement, pattern, response, weight_width, sum_width)

    def _format_statement(self, statement: ir.Statement, depth: int) -> Iterator[str]:
        indent = INDENT * depth
        self._depth = depth
        match statement:
            case ir.Set(ir.FAULT_FLAG, ir.Constant(bit)):
                yield f"{indent}{self.next_missing} = 1'b{bit};"
            case ir.Set(target, value):
                name, width = self._resolve_signal(target)
                self._emit_assignment(name, self._format_with_width(value, width))
                yield from self._flush_lines()
            case ir.EvaluateAdaptive():
                self._emit_adaptive_element(self.adaptive_registers[statement])
                yield from self._flush_lines()
            case ir.Goto(state):
                yield f"{indent}{self.next_state} = {self.states[state]};"
            case ir.If(branches, otherwise):
                tests = [self._format_condition(condition) for condition, _ in branches]
                yield from self._flush_lines()
                for i, (test, (_, branch)) in enumerate(zip(tests, branches, strict=True)):
                    keyword = "end else if" if i else "if"
                    yield from wrap_statement(f"{keyword} ({test}) begin", depth)
                    yield from self.format_block(branch, depth + 1)
                if otherwise:
                    yield f"{indent}end else begin"
                    yield from self.format_block(otherwise, depth + 1)
                yield f"{indent}end"
            case ir.Switch(cases):
                yield f"{indent}case (state)"
                for state, block in cases:
                    yield f"{indent}{INDENT}{self.states[state]}: begin"
                    yield from self.format_block(block, depth + 2)
                    yield f"{indent}{INDENT}end"
                yield f"{indent}{INDENT}default: ; // a terminal state holds its outputs"
                yield f"{indent}endcase"
            case ir.Section(heading, body):
                yield f"{indent}// {heading}"
                yield from self.format_block(body, depth)

    def _flush_lines(self) -> list[str]:
        lines = self._pending_lines
        self._pending_lines = []
        return lines

    def _emit_assignment(self, name: str, text: str) -> None:
        self._pending_lines += wrap_statement(f"{name} = {text};", self._depth)

    def _emit_adaptive_element(self, element: AdaptiveRegisters) -> None:
        for register, value in zip(element.pattern, element.statement.pattern, strict=True):
            self._emit_assignment(
                register.next_name, self._format_with_width(value, register.width)
            )
        sum_function = self.get_learning_name(f"{element.name} sum")
        arguments = "".join(f",{SOFT_BREAK}{register.next_name}" for register in element.pattern)
        zero = format_literal(0, element.sum_width)
        self._emit_assignment(
            element.response.next_name,
            f"{sum_function}({element.name}{arguments}) > {zero} ? 2'sd1 : 2'sd0",
        )
        target_name, _ = self._resolve_signal(element.statement.target)
        self._emit_assignment(target_name, element.response.next_name)
        self.unused_signals[target_name] = None

    def _resolve_signal(self, value: ir.Port | ir.Variable) -> tuple[str, int]:
        """Return the name and width of the signal for `value`, declaring a temporary if needed."""
        if isinstance(value, ir.Port) and value.direction == "in":
            self.unused_signals.pop(self.inputs[value.name], None)
            return self.inputs[value.name], compute_width(value.range)
        if isinstance(value, ir.Port):
            register = self.output_registers[value.name]
            return register.next_name, register.width
        if value in self.memory_registers:
            register = self.memory_registers[value]
            return register.next_name, register.width
        if value not in self._temporary_names:
            # Two transitions may use variables with the same role and name but different ranges,
            # so each gets a new identifier. The prefix "in" is reserved for the input ports.
            prefix = "symbol" if value.role == "in" else value.role
            (name,) = self._namespace.allocate_identifiers(prefix, [value.name or ""]).values()
            self._temporary_names[value] = name
            self.temporary_widths[name] = compute_width(value.range)
        name = self._temporary_names[value]
        return name, self.temporary_widths[name]

    def _emit_signal(self, value: ir.Expression) -> tuple[str, int]:
        """Return the name and width of a signal equal to `value`, emitting a temporary if needed.

        Verilog-2005 allows a bit selection only on a named signal.
        """
        if isinstance(value, ir.Port | ir.Variable):
            return self._resolve_signal(value)
        text, width = self._format_with_min_width(value)
        name = self._namespace.allocate_identifier(_TEMPORARY_STEMS.get(type(value), "test"))
        self.temporary_widths[name] = width
        self._emit_assignment(name, text)
        return name, width

    def _format_with_width(self, value: ir.Expression, width: int) -> str:
        """Return `value` as an expression of exactly `width` bits, which must cover its range."""
        match value:
            case ir.Constant(number):
                return format_literal(number, width)
            case ir.Clip(operand, (low, high)):
                name, operand_width = self._emit_signal(operand)
                text = self._resize_signal(name, operand_width, width)
                for operator, bound, can_exceed in (
                    (">", high, high < operand.range.high),
                    ("<", low, low > operand.range.low),
                ):
                    if can_exceed:
                        test = f"{name} {operator} {format_literal(bound, operand_width)}"
                        text = f"{test} ? {format_literal(bound, width)}{SOFT_BREAK}: {text}"
                return text
            case ir.Select(condition, if_true, if_false):
                test = self._format_condition(condition)
                true_text = self._format_with_width(if_true, width)
                false_text = self._format_with_width(if_false, width)
                return f"{test}{SOFT_BREAK}? {true_text} : {false_text}"
            case ir.Compare() | ir.Member() | ir.All():
                test = self._format_condition(value)
                return f"{test} ? {format_literal(1, width)} : {format_literal(0, width)}"
            case ir.Sum() if _compute_sum_width(value) <= width:
                return self._format_sum(value, width)
        return self._resize_signal(*self._emit_signal(value), width)

    def _format_with_min_width(self, value: ir.Expression) -> tuple[str, int]:
        """Return `value` in the smallest width in which it can be computed, and that width."""
        match value:
            case ir.Sum():
                width = _compute_sum_width(value)
                return self._format_sum(value, width), width
            case ir.Product(left, right):
                factors = [self._emit_signal(left), self._emit_signal(right)]
                width = max(compute_width(value.range), *(bits for _, bits in factors))
                texts = (self._resize_signal(name, bits, width) for name, bits in factors)
                return f"{SOFT_BREAK}* ".join(texts), width
            case ir.Shift(operand, bits):
                name, operand_width = self._emit_signal(operand)
                self.unused_signals[name] = None
                sign_bit = operand_width - 1
                return f"{name}[{sign_bit}:{min(bits, sign_bit)}]", max(operand_width - bits, 1)
            case ir.Remainder(operand, bits):
                name, operand_width = self._emit_signal(operand)
                width = max(operand_width, bits + 1)
                mask = format_literal(value.range.high, width)
                return f"{self._resize_signal(name, operand_width, width)} & {mask}", width
        width = compute_width(value.range)
        return self._format_with_width(value, width), width

    def _resize_signal(self, name: str, width: int, target_width: int) -> str:
        """Return the signal `name`, truncated or sign-extended from `width` to `target_width`."""
        if width > target_width:
            self.unused_signals[name] = None
            return f"$signed({name}[{target_width - 1}:0])"
        if width == target_width:
            return name
        sign_extension = f"{{{target_width - width}{{{name}[{width - 1}]}}}}"
        return f"$signed({{{sign_extension}, {name}}})"

    def _format_sum(self, weighted_sum: ir.Sum, width: int) -> str:
        terms = []
        for weight, value in weighted_sum.terms:
            text, operand_width = self._emit_signal(value)
            if abs(weight) == 1 or operand_width > width:
                text = self._resize_signal(text, operand_width, width)
            if abs(weight) != 1:
                text = f"{format_literal(abs(weight), width)} * {text}"
            terms.append((weight, text))
        if weighted_sum.bias:
            terms.append((weighted_sum.bias, format_literal(abs(weighted_sum.bias), width)))
        return join_signed_terms(terms)

    def _format_condition(self, condition: ir.Expression) -> str:
        match condition:
            case ir.Compare(left, operator, ir.Constant(number)):
                name, width = self._emit_signal(left)
                return f"{name} {operator} {format_literal(number, width)}"
            case ir.Compare(left, operator, right):
                signals = [self._emit_signal(left), self._emit_signal(right)]
                common_width = max(width for _, width in signals)
                return f" {operator} ".join(
                    self._resize_signal(name, width, common_width) for name, width in signals
                )
            case ir.Member(operand) if bitmap := condition.bitmap:
                bit_index, _ = self._emit_signal(build_sum([(1, operand)], -operand.range.low))
                bit_count = 8 * len(bitmap)
                return f"|({bit_count}'h{bitmap[::-1].hex()} & ({bit_count}'d1 << {bit_index}))"
            case ir.Member(operand, intervals):
                name, width = self._emit_signal(operand)
                tests = [
                    _format_interval_test(name, width, interval, operand.range)
                    for interval in intervals
                ]
                disjunction = f"{SOFT_BREAK}|| ".join(tests)
                return f"({disjunction})" if len(tests) > 1 else disjunction
            case ir.All(conditions):
                return f"{SOFT_BREAK}&& ".join(map(self._format_condition, conditions))
        name, width = self._emit_signal(condition)
        return f"{name} != {format_literal(0, width)}"


def _compute_sum_width(weighted_sum: ir.Sum) -> int:
    """Return the width that covers the result, the operands and the constants of `weighted_sum`.

    Partial sums may overflow: in two's complement, the final result is still correct.
    """
    constants = [weighted_sum.bias, *(weight for weight, _ in weighted_sum.terms)]
    constant_range = Range(0, max(map(abs, constants)))
    operand_ranges = (value.range for _, value in weighted_sum.terms)
    return max(map(compute_width, (constant_range, weighted_sum.range, *operand_ranges)))


def _format_interval_test(name: str, width: int, interval: Range, signal_range: Range) -> str:
    """Return a test that the signal `name` lies in `interval`, without redundant comparisons."""
    if interval.low == interval.high:
        return f"{name} == {format_literal(interval.low, width)}"
    tests = []
    if interval.low > signal_range.low:
        tests.append(f"{name} >= {format_literal(interval.low, width)}")
    if interval.high < signal_range.high:
        tests.append(f"{name} <= {format_literal(interval.high, width)}")
    return " && ".join(tests)
