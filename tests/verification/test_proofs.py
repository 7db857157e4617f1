"""Safety properties, checked on small machines and against an exhaustive search."""

import copy
import itertools

import pytest

import hardwire
from hardwire.machine import (
    Assign,
    Cuts,
    Guard,
    Input,
    Linear,
    Output,
    Scaled,
    Signal,
    State,
    Symbols,
    Term,
)
from tests.advice.test_advice import build_guarded_machine
from tests.support.cli import run_command
from tests.support.controllers import generate_graph
from tests.support.parts import (
    make_element,
    make_last_term,
    make_law_machine,
    make_link,
    make_machine,
)


def test_always_rule_is_proved_and_a_stronger_property_is_refuted():
    machine = build_guarded_machine("when air > 90, always heater = 0")
    assert hardwire.prove(machine, "(air > 90 or missing(air)) and heater > 0").holds
    (row,) = hardwire.prove(machine, "air > 89.99 and heater > 0").inputs
    assert 89.99 < row["air"] < 90


def test_refuted_property_prints_a_shortest_counterexample_that_run_replays(tmp_path):
    count = Signal("count", make_element(make_last_term("count"), x=1, low=0), 0)
    make_law_machine(make_element(count=1), signals=[count]).save(tmp_path / "m.json")
    result = run_command("check", tmp_path / "m.json", "--never", "y > 650 and missing(x)")
    assert (result.status, result.err) == (1, "violated in step 7, by these inputs:\n")
    (tmp_path / "in.csv").write_text(result.out)
    outputs = run_command("run", tmp_path / "m.json", tmp_path / "in.csv").out.split()[1:]
    assert len(outputs) == 7
    assert float(outputs[-1]) > 650


def test_model_checker_considers_missing_readings():
    machine = make_law_machine(5, guards=[Guard([make_element(x=1)], [Assign("y", 0)])])
    assert hardwire.prove(machine, "x >= 0 and y > 0").holds
    assert hardwire.prove(machine, "x is missing and y > 0").inputs[-1] == {"x": None}


def test_property_that_needs_an_inductive_invariant_is_proved():
    # The invariant is b = 2a, which k-induction from an arbitrary memory cannot derive.
    a = Signal("a", make_element(make_last_term("a"), bias=1, low=0, high=400), 0)
    b = Signal("b", make_element(make_last_term("b"), bias=2, low=0, high=800), 0)
    assert hardwire.prove(
        make_law_machine(make_element(b=1, a=-2), signals=[a, b]), "y > 300"
    ).holds


def test_property_of_a_product_is_proved_and_refuted():
    inputs = [Input(name, Linear(0, 0, 2, 20)) for name in "ab"]
    machine = make_law_machine(make_element(Term(1, "a", times="b")), inputs=inputs)
    assert hardwire.prove(machine, "a < 5 and y > 80").holds
    assert hardwire.prove(machine, "y > 76 and y < 78 and a < 9").inputs == ({"a": 7, "b": 11},)


def test_deep_counterexample_times_out_as_undecided(tmp_path):
    clock = Signal("clock", make_element(make_last_term("clock"), bias=1, low=0, high=30000), 0)
    make_law_machine(make_element(clock=1, high=30000), signals=[clock]).save(tmp_path / "m.json")
    result = run_command("check", tmp_path / "m.json", "--never", "y > 29000", "--seconds", 0.5)
    assert result.status == 1
    assert result.out.startswith("not decided in the time allowed")


def test_property_is_evaluated_in_user_units():
    outputs = [Output("y", Scaled(0.1, 0, 0.75))]
    linear_machine = make_law_machine(
        make_element(x=1, low=0, high=9), outputs=outputs, inputs=[Input("x", Linear(1, 4, 0, 9))]
    )
    assert hardwire.prove(linear_machine, "y > 0.75 or y < 0").holds
    assert hardwire.prove(linear_machine, "y > 0.25 and x < 3.5").holds
    assert hardwire.prove(linear_machine, "y > 0.25 and x <= 3.5").inputs == ({"x": 3.5},)
    assert hardwire.prove(linear_machine, "x - y > 1000").holds is False
    cuts_machine = make_law_machine(make_element(x=1), inputs=[Input("x", Cuts((1.5, 4.0)))])
    assert hardwire.prove(cuts_machine, "y > 1 and x < 4").holds
    assert 1.5 <= hardwire.prove(cuts_machine, "y > 0 and x < 1.6").inputs[0]["x"] < 1.6


