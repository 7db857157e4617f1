"""Portfolio search that starts from the smallest architecture that can clone a teacher."""

import contextlib
import logging
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hardwire._typing import Floats
from hardwire.identification.task_statistics import extend_ranges
from hardwire.learners.population.cma_run import CmaRun
from hardwire.learners.population.config import DEFAULT_CONFIG, DistillationConfig, PopulationConfig
from hardwire.learners.population.learner import PortfolioSearch, create_search_setup
from hardwire.learners.population.scheduler import PortfolioEntry, RestartState
from hardwire.learners.population.tabular_distillation import iterate_tables
from hardwire.machine import Machine
from hardwire.machine.size import code_bytes
from hardwire.policies.architectures import ArchitectureSpec
from hardwire.policies.tabular import is_discrete
from hardwire.rollout.runner import BudgetExhausted, RolloutRunner
from hardwire.training.behavior_cloning.derivative_free import CmaCloner
from hardwire.training.behavior_cloning.gauss_newton import MAX_PARAMETER_COUNT, GaussNewtonCloner
from hardwire.training.config import TrainingConfig
from hardwire.training.dagger import DaggerCollector
from hardwire.training.protocol import ReportBest
from hardwire.training.pruning import prune_to_size
from hardwire.training.selection import Candidate, EvaluatedPolicy

_logger = logging.getLogger("hardwire")


class _TablePolicy(NamedTuple):
    machine: Machine
    policy: EvaluatedPolicy


