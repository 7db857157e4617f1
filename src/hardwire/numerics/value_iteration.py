"""Gauss-Seidel value iteration on a finite Markov decision process."""

from typing import NamedTuple

import numpy as np

from hardwire._jit import kernel
from hardwire._typing import Floats, Ints

_MAX_SWEEPS = 10_000


class TabularModel(NamedTuple):
    """A Markov decision process whose transition matrix is in compressed sparse row format.

    Row `state * action_count + action` has the entries from `row_starts[row]` up to
    `row_starts[row + 1]`. One minus the sum of a row is the probability of termination. A reward
    of -inf forbids an action, and a state with no allowed action keeps its initial value.
    """

    row_starts: Ints
    next_states: Ints
    probabilities: Floats
    rewards: Floats
    """Expected rewards, indexed by state and action."""


def compute_action_values(
    model: TabularModel, discount: float, values: Floats, tolerance: float
) -> Floats:
    """Return the optimal action values Q, indexed by state and action.

    `values` is the initial estimate of the state values, and is updated in place. Iteration stops
    when a sweep changes no value by more than `tolerance`.
    """
    action_values = np.empty_like(model.rewards)
    _iterate_values(*model, discount, values, tolerance, action_values)
    return action_values


@kernel
def _iterate_values(
    row_starts: Ints, next_states: Ints, probabilities: Floats, rewards: Floats,
    discount: float, values: Floats, tolerance: float, action_values: Floats,
) -> None:  # fmt: skip
    state_count, action_count = rewards.shape
    for sweep in range(_MAX_SWEEPS):
        max_change = 0.0
        for i in range(state_count):
            state = i if sweep % 2 else state_count - 1 - i
            best_value = -np.inf
            for action in range(action_count):
                row = state * action_count + action
                successor_value = 0.0
                self_loop_probability = 0.0
                for entry in range(row_starts[row], row_starts[row + 1]):
                    if next_states[entry] == state:
                        self_loop_probability += probabilities[entry]
                    else:
                        successor_value += probabilities[entry] * values[next_states[entry]]
                # Solving the self-loop in closed form saves the sweeps that it needs to converge.
                backup = rewards[state, action] + discount * successor_value
                self_loop_weight = discount * self_loop_probability
                best_value = max(best_value, backup / (1 - self_loop_weight))
                action_values[state, action] = backup + self_loop_weight * values[state]
            if best_value > -np.inf:
                max_change = max(max_change, abs(best_value - values[state]))
                values[state] = best_value
        if max_change <= tolerance:
            break
