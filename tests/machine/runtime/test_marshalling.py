"""Conversion of observations and actions between a simulator's layout and flat rows."""

import numpy as np
import pytest

from hardwire.errors import InputError
from hardwire.machine import Input, Output
from hardwire.machine.layout import Array, Group, Scalar
from tests.support.parts import X, Y, make_element, make_law_machine, make_link, make_machine

NAMES = ("air", "wall", "floor", "roof")
MATRIX_LAYOUT = Array((2, 2), "float32")
NESTED_LAYOUT = Group((Scalar(), Group((Array((2,), "int8"), Scalar()))), keys=("b", "a"))


def start_identity_run(observation=None, action=None):
    """Start a machine that copies each of its four inputs to an output."""
    return make_machine(
        make_link(**{name.upper(): make_element(**{name: 1}) for name in NAMES}),
        inputs=[Input(name, X.coder) for name in NAMES],
        outputs=[Output(name.upper(), Y.decoder) for name in NAMES],
        observation=observation,
        action=action,
    ).start()


@pytest.mark.parametrize(
    ("layout", "observation"),
    [
        (None, [1, 2, 3, 4]),
        (None, np.arange(1, 5)),
        (None, {"roof": 4, "floor": "3", "wall": 2, "air": 1.5, "other": 9}),
        (MATRIX_LAYOUT, np.array([[1, 3], [2, 4]]).T),
        (NESTED_LAYOUT, {"a": ([2, 3], 4), "b": np.int64(1)}),
    ],
)
def test_observation_is_flattened_in_input_order(layout, observation):
    assert start_identity_run(layout).step(observation) == (1, 2, 3, 4)


def test_single_input_and_output_are_scalars():
    assert make_law_machine(make_element(x=2)).start().step(4) == 8


def test_action_has_shape_and_dtype_of_its_layout():
    matrix_action = start_identity_run(action=MATRIX_LAYOUT).step([1, 2, 3, 4])
    assert (matrix_action.tolist(), matrix_action.dtype) == ([[1, 2], [3, 4]], np.float32)
    nested_action = start_identity_run(action=NESTED_LAYOUT).step([1, 2, 3, 4])
    assert repr(nested_action) == "{'b': 1, 'a': (array([2, 3], dtype=int8), 4)}"


def test_action_is_not_mutated_by_next_step():
    run = start_identity_run(action=Array((4,), "float64"))
    first_action = run.step([1, 2, 3, 4])
    run.step([0, 0, 0, 0])
    assert first_action.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("layout", "observation", "cause"),
    [
        (None, [1, 2, 3], "it has 3 values, not 4"),
        (None, [1, 2, 3, "warm"], "'warm'"),
        (None, {"Air": 1}, 'no "air" (pass None for a missing reading). Did you mean "Air"?'),
        (MATRIX_LAYOUT, [1, 2, 3, 4], "it has shape (4,), not (2, 2)"),
        (NESTED_LAYOUT, {"b": 1}, "it has no item 'a'"),
        (NESTED_LAYOUT, {"b": 1, "a": ([2, 3], 4, 5)}, "it has 3 items, not 2"),
    ],
)
def test_mismatched_observation_error_names_the_cause(layout, observation, cause):
    with pytest.raises(InputError, match=r"inputs \(air, wall, floor, roof\): ") as raised:
        start_identity_run(layout).step(observation)
    assert cause in str(raised.value)
