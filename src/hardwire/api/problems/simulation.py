"""Learning from a simulator."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from hardwire._typing import Ints
from hardwire.api.origin import create_origin, select_recorded_options
from hardwire.api.request import LearningRequest
from hardwire.api.result import Result
from hardwire.api.sources import open_executor
from hardwire.evaluation.action_masks import measure_masked_actions
from hardwire.evaluation.determinism import probe_determinism
from hardwire.evaluation.inferred_ranges import find_inferred_ranges
from hardwire.evaluation.metrics import BaselineComparison, MetricGroup, Nondeterminism
from hardwire.evaluation.score import Score, evaluate_machine
from hardwire.evaluation.score_verification import verify_score
from hardwire.identification.recognition import find_sensing_action
from hardwire.learners.registry import LEARNERS, create_training_config
from hardwire.machine import Machine, Symbols
from hardwire.ports.safe_values import copy_safe_values, require_safe_values
from hardwire.rollout.checkpoint import CheckpointLog
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.simulator import Simulator
from hardwire.training.config import TrainingConfig
from hardwire.training.session import Callbacks, Progress, TrainingOutcome, run_training
from hardwire.training.simulation import INTERRUPTED_SCORE_SECONDS, SimulationProblem
lazy from hardwire.api.report_samples import collect_report_samples
lazy from hardwire.evaluation.baseline import Baseline
lazy from hardwire.evaluation.pid_gains import extract_pid_gains
lazy from hardwire.report.graphviz import render_diagram
lazy from hardwire.sources.teacher.agent import load_teacher

_log = logging.getLogger("hardwire")

_REPORT_SAMPLE_SECONDS = 0.25
"""The time limit of the report's sample episodes, and again of its margins."""
_TEACHER_CHECK_FRACTION = 0.1
"""The largest fraction of the step budget for checking a teacher."""
_MAX_BASELINE_EPISODES = 200
"""A baseline is called from Python at each step, even on a compiled plant."""
_BASELINE_TIME_FRACTION = 0.2
_DEFAULT_BASELINE_SECONDS = 20.0
_SLOW_STEP_SECONDS = 5e-4
"""Above this time per step, fitting a surrogate costs less than the steps that it saves."""


def learn_from_simulator(request: LearningRequest) -> Result:
    with open_executor(request.sources[0], request.options) as executor:
        request.register_source(executor.simulator.name)
        return learn_with_executor(request, executor)


def learn_with_executor(request: LearningRequest, executor: RolloutExecutor) -> Result:
    options = request.options
    simulator = executor.simulator
    nondeterminism = probe_determinism(simulator)
    config = create_training_config(simulator, options)
    _resolve_safe_values(simulator, config.start)
    baselines = []
    if config.teacher is not None:
        max_check_steps = _TEACHER_CHECK_FRACTION * (options.steps or math.inf)
        teacher = load_teacher(config.teacher, simulator, max_check_steps=max_check_steps)
        config = dataclasses.replace(config, teacher=teacher)
        baselines.append(Baseline(teacher, executor, "teacher"))
    problem = _create_problem(request, executor, config, options.resume)
    if options.baseline is not None:  # After the problem, which must not count its steps.
        baselines.append(Baseline(options.baseline, executor))
    problem, outcome = _train_and_verify(request, executor, config, problem)

    machine = outcome.machine
    metrics: list[MetricGroup] = [*outcome.learner_metrics]
    if baselines:
        seconds = _get_baseline_seconds(options.seconds, outcome.is_interrupted)
        score, comparisons = _compare_with_baselines(
            baselines, executor, outcome, problem.score_seeds, seconds, config.risk
        )
        outcome = dataclasses.replace(outcome, score=score)
        metrics += comparisons
    seeds = problem.score_seeds[: outcome.score.episodes]
    if masked_actions := measure_masked_actions(machine, executor, seeds):
        metrics.append(masked_actions)
    if config.shape:
        metrics.append(extract_pid_gains(machine))
    if difference := nondeterminism or problem.nondeterminism:
        metrics.append(Nondeterminism(difference))
    metrics.append(find_inferred_ranges(machine, simulator.inputs))
    result = Result.from_outcome(problem, outcome, *metrics)
    if not request.directory:
        return result
    with ThreadPoolExecutor(1) as background:
        background.submit(render_diagram, machine)  # Its result is cached for the report.
        samples = collect_report_samples(
            machine, executor, seeds, outcome.score, _REPORT_SAMPLE_SECONDS
        )
    return dataclasses.replace(result, report_samples=samples)


