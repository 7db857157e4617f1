"""End-to-end tests of the `hardwire` command: output, files and exit status."""

import ctypes
import json
import os
import subprocess
import sys

import gymnasium as gym
import pytest

import hardwire
from hardwire.machine.serialization import serialize_machine
from tests.support.c import run_tool
from tests.support.cli import run_command


@pytest.fixture(scope="module")
def cartpole_run(tmp_path_factory):
    """Return the output directory and the standard output of `hardwire learn CartPole-v1`."""
    working_directory = tmp_path_factory.mktemp("cartpole")
    process = subprocess.run(
        [sys.executable, "-m", "hardwire", "learn", "CartPole-v1"],
        cwd=working_directory, capture_output=True, text=True, check=True,
    )  # fmt: skip
    return working_directory / "runs" / "cartpole-1", process.stdout


@pytest.fixture
def run_directory(cartpole_run):
    directory, _ = cartpole_run
    return directory


def test_learn_prints_rules_and_target_status(cartpole_run):
    directory, stdout = cartpole_run
    assert stdout.startswith(run_command("show", directory / "machine.json").out)
    assert "target   475, reached" in stdout


def test_compiled_header_solves_cartpole(run_directory, tmp_path):
    (tmp_path / "wrapper.c").write_text(
        f'#include "{run_directory / "cartpole.h"}"\n'
        "static cartpole_t machine;\n"
        "void reset(void) { cartpole_reset(&machine); }\n"
        "int step(float *in) { float out; cartpole_step_float(&machine, in, &out); return out; }\n"
    )
    run_tool("gcc", "-shared", "-fPIC", tmp_path / "wrapper.c", "-o", tmp_path / "wrapper.so")
    controller = ctypes.CDLL(str(tmp_path / "wrapper.so"))
    env = gym.make("CartPole-v1")
    step_count = 0
    for seed in range(10):
        controller.reset()
        observation, _ = env.reset(seed=seed)
        is_done = False
        while not is_done:
            action = controller.step(observation.ctypes)
            observation, _, terminated, truncated, _ = env.step(action)
            step_count += 1
            is_done = terminated or truncated
    assert step_count >= 4750


def test_eval_applies_episodes_horizon_and_env_arg(run_directory):
    arguments = "--episodes", 7, "--horizon", 30, "--env-arg", "sutton_barto_reward=true", "--json"
    assert json.loads(run_command("eval", run_directory, "CartPole-v1", *arguments).out) == {
        "score": 0, "low": 0, "high": 0, "episodes": 7, "steps": 210,
    }  # fmt: skip


def test_run_prints_one_output_per_input_row(run_directory, tmp_path):
    rows = [(0, 0, 0.1, 1), (0, 0, -0.1, -1)]
    (tmp_path / "in.csv").write_text("obs0,obs1,obs2,obs3\n0,0,0.1,1\n0,0,-0.1,-1\n")
    run = hardwire.load(run_directory).start()
    expected_lines = ["action", *(str(run.step(row)) for row in rows)]
    assert run_command("run", run_directory, tmp_path / "in.csv").out.split() == expected_lines


def test_export_reproduces_header_and_preserves_edited_header(run_directory, tmp_path):
    assert run_command("export", run_directory, "--to", "c", "--out", tmp_path).status == 0
    assert (tmp_path / "cartpole.h").read_text() == (run_directory / "cartpole.h").read_text()
    (tmp_path / "cartpole.h").write_text("edited")
    assert run_command("export", run_directory, "--out", tmp_path).status == 2
    assert (tmp_path / "cartpole.h").read_text() == "edited"


def test_missed_target_exits_with_status_1_and_saves_machine(tmp_path):
    result = run_command(
        "learn", "Pendulum-v1", "--target", 0, "--steps", 3000, "--out", tmp_path, "--json"
    )
    summary = json.loads(result.out)
    assert result.status == 1
    assert summary["reached"] is False
    assert len(hardwire.load(tmp_path).states) == summary["states"]


def test_simulator_stdout_is_excluded_from_json_output(tmp_path):
    (tmp_path / "verbose.py").write_text(
        "import gymnasium\nprint('hi')\nenv = gymnasium.make('CartPole-v1')"
    )
    result = run_command(
        "learn", f"{tmp_path}/verbose.py:env", "--steps", 500, "--out", tmp_path, "--json"
    )
    assert json.loads(result.out)["steps"] <= 500


def test_each_run_creates_a_numbered_output_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        run_command("learn", "CartPole-v1", "--steps", 500)
    directory_names = sorted(path.name for path in (tmp_path / "runs").iterdir())
    assert directory_names == ["cartpole-1", "cartpole-2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("learn", "CartPol-v1"), 'Did you mean "CartPole-v1"'),
        (("learn", "CartPole-v1", "--out", "old"), "was not written by hardwire"),
        (("learn", "CartPole-v1", "--out", "old/machine.json/x"), "cannot write there"),
        (("learn", "CartPole-v1", "--env-arg", "gravity"), "KEY=VALUE"),
        (("learn", "CartPole-v1", "--env-arg", "gravity=3"), "gravity"),
        (("learn", "CartPole-v1", "--method", "popular"), 'Did you mean "population"'),
        (("show", "old"), "damaged"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_no_files(
    arguments, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "machine.json").write_text("{")
    result = run_command(*arguments)
    assert result.status == 2
    assert result.out == ""
    assert result.err.count("\n") == 1
    assert message in result.err
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["machine.json", "old"]


@pytest.mark.parametrize("arguments", [["--help"], ["show", "."], ["export", "."]])
def test_commands_that_run_no_machine_do_not_import_numba(run_directory, arguments):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "hardwire", *arguments],
        cwd=run_directory, capture_output=True, text=True, check=True,
    )  # fmt: skip
    assert "typer" in process.stderr
    assert "numba" not in process.stderr


def test_name_outside_the_console_encoding_is_escaped(tmp_path):
    machine = hardwire.load("tests/formats/1-choice.json")
    text = serialize_machine(machine).replace(f'"{machine.inputs[0].name}"', '"θ"')
    (tmp_path / "machine.json").write_text(text, "utf-8")
    stdout = subprocess.check_output(
        [sys.executable, "-m", "hardwire", "show", tmp_path],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert rb"\u03b8" in stdout
