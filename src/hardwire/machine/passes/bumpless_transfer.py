"""A manual mode with bumpless transfer from manual to automatic control.

The pass adds the input `manual` and, for each output, a readback input with the value that is
actually applied. While `manual` is 1, each output tracks its readback, so the machine's memory
matches the applied values. After `manual` returns to 0, each continuous output ramps to the value
that the original links compute.
"""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from hardwire.errors import InputError
from hardwire.machine.base import CODE_LIMIT
from hardwire.machine.coders import Integers, Linear, Scaled
from hardwire.machine.model import (
    Among,
    Assign,
    Element,
    Input,
    Link,
    Machine,
    Output,
    Signal,
    Term,
    Value,
)
from hardwire.machine.ranges import get_declared_range
from hardwire.names import make_unique_name

RAMP_STEPS = 32
"""The number of steps in which a continuous output can cross its whole range after a transfer."""
_READBACK_FRACTION_BITS = 13
"""The fixed-point precision of the factor that converts a readback code to an output code."""


def add_bumpless_transfer(machine: Machine) -> Machine:
    if machine.tariff:
        raise InputError(
            "A recognizer learned from a table drives no actuator, so it has no handover."
        )
    return _TransferBuilder(machine).build_machine()


def make_output_readback(output: Output, name: str) -> tuple[Input, Element]:
    """Return an input `name` that reads back `output`, and an element for the output's code."""
    decoder = output.decoder
    if not isinstance(decoder, Scaled):
        return Input(name, decoder), Element((Term(1, name),), low=0, high=decoder.count - 1)
    exponent = -math.ceil(math.log2(decoder.scale))
    ratio = 2.0**-exponent / decoder.scale  # Output codes per readback code.
    bounds = math.floor(decoder.low / decoder.scale), math.ceil(decoder.high / decoder.scale)
    low, high = (min(max(bound - decoder.zero, -CODE_LIMIT), CODE_LIMIT) for bound in bounds)
    coder = Linear(
        exponent, round(decoder.zero / ratio), math.floor(low / ratio), math.ceil(high / ratio)
    )
    shift = 0 if ratio == 1 else _READBACK_FRACTION_BITS
    output_code = Element((Term(round(ratio * 2**shift), name),), shift=shift, low=low, high=high)
    return Input(name, coder, output.unit), output_code


class _TransferBuilder:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._used_names = set(machine.names)
        self._manual_name = make_unique_name("manual", self._used_names)
        self._timer_name = make_unique_name("easing", self._used_names)
        # The ramp timer saturates in manual mode, and counts down to 0 in automatic mode.
        timer_terms = (
            Term(1, self._timer_name, last=True),
            Term(RAMP_STEPS + 2, self._manual_name, among=(1,)),
        )
        timer = Element(timer_terms, bias=-1, low=0, high=RAMP_STEPS + 1)
        self._new_signals = [Signal(self._timer_name, timer, reset=0)]
        self._readback_inputs: dict[str, Input] = {}
        self._readback_codes: dict[str, Element] = {}
        for output in machine.outputs:
            name = make_unique_name(f"{output.name}_now", self._used_names)
            readback_input, readback_code = make_output_readback(output, name)
            self._readback_inputs[output.name] = readback_input
            self._readback_codes[output.name] = readback_code
        self._ramped_assignments: dict[Assign, Assign] = {}

    def build_machine(self) -> Machine:
        machine = self._machine
        states = []
        for state in machine.states:
            links = (variant for link in state.links for variant in self._expand_link(link))
            states.append(replace(state, links=tuple(links)))
        is_protected = any(input_spec.is_protected for input_spec in machine.inputs)
        manual_input = Input(
            self._manual_name, Integers(2), on_fault="safe" if is_protected else None
        )
        return machine.replace(
            inputs=(*machine.inputs, manual_input, *self._readback_inputs.values()),
            outputs=tuple(
                replace(output, unless=self._manual_name) if output.is_limited else output
                for output in machine.outputs
            ),
            signals=(*machine.signals, *self._new_signals),
            states=tuple(states),
            observation=None,
        )

    def _expand_link(self, link: Link) -> Iterator[Link]:
        """Yield the manual-mode variant of `link`, its ramping variant if any, and `link`."""
        tracking_assignments = tuple(
            Assign(assignment.name, self._readback_codes.get(assignment.name, assignment.value))
            for assignment in link.do
        )
        is_manual = Among(self._manual_name, (1,))
        yield Link(when=(*link.when, is_manual), do=tracking_assignments, to=link.to)
        ramped_assignments = tuple(map(self._ramp_assignment, link.do))
        if ramped_assignments != link.do:
            is_ramping = Element((Term(1, self._timer_name),), bias=-1)
            yield Link(when=(*link.when, is_ramping), do=ramped_assignments, to=link.to)
        yield link

    def _ramp_assignment(self, assignment: Assign) -> Assign:
        """Return `assignment`, with a slew-rate limit if it sets a continuous output."""
        name = assignment.name
        readback_input = self._readback_inputs.get(name)
        if readback_input is None or not isinstance(readback_input.coder, Linear):
            return assignment
        if assignment not in self._ramped_assignments:
            scale = readback_input.coder.scale
            low, high = get_declared_range(self._readback_codes[name])
            max_change = max(math.ceil((high - low) / RAMP_STEPS), 1)
            target_name = self._add_signal(f"{name}_wanted", assignment.value, scale)
            difference_terms = Term(1, target_name), Term(-1, name, last=True)
            change = Element(difference_terms, low=-max_change, high=max_change)
            change_name = self._add_signal(f"{name}_move", change, scale)
            ramp = Element((Term(1, name, last=True), Term(1, change_name)), low=low, high=high)
            self._ramped_assignments[assignment] = Assign(name, ramp)
        return self._ramped_assignments[assignment]

    def _add_signal(self, name: str, value: Value, scale: float) -> str:
        """Add a signal that computes `value`, and return its name, made unique."""
        if isinstance(value, int):
            value = Element(bias=value, low=value, high=value)
        if not isinstance(value, Element):
            raise InputError(
                f"{name}: a continuous output that is selected by Largest cannot be ramped."
            )
        unique_name = make_unique_name(name, self._used_names)
        self._new_signals.append(Signal(unique_name, value, scale=scale))
        return unique_name
