"""A target is rarely confirmed by chance, and the reported score takes part in no decision."""

import gymnasium as gym
import numpy as np
import pytest

import hardwire
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.sources.loader import open_simulator
from hardwire.training.config import TrainingConfig
from hardwire.training.selection import PairedEvaluator
from hardwire.training.session import Callbacks, run_training
from hardwire.training.simulation import SimulationProblem

TRIAL_COUNT = 1000
DISTRIBUTIONS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: 1 - rng.exponential(size=size),
    "failure in one of five": lambda rng, size: (0.2 - (rng.random(size) < 0.2)) / 0.4,
}
"""Each has mean 0 and standard deviation 1."""


class ScriptedPolicy:
    def __init__(self, returns):
        self._draws = iter(returns)
        self._returns = {}

    def collect_returns(self, runner, seeds):
        new_seeds = [seed for seed in seeds if seed not in self._returns]
        self._returns |= zip(new_seeds, self._draws, strict=False)
        return np.array([self._returns[seed] for seed in seeds])


def measure_confirmation_rate(distribution, target, trial_count=TRIAL_COUNT):
    rng = np.random.default_rng(0)
    evaluators = (
        PairedEvaluator(None, SeedStream(0, SeedPurpose.COMPARE), 4) for _ in range(trial_count)
    )
    draws = DISTRIBUTIONS[distribution](rng, (trial_count, 516))
    pairs = zip(evaluators, draws, strict=True)
    return np.mean(
        [evaluator.validate_target(ScriptedPolicy(row), target) for evaluator, row in pairs]
    )


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_policy_with_mean_just_below_the_target_is_rarely_confirmed(distribution):
    assert measure_confirmation_rate(distribution, target=1e-9) <= 0.05


def test_policy_well_above_the_target_is_usually_confirmed():
    assert measure_confirmation_rate("normal", target=-0.8, trial_count=200) >= 0.85


class CoinFlipEnv(gym.Env):
    """One step, whose reward is 0 or 1 independently of the action."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self):
        self.seeds = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.np_random.random() < 0.5), True, False, {}


def test_reported_score_is_drawn_once_after_the_last_decision():
    env = CoinFlipEnv()
    machine = hardwire.learn(env, steps=100, workers=1).machine
    search_results = [True, True, False]

    class ScriptedLearner:
        def __init__(self, runner, config, report_best):
            report_best(lambda: machine, 1.0)

        def search_policy(self):
            return search_results.pop(0)

        def prune_policy(self):
            pass

    with RolloutExecutor(open_simulator(env), 1) as executor:
        problem = SimulationProblem(executor, TrainingConfig(target=0.9), ScriptedLearner)
        outcome = run_training(problem, None, Callbacks())
    assert not search_results  # Each false confirmation was rejected, and the search resumed.
    assert problem.is_target_reached(outcome.score, outcome.is_confirmed) is False
    assert env.seeds[-100:] == problem.score_seeds.tolist()
    assert set(env.seeds[:-100]).isdisjoint(env.seeds[-100:])


def test_score_and_baseline_use_the_same_episodes():
    plant = hardwire.Plant(
        lambda: np.random.random(), lambda x: x, lambda x, action: (x, x, True),
        inputs=["x"], outputs={"u": (0, 1)}, horizon=1,
    )  # fmt: skip
    result = hardwire.learn(plant, steps=300, baseline=lambda x: 0.5, workers=1)
    score = hardwire.evaluate(result.machine, plant, episodes=300, baseline=lambda x: 0.5)
    for machine_score, figures in ((result.detail, result.figures), (score, score.to_dict())):
        assert figures["baseline"]["episodes"] == machine_score.episodes
        assert figures["baseline"]["score"] == pytest.approx(machine_score.mean)
