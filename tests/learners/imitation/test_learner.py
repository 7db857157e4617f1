"""Imitation of logs from short reference controllers, which define the expected behavior."""

import json

import numpy as np
import polars as pl
import pytest

import hardwire
from hardwire import InputError
from hardwire.machine.size import code_bytes
from hardwire.report.text import describe
from tests.support.cli import run_command


def generate_ar1_series(row_count, seed=0, mean=20.0, noise_scale=0.3):
    rng = np.random.default_rng(seed)
    deviations = np.zeros(row_count)
    for t in range(1, row_count):
        deviations[t] = 0.97 * deviations[t - 1] + noise_scale * rng.normal()
    return (mean + deviations).round(2)


def generate_thermostat_log(row_count=3000, seed=0):
    temperatures = generate_ar1_series(row_count, seed)
    is_heating = False
    heater = []
    for temperature in temperatures:
        is_heating = temperature < 19.5 or (is_heating and temperature < 20.5)
        heater.append("heat" if is_heating else "off")
    humidity = generate_ar1_series(row_count, seed + 1, mean=50)
    return pl.DataFrame({"air": temperatures, "humidity": humidity, "heater": heater})


def generate_pi_log(row_count=2000, seed=0):
    """Return a closed-loop log of a PI level controller with a clamped integrator."""
    rng = np.random.default_rng(seed)
    level = 0.0
    integral = 0.0
    rows = []
    for t in range(row_count):
        if t % 100 == 0:
            setpoint = round(rng.uniform(1, 11), 1)
            leak = rng.uniform(-2, 2)
        measurement = round(level + 0.02 * rng.normal(), 3)
        error = setpoint - measurement
        integral = min(max(integral + 0.02 * error, 0), 1)
        valve = min(max(0.25 * error + integral, 0), 1)
        level += 0.1 * (10 * valve - level - leak)
        rows.append((measurement, setpoint, valve))
    return pl.DataFrame(rows, ["level", "setpoint", "valve"], orient="row")


def run_machine(machine, observations):
    run = machine.start()
    return [run.step(observation) for observation in observations]


def count_conditions(machine):
    return sum(len(rule.when) for rule in machine.iterate_rules())


@pytest.fixture(scope="module")
def thermostat_machine():
    return hardwire.learn(generate_thermostat_log(), imitate="heater").machine


@pytest.fixture(scope="module")
def pi_machine():
    return hardwire.learn(generate_pi_log(), imitate="valve").machine


def test_hysteresis_is_learned_as_two_states_with_original_thresholds(thermostat_machine):
    temperatures = [21, 19.53, 19.47, 20.47, 20.53, 20]
    outputs = run_machine(thermostat_machine, [{"air": air} for air in temperatures])
    assert outputs == ["off", "off", "heat", "heat", "off", "off"]
    assert len(thermostat_machine.states) == 2
    assert "air < 19.5" in describe(thermostat_machine)


def test_only_a_used_sensor_fault_triggers_the_safe_output(thermostat_machine):
    rows = [{"air": 18, "humidity": None}] * 4 + [{"air": None, "humidity": 50}] * 3
    assert run_machine(thermostat_machine, rows) == ["heat"] * 6 + ["off"]


def test_memoryless_controller_is_learned_without_memory():
    first = generate_ar1_series(2000, seed=1)
    second = generate_ar1_series(2000, seed=2, mean=50)
    log = pl.DataFrame({"a": first, "b": second, "fan": np.where(first >= 21, 2, second >= 50)})
    result = hardwire.learn(log, imitate="fan")
    assert result.score == 1
    assert (len(result.machine.states), result.machine.signals) == (1, ())
    assert count_conditions(result.machine) == 2


def test_label_noise_is_not_fitted():
    values = generate_ar1_series(3000, seed=1)
    flip_mask = np.random.default_rng(0).random(3000) < 0.05
    log = pl.DataFrame({"a": values, "on": ((values >= 20) ^ flip_mask).astype(int)})
    assert count_conditions(hardwire.learn(log, imitate="on").machine) == 1


def test_off_delay_is_learned_as_an_event_timer():
    motion = np.random.default_rng(0).random(3000) < 0.04
    light = [int(motion[max(t - 11, 0) : t + 1].any()) for t in range(3000)]
    log = pl.DataFrame({"motion": motion.astype(int), "light": light})
    machine = hardwire.learn(log, imitate="light").machine
    assert run_machine(machine, [0, 1, *[0] * 13]) == [0, *[1] * 12, 0, 0]


