"""The softmax distribution of a discrete output's heads, for one sample of a minibatch."""

import numpy as np

from hardwire._jit import simd_subroutine
from hardwire._typing import Singles


@simd_subroutine
def apply_softmax(scores: Singles, column: int, probabilities: Singles) -> float:
    """Write the softmax of a `column` of `scores` into `probabilities`, and return the entropy."""
    max_score = scores[0, column]
    for i in range(1, len(scores)):
        max_score = max(max_score, scores[i, column])
    total = 0.0
    weighted_score = 0.0
    for i in range(len(scores)):
        probabilities[i, column] = np.exp(scores[i, column] - max_score)
        total += probabilities[i, column]
        weighted_score += probabilities[i, column] * (scores[i, column] - max_score)
    for i in range(len(scores)):
        probabilities[i, column] /= total
    return float(np.log(total) - weighted_score / total)


@simd_subroutine
def backpropagate_softmax(
    scores: Singles, probabilities: Singles, column: int, costs: Singles, entropy_weight: float
) -> None:
    """Replace a `column` of `costs` by the gradient, in `scores`, of a loss.

    The loss is the expected cost minus `entropy_weight` times the entropy.
    """
    mean_cost = 0.0
    for i in range(len(scores)):
        costs[i, column] += entropy_weight * scores[i, column]
        mean_cost += probabilities[i, column] * costs[i, column]
    for i in range(len(scores)):
        costs[i, column] = probabilities[i, column] * (costs[i, column] - mean_cost)
