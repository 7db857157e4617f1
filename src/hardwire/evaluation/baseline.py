"""Paired comparison of a machine with a baseline controller, on common seeds."""

import dataclasses
import math
import time
from collections.abc import Callable
from os import PathLike
from typing import Any

import numpy as np

from hardwire._typing import Floats, Ints
from hardwire.errors import InputError
from hardwire.evaluation.metrics import BaselineComparison, ResponseMetrics, StepResponse
from hardwire.evaluation.score import MIN_EPISODE_COUNT, Score, compute_cvar_samples
from hardwire.evaluation.step_response import SetpointChannel, count_switches
from hardwire.identification.single_loop import identify_single_loop
from hardwire.identification.task_statistics import estimate_task_statistics
from hardwire.machine import Machine
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.python_loop import MAX_EPISODE_STEPS
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.rollout.simulator import RolloutRequest, RolloutResult
from hardwire.sources.loader import find_function
from hardwire.sources.reference_pid import PID
from hardwire.sources.teacher.agent import TeacherAgent, load_teacher

# The response metrics use this many leading episodes, and this many leading steps of each.
_RECORDED_EPISODE_COUNT = 50
_MAX_RECORDED_STEPS = 5000


class Baseline:
    """A controller to compare a machine with. It is subject to the advice's `always` rules.

    `controller` is a PID, its text form, or anything that `load_teacher` accepts. `option` is the
    keyword that supplied it, "baseline" or "teacher", and is the heading of the metrics.
    """

    def __init__(
        self, controller: Any, executor: RolloutExecutor, option: str = "baseline"
    ) -> None:
        self._executor = executor
        self._option = option
        if isinstance(controller, str) and controller.lower().startswith("pid:"):
            controller = PID.parse(controller)
        elif isinstance(controller, str | PathLike) and ".py:" in str(controller):
            controller = find_function(option, controller)
        self._channel = None
        if option == "baseline":
            runner = RolloutRunner(executor)
            seed_stream = SeedStream(0, SeedPurpose.SEARCH)
            loop = (
                identify_single_loop(runner, seed_stream) if isinstance(controller, PID) else None
            )
            statistics = estimate_task_statistics(runner, seed_stream, loop)
            self._channel = SetpointChannel.from_statistics(statistics)
        teacher: Any
        if isinstance(controller, PID):
            teacher = self._create_pid_teacher(controller)
        else:
            teacher = load_teacher(controller, executor.simulator, option)
        self._restore_state = getattr(teacher, "restore_state", None)
        self._agent = TeacherAgent(teacher, executor.simulator)

    def run_episodes(self, seeds: Ints, seconds: float = math.inf) -> list[RolloutResult]:
        """Run the controller on each of `seeds`, and return one result for each episode.

        Stop early after `seconds`, but not before `MIN_EPISODE_COUNT` episodes.
        """
        simulator = self._executor.simulator
        deadline = time.perf_counter() + seconds
        max_steps = simulator.horizon or MAX_EPISODE_STEPS - 1
        results = []
        for index, seed in enumerate(seeds[:, None]):
            if index >= MIN_EPISODE_COUNT and time.perf_counter() >= deadline:
                break
            is_recorded = index < _RECORDED_EPISODE_COUNT
            record_steps = min(max_steps, _MAX_RECORDED_STEPS) if is_recorded else 0
            request = RolloutRequest.from_agent(
                self._agent, seed, max_steps, record_steps=record_steps
            )
            results.append(self._executor.run_episodes(simulator.apply_shield(request)))
        if self._restore_state:  # The caller's controller object must be left unchanged.
            self._restore_state()
        return results

    def compare_scores(
        self,
        machine: Machine,
        seeds: Ints,
        machine_score: Score,
        baseline_results: list[RolloutResult],
        risk: bool,
    ) -> BaselineComparison:
        """Compare `machine_score` with `baseline_results`, which are for the same `seeds`.

        With `risk`, compare the CVaR instead of the mean return.
        """
        seeds = seeds[: machine_score.episodes]
        baseline_results = baseline_results[: machine_score.episodes]
        baseline_rollout = RolloutResult.concatenate(baseline_results[:_RECORDED_EPISODE_COUNT])
        request = RolloutRequest.from_machine(
            machine, seeds[:_RECORDED_EPISODE_COUNT], record_steps=baseline_rollout.traces.shape[1]
        )
        machine_rollout = self._executor.run_episodes(request)

        machine_samples = machine_score.returns
        baseline_samples = np.concatenate([result.returns for result in baseline_results])
        if risk:
            machine_samples = compute_cvar_samples(machine_samples)
            baseline_samples = compute_cvar_samples(baseline_samples)
        baseline_score = dataclasses.replace(
            Score.from_returns(baseline_samples, 0), basis="of the same episodes"
        )
        difference = dataclasses.replace(
            Score.from_returns(machine_samples - baseline_samples, 0), basis="pairs"
        )
        return BaselineComparison(
            role=self._option,
            score=baseline_score,
            difference=difference,
            machine_response=self._compute_response_metrics(machine_rollout),
            baseline_response=self._compute_response_metrics(baseline_rollout),
            period=self._executor.simulator.period,
        )

    def _create_pid_teacher(self, pid: PID) -> _PidTeacher:
        simulator = self._executor.simulator
        port, *other_ports = simulator.outputs
        if other_ports or port.discrete_values or not self._channel:
            raise InputError(
                "`baseline`: a PID needs a single continuous output and a set point, which were "
                f"not found in {simulator.name}. Pass the controller as a function: file.py:name."
            )
        return _PidTeacher(
            lambda: pid.start(simulator.period or 1.0, port.low, port.high), self._channel
        )

    def _compute_response_metrics(self, rollout: RolloutResult) -> ResponseMetrics:
        simulator = self._executor.simulator
        trajectories = rollout.get_trajectories()
        switch_counts = [count_switches(simulator, trajectory) for trajectory in trajectories]
        return ResponseMetrics(
            float(np.mean(switch_counts)), self._measure_step_response(trajectories)
        )

    def _measure_step_response(self, trajectories: list[Floats]) -> StepResponse | None:
        """Return the median overshoot and settling time, or None if there is no step to measure."""
        if not self._channel:
            return None
        responses = np.array(list(map(self._channel.measure_step_response, trajectories)))
        if not np.isfinite(responses).any():
            return None
        overshoot, settling_steps = np.nanquantile(responses, 0.5, axis=0, method="lower").tolist()
        settling_time = settling_steps * (self._executor.simulator.period or 1)
        return StepResponse(overshoot, None if math.isinf(settling_time) else settling_time)


@dataclasses.dataclass(frozen=True)
class _PidTeacher:
    """Adapts a PID to the `begin_episode` interface of `Teacher`."""

    start_controller: Callable[[], Callable[[float, float], float]]
    """Returns a newly reset controller: a function of the measurement and the set point."""
    channel: SetpointChannel

    def begin_episode(self) -> Callable[[Floats, Floats], None]:
        compute_output = self.start_controller()
        channel = self.channel

        def write_action(inputs: Floats, action: Floats) -> None:
            index = channel.setpoint_index
            setpoint = channel.constant_setpoint if index is None else inputs[index]
            action[0] = compute_output(inputs[channel.measurement_index], setpoint)

        return write_action
