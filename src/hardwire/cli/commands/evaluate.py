"""`hardwire eval`: score a machine."""

from typing import Annotated, Any
lazy import json

import typer
from typer import Option

from hardwire.cli import flags
from hardwire.cli.keywords import collect_keywords
from hardwire.cli.messages import format_message, format_sections
from hardwire.cli.startup import suspend_garbage_collection
lazy from hardwire.cli.streams import divert_stdout
lazy from hardwire.evaluation.score import Score


def evaluate_machine(
    context: typer.Context,
    machine: flags.MachinePath,
    source: flags.Sources,
    episodes: Annotated[int | None, Option(help="The number of episodes; 100 by default.")] = None,
    seed: flags.Seed = 0,
    workers: flags.Workers = None,
    horizon: flags.Horizon = None,
    discount: flags.Discount = None,
    delay: flags.Delay = None,
    noise: flags.Noise = None,
    gain_spread: flags.GainSpread = None,
    risk: flags.Risk = False,
    baseline: flags.Baseline = None,
    margins: Annotated[
        bool, Option("--margins", help="Measure the delay, noise and gain margins.")
    ] = False,
    parameters: flags.Parameters = None,
    minimize: flags.Minimize = None,
    range: flags.Range = None,
    cluster: flags.Cluster = None,
    env_arg: flags.EnvArgs = None,
    encoding: flags.Encoding = None,
    delimiter: flags.Delimiter = None,
    decimal: flags.Decimal = None,
    header_row: flags.HeaderRow = None,
    time_unit: flags.TimeUnit = None,
    time_format: flags.TimeFormat = None,
    time_column: flags.TimeColumn = None,
    episode_column: flags.EpisodeColumn = None,
    period: flags.Period = None,
    as_json: flags.Json = False,
) -> None:
    """Score a machine on held-out episodes, or against a log, with a 95% interval."""
    keywords = collect_keywords(context)
    with suspend_garbage_collection():
        from hardwire.api.evaluate import evaluate
        from hardwire.report.metrics import format_score_sections

    with divert_stdout():
        score = evaluate(**keywords)
    if as_json:
        print(json.dumps(convert_score_to_json(score) | {"steps": score.steps} | score.to_dict()))
    else:
        print(
            format_message(f"score {score}"),
            *format_sections(format_score_sections(score)),
            sep="\n",
        )


def convert_score_to_json(score: Score) -> dict[str, Any]:
    return {"score": score.mean, "low": score.low, "high": score.high, "episodes": score.episodes}
