"""`hardwire report`: write a machine's report as one HTML file."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hardwire.cli import flags
from hardwire.cli.keywords import collect_keywords
lazy from hardwire._files import is_stream
lazy from hardwire.api.report import write_report
lazy from hardwire.cli.streams import divert_stdout


def write_machine_report(
    context: typer.Context,
    machine: flags.MachinePath,
    source: Annotated[
        str | None, Argument(help="A source on which to score it again, as for eval.")
    ] = None,
    out: Annotated[Path | None, Option(help="By default, report.html beside the machine.")] = None,
    overwrite: flags.Overwrite = False,
    seed: Annotated[int | None, Option(help="The seed of the episodes; 0 by default.")] = None,
    horizon: flags.Horizon = None,
    delay: flags.Delay = None,
    noise: flags.Noise = None,
    gain_spread: flags.GainSpread = None,
    baseline: flags.Baseline = None,
    parameters: flags.Parameters = None,
    env_arg: flags.EnvArgs = None,
    encoding: flags.Encoding = None,
    delimiter: flags.Delimiter = None,
    decimal: flags.Decimal = None,
    header_row: flags.HeaderRow = None,
    time_unit: flags.TimeUnit = None,
    time_format: flags.TimeFormat = None,
    time_column: flags.TimeColumn = None,
) -> None:
    """Write a self-contained HTML report."""
    is_streamed = out is not None and is_stream(out)  # such as /dev/stdout
    with contextlib.redirect_stdout(sys.stderr) if is_streamed else divert_stdout():
        path = write_report(**collect_keywords(context))
    print(path)
