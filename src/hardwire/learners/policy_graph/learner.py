"""Search for the best policy graph of each size: solve by PBVI, compress, then search locally.

Work is an estimated operation count. Budgeting it instead of time makes a seed reproducible.
"""

import functools
import itertools
import math

import numpy as np

from hardwire.learners.policy_graph.initial_graph import PointBasedSolver
from hardwire.learners.policy_graph.local_search import EvaluatedGraph, GraphEvaluator
from hardwire.learners.policy_graph.upper_bound import compute_upper_bound
from hardwire.pomdp.arrays import flatten_pomdp
from hardwire.pomdp.conversion import convert_to_machine
from hardwire.pomdp.problem import DiscountedPomdp, PolicyGraph
from hardwire.training.config import TrainingConfig
from hardwire.training.protocol import TrainingContext

_SELECTION_TOLERANCE = 0.005
"""Without a state limit, the smallest graph within this fraction of the best value is selected."""
_STAGES = ((0.02, 16), (0.2, 40), (1.0, 72))
"""For each stage, the cumulative fraction of the point-based work and the nodes to extract."""
_BUDGET_SWEEPS = 1.5e6
"""The work budget in sweeps over the model. PBVI and refinement each get half of it."""
_MIN_WORK_BUDGET = 5e8
_MAX_WORK_BUDGET = 2e10
_MAX_STALLED_ROUNDS = 60
_MAX_STALLED_ROUNDS_WITH_DEADLINE = 300
_MAX_ENUMERATED_GRAPHS = 64
_MAX_CELLS = 10_000_000
_MAX_TIME_AUGMENTED_STATES = 4000
"""A finite horizon is optimized exactly if horizon × states is at most this."""
_TRIALS_PER_NODE = 3
_REFINEMENT_NOISE = 0.7
"""Standard deviation of the log-normal noise on the costs of removing nodes during refinement."""
_MAX_SMALL_GRAPH_NODES = 12
_SMALL_GRAPH_ITERATIONS = 8
_LARGE_GRAPH_ITERATIONS = 2


