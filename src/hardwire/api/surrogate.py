"""`fast_model`: a surrogate model that predicts the response to an action."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from hardwire._typing import Floats
from hardwire.api import types
from hardwire.api.sources import open_executor
from hardwire.config.options import SIMULATORS, Options, ProblemKind, parse_options
from hardwire.errors import InputError, OptionError
from hardwire.identification.surrogate.dataset import TransitionDataset
from hardwire.identification.surrogate.fitting import SurrogateModel
from hardwire.identification.surrogate.prediction import FastModel
from hardwire.identification.surrogate.selection import fit_memoryless_model, select_model_structure
from hardwire.rollout.random_policy import create_random_request
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
lazy from hardwire.identification.surrogate.from_log import LogSurrogate, list_required_columns
lazy from hardwire.tasks.logs.reading import open_log

_DEFAULT_STEPS = 2000
_EPISODES_PER_REQUEST = 8


def fast_model(
    *sources: types.SimulatorSource | types.TableSource,
    actions: types.Columns | None = None,
    given: types.Columns | None = None,
    inputs: types.Columns | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header_row: int | None = None,
    time_unit: str | None = None,
    time_format: str | None = None,
    time_column: str | None = None,
    episode_column: str | None = None,
    period: float | None = None,
    valid_range: types.ByName[types.Interval] | None = None,
    steps: int | None = None,
    seed: int = 0,
    horizon: int | None = None,
    env_arg: Mapping[str, Any] | None = None,
) -> FastModel:
    """Fit a surrogate model to logs with `actions`, or to random actions on a simulator.

    Args:
        sources: One simulator, or one or more logs. `learn` documents the other options.
        steps: For a simulator, the number of steps to fit to: 2,000 by default.
    """
    options = parse_options(
        actions=actions,
        given=given,
        inputs=inputs,
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        header_row=header_row,
        time_unit=time_unit,
        time_format=time_format,
        time_column=time_column,
        episode_column=episode_column,
        period=period,
        valid_range=valid_range,
        steps=steps,
        seed=seed,
        horizon=horizon,
        env_arg=env_arg,
    )
    if options.actions:
        options.require_kind(ProblemKind.LOG_CONTROL)
        if options.steps:
            raise OptionError("steps", "is for a simulator. A model of logs uses every row.")
        log = open_log(sources, list_required_columns(options), options)
        return FastModel(LogSurrogate(log, options).model)
    if len(sources) != 1:
        raise InputError("Give one simulator, or logs and their `actions`.")
    options.require_kind(*SIMULATORS)
    dataset = _collect_transitions(sources[0], options)
    memoryless_model = fit_memoryless_model(dataset, options.seed)
    structure = select_model_structure(
        dataset, memoryless_model, options.seed, predicts_reward=False
    )
    return FastModel(SurrogateModel(dataset, structure, options.seed))


def _collect_transitions(source: Any, options: Options) -> TransitionDataset:
    min_steps = options.steps or _DEFAULT_STEPS
    seed_stream = SeedStream(options.seed, SeedPurpose.SEARCH)
    trajectories: list[Floats] = []
    terminated: list[bool] = []
    with open_executor(source, dataclasses.replace(options, workers=1)) as executor:
        simulator = executor.simulator
        runner = RolloutRunner(executor)
        max_steps = min(runner.max_episode_steps, min_steps // _EPISODES_PER_REQUEST)
        while runner.step_count < min_steps:
            seeds = seed_stream.take_seeds(_EPISODES_PER_REQUEST)
            rollout = runner.run_episodes(
                create_random_request(simulator, seeds, record_steps=max_steps, max_steps=max_steps)
            )
            trajectories += rollout.get_trajectories()
            terminated += rollout.terminated.tolist()
    return TransitionDataset.from_trajectories(
        simulator.inputs, simulator.outputs, trajectories, terminated
    )
