"""`hardwire check`: compare the exports with the interpreter, or prove a safety property."""

import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated
lazy import json

import typer
from typer import Option
lazy import polars as pl

from hardwire.cli import flags
from hardwire.cli.keywords import collect_keywords
from hardwire.cli.messages import format_message, print_message
from hardwire.cli.startup import suspend_garbage_collection
from hardwire.errors import InputError
lazy from hardwire.api.verify import VerificationResult, prove
lazy from hardwire.machine import load
lazy from hardwire.report.formatting import format_name, format_symbol
lazy from hardwire.report.protection import describe_missing_protection
lazy from hardwire.tasks.inference import format_csv
lazy from hardwire.verification.conformance import Outcome
lazy from hardwire.verification.coverage import Z3_MISSING_MESSAGE, Coverage, has_z3
lazy from hardwire.verification.fail_safety import FailSafety

_FAULT_COVERAGE_NOTE = (
    "A reading outside its valid range counts as missing, so no comparison with it holds. To cover "
    "it, add a test such as `or missing(NAME)`."
)
_METRIC_FORMATS = {
    "steps": "{:,} steps identical",
    "flash": "flash {:,} bytes",
    "ram": "RAM {:,} bytes",
    "cycles": "at worst {:,} cycles",
    "luts": "{:,} LUTs",
    "megahertz": "{} MHz",
}


def check_machine(
    context: typer.Context,
    machine: flags.MachinePath,
    never: Annotated[
        str | None, Option(metavar="CONDITION", help="Prove that this never holds, instead.")
    ] = None,
    on: Annotated[list[str] | None, Option(help="Check only this target. Repeatable.")] = None,
    exports: Annotated[
        Path | None, Option(help="Check the files in this directory, instead of new exports.")
    ] = None,
    name: flags.Name = None,
    adaptive: flags.Adaptive = False,
    triplicate: flags.Triplicate = False,
    seed: flags.DeviceSeed = 0,
    seconds: Annotated[float, Option(help="The time limit of the proofs.")] = 30,
    as_json: flags.Json = False,
) -> None:
    """Compare every output bit of each export with Python's, and prove fail-safety."""
    keywords = collect_keywords(context, exclude=["never"])
    with suspend_garbage_collection():
        from hardwire.api.verify import verify

    if never is not None:
        if on or exports or adaptive or triplicate:
            raise InputError(
                "--never is about the machine with its current weights, not an export. "
                "Leave out --on, --exports, --adaptive and --triplicate."
            )
        raise typer.Exit(0 if _prove_property(machine, never, seconds, as_json) else 1)
    result = verify(**keywords)
    if as_json:
        print(json.dumps(dataclasses.asdict(result) | {"passed": result.passed}))
    else:
        print(format_message("\n".join(_format_result(result))))
    raise typer.Exit(0 if result.passed else 1)


def _prove_property(path: Path, never: str, seconds: float, as_json: bool) -> bool:
    """Print the outcome of the proof, and return whether the property was proved."""
    machine = load(path)
    proof = prove(machine, never, seconds=seconds)
    if proof.holds and (warning := describe_missing_protection(machine)):
        print_message(warning)
    elif proof.holds and any(input_spec.is_protected for input_spec in machine.inputs):
        print_message(_FAULT_COVERAGE_NOTE)
    if as_json:
        print(json.dumps(dataclasses.asdict(proof)))
    elif proof.holds:
        print(f"proved: never {never}, for all inputs and histories")
    elif proof.holds is None:
        print(f"not decided in the time allowed; it holds for the first {proof.steps:,} steps")
    else:
        print_message(f"violated in step {len(proof.inputs)}, by these inputs:")
        # An empty row would be skipped by `hardwire run`, so a missing reading is written as NaN.
        sys.stdout.write(format_csv(pl.DataFrame(proof.inputs, infer_schema_length=None), "NaN"))
    return bool(proof.holds)


def _format_result(result: VerificationResult) -> Iterator[str]:
    yield from map(_format_outcome, result.outcomes)
    yield from _format_coverage(result.coverage)
    yield from _format_fail_safety(result.fail_safety)
    statuses = [outcome.status for outcome in result.outcomes]
    yield ", ".join(
        f"{statuses.count(status)} {status}" for status in ("passed", "failed", "not run")
    )


def _format_outcome(outcome: Outcome) -> str:
    metrics = [_METRIC_FORMATS[key].format(value) for key, value in outcome.figures.items()]
    if "luts" in outcome.figures and "megahertz" not in outcome.figures:
        metrics.append("too many for a UP5K")
    status = "FAILED" if outcome.status == "failed" else outcome.status
    details = "; ".join(filter(None, (", ".join(metrics), outcome.note)))
    return f"{outcome.target:12} {status:8} {details}".rstrip()


def _format_coverage(coverage: Coverage) -> Iterator[str]:
    covered_count = coverage.links - len(coverage.dead) - len(coverage.undecided)
    yield f"\nThe inputs took {covered_count:,} of {coverage.links:,} links."
    for state in coverage.unreachable:
        yield f"unreachable state: {format_symbol(state)}"
    for state, number in coverage.dead:
        if state not in coverage.unreachable:
            yield f"dead link: state {format_symbol(state)}, link {number}"
    reason = "not decided in the time allowed" if has_z3() else Z3_MISSING_MESSAGE
    for state, number in coverage.undecided:
        yield f"link not taken: state {format_symbol(state)}, link {number} ({reason})"


def _format_fail_safety(proof: FailSafety) -> Iterator[str]:
    if proof.status != "proved":
        status = "FAILED" if proof.status == "failed" else proof.status
        yield f"fail-safe: {status}: {proof.note}"
        return
    yield f"fail-safe: proved for {', '.join(map(format_name, proof.inputs))}"
    yield "From the third faulty reading of one of those, every output is safe."
    if proof.exceptions:
        yield "These guards are exceptions. Each acts only on working inputs, or says missing:"
    for guard in proof.exceptions:
        yield f"  {guard}"
