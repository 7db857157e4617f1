"""The effect of wrappers on the period, the horizon, the reward threshold and normalization."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from hardwire import InputError
from hardwire.config.options import parse_options
from hardwire.rollout.random_policy import create_random_request
from hardwire.sources.loader import open_simulator
from hardwire.sources.teacher.adapters import Teacher
from tests.support.worlds import ScriptedEnv

PRESSURE_SPACE = spaces.Box(900, 1100, (1,))


class FrameSkip(gym.Wrapper):
    def __init__(self, env, get_repeat_count):
        super().__init__(env)
        self.get_repeat_count = get_repeat_count

    def reset(self, **options):
        _, info = self.env.reset(**options)
        return self.env.step(self.action_space.sample())[0], info

    def step(self, action):
        for _ in range(self.get_repeat_count()):
            result = self.env.step(action)
            if result[2] or result[3]:
                break
        return result


def make_vessel():
    return ScriptedEnv(PRESSURE_SPACE, spaces.Box(-1e4, 1e4, (1,)), reward=lambda action: 7.0)


def run_random_episodes(simulator):
    return simulator.run_episodes(create_random_request(simulator, np.arange(2), record_steps=5))


@pytest.mark.parametrize(
    ("wrap", "period", "horizon"),
    [
        (lambda env: wrappers.FrameStackObservation(env, 4), 0.05, 200),
        (lambda env: wrappers.RepeatAction(env, 4), 0.2, 50),
        (lambda env: wrappers.RepeatAction(env, 30), 1.5, 7),
        (lambda env: wrappers.MaxAndSkipObservation(wrappers.RepeatAction(env, 2), 3), 0.3, 34),
        (lambda env: wrappers.TimeLimit(wrappers.RepeatAction(env, 4), 20), 0.2, 20),
        (lambda env: wrappers.TimeLimit(env, 900), 0.05, 200),
        (lambda env: FrameSkip(env, lambda: 5), 0.25, 40),
        (lambda env: FrameSkip(env, lambda: np.random.randint(2, 5)), None, 200),
    ],
)
def test_period_and_horizon_account_for_action_repeat(wrap, period, horizon):
    """Pendulum has dt = 0.05 s and a limit of 200 steps."""
    env = wrap(gym.make("Pendulum-v1"))
    simulator = open_simulator(env)
    assert (simulator.period, simulator.horizon) == (pytest.approx(period), horizon)
    assert "step" not in vars(env) | vars(env.unwrapped)


@pytest.mark.parametrize(
    ("source", "options", "threshold"),
    [
        ("MountainCar-v0", {}, -110),
        ("MountainCar-v0", {"horizon": 200}, -110),
        ("MountainCar-v0", {"horizon": 100}, None),
        ("MountainCar-v0", {"horizon": 300}, None),
        ("MountainCar-v0", {"env_arg": {"max_episode_steps": 100}}, None),
        ("MountainCar-v0", {"env_arg": {"goal_velocity": 0.01}}, None),
        ("MountainCar-v0", {"env_arg": {"goal_velocity": 0, "render_mode": "rgb_array"}}, -110),
        ("FrozenLake8x8-v1", {}, 0.85),
        ("FrozenLake8x8-v1", {"env_arg": {"map_name": "4x4"}}, None),
        (lambda: gym.make("FrozenLake8x8-v1"), {}, 0.85),
        (lambda: gym.make("CartPole-v1", sutton_barto_reward=True), {}, None),
    ],
)
def test_threshold_requires_registered_arguments_and_horizon(source, options, threshold):
    assert open_simulator(source, parse_options(**options)).reward_threshold == threshold


class VelocityBonus(gym.Wrapper):
    def __init__(self, env, weight):
        super().__init__(env)
        self.weight = weight

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + self.weight * abs(observation[1]), *rest


@pytest.mark.parametrize(
    ("wrap", "threshold"),
    [
        (wrappers.RecordEpisodeStatistics, -110),
        (wrappers.NormalizeReward, -110),
        (lambda env: wrappers.RepeatAction(env, 3), -110),
        (lambda env: wrappers.RescaleObservation(env, 0, 1), -110),
        (lambda env: wrappers.TimeLimit(env, 100), None),
        (lambda env: wrappers.ClipReward(env, -0.1, 0), None),
        (lambda env: FrameSkip(env, lambda: 2), None),
        (lambda env: VelocityBonus(env, 0), -110),
        (lambda env: VelocityBonus(env, 1), None),
    ],
)
def test_threshold_requires_return_preserving_wrappers(wrap, threshold):
    assert open_simulator(wrap(gym.make("MountainCar-v0"))).reward_threshold == threshold


def test_threshold_allows_registered_wrappers(monkeypatch):
    spec = gym.envs.registration.EnvSpec(
        "Clipped-v0",
        make_vessel,
        reward_threshold=4,
        additional_wrappers=(wrappers.ClipReward.wrapper_spec(min_reward=0, max_reward=1),),
    )
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert open_simulator(spec.id).reward_threshold == 4


def test_normalizers_are_skipped_without_mutating_environment():
    normalizer = wrappers.NormalizeObservation(make_vessel())
    env = wrappers.TimeLimit(wrappers.NormalizeReward(normalizer), 3)
    simulator = open_simulator(env)
    result = run_random_episodes(simulator)
    assert (simulator.inputs[0].low, simulator.inputs[0].high) == (900, 1100)
    assert result.traces[:, :3, 0].min() >= 900
    assert result.returns.tolist() == [21, 21]
    assert env.env.env is normalizer
    assert normalizer.obs_rms.count < 1


def test_frozen_reward_normalizer_is_kept_as_constant_scale():
    env = wrappers.NormalizeReward(make_vessel())
    env.return_rms.var = 49.0
    env.update_running_mean = False
    assert run_random_episodes(open_simulator(env)).returns == pytest.approx([5, 5])


@pytest.mark.parametrize(
    ("normalizer", "wrap"),
    [
        (wrappers.NormalizeObservation, lambda env: wrappers.DtypeObservation(env, np.int8)),
        (wrappers.NormalizeReward, lambda env: wrappers.ClipReward(env, -10, 10)),
    ],
)
def test_normalizer_with_dependent_outer_wrapper_is_rejected(normalizer, wrap):
    with pytest.raises(InputError, match=f"may depend on its output. Remove {normalizer.__name__}"):
        open_simulator(wrap(normalizer(make_vessel())))


def test_teacher_observations_are_normalized_with_wrapper_statistics():
    env = wrappers.NormalizeObservation(make_vessel())
    with pytest.raises(InputError, match="NormalizeObservation, which has no statistics"):
        Teacher(lambda observation: observation, open_simulator(env))
    env.obs_rms.update(np.tile([[990.0], [1010.0]], (10**4, 1)))
    teacher = Teacher(lambda observation: observation, open_simulator(env))
    (actions,) = teacher.label_trajectories([np.array([[1020.0], [1020.0], [970.0]])], 0)
    assert actions.ravel() == pytest.approx([2, 2, -3], abs=1e-3)
    assert env.update_running_mean
