"""Tests of the C header against the Python runtime, which is an independent implementation."""

import re

import numpy as np
import pytest

import hardwire
from hardwire.export import OnlineLearningConfig, render_files
from hardwire.machine import Cuts, Input, Linear, Signal
from tests.support.c import (
    C99,
    WARNINGS,
    compute_c_traces,
    compute_python_trace,
    generate_code_rows,
    measure_cortex_m0_bytes,
    render_headers,
    run_tool,
)
from tests.support.controllers import generate_controller, generate_graph
from tests.support.machines import (
    generate_adaptive_machine,
    generate_extended_machine,
    generate_float_rows,
    generate_machine,
)
from tests.support.networks import generate_network
from tests.support.parts import make_element, make_last_term, make_law_machine
from tests.support.servos import generate_servo

MACHINES = [
    *map(generate_machine, range(24)),
    *map(generate_extended_machine, range(6)),
    generate_servo(0, 2, 2, 2, modulus=11_520),
    generate_network(0, (3, 9, 6, 2), density=0.5),
    generate_network(1, (5, 7, 3), max_weight=2000, has_argmax=True),
    generate_controller(3, 2, None, 2, 2, 3),
    generate_graph(0, 6, 40, 2),
]


def test_both_step_functions_match_python_bit_for_bit_with_no_undefined_behavior(tmp_path):
    runs = [
        (f"m{i}", machine, generate_rows(machine, i, 400))
        for i, machine in enumerate(MACHINES)
        for generate_rows in (generate_code_rows, generate_float_rows)
    ]
    traces = compute_c_traces(tmp_path, "".join(render_headers(MACHINES)), runs)
    for (name, machine, rows), trace in zip(runs, traces, strict=True):
        np.testing.assert_array_equal(
            trace, compute_python_trace(machine, rows), f"{name}, {rows.dtype}"
        )


def test_fast_math_does_not_hide_a_missing_reading(tmp_path):
    machine = make_law_machine(make_element(x=1))
    rows = np.array([[7], [np.nan], [np.nan], [np.nan]], np.float32)
    (trace,) = compute_c_traces(
        tmp_path, render_headers([machine])[0], [("m0", machine, rows)], ["-Ofast"]
    )
    assert trace[:, 0].view(np.float32).tolist() == [7, 7, 7, 0]
    assert trace[:, 1].tolist() == [0, 1, 1, 1]


def test_trace_comparison_detects_each_mutation_of_the_header(tmp_path):
    mutations = [
        ("-1 - ((-1 - x) >> bits)", "-(-x >> bits)"),
        ("*grace = 3;", "*grace = 4;"),
        ("whole--;", ""),
        ("code > high ? high : code", "code > high ? high - 1 : code"),
        ("m->started == 0", "m->started == 2"),
        ("& 0xfu", "& 0x7u"),
    ]
    drift = make_element(make_last_term("drift", 15), make_last_term("x", -2), x=3, shift=4)
    output = make_element(drift=1)
    machine = make_law_machine(output, signals=(Signal("drift", drift, 0, True),))
    *headers, unmodified_header = render_headers([machine] * (len(mutations) + 1))
    mutated_source = "".join(
        header.replace(*mutation) for header, mutation in zip(headers, mutations, strict=True)
    )
    rows = generate_float_rows(machine, 0, 400)
    runs = [(f"m{i}", machine, rows) for i in range(len(mutations) + 1)]
    expected_trace = compute_python_trace(machine, rows)
    traces = compute_c_traces(tmp_path, mutated_source + unmodified_header, runs)
    matches = [(trace == expected_trace).all() for trace in traces]
    assert matches == [False] * len(mutations) + [True]


def test_float32_boundary_values_are_formatted_exactly(tmp_path):
    # The shortest decimal form of the float32 7.038531e-26 is incorrect after double rounding.
    boundary_values = np.array(
        [-3.4028235e38, -1e-45, 0, 1e-45, 7.038531e-26, 0.1, 2**24 + 2], np.float32
    )
    machine = make_law_machine(
        make_element(x=1), inputs=[Input("x", Cuts(boundary_values[1:].tolist()))]
    )
    rows = np.stack(
        [boundary_values, np.nextafter(boundary_values, boundary_values[0])], 1
    ).reshape(-1, 1)
    (trace,) = compute_c_traces(tmp_path, render_headers([machine])[0], [("m0", machine, rows)])
    assert trace[:, 0].view(np.float32).tolist() == [0, 0, 1, 0, 2, 1, 3, 2, 4, 3, 5, 4, 6, 5]


@pytest.mark.parametrize(
    "command", [("gcc", "-xc", *C99), ("g++", "-xc++", "-std=c++11", *WARNINGS)], ids=["C", "C++"]
)
def test_unused_headers_in_one_translation_unit_compile_without_warnings(command, tmp_path):
    source = "".join(render_headers(MACHINES)).encode()
    run_tool(
        *command, "-Wshadow", "-Wdouble-promotion", "-c", "-", "-o", tmp_path / "a.o", stdin=source
    )


