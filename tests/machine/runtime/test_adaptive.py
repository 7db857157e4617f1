"""The adaptive element, tested against a reference implementation of its documented rule."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hardwire
from hardwire import AdaptiveElement, InputError
from hardwire.machine import Adaptive, Element, Input, Linear, Signal, Term
from hardwire.machine.base import seed_shift_register
from hardwire.machine.passes.simplify import simplify_machine
from hardwire.report.text import describe

CYCLING_PATTERNS = [(1, 1, 1, -1), (1, -1, -1, 1), (-1, 1, -1, 1), (-1, -1, 1, 1)]


def test_deep_copy_of_element_keeps_type_and_random_state():
    element = AdaptiveElement(4, seed=np.int32(3))
    clone = copy.deepcopy(element)
    assert clone.fit(CYCLING_PATTERNS, [1] * 4) == element.fit(CYCLING_PATTERNS, [1] * 4)
    assert clone.weights == element.weights


def test_teach_accepts_zero_dimensional_array():
    element = AdaptiveElement(2, probability=1)
    element.step([1, -1])
    element.teach(np.array(1))
    assert element.weights == [1, -1]


def test_non_integer_seed_and_ragged_patterns_are_rejected():
    with pytest.raises(InputError, match="`seed` must be an integer"):
        AdaptiveElement(2, seed=1.5)
    with pytest.raises(InputError, match="all have the same length"):
        AdaptiveElement(2).fit([[1, 1], [1]], [1, 1])


def test_adaption_selects_default_method_for_discrete_task():
    (outcome,) = hardwire.adaption("FrozenLake-v1", target=0, starts=1, repeats=1, episodes=2)
    assert outcome.adapted


def advance_xorshift(register):
    register ^= register << 13 & 0xFFFFFFFF
    register ^= register >> 17
    return register ^ (register << 5 & 0xFFFFFFFF)


def test_reference_xorshift_matches_published_output():
    # The first output for the seed in Marsaglia's paper.
    assert advance_xorshift(2463534242) == 723471715


@given(
    st.lists(st.tuples(st.tuples(*[st.sampled_from([-1, 0, 1])] * 3), st.booleans()), max_size=60),
    st.integers(1, 4),
    st.sampled_from([0.25, 0.5, 1]),
    st.integers(0, 2**32),
)
def test_weight_updates_match_reference_implementation(history, bound, probability, seed):
    element = AdaptiveElement(3, bound, probability, seed)
    weights = [0, 0, 0]
    register = seed_shift_register(seed)
    for pattern, is_rewarded in history:
        total = np.dot(weights, pattern)
        assert element.step(pattern) == (total > 0)
        element.reward() if is_rewarded else element.punish()
        direction = 1 if (total > 0) == is_rewarded else -1
        if direction * total > bound:
            continue
        for i in range(3):
            register = advance_xorshift(register)
            if register % 256 < 256 * probability:
                weights[i] = min(max(weights[i] + direction * pattern[i], -bound), bound)
    assert element.weights == weights


def test_deterministic_rule_cycles_where_stochastic_rule_converges():
    assert AdaptiveElement(4, 2, 1).fit(CYCLING_PATTERNS, [1] * 4) is None
    for seed in range(20):
        element = AdaptiveElement(4, 2, seed=seed)
        assert element.fit(CYCLING_PATTERNS, [1] * 4)
        assert min(np.dot(CYCLING_PATTERNS, element.weights)) > 0


def test_fit_equals_repeated_teach():
    fitted = AdaptiveElement(4, 2, seed=3)
    taught = AdaptiveElement(4, 2, seed=3)
    for presentation in range(fitted.fit(CYCLING_PATTERNS, [1] * 4)):
        taught.step(CYCLING_PATTERNS[presentation % 4])
        taught.teach(1)
    assert taught.weights == fitted.weights


def test_snapshots_are_unaffected_by_later_training(tmp_path):
    element = AdaptiveElement(2, probability=1)
    element.step([1, -1])
    element.punish()
    frozen = element.freeze()
    clone = copy.deepcopy(element)
    element.machine.save(tmp_path / "m.json")
    for _ in range(3):
        element.step([1, -1])
        element.teach(-1)
    assert [run.step([1, -1]) for run in (element, frozen.start(), clone)] == [0, 1, 1]
    assert hardwire.load(tmp_path / "m.json").adapt().step([1, -1]) == 1
    with pytest.raises(InputError, match="no adaptive element"):
        frozen.adapt()


def test_overflow_check_uses_bound_instead_of_current_weights():
    machine = AdaptiveElement(2).machine
    full_range_inputs = [Input(input_spec.name, Linear(0)) for input_spec in machine.inputs]
    terms = (Term(0, "x0"), Term(0, "x1"))
    zero_weight_signal = Signal("response", Element(terms, 0, 0, 0, 1, Adaptive(32767)))
    with pytest.raises(InputError, match="a sum could reach"):
        machine.replace(inputs=full_range_inputs, signals=[zero_weight_signal])


def test_zero_adaptive_weights_survive_simplification_and_are_described():
    machine = simplify_machine(AdaptiveElement(2, 5).machine)
    assert len(machine.signals[0].element.terms) == 2
    assert "[0 x0 + 0 x1 > 0]; adaptive to ±5, with probability 0.5" in describe(machine)


@pytest.mark.parametrize("options", [{"probability": 0}, {"probability": 1.5}, {"bound": 0}])
def test_invalid_probability_or_bound_is_rejected(options):
    with pytest.raises(InputError):
        AdaptiveElement(2, **options)
