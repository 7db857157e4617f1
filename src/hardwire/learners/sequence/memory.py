"""Nearest sequence memory: every past step with its Q-value, indexed by its history.

Each action has a trie of reversed histories: the observation, then each earlier action and
observation, then the start of the episode. The subtree of a node contains the steps whose history
matches that node's path. The nearest neighbors of a history are therefore the steps in the subtree
of the deepest node that it reaches. A path with only one step is not expanded until a second step
shares it.

A node stores the sums of the Q-values and of the rewards in its subtree. The update of all
neighbors is one affine map, which is propagated lazily: it stays pending at the node until a
traversal passes through. The cost of a query or an update is thus proportional to the match
length, and independent of the number of neighbors.
"""

from typing import Any

import numpy as np

from hardwire._jit import inline, kernel
from hardwire._typing import Floats

MAX_MATCH_LENGTH = 128
LEARNING_RATE = 0.5
_INITIAL_CAPACITY = 1024
_START_SYMBOL = -1
_ACTION_RADIX = 1024
"""An (observation, action) pair is the symbol `observation * _ACTION_RADIX + action`."""

_STEP_DTYPE = np.dtype(
    [("observation", "i8"), ("action", "i8"), ("time_step", "i8"), ("reward", "f8"), ("q", "f8")]
)
_NODE_DTYPE = np.dtype(
    [
        # Node indices, where 0 is null.
        ("parent", "i4"),
        ("first_child", "i4"),
        ("next_sibling", "i4"),
        # The step whose history expands a leaf, and the label of the edge from the parent.
        ("step_index", "i4"),
        ("symbol", "i8"),
        # Totals over the steps in the subtree.
        ("step_count", "f8"),
        ("q_sum", "f8"),
        ("reward_sum", "f8"),
        # The pending update of the children: q -> q_scale * q + reward_scale * reward + q_offset.
        ("q_scale", "f8"),
        ("reward_scale", "f8"),
        ("q_offset", "f8"),
    ]
)


class SequenceMemory:
    """Estimates action values from the past steps with the longest matching history.

    `neighbor_count` fixes the number of neighbors, with ties broken in favor of recent steps. If it
    is None, all steps with the longest match are neighbors. `size` is the number of appended steps.
    """

    def __init__(self, action_count: int, neighbor_count: int | None = None) -> None:
        self.action_count = action_count
        self.size = 0
        self._steps = np.zeros(_INITIAL_CAPACITY, _STEP_DTYPE)
        self._nodes = np.zeros(0, _NODE_DTYPE)
        self._recent_steps = np.zeros((0, neighbor_count or 0), np.int32)
        """For each node, the latest steps in its subtree, newest first and padded with -1."""
        self._node_count = action_count + 1  # Node 0 is null, and node `action + 1` is a root.
        self._reserve_nodes(_INITIAL_CAPACITY)

    def _reserve_nodes(self, capacity: int) -> None:
        added_count = capacity - len(self._nodes)
        self._nodes = np.concatenate([self._nodes, np.zeros(added_count, _NODE_DTYPE)])
        self._nodes["q_scale"][-added_count:] = 1
        self._recent_steps = np.pad(
            self._recent_steps, ((0, added_count), (0, 0)), constant_values=-1
        )
        self._hash_table = np.zeros(2 * capacity, np.int32)
        _fill_hash_table(self._nodes, self._hash_table, self.action_count + 1, self._node_count)

    def append_observation(self, observation: int, time_step: int) -> Floats:
        """Append a step with `observation` at index `time_step` of its episode.

        Return each action's value: the mean Q-value of its neighbors, or 0 if it has none.
        """
        if self.size == len(self._steps):
            self._steps = np.concatenate([self._steps, np.zeros_like(self._steps)])
        q_values = np.zeros(self.action_count)
        _append_observation(
            self._steps, self._nodes, self._hash_table, self._recent_steps,
            self.size, observation, time_step, q_values,
        )  # fmt: skip
        self.size += 1
        return q_values

    def set_action(self, action: int) -> None:
        """Set the action of the last appended step."""
        self._steps["action"][self.size - 1] = action

    def insert_step(
        self, step_index: int, reward: float, q: float, next_value: float | None, count: int = 1
    ) -> None:
        """Insert the step at `step_index` into the trie, so that later queries can match it.

        `next_value` is the discounted maximum Q-value of the next step. Unless it is None, the
        Q-value of each neighbor first moves toward that neighbor's reward plus `next_value`.
        The step is weighted as `count` identical steps.
        """
        if self._node_count + MAX_MATCH_LENGTH + 2 > len(self._nodes):
            self._reserve_nodes(2 * len(self._nodes))
        self._node_count = _insert_step(
            self._steps, self._nodes, self._hash_table, self._recent_steps, self._node_count,
            step_index, reward, q, np.nan if next_value is None else next_value, count,
        )  # fmt: skip

    def discard_steps(self, count: int) -> None:
        """Discard the last `count` appended steps, none of which may have been inserted."""
        self.size -= count


