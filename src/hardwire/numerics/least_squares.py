"""Ridge regression, with the penalty selected by generalized cross-validation (GCV)."""

import numpy as np

from hardwire._typing import Floats

_PENALTIES = np.geomspace(1e-8, 1e2, 16)
_DEGREES_OF_FREEDOM_INFLATION = 1.2
"""Factor on the effective degrees of freedom in the GCV score, which favors larger penalties."""


class RidgeRegression:
    """Bayesian linear regression with a separate penalty for each column of `targets`.

    `prior` holds the relative prior standard deviation of each weight.
    """

    def __init__(self, features: Floats, targets: Floats, prior: Floats) -> None:
        row_count = len(features)
        scaled_features = features * prior
        eigenvalues, eigenvectors = np.linalg.eigh(scaled_features.T @ scaled_features)
        eigenvalues = eigenvalues.clip(0)
        projections = eigenvectors.T @ (scaled_features.T @ targets)

        # From here on, the first axis indexes `_PENALTIES`.
        inverses = 1 / (eigenvalues + _PENALTIES[:, None])
        total_squares = (targets**2).sum(axis=0)
        explained_squares = (2 * inverses - eigenvalues * inverses**2) @ projections**2
        residual_squares = (total_squares - explained_squares).clip(0) + 1e-9 * total_squares
        model_degrees = _DEGREES_OF_FREEDOM_INFLATION * (eigenvalues * inverses).sum(axis=1)
        residual_degrees = (row_count - model_degrees).clip(1e-3)[:, None]
        gcv_scores = residual_squares * row_count / residual_degrees**2
        best_indices = gcv_scores.argmin(axis=0)

        self.error: Floats = np.sqrt(gcv_scores.min(axis=0))
        """GCV estimate of the RMS error of each target on a held-out row."""
        self.weights: Floats = prior[:, None] * (
            eigenvectors @ (projections * inverses[best_indices].T)
        )
        nonconstant_indices = best_indices[targets.std(axis=0) > 0]
        median_index = int(np.median(nonconstant_indices)) if len(nonconstant_indices) else -1
        self.root: Floats = prior[:, None] * eigenvectors * np.sqrt(inverses[median_index])
        """Square root of the posterior covariance of the weights, at the median penalty.

        The norm of a row of `features @ root` is its prediction's standard error over `error`.
        """
