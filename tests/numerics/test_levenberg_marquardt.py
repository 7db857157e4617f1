"""The Levenberg-Marquardt loop, compared with SciPy on an exponential decay."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import least_squares

from hardwire.numerics.levenberg_marquardt import LevenbergMarquardt

MINIMIZER = LevenbergMarquardt(
    initial_damping=1e-3, max_damping=1e6, damping_increase=8, damping_decrease=8, tolerance=1e-12
)
TIMES = np.linspace(0, 4, 40)
SAMPLES = 2.5 * np.exp(-1.3 * TIMES) + np.random.default_rng(0).normal(0, 0.05, len(TIMES))
INITIAL_POINT = np.array([0.5, 4.0])


def compute_residuals(point):
    return point[0] * np.exp(-point[1] * TIMES) - SAMPLES


def compute_loss(point):
    return np.sum(compute_residuals(point) ** 2) / 2


def compute_derivatives(point):
    jacobian = np.exp(-point[1] * TIMES) * [np.ones_like(TIMES), -point[0] * TIMES]
    return jacobian @ compute_residuals(point), jacobian @ jacobian.T


@pytest.mark.parametrize("is_scale_invariant", [False, True])
def test_minimum_matches_scipy(is_scale_invariant):
    minimizer = replace(MINIMIZER, is_scale_invariant=is_scale_invariant)
    point, loss = minimizer.minimize_loss(
        INITIAL_POINT, compute_loss, compute_derivatives, np.add, 100
    )
    expected = least_squares(compute_residuals, INITIAL_POINT)
    assert point == pytest.approx(expected.x, rel=1e-4)
    assert loss == pytest.approx(expected.cost)


def test_initial_point_is_returned_if_no_step_decreases_the_loss():
    point, loss = MINIMIZER.minimize_loss(
        INITIAL_POINT, compute_loss, compute_derivatives, lambda point, _: point * np.nan, 100
    )
    assert point is INITIAL_POINT
    assert loss == compute_loss(INITIAL_POINT)


@pytest.mark.parametrize(("tolerance", "expected_count"), [(0, 3), (1e9, 1)])
def test_iteration_stops_at_the_limit_or_the_tolerance(tolerance, expected_count):
    points = []

    def record_derivatives(point):
        points.append(point)
        return compute_derivatives(point)

    minimizer = replace(MINIMIZER, tolerance=tolerance)
    minimizer.minimize_loss(INITIAL_POINT, compute_loss, record_derivatives, np.add, 3)
    assert len(points) == expected_count
