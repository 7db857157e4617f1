"""Inference of a Mealy machine from episodes of a policy, by greedy state merging as in RPNI.

The episodes form a prefix tree. In breadth-first order, each node is merged into the first
existing state that is consistent with its subtree, or else becomes a new state.
"""

import collections

from hardwire.policies.tabular import StateTable, TableEntry
from hardwire.training.recognizer_synthesis import ActionSequence, recognition_states


def infer_states(sequences: list[ActionSequence]) -> list[StateTable]:
    """Return the states of a small machine that reproduces the actions of all `sequences`."""
    nodes = [dict(table) for table in recognition_states(sequences)]
    state_indices = {0: 0}  # Maps each node that has become a state to its index in the result.
    frontier = collections.deque((0, observation) for observation in nodes[0])
    while frontier:
        parent, observation = frontier.popleft()
        action, node = nodes[parent][observation]
        if node in state_indices:
            continue
        # Try a self-transition first, then the other states in order of creation.
        for state in sorted(state_indices, key=lambda state: state != parent):
            nodes[parent][observation] = action, state
            added_transitions = _merge_subtree(nodes, node, state)
            if added_transitions is not None:
                frontier.extend(
                    transition for transition in added_transitions if transition[0] in state_indices
                )
                break
        else:
            nodes[parent][observation] = action, node
            state_indices[node] = len(state_indices)
            frontier.extend((node, next_observation) for next_observation in nodes[node])
    return [
        {
            observation: (action, state_indices[next_node])
            for observation, (action, next_node) in nodes[state].items()
        }
        for state in state_indices
    ]


def _merge_subtree(
    nodes: list[dict[int, TableEntry]], subtree_root: int, state: int
) -> list[tuple[int, int]] | None:
    """Merge the subtree at `subtree_root` into `state`, and return the added transitions.

    Each transition is a (node, observation) pair. If two actions conflict, leave `nodes` unchanged
    and return None.
    """
    added_transitions = []
    pending_pairs = [(subtree_root, state)]
    while pending_pairs:
        source, target = pending_pairs.pop()
        for observation, (action, next_node) in list(nodes[source].items()):
            if observation not in nodes[target]:
                nodes[target][observation] = action, next_node
                added_transitions.append((target, observation))
            elif nodes[target][observation][0] == action:
                pending_pairs.append((next_node, nodes[target][observation][1]))
            else:
                for node, added_observation in added_transitions:
                    del nodes[node][added_observation]
                return None
    return added_transitions
