import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import solve_discrete_are

from hardwire.numerics.riccati import solve_lqr


@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(1, 3))
def test_gain_equals_that_of_scipys_riccati_solver(seed, state_count, action_count):
    rng = np.random.default_rng(seed)
    a = 0.5 * rng.normal(size=(state_count, state_count))
    b = rng.normal(size=(state_count, action_count))
    root = rng.normal(size=(state_count + action_count,) * 2)
    weights = root @ root.T + np.eye(len(root))
    q = weights[:state_count, :state_count]
    n = weights[:state_count, state_count:]
    r = weights[state_count:, state_count:]
    p = solve_discrete_are(a, b, q, r, s=n)
    expected = -np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a + n.T)
    np.testing.assert_allclose(solve_lqr(a, b, q, r, n, 10**6), expected, rtol=1e-4, atol=1e-6)


def test_uncontrollable_unstable_state_leaves_the_other_gain_unchanged():
    """For x = x + u with unit weights, the optimal gain is minus the golden ratio's inverse."""
    a = np.diag([1.0, 2.0])
    gain = solve_lqr(a, np.array([[1.0], [0.0]]), np.eye(2), np.eye(1), np.zeros((2, 1)), 10**6)
    np.testing.assert_allclose(gain, [[-(5**0.5 - 1) / 2, 0]], atol=1e-6)
