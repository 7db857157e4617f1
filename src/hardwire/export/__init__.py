"""Source code generation from a machine.

All back ends print the same intermediate representation, and each is imported on first use.
"""

from os import PathLike
from pathlib import Path

from hardwire.config.validators import validate_integer
from hardwire.errors import InputError, suggest_names
from hardwire.export.identifiers import make_identifier
from hardwire.export.online_learning import OnlineLearningConfig
from hardwire.export.overwrite_policy import save_export
from hardwire.machine import Machine
lazy from hardwire.export.arduino import render_files as render_arduino_files
lazy from hardwire.export.c import render_files as render_c_files
lazy from hardwire.export.python import render_files as render_python_files
lazy from hardwire.export.verilog import render_files as render_verilog_files
lazy from hardwire.report.diagram import render_dot, render_mermaid

__all__ = ["OnlineLearningConfig", "export", "make_identifier", "render_files"]

LANGUAGES = ("c", "arduino", "verilog", "python", "dot", "mermaid")
ADAPTIVE_LANGUAGES = ("c", "arduino", "verilog")
"""The languages whose exports support online learning."""


def render_files(
    machine: Machine,
    to: str,
    name: str,
    learning: OnlineLearningConfig | None = None,
    handover: bool = False,
) -> dict[str, str]:
    """Return the files of the export of `machine` to the language `to`, as {relative path: text}.

    File names and identifiers are derived from `make_identifier(name)`.
    """
    if to not in LANGUAGES:
        hint = suggest_names(to, LANGUAGES)
        raise InputError(f'Cannot export to "{to}". Choose: {", ".join(LANGUAGES)}.{hint}')
    if learning and to not in ADAPTIVE_LANGUAGES:
        raise InputError(f"`adaptive` is for {', '.join(ADAPTIVE_LANGUAGES)}, not {to}.")
    if learning and not any(element.adaptive for element in machine.iterate_elements()):
        raise InputError(
            "`adaptive` needs a machine with an adaptive element. Train one with a threshold "
            'method, such as `method="competition"`.'
        )
    if handover:
        machine = machine.with_handover()
    identifier = make_identifier(name)
    match to:
        case "c":
            return render_c_files(machine, identifier, learning)
        case "arduino":
            return render_arduino_files(machine, identifier, learning)
        case "verilog":
            if learning and handover:
                raise InputError(
                    "The Verilog export cannot save adaptive weights. Pass `adaptive=True` or "
                    "`handover=True`, not both."
                )
            return render_verilog_files(machine, identifier, learning, has_save_ports=handover)
        case "python":
            return render_python_files(machine, identifier)
        case "dot":
            return {f"{identifier}.dot": render_dot(machine, name)}
        case "mermaid":
            return {f"{identifier}.mmd": render_mermaid(machine)}
    raise AssertionError(to)


def export(
    machine: Machine,
    to: str = "c",
    *,
    name: str,
    out: str | PathLike[str],
    overwrite: bool = False,
    adaptive: bool = False,
    triplicate: bool = False,
    seed: int = 0,
    handover: bool = False,
) -> list[Path]:
    """Export `machine` to the language `to`, and return the paths of the export's files.

    The files are written to the directory `out`, which is created if necessary. An existing file
    with different contents is replaced only with `overwrite`, and an edited Arduino sketch is
    never replaced.

    With `adaptive` or `triplicate`, the generated code continues to learn on the device, like
    `machine.adapt(seed, triplicate)`. With `handover`, `machine.with_handover()` is exported.
    """
    learning = None
    if adaptive or triplicate:
        learning = OnlineLearningConfig(validate_integer("seed", seed, 0), triplicate)
    texts = render_files(machine, to.lower(), name, learning, handover)
    files = {Path(out, relative_path): text for relative_path, text in texts.items()}
    save_export(files, overwrite, machine.origin.source if machine.origin else "")
    return list(files)
