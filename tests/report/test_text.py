"""The text form of a machine, checked by evaluating the printed rules."""

import math
import random
import re
import subprocess
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hardwire.machine import (
    MISSING,
    Among,
    Assign,
    Cuts,
    Element,
    Guard,
    Input,
    Integers,
    Largest,
    Linear,
    Link,
    Machine,
    Missing,
    Output,
    Scaled,
    Signal,
    State,
    Symbols,
    Term,
)
from hardwire.report import text
from hardwire.report.text import describe
from tests.support.machines import generate_any_machine


def make_link(value, *when, to="s", name="y"):
    return Link(when=when, do=(Assign(name, value),), to=to)


def make_single_state_machine(inputs, decoder, *links, signals=()):
    outputs = (Output("y", decoder),)
    states = (State("s", links),)
    return Machine(inputs=inputs, outputs=outputs, signals=signals, states=states)


def make_oven():
    def make_error_terms(weight):
        return Term(weight, "setpoint"), Term(-weight, "air")

    leaky_integrator = Element(
        (Term(2047, "drift", last=True), *make_error_terms(512)), 0, 11, -2000, 2000
    )
    law = Element((*make_error_terms(159), Term(41, "drift")), 4, 3, 0, 1024)
    heat, coast = ({"name": "heater", "to": to} for to in ("heat", "coast"))
    return Machine(
        period=0.5,
        inputs=tuple(
            Input(name, Linear(4, 800, -800, 800), "°C", "safe") for name in ("air", "setpoint")
        ),
        outputs=(Output("heater", Scaled(1 / 1024, 0.0, 1.0)),),
        signals=(Signal("drift", leaky_integrator, reset=0, carry=True, scale=0.25),),
        states=(
            State(
                "heat",
                (make_link(0, Element(make_error_terms(-2), -48), **coast), make_link(law, **heat)),
            ),
            State(
                "coast",
                (make_link(512, Element(make_error_terms(1)), **heat), make_link(0, **coast)),
            ),
        ),
        guards=(Guard((Element((Term(1, "air"),), -720),), (Assign("heater", 0),)),),
    )


EXPECTED_OVEN_TEXT = """\
period 0.5 s
inputs
  air       0 to 100 °C, in steps of 0.0625
  setpoint  0 to 100 °C, in steps of 0.0625
outputs
  heater  0 to 1; safe 0

signals
  drift = clip(0.9995 last drift + (setpoint - air), -500, 500); starts from 0

state heat (initial)
  when air - setpoint >= 1.5    heater = 0                                                 -> coast
  otherwise                     heater = clip(0.31055 (setpoint - air) + 0.02002 drift,    -> heat
                                    0, 1)

state coast
  when setpoint - air >= 0    heater = 0.5    -> heat
  otherwise                   heater = 0      -> coast

guards, after every link
  when air >= 95    heater = 0

A reading that is missing or outside its range is a fault. After 3 in a row, outputs go safe.
"""


def test_oven_description_matches_the_hand_calculation():
    assert describe(make_oven()) == EXPECTED_OVEN_TEXT


def convert_to_python(formula):
    formula = re.sub(r"last (\w)", r"last_\1", formula).replace("[", "(").replace("]", ")")
    return re.sub(r"(\d) (?!and |or )([a-z(])", r"\1 * \2", formula)


def interpret_rules(description, rows):
    """Yield the output for each of `rows`, by evaluating the rules in `description` in floats."""
    functions = {"clip": lambda x, low, high: min(max(x, low), high), "floor": math.floor}
    signals = []
    states = {}
    variables = {}
    for title, *lines in (section.splitlines() for section in description.split("\n\n")):
        if title == "signals":
            signals = [
                re.match(r"  (\w+) += ([^;]*)(?:; starts from (.*))?", line) for line in lines
            ]
        else:
            pattern = r"  (?:when (.*?)|otherwise|always)  +\w+ = (.*?)(?: +-> (\w+))?$"
            states[title.removeprefix("state ").split()[0].strip(",")] = [
                rule.groups() for line in lines if (rule := re.match(pattern, line))
            ]

    def evaluate_formula(formula):
        return eval(convert_to_python(formula or "True"), functions, variables)

    state = list(states)[1]
    previous_values = {signal[1]: float(signal[3]) for signal in signals if signal[3]}
    for row in rows:
        variables = row | {f"last_{name}": value for name, value in (row | previous_values).items()}
        for signal in signals:
            variables[signal[1]] = evaluate_formula(signal[2])
        action, next_state = next(
            (evaluate_formula(formula), target)
            for condition, formula, target in states[state]
            if evaluate_formula(condition)
        )
        for condition, formula, _ in states.get("guards", []):
            action = evaluate_formula(formula) if evaluate_formula(condition) else action
        state = next_state or state
        previous_values = variables
        yield action


