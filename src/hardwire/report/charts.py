"""Selection of the data that each chart of a report plots."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hardwire.machine import Linear, Machine
from hardwire.report.data import EpisodeTrace, ReportData
from hardwire.report.formatting import escape_control_characters
from hardwire.report.plots import Panel, Series

_MAX_TRACED_PORTS = 6
"""The number of inputs, and of outputs, that are plotted for an episode."""
_MARKER_POINT_LIMIT = 60
"""A curve with fewer points than this has a marker on each."""
_SETPOINT_CONSTANT_FRACTION = 0.8
"""An input that is unchanged in more than this fraction of the steps is taken as a set point."""


def iterate_charts(machine: Machine, data: ReportData) -> Iterator[tuple[str, list[Panel]]]:
    """Yield the title and the panels of each chart. A chart without data has no panels."""
    has_learning_curve = len(data.curve) > 1
    if has_learning_curve:
        has_step_counts = len({steps for steps, _, _ in data.curve}) > 1
        curve = [
            (steps if has_step_counts else seconds, score) for steps, seconds, score in data.curve
        ]
        title = "the learner's own estimate of its best machine"
        yield "Learning", _create_curve_panels(title, "steps" if has_step_counts else "s", curve)
    if "sizes" in data.figures:
        values = data.figures["sizes"].items()
        yield "Size against score", _create_curve_panels("exact value", "states", values)
    elif has_learning_curve:
        title = "the best estimate at each size"
        yield "Size against score", _create_curve_panels(title, "bytes", data.sizes)
    points = sorted((point["cost"], point["accuracy"]) for point in data.figures.get("curve", ()))
    yield "Cost against accuracy", _create_curve_panels("accuracy", "mean cost of tests", points)
    for episode in data.episodes:
        yield episode.title, list(_iterate_episode_panels(machine, episode))


def _create_curve_panels(title: str, x_label: str, points: Iterable[Any]) -> list[Panel]:
    """Return one panel with the (x, y) `points`, or none if there are no points."""
    x, y = np.array(list(points), float).reshape(-1, 2).T
    if not len(x):
        return []
    return [Panel(title, [Series(title, x, y)], x_label, has_markers=len(x) < _MARKER_POINT_LIMIT)]


def _iterate_episode_panels(machine: Machine, episode: EpisodeTrace) -> Iterator[Panel]:
    """Yield time plots of the inputs, the outputs and the state in `episode`.

    If the only two inputs are a measurement and its set point, they share a panel.
    """
    columns = np.array(episode.rows).T
    times = np.arange(len(episode.rows)) * (machine.period or 1)
    time_unit = "s" if machine.period else "step"
    coders = [
        *(input_spec.coder for input_spec in machine.inputs),
        *(output_spec.decoder for output_spec in machine.outputs),
    ]
    names = [
        escape_control_characters(spec.name)
        for specs in (machine.inputs, machine.outputs)
        for spec in specs
    ]
    input_count = len(machine.inputs)
    input_indices = range(input_count)[:_MAX_TRACED_PORTS]
    output_indices = range(input_count, len(names))[:_MAX_TRACED_PORTS]
    groups = [[i] for i in (*input_indices, *output_indices)]
    has_two_linear_inputs = input_count == 2 and all(
        isinstance(coder, Linear) for coder in coders[:2]
    )
    if has_two_linear_inputs and _is_setpoint_pair(columns[:2]):
        groups[:2] = [[0, 1]]
    for group in groups:
        series = [Series(names[i], times, columns[i]) for i in group]
        symbols = list(map(escape_control_characters, getattr(coders[group[0]], "names", ())))
        yield Panel(" and ".join(names[i] for i in group), series, time_unit, symbols)
    if len(machine.states) > 1:
        state_names = [escape_control_characters(state.name) for state in machine.states]
        yield Panel("state", [Series("state", times, episode.states)], time_unit, state_names)


def _is_setpoint_pair(columns: NDArray[np.float64]) -> bool:
    """Return whether the ranges of two `columns` overlap, and one of them is mostly constant."""
    return bool(
        max(columns.min(1)) <= min(columns.max(1))
        and (np.diff(columns) == 0).mean(1).max() > _SETPOINT_CONSTANT_FRACTION
    )
