"""Exact values and discounted occupancies of a policy graph (a finite-state controller).

A decision is an action and a next node, encoded as `action * node_count + next_node`. A graph is
the table `decisions[observation, node]`, each cell of which is an edge. `values[state, decision]`
is the expected discounted return of making that decision in that state.
"""

from typing import Any

import numpy as np

from hardwire._jit import add_scaled, kernel, pointer, subroutine
from hardwire._typing import Floats, Ints
from hardwire.pomdp.arrays import PomdpArrays

_MAX_STALLS = 16
_ITERATIONS_PER_RESTART = 60
_REQUIRED_RESIDUAL_RATIO = 0.9
"""BiCGSTAB has stalled if a restart does not reduce the residual to this fraction."""
_INITIAL_FALLBACK_SWEEPS = 20


def evaluate_policy(
    model: PomdpArrays, decisions: Ints, initial_values: Floats | None, tolerance: float
) -> tuple[Floats, int]:
    """Return the values, with a Bellman residual within `tolerance`, and the sweep count."""
    rewards = np.repeat(model.rewards.T, decisions.shape[1], axis=1)
    values = np.zeros(rewards.shape) if initial_values is None else initial_values.copy()
    workspace = _allocate_workspace(model, decisions)
    sweep_count = _solve_fixed_point(model, decisions, False, rewards, values, tolerance, workspace)
    return values, sweep_count


def evaluate_finite_horizon(model: PomdpArrays, decisions: Ints, horizon: int) -> Floats:
    """Return the values over `horizon` steps, by backward induction."""
    rewards = np.repeat(model.rewards.T, decisions.shape[1], axis=1)
    workspace = _allocate_workspace(model, decisions)
    values = np.zeros(rewards.shape)
    future_values = np.empty(rewards.shape)
    for _ in range(horizon):
        _apply_sweep(model, decisions, False, values.ravel(), future_values.ravel(), workspace)
        np.add(rewards, future_values, out=values)
    return values


def compute_occupancy(
    model: PomdpArrays, decisions: Ints, initial_decision: int, tolerance: float
) -> tuple[Floats, int]:
    """Return the discounted occupancy, with shape (pairs, nodes), and the sweep count."""
    initial = np.zeros((len(model.initial_belief), len(model.rewards) * decisions.shape[1]))
    initial[:, initial_decision] = model.initial_belief
    occupancy = initial.copy()
    workspace = _allocate_workspace(model, decisions)
    sweep_count = _solve_fixed_point(
        model, decisions, True, initial, occupancy, tolerance, workspace
    )
    # One more sweep leaves the occupancy by pair in the workspace. Its output is not needed.
    _apply_sweep(model, decisions, True, occupancy.ravel(), initial.ravel(), workspace)
    return workspace[0].clip(min=0), sweep_count


def _allocate_workspace(model: PomdpArrays, decisions: Ints) -> tuple[Floats, Floats]:
    """Return buffers of shapes (pairs, nodes) and (emission rows, nodes)."""
    node_count = decisions.shape[1]
    return (
        np.empty((len(model.pair_states), node_count)),
        np.empty((len(model.emission_starts) - 1, node_count)),
    )


@kernel
def _apply_sweep(
    model: PomdpArrays,
    decisions: Ints,
    is_forward: bool,
    vector: Floats,
    result: Floats,
    workspace: Any,
) -> None:
    """Write the product of the discounted transition operator and `vector` to `result`.

    This propagates values one step backward or, if `is_forward`, occupancies one step forward.
    """
    action_count, state_count = model.rewards.shape
    node_count = decisions.shape[1]
    decision_count = action_count * node_count
    emission_row_count = len(workspace[1])
    source = pointer(vector)
    destination = pointer(result)
    by_pair = pointer(workspace[0])
    by_row = pointer(workspace[1])
    edges = pointer(decisions)
    result.fill(0)
    workspace[1].fill(0)
    if is_forward:
        workspace[0].fill(0)
    else:
        for pair in range(len(model.pair_states)):
            state_offset = model.pair_states[pair] * decision_count
            edge_offset = model.pair_observations[pair] * node_count
            for node in range(node_count):
                by_pair[pair * node_count + node] = source[state_offset + edges[edge_offset + node]]
        for row in range(emission_row_count):
            for i in range(model.emission_starts[row], model.emission_starts[row + 1]):
                weight = model.emission_probabilities[i]
                pair_offset = model.emission_pairs[i] * node_count
                add_scaled(by_row, row * node_count, weight, by_pair, pair_offset, node_count)
    for action in range(action_count):
        for state in range(state_count):
            row = action * state_count + state
            offset = state * decision_count + action * node_count
            for i in range(model.transition_starts[row], model.transition_starts[row + 1]):
                weight = model.discount * model.transition_probabilities[i]
                emission_row = model.emission_blocks[action] * state_count + model.next_states[i]
                row_offset = emission_row * node_count
                if is_forward:
                    add_scaled(by_row, row_offset, weight, source, offset, node_count)
                else:
                    add_scaled(destination, offset, weight, by_row, row_offset, node_count)
    if is_forward:
        for row in range(emission_row_count):
            for i in range(model.emission_starts[row], model.emission_starts[row + 1]):
                weight = model.emission_probabilities[i]
                pair_offset = model.emission_pairs[i] * node_count
                add_scaled(by_pair, pair_offset, weight, by_row, row * node_count, node_count)
        for pair in range(len(model.pair_states)):
            state_offset = model.pair_states[pair] * decision_count
            edge_offset = model.pair_observations[pair] * node_count
            for node in range(node_count):
                decision = edges[edge_offset + node]
                destination[state_offset + decision] += by_pair[pair * node_count + node]


