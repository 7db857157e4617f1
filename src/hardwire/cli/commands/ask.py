"""`hardwire ask`: run a recognizer interactively."""

import math
import sys

from hardwire.cli import flags
from hardwire.errors import InputError, suggest_names
lazy from hardwire.machine import Input, Symbols, load
lazy from hardwire.machine.query_protocol import require_query_protocol
lazy from hardwire.machine.runtime.marshalling import make_value_converter
lazy from hardwire.machine.tariff import compute_total_cost
lazy from hardwire.names import is_missing
lazy from hardwire.report.formatting import escape_control_characters

_MAX_LISTED_SYMBOLS = 12


def ask_questions(machine: flags.MachinePath) -> None:
    """Prompt for each test that a recognizer requests. An empty answer is a missing reading."""
    recognizer = load(machine)
    require_query_protocol(recognizer)
    input_names = [input_spec.name for input_spec in recognizer.inputs]
    requested_indices = []

    def read_test(name: str) -> str:
        requested_indices.append(input_names.index(name))
        return _read_answer(recognizer.inputs[requested_indices[-1]])

    print(escape_control_characters(recognizer.recognize(read_test)))
    prices = recognizer.tariff.prices if recognizer.tariff else ()
    total_cost = compute_total_cost([prices[index] for index in requested_indices])
    print(f"{len(requested_indices)} test(s), which cost {total_cost:g}", file=sys.stderr)


def _read_answer(input_spec: Input) -> str:
    """Prompt until the answer is a valid reading of `input_spec`, or a missing one."""
    symbols = input_spec.coder.names if isinstance(input_spec.coder, Symbols) else ()
    listed_symbols = list(symbols[:_MAX_LISTED_SYMBOLS])
    if len(symbols) > _MAX_LISTED_SYMBOLS:
        listed_symbols.append("...")
    hint = f" ({', '.join(listed_symbols)})" if symbols else ""
    prompt = escape_control_characters(f"{input_spec.name}{hint}?")
    while True:
        print(prompt, end=" ", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        if not line:
            raise InputError(f'\nThe answers ended before one was given for "{input_spec.name}".')
        answer = line.strip()
        try:
            if is_missing(answer) or not math.isnan(make_value_converter(input_spec)(answer)):
                return answer
            reason = f"is none of those.{suggest_names(answer, symbols)}"
        except ValueError:
            reason = "is not a number such as 1.5."
        message = f'"{answer}" {reason} Leave it empty if it is not known.'
        print(escape_control_characters(message), file=sys.stderr)
