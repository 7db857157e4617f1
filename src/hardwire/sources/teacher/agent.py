"""Loading of a teacher, and its use as a rollout agent."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hardwire._typing import Floats
from hardwire.machine.runtime.interpreter import UNREADABLE
from hardwire.rollout.simulator import EpisodeEnd, Simulator
from hardwire.sources.teacher.adapters import Teacher
from hardwire.sources.teacher.validation import check_teacher


def load_teacher(
    policy: Any, simulator: Simulator, option: str = "teacher", max_check_steps: float = math.inf
) -> Teacher:
    """Return a validated Teacher for `policy`, the value of `option`.

    Loading may be slow, so a `policy` that is already a Teacher is reused. Validation takes at
    most `max_check_steps` steps of `simulator`.
    """
    teacher = policy if isinstance(policy, Teacher) else Teacher(policy, simulator, option)
    if teacher.needs_check:
        check_teacher(teacher, simulator, max_check_steps)
    return teacher


class TeacherAgent:
    """An `Agent` whose actions are the teacher's."""

    def __init__(self, teacher: Teacher, simulator: Simulator) -> None:
        self._teacher = teacher
        self._input_count = len(simulator.inputs)

    def begin_episode(self, row: Floats) -> Callable[[], int]:
        write_action = self._teacher.begin_episode()
        inputs = row[: self._input_count]
        action = row[self._input_count : -1]

        def step() -> int:
            if np.isnan(inputs).any():
                return UNREADABLE
            write_action(inputs, action)
            return 0

        return step

    def end_episode(self, end: EpisodeEnd) -> None:
        pass
