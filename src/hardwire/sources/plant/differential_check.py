"""Differential testing of a compiled plant against its Python functions, within a budget."""

import dataclasses
import itertools
import sys
import types
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.rollout.random_policy import create_random_request
from hardwire.rollout.simulator import RolloutRequest, RolloutResult
from hardwire.sources.plant.equivalence import count_equal_rows, find_difference
from hardwire.sources.plant.interpreted import InterpretedPlant


class CheckBudget(NamedTuple):
    """The limits of one check.

    A check runs `steps` steps, or one horizon if that is longer, unless it executes `lines` lines
    of Python first. The line count is a deterministic proxy for time, so that the same seed gives
    the same decision.
    """

    steps: int
    lines: int


_RANDOM_POLICY_BUDGET = CheckBudget(steps=2000, lines=150_000)
_POLICY_BUDGET = CheckBudget(steps=4000, lines=600_000)
_ROLLOUT_LINES = 50
"""The number of lines that the rollout loop executes in each step."""
_ARRAY_LINE_WEIGHT = 10
"""The approximate cost of a line that operates on arrays, relative to a line on scalars."""
_RESET_STEPS = 25
"""The approximate cost of starting and comparing an episode, in steps."""
_CALL_COMPARISON_WEIGHT = 8
"""The approximate cost of a step whose calls are compared, relative to an ordinary step."""
_MIN_RANDOM_EPISODES = 4
_HOLD_STEPS = (2, 32, 8, 128)
_DIFFICULTIES = (1.0, 1.0, 0.0, 1.0, 0.5)


class DifferentialChecker:
    """Compares compiled episodes with the same episodes of `reference`.

    Each check returns the location and the cause of a difference, or None if there is none. Its
    `run_compiled` argument runs a request, and raises InputError if an episode fails.
    """

    def __init__(
        self, reference: InterpretedPlant, compiled_functions: Sequence[Any], lines_per_step: float
    ) -> None:
        self._reference = reference
        self._compiled_functions = compiled_functions
        self._lines_per_step = lines_per_step

    def check_random_episodes(
        self, run_compiled: Callable[[RolloutRequest], RolloutResult]
    ) -> str | None:
        step_count = self._count_steps(_RANDOM_POLICY_BUDGET)
        requests = self._generate_random_requests(max(step_count // _MIN_RANDOM_EPISODES, 1))
        return self._check_requests(run_compiled, requests, step_count)

    def check_episodes(
        self, run_compiled: Callable[[RolloutRequest], RolloutResult], request: RolloutRequest
    ) -> str | None:
        """Compare as many leading episodes of `request` as the budget allows."""
        requests = (request[i : i + 1] for i in range(len(request)))
        return self._check_requests(run_compiled, requests, self._count_steps(_POLICY_BUDGET))

    def _count_steps(self, budget: CheckBudget) -> int:
        step_count = max(budget.steps, self._reference.horizon or 0)
        return max(min(step_count, int(budget.lines / self._lines_per_step)), 1)

    def _generate_random_requests(self, max_steps: int) -> Iterator[RolloutRequest]:
        settings = zip(itertools.cycle(_HOLD_STEPS), itertools.cycle(_DIFFICULTIES))
        for seed, (hold_steps, difficulty) in enumerate(settings):
            seeds = np.array([seed], np.int64)
            request = create_random_request(
                self._reference, seeds, [hold_steps], max_steps=max_steps, difficulty=difficulty
            )
            yield self._reference.apply_shield(request)

    def _check_requests(
        self,
        run_compiled: Callable[[RolloutRequest], RolloutResult],
        requests: Iterable[RolloutRequest],
        step_count: int,
    ) -> str | None:
        """Compare `requests`, each of one episode, at a total cost of about `step_count` steps."""
        remaining_steps = step_count
        for request in requests:
            max_steps = min(remaining_steps, request.max_steps or step_count)
            request = dataclasses.replace(request, max_steps=max_steps, record_steps=max_steps)
            with warnings.catch_warnings(action="ignore"):
                actual = _record_episode(run_compiled, request)
                expected = _record_episode(self._reference.run_episodes, request)
                remaining_steps -= _RESET_STEPS + (len(expected) or max_steps)
                equal_row_count = count_equal_rows(actual, expected)
                if not equal_row_count == len(actual) == len(expected):
                    if len(actual) and len(expected):
                        budgeted_steps = remaining_steps // _CALL_COMPARISON_WEIGHT
                        max_steps = min(max(equal_row_count + 1, budgeted_steps), len(expected))
                    # Recording would add a call of `observe` whose failure is not an error.
                    difference = self._compare_calls(
                        dataclasses.replace(request, max_steps=max_steps, record_steps=0)
                    )
                    if difference:
                        return difference
                    remaining_steps -= _CALL_COMPARISON_WEIGHT * max_steps
            if remaining_steps <= 0:
                break
        return None

    def _compare_calls(self, request: RolloutRequest) -> str | None:
        def run_python(*functions: Any) -> None:
            self._reference.replace_functions(*functions).run_episodes(request)

        seed = int(request.seeds[0])
        return find_difference(
            self._reference.functions, self._compiled_functions, run_python, seed
        )


def _record_episode(
    run_episodes: Callable[[RolloutRequest], RolloutResult], request: RolloutRequest
) -> Floats:
    """Return the trajectory of the single episode of `request`, which is empty if it fails."""
    try:
        return run_episodes(request).get_trajectories()[0]
    except InputError:
        return np.empty((0, 1))


def estimate_lines_per_step(
    reference: InterpretedPlant, code_objects: Collection[types.CodeType], has_array_state: bool
) -> float:
    """Estimate the cost of a step in Python, in lines of scalar code.

    This counts the lines of `code_objects` that a short episode of `reference` executes.
    """
    line_count = 0

    def count_line(frame: types.FrameType, event: str, argument: Any) -> Any:
        nonlocal line_count
        line_count += event == "line"
        return count_line if frame.f_code in code_objects else None

    request = reference.apply_shield(
        create_random_request(reference, np.zeros(1, np.int64), max_steps=2)
    )
    previous_tracer = sys.gettrace()
    sys.settrace(count_line)
    try:
        step_count = int(reference.run_episodes(request).step_counts[0])
    finally:
        sys.settrace(previous_tracer)
    line_weight = _ARRAY_LINE_WEIGHT if has_array_state else 1
    return _ROLLOUT_LINES + line_count * line_weight / step_count
