"""CMA-ES with restarts over a portfolio of architectures, which share the step budget."""

import collections
import math
from dataclasses import dataclass

import numpy as np

from hardwire.identification.single_loop import identify_single_loop
from hardwire.identification.task_statistics import TaskStatistics, estimate_task_statistics
from hardwire.learners.population.cma_run import CmaRun
from hardwire.learners.population.config import DEFAULT_CONFIG, PopulationConfig
from hardwire.learners.population.finalization import generate_low_gain_variants, select_most_robust
from hardwire.learners.population.large_population import LargePopulationScheduler
from hardwire.learners.population.portfolio import build_portfolio
from hardwire.learners.population.scheduler import (
    PortfolioEntry,
    RestartState,
    StrideScheduler,
    estimate_unpruned_bytes,
)
from hardwire.policies.architectures import reduce_initial_scale
from hardwire.policies.builder import Architecture, ParameterKey
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.training.advice_prior import AdvicePrior
from hardwire.training.config import TrainingConfig
from hardwire.training.curriculum import Curriculum
from hardwire.training.protocol import ReportBest
from hardwire.training.pruning import prune_to_size, prune_within_tolerance
from hardwire.training.selection import Candidate, PairedEvaluator
from hardwire.training.stopping import StallLimits, StoppingRule


@dataclass(frozen=True)
class SearchSetup:
    """The starting point of a `PortfolioSearch`."""

    seed_stream: SeedStream
    """The training seeds, without those that the setup has already used."""
    statistics: TaskStatistics
    entries: list[PortfolioEntry] | None = None
    """None selects the entries of `build_portfolio`."""
    initial_candidate: Candidate | None = None
    """The first incumbent, which belongs to the first entry. None selects the zero policy."""


def create_search_setup(runner: RolloutRunner, config: TrainingConfig) -> SearchSetup:
    """Return the default setup, with task statistics estimated from random episodes."""
    seed_stream = SeedStream(config.seed, SeedPurpose.SEARCH)
    loop = identify_single_loop(runner, seed_stream) if config.shape else None
    return SearchSetup(seed_stream, estimate_task_statistics(runner, seed_stream, loop))