def test_headers_compile_under_the_default_cpp_standard_of_avr_gcc():
    """avr-g++ 5.4 defaults to C++98, in which stdint.h has no INT16_MIN or UINT32_C."""
    learning = OnlineLearningConfig(0, triplicate=True)
    files = render_files(generate_adaptive_machine(0), "c", "learner", learning)
    source = "".join(render_headers(MACHINES[:8])) + files["learner.h"]
    flags = "-mmcu=atmega328p", "-xc++", "-fsyntax-only", *WARNINGS
    run_tool("avr-g++", *flags, "-", stdin=source.encode())


@pytest.mark.parametrize(("triplicate", "expected_seed"), [(False, 2646716735), (True, 478439830)])
def test_an_adaptive_header_keeps_the_released_crc_seed(triplicate, expected_seed):
    """The expected values are from hardwire 0.1.0. Another seed would reject its saved states."""
    machine = hardwire.load("tests/formats/1-adaptive.json")
    header = render_files(machine, "c", "m", OnlineLearningConfig(3, triplicate))["m.h"]
    assert f"crc = {expected_seed}ul;" in header


def test_a_header_may_be_included_twice_and_in_two_files(tmp_path):
    (tmp_path / "m0.h").write_text(render_headers(MACHINES[:1])[0], encoding="utf-8")
    for file, function in (("a.c", "main"), ("b.c", "other")):
        body = f"int {function}(void) {{ m0_t m; m0_reset(&m); return m0_label(&m) + 1; }}\n"
        (tmp_path / file).write_text('#include "m0.h"\n' * 2 + body)
    run_tool("gcc", *C99, tmp_path / "a.c", tmp_path / "b.c", "-o", tmp_path / "both")
    run_tool(str(tmp_path / "both"))


def test_the_constants_describe_the_machine():
    machines = [generate_graph(0, 4, 3, terminals=2), make_law_machine(1, period=0.25)]
    assertions = (
        "m0_INPUTS == 2 && m0_OUTPUTS == 1 && m0_STATES == 6 && m0_LABELS == 2",
        "m0_IN_a == 0 && m0_IN_b == 1 && m0_OUT_y == 0 && m0_STATE_q5 == 5 && m0_LABEL_q5 == 1",
        "m0_MISSING == -32768 && m0_PERIOD == 0 && m1_PERIOD == 0.25",
    )
    source = "".join(render_headers(machines)) + "".join(
        f'static_assert({assertion}, "");\n' for assertion in assertions
    )
    run_tool("g++", "-xc++", "-fsyntax-only", "-", stdin=source.encode())


def test_a_header_states_the_period_and_each_unit_and_scale():
    (text,) = render_headers(
        [make_law_machine(1, inputs=[Input("x", Linear(4, 320, -50, 900), "°C")], period=0.25)]
    )
    assert "every 0.25 seconds" in text
    assert '"x": (code + 320) * 0.0625 °C, for codes -50 to 900' in text


@pytest.mark.parametrize(
    ("weight", "low", "high", "expected"),
    [
        (3, -300, 300, "(int16_t)(3 * m->in_x.code);"),
        (3, 0, 300, "(int16_t)m0_clip_low(3 * m->in_x.code, 0);"),
        (3, -300, 299, "(int16_t)m0_clip_high(3 * m->in_x.code, 299);"),
        (3, 400, 500, "400;"),
        # 328 * 100 is the first product that a 16-bit int cannot hold.
        (327, -9, 9, "(int16_t)m0_clip(327 * m->in_x.code, -9, 9);"),
        (328, -9, 9, "(int16_t)m0_clip(328 * (int32_t)m->in_x.code, -9, 9);"),
    ],
)
def test_a_sum_is_clipped_and_widened_only_where_its_range_needs_it(weight, low, high, expected):
    (text,) = render_headers([make_law_machine(make_element(x=weight, low=low, high=high))])
    assert f"out[m0_OUT_y] = {expected}" in text


def test_a_dead_signal_uses_no_memory_or_code():
    dead_signal = Signal(
        "dead", make_element(make_last_term("dead", 3), make_last_term("x"), shift=2), 0, True
    )
    output = make_element(x=1)
    (header,) = render_headers([make_law_machine(output, signals=(dead_signal,))])
    (expected_header,) = render_headers([make_law_machine(output)])
    # Only the CRC seed, which depends on the machine's fingerprint, may differ.
    assert re.sub(r"crc = \d+", "", header) == re.sub(r"crc = \d+", "", expected_header)
    source = expected_header + 'static_assert(sizeof(m0_t) == 4, "one sensor");'
    run_tool("g++", "-xc++", "-fsyntax-only", "-", stdin=source.encode())


def test_small_controllers_use_at_most_320_bytes_on_a_cortex_m0(tmp_path):
    discrete_controllers = [
        generate_controller(seed, inputs=4, choices=2, modes=2) for seed in range(4)
    ]
    continuous_controllers = [generate_controller(seed, inputs=3, modes=2) for seed in range(4)]
    assert (
        max(measure_cortex_m0_bytes(tmp_path, discrete_controllers + continuous_controllers)) <= 320
    )
