"""The confidence interval of a score, and the CVaR score of `risk`."""

import numpy as np
import pytest
from scipy import stats

import hardwire
from hardwire.evaluation.score import Score


def test_confidence_interval_matches_scipy_t_interval():
    returns = np.array([3.0, 9.0, 4.0, 7.5, 1.0])
    score = Score.from_returns(returns, 0)
    expected_interval = stats.ttest_1samp(returns, 0).confidence_interval()
    assert (score.low, score.high) == pytest.approx(expected_interval)
    assert str(score) == "4.9 (95% interval 0.8 to 9.0, 5 held-out episodes)"


def test_risk_option_trains_a_low_variance_policy_and_reports_cvar():
    def step(state, action):
        return state, action[0] * (1 + 3 * np.random.normal()), True

    plant = hardwire.Plant(
        lambda: 0.0, lambda state: state, step, inputs=["x"], outputs={"stake": (0, 1)}, horizon=1
    )
    risk_neutral = hardwire.learn(plant, risk=False, steps=20_000).machine
    risk_averse = hardwire.learn(plant, risk=True, steps=20_000).machine
    assert risk_neutral.start().step(0) == pytest.approx(1, abs=0.05)
    assert risk_averse.start().step(0) == pytest.approx(0, abs=0.05)
    score = hardwire.evaluate(risk_neutral, plant, episodes=20_000, risk=True)
    # The mean of the lowest 10% of a standard normal distribution is -1.755.
    assert score.low < 1 - 3 * 1.755 < score.high
