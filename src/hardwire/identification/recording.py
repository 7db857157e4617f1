"""Recorded episodes as flat arrays, from which models are fitted."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hardwire._typing import Floats, Ints
from hardwire.ports.port import Port
from hardwire.rollout.simulator import RolloutResult

NO_SHARED_SEED = -1
_MAX_READING = 1e18
"""A larger reading comes from a plant that has diverged."""


@dataclass(frozen=True)
class Recording:
    """One row for each step, in order of episode and step. Values are in the user's units."""

    observations: Floats
    actions: Floats
    rewards: Floats
    next_observations: Floats
    terminated: NDArray[np.bool_]
    is_regular: NDArray[np.bool_]
    """Whether the step did not terminate its episode, and has valid readings before and after."""
    steps: Ints
    """The index of the row within its episode."""
    shared_seeds: Ints
    """The seed of the episode if another episode has the same, or else NO_SHARED_SEED."""

    @classmethod
    def from_result(
        cls, result: RolloutResult, ports: Sequence[Port], shared_seed: int = NO_SHARED_SEED
    ) -> Self:
        """Return the recorded steps of `result`. Give `shared_seed` if all episodes had it.

        A reading that is huge, or outside the valid range of its port, is replaced by the previous.
        """
        transitions = result.get_transitions()
        lengths = np.minimum(result.step_counts, result.traces.shape[1])
        low, high = np.array(
            [port.valid_range or (-_MAX_READING, _MAX_READING) for port in ports]
        ).T
        is_valid, is_next_valid = (
            (low <= rows) & (rows <= high)
            for rows in (transitions.observations, transitions.next_observations)
        )
        valid_rows = np.maximum.accumulate(is_valid * np.arange(len(is_valid))[:, None])
        observations = np.take_along_axis(
            np.where(is_valid, transitions.observations, 0), valid_rows, 0
        )
        return cls(
            observations=observations,
            actions=transitions.actions,
            rewards=transitions.rewards.clip(-(_MAX_READING**2), _MAX_READING**2),
            next_observations=np.where(is_next_valid, transitions.next_observations, observations),
            terminated=transitions.terminated,
            is_regular=(is_valid & is_next_valid).all(axis=1) & ~transitions.terminated,
            steps=np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths),
            shared_seeds=np.full(lengths.sum(), shared_seed),
        )

    @classmethod
    def from_parts(cls, parts: Sequence[Recording]) -> Self:
        names = (field.name for field in dataclasses.fields(cls))
        return cls(**{name: np.concatenate([getattr(p, name) for p in parts]) for name in names})

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def episode_starts(self) -> Ints:
        return np.flatnonzero(self.steps == 0)

    def truncate_episodes(self, step_count: int) -> Recording:
        mask = self.steps < step_count
        return Recording(**{name: array[mask] for name, array in vars(self).items()})

    def delay_rows(self, values: Floats, delay: int) -> Floats:
        """Return `values`, which has one row per step, `delay` steps late. Episodes start at 0."""
        delayed = np.roll(values, delay, axis=0)
        delayed[self.steps < delay] = 0.0
        return delayed

    def accumulate_rows(self, values: Floats) -> Floats:
        """Return the cumulative sum of `values`, which has one item per step, in each episode."""
        totals = values.cumsum()
        return np.asarray(totals - (totals - values)[np.arange(len(self)) - self.steps])

    def sample_regular_rows(self, max_count: int) -> Ints:
        """Return the indices of at most `max_count` evenly spaced regular rows."""
        indices = np.flatnonzero(self.is_regular)
        return indices[:: len(indices) // max_count + 1]


def wrap_values(values: Floats, period: float | None) -> Floats:
    """Return `values` reduced to half a `period` on each side of zero, if there is a period."""
    return values if period is None else (values + period / 2) % period - period / 2