class PortfolioSearch:
    """The population learner. `incumbent` is the best candidate so far on the comparison seeds.

    Each portfolio entry has its own CMA-ES run, receives extra generations while it improves, and
    restarts when it stalls. Thresholds use three quantities that follow the incumbent:

    - The *score scale* is the distance of its mean return from zero or from the random policy's,
      whichever is smaller.
    - The *reference score* is the target or, without one, a return slightly above the incumbent's.
    - A *normalized score* is 0 for the random policy and 1 at the reference score.

    `population_config` holds the thresholds. A subclass passes `setup` to start from something
    other than the result of `create_search_setup`.
    """

    def __init__(
        self,
        runner: RolloutRunner,
        config: TrainingConfig,
        report_best: ReportBest,
        population_config: PopulationConfig = DEFAULT_CONFIG,
        *,
        setup: SearchSetup | None = None,
    ) -> None:
        setup = setup or create_search_setup(runner, config)
        self._runner = runner
        self._config = config
        self._report_best = report_best
        self._hyperparameters = population_config
        self._rng = np.random.default_rng(config.seed)
        self._seed_stream = setup.seed_stream
        self.statistics = setup.statistics
        runner.termination_penalty = self.statistics.termination_penalty
        self._advice_prior = AdvicePrior(
            runner.simulator, self.statistics.observations, config.seed
        )
        comparison_stream = SeedStream(config.seed, SeedPurpose.COMPARE)
        self._evaluator = PairedEvaluator(
            runner, comparison_stream, population_config.initial_seed_count
        )
        self._large_population = LargePopulationScheduler(
            runner,
            config,
            self.statistics,
            self._seed_stream,
            comparison_stream,
            self._select_restart_entries,
            population_config,
        )
        entries = setup.entries or build_portfolio(
            self.statistics, config, population_config.portfolio
        )
        self._scheduler = StrideScheduler(entries, population_config.scheduler)
        self._incumbent_entry = entries[0]
        self.incumbent = setup.initial_candidate or self._create_zero_policy()
        self._is_incumbent_evaluated = False
        self._recent_incumbents = collections.deque[Candidate](
            maxlen=population_config.recent_incumbent_count
        )
        self._last_improved_incumbent = self.incumbent
        self._stopping_rule = self._create_stopping_rule()
        # Under a curriculum, a policy that is improving may show no gain at full difficulty.
        should_compare = runner.simulator.has_continuous_outputs and config.tolerance is None
        self._zero_policy = self.incumbent if should_compare else None
        """The initial candidate, until it has been compared with the incumbent."""
        self._should_reduce_initial_scale = False
        self._is_target_confirmed = False
        self._is_return_maximal = False
        report_best(lambda: self.incumbent.machine, math.nan)

    def search_policy(self) -> bool:
        """Search until finished or stalled, and return whether the target was confirmed."""
        self._is_target_confirmed = False
        while not (self._is_finished() or self._stopping_rule.has_stalled()):
            entry = self._scheduler.select_entry()
            if self._is_incumbent_evaluated and self._large_population.is_due(self.incumbent):
                self._run_large_generation()
            elif entry.restart_state is None and self._is_oversized(entry):
                self._scheduler.remove_entry(entry)
            else:
                self._run_generation(entry)
        return self._is_target_confirmed

    def prune_policy(self) -> None:
        """Replace the incumbent by a more robust and then a smaller one that scores as well."""
        hyperparameters = self._hyperparameters
        if not self._is_incumbent_evaluated:
            return
        evaluator = self._evaluator
        original = self.incumbent
        is_low_cost = self._runner.simulator.capabilities.has_low_step_cost
        evaluator.extend_seeds(
            hyperparameters.low_cost_pruning_seeds
            if is_low_cost
            else hyperparameters.high_cost_pruning_seeds
        )
        tolerance = self._get_negligible_loss()
        low_gain_variants = generate_low_gain_variants(original, hyperparameters.finalization)
        alternatives = [
            candidate
            for candidate in (*self._recent_incumbents, *low_gain_variants)
            if self._config.is_within_size_limits(candidate.machine)
        ]
        if not is_low_cost:
            distinct = [other for other in alternatives if other.machine != original.machine]
            excess_count = max(len(distinct) - hyperparameters.high_cost_alternative_count, 0)
            alternatives = distinct[excess_count:]
        most_robust = select_most_robust(
            original, alternatives, evaluator, self._runner, tolerance, hyperparameters.finalization
        )
        if most_robust is not original:
            self._accept_first_validated([most_robust], original, tolerance)
        pruned = list(prune_within_tolerance(self.incumbent, evaluator, tolerance))
        # If the smallest candidate fails validation, try the one with half of the pruning steps.
        first_half = pruned[: len(pruned) // 2]
        self._accept_first_validated(pruned[-1:] + first_half[-1:], original, tolerance)

    def _create_zero_policy(self) -> Candidate:
        """Return the zero policy, which is the result if the budget allows no search."""
        template = self._get_architecture(self._incumbent_entry).template
        zero_policy = Candidate(template, np.zeros(template.parameter_count))
        if self._config.max_bytes:
            self._config.require_minimum_size(zero_policy.machine)
        return zero_policy

    def _get_architecture(self, entry: PortfolioEntry) -> Architecture:
        return entry.get_architecture(self.statistics, self._config.weight_bits)

    def _is_oversized(self, entry: PortfolioEntry) -> bool:
        """Return whether the unpruned architecture of `entry` far exceeds `max_bytes`."""
        if not self._config.max_bytes or entry is self._incumbent_entry:
            return False
        unpruned_bytes = estimate_unpruned_bytes(self._get_architecture(entry))
        return unpruned_bytes > self._hyperparameters.max_size_ratio * self._config.max_bytes

    def _run_generation(self, entry: PortfolioEntry) -> None:
        """Run one generation of `entry`, and evaluate its best candidates if that is due."""
        runner = self._runner
        if entry.restart_state is None:
            entry.restart_state = self._start_run(entry)
        state = entry.restart_state
        initial_step_count = runner.step_count
        best_return = state.cma_run.run_generation(runner, self._seed_stream, state.curriculum)
        step_count = runner.step_count - initial_step_count
        state.steps_since_evaluation += step_count
        state.stalled_generations += 1
        self._record_curriculum_progress(entry, state)
        if not self._scheduler.consume_bonus(entry):
            self._scheduler.advance_virtual_time(entry, self._is_trailing(entry))
        self._extend_comparison_seeds()
        if self._is_evaluation_due(state, best_return, step_count):
            state.steps_since_evaluation = 0
            self._evaluate_candidates(entry, state)
            self._update_restart_state(entry, state)
            if runner.episode_count >= self._hyperparameters.zero_policy_episodes:
                self._compare_with_zero_policy()

    def _start_run(self, entry: PortfolioEntry) -> RestartState:
        """Return the state of a new CMA-ES run for `entry`."""
        hyperparameters = self._hyperparameters
        initial_values: dict[ParameterKey, float] = {}
        if self._should_inherit(entry):
            incumbent_architecture = self._get_architecture(self._incumbent_entry)
            initial_values = incumbent_architecture.map_keys_to_values(self.incumbent.point)
        horizon = self._runner.simulator.horizon or 0
        can_truncate = (
            self.statistics.has_dense_reward and horizon >= hyperparameters.min_truncated_horizon
        )
        max_steps = (
            horizon // hyperparameters.truncation_divisor
            if can_truncate and not initial_values
            else None
        )
        curriculum = self._create_curriculum()
        architecture = self._get_architecture(entry)
        is_reduced_scale_restart = entry.restart_count % hyperparameters.reduced_scale_period == 0
        if self._should_reduce_initial_scale and is_reduced_scale_restart:
            architecture = reduce_initial_scale(architecture)
        cma_run = CmaRun(architecture, self._rng, initial_values, hyperparameters.cma, max_steps)
        # The other restarts ignore the advice, in case it is the cause of a poor local optimum.
        is_advice_restart = entry.restart_count % hyperparameters.advice_period == 0
        if self._advice_prior.synthetic_inputs and is_advice_restart and not initial_values:
            cma_run.apply_advice(self._advice_prior)
        return RestartState(cma_run, curriculum)

    def _should_inherit(self, entry: PortfolioEntry) -> bool:
        """Return whether the next run of `entry` starts from the incumbent's parameter values."""
        hyperparameters = self._hyperparameters
        if not self._is_incumbent_evaluated:
            return False
        is_higher_pid_variant = entry.spec.pid_variant > self._incumbent_entry.spec.pid_variant > 0
        is_cycle_start = entry.restart_count % hyperparameters.pid_inheritance_period == 0
        if is_higher_pid_variant and is_cycle_start:
            return True
        is_cycle_end = (entry.restart_count + 1) % hyperparameters.inheritance_period == 0
        return (
            is_cycle_end
            and self._normalize_score(self.incumbent) > hyperparameters.inheritance_score
        )

    def _create_curriculum(self) -> Curriculum:
        return Curriculum(
            self._runner.simulator, self._config, self._hyperparameters.curriculum_rate
        )

    def _record_curriculum_progress(self, entry: PortfolioEntry, state: RestartState) -> None:
        """Count an increase of the curriculum difficulty as an improvement of `entry`.

        Comparisons run at full difficulty, where a policy that is improving may show no gain.
        """
        curriculum = state.curriculum
        threshold = state.record_difficulty + self._hyperparameters.min_difficulty_increase
        if curriculum.is_active and curriculum.difficulty > threshold:
            state.record_difficulty = curriculum.difficulty
            state.stalled_generations = 0
            self._scheduler.grant_bonus(entry)

    def _is_trailing(self, entry: PortfolioEntry) -> bool:
        """Return whether an entry other than `entry` has produced a good incumbent."""
        return (
            self._is_incumbent_evaluated
            and entry is not self._incumbent_entry
            and self._normalize_score(self.incumbent) > self._hyperparameters.trailing_score
        )

    def _extend_comparison_seeds(self) -> None:
        hyperparameters = self._hyperparameters
        seed_count = int(
            hyperparameters.seed_count_factor * math.sqrt(self._count_portfolio_episodes())
        )
        if seed_count > hyperparameters.min_seed_growth * len(self._evaluator.seeds):
            self._evaluator.extend_seeds(min(seed_count, hyperparameters.max_seed_count))

    def _is_evaluation_due(self, state: RestartState, best_return: float, step_count: int) -> bool:
        """Return whether to evaluate the run's best candidates on the comparison seeds.

        Normally this waits until the run has used about as many steps as an evaluation will.
        `best_return` and `step_count` describe the last generation.
        """
        hyperparameters = self._hyperparameters
        cma_run = state.cma_run
        target = self._config.target
        meets_target = target is not None and best_return >= target and not cma_run.max_steps
        is_early_success = meets_target and cma_run.generation <= hyperparameters.early_generations
        if is_early_success or not self._is_incumbent_evaluated:
            return True
        episode_length = step_count / (cma_run.population_size * cma_run.episode_count)
        if cma_run.max_steps:
            episode_length *= hyperparameters.truncation_divisor
        return state.steps_since_evaluation >= len(self._evaluator.seeds) * episode_length

    def _evaluate_candidates(self, entry: PortfolioEntry, state: RestartState) -> None:
        """Compare the run's current candidates with its best candidate and with the incumbent."""
        for candidate in state.cma_run.list_candidates():
            if self._is_target_confirmed:
                break
            if self._config.max_bytes:
                candidate = prune_to_size(candidate, self._config.max_bytes)
            best = state.best_candidate
            if best and self._evaluator.estimate_difference(candidate, best) < 0:
                continue
            state.best_candidate = candidate
            if not self._is_incumbent_evaluated or self._is_better_than_incumbent(candidate, entry):
                self._set_incumbent(candidate, entry)
                self._check_target(candidate)
        if (
            state.best_candidate
            and state.cma_run.generation >= self._hyperparameters.fixed_pruning_generation
        ):
            # From here on, the run searches only the weights that remain within `max_bytes`.
            state.cma_run.template = state.best_candidate.template

    def _is_better_than_incumbent(self, candidate: Candidate, entry: PortfolioEntry) -> bool:
        """Return whether `candidate` wins by the size penalty of `entry` on both seed sets."""
        margin = self._compute_size_penalty(entry)
        is_better = self._evaluator.estimate_difference(candidate, self.incumbent) >= margin
        return is_better and self._large_population.confirm_difference(
            candidate, self.incumbent, margin
        )

    def _compute_size_penalty(self, entry: PortfolioEntry) -> float:
        """Return the margin by which a candidate of `entry` must exceed the incumbent's return.

        It is nonzero only if there is no target and `entry` has more parameters.
        """
        parameter_count = self._get_architecture(entry).template.parameter_count
        is_larger = parameter_count > self.incumbent.template.parameter_count
        return self._get_negligible_loss() if is_larger and self._config.target is None else 0.0

    def _set_incumbent(self, candidate: Candidate, entry: PortfolioEntry) -> None:
        score = self._evaluator.get_mean_return(candidate)
        self.incumbent = candidate
        self._incumbent_entry = entry
        if not self._is_incumbent_evaluated or self._is_significant_improvement(
            candidate, self._last_improved_incumbent
        ):
            self._last_improved_incumbent = candidate
            self._stopping_rule.record_improvement()
        self._is_incumbent_evaluated = True
        self._recent_incumbents.append(candidate)
        self._report_candidate(candidate, score)

    def _report_candidate(self, candidate: Candidate, score: float) -> None:
        self._report_best(lambda: candidate.machine, score, candidate.build_unsimplified)

    def _check_target(self, candidate: Candidate) -> None:
        """End the search if `candidate` meets the target, or gets the top reward in every step."""
        returns = self._evaluator.get_returns(candidate)
        target = self._config.target
        max_step_reward = self._runner.max_step_reward
        max_return = max_step_reward * (self._runner.simulator.horizon or math.nan)
        if target is not None and self._evaluator.is_near_target(candidate, target):
            self._is_target_confirmed = self._evaluator.validate_target(candidate, target)
        elif max_step_reward >= 0 and returns.min() >= max_return > self.statistics.random_return:
            self._is_return_maximal = self._evaluator.validate_target(candidate, max_return)

    def _update_restart_state(self, entry: PortfolioEntry, state: RestartState) -> None:
        """Record any improvement of the run. If it has stalled, refine it or restart it."""
        hyperparameters = self._hyperparameters
        best = state.best_candidate
        if best is None or self._is_target_confirmed:
            return
        self._record_improvement(entry, state, best)
        cma_run = state.cma_run
        score = self._normalize_score(best)
        is_competitive = self._is_competitive(score)
        parameter_count = min(
            cma_run.template.parameter_count, hyperparameters.max_stall_parameters
        )
        stall_limit = (
            hyperparameters.stall_generations
            + hyperparameters.stall_generations_per_parameter * parameter_count
        )
        if state.stalled_generations <= stall_limit:
            return
        doubling_count = min(entry.restart_count, hyperparameters.max_episode_limit_doublings)
        episode_limit = hyperparameters.sample_episode_limit * 2**doubling_count
        if is_competitive and cma_run.episode_count < episode_limit:
            # Continue with more accurate evaluations: first full episodes, then twice as many.
            if cma_run.max_steps:
                cma_run.max_steps = None
            else:
                cma_run.episode_count *= 2
            state.stalled_generations = 0
            return
        # One weighted sum has few local optima, so a restart is unlikely to fix a poor result.
        has_one_sum = len(cma_run.architecture.weighted_sums) == 1
        is_unpromising = has_one_sum and score < hyperparameters.unpromising_score
        self._scheduler.restart_entry(entry, is_unpromising)

    def _record_improvement(
        self, entry: PortfolioEntry, state: RestartState, candidate: Candidate
    ) -> None:
        """Update the records of `entry` and its run with `candidate`, the best of that run."""
        get_mean_return = self._evaluator.get_mean_return
        previous_best = entry.best_candidate
        if not previous_best or get_mean_return(candidate) > get_mean_return(previous_best):
            entry.best_candidate = candidate
        if state.last_improved_candidate is None:
            state.last_improved_candidate = candidate
        if self._is_significant_improvement(candidate, state.last_improved_candidate):
            state.last_improved_candidate = candidate
            state.stalled_generations = 0
            if candidate is self.incumbent:
                self._scheduler.grant_bonus(entry)
            else:
                self._scheduler.cancel_bonus(entry)

    def _is_competitive(self, normalized_score: float) -> bool:
        """Return whether `normalized_score` is high, and close to that of the incumbent."""
        hyperparameters = self._hyperparameters
        if not normalized_score > hyperparameters.competitive_score:
            return False
        incumbent_gap = max(1 - self._normalize_score(self.incumbent), 0)
        max_gap = (
            hyperparameters.competitive_gap_ratio * incumbent_gap
            + hyperparameters.competitive_gap_margin
        )
        return 1 - normalized_score <= max_gap

    def _compare_with_zero_policy(self) -> None:
        """Restart every entry with small weights if the zero policy is better than the incumbent.

        That indicates a high cost of control effort. The comparison is made at most once.
        """
        zero_policy = self._zero_policy
        if zero_policy is None:
            return
        self._zero_policy = None
        first_entry = self._scheduler.entries[0]
        if (
            self._is_target_confirmed
            or first_entry.spec.pid_variant
            or self._get_architecture(first_entry).template is not zero_policy.template
        ):
            return
        if self._evaluator.estimate_difference(zero_policy, self.incumbent) > 0:
            self._should_reduce_initial_scale = True
            self._scheduler.prioritize_entry(first_entry)
            self._set_incumbent(zero_policy, first_entry)
            self._scheduler.reset_runs()

    def _run_large_generation(self) -> None:
        """Run one large-population generation, and accept its candidate if that is better."""
        large_population = self._large_population
        entry, candidate = large_population.run_generation(self.incumbent, self._incumbent_entry)
        if candidate and large_population.confirm_difference(
            candidate, self.incumbent, self._compute_size_penalty(entry)
        ):
            self._set_incumbent(candidate, entry)
            self._check_target(candidate)

    def _select_restart_entries(self) -> list[PortfolioEntry]:
        """Return the entries that qualify for a large-population restart, best first.

        The simplest entry precedes the others, because a long run is likely to find the best of
        its few local optima.
        """
        scores = {
            entry: self._normalize_score(entry.best_candidate)
            for entry in self._scheduler.entries
            if entry.best_candidate
        }
        scores[self._incumbent_entry] = self._normalize_score(self.incumbent)
        min_score = self._hyperparameters.large_restart_score_ratio * scores[self._incumbent_entry]
        entries = [entry for entry, score in scores.items() if score >= min_score]
        entries.sort(key=lambda entry: (entry is not self._scheduler.entries[0], -scores[entry]))
        return entries or [self._incumbent_entry]

    def _accept_first_validated(
        self, candidates: list[Candidate], reference: Candidate, tolerance: float
    ) -> None:
        """Make the first of `candidates` that passes a test on held-out seeds the incumbent.

        The comparison seeds selected them, so their returns on those seeds are biased upward. A
        candidate must meet a confirmed target, or else be within `tolerance` of `reference`.
        """
        target = self._config.target if self._is_target_confirmed else None
        for candidate in dict.fromkeys(candidates):
            is_valid = self._evaluator.validate_replacement(candidate, reference, tolerance, target)
            if is_valid and self._large_population.confirm_difference(
                candidate, reference, -tolerance
            ):
                self._set_incumbent(candidate, self._incumbent_entry)
                return

    def _get_score_scale(self) -> float:
        return self.statistics.get_score_scale(self._evaluator.get_mean_return(self.incumbent))

    def _get_negligible_loss(self) -> float:
        """Return the loss of mean return that is acceptable in exchange for a smaller machine."""
        return self._hyperparameters.negligible_loss * self._get_score_scale()

    def _get_reference_score(self) -> float:
        # The incumbent is evaluated even if there is a target, which runs its missing episodes.
        score = self._evaluator.get_mean_return(self.incumbent)
        if self._config.target is not None:
            return self._config.target
        return score + self._hyperparameters.reference_margin * self._get_score_scale()

    def _normalize_score(self, candidate: Candidate) -> float:
        random_return = self.statistics.random_return
        improvement = self._evaluator.get_mean_return(candidate) - random_return
        return improvement / max(self._get_reference_score() - random_return, 1e-300)

    def _is_significant_improvement(self, candidate: Candidate, previous: Candidate) -> bool:
        """Return whether `candidate` closes more than `min_gap_fraction` of the score gap.

        The gap is the reference score minus the mean return of `previous`, with a lower bound of
        `min_relative_gap` times the score scale.
        """
        hyperparameters = self._hyperparameters
        previous_return = self._evaluator.get_mean_return(previous)
        min_gap = hyperparameters.min_relative_gap * self._get_score_scale()
        gap = max(self._get_reference_score() - previous_return, min_gap)
        improvement = self._evaluator.get_mean_return(candidate) - previous_return
        return improvement > hyperparameters.min_gap_fraction * gap

    def _is_finished(self) -> bool:
        return self._is_target_confirmed or self._is_return_maximal

    def _create_stopping_rule(self) -> StoppingRule:
        hyperparameters = self._hyperparameters
        base_limit = hyperparameters.max_stalled_episodes
        if self._runner.simulator.capabilities.has_low_step_cost:
            base_limit *= hyperparameters.low_cost_stall_factor
        limits = StallLimits(
            base_limit=base_limit,
            budget_factor=hyperparameters.budget_stall_factor,
            target_factor=hyperparameters.target_stall_factor,
            progress_factor=1,
            is_inclusive=True,
        )
        return StoppingRule(limits, self._config, self._count_portfolio_episodes)

    def _count_portfolio_episodes(self) -> int:
        """Return the number of episodes so far, excluding those of the large-population runs."""
        return self._runner.episode_count - self._large_population.episode_count
