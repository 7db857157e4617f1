"""Linear state feedback on delay lines, with integrators and anti-windup, as a `Template`.

A measurement enters once through its error, and its history as a delay line of its changes. Large
gains on changes therefore cancel exactly in the steady state, however they are rounded. The delay
line of an output holds its saturated values, so that it acts as an observer that cannot wind up.
Each output has one integrator, in its own codes, with back-calculation anti-windup.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hardwire._typing import Floats
from hardwire.identification.operands import Operand, OperandKind, OperandSpace
from hardwire.machine import Assign, Element, Input, Linear, Link, Scaled, Signal, State, Term
from hardwire.machine.base import CODE_LIMIT
from hardwire.names import make_unique_name
from hardwire.policies.builder import ONE, ZERO, make_delayed_feature
from hardwire.policies.template import Coefficient, Feature, Formula, Template
from hardwire.ports.port import encode_continuous_value, get_control_law_code_range, make_output
from hardwire.ports.wrapping import get_code_modulus
from hardwire.rollout.simulator import Simulator

_INT16_LIMITS = (-CODE_LIMIT, CODE_LIMIT)
_MIN_BLOCK_GAINS = 13
"""A law with fewer gains is easier to read as a formula than as a matrix."""
_MIN_CHANGE_LIMIT = 255
_NOISE_MODULUS = 2**15
_NOISE_MULTIPLIERS = (20077, 13533, 3533, 18165, 9365, 21437, 7429, 16765)
"""Multipliers of full-period linear congruential generators, one for each output in turn."""
_EXACT_WEIGHT_BITS = 15

type _Terms = list[tuple[Coefficient, Feature]]


@dataclass(frozen=True, eq=False)
class LinearLaw:
    """`action = operating point + gains @ values of operands`, in the user's units."""

    operands: tuple[Operand, ...]
    gains: Floats
    tracking_rates: Floats
    """For each output, the fraction of its saturation that leaves its integrator in one step."""

    def get_kind_mask(self, kind: OperandKind) -> NDArray[np.bool_]:
        return np.array([operand.kind is kind for operand in self.operands])

    @property
    def point(self) -> Floats:
        """The parameters of the template for `operands`."""
        has_integrator = self.gains[:, self.get_kind_mask(OperandKind.INTEGRAL)].any(axis=1)
        return np.append(self.gains, self.tracking_rates * has_integrator)


