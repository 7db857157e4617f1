"""Safe values and fault policies of machines that are learned from each kind of source."""

import dataclasses
import math
import re

import gymnasium as gym
import numpy as np
import polars as pl
import pytest

import hardwire
from examples.oven import oven
from hardwire import InputError
from hardwire.ports.safe_values import find_de_energized
from tests.support.cli import run_command
from tests.support.worlds import ScriptedEnv

pytestmark = pytest.mark.usefixtures("short_scores")


def create_thermostat_log(on="on", off="off"):
    """Return a log of a thermostat with hysteresis, whose output is `on` or `off`.

    The heater is also off while the door is open or the price is high.
    """
    rng = np.random.default_rng(0)
    air = 20.0
    is_on = False
    rows = []
    for step in range(1500):
        setpoint = (21, 19, 23)[step // 170 % 3]
        price = round(0.25 + 0.2 * math.sin(step / 23) + 0.01 * rng.normal(), 3)
        door = "open" if step % 190 > 170 else "shut"
        threshold = setpoint + (0.5 if is_on else -0.5)
        is_on = air < threshold and door == "shut" and price < 0.4
        rows.append((60 * step, round(air, 2), setpoint, price, door, on if is_on else off))
        air += 0.3 * is_on - 0.02 * (air - 12) + 0.03 * rng.normal()
    return pl.DataFrame(rows, ["time", "air", "setpoint", "price", "door", "heater"], orient="row")


COLD_READING = {"air": 15, "setpoint": 21, "price": 0.2, "door": "shut"}


def run_with_fault(machine, step_count=3, **fault):
    """Return the output after one valid reading, then `step_count` readings with `fault`."""
    run = machine.start()
    for reading in (COLD_READING, *[COLD_READING | fault] * step_count):
        output = run.step(reading)
    return output


@pytest.fixture(scope="module")
def thermostat():
    return hardwire.learn(create_thermostat_log(), imitate="heater").machine


@pytest.mark.parametrize(
    "fault",
    [{"air": 35}, {"air": 120}, {"air": -127}, {"air": None}, {"door": None}, {"price": None}],
)
def test_imitated_thermostat_turns_off_on_fault_or_high_temperature(thermostat, fault):
    assert run_with_fault(thermostat) == "on"
    assert run_with_fault(thermostat, **fault) == "off"


def test_imitated_thermostat_heats_below_the_logged_temperature_range(thermostat):
    assert run_with_fault(thermostat, air=-5) == "on"


def test_run_command_reports_lines_with_faults(thermostat, tmp_path):
    thermostat.save(tmp_path / "machine.json")
    pl.DataFrame([COLD_READING, COLD_READING | {"air": -127}, COLD_READING]).write_csv(
        tmp_path / "rows.csv"
    )
    result = run_command("run", tmp_path, tmp_path / "rows.csv")
    assert "rows.csv, line 3: a reading is missing, outside its valid range or stuck" in result.err


def test_learn_command_applies_each_fault_option(tmp_path):
    create_thermostat_log("heating", "waiting").write_csv(tmp_path / "log.csv")
    result = run_command(
        *("learn", tmp_path / "log.csv", "--imitate", "heater", "--out", tmp_path / "out"),
        *("--safe", "heater=waiting", "--valid-range", "air=-40:150"),
        *("--on-fault", "price=hold", "--on-fault", "door=shut", "--stuck-after", "air=10min"),
    )
    assert re.search(r"air +-40 to 150, in steps of [\d.]+; stuck after 10 steps\n", result.out)
    assert re.search(r"door +one of open, shut; on fault shut\n", result.out)
    machine = hardwire.load(tmp_path / "out")
    assert run_with_fault(machine, 9, price=None, door=None) == "heating"
    assert [run_with_fault(machine, count) for count in (11, 12)] == ["heating", "waiting"]


@pytest.mark.parametrize(
    ("symbols", "expected"),
    [
        (("on", "OFF"), "OFF"),
        (("HIGH", "LOW"), "LOW"),
        (("heating", "standby"), "standby"),
        (("an", "aus"), "aus"),
        (("True", "False"), "False"),
        (("on", "standby", "off"), "off"),
        (("idle", "run", "stop"), None),
        (("low", "medium", "high"), None),
        (("heat", "cool"), None),
    ],
)
def test_de_energized_symbol_is_inferred_only_if_unambiguous(symbols, expected):
    assert find_de_energized(symbols) == expected


def create_relay_plant(symbols, **options):
    def step(state, action):
        air = state[0] + (4.0 if action[0] == 0 else 0.0) - 0.05 * (state[0] - 20)
        return (air,), -abs(air - 60), False

    outputs = {"mode": symbols}
    return hardwire.Plant(
        lambda: (20.0,),
        lambda state: state,
        step,
        inputs=["air"],
        outputs=outputs,
        horizon=50,
        **options,
    )


def fail_if_started(_):
    pytest.fail("learning started")


LOG_CONTROL_OPTIONS = {"actions": "heater", "minimize": "abs(air - setpoint)", "steps": 3000}


@pytest.mark.usefixtures("interpreted_plants")
@pytest.mark.parametrize(
    ("source", "options"),
    [
        (create_relay_plant(["heat", "cool"]), {}),
        (create_thermostat_log("heat", "cool"), {"imitate": "heater"}),
        (create_thermostat_log("heat", "cool"), LOG_CONTROL_OPTIONS),
    ],
    ids=["plant", "imitate", "actions"],
)
def test_output_without_safe_symbol_is_rejected_before_training(source, options):
    with pytest.raises(InputError, match=r"has no safe value.* Set `safe={'\w+': SYMBOL}`"):
        hardwire.learn(source, callback=fail_if_started, **options)


def create_filling_plant(symbols):
    """Return a plant whose second action ends the episode, like a recognizer's accept action."""

    def step(state, action):
        has_stopped = action[0] == 1
        return (state[0] + 1,), (1.0 if state[0] == 3 else -1.0) * has_stopped, has_stopped

    outputs = {"valve": symbols}
    return hardwire.Plant(
        lambda: (0,), lambda state: state, step, inputs=["level"], outputs=outputs, horizon=8
    )


def test_actuator_with_terminating_action_is_not_classified_as_recognizer():
    with pytest.raises(InputError, match="has no safe value"):
        hardwire.learn(create_filling_plant(["fill", "done"]), callback=fail_if_started)
    plant = create_filling_plant(["fill", "off"])
    run = hardwire.learn(plant, method="sequence", steps=5000).machine.start()
    assert [run.step(level) for level in (0, -127, -127, -127)][::3] == ["fill", "off"]


@pytest.mark.parametrize(
    ("plant", "safe", "expected"),
    [
        (create_relay_plant(["on", "off"]), None, "off"),
        (create_relay_plant(["heat", "cool"], safe={"mode": "cool"}), None, "cool"),
        (create_relay_plant(["heat", "cool"], safe={"mode": "cool"}), {"mode": "HEAT"}, "heat"),
        (dataclasses.replace(oven, safe={"heater": 0.25}), None, 0.25),
        (oven, ["heater=1"], 1.0),
    ],
)
def test_safe_value_comes_from_option_then_plant_then_symbol_name(plant, safe, expected):
    assert hardwire.learn(plant, safe=safe, steps=5000).machine.start().step(None) == expected


@pytest.mark.parametrize(
    "options", [{"imitate": "heater"}, LOG_CONTROL_OPTIONS], ids=["imitate", "actions"]
)
@pytest.mark.parametrize(
    ("on", "off", "safe", "expected"),
    [(80.5, 60.5, None, 0), (2, 1, None, 0), (21, 18, 5, 5), ("heat", "cool", "off", "off")],
)
def test_safe_value_may_be_absent_from_the_log(on, off, safe, expected, options):
    log = create_thermostat_log(on, off).head(400).drop("price", "door")
    machine = hardwire.learn(log, safe=safe, **options).machine
    assert machine.start().step(None) == expected
    outputs = set(map(machine.start().step, log.iter_rows(named=True)))
    if safe == "off":
        assert outputs <= {on, off}
    else:
        assert off <= min(outputs) <= max(outputs) <= on


def test_safe_value_of_unnamed_gymnasium_action_defaults_to_its_first_value():
    env = ScriptedEnv(gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(3, start=-1), reward=float)
    assert hardwire.learn(env, steps=500).machine.start().step(None) == -1
    assert hardwire.learn(env, steps=500, safe=0).machine.start().step(None) == 0


@pytest.mark.parametrize("on_fault", ["safe", "hold"])
def test_rule_that_forces_unsafe_value_is_inactive_during_sensor_fault(on_fault):
    advice = ["when air < 5, always heater = 1"]
    machine = hardwire.learn(oven, advice=advice, on_fault={"air": on_fault}, steps=5000).machine
    assert machine.start().step((4, 60)) == 1
    run = machine.start()
    assert [run.step((air, 60)) for air in (None, -127, None)] == [0, 0, 0]


def test_warm_start_with_new_safe_value_removes_guard_that_forced_the_old_value():
    advice = ["when air < 5, always heater = 1"]
    initial = hardwire.learn(oven, advice=advice, safe=1, steps=5000).machine
    tuned = hardwire.learn(oven, advice=advice, safe=0, start=initial, steps=5000).machine
    assert [machine.start().step((None, 60)) for machine in (initial, tuned)] == [1, 0]
    assert tuned.start().step((4, 60)) == 1


def test_guard_holds_after_its_input_is_requantized():
    initial = hardwire.learn(
        oven, advice=["when air > 90.05, always heater = 0"], steps=5000
    ).machine
    tuned = hardwire.learn(
        oven, start=initial, valid_range={"air": (-1000, 3000)}, steps=5000
    ).machine
    assert hardwire.prove(tuned, "air > 90.05 and heater > 0").holds


def test_pid_from_log_is_safe_at_zero_outside_the_logged_range():
    options = {"actions": "heater", "minimize": "abs(temperature - 50)", "shape": "pid"}
    machine = hardwire.learn("examples/heater.csv", steps=20_000, **options).machine
    assert machine.start().step(None) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"safe": {"heatr": 0}}, 'no output "heatr". Did you mean "heater"'),
        ({"safe": {"heater": 2}}, '"heater" takes a number from 0 to 1, not "2"'),
        ({"valid_range": ["air=150:-40"]}, "LOW below HIGH"),
        ({"valid_range": {"air": 5}}, "needs finite LOW:HIGH"),
        ({"valid_range": {"heater": (0, 1)}}, 'no measurement "heater"'),
        ({"on_fault": {"air": "last"}}, 'takes safe, hold or a number, not "last"'),
        ({"on_fault": {"air": 200}, "valid_range": {"air": (0, 99)}}, "from 0 to 99"),
        ({"stuck_after": "10min"}, "takes NAME=TIME"),
        ({"stuck_after": {"air": 0}}, "at least one step"),
    ],
)
def test_invalid_fault_option_error_states_the_cause(options, message):
    with pytest.raises(InputError, match=message):
        hardwire.learn(oven, **options)


