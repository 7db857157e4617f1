import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls

from hardwire.numerics.nonnegative_least_squares import solve_nonnegative


@given(st.integers(0, 2**32), st.integers(1, 8))
def test_weights_equal_scipys(seed, column_count):
    columns = np.random.default_rng(seed).normal(size=(40, column_count + 1))
    columns /= np.linalg.norm(columns, axis=0)
    features, target = columns[:, 1:], columns[:, 0]
    weights = solve_nonnegative(features.T @ features, features.T @ target)
    np.testing.assert_allclose(weights, nnls(features, target)[0], atol=1e-4)
