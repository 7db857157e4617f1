"""Reading of advice, and resolution of its names against the input and output ports."""

import math
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from hardwire._files import read_text
from hardwire.errors import InputError
from hardwire.language.conditions import (
    Clause,
    Dnf,
    Extreme,
    IsMissing,
    convert_to_dnf,
    resolve_code,
    resolve_name,
)
from hardwire.language.parse import Node, parse_rule
from hardwire.machine import Scaled
from hardwire.ports.port import Port, decode_output, encode_continuous_value, make_output

_MAX_RULES = 500
_MAX_TOTAL_CLAUSES = 2000
"""The limit on the clauses of all rules, counted once for each output that a rule assigns."""
_MAX_FILE_BYTES = 2**20
_RELATIVE_RANGE_TOLERANCE = 1e-6


class Rule(NamedTuple):
    """The advice of one line for one output.

    `output` is the index of the output, `code` the advised code and `value` its decoded value.
    `node` is the output name in the syntax tree.
    """

    when: Dnf
    output: int
    code: int
    value: float
    strength: float
    node: Node

    @property
    def is_always(self) -> bool:
        return self.strength == math.inf

    @property
    def line_location(self) -> str:
        """The source and the line number, without the column."""
        return self.node.location.rpartition(", column")[0]


def requires_missing_input(clause: Clause) -> bool:
    """Return whether `clause` states that some reading is missing."""
    return any(isinstance(predicate, IsMissing) and predicate.holds for predicate in clause)


def read_rules(advice: object, inputs: Sequence[Port], outputs: Sequence[Port]) -> list[Rule]:
    """Return the rules of `advice`, which is a file path or a list of lines."""
    source_name, lines = _read_lines(advice)
    rule_lines = [
        (line_number, line)
        for line_number, line in enumerate(lines, 1)
        if line.strip()[:1] not in ("", "#")
    ]
    if not 0 < len(rule_lines) <= _MAX_RULES:
        raise InputError(f"{source_name} has {len(rule_lines)} rules. It needs 1 to {_MAX_RULES}.")
    rules = []
    clause_count = 0
    for line_number, line in rule_lines:
        for rule in _parse_line(line, f"{source_name}, line {line_number}", inputs, outputs):
            rules.append(rule)
            clause_count += len(rule.when)
            if clause_count > _MAX_TOTAL_CLAUSES:
                raise InputError(
                    f"{rule.line_location}: the rules up to this line exceed the limit of "
                    f'{_MAX_TOTAL_CLAUSES:,} alternatives. Use "or" and "abs" in fewer conditions.'
                )
    return rules


def _read_lines(advice: object) -> tuple[str, list[str]]:
    """Return the name of `advice` in error messages, and its lines."""
    if isinstance(advice, list | tuple):
        return "advice", list(map(str, advice))
    if not isinstance(advice, str | PathLike):
        raise InputError("`advice` must be a file, or a list of lines.")
    return str(advice), read_text(Path(advice), _MAX_FILE_BYTES).split("\n")


def _parse_line(
    line: str, location: str, inputs: Sequence[Port], outputs: Sequence[Port]
) -> Iterator[Rule]:
    """Yield one rule for each output that `line` assigns."""
    parsed_rule = parse_rule(line, location)
    vocabulary = {port.name: port.discrete_values for port in inputs}
    clauses = convert_to_dnf(parsed_rule.condition, vocabulary)
    has_missing_clause = any(map(requires_missing_input, clauses))
    if has_missing_clause and parsed_rule.strength < 0:
        raise parsed_rule.condition.create_error(
            'a rule on a missing reading cannot use "not sensible". State the value to output.'
        )
    is_hard = parsed_rule.strength == math.inf or has_missing_clause
    for predicate in (predicate for clause in clauses for predicate in clause):
        if isinstance(predicate, Extreme) and is_hard:
            raise predicate.node.create_error(
                f'"{predicate.node.text}" is too vague for a guard. '
                f'Give a number, as in "{predicate.name} {">" if predicate.side > 0 else "<"} 50".'
            )
    output_names = [port.name for port in outputs]
    for name_node, value_node in parsed_rule.assignments:
        index = output_names.index(resolve_name(name_node, output_names, "no output is named"))
        code, value = _parse_output_value(outputs[index], value_node)
        yield Rule(clauses, index, code, value, parsed_rule.strength, name_node)


def _parse_output_value(port: Port, word: Node) -> tuple[int, float]:
    """Return the code of the value `word` for the output `port`, and that code's decoded value."""
    output_spec = make_output(port)
    decoder = output_spec.decoder
    if not isinstance(decoder, Scaled):
        code = resolve_code(word, port.name, decoder)
        return code, decode_output(output_spec, code)
    try:
        value = float(word.text)
    except ValueError:
        value = math.nan
    tolerance = _RELATIVE_RANGE_TOLERANCE * max(-decoder.low, decoder.high)
    if not decoder.low - tolerance <= value <= decoder.high + tolerance:
        raise word.create_error(
            f'"{port.name}" takes a number from {decoder.low:g} to {decoder.high:g}, '
            f'not "{word.text}".'
        )
    code = encode_continuous_value(decoder, value)
    return code, decode_output(output_spec, code)
