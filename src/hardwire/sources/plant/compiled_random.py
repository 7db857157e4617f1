"""Seeding of Numba's random generators, so that compiled code samples the same values as Python."""

import math
import random
from typing import Any

import numpy as np
from numba import types
from numba.cpython.randomimpl import get_py_state_ptr
from numba.extending import intrinsic

from hardwire._jit import Pointer, kernel

_WORD_COUNT = 624
# Numba's rnd_state_t holds an index, the MT19937 words, a flag, and a cached Gaussian sample.
_FIRST_WORD = 1  # offset in uint32 items
_HAS_GAUSS = 625  # offset in uint32 items
_NEXT_GAUSS = 313  # offset in float64 items


def _get_state(_: Any, item_type: Any) -> Any:
    """Return a pointer to the state of this thread's `random` generator, as `item_type` items."""
    pointer_type = types.CPointer(item_type.instance_type)

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        state = get_py_state_ptr(context, builder)
        return builder.bitcast(state, context.get_value_type(pointer_type))

    return pointer_type(item_type), emit_code


get_state: Pointer = intrinsic(_get_state)


@kernel
def seed_stdlib_generator(seed: int) -> None:
    """Seed Numba's generator for the `random` module as CPython seeds its Mersenne Twister.

    CPython uses Matsumoto and Nishimura's `init_by_array`, and Numba uses `init_genrand`.
    """
    random.seed(19650218)
    state = get_state(np.uint32)
    i = 1
    for iteration in range(2 * _WORD_COUNT - 1):
        previous = np.int64(state[_FIRST_WORD + i - 1])
        mixed = previous ^ (previous >> 30)
        word = np.int64(state[_FIRST_WORD + i])
        if iteration < _WORD_COUNT:
            state[_FIRST_WORD + i] = (word ^ (mixed * 1664525)) + seed
        else:
            state[_FIRST_WORD + i] = (word ^ (mixed * 1566083941)) - i
        i += 1
        if i == _WORD_COUNT:
            state[_FIRST_WORD] = state[_FIRST_WORD + i - 1]
            i = 1
    state[_FIRST_WORD] = 0x80000000


@kernel
def seed_compiled_generators(seed: int) -> None:
    """Apply `np.random.seed(seed)` and `random.seed(seed)` to this thread's Numba generators."""
    np.random.seed(seed)
    seed_stdlib_generator(seed)


@kernel
def sample_gaussian(mu: float = 0.0, sigma: float = 1.0) -> float:
    """Sample `random.gauss` by CPython's Box-Muller transform. Numba uses the polar method."""
    words = get_state(np.uint32)
    floats = get_state(np.float64)
    if words[_HAS_GAUSS]:
        words[_HAS_GAUSS] = 0
        return float(mu + floats[_NEXT_GAUSS] * sigma)
    angle = random.random() * math.tau
    radius = math.sqrt(-2.0 * math.log(1.0 - random.random()))
    words[_HAS_GAUSS] = 1
    floats[_NEXT_GAUSS] = math.sin(angle) * radius
    return mu + math.cos(angle) * radius * sigma
