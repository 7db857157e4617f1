"""Builder that assembles parameters, signals and control laws into an `Architecture`."""

import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from hardwire._typing import Floats
from hardwire.identification.task_statistics import TaskStatistics
from hardwire.machine import (
    Assign,
    Element,
    Input,
    Largest,
    Linear,
    Output,
    Scaled,
    Signal,
    State,
    Symbols,
    Term,
    Value,
)
from hardwire.machine.base import CODE_LIMIT
from hardwire.names import make_unique_name
from hardwire.policies.template import Coefficient, Feature, Formula, Template
from hardwire.ports.port import Port, get_control_law_code_range
from hardwire.ports.wrapping import get_code_modulus
from hardwire.rollout.random_policy import get_exploration_range

type WeightedTerms = Iterable[tuple[Coefficient, Feature]]
type ParameterKey = tuple[Hashable, ...]

ZERO = Coefficient()
ONE = Coefficient(1.0)

_LAW_BIAS_STD_RATIO = 0.35
"""Prior standard deviation of a control law's bias, relative to that of its weights."""
_CONDITION_WEIGHT_STD = 1.0
_CONDITION_BIAS_STD = 0.9
_CONDITION_DOMINANT_WEIGHT = 2.5
"""Initial magnitude of one randomly selected weight of a threshold condition."""
_DIFFERENCE_LIMIT_RATIO = 32
"""A difference signal saturates at this multiple of its typical magnitude."""


@dataclass(frozen=True)
class Parameter:
    """The Gaussian search prior of one parameter.

    `key` identifies the parameter's role and is the same in every architecture, so that one
    architecture can be initialized from the values of another.
    """

    key: ParameterKey
    mean: float
    std: float


class OneHotInitializer(NamedTuple):
    """Initializes one random parameter among `indices` to `magnitude`, with a random sign."""

    magnitude: float
    indices: tuple[int, ...]


@dataclass(frozen=True)
class Architecture:
    """A parameterized family of machines, with the search prior of its parameters."""

    name: str
    template: Template
    parameters: tuple[Parameter, ...]
    weighted_sums: tuple[tuple[int, ...], ...]
    """The parameter indices of each sum whose weights and bias are all free."""
    initializers: tuple[OneHotInitializer, ...]

    def sample_initial_point(self, rng: np.random.Generator) -> Floats:
        """Return the prior means with `initializers` applied."""
        point = self.means
        for magnitude, indices in self.initializers:
            value = magnitude * rng.choice((-1, 1))
            point[rng.choice(indices)] = value
        return point

    def replace_stds(self, stds: Floats) -> Architecture:
        """Return a copy whose prior has the standard deviations `stds`."""
        parameters = tuple(
            Parameter(parameter.key, parameter.mean, std)
            for parameter, std in zip(self.parameters, stds.tolist(), strict=True)
        )
        return dataclasses.replace(self, parameters=parameters)

    def map_keys_to_values(self, point: Floats) -> dict[ParameterKey, float]:
        """Return the values of `point`, indexed by parameter key."""
        keys = (parameter.key for parameter in self.parameters)
        return dict(zip(keys, point.tolist(), strict=True))

    @property
    def means(self) -> Floats:
        return np.array([parameter.mean for parameter in self.parameters])

    @property
    def stds(self) -> Floats:
        return np.array([parameter.std for parameter in self.parameters])


