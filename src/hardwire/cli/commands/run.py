"""`hardwire run`: compute a machine's outputs for a table of inputs."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hardwire.cli import flags
from hardwire.cli.keywords import collect_keywords
lazy from hardwire.config.options import parse_options
lazy from hardwire.export.file_transaction import prepare_output_file
lazy from hardwire.machine import load
lazy from hardwire.tasks.inference import format_csv, run_on_table


def run_machine(
    context: typer.Context,
    machine: flags.MachinePath,
    inputs: Annotated[Path, Argument(help="A table with a column for each input.")],
    out: Annotated[
        Path | None, Option(help="Write the CSV to this file, not to standard output.")
    ] = None,
    encoding: flags.Encoding = None,
    delimiter: flags.Delimiter = None,
    decimal: flags.Decimal = None,
    header_row: flags.HeaderRow = None,
    time_unit: flags.TimeUnit = None,
    time_format: flags.TimeFormat = None,
    time_column: flags.TimeColumn = None,
    episode_column: flags.EpisodeColumn = None,
    period: Annotated[
        float | None, Option(help="Seconds between steps. By default, the machine's.")
    ] = None,
    overwrite: flags.OverwriteFile = False,
) -> None:
    """Run a machine over a table, and write one row of outputs for each row of inputs."""
    keywords = collect_keywords(context, exclude=("machine", "inputs", "out", "overwrite"))
    options = parse_options(**keywords)
    loaded_machine = load(machine)
    input_paths = (inputs, machine, machine / "machine.json")
    output_files = prepare_output_file(out, overwrite, input_paths) if out else None
    text = format_csv(run_on_table(loaded_machine, inputs, options))
    if out and output_files:
        output_files.write_files({out: text})
    else:
        sys.stdout.write(text)
