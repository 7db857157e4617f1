"""Construction of an invalid machine raises an error that names the location and the cause."""

import math

import pytest

from hardwire.errors import InputError
from hardwire.machine import (
    MISSING,
    Adaptive,
    Among,
    Assign,
    Cuts,
    Element,
    Guard,
    Input,
    Integers,
    Largest,
    Linear,
    Link,
    Missing,
    Output,
    Scaled,
    Signal,
    State,
    Symbols,
    Term,
)
from hardwire.machine.layout import Array, Group, Scalar
from tests.support.parts import (
    X,
    make_element,
    make_last_term,
    make_law_machine,
    make_link,
    make_machine,
)

DIE = Input("die", Integers(6))
BINARY_OUTPUT = Output("y", Integers(2))
ADAPTIVE_ELEMENT = Element((Term(1, "x"),), low=0, high=1, adaptive=Adaptive(1))
LINK_1 = 'state "on", link 1: '


def make_conditional_machine(condition, **fields):
    return make_machine(make_link(condition, y=0), make_link(y=0), **fields)


INVALID_NODES = {
    "a weight must be an int from -1073741823 to 1073741823, not 0.5": lambda: Term(0.5, "x"),
    "a bias must be an int": lambda: Element(bias=True),
    "a shift must be an int from 0 to 29, not 30": lambda: Element(shift=30),
    "an element's high must be an int from 5 to": lambda: Element(low=5, high=4),
    "one code per element": lambda: Largest((1, 2), (Element(),)),
    "a coder's low must be an int from -536870911 to": lambda: Linear(0, low=-(2**29)),
    "modulus=65536 must have zero=0, low=0 and high=65535": lambda: Linear(0, modulus=2**16),
    "a coder's k must be an int from -100 to 100": lambda: Linear(101),
    "cut points must be strictly increasing as 32-bit floats": lambda: Cuts((1, 1 + 1e-9)),
    "nan is not a finite 32-bit float": lambda: Cuts((math.nan,)),
    "symbols must be distinct strings": lambda: Symbols(("a", "a")),
    "the number of symbols must be an int from 1": lambda: Symbols(()),
    "the first symbol must be an int": lambda: Integers(2, start=2**24),
    "a decoder must have scale > 0": lambda: Scaled(1e-50, 0, 1),
    "low <= high": lambda: Scaled(1, 1, 0),
    'signal "s": scale must be positive and finite, not 0': lambda: Signal(
        "s", make_element(), scale=0
    ),
    "an array's length must be an int from 0": lambda: Array((-1,), "float32"),
    "is adaptive, so it cannot have a modulus": lambda: Signal("s", ADAPTIVE_ELEMENT, modulus=2),
    'cannot have both "among" and "times"': lambda: Term(1, "die", among=(1,), times="x"),
    'an adaptive element cannot have a term with "times"': lambda: Element(
        (Term(1, "x", times="x"),), low=0, high=1, adaptive=Adaptive(1)
    ),
    "one key per item": lambda: Group((Scalar(),), ("a", "b")),
}

