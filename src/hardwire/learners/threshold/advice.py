"""Pretraining of the adaptive elements on synthetic inputs that satisfy the soft advice rules."""

import numpy as np

from hardwire.learners.threshold.architecture import ThresholdArchitecture
from hardwire.machine import Machine
from hardwire.training.advice_prior import AdvicePrior

_EPOCH_COUNT = 8
_MARGIN_FRACTION = 0.25
"""The margin for a rule of strength 1, as a fraction of the counter bound. An element is updated
until its weighted sum is this far past zero on the advised side."""


def pretrain_on_advice(
    architecture: ThresholdArchitecture, prior: AdvicePrior, seed: int
) -> Machine:
    """Return the machine of `architecture` after perceptron training on the rules of `prior`."""
    if not prior.synthetic_inputs:
        return architecture.machine
    run = architecture.machine.adapt(seed)
    rng = np.random.default_rng(seed)
    samples = [(rule, row) for rule, rows in prior.synthetic_inputs for row in rows]
    action = np.empty(len(architecture.machine.outputs))
    for i in rng.permutation(np.tile(np.arange(len(samples)), _EPOCH_COUNT)):
        rule, observation = samples[i]
        run.restart()
        run.step_flat(observation, action)
        margin = round(abs(rule.strength) * _MARGIN_FRACTION * architecture.adaptive_spec.bound)
        target_bits = architecture.encode_advice(
            rule.output, rule.value, is_recommended=rule.strength > 0
        )
        run.teach(target_bits, margin)
    return run.machine
