"""Supervised training of an actor on given heads."""

import itertools

import numpy as np

from hardwire._typing import Floats, Singles
from hardwire.numerics.neural_network import Network
from hardwire.policies.actor import HeadLayout


def fit_heads(
    network: Network,
    inputs: Singles,
    heads: Singles,
    layout: HeadLayout,
    learning_rates: Floats,
    rng: np.random.Generator,
) -> None:
    """Train `network` to take the actions of `heads`, with one update for each learning rate.

    A head beyond 1 in magnitude saturates, so any such value fits it. Any value fits a NaN.
    """
    targets = heads.copy()
    for start, stop in itertools.pairwise(layout.boundaries):
        scores = targets[:, start:stop]
        # Only the order of the scores matters, so 0 is put between the best two.
        scores -= np.sort(scores, axis=1)[:, -2:].mean(axis=1, keepdims=True)
    lower = np.where(targets > -1, np.minimum(targets, 1), -np.inf)
    upper = np.where(targets < 1, np.maximum(targets, -1), np.inf)
    batches = rng.integers(len(inputs), size=(len(learning_rates), network.activations.shape[1]))
    network.fit_outputs(inputs, lower, upper, batches, learning_rates)
