"""Fault detection and fault policies, tested against a reference model of docs/machine.md."""

import math
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hardwire import InputError
from hardwire.export import render_files
from hardwire.machine import MISSING, Among, Cuts, Input, Integers, Linear, Missing, Symbols
from hardwire.machine.model import list_operands
from hardwire.ports.port import decode_output
from tests.support.c import compute_c_traces, compute_python_trace, render_headers
from tests.support.machines import (
    convert_to_observation,
    generate_float_rows,
    generate_protected_machine,
)
from tests.support.parts import make_element, make_law_machine, make_link, make_machine
from tests.support.properties import set_examples

NAN = math.nan
SEEDS = st.integers(0, 2**32)
EXTREMES = st.lists(st.floats(width=32) | st.sampled_from([NAN, -127.0, 65535.0]), max_size=12)


def run_identity(readings, **policy):
    """Return the outputs and fault flags of y = x, where x is valid from -100 to 100."""
    run = make_law_machine(
        make_element(x=1), inputs=[Input("x", Linear(0, 0, -100, 100), **policy)]
    ).start()
    steps = [(run.step(reading), run.missing) for reading in readings]
    return [output for output, _ in steps], [int(flag) for _, flag in steps]


@pytest.mark.parametrize("fault", [NAN, None, 101, -100.5, math.inf, -math.inf, 1e300])
def test_safe_policy_holds_last_reading_for_two_steps_and_recovers_immediately(fault):
    readings = [100, -100, fault, fault, fault, fault, 7]
    assert run_identity(readings, on_fault="safe") == (
        [100, -100, -100, -100, 0, 0, 7],
        [0, 0, 1, 1, 1, 1, 0],
    )


def test_hold_policy_keeps_last_reading_and_is_safe_before_first_reading():
    outputs, flags = run_identity([NAN, 7, *[500] * 5], on_fault="hold")
    assert (outputs, flags) == ([0, 7, 7, 7, 7, 7, 7], [1, 0, 1, 1, 1, 1, 1])


def test_substitute_code_applies_from_first_fault():
    assert run_identity([NAN, 7, 500, 8], on_fault=30) == ([30, 7, 30, 8], [1, 0, 1, 0])


def test_reading_is_stuck_after_stuck_after_repeats():
    outputs, flags = run_identity([5, 5, 6, 6, 6, 6, 6, 6, 7], on_fault="safe", stuck_after=3)
    assert (outputs, flags) == ([5, 5, 6, 6, 6, 6, 6, 0, 7], [0, 0, 0, 0, 0, 1, 1, 1, 0])


@pytest.mark.parametrize(
    ("coder", "valid_reading", "faulty_reading"),
    [
        (Symbols(("shut", "open")), "open", "ajar"),
        (Integers(2), True, None),
        (Integers(2), 1, 2),
        (Integers(3, start=4), 5, 4.5),
        (Cuts((10.0,), valid_range=(0, 50)), 50, -127),
    ],
)
def test_safe_policy_applies_to_discrete_input(coder, valid_reading, faulty_reading):
    inputs = [Input("x", coder, on_fault="safe")]
    run = make_machine(make_link(Among("x", (1,)), y=9), make_link(y=1), inputs=inputs).start()
    readings = [valid_reading] + [faulty_reading] * 3
    assert [run.step([reading]) for reading in readings] == [9, 9, 9, 0]
    assert run.faults == ("x",)


def test_unobserved_input_is_not_a_fault():
    inputs = [Input("x", Integers(2), on_fault="unobserved")]
    run = make_machine(make_link(Missing("x"), y=9), make_link(y=1), inputs=inputs).start()
    assert [run.step(None) for _ in range(4)] == [9, 9, 9, 9]
    assert not run.missing


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"coder": Linear(0), "on_fault": "safe"}, "each valid code .* -32766 to 32766"),
        ({"coder": Integers(3), "on_fault": 3}, "substitute code .* 0 to 2, not 3"),
        ({"coder": Integers(3), "stuck_after": 5}, "needs an on_fault policy"),
        ({"coder": Linear(0, 0, 0, 9), "on_fault": "unobserved"}, "is linear"),
    ],
)
def test_inconsistent_fault_policy_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        Input("x", **arguments)


def test_set_test_on_protected_input_rejects_missing_code():
    inputs = [Input("x", Integers(2), on_fault="safe")]
    with pytest.raises(InputError, match='a code of "x"'):
        make_machine(make_link(Among("x", (MISSING,)), y=9), make_link(y=1), inputs=inputs)


