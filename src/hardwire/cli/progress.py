"""The live progress bar, on standard error."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator

import rich.progress
from rich.console import Console

from hardwire.training.session import Progress

_REFRESH_SECONDS = 0.1
_LOG_INTERVAL_SECONDS = 5.0
"""If standard error is not a terminal, a line is printed at this interval."""


@contextlib.contextmanager
def show_progress(
    max_seconds: float | None, max_steps: int | None
) -> Iterator[Callable[[Progress], None]]:
    """Yield a callback that displays a run's progress through its budget."""
    console = Console(stderr=True, highlight=False)
    interval = _REFRESH_SECONDS if console.is_terminal else _LOG_INTERVAL_SECONDS
    next_update_time = time.perf_counter() + (0 if console.is_terminal else interval)
    with rich.progress.Progress(
        rich.progress.BarColumn(24),
        rich.progress.TimeElapsedColumn(),
        rich.progress.TextColumn("{task.description}"),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("starting", total=1 if max_seconds or max_steps else None)

        def update_display(progress: Progress) -> None:
            nonlocal next_update_time
            if time.perf_counter() < next_update_time:
                return
            next_update_time = time.perf_counter() + interval
            target = "" if progress.target is None else f" (target {progress.target:g})"
            best_score = "none yet" if math.isnan(progress.score) else f"{progress.score:.5g}"
            text = f"best {best_score}{target}, {progress.steps:,} steps"
            time_fraction = progress.seconds / (max_seconds or math.inf)
            step_fraction = progress.steps / (max_steps or math.inf)
            bar.update(task, description=text, completed=max(time_fraction, step_fraction))
            if not console.is_terminal:
                console.print(f"{progress.seconds:.0f} s: {text}")

        yield update_display
