"""`hardwire fit`: estimate a plant's parameters from a log."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated
lazy import json

import typer
from typer import Argument

from hardwire.cli import flags
from hardwire.cli.keywords import collect_keywords
from hardwire.cli.messages import format_message, print_message
lazy from hardwire.api.fit import FitResult, fit, prepare_directory
lazy from hardwire.cli.streams import divert_stdout


def fit_parameters(
    context: typer.Context,
    plant: Annotated[str, Argument(help="file.py:name of a Plant with parameters.")],
    logs: Annotated[list[Path], Argument(help="Tables with its outputs and measurements.")],
    out: flags.Out = None,
    seed: flags.Seed = 0,
    encoding: flags.Encoding = None,
    delimiter: flags.Delimiter = None,
    decimal: flags.Decimal = None,
    header_row: flags.HeaderRow = None,
    time_unit: flags.TimeUnit = None,
    time_format: flags.TimeFormat = None,
    time_column: flags.TimeColumn = None,
    episode_column: flags.EpisodeColumn = None,
    valid_range: flags.ValidRange = None,
    env_arg: flags.EnvArgs = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Fit a plant's parameters to a log, and write their ranges for learn --parameters."""
    keywords = collect_keywords(context, exclude=("plant", "logs", "out", "overwrite"))
    directory = prepare_directory(out, overwrite)
    with divert_stdout():
        result = fit(plant, *logs, **keywords)
    files = list(map(str, result.save(directory)))
    if as_json:
        estimates = {
            name: vars(estimate) | {"value": None if math.isnan(estimate.value) else estimate.value}
            for name, estimate in result.parameters.items()
        }
        print(json.dumps({"parameters": estimates, "errors": result.errors, "files": files}))
    else:
        print(format_message("\n".join([*_format_lines(result), f"wrote {', '.join(files)}"])))
    unidentified = [
        name for name, estimate in result.parameters.items() if math.isnan(estimate.value)
    ]
    if unidentified:
        print_message(
            f"The log does not identify: {', '.join(unidentified)}. Record larger or longer steps, "
            "or give each known parameter a narrow range."
        )
    raise typer.Exit(1 if unidentified else 0)


def _format_lines(result: FitResult) -> Iterator[str]:
    name_width = max(map(len, result.parameters))
    for name, estimate in result.parameters.items():
        value = "unknown" if math.isnan(estimate.value) else f"{estimate.value:.4g}"
        caveat = f": {estimate.doubt}" if estimate.doubt else ""
        yield f"{name:{name_width}}  {value:10} {estimate.low:.4g} to {estimate.high:.4g}{caveat}"
    for name, error in result.errors.items():
        yield (
            f"{name} is predicted with an RMS error of {error:.3g} on held-out rows, where its "
            f"standard deviation is {result.standard_deviations[name]:.3g}"
        )
