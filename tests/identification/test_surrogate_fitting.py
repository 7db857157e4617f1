"""The surrogate recovers the dynamics, the noise, the set points and the reward of known plants."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.signal import lfilter

from hardwire.identification.surrogate.dataset import TransitionDataset
from hardwire.identification.surrogate.features import (
    ModelStructure,
    compute_regressors,
    make_basis,
)
from hardwire.identification.surrogate.fitting import SurrogateModel
from hardwire.identification.surrogate.from_episodes import EpisodeSurrogate
from hardwire.identification.surrogate.kernel import compute_costs
from hardwire.identification.surrogate.noise import estimate_reading_noise
from hardwire.identification.surrogate.selection import select_log_structure
from hardwire.identification.surrogate.sensitivity_kernel import simulate_segments
from hardwire.identification.surrogate.tracking_cost import fit_tracking_cost
from hardwire.identification.surrogate.trust_region import find_saturation_limits
from hardwire.language.arithmetic import get_evaluator_address
from hardwire.ports.port import Port
from hardwire.rollout.random_policy import create_random_request

ACTION = Port("action", 0, 1)


def generate_actions(step_count, seed):
    return np.random.default_rng(seed).random(step_count // 20).repeat(20)


def simulate_lags(actions, delay_steps=0):
    """Return the response of lags of 5 and 20 steps with a gain of 10, after a dead time."""
    return lfilter([0] * (1 + delay_steps) + [0.1], np.poly([0.8, 0.95]), actions)


def add_noise(values, std, seed=0):
    return values + np.random.default_rng(seed).normal(0, std, len(values))


def create_dataset(readings, actions):
    rows = np.column_stack([readings, actions])
    return TransitionDataset.from_trajectories([Port("reading")], [ACTION], [rows])


def measure_free_run_error(simulate_plant, noise_std):
    """Fit a noisy log, and return the relative RMS error on a noise-free second run."""
    actions = generate_actions(800, seed=0)
    dataset = create_dataset(add_noise(simulate_plant(actions), noise_std), actions)
    model = SurrogateModel(dataset, select_log_structure(dataset, 0), 0)
    actions = generate_actions(500, seed=1)
    expected = simulate_plant(actions)
    (rows,) = model.simulate_free_run(create_dataset(expected, actions), np.array([99]), 400)
    return np.sqrt(np.mean((rows[:, 0] - expected[99:]) ** 2)) / expected.std()


def test_noisy_plant_with_dead_time_is_predicted_within_5_percent():
    assert measure_free_run_error(lambda actions: simulate_lags(actions, 12), 0.2) < 0.05


def test_nonlinear_plant_is_predicted_within_10_percent():
    assert measure_free_run_error(lambda actions: simulate_lags(actions**3), 0.02) < 0.1


def test_sensitivities_match_finite_differences():
    actions = generate_actions(200, seed=0)
    readings = simulate_lags(actions)
    rows = np.column_stack([readings, np.sqrt(readings), actions])
    dataset = TransitionDataset.from_trajectories([Port("a"), Port("b")], [ACTION], [rows])
    basis = make_basis(dataset, ModelStructure(2, 3, 2.0, simulation_steps=20), 0)
    start_rows = np.array([50])
    regressors = compute_regressors(basis, dataset, start_rows)
    feature_count = basis.fourier_weights.shape[1] + regressors.shape[1]
    weights, direction = np.random.default_rng(0).normal(0, 0.01, (2, 2, feature_count))

    def simulate_weights(weights):
        outputs = np.empty((20, 2)), np.zeros((20, 2, weights.size))
        bounds = np.full(2, -np.inf), np.full(2, np.inf)
        segments = start_rows, np.array([20]), regressors
        simulate_segments(basis, weights, np.arange(2), *bounds, rows, *segments, *outputs)
        return outputs

    upper, _ = simulate_weights(weights + 0.01 * direction)
    lower, _ = simulate_weights(weights - 0.01 * direction)
    _, jacobian = simulate_weights(weights)
    np.testing.assert_allclose(jacobian @ direction.ravel(), (upper - lower) / 0.02, atol=1e-3)


def test_clipped_reading_has_a_saturation_limit_and_a_settled_one_does_not():
    actions = np.tile(np.repeat([1.0, 0.0], 200), 3)
    readings = simulate_lags(actions).round(2).clip(max=8)
    assert find_saturation_limits(create_dataset(readings, actions)).tolist() == [[-np.inf, 8]]


def test_white_noise_is_separated_from_drift():
    rng = np.random.default_rng(0)
    drift = lfilter([0.1], [1, -0.95], rng.normal(size=(20, 1000, 1)), axis=1)
    noise = estimate_reading_noise(drift + rng.normal(0, 0.5, drift.shape))
    assert noise.measurement_stds == pytest.approx([0.5], rel=0.05)
    assert noise.drift_stds == pytest.approx([0.1], rel=0.25)
    assert noise.drift_poles == pytest.approx([0.95], abs=0.02)


def test_tracking_cost_recovers_a_constant_setpoint_and_an_action_penalty():
    actions = generate_actions(400, seed=0)
    readings = simulate_lags(np.append(actions, 0))
    rewards = -np.abs(readings[1:] - 4.3) - 0.5 * actions**2
    rows = np.column_stack([readings[:-1], actions, rewards])
    cost = fit_tracking_cost(TransitionDataset.from_trajectories([Port("y")], [ACTION], [rows]))
    costs = np.empty(2)
    compute_costs(get_evaluator_address(), cost.program, np.array([[4.3, 0], [20, 1]]), costs)
    assert costs == pytest.approx([0, 15.7 + 0.5], abs=0.01)


def test_surrogate_episodes_keep_the_setpoints_the_reward_and_the_noise_of_the_plant():
    setpoints = np.array([2.0, 3.5, 5.0, 6.5])
    trajectories = []
    for seed, setpoint in enumerate(setpoints):
        actions = generate_actions(120, seed)
        readings = add_noise(simulate_lags(np.append(actions, 0)), 0.05, seed)
        rewards = -np.abs(readings[1:] - setpoint)
        trajectories.append(np.column_stack([readings[:-1], [setpoint] * 120, actions, rewards]))
    plant = SimpleNamespace(
        inputs=(Port("reading"), Port("setpoint")),
        outputs=(ACTION,),
        **dict.fromkeys(["name", "period", "advice", "observation", "action"]),
    )
    surrogate = EpisodeSurrogate(plant, 0).fit_simulator(trajectories, (), horizon=200)
    request = create_random_request(surrogate, np.arange(4), record_steps=200)
    readings, held_setpoints, _, rewards = surrogate.run_episodes(request).traces.T
    assert (held_setpoints == setpoints).all()
    np.testing.assert_allclose(rewards[:-1], -np.abs(readings[1:] - setpoints), atol=1e-6)
    # The third difference of white noise has 20 times its variance, and removes the slow response.
    assert np.diff(readings, 3, axis=0).std() / np.sqrt(20) == pytest.approx(0.05, rel=0.2)
