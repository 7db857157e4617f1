"""Model selection. Each candidate runs as an integer machine, on its own past outputs."""

import math
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from hardwire._typing import Floats
from hardwire.evaluation.imitation_metrics import compute_block_sums, compute_mismatches
from hardwire.learners.imitation.composition import CandidateModel, assemble_machine
from hardwire.learners.imitation.dataset import ImitationDataset
from hardwire.machine import Machine, Scaled
from hardwire.machine.size import code_bytes

_SPLIT_DESCRIPTION_NATS = 8.0
"""Description length of a split: its feature and its threshold."""
_QUANTIZATION_ERROR_RATE = 5e-4
"""Fraction of the rows of a long log that input quantization alone may misclassify."""
_PARAMETER_PENALTY = 0.05
"""Relative reduction in squared error that each parameter of a control law must achieve."""
_MEMORY_LOSS_RATIO = 0.6
"""A model with memory must reduce the loss of the best memoryless model to this fraction.

In a closed loop, past inputs reflect the controller's own past outputs. That explains a little of
any log, but does not generalize once the learned machine is in control (causal confusion)."""
_MIN_REINITIALIZED_RUN_LENGTH = 100
"""Mean run length from which an integrator's initial value is estimated for each run."""
_MAX_INITIAL_VALUES = 32
_FIXED_INITIAL_VALUE_WEIGHT = 0.02
"""Weight in the loss of the errors that result from the machine's own initial value."""
_MAX_EXACT_MODEL_PARAMETERS = 3


@dataclass(frozen=True, eq=False)
class ScoredCandidate:
    model: CandidateModel
    loss: float
    """Error rate or mean squared error, over all rows."""
    validation_losses: Floats
    """Sum of the row losses in each block of the validation rows."""
    cost: float
    """Selection criterion: a function of `loss`, plus a penalty for each parameter."""
    byte_count: int
    has_memory: bool


