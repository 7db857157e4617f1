"""Tests of the surrogate model: prediction, model-based learning, and learning from a log."""

import json
import math
import time

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hardwire
from hardwire import InputError
from hardwire.identification.surrogate.kernel import compute_costs
from hardwire.language.arithmetic import assemble_expression, get_evaluator_address
from hardwire.language.parse import parse_expression
from hardwire.machine import Symbols
from tests.support.cli import run_command
from tests.support.worlds import ScriptedEnv, compute_mean_return

pytestmark = pytest.mark.usefixtures("short_scores")

LOG_OPTIONS = {"actions": "heater", "minimize": "abs(temp - setpoint)", "steps": 500_000}


def simulate_room(controller, setpoints, seed=0, noise=0.05):
    """Return the log of a partially observable room: four steps of dead time and two lags."""
    rng = np.random.default_rng(seed)
    rows = []
    element_temperature = 20.0
    air_temperature = 20.0
    delay_line = [0.0] * 4
    for setpoint in setpoints:
        measurement = round(air_temperature + noise * rng.normal(), 3)
        heater = round(min(max(controller(measurement, setpoint), 0), 1), 4)
        rows.append((measurement, setpoint, heater))
        delay_line = [*delay_line[1:], heater]
        element_temperature += 0.2 * (20 + 60 * delay_line[0] - element_temperature)
        air_temperature += 0.03 * (element_temperature - air_temperature)
    return pl.DataFrame(np.array(rows, float), ["temp", "setpoint", "heater"])


def generate_step_signal(low, high, hold_steps, seed=0, step_count=3000):
    """Return a piecewise-constant signal whose levels are uniform from `low` to `high`."""
    levels = np.random.default_rng(seed).uniform(low, high, step_count // hold_steps)
    return levels.repeat(hold_steps).round(1)


def generate_open_loop_log(seed=0):
    heater_values = iter(generate_step_signal(-0.2, 1.2, 40, seed))
    setpoints = generate_step_signal(35, 65, 250, seed + 1)
    return simulate_room(lambda *_: next(heater_values), setpoints)


def make_slow_pi_controller():
    integral = 0.0

    def compute_output(measurement, setpoint):
        nonlocal integral
        integral += 0.0004 * (setpoint - measurement)
        return 0.01 * (setpoint - measurement) + integral

    return compute_output


def measure_tracking_error(controller):
    """Return the mean absolute error of `controller` on the real plant."""
    log = simulate_room(controller, generate_step_signal(40, 60, 200, seed=9), seed=9)
    return (log["temp"] - log["setpoint"]).abs().mean()


@pytest.mark.parametrize("is_closed_loop", [False, True])
def test_controller_learned_from_a_log_outperforms_slow_pi_on_the_real_plant(is_closed_loop):
    if is_closed_loop:
        log = simulate_room(make_slow_pi_controller(), generate_step_signal(35, 65, 250))
    else:
        log = generate_open_loop_log()
    result = hardwire.learn(log, **LOG_OPTIONS)
    run = result.machine.start()
    learned_error = measure_tracking_error(lambda *observation: run.step(observation))
    assert learned_error < 0.7 * measure_tracking_error(make_slow_pi_controller())
    assert result.score > result.figures["logged"]
    assert result.figures["model_error"]["temp"] < 0.5
    outputs = [run.step((temperature, 50)) for temperature in [25] * 300 + [75] * 300]
    assert log["heater"].min() - 1e-3 <= min(outputs) < max(outputs) <= log["heater"].max()


def test_learn_command_labels_the_surrogate_score_as_an_estimate(tmp_path):
    log_path = tmp_path / "log.csv"
    generate_open_loop_log().write_csv(log_path)
    arguments = "--actions", "heater", "--minimize", "(Temp - 50)^2", "--inputs", "temp"
    result = run_command("learn", log_path, *arguments, "--steps", 10**5, "--out", tmp_path / "out")
    assert "an estimate, not a trial" in result.out
    assert "the score of the log's own controller" in result.out
    assert "free-running steps on held-out rows" in result.out


@pytest.mark.parametrize(
    ("make_controller", "cause"),
    [
        (lambda: lambda *_: 0.4, "never varies"),
        (lambda: lambda measurement, setpoint: 0.2 * (setpoint - measurement), "only ever follows"),
        (lambda: lambda measurement, setpoint: float(measurement < setpoint), "only ever follows"),
        (make_slow_pi_controller, "only ever follows"),
    ],
    ids=["constant", "proportional", "on-off", "integral"],
)
def test_log_without_sufficient_excitation_is_rejected(make_controller, cause):
    log = simulate_room(make_controller(), [50] * 3000, noise=0.2)
    with pytest.raises(InputError, match=f"{cause}.*Record a log in which"):
        hardwire.learn(log, **LOG_OPTIONS)


def test_dither_makes_a_closed_loop_log_identifiable():
    rng = np.random.default_rng(0)

    def compute_dithered_output(measurement, setpoint):
        return 0.5 + 0.05 * (setpoint - measurement) + rng.uniform(-0.2, 0.2)

    log = simulate_room(compute_dithered_output, [50] * 3000)
    model = hardwire.fast_model(log, actions="heater")
    prediction = model.ask({"temp": 50, "heater": 0.55}, ahead=200)["temp"]
    assert prediction.value == pytest.approx(20 + 60 * 0.55, abs=1.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minimize": "abs(tmep - setpoint)"}, 'no column "tmep". Did you mean "temp"'),
        ({"minimize": "__import__('os')"}, "`minimize`, column 1: no function|no column"),
        ({"minimize": "abs(temp - "}, "`minimize`, column 11: it ends too soon"),
        ({"minimize": "log(temp - 30)"}, "not a finite number in every row"),
        ({"minimize": None}, "`actions` needs a cost"),
        ({"given": "temp,setpoint"}, "no column is left"),
    ],
)
def test_invalid_log_option_error_states_the_cause(options, message):
    with pytest.raises(InputError, match=message):
        hardwire.learn(generate_open_loop_log(), **LOG_OPTIONS | options)