def test_pomdp_input_has_no_fault_policy():
    with pytest.raises(InputError, match="`on_fault` does not apply to a POMDP"):
        hardwire.learn("examples/pump.pomdp", on_fault="hold")
    machine = hardwire.learn("examples/pump.pomdp", states=2).machine
    assert machine.inputs[0].on_fault == "unobserved"


@pytest.fixture(scope="module")
def recognizer():
    options = {"label": "class", "costs": "examples/boards-costs.csv", "error_cost": 50}
    return hardwire.learn("examples/boards.csv", **options).machine


@pytest.mark.parametrize("reading", [None, "", -127, 1e6])
def test_recognizer_refers_case_with_invalid_reading_of_required_test(recognizer, reading):
    good_board = {"current": 50, "clock": 8.0, "ripple": 5, "line": "north"}
    assert recognizer.recognize(good_board.get) == "good"
    assert recognizer.recognize((good_board | {"current": reading}).get) == "refer"


def test_feature_with_missing_training_values_is_optional():
    cases = pl.DataFrame({"x": [None, 1.0, 2.0, 8.0] * 50, "class": ["a", "a", "a", "b"] * 50})
    machine = hardwire.learn(cases, label="class", error_cost=9).machine
    assert machine.recognize(lambda _: None) == "a"


def test_out_of_range_training_case_does_not_make_feature_optional():
    cases = pl.DataFrame({"x": [-127.0, *[2.0, 8.0] * 100], "class": ["b", *["a", "b"] * 100]})
    result = hardwire.learn(cases, label="class", error_cost=9, valid_range={"x": (0, 10)})
    labels = [result.machine.recognize({"x": x}.get) for x in (8, None, -127)]
    assert labels == ["b", "refer", "refer"]
    assert result.steps == 200


def test_classifier_raises_instead_of_referring():
    classifier = hardwire.Classifier(error_cost=9).fit([[0.0], [1.0]] * 20, [0, 1] * 20)
    assert classifier.predict([[-1e9], [1e9]]).tolist() == [0, 1]
    with pytest.raises(InputError, match='row 1: "x0" is missing'):
        classifier.predict([[0.0], [np.nan]])
