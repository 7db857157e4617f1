"""The surrogate model as a `Simulator`, so that any learner can train in it."""

from collections.abc import Mapping

import numpy as np

from hardwire._typing import Floats
from hardwire.identification.surrogate.fitting import SurrogateModel
from hardwire.identification.surrogate.kernel import SurrogateRolloutConfig, simulate_episodes
from hardwire.machine import Input
from hardwire.machine.runtime.interpreter import get_step_address
from hardwire.rollout.capabilities import Determinism, SimulatorCapabilities, StepCost
from hardwire.rollout.simulator import (
    RolloutRequest,
    RolloutResult,
    Simulator,
    get_early_stop_returns,
)


class SurrogateSimulator(Simulator):
    """Runs episodes in `model`.

    An episode's seed selects its ensemble member and, modulo their count, one of the start rows.
    """

    capabilities = SimulatorCapabilities(
        determinism=Determinism.GUARANTEED,
        is_replicable=False,  # `config.evaluator_address` is valid only in this process.
        is_thread_parallel=True,
        is_real_time=False,
        step_cost=StepCost.LOW,
    )

    def __init__(
        self, name: str, model: SurrogateModel, config: SurrogateRolloutConfig, horizon: int
    ) -> None:
        self.name = name
        self.model = model
        self.config = config
        self.horizon = horizon
        self.inputs = model.dataset.inputs
        self.outputs = model.dataset.outputs
        self.untrusted_fraction = 0.0
        """The fraction of the latest request's steps in which the model was fully distrusted."""

    def fit_inputs(
        self, observations: Floats, min_exponents: Mapping[str, int] | None = None
    ) -> tuple[Input, ...]:
        """Fit the coders to the recorded inputs, and ignore the simulated `observations`."""
        return super().fit_inputs(self.model.dataset.rows[:, : len(self.inputs)], min_exponents)

    def run_episodes(self, request: RolloutRequest) -> RolloutResult:
        result = self.allocate_result(request)
        untrusted_step_counts = np.zeros(len(request))
        horizon = self.horizon or 0
        # Random rollouts serve to analyze the reward, which the uncertainty penalty would distort.
        is_machine_policy = request.get_step_address is get_step_address
        config = self.config._replace(
            penalizes_uncertainty=self.config.penalizes_uncertainty and is_machine_policy
        )
        simulate_episodes(
            self.model.basis,
            self.model.heads,
            config,
            policy_address=request.get_step_address(),
            bytecode=request.bytecode,
            initial_memory=request.memory,
            memory=request.memory.copy(),
            program_indices=request.program_indices,
            seeds=request.seeds,
            early_stop_returns=get_early_stop_returns(request),
            max_steps=min(request.max_steps or horizon, horizon),
            row=np.zeros(config.rows.shape[1]),
            returns=result.returns,
            step_counts=result.step_counts,
            max_step_rewards=result.max_step_rewards,
            traces=result.traces,
            terminated=result.terminated,
            final_observations=result.final_observations,
            first_unrecorded_observations=result.first_unrecorded_observations,
            untrusted_step_counts=untrusted_step_counts,
        )
        self.untrusted_fraction = float(untrusted_step_counts.sum() / result.step_counts.sum())
        return result
