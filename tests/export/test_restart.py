"""Tests of state restoration, bumpless transfer and the Record sketch, on one trained PID."""

import subprocess

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hardwire
from examples.oven import oven
from hardwire import InputError
from hardwire.export import export, render_files
from hardwire.machine import Integers, Largest, Scaled
from hardwire.verification.c_targets import build_sketch
from tests.support.c import run_tool
from tests.support.cli import run_command
from tests.support.machines import generate_any_machine
from tests.support.properties import set_examples

READINGS = [(20.0 + 0.5 * t, 50.0) for t in range(80)]


@pytest.fixture(scope="module")
def machine():
    advice = ["when air > 55, always heater = 0"]
    return hardwire.learn(oven, shape="pid", dwell=3, advice=advice, steps=400_000).machine


@pytest.fixture(scope="module")
def other_machine(machine):
    return machine.replace(period=2.0)


def load_python_export(machine):
    """Execute the Python export of `machine`, and return its Machine class."""
    namespace = {}
    exec(render_files(machine, "python", "m")["m.py"], namespace)
    return namespace["Machine"]


def test_python_restores_a_saved_state_and_rejects_that_of_another_machine(machine, other_machine):
    run = machine.start()
    expected_outputs, saved_states = zip(
        *((run.step(reading), run.save()) for reading in READINGS), strict=True
    )
    restored_run = machine.start(saved_states[49])
    assert tuple(map(restored_run.step, READINGS[50:])) == expected_outputs[50:]
    with pytest.raises(InputError, match="another machine's"):
        other_machine.start(saved_states[49])

    exported_class = load_python_export(machine)
    exported_run = exported_class()
    for reading in READINGS[:50]:
        exported_run.step_float(reading)
    restored_run = exported_class()
    restored_run.restore(exported_run.save())
    outputs = tuple(restored_run.step_float(reading)[0] for reading in READINGS[50:])
    assert outputs == expected_outputs[50:]
    other_run = load_python_export(other_machine)()
    with pytest.raises(ValueError, match="not this machine's"):
        other_run.restore(exported_run.save())


