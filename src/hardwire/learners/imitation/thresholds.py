"""Conversion of a split to a machine condition, with the roundest threshold that fits the data."""

import math

from msgspec.structs import replace

from hardwire.learners.imitation.features import Feature
from hardwire.learners.imitation.rule_induction import Split
from hardwire.machine import Among, Condition, Element

_QUANTIZATION_MARGIN = 2
_SEARCHED_DECADES = 12


def build_condition(feature: Feature, split: Split) -> Condition:
    if feature.is_indicator and split.is_upper:
        return Among(feature.terms[0].of, feature.terms[0].among or ())
    threshold = _find_roundest_code(feature, split.lower_code + 1, split.upper_code)
    if split.is_upper:
        return Element(feature.terms, -threshold)
    negated_terms = tuple(replace(term, weight=-term.weight) for term in feature.terms)
    return Element(negated_terms, threshold - 1)


def _find_roundest_code(feature: Feature, low: int, high: int) -> int:
    """Return the code from `low` to `high` whose physical value has the fewest decimal digits.

    A threshold that a person set is usually a round number.
    """
    if len(feature.terms) > 1 and high - low > 2 * _QUANTIZATION_MARGIN:
        # Both operands of a difference are rounded down, so one difference has several codes.
        low += _QUANTIZATION_MARGIN
        high -= _QUANTIZATION_MARGIN
    midpoint = ((low + high) / 2 + feature.zero) * feature.scale
    max_exponent = math.ceil(math.log10(abs(midpoint) + feature.scale)) + 1
    for exponent in range(max_exponent, max_exponent - _SEARCHED_DECADES, -1):
        for step in (10.0**exponent, 0.5 * 10.0**exponent):
            code = math.floor(round(midpoint / step) * step / feature.scale) - feature.zero
            if low <= code <= high:
                return code
    return (low + high) // 2