class PolicyGraphLearner:
    """Keeps the best graph of each size, and reports the one that `select_policy` returns."""

    def __init__(
        self, problem: DiscountedPomdp, config: TrainingConfig, context: TrainingContext
    ) -> None:
        self._best_by_size: dict[int, tuple[float, PolicyGraph]] = {}
        self._problem = problem
        self._context = context
        self._max_states = config.states
        self._has_time_budget = config.has_budget
        self._target = None if config.target is None else config.target + 1e-9 * abs(config.target)
        self._work = 0.0
        self._rng = np.random.default_rng(config.seed)

        horizon = problem.horizon
        discount = problem.discount
        is_time_augmented = bool(
            horizon and horizon * len(problem.model.start) <= _MAX_TIME_AUGMENTED_STATES
        )
        if horizon and not is_time_augmented:
            # The search approximates a long horizon by a discount.
            discount = min(discount, 1 - 1 / horizon)
        self._model = flatten_pomdp(problem.model, discount, horizon if is_time_augmented else None)
        self._is_model_exact = is_time_augmented or not horizon
        self.upper_bound = compute_upper_bound(
            self._model if is_time_augmented else problem.arrays, horizon, is_time_augmented
        )
        max_reward = np.abs(problem.model.rewards).max()
        self._value_scale = max(abs(self.upper_bound), 0.01 * max_reward, 1e-200)
        self._evaluator = GraphEvaluator(self._model, self._value_scale, self._record_work)
        sweep_work = self._evaluator.sweep_work
        node_limit = min(
            _MAX_CELLS // sweep_work * 4,
            math.sqrt(_MAX_CELLS / len(self._model.rewards) / self._model.observation_count),
        )
        self._max_nodes = int(max(2, node_limit))
        self._work_budget = float(
            np.clip(_BUDGET_SWEEPS * sweep_work, _MIN_WORK_BUDGET, _MAX_WORK_BUDGET)
        )
        # These steps also compile the kernels, before the time budget starts.
        self._initial_graphs = self._build_initial_graphs()
        self._solver = PointBasedSolver(self._model, self._value_scale, self._rng)
        self._solver.improve_vectors(1)

    def get_pareto_front(self) -> dict[int, tuple[float, PolicyGraph]]:
        """Return by size the graphs, within the state limit, that beat every smaller graph."""
        front: dict[int, tuple[float, PolicyGraph]] = {}
        best_value = -math.inf
        for node_count, entry in sorted(self._best_by_size.items()):
            value, _ = entry
            is_within_limit = not self._max_states or node_count <= self._max_states
            if is_within_limit and value > best_value + self._evaluator.epsilon:
                front[node_count] = entry
                best_value = value
        return front

    def select_policy(self) -> tuple[float, PolicyGraph]:
        """Return the value and the smallest graph that reaches the target, or else the best value.

        Without a state limit, the best value is relaxed by `_SELECTION_TOLERANCE`.
        """
        front = list(self.get_pareto_front().values())
        best_value, _ = front[-1]
        min_value = best_value - (0 if self._max_states else _SELECTION_TOLERANCE * abs(best_value))
        if self._target is not None and self._target <= best_value:
            min_value = self._target
        return next(entry for entry in front if entry[0] >= min_value)

    def search_policy(self) -> bool:
        """Solve in stages and compress each solution, then refine the graphs by local search."""
        for graph in self._initial_graphs:
            self._record_graph(graph)
        solver_work = 0.0
        value = -math.inf
        for work_fraction, node_count in _STAGES:
            if self._is_target_reached():
                break
            stage_budget = work_fraction * self._work_budget / 2
            work_step = stage_budget / 4
            while solver_work < stage_budget:
                previous_value = value
                value = self._solver.improve_vectors(work_step)
                has_improved = value > previous_value + 10 * self._evaluator.epsilon
                solver_work = solver_work + work_step if has_improved else stage_budget
                self._context.check_budget()
            min_node_count = int(work_fraction * 1.5 * (self._max_states or 0))
            node_count = min(max(node_count, min_node_count), self._max_nodes)
            decisions = self._solver.extract_graph(node_count, _TRIALS_PER_NODE * node_count)
            self._compress_graph(self._evaluator.evaluate_graph(decisions), min_nodes=1, noise=0)
        if self._has_time_budget:
            self._refine_graphs(math.inf, _MAX_STALLED_ROUNDS_WITH_DEADLINE)
        else:
            self._refine_graphs(self._work + self._work_budget / 2, _MAX_STALLED_ROUNDS)
        return self._is_target_reached()

    def prune_policy(self) -> None:
        """Do nothing: the search already selects the smallest adequate graph."""

    def _build_initial_graphs(self) -> list[EvaluatedGraph]:
        """Return a one-node graph from policy iteration and, if they are few, the best of all.

        The enumeration is needed because policy iteration has local optima.
        """
        evaluate_graph = self._evaluator.evaluate_graph
        observation_count = self._model.observation_count
        blind_graph = evaluate_graph(np.zeros((observation_count, 1), np.int64))
        graphs = [blind_graph.improve_edges(max_iterations=10)]
        actions = range(len(self._model.rewards))
        if len(actions) ** observation_count <= _MAX_ENUMERATED_GRAPHS:
            candidates = (
                evaluate_graph(np.array(decisions, np.int64)[:, None])
                for decisions in itertools.product(actions, repeat=observation_count)
            )
            graphs.append(max(candidates, key=lambda graph: graph.value))
        return graphs

    def _refine_graphs(self, max_work: float, max_stalled_rounds: int) -> None:
        """Run iterated local search: grow a graph near the selected size, then compress it."""
        rng = self._rng
        epsilon = self._evaluator.epsilon
        stalled_rounds = 0
        while (
            self._work < max_work
            and stalled_rounds < max_stalled_rounds
            and not self._is_target_reached()
        ):
            previous_value, policy = self.select_policy()
            previous_size = len(policy)
            if previous_size == 1 and previous_value >= self.upper_bound - 10 * epsilon:
                return
            if self._max_states:
                target_size = min(self._max_states, previous_size + 4)
            else:
                target_size = max(previous_size - 1, 1)
            # The offset breaks ties in favor of the larger graph.
            nearby_sizes = sorted(
                self._best_by_size, key=lambda size: abs(size - target_size - 0.25)
            )[:4]
            _, policy = self._best_by_size[nearby_sizes[rng.integers(len(nearby_sizes))]]
            graph = self._evaluator.evaluate_graph(policy.decisions)
            for _ in range(rng.integers(1, 4)):
                max_new_nodes = min(len(graph) // 5 + 2, self._max_nodes - len(graph))
                if max_new_nodes > 0:
                    graph = graph.add_nodes(int(rng.integers(1, max_new_nodes + 1)), rng)
                    graph = graph.improve_edges(max_iterations=2)
            min_nodes = max(min(target_size, len(graph)) - 1, 1)
            self._compress_graph(graph, min_nodes, _REFINEMENT_NOISE)
            value, policy = self.select_policy()
            has_improved = len(policy) < previous_size or value > previous_value + 20 * epsilon
            stalled_rounds = 0 if has_improved else stalled_rounds + 1

    def _compress_graph(self, graph: EvaluatedGraph, min_nodes: int, noise: float) -> None:
        """Alternate policy iteration and node removal down to `min_nodes`, recording each graph."""
        while True:
            is_small = len(graph) <= _MAX_SMALL_GRAPH_NODES
            graph = graph.improve_edges(
                _SMALL_GRAPH_ITERATIONS if is_small else _LARGE_GRAPH_ITERATIONS
            )
            self._record_graph(graph)
            if len(graph) <= min_nodes:
                return
            removal_count = min(max(1, len(graph) // 6), len(graph) - min_nodes)
            graph = graph.remove_nodes(removal_count, self._rng, noise)

    def _record_graph(self, graph: EvaluatedGraph) -> None:
        """Store `graph` if it is the best of its size."""
        policy = PolicyGraph(graph.decisions, graph.initial_decision)
        value = graph.value if self._is_model_exact else self._problem.compute_value(policy)
        if value > self._best_by_size.get(len(graph), (-math.inf,))[0]:
            previous_selection = self.select_policy() if self._best_by_size else None
            self._best_by_size[len(graph)] = value, policy
            selection = self.select_policy()
            if selection is not previous_selection:
                selected_value, selected_policy = selection
                build_machine = functools.partial(
                    convert_to_machine, self._problem, selected_policy
                )
                self._context.report_best(build_machine, selected_value)

    def _is_target_reached(self) -> bool:
        return self._target is not None and self.select_policy()[0] >= self._target

    def _record_work(self, work: float) -> None:
        self._work += work
        self._context.check_budget()
