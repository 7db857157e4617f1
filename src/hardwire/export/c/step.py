"""Formatting of the IR as the body of the C function NAME_step."""

from collections.abc import Iterable, Iterator
from typing import assert_never

from hardwire.export import ir
from hardwire.export.c.delay_lines import History
from hardwire.export.c.identifiers import Identifiers
from hardwire.export.c.layer_arrays import LayerArrays
from hardwire.export.c.matrix_product import MatrixPrinter
from hardwire.export.c.syntax import select_type
from hardwire.export.constant_folding import build_sum
from hardwire.export.formatting import SOFT_BREAK, format_comment, join_signed_terms, wrap_statement
from hardwire.machine.base import CODE_LIMIT
from hardwire.machine.ranges import Range

_AND = f"{SOFT_BREAK}&& "
_OR = f"{SOFT_BREAK}|| "


class StepPrinter:
    """Formats `step` as C. `has_shadow_weights` is true for triplicate online learning."""

    def __init__(
        self,
        step: ir.Step,
        identifiers: Identifiers,
        history: History,
        has_terminal_states: bool,
        has_shadow_weights: bool,
    ) -> None:
        self._step = step
        self._identifiers = identifiers
        self._history = history
        self._layers = LayerArrays(identifiers)
        self._has_terminal_states = has_terminal_states
        self._has_shadow_weights = has_shadow_weights
        # Unused parameters of NAME_step are cast to void, to avoid compiler warnings.
        self._used_parameters = {"m"} if step.sensors or step.state or step.memory else set()

    def format_body(self) -> list[str]:
        lines = [*self._format_sensor_sampling(), *self._format_block(self._step.body, 1)]
        void_casts = [
            f"    (void){name};" for name in ("m", "in") if name not in self._used_parameters
        ]
        if self._has_shadow_weights:
            lines += ["", f"    {self._identifiers.prefix}_shadow(m);"]
        fault_tests = []
        if self._step.sensors:
            fault_tests.append("faults != 0")
        if self._step.uses_fault_flag:
            fault_tests.append(ir.FAULT_FLAG.name)
            lines.insert(0, f"    int {ir.FAULT_FLAG.name};")
        return [*void_casts, *lines, f"    return {' || '.join(fault_tests) or 0};"]

    def _format_sensor_sampling(self) -> Iterator[str]:
        if not self._step.sensors:
            return
        identifiers = self._identifiers
        yield "    int faults = 0;"
        for sensor, is_read in self._step.sensors.items():
            pointer = f"&m->{identifiers.get_sensor_name(sensor)}"
            raw_code = self._format_expression(sensor.port)
            if not sensor.is_clamped:
                call = identifiers.call_helper("sample", pointer, raw_code, *sensor.range)
            elif is_read:
                call = identifiers.call_helper("read", pointer, raw_code, *sensor.range)
            else:
                call = identifiers.call_helper("check_timeout", pointer, raw_code)
            yield from wrap_statement(f"faults |= {call};", 1)
        yield ""

    def _format_block(self, block: ir.Block, depth: int) -> Iterator[str]:
        for i, statement in enumerate(block):
            if i and (isinstance(block[i - 1], ir.Section) or isinstance(statement, ir.Section)):
                yield ""
            yield from self._format_statement(statement, depth)

    def _format_statement(self, statement: ir.Statement, depth: int) -> Iterator[str]:
        match statement:
            case ir.Set(target, value):
                c_type = self._get_target_type(target)
                declaration = f"{c_type} " if isinstance(statement, ir.Let) else ""
                target_text = self._format_expression(target)
                value_text = self._format_cast(value, c_type)
                yield from wrap_statement(f"{declaration}{target_text} = {value_text};", depth)
            case ir.EvaluateAdaptive():
                for text in self._format_adaptive_element(statement):
                    yield from wrap_statement(text, depth)
            case ir.Goto(state):
                yield from wrap_statement(f"m->state = {self._identifiers.states[state]};", depth)
            case ir.If(branches, otherwise):
                for i, (condition, branch) in enumerate(branches):
                    text = f"if ({self._format_expression(condition)}) {{"
                    yield from wrap_statement(f"}} else {text}" if i else text, depth)
                    yield from self._format_block(branch, depth + 1)
                if otherwise:
                    yield from wrap_statement("} else {", depth)
                    yield from self._format_block(otherwise, depth + 1)
                yield from wrap_statement("}", depth)
            case ir.Switch():
                yield from self._format_switch(statement, depth)
            case ir.Section(heading):
                yield from wrap_statement(format_comment(heading), depth)
                yield from self._format_section_body(statement, depth)
            case _:
                assert_never(statement)

    def _format_section_body(self, section: ir.Section, depth: int) -> Iterator[str]:
        body = section.body
        lines: Iterable[str] = ()
        if isinstance(section, ir.DelayShift):
            body = ()
            lines = self._history.format_shift()
        elif isinstance(section, ir.MatrixProduct):
            printer = MatrixPrinter(
                section, self._identifiers, self._history, self._layers, self._format_cast
            )
            body = tuple(printer.other_statements)
            lines = printer.format_statements()
        for line in lines:
            yield from wrap_statement(line, depth)
        yield from self._format_block(body, depth)

    def _format_adaptive_element(self, statement: ir.EvaluateAdaptive) -> Iterator[str]:
        """Yield unwrapped statements that store the element's pattern and compute its response."""
        member = f"m->{self._identifiers.get_variable_name('element', statement.target.name)}"
        for i, value in enumerate(statement.pattern):
            yield f"{member}.pattern[{i}] = {self._format_cast(value, 'int16_t')};"
        call = self._identifiers.call_helper(
            "compute_response",
            f"{member}.weights",
            f"{member}.pattern",
            len(statement.pattern),
            statement.element.bias,
        )
        target = self._format_expression(statement.target)
        yield f"{member}.response = {call};"
        yield f"uint8_t {target} = {member}.response;"
        yield f"(void){target};"

    def _format_switch(self, switch: ir.Switch, depth: int) -> Iterator[str]:
        yield from wrap_statement("switch (m->state) {", depth)
        if not self._has_terminal_states:
            yield from wrap_statement("default: /* reached only if m->state is corrupted */", depth)
        for state, block in switch.cases:
            yield from wrap_statement(f"case {self._identifiers.states[state]}: {{", depth)
            yield from self._format_block(block, depth + 1)
            yield from wrap_statement("break;", depth + 1)
            yield from wrap_statement("}", depth)
        if self._has_terminal_states:
            yield from wrap_statement("default: /* a terminal state holds its outputs */", depth)
            yield from wrap_statement("break;", depth + 1)
        yield from wrap_statement("}", depth)

    def _format_cast(self, value: ir.Expression, c_type: str) -> str:
        """Return `value` as an expression of type `c_type`, which must cover its range."""
        if c_type in ("int32_t", self._get_storage_type(value)) or isinstance(value, ir.Constant):
            return self._format_expression(value)
        return f"({c_type}){self._format_operand(value)}"

    def _format_operand(self, value: ir.Expression) -> str:
        """Return `value` in a form that has higher precedence than any binary operator or cast."""
        text = self._format_expression(value)
        is_call = isinstance(value, ir.Clip) or (
            isinstance(value, ir.Shift) and value.range.low < 0
        )
        is_atomic = isinstance(value, ir.Constant | ir.HoldCounter) or self._get_storage_type(value)
        return text if is_call or is_atomic else f"({text})"

    def _format_expression(self, value: ir.Expression) -> str:
        identifiers = self._identifiers
        match value:
            case ir.Constant(code, port_name):
                return identifiers.format_code(code, port_name)
            case ir.Port("flag", name):
                return name
            case ir.Port(direction, name):
                self._used_parameters.add(direction)
                enumerators = identifiers.inputs if direction == "in" else identifiers.outputs
                return f"{direction}[{enumerators[name]}]"
            case ir.Variable() if value in self._layers:
                return self._layers.format_element(value)
            case ir.Variable(role, name, _, None):
                return identifiers.get_variable_name(role, name)
            case ir.Variable() if value in self._history.indices:
                return f"m->history[{self._history.format_index(value)}]"
            case ir.Variable(role, name):
                return f"m->{identifiers.get_variable_name(role, name)}"
            case ir.Sensor():
                return f"m->{identifiers.get_sensor_name(value)}.code"
            case ir.HoldCounter(sensor):
                accessor = ".grace" if has_sensor_struct(self._step, sensor) else ""
                return f"m->{identifiers.get_sensor_name(sensor)}{accessor}"
            case ir.Sum():
                return self._format_sum(value)
            case ir.Product(left, right):
                cast = "" if self._is_32_bit(left) else "(int32_t)"
                return f"{cast}{self._format_operand(left)} * {self._format_operand(right)}"
            case ir.Shift(operand, bits) if value.range.low < 0:
                return identifiers.call_helper("shift", self._format_expression(operand), bits)
            case ir.Shift(operand, bits):
                return f"{self._format_operand(operand)} >> {bits}"
            case ir.Remainder(operand):
                mask = value.range.high
                return f"(int32_t)((uint32_t){self._format_operand(operand)} & {mask:#x}u)"
            case ir.Clip(operand, (low, high)):
                text = self._format_expression(operand)
                if high == operand.range.high:
                    return identifiers.call_helper("clip_low", text, low)
                if low == operand.range.low:
                    return identifiers.call_helper("clip_high", text, high)
                if low == -high and identifiers.shares_clips:
                    return identifiers.call_helper("saturate", text, high)
                return identifiers.call_helper("clip", text, low, high)
            case ir.Select(condition, if_true, if_false):
                test = self._format_expression(condition)
                branches = f"{self._format_operand(if_true)} : {self._format_operand(if_false)}"
                return f"{test}{SOFT_BREAK}? {branches}"
            case ir.Compare(ir.Sum() as left, operator, right):
                return f"{self._format_sum(left)} {operator} {self._format_operand(right)}"
            case ir.Compare(left, operator, right):
                return f"{self._format_operand(left)} {operator} {self._format_operand(right)}"
            case ir.Member(operand, _, port_name) if bitmap := value.bitmap:
                literals = (f"{byte:#04x}" for byte in bitmap)
                table = identifiers.define_table("uint8_t", port_name, literals)
                bit_index = self._format_expression(build_sum([(1, operand)], -operand.range.low))
                return identifiers.call_helper("member", table, bit_index)
            case ir.Member(_, intervals):
                tests = [self._format_interval_test(value, interval) for interval in intervals]
                if len(tests) == 1:
                    return tests[0]
                return _OR.join(f"({test})" if _AND in test else test for test in tests)
            case ir.All(conditions):
                tests = [self._format_expression(condition) for condition in conditions]
                return _AND.join(f"({test})" if _OR in test else test for test in tests)
            case ir.NoTimeout():
                return f"(faults & {identifiers.prefix}_TIMED_OUT) == 0"
        raise AssertionError(value)

    def _format_sum(self, weighted_sum: ir.Sum) -> str:
        # An int may have only 16 bits, so a sum that needs more casts each operand to int32_t.
        needs_32_bits = weighted_sum.max_partial_sum > CODE_LIMIT
        terms = []
        for weight, value in weighted_sum.terms:
            cast = "(int32_t)" if needs_32_bits and not self._is_32_bit(value) else ""
            magnitude = abs(weight)
            operand = self._format_operand(value)
            if magnitude <= 1:
                text = f"{cast}{operand}"
            elif value.range.magnitude == 1 and not isinstance(value, ir.Product):
                # An operand in -1..1 selects the weight, so that a processor without a hardware
                # multiplier needs no multiplication routine.
                negative_case = f"{operand} < 0 ? -{magnitude} : " if value.range.low < 0 else ""
                text = f"{cast}({negative_case}{operand} ? {magnitude} : 0)"
            else:
                text = f"{magnitude} * {cast}{operand}"
            terms.append((weight, text))
        if weighted_sum.bias:
            terms.append((weighted_sum.bias, str(abs(weighted_sum.bias))))
        return join_signed_terms(terms)

    def _format_interval_test(self, membership: ir.Member, interval: Range) -> str:
        """Return a test that the operand lies in `interval`, without redundant comparisons."""
        operand = self._format_operand(membership.value)
        low, high = (self._identifiers.format_code(code, membership.port_name) for code in interval)
        if low == high:
            return f"{operand} == {low}"
        tests = []
        if interval.low > membership.value.range.low:
            tests.append(f"{operand} >= {low}")
        if interval.high < membership.value.range.high:
            tests.append(f"{operand} <= {high}")
        return _AND.join(tests)

    def _is_32_bit(self, value: ir.Expression) -> bool:
        """Return whether the C expression for `value` is known to have the type int32_t."""
        return isinstance(value, ir.Product) or self._get_storage_type(value) == "int32_t"

    def _get_target_type(self, target: ir.Port | ir.Variable) -> str:
        if isinstance(target, ir.Port):
            return self._identifiers.code_type if target.direction == "in" else "int16_t"
        is_array_element = target in self._history.indices or target in self._layers
        return "int16_t" if is_array_element else select_type(target.range)

    def _get_storage_type(self, value: ir.Expression) -> str | None:
        """Return the C type of a port, sensor or variable, or None for any other expression."""
        if isinstance(value, ir.Sensor):
            return self._identifiers.code_type
        return self._get_target_type(value) if isinstance(value, ir.Port | ir.Variable) else None


def has_sensor_struct(step: ir.Step, sensor: ir.Sensor) -> bool:
    """Return whether `sensor` is stored as a NAME_sensor_t.

    A clamped sensor whose code `step` never reads is stored as its hold counter alone.
    """
    return step.sensors[sensor] or not sensor.is_clamped
