"""Validation, before learning, that a teacher's actions depend only on the current episode.

The teacher runs a few short episodes. Their observations are recorded and then replayed to it under
different conditions.
"""

import contextlib
import copy
import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.machine.runtime.interpreter import UNREADABLE
from hardwire.rollout.python_loop import preserve_random_state, seed_global_generators
from hardwire.rollout.simulator import EpisodeEnd, RolloutRequest, Simulator
from hardwire.sources.teacher.adapters import Teacher
from hardwire.sources.teacher.snapshot import StateSnapshot
from hardwire.sources.teacher.virtual_clock import ClockReads, VirtualClock

_log = logging.getLogger("hardwire")
_MAX_STEPS = 300
_MAX_EPISODES = 10
_BATCH_TOLERANCE = 1e-3
"""The relative and absolute tolerance. A network's float32 sums depend on the batch size."""


@dataclass(frozen=True)
class _ClockRate:
    """The seconds that a virtual clock advances at each reading, and between steps."""

    per_reading: float
    per_step: float


_SLOW_CLOCK = _ClockRate(per_reading=5e-5, per_step=0.0)
_FAST_CLOCK = _ClockRate(per_reading=1e-4, per_step=4017.31)
"""A replay then spans up to two weeks, which covers timers and daily or weekly schedules. The step
is not a round number, so that it does not alias with a timer's period."""


@dataclass
class _RecordedEpisode:
    inputs: list[Floats] = field(default_factory=list)
    masks: list[Any] = field(default_factory=list)


class _TeacherRecorder:
    """A rollout agent that records the teacher's inputs and actions, and can replay the inputs.

    The global generators are seeded before each call, since the simulator also samples from them.
    """

    def __init__(self, teacher: Teacher, simulator: Simulator, step_count: int) -> None:
        self._teacher = teacher
        self._input_count = len(simulator.inputs)
        self.episodes: list[_RecordedEpisode] = []
        self.actions: list[Floats] = []
        self.clock_reads = ClockReads()
        for seed in range(_MAX_EPISODES):
            remaining_steps = step_count - len(self.actions)
            if remaining_steps:
                request = RolloutRequest.from_agent(self, np.array([seed]), remaining_steps)
                simulator.run_check(request)

    def begin_episode(self, row: Floats) -> Callable[[], int]:
        inputs = row[: self._input_count]
        action = row[self._input_count : -1]
        episode = _RecordedEpisode()
        self.episodes.append(episode)
        seed_global_generators(len(self.actions))
        with self.clock_reads.record_calls():
            write_action = self._teacher.begin_episode(lambda: episode.masks[-1])

        def step() -> int:
            if np.isnan(inputs).any():
                return UNREADABLE
            episode.inputs.append(inputs.copy())
            episode.masks.append(copy.deepcopy(self._teacher.get_mask()))
            seed_global_generators(len(self.actions))
            with self.clock_reads.record_calls():
                write_action(inputs, action)
            self.actions.append(action.copy())
            return 0

        return step

    def end_episode(self, end: EpisodeEnd) -> None:
        pass

    def replay_inputs(self, before_step: Callable[[], None] = lambda: None) -> Iterator[Floats]:
        """Yield the teacher's actions on the recorded inputs. This seeds the global generators."""
        index = 0
        for episode in self.episodes:
            seed_global_generators(index)
            write_action = self._teacher.begin_episode(iter(episode.masks).__next__)
            for inputs in episode.inputs:
                action = np.empty_like(self.actions[index])
                seed_global_generators(index)
                before_step()
                write_action(inputs, action)
                yield action
                index += 1


