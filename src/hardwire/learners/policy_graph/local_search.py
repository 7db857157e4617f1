"""Local search on a policy graph: policy iteration on its edges, node removal and node addition.

A change is proposed by its first-order effect, which is an edge's occupancy times the value of
another decision on that edge. The changed graph is then evaluated exactly. See
`hardwire.pomdp.policy_evaluation` for the encoding of decisions, edges and values.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hardwire._typing import Floats, Ints
from hardwire.learners.policy_graph.pbvi import evaluate_action
from hardwire.pomdp.arrays import PomdpArrays
from hardwire.pomdp.policy_evaluation import compute_occupancy, evaluate_policy

_RELATIVE_EPSILON = 1e-5
_OCCUPANCY_TOLERANCE = 1e-5
_OCCUPANCY_SMOOTHING = 1e-10
_MIN_BACKUP_OCCUPANCY = 1e-6

# Estimates of fixed overhead, in units of work.
_SOLVE_OVERHEAD = 300_000
_OBSERVATION_OVERHEAD = 60_000
_BACKUP_OVERHEAD = 30_000


class GraphEvaluator:
    """Evaluates policy graphs on `model`, whose values have a magnitude of about `value_scale`.

    `record_work` receives the estimated operation count of each step, and may raise to stop.
    """

    def __init__(
        self, model: PomdpArrays, value_scale: float, record_work: Callable[[float], None]
    ) -> None:
        self.model = model
        self.record_work = record_work
        self.epsilon = _RELATIVE_EPSILON * value_scale
        """The smallest difference in value that counts as an improvement."""
        self._tolerance = self.epsilon * max(1 - model.discount, 1e-3)
        self.sweep_work = (
            len(model.next_states)
            + len(model.emission_pairs)
            + 2 * len(model.pair_states)
            + 8 * model.rewards.size
        )
        """The work of one sweep, per node."""
        sorted_pairs = np.argsort(model.pair_observations, kind="stable")
        pair_counts = np.bincount(model.pair_observations, minlength=model.observation_count)
        self.pairs_by_observation = np.split(sorted_pairs, pair_counts.cumsum()[:-1])

    def evaluate_graph(
        self, decisions: Ints, initial_values: Floats | None = None
    ) -> EvaluatedGraph:
        """Return the graph `decisions` with its values and its best initial decision."""
        decisions = np.ascontiguousarray(decisions)
        values, sweep_count = evaluate_policy(
            self.model, decisions, initial_values, self._tolerance
        )
        self.record_sweeps(sweep_count, decisions.shape[1])
        start_values = self.model.initial_belief @ values
        return EvaluatedGraph(
            self, decisions, values, int(start_values.argmax()), float(start_values.max())
        )

    def record_sweeps(self, sweep_count: int, node_count: int) -> None:
        self.record_work(sweep_count * self.sweep_work * (node_count + 4) + _SOLVE_OVERHEAD)


class _NodeProposal(NamedTuple):
    """A new node with the edges `decisions`. The existing `edge` is to lead to it by `action`."""

    gain: float
    edge: tuple[int, int]
    action: int
    decisions: Ints


@dataclass(frozen=True, eq=False)
class EvaluatedGraph:
    """A policy graph with its values. Its length is its node count."""

    evaluator: GraphEvaluator
    decisions: Ints
    values: Floats
    initial_decision: int
    value: float
    """The expected return from the initial belief."""

    def __len__(self) -> int:
        return int(self.decisions.shape[1])

    @functools.cached_property
    def occupancy(self) -> Floats:
        """The discounted occupancy, with shape (pairs, nodes)."""
        occupancy, sweep_count = compute_occupancy(
            self.evaluator.model, self.decisions, self.initial_decision, _OCCUPANCY_TOLERANCE
        )
        self.evaluator.record_sweeps(sweep_count, len(self))
        return occupancy

    @functools.cached_property
    def decision_values(self) -> Floats:
        """Each decision's occupancy-weighted value, with shape (observations, nodes, decisions).

        The occupancy is smoothed, so that an unused edge also has a best decision.
        """
        evaluator = self.evaluator
        pair_states = evaluator.model.pair_states
        weights = self.occupancy + _OCCUPANCY_SMOOTHING
        overhead = _OBSERVATION_OVERHEAD * len(self.decisions)
        evaluator.record_work(weights.size * self.values.shape[1] / 2 + overhead)
        return np.array(
            [
                weights[pairs].T @ self.values[pair_states[pairs]]
                for pairs in evaluator.pairs_by_observation
            ]
        )

    @functools.cached_property
    def edge_values(self) -> Floats:
        """The `decision_values` of the current decisions, with shape (observations, nodes)."""
        return np.take_along_axis(self.decision_values, self.decisions[..., None], 2)[..., 0]

    def improve_edges(self, max_iterations: int) -> EvaluatedGraph:
        """Return the graph after up to `max_iterations` steps of policy iteration."""
        graph = self
        for _ in range(max_iterations):
            improved_graph = graph._find_improvement()
            if improved_graph is None:
                break
            graph = improved_graph
        return graph

    def remove_nodes(
        self, max_count: int, rng: np.random.Generator, noise: float
    ) -> EvaluatedGraph:
        """Return a graph with up to `max_count` fewer nodes, each of which is merged or bypassed.

        The cheapest removals are chosen, after log-normal `noise` is applied to their costs.
        """
        node_count = len(self)
        action_count = len(self.evaluator.model.rewards)
        decision_values = self.decision_values
        removed_mask, merge_targets = self._select_removals(max_count, rng, noise)

        # A decision is invalid if its next node is removed and is not merged into a remaining one.
        invalid_mask = np.tile(removed_mask[merge_targets], action_count)
        decisions = self.decisions.copy()
        for node in np.flatnonzero(removed_mask & (merge_targets != np.arange(node_count))):
            target = merge_targets[node]
            pooled_values = decision_values[:, node] + decision_values[:, target]
            decisions[:, target] = np.where(invalid_mask, -np.inf, pooled_values).argmax(1)
        dangling_mask = invalid_mask[decisions]
        alternatives = np.where(invalid_mask, -np.inf, decision_values[dangling_mask])
        decisions[dangling_mask] = alternatives.argmax(1)

        kept_mask = ~removed_mask
        new_indices = np.cumsum(kept_mask) - 1
        actions, next_nodes = np.divmod(decisions, node_count)
        decisions = actions * kept_mask.sum() + new_indices[merge_targets[next_nodes]]
        initial_values = self.values[:, np.tile(kept_mask, action_count)]
        return self.evaluator.evaluate_graph(decisions[:, kept_mask], initial_values)

    def add_nodes(self, max_count: int, rng: np.random.Generator) -> EvaluatedGraph:
        """Return a graph with up to `max_count` more nodes, from backups at the edges' beliefs."""
        node_count = len(self)
        proposals = sorted(self._propose_nodes(max_count, rng), key=lambda proposal: proposal.gain)
        best_by_edge = {proposal.edge: proposal for proposal in proposals}
        selected = sorted(best_by_edge.values(), key=lambda proposal: -proposal.gain)[:max_count]
        if not selected:
            return self
        new_node_count = node_count + len(selected)
        decisions = np.column_stack(
            [self.decisions, *(proposal.decisions for proposal in selected)]
        )
        decisions = decisions // node_count * new_node_count + decisions % node_count
        for new_node, proposal in enumerate(selected, node_count):
            decisions[proposal.edge] = proposal.action * new_node_count + new_node
        # A new node's initial values are those of the node that its edge led to before.
        replaced_nodes = [self.decisions[proposal.edge] % node_count for proposal in selected]
        source_nodes = np.append(np.arange(node_count), replaced_nodes)
        state_count = len(self.values)
        initial_values = self.values.reshape(state_count, -1, node_count)[:, :, source_nodes]
        return self.evaluator.evaluate_graph(decisions, initial_values.reshape(state_count, -1))

    def _find_improvement(self) -> EvaluatedGraph | None:
        """Return a better graph from one step of policy iteration, or None.

        Edges interact, so if changing all of them does not help, subsets of them are tried.
        """
        epsilon = self.evaluator.epsilon
        greedy_decisions = self.decision_values.argmax(2).ravel()
        gains = (self.decision_values.max(2) - self.edge_values).ravel()
        if gains.sum() < epsilon:
            return None
        min_gain = 1e-3 * epsilon
        ranked_edges = np.argsort(-gains)[: np.count_nonzero(gains > min_gain)]
        marginal_edges = np.flatnonzero((gains > 0) & (gains <= min_gain))
        for edges in (
            np.append(ranked_edges, marginal_edges),
            ranked_edges[1::2],
            ranked_edges[: len(ranked_edges) // 8 + 1],
            ranked_edges[1:2],
        ):
            if not len(edges):
                continue
            decisions = self.decisions.copy()
            decisions.flat[edges] = greedy_decisions[edges]
            candidate = self.evaluator.evaluate_graph(decisions, self.values)
            if candidate.value > self.value + epsilon / 10:
                return candidate
        return None

    def _select_removals(
        self, max_count: int, rng: np.random.Generator, noise: float
    ) -> tuple[np.ndarray, Ints]:
        """Return the mask of the nodes to remove, and the node that each node is merged into.

        A node that remains or is bypassed is its own merge target.
        """
        evaluator = self.evaluator
        node_count = len(self)
        observation_count = len(self.decisions)
        next_nodes = self.decisions % node_count
        edge_values = self.edge_values

        # losses[o, i, j] is the value that node i loses at observation o with node j's decision.
        observations = np.arange(observation_count)[:, None, None]
        nodes = np.arange(node_count)[:, None]
        swapped_values = self.decision_values[observations, nodes, self.decisions[:, None]]
        losses = edge_values[..., None] - swapped_values
        costs = np.minimum(losses, losses.transpose(0, 2, 1)).sum(0)

        # The diagonal has the cost of bypassing a node: each edge into it takes its next best node.
        by_action = self.decision_values.reshape(observation_count, node_count, -1, node_count)
        alternative_values = by_action.max(2)
        np.put_along_axis(alternative_values, next_nodes[..., None], -np.inf, 2)
        edge_losses = (edge_values - alternative_values.max(2)).ravel()
        bypass_costs = np.bincount(next_nodes.ravel(), edge_losses, node_count)
        initial_node = self.initial_decision % node_count
        start_values = (evaluator.model.initial_belief @ self.values).reshape(-1, node_count).max(0)
        bypass_costs[initial_node] += self.value - np.delete(start_values, initial_node).max()
        costs[np.diag_indices(node_count)] = bypass_costs
        noise_factors = np.exp(noise * rng.normal(size=costs.shape))
        costs = (costs.clip(min=0) + evaluator.epsilon) * noise_factors
        evaluator.record_work(10 * self.decision_values.size)

        merge_targets = np.arange(node_count)
        available_mask = np.ones(node_count, bool)
        removed_mask = np.zeros(node_count, bool)
        alternative_nodes = alternative_values.argmax(2)
        significant_edge_mask = np.abs(edge_values) > 100 * evaluator.epsilon
        cheapest = np.argsort(costs, axis=None)[: 8 * max_count + node_count]
        for node, target in zip(*np.divmod(cheapest, node_count), strict=True):
            if available_mask[node] and available_mask[target] and removed_mask.sum() < max_count:
                available_mask[[node, target]] = False
                removed_mask[node] = True
                merge_targets[node] = target
                if node == target:
                    # The nodes that replace a bypassed node must remain.
                    incoming_mask = significant_edge_mask & (next_nodes == node)
                    available_mask[alternative_nodes[incoming_mask]] = False
        return removed_mask, merge_targets

    def _propose_nodes(self, max_count: int, rng: np.random.Generator) -> list[_NodeProposal]:
        """Return a backup for each action at the beliefs of random edges of high occupancy."""
        evaluator = self.evaluator
        model = evaluator.model
        node_count = len(self)
        edge_occupancy = np.array(
            [self.occupancy[pairs].sum(0) for pairs in evaluator.pairs_by_observation]
        )
        priorities = edge_occupancy * rng.random(edge_occupancy.shape)
        sampled_edges = np.argsort(-priorities, axis=None)[: 6 * max_count + 4]
        proposals = []
        for observation, node in zip(*np.divmod(sampled_edges, node_count), strict=True):
            edge = observation, node
            if not edge_occupancy[edge] > _MIN_BACKUP_OCCUPANCY:
                continue
            pairs = evaluator.pairs_by_observation[observation]
            belief = np.zeros(len(model.initial_belief))
            belief[model.pair_states[pairs]] = self.occupancy[pairs, node] / edge_occupancy[edge]
            for action in range(len(model.rewards)):
                decisions = self.decisions[:, self.decisions[edge] % node_count].copy()
                value, work = evaluate_action(
                    model, belief, action, self.values, self.values.shape[1], decisions
                )
                evaluator.record_work(work + _BACKUP_OVERHEAD)
                gain = value * edge_occupancy[edge] - self.edge_values[edge]
                proposals.append(_NodeProposal(gain, edge, action, decisions))
        return proposals
