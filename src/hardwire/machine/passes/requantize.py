"""Changing the range or resolution of a machine's inputs while preserving its control laws."""

import collections
import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from hardwire.errors import InputError
from hardwire.machine.base import SUM_LIMIT
from hardwire.machine.coders import Linear
from hardwire.machine.model import Element, Input, Largest, Machine, Term, iterate_rule_elements
from hardwire.machine.ranges import Range, get_declared_range

_UNCLIPPED = Range(-SUM_LIMIT, SUM_LIMIT)
_OVERFLOW_MESSAGE = "a sum could overflow with the new input ranges. Use narrower ranges."
_MAX_PRODUCT_WEIGHT_ERROR = 2**-8
"""The relative error of a rounded weight beyond which a product term is not preserved."""

type _WeightedTerms = list[tuple[Term, int]]
"""Pairs of a term and its exact new weight, which may be too large for a `Term`."""


def requantize_inputs(machine: Machine, inputs: Sequence[Input]) -> Machine:
    """Return `machine` with new `inputs` and the same functions, to within the new resolution.

    Each input replaces the one at its index. A linear coder's `k` must not increase. Guard
    conditions are rounded outward, so a guard still applies to every reading that it applied to.
    Raise InputError if a sum cannot be kept within SUM_LIMIT, or if a guard multiplies an input
    that loses resolution.
    """
    requantizer = _Requantizer(machine, inputs)
    # The rows of a uniform block must keep one shift. The elements of a Largest are compared with
    # one another, so they must share one scale.
    groups = [
        tuple(row.element for row in block.rows)
        for block in machine.blocks.values()
        if block.is_uniform
    ]
    groups += (
        assignment.value.elements
        for rule in machine.iterate_rules()
        for assignment in rule.do
        if isinstance(assignment.value, Largest)
    )
    shared_bits: dict[Element, int] = {}
    for group in groups:
        shared_bits |= dict.fromkeys(group, max(map(requantizer.count_excess_bits, group)))

    def convert_element(element: Element) -> Element:
        excess_bits = shared_bits.get(element) or requantizer.count_excess_bits(element)
        return requantizer.requantize_element(element, excess_bits)

    return machine.map_elements(convert_element, inputs=tuple(inputs))


