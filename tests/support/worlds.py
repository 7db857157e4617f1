"""Small simulators whose optimal controllers are known."""

import gymnasium as gym
import numpy as np

import hardwire


class ScriptedEnv(gym.Env):
    """Emits random observations, records every action in `actions`, and returns `reward(action)`.

    An episode terminates after `length` steps.
    """

    def __init__(self, observation_space, action_space, reward=lambda action: 0.0, length=5):
        self.observation_space = observation_space
        self.action_space = action_space
        self.reward = reward
        self.length = length
        self.actions = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.remaining_steps = self.length
        return self.observation_space.sample(), {}

    def step(self, action):
        self.actions.append(action)
        self.remaining_steps -= 1
        terminated = self.remaining_steps == 0
        return self.observation_space.sample(), self.reward(action), terminated, False, {}


def make_cart(scale=1.0, offset=0.0):
    """Return a double integrator to regulate to zero, observed as `offset + scale * position`."""

    def step_cart(state, action):
        position, speed = state
        speed += 0.1 * action[0]
        return (position + 0.1 * speed, speed), -(position**2) - 0.1 * speed**2, False

    return hardwire.Plant(
        lambda: (np.random.uniform(-1, 1), 0.0),
        lambda state: (offset + scale * state[0], state[1]),
        step_cart,
        inputs=["position", "speed"],
        outputs={"force": (-1, 1)},
        horizon=60,
    )


def compute_mean_return(machine, env, seeds):
    """Return the mean return of `machine` on `seeds`, using only the standard Gymnasium loop."""
    total_reward = 0.0
    for seed in seeds:
        run = machine.start()
        observation, _ = env.reset(seed=seed)
        is_done = False
        while not is_done:
            observation, reward, terminated, truncated, _ = env.step(run.step(observation))
            total_reward += reward
            is_done = terminated or truncated
    return total_reward / len(seeds)
