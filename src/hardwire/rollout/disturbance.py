"""Domain randomization: sensor noise, actuator delay and actuator gain error.

A rollout calls one compiled function at the start of each episode, and then before and after each
policy step. That function has its own random generator, so a disturbance does not change the
simulator's random draws.

The function's state is two arrays. The integer array has the fields PHASE to _QUEUE_INDEX. The
float array has _BANK_COUNT banks of one value for each output, then the noise standard deviation of
each input, then a ring buffer of delayed actions.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hardwire._jit import Pointer, bind_callback, compile_callback, inline, offset_pointer
from hardwire.machine import Scaled
from hardwire.numerics.hashing import sample_uniform
from hardwire.ports.port import Port, decode_output, make_output

# Fields of the integer array.
PHASE, SEED, _INPUT_COUNT, _OUTPUT_COUNT, _MIN_DELAY, _MAX_DELAY, _DELAY, _QUEUE_INDEX = range(8)
# Values of the PHASE field.
BEGIN, _BEFORE_POLICY, _AFTER_POLICY = range(3)
# Banks of the float array.
_APPLIED, _GAIN, _SAFE, _LOW, _HIGH, _IS_INTEGER, _MIN_GAIN, _MAX_GAIN, _BANK_COUNT = range(9)


@dataclass(frozen=True)
class Disturbance:
    """The distribution of the perturbations.

    Each episode draws a delay in steps from the range `delay`, and a gain for each continuous
    output from the range `gain`. `noise` has the standard deviation of each input's Gaussian noise.
    """

    outputs: tuple[Port, ...]
    noise: tuple[float, ...]
    delay: tuple[int, int] = (0, 0)
    gain: tuple[float, float] = (1.0, 1.0)

    def add_perturbation(self, delay: int = 0, gain: float = 1.0, noise: Any = 0.0) -> Disturbance:
        """Return a copy with `delay` added, `gain` multiplied in, and independent `noise` added."""
        return replace(
            self,
            noise=tuple(np.hypot(self.noise, noise).tolist()),
            delay=(self.delay[0] + delay, self.delay[1] + delay),
            gain=(self.gain[0] * gain, self.gain[1] * gain),
        )

    def get_kernel_arguments(self) -> tuple[int, NDArray[np.int32], NDArray[np.float64]]:
        """Return the compiled function's address, and new integer and float arrays for its state.

        The float array starts with the action to apply to the simulator.
        """
        banks = np.array([self._get_bank_values(port) for port in self.outputs]).T.ravel()
        delay_queue = np.zeros((self.delay[1] + 1) * len(self.outputs))
        integers = np.array(
            [BEGIN, 0, len(self.noise), len(self.outputs), *self.delay, 0, 0], np.int32
        )
        floats = np.concatenate([banks, self.noise, delay_queue])
        return compile_callback(_apply_disturbance), integers, floats

    def begin_episode(
        self, seed: int, row: NDArray[np.float64]
    ) -> tuple[Callable[[], int], NDArray[np.float64]]:
        """Start an episode of a Python rollout, whose inputs and outputs are in `row`.

        Return the function to call before and after each policy step, and the array in which it
        stores the action to apply.
        """
        address, integers, floats = self.get_kernel_arguments()
        integers[SEED] = seed
        perturb_step = bind_callback(address, integers, integers, row, floats)
        perturb_step()
        return perturb_step, floats[: len(self.outputs)]

    def _get_bank_values(self, port: Port) -> list[float]:
        """Return the initial value of the output `port` in each bank."""
        output = make_output(port)
        decoder = output.decoder
        safe_value = decode_output(output, output.safe)
        if not isinstance(decoder, Scaled):
            return [0, 1, safe_value, -math.inf, math.inf, 1, 1, 1]
        return [0, 1, safe_value, decoder.low, decoder.high, port.integer, *self.gain]


@inline
def _sample_uniform(integers: Pointer) -> float:
    return sample_uniform(offset_pointer(integers, SEED), 0)


def _apply_disturbance(integers: Pointer, _: Pointer, row: Pointer, floats: Pointer) -> int:
    """Run the current phase and advance to the next.

    BEGIN draws the delay and the gains, and fills the delay queue with safe values. _BEFORE_POLICY
    adds noise to the inputs in `row`. _AFTER_POLICY delays the action, and scales its difference
    from the safe value.
    """
    input_count = integers[_INPUT_COUNT]
    output_count = integers[_OUTPUT_COUNT]
    noise_offset = _BANK_COUNT * output_count
    queue_offset = noise_offset + input_count
    if integers[PHASE] == BEGIN:
        delay_count = integers[_MAX_DELAY] - integers[_MIN_DELAY] + 1
        integers[_DELAY] = integers[_MIN_DELAY] + int(_sample_uniform(integers) * delay_count)
        integers[_QUEUE_INDEX] = 0
        for i in range(output_count):
            min_gain = floats[_MIN_GAIN * output_count + i]
            max_gain = floats[_MAX_GAIN * output_count + i]
            gain = min_gain + _sample_uniform(integers) * (max_gain - min_gain)
            floats[_GAIN * output_count + i] = gain
            for slot in range(integers[_DELAY] + 1):
                floats[queue_offset + slot * output_count + i] = floats[_SAFE * output_count + i]
    elif integers[PHASE] == _BEFORE_POLICY:
        for i in range(input_count):
            noise_std = floats[noise_offset + i]
            if noise_std:  # Box-Muller transform
                radius = math.sqrt(-2 * math.log(_sample_uniform(integers))) * noise_std
                row[i] += radius * math.cos(math.tau * _sample_uniform(integers))
    else:
        write_slot = integers[_QUEUE_INDEX]
        read_slot = (write_slot + 1) % (integers[_DELAY] + 1)
        integers[_QUEUE_INDEX] = read_slot
        for i in range(output_count):
            floats[queue_offset + write_slot * output_count + i] = row[input_count + i]
            action = floats[queue_offset + read_slot * output_count + i]
            safe_value = floats[_SAFE * output_count + i]
            action += (floats[_GAIN * output_count + i] - 1) * (action - safe_value)
            action = max(action, floats[_LOW * output_count + i])
            action = min(action, floats[_HIGH * output_count + i])
            is_integer = floats[_IS_INTEGER * output_count + i]
            floats[_APPLIED * output_count + i] = np.rint(action) if is_integer else action
    integers[PHASE] = _AFTER_POLICY if integers[PHASE] == _BEFORE_POLICY else _BEFORE_POLICY
    return 0
