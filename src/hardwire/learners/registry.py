"""The learner of each `method`, and the selection of a default method.

Each learner is imported on first use. The learners for logs, cases and known POMDPs need no
selection, and are created by their problems in `api/problems/`.
"""

import dataclasses
from collections.abc import Callable

from hardwire.config.options import Method, Options
from hardwire.errors import InputError, OptionError
from hardwire.machine import Machine, load
from hardwire.policies.tabular import is_discrete
from hardwire.ports.matching import adapt_machine
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.simulator import Simulator
from hardwire.sources.loader import find_function
from hardwire.training.adaptation import ResumableLearner
from hardwire.training.config import TrainingConfig
from hardwire.training.protocol import Learner, ReportBest
from hardwire.training.simulation import LearnerFactory
from hardwire.training.stages import StagedLearner
lazy from hardwire.learners.actor_critic import create_actor_critic_learner
lazy from hardwire.learners.identification import create_identification_learner
lazy from hardwire.learners.identification.learner import IdentificationLearner
lazy from hardwire.learners.model_based.learner import ModelBasedLearner
lazy from hardwire.learners.population import create_population_learner
lazy from hardwire.learners.population.adaptation import ResumablePopulation
lazy from hardwire.learners.sequence.learner import SequenceLearner
lazy from hardwire.learners.tabular.learner import TabularLearner
lazy from hardwire.learners.threshold.adaptation import ResumableThreshold
lazy from hardwire.learners.threshold.learner import ThresholdLearner

_MAX_IDENTIFIED_PORTS = 40
"""With more inputs and outputs than this, the default learner skips identification."""


@dataclasses.dataclass(frozen=True)
class LearnerSpec:
    """The factories of one method. The option table says which options it accepts."""

    create_learner: LearnerFactory
    create_resumable_learner: Callable[[RolloutRunner, TrainingConfig], ResumableLearner] | None = (
        None
    )
    """For adaptation analysis. None if the method has no initial weights to vary."""
    accepts_soft_rules: bool = True


# The lambdas defer the lazy imports until a factory is called.
_THRESHOLD = LearnerSpec(
    lambda runner, config, report_best: ThresholdLearner(runner, config, report_best),
    lambda runner, config: ResumableThreshold(runner, config),
)
LEARNERS: dict[Method, LearnerSpec] = {
    "population": LearnerSpec(
        lambda runner, config, report_best: _create_default_learner(runner, config, report_best),
        lambda runner, config: ResumablePopulation(runner, config),
    ),
    "identification": LearnerSpec(
        lambda runner, config, report_best: create_identification_learner(
            runner, config, report_best
        ),
        accepts_soft_rules=False,
    ),
    "actor-critic": LearnerSpec(
        lambda runner, config, report_best: create_actor_critic_learner(runner, config, report_best)
    ),
    "model": LearnerSpec(
        lambda runner, config, report_best: ModelBasedLearner(
            runner, config, report_best, _create_default_learner
        )
    ),
    "planning": LearnerSpec(
        lambda runner, config, report_best: TabularLearner(runner, config, report_best),
        accepts_soft_rules=False,
    ),
    "sequence": LearnerSpec(
        lambda runner, config, report_best: SequenceLearner(runner, config, report_best),
        accepts_soft_rules=False,
    ),
    "example": _THRESHOLD,
    "lyapunov": _THRESHOLD,
    "bootstrap": _THRESHOLD,
    "triplicate": _THRESHOLD,
    "competition": _THRESHOLD,
}


def _create_default_learner(
    runner: RolloutRunner, config: TrainingConfig, report_best: ReportBest
) -> Learner:
    """Return the population learner, preceded by identification if `config.is_staged`."""
    if not config.is_staged:
        return create_population_learner(runner, config, report_best)
    return StagedLearner(
        runner,
        config,
        report_best,
        lambda report, statistics: IdentificationLearner(
            runner, config, report, statistics, is_optional=True
        ),
        lambda report: create_population_learner(runner, config, report),
    )


def create_training_config(
    simulator: Simulator, options: Options, default_method: Method | None = None
) -> TrainingConfig:
    """Select the method and the target for `simulator`, and load the files that `options` name."""
    method = options.method or default_method or _select_default_method(simulator, options)
    # If the default is a tabular method, which has no weights, any `weight_bits` is satisfied.
    method_options = options if options.method else dataclasses.replace(options, weight_bits=None)
    method_options.require_method(method)
    _require_compatible_options(options, method)
    soft_rules = simulator.advice.soft_rules if simulator.advice else ()
    if soft_rules and not LEARNERS[method].accepts_soft_rules:
        raise soft_rules[0].node.create_error(
            f'`method="{method}"` has no weights to initialize, so it takes only always rules.'
        )
    start = None
    if options.start is not None:
        machine = options.start if isinstance(options.start, Machine) else load(options.start)
        start = adapt_machine(machine, simulator, allows_unread=False)
    config = TrainingConfig.from_options(options)
    uses_reward_threshold = config.target is None and not config.has_budget
    return dataclasses.replace(
        config,
        method=method,
        is_staged=_should_identify(simulator, options),
        target=simulator.reward_threshold if uses_reward_threshold else config.target,
        start=start,
        error=find_function("error", options.error),
        lyapunov=find_function("lyapunov", options.lyapunov),
    )


def create_resumable_learner(runner: RolloutRunner, config: TrainingConfig) -> ResumableLearner:
    create_learner = LEARNERS[config.method].create_resumable_learner
    if create_learner is None:
        methods = [method for method, spec in LEARNERS.items() if spec.create_resumable_learner]
        raise OptionError(
            "method",
            f"{config.method} has no initial weights to vary. Give one of {', '.join(methods)}.",
        )
    return create_learner(runner, config)


def _require_compatible_options(options: Options, method: Method) -> None:
    """Raise InputError for an option that would have no effect in combination with the others."""
    if options.error is not None and options.tolerance is None:
        raise OptionError(
            "error", "is what the curriculum compares with a `tolerance`, so give one."
        )
    if options.levels and not options.code and method in ("population", "model"):
        raise OptionError("levels", f'needs `code="thermometer"` with `method="{method}"`.')
    initializers = _list_initializers(options)
    if len(initializers) > 1:
        raise InputError(f"Give {' or '.join(initializers)}: each sets where the search starts.")
    if options.code and (options.shape or options.start is not None):
        raise OptionError(
            "code", f"has no effect with {initializers[0]}, which fixes the architecture."
        )


def _select_default_method(simulator: Simulator, options: Options) -> Method:
    if options.lyapunov is not None:
        return "lyapunov"
    has_soft_rules = simulator.advice and simulator.advice.soft_rules
    # Unlike a weighted sum, a table cannot be pruned to a size or initialized from soft rules.
    needs_weights = (
        options.max_bytes or options.code or has_soft_rules or _list_initializers(options)
    )
    return "planning" if is_discrete(simulator) and not needs_weights else "population"


def _should_identify(simulator: Simulator, options: Options) -> bool:
    """Return whether the default learner, alone or in a surrogate, starts with identification."""
    shapes_population = options.code or options.tolerance is not None or _list_initializers(options)
    return (
        options.method in (None, "model")
        and not shapes_population
        and all(port.is_adjustable for port in simulator.outputs)
        and len(simulator.inputs) + len(simulator.outputs) <= _MAX_IDENTIFIED_PORTS
    )


def _list_initializers(options: Options) -> list[str]:
    """Return the set options that initialize the search, formatted for a message."""
    values = {"shape": options.shape, "start": options.start, "teacher": options.teacher}
    return [f"`{name}`" for name, value in values.items() if value is not None]