@inline
def _get_symbol(steps: Any, step_index: int, depth: int) -> Any:
    """Return the symbol at `depth` in the reversed history of the step at `step_index`."""
    if depth == 0:
        return steps[step_index].observation
    if depth > steps[step_index].time_step or depth == MAX_MATCH_LENGTH:
        return _START_SYMBOL
    return steps[step_index - depth].observation * _ACTION_RADIX + steps[step_index - depth].action


@inline
def _find_slot(nodes: Any, hash_table: Any, parent: int, symbol: int) -> Any:
    """Return the slot of the child of `parent` with `symbol`, or the empty slot for that child.

    The table uses multiplicative hashing and linear probing.
    """
    mask = len(hash_table) - 1
    slot = ((parent * 1_000_003 + symbol) * 0x1E3779B97F4A7C15 >> 32) & mask
    while hash_table[slot] and (
        nodes[hash_table[slot]].parent != parent or nodes[hash_table[slot]].symbol != symbol
    ):
        slot = (slot + 1) & mask
    return slot


@kernel
def _fill_hash_table(nodes: Any, hash_table: Any, first_index: int, node_count: int) -> None:
    for i in range(first_index, node_count):
        hash_table[_find_slot(nodes, hash_table, nodes[i].parent, nodes[i].symbol)] = i


@inline
def _apply_update(node: Any, q_scale: float, reward_scale: float, q_offset: float) -> None:
    """Apply an affine update to the Q sum of `node`, and compose it with the pending update."""
    node.q_sum = q_scale * node.q_sum + reward_scale * node.reward_sum + q_offset * node.step_count
    node.q_scale = q_scale * node.q_scale
    node.reward_scale = q_scale * node.reward_scale + reward_scale
    node.q_offset = q_scale * node.q_offset + q_offset


@inline
def _propagate_update(nodes: Any, node_index: int) -> None:
    """Apply the pending update at `node_index` to the children, and reset it to the identity."""
    node = nodes[node_index]
    child = node.first_child if node.q_scale != 1 else 0
    while child:
        _apply_update(nodes[child], node.q_scale, node.reward_scale, node.q_offset)
        child = nodes[child].next_sibling
    node.q_scale = 1.0
    node.reward_scale = 0.0
    node.q_offset = 0.0


@kernel
def _find_longest_match(
    steps: Any, nodes: Any, hash_table: Any, step_index: int, action: int
) -> tuple[int, int]:
    """Return the index and depth of the deepest matching node in the trie of `action`.

    Pending updates are propagated along the path.
    """
    node_index = action + 1
    depth = 0
    while True:
        symbol = _get_symbol(steps, step_index, depth)
        child = hash_table[_find_slot(nodes, hash_table, node_index, symbol)]
        if not child:
            return node_index, depth
        _propagate_update(nodes, node_index)
        node_index = child
        depth += 1


