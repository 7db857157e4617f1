"""The proof that faulty inputs make the outputs safe."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hardwire
from hardwire.export import constant_folding, fault_detection, lowering
from hardwire.machine import Assign, Guard, Input, Integers, Linear, Missing
from hardwire.verification import fail_safety
from hardwire.verification.fail_safety import prove_fail_safety
from tests.support.cli import run_command
from tests.support.machines import generate_protected_machine
from tests.support.parts import make_element, make_law_machine
from tests.support.properties import set_examples

INPUTS = [
    Input("air", Linear(0, 0, -40, 150), on_fault="safe"),
    Input("door", Integers(2), on_fault="safe"),
    Input("price", Linear(0, 0, 0, 99), on_fault="hold"),
]
GUARDS = [
    Guard((make_element(air=-1, bias=4),), (Assign("y", 100),)),
    Guard((make_element(air=1, bias=-90),), (Assign("y", 0),)),
    Guard((Missing("door"),), (Assign("y", 20),)),
]
HEATER = make_law_machine(make_element(air=-1, bias=60), inputs=INPUTS, guards=GUARDS)


def test_check_proves_fail_safety_and_lists_the_exceptions(tmp_path):
    HEATER.save(tmp_path / "machine.json")
    exceptions = ["when air < 5: y = 100", "when door is missing: y = 20"]
    result = run_command("check", tmp_path, "--on", "cpython")
    assert result.status == 0
    assert "fail-safe: proved for air, door\n" in result.out
    assert "".join(f"  {guard}\n" for guard in exceptions) in result.out
    summary = json.loads(run_command("check", tmp_path, "--on", "cpython", "--json").out)
    assert summary["fail_safety"] == {
        "status": "proved",
        "inputs": ["air", "door"],
        "exceptions": exceptions,
        "note": "",
    }


def test_guard_on_the_only_sensor_is_not_an_exception():
    machine = make_law_machine(make_element(air=1), inputs=INPUTS[:1], guards=GUARDS[:1])
    proof = prove_fail_safety(machine, 10)
    assert (proof.status, proof.exceptions) == ("proved", [])


@set_examples(25)
@given(st.integers(0, 2**32))
def test_random_protected_machine_is_proved_fail_safe(seed):
    machine = generate_protected_machine(seed)
    has_safe_policy = any(input_spec.on_fault == "safe" for input_spec in machine.inputs)
    expected = "proved" if has_safe_policy else "not applicable"
    assert prove_fail_safety(machine, 60).status == expected


@pytest.mark.parametrize(
    ("target", "name", "replacement"),
    [
        (lowering._Lowering, "build_usable_condition", lambda *_: constant_folding.TRUE),
        (fault_detection, "HOLD_COUNTER_RESET", 4),
        (fault_detection.SensorSampler, "_apply_policy", lambda *_: ()),
    ],
    ids=["guards read timed-out inputs", "hold lasts one step longer", "hold never times out"],
)
def test_defect_in_the_lowered_step_fails_the_proof(target, name, replacement, monkeypatch):
    monkeypatch.setattr(target, name, replacement)
    assert prove_fail_safety(HEATER, 10).status == "failed"


def test_proof_is_not_run_without_z3(monkeypatch):
    monkeypatch.setattr(fail_safety, "has_z3", lambda: False)
    assert prove_fail_safety(HEATER, 10).status == "not run"


def test_safety_property_treats_a_stuck_reading_as_missing():
    machine = make_law_machine(
        5, inputs=[Input("x", Linear(0, 0, 0, 0), on_fault="hold", stuck_after=3)]
    )
    assert hardwire.prove(machine, "x >= 1").holds
    assert hardwire.prove(machine, "missing(x) and y > 0").holds is False
    assert hardwire.prove(machine, "x >= 0 and y < 5").holds
