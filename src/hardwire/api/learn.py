"""`learn`: validates the options, classifies the source, and writes the result."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from hardwire.api import types
from hardwire.api.origin import create_origin, select_recorded_options
from hardwire.api.request import LearningRequest
from hardwire.api.result import Result
from hardwire.api.run_directory import RunDirectory
from hardwire.api.sources import is_pomdp, is_table
from hardwire.config.options import (
    SIMULATORS,
    Code,
    Method,
    Options,
    ProblemKind,
    Shape,
    parse_options,
)
from hardwire.errors import InputError, OptionError
from hardwire.file_types import require_supported_format
from hardwire.machine import Machine
from hardwire.training.session import Callbacks, Progress
lazy from hardwire.api.problems.classification import learn_from_cases
lazy from hardwire.api.problems.imitation import learn_by_imitation
lazy from hardwire.api.problems.log_control import learn_from_log
lazy from hardwire.api.problems.pomdp import learn_from_pomdp, learn_from_simulated_pomdp
lazy from hardwire.api.problems.simulation import learn_from_simulator
lazy from hardwire.api.report import render_result_files


def learn(
    source: types.Source | Sequence[types.TableSource],
    *more: types.TableSource,
    target: float | None = None,
    seconds: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    method: Method | None = None,
    states: int | None = None,
    weight_bits: int | None = None,
    max_bytes: int | None = None,
    discount: float | None = None,
    voters: int | None = None,
    code: Code | None = None,
    levels: int | Mapping[str, int] | None = None,
    bound: int | None = None,
    probability: float | None = None,
    interval: int | None = None,
    teacher: types.Controller | None = None,
    lyapunov: types.ObservationFunction | None = None,
    shape: Shape | None = None,
    start: Machine | types.FilePath | None = None,
    tolerance: float | None = None,
    error: types.ObservationFunction | None = None,
    advice: types.Advice | None = None,
    delay: types.Quantity | types.Interval | None = None,
    noise: types.ByName[types.Quantity] | None = None,
    gain_spread: types.Quantity | None = None,
    parameters: types.ParameterRanges | None = None,
    smooth: types.ByName[types.Quantity] | None = None,
    dwell: types.ByName[types.Quantity | types.Interval] | None = None,
    safe: types.ByName[float | str] | None = None,
    valid_range: types.ByName[types.Interval] | None = None,
    on_fault: types.ByName[float | str] | None = None,
    stuck_after: types.ByName[types.Quantity] | None = None,
    wrap: types.ByName[float | str] | None = None,
    setpoint: types.ByName[float | str] | None = None,
    risk: bool = False,
    baseline: types.BaselineController | None = None,
    imitate: types.Columns | None = None,
    actions: types.Columns | None = None,
    minimize: str | None = None,
    given: types.Columns | None = None,
    inputs: types.Columns | None = None,
    range: types.ByName[types.Interval] | None = None,
    label: str | None = None,
    costs: types.TableSource | Mapping[str, float] | None = None,
    error_cost: float | types.TableSource | Mapping[str, Mapping[str, float]] | None = None,
    refer: float | None = None,
    max_cost: float | None = None,
    accuracy: float | None = None,
    caution: float | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header_row: int | None = None,
    time_unit: str | None = None,
    time_format: str | None = None,
    time_column: str | None = None,
    episode_column: str | None = None,
    period: float | None = None,
    horizon: int | None = None,
    env_arg: Mapping[str, Any] | None = None,
    cluster: str | None = None,
    executor: types.EpisodeExecutor | None = None,
    resume: bool = False,
    out: types.FilePath | None = None,
    name: str | None = None,
    overwrite: bool = False,
    callback: Callable[[Progress], object] | None = None,
    watch: Callable[[Progress], object] | None = None,
) -> Result:
    """Learn a machine from a simulator, logs, a table of cases or a POMDP.

    Ctrl-C returns the best machine so far. docs/learning.md links to each option's details.

    Args:
        source: A Gymnasium id, `module:id`, `file.py:name`, an environment, a Plant or a factory;
            an FMU or a python-control system; a POMDP; or a table or DataFrame.
        more: Further logs.
        target: Stop once held-out data confirm this score.
        seconds: The time budget, not counting start-up and compilation.
        steps: The budget of simulator steps, log rows or cases.
        seed: The same seed and `steps` give the same machine, with any number of workers.
        workers: The number of cores to use. By default, all.
        method: The learner. By default "planning" for a discrete task, and otherwise "population".
        states: The maximum number of states.
        weight_bits: The significant bits in a weight: 8 by default, and 1 for powers of two.
        max_bytes: The maximum estimated code size of a step on a Cortex-M0.
        discount: The discount factor of a POMDP, or of "sequence" and "actor-critic".
        voters: For the "sequence" method, a fixed number of nearest neighbors.
        code: The encoding of each measurement as bits.
        levels: The number of levels in `code`, for every measurement or by name.
        bound: The largest magnitude of an adaptive weight.
        probability: The update probability of an adaptive weight.
        interval: For "bootstrap" and "triplicate", the number of steps that are reinforced
            together.
        teacher: A controller to imitate before the search.
        lyapunov: For the "lyapunov" method, the function to decrease.
        shape: "pid" restricts the machine to a standard PID controller.
        start: A machine whose weights are to be tuned.
        tolerance: Enables a curriculum, which holds the error at this value by setting the
            difficulty.
        error: The error function for `tolerance`.
        advice: Soft rules and safety constraints: a file, or the sentences themselves.
        delay: The actuation delay or its range, in steps or as in "20ms".
        noise: Measurement noise, in the measurement's unit or as in "2%".
        gain_spread: The variation of the actuator gain, as in 0.2 or "20%".
        parameters: The ranges of a Plant's parameters, as `fit` estimates them.
        smooth: An output's rate limit, per step or as in "2/s".
        dwell: An output's minimum on and off times, in steps or as in "30s".
        safe: An output's value during a fault.
        valid_range: An input's range, outside which a reading is a fault.
        on_fault: An input's fault policy: "safe" (the default), "hold" or a substitute value.
        stuck_after: The time after which an unchanged reading is a fault.
        wrap: The period of an input that wraps around, such as an angle or a counter.
        setpoint: The input or the number that a measurement should follow, if not as inferred.
        risk: Score the worst 10% of episodes (CVaR) instead of the mean.
        baseline: A controller to compare with, on the same episodes.
        imitate: The logged outputs to imitate.
        actions: The columns of a log, or the variables of a model, that the controller sets.
        minimize: With `actions` or a model, the cost of a step, as in "abs(temp - setpoint)".
        given: With `actions`, the exogenous columns, which no action affects.
        inputs: The columns or variables that may be read. By default, all the others.
        range: The range of a model's action, or of a variable that each episode draws.
        label: The column of class labels in a table of cases.
        costs: The cost of each test.
        error_cost: The misclassification cost, or a matrix of them.
        refer: The cost of referring a case to a person.
        max_cost: The maximum mean cost of the tests for a case.
        accuracy: The accuracy to reach at the least cost, from 0 to 1.
        caution: The pruning strength: 1 by default, and 0 for none.
        encoding: A table's text encoding. By default, UTF-8.
        delimiter: A table's delimiter: a punctuation mark, "tab" or "space".
        decimal: A table's decimal mark.
        header_row: The line of a table's header, or 0 for none.
        time_unit: The unit of the time column, such as "ms".
        time_format: The `strptime` format of the time column.
        time_column: The time column, if it is not detected by name.
        episode_column: The column whose value changes when a run begins.
        period: The seconds per step, to which a log is resampled or a model is discretized.
        horizon: Truncate each episode after this many steps.
        env_arg: Keyword arguments for the environment or its factory.
        cluster: The address of a Dask scheduler that runs the episodes.
        executor: An executor or Dask client that runs the episodes.
        resume: Continue from the checkpoint in `out`.
        out: The output directory. Without it, no file is written.
        name: The identifier prefix in C. By default, the source's name.
        overwrite: Replace an earlier result in `out`.
        callback: Called with each new best machine. Returning True stops the search.
        watch: Called several times a second, for a progress display.

    Returns:
        The machine, and its score on data that took no part in any decision.

    Raises:
        InputError: The source or an option is invalid, or an option does not apply to the source
            or the method.

    Example:
        >>> result = hardwire.learn("CartPole-v1", target=475)
        >>> action = result.machine.start().step([0.0, 0.1, 0.02, -0.3])
    """
    options = parse_options(
        target=target,
        seconds=seconds,
        steps=steps,
        seed=seed,
        workers=workers,
        method=method,
        states=states,
        weight_bits=weight_bits,
        max_bytes=max_bytes,
        discount=discount,
        voters=voters,
        code=code,
        levels=levels,
        bound=bound,
        probability=probability,
        interval=interval,
        teacher=teacher,
        lyapunov=lyapunov,
        shape=shape,
        start=start,
        tolerance=tolerance,
        error=error,
        advice=advice,
        delay=delay,
        noise=noise,
        gain_spread=gain_spread,
        parameters=parameters,
        smooth=smooth,
        dwell=dwell,
        safe=safe,
        valid_range=valid_range,
        on_fault=on_fault,
        stuck_after=stuck_after,
        wrap=wrap,
        setpoint=setpoint,
        risk=risk,
        baseline=baseline,
        imitate=imitate,
        actions=actions,
        minimize=minimize,
        given=given,
        inputs=inputs,
        range=range,
        label=label,
        costs=costs,
        error_cost=error_cost,
        refer=refer,
        max_cost=max_cost,
        accuracy=accuracy,
        caution=caution,
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        header_row=header_row,
        time_unit=time_unit,
        time_format=time_format,
        time_column=time_column,
        episode_column=episode_column,
        period=period,
        horizon=horizon,
        env_arg=env_arg,
        cluster=cluster,
        executor=executor,
        resume=resume,
    )
    sources = [*source, *more] if isinstance(source, list | tuple) else [source, *more]
    if out is None and (name is not None or overwrite):
        raise OptionError(
            "overwrite" if overwrite else "name", "needs `out`: no file is written without it."
        )
    directory = None if out is None else RunDirectory(out, name, overwrite)
    return run_learning(sources, options, directory, Callbacks(callback, watch))


def run_learning(
    sources: Sequence[Any], options: Options, directory: RunDirectory | None, callbacks: Callbacks
) -> Result:
    """Learn a machine, and write the result to `directory` if there is one."""
    start_time = time.perf_counter()
    if options.resume and not (directory and directory.is_named):
        raise OptionError("resume", "needs the `out` of the interrupted run.")
    history: list[Progress] = []

    def record_improvement(progress: Progress) -> object:
        if directory:
            history.append(progress)
        return callbacks.on_improvement and callbacks.on_improvement(progress)

    recording_callbacks = dataclasses.replace(callbacks, on_improvement=record_improvement)
    request = LearningRequest(sources, options, recording_callbacks, directory)
    with contextlib.closing(directory) if directory else contextlib.nullcontext():
        result = _select_learning_function(sources, options)(request)
        recorded_options = select_recorded_options(options)
        if sources[1:]:
            recorded_options["more"] = sources[1:]
        origin = create_origin(request.source_name, recorded_options, options.seed, result.steps)
        result = dataclasses.replace(
            result,
            machine=result.machine.replace(origin=origin),
            seconds=time.perf_counter() - start_time,
        )
        if directory:
            files = render_result_files(result, history, directory.name)
            directory.write_run(files, result.interrupted)
    return result


def _select_learning_function(
    sources: Sequence[Any], options: Options
) -> Callable[[LearningRequest], Result]:
    """Classify the problem, and reject the options that it does not use.

    Only the module of the function that is returned is imported.
    """
    for source in sources:
        if isinstance(source, str | PathLike) and Path(source).is_file():
            require_supported_format(Path(source))
    purposes = [
        name for name in ("imitate", "label", "actions") if getattr(options, name) is not None
    ]
    if len(purposes) > 1:
        raise InputError(f"Give `{purposes[0]}` or `{purposes[1]}`, not both.")
    if options.imitate:
        options.require_kind(ProblemKind.IMITATION)
        return learn_by_imitation
    if options.label is not None:
        options.require_kind(ProblemKind.CLASSIFICATION)
        return learn_from_cases
    if any(map(is_table, sources)):
        if not options.actions:
            raise InputError("Say what to learn from a table: `label`, `imitate` or `actions`.")
        options.require_kind(ProblemKind.LOG_CONTROL)
        return learn_from_log
    if len(sources) != 1:
        raise InputError(
            f"Give one simulator or POMDP, not {len(sources)}. Only logs can be combined."
        )
    if not is_pomdp(sources[0]):
        options.require_kind(*SIMULATORS)
        return learn_from_simulator
    if options.method:
        options.require_kind(ProblemKind.SIMULATED_POMDP)
        return learn_from_simulated_pomdp
    options.require_kind(ProblemKind.POMDP)
    return learn_from_pomdp
