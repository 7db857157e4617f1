"""Formatting of a machine's conditions and values as formulas in the user's units.

A formula omits the rounding of finely quantized values, and shows it with `floor` for coarsely
quantized ones. Its numbers have as many digits as the error budgets of precision.py require.
"""

import collections
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from hardwire.machine.base import MISSING
from hardwire.machine.coders import Coder, Cuts, Decoder, Integers, Linear, Scaled, Symbols
from hardwire.machine.model import Condition, Element, Largest, Machine, Signal, Term, Value
from hardwire.machine.passes.decision_diagram import find_passing_codes, get_domains
from hardwire.report.formatting import (
    SOFT_BREAK,
    format_float32,
    format_name,
    format_number,
    format_number_in_interval,
    format_symbol,
)
from hardwire.report.precision import HALF_CODE, MIN_FINE_CODE_COUNT, ErrorBudgets
from hardwire.report.summands import (
    Summand,
    center_summands,
    format_factor,
    format_summands,
    merge_differences,
    set_factor_tolerances,
)

_FLOOR_CONSTANT_TOLERANCE = 0.01
"""The tolerance of the constant inside `floor`, in codes."""
_ZERO_TOLERANCE = 0.001
"""The tolerance of the zero that is subtracted from an operand of a product, in codes."""


class _Scaling(NamedTuple):
    """A code represents `(code + zero) * scale`, clipped to the range from `low` to `high`."""

    scale: float = 1.0
    zero: int = 0
    low: float = -math.inf
    high: float = math.inf

    def decode_value(self, code: int) -> float:
        return min(max((code + self.zero) * self.scale, self.low), self.high)


class _Precision(NamedTuple):
    """The precision with which a sum is printed. All but `budget` are in the printed units."""

    budget: float
    """The maximum total error, in units of the element's sum."""
    max_magnitude: float
    """The magnitude beyond which the result is clipped."""
    constant_tolerance: float
    negligible_constant: float
    """A constant up to this magnitude is omitted."""


type _SumFormatter = Callable[[Element, float, float, _Precision], str]
"""Formats a gain times the sum of the terms of an element and a bias."""


class MatrixRow(NamedTuple):
    """A signal of a dense block: its `formula`, and the printed numbers of the sum in it."""

    formula: str
    factors: dict[str, str]
    """The factor of each operand. Both are text, and a factor of zero is omitted."""
    constant: str | None


