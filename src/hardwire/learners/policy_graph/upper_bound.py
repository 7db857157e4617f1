"""An upper bound on the value of any controller.

This is Hauskrecht's fast informed bound, tightened by sawtooth interpolation between the beliefs
that a greedy policy on the bound reaches. Both iterations converge from above, so the result is a
valid bound after any number of iterations.
"""

import heapq
import itertools
import math
from typing import Any

import numpy as np
from scipy import sparse

from hardwire._typing import Floats
from hardwire.learners.policy_graph.initial_graph import compute_mdp_values
from hardwire.pomdp.arrays import PomdpArrays
from hardwire.pomdp.model import MAX_ENTRIES, compute_effective_horizon

_WORK_BUDGET = 2e8
"""Approximate operation count that bounds the iterations and the number of beliefs."""
_MAX_INFORMED_ITERATIONS = 2000
_MAX_SAWTOOTH_SWEEPS = 700
_RELATIVE_TOLERANCE = 1e-7
_MAX_BELIEF_PAIRS = 60_000
"""Approximate bound on stored beliefs × their successor beliefs."""
_EXPANSION_ROUNDS = 4
_EXPLORATION_DISCOUNT = 0.95
_MAX_SUCCESSOR_ENTRIES = 200_000
"""Sawtooth interpolation is skipped if actions × states × observations exceeds this."""


def compute_upper_bound(model: PomdpArrays, horizon: int | None, is_time_augmented: bool) -> float:
    """Return an upper bound on the optimal value over `horizon` steps, or an infinite horizon.

    If `is_time_augmented`, `model` itself terminates after `horizon` steps.
    """
    action_count, state_count = model.rewards.shape
    transitions = sparse.csr_array(
        (model.transition_probabilities, model.next_states, model.transition_starts),
        (action_count * state_count, state_count),
    )
    observations = model.pair_observations[model.emission_pairs]
    emissions = sparse.csr_array(
        (model.emission_probabilities, observations, model.emission_starts)
    )
    q_values = _compute_informed_bound(model, transitions, emissions, horizon)
    is_too_large = action_count * state_count * model.observation_count > _MAX_SUCCESSOR_ENTRIES
    if (horizon and not is_time_augmented) or is_too_large:
        return float((q_values @ model.initial_belief).max())
    emission_blocks = emissions.toarray().reshape(-1, state_count, emissions.shape[1])
    bound = _SawtoothBound(model, transitions, emission_blocks[model.emission_blocks], q_values)
    max_sweeps = horizon or min(
        compute_effective_horizon(model.discount, 1e-3), _MAX_SAWTOOTH_SWEEPS
    )
    return bound.tighten_bound(max_sweeps)


def _compute_informed_bound(
    model: PomdpArrays, transitions: Any, emissions: Any, horizon: int | None
) -> Floats:
    """Return the Q-values, with shape (actions, states), of the fast informed bound.

    They are the values of a controller that observes the state with a delay of one step.
    """
    action_count, state_count = model.rewards.shape
    discount = model.discount
    outcomes, outcome_rows = _build_outcome_matrix(model, transitions, emissions)
    if horizon:
        q_values = np.zeros((action_count, state_count))
        iteration_count = horizon
    else:
        q_values = compute_mdp_values(model).T
        iteration_work = outcomes.nnz * (action_count + 10)
        iteration_count = int(np.clip(_WORK_BUDGET / iteration_work, 2, _MAX_INFORMED_ITERATIONS))
    for _ in range(iteration_count):
        outcome_values = np.ascontiguousarray((outcomes @ q_values.T).T).max(0)
        future_values = np.bincount(outcome_rows, outcome_values, q_values.size)
        previous_q_values = q_values
        q_values = model.rewards + discount * future_values.reshape(q_values.shape)
        if not horizon:
            tolerance = _RELATIVE_TOLERANCE * (1 - discount) * np.abs(q_values).max()
            if np.ptp(q_values - previous_q_values) <= tolerance:
                break
    if horizon:
        return q_values
    # This is MacQueen's upper bound on the fixed point of the iteration.
    return np.asarray(q_values + discount / (1 - discount) * (q_values - previous_q_values).max())


