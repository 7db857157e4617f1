"""The termination flags, the final observation and the transitions of each kind of simulator."""

import dataclasses
import math
import pickle

import numpy as np
import pytest

from hardwire import Plant
from hardwire.rollout.disturbance import Disturbance
from hardwire.rollout.random_policy import create_random_request
from hardwire.rollout.simulator import ABANDON, RolloutRequest, RolloutResult
from hardwire.sources.loader import open_simulator
from hardwire.sources.plant.compiled import CompiledPlant
from hardwire.sources.plant.interpreted import InterpretedPlant
from tests.support.counters import CounterSimulator


def reset(difficulty):
    return 0, round(10 * difficulty)


def observe(state):
    """Return the count, except in the terminal states 1, which fails, and 2, which gives NaN."""
    count, terminal_count = state
    if count == terminal_count == 1:
        raise ValueError("the state is terminal")
    return math.nan if count == terminal_count == 2 else float(count)


def step(state, action):
    count, terminal_count = state
    return (count + 1, terminal_count), -(count + 1.0), count + 1 == terminal_count


COUNTER_PLANT = Plant(reset, observe, step, inputs=["count"], outputs={"u": (0, 1)}, horizon=5)


@pytest.fixture(scope="module", params=["compiled", "interpreted"])
def plant(request):
    simulator = open_simulator(COUNTER_PLANT)
    assert isinstance(simulator, CompiledPlant)
    return simulator if request.param == "compiled" else simulator.interpreted


def run_plant(simulator, terminal_count, **options):
    """Run two episodes of COUNTER_PLANT."""
    request = create_random_request(simulator, np.arange(2), difficulty=terminal_count / 10)
    return simulator.run_episodes(dataclasses.replace(request, **options))


def run_environment(seeds, **options):
    simulator = CounterSimulator()
    return simulator.run_episodes(create_random_request(simulator, np.array(seeds), **options))


@pytest.mark.parametrize("record_steps", [0, 2, 9])
@pytest.mark.parametrize(
    ("terminal_count", "options", "expected_steps", "is_terminal"),
    [
        pytest.param(3, {}, 3, True, id="termination"),
        pytest.param(9, {}, 5, False, id="horizon"),
        pytest.param(5, {}, 5, True, id="termination at the horizon"),
        pytest.param(9, {"max_steps": 4}, 4, False, id="max_steps"),
        pytest.param(4, {"max_steps": 4}, 4, True, id="termination at max_steps"),
        pytest.param(9, {"early_stop_returns": np.full(2, -4.0)}, 3, False, id="early stop"),
        pytest.param(3, {"early_stop_returns": np.full(2, -4.0)}, 3, True, id="both"),
    ],
)
def test_plant_reports_how_each_episode_ended(
    plant, terminal_count, options, expected_steps, is_terminal, record_steps
):
    result = run_plant(plant, terminal_count, record_steps=record_steps, **options)
    assert result.step_counts.tolist() == [expected_steps] * 2
    assert result.terminated.tolist() == [is_terminal] * 2
    assert result.truncated.tolist() == [not is_terminal] * 2
    assert result.final_observations.tolist() == [[expected_steps] if record_steps else []] * 2


@pytest.mark.parametrize(("record_steps", "row_count"), [(1, 1), (2, 2), (3, 3), (9, 3)])
def test_plant_transitions_end_with_the_last_recorded_step(plant, record_steps, row_count):
    transitions = run_plant(plant, 3, record_steps=record_steps).get_transitions()
    assert transitions.observations.tolist() == [[0], [1], [2]][:row_count] * 2
    assert transitions.next_observations.tolist() == [[1], [2], [3]][:row_count] * 2
    assert transitions.rewards.tolist() == [-1, -2, -3][:row_count] * 2
    assert transitions.terminated.tolist() == [False, False, True][:row_count] * 2
    assert not transitions.truncated.any()


@pytest.mark.parametrize(("terminal_count", "expected_return"), [(1, -1), (2, -3)])
def test_undefined_terminal_observation_is_nan_and_not_an_error(
    plant, terminal_count, expected_return, caplog
):
    result = run_plant(plant, terminal_count, record_steps=5)
    assert result.returns.tolist() == [expected_return] * 2
    assert result.terminated.all()
    assert np.isnan(result.final_observations).tolist() == [[True]] * 2
    assert not caplog.messages


