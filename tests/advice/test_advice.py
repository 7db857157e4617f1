"""The grammar of advice, the guards of hard rules, and initialization from soft rules."""

import math
import operator
from fractions import Fraction

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hardwire
from benchmarks.threshold.common import create_trainer
from examples import third_order
from hardwire import InputError
from hardwire.advice.advisor import AdviceSet
from hardwire.advice.lint import describe_one_sided_rules
from hardwire.config.options import parse_options
from hardwire.machine import Assign, Link, State, Symbols
from hardwire.ports.port import Port
from hardwire.sources.loader import open_simulator
from hardwire.sources.plant.interpreted import InterpretedPlant
from tests.support.cli import run_command
from tests.support.worlds import ScriptedEnv, make_cart

pytestmark = pytest.mark.usefixtures("short_scores")

OBSERVATIONS = np.array([[15.0, 40, 0], [60, 80, 2]])


def make_tank(is_allowed=lambda state, action: True):
    def step(state, action):
        if not is_allowed(state, action):
            raise ValueError("overheated")
        return (state[0] + 8 * action[0] - 3, state[1], state[2]), state[0], False

    return hardwire.Plant(
        lambda: (np.random.uniform(15, 95), 50.0, np.random.randint(3)),
        lambda state: state,
        step,
        inputs={"air": None, "set point": (40, 80), "door": ["shut", "ajar", "open"]},
        outputs={"heater": (0, 1), "fan": ["off", "on"]},
        horizon=30,
    )


TANK = make_tank()
LIMIT_RULE = "when air > 90, always heater = 0"


def build_guarded_machine(*lines):
    """Return a machine that always turns on the heater and the fan, with guards from `lines`."""
    simulator = InterpretedPlant(TANK, "tank", None)
    simulator.advice = AdviceSet(lines, simulator.inputs, simulator.outputs)
    link = Link(do=(Assign("heater", 4096), Assign("fan", 1)), to="run")
    return simulator.build_machine(simulator.fit_inputs(OBSERVATIONS), [State("run", (link,))])


def get_heater_output(machine, *readings):
    """Run `machine` on `readings`, and return the heater output of the last step."""
    run = machine.start()
    return [run.step(reading)[0] for reading in readings][-1]


RELATIONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


@given(
    st.sampled_from(list(RELATIONS)),
    st.decimals(-3000, 3000, places=3),
    st.sampled_from(["0", "1", "-0.37", "2.5"]),
    st.lists(st.tuples(st.floats(-1e5, 1e5), st.floats(-1e-9, 1e-9)), min_size=8, max_size=8),
)
def test_always_rule_holds_for_every_real_value_that_satisfies_its_condition(
    relation, limit, weight, samples
):
    machine = build_guarded_machine(
        f'when air + {weight} * "set point" {relation} {limit}, always heater = 0'
    )
    for reading, offset in samples:
        for setpoint in (50.0, 40.0, reading / 7):
            threshold = float(limit) - float(weight) * setpoint
            neighbors = np.nextafter(threshold, [-math.inf, math.inf])
            for air in (reading, threshold, threshold + offset, *neighbors):
                total = Fraction(air) + Fraction(weight) * Fraction(setpoint)
                if RELATIONS[relation](total, Fraction(limit)):
                    assert get_heater_output(machine, [air, setpoint, "shut"]) == 0


def test_always_rule_is_inactive_outside_its_condition():
    threshold = build_guarded_machine("when air > 900, always heater = 0")
    outputs = [get_heater_output(threshold, [air, 50, "shut"]) for air in (20, 899, 900.01)]
    assert outputs == [1, 1, 0]
    difference = build_guarded_machine('when air - "set point" > 5, always heater = 0')
    outputs = [get_heater_output(difference, [air, 40, "shut"]) for air in (20, 44.9, 45.01)]
    assert outputs == [1, 1, 0]
    band = build_guarded_machine("when abs(air - 50) >= 10 and door is not shut, always heater = 0")
    assert [get_heater_output(band, [air, 40, "ajar"]) for air in (39, 41, 59, 61)] == [0, 1, 1, 0]
    assert get_heater_output(band, [61, 40, "shut"]) == 1


def test_rule_that_forces_the_safe_value_fires_from_the_first_faulty_reading():
    machine = build_guarded_machine("when air > 90 and door is open, always heater = 0")
    valid = [20, 50, "open"]
    assert get_heater_output(machine, valid) == 1
    assert get_heater_output(machine, valid, [None, 50, "open"]) == 0
    assert get_heater_output(machine, valid, [-127, 50, "open"]) == 0
    assert get_heater_output(machine, [95, 50, "shut"], [95, 50, None]) == 0
    assert get_heater_output(machine, valid, [None, 50, "shut"]) == 1


