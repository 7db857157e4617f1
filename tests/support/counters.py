"""Simulators whose observation counts the steps, so that each transition is known in advance.

An episode starts at 0. The step to count n has the reward -n.
"""

import dataclasses
import threading

import gymnasium as gym
import numpy as np

from hardwire.rollout.python_loop import PythonSimulator
from hardwire.sources.gymnasium.environment import GymnasiumSimulator


class CounterEnv(gym.Env):
    """The episode with seed `10 * a + b` terminates at count a and is truncated at count b.

    A digit of 0 disables that event.
    """

    observation_space = gym.spaces.Box(0, 1000, (1,), np.float64)
    action_space = gym.spaces.Box(0, 1, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        self.terminal_count, self.truncation_count = divmod(seed % 100, 10)
        self.count = 0
        return np.zeros(1), {}

    def step(self, action):
        self.count += 1
        terminated = self.count == self.terminal_count
        truncated = self.count == self.truncation_count
        return np.array([self.count], float), -self.count, terminated, truncated, {}


class CounterSimulator(GymnasiumSimulator):
    """Runs a CounterEnv, declares the given capabilities, and records the thread of each batch."""

    def __init__(self, horizon=5, **capabilities):
        super().__init__(CounterEnv(), "counter", horizon, CounterEnv)
        self.capabilities = dataclasses.replace(PythonSimulator.capabilities, **capabilities)
        self.thread_ids = []
        self._lock = threading.Lock()

    def run_episodes(self, request):
        with self._lock:
            self.thread_ids.append(threading.get_ident())
            return super().run_episodes(request)
