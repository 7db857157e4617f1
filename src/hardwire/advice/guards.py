"""Compilation of hard rules to guards that hold for every valid reading despite quantization."""

import itertools
import math
from collections.abc import Iterator, Sequence
from enum import IntEnum
from fractions import Fraction

from hardwire.advice.regions import Region
from hardwire.advice.rules import Rule, requires_missing_input
from hardwire.errors import InputError
from hardwire.language.conditions import Bound, Clause, IsMissing, OneOf, Predicate
from hardwire.machine import (
    Among,
    Assign,
    Condition,
    Element,
    Guard,
    Input,
    Linear,
    Missing,
    Output,
    Term,
)
from hardwire.machine.base import CODE_LIMIT, SUM_LIMIT
from hardwire.machine.coders import FLOAT32_MAX
from hardwire.ports.input_quantization import encode_reading
from hardwire.ports.port import Port

MAX_CLOSE_PAIRS = 2000
"""The limit on pairs of clauses that need a linear program to be proved disjoint."""
_MAX_GUARDS = 20_000
_MAX_BIAS = SUM_LIMIT // 2


class _Priority(IntEnum):
    """The sort key of a guard. Where two guards force the same output, the later one wins."""

    SOFT_MISSING = 0
    """A "sensible" rule on a missing reading."""
    ALWAYS = 1
    ALWAYS_ON_FAULT = 2
    """The variant of an "always" rule that forces the safe value while its input is faulty."""
    ALWAYS_MISSING = 3
    """An "always" rule on a missing reading."""


def check_guard_count(rules: Sequence[Rule]) -> None:
    """Raise InputError if `rules` can expand to too many guards.

    The count is exponential in the predicates of a clause, so it is checked before the expansion.
    """
    guard_count = 0
    for rule in rules:
        for clause in rule.when:
            present_inputs = _find_present_inputs(clause)
            guard_count += math.prod(
                1 + _count_extra_cases(predicate, present_inputs) for predicate in clause
            )
        if guard_count > _MAX_GUARDS:
            raise InputError(
                f"{rule.line_location}: the rules up to this line exceed the limit of "
                f"{_MAX_GUARDS:,} guards. Use fewer comparisons in a rule."
            )


