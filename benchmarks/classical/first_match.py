"""The CPU time until `hardwire.learn` first holds a machine that passes a test."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

import hardwire
from hardwire.training.session import Progress

_WALL_CLOCK_FACTOR = 20
"""`seconds` is this multiple of the CPU limit, because it also counts the time of the tests."""


class _SearchEnded(Exception):
    """Leaves `learn` without the episodes of its final score."""


def time_first_match(
    source: Any, is_match: Callable[[hardwire.Machine], bool], max_seconds: float, **options: Any
) -> float:
    """Return the CPU seconds from the call of `learn`, or infinity after `max_seconds`.

    The time includes building each machine, and excludes `is_match`.
    """
    start_time = time.process_time()
    match_seconds = math.inf

    def check_time(_: Progress) -> None:
        if time.process_time() - start_time > max_seconds:
            raise _SearchEnded

    def check_machine(progress: Progress) -> None:
        nonlocal start_time, match_seconds
        machine = progress.machine
        test_start_time = time.process_time()
        if test_start_time - start_time <= max_seconds and is_match(machine):
            match_seconds = test_start_time - start_time
            raise _SearchEnded
        start_time += time.process_time() - test_start_time

    with contextlib.suppress(_SearchEnded):
        hardwire.learn(
            source,
            seconds=_WALL_CLOCK_FACTOR * max_seconds,
            workers=1,
            callback=check_machine,
            watch=check_time,
            **options,
        )
    return match_seconds
