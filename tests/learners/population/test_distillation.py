"""Distillation of a teacher by behavioral cloning, followed by policy search."""

import json
import sys
import types
import zipfile

import gymnasium as gym
import numpy as np
import pytest

import hardwire
from hardwire import InputError
from hardwire.machine.size import code_bytes
from hardwire.sources.loader import open_simulator
from hardwire.sources.teacher.adapters import Teacher
from tests.support.cli import run_command

pytestmark = pytest.mark.usefixtures("short_scores")


class RandomInputEnv(gym.Env):
    """An environment with uniform random observations, whose reward is `compute_reward`."""

    def __init__(self, action_space, compute_reward, input_count=3):
        self.observation_space = gym.spaces.Box(-1, 1, (input_count,))
        self.action_space = action_space
        self._compute_reward = compute_reward

    def _sample_observation(self):
        return self.np_random.uniform(-1, 1, self.observation_space.shape).astype("f4")

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.current = self.previous = self._sample_observation()
        return self.current, {}

    def step(self, action):
        reward = float(self._compute_reward(self.current, self.previous, action))
        self.previous = self.current
        self.current = self._sample_observation()
        return self.current, reward, False, False, {}


def distill_teacher(env, teacher, **options):
    return hardwire.learn(env, teacher=teacher, workers=1, **{"horizon": 20} | options)


def select_argmax(observation):
    return int(np.argmax(observation))


def make_argmax_env():
    return RandomInputEnv(
        gym.spaces.Discrete(3), lambda current, previous, action: action == select_argmax(current)
    )


def test_teacher_module_is_executed_once(tmp_path, capsys):
    (tmp_path / "expert.py").write_text("print('loading')\npolicy = lambda observation: 0\n")
    distill_teacher(make_argmax_env(), f"{tmp_path / 'expert.py'}:policy", steps=200)
    assert capsys.readouterr().out == "loading\n"


class RecurrentTeacher:
    """Predicts whether the first input has increased, with the Stable-Baselines3 interface."""

    observation_space = gym.spaces.Box(-1, 1, (3,))

    def __init__(self):
        self.call_count = 0

    def predict(self, obs, state=None, episode_start=None, deterministic=False):
        self.call_count += 1
        current = obs[..., 0]
        return (current > (current if state is None else state[0])).astype(int), (current,)


def make_increase_env():
    return RandomInputEnv(
        gym.spaces.Discrete(2),
        lambda current, previous, action: action == (current[0] > previous[0]),
    )


def test_discrete_action_is_cloned_within_a_budget_too_small_for_search():
    assert distill_teacher(make_argmax_env(), select_argmax, steps=1500).score > 18.5


def test_continuous_actions_are_cloned_despite_sparse_reward():
    def compute_action(observation):
        return np.array(
            [0.7 * observation[0] - 0.2 * observation[1], np.clip(3 * observation[2], -1, 1)]
        )

    def compute_reward(current, previous, action):
        return np.abs(action - compute_action(current)).max() < 0.02

    env = RandomInputEnv(gym.spaces.Box(-1, 1, (2,)), compute_reward)
    assert distill_teacher(env, compute_action, steps=2000).score > 19.5


def test_switching_teacher_is_cloned_in_a_larger_architecture():
    def compute_action(observation):
        return [observation[1] if observation[0] > 0.2 else -observation[1]]

    env = RandomInputEnv(
        gym.spaces.Box(-1, 1, (1,)),
        lambda current, _, action: abs(action[0] - compute_action(current)[0]) < 0.05,
        input_count=2,
    )
    assert distill_teacher(env, compute_action, steps=20_000, target=17).reached


def test_recurrent_teacher_is_cloned_in_an_architecture_with_memory():
    assert distill_teacher(make_increase_env(), RecurrentTeacher(), steps=20_000, target=18).reached


def test_recurrent_teacher_labels_episodes_in_one_batch():
    network = RecurrentTeacher()
    trajectories = [
        np.outer(readings, [1, 0, 0]) for readings in ([0.1, 0.3, 0.2, 0.4], [0.5, 0.6], [0.9])
    ]
    labels = Teacher(network, open_simulator(make_increase_env())).label_trajectories(
        trajectories, 0
    )
    assert [episode.ravel().tolist() for episode in labels] == [[0, 1, 0, 1], [0, 1], [0]]
    assert network.call_count == 4


def test_stateful_teacher_is_reset_for_each_episode():
    class CountingTeacher:
        def reset(self):
            self.count = -1

        def __call__(self, observation):
            self.count += 1
            return self.count

    labels = Teacher(CountingTeacher(), open_simulator(make_argmax_env())).label_trajectories(
        [np.zeros((3, 3))] * 2, 0
    )
    assert [episode.ravel().tolist() for episode in labels] == [[0, 1, 2]] * 2


