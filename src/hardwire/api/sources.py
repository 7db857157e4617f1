"""Classifying a source, and opening it as a simulator."""

import contextlib
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

lazy import gymnasium

from hardwire.config.options import Options
from hardwire.file_types import MODEL_SUFFIXES, TABLE_SUFFIXES
from hardwire.machine import Machine, load
lazy from hardwire.pomdp.model import Pomdp
lazy from hardwire.ports.fault_options import apply_fault_options
lazy from hardwire.ports.safe_values import apply_safe_values
lazy from hardwire.ports.setpoints import apply_setpoints
lazy from hardwire.ports.wrapping import apply_wrap_periods
lazy from hardwire.rollout.disturbance_options import apply_output_limits, create_disturbance
lazy from hardwire.rollout.executor import RolloutExecutor
lazy from hardwire.rollout.process_pool import connect_cluster
lazy from hardwire.sources.loader import open_simulator, open_source
lazy from hardwire.sources.plant.definition import Plant


def resolve_machine(machine: Machine | str | PathLike[str]) -> Machine:
    return machine if isinstance(machine, Machine) else load(machine)


def is_table(source: Any) -> bool:
    if not isinstance(source, str | PathLike):
        return hasattr(source, "columns")
    suffix = Path(source).suffix.lower()
    return suffix in TABLE_SUFFIXES or (suffix not in MODEL_SUFFIXES and Path(source).is_file())


def is_pomdp(source: Any) -> bool:
    if isinstance(source, str | PathLike):
        return Path(source).suffix.lower() == ".pomdp"
    return hasattr(source, "emissions") and isinstance(source, Pomdp)  # `hasattr` saves an import.


def has_reward(source: Any, env_arg: Mapping[str, Any] | None) -> bool:
    """Return whether a simulator defines a reward. An FMU or a python-control system does not."""
    _, instance, factory = open_source(source, env_arg, None)
    if factory and isinstance(instance, gymnasium.Env):
        instance.close()
    return isinstance(instance, Plant | gymnasium.Env)


@contextlib.contextmanager
def open_executor(source: Any, options: Options) -> Iterator[RolloutExecutor]:
    """Open `source` with the fault policies, output limits and disturbance that `options` set."""
    with contextlib.ExitStack() as stack:
        pool = options.executor
        if options.cluster is not None:
            pool = stack.enter_context(contextlib.closing(connect_cluster(options.cluster)))
        simulator = open_simulator(source, options)
        executor = stack.enter_context(RolloutExecutor(simulator, options.workers, executor=pool))
        simulator.inputs = apply_fault_options(simulator.inputs, options, simulator.period)
        simulator.inputs = apply_wrap_periods(simulator.inputs, options.wrap)
        simulator.inputs = apply_setpoints(simulator.inputs, options.setpoint)
        simulator.outputs = apply_safe_values(simulator.outputs, options.safe)
        simulator.outputs = apply_output_limits(simulator, options)
        executor.disturbance = create_disturbance(simulator, options)
        yield executor
