"""Formatting of the IR as the body of a Python method that allocates no heap memory.

MicroPython allocates a call frame on the heap if its locals and operand stack exceed 11 words
(VM_MAX_STATE_ON_STACK in py/objfun.c). Temporaries are therefore attributes: the only locals are
the three arguments, and no lowered expression needs more than 7 words of stack.
"""

from collections.abc import Iterator, Sequence

from hardwire.export import ir
from hardwire.export.constant_folding import build_sum
from hardwire.export.formatting import INDENT, SOFT_BREAK, join_signed_terms, wrap_statement
from hardwire.export.identifiers import Namespace
from hardwire.machine import Machine

_MAX_LINEAR_SEARCH_STATES = 8


class StepPrinter:
    """Formats IR blocks as Python, and records the definitions that they need.

    `bitmap_names` maps the bitmap of each large set to the name of its module constant.
    `temporaries` holds the names of the attributes that are used only within one step.
    """

    def __init__(self, machine: Machine, namespace: Namespace) -> None:
        self._namespace = namespace
        self._missing_code = machine.missing_code
        self._state_indices = {state.name: i for i, state in enumerate(machine.states)}
        self._port_indices = {spec.name: i for i, spec in enumerate(machine.inputs)}
        self._port_indices |= {spec.name: i for i, spec in enumerate(machine.outputs)}
        self.bitmap_names: dict[bytes, str] = {}
        self.temporaries: set[str] = set()

    def format_block(self, block: ir.Block, depth: int) -> Iterator[str]:
        if not block:
            yield f"{INDENT * depth}pass"
        for i, statement in enumerate(block):
            if i and isinstance(statement, ir.Section):
                yield ""
            yield from self._format_statement(statement, depth)

    def _format_statement(self, statement: ir.Statement, depth: int) -> Iterator[str]:
        indent = INDENT * depth
        match statement:
            case ir.Set(target, ir.Member() | ir.Compare() | ir.All() as condition):
                prefix = f"{self._format_expression(target)} = 1 if "
                yield from self._wrap_expression(prefix, condition, " else 0", depth)
            case ir.Set(target, value):
                prefix = f"{self._format_expression(target)} = "
                yield from self._wrap_expression(prefix, value, "", depth)
            case ir.Goto(state):
                yield f"{indent}self.state = {self._state_indices[state]}  # {state!a}"
            case ir.If(branches, otherwise):
                for i, (test, branch) in enumerate(branches):
                    yield from self._wrap_expression("elif " if i else "if ", test, ":", depth)
                    yield from self.format_block(branch, depth + 1)
                if otherwise:
                    yield f"{indent}else:"
                    yield from self.format_block(otherwise, depth + 1)
            case ir.Switch(cases):
                yield from self._format_cases(cases, depth)
            case ir.Section(heading, body):
                yield f"{indent}# {heading}"
                yield from self.format_block(body, depth)

    def _format_cases(self, cases: Sequence[tuple[str, ir.Block]], depth: int) -> Iterator[str]:
        """Yield a dispatch on the state. Python has no jump table, so it uses binary search."""
        indent = INDENT * depth
        if len(cases) > _MAX_LINEAR_SEARCH_STATES:
            middle = len(cases) // 2
            middle_state, _ = cases[middle]
            yield f"{indent}if self.state < {self._state_indices[middle_state]}:"
            yield from self._format_cases(cases[:middle], depth + 1)
            yield f"{indent}else:"
            yield from self._format_cases(cases[middle:], depth + 1)
            return
        for i, (state, block) in enumerate(cases):
            keyword = "elif" if i else "if"
            yield f"{indent}{keyword} self.state == {self._state_indices[state]}:  # {state!a}"
            yield from self.format_block(block, depth + 1)

    def _wrap_expression(
        self, prefix: str, value: ir.Expression, suffix: str, depth: int
    ) -> list[str]:
        """Return the lines of a statement. `value` is parenthesized if it spans several lines."""
        text = self._format_expression(value)
        lines = wrap_statement(f"{prefix}{text}{suffix}", depth)
        return lines if len(lines) == 1 else wrap_statement(f"{prefix}({text}){suffix}", depth)

    def _format_operand(self, value: ir.Expression) -> str:
        text = self._format_expression(value)
        is_atomic = isinstance(value, ir.Constant | ir.Port | ir.Variable | ir.Clip)
        return text if is_atomic else f"({text})"

    def _format_expression(self, value: ir.Expression) -> str:
        match value:
            case ir.Constant(code, port_name):
                return (
                    "MISSING" if port_name is not None and code == self._missing_code else str(code)
                )
            case ir.Port("flag", name):
                return f"self.{name}"
            case ir.Port(direction, name):
                return f"{'codes' if direction == 'in' else 'out'}[{self._port_indices[name]}]"
            case ir.Variable(role, name, _, None):
                attribute = f"_{self._namespace.get_variable_name(role, name)}"
                self.temporaries.add(attribute)
                return f"self.{attribute}"
            case ir.Variable(role, name):
                return f"self.{self._namespace.get_variable_name(role, name)}"
            case ir.Sum():
                return self._format_sum(value)
            case ir.Product(left, right):
                return f"{self._format_operand(left)} * {self._format_operand(right)}"
            case ir.Shift(operand, bits):
                return f"{self._format_operand(operand)} >> {bits}"
            case ir.Remainder(operand):
                return f"{self._format_operand(operand)} & {value.range.high:#x}"
            case ir.Clip(operand, (low, high)):
                text = self._format_expression(operand)
                if low > operand.range.low:
                    text = f"max({text}, {low})"
                if high < operand.range.high:
                    text = f"min({text}, {high})"
                return text
            case ir.Select(condition, if_true, if_false):
                test = self._format_expression(condition)
                true_text = self._format_operand(if_true)
                return f"{true_text} if {test} else {self._format_operand(if_false)}"
            case ir.Compare(ir.Sum() as left, operator, right):
                return f"{self._format_sum(left)} {operator} {self._format_expression(right)}"
            case ir.Compare(left, operator, right):
                return f"{self._format_operand(left)} {operator} {self._format_expression(right)}"
            case ir.Member(operand) if bitmap := value.bitmap:
                table = self.bitmap_names.setdefault(bitmap, f"_SET_{len(self.bitmap_names)}")
                bit_index = self._format_operand(build_sum([(1, operand)], -operand.range.low))
                return f"{table}[{bit_index} >> 3] >> ({bit_index} & 7) & 1"
            case ir.Member(operand, intervals):
                text = self._format_operand(operand)
                return f"{SOFT_BREAK}or ".join(
                    f"{text} == {low}" if low == high else f"{low} <= {text} <= {high}"
                    for low, high in intervals
                )
            case ir.All(conditions):
                return f"{SOFT_BREAK}and ".join(
                    self._format_operand(condition)
                    if isinstance(condition, ir.Member)
                    else self._format_expression(condition)
                    for condition in conditions
                )
        raise AssertionError(value)

    def _format_sum(self, weighted_sum: ir.Sum) -> str:
        terms = []
        for weight, value in weighted_sum.terms:
            operand = self._format_operand(value)
            terms.append((weight, operand if abs(weight) == 1 else f"{abs(weight)} * {operand}"))
        if weighted_sum.bias:
            terms.append((weighted_sum.bias, str(abs(weighted_sum.bias))))
        return join_signed_terms(terms)