def test_log_with_too_few_rows_is_rejected():
    with pytest.raises(InputError, match="needs 100 transitions"):
        hardwire.learn(generate_open_loop_log().head(60), **LOG_OPTIONS)


@given(st.floats(0.1, 9), st.floats(-9, 9), st.sampled_from([0, 1]))
def test_cost_expression_matches_python_evaluation(x, y, mode):
    text = "-x^2 / 4 + max(y, 1, x) * sqrt(x) - 3 * (y < 2 and not x >= 5) + (mode is on) * cos(y)"
    variables = {"x": None, "y": None, "mode": Symbols(("off", "on"))}
    program = assemble_expression(parse_expression(text, "cost"), variables)
    costs = np.empty(1)
    compute_costs(get_evaluator_address(), program, np.array([[x, y, mode]], float), costs)
    expected = -(x**2) / 4 + max(y, 1, x) * x**0.5 - 3 * (y < 2 and x < 5) + mode * math.cos(y)
    assert costs[0] == pytest.approx(expected)


def test_one_step_prediction_matches_the_pendulum_equation():
    model = hardwire.fast_model("Pendulum-v1")
    prediction = model.ask({"obs0": 0, "obs1": 1, "obs2": 2, "action": 1})["obs2"]
    # In Gymnasium, the angular velocity increases by 0.05 * (15 * sin(angle) + 3 * torque).
    assert prediction.kind == "value"
    assert prediction.value == pytest.approx(2.9, abs=0.02)


def test_prediction_from_a_noisy_log_is_a_range():
    log = generate_open_loop_log()
    noisy_log = log.with_columns(log["temp"] + np.random.default_rng(0).normal(0, 0.5, len(log)))
    model = hardwire.fast_model(noisy_log, actions="heater", given="setpoint")
    prediction = model.ask({"temp": 40, "setpoint": 50, "heater": 0.5}, ahead=300)["temp"]
    assert prediction.kind == "range"
    assert prediction.low < 50 < prediction.high


def test_whatif_command_predicts_only_within_the_range_of_the_log(tmp_path):
    log_path = tmp_path / "log.csv"
    generate_open_loop_log().write_csv(log_path)
    arguments = "whatif", log_path, "--actions", "heater", "--ahead", 300, "--at", "temp=40"
    prediction = json.loads(run_command(*arguments, "--at", "heater=0.5", "--json").out)["temp"]
    assert prediction["kind"] == "value"
    assert prediction["value"] == pytest.approx(20 + 60 * 0.5, abs=0.5)
    assert prediction["low"] < prediction["value"] < prediction["high"] < prediction["low"] + 2
    assert run_command(*arguments, "--at", "heater=7").out == "temp: I do not know\n"
    assert 'Did you mean "heater"' in run_command(*arguments, "--at", "heatr=1").err


def test_pendulum_swing_up_is_learned_within_1500_real_steps():
    result = hardwire.learn("Pendulum-v1", method="model", steps=1500, workers=1)
    assert result.steps <= 1500
    assert result.score > -300


def test_target_holds_on_the_real_simulator_and_result_is_independent_of_worker_count():
    serial_result, parallel_result = (
        hardwire.learn("CartPole-v1", method="model", target=100, workers=worker_count)
        for worker_count in (1, 2)
    )
    assert serial_result.reached
    assert serial_result.machine.states == parallel_result.machine.states
    assert compute_mean_return(serial_result.machine, gym.make("CartPole-v1"), range(5)) >= 100


def test_slow_simulator_logs_one_suggestion_to_use_the_model_method(caplog):
    def compute_slow_reward(action):
        time.sleep(0.002)
        return 0.0

    space = gym.spaces.Box(-1, 1, (1,))
    env = ScriptedEnv(space, space, reward=compute_slow_reward, length=2)
    hardwire.learn(env, steps=800, workers=1)
    assert caplog.text.count('`method="model"`') == 1


@pytest.mark.parametrize("history_length", [0, 5, 2000])
def test_logged_rows_are_predicted_with_any_history_length(history_length):
    rows = pl.read_csv("examples/heater.csv").drop("time").to_dicts()
    model = hardwire.fast_model("examples/heater.csv", actions="heater")
    for i in range(100, 1700, 200):
        prediction = model.ask(rows[i], past=rows[max(i - history_length, 0) : i])["temperature"]
        assert prediction.value == pytest.approx(rows[i + 1]["temperature"], abs=0.5)