@pytest.mark.parametrize("fault", [None, -127, math.inf])
def test_rule_that_forces_another_value_is_inactive_while_its_input_is_faulty(fault):
    machine = build_guarded_machine("when air < 5, always heater = 0.5")
    cold = [0, 50, "shut"]
    faulty = [fault, 50, "shut"]
    outputs = [get_heater_output(machine, cold, *[faulty] * count) for count in range(5)]
    assert outputs == [0.5, 1, 1, 0, 0]
    # The rule still acts on a valid reading after another input has timed out.
    assert get_heater_output(machine, *[[0, None, "shut"]] * 5) == 0.5


def test_rule_on_one_missing_input_is_inactive_while_another_operand_is_faulty():
    machine = build_guarded_machine("when missing(door) and air < 5, always heater = 0.5")
    assert get_heater_output(machine, *[[0, 50, None]] * 4) == 0.5
    assert get_heater_output(machine, *[[None, 50, None]] * 4) == 0


def test_safe_value_takes_priority_on_a_fault_unless_a_rule_tests_for_missing():
    rules = ["when air < 5, always heater = 1", "when air > 90, always heater = 0"]
    cold = [0, 50, "shut"]
    missing_air = [None, 50, "shut"]
    for order in (rules, rules[::-1]):
        assert get_heater_output(build_guarded_machine(*order), cold, missing_air) == 0
    machine = build_guarded_machine("when missing(air), always heater = 0.25", *rules)
    assert get_heater_output(machine, cold, missing_air) == 0.25
    machine = build_guarded_machine("when air is missing, heater = 0.25 is sensible")
    assert get_heater_output(machine, cold, missing_air) == 0.25


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "competition"},
        {"method": "example", "teacher": lambda observation: (1.0, "on")},
    ],
    ids=lambda options: options.get("method", "default"),
)
def test_always_rule_is_enforced_during_training(options):
    plant = make_tank(lambda state, action: state[0] <= 50 or action[0] == 0)
    advice = ["when air > 50, always heater = 0"]
    assert hardwire.learn(plant, advice=advice, steps=20_000, **options).machine.guards
    with pytest.raises(InputError, match="overheated"):
        hardwire.learn(plant, steps=20_000, **options)


@pytest.mark.parametrize("method", [None, "sequence"])
def test_always_rule_is_enforced_for_the_discrete_learners(method):
    env = ScriptedEnv(gym.spaces.Discrete(1, start=3), gym.spaces.Discrete(3), reward=float)
    result = hardwire.learn(
        env, advice=["when obs >= 3, always action = 1"], method=method, steps=2000
    )
    assert set(map(int, env.actions)) == {1}
    assert result.score == 5


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# Safety\r\n\r\n  WHEN Air > 90, ALWAYS Heater = 0.\r\n",
        "when 90 < air always heater == 0.0  # the fuse",
        "when not (air ≤ 9e1), always “heater” = 0;",
        'when air > 90, always heater = 0. # it\'s "hot"',
        "when\tair - 90 is positive,\talways heater=0",
    ],
)
def test_spelling_variants_of_a_rule_give_the_same_guards(text, tmp_path):
    (tmp_path / "a.txt").write_bytes(text.encode())
    simulator = open_simulator(TANK, parse_options(advice=tmp_path / "a.txt"))
    guards = simulator.advice.build_guards(
        simulator.fit_inputs(OBSERVATIONS), build_guarded_machine(LIMIT_RULE).outputs, 8
    )
    assert guards == build_guarded_machine(LIMIT_RULE).guards


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "when aire > 9, always heater = 0",
            'column 6: nothing is named "aire". Did you mean "air',
        ),
        ("when air > 9, always heatr = 0", 'column 22: no output is named "heatr". Did you mean'),
        ("when door is opne, always fan = on", 'column 14: "door" has no value "opne". Did you'),
        ("when air > 9, fan = on is sensibel", 'column 27: .* Did you mean "sensible"'),
        ("whn air > 9, always fan = on", 'column 1: expected "when", not "whn". Did you mean'),
        ("when air >, always fan = on", 'column 11: expected a name or a number, not ","'),
        ("when air > 9, fan = on", "column 23: it ends too soon"),
        ("when air > 9, always heater = 2", 'column 31: "heater" takes a number from 0 to 1'),
        ("when air is high, always fan = on", 'column 13: "high" is too vague'),
        ("when air is postive, always fan = on", 'column 13: .* Did you mean "positive"'),
        ("when air * air > 9, always fan = on", "column 6: a condition must be linear"),
        ("when air > 9,5, always fan = on", "column 14: a number cannot contain a comma"),
        ("when air > 9, always heater = 0,5", "column 33: a number cannot contain a comma"),
        ("when air, always fan = on", "column 6: this is not a condition"),
        ("when air > 9 and air < 3, always fan = on", "column 34: .* can never hold"),
        ("when air > 80, always heater = 1", "column 23: this conflicts with line 1"),
        ('when air > "set point", always heater = 1', "column 32: this conflicts with line 1"),
        ("when " + "-" * 500 + "air > 0, always fan = on", r"column \d+: nested deeper"),
    ],
)
def test_invalid_rule_error_has_line_column_and_remedy(line, message):
    with pytest.raises(InputError, match=f"advice, line 2, {message}"):
        build_guarded_machine("when air > 90, always heater = 0", line)


