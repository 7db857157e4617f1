"""Constant folding and dead-signal elimination, which preserve the outputs and labels.

Guards are not rewritten, because a guard's operands determine whether it applies while the machine
is stalled.
"""

import collections
import math
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from hardwire.machine.base import SUM_LIMIT
from hardwire.machine.blocks import DenseBlock
from hardwire.machine.coders import Scaled
from hardwire.machine.model import (
    Assign,
    Condition,
    Element,
    Largest,
    Link,
    Machine,
    Signal,
    Term,
    Value,
    iterate_operand_names,
    iterate_rule_elements,
)
from hardwire.machine.passes.minimize import minimize_machine


def simplify_machine(machine: Machine) -> Machine:
    """Fold constants, remove unused signals and minimize, until `machine` no longer changes.

    No input or output is removed.
    """
    while True:
        folded = _ConstantPropagator(machine).fold_machine()
        simplified = minimize_machine(_remove_unused_signals(folded))
        if simplified is machine:
            return machine
        machine = simplified


class _ConstantPropagator:
    """Finds the constant signals of a machine, and folds them into its signals and links."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._ranges = machine.ranges
        self._binary_output_names = {
            output.name
            for output in machine.outputs
            if not isinstance(output.decoder, Scaled) and output.decoder.count == 2
        }
        # The keys are pairs of a term's `of` and whether it has a delay, of any length.
        self._constants: dict[tuple[str, bool], int] = {}
        self._find_constants()

    def _find_constants(self) -> None:
        """Fill `_constants` by optimistic constant propagation.

        Every signal is assumed to keep its reset value, and refuted assumptions are removed until a
        fixed point is reached. The remaining ones hold by induction over steps, even for an
        integrator that reads itself.
        """
        assigned_values = collections.defaultdict(set)
        for rule in self._machine.iterate_rules():
            for assignment in rule.do:
                assigned_values[assignment.name].add(assignment.value)
        assumptions = {
            signal.name: signal.reset
            for signal in self._machine.signals
            if signal.reset is not None
        }
        while True:
            self._constants = {(name, True): code for name, code in assumptions.items()}
            assumption_count = len(assumptions)
            for signal in self._machine.signals:
                element = self._substitute_constants(signal.element)
                low, high = self._ranges.compute_result_range(element, signal.carry, signal.modulus)
                if low == high:
                    self._constants[signal.name, False] = low
                if low != high or not assigned_values[signal.name] <= {low}:
                    assumptions.pop(signal.name, None)
                elif signal.reset is None:
                    self._constants[signal.name, True] = low
                elif signal.reset != low:
                    assumptions.pop(signal.name, None)
            if len(assumptions) == assumption_count:
                return

    def fold_machine(self) -> Machine:
        """Return the folded machine, which is the same object if nothing changes."""
        machine = self._machine
        uniform_rows = {
            row.name: row
            for block in machine.blocks.values()
            if block.is_uniform
            for row in self._fold_uniform_block(block)
        }
        signals = tuple(
            uniform_rows.get(signal.name) or self._fold_signal(signal) for signal in machine.signals
        )
        states = []
        for state in machine.states:
            links = (folded for link in state.links for folded in self._fold_link(link))
            states.append(replace(state, links=tuple(links)))
        if signals == machine.signals and tuple(states) == machine.states:
            return machine
        return machine.replace(signals=signals, states=tuple(states))

    def _substitute_constants(self, element: Element) -> Element:
        """Return `element` with each constant term moved into the bias."""
        if element.adaptive:
            return element
        terms = []
        bias = element.bias
        for term in element.terms:
            low, high = self._ranges.compute_product_range(term)
            if low == high:
                bias += low
                continue
            reduced_term = self._reduce_product(term)
            operand = reduced_term.of, bool(reduced_term.last)
            if operand in self._constants:
                bias += reduced_term.weight * self._constants[operand]
            else:
                terms.append(reduced_term)
        if tuple(terms) == element.terms:
            return element
        return replace(element, terms=tuple(terms), bias=bias)

    def _reduce_product(self, term: Term) -> Term:
        """Return `term` as a plain term if it is a product with a constant operand."""
        if term.times is None:
            return term
        if (code := self._constants.get((term.times, False))) is not None:
            return Term(term.weight * code, term.of, term.last)
        if (code := self._constants.get((term.of, bool(term.last)))) is not None:
            return Term(term.weight * code, term.times)
        return term

    def _fold_element(
        self, element: Element, carry: bool = False, modulus: int | None = None
    ) -> Element:
        """Return an equivalent element with the same clip and common powers of two canceled."""
        element = self._substitute_constants(element)
        low, high = self._ranges.compute_result_range(element, carry, modulus)
        if low == high:
            return Element(bias=low, low=element.low, high=element.high)
        # The shift discards the low bits of the bias, unless `carry` accumulates them.
        weights = (term.weight for term in element.terms)
        divisor = math.gcd(1 << element.shift, element.bias if carry else 0, *weights)
        return _cancel_power_of_two(element, divisor)

    def _fold_uniform_block(self, block: DenseBlock) -> Iterator[Signal]:
        """Yield the folded rows of `block`, which still have one shift."""
        elements = []
        for row in block.rows:
            element = self._substitute_constants(row.element)
            low, high = self._ranges.compute_result_range(element)
            if low == high:
                # Every value in the range of the sum gives this result.
                bias = self._ranges.compute_sum_range(element).low
                element = replace(element, terms=(), bias=bias)
            elements.append(element)
        weights = (term.weight for element in elements for term in element.terms)
        divisor = math.gcd(1 << elements[0].shift, *weights)
        for row, element in zip(block.rows, elements, strict=True):
            yield replace(row, element=_cancel_power_of_two(element, divisor))

    def _fold_signal(self, signal: Signal) -> Signal:
        if signal.element.adaptive:
            return signal
        element = self._fold_element(signal.element, signal.carry, signal.modulus)
        # The bias of a constant is its final value, which must not be wrapped again.
        is_constant = not element.terms and not element.shift
        return replace(
            signal,
            element=element,
            carry=signal.carry and element.shift > 0,
            modulus=None if is_constant else signal.modulus,
        )

    def _fold_condition(self, condition: Condition) -> Condition:
        if not isinstance(condition, Element):
            return condition
        element = self._fold_element(condition)
        if not element.terms:
            return element
        if not element.low < 0 <= element.high:
            return Element(bias=element.high)
        # A condition uses only the sign, which neither the shift nor this clip changes.
        divisor = math.gcd(*(term.weight for term in element.terms))
        return _divide_coefficients(Element(element.terms, element.bias), divisor)

    def _fold_value(self, value: Value) -> Value:
        if isinstance(value, Largest):
            return self._fold_argmax(value)
        if isinstance(value, Element):
            element = self._fold_element(value)
            return element if element.terms else element.bias
        return value

    def _fold_argmax(self, argmax: Largest) -> Value:
        """Remove the duplicate and dominated elements of `argmax`."""
        codes_by_element: dict[Element, int] = {}
        for element, code in zip(argmax.elements, argmax.codes, strict=True):
            codes_by_element.setdefault(self._fold_element(element), code)
        result_ranges = list(map(self._ranges.compute_result_range, codes_by_element))
        # The negated index breaks ties as the interpreter does, in favor of the first element.
        best_lower_bound = max((bounds.low, -i) for i, bounds in enumerate(result_ranges))
        candidates = {
            element: code
            for i, (element, code) in enumerate(codes_by_element.items())
            if (result_ranges[i].high, -i) >= best_lower_bound
        }
        codes = tuple(candidates.values())
        return Largest(codes, tuple(candidates)) if len(set(codes)) > 1 else codes[0]

    def _fold_link(self, link: Link) -> Iterator[Link]:
        """Yield `link` with its constants folded.

        If its only non-constant assignment is to a binary output, yield two links with constant
        assignments instead: one with an added threshold test for code 1, and one for code 0.
        """
        conditions = tuple(map(self._fold_condition, link.when))
        assignments = tuple(
            Assign(assignment.name, self._fold_value(assignment.value)) for assignment in link.do
        )
        match [assignment for assignment in assignments if not isinstance(assignment.value, int)]:
            case [Assign(name, Element() as element)] if name in self._binary_output_names:
                bias = element.bias - (1 << element.shift)
                term_bound = self._ranges.compute_partial_sum_bound(Element(element.terms))
                if term_bound + abs(bias) <= SUM_LIMIT:
                    threshold_test = self._fold_condition(Element(element.terms, bias))
                    on_assignments = _replace_assignment(assignments, name, 1)
                    yield Link(when=(*conditions, threshold_test), do=on_assignments, to=link.to)
                    assignments = _replace_assignment(assignments, name, 0)
        yield Link(when=conditions, do=assignments, to=link.to)


def _replace_assignment(assignments: Iterable[Assign], name: str, code: int) -> tuple[Assign, ...]:
    return tuple(
        Assign(name, code) if assignment.name == name else assignment for assignment in assignments
    )


def _divide_coefficients(element: Element, divisor: int) -> Element:
    terms = tuple(replace(term, weight=term.weight // divisor) for term in element.terms)
    return replace(element, terms=terms, bias=element.bias // divisor)


def _cancel_power_of_two(element: Element, divisor: int) -> Element:
    """Divide the coefficients of `element` by the power of two `divisor`, and reduce its shift."""
    if divisor == 1:
        return element
    shift = element.shift + 1 - divisor.bit_length()
    return replace(_divide_coefficients(element, divisor), shift=shift)


def _remove_unused_signals(machine: Machine) -> Machine:
    """Remove the signals that no output or condition depends on, directly or transitively."""
    if not machine.signals:
        return machine
    dependencies = {
        signal.name: set(iterate_operand_names([signal.element])) for signal in machine.signals
    }
    worklist: set[str] = set()
    for rule in machine.iterate_rules():
        worklist.update(iterate_operand_names(iterate_rule_elements(replace(rule, do=()))))
        for assignment in rule.do:
            elements = iterate_rule_elements(replace(rule, when=(), do=(assignment,)))
            # The operands of an output are used. Those of a signal are used only if it is.
            dependencies.get(assignment.name, worklist).update(iterate_operand_names(elements))
    while worklist:
        worklist |= dependencies.pop(worklist.pop(), set())
    unused_names = dependencies.keys()
    if not unused_names:
        return machine

    def remove_unused_assignments(link: Link) -> Link:
        assignments = (assignment for assignment in link.do if assignment.name not in unused_names)
        return replace(link, do=tuple(assignments))

    return machine.replace(
        signals=tuple(signal for signal in machine.signals if signal.name not in unused_names),
        states=tuple(
            replace(state, links=tuple(map(remove_unused_assignments, state.links)))
            for state in machine.states
        ),
    )
