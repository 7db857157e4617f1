"""The transitions to which a surrogate model is fitted."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hardwire._typing import Floats, Ints
from hardwire.ports.port import Port


def subsample_indices(indices: Ints, max_count: int) -> Ints:
    """Return a reproducible random subset of at most `max_count` of the sorted `indices`."""
    if len(indices) <= max_count:
        return indices
    return np.sort(np.random.default_rng(0).choice(indices, max_count, replace=False))


@dataclass(frozen=True)
class TransitionDataset:
    """Concatenated trajectories. Consecutive rows of one trajectory form a transition."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    exogenous_indices: tuple[int, ...]
    """The inputs that are replayed from the data instead of being modeled."""
    rows: Floats
    """For each step, the inputs and then the resulting outputs. Missing values are filled with
    the column's previous value or, at the start of the data, with its first."""
    valid_mask: NDArray[np.bool_]
    """The rows that had no missing value."""
    episode_start_mask: NDArray[np.bool_]
    """The first row of each trajectory."""
    rewards: Floats
    terminated_mask: NDArray[np.bool_]
    """The last row of each trajectory that terminated, as opposed to being truncated."""

    @classmethod
    def from_trajectories(
        cls,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        trajectories: Sequence[Floats],
        terminated_flags: Sequence[bool] = (),
        exogenous_indices: Sequence[int] = (),
    ) -> Self:
        """Concatenate `trajectories`, which may have the rewards as an additional last column.

        `terminated_flags` has one flag for each trajectory, or is empty if none terminated.
        """
        table = np.concatenate(trajectories)
        row_count = len(table)
        port_count = len(inputs) + len(outputs)
        last_rows = np.cumsum([len(trajectory) for trajectory in trajectories]) - 1
        episode_start_mask = np.zeros(row_count, bool)
        episode_start_mask[0] = True
        episode_start_mask[last_rows[:-1] + 1] = True
        terminated_mask = np.zeros(row_count, bool)
        terminated_mask[last_rows[np.flatnonzero(terminated_flags)]] = True

        rows = np.ascontiguousarray(table[:, :port_count])
        is_finite = np.isfinite(rows)
        for column in np.flatnonzero(~is_finite.all(axis=0)):
            first_finite_row = is_finite[:, column].argmax()
            source_rows = np.where(is_finite[:, column], np.arange(row_count), first_finite_row)
            rows[:, column] = rows[np.maximum.accumulate(source_rows), column]
        has_rewards = table.shape[1] > port_count
        return cls(
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            exogenous_indices=tuple(exogenous_indices),
            rows=rows,
            valid_mask=np.asarray(is_finite.all(axis=1)),
            episode_start_mask=episode_start_mask,
            rewards=table[:, port_count] if has_rewards else np.zeros(row_count),
            terminated_mask=terminated_mask,
        )

    @property
    def modeled_indices(self) -> list[int]:
        """The inputs that the model predicts."""
        return [i for i in range(len(self.inputs)) if i not in self.exogenous_indices]

    @property
    def is_discrete(self) -> NDArray[np.bool_]:
        """For each modeled input, whether it is discrete."""
        return np.array([bool(self.inputs[i].discrete_values) for i in self.modeled_indices], bool)

    @functools.cached_property
    def remaining_steps(self) -> Ints:
        """For each row, the number of later rows in its trajectory."""
        end_rows = np.append(np.flatnonzero(self.episode_start_mask)[1:], len(self.rows))
        trajectory_indices = np.cumsum(self.episode_start_mask) - 1
        return np.asarray(end_rows[trajectory_indices] - 1 - np.arange(len(self.rows)))

    @functools.cached_property
    def elapsed_steps(self) -> Ints:
        """For each row, the number of earlier rows in its trajectory."""
        row_indices = np.arange(len(self.rows))
        start_rows = np.maximum.accumulate(np.where(self.episode_start_mask, row_indices, 0))
        return np.asarray(row_indices - start_rows)

    @functools.cached_property
    def typical_steps(self) -> int:
        """The median, over all transitions, of the number of transitions in their trajectory."""
        step_counts = self.elapsed_steps + self.remaining_steps
        return int(np.median(step_counts[self.remaining_steps > 0]))

    @functools.cached_property
    def changes(self) -> Floats:
        """The change of each column in each transition."""
        return np.asarray(np.diff(self.rows, axis=0)[~self.episode_start_mask[1:]])

    def create_cost_rows(self, source_rows: Ints) -> Floats:
        """Return the rows that a cost reads: the inputs after `source_rows`, and their actions."""
        input_count = len(self.inputs)
        next_inputs = self.rows[source_rows + 1, :input_count]
        return np.hstack([next_inputs, self.rows[source_rows, input_count:]])

    def take_prefix(self, row_count: int) -> Self:
        """Return the dataset of the first `row_count` rows."""
        return replace(
            self,
            rows=self.rows[:row_count],
            valid_mask=self.valid_mask[:row_count],
            episode_start_mask=self.episode_start_mask[:row_count],
            rewards=self.rewards[:row_count],
            terminated_mask=self.terminated_mask[:row_count],
        )
