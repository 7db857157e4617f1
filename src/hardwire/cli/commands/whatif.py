"""`hardwire whatif`: predict the response to an action with the surrogate model."""

import dataclasses
from typing import Annotated
lazy import json

import typer
from typer import Argument, Option

from hardwire.cli import flags
from hardwire.cli.keywords import collect_keywords
from hardwire.cli.startup import suspend_garbage_collection
from hardwire.errors import OptionError
lazy from hardwire.cli.streams import divert_stdout


def predict_response(
    context: typer.Context,
    sources: Annotated[list[str], Argument(help="A simulator, or logs with --actions.")],
    at: Annotated[
        list[str], Option(metavar="NAME=VALUE", help="An input or an action. Repeatable.")
    ],
    ahead: Annotated[int, Option(min=1, max=100_000, help="Steps to hold the actions for.")] = 1,
    actions: flags.Actions = None,
    given: flags.Given = None,
    inputs: flags.Inputs = None,
    encoding: flags.Encoding = None,
    delimiter: flags.Delimiter = None,
    decimal: flags.Decimal = None,
    header_row: flags.HeaderRow = None,
    time_unit: flags.TimeUnit = None,
    time_format: flags.TimeFormat = None,
    time_column: flags.TimeColumn = None,
    episode_column: flags.EpisodeColumn = None,
    period: flags.Period = None,
    valid_range: flags.ValidRange = None,
    steps: Annotated[
        int | None, Option(help="Steps of random actions on a simulator; 2,000 by default.")
    ] = None,
    seed: flags.Seed = 0,
    horizon: flags.Horizon = None,
    env_arg: flags.EnvArgs = None,
    as_json: flags.Json = False,
) -> None:
    """Predict the response to an action with the fast model: a value, a range, or unknown."""
    keywords = collect_keywords(context, exclude=("sources", "at", "ahead"))
    if not all("=" in pair for pair in at):
        raise OptionError("at", "takes NAME=VALUE, as in heater=0.5.")
    with suspend_garbage_collection():
        from hardwire.api.surrogate import fast_model
        from hardwire.report.formatting import format_name

    pairs = (pair.rpartition("=") for pair in at)
    current_values = {name.strip(): value.strip() for name, _, value in pairs}
    with divert_stdout():
        predictions = fast_model(*sources, **keywords).ask(current_values, ahead=ahead)
    if as_json:
        summary = {
            name: {"kind": "unknown"}
            if prediction.kind == "unknown"
            else dataclasses.asdict(prediction)
            for name, prediction in predictions.items()
        }
        print(json.dumps(summary))
    else:
        for name, prediction in predictions.items():
            print(f"{format_name(name)}: {prediction}")
