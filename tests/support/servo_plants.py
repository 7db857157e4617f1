"""Set-point plants that run in Python, so that a test of them compiles nothing."""

import numpy as np

import hardwire
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.runner import RolloutRunner
from hardwire.sources.plant.interpreted import InterpretedPlant

DEAD_TIME = 4


def create_runner(plant, inputs=None):
    simulator = InterpretedPlant(plant, "plant", None)
    if inputs:
        simulator.inputs = inputs(simulator.inputs)
    return RolloutRunner(RolloutExecutor(simulator, 1))


def reset_mixer():
    setpoints = np.random.uniform(-1, 1, 2)
    return np.zeros(2), setpoints, np.random.uniform(-0.5, 0.5), np.zeros((DEAD_TIME, 2))


def observe_mixer(state):
    levels, setpoints, feed, _ = state
    noisy_levels = levels + 0.005 * np.random.normal(size=2)
    return setpoints[1], *noisy_levels, 7.0, setpoints[0], feed


def step_mixer(state, action):
    levels, setpoints, feed, pipe = state
    inflow = np.array([[2.0, -1.0], [1.0, 2.0]]) @ pipe[0] + [feed, 0.0]
    levels = levels + 0.2 * (inflow - levels)
    next_state = levels, setpoints, feed, np.vstack([pipe[1:], action])
    return next_state, -abs(levels - setpoints).sum(), False


MIXER = hardwire.Plant(
    reset_mixer,
    observe_mixer,
    step_mixer,
    inputs=["a", "b", "c", "d", "e", "f"],
    outputs={"u": (-1.0, 1.0), "v": (-1.0, 1.0)},
    horizon=60,
)
"""Two coupled lags behind a dead time. b follows e, c follows a, d is constant and f is a feed."""
