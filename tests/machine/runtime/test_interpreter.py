"""The step semantics in docs/machine.md. Expected values are derived from that specification."""

import copy
import math
import pickle

import pytest

from hardwire.machine import (
    MISSING,
    Among,
    Assign,
    Guard,
    Input,
    Largest,
    Missing,
    Output,
    Signal,
    State,
    Symbols,
    Term,
)
from tests.support.parts import (
    X,
    Y,
    make_element,
    make_last_term,
    make_law_machine,
    make_link,
    make_machine,
)

COLOR = Input("color", Symbols(("red", "green", "blue")))
Z = Input("z", X.coder)
SAFE_AT_7 = Output("y", Y.decoder, safe=7)
COUNT = Signal("count", make_element(make_last_term("count"), bias=1), reset=0)


def compute_outputs(machine, observations):
    run = machine.start()
    return [run.step(observation) for observation in observations]


def make_guard(*conditions, y):
    return Guard(conditions, (Assign("y", y),))


def test_element_sums_then_shifts_then_clips():
    machine = make_law_machine(make_element(x=3, bias=1, shift=2, low=-5, high=6))
    assert compute_outputs(machine, [0, 1, 2, -1, -2, -3, 9, -9]) == [0, 1, 1, -1, -2, -2, 6, -5]


def test_first_link_with_all_conditions_true_is_taken():
    machine = make_machine(
        make_link(make_element(x=1, bias=-5), make_element(x=-1, bias=9), y=1),
        make_link(make_element(x=1), y=2),
        make_link(y=3),
    )
    assert compute_outputs(machine, [-1, 0, 4, 5, 9, 10]) == [3, 2, 2, 1, 1, 2]


def test_two_states_implement_hysteresis():
    heating = State("on", [make_link(make_element(x=1, bias=-22), y=0, to="off"), make_link(y=1)])
    idle = State("off", [make_link(make_element(x=-1, bias=18), y=1), make_link(y=0, to="off")])
    run = make_machine(states=[heating, idle]).start()
    trace = [(run.step(x), run.state) for x in (20, 22, 20, 18, 20)]
    assert trace == [(1, "on"), (0, "off"), (0, "off"), (1, "on"), (1, "on")]


def test_argmax_ties_go_to_first_element():
    argmax = Largest((10, 20, 30), (make_element(x=1), make_element(bias=2), make_element(x=-1)))
    assert compute_outputs(make_law_machine(argmax), [3, 2, 0, -2, -3]) == [10, 10, 20, 20, 30]


def test_terminal_state_repeats_outputs_of_entering_link():
    start = State(
        "on", [make_link(make_element(x=1, bias=-5), y=make_element(x=2), to="end"), make_link(y=0)]
    )
    run = make_machine(states=[start, State("end", label="big")]).start()
    assert [(run.step(x), run.label) for x in (1, 6, 50, 0)] == [(0, None), *[(12, "big")] * 3]


def test_difference_is_zero_in_first_step_and_after_stall():
    readings = [50, 53, None, None, None, 10, 9]
    machine = make_law_machine(make_element(make_last_term("x", -1), x=1))
    assert compute_outputs(machine, readings) == [0, 3, 0, 0, 0, 0, -1]
    doubled = Signal("doubled", make_element(x=2))
    machine = make_law_machine(
        make_element(make_last_term("doubled", -1), doubled=1), signals=[doubled]
    )
    assert compute_outputs(machine, readings) == [0, 6, 0, 0, 0, 0, -2]


def test_signal_starts_from_reset_value_and_saturates():
    total = Signal("total", make_element(make_last_term("total"), x=1, low=-10, high=10), reset=4)
    machine = make_law_machine(make_element(total=1), signals=[total])
    assert compute_outputs(machine, [1, 9, 9, -3]) == [5, 10, 10, 7]


@pytest.mark.parametrize(
    ("carry", "expected"), [(False, [0] * 8), (True, [0, 0, 0, 1, 1, 1, 1, 2])]
)
def test_low_gain_integrator_accumulates_only_with_carry(carry, expected):
    integrator = Signal(
        "integrator",
        make_element(make_last_term("integrator", 4), x=1, shift=2),
        reset=0,
        carry=carry,
    )
    machine = make_law_machine(make_element(integrator=1), signals=[integrator])
    assert compute_outputs(machine, [1] * 8) == expected


def test_assignment_sets_last_value_of_signal_and_clears_remainder():
    integrator = Signal(
        "integrator",
        make_element(make_last_term("integrator", 4), x=1, shift=2),
        reset=0,
        carry=True,
    )
    machine = make_machine(
        make_link(make_element(x=1, bias=-7), integrator=20, y=make_element(integrator=1)),
        make_link(y=make_element(integrator=1)),
        signals=[integrator],
    )
    # The input 7 leaves a remainder of 3. If it were not cleared, the next output would be 21.
    assert compute_outputs(machine, [7, 1, 3]) == [1, 20, 21]


def test_last_value_of_output_starts_at_safe_code_and_includes_guards():
    machine = make_law_machine(
        make_element(make_last_term("y"), bias=1),
        outputs=[SAFE_AT_7],
        guards=[make_guard(make_element(x=1), y=0)],
    )
    assert compute_outputs(machine, [-1, -1, 0, -1]) == [8, 9, 0, 1]


