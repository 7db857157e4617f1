"""Tests of the generated sketches, compiled for an Arduino Uno and run in simavr."""

import re

import numpy as np
import pytest

from hardwire.export import export
from hardwire.machine import Input, Linear
from hardwire.verification import c_targets, toolchain
from tests.support.c import skip_missing_tool
from tests.support.parts import make_element, make_law_machine

INPUTS = [Input("x", Linear(4, 0, -20_000, 20_000)), Input("current", Linear(40, 0, -999, 999))]


def build_sketch(output_directory, example, period, replacements, inputs=INPUTS):
    """Export a library, apply the text `replacements` to the sketch `example`, and compile it."""
    try:
        toolchain.find_arduino_core()
        toolchain.find_tool("simavr")
    except toolchain.ToolNotFoundError as error:
        skip_missing_tool(str(error))
    machine = make_law_machine(make_element(x=1), inputs=inputs, period=period)
    export(machine, "arduino", name="m", out=output_directory)
    sketch = output_directory / f"m/examples/{example}/{example}.ino"
    text = sketch.read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    sketch.write_text(text)
    c_targets.build_sketch(output_directory, "m", sketch)


def test_the_control_sketch_compiles_for_a_board_without_a_builtin_led(tmp_path):
    build_sketch(
        tmp_path, "Control", 0.01, {"#include <m.h>": "#undef LED_BUILTIN\n#include <m.h>"}
    )


def test_the_record_sketch_logs_every_period_and_stops_at_an_overrun(tmp_path):
    replacements = {
        "x] = NAN;": "x] = steps == 5 ? 1e12f : steps == 6 ? NAN : -1000 + 0.0625f * steps;",
        "current] = NAN;": "current] = 5e-10f; if (steps == 300) delay(10);",
        "overrun) {": 'overrun) { Serial.flush(); cli(); asm("sleep");',
    }
    build_sketch(tmp_path, "Record", 1 / 300, replacements)
    serial_output = toolchain.run_tool(
        tmp_path, "simavr", "-m", "atmega328p", "-f", 16_000_000, "sketch.elf"
    )
    # simavr colors each line, and prints its line ending as two dots.
    header, *rows, comment = re.findall(r"\x1b\[32m(.*)\.\.", serial_output)
    assert header == "time,x,current,y"
    assert comment.startswith("# Stopped: a step overran the period")
    time, x, current, _ = np.loadtxt(rows, delimiter=",").T
    expected_x = -1000 + np.arange(1, 301) / 16
    expected_x[4:6] = 1e12, np.nan
    np.testing.assert_allclose(time, np.arange(300) / 300, rtol=1e-6)
    np.testing.assert_allclose(x, expected_x, rtol=1e-6)
    np.testing.assert_allclose(current, 5e-10, rtol=1e-6)


@pytest.mark.parametrize(
    ("period", "message"), [(5e-4, "needs F_CPU of"), (1e-4, r"needs \d+ baud")]
)
def test_the_record_sketch_fails_to_compile_if_the_period_is_too_short(
    period, message, tmp_path, caplog
):
    with pytest.raises(toolchain.ConformanceError, match=f"{message}.*longer period"):
        build_sketch(tmp_path, "Record", period, {})
    assert "Record sketch refuses to compile" in caplog.text


def test_record_sketch_prints_every_count_of_a_wide_input(tmp_path):
    replacements = {
        "= m_record_MISSING;": "= -320000003;",
        "Serial.println();": 'Serial.println(); Serial.flush(); cli(); asm("sleep");',
    }
    build_sketch(tmp_path, "Record", 0.1, replacements, [Input("x", Linear(3, low=-(4 * 10**8)))])
    arguments = "-m", "atmega328p", "-f", 16_000_000, "sketch.elf"
    assert "0.0,-40000000.375,0" in toolchain.run_tool(tmp_path, "simavr", *arguments)
