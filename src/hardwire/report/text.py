"""The text form of a machine, which `hardwire show` prints. docs/rules.md defines the notation."""

import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from hardwire.machine.base import HOLD_COUNTER_RESET
from hardwire.machine.coders import Cuts, Linear, Scaled, Symbols
from hardwire.machine.model import Guard, Input, Link, Machine, Output, Signal
from hardwire.report.formatting import (
    SOFT_BREAK,
    escape_control_characters,
    format_float32,
    format_name,
    format_number,
    format_symbol,
)
from hardwire.report.formulas import FormulaFormatter
from hardwire.report.matrix import format_matrix
from hardwire.report.protection import describe_missing_protection

LINE_WIDTH = 100
_MAX_RESERVED_WIDTH = 44
"""The maximum width that is reserved for one column when the others need more."""
_COLUMN_SEPARATOR = " " * 4


def describe(machine: Machine) -> str:
    """Return the inputs, outputs, signals, states and guards of `machine` in the user's units."""
    formatter = FormulaFormatter(machine)
    inputs = (
        (input_spec.name, _describe_input(input_spec, formatter)) for input_spec in machine.inputs
    )
    outputs = (
        (output_spec.name, _describe_output(output_spec, formatter))
        for output_spec in machine.outputs
    )
    interface = []
    if machine.period:
        interface.append(f"period {format_number(machine.period, machine.period / 1e6)} s")
    interface += "inputs", *_format_definitions(inputs, "  ")
    interface += "outputs", *_format_definitions(outputs, "  ")
    sections = [interface]
    if machine.signals:
        sections += _describe_signals(machine, formatter)
    has_multiple_states = len(machine.states) > 1
    for index, state in enumerate(machine.states):
        title = "rules"
        if has_multiple_states:
            title = f"state {format_symbol(state.name)}{'' if index else ' (initial)'}"
        if state.label is not None:
            title += f" (terminal): {format_symbol(state.label)}"
        sections.append([title, *_format_rules(state.links, formatter, has_multiple_states)])
    if machine.guards:
        title = "guards, after every link"
        if len(machine.guards) > 1:
            title += " (a later one wins)"
        guard_lines = _format_rules(machine.guards, formatter, should_show_targets=False)
        sections.append([title, *guard_lines])
    if fault_lines := _describe_faults(machine):
        sections.append(fault_lines)
    return "\n\n".join("\n".join(section) for section in sections) + "\n"


def describe_guard(guard: Guard, formatter: FormulaFormatter) -> str:
    """Return `guard` on one line."""
    condition = " and ".join(map(formatter.format_condition, guard.when))
    assignments = ", ".join(_format_assignments(guard, formatter))
    return f"when {condition}: {assignments}".replace(SOFT_BREAK, " ")


def _describe_input(input_spec: Input, formatter: FormulaFormatter) -> str:
    name = input_spec.name
    coder = input_spec.coder
    unit = _format_unit(input_spec.unit)
    if isinstance(coder, Linear) and coder.modulus:
        period = format_number(coder.modulus * coder.scale, 0)
        clauses = [f"any number modulo {period}{unit}, in steps of {format_number(coder.scale)}"]
    elif isinstance(coder, Linear):
        low, high = (formatter.format_reading(name, code) for code in input_spec.valid_codes)
        clauses = [f"{low} to {high}{unit}, in steps of {format_number(coder.scale)}"]
    else:
        clauses = [_describe_domain(name, formatter) + unit]
    if isinstance(coder, Cuts) and coder.valid_range:
        clauses.append(f"valid from {' to '.join(map(format_float32, coder.valid_range))}")
    if input_spec.stuck_after:
        clauses.append(f"stuck after {input_spec.stuck_after:,} steps")
    if isinstance(input_spec.on_fault, int):
        clauses.append(f"on fault {formatter.format_reading(name, input_spec.on_fault)}")
    elif input_spec.on_fault == "hold":
        clauses.append("on fault hold")
    return f";{SOFT_BREAK}".join(clauses)


def _describe_output(output_spec: Output, formatter: FormulaFormatter) -> str:
    limits = []
    if output_spec.rate and isinstance(output_spec.decoder, Scaled):
        max_change = format_number(output_spec.rate * output_spec.decoder.scale)
        limits.append(f"moves at most {max_change} a step")
    if output_spec.dwell:
        on_steps, off_steps = output_spec.dwell
        limits.append(f"stays on at least {on_steps:,} steps, and off {off_steps:,}")
    if limits and output_spec.unless:
        limits.append(f"unless {format_name(output_spec.unless)} is 1")
    domain = _describe_domain(output_spec.name, formatter) + _format_unit(output_spec.unit)
    safe_value = formatter.format_code(output_spec.name, output_spec.safe)
    return f";{SOFT_BREAK}".join([domain, f"safe {safe_value}", *limits])


def _format_unit(unit: str) -> str:
    return f" {escape_control_characters(unit)}" if unit else ""


def _describe_domain(name: str, formatter: FormulaFormatter) -> str:
    """Describe the values that the input or output `name` can take."""
    coder = formatter.coders[name]
    separator = f",{SOFT_BREAK}"
    if isinstance(coder, Symbols):
        return f"one of {separator.join(map(format_symbol, coder.names))}"
    if isinstance(coder, Cuts):
        points = separator.join(map(format_float32, coder.points))
        return f"cut at {points}" if points else "any number"
    if isinstance(coder, Linear | Scaled):
        return " to ".join(formatter.format_code(name, code) for code in formatter.ranges.of[name])
    return f"integers {coder.start} to {coder.start + coder.count - 1}"


