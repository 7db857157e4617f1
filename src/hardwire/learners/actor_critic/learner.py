"""Train an actor, select among its integer checkpoints, and distill the best into a small one."""

import dataclasses
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from hardwire._typing import Floats, Singles
from hardwire.identification.task_statistics import TaskStatistics, extend_ranges
from hardwire.learners.actor_critic.config import select_config
from hardwire.learners.actor_critic.distillation import fit_heads
from hardwire.learners.actor_critic.exploration import Explorer
from hardwire.learners.actor_critic.features import select_features
from hardwire.learners.actor_critic.guidance import Guide
from hardwire.learners.actor_critic.off_policy import OffPolicyTrainer
from hardwire.learners.actor_critic.on_policy import OnPolicyTrainer
from hardwire.machine.size import code_bytes
from hardwire.numerics.neural_network import AVERAGE, WEIGHTS, create_network
from hardwire.policies.actor import Actor, HeadLayout, compute_point
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.training.config import TrainingConfig
from hardwire.training.protocol import ReportBest
from hardwire.training.pruning import prune_to_size, prune_within_tolerance
from hardwire.training.selection import NEGLIGIBLE_LOSS, Candidate, PairedEvaluator
from hardwire.training.stopping import StallLimits, StoppingRule

_DEFAULT_WEIGHT_BITS = 15
_BUDGET_STALL_FACTOR = 100
_TARGET_STALL_FACTOR = 10
_MIN_TRAINING_RATIO = 2
"""Between checkpoints, training takes at least this multiple of the steps of a comparison."""
_HELD_OUT_SEED_RATIO = 2
_MAX_PRUNED_WEIGHTS = 64
"""Single weights are pruned only from an actor this small, since a table stores zeros too."""


class _Checkpoint(NamedTuple):
    actor: Actor
    candidate: Candidate
    inputs: Singles
    """Standardized features that the actor meets."""
    heads: Singles
    feature_means: Singles
    feature_stds: Singles


