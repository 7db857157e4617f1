"""`adaption`: Gaines and Quarmby's analysis of a learner over tasks and initial states."""

import contextlib
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hardwire.api import types
from hardwire.api.sources import open_executor
from hardwire.config.options import Code, Method, parse_options
from hardwire.config.validators import validate_float, validate_integer
from hardwire.errors import InputError, OptionError
from hardwire.evaluation.determinism import probe_determinism
from hardwire.learners.registry import create_resumable_learner, create_training_config
from hardwire.names import make_unique_name
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.rollout.simulator import RolloutRequest, Simulator
from hardwire.training.adaptation import (
    AdaptationAnalysis,
    AdaptationOutcome,
    AdaptationTask,
    ResumableLearner,
)

_MAX_TASKS = 8
_VERIFIED_EPISODES = 20


def adaption(
    *sources: types.SimulatorSource,
    target: float | Sequence[float],
    difficulty: float | Sequence[float] | None = None,
    starts: int = 20,
    repeats: int = 12,
    episodes: int = 50,
    method: Method | None = None,
    code: Code | None = None,
    levels: int | Mapping[str, int] | None = None,
    bound: int | None = None,
    probability: float | None = None,
    interval: int | None = None,
    teacher: types.Controller | None = None,
    lyapunov: types.ObservationFunction | None = None,
    advice: types.Advice | None = None,
    seed: int = 0,
    horizon: int | None = None,
    env_arg: Mapping[str, Any] | None = None,
) -> list[AdaptationOutcome]:
    """Return an outcome for each task and initial state. docs/threshold.md defines the terms.

    Args:
        sources: Simulators with the same inputs and outputs. `learn` documents the options that
            are not listed here.
        target: The satisfactory score: one for all the tasks, or one for each.
        difficulty: Values from 0 to 1. The tasks are each source at each difficulty.
        starts: The number of initial states.
        repeats: The number of consecutive training rounds on a task.
        episodes: The number of episodes in a training round.
    """
    options = parse_options(
        method=method,
        code=code,
        levels=levels,
        bound=bound,
        probability=probability,
        interval=interval,
        teacher=teacher,
        lyapunov=lyapunov,
        advice=advice,
        seed=seed,
        horizon=horizon,
        env_arg=env_arg,
        workers=1,
    )
    starts = validate_integer("starts", starts, 1, 10_000)
    repeats = validate_integer("repeats", repeats, 1, 10_000)
    episodes = validate_integer("episodes", episodes, 2, 10**7)
    difficulties = _validate_difficulties(1.0 if difficulty is None else difficulty)
    targets = _validate_targets(target, task_count=len(sources) * len(difficulties))
    with contextlib.ExitStack() as stack:
        runners = [
            RolloutRunner(stack.enter_context(open_executor(source, options))) for source in sources
        ]
        tasks = _create_tasks(runners, difficulties, targets)
        config = create_training_config(runners[0].simulator, options)
        if config.method == "planning" and options.method is None:
            # It is the default for a discrete task, but it has no initial states to vary.
            config = dataclasses.replace(config, method="population")
        for runner in runners:
            probe_determinism(runner.simulator)
        while True:  # Each failed verification switches one more plant to Python.
            learner = create_resumable_learner(runners[0], config)
            analysis = AdaptationAnalysis(learner, tasks, repeats, episodes, options.seed)
            outcomes = list(analysis.iterate_outcomes(starts))
            if all(_verify_task(learner, task, repeats * episodes, options.seed) for task in tasks):
                return outcomes


def _validate_difficulties(difficulty: float | Sequence[float]) -> list[float]:
    values = [validate_float("difficulty", value) for value in np.ravel(difficulty)]
    if not all(0 <= value <= 1 for value in values) or len(set(values)) < len(values):
        raise OptionError("difficulty", f"must be distinct numbers from 0 to 1, not {values}.")
    return values


def _validate_targets(target: float | Sequence[float], task_count: int) -> list[float]:
    values = [validate_float("target", value) for value in np.ravel(target)]
    if not 1 <= task_count <= _MAX_TASKS:
        raise InputError(f"adaption takes 1 to {_MAX_TASKS} tasks, not {task_count}.")
    if len(values) not in (1, task_count):
        raise InputError(f"Give one `target`, or one for each of the {task_count} tasks.")
    return values


def _create_tasks(
    runners: Sequence[RolloutRunner], difficulties: Sequence[float], targets: Sequence[float]
) -> list[AdaptationTask]:
    first = runners[0].simulator
    for simulator in (runner.simulator for runner in runners):
        if (simulator.inputs, simulator.outputs) != (first.inputs, first.outputs):
            raise InputError(f"{simulator.name} and {first.name} differ in inputs or outputs.")
        if min(difficulties) < 1 and not simulator.has_difficulty:
            raise OptionError("difficulty", f"needs {simulator.name}'s reset to take a difficulty.")

    def format_task_name(simulator: Simulator, difficulty: float) -> str:
        if len(difficulties) == 1:
            return simulator.name
        return (
            f"difficulty {difficulty:g}"
            if len(runners) == 1
            else f"{simulator.name} at {difficulty:g}"
        )

    tasks = []
    used_names: set[str] = set()
    combinations = itertools.product(runners, difficulties)
    for (runner, difficulty), target in zip(combinations, itertools.cycle(targets)):
        name = make_unique_name(format_task_name(runner.simulator, difficulty), used_names)
        tasks.append(AdaptationTask(name, runner, difficulty, target))
    return tasks


def _verify_task(
    learner: ResumableLearner, task: AdaptationTask, episode_count: int, seed: int
) -> bool:
    """Compare a compiled plant with its Python, under controllers that are trained on `task`."""
    if not task.runner.simulator.needs_verification:
        return True
    learner.reset_to_start(0)
    learner.train_on_task(task, episode_count)
    programs, memory = learner.get_programs()
    seeds = SeedStream(seed, SeedPurpose.COMPARE).take_seeds(_VERIFIED_EPISODES)
    request = RolloutRequest(
        task.runner.simulator.remove_range_limits(programs),
        memory,
        np.arange(len(seeds)) % len(programs),
        seeds,
        max_steps=task.runner.max_episode_steps,
        difficulty=task.difficulty,
    )
    return task.runner.executor.verify_episodes(request)
