"""Detection of one-sided advice, and generation of the dual rule that balances it.

Advice is one-sided if all of its rules for an output favor the same value. A constant policy then
satisfies it for any input.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence

from hardwire.advice.rules import Rule
from hardwire.language.conditions import (
    Bound,
    Dnf,
    Extreme,
    OneOf,
    Predicate,
    Vocabulary,
    list_value_names,
)
from hardwire.language.parse import KEYWORDS
from hardwire.ports.input_quantization import MAX_MAGNITUDE
from hardwire.ports.port import Port


def describe_one_sided_rules(
    soft_rules: Sequence[Rule],
    hard_rules: Sequence[Rule],
    outputs: Sequence[Port],
    vocabulary: Vocabulary,
    signed_inputs: Collection[str],
) -> Iterator[str]:
    """Yield a warning with a dual rule for each of `outputs` whose advice is one-sided.

    `signed_inputs` names the inputs that take both positive and negative values.
    """
    for index, port in enumerate(outputs):
        rules = [rule for rule in (*soft_rules, *hard_rules) if rule.output == index]
        if len({(rule.code, rule.strength > 0) for rule in rules}) == 1 and not rules[0].is_always:
            rule = rules[0]
            condition = _format_dual_condition(rule.when, vocabulary, signed_inputs)
            yield (
                f"{rule.line_location}: the advice on {port.name} is one-sided, so it may be "
                "followed whatever the inputs are. Consider its dual:\n"
                f"  when {condition}, {_format_dual_assignment(rule, port)}"
            )


def _format_dual_condition(
    clauses: Dnf, vocabulary: Vocabulary, signed_inputs: Collection[str]
) -> str:
    """Return the mirror image of `clauses`, or their negation if a sum is bounded on both sides.

    The mirror image of such a band would be the band itself or empty.
    """
    sums = {
        predicate.weights
        for clause in clauses
        for predicate in clause
        if isinstance(predicate, Bound)
    }
    if any(tuple((name, -weight) for name, weight in weights) in sums for weights in sums):
        condition = _format_dnf(clauses, lambda predicate: _format_predicate(predicate, vocabulary))
        return f"not ({condition})"
    return _format_dnf(
        clauses, lambda predicate: _format_mirrored_predicate(predicate, vocabulary, signed_inputs)
    )


def _format_dnf(clauses: Dnf, format_predicate: Callable[[Predicate], str]) -> str:
    return " or ".join(" and ".join(map(format_predicate, clause)) for clause in clauses)


def _quote_name(text: str, unquoted_pattern: str = r"[^\W\d][\w.]*") -> str:
    """Return `text`, quoted if it is a keyword or does not match `unquoted_pattern`."""
    if re.fullmatch(unquoted_pattern, text) and text.lower() not in KEYWORDS:
        return text
    return json.dumps(text, ensure_ascii=False)


def _quote_value(text: str) -> str:
    return _quote_name(text, r"[\w.+-]+")


def _normalize_bound(bound: Bound) -> tuple[str, bool, float]:
    """Divide `bound` by its first weight.

    Return the text of the sum, whether the limit is a lower bound, and the limit.
    """
    first_weight = bound.weights[0][1]
    terms = []
    for name, weight in bound.weights:
        factor = float(weight / first_weight)
        coefficient = "" if abs(factor) == 1 else f"{abs(factor):g} * "
        terms.append(f"{'-' if factor < 0 else '+'} {coefficient}{_quote_name(name)}")
    return " ".join(terms).removeprefix("+ "), first_weight > 0, float(bound.limit / first_weight)


def _format_predicate(predicate: Predicate, vocabulary: Vocabulary) -> str:
    if isinstance(predicate, Bound):
        sum_text, is_lower_bound, limit = _normalize_bound(predicate)
        relation = (">" if is_lower_bound else "<") + ("" if predicate.strict else "=")
        return f"{sum_text} {relation} {limit:g}"
    name = _quote_name(predicate.name)
    domain = vocabulary[predicate.name]
    if isinstance(predicate, Extreme):
        verb = "is" if predicate.holds else "is not"
        return f"{name} {verb} {'high' if predicate.side > 0 else 'low'}"
    if isinstance(predicate, OneOf) and domain:
        value_names = list_value_names(domain)
        cases = (f"{name} is {_quote_value(value_names[code])}" for code in sorted(predicate.codes))
        return f"({' or '.join(cases)})"
    return f"not missing({name})"


def _format_mirrored_predicate(
    predicate: Predicate, vocabulary: Vocabulary, signed_inputs: Collection[str]
) -> str:
    if isinstance(predicate, Bound):
        sum_text, is_lower_bound, limit = _normalize_bound(predicate)
        if limit == 0 and predicate.strict:
            return f"{sum_text} is {'negative' if is_lower_bound else 'positive'}"
        if len(predicate.weights) > 1 or predicate.weights[0][0] in signed_inputs:
            limit = -limit + 0.0  # Adding 0.0 converts -0.0 to 0.0.
        return f"{sum_text} {'<' if is_lower_bound else '>'} {limit:g}"
    name = _quote_name(predicate.name)
    domain = vocabulary[predicate.name]
    if isinstance(predicate, Extreme):
        return _format_predicate(predicate._replace(side=-predicate.side), vocabulary)
    if isinstance(predicate, OneOf) and domain:
        value_names = list_value_names(domain)
        complement = [text for code, text in enumerate(value_names) if code not in predicate.codes]
        if len(predicate.codes) == 1 and len(complement) > 1:
            return f"{name} is not {_quote_value(value_names[min(predicate.codes)])}"
        if complement:
            return f"{name} is {_quote_value(complement[0])}"
    return _format_predicate(predicate, vocabulary)


def _format_dual_assignment(rule: Rule, port: Port) -> str:
    """Return the assignment of `rule` with its value reflected about the middle of the range.

    If the reflection is the same value, the rating is negated instead.
    """
    if port.discrete_values:
        value_names = list_value_names(port.discrete_values)
        value = _quote_value(value_names[rule.code])
        reflected_value = _quote_value(value_names[-1 - rule.code])
    else:
        bound_sum = port.low + port.high if port.high - port.low < MAX_MAGNITUDE else 0
        value = f"{rule.value:.7g}"
        reflected_value = f"{bound_sum - rule.value:.7g}"
    if (rule.strength < 0) != (value == reflected_value):
        rating = "not sensible"
    else:
        rating = "very sensible" if rule.strength > 1 else "sensible"
    return f"{_quote_name(port.name)} = {reflected_value} is {rating}"