class PolicyBuilder:
    """Collects the parameters, elements and signals of one architecture.

    `statistics` provides the inputs, the outputs and their normalization.
    """

    def __init__(self, statistics: TaskStatistics) -> None:
        self.statistics = statistics
        self.parameters: list[Parameter] = []
        self.weighted_sums: list[tuple[int, ...]] = []
        self.initializers: list[OneHotInitializer] = []
        self.bounds: dict[int, tuple[float, float]] = {}
        self._parameter_indices: dict[ParameterKey, int] = {}
        self._signals: list[Signal] = []
        # Indexed by `id(element)`. Storing the element keeps its id from being reused.
        self._formulas: dict[int, tuple[Element, Formula]] = {}
        self._reserved_names = {input_spec.name for input_spec in statistics.inputs}
        self._reserved_names |= {output_spec.name for output_spec in statistics.outputs}

    def add_parameter(self, key: ParameterKey, std: float, mean: float = 0.0) -> int:
        """Return the index of the parameter `key`, which is added if it does not exist."""
        if key not in self._parameter_indices:
            self._parameter_indices[key] = len(self.parameters)
            self.parameters.append(Parameter(key, mean, std))
        return self._parameter_indices[key]

    def add_weight(self, key: ParameterKey, std: float, mean: float = 0.0) -> Coefficient:
        """Return a coefficient that equals the parameter `key`."""
        return Coefficient(gain=1.0, linear_index=self.add_parameter(key, std, mean))

    def add_gain(self, key: ParameterKey, nominal: float, log_std: float = 1.0) -> Coefficient:
        """Return a coefficient that is searched on a log scale around `nominal`, with its sign."""
        return Coefficient(nominal, log_index=self.add_parameter(key, log_std))

    def add_weighted_sum(
        self, key: ParameterKey, features: Sequence[Feature], weight_std: float, bias_std: float
    ) -> tuple[WeightedTerms, Coefficient]:
        """Return terms with a free weight on each of `features`, and a free bias."""
        terms = [
            (self.add_weight((*key, feature.term), weight_std), feature) for feature in features
        ]
        bias = self.add_weight((*key, None), bias_std)
        weight_indices = (weight.linear_index for weight, _ in terms)
        self.weighted_sums.append((*weight_indices, bias.linear_index))
        return terms, bias

    def add_threshold_condition(self, key: ParameterKey, features: Sequence[Feature]) -> Element:
        """Return a threshold condition on a weighted sum of `features`.

        One feature dominates the sum initially, because most useful conditions have that form.
        """
        terms, bias = self.add_weighted_sum(
            key, features, _CONDITION_WEIGHT_STD, _CONDITION_BIAS_STD
        )
        weight_indices = tuple(weight.linear_index for weight, _ in terms)
        self.initializers.append(OneHotInitializer(_CONDITION_DOMINANT_WEIGHT, weight_indices))
        return self.add_element(terms, bias)

    def add_element(
        self,
        terms: WeightedTerms,
        bias: Coefficient = ZERO,
        *,
        center: float = 0.0,
        scale: float | None = None,
        limits: tuple[int, int] | tuple[()] = (),
        group: object = None,
        max_weight: int | None = None,
    ) -> Element:
        """Return a placeholder element that saturates at `limits`, and record its `Formula`."""
        formula = Formula(tuple(terms), bias, center, scale, group, max_weight)
        element = Element(tuple(feature.term for _, feature in formula.terms), 0, 0, *limits)
        self._formulas[id(element)] = element, formula
        return element

    def reserve_name(self, preferred_name: str) -> str:
        """Return `preferred_name`, modified if an input, output or signal already has it."""
        return make_unique_name(preferred_name, self._reserved_names)

    def add_signal(
        self,
        name: str,
        element: Element,
        unit: float,
        reset: int | None = None,
        has_carry: bool = False,
        modulus: int | None = None,
        block: str | None = None,
    ) -> None:
        self._signals.append(Signal(name, element, reset, has_carry, unit, modulus, block))

    def add_difference_signal(
        self,
        name: str,
        minuend: Feature | None,
        subtrahend: Feature,
        offset: float,
        scale: float,
        unit: float,
    ) -> Feature:
        """Add the signal `minuend - subtrahend + offset`, which has no free parameters.

        `scale` is its typical magnitude in codes, and `unit` is the physical value of one code.
        """
        name = self.reserve_name(name)
        limit = min(int(_DIFFERENCE_LIMIT_RATIO * scale), CODE_LIMIT)
        terms = [(ONE, minuend), (-ONE, subtrahend)] if minuend else [(-ONE, subtrahend)]
        element = self.add_element(terms, center=round(offset), scale=1.0, limits=(-limit, limit))
        self.add_signal(name, element, unit, modulus=self.get_modulus(subtrahend.term.of))
        return Feature(make_term(name), 0.0, scale)

    def add_change_signal(self, input_spec: Input) -> Feature:
        """Add a signal for the change of the continuous `input_spec` in one step."""
        assert isinstance(input_spec.coder, Linear)
        name = input_spec.name
        return self.add_difference_signal(
            f"{name}_change",
            minuend=Feature(make_term(name)),
            subtrahend=Feature(make_term(name, is_delayed=True)),
            offset=0,
            scale=self.statistics.input_statistics[name].step_change,
            unit=input_spec.coder.scale,
        )

    def get_modulus(self, input_name: str) -> int | None:
        """Return the modulus of a difference of the input `input_name`, if that input wraps."""
        index = [input_spec.name for input_spec in self.statistics.inputs].index(input_name)
        period = self.statistics.simulator.inputs[index].wrap
        return None if period is None else get_code_modulus(self.statistics.inputs[index], period)

    def get_all_input_features(self) -> list[Feature]:
        return [
            feature
            for input_spec in self.statistics.inputs
            for feature in self.get_input_features(input_spec)
        ]

    def get_input_features(self, input_spec: Input, is_delayed: bool = False) -> list[Feature]:
        """Return the normalized value of a continuous input, or the indicators of a discrete one.

        If `is_delayed` is true, the features read the previous step.
        """
        if isinstance(input_spec.coder, Linear):
            statistics = self.statistics.input_statistics[input_spec.name]
            term = make_term(input_spec.name, is_delayed)
            return [Feature(term, statistics.center, statistics.scale)]
        return _make_indicator_features(input_spec.name, input_spec.coder.count, is_delayed)

    def get_previous_output_features(self, output_spec: Output) -> list[Feature]:
        """Return the features that read the value of `output_spec` in the previous step."""
        name = output_spec.name
        if isinstance(output_spec.decoder, Scaled):
            center, half_range = self.get_output_scaling(output_spec)
            return [Feature(make_term(name, is_delayed=True), center, half_range)]
        return _make_indicator_features(name, output_spec.decoder.count, is_delayed=True)

    def get_value_name(self, port_name: str, code: int) -> str:
        """Return the symbol for `code` of a discrete input or output, or else `code` as text."""
        simulator = self.statistics.simulator
        port = next(port for port in simulator.inputs + simulator.outputs if port.name == port_name)
        values = port.discrete_values
        return values.names[code] if isinstance(values, Symbols) else str(code)

    def get_port(self, output_spec: Output) -> Port:
        return self.statistics.simulator.outputs[self.statistics.outputs.index(output_spec)]

    def get_output_scaling(self, output_spec: Output) -> tuple[float, float]:
        """Return the center and half-width of a continuous output's exploration range, in codes."""
        decoder = output_spec.decoder
        assert isinstance(decoder, Scaled)
        bounds = get_exploration_range(self.get_port(output_spec), decoder)
        low, high = (bound / decoder.scale - decoder.zero for bound in bounds)
        return (low + high) / 2, max((high - low) / 2, 0.5)

    def add_control_law(
        self, law_key: Hashable, features: Sequence[Feature], is_ordinal: bool, weight_std: float
    ) -> tuple[Assign, ...]:
        """Return assignments that compute every output from weighted sums of `features`.

        A discrete output with more than two values is the argmax of one sum per value or, if
        `is_ordinal` is true, one rounded sum.
        """
        assignments = []
        for output_spec in self.statistics.outputs:
            key = law_key, output_spec.name
            value = self._add_output_value(key, output_spec, features, is_ordinal, weight_std)
            assignments.append(Assign(output_spec.name, value))
        return tuple(assignments)

    def _add_output_value(
        self,
        key: ParameterKey,
        output_spec: Output,
        features: Sequence[Feature],
        is_ordinal: bool,
        weight_std: float,
    ) -> Value:
        def add_sum(sum_key: ParameterKey) -> tuple[WeightedTerms, Coefficient]:
            bias_std = weight_std * _LAW_BIAS_STD_RATIO
            return self.add_weighted_sum(sum_key, features, weight_std, bias_std)

        limits = get_control_law_code_range(self.get_port(output_spec))
        if isinstance(output_spec.decoder, Scaled):
            center, half_range = self.get_output_scaling(output_spec)
            return self.add_element(*add_sum(key), center=center, scale=half_range, limits=limits)
        max_code = limits[1]
        if max_code == 0:
            return 0
        if max_code == 1:
            # With a shift of 0, clipping to [0, 1] tests the sign of the sum.
            return self.add_element(*add_sum(key), center=1, limits=(0, 1))
        if is_ordinal:
            return self.add_element(
                *add_sum(key), center=max_code / 2, scale=max_code / 2, limits=(0, max_code)
            )
        group = object()
        codes = tuple(range(max_code + 1))
        logits = tuple(self.add_element(*add_sum((*key, code)), group=group) for code in codes)
        return Largest(codes, logits)

    def build_architecture(
        self, name: str, states: Sequence[State], weight_bits: int
    ) -> Architecture:
        """Return the architecture that has `states` and the signals added so far."""
        skeleton = self.statistics.simulator.build_machine(
            self.statistics.inputs, states, self._signals, weight_bits
        )
        # The elements of guards come last. They have no formula, and are not searched.
        formulas = [
            self._formulas[id(element)][1]
            for element in skeleton.iterate_elements()
            if id(element) in self._formulas
        ]
        return Architecture(
            name,
            Template(skeleton, formulas, len(self.parameters), weight_bits, self.bounds),
            tuple(self.parameters),
            tuple(self.weighted_sums),
            tuple(self.initializers),
        )


def make_term(name: str, is_delayed: bool = False) -> Term:
    """Return a term with a placeholder weight that reads `name`, optionally one step late."""
    return Term(0, name, is_delayed)


def make_delayed_feature(feature: Feature) -> Feature:
    """Return `feature` delayed by one step."""
    return feature._replace(term=replace(feature.term, last=True))


def _make_indicator_features(name: str, value_count: int, is_delayed: bool) -> list[Feature]:
    """Return a one-hot encoding of a discrete value, or a single indicator for a binary one."""
    if value_count == 2:
        return [Feature(Term(0, name, is_delayed, (1,)), 0.0, 1.0)]
    return [Feature(Term(0, name, is_delayed, (code,))) for code in range(value_count)]
