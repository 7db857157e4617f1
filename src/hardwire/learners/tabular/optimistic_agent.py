"""A model-based tabular agent that explores by optimism in the face of uncertainty."""

import collections
import random
from typing import NamedTuple

import numpy as np

from hardwire._typing import Floats, Ints
from hardwire.learners.tabular.memory_features import History, Register
from hardwire.numerics.value_iteration import TabularModel, compute_action_values
from hardwire.policies.tabular import DiscreteSpaceIndex, StateTable
from hardwire.training.discrete_agent import DiscreteAgent, Trajectory

_TERMINAL = -1
_UNOBSERVED = -2
_BONUS_STANDARD_ERRORS = 1.5
"""The exploration bonus of an action value, in standard errors."""
_NOVELTY_OFFSET = 0.01
"""Added to the estimated fraction of stochastic actions, so that it never approaches zero."""
_NOVELTY_DECAY_EXPONENT = 1.5
"""The probability of a new outcome decays with this power of the visit count."""
_NOVELTY_BONUS_SCALES = 2
"""A new outcome is assumed to exceed the best known value by this many reward scales."""
_MAX_REWARD_CLASSES = 16

# These tolerances are relative to the reward scale.
_GREEDY_TOLERANCE = 1e-7
_OPTIMISTIC_TOLERANCE = 1e-4
_EVALUATION_TOLERANCE = 1e-6
_ACTION_TIE_TOLERANCE = 1e-6
_RELATIVE_VALUE_TOLERANCE = 0.001
"""A negligible value difference, relative to the larger of the value and the reward scale."""

# The fields of an entry in an action queue.
_ACTION, _REMAINING_COUNT, _QUOTA = range(3)

type RegisterValues = tuple[int, ...]


class _EmpiricalModel(NamedTuple):
    """The maximum-likelihood model, and the statistics that the exploration bonus needs."""

    model: TabularModel
    visit_counts: Floats
    """By state and action."""
    entry_rows: Ints
    entry_rewards: Floats
    entry_probabilities: Floats
    """Unlike `model.probabilities`, this includes the transitions that terminate the episode."""


