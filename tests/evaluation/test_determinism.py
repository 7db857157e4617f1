"""Seeding of a plant's generators, and detection of nondeterministic simulators."""

import functools
import itertools
import random

import gymnasium as gym
import numpy as np
import pytest

import hardwire
from hardwire.evaluation.determinism import probe_determinism
from hardwire.machine import Assign, Input, Linear, Link, Machine, Output, Scaled, State
from hardwire.rollout.random_policy import create_random_request
from hardwire.sources.loader import open_simulator
from hardwire.sources.plant.interpreted import InterpretedPlant


def create_simulator(sample_value):
    """Create a simulator whose next state is the result of `sample_value()`."""
    plant = hardwire.Plant(
        lambda: 0.0,
        lambda state: state,
        lambda state, action: (sample_value(), 0.0, False),
        inputs=["x"],
        outputs={"u": (0, 1)},
        horizon=3,
    )
    return InterpretedPlant(plant, "plant", None)


class Sensor:
    def __init__(self):
        self.generators = {"noise": np.random.default_rng()}

    def read_value(self):
        return self.generators["noise"].normal()


@pytest.mark.parametrize(
    "sample_value",
    [
        np.random.default_rng().normal,
        np.random.RandomState().normal,
        functools.partial(random.Random().uniform, 0, 1),
        Sensor().read_value,
    ],
    ids=["Generator", "RandomState", "Random", "attribute"],
)
def test_plant_generator_is_seeded_for_each_episode(sample_value):
    simulator = create_simulator(sample_value)
    request = create_random_request(simulator, np.array([1, 2, 1]), record_steps=3)
    first, second, third = simulator.run_episodes(request).traces[:, :, 0].tolist()
    assert first == third != second


def test_plant_generator_state_is_restored():
    generator = np.random.default_rng(5)
    assert probe_determinism(create_simulator(generator.random)) is None
    assert generator.random() == np.random.default_rng(5).random()


def test_probe_reports_the_first_mismatch():
    description = probe_determinism(create_simulator(itertools.count().__next__))
    assert '"x" at step 2 was 0.0, then 3.0' in description


def test_probe_accepts_a_deterministic_environment():
    assert probe_determinism(open_simulator("Pendulum-v1")) is None


class StatefulEnv(gym.Env):
    """The reward of step 20, the last, depends on a counter that reset() does not clear."""

    observation_space = action_space = gym.spaces.Box(0, 1, (1,))
    episode_count = 0

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.step_count += 1
        terminated = self.step_count == 20
        self.episode_count += terminated
        return (
            np.zeros(1, np.float32),
            -self.episode_count if terminated else 0,
            terminated,
            False,
            {},
        )


def test_nondeterminism_after_the_probe_length_is_reported_with_the_score():
    machine = Machine(
        inputs=[Input("obs", Linear(8))],
        outputs=[Output("action", Scaled(0.25, 0, 1))],
        states=[State("s", [Link(do=[Assign("action", 2)], to="s")])],
    )
    score = hardwire.evaluate(machine, StatefulEnv(), episodes=2)
    assert score.to_dict()["source"]["reproducible"] is False
    assert "the return was -3.0, then -4.0" in score.to_dict()["source"]["difference"]
    result = hardwire.learn(StatefulEnv(), steps=1000, workers=1)
    assert result.figures["source"]["reproducible"] is False
    assert "not reproducible" in result.format_summary()["source"]
