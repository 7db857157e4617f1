"""The text of dense blocks, delay lines and modular signals."""

import re

from msgspec.structs import replace

from hardwire.export import render_files
from hardwire.machine import Input, Linear, Signal, Term
from hardwire.report.text import describe
from tests.support.parts import make_element, make_law_machine
from tests.support.servos import generate_servo

ANGLES = [Input(name, Linear(2, 0, 0, 1440)) for name in ("heading", "target")]

EXPECTED_SIGNALS = """\
signals
  error = wrap(target - heading, 360); starts from 0
  left  = clip(gains(left), -500, 500)
  right = gains(right)

block gains: the factor of each operand in each signal's sum
         error  error[-1]  error[-3]  (constant)
  left       6          .         -2          10
  right      .        0.5          .           .
"""


def test_description_matches_the_hand_calculation():
    difference = make_element(target=1, heading=-1)
    # One code of error is 0.25, and one of a row is 0.5, so a weight of 1 is a factor of 2.
    left = make_element(Term(-1, "error", 3), error=3, bias=20, low=-1000, high=1000)
    right = make_element(Term(1, "error", True), bias=1, shift=2)
    signals = [
        Signal("error", difference, reset=0, scale=0.25, modulus=1440),
        Signal("left", left, scale=0.5, block="gains"),
        Signal("right", right, scale=0.5, block="gains"),
    ]
    machine = make_law_machine(make_element(left=1, right=1), inputs=ANGLES, signals=signals)
    assert EXPECTED_SIGNALS in describe(machine)


def test_large_matrix_is_transposed_and_wrapped_without_loss():
    machine = generate_servo(0, output_count=12, output_delay=2, density=0.5)
    (section,) = (part for part in describe(machine).split("\n\n") if part.startswith("block"))
    lines = section.splitlines()[1:]
    assert max(map(len, lines)) <= 100
    rows = [line.split() for line in lines if not line.startswith("   ")]
    factors = [cell for label, *cells in rows for cell in cells if label != "(constant)"]
    term_count = sum(
        term.weight != 0 for row in machine.blocks["gains"].rows for term in row.element.terms
    )
    assert len(factors) - factors.count(".") == term_count


def test_block_name_is_escaped():
    name = '*/ int evil; /*\n"'
    servo = generate_servo(0, 2, 2, 2)
    signals = [replace(signal, block=signal.block and name) for signal in servo.signals]
    machine = servo.replace(signals=signals)
    assert r'block "*/ int evil; /*\n\"":' in describe(machine)
    code = re.sub(r"/\*.*?\*/", "", render_files(machine, "c", "m")["m.h"], flags=re.DOTALL)
    assert "m_weights_int_evil[" in code
    assert "evil;" not in code
