"""The operands and targets that behavioral cloning reads from demonstrations."""

import math

import numpy as np

from hardwire.machine import Input, Integers, Output, Signal, Term
from hardwire.training.behavior_cloning.dataset import CloningDataset
from hardwire.training.dagger import Demonstration
from tests.support.parts import X, make_element, make_last_term, make_law_machine


def build_table(machine, terms, *episodes):
    """Return the operands and the target of each step of `episodes`, sorted by the first operand.

    An episode is a list of readings and a list of actions, which are also the targets.
    """
    demonstrations = [
        Demonstration(*(np.array(column, float)[:, None] for column in (inputs, actions, actions)))
        for inputs, actions in episodes
    ]
    dataset = CloningDataset(machine, terms, demonstrations, 100, np.random.default_rng(0))
    table = np.column_stack([dataset.operands, dataset.target_codes])
    return table[table[:, 0].argsort()]


def test_signal_carries_its_remainder_within_an_episode():
    half = Signal("half", make_element(x=1, shift=1), carry=True)
    machine = make_law_machine(0, signals=[half])
    episodes = ([1, 3, 5], [0, 0, 0]), ([7, 9], [0, 0])
    table = build_table(machine, [Term(0, "x"), Term(0, "half")], *episodes)
    assert table[:, 1].tolist() == [0, 2, 2, 3, 5]


def test_previous_output_is_the_demonstrated_action_or_the_safe_code():
    machine = make_law_machine(
        make_element(low=0, high=2),
        outputs=[Output("y", Integers(3, start=-1), safe=1)],
        signals=[Signal("doubled", make_element(make_last_term("y", 2)))],
    )
    terms = [Term(0, "x"), Term(0, "doubled"), Term(0, "y", last=True, among=(2,))]
    table = build_table(machine, terms, ([1, 2, 3], [1, -1, 1]), ([4], [0]))
    assert table.tolist() == [[1, 2, 0, 2], [2, 4, 1, 0], [3, 0, 0, 2], [4, 2, 0, 1]]


def test_out_of_range_reading_saturates_and_missing_reading_has_no_target():
    machine = make_law_machine(0, inputs=[Input("x", X.coder, on_fault="safe")])
    table = build_table(machine, [Term(0, "x")], ([math.nan, 5, 500], [1, 2, 3]))
    np.testing.assert_array_equal(table, [[0, math.nan], [5, 2], [100, 3]])
