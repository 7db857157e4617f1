"""Compatibility with files that were saved together with a format 1 machine.

1-loop.states holds the saved state of each back end after the first 10 rows of 1-loop.csv.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import hardwire
from examples.oven import oven
from hardwire.export import export, render_files
from tests.support.c import run_tool
from tests.support.cli import run_command

FORMATS_DIRECTORY = Path("tests/formats")
SAVED_STATES = json.loads((FORMATS_DIRECTORY / "1-loop.states").read_text())
ROWS = np.loadtxt(FORMATS_DIRECTORY / "1-loop.csv", delimiter=",", dtype="f4")[10:20]
READINGS = ROWS[:, :2].tolist()
EXPECTED_OUTPUTS = ROWS[:, 2].tolist()


@pytest.fixture(params=["as released", "saved again"])
def machine(request, tmp_path):
    loaded = hardwire.load(FORMATS_DIRECTORY / "1-loop.json")
    if request.param == "saved again":
        loaded.save(tmp_path / "again.json")
        return hardwire.load(tmp_path / "again.json")
    return loaded


def test_saved_run_resumes_in_python(machine):
    run = machine.start(bytes.fromhex(SAVED_STATES["run"]))
    assert list(map(run.step, READINGS)) == EXPECTED_OUTPUTS


def test_saved_run_resumes_in_python_export(machine):
    module = {}
    exec(render_files(machine, "python", "m")["m.py"], module)
    run = module["Machine"]()
    run.restore(SAVED_STATES["python"])
    assert [run.step_float(reading)[0] for reading in READINGS] == EXPECTED_OUTPUTS


def test_saved_run_resumes_in_c_export(machine, tmp_path):
    export(machine, name="m", out=tmp_path)
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "m.h"
        int main(void) {
            m_t m; uint8_t saved[m_SAVED_BYTES]; float in[2], out[1];
            if (!fread(saved, sizeof saved, 1, stdin) || m_restore(&m, saved)) return 1;
            while (fread(in, sizeof in, 1, stdin)) {
                m_step_float(&m, in, out);
                fwrite(out, sizeof out, 1, stdout);
            }
        }""")
    run_tool("gcc", tmp_path / "main.c", "-o", tmp_path / "main")
    stdin = bytes.fromhex(SAVED_STATES["c"]) + ROWS[:, :2].tobytes()
    stdout = run_tool(str(tmp_path / "main"), stdin=stdin)
    assert np.frombuffer(stdout, "f4").tolist() == EXPECTED_OUTPUTS


def test_verilog_saved_state_layout_is_unchanged(machine):
    source = render_files(machine, "verilog", "m", handover=True)["m.v"]
    saved_expression = re.search(r"assign saved = (.*?);", source, re.S)[1]
    assert saved_expression.split() == SAVED_STATES["verilog"].split()


def test_report_reads_released_findings_file(tmp_path):
    directory = shutil.copytree(FORMATS_DIRECTORY / "0.1.0-result", tmp_path / "result")
    score = json.loads((directory / "findings.json").read_text())["remarks"]["score"]
    assert score in hardwire.write_report(directory, out=tmp_path / "new.html").read_text("utf-8")


@pytest.mark.parametrize("machine_type", ["loop", "choice", "recognizer", "graph"])
def test_show_and_check_report_missing_fault_policies_except_for_pomdp(machine_type):
    path = FORMATS_DIRECTORY / f"1-{machine_type}.json"
    check_result = run_command("check", path, "--on", "cpython", "--seconds", 1)
    assert check_result.status == 0
    for text in (run_command("show", path).out, check_result.out):
        has_hint = "To add protection, run hardwire learn" in " ".join(text.split())
        assert has_hint == (machine_type != "graph")


def test_warm_start_from_unprotected_machine_adds_fault_policies():
    old_machine = hardwire.load(FORMATS_DIRECTORY / "1-loop.json")
    new_machine = hardwire.learn(
        oven, start=old_machine, valid_range={"air": (-40, 300)}, steps=20_000
    ).machine
    for machine, should_keep_heating in ((old_machine, True), (new_machine, False)):
        run = machine.start()
        outputs = [run.step((air, 60)) for air in (20, -127, -127, -127)]
        assert (outputs[-1] > 0) == should_keep_heating