def test_fixed_run_time_is_learned_as_a_dwell_timer():
    levels = generate_ar1_series(4000)
    remaining_steps = 0
    pump = []
    for level in levels:
        if remaining_steps:
            remaining_steps -= 1
        elif level >= 21:
            remaining_steps = 7
        pump.append(int(remaining_steps > 0))
    machine = hardwire.learn(pl.DataFrame({"level": levels, "pump": pump}), imitate="pump").machine
    assert run_machine(machine, [20, 22, *[20] * 8]) == [0, *[1] * 7, 0, 0]


def test_pi_gains_and_anti_windup_are_recovered(pi_machine):
    rows = [{"level": 5, "setpoint": 7}] * 200 + [{"level": 7, "setpoint": 5}]
    outputs = run_machine(pi_machine, rows)
    assert outputs[0] == pytest.approx(0.5 + 0.04, abs=0.01)
    assert outputs[-1] == pytest.approx(-0.5 + 1 - 0.04, abs=0.01)


def test_continuous_and_discrete_outputs_are_learned_despite_missing_values():
    heat = generate_ar1_series(2000, seed=3, mean=50, noise_scale=3)
    rng = np.random.default_rng(0)
    columns = {"heat": heat, "fan": np.clip(2 * (heat - 40), 10, 60), "alarm": 1.0 * (heat >= 60)}
    incomplete_columns = {
        name: np.where(rng.random(2000) < 0.03, np.nan, column) for name, column in columns.items()
    }
    machine = hardwire.learn(pl.DataFrame(incomplete_columns), imitate="fan,alarm").machine
    assert machine.signals == ()
    outputs = np.array(run_machine(machine, [30, 50, 65]), float)
    assert outputs == pytest.approx(np.array([(10, 0), (20, 0), (50, 1)]), abs=0.2)


def test_threshold_on_a_weighted_sum_is_learned_as_one_condition():
    angle = generate_ar1_series(2000, seed=1, mean=0)
    rate = generate_ar1_series(2000, seed=2, mean=0, noise_scale=5)
    log = pl.DataFrame({"angle": angle, "rate": rate, "push": np.sign(angle + 0.07 * rate + 1e-6)})
    result = hardwire.learn(log, imitate="push")
    assert count_conditions(result.machine) == 1
    assert result.score > 0.99


def test_independent_relays_have_independent_hysteresis():
    boiler_log = generate_thermostat_log(seed=7).select(water="air", boiler="heater")
    log = generate_thermostat_log().hstack(boiler_log)
    machine = hardwire.learn(log, imitate="heater,boiler").machine
    temperatures = [(21, 19), (20, 20), (19, 20), (20, 21), (20, 20)]
    outputs = run_machine(machine, [{"air": air, "water": water} for air, water in temperatures])
    assert outputs == [("off", "heat")] * 2 + [("heat", "heat")] + [("heat", "off")] * 2


def test_pi_gains_are_recovered_from_runs_with_unknown_initial_integrals():
    log = generate_pi_log(4000)
    runs = [log[t : t + 300] for t in range(150, 3700, 400)]
    machine = hardwire.learn(runs, imitate="valve").machine
    rows = [{"level": 5, "setpoint": setpoint} for setpoint in (5, 5.5, 5.5)]
    assert np.diff(run_machine(machine, rows)) == pytest.approx([0.125 + 0.01, 0.01], abs=0.003)


def test_held_out_rows_do_not_affect_the_machine(thermostat_machine):
    log = generate_thermostat_log()
    corrupted_rows = log[2100:].with_columns(heater=pl.lit("off"), air=10.0)
    result = hardwire.learn(pl.concat([log[:2100], corrupted_rows]), imitate="heater")
    assert result.machine.replace(origin=None) == thermostat_machine.replace(origin=None)
    assert result.score == 0


def test_score_matches_rms_error_of_stepping_the_machine(pi_machine):
    log = generate_pi_log(seed=1)
    targets = log["valve"].to_numpy()
    errors = np.array(run_machine(pi_machine, log.iter_rows(named=True))) - targets
    rms_error = np.sqrt(np.mean(errors**2))
    score = hardwire.evaluate(pi_machine, log)
    assert score.matches[0].value == pytest.approx(rms_error)
    assert score.matches[0].constant_value == pytest.approx(targets.std())
    assert score.low < score.mean == pytest.approx(1 - rms_error / targets.std())


def test_autocorrelated_errors_widen_the_confidence_interval(thermostat_machine):
    def measure_interval_width(error_mask):
        log = pl.DataFrame({"air": [25.0] * 1000, "heater": np.where(error_mask, "heat", "off")})
        score = hardwire.evaluate(thermostat_machine, log)
        assert score.mean == pytest.approx(0.9)
        return score.high - score.low

    rows = np.arange(1000)
    assert measure_interval_width(rows < 100) > 10 * measure_interval_width(rows % 10 == 0)


