"""The actor-critic learner, off-policy on Python simulators and on-policy on compiled ones."""

import math

import gymnasium as gym
import numpy as np
import pytest

import hardwire
from hardwire.identification.task_statistics import estimate_task_statistics
from hardwire.learners.actor_critic.exploration import Explorer
from hardwire.machine.size import code_bytes
from hardwire.numerics.neural_network import create_network
from hardwire.policies.actor import Actor, compute_point
from hardwire.policies.control_features import FeatureSet
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.sources.loader import open_simulator
from tests.support.worlds import ScriptedEnv

pytestmark = pytest.mark.usefixtures("short_scores")


def sample_parcel():
    return np.random.uniform(-1, 1), np.random.randint(2)


def step_sorter(state, action):
    """The best belt speed is 10 times the offset's magnitude, and the best gate depends on both."""
    offset, is_heavy = state
    gate, speed = action
    expected_gate = 2 if is_heavy else int(offset > 0)
    reward = -abs(speed / 10 - abs(offset)) - float(gate != expected_gate)
    return sample_parcel(), reward, np.random.random() < 0.01


SORTER = hardwire.Plant(
    sample_parcel,
    lambda state: (100 + state[0], state[1]),
    step_sorter,
    inputs={"position": (99, 101), "weight": ["light", "heavy"]},
    outputs={"gate": ["left", "right", "reject"], "speed": (0, 10)},
    safe={"gate": "reject"},
    horizon=10,
)


def learn_actor(source, **options):
    return hardwire.learn(source, method="actor-critic", **options)


def select_action(machine, offset, weight):
    return machine.start().step({"position": 100 + offset, "weight": weight})


def assert_sorts_correctly(machine):
    for offset, weight, gate in (
        (-0.7, "light", "left"),
        (0.4, "light", "right"),
        (0.8, "heavy", "reject"),
    ):
        expected = gate, pytest.approx(10 * abs(offset), abs=1.5)
        assert select_action(machine, offset, weight) == expected


@pytest.mark.usefixtures("interpreted_plants")
def test_off_policy_learns_mixed_outputs():
    assert_sorts_correctly(learn_actor(SORTER, steps=6000, discount=0.1).machine)


def test_on_policy_learns_mixed_outputs_on_any_number_of_workers():
    serial, parallel = (learn_actor(SORTER, steps=120_000, workers=count) for count in (1, 2))
    assert_sorts_correctly(serial.machine)
    assert serial.machine == parallel.machine


def test_pendulum_swings_up_within_8000_steps_and_4_kilobytes():
    machine = learn_actor("Pendulum-v1", steps=8000).machine
    assert hardwire.evaluate(machine, "Pendulum-v1", episodes=30).mean > -250
    assert code_bytes(machine) <= 4096


@pytest.mark.usefixtures("interpreted_plants")
def test_teacher_is_cloned_before_rewards_could_teach():
    def teach_sorting(observation):
        position, is_heavy = observation
        return 2 if is_heavy else int(position > 100), 10 * abs(position - 100)

    assert_sorts_correctly(learn_actor(SORTER, steps=500, teacher=teach_sorting).machine)


@pytest.mark.usefixtures("interpreted_plants")
def test_soft_rule_initializes_the_actor_and_hard_rule_overrides_it():
    advice = [
        "when weight = heavy, gate = left is sensible",
        "when position > 100.5, always speed = 0",
    ]
    machine = learn_actor(SORTER, steps=300, advice=advice).machine
    assert select_action(machine, 0.8, "heavy") == ("left", 0)


@pytest.mark.usefixtures("interpreted_plants")
@pytest.mark.parametrize("max_bytes", [300, 900])
def test_size_limits_hold(max_bytes):
    machine = learn_actor(SORTER, steps=1500, max_bytes=max_bytes, weight_bits=3).machine
    assert code_bytes(machine) <= max_bytes
    weights = [term.weight for element in machine.iterate_elements() for term in element.terms]
    assert all(abs(weight) // (weight & -weight) < 2**3 for weight in filter(None, weights))


@pytest.mark.usefixtures("interpreted_plants")
@pytest.mark.parametrize("reward_scale", [1e-25, 1e25])
def test_result_does_not_depend_on_the_scale_of_the_rewards(reward_scale):
    def step_integrator(position, action):
        return position + 0.3 * action[0], -reward_scale * abs(position), False

    plant = hardwire.Plant(
        lambda: np.random.uniform(-1, 1),
        lambda position: position,
        step_integrator,
        inputs=["position"],
        outputs={"speed": (-1, 1)},
        horizon=20,
    )
    assert learn_actor(plant, steps=2500).score / reward_scale > -2  # A zero action returns -10.


def test_too_many_discrete_values_are_rejected():
    env = ScriptedEnv(gym.spaces.Discrete(5000), gym.spaces.Box(-1, 1))
    with pytest.raises(hardwire.InputError, match=r"at most 1,024 inputs and outputs.* has 5,001"):
        learn_actor(env)


@pytest.fixture
def sorter_runner(interpreted_plants):
    with RolloutExecutor(open_simulator(SORTER), 1) as executor:
        yield RolloutRunner(executor)


def explore_with_network(runner, output_gain, noise_pole):
    """Return a random network, and 4,000 steps of its machine with a noise of 0.3."""
    seed_stream = SeedStream(0, SeedPurpose.EXPLORE)
    statistics = estimate_task_statistics(runner, seed_stream)
    actor = Actor(statistics, FeatureSet((), True, True), (16, 16), 15, has_noise=True)
    network = create_network(actor.layer_sizes, 64, np.random.default_rng(0), output_gain)
    feature_count = actor.layer_sizes[0]
    point = compute_point(network.list_matrices(), np.zeros(feature_count), np.ones(feature_count))
    explorer = Explorer(runner, actor, seed_stream, noise_pole)
    explorer.collect_experience(point, np.array([0.3]), 500, math.inf)  # An episode terminates.
    return network, explorer.collect_experience(point, np.array([0.3]), 4000, math.inf)


def test_replay_gives_the_actions_that_ran_and_the_heads_of_the_float_network(sorter_runner):
    network, experience = explore_with_network(sorter_runner, 1.0, 0.0)
    heads = experience.samples - experience.noise
    np.testing.assert_allclose(heads, network.compute_outputs(experience.features), atol=0.05)
    rows = experience.step_rows
    samples = experience.samples[rows]
    states = experience.observations[rows] - (100, 0)
    actions = zip(samples[:, 1:].argmax(axis=1), 5 + 5 * samples[:, 0].clip(-1, 1), strict=True)
    rewards = [step_sorter(*pair)[1] for pair in zip(states, actions, strict=True)]
    np.testing.assert_allclose(rewards, experience.rewards[rows], atol=2e-3)


@pytest.mark.parametrize("pole", [0.0, 0.7])
def test_noise_has_the_same_distribution_at_any_autocorrelation(sorter_runner, pole):
    _, experience = explore_with_network(sorter_runner, 0.0, pole)
    rows = experience.step_rows
    gaussian, gumbel = experience.noise[:, 0], experience.noise[:, 1]
    assert (gaussian.mean(), gaussian.std()) == pytest.approx((0, 0.3), abs=0.025)
    assert (gumbel.mean(), gumbel.std()) == pytest.approx((np.euler_gamma, 1.283), abs=0.1)
    for noise in (gaussian, gumbel):
        assert np.corrcoef(noise[rows], noise[rows + 1])[0, 1] == pytest.approx(pole, abs=0.05)
