"""Tuning of an existing machine with `start`."""

import hardwire
from examples.oven import oven
from hardwire.machine import Assign, Element, Guard, Signal, State, Term
from tests.support.oven import build_proportional_machine
from tests.support.parts import make_link


def test_warm_start_improves_the_score_and_preserves_the_structure():
    initial_machine = build_proportional_machine(16)
    initial_score = hardwire.evaluate(initial_machine, oven).mean
    result = hardwire.learn(oven, start=initial_machine, steps=500_000)
    setpoint_term, air_term = result.machine.states[0].links[0].do[0].value.terms
    assert result.score > 0.5 * initial_score
    assert (setpoint_term.of, setpoint_term.weight) == ("setpoint", -air_term.weight)

    short_result = hardwire.learn(oven, start=initial_machine, steps=700)
    assert short_result.machine.states == build_proportional_machine(16).states


def build_scheduled_machine():
    """Build a controller whose gain is proportional to the set point, with a guard on a square."""
    error = Element((Term(1, "setpoint"), Term(-1, "air")), low=-500, high=500)
    square = Element((Term(1, "air", times="air"),), shift=15, low=0, high=32767)
    terms = (Term(3, "error", times="setpoint"),)
    guards = [Guard([Element([Term(1, "square")], -30_000)], [Assign("heater", 0)])]
    signals = Signal("error", error), Signal("square", square)
    states = [State("on", [make_link(heater=Element(terms, 0, 16, 0, 1024))])]
    return build_proportional_machine(16).replace(signals=signals, states=states, guards=guards)


def test_warm_start_tunes_a_product_unless_its_sum_has_no_headroom():
    initial_machine = build_scheduled_machine()
    result = hardwire.learn(oven, start=initial_machine, steps=200_000)
    law = result.machine.states[0].links[0].do[0].value
    assert result.machine.signals[1] == initial_machine.signals[1]
    assert law.terms[0].times == "setpoint"
    assert law.terms[0].weight / 2**law.shift > 3 / 2**16