def test_c_restores_a_saved_state_and_rejects_foreign_or_corrupted_data(
    machine, other_machine, tmp_path
):
    export(machine, name="a", out=tmp_path)
    export(other_machine, name="b", out=tmp_path)
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "a.h"
        #include "b.h"
        int main(void) {
            a_t m; b_t other; uint8_t saved[a_SAVED_BYTES];
            a_reset(&m);
            for (int t = 0; t < 80; t++) {
                float in[] = {20 + 0.5f * (float)t, 50}, out[1];
                a_save(&m, saved);
                a_reset(&m);
                if (a_restore(&m, saved) || !b_restore(&other, saved)) return 1;
                a_step_float(&m, in, out);
                printf("%.20g ", (double)out[0]);
            }
            saved[1] ^= 4;
            return !a_restore(&m, saved);
        }""")
    run_tool(
        "gcc",
        "-std=c99",
        "-Wall",
        "-Wconversion",
        "-Werror",
        tmp_path / "main.c",
        "-o",
        tmp_path / "main",
    )
    printed_outputs = subprocess.check_output([tmp_path / "main"]).split()
    assert list(map(float, printed_outputs)) == list(map(machine.start().step, READINGS))


def test_verilog_restores_a_saved_state_and_rejects_a_wrong_fingerprint(machine, tmp_path):
    export(machine, "verilog", name="m", out=tmp_path, handover=True)
    run_tool("verilator", "--lint-only", "-Wall", tmp_path / "m.v")
    run_tool("iverilog", "-o", tmp_path / "generated_bench", tmp_path / "m_tb.v", tmp_path / "m.v")
    assert b"PASS" in run_tool("vvp", tmp_path / "generated_bench")
    (tmp_path / "bench.v").write_text("""
        module bench;
            reg clk = 0, reset = 1, valid = 0, restore = 0;
            reg [999:0] snapshot;
            wire [999:0] saved;
            m dut(.clk(clk), .reset(reset), .valid(valid), .restore(restore), .stored(snapshot),
                  .saved(saved), .in_air(16'sd2500), .in_setpoint(16'sd2600), .in_manual(16'sd0),
                  .in_heater_now(16'sd0));
            task tick; begin #1 clk = 1; #1 clk = 0; #1 {reset, valid, restore} = 0; end endtask
            initial begin
                tick; repeat (9) begin valid = 1; tick; end
                snapshot = dut.saved; reset = 1; tick; $write("%0d", dut.saved == snapshot);
                snapshot = ~snapshot; restore = 1; tick;
                snapshot = ~snapshot; $write("%0d", dut.saved == snapshot);
                restore = 1; tick; $display("%0d", dut.saved == snapshot);
            end
        endmodule""")
    subprocess.run(["iverilog", "-o", "bench", "bench.v", "m.v"], cwd=tmp_path, check=True)
    assert run_tool("vvp", tmp_path / "bench").split()[0] == b"001"


def test_transfer_from_manual_to_automatic_is_bumpless(machine):
    run = machine.with_handover().start()
    manual_outputs = [run.step((45, 50, 1, 0.125)) for _ in range(30)]
    automatic_outputs = [run.step((45, 50, 0, 0)) for _ in range(40)]
    assert manual_outputs[-1] == 0.125
    assert np.abs(np.diff(manual_outputs[-1:] + automatic_outputs)).max() <= 1 / 32
    assert automatic_outputs[-1] > 0.4


def test_dwell_time_counts_from_the_last_manual_switch(machine, tmp_path):
    handover_machine = machine.with_handover()
    run = handover_machine.start()
    assert [run.step((30, 50, 1, power)) for power in (1, 1, 1, 1, 0)] == [1, 1, 1, 1, 0]
    assert [run.step((30, 50, 0, 0)) for _ in range(3)] == [0, 0, 1 / 32]
    handover_machine.save(tmp_path / "machine.json")
    assert run_command("check", tmp_path, "--on", "host").status == 0


@set_examples(25)
@given(st.integers(0, 10**6))
def test_handover_does_not_change_outputs_in_automatic_mode(seed):
    original = generate_any_machine(seed)
    continuous_outputs = {
        spec.name for spec in original.outputs if isinstance(spec.decoder, Scaled)
    }
    if any(
        assignment.name in continuous_outputs and isinstance(assignment.value, Largest)
        for rule in original.iterate_rules()
        for assignment in rule.do
    ):
        with pytest.raises(InputError, match="cannot be ramped"):
            original.with_handover()
        return
    original_run = original.start()
    handover_run = original.with_handover().start()
    readbacks = [
        spec.decoder.start if isinstance(spec.decoder, Integers) else 0 for spec in original.outputs
    ]
    handover_inputs = [0, *readbacks]  # The first is the manual-mode flag.
    for row in np.random.default_rng(seed).integers(-2, 4, (40, len(original.inputs))):
        expected_outputs, outputs = np.empty((2, len(original.outputs)))
        original_run.step_flat(row, expected_outputs)
        handover_run.step_flat(np.append(row, handover_inputs), outputs)
        assert (outputs == expected_outputs).all()


def test_the_record_sketch_respects_its_bounds_and_guards_and_prints_valid_csv(machine, tmp_path):
    export(machine, "arduino", name="oven", out=tmp_path)
    sketch = tmp_path / "oven" / "examples" / "Record" / "Record.ino"
    run_tool("avr-g++", "--version")
    build_sketch(tmp_path, "oven", str(sketch.relative_to(tmp_path)))
    text = sketch.read_text().replace("IN_air] = NAN", "IN_air] = air").replace("= NAN", "= 50")
    sketch.write_text(text.replace("(void)out[", "power = out["))
    (tmp_path / "main.cpp").write_text("""
        #include <cmath>
        #include <cstdint>
        #include <cstdlib>
        #include <iostream>
        #define F(text) text
        uint32_t now; float air = 20, power;
        uint32_t micros() { return now; }
        long random(long count) { return rand() % count; }
        long random(long low, long high) { return low + random(high - low); }
        struct {
            void begin(long) {}
            template <class T> void print(T x, int = 0) { std::cout << x; }
            void println(const char *text = "") { std::cout << text << "\\n"; }
        } Serial;
        #include "oven/examples/Record/Record.ino"
        int main() {
            setup();
            for (int t = 0; t < 3700; t++, now += 1000000) {
                loop();
                air += 2 * power - (air - 20) / 50;
            }
            return power != 0;
        }""")
    run_tool("g++", tmp_path / "main.cpp", "-o", tmp_path / "main")
    log = pl.read_csv(subprocess.check_output([tmp_path / "main"]), infer_schema_length=None)
    assert log.columns == ["time", "air", "setpoint", "heater"]
    assert log["time"].to_list() == list(range(3600))
    assert set(log["heater"]) == {0, 0.125, 0.25, 0.375, 0.5}
    assert set(log.filter(pl.col("air") > 55)["heater"]) == {0}
