"""The error and the sign of a single control loop, for a PID controller."""

from typing import NamedTuple

import numpy as np

from hardwire.identification.arx import ArxRegression, LinearModel, compute_row_weights
from hardwire.identification.cost_model import ErrorTerm
from hardwire.identification.open_loop import explore_open_loop, get_experiment_length
from hardwire.identification.operands import Operand, OperandKind, OperandSpace
from hardwire.identification.structure import infer_structure
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream

_MAX_RESPONSE = 1e100
"""The step response of an unstable model is followed until it exceeds this."""


class SingleLoop(NamedTuple):
    error: ErrorTerm
    direction: int
    """1 if the first output raises the measurement, and -1 if it lowers it."""


def identify_single_loop(runner: RolloutRunner, seed_stream: SeedStream) -> SingleLoop | None:
    """Return the loop of the error that the reward penalizes most, or None if there is none."""
    ports = runner.simulator.inputs
    recording = explore_open_loop(runner, seed_stream)
    structure = infer_structure(recording, ports)
    if structure is None or not structure.cost.penalized_errors:
        return None
    error = structure.cost.penalized_errors[0]
    weights = compute_row_weights(recording, structure)
    wrapped_inputs = (i for i, port in enumerate(ports) if port.wrap)
    space = OperandSpace.from_structure(
        ports, structure, weights @ recording.actions, wrapped_inputs
    )
    regression = ArxRegression(recording, space, weights)
    model = regression.fit_model(regression.select_order())
    error_sum = _sum_step_response(model, error, get_experiment_length(runner))
    return SingleLoop(error, 1 if error_sum <= 0 else -1)


def _sum_step_response(model: LinearModel, error: ErrorTerm, step_count: int) -> float:
    """Return the sum of `error` over `step_count` steps after a unit step of the first output."""
    index = model.operands.index(Operand(OperandKind.ERROR, error.measurement))
    state = np.zeros(len(model.a))
    total = 0.0
    for _ in range(step_count):
        state = model.a @ state + model.b[:, 0]
        total += state[index]
        if abs(state).max() > _MAX_RESPONSE:
            break
    return total
