"""Calling conventions, validation and normalization of teachers."""

import datetime
import functools
import itertools
import logging
import pickle
import time
import types
from time import perf_counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from hardwire import InputError
from hardwire.config.options import parse_options
from hardwire.evaluation.action_masks import measure_masked_actions
from hardwire.machine import Assign, Link, State
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.random_policy import create_random_request
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.sources.loader import open_simulator
from hardwire.sources.teacher.agent import load_teacher
from hardwire.sources.teacher.vec_normalize import find_normalizer
from hardwire.training.dagger import DaggerCollector
from hardwire.training.selection import EvaluatedPolicy
from tests.support.worlds import ScriptedEnv

BOX = spaces.Box(-100, 100, (1,))


def make_teacher(policy, action_space=BOX):
    return load_teacher(policy, open_simulator(ScriptedEnv(BOX, action_space, length=3)))


def list_actions(teacher):
    """Return the actions for the observations 1, 2 and 3, which must repeat in a second episode."""
    first_actions, second_actions = teacher.label_trajectories(
        [np.array([[1.0], [2.0], [3.0]])] * 2, 0
    )
    assert first_actions.tolist() == second_actions.tolist()
    return first_actions.ravel().tolist()


def make_model(predict, **attributes):
    return types.SimpleNamespace(predict=predict, **attributes)


def predict_total(observation, state=None, episode_start=None, deterministic=False):
    assert deterministic
    total = observation + (50 if state is None else state)
    total = np.where(episode_start, observation.T, total.T).T
    return total, total


def forward_keywords(function):
    return lambda observation, **keywords: function(observation, **keywords)


@pytest.mark.parametrize(
    ("predict", "expected"),
    [
        (lambda observation, deterministic=False: observation * deterministic, [1, 2, 3]),
        (lambda observation, deterministic: (observation * deterministic, None), [1, 2, 3]),
        (lambda state, deterministic=False: state, [1, 2, 3]),
        (lambda observation, state=10: (observation + state, observation + state), [11, 13, 16]),
        (lambda observation, state: (observation + (state or 0), observation[0]), [1, 3, 5]),
        (lambda observation, episode_start: observation * episode_start, [1, 0, 0]),
        (predict_total, [1, 3, 6]),
        (
            forward_keywords(lambda observation, deterministic=False: observation * deterministic),
            [1, 2, 3],
        ),
        (forward_keywords(lambda observation: observation), [1, 2, 3]),
    ],
)
def test_predict_receives_only_supported_keywords(predict, expected):
    assert list_actions(make_teacher(make_model(predict))) == expected


@pytest.mark.parametrize(
    "predict",
    [
        lambda observation, state=None: (observation[0], 7),
        lambda observation, state=None: ((observation[0], 7), "state"),
    ],
)
def test_two_element_action_is_distinguished_from_action_state_pair(predict):
    teacher = make_teacher(make_model(predict), spaces.Box(-100, 100, (2,)))
    assert list_actions(teacher) == [1, 7, 2, 7, 3, 7]


def test_recurrent_model_receives_episode_start_in_batches():
    teacher = make_teacher(make_model(predict_total, observation_space=BOX))
    assert teacher.supports_batches
    assert list_actions(teacher) == [1, 3, 6]


@pytest.mark.parametrize(
    "predict", [lambda observation: [observation.item()], lambda observation: observation[::-1]]
)
def test_incorrect_batch_prediction_falls_back_to_single_steps(predict, caplog):
    assert list_actions(make_teacher(make_model(predict, observation_space=BOX))) == [1, 2, 3]
    assert "is called one step at a time" in caplog.text


def test_batch_exception_after_validation_is_reported():
    model = make_model(
        lambda observation: observation + [0][len(observation) > 30], observation_space=BOX
    )
    with pytest.raises(InputError, match=r"test_teachers.py:\d+: .* IndexError.* on a batch"):
        make_teacher(model).label_trajectories([np.zeros((31, 1))], 0)


