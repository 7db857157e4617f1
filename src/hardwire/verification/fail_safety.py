"""The proof that a faulty input makes every output safe, except where a listed guard applies."""

import time
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace
lazy import z3

from hardwire.machine import Assign, Guard, Input, Integers, Link, Machine, Output
from hardwire.machine.base import HOLD_COUNTER_RESET
from hardwire.machine.model import list_operands
from hardwire.names import make_unique_name
from hardwire.report.formulas import FormulaFormatter
from hardwire.report.protection import describe_missing_protection
from hardwire.report.text import describe_guard
from hardwire.verification.coverage import Z3_MISSING_MESSAGE, has_z3
lazy from hardwire.verification.model_checker import check_satisfiability
lazy from hardwire.verification.smt_encoding import Formula, Frame, TransitionSystem


@dataclass(frozen=True)
class FailSafety:
    """Whether every output is safe from the third consecutive faulty reading of any of `inputs`.

    `exceptions` lists the guards that may force another value then. Each reads only inputs that
    are not faulty, or tests for a missing reading. `note` gives the reason if there is no proof.
    """

    status: Literal["proved", "failed", "undecided", "not run", "unprotected", "not applicable"]
    inputs: list[str] = field(default_factory=list)
    exceptions: list[str] = field(default_factory=list)
    note: str = ""


def prove_fail_safety(machine: Machine, timeout_seconds: float) -> FailSafety:
    """Prove fail-safety for the inputs of `machine` whose fault policy is "safe"."""
    if warning := describe_missing_protection(machine):
        return FailSafety("unprotected", note=warning)
    inputs = [input_spec for input_spec in machine.inputs if input_spec.on_fault == "safe"]
    if not inputs:
        return FailSafety("not applicable", note='no input has the fault policy "safe"')
    input_names = [input_spec.name for input_spec in inputs]
    if not has_z3():
        return FailSafety("not run", input_names, note=Z3_MISSING_MESSAGE)
    deadline = time.perf_counter() + timeout_seconds
    exceptions = _list_exceptions(machine, set(input_names))
    solver = _encode_violation(machine, inputs, exceptions)
    status = check_satisfiability(solver, deadline - time.perf_counter())
    if status == z3.unknown:
        return FailSafety("undecided", input_names, note="not decided in the time allowed")
    if status == z3.sat:
        return FailSafety(
            "failed", input_names, note="an output can be unsafe after the third faulty reading"
        )
    formatter = FormulaFormatter(machine)
    descriptions = [describe_guard(guard, formatter) for guard in exceptions]
    return FailSafety("proved", input_names, descriptions)


def _list_exceptions(machine: Machine, input_names: set[str]) -> list[Guard]:
    """Return the guards that force an unsafe code while one of `input_names` has timed out."""
    safe_codes = {output_spec.name: output_spec.safe for output_spec in machine.outputs}
    return [
        guard
        for guard in dict.fromkeys(machine.guards)
        if any(assignment.value != safe_codes[assignment.name] for assignment in guard.do)
        and not machine.reads_computed_values(guard)
        and not input_names.issubset(list_operands(guard))
    ]


def _encode_violation(machine: Machine, inputs: list[Input], exceptions: list[Guard]) -> Formula:
    """Return a solver that is satisfiable if one step can violate a lemma of fail-safety.

    The step starts from any memory and reads any input codes. These lemmas imply fail-safety by
    induction:

    1. A code outside the valid range is a fault.
    2. A fault decreases the input's hold counter, which is at most HOLD_COUNTER_RESET, unless the
       counter is 0.
    3. While that counter is 0, each output is safe or is forced by one of the `exceptions`, none of
       whose operands is faulty.
    """
    instrumented_machine, witness_names = _add_witnesses(machine, exceptions)
    system = TransitionSystem(instrumented_machine)
    memory = system.create_symbolic_memory()
    frame = Frame(system, memory, allows_any_code=True)
    memory_indices = {
        (variable.role, variable.name): i for i, variable in enumerate(system.variables)
    }
    violations = []
    timeouts = []
    for input_spec in inputs:
        code = frame.inputs[input_spec.name]
        is_faulty = frame.is_missing[input_spec.name]
        low, high = input_spec.valid_codes
        counter_index = memory_indices["grace", input_spec.name]
        counter = memory[counter_index]
        next_counter = frame.next_memory[counter_index]
        is_decreased = z3.And(
            next_counter < HOLD_COUNTER_RESET, z3.Or(next_counter < counter, next_counter == 0)
        )
        violations.append(z3.And(z3.Or(code < low, code > high), z3.Not(is_faulty)))
        violations.append(z3.And(is_faulty, z3.Not(is_decreased)))
        timeouts.append(next_counter == 0)
    protected_inputs = {input_spec.name for input_spec in machine.inputs if input_spec.is_protected}
    for output_spec in machine.outputs:
        code = frame.outputs[output_spec.name]
        witness = frame.outputs[witness_names[output_spec.name]]
        allowed_cases = [code == output_spec.safe]
        for number, guard in enumerate(exceptions, 1):
            faults = [
                frame.is_missing[name] for name in list_operands(guard) if name in protected_inputs
            ]
            allowed_cases += (
                z3.And(witness == number, code == assignment.value, z3.Not(z3.Or(faults)))
                for assignment in guard.do
                if assignment.name == output_spec.name
            )
        violations.append(z3.And(z3.Or(timeouts), z3.Not(z3.Or(allowed_cases))))
    solver = z3.Solver()
    solver.add(system.encode_memory_bounds(memory), *frame.constraints, z3.Or(violations))
    return solver


def _add_witnesses(machine: Machine, exceptions: list[Guard]) -> tuple[Machine, dict[str, str]]:
    """Return `machine` with a witness output for each output, and the witness name of each.

    A witness is the 1-based number of the exception that last assigned its output, or else 0.
    """
    used_names = set(machine.names)
    witness_names = {
        output_spec.name: make_unique_name("witness", used_names) for output_spec in machine.outputs
    }
    exception_numbers = {guard: number for number, guard in enumerate(exceptions, 1)}

    def add_assignments[Rule: (Link, Guard)](rule: Rule, number: int) -> Rule:
        witness_assignments: list[Assign] = [
            Assign(witness_names[assignment.name], number)
            for assignment in rule.do
            if assignment.name in witness_names
        ]
        return replace(rule, do=(*rule.do, *witness_assignments))

    witnesses = (Output(name, Integers(len(exceptions) + 1)) for name in witness_names.values())
    instrumented_machine = machine.replace(
        outputs=(*machine.outputs, *witnesses),
        states=[
            replace(state, links=[add_assignments(link, 0) for link in state.links])
            for state in machine.states
        ],
        guards=[
            add_assignments(guard, exception_numbers.get(guard, 0)) for guard in machine.guards
        ],
        action=None,
    )
    return instrumented_machine, witness_names
