"""Interval arithmetic over a machine, to prove that no sum overflows and to choose bit widths."""

from collections.abc import Iterable
from typing import NamedTuple

from hardwire.machine.model import Element, Input, Largest, Machine, Term, Value


class Range(NamedTuple):
    """The integers from `low` to `high`, inclusive."""

    low: int
    high: int

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def is_within(self, other: Range) -> bool:
        return other.low <= self.low and self.high <= other.high


def compute_hull(ranges: Iterable[Range]) -> Range:
    """Return the smallest range that contains all of `ranges`."""
    lows, highs = zip(*ranges, strict=True)
    return Range(min(lows), max(highs))


def multiply_ranges(first: Range, second: Range) -> Range:
    """Return the range of the product of a value in `first` and a value in `second`."""
    products = [left * right for left in first for right in second]
    return Range(min(products), max(products))


def get_declared_range(value: Value) -> Range:
    """Return the range that `value` guarantees regardless of its operands."""
    if isinstance(value, Element):
        return Range(value.low, value.high)
    if isinstance(value, Largest):
        return Range(min(value.codes), max(value.codes))
    return Range(value, value)


def get_wrapped_range(modulus: int) -> Range:
    """Return the `modulus` integers from `-(modulus // 2)`, to which a modular signal wraps."""
    return Range(-(modulus // 2), (modulus - 1) // 2)


def wrap_range(value_range: Range, modulus: int) -> Range:
    """Return the range of the values in `value_range` after they are wrapped by `modulus`."""
    wrapped_range = get_wrapped_range(modulus)
    offset = (value_range.low - wrapped_range.low) // modulus * modulus
    shifted_range = Range(value_range.low - offset, value_range.high - offset)
    return shifted_range if shifted_range.is_within(wrapped_range) else wrapped_range


def _get_input_range(input_spec: Input) -> Range:
    low, high = input_spec.valid_codes
    # A sum reads an unobserved input as -1.
    return Range(low if input_spec.is_sensor else -1, high)


class Ranges:
    """Bounds that hold for every input sequence.

    `of` maps the name of each input, signal and output to the range of its code.
    """

    def __init__(self, machine: Machine) -> None:
        self.of = {input_spec.name: _get_input_range(input_spec) for input_spec in machine.inputs}
        self.of |= {signal.name: get_declared_range(signal.element) for signal in machine.signals}
        assigned_ranges = {
            output.name: {get_declared_range(output.safe)} for output in machine.outputs
        }
        for rule in machine.iterate_rules():
            for assignment in rule.do:
                if assignment.name in assigned_ranges:
                    assigned_ranges[assignment.name].add(get_declared_range(assignment.value))
        self.of |= {name: compute_hull(ranges) for name, ranges in assigned_ranges.items()}

    def get_operand_range(self, term: Term) -> Range:
        """Return the range of the value that the weight of `term` multiplies."""
        if term.times is not None:
            return multiply_ranges(self.of[term.of], self.of[term.times])
        return self.of[term.of] if term.among is None else Range(0, 1)

    def compute_product_range(self, term: Term) -> Range:
        return Range(*sorted(term.weight * bound for bound in self.get_operand_range(term)))

    def _compute_term_ranges(self, element: Element) -> list[Range]:
        """Return each term's range. An adaptive weight can take any value within its bound."""
        if element.adaptive is None:
            return [self.compute_product_range(term) for term in element.terms]
        magnitudes = (
            element.adaptive.bound * self.get_operand_range(term).magnitude
            for term in element.terms
        )
        return [Range(-magnitude, magnitude) for magnitude in magnitudes]

    def compute_sum_range(self, element: Element, carry: bool = False) -> Range:
        """Return the range of the sum before the shift. `carry` includes the carried remainder."""
        term_ranges = self._compute_term_ranges(element)
        max_remainder = (1 << element.shift) - 1 if carry else 0
        return Range(
            element.bias + sum(term_range.low for term_range in term_ranges),
            element.bias + sum(term_range.high for term_range in term_ranges) + max_remainder,
        )

    def compute_partial_sum_bound(self, element: Element, carry: bool = False) -> int:
        """Return a bound on the magnitude of every partial sum, for any order of addition."""
        term_bound = sum(term_range.magnitude for term_range in self._compute_term_ranges(element))
        max_remainder = (1 << element.shift) - 1 if carry else 0
        return term_bound + abs(element.bias) + max_remainder

    def compute_unclipped_range(
        self, element: Element, carry: bool = False, modulus: int | None = None
    ) -> Range:
        """Return the range of the sum of `element` after its shift and any wrap by `modulus`."""
        low, high = self.compute_sum_range(element, carry)
        shifted_range = Range(low >> element.shift, high >> element.shift)
        return wrap_range(shifted_range, modulus) if modulus else shifted_range

    def compute_result_range(
        self, element: Element, carry: bool = False, modulus: int | None = None
    ) -> Range:
        """Return the range of the value of `element` after its shift, wrap and clip."""
        bounds = self.compute_unclipped_range(element, carry, modulus)
        return Range(*(min(max(bound, element.low), element.high) for bound in bounds))