LEFT_RULE = "when error is positive, push = left is sensible"
RIGHT_RULE = "when error is negative, push = right is sensible"


@pytest.mark.parametrize(
    ("condition", "dual"),
    [
        ("abs(air) > 0.2", "not (air > 0.2 or air < -0.2)"),
        ("20 < air <= 25 and door is open", "not (air > 20 and air <= 25 and (door is open))"),
        ('"2nd" > 3 and "is" is high', '"2nd" < 3 and "is" is low'),
    ],
)
def test_dual_rule_is_valid_advice_and_does_not_contradict_the_original(condition, dual):
    inputs = (
        Port("air"),
        Port("2nd"),
        Port("is"),
        Port("door", discrete_values=Symbols(("shut", "open"))),
    )
    outputs = [Port("heater", 0, 1)]
    advice = AdviceSet([f"when {condition}, heater = 1 is sensible"], inputs, outputs)
    (warning,) = describe_one_sided_rules(advice.soft_rules, [], outputs, advice.names, ["air"])
    dual_rule = warning.splitlines()[-1].strip()
    assert dual_rule == f"when {dual}, heater = 0 is sensible"
    assert AdviceSet([dual_rule], inputs, outputs).soft_rules


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("when air > 90, alwyas heater = 0", 'column 16: .* "alwyas". Did you mean "always"'),
        ("when 2 * abs(air) > 3, always heater = 0", "column 10: abs must stand alone"),
    ],
)
def test_error_column_points_to_the_cause(line, message):
    with pytest.raises(InputError, match=message):
        build_guarded_machine(line)


def test_one_sided_advice_produces_a_warning_with_its_dual(tmp_path):
    (tmp_path / "a.txt").write_text(LEFT_RULE)
    arguments = "learn", "examples/third_order.py", "--advice", tmp_path / "a.txt", "--steps", 9000
    assert RIGHT_RULE in run_command(*arguments, "--out", tmp_path / "one").err
    (tmp_path / "a.txt").write_text(f"{LEFT_RULE}\n{RIGHT_RULE}")
    assert "one-sided" not in run_command(*arguments, "--out", tmp_path / "two").err


@pytest.mark.parametrize(
    "lines",
    [
        [LEFT_RULE, RIGHT_RULE],
        [
            "when error is high, push = right is not sensible",
            RIGHT_RULE.replace("is s", "is very s"),
        ],
    ],
)
def test_adaptive_element_follows_advice_before_training(lines):
    trainer = create_trainer(
        open_simulator(third_order.plant, parse_options(advice=lines)), 0, "competition"
    )
    run = trainer.feedback.build_machines()[0].start()
    assert [run.step([error, 0.1, -0.1]) for error in (0.7, -0.7)] == ["left", "right"]


def test_population_starts_from_advice_and_training_overrides_it():
    def learn(**options):
        return hardwire.learn(make_cart(), method="population", **options)

    def make_advice(sign):
        return [
            f"when position + speed > 0, force = {-sign} is very sensible",
            f"when position + speed < 0, force = {sign} is very sensible",
        ]

    def compute_median_early_score(sign):
        results = (learn(advice=make_advice(sign), steps=3000, seed=seed) for seed in range(5))
        return np.median([result.score for result in results])

    assert compute_median_early_score(1) > compute_median_early_score(-1) / 2
    assert learn(advice=make_advice(-1), target=-4.5, steps=2_000_000).reached
