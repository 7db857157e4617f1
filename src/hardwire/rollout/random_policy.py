"""A random piecewise-constant policy, to measure the input ranges and the effects of actions.

The policy is a compiled callback. Its bytecode is a header, then one record for each output: the
number of levels, followed by the float32 bit pattern of each level.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hardwire._jit import Pointer, as_float, compile_callback
from hardwire._typing import Floats, Ints
from hardwire.machine import Scaled
from hardwire.ports.port import Port, make_output
from hardwire.rollout.simulator import RolloutRequest, Simulator

_MEAN_HOLD_STEPS = (2, 8, 32, 4, 16, 128, 1, 64)
"""The mean hold time of an action in successive episodes. It varies to excite all time scales."""
_CONTINUOUS_LEVEL_COUNT = 9
_UNBOUNDED_WIDTH = 1e30
# The Park-Miller "minimal standard" linear congruential generator.
LCG_MULTIPLIER = 48271
LCG_MODULUS = 2**31 - 1
# Offsets in the bytecode's header.
_INPUT_COUNT, _OUTPUT_COUNT, _MEAN_HOLD, _SEED, _HEADER_SIZE = range(5)


def create_random_request(
    simulator: Simulator,
    seeds: Ints,
    mean_hold_steps: Sequence[int] = _MEAN_HOLD_STEPS,
    ranges: Floats | None = None,
    **options: Any,
) -> RolloutRequest:
    """Create a request in which each output jumps at random between levels that span its range.

    Successive episodes cycle through `mean_hold_steps`, the mean number of steps between jumps.
    `ranges` has the lowest and highest level for each episode and output, and defaults to the
    result of `list_exploration_ranges`. `options` are further fields of the request.
    """
    all_ranges = list_exploration_ranges(simulator)[None] if ranges is None else ranges
    records = np.array([_encode_levels(simulator.outputs, bounds) for bounds in all_ranges])
    bytecode = np.empty((len(seeds), _HEADER_SIZE + records.shape[1]), np.int32)
    bytecode[:, _INPUT_COUNT] = len(simulator.inputs)
    bytecode[:, _OUTPUT_COUNT] = len(simulator.outputs)
    bytecode[:, _MEAN_HOLD] = np.resize(mean_hold_steps, len(seeds))
    bytecode[:, _SEED] = seeds % (LCG_MODULUS - 1) + 1
    bytecode[:, _HEADER_SIZE:] = records
    return RolloutRequest(
        bytecode=bytecode,
        memory=np.zeros(1, np.int32),
        program_indices=np.arange(len(seeds)),
        seeds=seeds,
        get_step_address=_get_policy_address,
        **options,
    )


def list_exploration_ranges(simulator: Simulator) -> Floats:
    """Return the lowest and the highest random action of each output, as a row."""
    ranges = []
    for port in simulator.outputs:
        if values := port.discrete_values:
            ranges.append((values.start + 0.0, values.start + values.count - 1.0))
        else:
            decoder = make_output(port).decoder
            assert isinstance(decoder, Scaled)
            ranges.append(get_exploration_range(port, decoder))
    return np.array(ranges)


def _encode_levels(ports: Sequence[Port], ranges: Floats) -> Ints:
    """Return the records of all outputs, each with evenly spaced levels in its row of `ranges`."""
    records = []
    for port, (low, high) in zip(ports, ranges, strict=True):
        values = port.discrete_values
        levels = np.linspace(low, high, values.count if values else _CONTINUOUS_LEVEL_COUNT)
        if values or port.integer:
            levels = np.round(levels)
        records.append([len(levels), *levels.astype(np.float32).view(np.int32)])
    return np.concatenate(records)


def get_exploration_range(port: Port, decoder: Scaled) -> tuple[float, float]:
    """Return the range of random actions for the output `port`.

    For an unbounded output, these are the values within 1 of the valid value nearest to zero.
    """
    if port.high - port.low < _UNBOUNDED_WIDTH:
        return max(decoder.low, port.low), min(decoder.high, port.high)
    center = min(max(0.0, decoder.low), decoder.high)
    return max(decoder.low, center - 1), min(decoder.high, center + 1)


def _sample_action(bytecode: Pointer, memory: Pointer, inputs: Pointer, action: Pointer) -> int:
    """Resample each output with probability 1 / mean hold. Return UNREADABLE for a NaN input.

    `memory[0]` is the generator state, which is 0 before the first step.
    """
    is_first_step = memory[0] == 0
    rng_state = np.int64(bytecode[_SEED] if is_first_step else memory[0])
    offset = _HEADER_SIZE
    for i in range(bytecode[_OUTPUT_COUNT]):
        rng_state = rng_state * LCG_MULTIPLIER % LCG_MODULUS
        level_count = bytecode[offset]
        if is_first_step or rng_state % bytecode[_MEAN_HOLD] == 0:
            action[i] = as_float(bytecode[offset + 1 + (rng_state >> 8) % level_count])
        offset += 1 + level_count
    memory[0] = rng_state
    status = 0
    for i in range(bytecode[_INPUT_COUNT]):
        status |= np.isnan(inputs[i])
    return status


def _get_policy_address() -> int:
    return compile_callback(_sample_action)
