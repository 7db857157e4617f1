"""From recorded steps to a model, and to the number format of the controllers designed for it."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.evaluation.metrics import IdentifiedStructure
from hardwire.identification.arx import ArxRegression, compute_row_weights
from hardwire.identification.operands import OperandSpace
from hardwire.identification.recording import Recording
from hardwire.identification.structure import Role, Structure, compute_changes
from hardwire.learners.identification.design import LqrDesigner
from hardwire.machine import Input, Linear
from hardwire.machine.base import CODE_LIMIT
from hardwire.policies.state_feedback import FeedbackFormat
from hardwire.rollout.random_policy import list_exploration_ranges
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.simulator import Simulator
from hardwire.training.config import TrainingConfig

_CHANGE_HEADROOM = 4.0
"""A change saturates at this multiple of the largest recorded one."""
_MIN_ERROR_CODES = 64
"""An input is refined if its RMS error would have fewer codes than this."""
_REFINED_ERROR_CODES = 1024
_CLIPPED_ERROR_RATIO = 3.0
"""A clipped error saturates at this multiple of the median error."""


class DesignProblem(NamedTuple):
    number_format: FeedbackFormat
    designer: LqrDesigner
    regression: ArxRegression

    def describe_model(self) -> IdentifiedStructure:
        space = self.number_format.space
        names = [port.name for port in space.ports]
        order = self.designer.model.order
        roles = dict(zip(names, space.structure.roles, strict=True))
        roles |= {names[i]: Role.SCHEDULING for i in self.regression.find_scheduling_inputs(order)}
        setpoints = {
            names[error.measurement]: error.constant
            if error.setpoint is None
            else names[error.setpoint]
            for error in space.structure.cost.penalized_errors
        }
        outputs = (port.name for port in self.number_format.simulator.outputs)
        operating_point = dict(zip(outputs, space.action_center.tolist(), strict=True))
        return IdentifiedStructure(
            roles, setpoints, operating_point, order.change_count, order.action_count
        )


def iterate_design_problems(
    runner: RolloutRunner,
    config: TrainingConfig,
    recording: Recording,
    operating_rows: Floats,
    structure: Structure,
) -> Iterator[DesignProblem]:
    """Yield a problem for each model that only real episodes can tell from the others.

    These are a local one with no history, one of the selected order, and one for each doubtful
    pairing of a set point. `operating_rows` are the observations that the inputs must cover.
    """
    for variant in (structure, *map(structure.replace_pair, structure.cost.alternatives)):
        weights = compute_row_weights(recording, variant)
        number_format = _choose_format(
            runner.simulator, config, recording, operating_rows, variant, weights
        )
        space = number_format.space
        regressions = [ArxRegression(recording, space, weights)]
        if variant is structure:
            local_weights = compute_row_weights(recording, structure, is_local=True)
            regressions.insert(0, ArxRegression(recording, space, local_weights, has_history=False))
        for regression in regressions:
            order = regression.select_order()
            initial_action = regression.estimate_initial_action(order)
            number_format = dataclasses.replace(number_format, initial_action=initial_action)
            designer = LqrDesigner(
                regression.fit_model(order), number_format, runner.max_episode_steps
            )
            yield DesignProblem(number_format, designer, regression)


def _choose_format(
    simulator: Simulator,
    config: TrainingConfig,
    recording: Recording,
    rows: Floats,
    structure: Structure,
    weights: Floats,
) -> FeedbackFormat:
    inputs = _fit_inputs(simulator, structure, rows)
    unread_levels = (
        i
        for i, (port, spec) in enumerate(zip(simulator.inputs, inputs, strict=True))
        if port.wrap or max(map(abs, spec.valid_codes)) > CODE_LIMIT
    )
    space = OperandSpace.from_structure(
        simulator.inputs, structure, weights @ recording.actions, unread_levels
    )
    error_limits = {
        error.measurement: _CLIPPED_ERROR_RATIO * float(np.median(abs(error.compute_errors(rows))))
        for error in structure.cost.penalized_errors
    }
    changes = compute_changes(recording, simulator.inputs)[recording.is_regular]
    return FeedbackFormat(
        simulator=simulator,
        space=dataclasses.replace(space, error_limits=error_limits),
        inputs=inputs,
        change_limits=_CHANGE_HEADROOM * abs(changes).max(axis=0),
        action_scales=np.ptp(list_exploration_ranges(simulator), axis=1) / 2,
        initial_action=space.action_center,
        weight_bits=config.weight_bits if config.has_weight_limit else None,
        guard_weight_bits=config.weight_bits,
    )


def _fit_inputs(simulator: Simulator, structure: Structure, rows: Floats) -> tuple[Input, ...]:
    """Return inputs that cover `rows` and every set point, and that resolve each error."""
    pairs = [error for error in structure.errors if error.setpoint is not None]
    settled_rows = rows.copy()
    for error in structure.errors:
        settled_rows[:, error.measurement] += error.compute_errors(rows) * (error.period is None)
    all_rows = np.concatenate([rows, settled_rows])
    inputs = simulator.fit_inputs(all_rows)
    min_exponents: dict[str, int] = {}
    for error in pairs:
        coder = inputs[error.measurement].coder
        assert isinstance(coder, Linear)
        rms_error = math.sqrt(np.mean(error.compute_errors(rows) ** 2))
        if 0 < rms_error < _MIN_ERROR_CODES * coder.scale:
            exponent = math.floor(math.log2(_REFINED_ERROR_CODES / rms_error))
            if (rows[:, error.measurement] % 1 == 0).all():
                exponent = min(exponent, 0)
            min_exponents |= {inputs[i].name: exponent for i in error.input_indices}
    while min_exponents:
        try:
            return simulator.fit_inputs(all_rows, min_exponents)
        except InputError:  # Even a wide input has too few codes.
            min_exponents = {name: exponent - 1 for name, exponent in min_exponents.items()}
    return inputs
