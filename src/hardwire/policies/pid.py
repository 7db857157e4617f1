"""PID architectures: an error, a filtered derivative, and an integrator with anti-windup.

In the generated machine, the signal `trend` is the filtered derivative, `demand` is the output
before saturation, `near` is the saturated error, and `settled` is a lag of the predictor.
"""

import math

from hardwire.machine import Assign, Linear, Output, Scaled
from hardwire.machine.base import CODE_LIMIT
from hardwire.policies.builder import (
    ONE,
    OneHotInitializer,
    ParameterKey,
    PolicyBuilder,
    make_delayed_feature,
    make_term,
)
from hardwire.policies.template import Coefficient, Feature
from hardwire.ports.port import get_code_range, get_control_law_code_range

MAX_PID_VARIANT = 3

_SIGNAL_SCALE = 2048.0
"""Codes per unit of a normalized internal signal."""
_INT16_LIMITS = (-CODE_LIMIT, CODE_LIMIT)
_LONG_PREDICTOR_LAG_COUNT = 4
_FILTER_RATE_BOUNDS = (2**-8, 1.0)
"""Bounds for a standard PID, which give derivative filter times from 255 periods down to 0."""

# Medians of the log-normal priors, on normalized signals. Rates are per step.
_NOMINAL_PROPORTIONAL_GAIN = 2.0
_NOMINAL_INTEGRAL_GAIN = 0.04
_NOMINAL_DERIVATIVE_GAIN = 0.1
_NOMINAL_ANTI_WINDUP_GAIN = 0.05
_NOMINAL_SATURATED_ERROR_SLOPE = 6.0
_NOMINAL_FILTER_RATE = 0.25
_NOMINAL_PREDICTOR_RATE = 0.1
_PREDICTOR_RATE_EXPONENT = 0.8
"""The nominal rate of each lag grows with this power of the lag count."""

# Standard deviations of the priors.
_GAIN_LOG_STD = 1.5
_FILTER_RATE_LOG_STD = 0.7
_BIAS_STD = 0.3
_FEEDFORWARD_STD = 0.2
_PREDICTOR_WEIGHT_STD = 0.5
_SATURATED_ERROR_WEIGHT_STD = 0.4
_LEARNED_ERROR_WEIGHT_STD = 0.7
_LEARNED_ERROR_BIAS_STD = 0.1
_AUXILIARY_DERIVATIVE_STD = 0.3
"""For the derivative weights of the inputs other than the tracked measurement, if there is one."""


