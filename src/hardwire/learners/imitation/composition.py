"""Submachines that each drive some outputs, and their composition into one Machine."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from hardwire.learners.imitation.dataset import ImitationDataset
from hardwire.machine import (
    Among,
    Assign,
    Element,
    Link,
    Machine,
    Missing,
    Scaled,
    Signal,
    State,
    Term,
)
from hardwire.names import make_unique_name

SINGLE_STATE = ""
"""State name in a submachine that has only one state."""


@dataclass(frozen=True)
class Submachine:
    """The states and signals that drive the dataset's outputs at `output_indices`."""

    output_indices: tuple[int, ...]
    states: tuple[State, ...]
    signals: tuple[Signal, ...] = ()
    parameter_count: int = 0
    """Number of thresholds and gains that were fitted to the log."""
    integrator_name: str | None = None
    """The signal, if any, that is added to the output and retains its initial condition."""

    @property
    def transitions(self) -> list[Link]:
        return [transition for state in self.states for transition in state.links]


@dataclass(frozen=True)
class CandidateModel:
    """A submachine fitted to the training rows. `refit` fits the same structure to all rows."""

    submachine: Submachine
    refit: Callable[[], Submachine]


def count_transitions(dataset: ImitationDataset, submachines: Sequence[Submachine]) -> int:
    """Return the transition count of the product of `submachines`, without building it."""
    factors = _compact_submachines(dataset, submachines)
    return math.prod(len(submachine.transitions) for submachine in factors)


def assemble_machine(
    dataset: ImitationDataset, submachines: Sequence[Submachine], weight_bits: int
) -> Machine:
    """Return the synchronous product of `submachines`.

    Unused inputs are omitted, so that their faults cannot stall the machine.
    """
    submachines = _compact_submachines(dataset, submachines)
    joint_states = itertools.product(*(submachine.states for submachine in submachines))
    output_indices = sorted(i for submachine in submachines for i in submachine.output_indices)
    outputs = tuple(dataset.outputs[i] for i in output_indices)
    signals = (signal for submachine in submachines for signal in submachine.signals)
    has_all_outputs = len(outputs) == len(dataset.outputs)
    advice = dataset.advice if has_all_outputs else None
    machine = Machine(
        period=dataset.period,
        inputs=dataset.inputs,
        outputs=outputs,
        signals=tuple(dict.fromkeys(signals)),
        states=tuple(map(_join_states, joint_states)),
        guards=advice.build_guards(dataset.inputs, outputs, weight_bits) if advice else (),
    )
    used_names = {term.of for element in machine.iterate_elements() for term in element.terms}
    used_names |= {
        condition.of
        for rule in machine.iterate_rules()
        for condition in rule.when
        if isinstance(condition, Among | Missing)
    }
    inputs = tuple(input_spec for input_spec in dataset.inputs if input_spec.name in used_names)
    return machine.replace(inputs=inputs or dataset.inputs[:1])


def _join_state_names(names: Sequence[str]) -> str:
    return "_and_".join(name for name in names if name != SINGLE_STATE) or "run"


def _join_states(states: Sequence[State]) -> State:
    """Return the product of `states`, which has one state of each submachine.

    The joint transitions are in lexicographic order, so the first one that is enabled combines the
    first enabled transition of each state.
    """
    combinations = itertools.product(*(state.links for state in states))
    name = _join_state_names([state.name for state in states])
    return State(name, tuple(map(_join_transitions, combinations)))


def _join_transitions(transitions: Sequence[Link]) -> Link:
    conditions = (condition for transition in transitions for condition in transition.when)
    return Link(
        when=tuple(dict.fromkeys(conditions)),
        do=tuple(assignment for transition in transitions for assignment in transition.do),
        to=_join_state_names([transition.to for transition in transitions]),
    )


def _compact_submachines(
    dataset: ImitationDataset, submachines: Sequence[Submachine]
) -> list[Submachine]:
    """Convert all `submachines` but the largest to signals, where possible.

    A product multiplies transition counts, and a signal needs only one transition.
    """
    largest = max(submachines, key=lambda submachine: len(submachine.transitions))
    if len(largest.transitions) == 1:
        return list(submachines)
    return [
        submachine if submachine is largest else _convert_to_signal(dataset, submachine)
        for submachine in submachines
    ]


def _convert_to_signal(dataset: ImitationDataset, submachine: Submachine) -> Submachine:
    """Return an equivalent submachine that copies a signal to its output, or else `submachine`."""
    transitions = submachine.transitions
    if any(len(transition.do) > 1 for transition in transitions):
        return submachine
    output_spec = dataset.outputs[submachine.output_indices[0]]
    name = make_unique_name(f"{output_spec.name}_wanted", set(dataset.column_names))
    signal: Signal | None
    if isinstance(output_spec.decoder, Scaled):
        value = transitions[0].do[0].value
        if len(transitions) > 1 or not isinstance(value, Element) or len(value.terms) < 2:
            return submachine
        signal = Signal(name, value, scale=output_spec.decoder.scale)
    else:
        signal = _build_relay_signal(submachine, name)
    if signal is None:
        return submachine
    identity = Element((Term(1, name),), 0, 0, signal.element.low, signal.element.high)
    transition = Link(do=(Assign(output_spec.name, identity),), to=SINGLE_STATE)
    return replace(
        submachine,
        states=(State(SINGLE_STATE, (transition,)),),
        signals=(*submachine.signals, signal),
    )


def _build_relay_signal(submachine: Submachine, name: str) -> Signal | None:
    """Return a 0/1 signal that is equivalent to `submachine`, or None if it is not a relay.

    A relay is a threshold on one sum, with or without hysteresis.
    """
    output_by_state = {
        transition.to: transition.do[0].value for transition in submachine.transitions
    }
    sums = set()
    bias_by_output = {}
    for state in submachine.states:
        values = [transition.do[0].value for transition in state.links]
        when = state.links[0].when
        if values not in ([0, 1], [1, 0]) or len(when) > 1 or not isinstance(when[0], Element):
            return None
        # The terms and the bias are normalized so that the output is 1 if their sum is positive.
        sign = 1 if values[0] else -1
        sums.add(
            tuple(
                Term(sign * term.weight, term.of, term.last, term.among) for term in when[0].terms
            )
        )
        bias = when[0].bias + 1 if values[0] else -when[0].bias
        bias_by_output[output_by_state[state.name]] = bias
    if len(sums) > 1:
        return None
    terms = sums.pop()
    if len(submachine.states) == 1:
        return Signal(name, Element(terms, bias_by_output.popitem()[1], 0, 0, 1))
    # A weight may have few significant bits, so each power of two in the hysteresis is a term.
    hysteresis = bias_by_output[1] - bias_by_output[0]
    magnitude = abs(hysteresis)
    powers = (1 << i for i in range(magnitude.bit_length()) if magnitude >> i & 1)
    feedback = (Term(power if hysteresis > 0 else -power, name, last=True) for power in powers)
    initial_value = int(output_by_state[submachine.states[0].name] == 1)
    return Signal(name, Element((*terms, *feedback), bias_by_output[0], 0, 0, 1), initial_value)
