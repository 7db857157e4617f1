"""Model-based policy search.

Each round searches for a policy in a surrogate model, runs the best candidates on the real
simulator, and refits the model to all real trajectories.
"""

import contextlib
import dataclasses
import math
from dataclasses import dataclass, field

import numpy as np

from hardwire._typing import Floats, Ints
from hardwire.identification.surrogate.from_episodes import EpisodeSurrogate
from hardwire.identification.surrogate.simulator import SurrogateSimulator
from hardwire.machine import Machine
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.random_policy import create_random_request
from hardwire.rollout.runner import BudgetExhausted, RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.rollout.simulator import RolloutRequest
from hardwire.training.config import TrainingConfig
from hardwire.training.curriculum import Curriculum
from hardwire.training.protocol import MachineBuilder, ReportBest
from hardwire.training.selection import EvaluatedPolicy, PairedEvaluator
from hardwire.training.simulation import LearnerFactory
from hardwire.training.stopping import StallLimits, StoppingRule

_STALL_LIMITS = StallLimits(base_limit=12, budget_factor=100, target_factor=5)
"""In rounds."""
_MIN_RELATIVE_IMPROVEMENT = 0.01
_MAX_EPISODE_STEPS = 5000
_CURRICULUM_RATE = 0.25

# Initial data collection.
_INITIAL_STATE_COUNT = 32
_RANDOM_STEP_COUNT = 150
_MAX_RANDOM_EPISODE_STEPS = 200

# Search in the surrogate model.
_SEARCH_EPISODES = 2000
"""The surrogate episode budget of the first search."""
_SEARCH_GROWTH_ROUNDS = 6
"""The budget grows by _SEARCH_EPISODES after this many rounds."""
_EXPLORATION_SEARCH_EPISODES = 500
"""The budget of a search that maximizes model uncertainty."""
_TARGET_MARGIN = 0.2
"""The search exceeds the target by this fraction, because it exploits optimistic model errors."""
_ROUND_SEED_STRIDE = 7919

# Ranking of candidates.
_MAX_CANDIDATES = 4
_RANKING_EPISODES = 64
_MIN_RELATIVE_VARIANCE = 0.01
"""The lower bound of a return variance, as a fraction of the squared mean return."""
_WARMUP_ROUNDS = 3
"""During these rounds, only the new candidate runs on the real simulator."""
_REAL_EPISODE_GROWTH_ROUNDS = 8
"""A candidate runs one more real episode per round after this many rounds."""
_COUNTEREXAMPLE_COUNT = 3


@dataclass(eq=False)
class _Candidate:
    machine: Machine
    trajectory_indices: list[int] = field(default_factory=list)
    """The real trajectories that `machine` produced."""
    estimated_return: float = -math.inf
    """A weighted mean of the surrogate and real returns."""