class DistillationSearch(PortfolioSearch):
    """Clones `config.teacher` by DAgger, and then continues with the portfolio search.

    On a discrete task, the first result is a table of the teacher's actions. The table remains the
    reported result until an incumbent is better, or equally good and smaller.
    """

    def __init__(
        self,
        runner: RolloutRunner,
        config: TrainingConfig,
        report_best: ReportBest,
        population_config: PopulationConfig = DEFAULT_CONFIG,
    ) -> None:
        setup = create_search_setup(runner, config)
        collector = DaggerCollector(config.teacher, runner, setup.seed_stream)
        _collect_initial_demonstrations(collector, runner, population_config.distillation)
        if collector.demonstrations:
            inputs = np.concatenate([episode.inputs for episode in collector.demonstrations])
            setup = replace(setup, statistics=extend_ranges(setup.statistics, inputs))
        super().__init__(runner, config, report_best, population_config, setup=setup)
        self._distillation_config = population_config.distillation
        self._collector = collector
        self._table: _TablePolicy | None = None
        self._has_cloned = False
        self._must_match_teacher = False

    def search_policy(self) -> bool:
        if not self._has_cloned and self._collector.demonstrations:
            self._has_cloned = True
            config = self._config
            simulator = self._runner.simulator
            # A default target from the simulator is no reason to stop below the teacher's return.
            self._must_match_teacher = (
                not config.has_budget and config.target == simulator.reward_threshold
            )
            self._initialize_comparison_seeds()
            if is_discrete(simulator) and self._distill_table():
                return self._is_target_confirmed
            self._clone_architectures()
            self._refine_incumbent()
            is_unfinished = self._is_incumbent_evaluated and not self._is_finished()
            if self._must_match_teacher and is_unfinished:
                self._must_match_teacher = False
                self._check_target(self.incumbent)
            if self._is_finished():
                return self._is_target_confirmed
        self._must_match_teacher = False
        return super().search_policy()

    def prune_policy(self) -> None:
        if not self._table:
            super().prune_policy()

    def _initialize_comparison_seeds(self) -> None:
        """Use as many seeds as the budget allows, so that noise does not displace a good clone."""
        hyperparameters = self._distillation_config
        runner = self._runner
        lengths = [len(episode.inputs) for episode in self._collector.demonstrations]
        mean_length = float(np.mean(lengths))
        is_cheap = (
            runner.simulator.capabilities.has_low_step_cost
            or mean_length < hyperparameters.short_episode_length
        )
        seed_count = (
            hyperparameters.cheap_seed_count if is_cheap else hyperparameters.expensive_seed_count
        )
        episode_length = max(mean_length, runner.longest_episode / 2)
        affordable_count = runner.max_steps / (hyperparameters.min_evaluations * episode_length)
        self._evaluator.extend_seeds(int(min(seed_count, affordable_count)))

    def _distill_table(self) -> bool:
        """Distill the teacher into a table, and return whether that completes the search."""
        runner = self._runner
        for machine in iterate_tables(
            runner, self._collector, self._seed_stream, self._distillation_config
        ):
            if self._config.is_within_size_limits(machine):
                self._table = _TablePolicy(machine, EvaluatedPolicy.from_machine(machine, runner))
                self._report_table(machine, math.nan)
        if not self._table:
            return False
        machine, policy = self._table
        self._report_table(machine, self._evaluator.get_mean_return(policy))
        self._is_target_confirmed = self._evaluator.confirm_target(policy, self._config.target)
        if self._is_target_confirmed:
            return True
        # With no horizon, a control law that cycles would never finish its episode.
        is_unbounded = not runner.simulator.horizon
        is_too_large = self._count_parameters(self._incumbent_entry) > MAX_PARAMETER_COUNT
        is_search_impractical = is_unbounded or (is_too_large and not self._config.has_budget)
        return is_search_impractical and self._matches_teacher(policy)

    def _report_table(self, machine: Machine, score: float) -> None:
        self._report_best(lambda: machine, score)

    def _report_candidate(self, candidate: Candidate, score: float) -> None:
        """Report `candidate` in place of any table, unless the table is the better result."""
        if self._table and not self._is_target_confirmed:
            machine, policy = self._table
            is_smaller = code_bytes(candidate.machine) < code_bytes(machine)
            margin = 0.0 if is_smaller else self._get_negligible_loss() + 1e-9
            if score - self._evaluator.get_mean_return(policy) < margin:
                return
            # The comparison seeds selected the candidate but not the table, so test on new seeds.
            if not self._evaluator.is_noninferior(candidate, policy, -margin):
                return
        self._table = None
        super()._report_candidate(candidate, score)

    def _clone_architectures(self) -> None:
        """Clone the teacher in architectures of increasing size, until one matches its return."""
        entries = self._select_cloneable_entries()
        if not entries and not self._table:
            _logger.warning(
                "One control law would have more than %d weights, which is too many to fit to the "
                "teacher. The search continues without the teacher.",
                MAX_PARAMETER_COUNT,
            )
        entries.sort(key=lambda entry: (entry.spec.state_count, self._count_parameters(entry)))
        for entry in entries:
            self._run_dagger(entry)
            if not self._is_incumbent_evaluated:
                continue
            if entry is self._incumbent_entry:
                self._fine_tune_incumbent()
            if self._is_cloning_complete() or self._is_at_size_limit():
                return

    def _select_cloneable_entries(self) -> list[PortfolioEntry]:
        """Return the entries to clone, without the ordinal ones if they fit the teacher poorly."""
        hyperparameters = self._distillation_config
        entries = [entry for entry in self._scheduler.entries if self._can_clone(entry)]
        base_entry = self._incumbent_entry
        ordinal_spec = replace(base_entry.spec, is_ordinal=True)
        ordinal_entry = next((entry for entry in entries if entry.spec == ordinal_spec), None)
        if ordinal_entry:
            ordinal_error = self._compute_cloning_error(ordinal_entry)
            base_error = self._compute_cloning_error(base_entry)
            if (
                ordinal_error
                > hyperparameters.ordinal_error_ratio * base_error
                + hyperparameters.ordinal_error_margin
            ):
                return [entry for entry in entries if not entry.spec.is_ordinal]
        return entries

    def _can_clone(self, entry: PortfolioEntry) -> bool:
        if self._count_parameters(self._incumbent_entry) > MAX_PARAMETER_COUNT:
            return False
        has_gradient = _has_gradient(entry.spec)
        max_count = (
            MAX_PARAMETER_COUNT
            if has_gradient
            else self._distillation_config.max_derivative_free_parameters
        )
        return 0 < self._count_parameters(entry) <= max_count and not self._is_oversized(entry)

    def _count_parameters(self, entry: PortfolioEntry) -> int:
        return self._get_architecture(entry).template.parameter_count

    def _is_cloning_complete(self) -> bool:
        """Return whether cloning has succeeded, or has used its fraction of the step budget."""
        step_limit = self._distillation_config.cloning_step_fraction * self._runner.max_steps
        return (
            self._runner.step_count > step_limit
            or self._is_finished()
            or self._matches_teacher(self.incumbent)
        )

    def _is_at_size_limit(self) -> bool:
        """Return whether the incumbent nearly fills `max_bytes`.

        A larger architecture would then be pruned to fewer weights than the incumbent has.
        """
        byte_limit = self._distillation_config.cloning_size_fraction * (
            self._config.max_bytes or math.inf
        )
        return code_bytes(self.incumbent.machine) > byte_limit

    def _compute_cloning_error(self, entry: PortfolioEntry) -> float:
        """Return the action error of `entry` after a fit with no size limit. Run no episodes."""
        clone = self._create_gradient_cloner(entry).fit(None, is_feasible=lambda _: True)
        cloner = CmaCloner(self._collector.demonstrations, np.random.default_rng(0))
        return cloner.compute_error(clone)

    def _create_gradient_cloner(self, entry: PortfolioEntry) -> GaussNewtonCloner:
        def check_budget() -> None:
            # The first clone ignores the deadline, because there would otherwise be no result.
            if self._is_incumbent_evaluated:
                self._runner.check_budget()

        architecture = self._get_architecture(entry)
        demonstrations = self._collector.demonstrations
        return GaussNewtonCloner(entry.spec, architecture, demonstrations, self._rng, check_budget)

    def _run_dagger(self, entry: PortfolioEntry) -> None:
        """Run rounds of DAgger on `entry` while the mean return of its clone increases."""
        hyperparameters = self._distillation_config
        evaluator = self._evaluator
        best_clone = None
        initial_point = None
        stalled_rounds = 0
        for _ in range(hyperparameters.max_rounds):
            clone = self._fit_clone(entry, initial_point)
            if not self._config.is_within_size_limits(clone.machine):
                return
            initial_point = clone.point
            stalled_rounds += 1
            if self._submit_clone(clone, entry) and (
                self._is_finished() or self._matches_teacher(clone)
            ):
                return
            if best_clone is None or (
                evaluator.estimate_difference(clone, best_clone)
                > hyperparameters.min_round_improvement * self._get_score_scale()
            ):
                best_clone = clone
                stalled_rounds = 0
            has_incumbent = entry is self._incumbent_entry
            stall_limit = (
                hyperparameters.max_incumbent_stalled_rounds
                if has_incumbent
                else hyperparameters.max_stalled_rounds
            )
            if stalled_rounds >= stall_limit:
                return
            episode_count = max(
                len(evaluator.seeds) // hyperparameters.rollout_divisor,
                hyperparameters.min_rollouts,
            )
            self._collector.label_rollouts(clone, episode_count)

    def _submit_clone(self, clone: Candidate, entry: PortfolioEntry) -> bool:
        """Make `clone` the incumbent if it is the first or a better one, and return whether so."""
        if self._is_incumbent_evaluated:
            difference = self._evaluator.estimate_difference(clone, self.incumbent)
            if not difference > self._compute_size_penalty(entry):
                return False
        elif not self._table:
            # The budget may end during the evaluation, and any clone beats the zero policy.
            self._report_best(lambda: clone.machine, math.nan)
        self._set_incumbent(clone, entry)
        self._check_target(clone)
        return True

    def _fit_clone(self, entry: PortfolioEntry, initial_point: Floats | None) -> Candidate:
        """Return `entry` fitted to all demonstrations so far, and pruned to `max_bytes`."""
        max_bytes = self._config.max_bytes

        def is_feasible(candidate: Candidate) -> bool:
            return not max_bytes or self._config.is_within_size_limits(candidate.machine)

        if _has_gradient(entry.spec):
            clone = self._create_gradient_cloner(entry).fit(initial_point, is_feasible)
        else:
            cloner = CmaCloner(self._collector.demonstrations, self._rng)
            clone = cloner.fit(self._get_architecture(entry), initial_point)
        return prune_to_size(clone, max_bytes) if max_bytes else clone

    def _matches_teacher(self, policy: EvaluatedPolicy) -> bool:
        """Return whether `policy` is within a tolerance plus one standard error of the teacher."""
        hyperparameters = self._distillation_config
        teacher_returns = self._evaluator.get_returns(self._collector)
        deficits = teacher_returns - self._evaluator.get_returns(policy)
        teacher_score = float(teacher_returns.mean())
        scale = min(abs(teacher_score), abs(teacher_score - self.statistics.random_return))
        standard_error = deficits.std() / math.sqrt(len(deficits))
        noise_allowance = min(standard_error, hyperparameters.max_noise_allowance * scale)
        return bool(deficits.mean() <= hyperparameters.teacher_tolerance * scale + noise_allowance)

    def _fine_tune_incumbent(self) -> None:
        """Run a few generations if the incumbent is close to the teacher.

        Closing a small gap by search avoids moving to a larger architecture.
        """
        hyperparameters = self._distillation_config
        if self._is_finished():
            return
        entry = self._incumbent_entry
        random_return = self.statistics.random_return
        incumbent_gain = self._evaluator.get_mean_return(self.incumbent) - random_return
        teacher_gain = self._evaluator.get_mean_return(self._collector) - random_return
        if incumbent_gain > hyperparameters.fine_tuning_score * teacher_gain:
            for _ in range(hyperparameters.fine_tuning_generations):
                if self._is_cloning_complete():
                    return
                self._run_generation(entry)

    def _refine_incumbent(self) -> None:
        """Run only the incumbent's entry, until its first restart."""
        entry = self._incumbent_entry
        while self._is_incumbent_evaluated and not (
            entry.restart_count or self._is_finished() or self._stopping_rule.has_stalled()
        ):
            self._run_generation(entry)
        self._scheduler.cancel_bonus(entry)

    def _start_run(self, entry: PortfolioEntry) -> RestartState:
        """Start a local search if `entry` has the incumbent, except on periodic global restarts."""
        hyperparameters = self._distillation_config
        is_global_restart = (entry.restart_count + 1) % hyperparameters.global_restart_period == 0
        has_incumbent = self._is_incumbent_evaluated and entry is self._incumbent_entry
        if is_global_restart or not has_incumbent:
            return super()._start_run(entry)
        cloner = CmaCloner(self._collector.demonstrations, self._rng)
        architecture = cloner.calibrate_prior(self._get_architecture(entry), self.incumbent)
        initial_values = architecture.map_keys_to_values(self.incumbent.point)
        cma_run = CmaRun(architecture, self._rng, initial_values, self._hyperparameters.cma)
        cma_run.episode_count = hyperparameters.local_search_episodes
        return RestartState(cma_run, self._create_curriculum())

    def _check_target(self, candidate: Candidate) -> None:
        get_mean_return = self._evaluator.get_mean_return
        if self._must_match_teacher and (
            get_mean_return(candidate) < get_mean_return(self._collector)
        ):
            return
        super()._check_target(candidate)
        if self._table and self._is_target_confirmed:
            # A candidate that meets the target replaces the table.
            self._report_candidate(candidate, get_mean_return(candidate))


def _collect_initial_demonstrations(
    collector: DaggerCollector, runner: RolloutRunner, hyperparameters: DistillationConfig
) -> None:
    """Record the teacher's first episodes, as far as the budget allows."""
    step_limit = runner.max_steps / hyperparameters.demonstration_budget_divisor
    with contextlib.suppress(BudgetExhausted):
        for _ in range(hyperparameters.initial_demonstrations):
            collector.collect_demonstration(int(min(runner.max_episode_steps, step_limit) + 1))


def _has_gradient(spec: ArchitectureSpec) -> bool:
    """Return whether Gauss-Newton cloning supports `spec`: one state, and no PID loop."""
    return not spec.pid_variant and spec.state_count == 1
