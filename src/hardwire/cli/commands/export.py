"""`hardwire export`: write a machine as source code."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from hardwire.cli import flags
from hardwire.cli.keywords import collect_keywords
lazy from hardwire.api.output_directory import get_export_name
lazy from hardwire.export import export
lazy from hardwire.machine import load


def export_machine(
    context: typer.Context,
    machine: flags.MachinePath,
    to: Annotated[str, Option(help="c, arduino, verilog, python, dot or mermaid.")] = "c",
    name: flags.Name = None,
    out: Annotated[Path, Option(help="The output directory.")] = Path(),
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a file that differs, except an edited sketch.")
    ] = False,
    adaptive: flags.Adaptive = False,
    triplicate: flags.Triplicate = False,
    seed: flags.DeviceSeed = 0,
    handover: Annotated[
        bool, Option("--handover", help="Add inputs for bumpless transfer from manual control.")
    ] = False,
) -> None:
    """Write a machine as source code."""
    keywords = collect_keywords(context, exclude=("machine", "name"))
    loaded_machine = load(machine)
    export_name = name or get_export_name(loaded_machine, machine)
    print(*export(loaded_machine, name=export_name, **keywords), sep="\n")