INVALID_MACHINES = {
    "the number of inputs must be an int from 1": lambda: make_machine(inputs=[]),
    'the name "x" is used 2 times': lambda: make_machine(signals=[Signal("x", make_element())]),
    'the name "on" is used 2 times': lambda: make_machine(
        states=[State("on", [make_link(y=0)])] * 2
    ),
    "the period must be a positive number of seconds, not 0": lambda: make_machine(period=0),
    "the observation layout has size 2": lambda: make_machine(observation=Array((2,), "int8")),
    "the action layout has size 2": lambda: make_machine(action=Array((2,), "int8")),
    "so it cannot be terminal": lambda: make_machine(states=[State("on", label="done")]),
    'state "on" must have either links or, if terminal, a label': lambda: make_machine(
        states=[State("on")]
    ),
    f'{LINK_1}every link must have a "when"': lambda: make_machine(make_link(y=0), make_link(y=1)),
    "is the default and must have none": lambda: make_machine(make_link(make_element(x=1), y=0)),
    f'{LINK_1}no state "onn". Did you mean "on"?': lambda: make_machine(make_link(y=0, to="onn")),
    f'{LINK_1}it does not assign the output "y"': lambda: make_machine(make_link()),
    f'{LINK_1}no output or signal "x"': lambda: make_machine(make_link(x=0, y=0)),
    f'{LINK_1}the name "y" is used 2': lambda: make_machine(Link(do=[Assign("y", 0)] * 2, to="on")),
    f'{LINK_1}no input, signal or output "xx". Did you mean "x"?': lambda: make_law_machine(
        make_element(xx=1)
    ),
    f'{LINK_1}"y" is read before it is computed': lambda: make_law_machine(make_element(y=1)),
    f'{LINK_1}no input "y"': lambda: make_conditional_machine(Missing("y")),
    '"x" is continuous, so it cannot be tested': lambda: make_conditional_machine(Among("x", (1,))),
    'the set that "die" is tested against is empty': lambda: make_conditional_machine(
        Among("die", ()), inputs=[DIE]
    ),
    'a code of "die" must be an int from 0 to 5': lambda: make_conditional_machine(
        Among("die", (6,)), inputs=[DIE]
    ),
    'a code of "y" must be an int from 0 to 1, not -32768': lambda: make_conditional_machine(
        make_element(Term(1, "y", True, (MISSING,))), outputs=[BINARY_OUTPUT]
    ),
    'each code assigned to "y" must be an int from 0 to 1': lambda: make_law_machine(
        2, outputs=[BINARY_OUTPUT]
    ),
    'assigned to "y" must be an int from -32767 to 32767': lambda: make_law_machine(Element()),
    'the safe code of "y" must be': lambda: make_machine(
        outputs=[Output("y", Integers(2), safe=2)]
    ),
    'signal "s": its element must have low and high within ±32767': lambda: make_machine(
        signals=[Signal("s", Element())]
    ),
    'signal "s": its reset value must be an int from -999 to 999': lambda: make_machine(
        signals=[Signal("s", make_element(), reset=1000)]
    ),
    'signal "s": "s" is read before it is computed': lambda: make_machine(
        signals=[Signal("s", make_element(make_last_term("s")))]
    ),
    'signal "a": "b" is read before it is computed': lambda: make_machine(
        signals=[Signal("a", make_element(b=1)), Signal("b", make_element(), reset=0)]
    ),
    '"x" is read with a delay of 2 steps, so it must be a signal': lambda: make_law_machine(
        make_element(Term(1, "x", 2))
    ),
    'block "k": its signals must be consecutive': lambda: make_machine(
        signals=[Signal(name, make_element(), block=block) for name, block in ("ak", "bj", "ck")]
    ),
    'signal "b": "a" is in the same block, so it must be read with "last"': lambda: make_machine(
        signals=[
            Signal("a", make_element(x=1), block="k"),
            Signal("b", make_element(make_last_term("a")), block="k"),
        ]
    ),
    'an adaptive element cannot read "x", whose codes exceed int16': lambda: make_machine(
        inputs=[Input("x", Linear(0, high=10**6))], signals=[Signal("s", ADAPTIVE_ELEMENT)]
    ),
    f'{LINK_1}no input, signal or output "xx"': lambda: make_law_machine(
        make_element(Term(1, "x", times="xx"))
    ),
    '"times" must name an input or an earlier signal, not "y"': lambda: make_law_machine(
        make_element(Term(1, "x", times="y"))
    ),
    'signal "s": "times" must name an input or an earlier signal, not "s"': lambda: make_machine(
        signals=[Signal("s", make_element(Term(1, "x", times="s")), reset=0)]
    ),
    'block "k", signal "s": it cannot have a term with "times"': lambda: make_machine(
        signals=[Signal("s", make_element(Term(1, "x", times="x")), block="k")]
    ),
    "a sum could reach 1073750000": lambda: make_law_machine(
        make_element(Term(107_375, "x", times="x"))
    ),
    "guard 1: it must have at least one condition": lambda: make_machine(
        guards=[Guard((), (Assign("y", 0),))]
    ),
    "guard 1: a guard can only assign constant codes to outputs": lambda: make_machine(
        guards=[Guard((Missing("x"),), (Assign("y", make_element(x=1)),))]
    ),
}


@pytest.mark.parametrize(("message", "construct"), (INVALID_NODES | INVALID_MACHINES).items())
def test_validation_error_names_location_and_cause(message, construct):
    with pytest.raises(InputError) as raised:
        construct()
    assert message in str(raised.value)


def test_sum_may_equal_but_not_exceed_limit():
    # x is at most 100, and 2^30 - 1 is 1,073,741,823.
    assert make_law_machine(make_element(x=10_737_418, bias=23, shift=29)).start().step(100) == 1
    with pytest.raises(
        InputError, match=r"a sum could reach 1073741824, but the limit is ±\(2\^30 - 1\)"
    ):
        make_law_machine(make_element(x=10_737_418, bias=24))


def test_overflow_check_includes_partial_sums():
    coder = Linear(0, 0, 99, 100)
    with pytest.raises(InputError, match="a sum could reach 1200000000"):
        make_law_machine(
            make_element(a=6_000_000, b=-6_000_000), inputs=[Input("a", coder), Input("b", coder)]
        )


def test_overflow_check_includes_carried_remainder():
    element_at_limit = make_element(x=10_737_418, bias=23, shift=1)
    make_machine(signals=[Signal("s", element_at_limit)])
    with pytest.raises(InputError, match="a sum could reach 1073741824"):
        make_machine(signals=[Signal("s", element_at_limit, carry=True)])


def test_replace_validates_the_copy():
    with pytest.raises(InputError, match="is used 2 times"):
        make_machine().replace(inputs=[X, X])
