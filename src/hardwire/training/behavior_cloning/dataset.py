"""Conversion of demonstrations to a regression data set of operand codes and target codes."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from hardwire._typing import Floats
from hardwire.machine import (
    Assign,
    Decoder,
    Element,
    Input,
    Linear,
    Link,
    Machine,
    Output,
    Scaled,
    State,
    Term,
)
from hardwire.machine.base import CODE_LIMIT
from hardwire.machine.encoding import encode_readings
from hardwire.machine.runtime.interpreter import FAULT
from hardwire.machine.runtime.replay import replay_episodes
from hardwire.names import make_unique_name
from hardwire.training.dagger import Demonstration


class CloningDataset:
    """A random sample of at most `max_row_count` steps of `demonstrations`.

    `machine` provides the coders and the signals that `terms` read.

    Attributes:
        operands: The operand of each of `terms`, indexed by sampled step and term.
        target_codes: The teacher's actions in output codes, indexed by sampled step and output.
            They are NaN in a step in which a continuous reading is missing.
    """

    def __init__(
        self,
        machine: Machine,
        terms: Sequence[Term],
        demonstrations: Sequence[Demonstration],
        max_row_count: int,
        rng: np.random.Generator,
    ) -> None:
        lengths = np.array([len(episode.inputs) for episode in demonstrations])
        step_count = int(lengths.sum())
        # A long episode, in which a poor policy makes no progress, must not dominate the sample.
        weights = np.repeat(1 / np.maximum(lengths, np.median(lengths)), lengths)
        row_indices = rng.choice(
            step_count, min(max_row_count, step_count), replace=False, p=weights / weights.sum()
        )

        inputs = np.concatenate([episode.inputs for episode in demonstrations])
        actions = np.concatenate([episode.actions for episode in demonstrations])
        rows = np.column_stack([inputs, np.rint(_encode_actions(machine.outputs, actions))])
        program = _build_probe_machine(machine, terms).runtime.program
        replay = replay_episodes(
            program.bytecode[None], program.memory[None], rows, np.cumsum(lengths)
        )
        self.operands: Floats = replay.actions[0, row_indices, len(machine.outputs) :]

        target_actions = np.concatenate([episode.target_actions for episode in demonstrations])
        self.target_codes = _encode_actions(machine.outputs, target_actions[row_indices])
        self.target_codes[replay.flags[0, row_indices] & FAULT != 0] = np.nan


def _build_probe_machine(machine: Machine, terms: Sequence[Term]) -> Machine:
    """Return a machine with the signals of `machine`, and an additional output for each of `terms`.

    Each original output copies its code from an additional input, so that terms and signals read
    the demonstrated action as the previous output (teacher forcing). The inputs have no fault
    policy, so a reading outside the valid range saturates.
    """
    used_names = set(machine.names)
    inputs = [Input(input_spec.name, input_spec.coder) for input_spec in machine.inputs]
    outputs = []
    assignments = []
    for output_spec in machine.outputs:
        action_name = make_unique_name(f"action{len(inputs)}", used_names)
        inputs.append(Input(action_name, Linear(0)))
        outputs.append(Output(output_spec.name, output_spec.decoder, output_spec.safe))
        low, high = machine.ranges.of[output_spec.name]
        value = Element((Term(1, action_name),), low=low, high=high)
        assignments.append(Assign(output_spec.name, value))
    for i, term in enumerate(terms):
        operand_name = make_unique_name(f"operand{i}", used_names)
        outputs.append(Output(operand_name, Scaled(1.0, -CODE_LIMIT, CODE_LIMIT)))
        value = Element((replace(term, weight=1),), low=-CODE_LIMIT, high=CODE_LIMIT)
        assignments.append(Assign(operand_name, value))
    return Machine(
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        signals=machine.signals,
        states=(State("run", (Link(do=tuple(assignments), to="run"),)),),
    )


def _encode_actions(outputs: Sequence[Output], actions: Floats) -> Floats:
    """Convert each column of `actions` to the codes of its output."""
    return np.column_stack(
        [
            _encode_output_values(output_spec.decoder, values)
            for output_spec, values in zip(outputs, actions.T, strict=True)
        ]
    )


def _encode_output_values(decoder: Decoder, values: Floats) -> Floats:
    """Convert physical `values` to codes. The codes of a continuous output are not rounded."""
    if isinstance(decoder, Scaled):
        return np.clip(values, decoder.low, decoder.high) / decoder.scale - decoder.zero
    return encode_readings(decoder, values)
