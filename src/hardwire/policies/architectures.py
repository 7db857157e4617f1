"""The policy architectures that a search tries, from one linear control law to a hidden layer."""

from dataclasses import dataclass

import numpy as np

from hardwire.identification.task_statistics import TaskStatistics
from hardwire.machine import Assign, Element, Linear, Link, State
from hardwire.policies.builder import ONE, Architecture, PolicyBuilder, make_term
from hardwire.policies.pid import add_pid_loop
from hardwire.policies.template import Feature

HIDDEN_ACTIVATION_LIMIT = 2.0
"""The activation of a hidden element is a ReLU that saturates at this normalized value."""
_HIDDEN_SCALE = 1024.0
"""Codes per unit of a hidden element's normalized activation."""
_HIDDEN_WEIGHT_GAIN = 1.5
"""Prior standard deviation of a hidden weight, times the square root of the fan-in."""
_HIDDEN_BIAS_STD = 0.5
_LAW_WEIGHT_STD = 6
"""Prior standard deviation of a control law's weights, on normalized features and outputs."""
_REDUCED_SCALE_FACTOR = 0.015
"""Factor by which `reduce_initial_scale` multiplies the prior standard deviations of a law."""
_ERROR_GAIN = 4
"""Prior gain on the tracking error, relative to the other features."""
_OUTPUT_FEEDBACK_ATTENUATION = 4
"""Divisor of the prior gain on a previous output."""
_THERMOMETER_RANGE = 3
"""Bound on the thresholds of a thermometer code, in units of the feature's scale."""

_PID_VARIANT_NAMES = ("PID loop", "PID loop with a predictor", "PID loop with two gains")


@dataclass(frozen=True)
class ArchitectureSpec:
    """The structural hyperparameters of an architecture. The default is one linear control law."""

    is_ordinal: bool = False
    """Whether a discrete output is one rounded sum, instead of the argmax of several sums."""
    has_memory: bool = False
    """Whether laws also read each input's first difference and each output's previous value."""
    has_error_input: bool = False
    """Whether laws read the detected tracking error instead of its measurement."""
    pid_variant: int = 0
    """0: no PID loop. 1: each output is a PID loop on an error. 2: adds feedforward and a
    dead-time predictor. 3: adds a longer predictor, and a second gain near the set point."""
    is_standard_pid: bool = False
    """Whether the loop is a textbook PID controller, with no bias."""
    mode_count: int = 1
    """Number of laws, of which threshold conditions select one in each step."""
    state_count: int = 1
    """Number of states. Each has its own law, and is exited only when a condition holds."""
    hidden_count: int = 0
    """Number of hidden elements."""
    thermometer_levels: int = 0
    """If nonzero, laws read a thermometer code with this many levels, and need only additions."""

    def __str__(self) -> str:
        if self.pid_variant:
            return _PID_VARIANT_NAMES[self.pid_variant - 1]
        counts = {
            "modes": self.mode_count,
            "states": self.state_count,
            "hidden elements": self.hidden_count,
        }
        name = next((f"{count} {noun}" for noun, count in counts.items() if count > 1), "one law")
        if self.has_error_input:
            name += " on the error"
        if self.has_memory:
            name += " with memory"
        if self.is_ordinal:
            name += ", ordinal"
        return name


def build_architecture(
    spec: ArchitectureSpec, statistics: TaskStatistics, weight_bits: int
) -> Architecture:
    """Return the architecture that `spec` describes, normalized with `statistics`."""
    builder = PolicyBuilder(statistics)
    error = _add_tracking_error(builder) if spec.has_error_input or spec.pid_variant else None
    if spec.pid_variant:
        assignments = tuple(
            add_pid_loop(builder, output_spec, error, spec.pid_variant, spec.is_standard_pid)
            for output_spec in statistics.outputs
        )
        states = [State("run", (Link(do=assignments, to="run"),))]
    else:
        states = _add_states(builder, spec, _add_features(builder, spec, error))
    return builder.build_architecture(str(spec), states, weight_bits)


def reduce_initial_scale(architecture: Architecture) -> Architecture:
    """Return `architecture` with a prior under which its control laws are far from saturation."""
    law_mask = [
        isinstance(parameter.key[0], tuple) and parameter.key[0][0] == "law"
        for parameter in architecture.parameters
    ]
    factors = np.where(law_mask, _REDUCED_SCALE_FACTOR, 1)
    return architecture.replace_stds(factors * architecture.stds)


