"""Tests of which files the commands `run`, `merge`, `report` and `fit` replace and preserve."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hardwire.cli.commands import fit, merge
from tests.support.cli import run_command
from tests.support.fit_results import build_fit_result
from tests.support.parts import make_law_machine

OUTPUT_CSV = "y\n7.0\n7.0\n"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_law_machine(7).save("machine.json")
    Path("in.csv").write_text("x\n1\n2\n")
    Path("data.txt").write_text("data")


def test_run_replaces_an_existing_file_only_with_overwrite():
    arguments = "run", ".", "in.csv", "--out", "data.txt"
    completed = run_command(*arguments)
    assert (completed.status, Path("data.txt").read_text()) == (2, "data")
    assert completed.err == "data.txt exists. Give another --out, or pass --overwrite.\n"
    assert run_command(*arguments, "--overwrite").status == 0
    assert Path("data.txt").read_text() == OUTPUT_CSV
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("name", ["in.csv", "machine.json"])
def test_run_never_replaces_its_input(name):
    assert "reads that file" in run_command("run", ".", "in.csv", "--out", name, "--overwrite").err


def test_run_writes_to_a_pipe_and_a_device_without_overwrite():
    assert run_command("run", ".", "in.csv", "--out", os.devnull).status == 0
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert run_command("run", ".", "in.csv", "--out", "pipe").status == 0
        assert reader.read() == OUTPUT_CSV


def test_run_appends_to_standard_output_that_is_redirected_to_a_file():
    arguments = "run", ".", "in.csv", "--out", "/dev/stdout"
    with Path("data.txt").open("a") as stream:
        subprocess.run([sys.executable, "-m", "hardwire", *arguments], stdout=stream, check=True)
    assert Path("data.txt").read_text() == "data" + OUTPUT_CSV


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("merge absent absent --out data.txt", "data.txt exists"),
        ("merge absent absent --out . --overwrite", ". is a directory"),
        ("merge absent absent --out missing/all.json", "missing: cannot write there"),
        ("report . Absent-v0 --out data.txt", "data.txt exists"),
        ("report . --out machine.json --overwrite", "reads that file"),
        ("report . in.csv --out in.csv --overwrite", "reads that file"),
        ("report . data.txt:plant --out data.txt --overwrite", "reads that file"),
        ("fit absent.py absent.csv --out data.txt", "data.txt: cannot write there"),
    ],
)
def test_the_output_is_checked_before_the_sources_are_opened(arguments, message):
    completed = run_command(*arguments.split())
    assert completed.status == 2
    assert message in completed.err


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_merge_keeps_a_file_that_appeared_while_it_ran(options, monkeypatch):
    def merge_during_other_write(*_machines, **_options):
        Path("all.json").write_text("other result")
        return make_law_machine(1)

    monkeypatch.setattr(merge, "merge", merge_during_other_write)
    completed = run_command("merge", "a", "b", "--out", "all.json", *options)
    assert (completed.status, Path("all.json").read_text()) == (2, "other result")
    assert "all.json was written by another program" in completed.err


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
@pytest.mark.parametrize(("name", "text"), [("fit.svg", "<svg/>"), ("parameters.json", '{"a": 1}')])
def test_fit_rejects_a_foreign_file_before_it_opens_the_plant(name, text, options):
    Path(name).write_text(text)
    completed = run_command("fit", "absent.py", "absent.csv", "--out", ".", *options)
    assert f"{name} was not written by hardwire" in completed.err
    assert Path(name).read_text() == text


def test_fit_keeps_a_result_that_appeared_while_it_ran(monkeypatch):
    def fit_during_other_write(*_sources, **_options):
        build_fit_result(1).save("fit")
        return build_fit_result(2)

    monkeypatch.setattr(fit, "fit", fit_during_other_write)
    completed = run_command("fit", "plant.py", "in.csv", "--out", "fit", "--overwrite")
    assert f"wrote {Path('fit/run-1/parameters.json')}" in completed.out
    assert "[1, 9]" in Path("fit/parameters.json").read_text()
    assert "[2, 9]" in Path("fit/run-1/parameters.json").read_text()
