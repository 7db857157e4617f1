"""Division of trajectories into the disjoint segments on which free runs are fitted and tested."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hardwire._typing import Ints
from hardwire.identification.surrogate.dataset import TransitionDataset
from hardwire.identification.surrogate.features import count_burn_in_steps


@dataclass(frozen=True)
class Segments:
    """Segment i is the `step_counts[i]` transitions from `start_rows[i]`. The rows increase."""

    start_rows: Ints
    step_counts: Ints

    def __len__(self) -> int:
        return len(self.start_rows)

    def __getitem__(self, indices: Ints | NDArray[np.bool_]) -> Self:
        return type(self)(self.start_rows[indices], self.step_counts[indices])

    def list_source_rows(self) -> Ints:
        """Return the first row of each transition."""
        steps = np.arange(self.step_counts.max())
        return np.asarray((self.start_rows[:, None] + steps)[steps < self.step_counts[:, None]])


def split_trajectories(dataset: TransitionDataset, max_steps: int, max_rows: int) -> Segments:
    """Split each trajectory, after its burn-in, into equal segments of at most `max_steps` steps.

    If they have more than `max_rows` transitions, keep about that many, from the segments in which
    the modeled inputs move the furthest. A long log may be at rest in most of them.
    """
    first_rows = np.flatnonzero(
        (dataset.elapsed_steps == count_burn_in_steps(dataset)) & (dataset.remaining_steps > 0)
    )
    boundaries = [
        first_row + np.linspace(0, step_count, -(-step_count // max_steps) + 1).astype(np.int64)
        for first_row, step_count in zip(
            first_rows, dataset.remaining_steps[first_rows], strict=True
        )
    ]
    segments = Segments(
        np.concatenate([rows[:-1] for rows in boundaries]),
        np.concatenate([np.diff(rows) for rows in boundaries]),
    )
    max_count = int(max_rows / segments.step_counts.mean())
    values = dataset.rows[:, dataset.modeled_indices]
    displacements = values[segments.start_rows + segments.step_counts] - values[segments.start_rows]
    distances = np.linalg.norm(displacements / (values.std(axis=0) + 1e-30), axis=1)
    return segments[np.sort(np.argsort(-distances, kind="stable")[:max_count])]
