"""The score of a machine: its mean return on held-out episodes, with a confidence interval."""

import math
import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
lazy from scipy.special import stdtrit

from hardwire._typing import Floats, Ints
from hardwire.machine import Machine
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.simulator import RolloutRequest, RolloutResult

EVALUATION_EPISODE_COUNT = 100
"""The default number of episodes in a score."""
MIN_EPISODE_COUNT = 2
"""A confidence interval needs this many episodes, so they run even after a deadline."""
UPPER_QUANTILE = 0.975
"""The quantile at the upper end of a two-sided 95% confidence interval."""
_CVAR_LEVEL = 0.1


@dataclass(frozen=True)
class Score:
    """The mean return, and its 95% Student's t confidence interval from `low` to `high`."""

    mean: float
    low: float
    high: float
    episodes: int
    steps: int
    basis: str = "held-out episodes"
    """The noun phrase for what `episodes` counts."""
    returns: Floats = field(
        default_factory=lambda: np.empty(0), compare=False, repr=False, kw_only=True
    )
    """The return of each episode. It is empty for a score that is not from rollouts."""
    faulty_episodes: int = field(default=0, repr=False, kw_only=True)
    """The number of episodes in which a reading was out of range or stuck."""

    @classmethod
    def from_returns(cls, returns: Floats, step_count: int) -> Score:
        count = len(returns)
        # Rounding must not change the mean of equal returns, which may be exactly the target.
        mean = float(np.clip(returns.mean(), returns.min(), returns.max()))
        t_quantile = stdtrit(count - 1, UPPER_QUANTILE)
        half_width = float(t_quantile * (returns - mean).std(ddof=1)) / math.sqrt(count)
        return cls(mean, mean - half_width, mean + half_width, count, step_count, returns=returns)

    def to_dict(self) -> dict[str, Any]:
        """Return the metrics other than the mean and its interval, as JSON-compatible values."""
        return {"faulty_episodes": self.faulty_episodes} if self.faulty_episodes else {}

    def __float__(self) -> float:
        return self.mean

    def __str__(self) -> str:
        interval_width = self.high - self.low
        if interval_width > 1e-9 * abs(self.mean):
            # Show two significant digits of the interval's width.
            number_format = f".{max(0, 1 - math.floor(math.log10(interval_width)))}f"
        else:
            number_format = ".6g"
        mean, low, high = (
            format(value, number_format) for value in (self.mean, self.low, self.high)
        )
        return f"{mean} (95% interval {low} to {high}, {self.episodes:,} {self.basis})"


def evaluate_machine(
    machine: Machine,
    executor: RolloutExecutor,
    seeds: Ints,
    deadline: float = math.inf,
    risk: bool = False,
) -> Score:
    """Score `machine` on `seeds`, stopping early at `deadline`, a `time.perf_counter` value.

    With `risk`, the score is the CVaR instead of the mean return.
    """
    request = RolloutRequest.from_machine(machine, seeds)
    batch_results: list[RolloutResult] = []
    start = 0
    while start < len(request) and (start < MIN_EPISODE_COUNT or time.perf_counter() < deadline):
        batch = request[start : start + executor.estimate_batch_size()]
        batch_results.append(executor.run_episodes(batch))
        start += len(batch)
    result = RolloutResult.concatenate(batch_results)
    returns = result.returns
    samples = compute_cvar_samples(returns) if risk else returns
    score = Score.from_returns(samples, int(result.step_counts.sum()))
    if risk:
        basis = (
            f"held-out episodes; the mean of the worst {_CVAR_LEVEL:.0%}, where the overall mean "
            f"is {returns.mean():.4g}"
        )
        score = replace(score, basis=basis, returns=returns)
    return replace(score, faulty_episodes=int(np.count_nonzero(result.fault_counts)))


def compute_cvar_samples(returns: Floats) -> Floats:
    """Return one sample per episode whose mean estimates the lower-tail CVaR at `_CVAR_LEVEL`.

    The standard error of the samples is that of the estimate.
    """
    value_at_risk = np.quantile(returns, _CVAR_LEVEL, method="inverted_cdf")
    shortfalls = np.maximum(value_at_risk - returns, 0)
    return np.asarray(value_at_risk - (1 / _CVAR_LEVEL) * shortfalls)
