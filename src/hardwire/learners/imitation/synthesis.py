"""Conversion of a floating-point control law to the signals and transitions of a machine."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hardwire._typing import Floats
from hardwire.learners.imitation.composition import SINGLE_STATE, Submachine
from hardwire.learners.imitation.control_law import (
    BACK_CALCULATION,
    CLAMPING,
    DIFFERENCE,
    FILTERED_DERIVATIVE,
    INTEGRAL,
    INTEGRATOR_BIAS,
    INTEGRATOR_MAX,
    INTEGRATOR_MIN,
    LEAK_RATE,
    LINEAR,
    LOWER_HINGE,
    OFFSET,
    TRACKING_GAIN,
    UNWIND_ONLY,
    UPPER_HINGE,
    BasisTerm,
    ControlLaw,
    get_shape_index,
    get_weight_index,
)
from hardwire.learners.imitation.dataset import ImitationDataset
from hardwire.learners.imitation.features import Feature
from hardwire.machine import Assign, Element, Linear, Link, Scaled, Signal, State, Term
from hardwire.machine.base import CODE_LIMIT
from hardwire.machine.quantization import (
    Summand,
    choose_scaling,
    compute_max_magnitude,
    compute_sum_bound,
    quantize_element,
)
from hardwire.names import make_unique_name

_FILTER_HEADROOM = 4
"""A filtered derivative's range is at least this multiple of its peak in the log."""
_MIN_FILTER_RANGE_FRACTION = 1 / 16
"""Its range is also at least this fraction of the range of its input."""
_MIN_INTEGRAL_WEIGHT = 32
_SUM_HEADROOM = 0.1
_SIGNAL_SUFFIXES = {
    DIFFERENCE: "change",
    FILTERED_DERIVATIVE: "trend",
    UPPER_HINGE: "above",
    LOWER_HINGE: "below",
}


class NormalizedFeature(NamedTuple):
    """A feature that a control law reads as `(codes - center) / unit`."""

    feature: Feature
    center: int
    unit: float


