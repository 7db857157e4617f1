"""Episodes of the integer actor with noise on its heads, and the features that it has read.

The noise of a step is a function of the episode's seed, so replaying the recorded readings gives
every signal again. Training thus needs nothing from a simulator but an ordinary trace.

The bytecode of an episode is a header, the standard deviation of each continuous head, and the
machine's program. The last word of its memory counts the samples that have been drawn.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from llvmlite import binding
from numba import types
from numpy.typing import NDArray

from hardwire._jit import (
    Pointer,
    as_float,
    call_address,
    compile_callback,
    inline,
    kernel,
    offset_pointer,
    pointer,
)
from hardwire._typing import Floats, Ints, Singles, Words
from hardwire.machine.base import CODE_LIMIT
from hardwire.machine.runtime.bytecode import BANKS, PREVIOUS_BANK
from hardwire.machine.runtime.interpreter import get_step_address
from hardwire.numerics.hashing import sample_uniform
from hardwire.policies.actor import HEAD_CODES, Actor, HeadLayout
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream
from hardwire.rollout.simulator import RolloutRequest, RolloutResult

_SEED, _PROGRAM, _CONTINUOUS_COUNT, _HEAD_COUNT, _NOISE_SLOT, _COUNTER_SLOT, _POLE, _STDS = range(8)
_MAX_EPISODE_STEPS = 10_000
_MAX_REQUEST_ROWS = 2**18
"""Limits the size of the traces, which have room for the longest possible episodes."""
_SEED_MULTIPLIER = 0x9E3779B1
_STEP_SYMBOL = "hardwire_execute_step"
_execute_step = types.ExternalFunction(
    _STEP_SYMBOL,
    types.int64(*[types.CPointer(types.int32)] * 2, *[types.CPointer(types.float64)] * 2),
)


class Experience(NamedTuple):
    """One row for each step of some episodes, and one more for the state that ends each."""

    features: Singles
    samples: Singles
    """The heads with their noise."""
    noise: Singles
    rewards: Floats
    remaining_steps: Ints
    """The number of steps from the row to the end of its episode."""
    is_terminal: NDArray[np.bool_]
    observations: Floats

    @property
    def step_rows(self) -> Ints:
        return np.flatnonzero(self.remaining_steps)


class Explorer:
    """Runs `actor`, which must have noise. `step_count` counts the steps of its episodes.

    The noise is white until an episode has terminated. Later calls use `noise_pole`.
    """

    def __init__(
        self, runner: RolloutRunner, actor: Actor, seed_stream: SeedStream, noise_pole: float
    ) -> None:
        self._runner = runner
        self._actor = actor
        self._seed_stream = seed_stream
        self._noise_pole = noise_pole
        self._max_steps = min(runner.max_episode_steps, _MAX_EPISODE_STEPS)
        self.step_count = 0
        self.episode_length = float(self._max_steps)
        """The mean length of the latest episodes."""
        skeleton = actor.template.skeleton
        names = [spec.name for spec in skeleton.inputs] + [spec.name for spec in skeleton.signals]
        operands = list(itertools.chain.from_iterable(actor.operands))
        self._slots = np.array([BANKS + names.index(operand.term.of) for operand in operands])
        self._centers = np.array([operand.center for operand in operands])
        self._scales = np.array([operand.scale for operand in operands])
        self._memory = np.append(actor.template.program.memory, np.int32(0))
        layout = HeadLayout.from_ports(runner.simulator.outputs)
        header = np.zeros(_STDS + layout.continuous_count, np.int32)
        header[_PROGRAM] = len(header)
        header[_CONTINUOUS_COUNT] = layout.continuous_count
        header[_HEAD_COUNT] = layout.head_count
        bank_size = len(names) + len(skeleton.outputs)
        header[_NOISE_SLOT] = BANKS + PREVIOUS_BANK * bank_size + len(skeleton.inputs)
        header[_COUNTER_SLOT] = len(self._memory) - 1
        self._header = header

    def collect_experience(
        self, point: Floats, stds: Singles, min_steps: int, terminal_steps: float
    ) -> Experience:
        """Run episodes of the actor at `point` until they have at least `min_steps` steps.

        A termination adds the runner's penalty for at most `terminal_steps` omitted steps.
        """
        runner = self._runner
        self._header.view(np.float32)[_STDS:] = stds
        template_row = self._build_program(point)
        end_step = self.step_count + min_steps
        parts = []
        while self.step_count < end_step:
            episode_count = math.ceil((end_step - self.step_count) / self.episode_length)
            seeds = self._seed_stream.take_seeds(
                min(episode_count, _MAX_REQUEST_ROWS // self._max_steps)
            )
            bytecode = np.tile(template_row, (len(seeds), 1))
            bytecode[:, _SEED] = (seeds * _SEED_MULTIPLIER).astype(np.int32)
            request = RolloutRequest(
                bytecode,
                self._memory,
                np.arange(len(seeds)),
                seeds,
                max_steps=self._max_steps,
                record_steps=self._max_steps,
                get_step_address=_get_policy_address,
            )
            result = runner.run_episodes(request)
            self.step_count += int(result.step_counts.sum())
            self.episode_length = float(result.step_counts.mean())
            if result.terminated.any():
                self._header.view(np.float32)[_POLE] = self._noise_pole
            parts.append(self._replay_episodes(bytecode, result, terminal_steps))
        return Experience(*map(np.concatenate, zip(*parts, strict=True)))

    def compute_initial_features(self, observations: Floats) -> Singles:
        """Return the features of an episode that starts with each of `observations`."""
        program = self._build_program(np.zeros(self._actor.template.parameter_count))
        bytecode = np.tile(program, (len(observations), 1))
        episode_ends = np.arange(1, len(observations) + 1)
        return self._compute_operands(bytecode, np.array(observations, order="C"), episode_ends)[0]

    def _build_program(self, point: Floats) -> Words:
        bytecode = self._actor.template.build_bytecode(point[None])
        return np.append(self._header, self._runner.simulator.remove_range_limits(bytecode))

    def _replay_episodes(
        self, bytecode: Words, result: RolloutResult, terminal_steps: float
    ) -> Experience:
        lengths = result.step_counts
        ends = np.cumsum(lengths + 1)
        remaining_steps = np.repeat(ends - 1, lengths + 1) - np.arange(ends[-1])
        input_count = result.final_observations.shape[1]
        steps = np.concatenate(result.get_trajectories())
        observations = np.empty((ends[-1], input_count))
        observations[remaining_steps > 0] = steps[:, :input_count]
        observations[ends - 1] = result.final_observations
        rewards = np.zeros(ends[-1])
        rewards[remaining_steps > 0] = steps[:, -1]
        omitted_steps = np.minimum(self._max_steps - lengths, terminal_steps) * result.terminated
        rewards[ends - 2] += self._runner.termination_penalty * omitted_steps
        is_terminal = np.zeros(ends[-1], bool)
        is_terminal[ends - 1] = result.terminated
        operands = self._compute_operands(bytecode, observations, ends)
        return Experience._make([*operands, rewards, remaining_steps, is_terminal, observations])

    def _compute_operands(
        self, bytecode: Words, observations: Floats, episode_ends: Ints
    ) -> list[Singles]:
        """Return the features, the heads and the noise in the step on each of `observations`."""
        codes = np.empty((len(observations), len(self._slots)), np.int32)
        action = np.empty(len(self._runner.simulator.outputs))
        _read_slots(
            _get_policy_address(), bytecode, self._memory,
            observations, episode_ends, self._slots, action, codes,
        )  # fmt: skip
        values = ((codes - self._centers) / self._scales).astype(np.float32)
        return np.hsplit(values, np.cumsum([len(part) for part in self._actor.operands[:-1]]))


@kernel
def _read_slots(
    policy_address: int,
    bytecode: Words,
    initial_memory: Words,
    observations: Floats,
    episode_ends: Ints,
    slots: Ints,
    action: Floats,
    codes: Words,
) -> None:
    """Store in `codes` the memory at `slots` after the step on each of `observations`."""
    for episode in range(len(episode_ends)):
        memory = initial_memory.copy()
        for row in range(episode_ends[episode - 1] if episode else 0, episode_ends[episode]):
            frame = pointer(bytecode[episode]), pointer(memory), pointer(observations[row])
            call_address(policy_address, (*frame, pointer(action)))
            for i in range(len(slots)):
                codes[row, i] = memory[slots[i]]


@inline
def _draw_uniform(bytecode: Pointer, memory: Pointer) -> float:
    counter = offset_pointer(memory, bytecode[_COUNTER_SLOT])
    return sample_uniform(counter, bytecode[_SEED])


def _execute_noisy_step(
    bytecode: Pointer, memory: Pointer, values: Pointer, action: Pointer
) -> int:
    """Draw the noise of each head, and execute a step.

    It is Gaussian for a continuous head. Gumbel noise makes an argmax a sample of the softmax.
    The former is a first-order process, and the latter is held with the probability of its pole.
    """
    pole = as_float(bytecode[_POLE]) if memory[bytecode[_COUNTER_SLOT]] else 0.0
    is_held = _draw_uniform(bytecode, memory) < pole
    for head in range(bytecode[_CONTINUOUS_COUNT if is_held else _HEAD_COUNT]):
        slot = bytecode[_NOISE_SLOT] + head
        exponential = -math.log(_draw_uniform(bytecode, memory))
        if head < bytecode[_CONTINUOUS_COUNT]:  # The Box-Muller transform.
            radius = math.sqrt(2 * exponential * (1 - pole * pole))
            normal = radius * math.cos(math.tau * _draw_uniform(bytecode, memory))
            noise = pole * memory[slot] + HEAD_CODES * as_float(bytecode[_STDS + head]) * normal
        else:
            noise = -HEAD_CODES * math.log(exponential)
        memory[slot] = min(max(round(noise), -CODE_LIMIT), CODE_LIMIT)
    program = offset_pointer(bytecode, bytecode[_PROGRAM])
    return int(_execute_step(program, memory, values, action))


@functools.cache
def _get_policy_address() -> int:
    # Code that is cached on disk cannot hold an address, so it links to the interpreter by name.
    binding.add_symbol(_STEP_SYMBOL, get_step_address())
    return compile_callback(_execute_noisy_step)