def test_state_byte_and_weight_bit_limits_are_enforced(pi_machine):
    machine = hardwire.learn(generate_thermostat_log(), imitate="heater", states=1).machine
    assert len(machine.states) == 1
    max_bytes = code_bytes(pi_machine) - 30
    result = hardwire.learn(generate_pi_log(), imitate="valve", max_bytes=max_bytes, weight_bits=3)
    assert code_bytes(result.machine) <= max_bytes
    weights = [
        abs(term.weight) for element in result.machine.iterate_elements() for term in element.terms
    ]
    assert weights
    assert all(len(f"{weight:b}".strip("0")) <= 3 for weight in weights)


def test_callback_or_keyboard_interrupt_returns_the_best_machine_so_far():
    reported_machines = []

    def stop_at_second_report(progress):
        reported_machines.append(progress.machine)
        return len(reported_machines) == 2

    def raise_interrupt(progress):
        raise KeyboardInterrupt

    log = generate_thermostat_log()
    result = hardwire.learn(log, imitate="heater", callback=stop_at_second_report)
    assert result.machine.replace(origin=None) == reported_machines[-1]
    assert hardwire.learn(log, imitate="heater", watch=raise_interrupt).interrupted


def test_always_rule_overrides_the_log():
    advice = ["when humidity > 60, always heater = off"]
    machine = hardwire.learn(generate_thermostat_log(), imitate="heater", advice=advice).machine
    rows = [{"air": 18, "humidity": humidity} for humidity in (50, 61)]
    assert run_machine(machine, rows) == ["heat", "off"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 5}, "`horizon` does not apply to a log with `imitate`"),
        ({"inputs": "air,heater"}, '"heater" is in both'),
        ({"target": 95}, "a perfect score is 1"),
        ({"max_bytes": 5}, "even constant outputs take"),
    ],
)
def test_unsatisfiable_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        hardwire.learn(generate_thermostat_log(200), imitate="heater", **options)


def test_log_with_too_few_rows_is_rejected():
    with pytest.raises(InputError, match="too few rows"):
        hardwire.learn(generate_thermostat_log(14), imitate="heater")


def test_commands_learn_from_one_log_and_evaluate_on_another(tmp_path):
    training_path = tmp_path / "training.csv"
    evaluation_path = tmp_path / "evaluation.csv"
    output_directory = tmp_path / "out"
    generate_thermostat_log().write_csv(training_path)
    evaluation_log = generate_thermostat_log(seed=5)
    evaluation_log.write_csv(evaluation_path)
    result = run_command(
        "learn", training_path, "--imitate", "heater", "--target", 0.99, "--out", output_directory
    )
    assert result.status == 0
    assert "the best constant" in result.out
    result = run_command("eval", output_directory / "machine.json", evaluation_path, "--json")
    metrics = json.loads(result.out)
    majority_fraction = evaluation_log["heater"].value_counts()["count"].max() / 3000
    assert metrics["outputs"]["heater"]["constant_accuracy"] == pytest.approx(majority_fraction)
    assert metrics["score"] > 0.99


@pytest.mark.parametrize("mode_input", ["speed", "doors"])
def test_mode_switch_between_two_linear_laws_is_recovered(mode_input):
    rng = np.random.default_rng(0)
    speed = rng.uniform(0, 50, 3000).round(2)
    slip = rng.normal(size=3000).round(3)
    left, right = rng.random((2, 3000)) < 0.3
    mode_mask = speed >= 30 if mode_input == "speed" else ~left & ~right
    brake = np.where(mode_mask, 5 + 0.5 * slip, 4 - 2 * slip + 0.1 * speed)
    doors = {"left": left.astype(int), "right": right.astype(int)}
    log = pl.DataFrame({"speed": speed, "slip": slip, **doors, "brake": brake})
    result = hardwire.learn(log, imitate="brake")
    assert result.score > 0.95
    assert len(list(result.machine.iterate_rules())) == 2


def test_closed_loop_feedback_of_past_outputs_does_not_induce_memory():
    """Each action affects the next speed, and is correlated with the unobserved disturbance."""
    rng = np.random.default_rng(0)
    speed = 0.0
    disturbance = 0.0
    rows = []
    for _ in range(6000):
        disturbance = 0.8 * disturbance + 0.6 * rng.normal()
        push = "back" if speed + disturbance > 0 else "forward"
        rows.append((round(speed, 3), push))
        speed = 0.95 * speed + (0.05 if push == "forward" else -0.05) + 0.3 * rng.normal()
    log = pl.DataFrame(rows, ["speed", "push"], orient="row")
    machine = hardwire.learn(log, imitate="push", safe="back").machine
    assert len(machine.states) == 1
    assert not any(term.last for element in machine.iterate_elements() for term in element.terms)