class ModelBasedLearner:
    """Trains in a surrogate model with the learner that the factory `inner` creates."""

    def __init__(
        self,
        runner: RolloutRunner,
        config: TrainingConfig,
        report_best: ReportBest,
        inner: LearnerFactory,
    ) -> None:
        self._runner = runner
        self._config = config
        self._report_best = report_best
        self._create_inner_learner = inner
        self._seed_stream = SeedStream(config.seed, SeedPurpose.SEARCH)
        self._evaluator = PairedEvaluator(runner, SeedStream(config.seed, SeedPurpose.COMPARE), 1)
        self._curriculum = Curriculum(runner.simulator, config, rate=_CURRICULUM_RATE)
        self._max_episode_steps = min(runner.max_episode_steps, _MAX_EPISODE_STEPS)
        self._trajectories: list[Floats] = []
        self._terminated_flags: list[bool] = []
        self._episode_surrogate = EpisodeSurrogate(runner.simulator, config.seed)
        self._candidates: list[_Candidate] = []
        self._incumbent: _Candidate | None = None
        self._round = 0
        self._stopping_rule = StoppingRule(_STALL_LIMITS, config, lambda: self._round)
        self._last_improvement_return = -math.inf

        self._collect_random_data()
        self._surrogate = self._fit_surrogate()
        self._search_surrogate(episode_count=0)

    def search_policy(self) -> bool:
        while not self._stopping_rule.has_stalled():
            self._round += 1
            if self._surrogate.config.reward_uncertainty:
                search_episodes = _EXPLORATION_SEARCH_EPISODES
            else:
                search_episodes = _SEARCH_EPISODES * (1 + self._round // _SEARCH_GROWTH_ROUNDS)
            new_candidate = _Candidate(self._search_surrogate(search_episodes))
            self._candidates.append(new_candidate)
            incumbent = self._update_incumbent()

            episode_count = 1 + self._round // _REAL_EPISODE_GROWTH_ROUNDS
            self._run_candidate(new_candidate, self._seed_stream.take_seeds(episode_count))
            if self._round > _WARMUP_ROUNDS and incumbent is not new_candidate:
                self._run_candidate(incumbent, self._seed_stream.take_seeds(episode_count))
            self._surrogate = self._fit_surrogate()
            if self._validate_target(self._update_incumbent()):
                return True
        return False

    def prune_policy(self) -> None:
        """Do nothing: the inner learner has already pruned each candidate in the surrogate."""

    def _collect_random_data(self) -> None:
        """Sample initial states with one-step episodes, then run longer random episodes.

        Each phase is limited to a fraction of the step budget.
        """
        runner = self._runner
        seeds = self._seed_stream.take_seeds(int(min(_INITIAL_STATE_COUNT, runner.max_steps / 8)))
        self._collect_trajectories(create_random_request(runner.simulator, seeds), max_steps=1)

        total_steps = min(_INITIAL_STATE_COUNT + _RANDOM_STEP_COUNT, runner.max_steps / 2)
        max_steps = int(
            min(self._max_episode_steps, _MAX_RANDOM_EPISODE_STEPS, runner.max_steps / 4)
        )
        while runner.step_count < total_steps:
            request = create_random_request(runner.simulator, self._seed_stream.take_seeds(8))
            # Episodes 1 and 2 of a random request hold each action for 8 and 32 steps on average.
            index = 1 + len(self._trajectories) % 2
            self._collect_trajectories(request[index : index + 1], max_steps)

    def _collect_trajectories(self, request: RolloutRequest, max_steps: int) -> list[int]:
        """Run `request` on the real simulator, and return the indices of the new trajectories."""
        request = dataclasses.replace(request, max_steps=max_steps, record_steps=max_steps)
        if self._curriculum.is_active:
            result = self._curriculum.run_episodes(self._runner, request)
        else:
            result = self._runner.run_episodes(request)
        first_index = len(self._trajectories)
        self._trajectories += result.get_trajectories()
        self._terminated_flags += result.terminated.tolist()
        return list(range(first_index, len(self._trajectories)))

    def _run_candidate(self, candidate: _Candidate, seeds: Ints) -> None:
        """Run `candidate` on the real simulator, and add its trajectories to the dataset."""
        request = RolloutRequest.from_machine(candidate.machine, seeds)
        candidate.trajectory_indices += self._collect_trajectories(request, self._max_episode_steps)

    def _compute_real_returns(self, candidate: _Candidate) -> Floats:
        return np.array([self._trajectories[i][:, -1].sum() for i in candidate.trajectory_indices])

    def _fit_surrogate(self) -> SurrogateSimulator:
        return self._episode_surrogate.fit_simulator(
            self._trajectories, self._terminated_flags, self._max_episode_steps
        )

    def _search_surrogate(self, episode_count: int) -> Machine:
        """Return the inner learner's best machine after `episode_count` surrogate episodes.

        If `episode_count` is 0, also report the inner learner's initial machine as the best.
        """
        target = None if self._surrogate.config.reward_uncertainty else self._config.target
        if target is not None:
            target += _TARGET_MARGIN * abs(target)
        inner_config = dataclasses.replace(
            self._config,
            seed=self._config.seed + _ROUND_SEED_STRIDE * self._round,
            target=target,
            has_budget=True,
            tolerance=None,
            error=None,
        )
        inner_runner = RolloutRunner(RolloutExecutor(self._surrogate, 1), self._runner.check_budget)
        builders: list[MachineBuilder] = []

        def record_best(
            build: MachineBuilder, score: float, build_unsimplified: MachineBuilder | None = None
        ) -> None:
            builders.append(build)

        learner = self._create_inner_learner(inner_runner, inner_config, record_best)
        if episode_count == 0:
            self._report_best(builders[0], math.nan)
        with contextlib.suppress(BudgetExhausted):
            inner_runner.max_steps = episode_count * self._max_episode_steps
            learner.search_policy()
            learner.prune_policy()
        # The suppressed exception may have come from the real budget, which must end the search.
        self._runner.check_budget()
        return builders[-1]()

    def _predict_returns(self, machine: Machine) -> Floats:
        """Return the mean surrogate return of `machine` from the start of each real trajectory."""
        start_count = len(self._surrogate.config.start_rows)
        seeds = np.arange(start_count * max(_RANKING_EPISODES // start_count, 1))
        returns = self._surrogate.run_episodes(RolloutRequest.from_machine(machine, seeds)).returns
        return np.asarray(returns.reshape(-1, start_count).mean(axis=0))

    def _update_estimates(self) -> None:
        """Estimate each candidate's return by inverse-variance weighting.

        The surrogate's variance is its median squared error on the real episodes of all candidates,
        so real returns get more weight when the surrogate is less accurate.
        """
        evaluations = [
            (
                candidate,
                self._predict_returns(candidate.machine),
                self._compute_real_returns(candidate),
            )
            for candidate in self._candidates
        ]
        residuals = np.concatenate(
            [
                real_returns - predicted_returns[candidate.trajectory_indices]
                for candidate, predicted_returns, real_returns in evaluations
            ]
        )
        model_variance = float(np.median(residuals**2)) if len(residuals) else 0.0
        for candidate, predicted_returns, real_returns in evaluations:
            predicted_mean = predicted_returns.mean()
            return_variance = max(
                predicted_returns.var(),
                real_returns.var() if len(real_returns) else 0,
                _MIN_RELATIVE_VARIANCE * predicted_mean**2,
                1e-30,
            )
            weight = model_variance / return_variance
            candidate.estimated_return = float(
                (predicted_mean + weight * real_returns.sum()) / (1 + weight * len(real_returns))
            )

    def _update_incumbent(self) -> _Candidate:
        """Rank the candidates, keep the best few, and return the best. Report it if it changed."""
        self._update_estimates()
        self._candidates.sort(key=lambda candidate: -candidate.estimated_return)
        del self._candidates[_MAX_CANDIDATES:]
        incumbent = self._candidates[0]
        score = incumbent.estimated_return
        threshold = self._last_improvement_return + _MIN_RELATIVE_IMPROVEMENT * abs(score)
        if incumbent.trajectory_indices and score > threshold:
            self._last_improvement_return = score
            self._stopping_rule.record_improvement()
        if incumbent is not self._incumbent:
            self._incumbent = incumbent
            self._report_best(lambda: incumbent.machine, score)
        return incumbent

    def _validate_target(self, candidate: _Candidate) -> bool:
        """Return whether held-out real episodes confirm that `candidate` reaches the target."""
        target = self._config.target
        real_returns = self._compute_real_returns(candidate)
        if target is None or len(real_returns) < 2:
            return False
        if min(candidate.estimated_return, real_returns.mean()) < target:
            return False
        policy = EvaluatedPolicy.from_machine(candidate.machine, self._runner)
        if self._evaluator.validate_target(policy, target):
            return True
        # The episodes in which the candidate did worst are the most informative for the model.
        self._run_candidate(candidate, np.array(policy.get_worst_seeds(_COUNTEREXAMPLE_COUNT)))
        self._surrogate = self._fit_surrogate()
        return False
