"""Magnitude pruning of a candidate, to a code size or within a tolerance on its mean return."""

import bisect
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from hardwire.machine.size import code_bytes
from hardwire.training.selection import Candidate, PairedEvaluator


def prune_to_size(candidate: Candidate, max_bytes: int) -> Candidate:
    """Return `candidate` without its smallest weights, removing as few as `max_bytes` permits.

    If no pruned candidate fits, all of the learned weights are removed.
    """
    if code_bytes(candidate.machine) <= max_bytes:
        return candidate

    def exceeds_size(slot_mask: NDArray[np.bool_]) -> bool:
        return code_bytes(candidate.prune_slots(slot_mask).machine) > max_bytes

    # In order of increasing code size: the first mask prunes every weight, and is the fallback.
    masks = list(np.logical_or.accumulate(list(_iterate_weight_masks(candidate))))[::-1]
    if not masks:
        return candidate
    first_too_large = bisect.bisect_left(masks, True, lo=1, key=exceeds_size)
    return candidate.prune_slots(masks[first_too_large - 1])


def prune_within_tolerance(
    candidate: Candidate, evaluator: PairedEvaluator, tolerance: float
) -> Iterator[Candidate]:
    """Yield successively smaller candidates, by greedy removal of conditions and then weights.

    On the seeds of `evaluator`, each has a mean return at most `tolerance` below `candidate`.
    """
    smallest = candidate
    for mask in (*_iterate_condition_masks(candidate), *_iterate_weight_masks(candidate)):
        pruned = smallest.prune_slots(mask)
        if np.array_equal(pruned.bytecode, smallest.bytecode):
            continue
        if evaluator.estimate_difference(pruned, candidate, -tolerance) >= -tolerance:
            smallest = pruned
            yield smallest


def _iterate_condition_masks(candidate: Candidate) -> Iterator[NDArray[np.bool_]]:
    """Yield a mask of the weight slots of each condition.

    Pruning them makes the condition constant, which removes a transition or a state.
    """
    template = candidate.template
    slot_indices = np.arange(len(template.slots))
    for element in template.elements[template.condition_mask]:
        yield (element["first_slot"] <= slot_indices) & (slot_indices < element["bias_slot"])


def _iterate_weight_masks(candidate: Candidate) -> Iterator[NDArray[np.bool_]]:
    """Yield a slot mask for each learned weight, in order of increasing magnitude.

    Slots that have the same parameters, such as the taps of a filter, share one mask.
    """
    template = candidate.template
    linear_indices = template.slots["linear_index"]
    log_indices = template.slots["log_index"]
    magnitudes = np.abs(template.compute_coefficients(candidate.point))
    # An element with no scale has coefficients of arbitrary magnitude, so they are normalized.
    for element in template.elements[template.elements["scale"] == 0]:
        element_slots = slice(element["first_slot"], element["bias_slot"] + 1)
        magnitudes[element_slots] /= np.linalg.norm(magnitudes[element_slots]) or 1.0
    remaining_mask = (linear_indices >= 0) | (log_indices >= 0)
    for slot in np.argsort(magnitudes, kind="stable"):
        if remaining_mask[slot]:
            mask = (linear_indices == linear_indices[slot]) & (log_indices == log_indices[slot])
            remaining_mask &= ~mask
            yield mask
