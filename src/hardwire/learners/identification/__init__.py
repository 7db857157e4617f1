"""System identification and linear-quadratic control, refined on real episodes."""

from hardwire.errors import OptionError
from hardwire.learners.identification.learner import IdentificationLearner
from hardwire.rollout.runner import RolloutRunner
from hardwire.training.config import TrainingConfig
from hardwire.training.initialization import initialize_search
from hardwire.training.protocol import ReportBest


def create_identification_learner(
    runner: RolloutRunner, config: TrainingConfig, report_best: ReportBest
) -> IdentificationLearner:
    """Return the learner of `method="identification"`, whose first machine has safe outputs."""
    simulator = runner.simulator
    for port in simulator.outputs:
        if not port.is_adjustable:
            kind = "discrete" if port.discrete_values else "constant"
            raise OptionError(
                "method", f'identification needs continuous outputs, and "{port.name}" is {kind}.'
            )
    statistics = initialize_search(runner, config, report_best)
    return IdentificationLearner(runner, config, report_best, statistics, is_optional=False)
