"""The role of each input of a control problem, inferred from recorded episodes."""

import dataclasses
import enum
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hardwire._typing import Floats
from hardwire.identification.cost_model import CostModel, ErrorTerm, fit_cost_model
from hardwire.identification.recording import NO_SHARED_SEED, Recording, wrap_values
from hardwire.ports.port import Port

_MAX_ROWS = 2000
_MAX_HELD_CHANGE_FRACTION = 0.1
"""A held input changes in at most this fraction of the steps."""
_MIN_HELD_JUMP = 0.3
"""Its median jump in standard deviations, which excludes a slow and coarsely quantized sensor."""
_MIN_PAIRED_STEPS = 20
"""The steps with equal seeds and different actions that are needed to show independence."""
_MAX_PAIRED_MEASUREMENTS = 12
_MIN_ROWS_PER_COLUMN = 5
_MAX_REDUNDANT_RESIDUAL = 0.05
"""The fraction of its variance that squares of the other inputs leave of a redundant input."""
_MIN_LINEAR_RESIDUAL = 0.3
"""The fraction of its variance that the other inputs themselves must leave."""


class Role(enum.StrEnum):
    MEASUREMENT = "measurement"
    """The actions affect it."""
    SETPOINT = "setpoint"
    FEEDFORWARD = "feedforward"
    """The actions do not affect it, and it is not a set point."""
    SCHEDULING = "scheduling"
    """A feedforward input that also changes the plant's gain. Only a fitted model can tell."""
    UNUSED = "unused"
    """It is constant or discrete, or it is a nonlinear function of the measurements."""


@dataclass(frozen=True)
class Structure:
    roles: tuple[Role, ...]
    is_held: tuple[bool, ...]
    """Whether each input is piecewise constant."""
    means: Floats
    """The mean of each input."""
    cost: CostModel

    @property
    def errors(self) -> tuple[ErrorTerm, ...]:
        return self.cost.errors

    def list_inputs(self, *roles: Role) -> list[int]:
        return [i for i, role in enumerate(self.roles) if role in roles]

    def replace_pair(self, pair: ErrorTerm) -> Structure:
        """Return a copy in which `pair` takes its set point from the measurement that has it."""
        errors = list(self.errors)
        old = next(i for i, error in enumerate(errors) if error.setpoint == pair.setpoint)
        new = next(i for i, error in enumerate(errors) if error.measurement == pair.measurement)
        errors[old] = errors[new]._replace(measurement=errors[old].measurement)
        if errors[old].setpoint is None:
            errors[old] = errors[old]._replace(constant=float(self.means[errors[old].measurement]))
        errors[new] = pair
        order = np.arange(len(errors))
        order[[old, new]] = new, old
        cost = dataclasses.replace(
            self.cost,
            errors=tuple(errors),
            error_weights=self.cost.error_weights[order],
            error_shares=self.cost.error_shares[order],
        )
        return dataclasses.replace(self, cost=cost)


def infer_structure(recording: Recording, ports: Sequence[Port]) -> Structure | None:
    """Return the structure of the inputs `ports`, or None if the actions affect none of them."""
    if not recording.is_regular.any():
        return None
    observations = recording.observations
    declared = _list_declared_errors(ports)
    is_used = (np.ptp(observations, axis=0) > 0) & [not port.discrete_values for port in ports]
    is_used &= ~_find_pulse_inputs(recording)
    is_held = _find_held_inputs(recording, ports)
    is_independent = _find_independent_inputs(recording)
    is_exogenous = is_held if is_independent is None else is_held | is_independent
    is_used[[error.measurement for error in declared]] = False
    is_used[[error.setpoint for error in declared if error.setpoint is not None]] = False
    measurements = _remove_redundant_inputs(recording, np.flatnonzero(is_used & ~is_exogenous))
    if not measurements and not declared:
        return None
    references = np.flatnonzero(is_used & is_exogenous).tolist()
    pairs = list(itertools.product(measurements, references))
    if is_independent is None and len(measurements) <= _MAX_PAIRED_MEASUREMENTS:
        # Any input that is smoother than another may be a set point that varies.
        roughness = compute_changes(recording, ports).std(axis=0)
        pairs += itertools.combinations(sorted(measurements, key=lambda i: -roughness[i]), 2)
    cost = fit_cost_model(recording, declared, measurements, pairs, [port.wrap for port in ports])
    roles = dict.fromkeys(range(len(ports)), Role.UNUSED)
    roles |= dict.fromkeys(references, Role.FEEDFORWARD)
    roles |= {error.measurement: Role.MEASUREMENT for error in cost.errors}
    roles |= {e.setpoint: Role.SETPOINT for e in cost.errors if e.setpoint is not None}
    return Structure(
        tuple(roles.values()), tuple(is_held.tolist()), observations.mean(axis=0), cost
    )


