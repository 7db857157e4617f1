"""Episodes in a surrogate model."""

import numpy as np
import pytest

from hardwire.identification.surrogate.dataset import TransitionDataset
from hardwire.identification.surrogate.features import ModelStructure
from hardwire.identification.surrogate.fitting import SurrogateModel
from hardwire.identification.surrogate.simulator import SurrogateSimulator
from hardwire.rollout.random_policy import create_random_request
from tests.support.counters import CounterSimulator


@pytest.fixture(scope="module")
def surrogate():
    """A model of a counter that terminates at 6."""
    simulator = CounterSimulator(horizon=9)
    seeds = 60 + 100 * np.arange(40)
    result = simulator.run_episodes(create_random_request(simulator, seeds, record_steps=9))
    dataset = TransitionDataset.from_trajectories(
        simulator.inputs, simulator.outputs, result.get_trajectories(), result.terminated.tolist()
    )
    model = SurrogateModel(dataset, ModelStructure(), 0)
    config = model.create_rollout_config(dataset, np.flatnonzero(dataset.episode_start_mask))
    return SurrogateSimulator("model", model, config, horizon=20)


@pytest.mark.parametrize(("max_steps", "is_terminal"), [(3, False), (20, True)])
def test_surrogate_distinguishes_termination_from_truncation(surrogate, max_steps, is_terminal):
    request = create_random_request(surrogate, np.arange(2), max_steps=max_steps)
    assert surrogate.run_episodes(request).terminated.tolist() == [is_terminal] * 2


@pytest.mark.parametrize("record_steps", [2, 3])
def test_surrogate_predicts_the_observation_after_the_last_recorded_step(surrogate, record_steps):
    request = create_random_request(surrogate, np.arange(1), max_steps=3, record_steps=record_steps)
    transitions = surrogate.run_episodes(request).get_transitions()
    expected = [[1], [2], [3]][:record_steps]
    np.testing.assert_allclose(transitions.next_observations, expected, atol=0.1)