def test_printed_oven_rules_reproduce_the_machine_output(monkeypatch):
    monkeypatch.setattr(text, "LINE_WIDTH", 1000)
    temperatures = [round(16 * (92 + 4 * math.sin(t / 9))) / 16 for t in range(300)]
    rows = [{"air": air, "setpoint": 92.5} for air in temperatures]
    run = make_oven().start()
    actions = [run.step(row) for row in rows]
    assert sum(0 < action < 1 for action in actions) > 30
    assert list(interpret_rules(describe(make_oven()), rows)) == pytest.approx(actions, abs=0.01)


def generate_controller(rng):
    """Return a machine with random input scales and offsets, a signal, a threshold and two laws."""
    inputs = tuple(
        Input(name, Linear(rng.randint(-6, 12), rng.choice([0, 500, -3000, 810600]), -500, 500))
        for name in "abc"
    )

    def generate_terms(names):
        weights = [rng.choice([-100, 100, rng.randint(1, 255)]) for _ in names]
        selected = rng.sample(list(zip(weights, names, strict=True)), rng.randint(1, 3))
        return tuple(
            Term(weight, name, name != "f" and rng.random() < 0.2) for weight, name in selected
        )

    def generate_law(names):
        return Element(generate_terms(names), rng.randint(-9000, 9000), 7, -400, 400)

    decoder = Scaled(10 ** rng.uniform(-4, 3), -1e9, 1e9, rng.choice([0, 400, 50000]))
    signal = Signal("f", generate_law("abc"), scale=10 ** rng.uniform(-3, 3))
    links = (
        make_link(generate_law("abcf"), Element(generate_terms("abcf"), rng.randint(-9000, 9000))),
        make_link(generate_law("abcf")),
    )
    return make_single_state_machine(inputs, decoder, *links, signals=(signal,))


def generate_rows(machine, rng):
    return [
        {
            spec.name: (rng.randint(-500, 500) + spec.coder.zero) * spec.coder.scale
            for spec in machine.inputs
        }
        for _ in range(60)
    ]


@given(st.integers(0, 2**32))
@example(270)
@example(369)
@example(891575)
def test_printed_rules_evaluated_in_floats_agree_with_the_machine(seed):
    rng = random.Random(seed)
    machine = generate_controller(rng)
    rows = generate_rows(machine, rng)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "LINE_WIDTH", 1000)
        interpreted_outputs = interpret_rules(describe(machine), rows)
    run = machine.start()
    scale = machine.outputs[0].decoder.scale
    errors = sorted(
        abs(run.step(row) - output) / scale
        for row, output in zip(rows, interpreted_outputs, strict=True)
    )
    # The error is under 1% of the 800 codes, except in up to two rows at the threshold.
    assert errors[-3] < 8


@pytest.mark.parametrize("seed", range(10))
def test_printed_product_evaluated_in_floats_agrees_with_the_machine(seed, monkeypatch):
    monkeypatch.setattr(text, "LINE_WIDTH", 1000)
    rng = random.Random(seed)
    machine = generate_controller(rng)
    terms = Term(rng.randint(1, 255), "f", times="a"), Term(-77, "b", True, times="c")
    law = Element(terms, rng.randint(-9000, 9000), 16, -400, 400)
    machine = machine.replace(states=(State("s", (make_link(law),)),))
    rows = generate_rows(machine, rng)
    run = machine.start()
    expected = pytest.approx(
        [run.step(row) for row in rows], abs=8 * machine.outputs[0].decoder.scale
    )
    assert list(interpret_rules(describe(machine), rows)) == expected


