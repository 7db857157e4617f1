"""Conversion between policy graphs and Machines. A machine's first step has no observation."""

import collections

import numpy as np

from hardwire.errors import InputError
from hardwire.machine import MISSING, Among, Assign, Input, Link, Machine, Output, State, Symbols
from hardwire.machine.runtime.run import Run
from hardwire.pomdp.model import split_by_action
from hardwire.pomdp.problem import DiscountedPomdp, PolicyGraph

INPUT_NAME = "observation"
OUTPUT_NAME = "action"
_MAX_NODES = 2000
_MAX_LISTED_NAMES = 12


def convert_to_machine(problem: DiscountedPomdp, policy: PolicyGraph) -> Machine:
    """Return a machine with the nodes and edges of `policy` that are reachable in `problem`."""
    model = problem.model
    node_count = len(policy)
    edge_mask = _find_reachable_edges(problem, policy)
    # Any state can be the initial one, since only the first step has a missing observation.
    initial_node = policy.initial_decision % node_count
    reachable_nodes = np.flatnonzero(edge_mask.any(0)).tolist()
    nodes = [initial_node, *(node for node in reachable_nodes if node != initial_node)]
    state_names = {node: f"s{i}" for i, node in enumerate(nodes)}

    def build_state(node: int) -> State:
        codes_by_decision = collections.defaultdict(list)
        for observation in np.flatnonzero(edge_mask[:, node]).tolist():
            codes_by_decision[int(policy.decisions[observation, node])].append(observation)
        if node == initial_node or not codes_by_decision:
            codes_by_decision[policy.initial_decision].append(MISSING)
        default_decision, _ = max(
            codes_by_decision.items(), key=lambda item: (MISSING in item[1], len(item[1]))
        )
        transitions = [
            build_transition(decision, Among(INPUT_NAME, tuple(codes)))
            for decision, codes in codes_by_decision.items()
            if decision != default_decision
        ]
        return State(state_names[node], (*transitions, build_transition(default_decision)))

    def build_transition(decision: int, *conditions: Among) -> Link:
        action, next_node = divmod(decision, node_count)
        return Link(when=conditions, do=(Assign(OUTPUT_NAME, action),), to=state_names[next_node])

    return Machine(
        inputs=(Input(INPUT_NAME, Symbols(model.observations), on_fault="unobserved"),),
        outputs=(Output(OUTPUT_NAME, Symbols(model.actions)),),
        states=tuple(map(build_state, nodes)),
    )


def convert_to_policy_graph(problem: DiscountedPomdp, machine: Machine) -> PolicyGraph | None:
    """Return a graph with a node for each reachable memory of `machine`, or None if too many."""
    _require_matching_symbols(problem, machine)
    observation_count = len(problem.model.observations)
    memory = machine.runtime.program.memory.copy()
    run = Run(machine.runtime, memory)
    action = np.empty(1)
    has_registers = (
        bool(machine.signals)
        or any(term.last for element in machine.iterate_elements() for term in element.terms)
        or machine.outputs[0].is_limited
    )
    nodes_by_key: dict[bytes | str, int] = {}
    node_memories: list[np.ndarray] = []

    def step_machine(previous_memory: np.ndarray, observation: float) -> tuple[int, int]:
        """Return the action and the next node, which is created if it is new."""
        memory[:] = previous_memory
        run.step_flat(np.array([observation]), action)
        # A terminal state repeats the action that entered it, which only the memory records.
        key = memory.tobytes() if has_registers or run.label is not None else run.state
        if key not in nodes_by_key:
            nodes_by_key[key] = len(node_memories)
            node_memories.append(memory.copy())
        return int(action[0]), nodes_by_key[key]

    initial_action, initial_node = step_machine(memory.copy(), np.nan)
    edges = []
    for node_memory in node_memories:
        if len(node_memories) > max(_MAX_NODES, len(machine.states)):
            return None
        edges.append([step_machine(node_memory, i) for i in range(observation_count)])
    node_count = len(node_memories)
    decisions = np.array(edges) @ (node_count, 1)
    return PolicyGraph(decisions.T, initial_action * node_count + initial_node)


def _find_reachable_edges(problem: DiscountedPomdp, policy: PolicyGraph) -> np.ndarray:
    """Return a mask, of shape (observations, nodes), of the edges that some episode takes."""
    model = problem.model
    state_count = len(model.start)
    transposed_transitions = [
        block.T.tocsr() for block in split_by_action(model.transitions, state_count)
    ]
    emissions = [block.tocoo() for block in split_by_action(model.emissions, state_count)]
    edge_mask = np.zeros(policy.decisions.shape, bool)
    # Both dictionaries map a decision to a mask of the states in which it is made.
    visited: dict[int, np.ndarray] = collections.defaultdict(lambda: np.zeros(state_count, bool))
    frontier = {policy.initial_decision: model.start > 0}
    while frontier:
        decision = next(iter(frontier))
        state_mask = frontier.pop(decision)
        visited[decision] |= state_mask
        action, node = divmod(decision, len(policy))
        entry_mask = (transposed_transitions[action] @ state_mask > 0)[emissions[action].row]
        next_states = emissions[action].row[entry_mask]
        observations = emissions[action].col[entry_mask]
        edge_mask[observations, node] = True
        next_decisions = policy.decisions[observations, node]
        for next_decision in np.unique(next_decisions).tolist():
            counts = np.bincount(
                next_states[next_decisions == next_decision], minlength=state_count
            )
            new_state_mask = (counts > 0) & ~visited[next_decision]
            if new_state_mask.any():
                frontier[next_decision] = frontier.get(next_decision, False) | new_state_mask
    return edge_mask


def _require_matching_symbols(problem: DiscountedPomdp, machine: Machine) -> None:
    model = problem.model
    interfaces = (
        ("observations", model.observations, [input_spec.coder for input_spec in machine.inputs]),
        ("actions", model.actions, [output_spec.decoder for output_spec in machine.outputs]),
    )
    for kind, names, coders in interfaces:
        if coders != [Symbols(names)]:
            listed_names = ", ".join(names[:_MAX_LISTED_NAMES])
            if len(names) > _MAX_LISTED_NAMES:
                listed_names += ", ..."
            raise InputError(
                f"{model.name} has the {kind} {listed_names}, but the machine has different "
                f"{kind}. Use a machine that was learned on this POMDP."
            )
