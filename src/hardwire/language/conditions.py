"""Conversion of a condition to disjunctive normal form (DNF) over atomic predicates."""

import bisect
import itertools
from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import NamedTuple

from hardwire.errors import suggest_names
from hardwire.language.parse import Node
from hardwire.machine import Integers, Symbols
from hardwire.names import normalize_name

SIGN_RELATIONS = {"positive": ">", "negative": "<", "zero": "="}
"""The comparison with zero that each sign word stands for."""
_NEGATED_RELATIONS = {">": "<=", ">=": "<", "<": ">=", "<=": ">", "=": "!=", "!=": "="}
_MAX_CLAUSES = 256
_MAX_LISTED_NAMES = 12

type Vocabulary = Mapping[str, Symbols | Integers | None]
"""The variables that an expression may use, each with its discrete values or None if continuous."""


class Bound(NamedTuple):
    """A weighted sum of continuous variables is `> limit` if `strict`, and otherwise `>= limit`."""

    weights: tuple[tuple[str, Fraction], ...]
    limit: Fraction
    strict: bool


class OneOf(NamedTuple):
    """The code of a discrete variable is in `codes`."""

    name: str
    codes: frozenset[int]


class IsMissing(NamedTuple):
    """The reading of an input is missing. If `holds` is False, the predicate is negated."""

    name: str
    holds: bool


class Extreme(NamedTuple):
    """A continuous variable is high (`side` is 1) or low (-1) relative to its range.

    If `holds` is False, the predicate is negated.
    """

    name: str
    side: int
    holds: bool
    node: Node


type Predicate = Bound | OneOf | IsMissing | Extreme
type Clause = tuple[Predicate, ...]
"""A conjunction of predicates. Error messages call it an alternative."""
type Dnf = list[Clause]
"""A disjunction of clauses."""
type _LinearForm = dict[str | None, Fraction]
"""The weight of each variable, with the constant term under the key None."""


def convert_to_dnf(node: Node, vocabulary: Vocabulary, holds: bool = True) -> Dnf:
    """Return the DNF of the condition `node`, or of its negation if `holds` is False."""
    match node.kind, node.children:
        case "not", (operand,):
            return convert_to_dnf(operand, vocabulary, not holds)
        case (("and" | "or") as operator, operands):
            left, right = (convert_to_dnf(operand, vocabulary, holds) for operand in operands)
            if (operator == "or") == holds:
                clauses = left + right
            else:
                clauses = [first + second for first, second in itertools.product(left, right)]
            if len(clauses) > _MAX_CLAUSES:
                raise node.create_error(
                    f"this has over {_MAX_CLAUSES} alternatives when expanded. Split the condition."
                )
            return clauses
        case "call", (subject,) if node.text == "missing":
            return [(IsMissing(resolve_name(subject, vocabulary), holds),)]
        case "is", (subject, word):
            return _convert_is_expression(subject, word, vocabulary, holds)
        case relation, (left, right) if relation in _NEGATED_RELATIONS:
            relation = relation if holds else _NEGATED_RELATIONS[relation]
            return _convert_comparison(left, relation, right, vocabulary)
        case "call", _:
            hint = suggest_names(node.text, ["missing"])
            raise node.create_error(f'"{node.text}(...)" is not a condition.{hint}')
    if node.kind == "name":
        resolve_name(node, vocabulary)  # An unknown name is the more specific error.
    raise node.create_error('this is not a condition. Compare it, as in "x > 0" or "x is on".')


def resolve_name(node: Node, names: Collection[str], error_prefix: str = "nothing is named") -> str:
    """Return the member of `names` that the leaf `node` refers to.

    Without an exact match, letter case and then spacing are ignored if the match is unique.
    """
    if node.children:
        raise node.create_error("expected a name here.")
    if node.text in names:
        return node.text
    for normalize in (str.casefold, normalize_name):
        normalized_text = normalize(node.text)
        matches = [name for name in names if normalize(name) == normalized_text]
        if len(matches) == 1:
            return matches[0]
    listing = ", ".join(itertools.islice(names, _MAX_LISTED_NAMES))
    if len(names) > _MAX_LISTED_NAMES:
        listing += ", ..."
    hint = suggest_names(node.text, names) or f" Choose from: {listing}."
    raise node.create_error(f'{error_prefix} "{node.text}".{hint}')


def list_value_names(domain: Symbols | Integers) -> list[str]:
    """Return the text of each value of `domain`, in the order of their codes."""
    if isinstance(domain, Symbols):
        return list(domain.names)
    return [str(domain.start + code) for code in range(domain.count)]


def resolve_code(word: Node, name: str, domain: Symbols | Integers) -> int:
    """Return the code of the value `word` of the discrete variable `name`."""
    value_names = list_value_names(domain)
    return value_names.index(resolve_name(word, value_names, f'"{name}" has no value'))


def _convert_discrete_equality(
    name: str, domain: Symbols | Integers, word: Node, holds: bool
) -> Dnf:
    named_code = resolve_code(word, name, domain)
    codes = frozenset(code for code in range(domain.count) if (code == named_code) == holds)
    return [(OneOf(name, codes),)]