def _create_problem(
    request: LearningRequest, executor: RolloutExecutor, config: TrainingConfig, resume: bool
) -> SimulationProblem:
    checkpoint = None
    if request.directory:
        origin = create_origin(executor.simulator.name, select_recorded_options(request.options))
        settings = origin.options | {
            "source": origin.source,
            "seed": config.seed,
            "hardwire": origin.versions["hardwire"],
        }
        checkpoint = CheckpointLog(settings, request.directory.claim_checkpoint_path, resume)
    learner_factory = LEARNERS[config.method].create_learner
    return SimulationProblem(executor, config, learner_factory, request.options.steps, checkpoint)


def _train_and_verify(
    request: LearningRequest,
    executor: RolloutExecutor,
    config: TrainingConfig,
    problem: SimulationProblem,
) -> tuple[SimulationProblem, TrainingOutcome]:
    """Train on `problem`, and again in Python if a compiled plant disagrees with its Python."""
    callbacks = request.callbacks
    if config.method == "population" and not request.options.method and config.teacher is None:
        callbacks = _add_slow_simulator_hint(callbacks, executor)
    outcome = run_training(problem, request.options.seconds, callbacks)
    if verify_score(outcome.machine, executor, problem.score_seeds, outcome.score):
        return problem, outcome
    if outcome.is_interrupted:
        score = problem.run_score_episodes(outcome.machine, INTERRUPTED_SCORE_SECONDS)
        return problem, dataclasses.replace(outcome, score=score)
    _log.warning("Learning starts again, with the same budget.")
    problem = _create_problem(request, executor, config, resume=False)
    return problem, run_training(problem, request.options.seconds, callbacks)


def _get_baseline_seconds(max_seconds: float | None, is_interrupted: bool) -> float:
    if is_interrupted:
        return 0
    return _BASELINE_TIME_FRACTION * max_seconds if max_seconds else _DEFAULT_BASELINE_SECONDS


def _compare_with_baselines(
    baselines: Sequence[Baseline],
    executor: RolloutExecutor,
    outcome: TrainingOutcome,
    seeds: Ints,
    seconds: float,
    risk: bool,
) -> tuple[Score, list[BaselineComparison]]:
    """Return the machine's score and the comparisons, on the seeds that every baseline has run.

    Each baseline runs as many of `seeds` as fit into `seconds`.
    """
    score = outcome.score
    seeds = seeds[: min(score.episodes, _MAX_BASELINE_EPISODES)]
    rollouts_by_baseline = {}
    for baseline in baselines:
        rollouts_by_baseline[baseline] = baseline.run_episodes(seeds, seconds)
        seeds = seeds[: len(rollouts_by_baseline[baseline])]
    if len(seeds) < score.episodes:
        score = evaluate_machine(outcome.machine, executor, seeds, risk=risk)
    return score, [
        baseline.compare_scores(outcome.machine, seeds, score, rollouts, risk)
        for baseline, rollouts in rollouts_by_baseline.items()
    ]


def _resolve_safe_values(simulator: Simulator, start: Machine | None) -> None:
    """Give each output with named symbols a safe value, or raise InputError."""
    if start and any(input_spec.is_protected for input_spec in start.inputs):
        pairs = zip(simulator.outputs, copy_safe_values(simulator.outputs, start), strict=True)
        simulator.outputs = tuple(copy if port.safe is None else port for port, copy in pairs)
    port = simulator.outputs[0]
    is_undecided = isinstance(port.discrete_values, Symbols) and port.safe is None
    if is_undecided and (symbol := find_sensing_action(simulator)):
        simulator.is_recognition = True
        simulator.outputs = (dataclasses.replace(port, safe=symbol),)
    require_safe_values(simulator.outputs)


def _add_slow_simulator_hint(callbacks: Callbacks, executor: RolloutExecutor) -> Callbacks:
    """Return `callbacks`, extended to suggest the model-based method once if steps are slow."""
    has_warned = False

    def check_step_time(progress: Progress) -> None:
        nonlocal has_warned
        is_slow = executor.busy_seconds > max(1, _SLOW_STEP_SECONDS * progress.steps)
        if is_slow and progress.steps and not has_warned:
            has_warned = True
            _log.warning(
                '%s takes %.1f ms per step. `method="model"` needs far fewer steps.',
                executor.simulator.name,
                1000 * executor.busy_seconds / progress.steps,
            )
        if callbacks.on_progress:
            callbacks.on_progress(progress)

    return dataclasses.replace(callbacks, on_progress=check_step_time)
