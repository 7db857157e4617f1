"""Darrell's Q-learning with nearest sequence memory, and the extraction of a machine from it."""

from hardwire.learners.sequence.learner import study

__all__ = ["study"]
