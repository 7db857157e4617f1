"""The network's outputs and gradients, compared with plain NumPy and finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hardwire.numerics.neural_network import GRADIENT, WEIGHTS, create_network
from tests.support.properties import set_examples

BATCH_SIZE = 8
LAYER_SIZES = st.lists(st.integers(1, 9), min_size=2, max_size=4)


def compute_reference_outputs(matrices, inputs):
    values = inputs.astype(float)
    for i, matrix in enumerate(matrices):
        values = (np.maximum(values, 0) if i else values) @ matrix[:, :-1].T + matrix[:, -1]
    return values


@given(LAYER_SIZES, st.integers(1, 3 * BATCH_SIZE))
def test_outputs_match_numpy_for_any_row_count(sizes, row_count):
    rng = np.random.default_rng(0)
    network = create_network(sizes, BATCH_SIZE, rng, 1.0, extra_count=2)
    inputs = rng.standard_normal((row_count, sizes[0]), np.float32)
    expected = compute_reference_outputs(network.list_matrices(), inputs)
    np.testing.assert_allclose(network.compute_outputs(inputs), expected, atol=1e-5)


@set_examples(20)
@given(LAYER_SIZES)
def test_gradient_matches_finite_differences(sizes):
    rng = np.random.default_rng(1)
    network = create_network(sizes, BATCH_SIZE, rng, 1.0)
    inputs = rng.standard_normal((BATCH_SIZE, sizes[0]), np.float32)
    targets = rng.standard_normal((BATCH_SIZE, sizes[-1]), np.float32)
    network.fit_outputs(inputs, targets, targets, np.arange(BATCH_SIZE)[None], np.zeros(1))
    directions = [rng.normal(size=matrix.shape) for matrix in network.list_matrices()]

    def compute_loss(step):
        matrices = (
            w + step * d for w, d in zip(network.list_matrices(WEIGHTS), directions, strict=True)
        )
        return ((compute_reference_outputs(matrices, inputs) - targets) ** 2).sum() / 2

    slope = sum(
        (g * d).sum() for g, d in zip(network.list_matrices(GRADIENT), directions, strict=True)
    )
    expected = (compute_loss(1e-7) - compute_loss(-1e-7)) / 2e-7
    assert slope == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_fit_satisfies_one_sided_intervals():
    rng = np.random.default_rng(0)
    network = create_network([1, 32, 1], 32, rng, 1.0)
    inputs = np.array([[-2], [-1], [0], [1], [2]], np.float32)
    lower = np.array([[1], [-np.inf], [0.5], [-np.inf], [1]], np.float32)
    upper = np.array([[np.inf], [0], [0.5], [0], [np.inf]], np.float32)
    batches = rng.integers(len(inputs), size=(2000, 32))
    network.fit_outputs(inputs, lower, upper, batches, np.linspace(0.03, 0, len(batches)))
    outputs = network.compute_outputs(inputs)
    np.testing.assert_allclose(outputs, outputs.clip(lower, upper), atol=0.02)
