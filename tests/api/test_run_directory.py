"""Tests of `RunDirectory` and file provenance: which files `learn` replaces and preserves."""

import math
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

import hardwire
from hardwire import InputError
from hardwire.export import export
from hardwire.rollout import checkpoint

RELEASED_RESULT = Path("tests/formats/0.1.0-result")
LOG = pl.DataFrame({"air": [15, 25, 17, 23] * 10, "heater": ["on", "off"] * 20})
RESULT_FILE_NAMES = ["findings.json", "machine.json", "report.html"]


def learn_from_log(out, name="a", **options):
    return hardwire.learn(LOG, imitate="heater", out=out, name=name, **options)


def learn_cartpole(out, **options):
    return hardwire.learn("CartPole-v1", steps=2000, workers=1, out=out, **options)


def list_file_names(directory):
    return sorted(path.name for path in directory.iterdir())


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def fail_if_started(_progress):
    pytest.fail("learning started")


def raise_interrupt(progress):
    if not math.isnan(progress.score):
        raise KeyboardInterrupt


def call_once(function):
    """Return a `callback` that calls `function` the first time only."""
    pending = [function]

    def call_pending(_progress):
        if pending:
            pending.pop()()

    return call_pending


@pytest.fixture
def released_result(tmp_path):
    shutil.copytree(
        RELEASED_RESULT, tmp_path, ignore=lambda *_: ["Control.ino"], dirs_exist_ok=True
    )
    return tmp_path


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("data", [None, b"", b"\xff data", b"{}", b'{"machine": 7, "format": 1}'])
@pytest.mark.parametrize("name", [*RESULT_FILE_NAMES, "a.h", "checkpoint"])
def test_a_foreign_file_or_directory_is_rejected_before_learning(name, data, overwrite, tmp_path):
    if data is None:
        (tmp_path / name).mkdir()
    else:
        (tmp_path / name).write_bytes(data)
    cause = "is a directory" if data is None else "was not written by hardwire"
    with pytest.raises(InputError, match=f"{name} {cause}.*Move it"):
        learn_from_log(tmp_path, overwrite=overwrite, callback=fail_if_started)
    assert list_file_names(tmp_path) == [name]
    assert data is None or (tmp_path / name).read_bytes() == data


@pytest.mark.parametrize("name", ["findings.json", "a.h", "checkpoint"])
def test_a_file_that_appears_during_the_run_is_kept(name, tmp_path):
    callback = call_once(lambda: (tmp_path / name).write_text("data"))
    learn_from_log(tmp_path, overwrite=True, callback=callback)
    assert read_files(tmp_path) == {name: b"data"}
    assert list_file_names(tmp_path / "run-1") == ["a.h", *RESULT_FILE_NAMES]


def test_overwrite_deletes_the_earlier_header_but_not_an_exported_one(tmp_path):
    learn_from_log(tmp_path)
    export(hardwire.load(tmp_path), name="exported", out=tmp_path)
    learn_from_log(tmp_path, name="b", overwrite=True)
    assert list_file_names(tmp_path) == ["b.h", "exported.h", *RESULT_FILE_NAMES]


def test_a_header_is_unedited_even_if_the_machine_file_was_edited(tmp_path):
    learn_from_log(tmp_path).machine.replace(period=2.0).save(tmp_path / "machine.json")
    learn_from_log(tmp_path, name="b", overwrite=True)
    assert list_file_names(tmp_path) == ["b.h", *RESULT_FILE_NAMES]


def test_an_edited_header_is_neither_replaced_nor_deleted(tmp_path, caplog):
    learn_from_log(tmp_path)
    edited_text = (tmp_path / "a.h").read_text() + "/* reviewed */\n"
    (tmp_path / "a.h").write_text(edited_text)
    with pytest.raises(InputError, match=r"a\.h was edited"):
        learn_from_log(tmp_path, overwrite=True, callback=fail_if_started)
    learn_from_log(tmp_path, name="b", overwrite=True)
    assert (tmp_path / "a.h").read_text() == edited_text
    assert "a.h may contain edits, so it is kept" in caplog.text


