"""Merging of recognizers, and validation of the result on the gesture environment."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hardwire
from hardwire import InputError
from hardwire.machine.passes.merge import merge_prefix_trees
from hardwire.machine.passes.recognizer_trees import Recognizer
from hardwire.worlds.gesture import USERS
from tests.support.cli import run_command
from tests.support.gestures import HEAD, LEFT, RIGHT, WORLD, build_recognizer, classify_users
from tests.support.parts import make_machine
from tests.support.properties import set_examples

# The sensing actions for each gesture in figure 5 of the paper that defines the prefix-tree merge.
FIGURE_5 = {
    "smile-down-point": (HEAD, RIGHT),
    "smile-open-point": (HEAD, RIGHT, LEFT),
    "smile-point-open": (HEAD, RIGHT, LEFT),
}


def test_prefix_tree_merge_reproduces_figure_5():
    merged = hardwire.merge([build_recognizer(*item) for item in FIGURE_5.items()], on=WORLD)
    assert classify_users(merged) == {target: target for target in FIGURE_5}
    # The non-terminal states are the initial state, two for gesture (a), the face test that (b)
    # and (c) share, the right-hand test that distinguishes them, and a final test for each.
    assert len(merged.states) - len(merged.labels) == 7
    assert merged.origin.options["merged"].startswith("by the paper's rules")


def test_sequential_merge_is_used_when_prefix_tree_merge_misses_a_target():
    """The second gesture passes the first recognizer's face test, then fails its hand test."""
    recognizers = [
        build_recognizer("smile-down-point", (HEAD, RIGHT)),
        build_recognizer("smile-down-open", (RIGHT, HEAD)),
    ]
    prefix_tree = merge_prefix_trees([Recognizer(machine, "") for machine in recognizers])
    assert list(classify_users(prefix_tree)) == ["smile-down-point"]
    merged = hardwire.merge(*recognizers, on=WORLD)
    assert list(classify_users(merged)) == ["smile-down-point", "smile-down-open"]
    assert merged.origin.options["merged"].startswith("sequentially, since")


@set_examples(25)
@given(
    st.dictionaries(
        st.sampled_from(USERS), st.permutations([HEAD, LEFT, RIGHT]), min_size=3, max_size=20
    ),
    st.sampled_from([None, WORLD]),
)
def test_two_stage_merge_has_no_false_negatives_or_false_positives(sensing_actions, on):
    *recognizers, last = [build_recognizer(*item) for item in sensing_actions.items()]
    merged = hardwire.merge(hardwire.merge(recognizers, on=on), last, on=on)
    assert classify_users(merged) == {target: target for target in sensing_actions}


@pytest.mark.parametrize(
    ("on", "case"),
    [
        (WORLD, 'the case "smile-down-point"'),
        (None, "face = smile; after action = look_right: .*right_hand = point"),
    ],
)
def test_conflicting_recognizers_raise_an_error_that_names_the_case(on, case):
    recognizers = (
        build_recognizer("smile-down-open", (HEAD,)),
        build_recognizer("neutral-down-point", (RIGHT,)),
    )
    with pytest.raises(InputError, match=f"part 1 and part 2 both accept .*{case}"):
        hardwire.merge(recognizers, on=on)


def test_non_recognizer_or_mismatched_environment_raises_input_error():
    recognizer = build_recognizer("nobody", ())
    with pytest.raises(InputError, match="part 2 is not a recognizer"):
        hardwire.merge(recognizer, make_machine())
    with pytest.raises(InputError, match="has the inputs"):
        hardwire.merge(recognizer, recognizer, on="CartPole-v1")


def test_merge_command_writes_the_machine_and_does_not_overwrite_it(tmp_path):
    files = [tmp_path / f"{target}.json" for target in FIGURE_5]
    for file, item in zip(files, FIGURE_5.items(), strict=True):
        build_recognizer(*item).save(file)
    arguments = "merge", *files, "--on", WORLD, "--out", tmp_path / "all.json"
    assert "right on all 49 cases" in run_command(*arguments).out
    assert hardwire.load(tmp_path / "all.json").labels == tuple(FIGURE_5)
    assert run_command(*arguments).status == 2
