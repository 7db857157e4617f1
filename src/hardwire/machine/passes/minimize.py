"""State minimization, which preserves the outputs and labels for every input sequence."""

import collections
from collections.abc import Callable, Hashable, Sequence

from hardwire.machine.model import Link, Machine, State
from hardwire.machine.passes.decision_diagram import DiagramBuilder


def minimize_machine(machine: Machine) -> Machine:
    """Merge equivalent states, and remove unreachable states, dead links and redundant conditions.

    The result has the minimum number of states if links test only cuts and symbols inputs and
    assign constants, no guard masks a difference, and no state exceeds the limits in
    decision_diagram.py. A merged state has the name and position of its first member.
    """
    builder = DiagramBuilder(machine)
    states = _collect_reachable_states(machine, builder)
    state_indices = {state.name: i for i, state in enumerate(states)}
    successors = [[state_indices[link.to] for link in state.links] for state in states]
    action_ids: dict[Hashable, int] = {}
    link_actions = [
        [action_ids.setdefault(frozenset(link.do), len(action_ids)) for link in state.links]
        for state in states
    ]
    diagrams = {i: builder.build_diagram(state) for i, state in enumerate(states) if state.links}

    def compute_signature(index: int, blocks: Sequence[int]) -> Hashable:
        if states[index].label is not None:
            return states[index].label
        effects = [
            (action_id, blocks[successor])
            for action_id, successor in zip(link_actions[index], successors[index], strict=True)
        ]
        return builder.compute_signature(diagrams[index], effects)

    states_by_block = collections.defaultdict(list)
    for state, block in zip(states, _refine_partition(successors, compute_signature), strict=True):
        states_by_block[block].append(state)
    groups = states_by_block.values()
    new_names = {state.name: group[0].name for group in groups for state in group}
    merged_states = tuple(_merge_states(group, new_names) for group in groups)
    # A guard keeps its always-true conditions, because its operands determine whether it applies
    # while the machine is stalled.
    guards = tuple(guard for guard in machine.guards if not builder.is_unsatisfiable(guard.when))
    if (merged_states, guards) == (machine.states, machine.guards):
        return machine
    minimized = machine.replace(states=merged_states, guards=guards)
    # Removing links can narrow an output's range, which can make more links dead.
    return minimized if minimized.ranges.of == machine.ranges.of else minimize_machine(minimized)


def _collect_reachable_states(machine: Machine, builder: DiagramBuilder) -> list[State]:
    """Return the reachable states of `machine` in their original order, with links pruned."""
    states = {state.name: state for state in machine.states}
    reachable_states = {}
    stack = [machine.states[0].name]
    while stack:
        name = stack.pop()
        if name not in reachable_states:
            reachable_states[name] = _prune_links(states[name], builder)
            stack += (link.to for link in reachable_states[name].links)
    return [reachable_states[name] for name in states if name in reachable_states]


def _prune_links(state: State, builder: DiagramBuilder) -> State:
    """Return `state` without links that are never taken and conditions that are always true."""
    if not state.links:
        return state
    link_indices = builder.build_diagram(state).reachable_links
    links = []
    for link_index in link_indices:
        link = state.links[link_index]
        # The last reachable link becomes the default, which has no conditions.
        conditions = () if link_index == link_indices[-1] else dict.fromkeys(link.when)
        when = tuple(condition for condition in conditions if not builder.is_always_true(condition))
        links.append(link if when == link.when else Link(when=when, do=link.do, to=link.to))
    return State(state.name, tuple(links))


def _merge_states(group: list[State], new_names: dict[str, str]) -> State:
    """Return one state for the equivalent states in `group`, with their shortest list of links."""

    def redirect_links(state: State) -> tuple[Link, ...]:
        links = [Link(when=link.when, do=link.do, to=new_names[link.to]) for link in state.links]
        while len(links) > 1 and _has_same_effect(links[-2], links[-1]):
            del links[-2]
        return tuple(links)

    return State(group[0].name, min(map(redirect_links, group), key=len), group[0].label)


def _has_same_effect(link: Link, other_link: Link) -> bool:
    return link.to == other_link.to and set(link.do) == set(other_link.do)


def _refine_partition(
    successors: Sequence[Sequence[int]], compute_signature: Callable[[int, Sequence[int]], Hashable]
) -> list[int]:
    """Return each state's block in the coarsest partition that has one signature per block.

    As in Hopcroft's algorithm, the largest subset of a split block keeps the block's index, so a
    state changes block at most log2(n) times. Only the predecessors of such states are reexamined.
    """
    predecessors: list[set[int]] = [set() for _ in successors]
    for state, next_states in enumerate(successors):
        for next_state in next_states:
            predecessors[next_state].add(state)
    blocks = [0] * len(successors)
    block_members = [set(range(len(successors)))]
    worklist = set(block_members[0])
    while worklist:
        splits: dict[int, dict[Hashable, set[int]]] = collections.defaultdict(dict)
        for state in worklist:
            splits[blocks[state]].setdefault(compute_signature(state, blocks), set()).add(state)
        worklist = set()
        for block, subsets in splits.items():
            # States outside the worklist have no successor in a new block, so their signature
            # differs from that of every state in the worklist.
            block_members[block].difference_update(*subsets.values())
            *smaller_subsets, block_members[block] = sorted(
                (block_members[block], *subsets.values()), key=len
            )
            for subset in filter(None, smaller_subsets):
                for state in subset:
                    blocks[state] = len(block_members)
                    worklist |= predecessors[state]
                block_members.append(subset)
    return blocks
