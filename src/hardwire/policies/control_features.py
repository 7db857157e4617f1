"""The inputs of an actor: readings, errors with their integrals, histories and last outputs."""

import math
from typing import NamedTuple

from hardwire.identification.cost_model import ErrorTerm
from hardwire.machine import Input, Linear, Term
from hardwire.machine.base import CODE_LIMIT
from hardwire.policies.builder import ONE, PolicyBuilder, make_delayed_feature, make_term
from hardwire.policies.template import Coefficient, Feature

_UNIT_CODES = 4096
"""The codes of a value of 1 in a signal that is normalized."""
_SMALL_ERROR_RATIO = 0.125
"""A clipped error saturates at this fraction of the error's scale."""
_INTEGRAL_STEPS = 16
"""An integral saturates after this many steps of a saturated clipped error."""
_FILTER_STEPS = 8
"""The time constant of a low-pass filter."""
_MAX_FILTER_VALUE = 7


class ControlError(NamedTuple):
    term: ErrorTerm
    scale: float
    """A typical magnitude in open loop, in the measurement's units."""


class FeatureSet(NamedTuple):
    errors: tuple[ControlError, ...] = ()
    has_history: bool = False
    """Whether there is the change of each input, and a low-pass filter of each output."""
    has_last_outputs: bool = False

    def add_features(self, builder: PolicyBuilder) -> list[Feature]:
        """Add the signals, and return features that each read the current code of one operand.

        Their normalized values do not depend on the coders in the statistics of `builder`.
        """
        statistics = builder.statistics
        features = []
        for spec in statistics.inputs:
            features += _add_copies(builder, builder.get_input_features(spec))
            if self.has_history and isinstance(spec.coder, Linear):
                features.append(builder.add_change_signal(spec))
            elif self.has_history:
                features += _add_copies(builder, builder.get_input_features(spec, is_delayed=True))
        for error in self.errors:
            features += _add_error_features(builder, error)
        for output in statistics.outputs if self.has_last_outputs else ():
            last_outputs = _add_copies(builder, builder.get_previous_output_features(output))
            features += last_outputs
            if self.has_history:
                features += [_add_filter(builder, feature) for feature in last_outputs]
        return features


def _add_copies(builder: PolicyBuilder, features: list[Feature]) -> list[Feature]:
    """Return `features`, with a signal for each that reads a set or a previous code."""
    copies = []
    for feature in features:
        term = feature.term
        if not term.last and term.among is None:
            copies.append(feature)
            continue
        suffix = "".join(
            f"_is_{builder.get_value_name(term.of, code)}" for code in term.among or ()
        )
        name = builder.reserve_name(f"{'last_' if term.last else ''}{term.of}{suffix}")
        copies.append(_add_normalized_signal(builder, name, [(ONE, feature)], 1))
    return copies


def _add_error_features(builder: PolicyBuilder, error: ControlError) -> list[Feature]:
    """Return the error, the error clipped near zero, and a clamped integral of the latter."""
    term = error.term
    inputs = builder.statistics.inputs
    measurement = inputs[term.measurement]
    unit = _get_coder(measurement).scale

    def read_input(spec: Input) -> Feature:
        """Return the reading of `spec`, in the resolution of the measurement."""
        coder = _get_coder(spec)
        return Feature(make_term(spec.name), -coder.zero, unit / coder.scale)

    name = measurement.name
    difference = builder.add_difference_signal(
        f"{name}_error",
        minuend=None if term.setpoint is None else read_input(inputs[term.setpoint]),
        subtrahend=read_input(measurement),
        offset=term.constant / unit,
        scale=max(error.scale / unit, 1.0),
        unit=unit,
    )
    clipped = _add_normalized_signal(
        builder,
        builder.reserve_name(f"{name}_clipped_error"),
        [(Coefficient(1 / _SMALL_ERROR_RATIO), difference)],
        1,
    )
    integral_name = builder.reserve_name(f"{name}_integral")
    terms = [(ONE, _read_last(integral_name)), (Coefficient(1 / _INTEGRAL_STEPS), clipped)]
    return [difference, clipped, _add_normalized_signal(builder, integral_name, terms, 1, True)]


def _add_filter(builder: PolicyBuilder, feature: Feature) -> Feature:
    name = builder.reserve_name(f"{feature.term.of.removeprefix('last_')}_filtered")
    rate = 1 / _FILTER_STEPS
    terms = [(Coefficient(1 - rate), _read_last(name)), (Coefficient(rate), feature)]
    return _add_normalized_signal(builder, name, terms, _MAX_FILTER_VALUE, True)


def _add_normalized_signal(
    builder: PolicyBuilder,
    name: str,
    terms: list[tuple[Coefficient, Feature]],
    limit: float,
    is_recursive: bool = False,
) -> Feature:
    """Add the sum of `terms`, clipped at plus or minus `limit`, as the signal `name`."""
    max_code = min(math.ceil(limit * _UNIT_CODES), CODE_LIMIT)
    element = builder.add_element(terms, scale=_UNIT_CODES, limits=(-max_code, max_code))
    builder.add_signal(name, element, 1 / _UNIT_CODES, 0 if is_recursive else None, is_recursive)
    return Feature(Term(0, name), 0.0, _UNIT_CODES)


def _read_last(name: str) -> Feature:
    return make_delayed_feature(Feature(make_term(name), 0.0, _UNIT_CODES))


def _get_coder(spec: Input) -> Linear:
    assert isinstance(spec.coder, Linear)
    return spec.coder
