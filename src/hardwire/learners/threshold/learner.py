"""The threshold learner alternates between training and evaluation, and keeps the best weights."""

import functools
import math

from hardwire.errors import InputError
from hardwire.learners.threshold.bootstrap import BootstrapFeedback
from hardwire.learners.threshold.competition import CompetitionFeedback
from hardwire.learners.threshold.example import ExampleFeedback
from hardwire.learners.threshold.feedback import Feedback
from hardwire.learners.threshold.lyapunov import LyapunovFeedback
from hardwire.learners.threshold.triplicate import TriplicateFeedback
from hardwire.machine.runtime.bytecode import read_back_weights
from hardwire.machine.size import code_bytes
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.rollout.simulator import RolloutResult
from hardwire.training.config import TrainingConfig
from hardwire.training.curriculum import Curriculum
from hardwire.training.protocol import ReportBest
from hardwire.training.selection import EvaluatedPolicy, PairedEvaluator
from hardwire.training.stopping import StallLimits, StoppingRule

FEEDBACK_METHODS: dict[str, type[Feedback]] = {
    "example": ExampleFeedback,
    "lyapunov": LyapunovFeedback,
    "bootstrap": BootstrapFeedback,
    "triplicate": TriplicateFeedback,
    "competition": CompetitionFeedback,
}
_STALL_LIMITS = StallLimits(base_limit=100_000, budget_factor=100, progress_factor=2)
"""In simulator steps."""
_INITIAL_EVALUATION_SEEDS = 4
_MAX_EVALUATION_SEEDS = 200
_EPISODE_GROWTH_DIVISOR = 100
"""A round trains on at least the number of earlier training episodes divided by this."""


class ThresholdTrainer:
    """Trains a controller with the feedback method `config.method` and an optional curriculum."""

    def __init__(self, runner: RolloutRunner, config: TrainingConfig) -> None:
        self._runner = runner
        self._seed_stream = SeedStream(config.seed, SeedPurpose.SEARCH)
        self.curriculum = Curriculum(runner.simulator, config)
        self.feedback = FEEDBACK_METHODS[config.method](runner, config, self._seed_stream)

    def train_episodes(self, episode_count: int) -> RolloutResult:
        """Train on `episode_count` seeds. An active curriculum sets the difficulty for each."""
        batch_sizes = [1] * episode_count if self.curriculum.is_active else [episode_count]
        results = []
        for batch_size in batch_sizes:
            seeds = self._seed_stream.take_seeds(batch_size)
            request = self.feedback.create_request(seeds, self._runner.max_episode_steps)
            results.append(self.curriculum.run_episodes(self._runner, request))
        return RolloutResult.concatenate(results)


class ThresholdLearner:
    """Reports the best snapshot of the controller, since further training can degrade it."""

    def __init__(
        self, runner: RolloutRunner, config: TrainingConfig, report_best: ReportBest
    ) -> None:
        self._runner = runner
        self._config = config
        self._report_best = report_best
        self._trainer = ThresholdTrainer(runner, config)
        self._evaluator = PairedEvaluator(
            runner, SeedStream(config.seed, SeedPurpose.COMPARE), _INITIAL_EVALUATION_SEEDS
        )
        self._incumbent: EvaluatedPolicy | None = None
        self._stopping_rule = StoppingRule(_STALL_LIMITS, config, lambda: runner.step_count)
        self._training_episode_count = 0
        initial_machine = self._trainer.feedback.build_machines()[0]
        if not config.is_within_size_limits(initial_machine):
            raise InputError(
                f"The controller takes {code_bytes(initial_machine)} bytes, but `max_bytes` is "
                f"{config.max_bytes}. Reduce `levels`."
            )
        report_best(lambda: initial_machine, math.nan)

    def search_policy(self) -> bool:
        evaluator = self._evaluator
        feedback = self._trainer.feedback
        base_machine = feedback.architecture.machine
        while not self._stopping_rule.has_stalled():
            self._train_round()
            for bytecode in feedback.get_programs():
                candidate = EvaluatedPolicy(
                    bytecode[None],
                    base_machine.runtime.program.memory,
                    self._runner.max_episode_steps,
                )
                incumbent = self._incumbent
                if incumbent and evaluator.estimate_difference(candidate, incumbent) <= 0:
                    continue
                self._incumbent = candidate
                self._stopping_rule.record_improvement()
                build_machine = functools.partial(read_back_weights, base_machine, bytecode)
                self._report_best(build_machine, evaluator.get_mean_return(candidate))
                if self._validate_target(candidate):
                    return True
        return False

    def prune_policy(self) -> None:
        """Keep every weight, since the machine may continue to learn after export."""

    def _train_round(self) -> None:
        """Extend the evaluation seeds, then train on at least that many episodes."""
        seed_count = int(math.sqrt(self._training_episode_count) / 2)
        self._evaluator.extend_seeds(min(seed_count, _MAX_EVALUATION_SEEDS))
        episode_count = max(
            len(self._evaluator.seeds), self._training_episode_count // _EPISODE_GROWTH_DIVISOR
        )
        self._trainer.train_episodes(episode_count)
        self._training_episode_count += episode_count

    def _validate_target(self, candidate: EvaluatedPolicy) -> bool:
        """Return whether held-out episodes confirm that `candidate` reaches the target."""
        return self._evaluator.confirm_target(candidate, self._config.target)
