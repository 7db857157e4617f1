"""Ranking and comparison of policies with common random numbers and early stopping (racing)."""

import dataclasses
import functools
import math
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from hardwire._typing import Floats, Ints, Words
from hardwire.evaluation.score import EVALUATION_EPISODE_COUNT
from hardwire.machine import Machine
from hardwire.machine.passes.simplify import simplify_machine
from hardwire.policies.template import Template
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream
from hardwire.rollout.simulator import RolloutRequest

NEGLIGIBLE_LOSS = 0.003
"""Machines score alike if they differ by less than this fraction of the score scale."""
SEED_GROUP_SIZE = 6
"""Number of programs that share their seeds in `rank_within_groups`."""
_REFERENCE_PROGRAM_COUNT = 3
"""Number of programs whose returns set the early-stop threshold of a generation."""
_EARLY_STOP_MARGIN = 0.25
"""With several seeds, the threshold is lowered by this fraction of the reference returns' range."""
_MAX_COVERAGE_STEPS = 2000
"""Limit on the length of the episodes that measure state coverage."""

# Each `_Z` constant is a number of standard errors.
_SIGNIFICANCE_Z = 2
"""For the claims that one policy is worse than another, and that a policy meets a target."""
_ELIMINATION_Z = 1.3
"""For ending a paired comparison early."""
_SCREENING_Z = 0.5
"""Allowance in a policy's favor, in `is_near_target` and `is_noninferior`."""
_EARLY_FUTILITY_Z = 1.0
_LATE_FUTILITY_Z = 0.3
"""Allowances in a policy's favor when `validate_target` decides whether to continue."""

_INITIAL_SAMPLE_DIVISOR = 8
"""A paired comparison starts with the number of seeds divided by this."""
_MIN_PAIRS_FOR_STD = 4
_HELD_OUT_SEED_RATIO = 4
_VALIDATION_SAMPLE_SIZES = (4, 8, 16, 32, 64, 128, 256, 512)
_MIN_VALIDATION_EPISODES = 64
_MIN_CONSTANT_VALIDATION_EPISODES = 32
"""Replaces `_MIN_VALIDATION_EPISODES` if all returns are equal."""
_LATE_FUTILITY_EPISODES = 128
"""Sample size from which `_LATE_FUTILITY_Z` applies."""
_SEED_GROWTH_FRACTION = 0.35
_SEED_GROWTH_LIMIT = 256
"""A failed validation adds comparison seeds only while there are fewer than this."""


