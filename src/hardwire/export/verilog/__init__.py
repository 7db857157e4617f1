"""The Verilog back end: a Verilog-2005 module with one step per clock cycle, and a test bench."""

import textwrap
from collections.abc import Iterator

from hardwire.export.formatting import format_comment, format_list
from hardwire.export.identifiers import group_states_by_label
from hardwire.export.lowering import lower_machine
from hardwire.export.online_learning import OnlineLearningConfig
from hardwire.export.port_comments import describe_encoding, describe_input
from hardwire.export.stimulus import generate_stimulus
from hardwire.export.templates import render_template
from hardwire.export.vectors import Rows, build_code_vectors, count_input_words
from hardwire.export.verilog.step import StepPrinter
from hardwire.export.verilog.syntax import format_literal, format_type, make_module_name
from hardwire.machine import Cuts, Machine, Symbols
from hardwire.machine.coders import Coder, Decoder
from hardwire.machine.serialization import compute_fingerprint

_LEGEND_WIDTH = 88


def render_files(
    machine: Machine,
    name: str,
    learning: OnlineLearningConfig | None = None,
    vectors: Rows | None = None,
    has_save_ports: bool = False,
) -> dict[str, str]:
    """Return the module and its test bench, by file name.

    The test bench applies `vectors`, which by default are generated from `machine`. With
    `has_save_ports`, the module has ports that save and restore its registers.
    """
    module_name = make_module_name(name)
    step = lower_machine(machine, adaptive=bool(learning), expand_sensors=True)
    printer = StepPrinter(machine, step)
    context: dict[str, object] = {
        "name": module_name,
        "machine": machine,
        "learning": learning,
        "fingerprint": compute_fingerprint(machine) if has_save_ports else None,
        "input_words": count_input_words(machine),
        "step": step,
        "printer": printer,
        "step_lines": list(printer.format_block(step.body, 2)),
        "states_by_label": group_states_by_label(machine),
        "describe_encoding": describe_encoding,
        "describe_input": describe_input,
        "format_comment": format_comment,
        "format_legend": _format_legend,
        "format_list": format_list,
        "format_literal": format_literal,
        "format_type": format_type,
    }
    if vectors is None:
        vectors = build_code_vectors(machine, generate_stimulus(machine).episodes, learning)
    hex_vectors = ["".join(f"{word & 0xFFFF:04x}" for word in row) for row in vectors.tolist()]
    module_text = render_template("verilog/module.v.j2", **context)
    bench_text = render_template("verilog/bench.v.j2", hex_vectors=hex_vectors, **context)
    return {f"{module_name}.v": module_text, f"{module_name}_tb.v": bench_text}


def _format_legend(encoding: Coder | Decoder | tuple[str, ...]) -> Iterator[str]:
    """Return comment lines that list the cut points, symbols or labels of `encoding`.

    The module has no float interface, so the logic that drives its ports needs this information.
    """
    text = ""
    if isinstance(encoding, Cuts):
        text = ", ".join(f"{point:.9g}" for point in encoding.points)
    elif isinstance(encoding, Symbols | tuple):
        names = encoding if isinstance(encoding, tuple) else encoding.names
        text = ", ".join(f"{code}={name!r}" for code, name in enumerate(names))
    return map(format_comment, textwrap.wrap(text, _LEGEND_WIDTH, break_on_hyphens=False))
