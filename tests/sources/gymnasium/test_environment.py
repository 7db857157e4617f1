"""Spaces, error reporting and seeding of Gymnasium environments."""

import random

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import hardwire
from hardwire import InputError
from hardwire.rollout.random_policy import create_random_request
from hardwire.sources.loader import open_simulator
from tests.support.worlds import ScriptedEnv, compute_mean_return

BOX = spaces.Box(-1, 1, (2,))
OBSERVATION_SPACES = [
    spaces.Box(-np.inf, np.inf, (2, 3), np.float64),
    spaces.Box(0, 4095, (), np.int16),
    spaces.Discrete(3, start=-7),
    spaces.MultiDiscrete([[2, 3]], start=[[5, -1]]),
    spaces.MultiBinary(3),
    spaces.Tuple([spaces.Discrete(2), BOX]),
    spaces.Dict(action=BOX, rest=spaces.Tuple([spaces.MultiBinary(1), spaces.Dict(a=BOX)])),
]
ACTION_SPACES = [
    spaces.Box(np.array([0.1, -np.inf]), np.array([0.3, np.inf]), dtype=np.float64),
    spaces.Box(3, 9, (1, 2), np.uint8),
    spaces.Discrete(4, start=10),
    spaces.MultiDiscrete([2, 3], start=[-4, 1]),
    spaces.MultiBinary((2, 2)),
]


@pytest.mark.parametrize(
    ("observation_space", "action_space"),
    [(space, BOX) for space in OBSERVATION_SPACES] + [(BOX, space) for space in ACTION_SPACES],
)
def test_actions_are_contained_in_action_space(observation_space, action_space, tmp_path):
    env = ScriptedEnv(observation_space, action_space, lambda action: float(np.sum(action)))
    hardwire.learn(env, steps=1500, out=tmp_path)
    compute_mean_return(hardwire.load(tmp_path), env, range(5))
    assert len(env.actions) > 1000
    assert all(action_space.contains(action) for action in env.actions)


def test_discrete_action_with_start_offset_is_learned():
    env = ScriptedEnv(BOX, spaces.Discrete(4, start=10), lambda action: float(action == 12))
    result = hardwire.learn(env, target=4.9)
    assert result.machine.start().step([0.0, 0.0]) == 12


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Box(0, 255, (96, 96, 3), np.uint8), "looks like an image"),
        (spaces.Text(5), "a Text space is not supported"),
    ],
)
def test_unsupported_space_is_rejected(space, message):
    with pytest.raises(InputError, match=f"ScriptedEnv, observation space: .*{message}"):
        hardwire.learn(ScriptedEnv(space, BOX))


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda action: np.nan, r"worlds.py:\d+: step\(\) returned a reward of NaN at step 1 "),
        (lambda action: action, "a reward that is not one number"),
        (lambda action: 1 // 0, r"test_environment.py:\d+: .* raised ZeroDivisionError"),
    ],
)
def test_invalid_step_is_reported_with_location(reward, message):
    with pytest.raises(InputError, match=message):
        hardwire.learn(ScriptedEnv(BOX, BOX, reward))


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (BOX, [0.0, np.nan], 'NaN for "obs1"'),
        (BOX, [0.0], r"shape \(1,\), not \(2,\)"),
        (spaces.Discrete(3), 3, '3 for "obs", which is not one of its values'),
    ],
)
def test_invalid_observation_is_reported(space, observation, message):
    env = gym.wrappers.TransformObservation(ScriptedEnv(space, BOX), lambda _: observation, space)
    with pytest.raises(InputError, match=message):
        hardwire.learn(env)


def test_nonterminating_episode_error_suggests_horizon():
    env = ScriptedEnv(spaces.Discrete(1), spaces.Discrete(2), length=-1)
    with pytest.raises(InputError, match="horizon"):
        hardwire.learn(env)
    assert hardwire.learn(env, horizon=7, steps=500).detail.steps == 700


def test_global_generators_are_seeded_per_episode_and_restored():
    env = ScriptedEnv(BOX, BOX, lambda action: np.random.random() + random.random())
    np.random.seed(1)
    first_result = hardwire.learn(env, steps=300)
    assert np.random.random() == np.random.RandomState(1).random()
    assert hardwire.learn(env, steps=300).score == first_result.score


def test_empty_subspaces_have_no_ports_but_remain_in_actions():
    space = spaces.Tuple([spaces.Box(0, 1, (0,)), spaces.Discrete(2), spaces.Dict()])
    env = ScriptedEnv(space, space)
    simulator = open_simulator(env)
    simulator.run_episodes(create_random_request(simulator, np.arange(1)))
    assert [port.name for port in (*simulator.inputs, *simulator.outputs)] == ["obs1", "action1"]
    assert [space.contains(action) for action in env.actions] == [True] * 5


def test_empty_space_is_rejected():
    with pytest.raises(InputError, match=r"action space: .* has no values"):
        open_simulator(ScriptedEnv(BOX, spaces.Box(0, 1, (0,))))
