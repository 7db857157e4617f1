"""Behavioral cloning of control laws, modes and hidden elements by Levenberg-Marquardt.

Each mode condition is relaxed to a sigmoid gate that blends the laws, and the gates are sharpened
in stages. Weights are pruned by Optimal Brain Surgeon (Hassibi and Stork).
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hardwire._typing import Floats, Ints
from hardwire.machine import Scaled
from hardwire.numerics.levenberg_marquardt import LevenbergMarquardt
from hardwire.policies.architectures import HIDDEN_ACTIVATION_LIMIT, ArchitectureSpec
from hardwire.policies.builder import Architecture, ParameterKey
from hardwire.ports.port import get_code_range
from hardwire.training.behavior_cloning.dataset import CloningDataset
from hardwire.training.behavior_cloning.losses import (
    LossTerms,
    compute_cross_entropy,
    compute_huber_loss,
)
from hardwire.training.dagger import Demonstration
from hardwire.training.selection import Candidate

MAX_PARAMETER_COUNT = 1000
"""The cost of an iteration is quadratic in the number of parameters."""
_HESSIAN_OPERATION_BUDGET = 3e8
"""Multiplications per Hessian, which sets the number of rows within `_ROW_COUNT_BOUNDS`."""
_ROW_COUNT_BOUNDS = (1500, 4000)
_RIDGE_PENALTY = 1e-5
_INITIAL_LAW_WEIGHT_STD = 0.05
_RESTART_COUNT = 4

# Slopes of the sigmoid gates in the three stages of a fit.
_SOFT_SHARPNESS = 4.0
_MEDIUM_SHARPNESS = 16.0
_HARD_SHARPNESS = 1e9

# Limits on the Levenberg-Marquardt iterations.
_RESTART_ITERATIONS = 10
_STAGE_ITERATIONS = 15
_HARD_STAGE_ITERATIONS = 6
_REFIT_ITERATIONS = 3

_MINIMIZER = LevenbergMarquardt(
    initial_damping=1e-3, max_damping=1e4, damping_increase=8, damping_decrease=8, tolerance=3e-4
)

_PRUNING_TOLERANCE = 0.02
"""The relative increase of the loss that pruning may cause."""
_PRUNING_DIVISOR = 4
"""One round of pruning removes at most the number of active weights divided by this."""
_FINE_PRUNING_DIVISOR = 12
_FINE_PRUNING_WEIGHT_COUNT = 30
"""Below this many weights, pruning to a size limit uses `_FINE_PRUNING_DIVISOR`."""

type _LossFunction = Callable[[Floats], LossTerms]


class GaussNewtonCloner:
    """Fits an architecture with one state and no PID loop to `demonstrations`.

    `check_budget` is called before each iteration, and may raise an exception to end the fit.

    A *channel* is one weighted sum of a law: an argmax output has one per value, and other outputs
    have one. `weights` are the parameters rescaled for features of unit RMS, so that the ridge
    penalty treats them equally.
    """

    def __init__(
        self,
        spec: ArchitectureSpec,
        architecture: Architecture,
        demonstrations: Sequence[Demonstration],
        rng: np.random.Generator,
        check_budget: Callable[[], None],
    ) -> None:
        template = architecture.template
        self._template = template
        self._rng = rng
        self._check_budget = check_budget
        self._sharpness = _MEDIUM_SHARPNESS

        # A parameter's key is the key of its sum followed by its term, or by None for the bias.
        keys = [parameter.key for parameter in architecture.parameters]
        indices_by_sum: dict[ParameterKey, list[int]] = {}
        for i, key in enumerate(keys):
            indices_by_sum.setdefault(key[:-1], []).append(i)

        def select_sums(role: object) -> list[list[int]]:
            return [indices for key, indices in indices_by_sum.items() if key[0] == role]

        self._law_indices = np.array([select_sums(("law", i)) for i in range(spec.mode_count)])
        """Parameter indices by mode, channel and feature."""
        _, channel_count, law_width = self._law_indices.shape
        feature_count = law_width - spec.hidden_count
        self._gate_indices = np.array(select_sums("condition"), int).reshape(-1, feature_count)
        """Parameter indices by mode condition and feature."""
        self._hidden_indices = np.array(select_sums("hidden"), int).reshape(-1, feature_count)
        """Parameter indices by hidden element and feature."""
        self._active_mask = np.ones(len(keys), bool)
        """False for the parameters that have been pruned."""

        affordable_rows = _HESSIAN_OPERATION_BUDGET / (channel_count * len(keys) ** 2)
        feature_indices = self._law_indices[0, 0, : feature_count - 1].tolist()
        terms: list[Any] = [keys[i][-1] for i in feature_indices]
        dataset = CloningDataset(
            template.build_machine(architecture.means),
            terms,
            demonstrations,
            int(np.clip(affordable_rows, *_ROW_COUNT_BOUNDS)),
            rng,
        )
        slots = {int(slot["linear_index"]): slot for slot in template.slots}
        columns = [
            (operands - slots[i]["center"]) / slots[i]["scale"]
            for i, operands in zip(feature_indices, dataset.operands.T, strict=True)
        ]
        self._features = np.column_stack([*columns, np.ones(len(dataset.target_codes))])
        """The design matrix, whose last column is the constant 1."""
        feature_rms = np.sqrt(np.mean(self._features**2, axis=0))
        feature_rms[feature_rms < 1e-6] = 1.0
        self._features /= feature_rms
        self._weight_scales = np.ones(len(keys))
        self._weight_scales[self._gate_indices] = feature_rms
        self._weight_scales[self._hidden_indices] = feature_rms
        self._weight_scales[self._law_indices[:, :, : feature_count - 1]] = feature_rms[:-1]

        channel_outputs = [key[1] for key in indices_by_sum if key[0] == ("law", 0)]
        self._losses = self._create_losses(channel_outputs, dataset.target_codes)

    def fit(
        self, initial_point: Floats | None, is_feasible: Callable[[Candidate], bool]
    ) -> Candidate:
        """Return a pruned fit that starts from `initial_point`, or from several random points.

        Weights are pruned while the loss allows it, and further until `is_feasible` returns True.
        """
        if initial_point is None:
            self._sharpness = _SOFT_SHARPNESS
            is_nonconvex = self._gate_indices.size or self._hidden_indices.size
            solutions = (
                self._minimize_loss(self._sample_weights(), _RESTART_ITERATIONS)
                for _ in range(_RESTART_COUNT if is_nonconvex else 1)
            )
            weights = self._minimize_loss(min(solutions, key=self._compute_loss), _STAGE_ITERATIONS)
            self._sharpness = _MEDIUM_SHARPNESS
        else:
            weights = initial_point * self._weight_scales
        weights = self._prune_weights(self._minimize_loss(weights, _STAGE_ITERATIONS), is_feasible)
        if self._gate_indices.size:
            self._sharpness = _HARD_SHARPNESS
            weights = self._minimize_loss(weights, _HARD_STAGE_ITERATIONS)
        return self._create_candidate(weights)

    def _create_losses(
        self, channel_outputs: Sequence[object], target_codes: Floats
    ) -> list[tuple[slice, _LossFunction]]:
        """Return the channels and the loss function of each output that is not constant.

        `channel_outputs` holds the name of the output to which each channel belongs.
        """
        template = self._template
        elements_by_bias = {
            int(template.slots[element["bias_slot"]]["linear_index"]): element
            for element in template.elements
        }
        losses: list[tuple[slice, _LossFunction]] = []
        for output_spec, codes in zip(template.skeleton.outputs, target_codes.T, strict=True):
            if output_spec.name not in channel_outputs:
                continue
            first_channel = channel_outputs.index(output_spec.name)
            channels = slice(first_channel, first_channel + channel_outputs.count(output_spec.name))
            element = elements_by_bias[int(self._law_indices[0, first_channel, -1])]
            center = float(element["center"])
            scale = float(element["scale"])
            if not scale:
                losses.append((channels, functools.partial(compute_cross_entropy, targets=codes)))
                continue
            if isinstance(output_spec.decoder, Scaled):
                # A target within one code of a limit counts as saturated.
                low, high = get_code_range(output_spec.decoder)
                low, high = low + 1, high - 1
            else:
                low, high = 0, output_spec.decoder.count - 1
            loss_function = functools.partial(
                compute_huber_loss,
                targets=(codes - center) / scale,
                limits=((low - center) / scale, (high - center) / scale),
            )
            losses.append((channels, loss_function))
        return losses

    def _create_candidate(self, weights: Floats) -> Candidate:
        pruned_indices = np.flatnonzero(~self._active_mask)
        slot_mask = np.isin(self._template.slots["linear_index"], pruned_indices)
        return Candidate(self._template.prune_slots(slot_mask), weights / self._weight_scales)

    def _sample_weights(self) -> Floats:
        """Return random weights that anchor each gate and hidden element at a random data row."""
        rng = self._rng
        features = self._features
        weights = np.zeros(len(self._active_mask))
        weights[self._law_indices] = rng.normal(0, _INITIAL_LAW_WEIGHT_STD, self._law_indices.shape)
        for sums, anchor_value in (
            (self._gate_indices, 0.0),
            (self._hidden_indices, HIDDEN_ACTIVATION_LIMIT / 4),
        ):
            for indices in sums:
                # Cubing gives heavy tails, so that a few features dominate.
                sum_weights = rng.normal(size=len(indices)) ** 3
                sum_weights /= (features @ sum_weights).std() + 1e-3
                anchor_row = features[rng.integers(len(features))]
                sum_weights[-1] += anchor_value - anchor_row @ sum_weights
                weights[indices] = sum_weights
        return weights

    def _compute_sums(
        self, weights: Floats, needs_jacobian: bool = False
    ) -> tuple[Floats, Floats | None]:
        """Return the blended sums by row and channel, and their Jacobian if `needs_jacobian`."""
        features = self._features
        ones = features[:, -1]
        law_weights = weights[self._law_indices]
        preactivations = features @ weights[self._hidden_indices].T
        activations = preactivations.clip(0, HIDDEN_ACTIVATION_LIMIT)
        law_features = np.column_stack([features[:, :-1], activations, ones])
        law_sums = law_features @ law_weights.transpose(0, 2, 1)
        gates = (1 + np.tanh(self._sharpness / 2 * (features @ weights[self._gate_indices].T))) / 2
        # The first true condition i selects law i + 1, and law 0 is the default.
        sums = law_sums[0]
        gate_effects: list[Floats] = []
        for i in reversed(range(len(self._gate_indices))):
            gate_effects.insert(0, law_sums[i + 1] - sums)
            sums = sums + gates[:, [i]] * gate_effects[0]
        if not needs_jacobian:
            return sums, None

        jacobian = np.zeros((*sums.shape, len(weights)))
        # Column i is the probability that the first i conditions are all false.
        fallthrough = np.cumprod(np.column_stack([ones, 1 - gates]), axis=1)
        mode_weights = np.column_stack([fallthrough[:, -1], fallthrough[:, :-1] * gates])
        for mode, law_indices in enumerate(self._law_indices):
            for channel, indices in enumerate(law_indices):
                jacobian[:, channel, _make_slice(indices)] = mode_weights[:, [mode]] * law_features
        for i, indices in enumerate(self._gate_indices):
            gate_slope = self._sharpness * mode_weights[:, [i + 1]] * (1 - gates[:, [i]])
            derivative = gate_slope * gate_effects[i]
            jacobian[:, :, _make_slice(indices)] = derivative[:, :, None] * features[:, None]
        for i, indices in enumerate(self._hidden_indices):
            preactivation = preactivations[:, [i]]
            unsaturated_mask = (preactivation > 0) & (preactivation < HIDDEN_ACTIVATION_LIMIT)
            output_weights = law_weights[:, :, features.shape[1] - 1 + i]
            derivative = unsaturated_mask * (mode_weights @ output_weights)
            jacobian[:, :, _make_slice(indices)] = derivative[:, :, None] * features[:, None]
        return sums, jacobian

    def _compute_loss(self, weights: Floats) -> float:
        """Return the mean loss per row plus the ridge penalty."""
        sums, _ = self._compute_sums(weights)
        total = sum(
            compute_loss(sums[:, channels]).total for channels, compute_loss in self._losses
        )
        return total / len(sums) + _RIDGE_PENALTY / 2 * float(weights @ weights)

    def _compute_derivatives(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the gradient and the Gauss-Newton Hessian of the loss in the active weights."""
        sums, jacobian = self._compute_sums(weights, needs_jacobian=True)
        assert jacobian is not None
        jacobian = jacobian.compress(self._active_mask, axis=2)
        row_count, _, weight_count = jacobian.shape
        gradient = _RIDGE_PENALTY * weights[self._active_mask]
        hessian = _RIDGE_PENALTY * np.eye(weight_count)
        for channels, compute_loss in self._losses:
            loss = compute_loss(sums[:, channels])
            block = jacobian[:, channels]
            gradient += loss.gradient.ravel() @ block.reshape(-1, weight_count) / row_count
            whitened = loss.whiten(block).reshape(-1, weight_count)
            hessian += whitened.T @ whitened / row_count
        return gradient, hessian

    def _normalize_gates(self, weights: Floats) -> None:
        """Scale each gate's sum to unit RMS in place, so that a fit cannot change its sharpness."""
        for indices in self._gate_indices:
            weights[indices] /= math.sqrt(np.mean((self._features @ weights[indices]) ** 2)) or 1.0

    def _minimize_loss(self, initial_weights: Floats, max_iterations: int) -> Floats:
        """Return the weights after at most `max_iterations` Levenberg-Marquardt iterations."""

        def compute_derivatives(weights: Floats) -> tuple[Floats, Floats]:
            self._check_budget()
            return self._compute_derivatives(weights)

        def apply_step(weights: Floats, step: Floats) -> Floats:
            new_weights = weights.copy()
            new_weights[self._active_mask] += step
            self._normalize_gates(new_weights)
            return new_weights

        weights = initial_weights.copy()
        self._normalize_gates(weights)
        if self._active_mask.any():
            weights, _ = _MINIMIZER.minimize_loss(
                weights, self._compute_loss, compute_derivatives, apply_step, max_iterations
            )
        return weights

    def _prune_weights(self, weights: Floats, is_feasible: Callable[[Candidate], bool]) -> Floats:
        """Prune by Optimal Brain Surgeon, in rounds that each end with a refit."""
        max_loss = (1 + _PRUNING_TOLERANCE) * self._compute_loss(weights) + 1e-5
        while self._active_mask.any():
            is_forced = not is_feasible(self._create_candidate(weights))
            loss_budget = max_loss - self._compute_loss(weights)
            previous_weights = weights.copy()
            previous_mask = self._active_mask.copy()
            indices = np.flatnonzero(self._active_mask)
            _, hessian = self._compute_derivatives(weights)
            inverse = np.linalg.inv(hessian)
            is_fine = is_forced and len(indices) < _FINE_PRUNING_WEIGHT_COUNT
            divisor = _FINE_PRUNING_DIVISOR if is_fine else _PRUNING_DIVISOR
            for _ in range(max(len(indices) // divisor, 1)):
                saliencies = weights[indices] ** 2 / (2 * inverse.diagonal().clip(1e-30))
                i = int(np.where(self._active_mask[indices], saliencies, math.inf).argmin())
                loss_budget -= saliencies[i]
                if loss_budget < 0 and not is_forced:
                    break
                weights[indices] -= weights[indices[i]] / inverse[i, i] * inverse[i]
                inverse -= np.outer(inverse[i], inverse[i] / inverse[i, i])
                self._active_mask[indices[i]] = False
            weights = self._minimize_loss(weights * self._active_mask, _REFIT_ITERATIONS)
            is_unchanged = self._active_mask[indices].all()
            if not is_forced and (is_unchanged or self._compute_loss(weights) > max_loss):
                self._active_mask = previous_mask
                return previous_weights
        return weights


def _make_slice(indices: Ints) -> slice:
    """Return consecutive `indices` as a slice, which NumPy assigns to much faster than a list."""
    return slice(indices[0], indices[-1] + 1)
