"""The tabular learner first tests whether the task is a recognition task.

It learns a recognition task by exhaustive sensing. On any other task, it alternates between
optimistic exploration and value iteration until the policy stops improving.
"""

import math

from hardwire.learners.tabular.memory_features import Register, select_registers
from hardwire.learners.tabular.optimistic_agent import OptimisticAgent, Plan
from hardwire.learners.tabular.recognition_agent import (
    ActionProbingAgent,
    ExhaustiveSensingAgent,
    find_sensing_actions,
)
from hardwire.machine import Machine
from hardwire.policies.tabular import DiscreteSpaceIndex
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.training.config import TrainingConfig
from hardwire.training.curriculum import Curriculum
from hardwire.training.discrete_agent import find_accept_action, find_idle_action
from hardwire.training.protocol import ReportBest
from hardwire.training.recognizer_synthesis import recognition_states, recognizer
from hardwire.training.selection import EvaluatedPolicy, PairedEvaluator
from hardwire.training.stopping import StallLimits, StoppingRule

_STALL_LIMITS = StallLimits(base_limit=20_000, budget_factor=100, progress_factor=2)
"""In simulator steps."""
_UNDEREXPLORED_STALL_FACTOR = 5
"""The factor on the stall limit while the maximum reward is undersampled."""

# The discount is 1 - 1 / horizon.
_DEFAULT_HORIZON = 1000
_MIN_HORIZON = 100

_PROBE_STEPS_PER_ACTION = 16
_MAX_MISSING_MASS = 0.02
"""Sensing ends when about this fraction of the target episodes has an unobserved profile."""
_MAX_SENSING_STEPS = 50_000
_MIN_SENSING_ROUND_STEPS = 40
_MIN_EXPLORATION_ROUND_STEPS = 100
_ROUND_GROWTH_DIVISOR = 12
"""A round runs at least the number of earlier steps divided by this."""
_MIN_MAX_REWARD_COUNT = 100
"""The maximum reward is considered undersampled until it has occurred this many times."""

_HISTORY_STEPS = 30_000
"""Registers are selected on about this many of the latest steps."""
_SELECTION_STEP_RATIO = 1.7
"""Register selection is repeated when the step count has grown by this factor."""
_LATE_SELECTION_STEP_RATIO = 4
"""The same factor for a long search that is using no register."""
_MEMORYLESS_STEP_FRACTION = 0.25
"""The length of an exploration phase without registers, as a fraction of the step count."""

_INITIAL_EVALUATION_SEEDS = 4
_MAX_EVALUATION_SEEDS = 40
_EPISODES_PER_EVALUATION_SEED = 40
_PRUNING_EVALUATION_SEEDS = 24


