"""Features for oblique splits: weighted sums of continuous inputs that separate the labels."""

from collections.abc import Iterator, Sequence

import numpy as np

from hardwire._typing import Floats, Ints
from hardwire.learners.imitation.features import Feature
from hardwire.machine import Term
from hardwire.machine.quantization import round_to_significant_bits
from hardwire.numerics.logistic_regression import fit_logistic_regression

_MAX_TERMS = 6
_MAX_WEIGHT = 4095
_MIN_RELATIVE_IMPORTANCE = 0.03
"""An input is dropped if its standardized coefficient is at most this fraction of the largest."""
_PRIOR_STD = 10**3.5
"""Large enough that the boundary of linearly separable labels is found exactly."""
_MAX_NEWTON_ITERATIONS = 25
_NEWTON_TOLERANCE = 1e-4


def fit_oblique_features(
    inputs: Sequence[Feature],
    rows: Ints,
    targets: Sequence[Floats],
    covariates: Floats,
    weight_bits: int,
) -> Iterator[Feature]:
    """Yield a weighted sum of `inputs` for each of `targets`, which are 0 or 1 in `rows`.

    `covariates`, with shape (covariates, rows), may shift the threshold but are not in the sum. A
    target is skipped if fewer than two inputs are relevant to it.
    """
    if len(inputs) < 2:
        return
    values = np.array([feature.codes[rows] for feature in inputs], np.float64)
    scales = values.std(axis=1) + 1
    standardized = (values - values.mean(axis=1, keepdims=True)) / scales[:, None]
    for target_index, target in enumerate(targets):
        coefficients = _fit_coefficients(np.vstack([standardized, covariates]), target)
        importances = np.abs(coefficients[: len(inputs)])
        selected = [
            i
            for i in np.sort(np.argsort(-importances)[:_MAX_TERMS])
            if importances[i] > _MIN_RELATIVE_IMPORTANCE * importances.max()
        ]
        if len(selected) < 2:
            continue
        regressors = np.vstack([standardized[selected], covariates])
        weights = _fit_coefficients(regressors, target)[: len(selected)] / scales[selected]
        weights *= _MAX_WEIGHT / np.abs(weights).max()
        integer_weights = [
            round(round_to_significant_bits(weight, weight_bits)) for weight in weights
        ]
        terms = [
            (weight, inputs[i])
            for i, weight in zip(selected, integer_weights, strict=True)
            if weight
        ]
        first_weight, first_input = terms[0]
        weighted_codes = [weight * feature.codes for weight, feature in terms]
        yield Feature(
            name=f"oblique_{len(covariates)}_{target_index}",
            terms=tuple(Term(weight, feature.name) for weight, feature in terms),
            codes=np.sum(weighted_codes, axis=0, dtype=np.int32),
            scale=first_input.scale / abs(first_weight),
            zero=sum(weight * feature.zero for weight, feature in terms),
        )


def _fit_coefficients(regressors: Floats, target: Floats) -> Floats:
    """Return a logistic regression coefficient for each row of `regressors`, then the intercept."""
    design = np.vstack([regressors, np.ones(len(target))])
    prior_stds = np.full(len(design), _PRIOR_STD)
    return fit_logistic_regression(
        design.T, target, prior_stds, _MAX_NEWTON_ITERATIONS, tolerance=_NEWTON_TOLERANCE
    )
