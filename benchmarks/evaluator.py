"""Policy evaluation on a Gymnasium environment, independent of the learner under test."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

Predict = Callable[..., tuple[Any, Any]]
"""The signature of Stable-Baselines3's `predict`, which `Machine.predict` shares."""

BATCH_SIZES = (10, 30, 60)
EARLY_STOP_STANDARD_ERRORS = 4.0
"""Evaluation stops after a batch if the mean is this many standard errors below the target."""
FIRST_HELD_OUT_SEED = 10**9


class TargetEvaluator:
    """Tests policies against `target` on 100 held-out episodes, which differ for each `seed`."""

    def __init__(self, make_env: Callable[[], gym.Env], target: float, seed: int) -> None:
        self._envs = [make_env() for _ in range(max(BATCH_SIZES))]
        self._target = target
        self._first_seed = FIRST_HELD_OUT_SEED + seed * sum(BATCH_SIZES)

    def is_target_reached(self, predict: Predict) -> bool:
        """Return whether the mean return of the deterministic policy reaches the target."""
        returns: list[float] = []
        for batch_size in BATCH_SIZES:
            returns.extend(self._run_episodes(predict, self._first_seed + len(returns), batch_size))
            standard_error = np.std(returns, ddof=1) / math.sqrt(len(returns))
            if np.mean(returns) + EARLY_STOP_STANDARD_ERRORS * standard_error < self._target:
                return False
        return bool(np.mean(returns) >= self._target)

    def _run_episodes(
        self, predict: Predict, first_seed: int, episode_count: int
    ) -> NDArray[np.float64]:
        """Run the episodes in lockstep, with one batched call of `predict` per step."""
        envs = self._envs[:episode_count]
        action_shape = (episode_count, *envs[0].action_space.shape)
        observations = np.array([env.reset(seed=first_seed + i)[0] for i, env in enumerate(envs)])
        returns = np.zeros(episode_count)
        active_mask = np.ones(episode_count, bool)
        policy_state = None
        while active_mask.any():
            actions, policy_state = predict(observations, state=policy_state, deterministic=True)
            actions = np.reshape(actions, action_shape)
            for i in np.flatnonzero(active_mask):
                observations[i], reward, terminated, truncated, _ = envs[i].step(actions[i])
                returns[i] += reward
                active_mask[i] = not (terminated or truncated)
        return returns
