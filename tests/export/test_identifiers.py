"""Tests that arbitrary user-defined names produce valid, distinct identifiers."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hardwire.export import export, make_identifier, render_files
from hardwire.export.identifiers import Namespace
from hardwire.machine import (
    Among,
    Assign,
    Element,
    Input,
    Linear,
    Link,
    Machine,
    Origin,
    Output,
    Scaled,
    Signal,
    State,
    Symbols,
    Term,
)
from tests.support.c import WARNINGS, compute_c_traces, compute_python_trace, run_tool
from tests.support.check import list_failures
from tests.support.machines import generate_float_rows

RESERVED_NAMES = (
    "int", "class", "switch", "m", "in", "out", "faults", "state", "step", "clip", "t", "H",
    "INT16_MAX", "int16_t", "NULL", "linux", "__LINE__", "_Bool", "2nd", "-1", "1", "", " ", "_",
    "a b", "a_b", "a-b", "a_b_2", "θ", "é", "e", "温度", "😀", "*/", "/*", "/*/", "*\\\n/", "??/",
    "???/", "x\\", "\\u0041", "a\nb", "a\rb", "\0", '"', "\u202e", "\ud800", "{{ name }}",
    "x" * 300,
)  # fmt: skip


def build_named_machine(names, kind):
    """Return a machine that uses `names` for its states, labels and symbols.

    It also uses them for the group `kind`, which is "inputs", "signals" or "outputs".
    """
    input_names, signal_names, output_names = (
        names if kind == group else [f"plain {group}"] for group in ("inputs", "signals", "outputs")
    )
    input_terms = [Term(1, name, is_last) for name in input_names for is_last in (False, True)]
    input_sum = Element(input_terms, 0, 1, -99, 99)
    signal_terms = [Term(i + 1, name, True) for i, name in enumerate(signal_names)]
    signal_sum = Element(signal_terms, 0, 4, -999, 999)
    assignments = [Assign(name, signal_sum if i == 0 else i) for i, name in enumerate(output_names)]
    transitions = [
        Link(when=[Among("which", [1, 4])], do=assignments, to=names[1]),
        Link(do=assignments, to=names[0]),
    ]
    return Machine(
        inputs=[
            *(Input(name, Linear(0, 0, -9, 9), name) for name in input_names),
            Input("which", Symbols(names)),
        ],
        signals=[Signal(name, input_sum, carry=True) for name in signal_names],
        outputs=[Output(name, Scaled(1.0, -999, 999), unit=name) for name in output_names],
        states=[State(names[0], transitions), *(State(name, label=name) for name in names[1:])],
        origin=Origin("".join(names), {}, 0, 0, {}),
    )


def test_reserved_names_give_c_that_compiles_and_matches_python(tmp_path):
    # With these prefixes, the variable of an input or output named "step" could shadow NAME_step.
    kinds = {"in": "inputs", "m": "signals", "last": "outputs"}
    machines = {name: build_named_machine(RESERVED_NAMES, kind) for name, kind in kinds.items()}
    source = "".join(
        render_files(machine, "c", name)[f"{name}.h"] for name, machine in machines.items()
    )
    runs = [
        (name, machine, generate_float_rows(machine, 0, 60)) for name, machine in machines.items()
    ]
    traces = compute_c_traces(tmp_path, source, runs, ())
    for (_, machine, rows), trace in zip(runs, traces, strict=True):
        np.testing.assert_array_equal(trace, compute_python_trace(machine, rows))
    run_tool("g++", "-xc++", *WARNINGS, "-Wshadow", "-fsyntax-only", "-", stdin=source.encode())


def test_a_header_with_a_reserved_name_compiles():
    machine = build_named_machine(("a", "b", "c", "d", "e"), "inputs")
    files = {}
    for name in (*RESERVED_NAMES, "int16", "uint_fast8", "size", "intptr", "wchar", "char16"):
        files |= render_files(machine, "c", name)
    source = "".join(["#include <stddef.h>\n", *files.values()])
    run_tool("g++", "-xc++", *WARNINGS, "-fsyntax-only", "-", stdin=source.encode())


@pytest.mark.parametrize(
    ("compiler", "system_headers"),
    [
        (["gcc", "-D_GNU_SOURCE"], "errno pthread semaphore signal stdlib termios threads unistd"),
        (["avr-gcc", "-mmcu=atmega328p"], "avr/power avr/wdt stdarg stdio stdlib time"),
    ],
)
def test_a_header_does_not_collide_with_system_headers(compiler, system_headers, tmp_path):
    machine = build_named_machine(("a", "b", "c", "d", "e"), "inputs")
    names = "pid timer speed mode key clock error div sem stack off wdt clock_div va alloca unistd"
    paths = [export(machine, name=name, out=tmp_path)[0] for name in names.split()]
    headers = [*(f"{name}.h" for name in system_headers.split()), *(path.name for path in paths)]
    source = "".join(f"#include <{header}>\n" for header in headers)
    run_tool(
        *compiler, f"-I{tmp_path}", "-Werror", "-fsyntax-only", "-xc", "-", stdin=source.encode()
    )


def test_only_c_renames_a_posix_name_and_verify_finds_both_exports(tmp_path):
    machine = build_named_machine(("a", "b", "c", "d", "e"), "inputs")
    paths = [export(machine, to, name="pid", out=tmp_path)[0] for to in ("c", "python")]
    assert [path.name for path in paths] == ["pid_machine.h", "pid.py"]
    assert list_failures(machine, "host", "cpython", exports=tmp_path, name="pid") == {}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("oven", "oven"),
        ("CartPole-v1", "CartPole_v1"),
        ("../up/../x.py:f", "up_x_py_f"),
        ("3d printer", "machine_3d_printer"),
        ("Kühlung θ", "Kuhlung_theta"),
        ("温", "u6e29"),
        ("", "machine"),
        ("stdint", "stdint_machine"),
        ("NUL", "NUL_machine"),
    ],
)
def test_make_identifier_sanitizes_names(name, expected):
    assert make_identifier(name) == expected


@given(st.text())
def test_make_identifier_returns_a_valid_identifier_and_is_idempotent(text):
    name = make_identifier(text)
    assert re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", name)
    assert make_identifier(name) == name


def test_a_name_that_needs_no_sanitizing_has_priority_in_a_collision():
    identifiers = Namespace(["in_step"]).allocate_identifiers(
        "in", ["a b", "a_b", "a_b_2", "step", "-1", "1"]
    )
    assert list(identifiers.values()) == [
        "in_a_b_3", "in_a_b", "in_a_b_2", "in_step_2", "in_minus_1", "in_1",
    ]  # fmt: skip
