"""Tests of which files `write_report` and `FitResult.save` replace and preserve."""

from pathlib import Path

import pytest

import hardwire
from hardwire import InputError
from tests.support.fit_results import build_fit_result
from tests.support.parts import make_law_machine


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_report_replaces_a_foreign_file_only_if_out_names_it():
    make_law_machine(7).save("machine.json")
    Path("report.html").write_text("<html>")
    with pytest.raises(InputError, match=r"report\.html was not written by hardwire"):
        hardwire.write_report(".", overwrite=True)
    with pytest.raises(InputError, match="exists, and differs"):
        hardwire.write_report(".", out="report.html")
    assert Path("report.html").read_text() == "<html>"
    assert "hardwire" in hardwire.write_report(".", out="report.html", overwrite=True).read_text()


def test_fit_replaces_its_earlier_result_only_with_overwrite():
    build_fit_result(1).save("fit")
    with pytest.raises(InputError, match="is an earlier result"):
        build_fit_result(2).save("fit")
    build_fit_result(3).save("fit", overwrite=True)
    assert Path("fit/parameters.json").read_text() == '{\n  "gain": [3, 9]\n}\n'
