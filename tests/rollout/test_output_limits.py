"""The rate and dwell limits of an output."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

import hardwire
from examples.oven import oven
from hardwire.machine import (
    Assign,
    Element,
    Guard,
    Input,
    Linear,
    Link,
    Machine,
    Output,
    Scaled,
    State,
    Symbols,
    Term,
)


def build_passthrough_machine(output_spec, guards=()):
    """Build a machine that assigns its input to `output_spec`."""
    max_code = getattr(output_spec.decoder, "count", 11) - 1
    assignments = (Assign("y", Element((Term(1, "x"),), low=0, high=max_code)),)
    return Machine(
        inputs=(Input("x", Linear(0)),),
        outputs=(output_spec,),
        states=(State("run", (Link(do=assignments, to="run"),)),),
        guards=guards,
    )


def test_guard_overrides_dwell_and_dwell_overrides_rate_limit():
    high_limit_guard = Guard((Element((Term(1, "x"),), -99),), (Assign("y", 0),))
    output_spec = Output("y", Scaled(1, 0, 10), rate=4, dwell=(4, 2))
    run = build_passthrough_machine(output_spec, (high_limit_guard,)).start()
    inputs = [9, 9, 9, 0, 0, 0, 0, 9, 9, 9, 9, 99, 9, 9]
    assert list(map(run.step, inputs)) == [0, 0, 4, 4, 4, 4, 0, 0, 4, 8, 9, 0, 0, 4]


@given(st.lists(st.integers(0, 2), min_size=1), st.integers(0, 5), st.integers(0, 5))
def test_discrete_output_holds_each_symbol_for_its_dwell_time(inputs, on_steps, off_steps):
    symbols = "off", "low", "high"
    output_spec = Output("y", Symbols(symbols), dwell=(on_steps, off_steps))
    run = build_passthrough_machine(output_spec).start()
    outputs = list(map(run.step, inputs + inputs[-1:] * 10))
    holds = [(symbol, len(list(group))) for symbol, group in itertools.groupby(outputs)]
    for symbol, step_count in holds[:-1]:
        assert step_count >= (off_steps if symbol == "off" else on_steps)
    assert outputs[-1] == symbols[inputs[-1]]


def test_limits_with_time_units_are_converted_to_steps():
    machine = hardwire.learn(oven, smooth="6/min", dwell="3:4.5s", steps=50_000).machine
    (heater,) = machine.outputs
    assert heater.dwell == (3, 5)
    assert 0.099 < heater.rate * heater.decoder.scale <= 0.1