def test_model_trained_on_rescaled_actions_is_rejected():
    model = make_model(
        lambda observation: observation, observation_space=BOX, action_space=spaces.Box(-1, 1, (1,))
    )
    with pytest.raises(InputError, match=r"trained with the action_space .* RescaleAction"):
        make_teacher(model)


# State between episodes


class Integrator:
    def __init__(self):
        self.total = np.zeros(1)

    def __call__(self, observation):
        self.total += observation
        return self.total


def make_closure():
    total = 0

    def integrate_observation(observation):
        nonlocal total
        total = total + observation
        return total

    return integrate_observation


HISTORY = []


def integrate_globally(observation):
    HISTORY.append(observation)
    return sum(HISTORY)


@pytest.mark.parametrize("policy", [Integrator(), make_closure(), integrate_globally])
def test_state_of_teacher_without_reset_is_restored_per_episode(policy):
    assert list_actions(make_teacher(policy)) == [1, 3, 6]


def test_teacher_generator_is_not_restored_per_episode(caplog):
    generator = np.random.default_rng(0)
    teacher = make_teacher(lambda observation: generator.random(1))
    first_actions, second_actions = teacher.label_trajectories([np.zeros((1, 1))] * 2, 0)
    assert first_actions != second_actions
    assert not caplog.text


def test_unrestorable_state_logs_warning(caplog):
    counter = itertools.count()
    make_teacher(lambda observation: [next(counter)])
    assert "returned different actions" in caplog.text


# The wall clock


class Timer:
    """A policy that switches on after one minute."""

    __slots__ = ("clock", "start")

    def __init__(self, clock):
        self.clock = clock

    def reset(self):
        self.start = self.clock()

    def __call__(self, observation):
        return [self.clock() - self.start > 60]


@pytest.mark.parametrize(
    "policy",
    [
        Timer(time.monotonic),
        Timer(functools.partial(time.monotonic)),
        lambda observation: [time.time() % 10 < 5],
        Timer(lambda: perf_counter()),
        Timer(lambda: time.time_ns() / 1e9),
        Timer(lambda clock=time.process_time: clock()),
        Timer(lambda: datetime.datetime.now(datetime.UTC).timestamp()),
        lambda observation: [datetime.date.today().toordinal() % 2 + time.localtime().tm_hour],
    ],
)
def test_wall_clock_dependent_teacher_is_rejected(policy):
    originals = time.monotonic, perf_counter, datetime.datetime
    with pytest.raises(
        InputError, match=r"wall clock: it calls .* (at test_teachers.py:\d+|through)"
    ):
        make_teacher(policy)
    assert (time.monotonic, perf_counter, datetime.datetime) == originals


def test_clock_use_for_logging_and_profiling_is_accepted(caplog):
    durations = []
    integrate_observation = Integrator()

    def select_action(observation):
        start = perf_counter()
        logging.getLogger("teacher").warning("at %s", datetime.datetime.now())
        time.sleep(0)
        durations.append(perf_counter() - start)
        return integrate_observation(observation)

    assert list_actions(make_teacher(select_action)) == [1, 3, 6]
    assert {record.name for record in caplog.records} == {"teacher"}


# Action masks


class Pumps(gym.Env):
    """An environment whose observation is the index of the masked pump, cycling from 0."""

    observation_space = action_space = spaces.Discrete(3)

    def get_mask(self):
        return np.arange(3) != self.count % 3

    def get_info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return 0, self.get_info()

    def step(self, action):
        self.count += 1
        return self.count % 3, 0.0, False, self.count == 4, self.get_info()


class MethodPumps(Pumps):
    action_masks = Pumps.get_mask


class InfoPumps(Pumps):
    def get_info(self):
        return {"action_mask": self.get_mask()}


def make_constant_machine(simulator):
    inputs = simulator.fit_inputs(np.zeros((1, 1)))
    return simulator.build_machine(
        inputs, [State("only", (Link(do=(Assign("action", 0),), to="only"),))]
    )


