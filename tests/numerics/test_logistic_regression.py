"""Penalized logistic regression, compared with scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from hardwire.numerics.logistic_regression import fit_logistic_regression

FEATURES = np.column_stack([np.random.default_rng(0).normal(size=(300, 2)), np.ones(300)])
LOGITS = FEATURES @ [2.0, -1.0, 0.5]


@pytest.mark.parametrize("initial_weights", [None, np.array([-4.0, 4.0, 0.0])])
def test_weights_match_scikit_learn(initial_weights):
    labels = np.random.default_rng(1).logistic(size=len(LOGITS)) < LOGITS
    prior_stds = np.array([0.2, 1.0, 30.0])
    weights = fit_logistic_regression(
        FEATURES, labels, prior_stds, 30, tolerance=1e-8, initial_weights=initial_weights
    )
    # Scaling a feature by its prior standard deviation makes the penalty the default one.
    reference = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-10)
    expected = reference.fit(FEATURES * prior_stds, labels).coef_[0] * prior_stds
    assert weights == pytest.approx(expected, rel=1e-6)


def test_weak_prior_separates_separable_labels():
    weights = fit_logistic_regression(FEATURES, LOGITS > 0, np.full(3, 3000.0), 25)
    assert np.array_equal(FEATURES @ weights > 0, LOGITS > 0)
