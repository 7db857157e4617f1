"""Confidence bounds."""

import math

lazy from scipy.special import betaincinv


def compute_proportion_bound(count: float, sample_size: float, confidence: float = 0.95) -> float:
    """Return the Clopper-Pearson upper bound on the proportion `count / sample_size`."""
    if math.isclose(count, sample_size):
        return 1.0
    return float(betaincinv(count + 1, sample_size - count, confidence))
