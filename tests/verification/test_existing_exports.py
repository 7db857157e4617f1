"""`check --exports`: conformance of existing files that are edited or missing."""

import random

import pytest

import hardwire
from hardwire import InputError
from hardwire.export import export
from hardwire.machine import Input, Linear, Signal
from tests.support.check import list_failures, verify_targets
from tests.support.machines import generate_adaptive_machine
from tests.support.parts import make_element, make_law_machine, make_link, make_machine


def write_edited_export(machine, language, output_directory, file, old, new):
    """Export `machine`, replace `old` with `new` in `file`, and return options for `verify`."""
    export(machine, language, name="m", out=output_directory, overwrite=True)
    text = (output_directory / file).read_text()
    assert old in text
    (output_directory / file).write_text(text.replace(old, new, 1))
    return {"exports": output_directory, "name": "m"}


def test_mutated_arduino_library_fails_conformance(tmp_path):
    machine = make_machine(make_link(make_element(x=1, bias=-50), y=1), make_link(y=0))
    options = write_edited_export(machine, "arduino", tmp_path, "m/src/m.h", ">= 50", "> 50")
    assert "differs from Python" in list_failures(machine, "arduino", **options)["arduino"]


@pytest.mark.parametrize("bit", [0, 13, 22])
def test_off_by_one_weight_is_detected_behind_a_thermometer_code(bit, tmp_path):
    inputs = [Input(f"x{i}", Linear(0, 0, -9000, 9000)) for i in range(4)]
    bits = [
        Signal(f"b{i}", make_element(**{f"x{i % 4}": 2}, bias=20 * i - 301, low=-1, high=1))
        for i in range(32)
    ]
    weights = random.Random(1).choices(range(2, 128), k=32)
    weighted_sum = make_element(
        **{signal.name: weight for signal, weight in zip(bits, weights, strict=True)}
    )
    machine = make_machine(
        make_link(weighted_sum, y=1), make_link(y=0), inputs=inputs, signals=bits
    )
    old, new = (f"{weights[bit] + offset} * self._sig_b{bit}" for offset in (0, 1))
    assert list_failures(
        machine, "cpython", **write_edited_export(machine, "python", tmp_path, "m.py", old, new)
    )


def test_edited_file_that_passes_is_reported(tmp_path):
    options = write_edited_export(
        make_law_machine(1), "python", tmp_path, "m.py", "class ", "# Edited.\nclass "
    )
    (outcome,) = verify_targets(make_law_machine(1), "cpython", **options)
    assert (outcome.status, outcome.note) == ("passed", "differs from a new export: m.py")


def test_requested_target_without_an_export_is_an_error(tmp_path):
    export(make_law_machine(1), "python", name="m", out=tmp_path)
    with pytest.raises(InputError, match='no export named "m" for host'):
        hardwire.verify(make_law_machine(1), on=["cpython", "host"], exports=tmp_path, name="m")
    with pytest.raises(InputError, match="not python"):
        hardwire.verify(generate_adaptive_machine(0), on=["cpython"], adaptive=True)


def test_missing_module_is_not_replaced_by_a_generated_one(tmp_path):
    export(make_law_machine(1), "verilog", name="m", out=tmp_path)
    (tmp_path / "m.v").unlink()
    with pytest.raises(InputError, match="no export named"):
        hardwire.verify(make_law_machine(1), on=["icarus"], exports=tmp_path, name="m")