class TabularLearner:
    def __init__(
        self, runner: RolloutRunner, config: TrainingConfig, report_best: ReportBest
    ) -> None:
        self._runner = runner
        self._config = config
        self._report_best = report_best
        self._seed_stream = SeedStream(config.seed, SeedPurpose.SEARCH)
        self._space_index = DiscreteSpaceIndex(runner, self._seed_stream)
        self._discount = 1 - 1 / max(runner.simulator.horizon or _DEFAULT_HORIZON, _MIN_HORIZON)
        self._agent = OptimisticAgent(self._space_index, self._discount, config.seed)
        self._agent.curriculum = Curriculum(runner.simulator, config)
        self._evaluator = PairedEvaluator(
            runner, SeedStream(config.seed, SeedPurpose.COMPARE), _INITIAL_EVALUATION_SEEDS
        )
        self._incumbent_machine = self._space_index.build_machine([{}])
        self._incumbent: EvaluatedPolicy | None = None
        self._reference_plan: Plan | None = None
        """The plan against which improvement is measured, while its state indices remain valid."""
        self._stopping_rule = StoppingRule(_STALL_LIMITS, config, lambda: runner.step_count)
        self._last_selection_step = 0
        report_best(lambda: self._incumbent_machine, math.nan)

    def search_policy(self) -> bool:
        runner = self._runner
        agent = self._agent
        if not agent.trajectories and self._try_recognition():
            if self._config.target is None:
                return False
            if self._validate_target():
                return True

        is_underexplored = False
        stall_factor = 1
        while not self._stopping_rule.has_stalled(stall_factor):
            step_count = self._compute_round_steps(_MIN_EXPLORATION_ROUND_STEPS)
            agent.train_for_steps(runner, self._seed_stream, step_count)
            self._update_registers(is_underexplored)
            plan = agent.update_plan()
            if self._try_plan(plan) and self._validate_target():
                return True
            optimality_gap = plan.value_upper_bound - plan.value
            if optimality_gap < plan.value_tolerance:
                break
            # A distant reward must be sampled many times before the registers that predict it can
            # be identified.
            is_underexplored = (
                optimality_gap > plan.reward_scale
                and agent.count_steps_with_reward(runner.max_step_reward) < _MIN_MAX_REWARD_COUNT
            )
            stall_factor = _UNDEREXPLORED_STALL_FACTOR if is_underexplored else 1
        return False

    def prune_policy(self) -> None:
        """Remove the registers that the score does not need.

        With more than two registers, first try each one alone. Then apply backward elimination. A
        predictive register can still degrade the plan, so a subset may even score higher.
        """
        registers = self._agent.registers
        if self._incumbent is None or len(self._incumbent_machine.states) == 1:
            return
        self._evaluator.extend_seeds(_PRUNING_EVALUATION_SEEDS)
        if len(registers) > 2:
            for register in sorted(registers, key=lambda register: len(register.table)):
                if self._try_registers([register], requires_improvement=len(registers) == 1):
                    registers = [register]
        for register in reversed(registers):
            remaining = [other for other in registers if other is not register]
            if self._try_registers(remaining, requires_improvement=False):
                registers = remaining
        self._agent.set_registers(registers)

    def _compute_round_steps(self, min_steps: int) -> float:
        return max(min_steps, self._runner.step_count / _ROUND_GROWTH_DIVISOR)

    def _try_registers(self, registers: list[Register], requires_improvement: bool) -> bool:
        """Replan with `registers`, and return whether the result became the incumbent.

        Unless `requires_improvement` is true, an equal score suffices if no state is added.
        """
        assert self._incumbent
        agent = self._agent
        evaluator = self._evaluator
        agent.set_registers(registers)
        machine = self._space_index.build_machine(agent.build_state_tables(agent.update_plan()))
        candidate = EvaluatedPolicy.from_machine(machine, self._runner)
        improvement = evaluator.estimate_difference(candidate, self._incumbent)
        is_no_larger = len(machine.states) <= len(self._incumbent_machine.states)
        is_acceptable_tie = improvement == 0 and is_no_larger and not requires_improvement
        is_accepted = (
            (improvement > 0 or is_acceptable_tie)
            and self._config.is_within_size_limits(machine)
            and evaluator.is_noninferior(candidate, self._incumbent, 0)
        )
        if is_accepted:
            self._set_incumbent(machine, candidate, evaluator.get_mean_return(candidate))
        return is_accepted

    def _try_recognition(self) -> bool:
        """Learn a recognizer if the actions only sense and accept, and return True on success."""
        runner = self._runner
        space_index = self._space_index
        probing_agent = ActionProbingAgent(space_index, self._config.seed)
        probe_steps = _PROBE_STEPS_PER_ACTION * len(space_index.actions)
        probing_agent.train_for_steps(runner, self._seed_stream, probe_steps)
        accept_action = find_accept_action(probing_agent.trajectories)
        if accept_action is None:
            return False
        sensing_actions = find_sensing_actions(probing_agent.trajectories, accept_action)
        if sensing_actions is None or len(sensing_actions) >= runner.max_episode_steps:
            return False

        idle_action = find_idle_action(probing_agent.trajectories, accept_action)
        sensing_agent = ExhaustiveSensingAgent(space_index, sensing_actions, accept_action)
        while (
            sensing_agent.estimate_missing_mass() > _MAX_MISSING_MASS
            and runner.step_count < _MAX_SENSING_STEPS
        ):
            step_count = self._compute_round_steps(_MIN_SENSING_ROUND_STEPS)
            sensing_agent.train_for_steps(runner, self._seed_stream, step_count)
            if find_accept_action(sensing_agent.trajectories) != accept_action:
                return False
            states = recognition_states(sensing_agent.build_action_sequences())
            machine = recognizer(states, space_index, idle_action)
            if machine != self._incumbent_machine and self._config.is_within_size_limits(machine):
                candidate = EvaluatedPolicy.from_machine(machine, runner)
                self._set_incumbent(machine, candidate, sensing_agent.estimate_mean_return())
        return bool(self._incumbent_machine.labels)

    def _update_registers(self, is_underexplored: bool) -> None:
        """Repeat the register selection if the step count has grown enough since the last one."""
        agent = self._agent
        step_count = self._runner.step_count
        is_late = self._last_selection_step > 2 * _HISTORY_STEPS and not agent.registers
        step_ratio = _LATE_SELECTION_STEP_RATIO if is_late else _SELECTION_STEP_RATIO
        if self._config.states == 1 or step_count < step_ratio * self._last_selection_step:
            return

        previous_registers = agent.registers
        should_explore_without_registers = bool(previous_registers) and is_underexplored
        if should_explore_without_registers:
            # A path that was found with one register value may also exist with another. A model
            # without registers generalizes across those values.
            agent.set_registers([])
            agent.update_plan()
            agent.train_for_steps(
                self._runner, self._seed_stream, _MEMORYLESS_STEP_FRACTION * step_count
            )
        self._last_selection_step = step_count
        history = agent.build_history(_HISTORY_STEPS)
        if len(history.episode_start_mask) < 2:
            return
        symbol_counts = [*self._space_index.input_sizes, len(self._space_index.actions)]
        registers = select_registers(history, symbol_counts)
        if registers != agent.registers:
            agent.set_registers(registers)
        if registers != previous_registers or should_explore_without_registers:
            self._reference_plan = None

    def _try_plan(self, plan: Plan) -> bool:
        """Return whether the machine of `plan` became the incumbent.

        It is rejected if it is unchanged, too large, or significantly worse on real episodes.
        """
        evaluator = self._evaluator
        incumbent = self._incumbent
        machine = self._space_index.build_machine(self._agent.build_state_tables(plan))
        if machine == self._incumbent_machine or not self._config.is_within_size_limits(machine):
            return False
        candidate = EvaluatedPolicy.from_machine(machine, self._runner)
        seed_count = self._runner.episode_count // _EPISODES_PER_EVALUATION_SEED
        evaluator.extend_seeds(min(seed_count, _MAX_EVALUATION_SEEDS))
        if incumbent and evaluator.is_significantly_worse(candidate, incumbent):
            return False

        if self._reference_plan is None:
            has_improved = not incumbent or evaluator.is_significantly_worse(incumbent, candidate)
        else:
            reference_value = plan.evaluate_policy(self._reference_plan.policy, self._discount)
            has_improved = plan.value - reference_value > plan.value_tolerance
        if has_improved or self._reference_plan is None:
            self._reference_plan = plan
        if has_improved:
            self._stopping_rule.record_improvement()
        self._set_incumbent(machine, candidate, evaluator.get_mean_return(candidate))
        return True

    def _set_incumbent(self, machine: Machine, policy: EvaluatedPolicy, score: float) -> None:
        self._incumbent_machine = machine
        self._incumbent = policy
        self._report_best(lambda: machine, score)

    def _validate_target(self) -> bool:
        """Return whether held-out episodes confirm that the incumbent reaches the target."""
        incumbent = self._incumbent
        target = self._config.target
        return incumbent is not None and self._evaluator.confirm_target(incumbent, target)
