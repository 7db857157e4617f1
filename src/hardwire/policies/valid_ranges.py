"""Fitting a machine's valid input ranges to the readings of its closed-loop episodes."""

import enum
import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.machine import Cuts, Input, Linear, Machine
from hardwire.machine.base import CODE_LIMIT
from hardwire.machine.coders import round_to_float32
from hardwire.machine.passes.requantize import requantize_inputs
from hardwire.ports.input_quantization import (
    MAX_DECLARED_WIDTH,
    MAX_MAGNITUDE,
    Interval,
    choose_valid_range,
    encode_reading,
    find_valid_exponent,
    get_declared_bounds,
    get_extremes,
    make_exact_coder,
    make_input,
)
from hardwire.ports.port import Port
from hardwire.rollout.simulator import Simulator

_MIN_HEADROOM_FRACTION = 0.25
"""A range is widened if it extends beyond the closed-loop readings by less than this fraction of
their width."""


class _OverflowPolicy(enum.Enum):
    """What to do with an int16 input whose required range does not fit at its resolution."""

    REDUCE_RESOLUTION = enum.auto()
    MAKE_WIDE = enum.auto()
    KEEP_RANGE = enum.auto()


def get_valid_range(input_spec: Input) -> Interval | None:
    """Return the valid range of `input_spec` in physical units, or None if it has none."""
    coder = input_spec.coder
    if isinstance(coder, Linear):
        if coder.modulus:
            return None
        return (coder.low + coder.zero) * coder.scale, (coder.high + coder.zero) * coder.scale
    return coder.valid_range if isinstance(coder, Cuts) else None


def propose_inputs(
    machine: Machine, ports: Sequence[Port], extremes: Floats
) -> Iterator[tuple[Input, ...]]:
    """Return inputs with wider ranges, widest first, or none if the current ranges suffice.

    `extremes` holds the minimum and maximum closed-loop reading of each input. The first proposal
    covers them and the declared bounds. The second covers only `extremes`. The third does so
    without loss of resolution, with wide inputs where necessary, and the fourth covers as much as
    is possible with neither. An input that is already wide keeps its resolution in all of them.
    """

    def widen_inputs(should_cover_bounds: bool, policy: _OverflowPolicy) -> tuple[Input, ...]:
        return tuple(
            _widen_input(input_spec, port, readings, should_cover_bounds, policy)
            for input_spec, port, readings in zip(machine.inputs, ports, extremes, strict=True)
        )

    proposals = (
        widen_inputs(should_cover_bounds=True, policy=_OverflowPolicy.REDUCE_RESOLUTION),
        widen_inputs(should_cover_bounds=False, policy=_OverflowPolicy.REDUCE_RESOLUTION),
        widen_inputs(should_cover_bounds=False, policy=_OverflowPolicy.MAKE_WIDE),
        widen_inputs(should_cover_bounds=False, policy=_OverflowPolicy.KEEP_RANGE),
    )
    return (inputs for inputs in dict.fromkeys(proposals) if inputs != machine.inputs)


def replace_inputs(
    machine: Machine, inputs: tuple[Input, ...], simulator: Simulator, weight_bits: int
) -> Machine:
    """Return `machine` requantized for `inputs`.

    The guards of `always` rules are regenerated, because their rounding depends on the ranges.
    """
    advice = simulator.advice
    if not advice:
        return requantize_inputs(machine, inputs)
    stale_guards = set(advice.build_guards(machine.inputs, machine.outputs, weight_bits))
    other_guards = tuple(guard for guard in machine.guards if guard not in stale_guards)
    requantized = requantize_inputs(machine.replace(guards=other_guards), inputs)
    advice_guards = advice.build_guards(inputs, machine.outputs, weight_bits)
    return requantized.replace(guards=requantized.guards + advice_guards)


def protect_inputs(machine: Machine, ports: Sequence[Port]) -> Machine:
    """Return `machine` with a fault policy on each input. Options set in `ports` take priority."""
    inputs = []
    for input_spec, port in zip(machine.inputs, ports, strict=True):
        if port.on_fault is not None and input_spec.is_protected:
            # The old substitute is about to be replaced, so it need not fit a new range.
            input_spec = replace(input_spec, on_fault="safe")
        if port.valid_range:
            input_spec = _replace_valid_range(input_spec, port.valid_range)
        elif isinstance(input_spec.coder, Linear):
            max_code = input_spec.coder.code_limit - 1
            low, high = (min(max(code, -max_code), max_code) for code in input_spec.valid_codes)
            input_spec = replace(input_spec, coder=replace(input_spec.coder, low=low, high=high))
        if port.on_fault is not None or not input_spec.is_protected:
            input_spec = replace(input_spec, on_fault=make_input(port, input_spec.coder).on_fault)
        inputs.append(replace(input_spec, stuck_after=port.stuck_after or input_spec.stuck_after))
    return requantize_inputs(machine, inputs)