def test_threshold_is_rounded_to_float32_before_comparison():
    machine = make_law_machine(make_element(x=1), outputs=[Output("y", Scaled(0.25, 0, 0.7))])
    assert hardwire.prove(machine, "y >= 0.7").holds is False
    assert hardwire.prove(machine, "y > 0.7").holds
    assert hardwire.prove(machine, "x = 0.1").holds is False


@pytest.mark.parametrize("option", ["--adaptive", "--exports=."])
def test_never_rejects_export_options(option, tmp_path):
    make_law_machine(1).save(tmp_path / "m.json")
    result = run_command("check", tmp_path / "m.json", "--never", "y > 3", option)
    assert (result.status, result.out) == (2, "")
    assert "current weights" in result.err


@pytest.mark.parametrize("seed", range(3))
def test_counterexample_length_matches_breadth_first_search(seed):
    machine = generate_graph(seed, 7, 3)
    rows = list(
        itertools.product(*(range(-1, input_spec.coder.count) for input_spec in machine.inputs))
    )
    frontier = [machine.start()]
    depths = {}
    for depth in range(1, 9):
        runs = [copy.deepcopy(run) for run in frontier for _ in rows]
        for run, row in zip(runs, itertools.cycle(rows)):
            run.step(row)
            depths.setdefault(run.state, depth)
        frontier = list({run.state: run for run in runs}.values())
    for state in machine.states:
        proof = hardwire.prove(machine, f"state is {state.name}")
        assert (None if proof.holds else len(proof.inputs)) == depths.get(state.name)


def test_counterexample_with_missing_symbols_replays(tmp_path):
    states = [State("on", [make_link(make_element(x=-1, bias=-1), y=0, to="off"), make_link(y=0)])]
    states.append(State("off", [make_link(y=1, to="off")]))
    make_machine(states=states, inputs=[Input("x", Symbols(("=a", "b")))]).save(tmp_path / "m.json")
    (tmp_path / "in.csv").write_text(
        run_command("check", tmp_path / "m.json", "--never", "y > 0").out
    )
    assert run_command("run", tmp_path / "m.json", tmp_path / "in.csv").out.split()[-1] == "1.0,off"


def test_misspelled_name_in_a_property_is_reported_with_its_column(tmp_path):
    build_guarded_machine("when air > 90, always heater = 0").save(tmp_path / "m.json")
    result = run_command("check", tmp_path / "m.json", "--never", "air > 90 and heatr > 0")
    assert result.status == 2
    assert result.err == '--never, column 14: nothing is named "heatr". Did you mean "heater"?\n'


def test_delay_line_and_modulus_are_part_of_the_model():
    angle = Signal("angle", make_element(x=1), reset=0, modulus=30)
    machine = make_law_machine(make_element(Term(1, "angle", 3)), signals=[angle])
    assert hardwire.prove(machine, "y > 14 or y < -15").holds
    first_row, *other_rows = hardwire.prove(machine, "y >= 14").inputs
    assert (first_row["x"] % 30, len(other_rows)) == (14, 3)


@pytest.mark.parametrize(
    "coder", [Linear(0, 0, -(10**8), 2**28), Linear(0, 0, 0, 2**27 - 1, 2**27)]
)
def test_property_of_a_wide_input_resolves_single_counts(coder):
    inputs = [Input("x", coder, on_fault="safe")]
    machine = make_law_machine(make_element(x=1, bias=-(10**8)), inputs=inputs)
    assert hardwire.prove(machine, "x >= 100000001 and x < 100000002 and y != 1").holds
    assert hardwire.prove(machine, "x = 100000001 and y = 1").inputs == ({"x": 100_000_001},)
    assert hardwire.prove(machine, "x = -32768").inputs == ({"x": -32768},)
