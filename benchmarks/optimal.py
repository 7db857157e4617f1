"""Exact returns on Gymnasium's tabular tasks, by dynamic programming on their true models."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

Policy = Callable[[Any], int] | None
"""None selects the optimal policy, which may depend on the number of remaining steps."""

_DEFAULT_HORIZON = 1000
_CARD_PROBABILITIES = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
_DEALER_NATURAL_PROBABILITIES = {1: _CARD_PROBABILITIES[10], 10: _CARD_PROBABILITIES[1]}
"""The probability that the dealer has a natural, by the dealer's visible card."""


def compute_exact_return(env_id: str, policy: Policy) -> float:
    """Return the expected undiscounted return of `policy`, by backward induction."""
    if env_id.startswith("Blackjack"):
        return _compute_blackjack_return(policy)
    env = gym.make(env_id)
    model = env.unwrapped.P
    state_count = len(model)
    action_count = len(model[0])
    transitions = np.zeros((state_count, action_count, state_count))
    rewards = np.zeros((state_count, action_count))
    for state, outcomes_by_action in model.items():
        for action, outcomes in outcomes_by_action.items():
            for probability, next_state, reward, terminated in outcomes:
                rewards[state, action] += probability * reward
                if not terminated:
                    transitions[state, action, next_state] += probability
    actions = [policy(state) for state in model] if policy else None
    values = np.zeros(state_count)
    for _ in range(env.spec.max_episode_steps or _DEFAULT_HORIZON):
        q_values = rewards + transitions @ values
        values = q_values[np.arange(state_count), actions] if policy else q_values.max(axis=1)
    return float(env.unwrapped.initial_state_distrib @ values)


def _compute_hand_total(hard_total: int, has_ace: bool) -> int:
    return hard_total + 10 if has_ace and hard_total <= 11 else hard_total


def _compute_blackjack_return(policy: Policy) -> float:
    """Assume an infinite deck, and Sutton and Barto's rule: a natural ties only with a natural."""

    @functools.cache
    def compute_stick_value(player_total: int, dealer_hard_total: int, has_ace: bool) -> float:
        dealer_total = _compute_hand_total(dealer_hard_total, has_ace)
        if dealer_total >= 17:
            return 1.0 if dealer_total > 21 else float(np.sign(player_total - dealer_total))
        return sum(
            probability
            * compute_stick_value(player_total, dealer_hard_total + card, has_ace or card == 1)
            for card, probability in _CARD_PROBABILITIES.items()
        )

    @functools.cache
    def compute_hand_value(
        hard_total: int, has_ace: bool, dealer_card: int, is_natural: bool
    ) -> float:
        total = _compute_hand_total(hard_total, has_ace)
        if total > 21:
            return -1.0
        if is_natural:
            stick_value = 1 - _DEALER_NATURAL_PROBABILITIES.get(dealer_card, 0)
        else:
            stick_value = compute_stick_value(total, dealer_card, dealer_card == 1)
        hit_value = sum(
            probability
            * compute_hand_value(hard_total + card, has_ace or card == 1, dealer_card, False)
            for card, probability in _CARD_PROBABILITIES.items()
        )
        if policy is None:
            return max(stick_value, hit_value)
        has_usable_ace = total != hard_total
        return hit_value if policy((total, dealer_card, int(has_usable_ace))) else stick_value

    weighted_values = []
    for cards in itertools.product(_CARD_PROBABILITIES, repeat=3):
        *hand, dealer_card = cards
        probability = math.prod(_CARD_PROBABILITIES[card] for card in cards)
        is_natural = set(hand) == {1, 10}
        value = compute_hand_value(sum(hand), 1 in hand, dealer_card, is_natural)
        weighted_values.append(probability * value)
    return sum(weighted_values)
