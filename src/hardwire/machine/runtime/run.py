"""Running a machine from Python, with observations and actions in the user's units."""

import functools
import zlib
from typing import Any

import numpy as np

from hardwire._typing import Floats, Words
from hardwire.errors import InputError
from hardwire.machine.base import HOLD_COUNTER_RESET
from hardwire.machine.coders import Symbols
from hardwire.machine.layout import Group
from hardwire.machine.model import Machine
from hardwire.machine.runtime import marshalling
from hardwire.machine.runtime.bytecode import AUXILIARY_BANK, BANKS, STATE, assemble_program
from hardwire.machine.runtime.interpreter import FAULT, bind_step
from hardwire.machine.runtime.replay import step_rows
from hardwire.machine.serialization import compute_fingerprint

_OBSERVATION_ERRORS = (ValueError, TypeError, LookupError)
"""The exceptions that a reader raises for an observation of the wrong shape or type."""
_CHECKSUM_BYTES = 4


class Runtime:
    """The program and the marshalling functions that all runs of one machine share."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.program = assemble_program(machine)
        self.read_observation = (
            marshalling.make_layout_reader(machine.observation)
            if machine.observation
            else marshalling.make_named_reader(machine.inputs, sparse=machine.tariff is not None)
        )
        self.write_action = (
            marshalling.make_layout_writer(machine.action)
            if machine.action
            else marshalling.make_named_writer(machine.outputs)
        )

    def start_run(self, saved: bytes | None = None) -> Run:
        if saved is None:
            return Run(self, self.program.memory.copy())
        memory = bytes(saved[:-_CHECKSUM_BYTES])
        if len(memory) != self.program.memory.nbytes or self.append_checksum(memory) != saved:
            raise InputError(
                "The saved state has the wrong length or checksum: it is another machine's, or it "
                "is damaged."
            )
        return Run(self, np.frombuffer(memory, "<i4").astype(np.int32))

    def append_checksum(self, memory: bytes) -> bytes:
        """Return `memory` followed by its CRC-32, seeded with the machine's fingerprint."""
        return memory + zlib.crc32(memory, self._fingerprint).to_bytes(_CHECKSUM_BYTES, "little")

    @functools.cached_property
    def _fingerprint(self) -> int:
        return compute_fingerprint(self.machine)

    def predict_action(self, observation: Any, state: Any, episode_start: Any) -> tuple[Any, Any]:
        """Implement `Machine.predict`. `state` is a 1-tuple of an array of memory rows."""
        machine = self.machine
        try:
            values, is_batch = marshalling.read_rows(
                observation, machine.observation, self.read_observation, len(machine.inputs)
            )
        except _OBSERVATION_ERRORS as error:
            raise _create_observation_error(machine, error) from None
        memories = self._prepare_memories(len(values), state, episode_start)
        actions = step_rows(self.program.bytecode, memories, values, len(machine.outputs))
        if is_batch and machine.action:
            return marshalling.write_rows(actions, machine.action), (memories,)
        action = [*map(self.write_action, actions)] if is_batch else self.write_action(actions[0])
        if isinstance(machine.action, Group):
            return action, (memories,)
        return np.asarray(action, self._action_dtype), (memories,)

    @functools.cached_property
    def _action_dtype(self) -> type | None:
        """`object` if the outputs mix symbols and numbers, which NumPy would convert to strings."""
        machine = self.machine
        is_mixed = len({isinstance(output.decoder, Symbols) for output in machine.outputs}) > 1
        return object if is_mixed and not machine.action else None

    def _prepare_memories(self, batch_size: int, state: Any, episode_start: Any) -> Words:
        """Return a copy of the memories in `state`, with the rows in `episode_start` reset."""
        initial_memory = self.program.memory
        if state is None:
            return initial_memory[None].repeat(batch_size, axis=0)
        memories = np.array(state[0], np.int32, order="C")
        # The unsigned view makes one comparison reject negative state indices too.
        if memories.shape != (batch_size, len(initial_memory)) or np.count_nonzero(
            memories[:, STATE].view(np.uint32) >= len(self.machine.states)
        ):
            raise InputError(
                f"state must come from this machine's predict(), with a batch size of {batch_size}."
            )
        if episode_start is not None:
            memories[np.asarray(episode_start, bool).reshape(batch_size)] = initial_memory
        return memories


class Run:
    """One execution of a machine, which owns the current state and the memory."""

    def __init__(self, runtime: Runtime, memory: Words, bytecode: Words | None = None) -> None:
        self._machine = runtime.machine
        self._memory = memory
        self._read_observation = runtime.read_observation
        self._write_action = runtime.write_action
        self._values = np.empty(len(self._machine.inputs))
        self._action = np.empty(len(self._machine.outputs))
        self.bytecode = runtime.program.bytecode if bytecode is None else bytecode
        self._execute_step = bind_step(self.bytecode, memory, self._values, self._action)
        self._flags = 0

    def __reduce__(self) -> tuple[Any, ...]:
        # `_execute_step` holds the address of this run's memory, so a copy must bind its own.
        return _restore_run, (self._machine, self._memory.copy())

    def step(self, observation: Any) -> Any:
        """Execute one step on `observation`, and return the action.

        A value of None or NaN is missing. If `observation` is None, every input is missing.
        """
        if observation is None:
            self._values.fill(np.nan)
        else:
            try:
                self._read_observation(observation, self._values)
            except _OBSERVATION_ERRORS as error:
                raise _create_observation_error(self._machine, error) from None
        self._flags = self._execute_step()
        return self._write_action(self._action)

    def step_flat(self, values: Floats, action: Floats) -> int:
        """Execute one step on the flat array `values`, fill `action`, and return the flags."""
        self._values[:] = values
        self._flags = self._execute_step()
        action[:] = self._action
        return self._flags

    def save(self) -> bytes:
        """Return the state and memory as bytes, from which `Machine.start` restores the run."""
        return self._machine.runtime.append_checksum(self._memory.astype("<i4").tobytes())

    @property
    def state(self) -> str:
        """The name of the current state."""
        return self._machine.states[int(self._memory[STATE])].name

    @property
    def label(self) -> str | None:
        """The label of the current state if it is terminal, and None otherwise."""
        return self._machine.states[int(self._memory[STATE])].label

    @property
    def missing(self) -> bool:
        """Whether any input was faulty in the last step: missing, out of range or stuck."""
        return bool(self._flags & FAULT)

    @property
    def faults(self) -> tuple[str, ...]:
        """The names of the inputs that were faulty in the last step."""
        if not self.missing:
            return ()
        machine = self._machine
        hold_counters = self._memory[BANKS + AUXILIARY_BANK * len(machine.names) :]
        return tuple(
            input_spec.name
            for input_spec, hold_counter in zip(machine.inputs, hold_counters, strict=False)
            if input_spec.is_sensor and hold_counter < HOLD_COUNTER_RESET
        )


def _restore_run(machine: Machine, memory: Words) -> Run:
    return Run(machine.runtime, memory.copy())


def _create_observation_error(machine: Machine, error: Exception) -> InputError:
    names = ", ".join(input_spec.name for input_spec in machine.inputs)
    cause = f"it has no item {error}" if isinstance(error, KeyError) else error
    return InputError(f"The observation does not match the machine's inputs ({names}): {cause}")
