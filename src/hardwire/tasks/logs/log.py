"""The dataset of a log: recorded runs as uniformly sampled arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hardwire._typing import Floats
from hardwire.ports.port import Port


@dataclass(frozen=True)
class Log:
    """Uniformly sampled runs, in the order in which they were recorded or passed.

    Each run has the shape (steps, ports). A symbol is stored as its index, and NaN is missing.
    `period` is the sample period in seconds, if it is known.
    """

    name: str
    ports: tuple[Port, ...]
    runs: tuple[Floats, ...]
    period: float | None = None

    @property
    def names(self) -> list[str]:
        return [port.name for port in self.ports]

    def select_columns(self, names: Sequence[str]) -> Log:
        indices = [self.names.index(name) for name in names]
        runs = tuple(np.ascontiguousarray(run[:, indices]) for run in self.runs)
        return Log(self.name, tuple(self.ports[index] for index in indices), runs, self.period)

    def split_holdout(self, holdout_fraction: float = 0.3) -> tuple[Log, Log]:
        """Split chronologically into training rows and about `holdout_fraction` held-out rows.

        The split is at the nearest run boundary if that is within a factor of 2 of
        `holdout_fraction`. Otherwise a run is split.
        """
        run_ends = np.cumsum([len(run) for run in self.runs])
        split_row = int(run_ends[-1] * (1 - holdout_fraction))
        index = int(np.abs(run_ends - split_row).argmin())
        if holdout_fraction / 2 <= 1 - run_ends[index] / run_ends[-1] <= 2 * holdout_fraction:
            training_runs = self.runs[: index + 1]
            held_out_runs = self.runs[index + 1 :]
        else:
            index = int(np.searchsorted(run_ends, split_row, "right"))
            run = self.runs[index]
            head, tail = np.split(run, [split_row - run_ends[index] + len(run)])
            training_runs = (*self.runs[:index], head)
            held_out_runs = (tail, *self.runs[index + 1 :])
        return self._replace_runs(training_runs), self._replace_runs(held_out_runs)

    def _replace_runs(self, runs: Sequence[Floats]) -> Log:
        """Return a copy that has the non-empty `runs`."""
        return Log(self.name, self.ports, tuple(run for run in runs if len(run)), self.period)