class LawSynthesizer:
    """Converts control laws for one output to fixed point.

    The output of a law is the output's code divided by `output_unit`. Signals accumulate over the
    calls of `build_submachine`.
    """

    def __init__(
        self,
        dataset: ImitationDataset,
        output_index: int,
        features: Sequence[NormalizedFeature],
        output_unit: float,
        output_limits: tuple[int, int],
    ) -> None:
        self._output_index = output_index
        self._features = features
        self._output_unit = output_unit
        self._output_limits = output_limits
        self._output = dataset.outputs[output_index]
        assert isinstance(self._output.decoder, Scaled)
        self._output_scale = self._output.decoder.scale
        self._used_names = set(dataset.column_names)
        self._max_magnitudes = {self._output.name: max(map(abs, output_limits))}
        for input_spec in dataset.inputs:
            coder = input_spec.coder
            magnitude = max(-coder.low, coder.high) if isinstance(coder, Linear) else 1
            self._max_magnitudes[input_spec.name] = magnitude
        self._signals: list[Signal] = []
        continuous_output_count = dataset.is_discrete.count(False)
        self._name_prefix = f"{self._output.name}_" if continuous_output_count > 1 else ""

    def build_submachine(self, law: ControlLaw, peaks: Floats) -> Submachine:
        """Convert `law`. The `peaks` from its `simulate_response` set the ranges of the signals."""
        direct_sum: list[Summand] = []
        integrand: list[Summand] = []
        for i, term in enumerate(law.terms):
            weight = float(law.parameters[get_weight_index(i)]) * self._output_unit
            shape = float(law.parameters[get_shape_index(i)])
            summand = self._convert_term(term, weight, shape, peaks[i])
            (integrand if term.kind == INTEGRAL else direct_sum).append(summand)
        integrator_name = self._make_signal_name("integral") if law.has_integrator else None
        if integrator_name is None:
            offset = law.parameters[OFFSET] * self._output_unit
            value = self._build_element(direct_sum, offset, *self._output_limits)
            transitions = [self._build_default_transition(value)]
        else:
            peak = peaks[-1] * self._output_unit
            transitions = self._build_integrator(law, integrator_name, direct_sum, integrand, peak)
        return Submachine(
            output_indices=(self._output_index,),
            states=(State(SINGLE_STATE, tuple(transitions)),),
            signals=tuple(self._signals),
            parameter_count=len(law.free_indices),
            integrator_name=integrator_name,
        )

    def _convert_term(
        self, basis_term: BasisTerm, weight: float, shape: float, peak: float
    ) -> Summand:
        """Return the summand for `basis_term`, adding a signal if it is a filter or a hinge."""
        feature, center, unit = self._features[basis_term.feature_index]
        kind = basis_term.kind
        terms = feature.terms
        weight /= unit
        if kind in (LINEAR, INTEGRAL):
            return Summand(weight, terms, center)
        difference = (*terms, *(replace(term, weight=-term.weight, last=True) for term in terms))
        if kind in (DIFFERENCE, FILTERED_DERIVATIVE) and shape == 1:
            return Summand(weight, difference)
        name = self._make_signal_name(f"{feature.name}_{_SIGNAL_SUFFIXES[kind]}")
        if kind == FILTERED_DERIVATIVE:
            max_magnitude = compute_max_magnitude(terms, self._max_magnitudes)
            min_range = max_magnitude * _MIN_FILTER_RANGE_FRACTION
            gain = _compute_max_gain(max(_FILTER_HEADROOM * peak * unit, min_range))
            self._max_magnitudes[name] = CODE_LIMIT
            summands = [
                Summand(gain, difference),
                _make_summand(name, 1, is_delayed=True),
                _make_summand(name, -shape, is_delayed=True),
            ]
            element = self._build_element(summands, 0, -CODE_LIMIT, CODE_LIMIT, has_carry=True)
            self._add_signal(Signal(name, element, 0, carry=True, scale=feature.scale / gain))
        else:
            gain = 1 / max(abs(term.weight) for term in terms)
            sign = -1 if kind == LOWER_HINGE else 1
            summand = Summand(sign * gain, terms, center + shape * unit)
            element = self._build_element([summand], 0, 0, CODE_LIMIT)
            self._add_signal(Signal(name, element, scale=feature.scale / gain))
        return _make_summand(name, weight / gain)

    def _build_integrator(
        self,
        law: ControlLaw,
        integrator_name: str,
        direct_sum: list[Summand],
        integrand: list[Summand],
        peak: float,
    ) -> list[Link]:
        """Add the signals of the integrator of `law`, and return the transitions of the output."""
        parameters = law.parameters.tolist()
        unit = self._output_unit
        scale = self._output_scale
        output_min, output_max = self._output_limits
        unsaturated_name = self._make_signal_name("demand")
        limit = min(round(2 * max(peak, -output_min, output_max)), CODE_LIMIT)
        low, high = -limit, limit
        if law.anti_windup == CLAMPING:
            low, high = sorted(
                _round_and_clip(parameters[i] * unit, -limit, limit)
                for i in (INTEGRATOR_MIN, INTEGRATOR_MAX)
            )
        self._max_magnitudes[integrator_name] = max(abs(low), abs(high))
        self._max_magnitudes[unsaturated_name] = CODE_LIMIT

        feedback = [
            _make_summand(integrator_name, 1, is_delayed=True),
            _make_summand(integrator_name, -parameters[LEAK_RATE], is_delayed=True),
        ]
        if law.anti_windup == BACK_CALCULATION:
            excess = Term(1, unsaturated_name, last=True), Term(-1, self._output.name, last=True)
            feedback.append(Summand(-parameters[TRACKING_GAIN], excess))
        bias = parameters[INTEGRATOR_BIAS] * unit
        sum_bound = compute_sum_bound([*feedback, *integrand], bias, self._max_magnitudes)
        fraction_bits, _ = choose_scaling(sum_bound, _SUM_HEADROOM, is_scale_free=False)
        min_weight = _MIN_INTEGRAL_WEIGHT / 2**fraction_bits
        if any(0 < abs(summand.weight) < min_weight for summand in integrand):
            # In one sum with the feedback weight of 1, these weights would have too few bits.
            name = self._make_signal_name("inflow")
            element = self._build_element(integrand, bias, -limit, limit, has_carry=True)
            self._add_signal(Signal(name, element, 0, carry=True, scale=scale))
            integrand = [_make_summand(name, 1)]
            bias = 0.0
        element = self._build_element([*feedback, *integrand], bias, low, high, has_carry=True)
        initial_value = _round_and_clip(parameters[OFFSET] * unit, low, high)
        self._add_signal(Signal(integrator_name, element, initial_value, carry=True, scale=scale))

        output_sum = [*direct_sum, _make_summand(integrator_name, 1)]
        if law.anti_windup == CLAMPING:
            value = self._build_element(output_sum, 0, output_min, output_max)
            return [self._build_default_transition(value)]
        element = self._build_element(output_sum, 0, -CODE_LIMIT, CODE_LIMIT)
        self._add_signal(Signal(unsaturated_name, element, self._output.safe, scale=scale))
        transitions = []
        if law.anti_windup != BACK_CALCULATION:
            # Conditional integration restores the previous integral while the output saturates.
            previous_integral = Element((Term(1, integrator_name, last=True),), 0, 0, low, high)
            for sign, output_limit in ((1, output_max), (-1, output_min)):
                conditions = [Element((Term(sign, unsaturated_name),), -sign * output_limit - 1)]
                if law.anti_windup == UNWIND_ONLY:
                    increment = Term(sign, integrator_name), Term(-sign, integrator_name, last=True)
                    conditions.append(Element(increment))
                assignments = (
                    Assign(self._output.name, output_limit),
                    Assign(integrator_name, previous_integral),
                )
                transitions.append(Link(when=tuple(conditions), do=assignments, to=SINGLE_STATE))
        value = Element((Term(1, unsaturated_name),), 0, 0, output_min, output_max)
        return [*transitions, self._build_default_transition(value)]

    def _build_default_transition(self, value: Element) -> Link:
        return Link(do=(Assign(self._output.name, value),), to=SINGLE_STATE)

    def _make_signal_name(self, base_name: str) -> str:
        return make_unique_name(self._name_prefix + base_name, self._used_names)

    def _add_signal(self, signal: Signal) -> None:
        self._signals.append(signal)
        self._max_magnitudes[signal.name] = max(-signal.element.low, signal.element.high)

    def _build_element(
        self,
        summands: Sequence[Summand],
        bias: float,
        low: int,
        high: int,
        has_carry: bool = False,
    ) -> Element:
        """Return the fixed-point form of `clip(sum of summands + bias, low, high)`."""
        magnitudes = self._max_magnitudes
        return quantize_element(
            summands, bias, (low, high), magnitudes, headroom=_SUM_HEADROOM, has_carry=has_carry
        )


def _make_summand(name: str, weight: float, is_delayed: bool = False) -> Summand:
    return Summand(weight, (Term(1, name, last=is_delayed),))


def _compute_max_gain(magnitude: float) -> float:
    """Return the largest power of two whose product with `magnitude` fits in a signal."""
    return 2.0 ** math.floor(math.log2(CODE_LIMIT / magnitude))


def _round_and_clip(value: float, low: int, high: int) -> int:
    return round(min(max(value, low), high))