class PopulationEvaluator:
    """Ranks one generation of programs that share a template.

    `bytecode` has one program per row. Episodes run at `difficulty`, and are truncated to
    `max_steps` if it is set.
    """

    def __init__(
        self,
        runner: RolloutRunner,
        bytecode: Words,
        memory: Words,
        max_steps: int | None = None,
        difficulty: float = 1.0,
    ) -> None:
        self._runner = runner
        self._bytecode = bytecode
        self._memory = memory
        self._max_steps = max_steps
        self._difficulty = difficulty

    def create_request(
        self, program_indices: Ints, seeds: Ints, early_stop_returns: Floats | None = None
    ) -> RolloutRequest:
        """Return a request with one episode for each pair of a program index and a seed."""
        return RolloutRequest(
            self._bytecode,
            self._memory,
            program_indices,
            seeds,
            early_stop_returns,
            self._max_steps,
            difficulty=self._difficulty,
        )

    def evaluate_programs(
        self, program_indices: Ints, seeds: Ints, early_stop_returns: Floats | None = None
    ) -> Floats:
        """Run each program on each seed, and return the returns indexed by program and seed.

        `early_stop_returns` has one threshold per seed. An episode whose return falls below its
        threshold stops, and its return is extrapolated to the full length.
        """
        program_count = len(program_indices)
        if early_stop_returns is not None:
            early_stop_returns = np.tile(early_stop_returns, program_count)
        returns = self._run_episodes(
            np.repeat(program_indices, len(seeds)),
            np.tile(seeds, program_count),
            early_stop_returns,
        )
        return returns.reshape(program_count, -1)

    def rank_programs(self, seed_stream: SeedStream, episode_count: int) -> tuple[Ints, Floats]:
        """Return the program indices from best to worst, and the mean return of each program.

        All programs run the same episodes. The worse half runs only half of `episode_count`.
        """
        indices = np.arange(len(self._bytecode))
        seeds = seed_stream.take_seeds((episode_count + 1) // 2)
        has_only_costs = self._runner.max_step_reward <= 0
        if has_only_costs:
            returns = self._evaluate_with_early_stopping(indices, seeds)
        else:
            returns = self.evaluate_programs(indices, seeds)
        mean_returns = returns.mean(axis=1)
        if has_only_costs and np.ptp(mean_returns) == 0:
            return self._rank_by_state_coverage(seed_stream), mean_returns
        ranking = np.argsort(-mean_returns, kind="stable")
        remaining_count = episode_count - len(seeds)
        if remaining_count:
            top_half = ranking[: len(ranking) // 2]
            new_returns = self.evaluate_programs(top_half, seed_stream.take_seeds(remaining_count))
            totals = mean_returns[top_half] * len(seeds) + new_returns.sum(axis=1)
            mean_returns[top_half] = totals / episode_count
            ranking[: len(top_half)] = top_half[np.argsort(-mean_returns[top_half], kind="stable")]
        return ranking, mean_returns

    def rank_within_groups(
        self, seed_stream: SeedStream, episode_count: int
    ) -> tuple[Ints, Floats]:
        """Return the same as `rank_programs`, with separate seeds for each group of programs.

        A program is ranked by its mean return minus that of its group of `SEED_GROUP_SIZE`. The
        generation thus samples many more seeds with the same number of episodes.
        """
        program_count = len(self._bytecode)
        group_seeds = seed_stream.take_seeds(program_count // SEED_GROUP_SIZE * episode_count)
        seeds = group_seeds.reshape(-1, episode_count).repeat(SEED_GROUP_SIZE, axis=0)
        returns = self._run_episodes(np.arange(program_count).repeat(episode_count), seeds.ravel())
        mean_returns = returns.reshape(-1, SEED_GROUP_SIZE, episode_count).mean(axis=2)
        advantages = mean_returns - mean_returns.mean(axis=1, keepdims=True)
        return np.argsort(-advantages.ravel(), kind="stable"), mean_returns.ravel()

    def _run_episodes(
        self, program_indices: Ints, seeds: Ints, early_stop_returns: Floats | None = None
    ) -> Floats:
        """Return one return per episode, corrected for early termination and early stopping."""
        runner = self._runner
        result = runner.run_episodes(
            self.create_request(program_indices, seeds, early_stop_returns)
        )
        full_length = self._max_steps or runner.simulator.horizon or runner.longest_episode
        returns = runner.correct_returns(result, full_length)
        if early_stop_returns is not None:
            extrapolated_returns = result.returns * full_length / result.step_counts
            returns = np.where(result.returns < early_stop_returns, extrapolated_returns, returns)
        return returns

    def _evaluate_with_early_stopping(self, program_indices: Ints, seeds: Ints) -> Floats:
        """Evaluate programs, and stop episodes that fall below the first programs' median return.

        This requires that no reward is positive, so that a return can only decrease.
        """
        reference_indices, other_indices = np.split(program_indices, [_REFERENCE_PROGRAM_COUNT])
        reference_returns = self.evaluate_programs(reference_indices, seeds)
        thresholds = np.median(reference_returns, axis=0)
        if len(seeds) > 1:
            thresholds -= _EARLY_STOP_MARGIN * np.ptp(reference_returns, axis=0)
        other_returns = self.evaluate_programs(other_indices, seeds, thresholds)
        return np.concatenate([reference_returns, other_returns])

    def _rank_by_state_coverage(self, seed_stream: SeedStream) -> Ints:
        """Rank programs by the range of the readings in one episode, to break a tie in returns.

        The programs that move the plant furthest are the most likely to find a better reward.
        """
        program_count = len(self._bytecode)
        max_steps = min(self._runner.longest_episode, _MAX_COVERAGE_STEPS)
        seeds = np.repeat(seed_stream.take_seeds(1), program_count)
        request = dataclasses.replace(
            self.create_request(np.arange(program_count), seeds),
            max_steps=max_steps,
            record_steps=max_steps,
        )
        input_count = len(self._runner.simulator.inputs)
        trajectories = self._runner.run_episodes(request).get_trajectories()
        ranges = np.array(
            [np.ptp(trajectory[:, :input_count], axis=0) for trajectory in trajectories]
        )
        coverage = (ranges / (ranges.max(axis=0) + 1e-30)).sum(axis=1)
        return np.argsort(-coverage, kind="stable")


class SupportsReturns(Protocol):
    """A policy that a `PairedEvaluator` can compare."""

    def collect_returns(self, runner: RolloutRunner, seeds: list[int]) -> Floats:
        """Return the episode return on each of `seeds`. A repeated seed gives the same return."""


class EvaluatedPolicy:
    """One program, as a single row of `bytecode`, with a cache of its return on each seed."""

    def __init__(self, bytecode: Words, memory: Words, max_steps: int | None = None) -> None:
        self.bytecode = bytecode
        self.memory = memory
        self._max_steps = max_steps
        self._returns_by_seed: dict[int, float] = {}

    @classmethod
    def from_machine(cls, machine: Machine, runner: RolloutRunner) -> EvaluatedPolicy:
        """Return the policy of `machine`, with episodes truncated to `runner.max_episode_steps`.

        The machine may cycle forever, which must not be reported as an error of the simulator.
        """
        program = machine.runtime.program
        return EvaluatedPolicy(program.bytecode[None], program.memory, runner.max_episode_steps)

    def get_worst_seeds(self, count: int) -> list[int]:
        """Return the `count` evaluated seeds with the lowest returns."""
        return sorted(self._returns_by_seed, key=self._returns_by_seed.__getitem__)[:count]

    def collect_returns(self, runner: RolloutRunner, seeds: list[int]) -> Floats:
        """Return the episode return on each of `seeds`, and run the episodes that are missing."""
        new_seeds = [seed for seed in seeds if seed not in self._returns_by_seed]
        if new_seeds:
            evaluator = PopulationEvaluator(runner, self.bytecode, self.memory, self._max_steps)
            (new_returns,) = evaluator.evaluate_programs(
                np.zeros(1, np.int64), np.array(new_seeds, np.int64)
            )
            self._returns_by_seed.update(zip(new_seeds, new_returns.tolist(), strict=True))
        return np.array([self._returns_by_seed[seed] for seed in seeds])


class Candidate(EvaluatedPolicy):
    """The policy that `template` defines at the parameter vector `point`.

    If `exact_machine` is set, the candidate is that machine, which `point` only approximates after
    quantization. It must have the structure of `template`.
    """

    def __init__(
        self, template: Template, point: Floats, exact_machine: Machine | None = None
    ) -> None:
        if exact_machine is None:
            bytecode = template.build_bytecode(point[None])
        else:
            bytecode = exact_machine.runtime.program.bytecode[None]
        super().__init__(bytecode, template.program.memory)
        self.template = template
        self.point = point
        self._exact_machine = exact_machine

    @functools.cached_property
    def machine(self) -> Machine:
        return self._exact_machine or simplify_machine(self.build_unsimplified())

    def build_unsimplified(self) -> Machine:
        return self.template.build_machine(self.point)

    def prune_slots(self, slot_mask: NDArray[np.bool_]) -> Candidate:
        """Return a copy in which the template slots in `slot_mask` are zero."""
        return Candidate(self.template.prune_slots(slot_mask), self.point)


def is_significantly_lower(returns: Floats, reference_returns: Floats) -> bool:
    """Return whether `returns` are over two standard errors below the paired reference returns."""
    deficits = reference_returns - returns
    threshold = _SIGNIFICANCE_Z * deficits.std() / math.sqrt(len(deficits))
    return bool(deficits.mean() > threshold + 1e-9)


class PairedEvaluator:
    """Compares policies of any architecture on common seeds, and validates on held-out seeds.

    `seeds`, the comparison seeds, starts with `seed_count` entries. These and all held-out seeds
    come from `seed_stream`.
    """

    def __init__(self, runner: RolloutRunner, seed_stream: SeedStream, seed_count: int) -> None:
        self._runner = runner
        self._seed_stream = seed_stream
        self.seeds: list[int] = seed_stream.take_seeds(seed_count).tolist()

    def extend_seeds(self, seed_count: int) -> None:
        """Add comparison seeds until there are at least `seed_count`."""
        self.seeds += self._seed_stream.take_seeds(max(seed_count - len(self.seeds), 0)).tolist()

    def get_returns(self, policy: SupportsReturns) -> Floats:
        """Return the returns of `policy` on the comparison seeds, running any missing episodes."""
        return policy.collect_returns(self._runner, self.seeds)

    def get_mean_return(self, policy: SupportsReturns) -> float:
        returns = self.get_returns(policy)
        return float(returns.sum()) / len(returns)

    def estimate_difference(
        self, policy: SupportsReturns, reference: SupportsReturns, min_difference: float = 0.0
    ) -> float:
        """Return the mean return of `policy` minus that of `reference` on the comparison seeds.

        `policy` runs on a prefix of the seeds that doubles in each round. The result is -inf as
        soon as the prefix shows that the difference is unlikely to reach `min_difference`.
        """
        reference_returns = self.get_returns(reference)
        seed_count = len(self.seeds)
        sample_size = max(1, seed_count // _INITIAL_SAMPLE_DIVISOR)
        while True:
            returns = policy.collect_returns(self._runner, self.seeds[:sample_size])
            differences = returns - reference_returns[:sample_size]
            mean_difference = float(differences.sum()) / sample_size
            if sample_size == seed_count:
                return mean_difference
            if sample_size >= _MIN_PAIRS_FOR_STD:
                std = float(differences.std(ddof=1))
            else:
                # Too few pairs to estimate their standard deviation, so use that of the reference.
                std = float(reference_returns.std())
            # The second term under the root is the finite population correction.
            margin = _ELIMINATION_Z * std * math.sqrt(1 / sample_size - 1 / seed_count)
            if mean_difference + margin < min_difference:
                return -math.inf
            sample_size = min(2 * sample_size, seed_count)

    def is_significantly_worse(self, policy: SupportsReturns, reference: SupportsReturns) -> bool:
        """Return whether `policy` is more than two standard errors below `reference`."""
        return is_significantly_lower(self.get_returns(policy), self.get_returns(reference))

    def is_near_target(self, policy: SupportsReturns, target: float) -> bool:
        """Return whether `policy` is close enough to `target` to justify `validate_target`."""
        return _compute_optimistic_mean(self.get_returns(policy)) >= target

    def is_noninferior(
        self,
        policy: SupportsReturns,
        reference: SupportsReturns,
        tolerance: float,
        seed_ratio: int = _HELD_OUT_SEED_RATIO,
    ) -> bool:
        """Return whether `policy` is at most about `tolerance` below `reference` on new seeds.

        There are `seed_ratio` new seeds for each comparison seed.
        """
        seeds = self._seed_stream.take_seeds(seed_ratio * len(self.seeds)).tolist()
        differences = policy.collect_returns(self._runner, seeds) - reference.collect_returns(
            self._runner, seeds
        )
        return _compute_optimistic_mean(differences) >= -tolerance

    def validate_replacement(
        self,
        policy: SupportsReturns,
        reference: SupportsReturns,
        tolerance: float,
        confirmed_target: float | None,
        seed_ratio: int = _HELD_OUT_SEED_RATIO,
    ) -> bool:
        """Return whether `policy`, which the comparison seeds overrate, passes a held-out test.

        It must meet `confirmed_target` if there is one, or else be noninferior to `reference`.
        """
        if confirmed_target is not None:
            return self.validate_target(policy, confirmed_target)
        return self.is_noninferior(policy, reference, tolerance, seed_ratio)

    def confirm_target(self, policy: SupportsReturns, target: float | None) -> bool:
        """Return whether `policy` meets `target` on the comparison seeds and on held-out ones."""
        return (
            target is not None
            and self.is_near_target(policy, target)
            and self.validate_target(policy, target)
        )

    def validate_target(self, policy: SupportsReturns, target: float) -> bool:
        """Return whether a sequential test on held-out seeds shows that `policy` meets `target`.

        It passes if the prediction interval for the mean of `EVALUATION_EPISODE_COUNT` further
        episodes lies above `target`. It stops for futility if even the largest sample is unlikely
        to pass. If it fails although `policy` meets `target` on the comparison seeds, those are
        biased upward, so the worst held-out seed and a few others are added to them.
        """
        held_out_seeds: list[int] = []
        for sample_size in _VALIDATION_SAMPLE_SIZES:
            new_seeds = self._seed_stream.take_seeds(sample_size - len(held_out_seeds))
            held_out_seeds += new_seeds.tolist()
            returns = policy.collect_returns(self._runner, held_out_seeds)
            std = float(returns.std(ddof=1))
            margin = float(returns.mean()) - target
            min_size = _MIN_VALIDATION_EPISODES if std else _MIN_CONSTANT_VALIDATION_EPISODES
            if sample_size >= min_size and margin >= _compute_required_margin(std, sample_size):
                return True
            is_early = sample_size < _LATE_FUTILITY_EPISODES
            futility_z = _EARLY_FUTILITY_Z if is_early else _LATE_FUTILITY_Z
            optimistic_margin = margin + futility_z * std / math.sqrt(sample_size)
            if optimistic_margin < _compute_required_margin(std, _VALIDATION_SAMPLE_SIZES[-1]):
                break
        if self.get_mean_return(policy) >= target and len(self.seeds) < _SEED_GROWTH_LIMIT:
            added_count = max(int(len(self.seeds) * _SEED_GROWTH_FRACTION), 2)
            worst_seed = held_out_seeds[int(returns.argmin())]
            self.seeds[:0] = list(dict.fromkeys([worst_seed, *held_out_seeds]))[:added_count]
        return False


def _compute_optimistic_mean(samples: Floats) -> float:
    """Return the mean of `samples` plus `_SCREENING_Z` standard errors."""
    return float(samples.mean() + _SCREENING_Z * samples.std() / math.sqrt(len(samples)))


def _compute_required_margin(std: float, sample_size: int) -> float:
    """Return the half-width of the prediction interval for the mean of a final evaluation."""
    return _SIGNIFICANCE_Z * std * math.sqrt(1 / EVALUATION_EPISODE_COUNT + 1 / sample_size)
