"""Readable names for states that a learner or a merge has only numbered."""

from msgspec.structs import replace

from hardwire.machine.model import Machine
from hardwire.names import make_unique_name


def rename_states(machine: Machine) -> Machine:
    """Name the initial state `start`, terminals `found`, `found_2`, ..., and others `s1`, `s2`, ...

    Terminal states are moved to the end.
    """
    new_names = {machine.states[0].name: "start"}
    terminal_names: set[str] = set()
    nonterminal_count = 0
    for state in machine.states[1:]:
        if state.label is None:
            nonterminal_count += 1
            new_names[state.name] = f"s{nonterminal_count}"
        else:
            new_names[state.name] = make_unique_name("found", terminal_names)
    states = []
    for state in machine.states:
        links = tuple(replace(link, to=new_names[link.to]) for link in state.links)
        states.append(replace(state, name=new_names[state.name], links=links))
    states.sort(key=lambda state: state.label is not None)
    return machine.replace(states=tuple(states))
