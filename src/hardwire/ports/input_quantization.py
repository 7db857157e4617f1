"""Selection of each input's valid range, coder and fault policy from its port and readings.

A linear coder quantizes with the step 2**-k; `k` is called its exponent. The working range of an
input is where its readings are expected, and determines the exponent. A reading outside the valid
range is a fault.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from hardwire.errors import InputError
from hardwire.machine import Coder, Input, Linear
from hardwire.machine.base import CODE_LIMIT
from hardwire.machine.coders import MAX_EXACT_FLOAT32_INTEGER, round_to_float32
from hardwire.machine.encoding import compute_unbounded_codes
from hardwire.machine.model import FaultPolicy
from hardwire.ports.port import Port
from hardwire.ports.wide_coders import MAX_PERIOD_CODES, make_modular_coder, make_wide_coder

type Interval = tuple[float, float]

MAX_MAGNITUDE = 1e30
"""The limit on the magnitude of the bounds of a valid range."""
MAX_DECLARED_WIDTH = 1e9
"""Declared bounds that are further apart are treated as unbounded."""
_MAX_VALID_CODE = CODE_LIMIT - 1
_MAX_WORKING_CODE = CODE_LIMIT // 2
"""A working range occupies half of int16, so that the difference of two inputs still fits."""
_HEADROOM = 1.5
"""The margin on each side of the readings, as a multiple of their width or their magnitude."""
_CONSTANT_HEADROOM = 4.0
"""The margin around a constant reading, as a multiple of its magnitude, or of 1 if it is zero."""
_MAX_HEADROOM = 32
"""The largest margin, as a multiple of the readings' width. It leaves them at least 500 codes."""
_MIN_MAGNITUDE = 1e-20
"""Readings of smaller magnitude are treated as zero."""
_MIN_HALF_WIDTH = 1e-25
"""The lower bound on the half-width of a range when its exponent is computed."""
_MAX_WORKING_RATIO = 32
_MAX_DECLARED_RATIO = 256
"""Declared bounds are used as the working range and as the valid range, respectively, up to these
multiples of the readings' width. Wider bounds would leave the readings too few codes."""
_MAX_SHARED_EXPONENT_LOSS = 2
"""The bits of resolution that an input may lose to share its exponent with another input."""
_MIN_PERIOD_FRACTION = 0.99
"""Declared bounds that span this fraction of a period, such as 0 to 359, give where it starts."""


def infer_valid_range(low: float, high: float) -> Interval:
    """Return a valid range with wide headroom around readings from `low` to `high`.

    If the readings all have one sign, the range crosses zero by only half of their magnitude, so
    that negative error codes stay outside. The bounds are rounded outward to round decimals.
    """
    magnitude = max(-low, high)
    if magnitude < _MIN_MAGNITUDE:
        return -_CONSTANT_HEADROOM, _CONSTANT_HEADROOM
    width = high - low
    headroom = min(_HEADROOM * max(width, magnitude), _MAX_HEADROOM * width)
    if (
        width < magnitude / MAX_EXACT_FLOAT32_INTEGER
    ):  # The readings are constant to float32 precision.
        headroom = _CONSTANT_HEADROOM * magnitude
    valid_low = max(low - headroom, 4 * min(low, 0) - magnitude / 2)
    valid_high = min(high + headroom, 4 * max(high, 0) + magnitude / 2)
    rounding_step = 10 ** math.floor(math.log10((valid_high - valid_low) / 20))
    return (
        _clip_magnitude(math.floor(valid_low / rounding_step) * rounding_step),
        _clip_magnitude(math.ceil(valid_high / rounding_step) * rounding_step),
    )


def get_extremes(readings: NDArray[np.floating]) -> Interval:
    """Return the minimum and maximum of `readings` without NaN, or zeros if there are none."""
    present_readings = readings[~np.isnan(readings)]
    if not len(present_readings):
        return 0.0, 0.0
    return _clip_magnitude(present_readings.min()), _clip_magnitude(present_readings.max())


def get_declared_bounds(port: Port, low: float, high: float) -> Interval:
    """Return the bounds of `port`, with infinity for one that `low` or `high` violates."""
    return port.low if port.low <= low else -math.inf, port.high if port.high >= high else math.inf


