"""Safety properties in the user's units, proved or refuted by a shortest counterexample."""

import bisect
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import z3

from hardwire.language.conditions import Bound, Extreme, IsMissing, OneOf, Predicate, convert_to_dnf
from hardwire.language.parse import parse_expression
from hardwire.machine import MISSING, Cuts, Integers, Linear, Machine, Scaled, Symbols
from hardwire.machine.coders import FLOAT32_MAX, round_to_float32
from hardwire.verification.model_checker import (
    ReachabilityResult,
    check_reachability,
    check_satisfiability,
)
from hardwire.verification.smt_encoding import Formula, Frame, TransitionSystem

type _Trace = tuple[dict[str, Any], ...]
"""The readings of each step, by input name."""

_GRID_FRACTION_BITS = (0, 4, 9, 16, 24, 60)
"""The grids on which counterexample readings are sought, in bits below the coder's step."""
_MIN_COUNTEREXAMPLE_SECONDS = 1


@dataclass(frozen=True)
class Proof:
    """The result of checking that the condition `claim` never holds. `holds` is None if undecided.

    If `holds` is False, `inputs` is a shortest counterexample: one row for each step, in the
    user's units, with None for a missing reading.
    """

    claim: str
    holds: bool | None
    steps: int
    """No counterexample has this many steps or fewer."""
    inputs: _Trace = ()


