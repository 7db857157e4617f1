"""Selection of the features that an actor reads, from what is known of the task."""

import numpy as np

from hardwire.identification.open_loop import explore_open_loop
from hardwire.identification.structure import infer_structure
from hardwire.identification.task_statistics import TaskStatistics
from hardwire.policies.control_features import ControlError, FeatureSet
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream

_MAX_PAIRED_INPUTS = 16
"""With more inputs than this, a fast simulator too must show a sign of a set point."""


def select_features(
    runner: RolloutRunner, statistics: TaskStatistics, seed_stream: SeedStream
) -> FeatureSet:
    """Return errors for the set points, and memory if the readings are not the whole state."""
    errors = _find_errors(runner, statistics, seed_stream)
    disturbance = runner.executor.disturbance
    has_history = statistics.is_partially_observable or bool(disturbance and disturbance.delay[1])
    is_limited = any(output.is_limited for output in statistics.outputs)
    return FeatureSet(
        errors, has_history or bool(errors), has_history or is_limited or bool(errors)
    )


def _find_errors(
    runner: RolloutRunner, statistics: TaskStatistics, seed_stream: SeedStream
) -> tuple[ControlError, ...]:
    """Return each error whose set point is an input, or is declared.

    This takes an experiment, so a simulator with slow steps must show some sign of a set point.
    """
    simulator = runner.simulator
    ports = simulator.inputs
    is_declared = any(port.setpoint is not None for port in ports)
    tracking_error = statistics.tracking_error
    is_likely = tracking_error is not None and tracking_error.setpoint is not None
    is_affordable = simulator.capabilities.has_low_step_cost and len(ports) <= _MAX_PAIRED_INPUTS
    if not (is_declared or is_likely or is_affordable):
        return ()
    recording = explore_open_loop(runner, seed_stream)
    structure = infer_structure(recording, ports)
    return tuple(
        ControlError(term, float(np.median(abs(term.compute_errors(recording.observations)))))
        for term in (structure.cost.penalized_errors if structure else ())
        if term.is_declared or term.setpoint is not None
    )