def test_later_guard_overrides_earlier_guard():
    guards = [make_guard(make_element(x=1), y=1), make_guard(make_element(x=1, bias=-5), y=2)]
    assert compute_outputs(make_law_machine(9, guards=guards), [-1, 0, 5]) == [9, 1, 2]


def test_guard_in_terminal_state_does_not_change_latched_outputs():
    states = [State("on", [make_link(y=5, to="end")]), State("end", label="done")]
    machine = make_machine(states=states, guards=[make_guard(make_element(x=1), y=0)])
    assert compute_outputs(machine, [0, -1, 0]) == [0, 5, 0]


def test_missing_reading_is_held_for_two_steps_and_then_outputs_are_safe():
    run = make_law_machine(make_element(x=1), outputs=[SAFE_AT_7]).start()
    trace = [(run.step(x), run.missing) for x in (None, 30, math.nan, "", None, None, 40)]
    assert [y for y, _ in trace] == [7, 30, 30, 30, 7, 7, 40]
    assert [missing for _, missing in trace] == [True, False, True, True, True, True, False]


def test_stalled_machine_keeps_state_and_signals():
    states = [
        State("on", [make_link(y=make_element(count=1), to="off")]),
        State("off", [make_link(y=make_element(count=-1))]),
    ]
    machine = make_machine(states=states, signals=[COUNT])
    assert compute_outputs(machine, [0, None, None, None, 0]) == [1, -2, 3, 0, -4]


def test_missing_condition_is_true_while_reading_is_held():
    machine = make_machine(make_link(Missing("x"), y=1), make_link(y=2))
    assert compute_outputs(machine, [0, None, 0]) == [2, 1, 2]


@pytest.mark.parametrize(
    ("condition", "should_apply"),
    [
        (make_element(z=1), True),
        (Missing("x"), True),
        (make_element(x=1), False),
        (make_element(count=1), False),
        (make_element(Term(1, "z", times="z")), True),
        (make_element(Term(1, "z", times="x")), False),
        (make_element(Term(1, "z", times="count")), False),
        (make_element(make_last_term("z")), False),
    ],
)
def test_guard_applies_in_stall_only_if_its_operands_are_valid(condition, should_apply):
    machine = make_law_machine(
        9, inputs=[X, Z], signals=[COUNT], guards=[make_guard(condition, y=1)]
    )
    assert compute_outputs(machine, [(5, 5), *[(None, 5)] * 3])[2:] == [1, 1 if should_apply else 0]


def test_missing_symbol_is_a_testable_value_and_not_a_fault():
    machine = make_machine(
        make_link(Among("color", (MISSING, 2)), y=1), make_link(y=2), inputs=[COLOR]
    )
    run = machine.start()
    assert [run.step(symbol) for symbol in (None, "red", "mauve", "blue", None)] == [1, 2, 1, 1, 1]
    assert not run.missing


def test_term_reads_symbol_as_code_or_as_set_membership():
    machine = make_law_machine(
        make_element(Term(10, "color", among=(0, 2)), color=1), inputs=[COLOR]
    )
    assert compute_outputs(machine, ["red", "green", "blue", None]) == [10, 1, 12, -1]


def test_product_term_applies_last_only_to_its_first_operand():
    product = Term(3, "x", last=True, times="z")
    element = make_element(product, Term(100, "color", among=(1,)), z=1)
    machine = make_law_machine(element, inputs=[X, Z, COLOR])
    rows = [(2, 5, "red"), (7, -4, "green"), (0, 10, "red")]
    assert compute_outputs(machine, rows) == [35, 72, 220]


@pytest.mark.parametrize("copy_run", [copy.deepcopy, lambda run: pickle.loads(pickle.dumps(run))])
def test_runs_and_their_copies_share_no_memory(copy_run):
    machine = make_law_machine(make_element(count=1), signals=[COUNT])
    run = machine.start()
    run.step(0)
    clone = copy_run(run)
    assert [clone.step(0), clone.step(0), run.step(0), machine.start().step(0)] == [2, 3, 2, 1]


def test_delay_line_starts_from_reset_value_and_does_not_advance_in_a_stall():
    copy_of_x = Signal("copy", make_element(x=1), reset=7)
    machine = make_law_machine(make_element(Term(1, "copy", 3)), signals=[copy_of_x])
    readings = [1, 2, 3, 4, None, None, None, 5, 6]
    assert compute_outputs(machine, readings) == [7, 7, 7, 1, 2, 3, 0, 4, 4]


@pytest.mark.parametrize(("modulus", "expected"), [(4, [-1, -2, 0, -2, 0]), (5, [0, -2, 0, 0, 0])])
def test_modulus_wraps_after_the_shift_and_before_the_clip(modulus, expected):
    wrapped = Signal("wrapped", make_element(x=1, shift=1, high=0), modulus=modulus)
    machine = make_law_machine(make_element(wrapped=1), signals=[wrapped])
    assert compute_outputs(machine, [-10, -3, 2, 4, 40]) == expected
