"""Factories for small test machines, whose codes equal the input and output values."""

from hardwire.machine import (
    Assign,
    Element,
    Input,
    Linear,
    Link,
    Machine,
    Output,
    Scaled,
    State,
    Term,
)

X = Input("x", Linear(0, 0, -100, 100))
Y = Output("y", Scaled(1.0, -32767, 32767))


def make_element(*terms: Term, bias=0, shift=0, low=-999, high=999, **weights: int) -> Element:
    """Return an element with a term per keyword: `make_element(x=2, bias=1)` is 2x + 1."""
    keyword_terms = (Term(weight, name) for name, weight in weights.items())
    return Element((*terms, *keyword_terms), bias, shift, low, high)


def make_last_term(of: str, weight: int = 1) -> Term:
    return Term(weight, of, last=True)


def make_link(*when, to="on", **values) -> Link:
    return Link(when=when, do=[Assign(name, value) for name, value in values.items()], to=to)


def make_machine(*links: Link, **fields) -> Machine:
    """Return a machine that by default has input X, output Y and one state "on" with `links`."""
    states = [State("on", links or [make_link(y=0)])]
    return Machine(**{"inputs": [X], "outputs": [Y], "states": states} | fields)


def make_law_machine(value, **fields) -> Machine:
    """Return a machine whose only link assigns `value` to the output y."""
    return make_machine(make_link(y=value), **fields)
