"""Empirical delay, noise and gain margins of a machine."""

from collections.abc import Callable, Iterable

from hardwire._typing import Ints
from hardwire.evaluation.metrics import Margins
from hardwire.machine import Machine
from hardwire.rollout.disturbance import Disturbance
from hardwire.rollout.disturbance_options import estimate_measurement_scales
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.python_loop import MAX_EPISODE_STEPS
from hardwire.rollout.random_policy import create_random_request
from hardwire.rollout.simulator import RolloutRequest

_MAX_LOSS_FRACTION = 0.25
"""The tolerated loss, as a fraction of the magnitude of the nominal score or of its difference
from the score of a random policy, whichever is smaller."""
_LOW_COST_EPISODE_COUNT = 200
_HIGH_COST_EPISODE_COUNT = 20
_DEFAULT_MAX_STEPS = MAX_EPISODE_STEPS // 10
_DELAY_STEPS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64)
_NOISE_FRACTIONS = (0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0)
_GAIN_FACTORS = (1.1, 1.25, 1.5, 2.0, 3.0, 4.0, 6.0, 10.0)


def get_nominal_disturbance(executor: RolloutExecutor) -> Disturbance:
    """Return the disturbance of `executor`, or one that has no effect if it has none."""
    simulator = executor.simulator
    return executor.disturbance or Disturbance(simulator.outputs, (0.0,) * len(simulator.inputs))


def find_margins(machine: Machine, executor: RolloutExecutor, seeds: Ints) -> Margins:
    """Find the largest additional delay, noise and gain error that `machine` tolerates.

    Each perturbation is increased on its own, until the loss exceeds `_MAX_LOSS_FRACTION`.
    """
    simulator = executor.simulator
    nominal = get_nominal_disturbance(executor)
    is_low_cost = simulator.capabilities.has_low_step_cost
    seeds = seeds[: _LOW_COST_EPISODE_COUNT if is_low_cost else _HIGH_COST_EPISODE_COUNT]
    max_steps = simulator.horizon or _DEFAULT_MAX_STEPS

    def compute_score(disturbance: Disturbance) -> float:
        request = RolloutRequest.from_machine(
            machine, seeds, disturbance=disturbance, max_steps=max_steps
        )
        return float(executor.run_episodes(request).returns.mean())

    nominal_score = compute_score(nominal)
    random_request = create_random_request(simulator, seeds, max_steps=max_steps)
    random_score = executor.run_episodes(simulator.apply_shield(random_request)).returns.mean()
    score_scale = min(abs(nominal_score) or abs(random_score), abs(nominal_score - random_score))
    min_score = nominal_score - _MAX_LOSS_FRACTION * score_scale

    def find_margin[T: float](
        nominal_level: T, levels: Iterable[T], create_disturbance: Callable[[T], Disturbance]
    ) -> T:
        """Return the last of `levels` before the score falls below `min_score`."""
        margin = nominal_level
        for level in levels:
            if compute_score(create_disturbance(level)) < min_score:
                break
            margin = level
        return margin

    delay = find_margin(0, _DELAY_STEPS, lambda steps: nominal.add_perturbation(delay=steps))
    noise_fraction = None
    scales = estimate_measurement_scales(simulator)
    if scales.any():
        noise_fraction = find_margin(
            0.0, _NOISE_FRACTIONS, lambda level: nominal.add_perturbation(noise=level * scales)
        )
    gain_range = None
    if simulator.has_continuous_outputs:
        min_gain, max_gain = (
            find_margin(1.0, gains, lambda gain: nominal.add_perturbation(gain=gain))
            for gains in ([1 / factor for factor in _GAIN_FACTORS], _GAIN_FACTORS)
        )
        gain_range = min_gain, max_gain
    return Margins(
        float(min_score), delay, noise_fraction, gain_range, len(seeds), simulator.period
    )
