"""Gaines and Quarmby's adaptive threshold element, whose weights are saturating up/down counters.

A reward moves each weight one count toward the element's last response, and a punishment moves it
one count away. An element whose sum already exceeds its bound in that direction is not updated,
because repeated rewards would otherwise turn a successful policy into a different one. A weight is
updated only if the low byte of a 32-bit xorshift register, advanced once per weight, is below the
element's `chance`. Hardware that implements the same rule computes the same weights.
"""

import numbers
from typing import Any

import numpy as np

from hardwire._jit import Pointer, inline, kernel, pointer
from hardwire._typing import Ints, Words
from hardwire.errors import InputError
from hardwire.machine.base import seed_shift_register
from hardwire.machine.model import Machine
from hardwire.machine.runtime.bytecode import (
    ADAPTIVE_BOUND,
    ADAPTIVE_CHANCE,
    ADAPTIVE_ELEMENT,
    ADAPTIVE_SIZE,
    ADAPTIVE_SLOT,
    ADAPTIVE_TABLE,
    BIAS,
    IS_LIVE,
    N_PLAIN_TERMS,
    TERMS,
    read_back_weights,
)
from hardwire.machine.runtime.run import Run

REWARD = 1
PUNISH = -1
_UINT32_MASK = 2**32 - 1


@inline
def _get_record_offset(bytecode: Pointer, index: int) -> Any:
    """Return the offset of the adaptive record `index`. The table starts with the record count."""
    return bytecode[ADAPTIVE_TABLE] + 1 + ADAPTIVE_SIZE * index


@inline
def _compute_margin(bytecode: Pointer, memory: Pointer, record: int, direction: int) -> Any:
    """Return the sum of the element of `record` times `direction`, which is +1 or -1."""
    element = bytecode[record + ADAPTIVE_ELEMENT]
    total = np.int64(bytecode[element + BIAS])
    first_term = element + TERMS
    for term in range(first_term, first_term + 2 * bytecode[element + N_PLAIN_TERMS], 2):
        total += bytecode[term] * memory[bytecode[term + 1]]
    return direction * total


@inline
def _update_weights(
    bytecode: Pointer, memory: Pointer, record: int, direction: int, register: int
) -> int:
    """Move the sum of the element of `record` in `direction`, and return the new `register`."""
    element = bytecode[record + ADAPTIVE_ELEMENT]
    bound = bytecode[record + ADAPTIVE_BOUND]
    chance = bytecode[record + ADAPTIVE_CHANCE]
    first_term = element + TERMS
    for term in range(first_term, first_term + 2 * bytecode[element + N_PLAIN_TERMS], 2):
        # Marsaglia's xorshift32.
        register ^= (register << 13) & _UINT32_MASK
        register ^= register >> 17
        register ^= (register << 5) & _UINT32_MASK
        if register & 255 < chance:
            weight = bytecode[term] + direction * np.sign(memory[bytecode[term + 1]])
            bytecode[term] = min(max(weight, -bound), bound)
    return register


@inline
def reinforce_elements(
    bytecode: Pointer, memory: Pointer, reinforcement_sign: int, register: int
) -> int:
    """Reward or punish each element for the step in `memory`, and return the new `register`."""
    for i in range(bytecode[bytecode[ADAPTIVE_TABLE]]):
        record = _get_record_offset(bytecode, i)
        direction = reinforcement_sign * (2 * memory[bytecode[record + ADAPTIVE_SLOT]] - 1)
        if (
            _compute_margin(bytecode, memory, record, direction)
            <= bytecode[record + ADAPTIVE_BOUND]
        ):
            register = _update_weights(bytecode, memory, record, direction, register)
    return register


@inline
def correct_elements(
    bytecode: Pointer, memory: Pointer, targets: Any, margin: int, register: int
) -> tuple[int, int]:
    """Apply the perceptron rule to each element whose signed sum is at most `margin`.

    `targets` has +1, -1 or 0 (no update) per element. Return the new `register` and the number of
    elements that the rule was applied to.
    """
    error_count = 0
    for i in range(len(targets)):
        record = _get_record_offset(bytecode, i)
        if targets[i] and _compute_margin(bytecode, memory, record, targets[i]) <= margin:
            register = _update_weights(bytecode, memory, record, targets[i], register)
            error_count += 1
    return register, error_count


@kernel
def _reinforce_arrays(
    bytecode: Words, memory: Words, reinforcement_sign: int, register: int
) -> int:
    return reinforce_elements(pointer(bytecode), pointer(memory), reinforcement_sign, register)


@kernel
def _correct_arrays(
    bytecode: Words, memory: Words, targets: Ints, margin: int, register: int
) -> tuple[int, int]:
    return correct_elements(pointer(bytecode), pointer(memory), targets, margin, register)