class OptimisticAgent(DiscreteAgent):
    """Counts transitions between augmented states, and follows the optimistic policy.

    An augmented state consists of the register values and the observation. In each state, the agent
    repeats an action only until its visit count has doubled, and then moves to the next best. It
    therefore follows one policy for increasingly long periods, but never indefinitely.
    """

    def __init__(self, space_index: DiscreteSpaceIndex, discount: float, seed: int) -> None:
        super().__init__(space_index)
        self._discount = discount
        self._rng = random.Random(seed)
        self._action_count = len(space_index.actions)
        self.set_registers([])

    def set_registers(self, registers: list[Register]) -> None:
        """Define the augmented state by `registers`, and recount all recorded transitions."""
        self.registers = registers
        self._state_indices: dict[tuple[RegisterValues, int], int] = {}
        self._transition_counts: collections.Counter[tuple[int, int, float]] = collections.Counter()
        """Keyed by model row (`state * action_count + action`), next state and reward."""
        self._start_counts: collections.Counter[int] = collections.Counter()
        self._action_queues: dict[int, list[list[int]]] = {}
        self._optimistic_values: Floats = np.zeros(0)
        self._state = 0
        self._register_values = (0,) * len(registers)
        for trajectory in self.trajectories:
            for time_step in range(len(trajectory.observations)):
                self._record_step(trajectory, time_step)
            self.finish_trajectory(trajectory)

    def _advance_registers(
        self, register_values: RegisterValues, observation: int, action: int
    ) -> RegisterValues:
        symbols = (*self.space_index.observation_codes[observation], action)
        next_values = [
            register.table.item(value, symbols[register.column])
            for register, value in zip(self.registers, register_values, strict=True)
        ]
        return tuple(next_values)

    def _record_step(self, trajectory: Trajectory, time_step: int) -> None:
        """Enter the augmented state at `time_step` of `trajectory`, and count the transition."""
        previous_step = time_step - 1
        if time_step == 0:
            self._register_values = (0,) * len(self.registers)
        elif self.registers:
            self._register_values = self._advance_registers(
                self._register_values,
                trajectory.observations[previous_step],
                trajectory.actions[previous_step],
            )
        augmented_state = self._register_values, trajectory.observations[time_step]
        state = self._state_indices.setdefault(augmented_state, len(self._state_indices))
        if time_step == 0:
            self._start_counts[state] += 1
        else:
            row = self._state * self._action_count + trajectory.actions[previous_step]
            self._transition_counts[row, state, trajectory.rewards[previous_step]] += 1
        self._state = state

    def finish_trajectory(self, trajectory: Trajectory) -> None:
        if trajectory.terminated:
            row = self._state * self._action_count + trajectory.actions[-1]
            self._transition_counts[row, _TERMINAL, trajectory.rewards[-1]] += 1

    def choose_action(self, trajectory: Trajectory) -> int:
        self._record_step(trajectory, len(trajectory.actions))
        queue = self._action_queues.get(self._state)
        if queue is None:
            shuffled_actions = self._rng.sample(range(self._action_count), self._action_count)
            queue = [[action, 1, 1] for action in shuffled_actions]
            self._action_queues[self._state] = queue
        entry = queue[0]
        entry[_REMAINING_COUNT] -= 1
        if entry[_REMAINING_COUNT] == 0:
            entry[_QUOTA] *= 2
            entry[_REMAINING_COUNT] = entry[_QUOTA]
            queue.append(queue.pop(0))
        return entry[_ACTION]

    def count_steps_with_reward(self, reward: float) -> int:
        return sum(
            count
            for (_, _, step_reward), count in self._transition_counts.items()
            if step_reward == reward
        )

    def _estimate_model(self) -> _EmpiricalModel:
        entries = np.array([(*key, count) for key, count in self._transition_counts.items()])
        entries = entries.reshape(-1, 4)
        entries = entries[np.argsort(entries[:, 0], kind="stable")]
        rows, next_states = entries[:, :2].T.astype(np.int64)
        rewards = entries[:, 2]
        entry_counts = entries[:, 3]
        shape = len(self._state_indices), self._action_count
        row_count = shape[0] * shape[1]
        visit_counts = np.bincount(rows, entry_counts, row_count).astype(float)
        probabilities = entry_counts / visit_counts[rows]
        mean_rewards = np.bincount(rows, probabilities * rewards, row_count)
        model = TabularModel(
            row_starts=np.searchsorted(rows, np.arange(row_count + 1)),
            next_states=next_states.clip(0),
            probabilities=probabilities * (next_states != _TERMINAL),
            rewards=np.where(visit_counts > 0, mean_rewards, -np.inf).reshape(shape),
        )
        return _EmpiricalModel(model, visit_counts.reshape(shape), rows, rewards, probabilities)

    def update_plan(self) -> Plan:
        """Recompute the exploration policy, and return the greedy plan of the empirical model."""
        empirical = self._estimate_model()
        visit_counts = empirical.visit_counts
        reward_scale = float(np.ptp(np.append(empirical.entry_rewards, 0))) or 1.0

        # A state with no tried action has the worst possible value in the greedy plan.
        values = np.zeros(len(visit_counts))
        untried_mask = visit_counts.sum(axis=1) == 0
        values[untried_mask] = min(empirical.entry_rewards.min(initial=0), 0) / (1 - self._discount)
        q_values = compute_action_values(
            empirical.model, self._discount, values, _GREEDY_TOLERANCE * reward_scale
        )

        optimistic_model = self._build_optimistic_model(empirical, values, reward_scale)
        new_state_values = values[len(self._optimistic_values) :]
        self._optimistic_values = np.concatenate([self._optimistic_values, new_state_values])
        optimistic_q_values = compute_action_values(
            optimistic_model,
            self._discount,
            self._optimistic_values,
            _OPTIMISTIC_TOLERANCE * reward_scale,
        )
        self._rebuild_action_queues(optimistic_q_values, visit_counts)

        start_counts = np.array(list(self._start_counts.values()))
        start_distribution = np.zeros(len(visit_counts))
        start_distribution[list(self._start_counts)] = start_counts / self._start_counts.total()
        return Plan(
            empirical.model,
            q_values,
            start_distribution,
            value=float(start_distribution @ values),
            value_upper_bound=float(start_distribution @ self._optimistic_values),
            reward_scale=reward_scale,
        )

    def _build_optimistic_model(
        self, empirical: _EmpiricalModel, values: Floats, reward_scale: float
    ) -> TabularModel:
        """Return the model with exploration bonuses, given the greedy state `values`."""
        model, visit_counts, rows, rewards, probabilities = empirical
        row_count = visit_counts.size

        # The first bonus is proportional to the standard error of the one-step return.
        untried_mask = visit_counts.sum(axis=1) == 0
        nonterminal_mask = model.probabilities > 0
        returns = rewards + self._discount * nonterminal_mask * values[model.next_states]
        returns[nonterminal_mask & untried_mask[model.next_states]] = 0
        means = np.bincount(rows, probabilities * returns, row_count)
        variances = np.bincount(rows, probabilities * (returns - means[rows]) ** 2, row_count)
        sample_counts = np.maximum(visit_counts, 1)
        standard_errors = np.sqrt(variances.reshape(visit_counts.shape) / sample_counts)
        upper_rewards = model.rewards + _BONUS_STANDARD_ERRORS * standard_errors

        # An action may also have an unobserved outcome that is better than any known value. This is
        # certain for an untried action, and less probable if repeated actions were deterministic.
        stochastic_count = (np.bincount(rows, minlength=row_count) > 1).sum()
        repeated_count = (visit_counts > 1).sum()
        stochastic_fraction = min(
            (stochastic_count + 1) / (repeated_count + 2) + _NOVELTY_OFFSET, 1
        )
        tried_mask = visit_counts > 0
        novelty_probabilities = np.where(
            tried_mask, stochastic_fraction / (sample_counts + 1) ** _NOVELTY_DECAY_EXPONENT, 1.0
        )
        novelty_value = max(values.max(), 0) + _NOVELTY_BONUS_SCALES * reward_scale
        known_rewards = (1 - novelty_probabilities) * np.where(tried_mask, upper_rewards, 0)
        return model._replace(
            probabilities=model.probabilities * (1 - novelty_probabilities.ravel()[rows]),
            rewards=known_rewards + novelty_probabilities * novelty_value,
        )

    def _rebuild_action_queues(self, q_values: Floats, visit_counts: Floats) -> None:
        """Queue each state's untried actions first, then the others by descending `q_values`."""
        actions = np.argsort(-np.where(visit_counts > 0, q_values, np.inf), axis=1, kind="stable")
        quotas = np.take_along_axis(np.maximum(visit_counts, 1), actions, axis=1).astype(np.int64)
        self._action_queues = dict(enumerate(np.stack([actions, quotas, quotas], axis=2).tolist()))

    def build_state_tables(self, plan: Plan) -> list[StateTable]:
        """Return one machine state for each tuple of register values that `plan` reaches.

        Unreachable entries are left unspecified, so that minimization can merge more states. The
        initial state keeps all its entries, because an observation that has only occurred later in
        an episode may also occur first.
        """
        reachable_policy = plan.compute_reachable_policy()
        policies: dict[RegisterValues, dict[int, int]] = collections.defaultdict(dict)
        for (register_values, observation), state in self._state_indices.items():
            is_initial = not any(register_values)
            if reachable_policy[state] >= 0 or (is_initial and plan.policy[state] >= 0):
                policies[register_values][observation] = int(plan.policy[state])

        queue = [(0,) * len(self.registers)]
        table_indices = {queue[0]: 0}
        tables: list[StateTable] = []
        for register_values in queue:
            table = {}
            for observation, action in policies[register_values].items():
                next_values = self._advance_registers(register_values, observation, action)
                if next_values not in table_indices and policies[next_values]:
                    table_indices[next_values] = len(queue)
                    queue.append(next_values)
                next_index = table_indices.get(next_values, table_indices[register_values])
                table[observation] = action, next_index
            tables.append(table)
        return tables

    def build_history(self, step_count: int) -> History:
        """Return the latest whole episodes, newest first, until they total `step_count` steps."""
        steps: list[tuple[int, int, float, int, int]] = []
        for trajectory in reversed(self.trajectories):
            final_observation = _TERMINAL if trajectory.terminated else _UNOBSERVED
            # The outcome of the last step of a truncated episode is unknown, so it is omitted.
            omitted_count = 0 if trajectory.terminated else 1
            steps += zip(
                trajectory.observations,
                trajectory.actions,
                trajectory.rewards,
                [*trajectory.observations[1:], final_observation],
                range(len(trajectory.actions) - omitted_count),
                strict=False,
            )
            if len(steps) >= step_count:
                break
        table = np.array(steps).reshape(-1, 5)
        integer_columns = table[:, [0, 1, 3, 4]].T.astype(np.int64)
        observations, actions, next_observations, time_steps = integer_columns
        input_symbols = np.array(self.space_index.observation_codes)[observations]
        return History(
            symbols=np.column_stack([input_symbols, actions]),
            observations=observations,
            reward_classes=_classify_rewards(table[:, 2]),
            next_observations=next_observations + 1,
            episode_start_mask=time_steps == 0,
        )


