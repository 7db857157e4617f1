"""A heater rig with the TCLab's equations, as a Gymnasium environment that cannot be reset.

As on hardware, `reset` only draws a set point: the temperatures and the sensor's noise continue
from the previous episode. Commands and readings have two decimals. The baseline is a PI controller,
designed for a gain of 0.6 °C per percent, a time constant of 140 s and a lag of 20 s.
"""

from typing import NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.classical.case import Baseline, Case, clip_value

SECONDS_PER_STEP = 5
HORIZON = 120
AMBIENT = 21.0


class HeaterRig(gym.Env):
    dt = float(SECONDS_PER_STEP)

    def __init__(self):
        self.observation_space = gym.spaces.Dict(
            temperature=gym.spaces.Box(0, 120, ()), setpoint=gym.spaces.Box(30, 60, ())
        )
        self.action_space = gym.spaces.Box(0, 100, (1,))
        self._temperatures = (AMBIENT, AMBIENT, AMBIENT)
        self._noise_generator = np.random.default_rng(0)
        self._setpoint = 30.0
        self._step_count = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._setpoint = self.np_random.uniform(30, 60)
        self._step_count = 0
        return self._apply_power(0.0), {}

    def step(self, action):
        observation = self._apply_power(round(float(action[0]), 2))
        self._step_count += 1
        reward = -abs(float(observation["temperature"]) - self._setpoint)
        return observation, reward, False, self._step_count >= HORIZON, {}

    def _apply_power(self, power):
        """Hold the heater at `power` percent for one step, and return the observation."""
        heater, neighbor, sensor = self._temperatures
        for _ in range(SECONDS_PER_STEP):
            conduction = (heater - neighbor) / 100
            sensor += (heater - sensor) / 140
            heater += 200 * power / 5720 + (AMBIENT - heater) / 20 - conduction
            neighbor += (AMBIENT - neighbor) / 20 + conduction
        self._temperatures = (heater, neighbor, sensor)
        reading = round(sensor + self._noise_generator.normal(0, 0.05), 2)
        return {"temperature": np.float32(reading), "setpoint": np.float32(self._setpoint)}


class Gains(NamedTuple):
    kp: float
    ki: float


def step_controller(gains, integral, observation):
    error = float(observation["setpoint"] - observation["temperature"])
    demand = gains.kp * error + integral
    if 0 < demand < 100:
        integral += gains.ki * SECONDS_PER_STEP * error
    return integral, np.array([clip_value(demand, 0, 100)], np.float32)


DESIGN_GAINS = Gains(10.0, 0.1)
BASELINE = Baseline("PI", step_controller, 30.0, DESIGN_GAINS, DESIGN_GAINS)
CASE = Case(HeaterRig, (BASELINE,))