class ActorCriticLearner:
    """Every episode that it runs, for training or for selection, is that of an integer machine."""

    def __init__(
        self,
        runner: RolloutRunner,
        config: TrainingConfig,
        report_best: ReportBest,
        statistics: TaskStatistics,
    ) -> None:
        hyperparameters = select_config(runner)
        self._runner = runner
        self._config = config
        self._report_best = report_best
        self._statistics = statistics
        self._hyperparameters = hyperparameters
        self._rng = np.random.default_rng(config.seed)
        self._layout = HeadLayout.from_ports(runner.simulator.outputs)
        seed_stream = SeedStream(config.seed, SeedPurpose.EXPLORE)
        weight_bits = config.weight_bits if config.has_weight_limit else _DEFAULT_WEIGHT_BITS
        feature_set = select_features(runner, statistics, seed_stream)
        actors = (
            Actor(statistics, feature_set, sizes, weight_bits)
            for sizes in hyperparameters.hidden_sizes
        )
        self._actor = next(a for a in actors if not a.hidden_sizes or self._is_small_enough(a))
        noisy_actor = dataclasses.replace(self._actor, has_noise=True)
        self._explorer = Explorer(runner, noisy_actor, seed_stream, hyperparameters.noise_pole)
        self._guide = Guide(config, statistics, self._explorer)
        low, high = hyperparameters.discount_bounds
        discount = min(max(1 - hyperparameters.horizon_ratio / runner.max_episode_steps, low), high)
        self._discount = config.discount or discount
        trainer_class = OnPolicyTrainer if hyperparameters.is_on_policy else OffPolicyTrainer
        self._trainer = trainer_class(
            self._actor.layer_sizes, self._layout, self._discount, hyperparameters, self._rng
        )
        self._trainer.compile_kernels()
        self._explorer.compute_initial_features(statistics.observations[:1])  # Compiles, too.
        self._evaluator = PairedEvaluator(runner, SeedStream(config.seed, SeedPurpose.COMPARE), 0)
        limits = StallLimits(
            base_limit=hyperparameters.stall_steps,
            budget_factor=_BUDGET_STALL_FACTOR,
            target_factor=_TARGET_STALL_FACTOR,
            progress_factor=1,
        )
        self._stopping_rule = StoppingRule(limits, config, lambda: self._explorer.step_count)
        self._incumbent: _Checkpoint | None = None
        self._last_improved: Candidate | None = None
        self._checkpoint_step = 0
        self._extremes: list[Floats] = []
        """Rows with the lowest and highest readings since the last checkpoint."""
        self._is_target_confirmed = False

    def search_policy(self) -> bool:
        self._is_target_confirmed = False
        # The matrices are too small to gain from threads, whose number could change the rounding.
        with threadpool_limits(1, "blas"):
            while not (self._is_target_confirmed or self._stopping_rule.has_stalled()):
                self._run_iteration()
                if self._is_checkpoint_due() and (candidate := self._offer_checkpoint()):
                    target = self._config.target
                    self._is_target_confirmed = self._evaluator.confirm_target(candidate, target)
        return self._is_target_confirmed

    def prune_policy(self) -> None:
        """Offer the last weights, and then replace the incumbent by the smallest equivalent."""
        with threadpool_limits(1, "blas"):
            if self._extremes and not self._is_target_confirmed:
                self._offer_checkpoint()
            if self._incumbent is None:
                return
            self._evaluator.extend_seeds(self._hyperparameters.pruning_seed_count)
            reference = self._incumbent.candidate
            tolerance = NEGLIGIBLE_LOSS * self._get_score_scale(reference)
            smallest = self._distill_incumbent(self._incumbent, tolerance)
            if smallest.template.parameter_count > _MAX_PRUNED_WEIGHTS:
                return
            if pruned := list(prune_within_tolerance(smallest, self._evaluator, tolerance)):
                self._accept_smaller(pruned[-1], reference, tolerance)

    def _is_small_enough(self, actor: Actor) -> bool:
        """Return whether `actor` is within the size limit, when none of its weights is zero."""
        point = self._rng.normal(size=actor.template.parameter_count)
        max_bytes = self._config.max_bytes or self._hyperparameters.default_max_bytes
        return code_bytes(actor.template.build_machine(point)) <= max_bytes

    def _run_iteration(self) -> None:
        hyperparameters = self._hyperparameters
        trainer = self._trainer
        proportional_steps = int(hyperparameters.iteration_fraction * self._explorer.step_count)
        experience = self._explorer.collect_experience(
            trainer.get_point(WEIGHTS),
            np.exp(trainer.log_stds),
            max(hyperparameters.min_iteration_steps, proportional_steps),
            1 / max(1 - self._discount, 1e-9),
        )
        observations = experience.observations[experience.step_rows]
        self._extremes += observations.min(axis=0), observations.max(axis=0)
        trainer.learn_from(experience, self._runner.check_budget)
        guided_steps = (
            hyperparameters.teacher_steps
            if self._guide.has_teacher
            else hyperparameters.advice_steps
        )
        if self._explorer.step_count - len(observations) < guided_steps:
            self._guide.label_experience(experience)
            self._follow_guide()

    def _follow_guide(self) -> None:
        if examples := self._guide.get_examples():
            features, heads = examples
            hyperparameters = self._hyperparameters
            rates = np.linspace(hyperparameters.guidance_rate, 0, hyperparameters.guidance_updates)
            inputs = self._trainer.standardize_features(features)
            fit_heads(self._trainer.actor, inputs, heads, self._layout, rates, self._rng)

    def _is_checkpoint_due(self) -> bool:
        step_count = self._explorer.step_count
        comparison_steps = self._count_seeds() * self._explorer.episode_length
        return step_count - self._checkpoint_step >= max(
            self._hyperparameters.checkpoint_fraction * step_count,
            _MIN_TRAINING_RATIO * comparison_steps,
        )

    def _count_seeds(self) -> int:
        hyperparameters = self._hyperparameters
        step_count = hyperparameters.comparison_fraction * self._explorer.step_count
        low, high = hyperparameters.seed_count_bounds
        count = min(max(int(step_count / self._runner.longest_episode), low), high)
        return max(count, len(self._evaluator.seeds))

    def _offer_checkpoint(self) -> Candidate | None:
        """Quantize the averaged weights, and return them if they replace the incumbent."""
        trainer = self._trainer
        statistics = extend_ranges(self._statistics, np.array(self._extremes))
        if statistics.inputs != self._actor.statistics.inputs:
            self._actor = dataclasses.replace(self._actor, statistics=statistics)
        candidate = self._create_candidate(self._actor, trainer.get_point(AVERAGE))
        evaluator = self._evaluator
        evaluator.extend_seeds(self._count_seeds())
        incumbent = self._incumbent
        is_worse = incumbent and evaluator.estimate_difference(candidate, incumbent.candidate) < 0
        score = None if is_worse else evaluator.get_mean_return(candidate)
        # If the budget has ended those episodes, `prune_policy` offers these weights again.
        self._extremes = []
        self._checkpoint_step = self._explorer.step_count
        if score is None:
            return None
        features = trainer.sample_features(self._hyperparameters.distillation_rows)
        inputs = trainer.standardize_features(features)
        self._incumbent = _Checkpoint(
            self._actor,
            candidate,
            inputs,
            trainer.actor.compute_outputs(inputs, AVERAGE),
            trainer.feature_means.copy(),
            trainer.feature_stds.copy(),
        )
        if self._is_improvement(candidate):
            self._last_improved = candidate
            self._stopping_rule.record_improvement()
        self._report_candidate(candidate, score)
        return candidate

    def _create_candidate(self, actor: Actor, point: Floats) -> Candidate:
        candidate = Candidate(actor.template, point)
        max_bytes = self._config.max_bytes
        return prune_to_size(candidate, max_bytes) if max_bytes else candidate

    def _is_improvement(self, candidate: Candidate) -> bool:
        previous = self._last_improved
        if previous is None:
            return True
        margin = self._hyperparameters.min_improvement * self._get_score_scale(previous)
        return self._evaluator.estimate_difference(candidate, previous, margin) > margin

    def _distill_incumbent(self, incumbent: _Checkpoint, tolerance: float) -> Candidate:
        """Accept successively smaller actors until one fails, and return the last accepted."""
        hyperparameters = self._hyperparameters
        all_sizes = hyperparameters.hidden_sizes
        reference = smallest = incumbent.candidate
        rates = np.linspace(
            hyperparameters.distillation_rate, 0, hyperparameters.distillation_updates
        )
        for sizes in all_sizes[all_sizes.index(incumbent.actor.hidden_sizes) + 1 :]:
            actor = dataclasses.replace(incumbent.actor, hidden_sizes=sizes)
            network = create_network(actor.layer_sizes, hyperparameters.batch_size, self._rng, 1.0)
            fit_heads(network, incumbent.inputs, incumbent.heads, self._layout, rates, self._rng)
            point = compute_point(
                network.list_matrices(), incumbent.feature_means, incumbent.feature_stds
            )
            candidate = self._create_candidate(actor, point)
            if not self._accept_smaller(candidate, reference, tolerance):
                break
            smallest = candidate
        return smallest

    def _accept_smaller(self, candidate: Candidate, reference: Candidate, tolerance: float) -> bool:
        evaluator = self._evaluator
        target = self._config.target if self._is_target_confirmed else None
        if evaluator.estimate_difference(candidate, reference, -tolerance) < -tolerance:
            return False
        if not evaluator.validate_replacement(
            candidate, reference, tolerance, target, _HELD_OUT_SEED_RATIO
        ):
            return False
        self._report_candidate(candidate, evaluator.get_mean_return(candidate))
        return True

    def _report_candidate(self, candidate: Candidate, score: float) -> None:
        self._report_best(lambda: candidate.machine, score, candidate.build_unsimplified)

    def _get_score_scale(self, candidate: Candidate) -> float:
        return self._statistics.get_score_scale(self._evaluator.get_mean_return(candidate))