def test_next_observations_have_the_sensor_noise_that_a_policy_would_read(plant):
    disturbance = Disturbance(plant.outputs, noise=(0.1,))
    readings = run_plant(plant, 9, record_steps=5, disturbance=disturbance).traces[:, :, 0]
    assert (readings != np.arange(5)).all()
    for options in ({"record_steps": 3}, {"record_steps": 5, "max_steps": 3}):
        transitions = run_plant(plant, 9, disturbance=disturbance, **options).get_transitions()
        assert transitions.next_observations.ravel().tolist() == readings[:, 1:4].ravel().tolist()


def test_environment_flags_follow_gymnasium():
    result = run_environment([30, 3, 33, 50, 0], record_steps=1)
    assert result.terminated.tolist() == [True, False, True, True, False]
    assert result.truncated.tolist() == [False, True, False, False, True]
    assert result.final_observations.tolist() == [[3], [3], [3], [5], [5]]


def test_transitions_survive_slicing_pickling_and_concatenation():
    result = run_environment([0, 2, 10], record_steps=3)
    parts = [pickle.loads(pickle.dumps(result[np.array([2, 0])])), result[1:2]]
    transitions = RolloutResult.concatenate(parts).get_transitions()
    assert transitions.observations.ravel().tolist() == [0, 0, 1, 2, 0, 1]
    assert transitions.next_observations.ravel().tolist() == [1, 1, 2, 3, 1, 2]
    assert np.flatnonzero(transitions.terminated).tolist() == [0]
    assert np.flatnonzero(transitions.truncated).tolist() == [5]


def test_unrecorded_episodes_have_no_transitions():
    with pytest.raises(ValueError, match="`record_steps` of at least 1"):
        run_environment([0]).get_transitions()


class ScriptedAgent:
    """Outputs a tenth of the count, and abandons episode i at `abandon_counts[i]`."""

    def __init__(self, abandon_counts=(), reads_final_observation=True):
        self.abandon_counts = iter(abandon_counts)
        self.reads_final_observation = reads_final_observation
        self.ends = []
        self.final_observations = []

    def begin_episode(self, row):
        abandon_count = next(self.abandon_counts, None)

        def select_action():
            row[1] = row[0] / 10
            return ABANDON if row[0] == abandon_count else 0

        return select_action

    def end_episode(self, end):
        self.ends.append((end.reward, end.terminated, end.truncated))
        if self.reads_final_observation:
            self.final_observations.append(end.get_final_observation().tolist())


def test_agent_receives_both_flags_and_the_final_observation():
    agent = ScriptedAgent()
    CounterSimulator().run_episodes(RolloutRequest.from_agent(agent, np.array([20, 3, 0]), 4))
    assert agent.ends == [(-2, True, False), (-3, False, True), (-4, False, True)]
    assert agent.final_observations == [[2], [3], [4]]


def test_abandoned_episode_is_truncated_at_its_last_observation():
    agent = ScriptedAgent(abandon_counts=[0, 2, 0])
    request = RolloutRequest.from_agent(agent, np.zeros(3, np.int64), 5, record_steps=2)
    result = CounterSimulator().run_episodes(request)
    transitions = result.get_transitions()
    assert result.truncated.all()
    assert transitions.actions.tolist() == [[0], [0.1]]
    assert transitions.next_observations.tolist() == [[1], [2]]
    assert transitions.truncated.tolist() == [False, True]
    assert not agent.ends


@pytest.mark.parametrize(
    ("record_steps", "reads_final_observation", "expected_counts"),
    [(0, False, [0, 1, 2]), (0, True, [0, 1, 2, 3]), (1, True, [0, 1, 2, 3])],
)
def test_terminal_state_is_observed_only_on_demand_and_once(
    record_steps, reads_final_observation, expected_counts
):
    counts = []

    def record_count(state):
        counts.append(state[0])
        return state[0]

    plant = dataclasses.replace(COUNTER_PLANT, observe=record_count)
    agent = ScriptedAgent(reads_final_observation=reads_final_observation)
    request = RolloutRequest.from_agent(
        agent, np.arange(1), 5, difficulty=0.3, record_steps=record_steps
    )
    InterpretedPlant(plant, "counter", None).run_episodes(request)
    assert counts == expected_counts