def encode_valid_reading(coder, reading):
    """Return the code of `reading`, or None if it is invalid."""
    if not math.isfinite(reading):
        return None
    if isinstance(coder, Cuts):
        low, high = coder.valid_range
        return sum(point <= reading for point in coder.points) if low <= reading <= high else None
    if isinstance(coder, Linear):
        with np.errstate(over="ignore"):
            scaled = float(np.float32(reading) * np.float32(2.0**coder.k))
        code = math.floor(scaled) - coder.zero if math.isfinite(scaled) else math.inf
        return code if coder.low <= code <= coder.high else None
    code = reading - coder.start
    return code if reading.is_integer() and 0 <= code < coder.count else None


def iterate_fault_flags(input_spec, readings):
    """Yield whether each of `readings` is invalid or stuck."""
    codes = []
    for reading in readings:
        if (code := encode_valid_reading(input_spec.coder, reading)) is not None:
            codes.append(code)
        recent_codes = codes[-1 - input_spec.stuck_after :] if input_spec.stuck_after else []
        yield code is None or (
            len(recent_codes) > (input_spec.stuck_after or 0) and len(set(recent_codes)) == 1
        )


def generate_readings(machine, seed, extremes):
    """Return readings inside and outside the valid ranges, with bursts of the `extremes`."""
    rows = generate_float_rows(machine, seed, 100)
    rng = np.random.default_rng(seed)
    for value in extremes:
        start = rng.integers(len(rows))
        rows[start : start + rng.integers(1, 6), rng.integers(rows.shape[1])] = value
    return rows


@given(SEEDS, EXTREMES)
def test_outputs_are_safe_from_third_fault_unless_guard_on_valid_inputs_applies(seed, extremes):
    machine = generate_protected_machine(seed)
    rows = generate_readings(machine, seed, extremes)
    faults = {
        input_spec.name: list(iterate_fault_flags(input_spec, column))
        for input_spec, column in zip(machine.inputs, rows.T.tolist(), strict=True)
    }
    run = machine.start()
    action = np.empty(len(machine.outputs))
    for step, row in enumerate(rows):
        run.step_flat(row, action)
        faulty_names = tuple(name for name, flags in faults.items() if flags[step])
        assert (run.faults, run.missing) == (faulty_names, bool(faulty_names))
        recent_steps = slice(max(step - 2, 0), step + 1)
        if not any(
            input_spec.on_fault == "safe" and all(faults[input_spec.name][recent_steps])
            for input_spec in machine.inputs
        ):
            continue
        guards = [
            guard
            for guard in machine.guards
            if not set(list_operands(guard)).intersection(faulty_names)
        ]
        for output, value in zip(machine.outputs, action, strict=True):
            codes = [output.safe]
            for guard in guards:
                codes += (
                    assignment.value for assignment in guard.do if assignment.name == output.name
                )
            allowed_values = [
                pytest.approx(decode_output(output, code), rel=1e-6) for code in codes
            ]
            assert value in allowed_values


@given(SEEDS, EXTREMES)
def test_python_export_is_bit_exact(seed, extremes):
    machine = generate_protected_machine(seed)
    module = {}
    exec(render_files(machine, "python", "m")["m.py"], module)
    exported_run = module["Machine"]()
    run = machine.start()
    for row in generate_readings(machine, seed, extremes):
        readings = convert_to_observation(machine, row)
        expected = run.step(readings)
        expected = list(expected) if len(machine.outputs) > 1 else [expected]
        assert (exported_run.step_float(readings), exported_run.missing) == (expected, run.missing)


@set_examples(2)
@given(st.lists(SEEDS, min_size=8, max_size=8), EXTREMES)
def test_c_export_is_bit_exact(seeds, extremes):
    machines = list(map(generate_protected_machine, seeds))
    runs = [
        (f"m{i}", machine, generate_readings(machine, seeds[i], extremes))
        for i, machine in enumerate(machines)
    ]
    with tempfile.TemporaryDirectory() as directory:
        traces = compute_c_traces(Path(directory), "".join(render_headers(machines)), runs)
    for (_, machine, rows), trace in zip(runs, traces, strict=True):
        np.testing.assert_array_equal(trace, compute_python_trace(machine, rows))


def test_contradictory_set_test_and_comparison_compile_without_warning(tmp_path):
    # One of this machine's rules requires both `x1 <= 0` and `x1 == 1`.
    machine = generate_protected_machine(5014)
    rows = generate_readings(machine, 0, [])
    (trace,) = compute_c_traces(
        tmp_path, "".join(render_headers([machine])), [("m0", machine, rows)]
    )
    np.testing.assert_array_equal(trace, compute_python_trace(machine, rows))