def generate_threshold_machine(rng):
    """Return a machine with one threshold on a signal and on inputs that span int16."""
    inputs = tuple(
        Input(name, Linear(rng.randint(-6, 12), rng.choice([0, 9000, -810600]), -32000, 32000))
        for name in "abc"
    )

    def generate_terms(names):
        weights = (rng.choice([-1, 1]) * (rng.randint(1, 255) << rng.randint(0, 4)) for _ in names)
        return tuple(map(Term, weights, names))

    law = Element(generate_terms("ab"), rng.randint(-9000, 9000), 12, -32000, 32000)
    signal = Signal("f", law, scale=10 ** rng.uniform(-3, 3))
    condition = Element(generate_terms("cabf"[: rng.randint(1, 4)]), rng.randint(-30000, 30000))
    return make_single_state_machine(
        inputs, Integers(2), make_link(1, condition), make_link(0), signals=(signal,)
    )


@given(st.integers(0, 2**32))
def test_printed_decision_differs_from_the_machine_only_within_one_code_of_its_threshold(seed):
    rng = random.Random(seed)
    machine = generate_threshold_machine(rng)
    signal = machine.signals[0].element
    condition = machine.states[0].links[0].when[0]
    weights = {term.of: term.weight for term in condition.terms}
    rows = []
    margins = []
    for _ in range(40):
        codes = {name: rng.randint(-32000, 32000) >> rng.randint(0, 8) for name in "ab"}
        total = signal.bias + sum(term.weight * codes[term.of] for term in signal.terms)
        codes["f"] = min(max(total >> 12, -32000), 32000)
        partial_sum = condition.bias + sum(
            weight * codes[name] for name, weight in weights.items() if name != "c"
        )
        # Put the sum within a few codes of the threshold, where the range of c allows.
        target = rng.uniform(-3, 3) * max(map(abs, weights.values()))
        codes["c"] = min(max(round((target - partial_sum) / weights["c"]), -32000), 32000)
        rows.append(
            {
                spec.name: (codes[spec.name] + spec.coder.zero) * spec.coder.scale
                for spec in machine.inputs
            }
        )
        margins.append(partial_sum + weights["c"] * codes["c"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "LINE_WIDTH", 1000)
        interpreted_outputs = interpret_rules(describe(machine), rows)
    run = machine.start()
    for row, decision, margin in zip(rows, interpreted_outputs, margins, strict=True):
        assert run.step(row) == decision or abs(margin) <= max(map(abs, weights.values()))


def make_pressure_element(weight, *arguments):
    return Element((Term(weight, "p"),), *arguments)


INPUTS = (
    Input("p", Linear(3, 810600, -80, 80), "Pa"),
    Input("age", Cuts((0.1, 18.0, 65.5))),
    Input("mode", Symbols(("eco", "day", "turbo", "missing"))),
    Input("gear", Integers(5, start=1)),
)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (make_pressure_element(3, -10), "p >= 101325.5"),
        (make_pressure_element(-3, 10), "p < 101325.5"),
        (Element((Term(1, "p"), Term(-1, "p", last=True)), -2), "p - last p >= 0.25"),
        (Missing("p"), "p is missing"),
        (Element((Term(2, "gear", times="p"),), -16), "(gear - 1) * (p - 101325) >= 1"),
        (Element((Term(1, "gear", times="gear"),), -4), "(gear - 1) * (gear - 1) >= 4"),
        (Among("age", (0,)), "age < 0.1"),
        (Among("age", (1, 2)), "0.1 <= age < 65.5"),
        (Among("age", (3, MISSING)), "(age >= 65.5 or age is missing)"),
        (Among("age", (0, 1, 2, 3)), "age is not missing"),
        (Element((Term(1, "age"),), -2), "age >= 18"),
        (Among("mode", (3, MISSING)), 'mode in {"missing", missing}'),
        (Among("mode", (0, 1, 3, MISSING)), "mode is not turbo"),
        (Among("gear", (0,)), "gear is 1"),
        (
            Element((Term(2, "gear"), Term(6, "mode", among=(0,))), -4),
            "gear + 3 [mode is eco] >= 3",
        ),
    ],
)
def test_conditions_are_printed_in_user_units(condition, expected):
    machine = make_single_state_machine(INPUTS, Integers(2), make_link(1, condition), make_link(0))
    assert f"rules\n  when {expected}    y = 1\n" in describe(machine)


