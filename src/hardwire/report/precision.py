"""Error budgets: how far each printed formula may differ from the machine's arithmetic.

A formula's digits are chosen so that its error, anywhere in the valid ranges, is within a budget.
The budget of a decision is half a code of one operand, and that of a continuous output is a
fraction of its range. The budget of a signal is propagated back from the formulas that read it.
"""

import math

from hardwire.machine.coders import Scaled
from hardwire.machine.model import Element, Largest, Machine, iterate_operand_names

MIN_FINE_CODE_COUNT = 64
"""A value with fewer codes is coarse: its quantization steps are visible."""
HALF_CODE = 0.49
"""Just under half a code, so that a value with this error still rounds to the same code."""
_RANGE_FRACTION = 0.004
"""The budget of a continuous value's formula, and again of its signals, relative to its range."""
_MAX_ACCUMULATION_STEPS = 1000
"""The maximum number of steps over which the error of a filter or an integrator accumulates."""


class ErrorBudgets:
    """The error budgets of the formulas of one machine."""

    def __init__(self, machine: Machine) -> None:
        self._ranges = machine.ranges
        self._moduli = {signal.name: signal.modulus for signal in machine.signals}
        self._signal_budgets = dict.fromkeys((signal.name for signal in machine.signals), math.inf)
        """The budget of each signal, in its own codes."""
        discrete_outputs = {
            output_spec.name
            for output_spec in machine.outputs
            if not isinstance(output_spec.decoder, Scaled)
        }
        decisions: list[Element] = []
        definitions = [(signal.name, signal.element) for signal in machine.signals]
        for rule in machine.iterate_rules():
            decisions += (condition for condition in rule.when if isinstance(condition, Element))
            for assignment in rule.do:
                if isinstance(assignment.value, Largest):
                    decisions += assignment.value.elements
                elif isinstance(assignment.value, Element):
                    definitions.append((assignment.name, assignment.value))
        decisions += (
            element
            for name, element in definitions
            if name in discrete_outputs or self.is_coarse(element, self._moduli.get(name))
        )
        self._decision_signals = self._find_decision_signals(decisions, definitions)
        for name in self._decision_signals:
            self._signal_budgets[name] = HALF_CODE
        # The second pass reaches the signals that an earlier signal reads as `last`.
        for name, element in definitions[::-1] * 2:
            self._propagate_budget(name, element)

    def is_coarse(self, element: Element, modulus: int | None = None) -> bool:
        low, high = self._ranges.compute_result_range(element, modulus=modulus)
        return high - low < MIN_FINE_CODE_COUNT

    def get_decision_budget(self, element: Element) -> float:
        """Return the budget of an `element` that is compared or rounded, in units of its sum."""
        step_sizes = [math.gcd(*(term.weight for term in element.terms))]
        for term in element.terms:
            low, high = self._ranges.get_operand_range(term)
            if high - low >= MIN_FINE_CODE_COUNT:
                step_sizes.append(abs(term.weight))
        return HALF_CODE * max(step_sizes)

    def get_value_budget(self, name: str, element: Element) -> float:
        """Return the budget of `element`, in units of its sum, as the value of `name`."""
        low, high = self._ranges.compute_result_range(element, modulus=self._moduli.get(name))
        code_budget = min(_RANGE_FRACTION * (high - low), self._signal_budgets.get(name, math.inf))
        divisor = 1 << element.shift
        budget = max(code_budget, HALF_CODE) * divisor
        if name not in self._decision_signals:
            return budget
        gains = self._list_gains(element)
        feedback_gain = abs(sum(gain for operand, gain in gains if operand == name)) / divisor
        return budget * max(1 - feedback_gain, 1 / _MAX_ACCUMULATION_STEPS)

    def _find_decision_signals(
        self, decisions: list[Element], definitions: list[tuple[str, Element]]
    ) -> set[str]:
        """Return the signals on which one of `decisions` depends, directly or indirectly."""
        operands: dict[str, set[str]] = {name: set() for name in self._signal_budgets}
        for name, element in definitions:
            if name in operands:
                operands[name].update(iterate_operand_names([element]))
        signals: set[str] = set()
        pending = set(iterate_operand_names(decisions))
        while pending:
            name = pending.pop()
            if name in operands and name not in signals:
                signals.add(name)
                pending |= operands[name]
        return signals

    def _list_gains(self, element: Element) -> list[tuple[str, int]]:
        """Return each name that `element` reads, with the largest change of its term per code."""
        gains = []
        for term in element.terms:
            if term.times is None:
                gains.append((term.of, term.weight))
            else:
                gains.append((term.of, term.weight * self._ranges.of[term.times].magnitude))
                gains.append((term.times, term.weight * self._ranges.of[term.of].magnitude))
        return gains

    def _propagate_budget(self, name: str, element: Element) -> None:
        """Divide the budget of `element`, the value of `name`, among the signals that it reads."""
        budgets = self._signal_budgets
        gains = [
            (operand, gain)
            for operand, gain in self._list_gains(element)
            if gain and operand in budgets and operand != name
        ]
        value_budget = self.get_value_budget(name, element)
        for operand, gain in gains:
            budgets[operand] = min(budgets[operand], value_budget / len(gains) / abs(gain))