class GuardBuilder:
    """Builds guards for a machine with the given `inputs`, which quantize `ports`."""

    def __init__(self, ports: Sequence[Port], inputs: Sequence[Input], weight_bits: int) -> None:
        self._coders = {
            input_spec.name: input_spec.coder
            for input_spec in inputs
            if isinstance(input_spec.coder, Linear)
        }
        self._integer_inputs = {port.name for port in ports if port.integer}
        self._weight_bits = weight_bits
        self._close_pair_count = 0

    def build_guards(self, rules: Sequence[Rule], outputs: Sequence[Output]) -> tuple[Guard, ...]:
        """Return the guards of `rules` in order of increasing priority.

        A guard is inactive while an input that it reads is faulty. A rule that forces the safe
        value gets additional guards that are active then.
        """
        prioritized_guards: list[tuple[_Priority, Guard]] = []
        for rule in rules:
            output_spec = outputs[rule.output]
            assignments = (Assign(output_spec.name, rule.code),)
            clauses = [clause for clause in rule.when if self._can_hold(clause)]
            if not clauses:
                raise rule.node.create_error(
                    "this rule's condition can never hold for valid readings."
                )
            for clause in clauses:
                variants = self._iterate_variants(clause, rule.code == output_spec.safe)
                for index, conditions in enumerate(variants):
                    priority = _get_priority(rule, clause, is_fault_variant=index > 0)
                    prioritized_guards.append((priority, Guard(conditions, assignments)))
        output_names = [output_spec.name for output_spec in outputs]
        self._check_conflicts([rule for rule in rules if rule.is_always], output_names)
        prioritized_guards.sort(key=lambda pair: pair[0])
        return tuple(dict.fromkeys(guard for _, guard in prioritized_guards))

    def _iterate_variants(
        self, clause: Clause, is_active_on_fault: bool
    ) -> Iterator[tuple[Condition, ...]]:
        """Yield the guard conditions of `clause` itself, and then its fault variants.

        A fault variant replaces some predicates with a test that one of their inputs is faulty.
        There are none unless `is_active_on_fault`.
        """
        present_inputs = _find_present_inputs(clause)
        cases = []
        for predicate in clause:
            names = _list_compared_inputs(predicate) if is_active_on_fault else []
            faults = (Missing(name) for name in names if name not in present_inputs)
            cases.append([self._make_condition(predicate), *faults])
        for conditions in itertools.product(*cases):
            missing_inputs = {
                condition.of for condition in conditions if isinstance(condition, Missing)
            }
            if not any(missing_inputs & _get_operands(condition) for condition in conditions):
                yield tuple(dict.fromkeys(conditions))

    def _make_condition(self, predicate: Predicate) -> Condition:
        if isinstance(predicate, Bound):
            return self._quantize_bound(predicate)
        if isinstance(predicate, OneOf):
            return Among(predicate.name, tuple(sorted(predicate.codes)))
        if isinstance(predicate, IsMissing) and predicate.holds:
            return Missing(predicate.name)
        # "Not missing": this holds for every code, and is inactive while the input is faulty.
        min_code = self._coders[predicate.name].low if predicate.name in self._coders else 0
        return Element((Term(1, predicate.name),), -min_code)

    def _quantize_bound(self, bound: Bound) -> Element:
        """Return an element that holds for the codes of all readings that satisfy `bound`."""
        for name, _ in bound.weights:
            if name not in self._coders:
                raise InputError(f'To guard the measurement "{name}", use `method="population"`.')
            if self._coders[name].modulus:
                raise InputError(
                    f'"{name}" is a free-running counter that is read modulo a part of its `wrap` '
                    "period, so a rule cannot compare it. Remove the rule, or set `valid_range`."
                )
        if len(bound.weights) == 1:
            return self._quantize_threshold(bound)
        return self._quantize_weighted_sum(bound)

    def _quantize_threshold(self, bound: Bound) -> Element:
        ((name, weight),) = bound.weights
        sign = 1 if weight > 0 else -1
        limit = bound.limit / abs(weight)
        if name in self._integer_inputs:
            limit = Fraction(math.floor(limit) + 1 if bound.strict else math.ceil(limit))
        threshold = min(max(float(sign * limit), -FLOAT32_MAX), FLOAT32_MAX)
        code = encode_reading(self._coders[name], threshold)
        return Element((Term(sign, name),), -sign * _clip_bias(code))

    def _quantize_weighted_sum(self, bound: Bound) -> Element:
        """Round the weights of `bound`, and add the worst-case rounding errors to the bias."""
        code_weights = {
            name: weight * Fraction(self._coders[name].scale) for name, weight in bound.weights
        }
        coders = (self._coders[name] for name in code_weights)
        max_code = max(CODE_LIMIT, *(max(-coder.low, coder.high) for coder in coders))
        max_weight = max(SUM_LIMIT // (4 * max_code * len(code_weights)), 1)
        gain = 2 ** (max_weight.bit_length() - 1) / max(map(abs, code_weights.values()))
        weights = {}
        bias = -bound.limit * gain
        for name, code_weight in code_weights.items():
            coder = self._coders[name]
            exact_weight = code_weight * gain
            step = 1 << max(int(exact_weight).bit_length() - self._weight_bits, 0)
            weights[name] = round(exact_weight / step) * step
            # A code is within two steps of its reading: one for the floor, one for the float32.
            bias += exact_weight * coder.zero + 2 * abs(exact_weight)
            bias += max((exact_weight - weights[name]) * code for code in (coder.low, coder.high))
        divisor = math.gcd(*weights.values())
        terms = tuple(Term(weight // divisor, name) for name, weight in weights.items())
        return Element(terms, _clip_bias(math.floor(bias / divisor)))

    def _check_conflicts(self, rules: Sequence[Rule], output_names: Sequence[str]) -> None:
        """Raise InputError if two rules can hold together and force one output to two values."""
        entries = [
            (rule, clause, self._build_region(clause)) for rule in rules for clause in rule.when
        ]
        for earlier_entry, entry in itertools.combinations(entries, 2):
            earlier_rule, earlier_clause, earlier_region = earlier_entry
            rule, clause, region = entry
            if (
                earlier_rule.output != rule.output
                or earlier_rule.code == rule.code
                or earlier_region.is_trivially_disjoint(region)
                or not _is_consistent(earlier_clause + clause)
            ):
                continue
            if not (earlier_region & region).is_empty():
                earlier_line = earlier_rule.line_location.rpartition(", ")[2]
                raise rule.node.create_error(
                    f"this conflicts with {earlier_line}: both can hold, and they force "
                    f'"{output_names[rule.output]}" to different values. Leave a gap between the '
                    'conditions, or make one "sensible".'
                )
            self._close_pair_count += 1
            if self._close_pair_count > MAX_CLOSE_PAIRS:
                raise InputError(
                    f"{rule.line_location}: more than the limit of {MAX_CLOSE_PAIRS:,} pairs of "
                    "rules differ only in sums of inputs. Use fewer different sums."
                )

    def _can_hold(self, clause: Clause) -> bool:
        # Bounds on sums are ignored: an inferred range may be widened later until they can hold.
        thresholds = tuple(
            predicate
            for predicate in clause
            if isinstance(predicate, Bound) and len(predicate.weights) == 1
        )
        return _is_consistent(clause) and not self._build_region(thresholds).is_empty()

    def _build_region(self, clause: Clause) -> Region:
        bounds = (predicate for predicate in clause if isinstance(predicate, Bound))
        return Region.from_elements(map(self._quantize_bound, bounds), self._coders)


def _get_priority(rule: Rule, clause: Clause, is_fault_variant: bool) -> _Priority:
    if not rule.is_always:
        return _Priority.SOFT_MISSING
    if requires_missing_input(clause):
        return _Priority.ALWAYS_MISSING
    return _Priority.ALWAYS_ON_FAULT if is_fault_variant else _Priority.ALWAYS


def _clip_bias(bias: int) -> int:
    return min(max(bias, -_MAX_BIAS), _MAX_BIAS)


def _list_compared_inputs(predicate: Predicate) -> list[str]:
    if isinstance(predicate, Bound):
        return [name for name, _ in predicate.weights]
    return [predicate.name] if isinstance(predicate, OneOf) else []


def _find_present_inputs(clause: Clause) -> set[str]:
    """Return the inputs that `clause` states are not missing."""
    return {
        predicate.name
        for predicate in clause
        if isinstance(predicate, IsMissing) and not predicate.holds
    }


def _count_extra_cases(predicate: Predicate, present_inputs: set[str]) -> int:
    """Return the cases that `predicate` adds: one for each of its inputs that can be faulty."""
    if isinstance(predicate, Bound):
        return sum(name not in present_inputs for name, _ in predicate.weights)
    # The shield splits a set of codes into two intervals even if the reading cannot be missing.
    return int(isinstance(predicate, OneOf))


def _get_operands(condition: Condition) -> set[str]:
    """Return the inputs whose codes `condition` reads."""
    if isinstance(condition, Element):
        return {name for term in condition.terms for name in term.operand_names}
    return {condition.of} if isinstance(condition, Among) else set()


def _is_consistent(clause: Clause) -> bool:
    """Return whether the constraints of `clause` on discrete and missing inputs are satisfiable."""
    missing_inputs: set[str] = set()
    read_inputs: set[str] = set()
    allowed_codes: dict[str, frozenset[int]] = {}
    for predicate in clause:
        if isinstance(predicate, Bound):
            read_inputs.update(name for name, _ in predicate.weights)
        elif isinstance(predicate, IsMissing) and predicate.holds:
            missing_inputs.add(predicate.name)
        else:
            read_inputs.add(predicate.name)
        if isinstance(predicate, OneOf):
            name, codes = predicate
            allowed_codes[name] = codes & allowed_codes.get(name, codes)
    return not missing_inputs & read_inputs and all(allowed_codes.values())
