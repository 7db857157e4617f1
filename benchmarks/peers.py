"""The fastest Stable-Baselines3 or sb3-contrib algorithm for each task, with RL Zoo's settings."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import torch
from sb3_contrib import ARS, RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.evaluator import TargetEvaluator
from benchmarks.harness import Metrics

EnvFactory = Callable[[], gym.Env]

Peer = tuple[BaseAlgorithm, int]
"""A model and its step limit.

A run that misses the target counts as infinitely slow, so the limit is at least RL Zoo's budget,
and is larger where no schedule has ended by then.
"""

WARMUP_STEP_COUNT = 1_100
"""Enough steps for every peer to make an update."""


def _build_cartpole_peer(make_env: EnvFactory, seed: int) -> Peer:
    return ARS("LinearPolicy", make_vec_env(make_env), n_delta=2, seed=seed, device="cpu"), 200_000


def _build_masked_cartpole_peer(make_env: EnvFactory, seed: int) -> Peer:
    model = RecurrentPPO(
        "MlpLstmPolicy",
        VecNormalize(make_vec_env(make_env, 8), gamma=0.98),
        n_steps=32,
        batch_size=256,
        gae_lambda=0.8,
        gamma=0.98,
        n_epochs=20,
        learning_rate=lambda progress_remaining: 1e-3 * max(progress_remaining, 0),
        clip_range=lambda progress_remaining: 0.2 * max(progress_remaining, 0),
        policy_kwargs={
            "lstm_hidden_size": 64,
            "net_arch": {"pi": [64], "vf": [64]},
            "activation_fn": torch.nn.ReLU,
            "ortho_init": False,
        },
        seed=seed,
        device="cpu",
    )
    return model, 100_000


def _build_ppo(env: Any, seed: int, **hyperparameters: Any) -> PPO:
    return PPO("MlpPolicy", env, seed=seed, device="cpu", **hyperparameters)


def _build_acrobot_peer(make_env: EnvFactory, seed: int) -> Peer:
    env = VecNormalize(make_vec_env(make_env, 16))
    return _build_ppo(env, seed, n_steps=256, gae_lambda=0.94, n_epochs=4), 1_000_000


def _build_mountain_car_peer(make_env: EnvFactory, seed: int) -> Peer:
    max_steps = 240_000
    model = DQN(
        "MlpPolicy",
        make_vec_env(make_env),
        learning_rate=4e-3,
        batch_size=128,
        buffer_size=10_000,
        learning_starts=1_000,
        gamma=0.98,
        target_update_interval=600,
        train_freq=16,
        gradient_steps=8,
        exploration_fraction=0.2 * 120_000 / max_steps,
        exploration_final_eps=0.07,
        policy_kwargs={"net_arch": [256, 256]},
        seed=seed,
        device="cpu",
    )
    return model, max_steps


def _build_pendulum_peer(make_env: EnvFactory, seed: int) -> Peer:
    env = make_vec_env(make_env, 4)
    model = _build_ppo(
        env, seed, n_steps=1024, gamma=0.9, learning_rate=1e-3, use_sde=True, sde_sample_freq=4
    )
    return model, 200_000


def _build_lunar_lander_peer(make_env: EnvFactory, seed: int) -> Peer:
    env = make_vec_env(make_env, 16)
    model = _build_ppo(
        env, seed, n_steps=1024, gae_lambda=0.98, gamma=0.999, n_epochs=4, ent_coef=0.01
    )
    return model, 2_000_000


def _build_recurrent_peer(make_env: EnvFactory, seed: int) -> Peer:
    """Use the library's defaults, since no tuned hyperparameters are published for these tasks."""
    model = RecurrentPPO("MlpLstmPolicy", make_vec_env(make_env, 8), seed=seed, device="cpu")
    return model, 2_000_000


PEER_BUILDERS: dict[str, Callable[[EnvFactory, int], Peer]] = {
    "CartPole-v1": _build_cartpole_peer,
    "CartPole-v1-blind": _build_masked_cartpole_peer,
    "Acrobot-v1": _build_acrobot_peer,
    "MountainCar-v0": _build_mountain_car_peer,
    "Pendulum-v1": _build_pendulum_peer,
    "LunarLander-v3": _build_lunar_lander_peer,
    "t-maze": _build_recurrent_peer,
    "RepeatFirstEasy": _build_recurrent_peer,
}


class _StopTraining(Exception):
    """Stops training between rollouts, where a callback's return value is ignored."""


class _EvaluationCallback(BaseCallback):
    """Evaluates the policy after an update, once per `interval` steps. Evaluation is not timed."""

    def __init__(self, evaluator: TargetEvaluator, interval: int, timeout_seconds: float) -> None:
        super().__init__()
        self.metrics: Metrics = {"seconds": math.inf, "steps": math.inf}
        self._evaluator = evaluator
        self._interval = interval
        self._timeout_seconds = timeout_seconds
        self._last_evaluation_step = 0
        self._training_seconds = 0.0
        self._resume_time = time.process_time()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        last_interval_index = self._last_evaluation_step // self._interval
        if self.model.num_timesteps // self._interval > last_interval_index:
            self._evaluate_policy()

    def _on_training_end(self) -> None:
        self._evaluate_policy()

    def _evaluate_policy(self) -> None:
        self._training_seconds += time.process_time() - self._resume_time
        self._last_evaluation_step = int(self.model.num_timesteps)
        if self._evaluator.is_target_reached(self._predict_actions):
            self.metrics = {"seconds": self._training_seconds, "steps": self._last_evaluation_step}
            raise _StopTraining
        if self._training_seconds > self._timeout_seconds:
            raise _StopTraining
        self._resume_time = time.process_time()

    def _predict_actions(self, observations: Any, **keywords: Any) -> tuple[Any, Any]:
        if normalizer := self.model.get_vec_normalize_env():
            observations = normalizer.normalize_obs(observations)
        return self.model.predict(observations, **keywords)


class _DeadlineCallback(BaseCallback):
    """Stops training when `time.process_time` reaches `deadline`."""

    def __init__(self, deadline: float) -> None:
        super().__init__()
        self._deadline = deadline

    def _on_step(self) -> bool:
        return time.process_time() < self._deadline


def train_default_ppo(env_id: str, seconds: float) -> Callable[[Any], Any]:
    """Return the policy of an untuned PPO with normalized inputs, after `seconds` of CPU time."""
    torch.set_num_threads(1)
    env = VecNormalize(make_vec_env(env_id))
    model = _build_ppo(env, 0)
    model.learn(10**9, callback=_DeadlineCallback(time.process_time() + seconds))
    return lambda observation: model.predict(env.normalize_obs(observation), deterministic=True)[0]


def run_warmup(task_name: str, make_env: EnvFactory) -> None:
    """Limit PyTorch to one thread, and train a model that is then discarded."""
    torch.set_num_threads(1)
    model, _ = PEER_BUILDERS[task_name](make_env, 0)
    model.learn(WARMUP_STEP_COUNT)


def measure_time_to_target(
    task_name: str,
    make_env: EnvFactory,
    evaluator: TargetEvaluator,
    interval: int,
    seed: int,
    timeout_seconds: float = math.inf,
) -> Metrics:
    """Return the CPU seconds and steps until a policy reaches the target, or infinity for both.

    Building the model is not timed.
    """
    model, max_steps = PEER_BUILDERS[task_name](make_env, seed)
    callback = _EvaluationCallback(evaluator, interval, timeout_seconds)
    with contextlib.suppress(_StopTraining):
        model.learn(max_steps, callback=callback, log_interval=None)
    return callback.metrics