class ModelSelector:
    """Compares the candidates for one continuous output, or for one group of discrete outputs."""

    def __init__(
        self, dataset: ImitationDataset, constant_model: CandidateModel, weight_bits: int
    ) -> None:
        self._dataset = dataset
        self._weight_bits = weight_bits
        self._output_indices = list(constant_model.submachine.output_indices)
        self._is_discrete = dataset.is_discrete[self._output_indices[0]]
        missing_mask = np.isnan(dataset.targets[self._output_indices]).any(axis=0)
        self._scored_mask = dataset.valid_mask & ~missing_mask
        decoder = dataset.outputs[self._output_indices[0]].decoder
        self._loss_floor = 0.0
        if isinstance(decoder, Scaled) and not self._is_discrete:
            self._loss_floor = decoder.scale**2 / 4
        self.candidates = [self.evaluate_model(constant_model)]

    def evaluate_model(self, model: CandidateModel) -> ScoredCandidate:
        """Replay the log through `model`, and return its losses and its size."""
        submachine = model.submachine
        machine = assemble_machine(self._dataset, [submachine], self._weight_bits)
        losses = self._compute_row_losses(machine, submachine.integrator_name)
        losses[~self._scored_mask] = 0.0
        row_count = max(int(self._scored_mask.sum()), 1)
        loss = float(losses.sum()) / row_count
        if self._is_discrete:
            # This is a two-part description length: the mispredicted rows, and the rules.
            error_nats = row_count * loss * (1 - math.log(loss or 1))
            parameter_nats = max(_SPLIT_DESCRIPTION_NATS, row_count * _QUANTIZATION_ERROR_RATE)
            cost = error_nats + parameter_nats * submachine.parameter_count
        else:
            penalty = _PARAMETER_PENALTY * submachine.parameter_count
            cost = math.log(loss + self._loss_floor) + penalty
        has_delayed_term = any(
            term.last for element in machine.iterate_elements() for term in element.terms
        )
        return ScoredCandidate(
            model=model,
            loss=loss,
            validation_losses=compute_block_sums(losses[self._dataset.training_row_count :]),
            cost=cost,
            byte_count=code_bytes(machine),
            has_memory=has_delayed_term or len(machine.states) > 1,
        )

    def select_best(self, max_bytes: float = math.inf) -> ScoredCandidate:
        """Return the candidate of lowest cost whose validation loss is noninferior to the best.

        Only candidates within `max_bytes` are eligible, or else the constant model.
        """
        eligible = [item for item in self.candidates if item.byte_count <= max_bytes]
        eligible = _filter_by_memory_gain(eligible or self.candidates[:1])
        best = min(eligible, key=lambda candidate: candidate.validation_losses.sum())
        validation_row_count = self._dataset.row_count - self._dataset.training_row_count
        row_tolerance = _QUANTIZATION_ERROR_RATE if self._is_discrete else self._loss_floor
        tolerance = row_tolerance * validation_row_count

        def is_noninferior(candidate: ScoredCandidate) -> bool:
            differences = candidate.validation_losses - best.validation_losses
            margin = 2 * differences.std() * math.sqrt(len(differences))
            return bool(differences.sum() <= margin + tolerance)

        return min(
            filter(is_noninferior, eligible),
            key=lambda candidate: (candidate.cost, candidate.byte_count),
        )

    def compute_score(self, candidate: ScoredCandidate) -> float:
        """Return the validation accuracy, or 1 minus the RMS error relative to a constant's."""
        loss = float(candidate.validation_losses.sum())
        if self._is_discrete:
            row_count = int(self._scored_mask[self._dataset.training_row_count :].sum())
            return 1 - loss / max(row_count, 1)
        constant_loss = float(self.candidates[0].validation_losses.sum())
        return 1 - math.sqrt(loss / (constant_loss + self._loss_floor))

    def has_exact_model(self) -> bool:
        """Return whether the best model reproduces every row with only a few parameters."""
        best = self.select_best()
        is_small = best.model.submachine.parameter_count <= _MAX_EXACT_MODEL_PARAMETERS
        return best.loss <= self._loss_floor and is_small

    def _compute_row_losses(self, machine: Machine, integrator_name: str | None) -> Floats:
        """Return the 0/1 loss or the squared error of `machine` in each row."""
        dataset = self._dataset
        predictions = dataset.replay_machine(machine)
        targets = dataset.targets[self._output_indices]
        if self._is_discrete:
            mismatches = list(map(compute_mismatches, machine.outputs, predictions, targets))
            return np.asarray(np.max(mismatches, axis=0), float)
        errors = predictions[0] - targets[0]
        losses: Floats = errors**2
        max_run_count = dataset.row_count / _MIN_REINITIALIZED_RUN_LENGTH
        if integrator_name and 1 < len(dataset.run_starts) <= max_run_count:
            errors = self._compute_reinitialized_errors(machine, integrator_name, errors)
            weight = _FIXED_INITIAL_VALUE_WEIGHT
            losses = weight * losses + (1 - weight) * errors**2
        return losses

    def _compute_reinitialized_errors(
        self, machine: Machine, integrator_name: str, errors: Floats
    ) -> Floats:
        """Return the errors when each run's initial integral cancels the first of its `errors`.

        Without this, an integrator would never be selected for runs that begin in mid-operation.
        """
        dataset = self._dataset
        decoder = machine.outputs[0].decoder
        assert isinstance(decoder, Scaled)
        scored_rows = np.flatnonzero(self._scored_mask)
        indices = np.searchsorted(scored_rows, dataset.run_starts)
        initial_rows = scored_rows[np.minimum(indices, len(scored_rows) - 1)]
        run_offsets = np.round(errors[initial_rows] / decoder.scale)
        resolution = 1
        if len(run_offsets) > _MAX_INITIAL_VALUES:
            resolution = math.ceil((np.ptp(run_offsets) + 1) / _MAX_INITIAL_VALUES)
        run_lengths = np.diff(dataset.run_starts, append=len(errors))
        row_offsets = np.repeat(np.round(run_offsets / resolution) * resolution, run_lengths)

        signals = list(machine.signals)
        integrator_index = [signal.name for signal in signals].index(integrator_name)
        integrator = signals[integrator_index]
        low, high = integrator.element.low, integrator.element.high
        predictions = np.empty_like(errors)
        for offset in np.unique(row_offsets):
            initial_value = min(max((integrator.reset or 0) - int(offset), low), high)
            signals[integrator_index] = replace(integrator, reset=initial_value)
            row_mask = row_offsets == offset
            reinitialized_machine = machine.replace(signals=tuple(signals))
            predictions[row_mask] = dataset.replay_machine(reinitialized_machine, row_mask)[0]
        return np.asarray(predictions - dataset.targets[self._output_indices[0]])


def _filter_by_memory_gain(candidates: list[ScoredCandidate]) -> list[ScoredCandidate]:
    """Drop the `candidates` with memory that do not clearly beat every memoryless one."""
    memoryless = [candidate for candidate in candidates if not candidate.has_memory]
    max_validation_loss = _MEMORY_LOSS_RATIO * min(
        (candidate.validation_losses.sum() for candidate in memoryless), default=math.inf
    )
    max_loss = _MEMORY_LOSS_RATIO * min(
        (candidate.loss for candidate in memoryless), default=math.inf
    )
    return [
        candidate
        for candidate in candidates
        if not candidate.has_memory
        or candidate.validation_losses.sum() < max_validation_loss
        or candidate.loss < max_loss
    ]
