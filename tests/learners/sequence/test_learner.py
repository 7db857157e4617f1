import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import hardwire
from benchmarks.mazes import create_t_maze
from hardwire.learners.sequence import extraction, study
from hardwire.learners.sequence.extraction import Step
from hardwire.learners.sequence.memory import SequenceMemory
from hardwire.learners.sequence.state_merging import infer_states
from hardwire.policies import tabular
from tests.support.gestures import WORLD, classify_users, find_accepted_users
from tests.support.worlds import ScriptedEnv

# Observation, action, reward and discounted next value.
STEP_STRATEGY = st.tuples(
    st.integers(0, 2), st.integers(0, 1), st.integers(-3, 3), st.integers(0, 3)
)


def compute_match_length(first, second):
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (left, right) in pairs if left != right), len(first))


def find_neighbors_by_scan(past_steps, history, action, neighbor_count):
    """Return the neighbors of `history` by linear scan, ranked by match length and then recency."""
    matches = [
        (compute_match_length(step["history"], history), i)
        for i, step in enumerate(past_steps)
        if step["action"] == action
    ]
    matches = sorted(((length, i) for length, i in matches if length), reverse=True)
    if neighbor_count:
        return [past_steps[i] for _, i in matches[:neighbor_count]]
    return [past_steps[i] for length, i in matches if length == matches[0][0]]


@given(
    st.lists(st.lists(STEP_STRATEGY, min_size=1, max_size=5), min_size=10, max_size=40),
    st.sampled_from([None, 1, 3]),
)
def test_trie_queries_and_updates_match_a_linear_scan(episodes, neighbor_count):
    memory = SequenceMemory(2, neighbor_count)
    past_steps = []
    for episode in episodes:
        reversed_prefix = ["start"]
        for time_step, (observation, action, reward, next_value) in enumerate(episode):
            history = [observation, *reversed_prefix]
            neighbors_by_action = [
                find_neighbors_by_scan(past_steps, history, i, neighbor_count) for i in range(2)
            ]
            expected_q_values = [
                np.mean([neighbor["q"] for neighbor in neighbors]) if neighbors else 0
                for neighbors in neighbors_by_action
            ]
            q_values = memory.append_observation(observation, time_step)
            assert q_values == pytest.approx(expected_q_values)

            memory.set_action(action)
            memory.insert_step(memory.size - 1, reward, q_values[action], next_value)
            for neighbor in neighbors_by_action[action]:
                neighbor["q"] += (neighbor["reward"] + next_value - neighbor["q"]) / 2
            past_steps.append(
                {"history": history, "action": action, "reward": reward, "q": q_values[action]}
            )
            reversed_prefix.insert(0, (observation, action))


def test_drop_unused_keeps_zero_utility_steps_that_match_a_positive_step():
    positive = ((1, 0), (2, 4))
    conflicting = ((3, 0), (2, 4))
    unrelated = ((3, 1),)
    zeroed = extraction.zero_negative(
        [Step(positive, 1, 5), Step(conflicting, -10, 2), Step(unrelated, -1, 1)]
    )
    assert extraction.drop_unused(zeroed) == [Step(positive, 1, 5), Step(conflicting, 0, 2)]


def test_extraction_stages_decrease_in_size():
    _, stages = study(WORLD, 6000, target="smile-down-down")
    assert min(step.utility for step in stages.frozen) < 0
    assert min(step.utility for step in stages.zeroed) == 0
    assert 6000 > len(stages.frozen) > len(stages.pruned) > len(stages.rewarded)
    assert len(stages.rewarded) > len(stages.merged) == 1
    assert classify_users(stages.machine) == {"smile-down-down": "smile-down-down"}


@pytest.mark.parametrize("neighbor_count", [None, 20])
def test_recognizer_has_three_states_and_a_terminal_as_in_darrell_figure_5a(neighbor_count):
    machine = hardwire.learn(WORLD, method="sequence", voters=neighbor_count).machine
    assert [state.label for state in machine.states] == [None, None, None, "smile-down-point"]
    assert find_accepted_users(machine) == {"smile-down-point": ("smile-down-point", 3)}


def test_task_without_accept_action_yields_a_small_mealy_machine(caplog):
    result = hardwire.learn(create_t_maze, env_arg={"length": 3}, method="sequence", target=3.9)
    assert result.score >= 3.9
    assert len(result.machine.states) <= 3
    assert not caplog.messages


def test_warning_is_logged_if_the_machine_is_worse_than_the_agent(caplog):
    result = hardwire.learn(
        create_t_maze, env_arg={"length": 3}, method="sequence", states=1, steps=20_000
    )
    assert len(result.machine.states) == 1
    assert "the agent scores 4" in caplog.text


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=12), min_size=1, max_size=20))
def test_inferred_states_reproduce_every_sequence(episodes):
    sequences = [
        tuple((observation, sum(episode[: i + 1]) % 3) for i, observation in enumerate(episode))
        for episode in episodes
    ]
    states = infer_states(sequences)
    for sequence in sequences:
        state_index = 0
        for observation, expected_action in sequence:
            action, state_index = states[state_index][observation]
            assert action == expected_action


class SignClassificationEnv(ScriptedEnv):
    """A one-step task that rewards action 1 for a positive observation, and action 0 otherwise."""

    def reset(self, *, seed=None, options=None):
        self.observation = np.float32([np.random.default_rng(seed).uniform(-1, 1)])
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action == (self.observation[0] > 0)), True, False, {}


def test_continuous_input_is_discretized_by_cut_points():
    env = SignClassificationEnv(spaces.Box(-1, 1, (1,)), spaces.Discrete(2))
    result = hardwire.learn(env, method="sequence", steps=5000)
    assert len(result.machine.inputs[0].coder.points) == 3
    assert result.score > 0.9


def test_oversized_space_error_names_the_limit_and_an_alternative_method(monkeypatch):
    monkeypatch.setattr(tabular, "MAX_OBSERVATIONS", 50)
    with pytest.raises(
        hardwire.InputError, match=r"more than 50 distinct .* `method=.population.`"
    ):
        hardwire.learn(ScriptedEnv(spaces.MultiBinary(20), spaces.Discrete(2)), method="sequence")
    with pytest.raises(
        hardwire.InputError, match=r"at most 256 actions. Use `method=.population.`"
    ):
        hardwire.learn(gym.make("Pendulum-v1"), method="sequence")
