"""Actuator delay, gain error and sensor noise, and the validation of related options."""

import gymnasium as gym
import numpy as np
import pytest

import hardwire
from examples.oven import oven
from hardwire import InputError
from hardwire.api.sources import open_executor
from hardwire.config.options import parse_options
from hardwire.rollout.simulator import RolloutRequest
from tests.support.oven import build_proportional_machine


def make_echo_plant():
    """Make a plant whose inputs are the most recently applied action and a set point."""
    return hardwire.Plant(
        lambda: (0.0, np.random.uniform(0.4, 0.9)),
        lambda state: state,
        lambda state, action: ((action[0], state[1]), 0.0, False),
        inputs=["air", "setpoint"],
        outputs={"heater": (0, 1)},
        horizon=400,
    )


class EchoEnv(gym.Env):
    """The Gymnasium equivalent of `make_echo_plant`."""

    observation_space = gym.spaces.Box(0, 1, (2,), float)
    action_space = gym.spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.setpoint = np.random.uniform(0.4, 0.9)
        return np.array([0, self.setpoint]), {}

    def step(self, action):
        return np.array([action[0], self.setpoint]), 0.0, False, False, {}


@pytest.mark.parametrize("source", [make_echo_plant, EchoEnv])
def test_delay_and_gain_are_sampled_per_episode_and_noise_per_step(source):
    def record_traces(**options):
        machine = build_proportional_machine(512)
        request = RolloutRequest.from_machine(machine, np.arange(30), record_steps=400)
        with open_executor(source, parse_options(**options, horizon=400, workers=1)) as executor:
            return executor.run_episodes(request).traces

    delays = set()
    gains = []
    for trace in record_traces(delay="1:3", gain_spread=0.2):
        applied_actions = trace[:, 0]
        requested_actions = trace[:, 2]
        delay = int((applied_actions > 0).argmax()) - 1
        gain = applied_actions[delay + 1] / requested_actions[0]
        expected_actions = gain * requested_actions[: -delay - 1]
        np.testing.assert_allclose(applied_actions[delay + 1 :], expected_actions, 1e-6)
        delays.add(delay)
        gains.append(gain)
    assert delays == {1, 2, 3}
    assert 0.8 <= min(gains) < 0.9 < 1.1 < max(gains) <= 1.2

    nominal_traces = record_traces()
    noisy_traces = record_traces(noise=0.05)
    noise = noisy_traces[:, 1:, 0] - noisy_traces[:, :-1, 2]
    assert noise.std() == pytest.approx(0.05, rel=0.05)
    assert (noisy_traces[..., 1] == nominal_traces[..., 1]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delay": "2:1"}, "minimum must come first"),
        ({"delay": "1.5"}, "whole numbers of steps"),
        ({"noise": "aire=1"}, 'no measurement "aire". Did you mean "air"'),
        ({"noise": "-1"}, "something like 0.1 or 2%"),
        ({"smooth": 1e-9}, "cannot move by less than"),
        ({"gain_spread": 20}, "a fraction such as 0.2"),
        ({"baseline": "pid:a"}, "pid:KP,KI,KD"),
        ({"shape": "lqr"}, "`shape` must be pid"),
    ],
)
def test_invalid_option_raises_input_error(options, message):
    with pytest.raises(InputError, match=message):
        hardwire.learn(oven, **options)
