"""Transition coverage: inputs that take every feasible transition, and the infeasible rest."""

import functools
import importlib.util
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import z3

from hardwire.export.stimulus import (
    Episode,
    TransitionIndex,
    generate_stimulus,
    instrument_transitions,
)
from hardwire.machine import Machine
from hardwire.machine.passes.decision_diagram import DiagramBuilder
lazy from hardwire.verification.model_checker import ReachabilityResult, check_reachability
lazy from hardwire.verification.smt_encoding import TransitionSystem

Z3_MISSING_MESSAGE = "Z3 is not installed: pip install z3-solver"
_MAX_TIME_DIVISOR = 4
"""Each search gets the remaining time divided by the number of searches left, up to this."""


@dataclass(frozen=True)
class Coverage:
    """The number of transitions, the unreachable states, and the transitions that were not taken.

    A transition is identified by its state name and its 1-based position. A `dead` transition is
    proved infeasible. An `undecided` one is neither taken nor proved infeasible, so it is untested.
    """

    links: int
    unreachable: list[str]
    dead: list[tuple[str, int]]
    undecided: list[tuple[str, int]]


def has_z3() -> bool:
    return importlib.util.find_spec("z3") is not None


def generate_covering_episodes(
    machine: Machine, timeout_seconds: float
) -> tuple[list[Episode], Coverage]:
    """Return input sequences for `machine`, and the transition coverage that they achieve.

    The model checker gets `timeout_seconds` for the transitions that the stimulus misses.
    """
    episodes, covered = generate_stimulus(machine)
    transitions = {
        (i, j) for i, state in enumerate(machine.states) for j in range(len(state.links))
    }
    uncovered = sorted(transitions - covered)
    # A decision diagram shows without a solver that earlier transitions shadow a later one.
    builder = DiagramBuilder(machine)
    dead = {
        (i, j)
        for i, j in uncovered
        if j not in builder.build_diagram(machine.states[i]).reachable_links
    }
    reachable_states = _find_reachable_states(machine, dead)
    dead |= {(i, j) for i, j in uncovered if i not in reachable_states}
    pending = [transition for transition in uncovered if transition not in dead]
    if pending and has_z3():
        system = TransitionSystem(instrument_transitions(machine))
        deadline = time.perf_counter() + timeout_seconds
        for index, transition in enumerate(pending):
            remaining_seconds = deadline - time.perf_counter()
            if remaining_seconds <= 0:
                break
            goal = functools.partial(_encode_transition_goal, transition)
            seconds = remaining_seconds / min(len(pending) - index, _MAX_TIME_DIVISOR)
            result = check_reachability(system, goal, seconds)
            if result.is_reachable:
                episodes.append(_extract_episode(result))
                covered.add(transition)
            elif result.is_reachable is False:
                dead.add(transition)
    reachable_states = _find_reachable_states(machine, dead)
    dead |= {(i, j) for i, j in transitions if i not in reachable_states}
    return episodes, Coverage(
        links=len(transitions),
        unreachable=[
            state.name for i, state in enumerate(machine.states) if i not in reachable_states
        ],
        dead=_label_transitions(machine, dead),
        undecided=_label_transitions(machine, transitions - covered - dead),
    )


def _encode_transition_goal(transition: TransitionIndex, frame: Any) -> Any:
    """Return the condition that `frame`, of an instrumented machine, takes `transition`."""
    state_index, link_index = transition
    link_number = list(frame.outputs.values())[-1]
    return z3.And(frame.memory[0] == state_index, link_number == link_index + 1)


def _extract_episode(result: ReachabilityResult) -> Episode:
    model = result.solver.model()
    rows = [
        [model.eval(code, model_completion=True).as_long() for code in frame.inputs.values()]
        for frame in result.frames
    ]
    return np.array(rows, np.int32)


def _label_transitions(
    machine: Machine, transitions: set[TransitionIndex]
) -> list[tuple[str, int]]:
    return [(machine.states[i].name, j + 1) for i, j in sorted(transitions)]


def _find_reachable_states(machine: Machine, dead: set[TransitionIndex]) -> set[int]:
    """Return the indices of the states that are reachable without the transitions in `dead`."""
    state_indices = {state.name: i for i, state in enumerate(machine.states)}
    visited = set()
    stack = [0]
    while stack:
        i = stack.pop()
        if i not in visited:
            visited.add(i)
            links = enumerate(machine.states[i].links)
            stack += (state_indices[link.to] for j, link in links if (i, j) not in dead)
    return visited
