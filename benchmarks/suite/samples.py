"""Synthetic inputs of any size."""

import gymnasium as gym
import numpy as np
import polars as pl

from benchmarks.reference_controllers import CONTROL_LOOPS

LABEL_NOISE_PROBABILITY = 0.05

# The ring repeats with this period, in states. The other two constants refer to one period.
RING_PERIOD = 10
REWARD_OFFSET = 3
LAMP_PROBABILITIES = {0: "0.05 0.15 0.8", 1: "0.2 0.7 0.1"}


def generate_cases(row_count=5_000, column_count=50):
    """Return a table with four classes that depend on six columns, and 5% random labels."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(column_count, row_count)).round(3).astype(np.float32)
    labels = np.where(x[0] + x[1] > 0.5, x[2] > 0, 2 + (x[3] * x[4] > 0.3 * x[5]))
    noise_mask = rng.random(row_count) < LABEL_NOISE_PROBABILITY
    labels = np.where(noise_mask, rng.integers(0, 4, row_count), labels)
    return pl.DataFrame({f"x{i}": x[i] for i in range(column_count)} | {"class": labels})


def generate_log(row_count, input_count=2):
    """Return the log of a PID on a heater. All but two inputs are irrelevant random walks."""
    rng = np.random.default_rng(0)
    random_walks = {
        f"idle{i}": rng.normal(size=row_count).cumsum().round(3) for i in range(input_count - 2)
    }
    pid_log = CONTROL_LOOPS["PID, back-calculation"].record_log(0, row_count)
    return pl.DataFrame(random_walks | pid_log)


def generate_ring_pomdp(state_count):
    """Return a POMDP file for localization on a ring.

    A move fails with probability 0.1, and lamps give noisy observations of the position. The
    action `dig` earns 10 in one state of each period and costs 1 in the others, and then the
    position is drawn uniformly.
    """
    lines = [
        "discount: 0.95",
        "values: reward",
        f"states: {state_count}",
        "actions: left right dig",
        "observations: dark dim lit",
        "T: dig\nuniform",
        "R: dig : * : * : * -1",
    ]
    for state in range(state_count):
        for action, direction in (("left", -1), ("right", 1)):
            lines.append(f"T: {action} : {state} : {(state + direction) % state_count} 0.9")
            lines.append(f"T: {action} : {state} : {state} 0.1")
        offset = state % RING_PERIOD
        lines.append(f"O: * : {state}\n{LAMP_PROBABILITIES.get(offset, '0.9 0.1 0')}")
        if offset == REWARD_OFFSET:
            lines.append(f"R: dig : {state} : * : * 10")
    return "\n".join(lines) + "\n"


class DriftEnv(gym.Env):
    """The task is to regulate the first of `input_count` independent AR(1) processes to zero."""

    def __init__(self, input_count=4):
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (input_count,), np.float64)
        self.action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.normal(size=self.observation_space.shape)
        return self.state, {}

    def step(self, action):
        self.state = 0.98 * self.state + 0.1 * self.np_random.normal(size=len(self.state))
        self.state[0] += 0.2 * action[0]
        return self.state, -abs(self.state[0]), False, False, {}