class Excitation(NamedTuple):
    """Low-pass filtered pseudorandom noise that a machine adds to each output."""

    amplitude: float
    """The standard deviation, as a fraction of half the output's range."""
    pole: float
    seed: int

    @property
    def point(self) -> Floats:
        """The parameters that follow those of the law."""
        noise_gain = self.amplitude * math.sqrt(3 * (1 - self.pole**2))
        return np.array([noise_gain, self.pole, 2 * (self.seed % (_NOISE_MODULUS // 2)) + 1])


@dataclass(frozen=True, eq=False)
class FeedbackFormat:
    """The fixed-point format of the controllers for one `space`."""

    simulator: Simulator
    space: OperandSpace
    inputs: tuple[Input, ...]
    change_limits: Floats
    """For each input, the magnitude at which its change saturates, in the user's units."""
    action_scales: Floats
    """Half the range of each output."""
    initial_action: Floats
    """The outputs that are assumed before the first step."""
    weight_bits: int | None
    """The user's limit on the significant bits of a weight."""
    guard_weight_bits: int

    def build_template(self, operands: Sequence[Operand], has_excitation: bool = False) -> Template:
        """Return the template of `LinearLaw.point`, followed by `Excitation.point` if requested."""
        return _TemplateBuilder(self, operands, has_excitation).build_template()


class _TemplateBuilder:
    def __init__(
        self, number_format: FeedbackFormat, operands: Sequence[Operand], has_excitation: bool
    ) -> None:
        self._format = number_format
        self._simulator = number_format.simulator
        self._operands = operands
        self._has_excitation = has_excitation
        self._outputs = tuple(map(make_output, self._simulator.outputs))
        self._used_names = {port.name for port in self._simulator.inputs + self._simulator.outputs}
        self._signals: list[Signal] = []
        self._formulas: list[Formula | None] = []
        self._features: dict[tuple[OperandKind, int], Feature] = {}
        self._first_rate_index = len(self._outputs) * len(operands)
        self._first_excitation_index = self._first_rate_index + len(self._outputs)
        kinds = {operand.kind for operand in operands}
        self._has_integrators = OperandKind.INTEGRAL in kinds
        self._is_block = self._first_rate_index >= _MIN_BLOCK_GAINS
        self._has_commands = (
            self._has_integrators or self._is_block or has_excitation or OperandKind.ACTION in kinds
        )
        self._command_names = [self._reserve_name(f"{spec.name}_command") for spec in self._outputs]
        self._demand_names = [self._reserve_name(f"{spec.name}_demand") for spec in self._outputs]

    def build_template(self) -> Template:
        rows = [self._create_row(i) for i in range(len(self._outputs))]
        values = self._add_commands(rows) if self._has_commands else self._add_direct_laws(rows)
        assignments = tuple(map(Assign, (spec.name for spec in self._outputs), values))
        skeleton = self._simulator.build_machine(
            self._format.inputs,
            [State("run", (Link(do=assignments, to="run"),))],
            self._signals,
            self._format.guard_weight_bits,
        )
        parameter_count = self._first_excitation_index
        weight_bits = self._format.weight_bits or _EXACT_WEIGHT_BITS
        if self._has_excitation:
            parameter_count += len(Excitation._fields)
            weight_bits = _EXACT_WEIGHT_BITS
        return Template(skeleton, self._formulas, parameter_count, weight_bits)

    def _create_row(self, output: int) -> Formula:
        """Return the formula of the unsaturated `output`, and add the signals that it reads."""
        terms: _Terms = []
        integrated_terms: _Terms = []
        bias = ZERO
        for column, operand in enumerate(self._operands):
            gain = _select_parameter(output * len(self._operands) + column)
            if operand.kind is OperandKind.CONSTANT:
                bias = gain
            elif operand.kind is OperandKind.INTEGRAL:
                error = self._get_feature(Operand(OperandKind.ERROR, operand.port))
                integrated_terms.append((gain, error))
            else:
                terms.append((gain, self._get_feature(operand)))
        if integrated_terms:
            terms.append((ONE, self._add_integrator(output, integrated_terms)))
        center, scale = self._get_output_scaling(output)
        max_weight = CODE_LIMIT if self._is_block else None
        return Formula(tuple(terms), bias, center, scale, max_weight=max_weight)

    def _add_direct_laws(self, rows: list[Formula]) -> list[Element]:
        self._formulas += rows
        return [_create_element(row, self._get_limits(i)) for i, row in enumerate(rows)]

    def _add_commands(self, rows: list[Formula]) -> list[Element]:
        """Add the saturated value of each of `rows` as a signal, and return copies of those."""
        has_demands = self._has_integrators or self._has_excitation
        excitations = [list(self._iterate_excitation_terms(i)) for i in range(len(rows))]
        for i, row in enumerate(rows):
            self._add_signal(
                self._demand_names[i] if has_demands else self._command_names[i],
                row,
                _INT16_LIMITS if has_demands else self._get_limits(i),
                unit=self._get_decoder(i).scale,
                reset=self._get_initial_code(i),
                block="gains" if self._is_block else None,
            )
        for i in range(len(rows) if has_demands else 0):
            demand = Feature(Term(0, self._demand_names[i]))
            self._add_signal(
                self._command_names[i],
                Formula(((ONE, demand), *excitations[i]), ZERO, scale=1.0),
                self._get_limits(i),
                unit=self._get_decoder(i).scale,
                reset=self._get_initial_code(i),
            )
        return [
            Element((Term(1, name),), 0, 0, *self._get_limits(i))
            for i, name in enumerate(self._command_names)
        ]

    def _add_integrator(self, output: int, terms: _Terms) -> Feature:
        name = self._reserve_name(f"{self._outputs[output].name}_integral")
        _, scale = self._get_output_scaling(output)
        integral = Feature(Term(0, name), 0.0, scale)
        applied = self._get_feature(Operand(OperandKind.ACTION, output, 1))
        demand = applied._replace(term=Term(0, self._demand_names[output], last=True))
        rate = _select_parameter(self._first_rate_index + output)
        terms = [(ONE, make_delayed_feature(integral)), *terms, (rate, applied), (-rate, demand)]
        formula = Formula(tuple(terms), ZERO, scale=scale)
        self._add_signal(name, formula, _INT16_LIMITS, unit=1 / scale, reset=0, carry=True)
        return integral

    def _iterate_excitation_terms(self, output: int) -> Iterator[tuple[Coefficient, Feature]]:
        """Add the signals of the excitation, if there is one, and yield its term."""
        if not self._has_excitation:
            return
        noise_gain, pole, increment = (
            _select_parameter(self._first_excitation_index + i) for i in range(3)
        )
        noise = Feature(Term(0, self._reserve_name("noise")))
        multiplier = Coefficient(_NOISE_MULTIPLIERS[output % len(_NOISE_MULTIPLIERS)])
        formula = Formula(((multiplier, make_delayed_feature(noise)),), increment, scale=1.0)
        limit = _NOISE_MODULUS // 2
        self._add_signal(
            noise.term.of,
            formula,
            (-limit, limit),
            reset=997 * output % limit,
            modulus=_NOISE_MODULUS,
        )
        _, scale = self._get_output_scaling(output)
        half_range = scale * self._format.action_scales[output]
        filtered = Feature(Term(0, self._reserve_name("excitation")))
        terms = (
            (pole, make_delayed_feature(filtered)),
            (noise_gain, noise._replace(scale=limit / half_range)),
        )
        formula = Formula(terms, ZERO, scale=1.0)
        self._add_signal(filtered.term.of, formula, _INT16_LIMITS, reset=0, carry=True)
        yield ONE, filtered

    def _get_feature(self, operand: Operand) -> Feature:
        """Return the feature whose normalized value is `operand`. First use adds its signal."""
        kind, port, delay = operand
        if (kind, port) not in self._features:
            create_feature = {
                OperandKind.ERROR: self._create_error,
                OperandKind.LEVEL: self._create_level,
                OperandKind.CHANGE: self._create_change,
                OperandKind.ACTION: self._create_previous_action,
                OperandKind.CLIPPED_ERROR: self._create_clipped_error,
            }[kind]
            self._features[kind, port] = create_feature(port)
        feature = self._features[kind, port]
        if kind is OperandKind.ACTION:
            delay -= 1
        return feature._replace(term=Term(0, feature.term.of, feature.term.last + delay))

    def _read_input(self, index: int, origin: float = 0.0) -> Feature:
        """Return the feature of the input `index` minus `origin`."""
        coder = self._get_coder(index)
        term = Term(0, self._format.inputs[index].name)
        return Feature(term, origin / coder.scale - coder.zero, 1 / coder.scale)

    def _create_level(self, index: int) -> Feature:
        return self._read_input(index, self._format.space.structure.means[index])

    def _create_error(self, index: int) -> Feature:
        space = self._format.space
        error = space.get_error(index)
        if error.setpoint is None and index not in space.unread_levels:
            reading = self._read_input(index, error.constant)
            return reading._replace(scale=-reading.scale)
        # The sum is exact, in the finer resolution of the two inputs.
        exponent = max(self._get_coder(i).k for i in error.input_indices)
        terms: list[Term] = []
        bias = 0 if error.setpoint is not None else round(math.ldexp(error.constant, exponent))
        for i, sign in zip(error.input_indices, (-1, 1), strict=False):
            coder = self._get_coder(i)
            weight = sign << (exponent - coder.k)
            terms.insert(0, Term(weight, self._format.inputs[i].name))
            bias += weight * coder.zero
        element = Element(tuple(terms), bias, exponent - self._get_coder(index).k, *_INT16_LIMITS)
        return self._add_difference("error", index, element)

    def _create_change(self, index: int) -> Feature:
        name = self._format.inputs[index].name
        limit = self._encode_limit(index, self._format.change_limits[index], _MIN_CHANGE_LIMIT)
        element = Element((Term(1, name), Term(-1, name, last=True)), 0, 0, -limit, limit)
        return self._add_difference("change", index, element, reset=0)

    def _create_clipped_error(self, index: int) -> Feature:
        error = self._get_feature(Operand(OperandKind.ERROR, index))
        limit = self._encode_limit(index, self._format.space.error_limits[index], 1)
        name = self._reserve_name(f"{self._format.inputs[index].name}_clipped_error")
        scale = abs(error.scale)
        formula = Formula(((ONE, error),), ZERO, scale=scale)
        self._add_signal(name, formula, (-limit, limit), unit=1 / scale)
        return Feature(Term(0, name), 0.0, scale)

    def _encode_limit(self, index: int, limit: float, min_codes: int) -> int:
        """Return `limit` in the codes of the input `index`, from `min_codes` up to int16."""
        return min(max(math.ceil(limit / self._get_coder(index).scale), min_codes), CODE_LIMIT)

    def _create_previous_action(self, output: int) -> Feature:
        term = Term(0, self._command_names[output], last=True)
        if self._is_overridden(output):
            spec = self._outputs[output]
            term = Term(0, self._reserve_name(f"{spec.name}_applied"))
            formula = Formula(((ONE, Feature(Term(0, spec.name, last=True))),), ZERO, scale=1.0)
            low, high = self._get_limits(output)
            limits = min(low, spec.safe), max(high, spec.safe)
            unit = self._get_decoder(output).scale
            self._add_signal(term.of, formula, limits, unit=unit, reset=spec.safe)
        return Feature(term, *self._get_output_scaling(output))

    def _add_difference(
        self, suffix: str, index: int, element: Element, reset: int | None = None
    ) -> Feature:
        """Add `element`, a difference in the codes of the input `index`, as a signal."""
        spec = self._format.inputs[index]
        unit = self._get_coder(index).scale
        period = self._format.space.ports[index].wrap
        modulus = get_code_modulus(spec, period) if period else None
        name = self._reserve_name(f"{spec.name}_{suffix}")
        self._signals.append(Signal(name, element, reset, scale=unit, modulus=modulus))
        self._formulas.append(None)
        return Feature(Term(0, name), 0.0, 1 / unit)

    def _add_signal(
        self,
        name: str,
        formula: Formula,
        limits: tuple[int, int],
        *,
        unit: float = 1.0,
        reset: int | None = None,
        carry: bool = False,
        modulus: int | None = None,
        block: str | None = None,
    ) -> None:
        element = _create_element(formula, limits)
        self._signals.append(Signal(name, element, reset, carry, unit, modulus, block))
        self._formulas.append(formula)

    def _is_overridden(self, output: int) -> bool:
        """Return whether a limit or a guard may make `output` differ from its command."""
        return self._outputs[output].is_limited or self._simulator.advice is not None

    def _get_initial_code(self, output: int) -> int:
        code = encode_continuous_value(
            self._get_decoder(output), self._format.initial_action[output]
        )
        if self._is_overridden(output):
            code = self._outputs[output].safe
        low, high = self._get_limits(output)
        return min(max(code, low), high)

    def _get_output_scaling(self, output: int) -> tuple[float, float]:
        """Return the code of `output` at the operating point, and its codes per unit."""
        decoder = self._get_decoder(output)
        center = self._format.space.action_center[output] / decoder.scale - decoder.zero
        return float(center), 1 / decoder.scale

    def _get_limits(self, output: int) -> tuple[int, int]:
        return get_control_law_code_range(self._simulator.outputs[output])

    def _get_coder(self, index: int) -> Linear:
        coder = self._format.inputs[index].coder
        assert isinstance(coder, Linear)
        return coder

    def _get_decoder(self, output: int) -> Scaled:
        decoder = self._outputs[output].decoder
        assert isinstance(decoder, Scaled)
        return decoder

    def _reserve_name(self, name: str) -> str:
        return make_unique_name(name, self._used_names)


def _select_parameter(index: int) -> Coefficient:
    return Coefficient(gain=1.0, linear_index=index)


def _create_element(formula: Formula, limits: tuple[int, int]) -> Element:
    return Element(tuple(feature.term for _, feature in formula.terms), 0, 0, *limits)
