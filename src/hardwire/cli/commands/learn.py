"""`hardwire learn`: learn a machine from a source, and write it with its C header."""

from pathlib import Path
from typing import Annotated
lazy import json

import typer
from typer import Option

from hardwire.cli import flags
from hardwire.cli.commands.evaluate import convert_score_to_json
from hardwire.cli.keywords import collect_keywords
from hardwire.cli.messages import format_sections
from hardwire.cli.startup import suspend_garbage_collection
lazy from hardwire.api.result import Result
lazy from hardwire.cli.streams import divert_stdout
lazy from hardwire.machine.size import code_bytes
lazy from hardwire.report.text import describe


def learn_machine(
    context: typer.Context,
    source: flags.Sources,
    out: flags.Out = None,
    target: Annotated[float | None, Option(help="Stop once this score is confirmed.")] = None,
    seconds: Annotated[float | None, Option(help="The time budget.")] = None,
    steps: Annotated[int | None, Option(help="The budget of steps, rows or cases.")] = None,
    seed: flags.Seed = 0,
    workers: flags.Workers = None,
    method: flags.Method = None,
    states: Annotated[int | None, Option(help="The maximum number of states.")] = None,
    weight_bits: Annotated[
        int | None, Option(help="Significant bits in a weight; 8 by default.")
    ] = None,
    max_bytes: Annotated[
        int | None, Option(help="The maximum code size of a step, on a Cortex-M0.")
    ] = None,
    discount: flags.Discount = None,
    voters: Annotated[
        int | None, Option(help="For --method sequence: a fixed neighbor count.")
    ] = None,
    code: flags.Code = None,
    levels: flags.Levels = None,
    bound: flags.Bound = None,
    probability: flags.Probability = None,
    interval: flags.Interval = None,
    teacher: flags.Teacher = None,
    lyapunov: flags.Lyapunov = None,
    tolerance: Annotated[
        float | None, Option(help="The error at which the curriculum holds the difficulty.")
    ] = None,
    error: Annotated[
        str | None, Option(help="file.py:name of the error function for --tolerance.")
    ] = None,
    advice: flags.Advice = None,
    delay: flags.Delay = None,
    noise: flags.Noise = None,
    gain_spread: flags.GainSpread = None,
    smooth: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]X", help="An output's rate limit, per step or as X/s."),
    ] = None,
    dwell: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]ON[:OFF]", help="The minimum on and off times, in steps or as in 30s."
        ),
    ] = None,
    safe: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="An output's value during a fault.")
    ] = None,
    valid_range: flags.ValidRange = None,
    on_fault: Annotated[
        list[str] | None,
        Option(metavar="NAME=safe|hold|VALUE", help="An input's fault policy; safe by default."),
    ] = None,
    stuck_after: Annotated[
        list[str] | None,
        Option(metavar="NAME=TIME", help="A reading unchanged for this long is a fault."),
    ] = None,
    wrap: Annotated[
        list[str] | None,
        Option(metavar="NAME=PERIOD", help="The period of an angle or a counter that wraps."),
    ] = None,
    setpoint: Annotated[
        list[str] | None,
        Option(metavar="NAME=INPUT", help="The input or number that a measurement follows."),
    ] = None,
    risk: flags.Risk = False,
    baseline: flags.Baseline = None,
    shape: Annotated[str | None, Option(help="pid: learn gains for a standard PID.")] = None,
    start: Annotated[Path | None, Option(help="A machine whose weights are to be tuned.")] = None,
    parameters: flags.Parameters = None,
    imitate: Annotated[
        str | None, Option(metavar="COLUMNS", help="The logged outputs to imitate.")
    ] = None,
    actions: flags.Actions = None,
    minimize: flags.Minimize = None,
    given: flags.Given = None,
    label: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of class labels.")
    ] = None,
    costs: Annotated[Path | None, Option(help="A table of each test's cost.")] = None,
    error_cost: Annotated[
        str | None,
        Option(metavar="X|FILE", help="The misclassification cost, or a matrix of them."),
    ] = None,
    refer: Annotated[float | None, Option(help="The cost of referring a case to a person.")] = None,
    max_cost: Annotated[
        float | None, Option(help="The maximum mean cost of the tests for a case.")
    ] = None,
    accuracy: Annotated[float | None, Option(help="The accuracy to reach, from 0 to 1.")] = None,
    caution: Annotated[
        float | None, Option(help="The pruning strength: 1 by default, and 0 for none.")
    ] = None,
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
    range: flags.Range = None,
    cluster: flags.Cluster = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue from the checkpoint in --out.")
    ] = False,
    horizon: flags.Horizon = None,
    env_arg: flags.EnvArgs = None,
    name: flags.Name = None,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
) -> None:
    """Learn a machine, print its rules, and write machine.json, a C header and a report."""
    keywords = collect_keywords(context, exclude=("source", "out", "name", "overwrite"))
    with suspend_garbage_collection():
        from hardwire.api.run_directory import RunDirectory

        # This precedes the slow imports: a result that appears during them is not an earlier one.
        directory = RunDirectory(out, name, overwrite)
        from hardwire.api.learn import run_learning
        from hardwire.cli.progress import show_progress
        from hardwire.config.options import parse_options
        from hardwire.training.session import Callbacks

    options = parse_options(**keywords)
    with show_progress(seconds, steps) as on_progress, divert_stdout():
        result = run_learning(source, options, directory, Callbacks(on_progress=on_progress))
    format_result = _format_json if as_json else _format_text
    print(format_result(result, directory.files))
    raise typer.Exit(1 if result.reached is False else 0)


def _format_json(result: Result, files: list[Path]) -> str:
    summary = convert_score_to_json(result.detail) | {
        "steps": result.steps,
        "seconds": round(result.seconds, 3),
        "states": len(result.machine.states),
        "bytes": code_bytes(result.machine),
        "target": result.target,
        "reached": result.reached,
        "interrupted": result.interrupted,
        "files": list(map(str, files)),
    }
    return json.dumps(summary | result.figures)


def _format_text(result: Result, files: list[Path]) -> str:
    sections = result.format_summary() | {
        "size": f"about {code_bytes(result.machine)} bytes of Cortex-M0 code",
        "wrote": ", ".join(map(str, files)),
    }
    return "\n".join([describe(result.machine), *format_sections(sections)])
