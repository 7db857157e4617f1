import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hardwire.machine import Among, Assign, Input, Link, Machine, Output, Scaled, State, Symbols
from hardwire.tasks.inference import format_csv, run_on_table
from tests.support.cli import run_command
from tests.support.machines import generate_machine, generate_observations
from tests.support.properties import set_examples


@set_examples(40)
@given(st.integers(0, 2**32))
def test_csv_output_matches_row_by_row_stepping(tmp_path_factory, seed):
    machine = generate_machine(seed)
    names = [input_spec.name for input_spec in machine.inputs]
    rows = generate_observations(machine, seed, 50)
    path = tmp_path_factory.mktemp("replay") / "in.csv"
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows((*row[::-1], "note") for row in [names, *rows])
    output_rows = csv.DictReader(io.StringIO(format_csv(run_on_table(machine, path))))
    reference_run = machine.start()
    for row, cells in zip(rows, output_rows, strict=True):
        action = reference_run.step(row)
        values = np.array(action, object, ndmin=1)
        for output_spec, value in zip(machine.outputs, values, strict=True):
            cell = cells.pop(output_spec.name)
            assert np.float32(cell) == value if isinstance(value, float) else cell == str(value)
        expected_cells = {"state": reference_run.state} if len(machine.states) > 1 else {}
        if machine.labels:
            expected_cells["label"] = reference_run.label or ""
        assert cells == expected_cells


@pytest.fixture
def run_arguments(tmp_path):
    """Return the directory of a machine whose names look like formulas, and an input table."""

    def make_assignments(code):
        return Assign("state", code), Assign("=power", 1 - 2 * code)

    stop_link = Link(when=(Among("key", (1,)),), do=make_assignments(1), to="+end")
    Machine(
        inputs=(Input("key", Symbols(("go", "stop"))),),
        outputs=(Output("state", Symbols(("-1", "=A1"))), Output("=power", Scaled(0.1, -1, 1))),
        states=(
            State("on", (stop_link, Link(do=make_assignments(0), to="on"))),
            State("+end", label="@done"),
        ),
    ).save(tmp_path / "machine.json")
    (tmp_path / "in.csv").write_text("key\nog\nstop\n")
    return tmp_path, tmp_path / "in.csv"


EXPECTED_CSV = "state,'=power,state_,label\n-1,0.1,on,\n'=A1,-0.1,'+end,'@done\n"


def test_formulas_are_escaped_and_notes_go_to_stderr(run_arguments):
    result = run_command("run", *run_arguments)
    assert result.out == EXPECTED_CSV
    assert "line 2, column \"key\": 'og' is an unknown symbol" in result.err


def test_out_option_replaces_stdout(run_arguments, tmp_path):
    result = run_command("run", *run_arguments, "--out", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == EXPECTED_CSV
    assert result.out == ""


@pytest.mark.parametrize("name", ["in.csv", "machine.json"])
def test_out_option_cannot_overwrite_an_input_file(run_arguments, tmp_path, name):
    result = run_command("run", *run_arguments, "--out", tmp_path / name)
    assert result.status == 2
    assert "this command reads that file" in result.err


@pytest.fixture
def run_latch(tmp_path):
    """Return a function that runs a table through a latch, which is set once the key is down.

    Spaces in the table denote line breaks. The function returns the output of each row as one
    digit, or standard error if there is no output.
    """

    def run_on_text(text, *options, key="key", period=None):
        press_link = Link(when=(Among(key, (1,)),), do=(Assign("lit", 1),), to="on")
        Machine(
            inputs=(Input(key, Symbols(("up", "down"))),),
            outputs=(Output("lit", Symbols(("0", "1"))),),
            states=(
                State("off", (press_link, Link(do=(Assign("lit", 0),), to="off"))),
                State("on", (Link(do=(Assign("lit", 1),), to="on"),)),
            ),
            period=period,
        ).save(tmp_path / "machine.json")
        (tmp_path / "in.csv").write_text(text.replace(" ", "\n"))
        result = run_command("run", tmp_path, tmp_path / "in.csv", *options)
        return "".join(line[0] for line in result.out.splitlines()[1:]) or result.err

    return run_on_text


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("key up down up up", (), "0111"),
        ("episode,key 1,up 1,down 1,up 2,up", (), "0110"),
        ("lap,key a,up a,down a,up b,up", ("--episode-column", "lap"), "0110"),
        ("time,key 0,up 1,down 2,up 9,up", (), "0110"),
        ("when,key 0,up 1,down 2,up 9,up", ("--time-column", "when"), "0110"),
        ("time,key 3,up 2,up 1,down 0,up", (), "1110"),
        ("time,key 0,up 1,down 4,up 4.2,up 7,up", (), "01111"),
    ],
)
def test_machine_resets_at_each_episode_and_gap(run_latch, text, options, expected):
    assert run_latch(text, *options) == expected


def test_headerless_table_keeps_its_first_row(run_latch):
    assert run_latch("0.5,up 0.7,down 0.1,up", key="2") == "011"
    assert run_latch("up down up", key="1") == "011"


def test_long_format_row_maps_to_first_step_at_or_after_it(run_latch):
    text = "entity_id,state,last_changed key,up,0 key,down,25 door,open,11 door,shut,29"
    assert run_latch(text, period=10) == "0101"
    assert "Set --period" in run_latch(text)