def _widen_input(
    input_spec: Input,
    port: Port,
    extremes: Floats,
    should_cover_bounds: bool,
    policy: _OverflowPolicy,
) -> Input:
    """Return `input_spec` with a range that covers `extremes`, unless `port` fixes its range."""
    current = get_valid_range(input_spec)
    if current is None or port.valid_range or not extremes[0] <= extremes[1]:
        return input_spec
    low, high = get_extremes(extremes)
    declared_low, declared_high = get_declared_bounds(port, low, high)
    headroom = _MIN_HEADROOM_FRACTION * (high - low)
    required = (
        max(low - headroom, declared_low, -MAX_MAGNITUDE),
        min(high + headroom, declared_high, MAX_MAGNITUDE),
    )
    preferred = choose_valid_range(port, low, high)
    if should_cover_bounds and declared_high - declared_low < MAX_DECLARED_WIDTH:
        required = preferred = declared_low, declared_high
    if _contains_interval(input_spec, required):
        return input_spec
    narrowest = min(current[0], required[0]), max(current[1], required[1])
    widest = min(narrowest[0], preferred[0]), max(narrowest[1], preferred[1])
    if not isinstance(input_spec.coder, Linear):
        return _replace_valid_range(input_spec, widest)
    coder = input_spec.coder
    is_overflowing = find_valid_exponent(narrowest) < coder.k
    if coder.is_wide or (is_overflowing and policy is _OverflowPolicy.MAKE_WIDE):
        for valid_range in (widest, narrowest):
            if make_exact_coder(coder.k, valid_range):
                return _replace_valid_range(input_spec, valid_range, allows_wide=True)
        if coder.is_wide:
            return input_spec
    if is_overflowing and policy is not _OverflowPolicy.REDUCE_RESOLUTION:
        narrowest = current
    # Headroom beyond the required range is added only if it costs no resolution.
    exponent = min(coder.k, find_valid_exponent(narrowest))
    max_width = math.ldexp(2 * (CODE_LIMIT - 3), -exponent)
    margin = max(max_width - (narrowest[1] - narrowest[0]), 0) / 2
    return _replace_valid_range(
        input_spec, (max(widest[0], narrowest[0] - margin), min(widest[1], narrowest[1] + margin))
    )


def _contains_interval(input_spec: Input, interval: Interval) -> bool:
    """Return whether both bounds of `interval` are valid readings of `input_spec`."""
    coder = input_spec.coder
    if isinstance(coder, Linear):
        return all(coder.low <= encode_reading(coder, bound) <= coder.high for bound in interval)
    low, high = get_valid_range(input_spec) or (-math.inf, math.inf)
    return all(low <= round_to_float32(bound) <= high for bound in interval)


def _replace_valid_range(
    input_spec: Input, valid_range: Interval, allows_wide: bool = False
) -> Input:
    """Return `input_spec` with `valid_range`, at a lower resolution if its codes do not fit.

    They must fit in int16, unless the input is already wide or `allows_wide`.
    """
    coder = input_spec.coder
    if isinstance(coder, Cuts):
        return replace(input_spec, coder=replace(coder, valid_range=valid_range))
    assert isinstance(coder, Linear)
    if coder.modulus:
        raise InputError(
            f'"{input_spec.name}" is a free-running counter that the machine reads modulo '
            f"{coder.modulus * coder.scale:g}, so `valid_range` cannot apply to it"
        )
    exponent = coder.k
    if not (coder.is_wide or allows_wide):
        exponent = min(exponent, find_valid_exponent(valid_range))
    while not (new_coder := make_exact_coder(exponent, valid_range)):
        exponent -= 1
    fault_policy = input_spec.on_fault
    if isinstance(fault_policy, int):
        substitute = (fault_policy + coder.zero) * coder.scale
        fault_policy = encode_reading(new_coder, substitute)
        if not new_coder.low <= fault_policy <= new_coder.high:
            raise InputError(
                f'the substitute {substitute:g} of "{input_spec.name}" is outside `valid_range` '
                f"({valid_range[0]:g} to {valid_range[1]:g}). Widen the range, or set `on_fault`"
            )
    return replace(input_spec, coder=new_coder, on_fault=fault_policy)