def _build_outcome_matrix(model: PomdpArrays, transitions: Any, emissions: Any) -> tuple[Any, Any]:
    """Return the joint probabilities of outcomes and next states, and each outcome's row.

    An outcome is a row of `transitions` with an observation. If that gives too many entries, the
    next state takes the role of the observation, which yields the looser MDP bound.
    """
    state_count = model.rewards.shape[1]
    entries = transitions.tocoo()
    emission_rows = model.emission_blocks[entries.row // state_count] * state_count + entries.col
    if np.diff(emissions.indptr)[emission_rows].sum() > MAX_ENTRIES:
        coordinates = np.arange(transitions.nnz), entries.col
        matrix = sparse.coo_array((entries.data, coordinates), (transitions.nnz, state_count))
        return matrix.tocsr(), entries.row
    joint = emissions[emission_rows].tocoo()
    keys = entries.row[joint.row].astype(np.int64) * model.observation_count + joint.col
    outcome_keys, outcome_indices = np.unique(keys, return_inverse=True)
    probabilities = entries.data[joint.row] * joint.data
    coordinates = outcome_indices, entries.col[joint.row]
    matrix = sparse.coo_array((probabilities, coordinates), (len(outcome_keys), state_count))
    return matrix.tocsr(), outcome_keys // model.observation_count


class _SawtoothBound:
    """Upper bounds at stored beliefs and at the corners of the simplex, with interpolation.

    `emissions` has shape (actions, states, observations). `q_values` is the informed bound.
    """

    def __init__(
        self, model: PomdpArrays, transitions: Any, emissions: Floats, q_values: Floats
    ) -> None:
        self._model = model
        self._transitions = transitions
        self._emissions = emissions
        self._q_values = q_values
        self._corner_values = q_values.max(0)
        state_count = len(model.initial_belief)
        self._beliefs = np.empty((0, state_count))
        self._values = np.empty(0)
        successors, _ = self._compute_successors(np.full(state_count, 1 / state_count))
        max_pairs = min(_MAX_BELIEF_PAIRS, _WORK_BUDGET / 10 / state_count)
        self._max_beliefs = int(math.sqrt(max_pairs / max(len(successors), 1)))

    def tighten_bound(self, max_sweeps: int) -> float:
        """Alternate belief expansion and value iteration. Return the initial belief's bound."""
        model = self._model
        action_count, state_count = model.rewards.shape
        corners = [*np.eye(state_count)] if 2 * state_count <= self._max_beliefs else []
        for _ in range(_EXPANSION_ROUNDS):
            beliefs = np.array(
                [*corners, *self._beliefs[len(corners) :], *self._find_new_beliefs()]
            )
            self._values = self._interpolate_values(beliefs, self._compute_ratios(beliefs))
            self._beliefs = beliefs
            successor_groups, action_groups = zip(
                *map(self._compute_successors, beliefs), strict=True
            )
            successors = np.concatenate(successor_groups)
            # Each successor belongs to one cell of the (beliefs, actions) table of rewards.
            cells = np.concatenate(
                [actions + i * action_count for i, actions in enumerate(action_groups)]
            )
            rewards = beliefs @ model.rewards.T
            ratios = self._compute_ratios(successors)
            for _ in range(max_sweeps):
                successor_values = self._interpolate_values(successors, ratios)
                future_values = np.bincount(cells, successor_values, rewards.size)
                q_values = rewards + model.discount * future_values.reshape(rewards.shape)
                previous_values = self._values
                self._values = np.minimum(previous_values, q_values.max(1))
                self._corner_values[: len(corners)] = self._values[: len(corners)]
                tolerance = _RELATIVE_TOLERANCE * np.abs(previous_values).max()
                if (previous_values - self._values).max() <= tolerance:
                    break
        initial_belief = model.initial_belief[None]
        ratios = self._compute_ratios(initial_belief)
        return float(self._interpolate_values(initial_belief, ratios)[0])

    def _compute_successors(self, belief: Floats) -> tuple[Floats, Any]:
        """Return each successor of `belief`, scaled by its probability, and its action."""
        transitions = self._transitions
        action_count, state_count = self._q_values.shape
        entry_weights = np.repeat(np.tile(belief, action_count), np.diff(transitions.indptr))
        action_offsets = np.repeat(
            np.arange(action_count) * state_count, np.diff(transitions.indptr[::state_count])
        )
        predictions = np.bincount(
            action_offsets + transitions.indices,
            entry_weights * transitions.data,
            action_count * state_count,
        ).reshape(action_count, state_count)
        joint = (predictions[..., None] * self._emissions).transpose(0, 2, 1)
        possible_mask = joint.any(2)
        return joint[possible_mask], np.nonzero(possible_mask)[0]

    def _compute_ratios(self, beliefs: Floats) -> Floats:
        """Return the largest multiple of each stored belief that each of `beliefs` dominates."""
        ratios = np.empty((len(beliefs), len(self._beliefs)))
        for i, stored_belief in enumerate(self._beliefs):
            support = stored_belief > 0
            ratios[:, i] = (beliefs[:, support] / stored_belief[support]).min(1)
        return ratios

    def _interpolate_values(self, beliefs: Floats, ratios: Floats) -> Floats:
        """Return the minimum of the informed bound and the sawtooth bound at `beliefs`."""
        stored_corrections = self._values - self._beliefs @ self._corner_values
        corrections = (ratios * stored_corrections).min(1, initial=0)
        informed_values = (beliefs @ self._q_values.T).max(1)
        return np.asarray(np.minimum(informed_values, beliefs @ self._corner_values + corrections))

    def _find_new_beliefs(self) -> list[Floats]:
        """Return new beliefs that a greedy policy on the bound reaches, most probable first."""
        model = self._model
        stored_keys = {belief.round(9).tobytes() for belief in self._beliefs}
        visited_keys = set()
        tie_breaker = itertools.count(1)
        new_beliefs: list[Floats] = []
        frontier = [(-1.0, 0, model.initial_belief)]
        while frontier and len(new_beliefs) <= self._max_beliefs // _EXPANSION_ROUNDS:
            priority, _, belief = heapq.heappop(frontier)
            key = belief.round(9).tobytes()
            if key in visited_keys:
                continue
            visited_keys.add(key)
            if key not in stored_keys:
                new_beliefs.append(belief)
            successors, actions = self._compute_successors(belief)
            values = self._interpolate_values(successors, self._compute_ratios(successors))
            future_values = np.bincount(actions, values, len(model.rewards))
            greedy_action = (model.rewards @ belief + model.discount * future_values).argmax()
            for successor in successors[actions == greedy_action]:
                probability = successor.sum()
                successor_priority = priority * _EXPLORATION_DISCOUNT * probability
                entry = (successor_priority, next(tie_breaker), successor / probability)
                heapq.heappush(frontier, entry)
        return new_beliefs
