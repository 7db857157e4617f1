"""Rendering of the C header from its template."""

from hardwire.export.c.delay_lines import History
from hardwire.export.c.floats import format_input_encoding, format_output_decoding
from hardwire.export.c.identifiers import Identifiers
from hardwire.export.c.state_struct import compute_crc_seed, list_struct_members
from hardwire.export.c.step import StepPrinter
from hardwire.export.formatting import format_comment, format_list
from hardwire.export.identifiers import group_states_by_label
from hardwire.export.lowering import lower_machine
from hardwire.export.online_learning import OnlineLearningConfig
from hardwire.export.port_comments import describe_encoding, describe_input
from hardwire.export.templates import render_template
from hardwire.machine import Machine
from hardwire.machine.base import HOLD_COUNTER_RESET, MISSING_INPUT_HOLD_STEPS, WIDE_CODE_LIMIT


def render_header(machine: Machine, name: str, learning: OnlineLearningConfig | None) -> str:
    """Return the text of the header for `machine`, with `name` as the identifier prefix."""
    step = lower_machine(machine, adaptive=bool(learning))
    identifiers = Identifiers(machine, name)
    history = History(step, identifiers)
    members = list_struct_members(step, identifiers, history)
    printer = StepPrinter(
        step,
        identifiers,
        history,
        has_terminal_states=bool(machine.labels),
        has_shadow_weights=bool(learning and learning.triplicate),
    )
    # Formatting these lines registers the helpers and tables that the template then defines.
    step_lines = printer.format_body()
    encoding_lines: list[str] = []
    wide_encoding_lines: list[str] = []
    for spec in machine.inputs:
        lines = wide_encoding_lines if spec.is_wide else encoding_lines
        lines += format_input_encoding(spec, identifiers)
    decoding_lines = [
        line for spec in machine.outputs for line in format_output_decoding(spec, identifiers)
    ]
    return render_template(
        "c/header.h.j2",
        name=name,
        machine=machine,
        learning=learning,
        identifiers=identifiers,
        members=members,
        history=history,
        crc_seed=compute_crc_seed(machine, members, learning),
        adaptive_elements=step.adaptive_elements,
        states_by_label=group_states_by_label(machine),
        hold_steps=MISSING_INPUT_HOLD_STEPS,
        hold_counter_reset=HOLD_COUNTER_RESET,
        step_lines=step_lines,
        encoding_lines=encoding_lines,
        wide_encoding_lines=wide_encoding_lines,
        wide_code_limit=WIDE_CODE_LIMIT,
        decoding_lines=decoding_lines,
        describe_encoding=describe_encoding,
        describe_input=describe_input,
        format_comment=format_comment,
        format_list=format_list,
    )
