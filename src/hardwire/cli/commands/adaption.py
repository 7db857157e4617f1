"""`hardwire adaption`: find the initial states from which a learner adapts to each task."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Annotated
lazy import json

import typer
from typer import Argument, Option

from hardwire.cli import flags
from hardwire.cli.keywords import collect_keywords
from hardwire.cli.startup import suspend_garbage_collection
lazy from hardwire.cli.streams import divert_stdout
lazy from hardwire.training.adaptation import AdaptationOutcome


def analyze_adaptation(
    context: typer.Context,
    sources: Annotated[list[str], Argument(help="Simulators with the same inputs and outputs.")],
    target: Annotated[
        list[float], Option(help="The satisfactory score: one, or one for each task.")
    ],
    difficulty: Annotated[
        list[float] | None, Option(help="Each value makes a task of each source. Repeatable.")
    ] = None,
    starts: Annotated[int, Option(help="The number of initial states.")] = 20,
    repeats: Annotated[
        int, Option(help="The number of consecutive training rounds on a task.")
    ] = 12,
    episodes: Annotated[int, Option(help="The number of episodes in a training round.")] = 50,
    method: flags.Method = None,
    code: flags.Code = None,
    levels: flags.Levels = None,
    bound: flags.Bound = None,
    probability: flags.Probability = None,
    interval: flags.Interval = None,
    teacher: flags.Teacher = None,
    lyapunov: flags.Lyapunov = None,
    advice: flags.Advice = None,
    seed: flags.Seed = 0,
    horizon: flags.Horizon = None,
    env_arg: flags.EnvArgs = None,
    as_json: flags.Json = False,
) -> None:
    """Find which initial states adapt to each task, and which training makes the others adapt."""
    keywords = collect_keywords(context, exclude=["sources"])
    with suspend_garbage_collection():
        from hardwire.api.adaptation import adaption

    with divert_stdout():
        outcomes = adaption(*sources, **keywords)
    if as_json:
        rows = [
            dataclasses.asdict(outcome) | {"potentially_adaptive": outcome.potentially_adaptive}
            for outcome in outcomes
        ]
        print(json.dumps({"findings": rows}))
        return
    for task in dict.fromkeys(outcome.task for outcome in outcomes):
        task_outcomes = [outcome for outcome in outcomes if outcome.task == task]
        print(task, *_format_task_lines(task_outcomes), sep="\n")


def _format_task_lines(outcomes: Sequence[AdaptationOutcome]) -> Iterator[str]:
    """Yield a line for each class of initial states: its name, its size and its members."""
    starts_by_class = collections.defaultdict(list)
    for attribute in ("satisfactory", "adapted", "potentially_adaptive"):
        starts = [outcome.start for outcome in outcomes if getattr(outcome, attribute)]
        starts_by_class[attribute.replace("_", " ")] = starts
    for outcome in sorted(outcomes, key=lambda outcome: outcome.training is None):
        if outcome.training is None:
            starts_by_class["not trainable"].append(outcome.start)
        elif outcome.training:
            starts_by_class[f"after {', then '.join(outcome.training)}"].append(outcome.start)
    width = max(map(len, starts_by_class))
    for heading, starts in starts_by_class.items():
        members = " ".join(map(str, starts))
        yield f"  {heading:{width}}  {len(starts):3} of {len(outcomes)}    {members}".rstrip()
