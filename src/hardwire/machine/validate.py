"""Validation of a whole machine: names, evaluation order, ranges and overflow."""

import collections
import contextlib
import math
from collections.abc import Iterable, Iterator

from hardwire.errors import InputError, suggest_names
from hardwire.machine.base import CODE_LIMIT, MISSING, SUM_LIMIT, require_integer
from hardwire.machine.blocks import collect_blocks
from hardwire.machine.coders import Linear, Scaled
from hardwire.machine.model import (
    Among,
    Element,
    Guard,
    Link,
    Machine,
    Output,
    Signal,
    State,
    Term,
    Value,
    iterate_rule_elements,
)
from hardwire.machine.query_protocol import validate_query_protocol
from hardwire.machine.ranges import Range, get_declared_range

_CODE_RANGE = Range(-CODE_LIMIT, CODE_LIMIT)


def validate_machine(machine: Machine) -> None:
    """Raise InputError, naming the location, unless every step of `machine` is well defined."""
    for field in ("inputs", "outputs", "states"):
        require_integer(f"the number of {field}", len(getattr(machine, field)), 1, CODE_LIMIT)
    _require_unique_names(machine.names)
    _require_unique_names(state.name for state in machine.states)
    if machine.period is not None and not 0 < machine.period < math.inf:
        raise InputError(f"the period must be a positive number of seconds, not {machine.period}")
    if machine.observation and machine.observation.size != len(machine.inputs):
        raise InputError(
            f"the observation layout has size {machine.observation.size}, but the number of "
            f"inputs is {len(machine.inputs)}"
        )
    if machine.action and machine.action.size != len(machine.outputs):
        raise InputError(
            f"the action layout has size {machine.action.size}, but the number of outputs is "
            f"{len(machine.outputs)}"
        )
    if machine.states[0].label is not None:
        raise InputError(
            f'state "{machine.states[0].name}" is the initial state, so it cannot be terminal'
        )
    _Validator(machine).validate_nodes()
    collect_blocks(machine.signals)
    if machine.tariff:
        if machine.has_wide_inputs:
            raise InputError("a machine with a tariff cannot have input codes beyond int16")
        validate_query_protocol(machine)


def _require_unique_names(names: Iterable[str]) -> None:
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise InputError(f'the name "{name}" is used {count} times, but must be unique')


