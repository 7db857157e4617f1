"""The advice for one source, as soft rules, guards and a shield."""

from collections.abc import Sequence

from hardwire.advice.guards import GuardBuilder, check_guard_count
from hardwire.advice.rules import Rule, read_rules, requires_missing_input
from hardwire.advice.shield import build_shield_table, get_shield_address
from hardwire.language.conditions import Bound, Dnf
from hardwire.machine import Guard, Input, Output
from hardwire.ports.input_quantization import MAX_MAGNITUDE
from hardwire.ports.port import Port


class AdviceSet:
    """Advice that has been parsed and resolved against the ports `inputs` and `outputs`.

    `thresholds` maps an input name to the values that the hard rules compare it with. An inferred
    valid range must cover them. `shield` is None without hard rules, and otherwise a pair of the
    function that returns the address of the shield and its table.
    """

    def __init__(self, advice: object, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        self._input_ports = inputs
        self.names = {port.name: port.discrete_values for port in inputs}
        self.soft_rules: list[Rule] = []
        self.hard_rules: list[Rule] = []
        for rule in read_rules(advice, inputs, outputs):
            hard_clauses: Dnf = []
            soft_clauses: Dnf = []
            for clause in rule.when:
                # A simulator has no missing readings, so training cannot override a rule on them.
                if rule.is_always or requires_missing_input(clause):
                    hard_clauses.append(clause)
                else:
                    soft_clauses.append(clause)
            if hard_clauses:
                self.hard_rules.append(rule._replace(when=hard_clauses))
            if soft_clauses:
                self.soft_rules.append(rule._replace(when=soft_clauses))
        check_guard_count(self.hard_rules)
        self._guard_cache: dict[object, tuple[Guard, ...]] = {}
        self.shield = (
            (get_shield_address, build_shield_table(self.hard_rules, inputs))
            if self.hard_rules
            else None
        )
        self.thresholds = _collect_thresholds(self.hard_rules)

    def build_guards(
        self, inputs: tuple[Input, ...], outputs: tuple[Output, ...], bits: int
    ) -> tuple[Guard, ...]:
        """Return the guards of the hard rules, with weights of `bits` significant bits.

        Raises InputError if two rules conflict.
        """
        key = inputs, outputs, bits
        if key not in self._guard_cache:
            builder = GuardBuilder(self._input_ports, inputs, bits)
            self._guard_cache[key] = builder.build_guards(self.hard_rules, outputs)
        return self._guard_cache[key]


def _collect_thresholds(rules: Sequence[Rule]) -> dict[str, list[float]]:
    thresholds: dict[str, list[float]] = {}
    for predicate in (predicate for rule in rules for clause in rule.when for predicate in clause):
        if isinstance(predicate, Bound) and len(predicate.weights) == 1:
            ((name, weight),) = predicate.weights
            threshold = min(max(float(predicate.limit / weight), -MAX_MAGNITUDE), MAX_MAGNITUDE)
            thresholds.setdefault(name, []).append(threshold)
    return thresholds