def add_pid_loop(
    builder: PolicyBuilder,
    output_spec: Output,
    error: Feature | None,
    pid_variant: int,
    is_standard: bool,
) -> Assign:
    """Add the signals of a PID loop, and return the assignment of `output_spec`.

    `error` is the detected tracking error. If it is None or there are several outputs, the loop
    uses a learned weighted sum as its error. The three gains share one direction parameter, as in
    the standard form of a PID controller, which makes the search much easier.

    `pid_variant` 2 adds input feedforward and dead-time compensation. Variant 3 compensates a long
    dead time, and has a second gain near the set point. If `is_standard` is true, the loop has no
    bias and only clamps its integral, as most firmware does.
    """
    decoder = output_spec.decoder
    assert isinstance(decoder, Scaled)
    key = ("loop", output_spec.name)
    has_several_outputs = len(builder.statistics.outputs) > 1
    prefix = f"{output_spec.name}_" if has_several_outputs else ""
    center, half_range = builder.get_output_scaling(output_spec)
    tracking_error = builder.statistics.tracking_error
    direction = tracking_error and tracking_error.direction
    direction_index = builder.add_parameter((*key, "direction"), std=0.0, mean=direction or 1.0)
    if not direction:
        builder.initializers.append(OneHotInitializer(1.0, (direction_index,)))

    def add_signed_gain(name: str, nominal: float) -> Coefficient:
        log_index = builder.add_parameter((*key, name), _GAIN_LOG_STD)
        return Coefficient(0.0, nominal, direction_index, log_index)

    if error is None or has_several_outputs:
        error = _add_learned_error(builder, builder.reserve_name(f"{prefix}error"), key, error)
    filtered_derivative = _add_filtered_derivative(
        builder, builder.reserve_name(f"{prefix}trend"), key, pid_variant, is_standard
    )
    integral = Feature(make_term(builder.reserve_name(f"{prefix}integral")), 0.0, half_range)
    unsaturated_output = Feature(
        make_term(builder.reserve_name(f"{prefix}demand")), center, half_range
    )

    terms = [
        (ONE, make_delayed_feature(integral)),
        (add_signed_gain("integral", _NOMINAL_INTEGRAL_GAIN), error),
    ]
    if not is_standard:
        # Back-calculation anti-windup: integrate the applied output minus the unsaturated output.
        (previous_output,) = builder.get_previous_output_features(output_spec)
        anti_windup_gain = builder.add_gain((*key, "anti_windup"), _NOMINAL_ANTI_WINDUP_GAIN)
        terms += [
            (anti_windup_gain, previous_output),
            (-anti_windup_gain, make_delayed_feature(unsaturated_output)),
        ]
    integral_limits = get_code_range(decoder) if is_standard else _INT16_LIMITS
    element = builder.add_element(terms, scale=half_range, limits=integral_limits)
    builder.add_signal(integral.term.of, element, decoder.scale, reset=0, has_carry=True)

    terms = [
        (add_signed_gain("proportional", _NOMINAL_PROPORTIONAL_GAIN), error),
        (ONE, integral),
        (add_signed_gain("derivative", _NOMINAL_DERIVATIVE_GAIN), filtered_derivative),
    ]
    if pid_variant > 1:
        terms += [
            (builder.add_weight((*key, feature.term), _FEEDFORWARD_STD), feature)
            for feature in builder.get_all_input_features()
        ]
        lag_count = _LONG_PREDICTOR_LAG_COUNT if pid_variant > 2 else 1
        terms += _add_predictor(builder, f"{prefix}settled", key, output_spec, lag_count)
    if pid_variant > 2:
        terms.append(
            _add_saturated_error(builder, builder.reserve_name(f"{prefix}near"), key, error)
        )
    if is_standard:
        bias = Coefficient(-center / half_range)
    else:
        bias = builder.add_weight((*key, "bias"), _BIAS_STD)
    element = builder.add_element(
        terms, bias, center=center, scale=half_range, limits=_INT16_LIMITS
    )
    builder.add_signal(unsaturated_output.term.of, element, decoder.scale, reset=output_spec.safe)

    output_limits = get_control_law_code_range(builder.get_port(output_spec))
    saturated_output = builder.add_element(
        [(ONE, unsaturated_output)], center=center, scale=half_range, limits=output_limits
    )
    return Assign(output_spec.name, saturated_output)


def _add_learned_error(
    builder: PolicyBuilder, name: str, key: ParameterKey, tracking_error: Feature | None
) -> Feature:
    """Add an error signal that is a weighted sum of the inputs and `tracking_error`."""
    features = builder.get_all_input_features()
    if tracking_error:
        features.append(tracking_error)
    terms, bias = builder.add_weighted_sum(
        (*key, "error"), features, _LEARNED_ERROR_WEIGHT_STD, _LEARNED_ERROR_BIAS_STD
    )
    element = builder.add_element(terms, bias, scale=_SIGNAL_SCALE, limits=_INT16_LIMITS)
    builder.add_signal(name, element, 1 / _SIGNAL_SCALE)
    return Feature(make_term(name), 0.0, _SIGNAL_SCALE)


