"""Identify a linear model, design an LQR for it, refine its gains, and prune it."""

import functools
import itertools
import logging
from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from hardwire.evaluation.metrics import MetricGroup
from hardwire.identification.structure import infer_structure
from hardwire.identification.task_statistics import TaskStatistics
from hardwire.learners.identification.config import select_config
from hardwire.learners.identification.controller import Controller
from hardwire.learners.identification.experiments import Experimenter
from hardwire.learners.identification.modeling import DesignProblem, iterate_design_problems
from hardwire.learners.identification.pruning import list_gain_removals, list_operand_removals
from hardwire.learners.identification.refinement import GainRefiner
from hardwire.learners.identification.selection import ControllerSelector
from hardwire.learners.identification.tuning import Design, WeightTuner
from hardwire.policies.state_feedback import FeedbackFormat
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.training.config import TrainingConfig
from hardwire.training.protocol import ReportBest
from hardwire.training.selection import PairedEvaluator

_log = logging.getLogger("hardwire")

_HELD_OUT_SEED_RATIO = 2


class IdentificationLearner:
    """Alternates between experiments and designs, and then refines the best design.

    If `is_optional`, as it is in the default learner, the search ends early and reports nothing
    unless a design is clearly better than a constant action. Creating it reports no machine.
    """

    def __init__(
        self,
        runner: RolloutRunner,
        config: TrainingConfig,
        report_best: ReportBest,
        statistics: TaskStatistics,
        is_optional: bool,
    ) -> None:
        hyperparameters = select_config(runner)
        self._runner = runner
        self._config = config
        self._is_optional = is_optional
        self._hyperparameters = hyperparameters
        self._rng = np.random.default_rng(config.seed)
        self._seed_stream = SeedStream(config.seed, SeedPurpose.IDENTIFY)
        self._evaluator = PairedEvaluator(runner, SeedStream(config.seed, SeedPurpose.COMPARE), 0)
        self._selector = ControllerSelector(
            self._evaluator,
            config,
            report_best,
            statistics,
            lambda controller: self._experimenter.estimate_hessian(controller),
        )
        self._refiner = GainRefiner(runner, self._seed_stream, self._rng, hyperparameters)
        self._problems: dict[FeedbackFormat, DesignProblem] = {}
        """The models of the incumbent and the last design, by the format that descendants share."""
        self._constant: Controller | None = None
        self._is_target_confirmed = False
        self._improvements = itertools.chain(self._iterate_designs(), self._iterate_refinements())

    def search_policy(self) -> bool:
        # The matrices are too small to gain from threads, whose number could change the rounding.
        with threadpool_limits(1, "blas"):
            self._is_target_confirmed = False  # The budget may end the search.
            self._is_target_confirmed = any(self._confirm_target() for _ in self._improvements)
        if not (self._is_optional or self._selector.incumbent):
            _log.warning(
                "Identification found no input of %s that the outputs affect, so they stay at "
                "their safe values. Leave out `method`.",
                self._runner.simulator.name,
            )
        return self._is_target_confirmed

    def prune_policy(self) -> None:
        """Remove operands and then single gains, as long as the loss in total is negligible."""
        if get_result := self._refiner.get_interrupted_result:
            self._selector.offer_controller(get_result(), 0.0)
        reference = self._selector.incumbent
        if reference is None:
            return
        with threadpool_limits(1, "blas"):
            self._evaluator.extend_seeds(self._hyperparameters.final_seed_count)
            smallest = self._prune_controller(reference, reference, are_operands=True)
            while retrained := self._retrain_smaller(smallest, reference):
                smallest = self._prune_controller(retrained, reference, are_operands=True)
            if len(smallest.law.gains) > 1:
                self._prune_controller(smallest, reference, are_operands=False)

    def list_metrics(self) -> list[MetricGroup]:
        incumbent = self._selector.incumbent
        return [self._problems[incumbent.number_format].describe_model()] if incumbent else []

    @functools.cached_property
    def _experimenter(self) -> Experimenter:
        return Experimenter(self._runner, self._seed_stream, self._hyperparameters)

    def _confirm_target(self) -> bool:
        incumbent = self._selector.incumbent
        assert incumbent
        return self._evaluator.confirm_target(incumbent.candidate, self._config.target)

    def _iterate_designs(self) -> Iterator[None]:
        """Run rounds of identification, design and tuning, and yield after each new incumbent."""
        hyperparameters = self._hyperparameters
        if self._is_optional and not self._is_affordable():
            return
        experimenter = self._experimenter
        tuner = WeightTuner(
            self._runner, self._seed_stream, self._rng, hyperparameters, experimenter.episode_length
        )
        stall_limit = hyperparameters.max_useless_rounds
        seed_count = hyperparameters.design_seed_count
        if experimenter.has_terminations:
            stall_limit = hyperparameters.max_unstable_rounds
            seed_count = hyperparameters.survival_seed_count
        self._evaluator.extend_seeds(seed_count)
        best: Controller | None = None
        stalled_rounds = 0
        tuning_rounds = 0
        for round_index in range(hyperparameters.max_design_rounds):
            if not (problems := self._list_design_problems()):
                return
            design = tuner.screen_designs(problems)
            reduced = self._selector.reduce_to_size_limit(design.controller)
            is_useful = self._has_progress(reduced, hyperparameters.min_tuned_progress)
            if is_useful or not self._is_optional:
                # A later model has seen more data, so its design wins a tie.
                yield from self._offer_design(design, -hyperparameters.negligible_loss)
            if is_useful:
                stall_limit = hyperparameters.max_stalled_rounds
                self._evaluator.extend_seeds(hyperparameters.design_seed_count)
            if is_useful and round_index:  # A model of open-loop data alone is not worth tuning.
                design = tuner.tune_design(design)
                tuning_rounds += 1
                yield from self._offer_design(design, 0.0)
            stalled_rounds += 1
            margin = hyperparameters.min_improvement
            if best is None or self._selector.is_better(design.controller, best, margin):
                best = design.controller
                stalled_rounds = 0
            if stalled_rounds >= stall_limit or tuning_rounds >= hyperparameters.max_tuning_rounds:
                return
            experimenter.excite_closed_loop(design.controller)

    def _is_affordable(self) -> bool:
        runner = self._runner
        hyperparameters = self._hyperparameters
        episode_steps = hyperparameters.min_budget_episodes * runner.max_episode_steps
        required_steps = runner.sample_count * (episode_steps + hyperparameters.min_budget_steps)
        return runner.max_steps - runner.step_count >= required_steps

    def _list_design_problems(self) -> list[DesignProblem]:
        """Return the candidate models of the recording so far, or none if there is no goal."""
        experimenter = self._experimenter
        recording = experimenter.get_recording()
        structure = infer_structure(recording, self._runner.simulator.inputs)
        if structure is None:
            return []
        has_errors = structure.cost.error_shares.sum() >= self._hyperparameters.min_error_share
        has_goal = has_errors or experimenter.has_terminations
        if self._is_optional and not has_goal:
            return []
        rows = experimenter.get_operating_rows()
        return list(iterate_design_problems(self._runner, self._config, recording, rows, structure))

    def _has_progress(self, controller: Controller, fraction: float) -> bool:
        """Return whether `controller` removes `fraction` of the regret of a constant action."""
        if self._constant is None:
            self._constant = controller.replace_gains(np.zeros_like(controller.law.gains))
        constant_score = self._selector.get_score(self._constant)
        max_score = self._runner.max_step_reward * self._runner.max_episode_steps
        if self._experimenter.has_terminations:  # If every step has a cost, one step may be best.
            max_score = max(max_score, self._runner.max_step_reward)
        min_gain = fraction * (max_score - constant_score)
        return self._selector.get_score(controller) - constant_score > min_gain

    def _offer_design(self, design: Design, margin: float) -> Iterator[None]:
        incumbent = self._selector.incumbent
        retained_formats = [incumbent.number_format] if incumbent else []
        self._problems = {key: self._problems[key] for key in retained_formats}
        self._problems[design.controller.number_format] = design.problem
        if self._selector.offer_controller(design.controller, margin):
            yield

    def _iterate_refinements(self) -> Iterator[None]:
        """Run phases that slow down when one stalls, and yield after each new incumbent."""
        hyperparameters = self._hyperparameters
        selector = self._selector
        if selector.incumbent is None:
            return
        is_suited = self._has_progress(selector.incumbent, hyperparameters.min_refined_progress)
        if self._is_optional and not is_suited:
            return
        controller = self._reduce_for_refinement(selector.incumbent)
        if not self._config.max_bytes:
            controller = controller.add_clipped_errors()
        best = controller
        stall_limit = hyperparameters.max_stalled_phases
        if self._config.has_budget:
            stall_limit = hyperparameters.budget_stalled_phases
        slowdown = 1
        while slowdown < 2**stall_limit:
            seed_count = slowdown * hyperparameters.final_seed_count
            self._evaluator.extend_seeds(min(seed_count, hyperparameters.max_seed_count))
            controller = self._refine_controller(controller, best, slowdown)
            if selector.offer_controller(controller, 0.0):
                yield
            if not selector.is_better(controller, best, hyperparameters.negligible_loss):
                slowdown *= 2
            if selector.is_better(controller, best, 0.0):
                best = controller
            elif not selector.is_better(controller, best, -hyperparameters.min_improvement):
                controller = best

    def _refine_controller(
        self, controller: Controller, reference: Controller, slowdown: int
    ) -> Controller:
        hessian = self._experimenter.estimate_hessian(controller)
        score_scale = self._selector.get_score_scale(reference)
        return self._refiner.refine_controller(controller, hessian, score_scale, slowdown)

    def _reduce_for_refinement(self, controller: Controller) -> Controller:
        hyperparameters = self._hyperparameters
        output_count, operand_count = controller.law.gains.shape
        excess_count = operand_count - hyperparameters.max_refined_gains // output_count
        if excess_count <= 0:
            return controller
        hessian = self._experimenter.estimate_hessian(controller)
        path = list_operand_removals(controller.law, hessian)[: excess_count + 1]
        loss = hyperparameters.max_reduction_loss
        index = self._selector.find_last_equivalent(controller, path, controller, loss)
        return controller.reduce_to_gains(path[index])

    def _prune_controller(
        self, controller: Controller, reference: Controller, are_operands: bool
    ) -> Controller:
        """Return `controller` without the operands, or else the gains, that it does not need."""
        list_removals = list_operand_removals if are_operands else list_gain_removals
        path = list_removals(controller.law, self._experimenter.estimate_hessian(controller))
        loss = self._hyperparameters.negligible_loss
        last_index = self._selector.find_last_equivalent(controller, path, reference, loss)
        # The comparison seeds chose `last_index`, so they overrate it.
        for index in filter(None, dict.fromkeys([last_index, last_index * 3 // 4])):
            pruned = controller.reduce_to_gains(path[index])
            if self._accept_smaller(pruned, reference):
                return pruned
        return controller

    def _retrain_smaller(self, controller: Controller, reference: Controller) -> Controller | None:
        """Return `controller` with a fraction of its operands if refinement restores its score."""
        hyperparameters = self._hyperparameters
        if not hyperparameters.retrained_fractions or self._is_target_confirmed:
            return None
        path = list_operand_removals(
            controller.law, self._experimenter.estimate_hessian(controller)
        )
        indices = (
            int((1 - fraction) * len(path)) for fraction in hyperparameters.retrained_fractions
        )
        for index in filter(None, dict.fromkeys(indices)):
            smaller = controller.reduce_to_gains(path[index])
            if not self._selector.is_better(
                smaller, reference, -hyperparameters.max_retrained_loss
            ):
                continue
            for slowdown in (1, 2):
                smaller = self._refine_controller(smaller, reference, slowdown)
            if self._selector.is_better(
                smaller, reference, -hyperparameters.negligible_loss
            ) and self._accept_smaller(smaller, reference):
                return smaller
        return None

    def _accept_smaller(self, controller: Controller, reference: Controller) -> bool:
        """Make `controller` the incumbent if it passes a test on held-out seeds.

        It must meet a confirmed target, or else have a negligible loss against `reference`.
        """
        target = self._config.target if self._is_target_confirmed else None
        scale = self._selector.get_score_scale(reference)
        tolerance = self._hyperparameters.negligible_loss * scale
        is_valid = self._evaluator.validate_replacement(
            controller.candidate, reference.candidate, tolerance, target, _HELD_OUT_SEED_RATIO
        )
        if is_valid:
            self._selector.set_incumbent(controller)
        return is_valid
