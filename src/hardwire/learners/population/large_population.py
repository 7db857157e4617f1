"""Scheduling of large-population CMA-ES runs, for searches that outlast the portfolio's short runs.

Two runs alternate: a refinement run around the incumbent, and a restart run from the prior. Sample
sizes are fractions of the episodes and steps so far, so the total budget need not be known.
"""

import collections
import contextlib
from collections.abc import Callable, Iterator

import numpy as np

from hardwire.identification.task_statistics import TaskStatistics
from hardwire.learners.population.config import PopulationConfig
from hardwire.learners.population.growth import (
    list_larger_architectures,
    scale_prior_to_values,
    transfer_parameters,
)
from hardwire.learners.population.large_population_run import LargePopulationRun
from hardwire.learners.population.scheduler import PortfolioEntry, estimate_unpruned_bytes
from hardwire.policies.architectures import ArchitectureSpec
from hardwire.policies.builder import Architecture, ParameterKey
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream
from hardwire.training.config import TrainingConfig
from hardwire.training.curriculum import Curriculum
from hardwire.training.selection import Candidate, PairedEvaluator


class LargePopulationScheduler:
    """Divides steps between the portfolio, a refinement run and a restart run.

    `select_restart_entries` returns the entries that qualify for a restart run, in order of
    preference. The comparison set is separate from the portfolio's and larger, because it must
    resolve smaller differences.
    """

    def __init__(
        self,
        runner: RolloutRunner,
        config: TrainingConfig,
        statistics: TaskStatistics,
        search_stream: SeedStream,
        comparison_stream: SeedStream,
        select_restart_entries: Callable[[], list[PortfolioEntry]],
        population_config: PopulationConfig,
    ) -> None:
        self.episode_count = 0
        """Episodes that the large-population runs and their comparisons have used."""
        self._runner = runner
        self._config = config
        self._population_config = population_config
        self._hyperparameters = population_config.large_population
        self._statistics = statistics
        self._seed_stream = search_stream
        self._select_restart_entries = select_restart_entries
        self._evaluator = PairedEvaluator(runner, comparison_stream, 0)
        self._rng = np.random.default_rng([config.seed, 1])
        # Discrete outputs with sparse rewards give plateaus, where frequent restarts do better.
        is_smooth = statistics.has_dense_reward or runner.simulator.has_continuous_outputs
        has_budget_or_target = config.has_budget or config.target is not None
        self._is_enabled = has_budget_or_target and is_smooth and config.tolerance is None
        self._restart_run: LargePopulationRun | None = None
        self._refinement_run: LargePopulationRun | None = None
        self._refined_incumbent: Candidate | None = None
        """The last incumbent that the refinement run produced or started from."""
        self._restart_counts: collections.Counter[PortfolioEntry] = collections.Counter()
        self._growth_counts: collections.Counter[ArchitectureSpec] = collections.Counter()
        self._produced_candidates: set[Candidate] = set()
        self._credited_step_count = 0
        """The runner's step count when `_step_credit` was last increased."""
        self._step_credit = 0.0
        """Steps that the large-population runs may use before the portfolio runs again."""
        self._restart_debt = 0.0
        """Weighted steps of the restart runs minus those of the refinement runs."""

    def is_due(self, incumbent: Candidate) -> bool:
        """Credit a fraction of the steps since the last call, and return whether credit remains.

        The fraction is larger while there is no target and `incumbent` came from a large run.
        """
        hyperparameters = self._hyperparameters
        step_count = self._runner.step_count
        if not self._is_enabled or self._runner.episode_count < hyperparameters.start_episode:
            return False
        is_leading = self._config.target is None and incumbent in self._produced_candidates
        fraction = (
            hyperparameters.leading_step_fraction if is_leading else hyperparameters.step_fraction
        )
        if self._credited_step_count:
            self._step_credit += fraction * (step_count - self._credited_step_count)
        self._credited_step_count = step_count
        return self._step_credit > 0

    def confirm_difference(self, candidate: Candidate, reference: Candidate, margin: float) -> bool:
        """Return whether `candidate` exceeds `reference` by `margin` on the larger comparison set.

        The result is True while that set is empty.
        """
        if not self._evaluator.seeds:
            return True
        with self._charge_steps():
            return self._evaluator.estimate_difference(candidate, reference, margin) >= margin

    def run_generation(
        self, incumbent: Candidate, incumbent_entry: PortfolioEntry
    ) -> tuple[PortfolioEntry, Candidate | None]:
        """Run one generation of either run, and return its entry and its new best mean, if any."""
        run = self._select_run(incumbent, incumbent_entry)
        initial_step_count = self._runner.step_count
        with self._charge_steps():
            curriculum = Curriculum(self._runner.simulator, self._config)
            run.run_generation(self._runner, self._seed_stream, curriculum)
            candidate = self._evaluate_mean(run) if run.is_evaluation_due else None
        step_count = self._runner.step_count - initial_step_count
        if run is self._restart_run:
            # Each restart receives a smaller fraction of the steps than the previous one.
            self._restart_debt += step_count * self._restart_counts.total()
        else:
            self._restart_debt -= step_count
        return run.entry, candidate

    @contextlib.contextmanager
    def _charge_steps(self) -> Iterator[None]:
        """Charge the episodes of the block to the large-population runs, not to the portfolio."""
        initial_step_count = self._runner.step_count
        initial_episode_count = self._runner.episode_count
        yield
        self._step_credit -= self._runner.step_count - initial_step_count
        self.episode_count += self._runner.episode_count - initial_episode_count

    def _evaluate_mean(self, run: LargePopulationRun) -> Candidate | None:
        hyperparameters = self._hyperparameters
        seed_count = min(
            int(hyperparameters.seed_fraction * self._runner.episode_count),
            hyperparameters.max_seed_count,
        )
        if seed_count > hyperparameters.min_seed_growth * len(self._evaluator.seeds):
            self._evaluator.extend_seeds(seed_count)
        candidate = run.evaluate_mean(self._evaluator, self._config.max_bytes)
        if candidate:
            self._produced_candidates.add(candidate)
        return candidate

    def _select_run(
        self, incumbent: Candidate, incumbent_entry: PortfolioEntry
    ) -> LargePopulationRun:
        """Return the run that is due, after replacing it if it has stalled or is outdated."""
        run = self._restart_run
        is_restart_due = self._restart_debt < 0
        if run and not run.has_stalled and (is_restart_due or run.best_candidate is incumbent):
            self._restart_debt = min(self._restart_debt, 0)
            return run
        if is_restart_due:
            self._restart_run = self._create_restart_run()
            return self._restart_run

        run = self._refinement_run
        if run and run.best_candidate is incumbent:
            self._refined_incumbent = incumbent
        is_refined = self._refined_incumbent is incumbent
        if run and not run.has_stalled and is_refined:
            return run
        entry = self._select_growth_entry(incumbent_entry) if is_refined else incumbent_entry
        self._refinement_run = self._create_refinement_run(incumbent, incumbent_entry, entry)
        self._refined_incumbent = incumbent
        return self._refinement_run

    def _create_restart_run(self) -> LargePopulationRun:
        """Start from the prior of the first qualifying entry that has had the fewest restarts.

        Entries that fit in `max_bytes` without pruning have priority.
        """
        max_bytes = self._config.max_bytes

        def compute_sort_key(entry: PortfolioEntry) -> tuple[bool, int]:
            needs_pruning = bool(max_bytes and self._estimate_bytes(entry) > max_bytes)
            return needs_pruning, self._restart_counts[entry]

        entry = min(self._select_restart_entries(), key=compute_sort_key)
        self._restart_counts[entry] += 1
        architecture = self._get_architecture(entry)
        architecture = architecture.replace_stds(
            self._hyperparameters.restart_std_factor * architecture.stds
        )
        horizon = self._runner.simulator.horizon if self._statistics.has_dense_reward else None
        return self._create_run(entry, architecture, {}, horizon)

    def _create_refinement_run(
        self, incumbent: Candidate, incumbent_entry: PortfolioEntry, entry: PortfolioEntry
    ) -> LargePopulationRun:
        """Start from `incumbent` in the architecture of `entry`, which may be a larger one."""
        source = self._get_architecture(incumbent_entry)
        architecture = self._get_architecture(entry)
        values = transfer_parameters(incumbent, source, architecture, self._rng)
        stds = (
            self._hyperparameters.refinement_std_factor
            * scale_prior_to_values(architecture, values).stds
        )
        return self._create_run(entry, architecture.replace_stds(stds), values, horizon=None)

    def _create_run(
        self,
        entry: PortfolioEntry,
        architecture: Architecture,
        initial_values: dict[ParameterKey, float],
        horizon: int | None,
    ) -> LargePopulationRun:
        return LargePopulationRun(
            entry, architecture, initial_values, horizon, self._rng, self._population_config
        )

    def _select_growth_entry(self, incumbent_entry: PortfolioEntry) -> PortfolioEntry:
        """Return the least often selected among the larger architectures and `incumbent_entry`."""
        hyperparameters = self._hyperparameters
        config = self._config
        entries = []
        if not (config.start or config.shape):
            specs = list_larger_architectures(
                incumbent_entry.spec, hyperparameters.hidden_increment
            )
            entries = [PortfolioEntry(spec) for spec in specs]
        if config.max_bytes:
            byte_limit = hyperparameters.max_growth_size_ratio * config.max_bytes
            entries = [entry for entry in entries if self._estimate_bytes(entry) < byte_limit]
        selected = min(
            [*entries, incumbent_entry], key=lambda entry: self._growth_counts[entry.spec]
        )
        self._growth_counts[selected.spec] += 1
        return selected

    def _get_architecture(self, entry: PortfolioEntry) -> Architecture:
        return entry.get_architecture(self._statistics, self._config.weight_bits)

    def _estimate_bytes(self, entry: PortfolioEntry) -> int:
        return estimate_unpruned_bytes(self._get_architecture(entry))
