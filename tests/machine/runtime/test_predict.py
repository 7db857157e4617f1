"""`predict` is Stable-Baselines3's interface, with the memory of a run as its `state`."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from hardwire.errors import InputError
from hardwire.machine import Output, Signal, Symbols
from hardwire.machine.layout import Array, Group, Scalar
from hardwire.sources.gymnasium.spaces import flatten_space
from tests.support.parts import (
    Y,
    make_element,
    make_last_term,
    make_law_machine,
    make_link,
    make_machine,
)

VECTOR_LAYOUT = Array((1,), "float32")


def make_accumulator(observation=VECTOR_LAYOUT, action=VECTOR_LAYOUT):
    total = Signal("total", make_element(make_last_term("total"), x=1), reset=0)
    return make_law_machine(
        make_element(total=1), signals=[total], observation=observation, action=action
    )


def test_state_carries_memory_and_is_not_mutated():
    machine = make_accumulator()
    first, state = machine.predict(np.array([3.0]))
    assert (first.tolist(), first.dtype) == ([3], np.float32)
    assert machine.predict([4.0], state)[0].tolist() == [7]
    assert machine.predict([5.0], state)[0].tolist() == [8]
    assert machine.predict([5.0])[0].tolist() == [5]


def test_episode_start_resets_only_its_batch_row():
    machine = make_accumulator()
    _, state = machine.predict([[1], [2], [3]])
    actions, _ = machine.predict([[10], [10], [10]], state, np.array([False, True, False]))
    assert actions.tolist() == [[11], [10], [13]]


def test_discrete_layout_gives_one_integer_per_observation():
    machine = make_accumulator(Scalar(), Scalar())
    action, _ = machine.predict(3)
    batch, _ = machine.predict(np.array([3, 4]))
    assert (action.tolist(), batch.tolist(), batch.dtype.kind) == (3, [3, 4], "i")


@pytest.mark.parametrize(
    ("keys", "batch"), [(("a",), {"a": np.array([[1], [2]])}), (None, (np.array([[1], [2]]),))]
)
def test_batched_dict_or_tuple_observation_has_batch_axis_in_its_items(keys, batch):
    assert make_accumulator(Group((VECTOR_LAYOUT,), keys)).predict(batch)[0].tolist() == [[1], [2]]


def test_state_of_other_batch_size_or_machine_is_rejected():
    for _, state in (make_accumulator().predict([[1], [2]]), make_law_machine(0).predict(1)):
        with pytest.raises(InputError, match="state must come from this machine's predict"):
            make_accumulator().predict([1], state)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32, object])
def test_batch_of_any_dtype_matches_single_observations(dtype):
    machine = make_accumulator()
    rows = np.array([[1], [0], [1]], dtype)
    assert machine.predict(rows)[0].tolist() == [[1], [0], [1]]
    assert machine.predict(rows[0])[0].tolist() == [1]


def test_array_of_wrong_width_is_rejected():
    with pytest.raises(InputError, match=r"it has shape \(2,\), not \(1,\)"):
        make_accumulator().predict(np.zeros((3, 2)))


@pytest.mark.parametrize("keys", [None, ("first", "empty", "nested")])
def test_composite_actions_belong_to_action_space_and_batch_space(keys):
    nested = spaces.Tuple([spaces.Box(0, 99, (1,)), spaces.Dict()])
    items = spaces.Discrete(99), spaces.Box(0, 1, (0,)), nested
    space = spaces.Dict(list(zip(keys, items, strict=True))) if keys else spaces.Tuple(items)
    machine = make_machine(
        make_link(a=make_element(x=1), b=make_element(x=10)),
        outputs=[Output(name, Y.decoder) for name in "ab"],
        observation=VECTOR_LAYOUT,
        action=flatten_space(space, "action")[1],
    )
    assert space.contains(machine.predict([1])[0])
    batch, _ = machine.predict([[1], [2], [3]])
    assert batch_space(space, 3).contains(batch)
    first, _, nested = batch.values() if keys else batch
    assert (first.tolist(), nested[0].tolist()) == ([1, 2, 3], [[10], [20], [30]])


def test_empty_observation_items_do_not_affect_batch_detection():
    machine = make_accumulator(Group((Array((0,), "float32"), VECTOR_LAYOUT, Group(()))))
    assert machine.predict(([], [1], ()))[0].tolist() == [1]
    assert machine.predict((np.empty((2, 0)), [[1], [2]], ()))[0].tolist() == [[1], [2]]


def test_mixed_symbol_and_number_outputs_keep_their_types():
    outputs = [Output("mode", Symbols(("off", "on"))), Y]
    machine = make_machine(make_link(mode=1, y=make_element(x=1)), outputs=outputs)
    assert machine.predict([3])[0].tolist() == ["on", 3]
    assert machine.predict([[3], [4]])[0].tolist() == [["on", 3], ["on", 4]]