class AdaptiveRun(Run):
    """A run with a private copy of the weights. Feedback applies to the most recent step."""

    def __init__(self, machine: Machine, seed: int = 0) -> None:
        adaptive_count = sum(bool(signal.element.adaptive) for signal in machine.signals)
        if not adaptive_count:
            raise InputError("This machine has no adaptive element.")
        if not isinstance(seed, numbers.Integral):
            raise InputError(f"`seed` must be an integer, not {seed!r}.")
        program = machine.runtime.program
        super().__init__(machine.runtime, program.memory.copy(), program.bytecode.copy())
        self.register: int = seed_shift_register(int(seed))
        self._shadow_bytecode: dict[int, Words] = {}
        self._targets: Ints = np.zeros(adaptive_count, np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        state = self._memory.copy(), self.register, self._shadow_bytecode
        return _restore_adaptive_run, (type(self), self.machine), state

    def __setstate__(self, state: tuple[Words, int, dict[int, Words]]) -> None:
        self._memory[:], self.register, shadows = state
        self._shadow_bytecode = {sign: bytecode.copy() for sign, bytecode in shadows.items()}

    def reward(self) -> None:
        """Make the responses of the last step more likely."""
        self._apply_reinforcement(REWARD)

    def punish(self) -> None:
        """Make the responses of the last step less likely."""
        self._apply_reinforcement(PUNISH)

    def _apply_reinforcement(self, sign: int) -> None:
        if self._memory[IS_LIVE]:
            self.register = _reinforce_arrays(self.bytecode, self._memory, sign, self.register)

    def teach(self, wanted: Any, margin: int = 0) -> int:
        """Train on `wanted`, the target response of each adaptive element: +1, -1 or 0 for either.

        Only elements whose sum had the wrong sign, or was within `margin` of zero, are updated.
        Return the number of those elements.
        """
        is_sequence = getattr(wanted, "ndim", hasattr(wanted, "__len__"))
        targets = wanted if is_sequence else (wanted,)
        if len(targets) != len(self._targets):
            raise InputError(
                f"teach() needs one target per adaptive element: {len(self._targets)}, "
                f"not {len(targets)}."
            )
        for i, target in enumerate(targets):
            self._targets[i] = 1 if target > 0 else -1 if target < 0 else 0
        if not self._memory[IS_LIVE]:
            return 0
        self.register, error_count = _correct_arrays(
            self.bytecode, self._memory, self._targets, margin, self.register
        )
        return error_count

    def restart(self) -> None:
        """Begin a new episode: reset the memory and keep the weights."""
        self._memory[:] = self._machine.runtime.program.memory

    @property
    def weights(self) -> list[int]:
        """The current weights of all adaptive elements, concatenated."""
        elements = self._machine.iterate_elements()
        weight_offsets = self._machine.runtime.program.weight_offsets
        return [
            int(self.bytecode[offset])
            for element, offsets in zip(elements, weight_offsets, strict=True)
            if element.adaptive
            for offset in offsets
        ]

    @property
    def machine(self) -> Machine:
        """The machine with the current weights, whose elements are still adaptive."""
        return read_back_weights(self._machine, self.bytecode)

    def freeze(self) -> Machine:
        """Return the machine with the current weights and no adaptive elements."""
        return self.machine.freeze()


class TriplicatedRun(AdaptiveRun):
    """A run with two shadow copies of the weights: one is rewarded and one punished in every step.

    Feedback replaces all three copies with the corresponding shadow copy.
    """

    def __init__(self, machine: Machine, seed: int = 0) -> None:
        super().__init__(machine, seed)
        self._shadow_bytecode = {REWARD: self.bytecode.copy(), PUNISH: self.bytecode.copy()}
        self._execute_base_step = self._execute_step
        self._execute_step = self._execute_shadowed_step

    def _execute_shadowed_step(self) -> int:
        flags = self._execute_base_step()
        if self._memory[IS_LIVE]:
            for sign, bytecode in self._shadow_bytecode.items():
                self.register = _reinforce_arrays(bytecode, self._memory, sign, self.register)
        return flags

    def _apply_reinforcement(self, sign: int) -> None:
        self.bytecode[:] = self._shadow_bytecode[-sign][:] = self._shadow_bytecode[sign]

    def teach(self, wanted: Any, margin: int = 0) -> int:
        raise InputError("A triplicated run does not support teach(). Use reward() and punish().")


def _restore_adaptive_run(run_type: type[AdaptiveRun], machine: Machine) -> AdaptiveRun:
    """Create a `run_type` for `machine`, bypassing a subclass constructor that builds a machine."""
    run = run_type.__new__(run_type)
    base_type = TriplicatedRun if issubclass(run_type, TriplicatedRun) else AdaptiveRun
    base_type.__init__(run, machine)
    return run