def _add_features(
    builder: PolicyBuilder, spec: ArchitectureSpec, error: Feature | None
) -> list[Feature]:
    """Return the features that the laws and conditions read, and add the signals they need."""
    features = builder.get_all_input_features()
    tracking_error = builder.statistics.tracking_error
    if error and tracking_error:
        # Near its set point, a controller needs a high gain on the error and none on other inputs.
        features = [
            error._replace(scale=error.scale / _ERROR_GAIN),
            *(feature for feature in features if feature.term.of != tracking_error.measurement),
        ]
    if spec.has_memory:
        features += _add_memory_features(builder)
    if spec.thermometer_levels:
        features = [
            bit
            for feature in features
            for bit in _add_thermometer_code(builder, feature, spec.thermometer_levels)
        ]
    return features + [_add_hidden_element(builder, i, features) for i in range(spec.hidden_count)]


def _add_states(
    builder: PolicyBuilder, spec: ArchitectureSpec, features: list[Feature]
) -> list[State]:
    """Return one state with a transition per mode, or a cycle of `spec.state_count` states."""

    def add_law(index: int) -> tuple[Assign, ...]:
        return builder.add_control_law(("law", index), features, spec.is_ordinal, _LAW_WEIGHT_STD)

    def add_condition(index: int) -> tuple[Element]:
        return (builder.add_threshold_condition(("condition", index), features),)

    if spec.state_count == 1:
        transitions = [
            Link(when=add_condition(i), do=add_law(i), to="run") for i in range(1, spec.mode_count)
        ]
        return [State("run", (*transitions, Link(do=add_law(0), to="run")))]
    names = [f"s{i}" for i in range(spec.state_count)]
    laws = [add_law(i) for i in range(spec.state_count)]
    states = []
    for i, name in enumerate(names):
        j = (i + 1) % spec.state_count
        exit_transition = Link(when=add_condition(j), do=laws[j], to=names[j])
        states.append(State(name, (exit_transition, Link(do=laws[i], to=name))))
    return states


def _add_tracking_error(builder: PolicyBuilder) -> Feature | None:
    """Add a signal for the tracking error, if the task has one, and return its feature."""
    error = builder.statistics.tracking_error
    if error is None:
        return None
    units = {
        input_spec.name: input_spec.coder.scale
        for input_spec in builder.statistics.inputs
        if isinstance(input_spec.coder, Linear)
    }
    unit = units[error.measurement]
    measurement = Feature(make_term(error.measurement))
    setpoint = None
    if error.setpoint is not None:
        setpoint = Feature(make_term(error.setpoint), scale=unit / units[error.setpoint])
    return builder.add_difference_signal(
        "error", setpoint, measurement, error.offset, error.scale, unit
    )


def _add_memory_features(builder: PolicyBuilder) -> list[Feature]:
    """Return first differences of continuous inputs, and delayed discrete inputs and outputs."""
    features = []
    for input_spec in builder.statistics.inputs:
        if isinstance(input_spec.coder, Linear):
            features.append(builder.add_change_signal(input_spec))
        else:
            features += builder.get_input_features(input_spec, is_delayed=True)
    for output_spec in builder.statistics.outputs:
        # Strong feedback from the previous output latches a controller, so the prior gain is low.
        features += [
            feature._replace(scale=_OUTPUT_FEEDBACK_ATTENUATION * feature.scale)
            for feature in builder.get_previous_output_features(output_spec)
        ]
    return features


def _add_thermometer_code(
    builder: PolicyBuilder, feature: Feature, level_count: int
) -> list[Feature]:
    """Return the bits of a thermometer code of `feature`. An indicator is returned unchanged.

    The thresholds are spaced quadratically, because control needs most resolution at the center.
    """
    if feature.term.among is not None:
        return [feature]
    bits = []
    for i in range(1, level_count):
        position = 2 * i / level_count - 1
        threshold = feature.center + _THERMOMETER_RANGE * feature.scale * position * abs(position)
        name = builder.reserve_name(f"{feature.term.of}_above{i}")
        element = builder.add_element(
            [(ONE, Feature(feature.term))], center=1 - round(threshold), scale=1.0, limits=(0, 1)
        )
        builder.add_signal(name, element, 1.0)
        bits.append(Feature(make_term(name), 0.5, level_count**0.5 / 2))
    return bits


def _add_hidden_element(builder: PolicyBuilder, index: int, features: list[Feature]) -> Feature:
    name = builder.reserve_name(f"hidden{index}")
    weight_std = _HIDDEN_WEIGHT_GAIN / len(features) ** 0.5
    terms, bias = builder.add_weighted_sum(
        ("hidden", index), features, weight_std, _HIDDEN_BIAS_STD
    )
    max_code = int(HIDDEN_ACTIVATION_LIMIT * _HIDDEN_SCALE)
    element = builder.add_element(terms, bias, scale=_HIDDEN_SCALE, limits=(0, max_code))
    builder.add_signal(name, element, 1 / _HIDDEN_SCALE)
    return Feature(make_term(name), 0.0, _HIDDEN_SCALE)