class SafetyProperty:
    """The property that `condition` is false in every step of `machine`.

    The condition may use the inputs, the outputs, and `state`, the state in which a step ends.
    """

    def __init__(self, machine: Machine, condition: str) -> None:
        self._machine = machine
        self._condition = condition
        self._coders: dict[str, Any] = {
            "state": Symbols(tuple(state.name for state in machine.states)),
            **{input_spec.name: input_spec.coder for input_spec in machine.inputs},
            **{output_spec.name: output_spec.decoder for output_spec in machine.outputs},
        }
        vocabulary = {
            name: coder if isinstance(coder, Symbols | Integers) else None
            for name, coder in self._coders.items()
        }
        clauses = convert_to_dnf(parse_expression(condition, "`never`"), vocabulary)
        wide_names = {input_spec.name for input_spec in machine.inputs if input_spec.is_wide}
        self._clauses = [
            tuple(_round_threshold(predicate, wide_names) for predicate in clause)
            for clause in clauses
        ]
        for predicate in (predicate for clause in self._clauses for predicate in clause):
            if isinstance(predicate, Extreme):
                raise predicate.node.create_error(
                    f'"{predicate.node.text}" is too vague to prove. Give a number.'
                )
        self._protected_inputs = {
            input_spec.name for input_spec in machine.inputs if input_spec.is_protected
        }
        self._real_values: dict[Frame, dict[str, Formula]] = {}

    def prove(self, timeout_seconds: float) -> Proof:
        """Run the model checker. A counterexample counts only if the interpreter reproduces it."""
        deadline = time.perf_counter() + timeout_seconds
        system = TransitionSystem(self._machine)
        result = check_reachability(system, self._encode_condition, timeout_seconds)
        safe_step_count = len(result.frames) - 1
        if result.is_reachable is False:
            return Proof(self._condition, True, safe_step_count)
        if result.is_reachable:
            for trace in self._iterate_traces(result, deadline):
                if self._is_counterexample(trace):
                    return Proof(self._condition, False, safe_step_count, trace)
        return Proof(self._condition, None, safe_step_count)

    def _encode_condition(self, frame: Frame) -> Formula:
        return z3.Or(
            [
                z3.And([self._encode_predicate(predicate, frame) for predicate in clause])
                for clause in self._clauses
            ]
        )

    def _encode_predicate(self, predicate: Predicate, frame: Frame) -> Formula:
        codes = {"state": frame.next_memory[0]} | frame.inputs | frame.outputs

        def is_missing(name: str) -> Formula:
            return frame.is_missing.get(name, z3.BoolVal(False))

        if isinstance(predicate, OneOf):
            is_member = z3.Or([codes[predicate.name] == code for code in predicate.codes])
            return z3.And(is_member, z3.Not(is_missing(predicate.name)))
        if isinstance(predicate, IsMissing):
            return is_missing(predicate.name) == predicate.holds
        assert isinstance(predicate, Bound)
        weights = predicate.weights
        if len(weights) == 1 and weights[0][0] in frame.outputs:
            return self._encode_output_threshold(predicate, frame)
        total = z3.Sum(
            [z3.RealVal(weight) * self._get_real_value(name, frame) for name, weight in weights]
        )
        limit = z3.RealVal(predicate.limit)
        is_present = (z3.Not(is_missing(name)) for name, _ in weights)
        return z3.And(total > limit if predicate.strict else total >= limit, *is_present)

    def _encode_output_threshold(self, bound: Bound, frame: Frame) -> Formula:
        """Encode `bound` on one output as a threshold on its code. A decoder is monotonic."""
        ((name, weight),) = bound.weights
        sign = 1 if weight > 0 else -1

        def is_satisfied(signed_code: int) -> bool:
            value = _decode_value(self._coders[name], sign * signed_code)
            return _evaluate_bound(bound, {name: value})

        first_index = bisect.bisect(range(MISSING, -MISSING + 1), False, key=is_satisfied)
        return sign * frame.outputs[name] >= MISSING + first_index

    def _get_real_value(self, name: str, frame: Frame) -> Formula:
        """Return a real variable that is consistent with the code of `name` in `frame`."""
        real_values = self._real_values.setdefault(frame, {})
        if name not in real_values:
            value = frame.add_free_variable(z3.FreshReal())
            real_values[name] = value
            code = (frame.inputs | frame.outputs)[name]
            is_clamped = name not in self._protected_inputs
            coder = self._coders[name]
            is_missing = code == self._machine.missing_code
            if isinstance(coder, Linear) and coder.modulus:
                is_clamped = False
                code = code + coder.modulus * frame.add_free_variable(z3.FreshInt())
            frame.constraints.append(
                z3.Or(is_missing, _encode_quantization(coder, code, value, is_clamped))
            )
        return real_values[name]

    def _iterate_traces(self, result: ReachabilityResult, deadline: float) -> Iterator[_Trace]:
        """Yield candidate counterexamples with readings on increasingly fine binary grids.

        The solver's readings are real numbers, and those on a coarse grid fit in a float32.
        """
        solver = result.solver
        last_frame = result.frames[-1]
        real_inputs = {
            name: value
            for name, value in self._real_values.get(last_frame, {}).items()
            if name in last_frame.inputs
        }
        deadline = max(deadline, time.perf_counter() + _MIN_COUNTEREXAMPLE_SECONDS)
        for bits in _GRID_FRACTION_BITS:
            grid_constraints = [
                z3.IsInt(value * 2**bits / _encode_real(getattr(self._coders[name], "scale", 1)))
                for name, value in real_inputs.items()
            ]
            solver.push()
            solver.add(self._encode_condition(last_frame), *grid_constraints)
            if check_satisfiability(solver, deadline - time.perf_counter()) == z3.sat:
                model = solver.model()
                yield tuple(
                    self._extract_readings(model, frame, real_inputs if frame is last_frame else {})
                    for frame in result.frames
                )
            solver.pop()

    def _extract_readings(
        self, model: Formula, frame: Frame, real_inputs: Mapping[str, Formula]
    ) -> dict[str, Any]:
        """Return the readings of `frame` in `model`: from `real_inputs`, or else from the codes."""
        readings = {}
        for name, code_variable in frame.inputs.items():
            code = model.eval(code_variable, model_completion=True).as_long()
            real_value = None
            if name in real_inputs:
                real_value = model.eval(real_inputs[name], model_completion=True).as_fraction()
            is_missing = code == self._machine.missing_code
            coder = self._coders[name]
            readings[name] = None if is_missing else _choose_reading(coder, code, real_value)
        return readings

    def _is_counterexample(self, trace: _Trace) -> bool:
        """Replay `trace` in the interpreter, and return whether the condition holds at its end."""
        machine = self._machine.replace(observation=None, action=None, tariff=None)
        run = machine.start()
        action = [run.step(row) for row in trace][-1]
        output_names = [output_spec.name for output_spec in machine.outputs]
        values = {"state": run.state, **trace[-1], **dict.fromkeys(run.faults)}
        values.update(zip(output_names, action if len(output_names) > 1 else [action], strict=True))

        def is_satisfied(predicate: Predicate) -> bool:
            if isinstance(predicate, Bound):
                return _evaluate_bound(predicate, values)
            value = values[predicate.name]
            if not isinstance(predicate, OneOf):
                return (value is None) == predicate.holds
            coder = self._coders[predicate.name]
            return value in [_choose_reading(coder, code, None) for code in predicate.codes]

        return any(all(map(is_satisfied, clause)) for clause in self._clauses)


