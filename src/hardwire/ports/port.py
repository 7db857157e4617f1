"""The declaration of a source's inputs and outputs, and the quantization of the outputs."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hardwire.errors import InputError
from hardwire.machine import Input, Integers, Output, Scaled, Symbols
from hardwire.machine.base import CODE_LIMIT

_OUTPUT_CODE_COUNT = 4096
_DEFAULT_OUTPUT_BOUND = 100.0
"""The magnitude that replaces an infinite output bound."""
_MIN_OUTPUT_WIDTH = 1e-30
_MAX_OUTPUT_WIDTH = 1e30
"""An output with a wider range is treated as unbounded."""


@dataclass(frozen=True)
class Port:
    """An input or output: discrete with `discrete_values`, else continuous from `low` to `high`."""

    name: str
    low: float = -math.inf
    high: float = math.inf
    integer: bool = False
    discrete_values: Symbols | Integers | None = None
    rate: float | None = None
    """The maximum change of an output in one step."""
    dwell: tuple[int, int] | None = None
    """The minimum numbers of steps that an output stays on and stays off."""
    safe: float | str | None = None
    """The safe value of an output. For a log, it may be a value that was never logged and that no
    control law may produce. If None, it is the first discrete value, or the value nearest zero."""
    valid_range: tuple[float, float] | None = None
    """The valid range of a measurement. If None, it is derived from the bounds and the readings."""
    on_fault: Literal["safe", "hold"] | float | None = None
    """The fault policy of an input; None means "safe". A number is a substitute reading, or the
    index of a substitute symbol."""
    stuck_after: int | None = None
    unit: str = ""
    wrap: float | None = None
    """The period of an input that wraps around, such as an angle or a free-running counter."""
    setpoint: str | float | None = None
    """The input or constant that a measurement should follow. If None, it is inferred."""

    @property
    def is_adjustable(self) -> bool:
        """Whether the port is continuous, and has more than one value."""
        return not self.discrete_values and self.low < self.high


def make_input_port(input_spec: Input) -> Port:
    """Return the port with which a table column is read for `input_spec`."""
    symbols = input_spec.coder if isinstance(input_spec.coder, Symbols) else None
    return Port(input_spec.name, discrete_values=symbols, unit=input_spec.unit)


def make_output(port: Port) -> Output:
    """Return an output that can produce both bounds of `port` and its safe value.

    Zero is represented exactly if it lies in that range.
    """
    if isinstance(port.discrete_values, Integers):
        safe_code = 0 if port.safe is None else int(port.safe) - port.discrete_values.start
        return Output(port.name, port.discrete_values, safe_code, dwell=port.dwell)
    if isinstance(port.discrete_values, Symbols):
        safe_symbol = port.discrete_values.names[0] if port.safe is None else str(port.safe)
        symbols = tuple(dict.fromkeys((*port.discrete_values.names, safe_symbol)))
        return Output(port.name, Symbols(symbols), symbols.index(safe_symbol), dwell=port.dwell)
    decoder = _make_decoder(port)
    if port.rate is not None and port.rate < decoder.scale:
        raise InputError(
            f'`smooth`: "{port.name}" cannot move by less than {decoder.scale:.3g} in a step.'
        )
    rate = None if port.rate is None else min(int(port.rate / decoder.scale), 2 * CODE_LIMIT)
    safe_code = 0 if port.safe is None else encode_continuous_value(decoder, float(port.safe))
    return Output(port.name, decoder, safe_code, port.unit, rate=rate, dwell=port.dwell)


def _make_decoder(port: Port) -> Scaled:
    """Return a decoder with a power-of-two scale that covers the range and safe value of `port`."""
    low, high = port.low, port.high
    if math.isinf(high - low) or high - low > _MAX_OUTPUT_WIDTH:
        low = _clamp_value(-_DEFAULT_OUTPUT_BOUND, port.low, port.high)
        high = _clamp_value(_DEFAULT_OUTPUT_BOUND, port.low, port.high)
        if low == high:
            low, high = max(port.low, low - 2 * abs(low)), min(port.high, high + 2 * abs(high))
        code_count = CODE_LIMIT
    else:
        code_count = CODE_LIMIT if port.integer else _OUTPUT_CODE_COUNT
    control_width = high - low
    if port.safe is not None:
        low, high = min(low, float(port.safe)), max(high, float(port.safe))
    low, high = _round_toward(low, high), _round_toward(high, low)
    if low > high:
        raise InputError(f'no 32-bit float lies in the range of the output "{port.name}"')
    # A distant safe value reduces the resolution only as far as int16 requires.
    min_scale = max(
        min(control_width or math.inf, high - low) / code_count,
        (high - low) / CODE_LIMIT,
        _MIN_OUTPUT_WIDTH / code_count,
    )
    float32_spacing = float(np.spacing(np.float32(max(-low, high))))
    scale = 2.0 ** math.ceil(math.log2(min_scale))
    scale = max(scale, 1.0 if port.integer else 0.0, float32_spacing)
    nearest_zero = _clamp_value(0.0, low, high)
    zero = math.floor(nearest_zero / scale) if nearest_zero > 0 else math.ceil(nearest_zero / scale)
    return Scaled(scale, low, high, zero)


def get_code_range(decoder: Scaled) -> tuple[int, int]:
    """Return the codes that decode to the lower and the upper bound of `decoder`."""
    low, high = decoder.low / decoder.scale, decoder.high / decoder.scale
    return math.floor(low) - decoder.zero, math.ceil(high) - decoder.zero


def encode_continuous_value(decoder: Scaled, value: float) -> int:
    """Return the code nearest to `value`. Both bounds of `decoder` are encoded exactly."""
    min_code, max_code = get_code_range(decoder)
    if value <= decoder.low:
        return min_code
    if value >= decoder.high:
        return max_code
    return round(value / decoder.scale) - decoder.zero


def decode_output(output_spec: Output, code: int) -> float:
    """Return the action value of `code` for a simulator. A symbol is returned as its index."""
    decoder = output_spec.decoder
    if isinstance(decoder, Scaled):
        return _clamp_value((code + decoder.zero) * decoder.scale, decoder.low, decoder.high)
    return code + decoder.start if isinstance(decoder, Integers) else code


def get_control_law_code_range(port: Port) -> tuple[int, int]:
    """Return the minimum and maximum code that a control law may produce for `port`.

    These cover the range of the port, without a safe value that lies outside it.
    """
    if port.discrete_values:
        return 0, port.discrete_values.count - 1
    decoder = _make_decoder(port)
    return encode_continuous_value(decoder, port.low), encode_continuous_value(decoder, port.high)


def _clamp_value(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def _round_toward(bound: float, other_bound: float) -> float:
    """Round `bound` to a float32 toward `other_bound`, so that no action exceeds the range."""
    rounded = np.float32(bound)
    if (float(rounded) - bound) * (other_bound - bound) < 0:
        rounded = np.nextafter(rounded, np.float32(math.copysign(math.inf, other_bound - bound)))
    return float(rounded)
