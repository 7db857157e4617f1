"""Running the sample episodes and the margins that a simulator's report shows."""

import dataclasses
import math

import numpy as np
from msgspec.structs import replace

from hardwire._typing import Ints
from hardwire.errors import InputError
from hardwire.evaluation.score import Score
from hardwire.evaluation.score_verification import verify_score
from hardwire.machine import Machine
from hardwire.machine.runtime.replay import replay_runs
from hardwire.ports.matching import adapt_machine
from hardwire.report.data import EpisodeTrace, ReportSamples
from hardwire.report.metrics import format_metric_sections
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.simulator import RolloutRequest
lazy from hardwire.evaluation.robustness import find_margins

_MAX_TRACE_STEPS = 2000
_MAX_TRACE_VALUES = 40_000
_MARGIN_EVALUATIONS = 20
"""The approximate number of times that the margin search runs its episodes."""
_MIN_MARGIN_EPISODES = 3
_MARGINS_SKIPPED = "not measured, to save time: give hardwire report the simulator"


def collect_evaluation_samples(
    machine: Machine, executor: RolloutExecutor, seeds: Ints, score: Score
) -> ReportSamples:
    """Collect samples for a machine that was scored on another instance of the simulator."""
    adapted = adapt_machine(machine, executor.simulator)
    verify_score(adapted, executor, seeds, score)
    samples = collect_report_samples(adapted, executor, seeds, score, math.inf)
    columns = [adapted.inputs.index(input_spec) for input_spec in machine.inputs]
    columns += [len(adapted.inputs) + adapted.outputs.index(spec) for spec in machine.outputs]
    traces = [
        replace(trace, rows=np.array(trace.rows)[:, columns].tolist()) for trace in samples.traces
    ]
    return dataclasses.replace(samples, traces=traces)


def collect_report_samples(
    machine: Machine, executor: RolloutExecutor, seeds: Ints, score: Score, seconds: float
) -> ReportSamples:
    """Trace the median and the worst episode of `score`, and measure the margins.

    Each of the two is skipped if it would take longer than `seconds`.
    """
    affordable_episodes = seconds / (executor.seconds_per_episode or 1e-6)
    if affordable_episodes < 2:
        return ReportSamples([], _MARGINS_SKIPPED)
    traces = _trace_episodes(machine, executor, seeds, score)
    episode_count = int(min(len(seeds), affordable_episodes / _MARGIN_EVALUATIONS))
    if episode_count < _MIN_MARGIN_EPISODES:
        return ReportSamples(traces, _MARGINS_SKIPPED)
    try:
        margins = find_margins(machine, executor, seeds[:episode_count])
    except (
        InputError
    ) as error:  # A simulator that fails under disturbance must not lose the result.
        return ReportSamples(traces, f"not measured: {error}")
    return ReportSamples(traces, format_metric_sections(margins)["margins"])


def _trace_episodes(
    machine: Machine, executor: RolloutExecutor, seeds: Ints, score: Score
) -> list[EpisodeTrace]:
    input_count = len(machine.inputs)
    max_steps = min(_MAX_TRACE_STEPS, _MAX_TRACE_VALUES // (input_count + len(machine.outputs)))
    ranking = np.argsort(score.returns, kind="stable")
    indices = ranking[[len(ranking) // 2, 0]]
    request = RolloutRequest.from_machine(
        machine, seeds[indices], record_steps=max_steps, max_steps=max_steps
    )
    trajectories = executor.run_episodes(request).get_trajectories()
    traces = []
    for title, index, trajectory in zip(
        ("A typical", "The worst"), indices, trajectories, strict=True
    ):
        # The shortest decimal form of each float32 keeps findings.json small.
        rows = trajectory[:, :-1].astype(np.float32).astype(str).astype(float)
        _, states, _ = replay_runs(machine, [trajectory[:, :input_count]])
        heading = f"{title} episode: seed {seeds[index]}, score {score.returns[index]:.5g}"
        traces.append(EpisodeTrace(heading, rows.tolist(), states.tolist()))
    return traces
