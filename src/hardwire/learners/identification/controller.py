"""A linear law together with its quantized machine, and the curvature of its cost."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hardwire._typing import Floats, Words
from hardwire.identification.operands import Operand, OperandKind
from hardwire.identification.recording import Recording
from hardwire.policies.state_feedback import FeedbackFormat, LinearLaw
from hardwire.rollout.random_policy import list_exploration_ranges
from hardwire.training.selection import Candidate

_SATURATION_MARGIN = 1e-3
"""An action within this fraction of its range from a bound is saturated."""
_SATURATED_WEIGHT = 0.05
_DAMPING = 1e-6
"""Added to the diagonal of the operands' correlation matrix."""


@dataclass(frozen=True, eq=False)
class Controller:
    number_format: FeedbackFormat
    law: LinearLaw
    candidate: Candidate

    @staticmethod
    def from_law(number_format: FeedbackFormat, law: LinearLaw) -> Controller:
        template = number_format.build_template(law.operands)
        return Controller(number_format, law, Candidate(template, law.point))

    def replace_law(self, law: LinearLaw) -> Controller:
        if law.operands != self.law.operands:
            return Controller.from_law(self.number_format, law)
        return Controller(self.number_format, law, Candidate(self.candidate.template, law.point))

    def replace_gains(self, gains: Floats) -> Controller:
        return self.replace_law(dataclasses.replace(self.law, gains=gains))

    def reduce_to_gains(self, gains: Floats) -> Controller:
        """Return a controller with `gains`, and without the operands that those do not use."""
        law = self.law
        mask = gains.any(axis=0) | law.get_kind_mask(OperandKind.CONSTANT)
        operands = tuple(itertools.compress(law.operands, mask))
        return self.replace_law(LinearLaw(operands, gains[:, mask], law.tracking_rates))

    def add_clipped_errors(self) -> Controller:
        """Return an equivalent controller that has a zero gain on each clipped error."""
        law = self.law
        measurements = self.number_format.space.error_limits
        operands = law.operands + tuple(Operand(OperandKind.CLIPPED_ERROR, i) for i in measurements)
        gains = np.pad(law.gains, ((0, 0), (0, len(measurements))))
        return self.replace_law(LinearLaw(operands, gains, law.tracking_rates))

    def build_bytecode(self, laws: Sequence[LinearLaw]) -> Words:
        """Return a program for each of `laws`, which must have this controller's operands."""
        return self.candidate.template.build_bytecode(np.array([law.point for law in laws]))

    def estimate_hessian(self, recording: Recording) -> Floats:
        """Return the Hessian of the squared change of the actions in the flattened gains.

        Actions are measured in half ranges, and the states are those of `recording`. Up to a weight
        on each action, this is the Gauss-Newton Hessian of an LQR's cost (Fazel, Ge, Kakade and
        Mesbahi, 2018). A gain has no effect on a saturated output, so such rows have little weight.
        """
        low, high = list_exploration_ranges(self.number_format.simulator).T
        distances = np.minimum(abs(recording.actions - low), abs(recording.actions - high))
        weights = (distances > _SATURATION_MARGIN * (high - low)).mean(axis=1) + _SATURATED_WEIGHT
        values = self.number_format.space.compute_values(self.law.operands, recording)
        moments = (values * weights) @ values.T / weights.sum()
        variances = np.diag(moments)
        moments += np.diag(np.where(variances > 0, _DAMPING * variances, 1.0))
        return np.asarray(np.kron(np.diag(self.number_format.action_scales**-2), moments))