def _classify_rewards(rewards: Floats) -> Ints:
    """Return the index of each reward among the distinct `rewards`, or its quartile if many."""
    distinct_rewards, indices = np.unique(rewards, return_inverse=True)
    if len(distinct_rewards) <= _MAX_REWARD_CLASSES:
        return indices
    return np.searchsorted(np.quantile(rewards, [0.25, 0.5, 0.75]), rewards)


class Plan:
    """The greedy policy of a tabular model.

    `policy` has the action of each state, or -1 if no action has been tried there. `value` is its
    expected discounted return, and `value_upper_bound` is an optimistic estimate of the optimum.
    """

    def __init__(
        self,
        model: TabularModel,
        q_values: Floats,
        start_distribution: Floats,
        value: float,
        value_upper_bound: float,
        reward_scale: float,
    ) -> None:
        self._model = model
        self._start_distribution = start_distribution
        self.value = value
        self.value_upper_bound = value_upper_bound
        self.reward_scale = reward_scale
        self.value_tolerance = _RELATIVE_VALUE_TOLERANCE * max(abs(value), reward_scale)
        # Ties select the first action, so that otherwise equivalent states can be merged.
        max_q = q_values.max(axis=1, keepdims=True)
        greedy_actions = (q_values >= max_q - _ACTION_TIE_TOLERANCE * reward_scale).argmax(axis=1)
        self.policy = np.where(max_q[:, 0] > -np.inf, greedy_actions, -1)

    def compute_reachable_policy(self) -> Ints:
        """Return `policy` with -1 for each state that it cannot reach from a start state."""
        model = self._model
        reachable_policy = np.full_like(self.policy, -1)
        frontier = np.flatnonzero(self._start_distribution).tolist()
        for state in frontier:
            if reachable_policy[state] < 0 <= self.policy[state]:
                reachable_policy[state] = self.policy[state]
                row = state * model.rewards.shape[1] + self.policy[state]
                entries = slice(model.row_starts[row], model.row_starts[row + 1])
                frontier += model.next_states[entries][model.probabilities[entries] > 0].tolist()
        return reachable_policy

    def evaluate_policy(self, earlier_policy: Ints, discount: float) -> float:
        """Return the value of `earlier_policy` in this plan's model.

        This plan's policy supplies the action of each state for which `earlier_policy` has none.
        """
        padding = np.full(len(self.policy) - len(earlier_policy), -1)
        padded_policy = np.concatenate([earlier_policy, padding])
        actions = np.where(padded_policy >= 0, padded_policy, self.policy)
        # A reward of -inf forbids every other action, so value iteration evaluates the policy.
        rewards = self._model.rewards
        policy_rewards = np.where(np.arange(rewards.shape[1]) == actions[:, None], rewards, -np.inf)
        values = np.zeros(len(policy_rewards))
        compute_action_values(
            self._model._replace(rewards=policy_rewards),
            discount,
            values,
            _EVALUATION_TOLERANCE * self.reward_scale,
        )
        return float(self._start_distribution @ values)