def _describe_signals(machine: Machine, formatter: FormulaFormatter) -> list[list[str]]:
    """Return the section that defines the signals, and a section with the matrix of each block."""
    formulas = {}
    matrix_sections = []
    for name, block in machine.blocks.items():
        rows = {}
        for signal in block.rows:
            label = format_name(signal.name)
            rows[label] = formatter.format_matrix_row(signal, f"{format_name(name)}({label})")
            formulas[signal.name] = rows[label].formula
        operands = list(map(formatter.format_operand, block.columns))
        lines = format_matrix(rows, operands, LINE_WIDTH)
        title = f"block {format_name(name)}: the factor of each operand in each signal's sum"
        matrix_sections.append([title, *lines])
    definitions = []
    for signal in machine.signals:
        formula = formulas.get(signal.name) or formatter.format_signal(signal)
        definitions.append((signal.name, _describe_signal(signal, formula, formatter)))
    return [["signals", *_format_definitions(definitions, " = ")], *matrix_sections]


def _describe_signal(signal: Signal, formula: str, formatter: FormulaFormatter) -> str:
    text = formula
    if adaptive := signal.element.adaptive:
        # The weights of an adaptive element are counters, so they are printed as integers.
        terms = (
            f"{'-' if term.weight < 0 else '+'} {abs(term.weight)} {format_name(term.of)}"
            for term in signal.element.terms
        )
        sum_text = re.sub(r"^(\+|(-)) ", r"\2", SOFT_BREAK.join(terms))
        probability = format_number(adaptive.chance / 256)
        text = (
            f"[{sum_text} > {-signal.element.bias}];{SOFT_BREAK}"
            f"adaptive to ±{adaptive.bound}, with probability {probability}"
        )
    if signal.reset is None:
        return text
    return f"{text};{SOFT_BREAK}starts from {formatter.format_code(signal.name, signal.reset)}"


def _describe_faults(machine: Machine) -> list[str]:
    lines = []
    if any(input_spec.is_protected for input_spec in machine.inputs):
        lines.append("A reading that is missing or outside its range is a fault.")
        if any(input_spec.on_fault == "safe" for input_spec in machine.inputs):
            lines[-1] += f" After {HOLD_COUNTER_RESET} in a row, outputs go safe."
    elif any(input_spec.is_sensor for input_spec in machine.inputs):
        lines.append(
            f"Outputs go safe once a measurement has been missing for {HOLD_COUNTER_RESET} steps."
        )
    if warning := describe_missing_protection(machine):
        lines += textwrap.wrap(warning, LINE_WIDTH)
    return lines


def _format_definitions(definitions: Iterable[tuple[str, str]], separator: str) -> Iterator[str]:
    """Yield the (name, text) pairs of `definitions` as two aligned columns."""
    texts = {format_name(name): text for name, text in definitions}
    name_width = min(max(map(len, texts)), _MAX_RESERVED_WIDTH)
    indent = 4 + name_width + len(separator)
    for name, text in texts.items():
        yield from _wrap_line(f"  {name:{name_width}}{separator}{text}", LINE_WIDTH, indent)


def _format_rules(
    rules: Sequence[Link | Guard], formatter: FormulaFormatter, should_show_targets: bool
) -> Iterator[str]:
    """Yield `rules` in aligned columns: condition, assignments and target state.

    A condition that is too long for its column gets lines of its own.
    """
    if not rules:
        return
    default_condition = "  otherwise" if len(rules) > 1 else "  always"
    conditions = [
        "  when " + f"{SOFT_BREAK}and ".join(map(formatter.format_condition, rule.when))
        if rule.when
        else default_condition
        for rule in rules
    ]
    actions = [list(_format_assignments(rule, formatter)) for rule in rules]
    targets = [
        f"{_COLUMN_SEPARATOR}-> {format_symbol(rule.to)}"
        if should_show_targets and isinstance(rule, Link)
        else ""
        for rule in rules
    ]

    target_width = min(max(map(len, targets)), _MAX_RESERVED_WIDTH // 2)
    available_width = LINE_WIDTH - len(_COLUMN_SEPARATOR) - target_width
    reserved_width = min(max(len(line) for lines in actions for line in lines), _MAX_RESERVED_WIDTH)
    condition_width = max(
        (len(text) for text in conditions if len(text) <= available_width - reserved_width),
        default=0,
    )
    wrapped_actions = [
        [
            part
            for line in lines
            for part in _wrap_line(line, available_width - condition_width, _get_indent(line) + 4)
        ]
        for lines in actions
    ]
    action_width = max(len(line) for lines in wrapped_actions for line in lines)
    for condition, lines, target in zip(conditions, wrapped_actions, targets, strict=True):
        if len(condition) > condition_width:
            yield from _wrap_line(condition, LINE_WIDTH, len("  when "))
            condition = ""
        rows = itertools.zip_longest(
            [condition.replace(SOFT_BREAK, " ")], lines, [target], fillvalue=""
        )
        for condition_cell, action_cell, target_cell in rows:
            yield (
                f"{condition_cell:{condition_width}}{_COLUMN_SEPARATOR}"
                f"{action_cell:{action_width}}{target_cell}"
            ).rstrip()


def _format_assignments(rule: Link | Guard, formatter: FormulaFormatter) -> Iterator[str]:
    for assignment in rule.do:
        first_line, *candidate_lines = formatter.format_value(assignment.name, assignment.value)
        yield f"{format_name(assignment.name)} = {first_line}"
        yield from (f"  {line}" for line in candidate_lines)


def _get_indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _wrap_line(text: str, width: int, indent: int) -> Iterator[str]:
    """Wrap `text` to `width` at its soft breaks, and indent the continuation lines."""
    line, *segments = text.split(SOFT_BREAK)
    for segment in segments:
        if len(line) + 1 + len(segment) > width:
            yield line
            line = " " * indent + segment
        else:
            line += " " + segment
    yield line