def _convert_is_expression(subject: Node, word: Node, vocabulary: Vocabulary, holds: bool) -> Dnf:
    """Convert `subject is word`, where `word` is a value, a sign, "high", "low" or "missing"."""
    keyword = word.text.casefold()
    domain = vocabulary[resolve_name(subject, vocabulary)] if subject.kind == "name" else None
    is_value_name = domain and keyword in map(str.casefold, list_value_names(domain))
    if keyword == "missing" and not is_value_name:
        return [(IsMissing(resolve_name(subject, vocabulary), holds),)]
    if domain and not (isinstance(domain, Integers) and keyword in SIGN_RELATIONS):
        return _convert_discrete_equality(resolve_name(subject, vocabulary), domain, word, holds)
    keyword = resolve_name(
        word, [*SIGN_RELATIONS, "high", "low", "missing"], "a continuous value cannot be"
    )
    if keyword not in SIGN_RELATIONS:
        side = 1 if keyword == "high" else -1
        return [(Extreme(resolve_name(subject, vocabulary), side, holds, word),)]
    relation = SIGN_RELATIONS[keyword] if holds else _NEGATED_RELATIONS[SIGN_RELATIONS[keyword]]
    zero = Node("number", word.location, text="0")
    return _convert_comparison(subject, relation, zero, vocabulary)


def _convert_comparison(left: Node, relation: str, right: Node, vocabulary: Vocabulary) -> Dnf:
    is_inequality = relation not in ("=", "!=")
    if left.kind == "name" and not is_inequality:
        name = resolve_name(left, vocabulary)
        domain = vocabulary[name]
        if isinstance(domain, Symbols):
            return _convert_discrete_equality(name, domain, right, relation == "=")
    if is_inequality and _is_abs_call(left):
        return convert_to_dnf(_expand_abs(left, relation, right), vocabulary)
    if is_inequality and _is_abs_call(right):
        reversed_relation = relation.translate(str.maketrans("<>", "><"))
        return convert_to_dnf(_expand_abs(right, reversed_relation, left), vocabulary)

    difference = _add_linear_forms(
        _convert_to_linear_form(left, vocabulary), _convert_to_linear_form(right, vocabulary), -1
    )
    constant = difference.pop(None, Fraction())
    weights = [(str(name), weight) for name, weight in difference.items() if weight]
    if not weights:
        raise left.create_error("this comparison reads no input.")
    if any(value and not 1e-60 < abs(value) < 1e60 for value in (constant, *difference.values())):
        raise left.create_error("the numbers in this comparison are too large or too small.")

    def create_predicate(sign: int, is_strict: bool) -> Bound | OneOf:
        signed_weights = tuple((name, sign * weight) for name, weight in weights)
        bound = Bound(signed_weights, -sign * constant, is_strict)
        return _convert_discrete_bound(bound, vocabulary, left)

    if is_inequality:
        return [(create_predicate(1 if ">" in relation else -1, "=" not in relation),)]
    above = create_predicate(1, relation == "!=")
    below = create_predicate(-1, relation == "!=")
    return [(above, below)] if relation == "=" else [(above,), (below,)]


def _is_abs_call(node: Node) -> bool:
    return node.kind == "call" and node.text == "abs" and len(node.children) == 1


def _expand_abs(call: Node, relation: str, right: Node) -> Node:
    """Rewrite the inequality `call relation right` without abs, using |x| = max(x, -x)."""
    (operand,) = call.children
    negated_operand = Node("-", call.location, (Node("number", call.location, text="0"), operand))
    comparisons = tuple(
        Node(relation, call.location, (left, right)) for left in (operand, negated_operand)
    )
    return Node("or" if ">" in relation else "and", call.location, comparisons)


def _convert_discrete_bound(bound: Bound, vocabulary: Vocabulary, node: Node) -> Bound | OneOf:
    """Convert a bound on a single `Integers` variable to a set of codes.

    A bound on continuous variables is returned unchanged. Any other bound is an error at `node`.
    """
    for name, _ in bound.weights:
        domain = vocabulary[name]
        if isinstance(domain, Integers) and len(bound.weights) == 1:
            return OneOf(name, frozenset(_find_satisfying_codes(domain, bound)))
        if domain:
            example = f"{name} is {list_value_names(domain)[0]}"
            raise node.create_error(f'"{name}" is discrete. Test it by itself, as in "{example}".')
    return bound


def _find_satisfying_codes(domain: Integers, bound: Bound) -> range:
    ((_, weight),) = bound.weights
    codes = range(domain.count)[:: 1 if weight > 0 else -1]
    find_index = bisect.bisect_right if bound.strict else bisect.bisect_left
    return codes[find_index(codes, bound.limit, key=lambda code: (domain.start + code) * weight) :]


def _add_linear_forms(left: _LinearForm, right: _LinearForm, factor: Fraction | int) -> _LinearForm:
    """Return `left + factor * right`."""
    return {key: left.get(key, Fraction()) + factor * right.get(key, 0) for key in left | right}


def _convert_to_linear_form(node: Node, vocabulary: Vocabulary) -> _LinearForm:
    if node.kind == "number":
        return {None: Fraction(node.text)}
    if node.kind == "name":
        return {resolve_name(node, vocabulary): Fraction(1)}
    if node.kind in ("+", "-", "*", "/"):
        left, right = (_convert_to_linear_form(child, vocabulary) for child in node.children)
        if node.kind in "+-":
            return _add_linear_forms(left, right, 1 if node.kind == "+" else -1)
        if node.kind == "*" and left.keys() == {None}:
            left, right = right, left
        if right.keys() == {None} and (right[None] or node.kind == "*"):
            return _add_linear_forms({}, left, right[None] if node.kind == "*" else 1 / right[None])
    if node.kind == "call" and node.text == "abs":
        raise node.create_error('abs must stand alone on one side of < or >, as in "abs(x) > 3".')
    raise node.create_error(
        "a condition must be linear: it can only add and subtract variables, each times a constant."
    )
