"""Each export is built with its real toolchain and compared with the interpreter."""

import json
import re

import gymnasium as gym
import pytest

import hardwire
from hardwire.export import export
from hardwire.machine import Among, Cuts, Input, Integers, Signal, State
from hardwire.verification import c_targets, toolchain
from tests.export.test_identifiers import RESERVED_NAMES, build_named_machine
from tests.support.c import run_tool
from tests.support.check import list_failures, verify_targets
from tests.support.cli import run_command
from tests.support.controllers import generate_controller, generate_graph
from tests.support.machines import (
    generate_adaptive_machine,
    generate_extended_machine,
    generate_machine,
    generate_protected_machine,
)
from tests.support.networks import generate_network
from tests.support.parts import (
    make_element,
    make_last_term,
    make_law_machine,
    make_link,
    make_machine,
)
from tests.support.verilog import run_verilog_episode
from tests.support.worlds import compute_mean_return

FAST_TARGETS = ("host", "icarus", "verilator", "cpython", "micropython")
SLOW_TARGETS = ("avr", "cortex-m0", "arduino")


def select_targets(seed):
    """Return the fast targets, and for seed 0 the slow ones too."""
    return FAST_TARGETS + SLOW_TARGETS if seed == 0 else FAST_TARGETS


@pytest.mark.parametrize("seed", [0, 1, 34, 35])
def test_random_machine_exports_are_bit_exact(seed):
    assert list_failures(generate_machine(seed), *select_targets(seed)) == {}


@pytest.mark.parametrize("seed", range(3))
def test_random_machine_with_fault_policies_exports_are_bit_exact(seed):
    assert list_failures(generate_protected_machine(seed), *select_targets(seed)) == {}


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_random_machine_with_blocks_delays_products_and_wide_inputs_exports_are_bit_exact(seed):
    targets = FAST_TARGETS + SLOW_TARGETS if seed == 3 else FAST_TARGETS
    assert list_failures(generate_extended_machine(seed), *targets) == {}


def test_network_is_bit_exact_on_avr_with_its_tables_in_flash():
    (avr,) = verify_targets(generate_network(0, (4, 12, 8, 2)), "avr")
    assert avr.status == "passed"
    # The arrays and the state take 68 bytes. The 22 biases would add 88, and the weights 160.
    assert avr.figures["ram"] < 68 + 88


@pytest.mark.parametrize("seed", range(4))
def test_online_learning_exports_have_identical_weights_in_every_step(seed):
    options = {"adaptive": True, "triplicate": seed % 2, "seed": seed}
    targets = ["host", "icarus", "verilator"]
    if seed < 2:
        targets += SLOW_TARGETS
    assert list_failures(generate_adaptive_machine(seed), *targets, **options) == {}


def test_large_code_sets_and_cut_points_use_no_avr_ram():
    inputs = [Input("key", Integers(3000)), Input("level", Cuts(tuple(range(200))))]
    machine = make_machine(
        make_link(Among("key", tuple(range(0, 3000, 7))), y=1), make_link(y=0), inputs=inputs
    )
    assert list_failures(machine, *FAST_TARGETS) == {}
    avr, sketch = verify_targets(machine, "avr", "arduino")
    assert 3000 / 8 < avr.figures["flash"] < 3000 / 8 + 200
    assert avr.figures["ram"] < 20
    assert sketch.figures["ram"] < 300


def test_machine_with_many_states_exports_are_bit_exact():
    assert list_failures(generate_graph(0, 40, 12, terminals=3), *FAST_TARGETS) == {}


@pytest.mark.parametrize("kind", ["inputs", "signals", "outputs"])
def test_reserved_names_give_valid_code_in_every_language(kind):
    machine = build_named_machine(RESERVED_NAMES[:-3], kind)
    targets = (*FAST_TARGETS, "arduino") if kind != "signals" else FAST_TARGETS
    assert list_failures(machine, *targets, name="in") == {}


@pytest.mark.parametrize("name", ["module", "class", "2nd", "*/", "Arduino", "state", "machine"])
def test_reserved_or_invalid_export_name_gives_valid_code(name):
    machine = make_law_machine(make_element(x=2))
    assert list_failures(machine, "icarus", "verilator", "cpython", name=name) == {}


def test_small_controller_fits_an_avr_and_an_ice40():
    avr, fpga = verify_targets(generate_controller(0, inputs=2, choices=2, modes=2), "avr", "ice40")
    assert 0 < avr.figures["flash"] < 1024
    assert 0 < avr.figures["ram"] < 64
    assert 20 < avr.figures["cycles"] < 1000
    assert 0 < fpga.figures["luts"] < 5280
    assert fpga.figures["megahertz"] > 1