@pytest.mark.parametrize(
    ("decoder", "value", "expected"),
    [
        (
            Scaled(0.01, -9, 9),
            make_pressure_element(3, 50, 0, -900, 900),
            "0.24 (p - 101325) + 0.5",
        ),
        (
            Scaled(0.01, -1, 1),
            make_pressure_element(3, 0, 0, -900, 900),
            "clip(0.24 (p - 101325), -1, 1)",
        ),
        (
            Scaled(0.01, -9, 9),
            Element((Term(1, "p", last=True, times="gear"),), 50, 0, -900, 900),
            "0.08 (last p - 101325) * (gear - 1) + 0.5",
        ),
        (Integers(2), make_pressure_element(1, 0, 2, 0, 1), "[p >= 101325.5]"),
        (Integers(9), make_pressure_element(1, 128, 5, 0, 8), "floor(0.25 (p - 101325) + 4.02)"),
        (Symbols(("lo", "hi")), make_pressure_element(1, 1, 0, 0, 1), "(lo, hi)[[p >= 101325]]"),
    ],
)
def test_values_are_printed_in_user_units(decoder, value, expected):
    machine = make_single_state_machine(INPUTS, decoder, make_link(value))
    assert f"  always    y = {expected}\n" in describe(machine)


def test_long_sums_and_argmax_candidates_wrap_without_loss(monkeypatch):
    inputs = tuple(Input(f"sensor_{i}", Linear(4, low=-99, high=99)) for i in range(24))
    long_sums = [
        Element(tuple(Term(offset + i, spec.name) for i, spec in enumerate(inputs)))
        for offset in (1, 7, 9)
    ]
    argmax = Largest((0, 1), tuple(long_sums[1:]))
    machine = make_single_state_machine(
        inputs, Symbols(("left", "right")), make_link(argmax, long_sums[0]), make_link(0)
    )
    wrapped = describe(machine)
    assert max(map(len, wrapped.splitlines())) <= 100
    assert re.search(r"y = largest of\n +left:  0.2188 sensor_0 \+ 0.25 sensor_1 ", wrapped)
    monkeypatch.setattr(text, "LINE_WIDTH", 10_000)
    assert wrapped.split() == describe(machine).split()


def test_control_characters_in_names_are_escaped():
    unprintable = "a\x1b[2J\n\v\x9b\u202e"
    machine = Machine(
        inputs=(Input(unprintable, Linear(0), unit=unprintable),),
        outputs=(Output(unprintable + "y", Symbols((unprintable,))),),
        states=(
            State(
                "s",
                (
                    make_link(0, Missing(unprintable), name=unprintable + "y", to=unprintable),
                    make_link(0, name=unprintable + "y"),
                ),
            ),
            State(unprintable, label=unprintable),
        ),
    )
    description = describe(machine)
    assert description.replace("\n", "").isprintable()
    assert r'when "a\x1b[2J\n\x0b\x9b\u202e" is missing' in description


@given(st.integers(0, 2**32))
def test_every_transition_and_guard_is_printed(seed):
    machine = generate_any_machine(seed)
    rule_lines = re.findall(r"^  (?:when|otherwise|always) ", describe(machine), re.MULTILINE)
    assert len(rule_lines) == len(list(machine.iterate_rules()))


def test_text_module_imports_neither_numpy_nor_numba():
    code = "import sys, hardwire.report.text; sys.exit(len({'numpy', 'numba'} & {*sys.modules}))"
    subprocess.run([sys.executable, "-c", code], check=True)
