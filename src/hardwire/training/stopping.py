"""The rule that ends a search which has stopped improving."""

from collections.abc import Callable
from dataclasses import dataclass

from hardwire.training.config import TrainingConfig


@dataclass(frozen=True, kw_only=True)
class StallLimits:
    """How long a search may continue without improvement, in the learner's unit of progress."""

    base_limit: int
    """The limit if there is no budget and no target."""
    budget_factor: int
    """The factor on `base_limit` if the user has set a budget, and so expects it to be used."""
    target_factor: int = 1
    """The factor on `base_limit` if there is a target but no budget."""
    progress_factor: int = 0
    """The limit is at least this multiple of the progress at the last improvement."""
    is_inclusive: bool = False
    """Whether a search that is exactly at the limit continues."""


class StoppingRule:
    """Compares the progress since the last improvement with `limits`.

    `get_progress` returns a count that never decreases, such as steps, episodes or rounds. It must
    not read the clock, so that a seed repeats a search.
    """

    def __init__(
        self, limits: StallLimits, config: TrainingConfig, get_progress: Callable[[], int]
    ) -> None:
        self._limits = limits
        self._get_progress = get_progress
        self._min_limit = limits.base_limit
        if config.has_budget:
            self._min_limit *= limits.budget_factor
        elif config.target is not None:
            self._min_limit *= limits.target_factor
        self._improvement_progress = 0

    def record_improvement(self) -> None:
        self._improvement_progress = self._get_progress()

    def has_stalled(self, limit_factor: int = 1) -> bool:
        """Return whether the search should end. `limit_factor` scales the limit for this call."""
        limits = self._limits
        proportional_limit = limits.progress_factor * self._improvement_progress
        limit = limit_factor * max(self._min_limit, proportional_limit)
        stall_length = self._get_progress() - self._improvement_progress
        return stall_length > limit if limits.is_inclusive else stall_length >= limit
