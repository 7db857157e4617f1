"""The discrete-time linear-quadratic regulator (LQR)."""

import numpy as np
from scipy.linalg import lapack

from hardwire._typing import Floats

_TOLERANCE = 1e-8
"""The relative change of the cost matrix at which the iteration has converged."""
_MAX_COST = 1e30
"""The horizon is not extended beyond this cost, which an uncontrollable unstable mode reaches."""


@np.errstate(all="ignore")
def solve_lqr(a: Floats, b: Floats, q: Floats, r: Floats, n: Floats, horizon: int) -> Floats:
    """Return the gain `k` for which `u = kx` minimizes the sum of `x'qx + u'ru + 2x'nu`.

    The sum is over at least `horizon` steps of `x = ax + bu`. This is the structure-preserving
    doubling algorithm (Chu, Fan, Lin and Wang, 2004), in which each iteration doubles the horizon.
    Unlike a solver of the algebraic Riccati equation, it accepts states that are neither stable nor
    controllable, such as a set point.
    """
    r_inverse = _invert_matrix(r)
    transition = a - b @ r_inverse @ n.T
    gramian = b @ r_inverse @ b.T
    cost = q - n @ r_inverse @ n.T
    identity = np.eye(len(a))
    for _ in range(horizon.bit_length()):
        inverse = _invert_matrix(identity + gramian @ cost)
        closed_loop = inverse @ transition
        increment = transition.T @ cost @ closed_loop
        change = np.abs(increment).max()
        if not _TOLERANCE * np.abs(cost).max() < change < _MAX_COST:
            break
        cost = cost + increment
        gramian = gramian + transition @ inverse @ gramian @ transition.T
        transition = transition @ closed_loop
    gain = -_invert_matrix(r + b.T @ cost @ b) @ (b.T @ cost @ a + n.T)
    return np.nan_to_num(gain, posinf=0.0, neginf=0.0)


def _invert_matrix(matrix: Floats) -> Floats:
    """Invert `matrix` by LAPACK's getri, at these sizes 3 times as fast as NumPy's gesv."""
    factors, pivots, _ = lapack.dgetrf(matrix)
    return np.asarray(lapack.dgetri(factors, pivots, overwrite_lu=True)[0])