@pytest.mark.parametrize("env", [gym.Wrapper(MethodPumps()), InfoPumps()])
def test_action_masks_are_passed_to_teacher_but_not_to_machine(env):
    model = make_model(lambda observation, action_masks=None: np.argmax(action_masks))
    simulator = open_simulator(env, parse_options(horizon=4))
    machine = make_constant_machine(simulator)
    with RolloutExecutor(simulator, 1) as executor:
        runner = RolloutRunner(executor)
        collector = DaggerCollector(model, runner, SeedStream(0, SeedPurpose.SEARCH))
        collector.collect_demonstration(4)
        collector.label_rollouts(EvaluatedPolicy.from_machine(machine, runner), 1)
        masked_actions = measure_masked_actions(machine, executor, np.arange(1))
    assert [
        demonstration.target_actions.ravel().tolist() for demonstration in collector.demonstrations
    ] == [[1, 0, 0, 1]] * 2
    assert collector.demonstrations[1].actions.ravel().tolist() == [0, 0, 0, 0]
    assert masked_actions.to_dict() == {"masks": {"masked_steps": 2, "steps": 4}}


def test_maskable_model_is_rejected_if_source_has_no_masks():
    model = make_model(
        lambda observation, action_masks=None: 0, observation_space=Pumps.observation_space
    )
    with pytest.raises(InputError, match=r"Pumps has no action_masks\(\) method"):
        load_teacher(model, open_simulator(Pumps()))


def test_masked_action_error_includes_remedy():
    class StrictPumps(MethodPumps):
        def step(self, action):
            assert self.get_mask()[action]
            return super().step(action)

    simulator = open_simulator(StrictPumps())
    with pytest.raises(InputError, match="A machine does not obey action masks"):
        simulator.run_episodes(create_random_request(simulator, np.arange(8)))


# VecNormalize


class VecNormalizeStub:
    observation_space = spaces.Box(900, 1100, (1,))

    def __init__(self, mean):
        self.mean = mean

    def normalize_obs(self, observation):
        return observation - self.mean


def make_saved_model(raw_observation, last_observation, **attributes):
    """Return a stub of a Stable-Baselines3 model that was loaded without an environment."""
    return types.SimpleNamespace(
        get_vec_normalize_env=lambda: None,
        observation_space=VecNormalizeStub.observation_space,
        _last_original_obs=raw_observation and np.float32([[raw_observation]]),
        _last_obs=np.float32([[last_observation]]),
        **attributes,
    )


@pytest.mark.parametrize(
    ("model_name", "matching_name", "other_name"),
    [
        ("model.zip", "vec_normalize.pkl", "other_vecnormalize.pkl"),
        ("model.zip", "model_vecnormalize.pkl", "vecnormalize.pkl"),
        ("a_10_steps.zip", "a_vecnormalize_10_steps.pkl", "a_vecnormalize_20_steps.pkl"),
        ("Vessel-v0.zip", "Vessel-v0/vecnormalize.pkl", "other/vecnormalize.pkl"),
        ("best_model.zip", "Vessel-v0/vecnormalize.pkl", "replay_buffer.pkl"),
    ],
)
def test_statistics_file_is_found_by_naming_convention(
    model_name, matching_name, other_name, tmp_path
):
    for name, mean in ((matching_name, 1000), (other_name, 0)):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(pickle.dumps(VecNormalizeStub(mean)))
        path.with_name("config.yml").touch()
    normalize = find_normalizer(make_saved_model(1003, 3), tmp_path / model_name, "teacher")
    assert normalize(1020) == 20


@pytest.mark.parametrize("attributes", [{}, {"replay_buffer": None}])
def test_normalized_model_without_statistics_is_rejected(attributes, tmp_path):
    with pytest.raises(InputError, match="trained with VecNormalize, and its statistics are miss"):
        find_normalizer(make_saved_model(1003, 3, **attributes), tmp_path / "a.zip", "teacher")


@pytest.mark.parametrize(
    "model", [make_saved_model(None, 1003), make_saved_model(1001, 1003, replay_buffer=None)]
)
def test_unnormalized_model_ignores_unrelated_statistics(model, tmp_path):
    (tmp_path / "vecnormalize.pkl").write_bytes(pickle.dumps(VecNormalizeStub(1000)))
    assert find_normalizer(model, tmp_path / "a.zip", "teacher")(1020) == 1020
