"""Conversion of the output-limit and disturbance options from physical units to step units."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hardwire._typing import Floats
from hardwire.config.options import Options
from hardwire.errors import InputError
from hardwire.ports.option_values import (
    UNIT_SECONDS,
    count_steps_per_unit,
    parse_by_name,
    parse_durations,
    parse_quantity,
)
from hardwire.ports.port import Port, make_output
from hardwire.rollout.disturbance import Disturbance
from hardwire.rollout.random_policy import create_random_request
from hardwire.rollout.simulator import Simulator

_PROBE_SEED_COUNT = 4
_MAX_PROBE_STEPS = 300
_MAX_SETPOINT_CHANGE_FRACTION = 0.2
"""A set point changes in at most this fraction of the steps."""


def apply_output_limits(simulator: Simulator, options: Options) -> tuple[Port, ...]:
    """Return the outputs of `simulator`, with the limits that `smooth` and `dwell` specify."""
    period = simulator.period
    continuous_ports = [port for port in simulator.outputs if not port.discrete_values]
    rates = parse_by_name("smooth", options.smooth, continuous_ports, "continuous output")
    dwells = parse_by_name("dwell", options.dwell, simulator.outputs, "output")
    limited_ports = []
    for port in simulator.outputs:
        name = port.name
        rate = _parse_rate_limit(rates[name], period) if name in rates else None
        dwell = parse_durations("dwell", dwells[name], period) if name in dwells else None
        limited_ports.append(dataclasses.replace(port, rate=rate, dwell=dwell))
    for port in limited_ports:
        make_output(port)  # This raises InputError if a limit cannot be represented.
    return tuple(limited_ports)


def create_disturbance(simulator: Simulator, options: Options) -> Disturbance | None:
    """Create the disturbance for `delay`, `noise` and `gain_spread`, or None if none is set."""
    if options.delay is None and options.noise is None and options.gain_spread is None:
        return None
    min_delay, max_delay = parse_durations(
        "delay", 0 if options.delay is None else options.delay, simulator.period
    )
    gain_spread = options.gain_spread or 0
    if min_delay > max_delay:
        raise InputError(
            f"`delay` is from {min_delay} to {max_delay} steps, but the minimum must come first, "
            "as in `delay=(0, 2)`."
        )
    if gain_spread and not simulator.has_continuous_outputs:
        raise InputError(f"`gain_spread` needs a continuous output, but {simulator.name} has none.")
    if options.noise is not None:
        noise = _parse_noise(simulator, options.noise)
    else:
        noise = np.zeros(len(simulator.inputs))
    return Disturbance(
        simulator.outputs,
        noise=tuple(noise.tolist()),
        delay=(min_delay, max_delay),
        gain=(1 - gain_spread, 1 + gain_spread),
    )


def _parse_noise(simulator: Simulator, option_value: Any) -> Floats:
    """Return each input's noise standard deviation. A percentage refers to the input's scale."""
    ports = simulator.inputs
    scales = estimate_measurement_scales(simulator)
    continuous_ports = [port for port in ports if not port.discrete_values]
    default_names = [port.name for port, scale in zip(ports, scales, strict=True) if scale]
    values = parse_by_name("noise", option_value, continuous_ports, "measurement", default_names)
    noise = np.zeros(len(ports))
    for i, port in enumerate(ports):
        magnitude, unit = parse_quantity("noise", values.get(port.name, 0), ("", "%"), "0.1 or 2%")
        noise[i] = magnitude * scales[i] / 100 if unit else magnitude
    return noise


def estimate_measurement_scales(simulator: Simulator) -> Floats:
    """Return each input's standard deviation under a random policy.

    The result is 0 for a discrete input and for a set point, which is an input that no action
    affects and that rarely changes.
    """
    trajectories = _collect_paired_trajectories(simulator)
    has_changed = np.concatenate([np.diff(trajectory, axis=0) != 0 for trajectory in trajectories])
    is_varying = has_changed.sum(0) > _MAX_SETPOINT_CHANGE_FRACTION * len(has_changed)
    is_continuous = np.array([not port.discrete_values for port in simulator.inputs])
    is_measurement = is_continuous & (_find_differing_inputs(trajectories) | is_varying)
    return np.asarray(np.concatenate(trajectories).std(0) * is_measurement)


def find_controlled_inputs(simulator: Simulator) -> NDArray[np.bool_]:
    """Return a mask of the inputs that change when a seed is rerun with different actions."""
    return _find_differing_inputs(_collect_paired_trajectories(simulator))


def _find_differing_inputs(trajectories: Sequence[Floats]) -> NDArray[np.bool_]:
    """Return a mask of the columns that differ within any consecutive pair of `trajectories`."""
    pairs = zip(trajectories[::2], trajectories[1::2], strict=True)
    masks = [(first[: len(second)] != second[: len(first)]).any(0) for first, second in pairs]
    return np.asarray(np.any(masks, 0))


def _collect_paired_trajectories(simulator: Simulator) -> list[Floats]:
    """Run a few seeds twice each, with different random actions, and return the input columns."""
    max_steps = min(
        simulator.horizon or _MAX_PROBE_STEPS,
        simulator.max_exploration_steps or _MAX_PROBE_STEPS,
        _MAX_PROBE_STEPS,
    )
    seeds = np.arange(_PROBE_SEED_COUNT).repeat(2)
    request = create_random_request(simulator, seeds, record_steps=max_steps, max_steps=max_steps)
    trajectories = simulator.run_episodes(simulator.apply_shield(request)).get_trajectories()
    return [trajectory[:, : len(simulator.inputs)] for trajectory in trajectories]


def _parse_rate_limit(option_value: Any, period: float | None) -> float:
    """Return the maximum change per step, from a value such as 0.05 or "2/s"."""
    units = ("", *(f"/{unit}" for unit in UNIT_SECONDS))
    magnitude, unit = parse_quantity("smooth", option_value, units, "0.05 or 2/s")
    return magnitude / count_steps_per_unit("smooth", unit[1:], period) if unit else magnitude
