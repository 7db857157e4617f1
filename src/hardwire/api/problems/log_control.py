"""Learning a controller from logs alone, by searching in a surrogate model."""

import dataclasses

from hardwire.api.request import LearningRequest
from hardwire.api.result import Result
from hardwire.errors import OptionError
from hardwire.evaluation.inferred_ranges import find_inferred_ranges
from hardwire.evaluation.metrics import SurrogateAccuracy
from hardwire.evaluation.score import Score, evaluate_machine
from hardwire.identification.surrogate.from_log import LogSurrogate, list_required_columns
from hardwire.identification.surrogate.simulator import SurrogateSimulator
from hardwire.language.arithmetic import iterate_names
from hardwire.language.parse import parse_expression
from hardwire.learners.registry import LEARNERS, create_training_config
from hardwire.machine import Machine
from hardwire.ports.setpoints import apply_setpoints
from hardwire.rollout.disturbance_options import apply_output_limits
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.tasks.logs.reading import assign_safe_values, open_log
from hardwire.training.config import TrainingConfig
from hardwire.training.session import run_training
from hardwire.training.simulation import SimulationProblem
lazy from hardwire.advice.advisor import AdviceSet

_DEFAULT_EPISODES = 12_000
"""The surrogate episodes of a search that has no budget."""
_MAX_SCORE_EPISODES = 512


def learn_from_log(request: LearningRequest) -> Result:
    options = request.options
    assert options.actions
    if options.minimize is None:
        raise OptionError("actions", 'needs a cost, as in `minimize="abs(temp - setpoint)"`.')
    if options.method not in (None, "population", "identification", "model"):
        raise OptionError(
            "method",
            f"cannot be {options.method} for a log: the default learner searches in a model of it.",
        )
    cost = parse_expression(options.minimize, "`minimize`")
    required_columns = list_required_columns(options, [node.text for node in iterate_names(cost)])
    log = open_log(request.sources, required_columns, options)
    log = assign_safe_values(log, options.actions, options.safe)
    request.register_source(log.name)

    surrogate = LogSurrogate(log, options)
    simulator, scoring_simulator, logged_score = surrogate.create_simulators(cost)
    rms_errors = surrogate.estimate_rms_errors()
    simulator.inputs = apply_setpoints(simulator.inputs, options.setpoint)
    simulator.outputs = apply_output_limits(simulator, options)
    if options.advice is not None:
        simulator.advice = AdviceSet(options.advice, simulator.inputs, simulator.outputs)
    method = None if options.method == "model" else options.method  # The simulator is the model.
    config = create_training_config(
        simulator, dataclasses.replace(options, method=method), "population"
    )
    max_steps = options.steps if config.has_budget else _DEFAULT_EPISODES * surrogate.horizon
    with RolloutExecutor(simulator, options.workers) as executor:
        problem = SimulationProblem(
            executor, config, LEARNERS[config.method].create_learner, max_steps
        )
        outcome = run_training(problem, options.seconds, request.callbacks)
    # The search may have exploited errors of its own model, so its confirmation does not count.
    score = _estimate_score(outcome.machine, scoring_simulator, config)
    result = Result.from_outcome(
        problem,
        dataclasses.replace(outcome, score=score, is_confirmed=False),
        SurrogateAccuracy(logged_score, rms_errors, surrogate.horizon),
        find_inferred_ranges(outcome.machine, simulator.inputs),
    )
    return dataclasses.replace(result, steps=len(surrogate.dataset.rows))


def _estimate_score(
    machine: Machine, simulator: SurrogateSimulator, config: TrainingConfig
) -> Score:
    """Score `machine` in the surrogate, with equally many episodes from each initial state."""
    start_count = len(simulator.config.start_rows)
    episode_count = start_count * (_MAX_SCORE_EPISODES // start_count)
    seeds = SeedStream(config.seed, SeedPurpose.EVALUATE).take_seeds(episode_count)
    with RolloutExecutor(simulator, 1) as executor:
        score = evaluate_machine(machine, executor, seeds, risk=config.risk)
    return dataclasses.replace(score, basis="episodes in the model: an estimate, not a trial")