@pytest.mark.parametrize("name", ["Boiler", "Other"])
def test_a_released_result_is_replaced_only_with_overwrite(name, released_result):
    (released_result / "Boiler.h").unlink()
    with pytest.raises(InputError, match=r"machine\.json is an earlier result"):
        learn_from_log(released_result, name)
    machine = learn_from_log(released_result, name, overwrite=True).machine
    assert hardwire.load(released_result) == machine
    assert list_file_names(released_result) == [f"{name}.h", *RESULT_FILE_NAMES]


@pytest.mark.parametrize(("name", "kept_name"), [("Boiler", "Boiler.h.orig"), ("b", "Boiler.h")])
def test_edits_to_a_released_header_are_preserved(name, kept_name, released_result):
    edited_text = (released_result / "Boiler.h").read_text() + "/* reviewed */\n"
    (released_result / "Boiler.h").write_text(edited_text)
    learn_from_log(released_result, name, overwrite=True)
    assert (released_result / kept_name).read_text() == edited_text
    assert "reviewed" not in (released_result / f"{name}.h").read_text()


def test_an_existing_backup_of_a_header_is_not_replaced(released_result):
    (released_result / "Boiler.h.orig").write_text("data")
    with (released_result / "Boiler.h").open("a") as header:
        header.write("/* reviewed */\n")
    with pytest.raises(InputError, match=r"Boiler\.h\.orig exists"):
        learn_from_log(released_result, "Boiler", overwrite=True, callback=fail_if_started)


def test_an_interrupted_run_writes_to_a_subdirectory_of_the_earlier_result(released_result, caplog):
    expected_files = read_files(released_result)
    result = learn_cartpole(released_result, overwrite=True, callback=raise_interrupt)
    assert result.interrupted
    assert read_files(released_result) == expected_files
    assert hardwire.load(released_result / "run-1") == result.machine
    assert f"writes to {released_result / 'run-1'}" in caplog.text


@pytest.mark.parametrize(
    ("overwrite", "has_earlier_result"), [(False, False), (True, False), (True, True)]
)
def test_concurrent_runs_write_complete_results_to_separate_directories(
    overwrite, has_earlier_result, tmp_path
):
    if has_earlier_result:
        learn_from_log(tmp_path, name="earlier")
    names = ["a", "b", "c"]
    barrier = threading.Barrier(len(names))

    def learn_after_barrier(name):
        callback = call_once(lambda: barrier.wait(timeout=60))
        learn_from_log(
            tmp_path, name, seed=names.index(name), overwrite=overwrite, callback=callback
        )

    with ThreadPoolExecutor(len(names)) as executor:
        list(executor.map(learn_after_barrier, names))
    directories = [tmp_path, tmp_path / "run-1", tmp_path / "run-2"]
    seeds = [hardwire.load(directory).origin.seed for directory in directories]
    assert sorted(seeds) == [0, 1, 2]
    for directory, seed in zip(directories, seeds, strict=True):
        assert sorted(read_files(directory)) == [f"{names[seed]}.h", *RESULT_FILE_NAMES]
        assert f"<title>{names[seed]}:" in (directory / "report.html").read_text("utf-8")


def test_a_run_is_rejected_while_another_writes_the_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_WRITE_INTERVAL_SECONDS", -1)
    errors = []

    def start_other_run(_progress):
        if (tmp_path / "checkpoint").exists():
            with pytest.raises(InputError, match="checkpoint is in use by another run") as error:
                learn_from_log(tmp_path, overwrite=True)
            errors.append(error)

    learn_cartpole(tmp_path, callback=start_other_run)
    assert errors
    assert list_file_names(tmp_path) == ["cartpole.h", *RESULT_FILE_NAMES]


def test_a_run_keeps_a_checkpoint_that_appeared_after_its_start(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_WRITE_INTERVAL_SECONDS", -1)

    def crash_after_checkpoint(_progress):
        if (tmp_path / "checkpoint").exists():
            raise RuntimeError("crash")

    def start_other_run():
        with pytest.raises(RuntimeError, match="crash"):
            learn_cartpole(tmp_path, callback=crash_after_checkpoint)

    learn_from_log(tmp_path, overwrite=True, callback=call_once(start_other_run))
    assert list_file_names(tmp_path) == ["checkpoint", "run-1"]
    assert learn_cartpole(tmp_path, resume=True).machine == learn_cartpole(None).machine
    assert list_file_names(tmp_path) == ["cartpole.h", *RESULT_FILE_NAMES, "run-1"]
