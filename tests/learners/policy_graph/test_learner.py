"""Learning and evaluation of machines for a POMDP with a known model."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import hardwire
from hardwire import InputError, Pomdp
from tests.support.cli import run_command
from tests.support.properties import set_examples

PUMP_PATH = Path("examples/pump.pomdp").resolve()


def make_tiger_pomdp(discount=0.95):
    """Return Kaelbling, Littman and Cassandra's problem, whose published value is 19.3714."""
    uniform = np.full((2, 2), 0.5)
    return Pomdp(
        transitions=[np.eye(2), uniform, uniform],
        emissions=[[[0.85, 0.15], [0.15, 0.85]], uniform, uniform],
        rewards=[[-1, -1], [-100, 10], [10, -100]],
        discount=discount,
        actions=["listen", "left", "right"],
        observations=["left", "right"],
    )


def generate_pomdp_arrays(seed):
    """Return transitions, emissions and rewards for 2 actions, 3 states and 2 observations."""
    rng = np.random.default_rng(seed)
    return (
        rng.dirichlet([0.4] * 3, (2, 3)),
        rng.dirichlet([0.4] * 2, (2, 3)),
        rng.normal(size=(2, 3)),
    )


def test_tiger_is_solved_in_four_states_with_a_tight_bound():
    result = hardwire.learn(make_tiger_pomdp())
    assert (result.score, result.figures["bound"]) == pytest.approx((19.3714, 19.3714), abs=1e-3)
    run = result.machine.start()
    actions = [run.step(observation) for observation in (None, "left", "right", "right", "right")]
    assert actions == [*["listen"] * 4, "left"]
    assert len(result.machine.states) == 4
    assert hardwire.learn(make_tiger_pomdp(), states=1).score == pytest.approx(-1 / (1 - 0.95))


@set_examples(2)
@given(st.integers(0, 2**16))
@example(565)
def test_one_state_machine_matches_dense_evaluation_and_brute_force_optimum(seed):
    transitions, emissions, rewards = generate_pomdp_arrays(seed)

    def evaluate_reactive_policy(initial_action, *actions_by_observation):
        """Return the value, by a dense solve, of a policy that uses only the last observation."""
        chain = np.zeros((2, 3, 2, 3))
        for action, observation in itertools.product(range(2), repeat=2):
            next_action = actions_by_observation[observation]
            chain[action, :, next_action] += transitions[action] * emissions[action, :, observation]
        values = np.linalg.solve(np.eye(6) - 0.9 * chain.reshape(6, 6), rewards.ravel())
        return values.reshape(2, 3)[initial_action].mean()

    result = hardwire.learn(Pomdp(transitions, emissions, rewards, 0.9), states=1)
    policy = [int(result.machine.start().step(observation)) for observation in (None, "0", "1")]
    all_policies = itertools.product(range(2), repeat=3)
    optimum = max(itertools.starmap(evaluate_reactive_policy, all_policies))
    assert result.score == pytest.approx(evaluate_reactive_policy(*policy), abs=1e-9)
    assert result.score == pytest.approx(optimum, abs=1e-3)
    assert result.figures["bound"] >= optimum - 1e-9


@set_examples(8)
@given(st.integers(0, 2**16))
def test_finite_horizon_optimum_lies_between_value_and_bound(seed):
    transitions, emissions, rewards = generate_pomdp_arrays(seed)

    def compute_optimal_value(belief, horizon):
        """Return the expectimax value of an unnormalized `belief`."""
        if not horizon:
            return 0
        return max(
            belief @ rewards[action]
            + sum(
                compute_optimal_value(belief @ transitions[action] * likelihoods, horizon - 1)
                for likelihoods in emissions[action].T
            )
            for action in range(2)
        )

    result = hardwire.learn(Pomdp(transitions, emissions, rewards), horizon=4, states=12)
    optimum = compute_optimal_value(np.full(3, 1 / 3), 4)
    assert optimum - 0.02 <= result.score <= optimum + 1e-9 <= result.figures["bound"] + 2e-9


def test_undiscounted_model_requires_a_horizon():
    model = make_tiger_pomdp(discount=1)
    with pytest.raises(InputError, match=r"`horizon=STEPS`.*`discount`"):
        hardwire.learn(model)
    result = hardwire.learn(model, horizon=3)
    assert result.score == pytest.approx(2.72) == hardwire.evaluate(result.machine, model).mean
    assert hardwire.learn(model, horizon=2100, states=4).score > 2100


def test_cost_model_reports_costs_that_agree_with_simulation(tmp_path):
    output_directory = tmp_path / "out"
    training = json.loads(run_command("learn", PUMP_PATH, "--out", output_directory, "--json").out)
    assert 0 < training["bound"] <= training["score"] < training["sizes"]["1"]
    evaluation = json.loads(
        run_command("eval", output_directory, PUMP_PATH, "--episodes", 40_000, "--json").out
    )
    simulated = evaluation["simulated"]
    assert evaluation["score"] == training["score"]
    assert abs(simulated["score"] - evaluation["score"]) < simulated["high"] - simulated["low"] < 3
    assert "exact expected cost" in run_command("eval", output_directory, PUMP_PATH).out
    assert hardwire.learn(PUMP_PATH, target=training["score"] + 1).reached
    assert not hardwire.learn(PUMP_PATH, target=training["bound"] - 1).reached
    with pytest.raises(InputError, match="has the observations left, right"):
        hardwire.evaluate(output_directory, make_tiger_pomdp())


@pytest.mark.parametrize("method", ["population", "planning", "sequence", "competition", "model"])
def test_simulation_learner_runs_on_a_pomdp(method, caplog):
    result = hardwire.learn(
        PUMP_PATH, method=method, steps=400 if method == "model" else 3000, workers=1
    )
    assert result.machine.start().step(None) in ("run", "listen", "repair")
    score = hardwire.evaluate(result.machine, PUMP_PATH, episodes=20_000)
    simulated = score.simulated
    assert "plain Python" not in caplog.text
    assert result.score == score.mean
    assert abs(simulated.mean - score.mean) <= simulated.high - simulated.low


def test_first_machine_is_returned_if_the_callback_stops_at_once():
    reports = []
    result = hardwire.learn(
        "examples/pump.pomdp", callback=lambda best: reports.append(best) or True
    )
    (first_report,) = reports
    assert result.score == pytest.approx(first_report.score)
