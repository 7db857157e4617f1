"""Wrappers of `hardwire.verify` for tests."""

import hardwire
from tests.support.c import skip_missing_tool


def verify_targets(machine, *targets, **options):
    """Return the outcome of each of `targets`. The test is skipped if a tool is missing."""
    outcomes = hardwire.verify(machine, on=targets, **{"seconds": 0.3} | options).outcomes
    for outcome in outcomes:
        if outcome.status == "not run":
            skip_missing_tool(outcome.note)
    return outcomes


def list_failures(machine, *targets, **options):
    """Return the note of each of `targets` that did not pass, by target name."""
    outcomes = verify_targets(machine, *targets, **options)
    assert outcomes
    return {outcome.target: outcome.note for outcome in outcomes if outcome.status != "passed"}
