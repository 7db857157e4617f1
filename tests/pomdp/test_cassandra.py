"""Parsing of Cassandra's `.pomdp` format."""

import contextlib
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hardwire import InputError, Pomdp
from hardwire.pomdp.cassandra.parser import read_pomdp

HEADER = "discount: 0.9\nvalues: reward\nstates: a b c\nactions: go stay\nobservations: x y\n"
BODY = "T: * identity\nO: * uniform\n"


@pytest.fixture(scope="module")
def parse_pomdp(tmp_path_factory):
    path = tmp_path_factory.mktemp("pomdp") / "m.pomdp"

    def parse_text(text):
        path.write_bytes(text.encode())
        return read_pomdp(path)

    return parse_text


@pytest.mark.parametrize(
    ("line", "expected_belief"),
    [
        ("", [1 / 3] * 3),
        ("start: uniform", [1 / 3] * 3),
        ("start:\n0.333 0.333\n0.333", [1 / 3] * 3),
        ("start: 0 1 0", [0, 1, 0]),
        ("start: 2", [0, 0, 1]),
        ("start: a c", [0.5, 0, 0.5]),
        ("start include: 0 b", [0.5, 0.5, 0]),
        ("start exclude : a", [0, 0.5, 0.5]),
    ],
)
def test_each_start_syntax_gives_the_expected_belief(parse_pomdp, line, expected_belief):
    assert parse_pomdp(f"{HEADER}{line}\n{BODY}").start == pytest.approx(expected_belief)


def test_later_entries_override_and_rewards_are_averaged_over_outcomes(parse_pomdp):
    model = parse_pomdp(
        "\ufeff# née\r\nObservations:\tx y\r\nactions: go stay\r\nvalues: cost\r\nstates: a b c\r\n"
        "discount : 5e-1\r\nstart: b\r\n"
        "T:*\r\nuniform\r\nT: go : a\n0 0.25 0.75 # a row\nT: GO : 1 reset\n"
        "T : stay\n1 0 0\n0 1 0\n0 0 1\nT: stay : c : * 0\nT: stay : c : a\n1.0\n"
        "O: * : * : x 1\nO: go : c\n0.2 0.8\n"
        "R: * : * : * : * 7\nR: go : a : c : y 100\n"
        "R: stay : b : b\n3 4\nR: stay : c\n5 6\n0 0\n0 0\n"
    )  # fmt: skip
    expected_transitions = [
        [0, 0.25, 0.75],
        [0, 1, 0],
        [1 / 3] * 3,
        [1, 0, 0],
        [0, 1, 0],
        [1, 0, 0],
    ]
    np.testing.assert_allclose(model.transitions.toarray(), expected_transitions)
    np.testing.assert_allclose(-model.rewards, [[0.4 * 7 + 0.6 * 100, 7, 7], [7, 3, 5]])
    assert (model.discount, model.sign) == (0.5, -1)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("O: go : b\n0.5 0.6", "line 9: the row O : go : b sums to 1.1"),
        ("T: go : a : b 0.5", "line 8: the row T : go : a sums to 1.5"),
        ("T: goo : a : b 1", 'line 8: no action "goo". Did you mean "go"'),
        ("T: go : 3 : b 1", "line 8: .*numbered 0 to 2"),
        ("OO: go uniform", 'line 8: no keyword "OO"'),
        (
            "T: go\n1 0 0\n0 1 0\nR: * : * : * : * 1",
            r"line 10: T : go needs 9 number\(s\), and has 6",
        ),
        ("R: go : a : * : * 1,5", 'line 8: "1,5" is not a number'),
        ("O: go : a\n1.5 -0.5", "line 9: 1.5 is not a probability"),
        ("O: go identity", "line 8: expected numbers or uniform, not"),
        ("states: 4", 'line 8: "states" is declared twice'),
    ],
)
def test_parse_error_has_line_number(parse_pomdp, lines, message):
    with pytest.raises(InputError, match=f"m.pomdp, {message}"):
        parse_pomdp(f"{HEADER}{BODY}{lines}\n")


def test_leading_zeros_are_ignored_in_counts_and_indices(parse_pomdp):
    model = parse_pomdp(f"states: {2:030}\nactions: 1\nobservations: 1\nstart include: 001\n{BODY}")
    assert model.start.tolist() == [0, 1]


def test_oversized_model_is_rejected_before_expansion(parse_pomdp):
    start_time = time.process_time()
    with pytest.raises(InputError, match=r"line 2: .*limit"):
        parse_pomdp("discount: 0.9\nstates: 1000000000\n")
    with pytest.raises(InputError, match=r"line 4: .*limit"):
        parse_pomdp("states: 50000\nactions: 2\nobservations: 2\nT: * uniform\n")
    assert time.process_time() - start_time < 5


FUZZ_TOKENS = (
    "T O R start include states : : : * a go x 0 1 0.5 -1 nan 1e999 ² uniform identity reset # \n"
)


@given(
    st.sampled_from(["", HEADER, HEADER + BODY]), st.lists(st.sampled_from(FUZZ_TOKENS.split(" ")))
)
def test_arbitrary_text_gives_a_valid_model_or_input_error(parse_pomdp, prefix, tokens):
    with contextlib.suppress(InputError):
        model = parse_pomdp(prefix + " ".join(tokens))
        assert model.transitions.sum(axis=1) == pytest.approx(1)


def test_pomdp_rejects_unnormalized_rows_and_mismatched_shapes():
    with pytest.raises(InputError, match=r"transitions\[0\]\[1\] sums to 0.5"):
        Pomdp([[[1, 0], [0, 0.5]]], [[[1], [1]]], [[0, 1]], 0.9)
    with pytest.raises(InputError, match="needs 2 matrices"):
        Pomdp([np.eye(2)], [[[1], [1]]], np.ones((2, 2)), 0.9)
