"""The state-space form of a linear python-control system, with or without Slycot."""

from typing import Any

import numpy as np
lazy import control
lazy from scipy.linalg import matrix_balance

from hardwire._typing import Floats

_RANK_TOLERANCES = (1e-6, 1e-8, 1e-10, 1e-12)
"""A Krylov vector is dependent if less than this fraction of it is orthogonal to the others. The
first tolerance that preserves the transfer matrix is used."""
_RESPONSE_TOLERANCE = 1e-6
_MIN_POLE_RATIO = 1e-6
"""A pole that is slower than this fraction of the fastest one counts as an integrator."""


def convert_to_state_space(system: Any) -> Any:
    """Return a state-space realization of the linear `system`.

    Without Slycot, a transfer matrix is realized element by element and then reduced. A pole that
    several elements have in common would otherwise have an uncontrollable or unobservable
    duplicate, which no controller could stabilize if it is unstable.
    """
    try:
        return control.ss(system)
    except control.ControlMIMONotImplemented:
        realization = _realize_elements(system)
    for tolerance in _RANK_TOLERANCES:
        reduced = _reduce_to_minimal(realization, tolerance)
        if reduced.nstates < realization.nstates and _has_same_response(reduced, realization):
            realization = reduced
            break
    realization.update_names(inputs=system.input_labels, outputs=system.output_labels)
    return realization


def _realize_elements(system: Any) -> Any:
    """Realize each element of the transfer matrix separately, with states in row-major order."""
    elements = []
    for row, column in np.ndindex(system.noutputs, system.ninputs):
        element = system[row, column]
        # SciPy would drop the leading coefficients of a numerator that is very small.
        gain = element.num[0][0][0] / element.den[0][0][0] or 1.0
        elements.append(gain * control.ss(element * (1 / gain)))
    parallel = control.append(*elements)
    fan_out = np.tile(np.eye(system.ninputs), (system.noutputs, 1))
    row_sums = np.eye(system.noutputs).repeat(system.ninputs, axis=1)
    return control.ss(
        parallel.A,
        parallel.B @ fan_out,
        row_sums @ parallel.C,
        row_sums @ parallel.D @ fan_out,
        system.dt,
    )


def _reduce_to_minimal(system: Any, tolerance: float) -> Any:
    """Return the controllable and observable part of the Kalman decomposition of `system`."""
    a, (scales, _) = matrix_balance(system.A, permute=False, separate=True)
    b = system.B / scales[:, None]
    c = system.C * scales
    basis = _compute_krylov_basis(a, b, tolerance)
    basis = basis @ _compute_krylov_basis((basis.T @ a @ basis).T, (c @ basis).T, tolerance)
    return control.ss(basis.T @ a @ basis, basis.T @ b, c @ basis, system.D, system.dt)


def _compute_krylov_basis(a: Floats, b: Floats, tolerance: float) -> Floats:
    """Return an orthonormal basis for B, AB, A²B and so on, by block Arnoldi with deflation."""
    basis = np.empty((len(a), 0))
    pending = list(b.T)
    while pending:
        vector = pending.pop(0)
        residual = vector
        for _ in range(2):  # Gram-Schmidt with reorthogonalization
            residual = residual - basis @ (basis.T @ residual)
        norm = np.linalg.norm(residual)
        if norm > tolerance * np.linalg.norm(vector):
            basis = np.column_stack([basis, residual / norm])
            pending.append(a @ basis[:, -1])
    return basis


def _has_same_response(system: Any, reference: Any) -> bool:
    """Compare the transfer matrices at one complex frequency of the magnitude of each pole."""
    integrator_pole = 1.0 if reference.isdtime(strict=True) else 0.0
    radii = np.abs(reference.poles() - integrator_pole)
    radii = radii[radii > _MIN_POLE_RATIO * radii.max()] if radii.any() else np.ones(1)
    points = integrator_pole + radii * np.exp(1j)
    expected = reference(points, squeeze=False)
    magnitudes = np.abs(expected)
    # The largest element in a row or column gives the scale, since an element may be zero.
    scales = np.minimum(
        magnitudes.max(axis=0, keepdims=True), magnitudes.max(axis=1, keepdims=True)
    )
    errors = np.abs(system(points, squeeze=False) - expected)
    return bool(np.all(errors <= _RESPONSE_TOLERANCE * scales))
