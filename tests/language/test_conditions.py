"""Conditions have Python's semantics, and invalid text is rejected with its location."""

import operator
from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from hardwire import InputError
from hardwire.language.arithmetic import assemble_expression
from hardwire.language.conditions import OneOf, convert_to_dnf
from hardwire.language.parse import parse_expression, parse_rule
from hardwire.machine import Integers, Symbols
from tests.support.properties import set_examples

VOCABULARY = {"x": None, "y": None, "gear": Integers(7, -2), "door": Symbols(("shut", "open"))}
COMPARISONS = st.builds(
    "{} {} {}".format,
    st.sampled_from(["x", "x - 2 * y", "-(y / 2)", "abs(x + y)", "gear", "1 - 2 * gear"]),
    st.sampled_from(["<", "<=", ">", ">="]),
    st.sampled_from(["0", "1", "-3", "2.5", "1e1"]),
) | st.sampled_from(["x == y", "x != 1", "gear == 2", "gear != -2", "-1 < x <= 2"])
CONDITIONS = st.recursive(
    COMPARISONS,
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["and", "or"]), inner)
        | inner.map("not {}".format)
    ),
    max_leaves=6,
)
POINTS = st.fixed_dictionaries(dict.fromkeys(("x", "y", "gear"), st.integers(-2, 4)))


def evaluate_predicate(predicate, point):
    if isinstance(predicate, OneOf):
        return point["gear"] + 2 in predicate.codes
    total = sum(weight * Fraction(point[name]) for name, weight in predicate.weights)
    return (operator.gt if predicate.strict else operator.ge)(total, predicate.limit)


@set_examples(80)
@given(CONDITIONS, st.lists(POINTS, min_size=4, max_size=4))
def test_dnf_of_a_condition_agrees_with_python_eval(text, points):
    clauses = convert_to_dnf(parse_expression(text, "`never`"), VOCABULARY)
    for point in points:
        actual = any(
            all(evaluate_predicate(predicate, point) for predicate in clause) for clause in clauses
        )
        assert actual == eval(text, {}, point)


TOKENS = (
    "when x y gear door open is not very sensible always and or abs missing min high zero "
    "> <= = != - * / ^ ( ) , . 0 2.5 1e38 1e99 1e-38 \" ' ` # \\ ≤ ² \0"
)
PARSERS = (
    lambda text: convert_to_dnf(parse_expression(text, "source"), VOCABULARY),
    lambda text: assemble_expression(parse_expression(text, "source"), VOCABULARY),
    lambda text: convert_to_dnf(
        parse_rule(f"when {text}, always y = 0", "source").condition, VOCABULARY
    ),
)


@set_examples(100)
@given(
    CONDITIONS,
    st.lists(st.tuples(st.integers(0, 30), st.sampled_from(TOKENS.split(" "))), max_size=3),
)
def test_mutated_condition_is_parsed_or_rejected_with_a_column(text, mutations):
    tokens = text.split()
    for index, token in mutations:
        tokens[index % len(tokens)] = token
    for parse in PARSERS:
        try:
            is_handled = len(parse(" ".join(tokens))) > 0
        except InputError as error:
            is_handled = str(error).startswith("source, column ")
        assert is_handled


def test_name_matching_ignores_case_and_spacing_if_unambiguous():
    def resolve_variable(text, *names):
        ((bound,),) = convert_to_dnf(parse_expression(f"{text} > 0", ""), dict.fromkeys(names))
        return bound.weights[0][0]

    assert resolve_variable("Set_Point", "set point") == "set point"
    assert resolve_variable('"set\xa0point"', "set point") == "set point"
    assert resolve_variable("Set_Point", "set point", "set_point") == "set_point"
