import gymnasium as gym
import numpy as np
import pytest

import hardwire
from benchmarks.mazes import create_t_maze
from benchmarks.optimal import compute_exact_return
from hardwire.numerics.value_iteration import TabularModel, compute_action_values
from tests.support.gestures import WORLD, find_accepted_users


@pytest.mark.parametrize("target", ["nobody", "smile-down-point", "surprise-open-neutral"])
def test_recognizer_is_learned_within_900_steps_without_redundant_sensing(target):
    result = hardwire.learn(WORLD, env_arg={"target": target})
    hidden_feature_count = 0 if target == "nobody" else 3 - target.count("down")
    ((user, (label, action_count)),) = find_accepted_users(result.machine).items()
    assert user == label == target
    assert action_count == hidden_feature_count + 1 or target == "nobody"
    assert result.steps < 900


def test_recognizer_is_learned_with_a_rare_target_or_sensor_noise():
    rare_target_machine = hardwire.learn(WORLD, env_arg={"share": 0.03}).machine
    assert list(find_accepted_users(rare_target_machine)) == ["smile-down-point"]
    # Accepting every reading that matches the target scores 0.5 × 0.9² minus about 0.02.
    noisy_machine = hardwire.learn(WORLD, env_arg={"noise": 0.1}).machine
    score = hardwire.evaluate(noisy_machine, WORLD, env_arg={"noise": 0.1}, episodes=4000)
    assert score.mean > 0.3


@pytest.mark.parametrize("env_name", ["Taxi", "FrozenLake", "CliffWalking"])
def test_tabular_policy_is_within_two_percent_of_optimal(env_name):
    env_id = max(key for key in gym.registry if key.startswith(f"{env_name}-v"))
    machine = hardwire.learn(env_id).machine
    optimal_return = compute_exact_return(env_id, None)
    assert len(machine.states) == 1
    policy_return = compute_exact_return(
        env_id, lambda observation: machine.start().step(observation)
    )
    assert policy_return >= optimal_return - 0.02 * abs(optimal_return)


def test_long_t_maze_is_solved_with_three_states():
    result = hardwire.learn(create_t_maze, env_arg={"length": 50})
    assert result.score == 4
    assert len(result.machine.states) == 3


def test_plant_with_symbolic_ports_learns_to_recall_the_first_observation():
    def reset_plant():
        first_light = np.random.randint(3)
        return first_light, first_light

    def step_plant(state, action):
        first_light, _ = state
        reward = 1.0 if action[0] == first_light else 0.0
        return (first_light, np.random.randint(3)), reward, False

    colors = ["red", "green", "blue"]
    plant = hardwire.Plant(
        reset_plant,
        lambda state: state[1],
        step_plant,
        inputs={"light": colors},
        outputs={"answer": colors},
        horizon=10,
    )
    run = hardwire.learn(plant, target=10, safe="red").machine.start()
    assert [run.step(light) for light in ("blue", "red", "green")] == ["blue"] * 3


def test_action_values_satisfy_the_bellman_optimality_equation():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(6), (5, 3))[..., :5]
    rewards = rng.normal(size=(5, 3))
    model = TabularModel(
        np.arange(0, 76, 5), np.tile(np.arange(5), 15), probabilities.ravel(), rewards
    )
    q_values = compute_action_values(model, 0.95, np.zeros(5), 1e-12)
    expected = rewards + 0.95 * probabilities @ q_values.max(axis=1)
    np.testing.assert_allclose(q_values, expected, atol=1e-9)