def compute_changes(recording: Recording, ports: Sequence[Port]) -> Floats:
    """Return the change of each input during each step, wrapped for a modular input."""
    changes = recording.next_observations - recording.observations
    for i, port in enumerate(ports):
        changes[:, i] = wrap_values(changes[:, i], port.wrap)
    return changes


def _list_declared_errors(ports: Sequence[Port]) -> list[ErrorTerm]:
    """Return the errors that the option `setpoint` defines."""
    names = [port.name for port in ports]
    return [
        ErrorTerm(i, names.index(port.setpoint), 0.0, port.wrap, is_declared=True)
        if isinstance(port.setpoint, str)
        else ErrorTerm(i, None, port.setpoint, port.wrap, is_declared=True)
        for i, port in enumerate(ports)
        if port.setpoint is not None
    ]


def _find_pulse_inputs(recording: Recording) -> NDArray[np.bool_]:
    """Return whether each input rests at one value except in brief pulses, as a contact force."""
    observations = recording.observations
    is_active = observations != np.median(observations, axis=0)
    is_held = is_active & (observations == recording.next_observations)
    is_rare = is_active.mean(axis=0) <= _MAX_HELD_CHANGE_FRACTION
    return np.asarray(is_rare & ~is_held.any(axis=0))


def _find_held_inputs(recording: Recording, ports: Sequence[Port]) -> NDArray[np.bool_]:
    """Return whether each input is constant except for rare and large jumps."""
    is_held = []
    all_changes = compute_changes(recording, ports)[recording.is_regular]
    for changes, std in zip(all_changes.T, recording.observations.std(axis=0), strict=True):
        jumps = abs(changes[changes != 0])
        is_rare = len(jumps) <= _MAX_HELD_CHANGE_FRACTION * len(changes)
        is_held.append(is_rare and (not len(jumps) or np.median(jumps) >= _MIN_HELD_JUMP * std))
    return np.array(is_held)


def _find_independent_inputs(recording: Recording) -> NDArray[np.bool_] | None:
    """Return whether each input is the same in consecutive episodes that share their seed.

    The result is None if there are too few such steps, or if even their first ones differ.
    """
    starts = recording.episode_starts
    lengths = np.diff(starts, append=len(recording))
    seeds = recording.shared_seeds[starts]
    is_equal = np.ones(recording.observations.shape[1], bool)
    step_count = 0
    for i, j in itertools.pairwise(range(len(starts))):
        is_paired = NO_SHARED_SEED != seeds[i] == seeds[j]
        if is_paired and np.array_equal(*recording.observations[starts[[i, j]]]):
            offsets = np.arange(min(lengths[i], lengths[j]))
            first, second = starts[i] + offsets, starts[j] + offsets
            is_equal &= (recording.observations[first] == recording.observations[second]).all(0)
            step_count += (recording.actions[first] != recording.actions[second]).any(1).sum()
    return is_equal if step_count >= _MIN_PAIRED_STEPS else None


def _remove_redundant_inputs(recording: Recording, indices: NDArray[np.intp]) -> list[int]:
    """Return `indices` without the inputs that are an even function of the other ones.

    The cosine of a small angle is an example. It is not a state, and has no linear dynamics.
    """
    rows = recording.observations[recording.sample_regular_rows(_MAX_ROWS)][:, indices]
    if len(indices) < 2 or len(rows) < _MIN_ROWS_PER_COLUMN * 2 * len(indices):
        return [int(i) for i in indices]
    # The test is local, so it uses the half of the rows that are nearest to the median.
    distances = (((rows - np.median(rows, axis=0)) / (rows.std(axis=0) + 1e-300)) ** 2).sum(axis=1)
    rows = rows[distances <= np.median(distances)]
    rows = (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-300)

    def compute_residual(target: Floats, *columns: Floats) -> float:
        design = np.column_stack([np.ones(len(target)), *columns])
        coefficients = np.linalg.lstsq(design.T @ design, design.T @ target)[0]
        return float((target - design @ coefficients).var())

    def is_redundant(column: int) -> bool:
        target = rows[:, column]
        others = np.delete(rows, column, axis=1)
        return (
            compute_residual(target, others, others**2) < _MAX_REDUNDANT_RESIDUAL
            and compute_residual(target, others) > _MIN_LINEAR_RESIDUAL
        )

    return [int(index) for column, index in enumerate(indices) if not is_redundant(column)]
