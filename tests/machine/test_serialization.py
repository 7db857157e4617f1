"""Saving, loading and the schema of machine.json."""

import contextlib
import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hardwire.errors import InputError
from hardwire.machine import Origin, load, serialization
from hardwire.machine.layout import Array, Group, Scalar
from hardwire.machine.runtime.replay import replay_runs
from tests.support.machines import (
    generate_any_machine,
    generate_machine,
    generate_protected_machine,
)
from tests.support.parts import make_element, make_law_machine

SCHEMA = json.loads((Path(__file__).parents[2] / "docs/machine.schema.json").read_text("utf-8"))
MACHINE_WITH_METADATA = make_law_machine(
    make_element(x=3),
    observation=Group((Array((1, 1), "float32"),), ("θ",)),
    action=Scalar(),
    origin=Origin("oven.py:oven", {"target": -40.5, "states": None}, 3, 9000, {"numpy": "2.0"}),
)
TEXT = serialization.serialize_machine(MACHINE_WITH_METADATA)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("file") / "machine.json"


@given(
    st.integers(0, 10**6).map(generate_any_machine)
    | st.integers(0, 10**6).map(generate_protected_machine)
    | st.just(MACHINE_WITH_METADATA)
)
def test_save_and_load_round_trip(path, machine):
    machine.save(path)
    assert load(path) == machine


def test_load_reads_machine_json_from_directory(tmp_path):
    MACHINE_WITH_METADATA.save(tmp_path / "machine.json")
    assert load(tmp_path) == MACHINE_WITH_METADATA


def test_changing_one_weight_changes_one_line():
    before, after = (
        serialization.serialize_machine(make_law_machine(make_element(x=weight))).splitlines()
        for weight in (3, 5)
    )
    assert sum(old != new for old, new in zip(before, after, strict=True)) == 1


def test_published_schema_is_up_to_date():
    assert json.loads(json.dumps(serialization.build_schema())) == SCHEMA


def test_schema_accepts_saved_machines_and_rejects_invalid_documents():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    validator = jsonschema.Draft202012Validator(SCHEMA)
    for machine in (
        MACHINE_WITH_METADATA,
        *map(generate_machine, range(10)),
        *map(generate_protected_machine, range(10)),
    ):
        validator.validate(json.loads(serialization.serialize_machine(machine)))
    for replacement in (('"format": 2', '"format": 3'), ('"weight": 3', '"weight": "3"')):
        assert not validator.is_valid(json.loads(TEXT.replace(*replacement)))


INVALID_FILES = {
    "line 1, column 1: damaged, or not a machine file": "",
    "line 2, column 3: damaged": '{\n  "form',
    ": damaged, or not a machine file.": "[" * 100_000,
    'it has no "format" key': "[1]",
    "not a machine file": TEXT.replace('"format": 2', '"format": true'),
    "format 3, but this version of hardwire reads formats up to 2. Upgrade": TEXT.replace(
        '"format": 2', '"format": 3'
    ),
    "unknown field `wieght`": TEXT.replace("weight", "wieght"),
    "Expected `int`, got `float`": TEXT.replace('"weight": 3', '"weight": 3.5'),
    'state "on", link 1: no state "of"': TEXT.replace('"to": "on"', '"to": "of"'),
    "a sum could reach": TEXT.replace('"weight": 3', '"weight": 300000000'),
    "NaN is not a valid JSON number": TEXT.replace('"scale": 1.0', '"scale": NaN'),
    "number 1e999 is too large": TEXT.replace('"scale": 1.0', '"scale": 1e999'),
    "begins 999999999999 is too large": TEXT.replace('"weight": 3', '"weight": ' + "9" * 5000),
    '"weight" is given 2 times': TEXT.replace('"weight": 3', '"weight": 3, "weight": 4'),
    "damaged": TEXT.replace("θ", "\\ud800"),
}


@pytest.mark.parametrize(("message", "text"), INVALID_FILES.items(), ids=list(INVALID_FILES))
def test_invalid_file_error_names_path_and_cause(path, message, text):
    path.write_text(text, encoding="utf-8")
    with pytest.raises(InputError) as raised:
        load(path)
    assert str(raised.value).startswith(str(path))
    assert message in str(raised.value)


@given(st.integers(0, len(TEXT)), st.integers(0, 9), st.binary(max_size=3))
def test_random_corruption_raises_only_input_error(path, start, length, inserted_bytes):
    data = TEXT.encode()
    path.write_bytes(data[:start] + inserted_bytes + data[start + length :])
    with contextlib.suppress(InputError):
        load(path).start().step(None)


def test_missing_or_oversized_file_is_rejected(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"machine\.json: cannot read it: No such file"):
        load(tmp_path)
    MACHINE_WITH_METADATA.save(tmp_path / "machine.json")
    monkeypatch.setattr(serialization, "MAX_FILE_BYTES", 100)
    with pytest.raises(InputError, match="larger than the limit"):
        load(tmp_path)


def test_failed_save_leaves_no_temporary_file(tmp_path):
    (tmp_path / "directory").mkdir()
    with pytest.raises(InputError, match="directory: cannot write it"):
        MACHINE_WITH_METADATA.save(tmp_path / "directory")
    assert [item.name for item in tmp_path.iterdir()] == ["directory"]


@pytest.mark.parametrize(
    "path", sorted(Path("tests/formats").glob("*.json")), ids=lambda path: path.stem
)
def test_file_of_earlier_release_gives_same_outputs(path):
    """The CSV file of the same name has the inputs, outputs and state of two 20-step runs."""
    machine = load(path)
    rows = np.loadtxt(path.with_suffix(".csv"), delimiter=",", dtype="f4")
    inputs, expected = np.hsplit(rows, [len(machine.inputs)])
    actual = np.column_stack(replay_runs(machine, np.split(inputs, 2))[:2])
    np.testing.assert_array_equal(actual.astype("f4"), expected)
