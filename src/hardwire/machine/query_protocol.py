"""The protocol of machines that query their inputs one at a time, such as learned recognizers.

The only output names the next test to perform. Its symbols are the input names in order, followed
by one that means "done". In the first step every input is missing. Each later step receives all
test results so far.
"""

import graphlib
from collections.abc import Callable
from typing import Any

from hardwire.errors import InputError
from hardwire.machine.coders import Symbols
from hardwire.machine.model import Element, Link, Machine, iterate_operand_names


def run_queries(machine: Machine, measure: Callable[[str], Any]) -> str:
    """Call `measure(test)` for each test that `machine` requests, and return the final label."""
    require_query_protocol(machine)
    run = machine.start()
    test_results = {}
    test = run.step(None)
    while run.label is None:
        test_results[test] = measure(test)
        test = run.step(test_results)
    return run.label


def require_query_protocol(machine: Machine) -> None:
    if not machine.tariff:
        raise InputError(
            "This machine does not query its inputs. Use a machine that was learned with `label`."
        )


def validate_query_protocol(machine: Machine) -> None:
    """Raise InputError if a path has a cycle, repeats a test or reads an input before its query."""
    tests = tuple(input_spec.name for input_spec in machine.inputs)
    decoder = machine.outputs[0].decoder
    if (
        machine.signals or machine.guards or machine.outputs[1:]
        or machine.outputs[0].is_limited
        or machine.observation or machine.action
        or any(input_spec.is_sensor for input_spec in machine.inputs)
        or not isinstance(decoder, Symbols) or decoder.names[:-1] != tests
        or not machine.tariff or len(machine.tariff.prices) != len(tests)
    ):  # fmt: skip
        raise InputError(
            "a machine with a tariff must have one price per input, and one output whose symbols "
            'are the input names followed by one for "done". It cannot have linear inputs, fault '
            "policies, output limits, signals, guards or layouts"
        )
    states = {state.name: state for state in machine.states}
    successors = {name: [link.to for link in state.links] for name, state in states.items()}
    try:
        topological_order = list(graphlib.TopologicalSorter(successors).static_order())[::-1]
    except graphlib.CycleError as error:
        raise InputError(
            f'state "{error.args[1][0]}" is on a cycle, but a machine with a tariff must be acyclic'
        ) from None
    # Forward data-flow analysis. For each reachable state, `queried` holds the tests that are
    # queried on every path to it (must) and those that are queried on some path (may).
    queried: dict[str, tuple[set[str], set[str]]] = {machine.states[0].name: (set(), set())}
    for name in filter(queried.__contains__, topological_order):
        must_set, may_set = queried[name]
        for link_number, link in enumerate(states[name].links, 1):
            location = f'state "{name}", link {link_number}'
            if unqueried := _collect_operand_names(link) - must_set:
                raise InputError(
                    f'{location}: it reads "{min(unqueried)}", which may not have been asked for '
                    "on every path to this state"
                )
            code = link.do[0].value
            enters_terminal = states[link.to].label is not None
            if type(code) is not int or (code == len(tests)) != enters_terminal:
                raise InputError(
                    f'{location}: its output must be a constant: "done" if it enters a terminal '
                    "state, and a test otherwise"
                )
            new_tests = set(tests[code : code + 1])
            if new_tests & may_set:
                raise InputError(f'{location}: it may query "{tests[code]}" a second time')
            next_must_set, next_may_set = queried.get(link.to, (must_set | new_tests, may_set))
            queried[link.to] = (
                next_must_set & (must_set | new_tests),
                next_may_set | may_set | new_tests,
            )


def _collect_operand_names(link: Link) -> set[str]:
    names: set[str] = set()
    for condition in link.when:
        if isinstance(condition, Element):
            names.update(iterate_operand_names([condition]))
        else:
            names.add(condition.of)
    return names