class _Requantizer:
    def __init__(self, machine: Machine, inputs: Sequence[Input]) -> None:
        self._coders = {
            old_input.name: (old_input.coder, new_input.coder)
            for old_input, new_input in zip(machine.inputs, inputs, strict=True)
            if isinstance(old_input.coder, Linear) and isinstance(new_input.coder, Linear)
        }
        self._code_ranges = machine.ranges.of | {
            name: Range(coder.low, coder.high) for name, (_, coder) in self._coders.items()
        }
        self._carry_elements = {signal.element for signal in machine.signals if signal.carry}
        self._guard_conditions = {
            element for guard in machine.guards for element in iterate_rule_elements(guard)
        }

    def count_excess_bits(self, element: Element) -> int:
        """Return the right shift that keeps the requantized sum of `element` within SUM_LIMIT."""
        weighted_terms, bias = self._substitute_coders(element)
        magnitudes = [self._get_operand_magnitude(term) for term, _ in weighted_terms]
        max_remainder = (1 << element.shift) - 1 if element in self._carry_elements else 0
        for bit_count in range(64):
            products = (
                abs(_shift_with_rounding(weight, bit_count)) * magnitude
                for (_, weight), magnitude in zip(weighted_terms, magnitudes, strict=True)
            )
            if sum(products) + abs(bias >> bit_count) + (max_remainder >> bit_count) <= SUM_LIMIT:
                return bit_count
        raise InputError(_OVERFLOW_MESSAGE)

    def requantize_element(self, element: Element, excess_bits: int) -> Element:
        # An unclipped sum can be rescaled freely, since only its sign or its rank is used.
        if excess_bits > element.shift and get_declared_range(element) != _UNCLIPPED:
            raise InputError(_OVERFLOW_MESSAGE)
        weighted_terms, bias = self._substitute_coders(element)
        is_guard = element in self._guard_conditions
        terms = []
        for term, exact_weight in weighted_terms:
            weight = _shift_with_rounding(exact_weight, excess_bits)
            rounding_error = abs((weight << excess_bits) - exact_weight)
            is_inexact = rounding_error > _MAX_PRODUCT_WEIGHT_ERROR * abs(exact_weight)
            if term.times is not None and is_inexact:
                raise InputError(_OVERFLOW_MESSAGE)
            if is_guard:
                bias += rounding_error * self._get_operand_magnitude(term)
            terms.append(replace(term, weight=weight))
        shift = max(element.shift - excess_bits, 0)
        return replace(element, terms=tuple(terms), bias=bias >> excess_bits, shift=shift)

    def _substitute_coders(self, element: Element) -> tuple[_WeightedTerms, int]:
        """Return the terms and the bias of `element` in terms of the new codes.

        A new code represents the midpoint of the old codes that it covers. In a guard, it
        represents the old code that maximizes the sum.
        """
        is_guard = element in self._guard_conditions
        weighted_terms = []
        cross_weights: collections.Counter[Term] = collections.Counter()
        doubled_offset = 0
        for term in element.terms:
            ratio, zero_offset = self._get_conversion(term.of)
            if term.times is None:
                doubled_offset += term.weight * (2 * zero_offset + ratio - 1)
                if is_guard:
                    doubled_offset += abs(term.weight) * (ratio - 1)
                weighted_terms.append((term, term.weight * ratio))
                continue
            times_ratio, times_zero_offset = self._get_conversion(term.times)
            if is_guard and ratio * times_ratio > 1:
                raise InputError(
                    f'a guard multiplies "{term.of}" by "{term.times}", so their resolution cannot '
                    "be reduced. Use narrower ranges."
                )
            # (r a + p)(s b + q) = r s a b + r q a + s p b + p q, with integer midpoints p and q.
            offset = zero_offset + ratio // 2
            times_offset = times_zero_offset + times_ratio // 2
            weighted_terms.append((term, term.weight * ratio * times_ratio))
            cross_weights[Term(1, term.of, term.last)] += term.weight * ratio * times_offset
            cross_weights[Term(1, term.times)] += term.weight * times_ratio * offset
            doubled_offset += 2 * term.weight * offset * times_offset
        if cross_weights:
            weighted_terms = _merge_weights(weighted_terms, cross_weights)
        return weighted_terms, element.bias + doubled_offset // 2

    def _get_conversion(self, name: str) -> tuple[int, int]:
        """Return (ratio, offset): a new code c covers `ratio` old codes from ratio * c + offset."""
        if name not in self._coders:
            return 1, 0
        old_coder, new_coder = self._coders[name]
        ratio = 1 << (old_coder.k - new_coder.k)
        return ratio, new_coder.zero * ratio - old_coder.zero

    def _get_operand_magnitude(self, term: Term) -> int:
        if term.among is not None:
            return 1
        return math.prod(self._code_ranges[name].magnitude for name in term.operand_names)


def _merge_weights(
    weighted_terms: _WeightedTerms, extra_weights: Mapping[Term, int]
) -> _WeightedTerms:
    """Return the sum of `weighted_terms` and `extra_weights`, whose keys have a weight of 1."""
    remaining_weights = dict(extra_weights)
    merged_terms = [
        (term, weight + remaining_weights.pop(replace(term, weight=1), 0))
        for term, weight in weighted_terms
    ]
    return merged_terms + [(term, weight) for term, weight in remaining_weights.items() if weight]


def _shift_with_rounding(weight: int, bit_count: int) -> int:
    """Shift `weight` right, rounding half away from zero so that opposite weights still cancel."""
    magnitude = (abs(weight) + (1 << bit_count >> 1)) >> bit_count
    return magnitude if weight >= 0 else -magnitude
