"""Training, evaluation and plotting functions that the control experiments share."""

import numpy as np

from hardwire.learners.threshold.learner import ThresholdTrainer
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.simulator import RolloutRequest
from hardwire.training.config import TrainingConfig


def create_trainer(simulator, seed, method, **config_fields):
    return ThresholdTrainer(
        RolloutRunner(RolloutExecutor(simulator, 1)),
        TrainingConfig(seed=seed, method=method, **config_fields),
    )


def compute_mean_cost(simulator, machine, difficulty=1.0, episode_count=50):
    """Return the negative mean return of `machine` on held-out episodes."""
    request = RolloutRequest.from_machine(machine, np.arange(episode_count), difficulty=difficulty)
    return -simulator.run_episodes(request).returns.mean()


def plot_quartiles(axes, x, runs, label):
    """Plot the median of `runs`, and shade their interquartile range."""
    lower_quartile, median, upper_quartile = np.quantile(runs, [0.25, 0.5, 0.75], axis=0)
    (line,) = axes.plot(x, median, label=label)
    axes.fill_between(
        x, lower_quartile, upper_quartile, color=line.get_color(), alpha=0.2, linewidth=0
    )


def plot_success_fraction(axes, steps_to_target, label):
    """Plot the empirical CDF of `steps_to_target`, which is infinite for a seed that misses."""
    finite_steps = np.sort([steps for steps in steps_to_target if np.isfinite(steps)])
    fractions = np.arange(1, len(finite_steps) + 1) / len(steps_to_target)
    axes.step(finite_steps, fractions, where="post", label=label)
    axes.set(xscale="log", xlabel="steps", ylabel="fraction of seeds at the target", ylim=(0, 1.02))
