"""`evaluate`: scores a machine on a simulator, logs, a table of cases or a POMDP."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from hardwire.api import types
from hardwire.api.origin import get_recorded_options
from hardwire.api.sources import has_reward, is_pomdp, is_table, open_executor, resolve_machine
from hardwire.config.options import SIMULATORS, Options, ProblemKind, parse_options
from hardwire.errors import InputError, OptionError
from hardwire.evaluation.determinism import repeat_episode
from hardwire.evaluation.metrics import MetricGroup, Nondeterminism, ScoreWithMetrics
from hardwire.evaluation.score import EVALUATION_EPISODE_COUNT, Score, evaluate_machine
from hardwire.evaluation.score_verification import verify_score
from hardwire.machine import Machine
from hardwire.ports.matching import adapt_machine
from hardwire.ports.safe_values import copy_safe_values
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.tables.dialect import Dialect
lazy from hardwire.api.problems.pomdp import score_on_pomdp
lazy from hardwire.evaluation.baseline import Baseline
lazy from hardwire.evaluation.classification_metrics import evaluate_on_table
lazy from hardwire.evaluation.imitation_metrics import compute_imitation_metrics
lazy from hardwire.evaluation.robustness import find_margins
lazy from hardwire.pomdp.problem import DiscountedPomdp
lazy from hardwire.tasks.logs.column_roles import LogDefaults
lazy from hardwire.tasks.logs.reading import open_log

_PERIOD_TOLERANCE = 0.05


def evaluate(
    machine: Machine | types.FilePath,
    source: types.Source | Sequence[types.TableSource],
    *,
    episodes: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    horizon: int | None = None,
    discount: float | None = None,
    delay: types.Quantity | types.Interval | None = None,
    noise: types.ByName[types.Quantity] | None = None,
    gain_spread: types.Quantity | None = None,
    risk: bool = False,
    baseline: types.BaselineController | None = None,
    margins: bool = False,
    parameters: types.ParameterRanges | None = None,
    minimize: str | None = None,
    range: types.ByName[types.Interval] | None = None,
    cluster: str | None = None,
    executor: types.EpisodeExecutor | None = None,
    env_arg: Mapping[str, Any] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header_row: int | None = None,
    time_unit: str | None = None,
    time_format: str | None = None,
    time_column: str | None = None,
    episode_column: str | None = None,
    period: float | None = None,
) -> Score:
    """Return a machine's score with its 95% interval.

    On a simulator, the episodes are ones that no run with this `seed` has learned from. On logs,
    the score is the agreement with the logged outputs, and its `matches` has each output's metrics.
    On a table of cases, it also has `cost`, `accuracy` and `confusions`.

    Args:
        machine: A machine, its file, or the directory that contains it.
        source: As for `learn`, which also documents the options that are not listed here.
        episodes: The number of episodes: 100 by default.
        margins: Also measure the delay, noise and gain margins.
    """
    options = parse_options(
        episodes=episodes,
        seed=seed,
        workers=workers,
        horizon=horizon,
        discount=discount,
        delay=delay,
        noise=noise,
        gain_spread=gain_spread,
        risk=risk,
        baseline=baseline,
        margins=margins,
        parameters=parameters,
        minimize=minimize,
        range=range,
        cluster=cluster,
        executor=executor,
        env_arg=env_arg,
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        header_row=header_row,
        time_unit=time_unit,
        time_format=time_format,
        time_column=time_column,
        episode_column=episode_column,
        period=period,
    )
    return evaluate_on_source(resolve_machine(machine), source, options)


def evaluate_on_source(machine: Machine, source: Any, options: Options) -> Score:
    sources = source if isinstance(source, list | tuple) else [source]
    if len(sources) == 1 and is_pomdp(sources[0]):
        options.require_kind(ProblemKind.POMDP)
        return _evaluate_on_pomdp(machine, sources[0], options)
    if options.discount is not None:
        raise OptionError("discount", "is for a POMDP. Leave it out.")
    has_tables = bool(sources) and all(map(is_table, sources))
    if machine.tariff:
        if not has_tables or len(sources) > 1:
            raise InputError("This machine was learned with `label`. Give one table of cases.")
        options.require_kind(ProblemKind.CLASSIFICATION)
        return evaluate_on_table(machine, sources[0], Dialect.from_options(options))
    if has_tables:
        options.require_kind(ProblemKind.IMITATION)
        return _evaluate_on_logs(machine, sources, options)
    if len(sources) != 1:
        raise InputError("Give one simulator, or one or more tables of logs.")
    options.require_kind(*SIMULATORS)
    return _evaluate_on_simulator(machine, sources[0], options)


def inherit_variable_mapping(machine: Machine, source: Any, options: Options) -> Options:
    """Return `options`, completed to connect an FMU or python-control system as `learn` did."""
    recorded = get_recorded_options(machine)
    has_cost = options.minimize is not None or "minimize" in recorded
    if not has_cost or has_reward(source, options.env_arg):
        return options
    inherited = parse_options(
        minimize=recorded.get("minimize"),
        range=recorded.get("range"),
        horizon=recorded.get("horizon"),
        inputs=[input_spec.name for input_spec in machine.inputs],
        actions=[output_spec.name for output_spec in machine.outputs],
        period=machine.period,
    )
    return dataclasses.replace(inherited, seed=options.seed, **dict(options.iterate_set_options()))


def _evaluate_on_simulator(machine: Machine, source: Any, options: Options) -> Score:
    episode_count = options.episodes or EVALUATION_EPISODE_COUNT
    seeds = SeedStream(options.seed, SeedPurpose.EVALUATE).take_seeds(episode_count)
    with open_executor(source, inherit_variable_mapping(machine, source, options)) as executor:
        simulator = executor.simulator
        machine = adapt_machine(machine, simulator)
        if executor.disturbance:  # Until a delayed action arrives, the machine's safe values apply.
            outputs = copy_safe_values(simulator.outputs, machine)
            executor.disturbance = dataclasses.replace(executor.disturbance, outputs=outputs)
        score = evaluate_machine(machine, executor, seeds, risk=options.risk)
        if not verify_score(machine, executor, seeds, score):
            score = evaluate_machine(machine, executor, seeds, risk=options.risk)
        groups: list[MetricGroup] = []
        if difference := repeat_episode(executor.run_episodes, simulator, machine, seeds[:1]):
            groups.append(Nondeterminism(difference))
        if options.baseline is not None:
            baseline = Baseline(options.baseline, executor)
            rollouts = baseline.run_episodes(seeds)
            groups.append(baseline.compare_scores(machine, seeds, score, rollouts, options.risk))
        if options.margins:
            groups.append(find_margins(machine, executor, seeds))
    return ScoreWithMetrics(**vars(score), metric_groups=tuple(groups)) if groups else score


def _evaluate_on_pomdp(machine: Machine, source: Any, options: Options) -> Score:
    objective = options
    if options.discount is None and options.horizon is None:
        recorded = get_recorded_options(machine)
        objective = parse_options(
            discount=recorded.get("discount"), horizon=recorded.get("horizon")
        )
    pomdp = DiscountedPomdp.from_source(source, objective.discount, objective.horizon)
    return score_on_pomdp(machine, pomdp, options)


def _evaluate_on_logs(machine: Machine, sources: Sequence[Any], options: Options) -> Score:
    # The logs are segmented as the training log was, if they have the same columns.
    recorded = get_recorded_options(machine)
    defaults = LogDefaults(
        recorded.get("time_column"), recorded.get("episode_column"), machine.period
    )
    log_options = dataclasses.replace(
        options,
        inputs=[input_spec.name for input_spec in machine.inputs],
        period=options.period or parse_options(period=recorded.get("period")).period,
    )
    output_names = [output_spec.name for output_spec in machine.outputs]
    log = open_log(sources, output_names, log_options, defaults)
    depends_on_period = machine.signals and options.period is None
    if (
        depends_on_period
        and machine.period
        and log.period
        and not math.isclose(log.period, machine.period, rel_tol=_PERIOD_TOLERANCE)
    ):
        raise InputError(
            f"{log.name}: its rows are {log.period:g} s apart, but the machine steps every "
            f"{machine.period:g} s. Give `period={machine.period:g}`."
        )
    return compute_imitation_metrics(machine, log)