class FormulaFormatter:
    """Formats the codes, conditions and values of one machine."""

    def __init__(self, machine: Machine) -> None:
        self.ranges = machine.ranges
        self.outputs = machine.outputs
        self.coders: dict[str, Coder | Decoder] = {
            **{input_spec.name: input_spec.coder for input_spec in machine.inputs},
            **{output_spec.name: output_spec.decoder for output_spec in machine.outputs},
        }
        self._delayed_names = machine.delay_lengths.keys()
        self._domains = get_domains(machine)
        self._budgets = ErrorBudgets(machine)
        self._scalings = {name: _get_scaling(coder) for name, coder in self.coders.items()}
        self._scalings |= {signal.name: _Scaling(signal.scale) for signal in machine.signals}

    def format_code(self, name: str, code: int) -> str:
        """Return the value that `code` represents for the input, signal or output `name`."""
        coder = self.coders.get(name)
        scaling = self._scalings[name]
        if code == MISSING:
            return "missing"
        if isinstance(coder, Symbols):
            return format_symbol(coder.names[code])
        low, high = self.ranges.of[name]
        return format_number(scaling.decode_value(code), _compute_tolerance(scaling, high - low))

    def format_reading(self, name: str, code: int) -> str:
        """Return a reading of the input `name` that is encoded as `code`."""
        coder = self.coders[name]
        if isinstance(coder, Linear):
            return format_number_in_interval((code + coder.zero) * coder.scale, coder.scale)
        return f"rank {code}" if isinstance(coder, Cuts) else self.format_code(name, code)

    def format_value(self, name: str, value: Value) -> list[str]:
        """Return the lines of the `value` that is assigned to the output or signal `name`.

        There is one line, and one more for each candidate of a `Largest`.
        """
        if isinstance(value, Largest):
            return ["largest of", *self._format_candidates(name, value)]
        if isinstance(value, int):
            return [self.format_code(name, value)]
        coder = self.coders.get(name)
        budget = self._budgets.get_value_budget(name, value)
        is_discrete = isinstance(coder, Symbols | Integers)
        text = self._format_element(value, self._scalings[name], budget, is_discrete=is_discrete)
        if isinstance(coder, Symbols):
            symbols = f",{SOFT_BREAK}".join(map(format_symbol, coder.names))
            return [f"({symbols})[{text}]"]
        return [text]

    def format_signal(self, signal: Signal, format_sum: _SumFormatter | None = None) -> str:
        """Return the formula of `signal`. `format_sum` replaces the usual text of its sum."""
        return self._format_element(
            signal.element,
            self._scalings[signal.name],
            self._budgets.get_value_budget(signal.name, signal.element),
            has_carry=signal.carry,
            modulus=signal.modulus,
            format_sum=format_sum,
        )

    def format_matrix_row(self, signal: Signal, sum_text: str) -> MatrixRow:
        """Return `signal` as a row of a matrix, with `sum_text` for its sum in the formula."""
        factors: dict[str, str] = {}
        constant_text = None

        def record_sum(element: Element, gain: float, bias: float, precision: _Precision) -> str:
            nonlocal constant_text
            summands, constant = self._list_summands(element, gain, bias)
            summands, tolerance = _distribute_budget(summands, constant, gain, precision)
            for summand in summands:
                sign = "-" if summand.factor < 0 else ""
                factors[summand.operand] = sign + format_factor(summand)
            if abs(constant) > precision.negligible_constant:
                constant_text = format_number(constant, tolerance)
            return sum_text

        formula = self.format_signal(signal, record_sum)
        return MatrixRow(formula, factors, constant_text)

    def format_operand(self, term: Term) -> str:
        """Return the text of the value that the weight of `term` multiplies."""
        if term.among is not None:
            return f"[{self._format_membership(term.of, set(term.among), term.last)}]"
        if term.times is not None:
            factors = Term(1, term.of, term.last), Term(1, term.times)
            return " * ".join(map(self._format_product_operand, factors))
        text = self._format_variable(term.of, term.last)
        return f"rank({text})" if isinstance(self.coders.get(term.of), Cuts | Symbols) else text

    def format_condition(self, condition: Condition) -> str:
        if membership := find_passing_codes(condition, self._domains):
            return self._format_membership(*membership)
        if not isinstance(condition, Element):
            return f"{format_name(condition.of)} is missing"
        if not condition.low < 0 <= condition.high:
            return "true" if condition.low >= 0 else "false"
        summands, constant = self._convert_to_summands(condition, 1.0, condition.bias)
        if not summands:
            return "true" if constant >= 0 else "false"
        leading_factor = summands[0].factor
        sum_step = math.gcd(*(term.weight for term in condition.terms))
        # The sum changes in multiples of `sum_step`: print the value at which the result flips.
        constant += (sum_step if leading_factor < 0 else 0) - condition.bias % sum_step
        summands = [
            summand._replace(factor=summand.factor / leading_factor) for summand in summands
        ]
        constant /= leading_factor
        tolerance = HALF_CODE * sum_step / abs(leading_factor)
        if len(summands) > 1:
            summands, constant = center_summands(summands, constant)
            budget = self._budgets.get_decision_budget(condition)
            summand_budget = budget / abs(leading_factor) / len(summands)
            tolerance = max(tolerance, summand_budget)
            left = format_summands(set_factor_tolerances(summands, summand_budget, abs(constant)))
        else:
            left = summands[0].operand
        relation = "<" if leading_factor < 0 else ">="
        return f"{left} {relation} {format_number(-constant, tolerance)}"

    def _format_product_operand(self, term: Term) -> str:
        """Format the operand of the plain `term` relative to the value that has the code 0."""
        text = self.format_operand(term)
        scale, zero, *_ = self._scalings[term.of]
        if not zero:
            return text
        offset = format_number(abs(zero) * scale, _ZERO_TOLERANCE * scale)
        return f"({text} {'-' if zero > 0 else '+'} {offset})"

    def _get_operand_scaling(self, term: Term) -> _Scaling:
        """Return the scaling from the operand of `term` to the value of `format_operand`."""
        if term.times is not None:
            return _Scaling(self._scalings[term.of].scale * self._scalings[term.times].scale)
        return self._scalings[term.of] if term.among is None else _Scaling()

    def _format_membership(self, name: str, codes: set[int], delay: int = 0) -> str:
        """Format the condition that the value of `name`, `delay` steps ago, is in `codes`."""
        coder = self.coders[name]
        assert not isinstance(coder, Linear | Scaled)
        operand = self._format_variable(name, delay)
        all_codes = list(range(coder.count))
        if -1 in self._domains.get(name, ()):
            all_codes.append(MISSING)
        included = [code for code in all_codes if code in codes]
        excluded = [code for code in all_codes if code not in codes]
        if not included or not excluded:
            return "true" if included else "false"
        if isinstance(coder, Cuts) and excluded != [MISSING]:
            return _format_cut_intervals(operand, included, coder)
        is_negated = len(included) > max(len(excluded), 2) or excluded == [MISSING]
        negation = "not " if is_negated else ""
        values = [self.format_code(name, code) for code in (excluded if is_negated else included)]
        if len(values) == 1:
            return f"{operand} is {negation}{values[0]}"
        listing = f",{SOFT_BREAK}".join(values)
        return f"{operand} {negation}in {{{listing}}}"

    def _format_candidates(self, name: str, argmax: Largest) -> list[str]:
        """Return a line with the code and the score of each candidate of `argmax`."""
        # Only the order of the scores matters, so any common scale is valid.
        factors = [
            abs(summand.factor)
            for element in argmax.elements
            for summand in self._convert_to_summands(element, 0.5**element.shift, 0)[0]
        ]
        is_coarse = any(
            element.terms and self._budgets.is_coarse(element) for element in argmax.elements
        )
        scaling = _Scaling(1.0 if is_coarse else 1 / max(factors, default=1.0))
        labels = [f"{self.format_code(name, code)}:" for code in argmax.codes]
        label_width = max(map(len, labels))
        lines = []
        for label, element in zip(labels, argmax.elements, strict=True):
            budget = self._budgets.get_decision_budget(element) / 2
            lines.append(f"{label:{label_width}} {self._format_element(element, scaling, budget)}")
        return lines

    def _format_element(
        self,
        element: Element,
        scaling: _Scaling,
        budget: float,
        *,
        has_carry: bool = False,
        is_discrete: bool = False,
        modulus: int | None = None,
        format_sum: _SumFormatter | None = None,
    ) -> str:
        """Format the result of `element`, decoded with `scaling`.

        `budget` bounds the error of the printed numbers, in units of the element's sum.
        """
        min_code, max_code = self.ranges.compute_result_range(element, has_carry, modulus)
        tolerance = _compute_tolerance(scaling, max_code - min_code)
        divisor = 1 << element.shift
        low, high = scaling.decode_value(min_code), scaling.decode_value(max_code)
        if low == high:
            return format_number(low, tolerance)
        is_plain = not (modulus or format_sum) and (low, high) == (min_code, max_code)
        if is_plain and (text := self._format_threshold(element, (min_code, max_code), has_carry)):
            return text

        format_sum = format_sum or self._format_affine_sum
        bias = element.bias + scaling.zero * divisor
        max_magnitude = max(abs(low), abs(high))
        if modulus:
            # No value of the sum saturates the result, since each is wrapped first.
            sum_range = self.ranges.compute_sum_range(element)
            max_magnitude = max(max_magnitude, sum_range.magnitude / divisor * scaling.scale)
        is_coarse = self._budgets.is_coarse(element, modulus)
        is_rounding_visible = not has_carry and (is_discrete or is_coarse)
        if is_rounding_visible:
            budget = min(budget, self._budgets.get_decision_budget(element))
        if is_rounding_visible and divisor > 1:
            precision = _Precision(
                budget=min(budget, HALF_CODE * divisor),
                max_magnitude=max_magnitude / scaling.scale + 1,
                constant_tolerance=_FLOOR_CONSTANT_TOLERANCE,
                negligible_constant=HALF_CODE / divisor,
            )
            # Adding 0.5 keeps the rounded factors from moving an exact multiple below its floor.
            text = f"floor({format_sum(element, 1 / divisor, bias + 0.5, precision)})"
            factor_tolerance = tolerance * scaling.scale / max_magnitude
            text = format_summands([Summand(scaling.scale, text, 0, 1, tolerance=factor_tolerance)])
        elif has_carry:
            # An integrator accumulates its bias, so even a small one is shown.
            precision = _Precision(budget, max_magnitude, tolerance, scaling.scale / divisor / 4)
            text = format_sum(element, scaling.scale / divisor, bias, precision)
        else:
            # The shift truncates, which subtracts half a code on average.
            bias -= (divisor - 1) // 2
            precision = _Precision(budget, max_magnitude, tolerance, scaling.scale / 2)
            text = format_sum(element, scaling.scale / divisor, bias, precision)

        if modulus:
            period = modulus * scaling.scale
            # The error of the printed period accumulates over each period that the sum spans.
            period_tolerance = HALF_CODE * scaling.scale / max(max_magnitude / period, 1)
            text = f"wrap({text},{SOFT_BREAK}{format_number(period, period_tolerance)})"
        unclipped_low, unclipped_high = (
            (code + scaling.zero) * scaling.scale
            for code in self.ranges.compute_unclipped_range(element, has_carry, modulus)
        )
        if low <= unclipped_low and unclipped_high <= high:
            return text
        tolerance = min(tolerance, max(budget / divisor, HALF_CODE) * scaling.scale)
        limits = f"{format_number(low, tolerance)}, {format_number(high, tolerance)}"
        return f"clip({text},{SOFT_BREAK}{limits})"

    def _format_threshold(
        self, element: Element, code_range: tuple[int, int], has_carry: bool
    ) -> str | None:
        """Format `element` as a comparison, or return None if it has more than two values."""
        divisor = 1 << element.shift
        if not has_carry and code_range == (0, 1):
            return f"[{self.format_condition(Element(element.terms, element.bias - divisor))}]"
        is_sum_odd = element.bias % 2 and not any(term.weight % 2 for term in element.terms)
        if is_sum_odd and divisor == 1 and code_range == (-1, 1):
            return f"+1 if {self.format_condition(Element(element.terms, element.bias))}, else -1"
        return None

    def _format_affine_sum(
        self, element: Element, gain: float, bias: float, precision: _Precision
    ) -> str:
        """Format `gain` times the sum of the terms of `element` and `bias`."""
        summands, constant = center_summands(*self._convert_to_summands(element, gain, bias))
        summands, tolerance = _distribute_budget(summands, constant, gain, precision)
        if not summands:
            return format_number(constant, tolerance)
        if abs(constant) <= precision.negligible_constant:
            return format_summands(summands)
        if constant > 0 and summands[0].factor < 0:
            return format_number(constant, tolerance) + format_summands(summands, is_suffix=True)
        sign = "-" if constant < 0 else "+"
        constant_text = format_number(abs(constant), tolerance)
        return f"{format_summands(summands)}{SOFT_BREAK}{sign} {constant_text}"

    def _convert_to_summands(
        self, element: Element, gain: float, bias: float
    ) -> tuple[list[Summand], float]:
        """Return the result of `_list_summands`, with opposite summands merged to differences."""
        summands, constant = self._list_summands(element, gain, bias)
        return merge_differences(summands), constant

    def _list_summands(
        self, element: Element, gain: float, bias: float
    ) -> tuple[list[Summand], float]:
        """Return `gain * (terms of element + bias)` as summands and a constant in user units."""
        weights: collections.Counter[Term] = collections.Counter()
        for term in element.terms:
            weights[replace(term, weight=1)] += term.weight
        summands = []
        for term, weight in weights.items():
            if weight:
                scaling = self._get_operand_scaling(term)
                low, high = (
                    (code + scaling.zero) * scaling.scale
                    for code in self.ranges.get_operand_range(term)
                )
                factor = weight * gain / scaling.scale
                summands.append(Summand(factor, self.format_operand(term), low, high))
                bias -= weight * scaling.zero
        return summands, bias * gain

    def _format_variable(self, name: str, delay: int) -> str:
        if delay and name in self._delayed_names:
            return f"{format_name(name)}[-{delay:d}]"
        return f"last {format_name(name)}" if delay else format_name(name)