def check_teacher(teacher: Teacher, simulator: Simulator, max_steps: float = _MAX_STEPS) -> None:
    """Validate `teacher` in at most `max_steps` steps of `simulator`.

    Raise InputError if it depends on the wall clock. Otherwise configure it to restore any state
    that it keeps between episodes, and to be called step by step if it mishandles a batch.
    """
    teacher.needs_check = False
    snapshot = StateSnapshot(teacher.policy)
    recorder = _TeacherRecorder(teacher, simulator, int(min(max_steps, _MAX_STEPS)))
    recorder.clock_reads.add_partials(snapshot.bindings)
    with preserve_random_state():
        snapshot.restore_generators()
        is_repeatable = _matches_actions(recorder.replay_inputs(), recorder.actions)
        if recorder.clock_reads.functions:
            _require_clock_independence(teacher, recorder, snapshot)
        if not is_repeatable:
            teacher.supports_batches = False
            _handle_hidden_state(teacher, recorder, snapshot)
    if teacher.supports_batches:
        _check_batches(teacher, recorder)


def _matches_actions(actions: Iterable[Floats], expected: list[Floats]) -> bool:
    """Return whether `actions` equal `expected`.

    An error of the teacher counts as a difference, since it has accepted these inputs before.
    """
    try:
        return all(map(np.array_equal, actions, expected))
    except InputError:
        return False


def _require_clock_independence(
    teacher: Teacher, recorder: _TeacherRecorder, snapshot: StateSnapshot
) -> None:
    """Raise InputError if the actions of `teacher` change with the rate of a virtual clock.

    A teacher that reads the clock only for logging or profiling passes.
    """
    clock = VirtualClock()

    @contextlib.contextmanager
    def replay_at_rate(rate: _ClockRate) -> Iterator[Iterator[Floats]]:
        snapshot.restore_state()
        snapshot.restore_generators()
        clock.restart_time(rate.per_reading)
        try:
            with clock.replace_functions(recorder.clock_reads, snapshot.bindings):
                yield recorder.replay_inputs(functools.partial(clock.advance_time, rate.per_step))
        finally:
            snapshot.restore_state()  # The teacher may have stored a virtual time.

    with replay_at_rate(_FAST_CLOCK) as actions:
        expected = _collect_until_error(actions)
    with replay_at_rate(_SLOW_CLOCK) as actions:
        if len(expected) == len(recorder.actions) and _matches_actions(actions, expected):
            return
    with replay_at_rate(_FAST_CLOCK) as actions:
        if not _matches_actions(actions, expected):
            return  # The actions differ at an equal clock rate, so the cause is unknown.
    raise InputError(
        f"`{teacher.option}` depends on the wall clock: it calls "
        f"{recorder.clock_reads.describe_calls()}, and its actions change with the result. "
        "Simulated time does not follow that clock. Count steps, or pass it the time step. For "
        "simple_pid with sample_time=None, use: lambda observation: pid(observation[0], dt=PERIOD)"
    )


def _collect_until_error(actions: Iterable[Floats]) -> list[Floats]:
    collected: list[Floats] = []
    with contextlib.suppress(InputError):
        collected.extend(actions)
    return collected


def _handle_hidden_state(
    teacher: Teacher, recorder: _TeacherRecorder, snapshot: StateSnapshot
) -> None:
    """Restore `snapshot` before each episode if that makes `teacher` repeatable, or else warn."""
    snapshot.restore_state()
    snapshot.restore_generators()
    if _matches_actions(recorder.replay_inputs(), recorder.actions):
        teacher.restore_state = snapshot.restore_state
        snapshot.restore_state()
        return
    teacher.needs_simulator = True  # The teacher may be reading the simulator's internal state.
    _log.warning(
        "`%s` returned different actions when the same observations were replayed, so a seed may "
        "not reproduce its results. If it has state, add a reset() method that clears it. If it is "
        "stochastic, sample from np.random or a seeded generator.",
        teacher.option,
    )


def _check_batches(teacher: Teacher, recorder: _TeacherRecorder) -> None:
    """Disable batch prediction, an optimization, unless it reproduces the recorded actions."""
    try:
        labels = teacher.label_trajectories(
            [np.array(episode.inputs) for episode in recorder.episodes], 0
        )
    except InputError as error:
        reason = str(error)
    else:
        if np.allclose(
            np.concatenate(labels), recorder.actions, _BATCH_TOLERANCE, _BATCH_TOLERANCE
        ):
            return
        reason = "it returns different actions in a batch."
    teacher.supports_batches = False
    _log.warning("`%s` is called one step at a time: %s", teacher.option, reason)
