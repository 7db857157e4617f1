"""Actor-critic learning of a small ReLU network that is made of a machine's elements."""

from hardwire.errors import OptionError
from hardwire.learners.actor_critic.learner import ActorCriticLearner
from hardwire.rollout.runner import RolloutRunner
from hardwire.training.config import TrainingConfig
from hardwire.training.initialization import initialize_search
from hardwire.training.protocol import ReportBest

_MAX_WIDTH = 1024


def create_actor_critic_learner(
    runner: RolloutRunner, config: TrainingConfig, report_best: ReportBest
) -> ActorCriticLearner:
    simulator = runner.simulator
    ports = simulator.inputs + simulator.outputs
    width = sum(port.discrete_values.count if port.discrete_values else 1 for port in ports)
    if width > _MAX_WIDTH:
        raise OptionError(
            "method",
            f"actor-critic takes at most {_MAX_WIDTH:,} inputs and outputs, counting each value of "
            f"a discrete one, and {simulator.name} has {width:,}. Leave out `method`.",
        )
    statistics = initialize_search(runner, config, report_best)
    return ActorCriticLearner(runner, config, report_best, statistics)