def choose_valid_range(
    port: Port, low: float, high: float, thresholds: Sequence[float] = ()
) -> Interval:
    """Return the valid range of `port`, whose readings extend from `low` to `high`.

    The user's range takes precedence, then the declared bounds if they are narrow enough, and then
    an inferred range. `thresholds` and a substitute reading are treated as further readings.
    Unless it is the user's, the range of an input that wraps covers a whole period.
    """
    if port.valid_range:
        return port.valid_range
    readings = [low, high, *thresholds]
    if isinstance(port.on_fault, float):
        readings.append(port.on_fault)
    low, high = min(readings), max(readings)
    declared_low, declared_high = get_declared_bounds(port, low, high)
    declared_width = declared_high - declared_low
    if port.wrap and _MIN_PERIOD_FRACTION <= declared_width / port.wrap <= 1:
        return declared_low, declared_low + port.wrap
    if _is_narrow(port, declared_width, high - low, _MAX_DECLARED_RATIO):
        valid_low, valid_high = declared_low, declared_high
    else:
        inferred_low, inferred_high = infer_valid_range(low, high)
        valid_low, valid_high = max(declared_low, inferred_low), min(declared_high, inferred_high)
    if port.wrap:
        # The reading at which the input wraps is unknown, so every possible period is covered.
        valid_low = _clip_magnitude(min(valid_low, high - port.wrap))
        valid_high = _clip_magnitude(max(valid_high, low + port.wrap))
    return valid_low, valid_high


def make_input(port: Port, coder: Coder) -> Input:
    """Return an input with `coder` and the fault policy of `port`."""
    policy: FaultPolicy
    if isinstance(port.on_fault, float):
        policy = encode_reading(coder, port.on_fault)
    else:
        policy = port.on_fault or "safe"
    return Input(port.name, coder, port.unit, on_fault=policy, stuck_after=port.stuck_after)


def encode_reading(coder: Coder, reading: float) -> int:
    """Return the code of `reading` without a range check. A symbol is passed as its index.

    Raise InputError if `reading` is not a finite float32.
    """
    round_to_float32(reading)
    return int(compute_unbounded_codes(coder, reading))


def make_inputs(
    ports: Sequence[Port],
    readings: NDArray[np.floating],
    thresholds: Mapping[str, Sequence[float]] | None = None,
    min_exponents: Mapping[str, int] | None = None,
) -> tuple[Input, ...]:
    """Return an input for each of `ports`, with a coder fitted to its column of `readings`.

    An inferred valid range also covers the `thresholds` of its input. An input that is named in
    `min_exponents` has at least that exponent, and is wide if int16 cannot hold it. Raise
    InputError if a wide coder cannot either.
    """
    valid_ranges: dict[int, Interval] = {}
    working_ranges: dict[int, Interval] = {}
    max_exponents: dict[int, int] = {}
    for i, port in enumerate(ports):
        if not port.discrete_values:
            extremes = get_extremes(readings[:, i])
            port_thresholds = (thresholds or {}).get(port.name, ())
            valid_ranges[i] = choose_valid_range(port, *extremes, port_thresholds)
            working_ranges[i] = _choose_working_range(port, *extremes)
            max_exponents[i] = min(
                _find_exponent(working_ranges[i], _MAX_WORKING_CODE, port.integer),
                find_valid_exponent(valid_ranges[i]),
            )
    exponents: dict[int, int] = {}
    for i, (low, high) in working_ranges.items():
        # Inputs with overlapping ranges share an exponent, so that opposite weights cancel.
        exponents[i] = min(
            max_exponents[j]
            for j, (other_low, other_high) in working_ranges.items()
            if other_low <= high
            and low <= other_high
            and max_exponents[j] >= max_exponents[i] - _MAX_SHARED_EXPONENT_LOSS
        )
        if np.all(readings[:, i] == np.round(readings[:, i])):
            exponents[i] = max(exponents[i], min(max_exponents[i], 0))

    def make_coder(index: int, port: Port) -> Coder:
        if port.discrete_values:
            return port.discrete_values
        min_exponent = (min_exponents or {}).get(port.name, exponents[index])
        if min_exponent <= exponents[index]:
            return make_linear(exponents[index], valid_ranges[index], port.integer)
        return _make_required_coder(port, min_exponent, valid_ranges[index])

    return tuple(make_input(port, make_coder(i, port)) for i, port in enumerate(ports))


