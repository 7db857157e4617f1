"""The imitation learner: model selection for each output, within the size limits."""

import functools
import math
from collections.abc import Sequence

from hardwire.errors import InputError
from hardwire.learners.imitation.composition import (
    CandidateModel,
    assemble_machine,
    count_transitions,
)
from hardwire.learners.imitation.continuous_outputs import ContinuousOutputFitter
from hardwire.learners.imitation.dataset import ImitationDataset
from hardwire.learners.imitation.discrete_outputs import (
    DiscreteOutputFitter,
    group_discrete_outputs,
)
from hardwire.learners.imitation.features import build_features
from hardwire.learners.imitation.model_selection import ModelSelector, ScoredCandidate
from hardwire.machine import Machine
from hardwire.machine.passes.simplify import simplify_machine
from hardwire.machine.size import code_bytes
from hardwire.training.config import TrainingConfig
from hardwire.training.protocol import TrainingContext

_MAX_TRANSITIONS = 1000


class ImitationLearner:
    """Selects a model for each group of outputs, and composes the models into one machine."""

    def __init__(
        self, dataset: ImitationDataset, config: TrainingConfig, context: TrainingContext
    ) -> None:
        self._dataset = dataset
        self._config = config
        self._context = context
        features = build_features(dataset)
        weight_bits = config.weight_bits
        self._fitters: list[DiscreteOutputFitter | ContinuousOutputFitter] = [
            DiscreteOutputFitter(dataset, group, features, weight_bits, context.check_budget)
            for group in group_discrete_outputs(dataset)
        ]
        self._fitters += (
            ContinuousOutputFitter(dataset, i, features, weight_bits, context.check_budget)
            for i, is_discrete in enumerate(dataset.is_discrete)
            if not is_discrete
        )
        self._selectors = [
            ModelSelector(
                dataset, CandidateModel(fitter.fit_constant(), fitter.fit_constant), weight_bits
            )
            for fitter in self._fitters
        ]
        self._selection = [selector.candidates[0] for selector in self._selectors]
        constant_machine = self._build_machine(self._selection)
        if not config.is_within_size_limits(constant_machine):
            raise InputError(
                f"`max_bytes={config.max_bytes}` is too small: even constant outputs take "
                f"{code_bytes(constant_machine)} bytes. Increase it."
            )

    @property
    def has_integrator(self) -> bool:
        return any(candidate.model.submachine.integrator_name for candidate in self._selection)

    def search_policy(self) -> bool:
        """Evaluate the candidates of all fitters round-robin, so that they share a short budget."""
        self._report_best()
        max_states = self._config.states or math.inf
        generators = [fitter.generate_candidates(max_states) for fitter in self._fitters]
        active_searches = list(zip(self._selectors, generators, strict=True))
        while active_searches:
            for selector, generator in list(active_searches):
                self._context.check_budget()
                model = next(generator, None)
                if model is None:
                    active_searches.remove((selector, generator))
                    continue
                selector.candidates.append(selector.evaluate_model(model))
                self._set_selection(self._select_within_size_limits())
                if selector.has_exact_model():
                    active_searches.remove((selector, generator))
            if self._config.target is not None and self._is_target_met(self._config.target):
                break
        return False  # Only the final score can confirm the target.

    def _is_target_met(self, target: float) -> bool:
        """Return whether the validation error is at most half of what `target` allows.

        The margin is needed because model selection biases the validation score upward.
        """
        return 1 - self._compute_score() <= (1 - target) / 2

    def prune_policy(self) -> None:
        """Refit each selected model to all rows, and keep the result unless it is worse."""
        for i, selector in enumerate(self._selectors):
            self._context.check_budget()
            current = self._selection[i]
            refit = current.model.refit
            refitted = selector.evaluate_model(CandidateModel(refit(), refit))
            selection = [*self._selection[:i], refitted, *self._selection[i + 1 :]]
            if refitted.cost <= current.cost and self._is_within_size_limits(selection):
                self._set_selection(selection)

    def _select_within_size_limits(self) -> list[ScoredCandidate]:
        """Return each selector's best candidate, downgraded greedily until the machine fits.

        Each step takes the downgrade that loses the least score per byte saved.
        """
        selection = [selector.select_best() for selector in self._selectors]
        while not self._is_within_size_limits(selection):
            downgrades = []
            for i, (selector, current) in enumerate(zip(self._selectors, selection, strict=True)):
                smaller = selector.select_best(max_bytes=current.byte_count - 1)
                saved_bytes = current.byte_count - smaller.byte_count
                if saved_bytes > 0:
                    score_loss = selector.compute_score(current) - selector.compute_score(smaller)
                    downgrades.append((score_loss / saved_bytes, i, smaller))
            if not downgrades:
                return self._selection
            _, i, smaller = min(downgrades, key=lambda downgrade: downgrade[0])
            selection[i] = smaller
        return selection

    def _is_within_size_limits(self, selection: Sequence[ScoredCandidate]) -> bool:
        submachines = [candidate.model.submachine for candidate in selection]
        if count_transitions(self._dataset, submachines) > _MAX_TRANSITIONS:
            return False
        has_limits = self._config.max_bytes or self._config.states
        return not has_limits or self._config.is_within_size_limits(self._build_machine(selection))

    def _set_selection(self, selection: list[ScoredCandidate]) -> None:
        if selection != self._selection:
            self._selection = selection
            self._report_best()

    def _report_best(self) -> None:
        build_machine = functools.partial(self._build_machine, self._selection)
        self._context.report_best(build_machine, self._compute_score())

    def _compute_score(self) -> float:
        """Return the validation score of the selection, averaged over the outputs."""
        output_scores = (
            selector.compute_score(candidate)
            for selector, candidate in zip(self._selectors, self._selection, strict=True)
            for _ in candidate.model.submachine.output_indices
        )
        return sum(output_scores) / len(self._dataset.outputs)

    def _build_machine(self, selection: Sequence[ScoredCandidate]) -> Machine:
        submachines = [candidate.model.submachine for candidate in selection]
        machine = assemble_machine(self._dataset, submachines, self._config.weight_bits)
        return simplify_machine(machine)
