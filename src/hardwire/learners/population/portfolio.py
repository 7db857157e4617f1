"""The initial portfolio: the architectures to search, with their start times and weights."""

from collections.abc import Mapping
from dataclasses import replace

from hardwire.errors import InputError
from hardwire.identification.task_statistics import TaskStatistics
from hardwire.learners.population.config import PortfolioConfig, Schedule
from hardwire.learners.population.scheduler import PortfolioEntry
from hardwire.machine import Scaled
from hardwire.policies.architectures import ArchitectureSpec
from hardwire.training.config import TrainingConfig


def build_portfolio(
    statistics: TaskStatistics, config: TrainingConfig, hyperparameters: PortfolioConfig
) -> list[PortfolioEntry]:
    """Return the entries that suit `statistics` and satisfy `config`, with the simplest first."""
    if config.shape:
        _require_pid_task(statistics)
        return [PortfolioEntry(ArchitectureSpec(pid_variant=1, is_standard_pid=True))]
    schedules = _list_schedules(statistics, hyperparameters)
    if config.code:
        if config.code != "thermometer" or isinstance(config.levels, Mapping):
            raise InputError(
                '`method="population"` supports only `code="thermometer"`, with one value of '
                "`levels` for all inputs."
            )
        level_count = config.levels or hyperparameters.thermometer_levels
        # PID loops and hidden elements need multiplication, which a thermometer code is to avoid.
        schedules = [
            (replace(spec, thermometer_levels=level_count), schedule)
            for spec, schedule in schedules
            if not spec.pid_variant and not spec.hidden_count
        ]
    return [
        PortfolioEntry(spec, schedule.start_time, schedule.weight)
        for spec, schedule in schedules
        if not config.states or spec.state_count <= config.states
    ]


def _require_pid_task(statistics: TaskStatistics) -> None:
    outputs = statistics.outputs
    if not (
        statistics.tracking_error and len(outputs) == 1 and isinstance(outputs[0].decoder, Scaled)
    ):
        raise InputError(
            '`shape="pid"` requires exactly one output, which is continuous, and a reward for '
            "keeping one input near a set point."
        )


def _list_schedules(
    statistics: TaskStatistics, hyperparameters: PortfolioConfig
) -> list[tuple[ArchitectureSpec, Schedule]]:
    """Return the architectures that apply to the task, each with its schedule."""
    decoders = [output_spec.decoder for output_spec in statistics.outputs]
    has_multiclass_output = any(
        not isinstance(decoder, Scaled) and decoder.count > 2 for decoder in decoders
    )
    is_continuous = bool(statistics.input_statistics) and all(
        isinstance(decoder, Scaled) for decoder in decoders
    )
    base = ArchitectureSpec(has_memory=statistics.is_partially_observable)
    schedules = [
        (base, hyperparameters.linear),
        (replace(base, mode_count=2), hyperparameters.two_modes),
    ]
    if has_multiclass_output:
        schedules += [
            (replace(base, is_ordinal=True), hyperparameters.ordinal),
            (replace(base, is_ordinal=True, mode_count=2), hyperparameters.ordinal_two_modes),
        ]
    error_spec = ArchitectureSpec(has_error_input=True, is_ordinal=has_multiclass_output)
    if statistics.tracking_error and is_continuous:
        schedules += [
            (error_spec, hyperparameters.continuous_error),
            (replace(error_spec, has_memory=True), hyperparameters.continuous_error_memory),
            (ArchitectureSpec(pid_variant=1), hyperparameters.pid),
            (ArchitectureSpec(pid_variant=2), hyperparameters.pid_predictor),
            (ArchitectureSpec(pid_variant=3), hyperparameters.pid_two_gains),
        ]
    elif statistics.tracking_error:
        schedules += [
            (error_spec, hyperparameters.discrete_error),
            (replace(error_spec, has_memory=True), hyperparameters.discrete_error_memory),
        ]
    elif is_continuous:
        schedules.append((ArchitectureSpec(pid_variant=1), hyperparameters.pid_learned_error))
    alternate = replace(base, has_memory=not base.has_memory)
    fallbacks = [
        (alternate, hyperparameters.alternate_start),
        (replace(base, state_count=2), hyperparameters.two_states_start),
        (replace(base, mode_count=3), hyperparameters.three_modes_start),
        (replace(alternate, mode_count=2), hyperparameters.alternate_two_modes_start),
        (
            replace(base, hidden_count=hyperparameters.small_hidden_count),
            hyperparameters.small_hidden_start,
        ),
        (replace(base, state_count=3), hyperparameters.three_states_start),
        (
            replace(base, hidden_count=hyperparameters.large_hidden_count),
            hyperparameters.large_hidden_start,
        ),
    ]
    return schedules + [
        (spec, Schedule(start_time, hyperparameters.fallback_weight))
        for spec, start_time in fallbacks
    ]