@contextlib.contextmanager
def _prefix_errors(location: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from None


class _Validator:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._input_names = {input_spec.name for input_spec in machine.inputs}
        self._unobservable_names = {
            input_spec.name for input_spec in machine.inputs if not input_spec.is_sensor
        }
        self._wide_names = {input_spec.name for input_spec in machine.inputs if input_spec.is_wide}
        self._output_names = {output.name for output in machine.outputs}
        self._state_names = {state.name for state in machine.states}
        self._code_counts = {
            input_spec.name: input_spec.coder.count
            for input_spec in machine.inputs
            if not isinstance(input_spec.coder, Linear)
        }
        self._assignable_ranges = {
            signal.name: get_declared_range(signal.element) for signal in machine.signals
        }
        for output in machine.outputs:
            if isinstance(output.decoder, Scaled):
                self._assignable_ranges[output.name] = _CODE_RANGE
            else:
                self._code_counts[output.name] = output.decoder.count
                self._assignable_ranges[output.name] = Range(0, output.decoder.count - 1)
        self._computed_names = set(self._input_names)
        self._initialized_names = self._output_names | {
            signal.name for signal in machine.signals if signal.reset is not None
        }

    def validate_nodes(self) -> None:
        for output in self._machine.outputs:
            self._validate_output(output)
        for signal in self._machine.signals:
            with _prefix_errors(f'signal "{signal.name}"'):
                self._validate_signal(signal)
            self._computed_names.add(signal.name)
        for state in self._machine.states:
            self._validate_state(state)
        for guard_number, guard in enumerate(self._machine.guards, 1):
            with _prefix_errors(f"guard {guard_number}"):
                self._validate_guard(guard)

    def _validate_output(self, output: Output) -> None:
        require_integer(
            f'the safe code of "{output.name}"', output.safe, *self._assignable_ranges[output.name]
        )
        if output.unless is not None and (
            output.unless not in self._input_names or self._code_counts.get(output.unless) != 2
        ):
            raise InputError(
                f'output "{output.name}": "unless" must name an input with two symbols, not '
                f'"{output.unless}"'
            )

    def _validate_signal(self, signal: Signal) -> None:
        low, high = declared_range = get_declared_range(signal.element)
        if not declared_range.is_within(_CODE_RANGE):
            raise InputError(
                f"its element must have low and high within ±{CODE_LIMIT}, not {low} and {high}"
            )
        if signal.reset is not None:
            require_integer("its reset value", signal.reset, low, high)
        self._validate_element(signal.element, signal.carry)

    def _validate_state(self, state: State) -> None:
        if bool(state.links) == (state.label is not None):
            raise InputError(
                f'state "{state.name}" must have either links or, if terminal, a label'
            )
        for link_number, link in enumerate(state.links, 1):
            with _prefix_errors(f'state "{state.name}", link {link_number}'):
                if bool(link.when) == (link_number == len(state.links)):
                    raise InputError(
                        'every link must have a "when" except the last, which is the default '
                        "and must have none"
                    )
                if link.to not in self._state_names:
                    hint = suggest_names(link.to, self._state_names)
                    raise InputError(f'no state "{link.to}".{hint}')
                self._validate_rule(link)
                if unassigned := self._output_names - {assignment.name for assignment in link.do}:
                    raise InputError(f'it does not assign the output "{min(unassigned)}"')

    def _validate_guard(self, guard: Guard) -> None:
        self._validate_rule(guard)
        if not guard.when or not guard.do:
            raise InputError("it must have at least one condition and one assignment")
        for assignment in guard.do:
            if assignment.name not in self._output_names or type(assignment.value) is not int:
                raise InputError("a guard can only assign constant codes to outputs")

    def _validate_rule(self, rule: Link | Guard) -> None:
        for condition in rule.when:
            if isinstance(condition, Element):
                continue
            if condition.of not in self._input_names:
                hint = suggest_names(condition.of, self._input_names)
                raise InputError(f'no input "{condition.of}".{hint}')
            if isinstance(condition, Among):
                self._validate_set_test(condition.of, condition.codes)
        _require_unique_names(assignment.name for assignment in rule.do)
        for assignment in rule.do:
            self._validate_assignment(assignment.name, assignment.value)
        for element in iterate_rule_elements(rule):
            if element.adaptive:
                raise InputError("only a signal's element can be adaptive")
            self._validate_element(element)

    def _validate_assignment(self, name: str, value: Value) -> None:
        if name not in self._assignable_ranges:
            hint = suggest_names(name, self._assignable_ranges)
            raise InputError(f'no output or signal "{name}".{hint}')
        for bound in get_declared_range(value):
            require_integer(
                f'each code assigned to "{name}"', bound, *self._assignable_ranges[name]
            )

    def _validate_element(self, element: Element, carry: bool = False) -> None:
        for term in element.terms:
            self._validate_term(term)
            if element.adaptive and term.of in self._wide_names:
                raise InputError(
                    f'an adaptive element cannot read "{term.of}", whose codes exceed int16'
                )
        sum_bound = self._machine.ranges.compute_partial_sum_bound(element, carry)
        if sum_bound > SUM_LIMIT:
            remedy = "Use smaller weights"
            if element.has_products:
                remedy += ", or narrower ranges for the operands of a product"
            raise InputError(
                f"a sum could reach {sum_bound}, but the limit is ±(2^30 - 1). {remedy}."
            )

    def _validate_term(self, term: Term) -> None:
        defined_names = self._machine.ranges.of
        for name in term.operand_names:
            if name not in defined_names:
                hint = suggest_names(name, defined_names)
                raise InputError(f'no input, signal or output "{name}".{hint}')
        if term.times is not None and term.times not in self._computed_names:
            raise InputError(
                f'"times" must name an input or an earlier signal, not "{term.times}". Only "of" '
                'can be read with "last".'
            )
        reads_initialized_value = term.last and term.of in self._initialized_names
        if term.of not in self._computed_names and not reads_initialized_value:
            raise InputError(
                f'"{term.of}" is read before it is computed. Read its "last" value instead, which '
                "for a signal requires a reset value."
            )
        if term.last > 1 and term.of not in self._initialized_names - self._output_names:
            raise InputError(
                f'"{term.of}" is read with a delay of {term.last} steps, so it must be a signal '
                "with a reset value"
            )
        if term.among is not None:
            self._validate_set_test(term.of, term.among)

    def _validate_set_test(self, name: str, codes: tuple[int, ...]) -> None:
        if name not in self._code_counts:
            raise InputError(f'"{name}" is continuous, so it cannot be tested against a set')
        if not codes:
            raise InputError(f'the set that "{name}" is tested against is empty')
        for code in codes:
            if code != MISSING or name not in self._unobservable_names:
                require_integer(f'a code of "{name}"', code, 0, self._code_counts[name] - 1)
