"""Synthesis of a recognizer from sequences of sensing actions that end in a rewarded accept."""

from collections.abc import Iterable

from hardwire.machine import Machine
from hardwire.policies.tabular import DiscreteSpaceIndex, StateTable, TableEntry

ActionSequence = tuple[tuple[int, int], ...]
"""Pairs of an observation and the action taken on it. The last action is the accept action."""


def recognition_states(sequences: Iterable[ActionSequence]) -> list[StateTable]:
    """Return the prefix tree of `sequences`, with one state per prefix (Darrell, section 4.2).

    A sequence ends in a state with no transitions. Where sequences take different actions on the
    same observation, the earliest sequence has priority.
    """
    tables: list[dict[int, TableEntry]] = [{}]
    for sequence in sequences:
        state = 0
        for observation, action in sequence:
            if observation not in tables[state]:
                tables[state][observation] = action, len(tables)
                tables.append({})
            stored_action, state = tables[state][observation]
            if stored_action != action:
                break
    return list(tables)


def recognizer(
    states: list[StateTable], space_index: DiscreteSpaceIndex, idle_action: int
) -> Machine:
    """Return the machine of the prefix tree `states` (Darrell, section 4.3).

    An unexpected observation takes `idle_action` and returns to the initial state. A state that
    follows an accept action becomes terminal.
    """
    label = space_index.simulator.label
    tables = [states[0], *(table or label for table in states[1:])]
    return space_index.build_machine(tables, default=(idle_action, 0))
