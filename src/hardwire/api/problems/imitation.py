"""Learning to reproduce the outputs of a log's controller."""

import dataclasses
from collections.abc import Sequence

from hardwire.api.request import LearningRequest
from hardwire.api.result import Result
from hardwire.config.options import Options
from hardwire.errors import InputError, OptionError
from hardwire.evaluation.imitation_metrics import compute_imitation_metrics
from hardwire.evaluation.inferred_ranges import find_inferred_ranges
from hardwire.evaluation.metrics import ImitationDiagnostics
from hardwire.evaluation.score import Score
from hardwire.learners.imitation.dataset import ImitationDataset
from hardwire.learners.imitation.learner import ImitationLearner
from hardwire.machine import Machine
from hardwire.tasks.logs.log import Log
from hardwire.tasks.logs.reading import assign_safe_values, open_log
from hardwire.training.config import TrainingConfig
from hardwire.training.protocol import Learner, Problem, TrainingContext
from hardwire.training.session import TrainingOutcome, run_training

_LOW_SCORE = 0.9


class ImitationProblem(Problem):
    """Learning from the earlier rows of a log, with the later rows held out for the score."""

    def __init__(self, log: Log, output_names: Sequence[str], options: Options) -> None:
        self.target = options.target
        self._log = log
        self._config = TrainingConfig.from_options(options)
        training_log, _ = log.split_holdout()
        self._first_held_out_row = sum(map(len, training_log.runs))
        training_log = _truncate_log(training_log, options.steps or self._first_held_out_row)
        self._dataset = ImitationDataset(training_log, output_names, options.advice, log)
        if self._dataset.advice and self._dataset.advice.soft_rules:
            raise self._dataset.advice.soft_rules[0].node.create_error(
                "with `imitate` the log determines the policy, so it takes only always rules."
            )

    @property
    def step_count(self) -> int:
        return self._dataset.row_count

    def create_learner(self, context: TrainingContext) -> Learner:
        self._learner = ImitationLearner(self._dataset, self._config, context)
        return self._learner

    def score_machine(self, machine: Machine, context: TrainingContext) -> Score:
        return compute_imitation_metrics(machine, self._log, self._first_held_out_row, "later rows")

    def get_assured_score(self, score: Score, is_confirmed: bool) -> float:
        """A perfect score reaches any target, though its confidence bound is below 1."""
        return 1.0 if score.mean == 1 else score.low

    def collect_diagnostics(self, outcome: TrainingOutcome) -> ImitationDiagnostics:
        read_inputs = outcome.machine.inputs
        has_integrator_resets = self._learner.has_integrator and len(self._log.runs) > 1
        return ImitationDiagnostics(
            [
                input_spec.name
                for input_spec in self._dataset.inputs
                if input_spec not in read_inputs
            ],
            self._dataset.dropped_inputs,
            has_integrator_resets and outcome.score.mean < _LOW_SCORE,
        )


def learn_by_imitation(request: LearningRequest) -> Result:
    options = request.options
    output_names = options.imitate
    assert output_names
    for name in options.inputs or ():
        if name in output_names:
            raise InputError(
                f'"{name}" is in both `imitate` and `inputs`. Remove it from `inputs`: a machine '
                "remembers its own outputs."
            )
    if options.target is not None and options.target > 1:
        raise OptionError(
            "target", f"{options.target:g} is out of reach: with `imitate`, a perfect score is 1."
        )
    log = open_log(request.sources, output_names, options)
    log = assign_safe_values(log, output_names, options.safe)
    request.register_source(log.name)
    problem = ImitationProblem(log, output_names, options)
    outcome = run_training(problem, options.seconds, request.callbacks)
    diagnostics = problem.collect_diagnostics(outcome)
    inferred_ranges = find_inferred_ranges(outcome.machine, log.ports)
    return Result.from_outcome(problem, outcome, diagnostics, inferred_ranges)


def _truncate_log(log: Log, max_rows: int) -> Log:
    runs = []
    remaining_rows = max_rows
    for run in log.runs:
        if remaining_rows > 0:
            runs.append(run[:remaining_rows])
        remaining_rows -= len(run)
    return dataclasses.replace(log, runs=tuple(runs))