def test_tabular_distillation_is_optimal_on_cliff_walking():
    up, right, down = range(3)
    table = {cell: down if cell % 12 == 11 else right for cell in range(36)} | {36: up}
    assert hardwire.learn("CliffWalking-v1", teacher=table, workers=1).score == -13


def test_tabular_distillation_covers_long_trajectories():
    correct_actions = np.random.default_rng(0).integers(0, 4, (8, 20))

    class MazeEnv(gym.Env):
        observation_space = gym.spaces.MultiDiscrete([8, 21])
        action_space = gym.spaces.Discrete(4)

        def reset(self, seed=None, options=None):
            self.state = (seed % 8, 0)
            return np.array(self.state), {}

        def step(self, action):
            is_correct = action == correct_actions[self.state]
            self.state = (self.state[0], self.state[1] + 1)
            return np.array(self.state), float(is_correct), not is_correct, False, {}

    assert distill_teacher(MazeEnv(), correct_actions, target=19.9, steps=20_000).score == 20


def test_search_improves_on_a_suboptimal_teacher():
    env = RandomInputEnv(
        gym.spaces.Box(-1, 1, (1,)),
        lambda current, _, action: -abs(action[0] - current[0]),
        input_count=1,
    )
    # The teacher's mean absolute error is 0.25 per step, so its return over 20 steps is -5.
    assert distill_teacher(env, lambda observation: observation / 2, steps=30_000).score > -1


def test_stochastic_teacher_gives_a_reproducible_result_within_limits():
    def select_noisy_argmax(observation):
        return select_argmax(observation + np.random.normal(0, 0.1, 3))

    first, second = (
        distill_teacher(make_argmax_env(), select_noisy_argmax, steps=3000, max_bytes=290, states=1)
        for _ in range(2)
    )
    assert first.machine == second.machine
    assert code_bytes(first.machine) <= 290
    assert first.steps <= 3000


def test_always_rule_constrains_teacher_and_clone():
    def compute_reward(current, previous, action):
        assert current[0] <= 0.5 or action == 1
        return action == (1 if current[0] > 0.5 else select_argmax(current))

    env = RandomInputEnv(gym.spaces.Discrete(3), compute_reward)
    advice = ["when obs0 > 0.5, always action = 1"]
    assert distill_teacher(env, select_argmax, steps=3000, advice=advice).score > 18


def test_teacher_is_evaluated_on_the_same_seeds_as_the_result():
    result = distill_teacher(make_argmax_env(), select_argmax, steps=500)
    metrics = result.figures["teacher"]
    assert (metrics["score"], metrics["lead"]) == pytest.approx((20, result.score - 20))


@pytest.mark.parametrize(
    ("teacher", "message"),
    [
        (lambda observation: 1 / 0, r"test_distillation.py:\d+: .* raised ZeroDivisionError"),
        (lambda observation: [0, 1], r"returned \[0, 1\], which is not an action"),
        (lambda observation: 3, "Return an integer from 0 to 2"),
        (lambda observation: None, "returned None"),
        (RecurrentTeacher, "Pass an instance"),
        ("policy.py", "specify which function"),
        ("absent.zip", "no such file"),
    ],
)
def test_invalid_teacher_raises_input_error(teacher, message):
    with pytest.raises(InputError, match=message):
        distill_teacher(make_argmax_env(), teacher, steps=1000)


def test_cli_loads_a_saved_model_with_stable_baselines3(tmp_path, monkeypatch):
    class Expert:
        def predict(self, obs, deterministic=False):
            return int(obs[2] + 0.5 * obs[3] + 0.05 * obs[1] > 0), None

    model_path = tmp_path / "model.zip"
    with zipfile.ZipFile(model_path, "w") as archive:
        policy = {"__module__": "stable_baselines3.dqn.policies"}
        archive.writestr("data", json.dumps({"policy_class": policy}))
    arguments = "learn", "CartPole-v1", "--teacher", model_path, "--horizon", 100, "--steps", 5000
    arguments += "--workers", 1, "--out", tmp_path / "out", "--json"
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    assert "pip install stable-baselines3" in run_command(*arguments).err
    library = types.SimpleNamespace(DQN=types.SimpleNamespace(load=lambda *_, **__: Expert()))
    monkeypatch.setitem(sys.modules, "stable_baselines3", library)
    assert json.loads(run_command(*arguments).out)["score"] > 95
