"""An initial policy graph, extracted from the alpha vectors of point-based value iteration."""

import numpy as np

from hardwire._typing import Floats, Ints
from hardwire.learners.policy_graph import pbvi
from hardwire.numerics.value_iteration import TabularModel, compute_action_values
from hardwire.pomdp.arrays import PomdpArrays
from hardwire.pomdp.model import compute_effective_horizon
from hardwire.pomdp.policy_evaluation import evaluate_policy

_MAX_VECTORS = 512
_MAX_VECTOR_CELLS = 4_000_000
_RELATIVE_MIN_IMPROVEMENT = 1e-5
_TRIAL_TAIL_FRACTION = 0.05
_MIN_TRIAL_DEPTH = 10
_MAX_TRIAL_DEPTH = 100


def compute_mdp_values(model: PomdpArrays) -> Floats:
    """Return the optimal Q-values, with shape (states, actions), of the fully observable MDP."""
    action_count, state_count = model.rewards.shape
    # TabularModel orders its rows by state first, and `model` by action first.
    rows = np.arange(action_count * state_count).reshape(action_count, state_count).T.ravel()
    row_sizes = np.diff(model.transition_starts)[rows]
    row_starts = np.concatenate([[0], row_sizes.cumsum()])
    entry_offsets = np.repeat(model.transition_starts[rows] - row_starts[:-1], row_sizes)
    entries = np.arange(row_starts[-1]) + entry_offsets
    mdp = TabularModel(
        row_starts,
        model.next_states[entries],
        model.transition_probabilities[entries],
        model.rewards.T.copy(),
    )
    tolerance = 1e-6 * np.abs(model.rewards).max()
    return compute_action_values(mdp, model.discount, np.zeros(state_count), tolerance)


class PointBasedSolver:
    """A set of alpha vectors, initialized with the blind policies, which repeat one action.

    `value_scale` is the typical magnitude of a value.
    """

    def __init__(self, model: PomdpArrays, value_scale: float, rng: np.random.Generator) -> None:
        self._model = model
        self._rng = rng
        self._min_improvement = _RELATIVE_MIN_IMPROVEMENT * value_scale
        action_count, state_count = model.rewards.shape
        capacity = max(min(_MAX_VECTORS, _MAX_VECTOR_CELLS // state_count), 2 * action_count)
        self._vectors = np.zeros((state_count, capacity))
        self._vector_count = action_count
        self._vector_actions = np.arange(capacity) % action_count
        self._last_used = np.ones(capacity, np.int64)
        for action in range(action_count):
            blind_decisions = np.full((model.observation_count, 1), action)
            values, _ = evaluate_policy(model, blind_decisions, None, self._min_improvement)
            self._vectors[:, action] = values[:, action]
        self._mdp_values = compute_mdp_values(model)
        if model.discount == 1:
            depth = state_count
        else:
            depth = compute_effective_horizon(model.discount, _TRIAL_TAIL_FRACTION)
        self._trial_depth = int(np.clip(depth, _MIN_TRIAL_DEPTH, _MAX_TRIAL_DEPTH))

    def improve_vectors(self, work_budget: float) -> float:
        """Run backups for about `work_budget` operations, and return the initial belief's value."""
        self._vector_count, _ = pbvi.improve_vectors(
            self._model,
            self._vectors,
            self._vector_actions,
            self._last_used,
            self._vector_count,
            self._mdp_values,
            self._trial_depth,
            self._min_improvement,
            float(work_budget),
            int(self._rng.integers(2**31)),
        )
        return float((self._model.initial_belief @ self._vectors[:, : self._vector_count]).max())

    def extract_graph(self, max_nodes: int, trial_count: int) -> Ints:
        """Return the decision table of a graph with a node for each of the most used vectors.

        A node's edges come from a backup at the mean belief at which its vector is used.
        """
        model = self._model
        belief_sums = pbvi.accumulate_beliefs(
            model,
            self._vectors,
            self._vector_actions,
            self._vector_count,
            self._trial_depth,
            trial_count,
            int(self._rng.integers(2**31)),
        )
        occupancies = belief_sums.sum(axis=1)
        node_count = min(max_nodes, int(np.count_nonzero(occupancies)))
        vector_indices = np.argsort(-occupancies, kind="stable")[:node_count]
        vectors = np.ascontiguousarray(self._vectors[:, vector_indices])
        actions = self._vector_actions[vector_indices]
        successors = np.tile(np.arange(node_count)[:, None], model.observation_count)
        for node, i in enumerate(vector_indices):
            belief = belief_sums[i] / occupancies[i]
            pbvi.evaluate_action(
                model, belief, actions[node], vectors, node_count, successors[node]
            )
        return np.ascontiguousarray((actions[successors] * node_count + successors).T)
