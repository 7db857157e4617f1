"""Constructions that merge recognizers into one machine, using only their structure and no data.

There are three: `merge_prefix_trees`, and `merge_sequentially` with and without `resume`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hardwire.errors import InputError
from hardwire.machine.model import Machine, State
from hardwire.machine.passes.minimize import minimize_machine
from hardwire.machine.passes.recognizer_trees import (
    Arc,
    Cube,
    Recognizer,
    SensingAction,
    build_link,
    intersect_cubes,
)
from hardwire.machine.passes.state_names import rename_states

MAX_STATES = 20_000


@dataclass(eq=False)
class _TreeNode:
    label: str | None = None
    branches: list[tuple[Cube, SensingAction, _TreeNode]] = field(default_factory=list)
    default: tuple[SensingAction, _TreeNode] | None = None
    """The transition taken if no branch matches. None returns to the initial state."""


def merge_prefix_trees(recognizers: Sequence[Recognizer]) -> Machine:
    """Merge `recognizers` by Darrell's rules (section 4.3).

    The result can miss a target that also passes the first test of another recognizer.
    """
    root, *other_roots = (
        _build_tree(recognizer, recognizer.initial_state, {}) for recognizer in recognizers
    )
    for other_root in other_roots:
        _merge_nodes(root, other_root)
    nodes = [root]
    node_indices = {root: 0}

    def assign_state_name(node: _TreeNode) -> str:
        if node not in node_indices:
            node_indices[node] = len(nodes)
            nodes.append(node)
        return str(node_indices[node])

    states = []
    for node in nodes:  # Breadth-first traversal: `assign_state_name` appends to `nodes`.
        links = []
        if node.label is None:
            default = node.default or (recognizers[0].idle_action, root)
            for cube, action, child in [*node.branches, ({}, *default)]:
                links.append(build_link(cube, action, assign_state_name(child)))
        states.append(State(assign_state_name(node), tuple(links), node.label))
    return _build_machine(recognizers, states)


def _build_tree(recognizer: Recognizer, state: str, nodes: dict[str, _TreeNode]) -> _TreeNode:
    """Return the node for `state`, without arcs to the initial state. `nodes` is the memo."""
    if state not in nodes:
        nodes[state] = node = _TreeNode(recognizer.labels.get(state))
        for arc in recognizer.arcs[state]:
            if arc.next_state == recognizer.initial_state:
                continue
            child = _build_tree(recognizer, arc.next_state, nodes)
            if arc.cube:
                node.branches.append((arc.cube, arc.action, child))
            else:
                node.default = arc.action, child
    return nodes[state]


def _merge_nodes(target: _TreeNode, source: _TreeNode) -> None:
    """Add the transitions of `source` to `target`, sharing branches with equal cube and action."""
    for cube, action, child in source.branches:
        matching_branch = next((branch for branch in target.branches if branch[0] == cube), None)
        if matching_branch is None:
            target.branches.append((cube, action, child))
            continue
        _, matching_action, matching_child = matching_branch
        if matching_action == action:
            _merge_nodes(matching_child, child)
        else:
            _append_fallback(matching_child, action, child)
    if source.default:
        _append_fallback(target, *source.default)


def _append_fallback(node: _TreeNode, action: SensingAction, fallback: _TreeNode) -> None:
    """Append `fallback` to the chain of defaults from `node`, unless it is already in the chain."""
    visited = {node}
    while node.default and node.default[1] not in visited:
        node = node.default[1]
        visited.add(node)
    if fallback not in visited:
        node.default = action, fallback


class _Move(NamedTuple):
    """A sensing action that one recognizer requests, and the state that it then enters."""

    recognizer_index: int
    action: SensingAction
    next_state: str


class _ProductState(NamedTuple):
    """A state of the merged machine.

    `active` has the index and state of each recognizer whose action produced the current
    observation. `deferred` has the moves of those that requested a different action.
    """

    active: tuple[tuple[int, str], ...]
    deferred: tuple[_Move, ...] = ()


def merge_sequentially(recognizers: Sequence[Recognizer], resume: bool) -> Machine:
    """Run `recognizers` in lockstep while their sensing actions agree, and defer the others.

    A deferred recognizer later restarts from its initial state, so it receives the observations
    that it would receive alone and cannot miss a target. With `resume`, it continues from where it
    was deferred, which takes fewer steps and is correct if sensing actions have no side effects.
    """
    initial_state = _ProductState(
        tuple((i, recognizer.initial_state) for i, recognizer in enumerate(recognizers))
    )
    # A string in the queue is the label of a terminal state.
    queue: list[_ProductState | str] = [initial_state]
    state_indices = {queue[0]: 0}
    states = []
    for product_state in queue:
        name = str(state_indices[product_state])
        if isinstance(product_state, str):
            states.append(State(name, label=product_state))
            continue
        arc_lists = [recognizers[i].arcs[state] for i, state in product_state.active]
        links = []
        for cube, arcs in _enumerate_joint_arcs(arc_lists):
            action, successor = _compute_successor(recognizers, product_state, arcs, resume)
            successor = successor or initial_state
            if successor not in state_indices:
                state_indices[successor] = len(queue)
                queue.append(successor)
            links.append(build_link(cube, action, str(state_indices[successor])))
        states.append(State(name, tuple(links)))
        if len(queue) > MAX_STATES:
            raise InputError(f"The merged machine would have more than {MAX_STATES:,} states.")
    return _build_machine(recognizers, states)


def _enumerate_joint_arcs(arc_lists: list[list[Arc]]) -> list[tuple[Cube, tuple[Arc, ...]]]:
    """Return each feasible selection of one arc per list, with its cube, in priority order."""
    selections: list[tuple[Cube, tuple[Arc, ...]]] = [({}, ())]
    for arcs in arc_lists:
        selections = [
            (intersection, (*selected_arcs, arc))
            for cube, selected_arcs in selections
            for intersection, arc in _iterate_feasible_arcs(arcs, cube)
        ]
    return selections


def _iterate_feasible_arcs(arcs: list[Arc], cube: Cube) -> Iterator[tuple[Cube, Arc]]:
    """Yield the `arcs` that intersect `cube`, up to the first that covers it."""
    for arc in arcs:
        if (intersection := intersect_cubes(cube, arc.cube)) is not None:
            yield intersection, arc
            if intersection == cube:
                return


def _compute_successor(
    recognizers: Sequence[Recognizer], state: _ProductState, arcs: tuple[Arc, ...], resume: bool
) -> tuple[SensingAction, _ProductState | str | None]:
    """Return the action and the successor of `state` when its active recognizers take `arcs`.

    The successor is a label if a recognizer accepts, and None if all of them have rejected.
    """
    moves = []
    for (index, _), arc in zip(state.active, arcs, strict=True):
        recognizer = recognizers[index]
        if arc.next_state in recognizer.labels:
            return arc.action, recognizer.labels[arc.next_state]
        if arc.next_state != recognizer.initial_state:
            moves.append(_Move(index, arc.action, arc.next_state))
    if resume:
        moves += state.deferred
    if not moves:
        restarted = tuple((i, recognizers[i].initial_state) for i, _, _ in state.deferred)
        return arcs[0].action, _ProductState(restarted) if restarted else None
    action = moves[0].action
    active = sorted(
        (move.recognizer_index, move.next_state) for move in moves if move.action == action
    )
    deferred = [move for move in moves if move.action != action]
    if not resume:
        # A recognizer that will restart is identified by its index alone.
        deferred = [_Move(move.recognizer_index, (), "") for move in (*deferred, *state.deferred)]
    deferred.sort(key=lambda move: move.recognizer_index)
    return action, _ProductState(tuple(active), tuple(deferred))


def _build_machine(recognizers: Sequence[Recognizer], states: list[State]) -> Machine:
    machine = recognizers[0].machine.replace(states=tuple(states), origin=None)
    return rename_states(minimize_machine(machine))
