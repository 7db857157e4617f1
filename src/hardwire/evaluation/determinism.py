"""Detection of a nondeterministic simulator, by running an episode twice with the same seed."""

import logging
from collections.abc import Callable

import numpy as np

from hardwire._typing import Ints
from hardwire.errors import InputError
from hardwire.machine import Machine
from hardwire.rollout.random_policy import create_random_request
from hardwire.rollout.simulator import RolloutRequest, RolloutResult, Simulator

_log = logging.getLogger("hardwire")
_PROBE_SEED = 1
_PROBE_STEPS = 12


def probe_determinism(simulator: Simulator) -> str | None:
    """Run the start of a random episode twice, and log and return a description of any mismatch."""
    if not simulator.capabilities.needs_determinism_probe:
        return None
    seeds = np.full(2, _PROBE_SEED, np.int64)
    request = create_random_request(
        simulator, seeds, mean_hold_steps=(2,), max_steps=_PROBE_STEPS, record_steps=_PROBE_STEPS
    )
    try:
        first, second = simulator.run_check(request).get_trajectories()
    except InputError:  # The failure is reported later if it also occurs in training.
        return None
    column_names = [f'"{port.name}"' for port in simulator.inputs + simulator.outputs]
    column_names.append("the reward")
    step_count = min(len(first), len(second))
    mismatches = np.argwhere(first[:step_count] != second[:step_count])
    if len(mismatches):
        row, column = mismatches[0]
        values = f"{first[row, column]}, then {second[row, column]}"
        difference = f"{column_names[column]} at step {row + 1} was {values}"
    elif len(first) != len(second):
        difference = f"the length was {len(first)} steps, then {len(second)}"
    else:
        return None
    description = _describe_nondeterminism(simulator, _PROBE_SEED, difference)
    _log.warning("%s.", description)
    return description


def repeat_episode(
    run_episodes: Callable[[RolloutRequest], RolloutResult],
    simulator: Simulator,
    machine: Machine,
    seeds: Ints,
) -> str | None:
    """Run an episode of `machine` twice, and return a description of any mismatch.

    This covers states that a random policy does not reach. `seeds` has one element.
    """
    if not simulator.capabilities.needs_determinism_probe:
        return None
    request = RolloutRequest.from_machine(machine, seeds)
    first_return = run_episodes(request).returns[0]
    try:
        second_return = run_episodes(request).returns[0]
    except InputError as error:
        difference = f"only the second failed ({str(error).rstrip('.')})"
    else:
        if first_return == second_return:
            return None
        difference = f"the return was {first_return}, then {second_return}"
    return _describe_nondeterminism(simulator, seeds[0], difference)


def _describe_nondeterminism(simulator: Simulator, seed: int, difference: str) -> str:
    return (
        f"{simulator.name} is not reproducible: in two episodes with seed {seed} and the same "
        f"controller, {difference}"
    )