@pytest.mark.parametrize(
    ("language", "file", "old", "new", "targets"),
    [
        ("c", "m.h", ">= 50", ">= 51", ("host", "avr", "cortex-m0")),
        ("c", "m.h", "*grace = 3", "*grace = 4", ("host",)),
        ("c", "m.h", "whole--;", "", ("host",)),
        ("verilog", "m.v", ">= 8'sd50", "> 8'sd50", ("icarus",)),
        ("verilog", "m.v", "endmodule", "wire idle;\nendmodule", ("verilator",)),
        ("python", "m.py", ">= 50", "> 50", ("cpython", "micropython")),
        (
            "python",
            "m.py",
            "return self.missing",
            "return self.missing + len([])",
            ("micropython",),
        ),
        # Nine more locals move the call frame to the heap.
        ("python", "m.py", "return self.missing", "a=b=c=d=e=f=g=h=i=0", ("micropython",)),
    ],
)
def test_mutated_export_fails_conformance(language, file, old, new, targets, tmp_path):
    machine = make_machine(
        make_link(make_element(x=1, bias=-50), y=1), make_link(y=make_element(x=1))
    )
    export(machine, language, name="m", out=tmp_path)
    text = (tmp_path / file).read_text()
    assert old in text
    (tmp_path / file).write_text(text.replace(old, new))
    assert set(list_failures(machine, *targets, exports=tmp_path, name="m")) == set(targets)


def test_missing_tool_is_reported_as_not_run(tmp_path, monkeypatch):
    make_law_machine(1).save(tmp_path / "m.json")
    monkeypatch.setenv("PATH", "")
    result = run_command("check", tmp_path / "m.json", "--on", "icarus")
    assert result.status == 1
    assert "not run  iverilog is not installed: apt install iverilog" in result.out
    assert "0 passed, 0 failed, 1 not run" in result.out


def test_coverage_distinguishes_dead_transitions_from_rarely_taken_ones(tmp_path):
    count = Signal("count", make_element(make_last_term("count"), bias=1, low=0, high=200), 0)
    change = Signal("change", make_element(make_last_term("x", -1), x=1))
    links = [
        make_link(make_element(count=-1), y=0, to="never"),
        make_link(
            make_element(change=1, bias=-137),
            make_element(change=-1, bias=137),
            make_element(x=-1, bias=40),
            y=1,
        ),
        make_link(make_element(x=1), y=2),
        make_link(make_element(x=1, bias=-5), y=3),
        make_link(y=4),
    ]
    states = [State("on", links), State("never", label="odd")]
    make_machine(states=states, signals=[count, change]).save(tmp_path / "m.json")
    result = run_command("check", tmp_path / "m.json", "--on", "cpython", "--json")
    assert result.status == 0
    assert json.loads(result.out)["coverage"] == {
        "links": 5, "unreachable": ["never"], "dead": [["on", 1], ["on", 4]], "undecided": [],
    }  # fmt: skip


def test_exported_test_bench_is_self_checking(tmp_path):
    module, bench = export(generate_machine(4), "verilog", name="m", out=tmp_path)
    run_tool("iverilog", "-g2005", "-o", tmp_path / "bench", bench, module)
    assert run_tool("vvp", tmp_path / "bench").startswith(b"PASS")


def test_verilog_closed_loop_return_matches_python_on_cartpole(tmp_path):
    verify_targets(make_law_machine(1), "icarus")
    machine = hardwire.learn("CartPole-v1", steps=1500).machine
    env = gym.make("CartPole-v1")
    assert run_verilog_episode(machine, env, 3, tmp_path) == compute_mean_return(machine, env, [3])


def test_sketch_keeps_its_period_and_counts_overruns(tmp_path):
    verify_targets(make_law_machine(1), "arduino")
    export(make_law_machine(1, period=0.01), "arduino", name="m", out=tmp_path)
    sketch = tmp_path / "m" / "examples" / "Control" / "Control.ino"
    instrumentation = """
    static int n;
    if (++n == 20) delay(35);
    if (n == 100) { Serial.println(millis()); Serial.flush(); cli(); asm("sleep"); }
"""
    signature = "void writeOutputs(const float out[])\n{"
    sketch.write_text(sketch.read_text().replace(signature, signature + instrumentation))
    c_targets.build_sketch(tmp_path, "m", sketch)
    output = toolchain.run_tool(
        tmp_path, "simavr", "-m", "atmega328p", "-f", 16_000_000, "sketch.elf"
    )
    # Step 20 takes three and a half periods, so two have no step, and step 100 is at 1,010 ms.
    assert "overruns: 2" in output
    assert re.search(r"10(09|10)\b", output)


def test_adaptive_export_requires_an_adaptive_element():
    with pytest.raises(hardwire.InputError, match="needs a machine with an adaptive element"):
        export(make_law_machine(1), "c", name="m", out="unused", adaptive=True)
