"""Verification of a compiled plant's score against Python execution of the same plant."""

import numpy as np

from hardwire._typing import Ints
from hardwire.evaluation.score import Score
from hardwire.machine import Machine
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.simulator import RolloutRequest


def verify_score(machine: Machine, executor: RolloutExecutor, seeds: Ints, score: Score) -> bool:
    """Return whether compiled and Python execution agree on the episodes of `score`.

    If they differ, `score` is invalid, and the plant runs in Python from then on. Only some of the
    episodes are compared. The best and the worst come first, because they are the most likely to
    take a branch that the random rollouts did not cover.
    """
    best_index = int(np.argmax(score.returns))
    worst_index = int(np.argmin(score.returns))
    indices = list(dict.fromkeys([best_index, worst_index, *range(score.episodes)]))
    return executor.verify_episodes(RolloutRequest.from_machine(machine, seeds[indices]))