@subroutine
def _compute_dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@kernel
def _solve_fixed_point(
    model: PomdpArrays,
    decisions: Ints,
    is_forward: bool,
    constant: Floats,
    solution: Floats,
    tolerance: float,
    workspace: Any,
) -> int:
    """Solve x = `constant` + sweep(x) in place, starting at `solution`. Return the sweep count.

    The method is restarted BiCGSTAB (van der Vorst, 1992), with its usual symbols. After a stall,
    it continues from the best iterate with fixed-point sweeps, whose number doubles at each stall.
    """
    b = constant.reshape(-1)
    best_x = solution.reshape(-1)
    size = len(b)
    vectors = np.empty((6, size))
    x = vectors[0]
    r = vectors[1]
    shadow_residual = vectors[2]
    p = vectors[3]
    v = vectors[4]
    t = vectors[5]
    sweep_count = 0
    stall_count = 0
    required_norm = np.inf
    for i in range(size):
        x[i] = best_x[i]
    while stall_count < _MAX_STALLS:
        _apply_sweep(model, decisions, is_forward, x, r, workspace)
        sweep_count += 1
        residual_norm = 0.0
        for i in range(size):
            p[i] = r[i] = b[i] + r[i] - x[i]
            shadow_residual[i] = r[i] * (1 + 0.3 * (i % 7))
            residual_norm = np.inf if np.isnan(r[i]) else max(residual_norm, abs(r[i]))
        if not residual_norm < required_norm:
            fallback_sweeps = _INITIAL_FALLBACK_SWEEPS << stall_count
            for _ in range(fallback_sweeps):
                _apply_sweep(model, decisions, is_forward, best_x, t, workspace)
                for i in range(size):
                    x[i] = best_x[i] = b[i] + t[i]
            sweep_count += fallback_sweeps
            stall_count += 1
            required_norm = np.inf
            continue
        for i in range(size):
            best_x[i] = x[i]
        if residual_norm <= tolerance:
            break
        required_norm = _REQUIRED_RESIDUAL_RATIO * residual_norm
        rho = _compute_dot(shadow_residual, r)
        for _ in range(_ITERATIONS_PER_RESTART):
            _apply_sweep(model, decisions, is_forward, p, v, workspace)
            for i in range(size):
                v[i] = p[i] - v[i]
            alpha = rho / _compute_dot(shadow_residual, v)
            for i in range(size):
                r[i] -= alpha * v[i]
            _apply_sweep(model, decisions, is_forward, r, t, workspace)
            for i in range(size):
                t[i] = r[i] - t[i]
            omega = _compute_dot(t, r) / max(_compute_dot(t, t), 1e-300)
            unconverged_count = 0
            for i in range(size):
                x[i] += alpha * p[i] + omega * r[i]
                r[i] -= omega * t[i]
                unconverged_count += abs(r[i]) > tolerance
            sweep_count += 2
            previous_rho = rho
            rho = _compute_dot(shadow_residual, r)
            if not unconverged_count or rho == 0 or omega == 0:
                break
            beta = rho / previous_rho * alpha / omega
            for i in range(size):
                p[i] = r[i] + beta * (p[i] - omega * v[i])
    return sweep_count