def _add_filtered_derivative(
    builder: PolicyBuilder, name: str, key: ParameterKey, pid_variant: int, is_standard: bool
) -> Feature:
    """Add a low-pass filtered derivative of the continuous inputs.

    It differentiates the measurement and not the error, which avoids derivative kick when the set
    point changes. Other inputs have free weights if `pid_variant` is above 1 or no measurement is
    tracked.
    """
    statistics = builder.statistics
    derivative = Feature(make_term(name), 0.0, _SIGNAL_SCALE)
    rate = builder.add_gain((*key, "filter"), _NOMINAL_FILTER_RATE, _FILTER_RATE_LOG_STD)
    if is_standard:
        low, high = (math.log(bound / rate.base) for bound in _FILTER_RATE_BOUNDS)
        builder.bounds[rate.log_index] = low, high
    previous_derivative = make_delayed_feature(derivative)
    terms = [(ONE, previous_derivative), (-rate, previous_derivative)]
    error = statistics.tracking_error if len(statistics.outputs) == 1 else None
    for input_spec in statistics.inputs:
        if not isinstance(input_spec.coder, Linear):
            continue
        if error and input_spec.name == error.measurement:
            weight = Coefficient(-rate.base, log_index=rate.log_index)
        elif pid_variant > 1 or not error:
            std = _AUXILIARY_DERIVATIVE_STD if error else 1.0
            linear_index = builder.add_parameter((*key, "trend", input_spec.name), std)
            weight = Coefficient(0.0, rate.base, linear_index, rate.log_index)
        else:
            continue
        step_change = statistics.input_statistics[input_spec.name].step_change
        reading = Feature(make_term(input_spec.name), 0.0, step_change)
        if builder.get_modulus(input_spec.name):
            terms.append((weight, builder.add_change_signal(input_spec)))
        else:
            terms += [(weight, reading), (-weight, make_delayed_feature(reading))]
    element = builder.add_element(terms, scale=_SIGNAL_SCALE, limits=_INT16_LIMITS)
    builder.add_signal(name, element, 1 / _SIGNAL_SCALE, reset=0, has_carry=True)
    return derivative


def _add_saturated_error(
    builder: PolicyBuilder, name: str, key: ParameterKey, error: Feature
) -> tuple[Coefficient, Feature]:
    """Return a term on a saturated copy of `error`, which changes the gain near the set point."""
    slope = builder.add_gain((*key, "saturation_slope"), _NOMINAL_SATURATED_ERROR_SLOPE)
    limit = int(_SIGNAL_SCALE)
    element = builder.add_element([(slope, error)], scale=_SIGNAL_SCALE, limits=(-limit, limit))
    builder.add_signal(name, element, 1 / _SIGNAL_SCALE)
    weight = builder.add_weight((*key, "saturated_error"), _SATURATED_ERROR_WEIGHT_STD)
    return weight, Feature(make_term(name), 0.0, _SIGNAL_SCALE)


def _add_predictor(
    builder: PolicyBuilder, name: str, key: ParameterKey, output_spec: Output, lag_count: int
) -> list[tuple[Coefficient, Feature]]:
    """Return terms on recent output changes that dead time still hides from the measurement.

    The previous output passes through a cascade of `lag_count` first-order lags, and each lag
    contributes its input minus its output. A cascade approximates a pure delay better than one lag.
    """
    assert isinstance(output_spec.decoder, Scaled)
    (lag_input,) = builder.get_previous_output_features(output_spec)
    nominal_rate = _NOMINAL_PREDICTOR_RATE * lag_count**_PREDICTOR_RATE_EXPONENT
    rate = builder.add_gain((*key, "predictor_rate"), nominal_rate, 1 / lag_count**0.5)
    terms: list[tuple[Coefficient, Feature]] = []
    for index in range(lag_count):
        signal_name = builder.reserve_name(name)
        lag_output = lag_input._replace(term=make_term(signal_name))
        lag_state = make_delayed_feature(lag_output)
        element = builder.add_element(
            [(ONE, lag_state), (rate, lag_input), (-rate, lag_state)],
            center=lag_input.center,
            scale=lag_input.scale,
            limits=_INT16_LIMITS,
        )
        builder.add_signal(
            signal_name, element, output_spec.decoder.scale, reset=output_spec.safe, has_carry=True
        )
        weight = builder.add_weight((*key, "predictor", index), _PREDICTOR_WEIGHT_STD)
        terms += [(weight, lag_input), (-weight, lag_output)]
        lag_input = lag_output
    return terms