def _round_threshold(predicate: Predicate, wide_names: set[str]) -> Predicate:
    """Round the threshold of a bound on one variable to a float32, or in `wide_names` a double.

    An output that prints as 0.7 is a float32 just below 0.7, and must still satisfy `>= 0.7`.
    """
    if not isinstance(predicate, Bound) or len(predicate.weights) > 1:
        return predicate
    name, weight = predicate.weights[0]
    threshold = predicate.limit / weight
    if abs(threshold) > FLOAT32_MAX:
        return predicate
    rounded = float(threshold) if name in wide_names else round_to_float32(float(threshold))
    return predicate._replace(limit=weight * Fraction(rounded))


def _encode_real(number: float) -> Formula:
    """Return the exact binary value of `number` as a Z3 rational."""
    return z3.RealVal(Fraction(number))


def _evaluate_bound(bound: Bound, values: Mapping[str, Any]) -> bool:
    """Return whether `values` satisfy `bound`. A missing value makes it false."""
    if any(values[name] is None for name, _ in bound.weights):
        return False
    total = sum(weight * Fraction(values[name]) for name, weight in bound.weights)
    return bool(total > bound.limit if bound.strict else total >= bound.limit)


def _decode_value(decoder: Scaled, code: int) -> float:
    """Decode `code` in float32 arithmetic."""
    with np.errstate(over="ignore"):
        value = float(np.float32(code + decoder.zero) * np.float32(decoder.scale))
    return min(max(value, decoder.low), decoder.high)


def _encode_quantization(
    coder: Linear | Cuts | Scaled, code: Formula, value: Formula, is_clamped: bool
) -> Formula:
    """Return the constraint that the real `value` corresponds to `code` under `coder`.

    If `is_clamped`, the extreme codes of a linear coder also represent all values beyond them.
    """
    if isinstance(coder, Cuts):
        constraints = [
            (code > i) == (value >= _encode_real(point)) for i, point in enumerate(coder.points)
        ]
        if coder.valid_range:
            low, high = map(_encode_real, coder.valid_range)
            constraints += low <= value, value <= high
        return z3.And(constraints)
    nominal_value = z3.ToReal(code + coder.zero) * _encode_real(coder.scale)
    if isinstance(coder, Linear):
        is_below_next_code = value < nominal_value + _encode_real(coder.scale)
        if not is_clamped:
            return z3.And(nominal_value <= value, is_below_next_code)
        return z3.And(
            z3.Or(code == coder.low, nominal_value <= value),
            z3.Or(code == coder.high, is_below_next_code),
        )
    low, high = _encode_real(coder.low), _encode_real(coder.high)
    # Decoding in float32 is exact if the scale is a power of two and the offset is small.
    is_exact = math.frexp(coder.scale)[0] == 0.5 and abs(coder.zero) < 2**23
    max_error = _encode_real(0 if is_exact else max(-coder.low, coder.high) / 2**22)
    clamped = z3.If(nominal_value < low, low, z3.If(nominal_value > high, high, nominal_value))
    return z3.And(
        clamped - max_error <= value, value <= clamped + max_error, low <= value, value <= high
    )


def _choose_reading(coder: Any, code: int, real_value: Fraction | None) -> Any:
    """Return a reading that `coder` maps to `code`: the float nearest to any `real_value`."""
    if isinstance(coder, Symbols):
        return coder.names[code]
    if isinstance(coder, Integers):
        return coder.start + code
    if real_value is not None:
        value = float(real_value)
    elif isinstance(coder, Linear):
        value = (code + coder.zero) * coder.scale
    else:
        first_point = coder.points[0] if coder.points else 0.0
        value = coder.points[code - 1] if code else first_point - max(abs(first_point), 1)
        if coder.valid_range:
            value = max(value, coder.valid_range[0])
    if isinstance(coder, Linear) and coder.is_wide:
        return value
    return float(np.float32(min(max(value, -FLOAT32_MAX), FLOAT32_MAX)))
