"""The best controller so far, and paired comparisons of controllers."""

import bisect
from collections.abc import Callable, Sequence

from hardwire._typing import Floats
from hardwire.identification.task_statistics import TaskStatistics
from hardwire.learners.identification.controller import Controller
from hardwire.learners.identification.pruning import list_operand_removals
from hardwire.training.config import TrainingConfig
from hardwire.training.protocol import ReportBest
from hardwire.training.selection import PairedEvaluator


class ControllerSelector:
    """Keeps and reports `incumbent`. Each margin is in score scales of the reference."""

    def __init__(
        self,
        evaluator: PairedEvaluator,
        config: TrainingConfig,
        report_best: ReportBest,
        statistics: TaskStatistics,
        estimate_hessian: Callable[[Controller], Floats],
    ) -> None:
        self._evaluator = evaluator
        self.incumbent: Controller | None = None
        self._config = config
        self._report_best = report_best
        self._statistics = statistics
        self._estimate_hessian = estimate_hessian

    def get_score(self, controller: Controller) -> float:
        return self._evaluator.get_mean_return(controller.candidate)

    def get_score_scale(self, controller: Controller) -> float:
        return self._statistics.get_score_scale(self.get_score(controller))

    def is_better(self, controller: Controller, reference: Controller, margin: float) -> bool:
        """Return whether `controller` scores at least `margin` above `reference`."""
        min_difference = margin * self.get_score_scale(reference)
        candidates = controller.candidate, reference.candidate
        difference = self._evaluator.estimate_difference(*candidates, min_difference)
        # A score scale of 0 must not make an equal score an improvement.
        return difference >= min_difference and (difference > 0 or margin < 0)

    def find_last_equivalent(
        self, controller: Controller, path: Sequence[Floats], reference: Controller, loss: float
    ) -> int:
        """Bisect `path`, which has gains for `controller`, for the last within `loss`."""

        def is_worse(gains: Floats) -> bool:
            return not self.is_better(controller.replace_gains(gains), reference, -loss)

        return bisect.bisect_left(path, True, lo=1, key=is_worse) - 1

    def offer_controller(self, controller: Controller, margin: float) -> bool:
        """Reduce `controller` to `max_bytes`. If it then wins by `margin`, accept it."""
        reduced = self.reduce_to_size_limit(controller)
        if not self._is_small_enough(reduced):
            return False
        if self.incumbent and not self.is_better(reduced, self.incumbent, margin):
            return False
        self.set_incumbent(reduced)
        return True

    def set_incumbent(self, controller: Controller) -> None:
        candidate = controller.candidate
        score = self.get_score(controller)
        self.incumbent = controller
        self._report_best(lambda: candidate.machine, score, candidate.build_unsimplified)

    def reduce_to_size_limit(self, controller: Controller) -> Controller:
        """Return `controller` without as few operands as `max_bytes` requires, or without all."""
        if self._is_small_enough(controller):
            return controller
        path = list_operand_removals(controller.law, self._estimate_hessian(controller))
        index = bisect.bisect_left(
            path,
            True,
            hi=len(path) - 1,
            key=lambda gains: self._is_small_enough(controller.reduce_to_gains(gains)),
        )
        return controller.reduce_to_gains(path[index])

    def _is_small_enough(self, controller: Controller) -> bool:
        config = self._config
        return not config.max_bytes or config.is_within_size_limits(controller.candidate.machine)