@kernel
def _find_neighbors(nodes: Any, recent_steps: Any, node_index: int) -> list[int]:
    """Return a fixed number of steps: the latest under `node_index`, then under each ancestor."""
    neighbor_count = recent_steps.shape[1]
    neighbors = [0][:0]  # Numba cannot infer the element type of `[]` here.
    while nodes[node_index].parent and len(neighbors) < neighbor_count:
        for step_index in recent_steps[node_index]:
            if step_index >= 0 and len(neighbors) < neighbor_count and step_index not in neighbors:
                neighbors.append(step_index)
        node_index = nodes[node_index].parent
    return neighbors


@kernel
def _append_observation(
    steps: Any, nodes: Any, hash_table: Any, recent_steps: Any,
    step_index: int, observation: int, time_step: int, q_values: Floats,
) -> None:  # fmt: skip
    steps[step_index].observation = observation
    steps[step_index].time_step = time_step
    for action in range(len(q_values)):
        node_index, depth = _find_longest_match(steps, nodes, hash_table, step_index, action)
        if depth and recent_steps.shape[1]:
            neighbors = _find_neighbors(nodes, recent_steps, node_index)
            for neighbor in neighbors:
                q_values[action] += steps[neighbor].q / len(neighbors)
        elif depth:
            q_values[action] = nodes[node_index].q_sum / nodes[node_index].step_count


@inline
def _add_child(
    nodes: Any, hash_table: Any, child: int, parent: int, symbol: int, step_index: int
) -> None:
    node = nodes[child]
    node.parent = parent
    node.symbol = symbol
    node.step_index = step_index
    node.next_sibling = nodes[parent].first_child
    nodes[parent].first_child = child
    hash_table[_find_slot(nodes, hash_table, parent, symbol)] = child


@kernel
def _insert_step(
    steps: Any, nodes: Any, hash_table: Any, recent_steps: Any, node_count: int,
    step_index: int, reward: float, q: float, next_value: float, count: int,
) -> int:  # fmt: skip
    """Implement `SequenceMemory.insert_step`, with NaN for None, and return the new node count."""
    steps[step_index].reward = reward
    steps[step_index].q = q
    action = steps[step_index].action
    node_index, depth = _find_longest_match(steps, nodes, hash_table, step_index, action)

    # Apply the Q-learning update to the neighbors.
    if depth and not np.isnan(next_value):
        for i in _find_neighbors(nodes, recent_steps, node_index):
            steps[i].q += LEARNING_RATE * (steps[i].reward + next_value - steps[i].q)
        previous_q_sum = nodes[node_index].q_sum
        _apply_update(
            nodes[node_index], 1 - LEARNING_RATE, LEARNING_RATE, LEARNING_RATE * next_value
        )
        ancestor = nodes[node_index].parent
        while ancestor:
            nodes[ancestor].q_sum += nodes[node_index].q_sum - previous_q_sum
            ancestor = nodes[ancestor].parent

    # Expand a leaf for as long as its history matches the new step's, then add a new leaf.
    while not (depth and nodes[node_index].symbol == _START_SYMBOL):
        node = nodes[node_index]
        symbol = _get_symbol(steps, step_index, depth)
        if depth and not node.first_child:
            leaf_symbol = _get_symbol(steps, node.step_index, depth)
            child = node_count
            node_count += 1
            _propagate_update(nodes, node_index)
            _add_child(nodes, hash_table, child, node_index, leaf_symbol, node.step_index)
            nodes[child].step_count = node.step_count
            nodes[child].q_sum = node.q_sum
            nodes[child].reward_sum = node.reward_sum
            for k in range(recent_steps.shape[1]):
                recent_steps[child, k] = recent_steps[node_index, k]
            if leaf_symbol == symbol:
                node_index = child
                depth += 1
                continue
        _propagate_update(nodes, node_index)
        _add_child(nodes, hash_table, node_count, node_index, symbol, step_index)
        node_index = node_count
        node_count += 1
        break

    # Add the step to its leaf and to every ancestor.
    while node_index:
        node = nodes[node_index]
        node.step_count += count
        node.q_sum += count * q
        node.reward_sum += count * reward
        for k in range(recent_steps.shape[1] - 1, -1, -1):
            recent_steps[node_index, k] = recent_steps[node_index, k - 1] if k else step_index
        node_index = node.parent
    return node_count
