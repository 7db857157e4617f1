"""The learners' access to the simulator, with step accounting and the step and time budget."""

import dataclasses
import math
import time
from collections.abc import Callable

import numpy as np

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.machine.runtime.interpreter import get_step_address
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.seeds import SEED_MODULUS
from hardwire.rollout.simulator import RolloutRequest, RolloutResult
lazy from hardwire.rollout.checkpoint import CheckpointLog

_RISK_SAMPLE_COUNT = 10
"""With `risk`, each requested episode is replaced by the worst of this many."""
_RISK_SEED_STRIDE = 21_474_823
"""The distance between the seeds of those episodes."""
_DEFAULT_MAX_EPISODE_STEPS = 2000
_MIN_EPISODES_PER_BUDGET = 20


class BudgetExhausted(Exception):
    """The step or time budget is exhausted, or the user has interrupted training."""


class RolloutRunner:
    """Runs episodes on `executor`, counts their steps, and enforces the budget.

    `max_steps` may change between training phases. `deadline` is a `time.perf_counter` value.
    `on_budget_check` is called after each batch of episodes and by `check_budget`. It may raise
    BudgetExhausted. A nondeterministic simulator neither writes nor replays `checkpoint`.
    """

    def __init__(
        self,
        executor: RolloutExecutor,
        on_budget_check: Callable[[], None] = lambda: None,
        *,
        risk: bool = False,
        checkpoint: CheckpointLog | None = None,
    ) -> None:
        is_deterministic = executor.simulator.capabilities.is_deterministic
        if checkpoint and checkpoint.is_replaying and not is_deterministic:
            raise InputError(
                f"`resume` needs episodes that a seed determines, and {executor.simulator.name} is "
                "not deterministic. Set `overwrite` to discard the checkpoint."
            )
        self.executor = executor
        self.simulator = executor.simulator
        self.on_budget_check = on_budget_check
        self.max_steps = math.inf
        self.deadline = math.inf
        self.risk = risk
        self.termination_penalty = 0.0
        self._checkpoint = checkpoint if is_deterministic else None
        self.step_count = 0
        self.episode_count = 0
        self.longest_episode = 1
        self.max_step_reward = -math.inf
        """The largest single-step reward so far."""

    @property
    def max_episode_steps(self) -> int:
        """The truncation length for a learner whose policy may never reach a terminal state."""
        return self.simulator.horizon or int(
            min(_DEFAULT_MAX_EPISODE_STEPS, self.max_steps / _MIN_EPISODES_PER_BUDGET)
        )

    @property
    def sample_count(self) -> int:
        """The number of episodes that each requested one takes."""
        return _RISK_SAMPLE_COUNT if self.risk else 1

    def check_budget(self) -> None:
        """Raise BudgetExhausted after the deadline. Call this during long work between episodes."""
        self.on_budget_check()
        if time.perf_counter() > self.deadline:
            raise BudgetExhausted

    def run_episodes(self, request: RolloutRequest) -> RolloutResult:
        """Run the episodes of `request`, or raise BudgetExhausted.

        With `risk`, each result is the worst of `_RISK_SAMPLE_COUNT` episodes whose seeds derive
        from the requested seed. Sequential and recorded requests are exempt.
        """
        if not self.risk or request.is_sequential or request.record_steps:
            return self._run_in_batches(request)
        episode_indices = np.arange(len(request))
        seed_offsets = np.arange(_RISK_SAMPLE_COUNT) * _RISK_SEED_STRIDE
        expanded_request = dataclasses.replace(
            request[episode_indices.repeat(_RISK_SAMPLE_COUNT)],
            seeds=(request.seeds[:, None] + seed_offsets).ravel() % SEED_MODULUS,
        )
        result = self._run_in_batches(expanded_request)
        worst_samples = result.returns.reshape(-1, _RISK_SAMPLE_COUNT).argmin(1)
        self.episode_count -= len(expanded_request) - len(request)
        return result[worst_samples + _RISK_SAMPLE_COUNT * episode_indices]

    def correct_returns(self, result: RolloutResult, full_length: int) -> Floats:
        """Return the returns of `result`, with `termination_penalty` for each omitted step."""
        omitted_step_counts = np.where(result.terminated, full_length - result.step_counts, 0)
        return result.returns + self.termination_penalty * omitted_step_counts

    def _run_in_batches(self, request: RolloutRequest) -> RolloutResult:
        """Run `request` in batches that fit the step budget, checking the deadline between them."""
        if request.get_step_address is get_step_address and not request.agent:
            bytecode = self.simulator.remove_range_limits(request.bytecode)
            request = dataclasses.replace(request, bytecode=bytecode)
        request = self.simulator.apply_shield(request)
        results = []
        start = 0
        while start < len(request):
            batch_size = min(len(request) - start, self.executor.estimate_batch_size())
            if self.max_steps < math.inf:
                episode_steps = request.max_steps or self.simulator.horizon or self.longest_episode
                remaining_steps = self.max_steps - self.step_count
                batch_size = min(batch_size, int(remaining_steps // episode_steps))
            if batch_size < 1 or time.perf_counter() > self.deadline:
                raise BudgetExhausted
            batch = request if batch_size == len(request) else request[start : start + batch_size]
            result = self._run_batch(batch)
            results.append(result)
            start += batch_size
            self.step_count += int(result.step_counts.sum())
            self.episode_count += batch_size
            self.longest_episode = max(self.longest_episode, int(result.step_counts.max()))
            self.max_step_reward = max(self.max_step_reward, float(result.max_step_rewards.max()))
            self.on_budget_check()
        return RolloutResult.concatenate(results)

    def _run_batch(self, batch: RolloutRequest) -> RolloutResult:
        # Running compiled steps again takes less time than storing and reading their traces.
        is_recomputed = batch.record_steps and self.simulator.capabilities.has_low_step_cost
        if not self._checkpoint or is_recomputed:
            return self.executor.run_episodes(batch)
        return self._checkpoint.replay_or_run(
            batch, self.simulator.allocate_result, self.executor.run_episodes
        )
