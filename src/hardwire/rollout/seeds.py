"""Disjoint streams of episode seeds."""

import enum

import numpy as np

from hardwire._typing import Ints

SEED_MODULUS = 2**31
"""Episode seeds are below this, so that a simulator can pass them to C as a signed 32-bit int."""
_STREAM_SPACING = 2**28


class SeedPurpose(enum.IntEnum):
    """The use of a seed stream. For one base seed, streams with different purposes are disjoint."""

    SEARCH = 0
    EXPLORE = 2
    IDENTIFY = 3
    COMPARE = 4
    STAGES = 5
    SCORE = 6
    EVALUATE = 7


class SeedStream:
    """A sequence of distinct episode seeds, determined by the base `seed` and the `purpose`."""

    def __init__(self, seed: int, purpose: SeedPurpose) -> None:
        offset = int(np.random.SeedSequence(seed).generate_state(1)[0])
        self._next_seed = offset + purpose * _STREAM_SPACING

    def take_seeds(self, count: int) -> Ints:
        """Return the next `count` seeds."""
        self._next_seed += count
        return np.arange(self._next_seed - count, self._next_seed, dtype=np.int64) % SEED_MODULUS
