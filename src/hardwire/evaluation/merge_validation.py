"""Merging of recognizers, with validation on every case that an environment lists."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from hardwire.errors import InputError
from hardwire.machine import Cuts, Machine
from hardwire.machine.passes.merge import merge_prefix_trees, merge_sequentially
from hardwire.machine.passes.recognizer_trees import (
    Recognizer,
    create_conflict_error,
    require_consistent_labels,
)
from hardwire.rollout.python_loop import format_user_exception
from hardwire.rollout.simulator import Simulator
from hardwire.sources.gymnasium.environment import GymnasiumSimulator

_MAX_CASES = 100_000
# The descriptions of the merge constructions, as machine.json stores them in its origin.
_PREFIX_TREE_MERGE = "by the paper's rules"
_RESUMING_MERGE = "sequentially, since the paper's rules misclassify a case"
_RESTARTING_MERGE = "sequentially, with each recognizer restarted"


def merge_recognizers(
    recognizers: Sequence[Recognizer], simulator: Simulator | None
) -> tuple[Machine, str]:
    """Return the merged machine, and a description of its construction and validation.

    With a `simulator`, use the first construction that agrees with `recognizers` on all its cases.
    """
    first = recognizers[0]
    expected_interface = _get_interface(first.machine)
    for recognizer in recognizers[1:]:
        for field, value in _get_interface(recognizer.machine).items():
            if value != expected_interface[field]:
                raise InputError(f"{first.name} and {recognizer.name} differ in their {field}.")
    if simulator is None:
        require_consistent_labels(recognizers)
        return merge_sequentially(recognizers, resume=False), _RESTARTING_MERGE

    simulator.require_matching_ports(first.machine)
    cases = _list_cases(simulator)
    expected_labels = [_find_expected_label(recognizers, simulator, case) for case in cases]
    constructions: dict[str, Callable[[], Machine]] = {
        _PREFIX_TREE_MERGE: lambda: merge_prefix_trees(recognizers),
        _RESUMING_MERGE: lambda: merge_sequentially(recognizers, resume=True),
        _RESTARTING_MERGE: lambda: merge_sequentially(recognizers, resume=False),
    }
    for description, build_machine in constructions.items():
        machine = build_machine()
        misclassified_cases = [
            case
            for case, expected_label in zip(cases, expected_labels, strict=True)
            if classify_case(machine, simulator, case) != expected_label
        ]
        if not misclassified_cases:
            return machine, f"{description}; right on all {len(cases):,} cases"
    raise InputError(
        f"{simulator.name}: no merged machine agrees with the recognizers on the case "
        f'"{misclassified_cases[0]}". Validation needs deterministic observations, so disable any '
        "noise."
    )


def _get_interface(machine: Machine) -> dict[str, object]:
    """Return the properties of `machine` that all merged recognizers must have in common.

    The safe output codes are included only if an input has fault protection, which outputs them.
    """
    fault_policies = [
        (spec.on_fault, spec.stuck_after) for spec in machine.inputs if spec.is_protected
    ]
    inputs = [
        (spec.name, spec.coder.points if isinstance(spec.coder, Cuts) else spec.coder, spec.unit)
        for spec in machine.inputs
    ]
    outputs = [spec if fault_policies else replace(spec, safe=0) for spec in machine.outputs]
    return {
        "inputs": inputs,
        "fault policies": fault_policies,
        "outputs": outputs,
        "period": machine.period,
    }


def _list_cases(simulator: Simulator) -> list[Any]:
    cases: Sequence[Any] = ()
    if isinstance(simulator, GymnasiumSimulator):
        cases = getattr(simulator.env.unwrapped, "cases", ())
    if not 0 < len(cases) <= _MAX_CASES:
        raise InputError(
            f'{simulator.name} must list 1 to {_MAX_CASES:,} cases in the attribute "cases", and '
            'select one in reset(options={"case": case}). To merge without validation, omit `on`.'
        )
    return list(cases)


def _find_expected_label(
    recognizers: Sequence[Recognizer], simulator: Simulator, case: Any
) -> str | None:
    """Return the label that `recognizers` give `case`, or raise InputError if they conflict."""
    recognizers_by_label = {
        classify_case(recognizer.machine, simulator, case): recognizer for recognizer in recognizers
    }
    recognizers_by_label.pop(None, None)
    if len(recognizers_by_label) > 1:
        first, second, *_ = recognizers_by_label.values()
        raise create_conflict_error(first, second, f'the case "{case}"')
    return next(iter(recognizers_by_label), None)


def classify_case(machine: Machine, simulator: Simulator, case: Any) -> str | None:
    """Return the label that `machine` gives `case`, or None. The time limit is ignored."""
    *_, label = iterate_labels(machine, simulator, case)
    return label


def iterate_labels(machine: Machine, simulator: Simulator, case: Any) -> Iterator[str | None]:
    """Yield the label of `machine` after each step on `case`.

    Stop when the machine has a label or enters a cycle, or when the episode terminates.
    """
    assert isinstance(simulator, GymnasiumSimulator)
    run = machine.start()
    env = simulator.env
    visited_configurations = set()
    try:
        observation, _ = env.reset(seed=0, options={"case": case})
        for _ in range(2 * len(machine.states) + 2):
            action = run.step(observation)
            yield run.label
            if run.label is not None:
                return
            configuration = run.state, repr(observation)
            if configuration in visited_configurations:
                return
            visited_configurations.add(configuration)
            observation, _, terminated, _, _ = env.step(action)
            if terminated:
                return
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f'{format_user_exception(error, simulator.name)} in the case "{case}".'
        ) from error