def _distribute_budget(
    summands: list[Summand], constant: float, gain: float, precision: _Precision
) -> tuple[list[Summand], float]:
    """Return `summands` with their factor tolerances set, and the tolerance of `constant`."""
    summand_budget = precision.budget * gain / (len(summands) + 1)
    margin = precision.max_magnitude + abs(constant)
    tolerance = min(precision.constant_tolerance, summand_budget)
    return set_factor_tolerances(summands, summand_budget, margin), tolerance


def _get_scaling(coder: Coder | Decoder) -> _Scaling:
    if isinstance(coder, Linear):
        return _Scaling(coder.scale, coder.zero)
    if isinstance(coder, Scaled):
        return _Scaling(coder.scale, coder.zero, coder.low, coder.high)
    return _Scaling(1.0, coder.start if isinstance(coder, Integers) else 0)


def _compute_tolerance(scaling: _Scaling, code_count: int) -> float:
    """Return the maximum error of a printed value whose range spans `code_count` codes."""
    if code_count >= MIN_FINE_CODE_COUNT:
        return max(HALF_CODE, code_count / 1000) * scaling.scale
    return scaling.scale / 20


def _format_cut_intervals(operand: str, codes: list[int], cuts: Cuts) -> str:
    """Format membership in the ascending `codes` as comparisons with the points of `cuts`."""
    cases = []
    ranks = [code for code in codes if code != MISSING]
    for _, group in itertools.groupby(enumerate(ranks), lambda pair: pair[1] - pair[0]):
        consecutive_ranks = [rank for _, rank in group]
        first, last = consecutive_ranks[0], consecutive_ranks[-1]
        low = format_float32(cuts.points[first - 1]) if first else None
        high = format_float32(cuts.points[last]) if last < len(cuts.points) else None
        if high is None:
            cases.append(f"{operand} >= {low}")
        elif low is None:
            cases.append(f"{operand} < {high}")
        else:
            cases.append(f"{low} <= {operand} < {high}")
    if MISSING in codes:
        cases.append(f"{operand} is missing")
    disjunction = f"{SOFT_BREAK}or ".join(cases)
    return disjunction if len(cases) == 1 else f"({disjunction})"
