"""Gaines and Quarmby's Figure 1 as a `Machine`: input encoders, adaptive elements and decoders."""

from collections.abc import Mapping

import numpy as np

from hardwire._typing import Floats, Ints
from hardwire.errors import InputError, suggest_names
from hardwire.machine import (
    Assign,
    Element,
    Input,
    Largest,
    Linear,
    Link,
    Output,
    Scaled,
    Signal,
    State,
    Term,
)
from hardwire.machine.runtime.adaptive_element import make_adaptive_spec
from hardwire.names import make_unique_name
from hardwire.policies.encodings import build_codebook, compute_level_thresholds
from hardwire.ports.port import Port, make_output
from hardwire.rollout.random_policy import get_exploration_range
from hardwire.rollout.simulator import Simulator
from hardwire.training.config import TrainingConfig

DEFAULT_INPUT_LEVELS = 12
DEFAULT_OUTPUT_LEVELS = 2
MAX_LEVELS = 256


class ThresholdArchitecture:
    """Builds `machine`, a single-state threshold controller whose adaptive weights are all zero.

    The quantization levels of each continuous input are fitted to `observations`, which has one
    row per step and one column per input.
    """

    def __init__(self, simulator: Simulator, config: TrainingConfig, observations: Floats) -> None:
        self._encoding = config.code or "thermometer"
        self._levels = config.levels
        self._used_names = {port.name for port in simulator.inputs + simulator.outputs}
        self._validate_level_names()
        self._signals: list[Signal] = []

        inputs = simulator.fit_inputs(observations)
        feature_names = [
            name
            for i, input_spec in enumerate(inputs)
            for name in self._add_encoder(input_spec, observations[:, i])
        ]
        feature_names.append(self._add_signal("one", Element(bias=1, low=1, high=1)))

        self.adaptive_spec = make_adaptive_spec(config.bound, config.probability)
        zero_terms = tuple(Term(0, name) for name in feature_names)
        self._adaptive_element = Element(zero_terms, low=0, high=1, adaptive=self.adaptive_spec)

        self._output_codebooks: list[tuple[Floats, Ints]] = []
        """For each output, the value of each level and the codeword of each level."""
        outputs = tuple(map(make_output, simulator.outputs))
        assignments = tuple(map(self._add_decoder, simulator.outputs, outputs))
        states = [State("run", _build_transitions(assignments))]
        self.machine = simulator.build_machine(inputs, states, self._signals, config.weight_bits)

    def encode_action(self, action: Floats) -> Ints:
        """Return each adaptive element's target, +1 or -1, for the levels nearest to `action`."""
        codewords = [
            codebook[np.abs(level_values - value).argmin()]
            for (level_values, codebook), value in zip(self._output_codebooks, action, strict=True)
        ]
        return np.concatenate(codewords)

    def encode_advice(self, output_index: int, value: float, is_recommended: bool) -> Ints:
        """Return each adaptive element's target for advice about the output at `output_index`.

        The target is the codeword of the level nearest to `value` if `is_recommended`, and of the
        farthest level otherwise. The elements of the other outputs get 0, which means no target.
        """
        codewords = [
            np.zeros(codebook.shape[1], np.int64) for _, codebook in self._output_codebooks
        ]
        level_values, codebook = self._output_codebooks[output_index]
        distances = np.abs(level_values - value)
        level = distances.argmin() if is_recommended else distances.argmax()
        codewords[output_index] = codebook[level]
        return np.concatenate(codewords)

    def _validate_level_names(self) -> None:
        if not isinstance(self._levels, Mapping):
            return
        for name in self._levels:
            if name not in self._used_names:
                suggestion = suggest_names(name, self._used_names)
                raise InputError(f'`levels`: no input or output is named "{name}".{suggestion}')

    def _get_level_count(self, name: str, default: int) -> int:
        return self._levels.get(name, default) if isinstance(self._levels, Mapping) else default

    def _add_signal(self, name: str, element: Element) -> str:
        """Add a signal that `element` computes, and return its unique name, based on `name`."""
        self._signals.append(Signal(make_unique_name(name, self._used_names), element))
        return self._signals[-1].name

    def _add_bit(self, name: str, terms: list[Term], bias: int) -> str:
        """Add a signal that clips the sum of `terms` and `bias` to ±1, and return its name."""
        return self._add_signal(name, Element(tuple(terms), bias, low=-1, high=1))

    def _add_encoder(self, input_spec: Input, samples: Floats) -> list[str]:
        """Add the signals, each +1 or -1, that encode one input, and return their names."""
        name = input_spec.name
        if isinstance(input_spec.coder, Linear):
            return self._add_continuous_encoder(name, input_spec.coder, samples)
        return self._add_discrete_encoder(name, input_spec.coder.count)

    def _add_discrete_encoder(self, name: str, symbol_count: int) -> list[str]:
        """Add a one-hot encoder, whatever the configured encoding, since symbols are unordered."""
        if symbol_count > MAX_LEVELS:
            raise InputError(
                f'Input "{name}" has {symbol_count} symbols, but this method supports at most '
                f'{MAX_LEVELS}. Use `method="planning"`.'
            )
        bit_names = []
        for i, column in enumerate(build_codebook("one-hot", symbol_count).T):
            symbols = tuple(np.flatnonzero(column > 0).tolist())
            bit_names.append(self._add_bit(f"{name}_bit{i}", [Term(2, name, among=symbols)], -1))
        return bit_names

    def _add_continuous_encoder(self, name: str, coder: Linear, samples: Floats) -> list[str]:
        default_count = self._levels if isinstance(self._levels, int) else DEFAULT_INPUT_LEVELS
        level_count = self._get_level_count(name, default_count)
        thermometer_bits = [
            self._add_bit(f"{name}_above{i}", [Term(2, name)], 1 - 2 * threshold)
            for i, threshold in enumerate(compute_level_thresholds(coder, samples, level_count))
        ]
        if self._encoding == "thermometer" or len(thermometer_bits) < 2:
            return thermometer_bits

        # A bit of any other encoding is a signed sum of the thermometer bits at which it changes.
        codebook = build_codebook(self._encoding, len(thermometer_bits) + 1)
        bit_names = []
        for i, column in enumerate(codebook.T.tolist()):
            changes = zip(np.diff(column).tolist(), thermometer_bits, strict=True)
            terms = [Term(change // 2, bit_name) for change, bit_name in changes if change]
            bit_names.append(self._add_bit(f"{name}_bit{i}", terms, (column[0] + column[-1]) // 2))
        return bit_names

    def _add_decoder(self, port: Port, output_spec: Output) -> Assign:
        """Add one adaptive element for each bit of an output, and return the output's assignment.

        The assignment selects the level whose codeword has the minimum Hamming distance to the
        responses of those elements.
        """
        decoder = output_spec.decoder
        if isinstance(decoder, Scaled):
            low, high = get_exploration_range(port, decoder)
            level_count = self._get_level_count(port.name, DEFAULT_OUTPUT_LEVELS)
            level_values = np.linspace(low, high, level_count)
            codes = np.rint(level_values / decoder.scale).astype(np.int64) - decoder.zero
        elif decoder.count > MAX_LEVELS:
            raise InputError(
                f'Output "{port.name}" has {decoder.count} discrete values, but this method '
                f"supports at most {MAX_LEVELS}."
            )
        else:
            codes = np.arange(decoder.count)
            level_values = (codes + decoder.start).astype(float)
        codebook = build_codebook(self._encoding, len(codes))
        self._output_codebooks.append((level_values, codebook))
        bit_names = [
            self._add_signal(f"{port.name}_bit{i}", self._adaptive_element)
            for i in range(codebook.shape[1])
        ]
        negated_distances = tuple(
            Element(tuple(map(Term, codeword, bit_names)), -codeword.count(1))
            for codeword in codebook.tolist()
        )
        return Assign(port.name, Largest(tuple(codes.tolist()), negated_distances))


def _build_transitions(assignments: tuple[Assign, ...]) -> tuple[Link, ...]:
    """Return the self-transitions that perform `assignments`.

    A single output with two levels needs only a condition, and no argmax.
    """
    match assignments:
        case [Assign(name, Largest((off_code, on_code), (_, condition)))]:
            return (
                Link(when=(condition,), do=(Assign(name, on_code),), to="run"),
                Link(do=(Assign(name, off_code),), to="run"),
            )
    return (Link(do=assignments, to="run"),)