def make_exact_coder(exponent: int, valid_range: Interval) -> Linear | None:
    """Return a coder for `valid_range` at `exponent`, wide only if necessary, or else None."""
    if exponent <= find_valid_exponent(valid_range):
        return make_linear(exponent, valid_range)
    return make_wide_coder(exponent, valid_range)


def _make_required_coder(port: Port, exponent: int, valid_range: Interval) -> Linear:
    """Return a coder with `exponent` for `port`. Raise InputError if there is none."""
    period_codes = round(math.ldexp(port.wrap or 0, exponent))
    if period_codes > MAX_PERIOD_CODES and not port.valid_range:
        coder = make_modular_coder(exponent, period_codes)
    else:
        coder = make_exact_coder(exponent, valid_range)
    if coder is None:
        raise InputError(
            f'"{port.name}" ranges from {valid_range[0]:g} to {valid_range[1]:g}, which needs more '
            f"than 30 bits in steps of {2.0**-exponent:g}. Set a narrower `valid_range`, or for a "
            "free-running counter, set `wrap` and no `valid_range`."
        )
    return coder


def find_valid_exponent(valid_range: Interval) -> int:
    """Return the largest exponent at which the codes of `valid_range` fit in int16."""
    low, high = valid_range
    exponent = _find_exponent(valid_range, _MAX_VALID_CODE, is_integer=False)
    # Rounding both bounds down can add a code.
    coder = Linear(exponent)
    code_count = encode_reading(coder, high) - encode_reading(coder, low)
    return exponent if code_count <= 2 * _MAX_VALID_CODE else exponent - 1


def make_linear(exponent: int, valid_range: Interval, is_integer: bool = False) -> Linear:
    """Return a coder whose codes cover `valid_range`, which must fit in int16 at `exponent`."""
    first_code, last_code = (encode_reading(Linear(exponent), bound) for bound in valid_range)
    max_code = _MAX_VALID_CODE if is_integer else _MAX_WORKING_CODE
    zero = 0 if max(-first_code, last_code) <= max_code else (first_code + last_code + 1) // 2
    return Linear(exponent, zero, first_code - zero, last_code - zero)


def _choose_working_range(port: Port, low: float, high: float) -> Interval:
    declared_low, declared_high = get_declared_bounds(port, low, high)
    if _is_narrow(port, declared_high - declared_low, high - low, _MAX_WORKING_RATIO):
        return declared_low, declared_high
    headroom = _HEADROOM * (high - low) or _CONSTANT_HEADROOM * (abs(low) or 1.0)
    return max(declared_low, low - headroom), min(declared_high, high + headroom)


def _is_narrow(port: Port, declared_width: float, observed_width: float, max_ratio: int) -> bool:
    """Return whether the declared bounds of `port` leave its readings enough codes."""
    if port.integer and declared_width <= 2 * _MAX_VALID_CODE:
        return True
    if observed_width:
        return declared_width <= max_ratio * observed_width
    return declared_width < MAX_DECLARED_WIDTH


def _find_exponent(interval: Interval, max_code: int, is_integer: bool) -> int:
    """Return the largest useful exponent at which `interval`, centered, is within ±`max_code`."""
    low, high = interval
    if is_integer and high - low <= 2 * _MAX_VALID_CODE:
        return 0
    # Codes finer than the float32 spacing would carry no information.
    half_width = max(
        (high - low) / 2, max(-low, high) * max_code / MAX_EXACT_FLOAT32_INTEGER, _MIN_HALF_WIDTH
    )
    exponent = math.floor(math.log2(max_code / half_width))
    return min(exponent, 0) if is_integer else exponent


def _clip_magnitude(value: float | np.floating) -> float:
    return min(max(float(value), -MAX_MAGNITUDE), MAX_MAGNITUDE)
