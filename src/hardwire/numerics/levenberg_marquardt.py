"""Damped Gauss-Newton minimization (Levenberg, 1944; Marquardt, 1963)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hardwire._typing import Floats

_MIN_CURVATURE = 1e-9
"""Added to the Hessian's diagonal, so that a parameter with no effect is still damped."""


@dataclass(frozen=True, kw_only=True)
class LevenbergMarquardt:
    """A minimizer, defined by its damping schedule and its convergence test."""

    initial_damping: float
    min_damping: float = 0.0
    max_damping: float
    """Iteration stops if no step with a lower damping decreases the loss."""
    damping_increase: float
    """The damping is multiplied by this after a rejected step."""
    damping_decrease: float
    """The damping is divided by this after an accepted step."""
    tolerance: float
    """Iteration stops when the relative decrease of the loss is below this."""
    is_scale_invariant: bool = False
    """Whether each parameter's damping is proportional to its curvature (Marquardt's scaling)."""

    def minimize_loss[Point](
        self,
        point: Point,
        compute_loss: Callable[[Point], float],
        compute_derivatives: Callable[[Point], tuple[Floats, Floats]],
        apply_step: Callable[[Point, Floats], Point],
        max_iterations: int,
    ) -> tuple[Point, float]:
        """Return the best point within `max_iterations` steps from `point`, and its loss.

        `compute_derivatives` returns the gradient and the Gauss-Newton Hessian, and is called once
        per iteration. `apply_step` returns a new point, which it may project onto constraints.
        """
        loss = compute_loss(point)
        damping = self.initial_damping
        for _ in range(max_iterations):
            gradient, hessian = compute_derivatives(point)
            if self.is_scale_invariant:
                scaling = np.diag(hessian.diagonal() + _MIN_CURVATURE)
            else:
                scaling = np.eye(len(gradient))
            while damping < self.max_damping:
                step = np.linalg.solve(hessian + damping * scaling, -gradient)
                trial_point = apply_step(point, step)
                trial_loss = compute_loss(trial_point)
                if trial_loss < loss:
                    break
                damping *= self.damping_increase
            else:
                break
            improvement = loss - trial_loss
            point = trial_point
            loss = trial_loss
            damping = max(damping / self.damping_decrease, self.min_damping)
            if improvement < self.tolerance * loss:
                break
        return point, loss
