"""A counter-based random generator, whose whole state is one int32."""

import numpy as np

from hardwire._jit import Pointer, inline


@inline
def sample_uniform(counter: Pointer, key: int) -> float:
    """Advance `counter[0]`, and return Wellons's 32-bit hash of it and `key`, scaled to (0, 1)."""
    counter[0] += 0x61C88647
    bits = np.int64(counter[0] ^ key) & 0xFFFFFFFF
    bits = ((bits ^ bits >> 16) * 0x21F0AAAD) & 0xFFFFFFFF
    bits = ((bits ^ bits >> 15) * 0x735A2D97) & 0xFFFFFFFF
    return float(((bits ^ bits >> 15) + 0.5) / 2**32)
