"""The rows of the table in docs/benchmarks.md, and the jobs that produce them."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from benchmarks.harness import format_number


class Row(NamedTuple):
    operation: str
    interface: str
    workload: str
    our_result: str
    peer: str = ""
    peer_result: str = ""
    speedup: float = math.nan

    def format_cells(self):
        return [*self[:-1], "" if math.isnan(self.speedup) else format_number(self.speedup)]


class Job(NamedTuple):
    name: str
    measure_rows: Callable[[], Iterable[Row]]
    is_exclusive: bool = True
    """Whether no other job may run at the same time."""

    def collect_rows(self):
        return list(self.measure_rows())


def create_jobs(prefix, measure_rows, arguments, is_exclusive=True):
    """Return one job for each of `arguments`, which calls `measure_rows` with it."""
    return [
        Job(f"{prefix}-{argument}", functools.partial(measure_rows, argument), is_exclusive)
        for argument in arguments
    ]


def format_duration(seconds):
    for unit, unit_seconds, min_seconds in (("s", 1, 0.1), ("ms", 1e-3, 1e-3), ("µs", 1e-6, 1e-6)):
        if seconds >= min_seconds:
            return format_number(seconds / unit_seconds, f" {unit}")
    return format_number(seconds * 1e9, " ns")


def create_timing_row(
    operation, interface, workload, our_seconds, peer="", peer_seconds=math.nan, notes=("", "")
):
    """Return a row that compares two durations. `notes` has an optional suffix for each."""
    durations = [format_duration(our_seconds), format_duration(peer_seconds) if peer else ""]
    our_result, peer_result = (
        ", ".join(filter(None, parts)) for parts in zip(durations, notes, strict=True)
    )
    speedup = peer_seconds / our_seconds
    return Row(operation, interface, workload, our_result, peer, peer_result, speedup)
