"""The sequence learner alternates between Q-learning and the extraction of a machine.

Each extracted machine is compared with the incumbent, and with the agent that it came from.
"""

import logging
import math
from typing import Any, NamedTuple

import numpy as np

from hardwire.config.options import parse_options
from hardwire.errors import InputError
from hardwire.learners.sequence.agent import GreedyAgent, SequenceAgent
from hardwire.learners.sequence.extraction import (
    Extraction,
    extract,
    get_action_sequence,
    remove_redundant_actions,
)
from hardwire.learners.sequence.state_merging import infer_states
from hardwire.machine import Machine
from hardwire.policies.tabular import DiscreteSpaceIndex
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.rollout.simulator import RolloutRequest
from hardwire.sources.loader import open_simulator
from hardwire.training.config import TrainingConfig
from hardwire.training.curriculum import Curriculum
from hardwire.training.discrete_agent import find_accept_action, find_idle_action
from hardwire.training.protocol import ReportBest
from hardwire.training.recognizer_synthesis import recognition_states, recognizer
from hardwire.training.selection import EvaluatedPolicy, PairedEvaluator, is_significantly_lower
from hardwire.training.stopping import StallLimits, StoppingRule

_logger = logging.getLogger("hardwire")

_STALL_LIMITS = StallLimits(base_limit=50_000, budget_factor=30, progress_factor=1)
"""In training steps."""
_MIN_ROUND_STEPS = 200
_ROUND_GROWTH_FRACTION = 0.2
"""Each round adds at least this fraction of the memory size in training steps."""
_STRICT_EXTRACTION_STEPS = 12_500
"""Until the memory has this many steps, an extraction is rejected if one of its sequences has also
gone unrewarded. The rule must expire: with noisy sensors, that happens to every sequence."""
_MIN_SAMPLE_EPISODES = 8
_SAMPLE_STEP_FRACTION = 0.25
"""Sampling of the greedy policy stops once its steps exceed this fraction of the memory size."""
_INITIAL_EVALUATION_SEEDS = 20
_MAX_EVALUATION_SEEDS = 1000
_TRAINING_STEPS_PER_EVALUATION_STEP = 20
_VALIDATION_EPISODES = 600
"""A recognizer is final after this many held-out episodes without a false accept."""
_VALIDATION_BATCH_SIZE = 20


class _ScoreGap(NamedTuple):
    """The mean returns of a machine and of the better policy that it came from."""

    machine_return: float
    agent_return: float


def study(
    source: Any, steps: int, seed: int = 0, **env_arg: Any
) -> tuple[SequenceAgent, Extraction]:
    """Train on the recognition task `source` for `steps` steps, and run the extraction once.

    Return the agent and the result of each extraction stage, for inspection.
    """
    with RolloutExecutor(open_simulator(source, parse_options(env_arg=env_arg)), 1) as executor:
        runner = RolloutRunner(executor)
        seed_stream = SeedStream(seed, SeedPurpose.SEARCH)
        agent = SequenceAgent(DiscreteSpaceIndex(runner, seed_stream), seed)
        agent.train_for_steps(runner, seed_stream, steps)
        accept_action = find_accept_action(agent.trajectories)
        if accept_action is None:
            raise InputError(
                f"{executor.simulator.name} is not a recognition task: it needs exactly one action "
                "that always ends the episode, and no other that ends it or has a positive reward."
            )
        return agent, extract(agent, accept_action, runner, seed_stream)


class SequenceLearner:
    """Extracts a recognizer if the task has an accept action, and a Mealy machine otherwise."""

    def __init__(
        self, runner: RolloutRunner, config: TrainingConfig, report_best: ReportBest
    ) -> None:
        self._runner = runner
        self._config = config
        self._report_best = report_best
        self._seed_stream = SeedStream(config.seed, SeedPurpose.SEARCH)
        self._space_index = DiscreteSpaceIndex(runner, self._seed_stream)
        self.agent = SequenceAgent(self._space_index, config.seed, config.discount, config.voters)
        self.agent.curriculum = Curriculum(runner.simulator, config)
        self._evaluator = PairedEvaluator(
            runner, SeedStream(config.seed, SeedPurpose.COMPARE), _INITIAL_EVALUATION_SEEDS
        )
        self._incumbent: EvaluatedPolicy | None = None
        self._stopping_rule = StoppingRule(_STALL_LIMITS, config, lambda: self.agent.memory.size)
        self._score_gap: _ScoreGap | None = None
        initial_machine = self._space_index.build_machine([{}])
        report_best(lambda: initial_machine, math.nan)

    def search_policy(self) -> bool:
        agent = self.agent
        evaluator = self._evaluator
        target = self._config.target
        while not self._stopping_rule.has_stalled():
            step_count = max(_MIN_ROUND_STEPS, _ROUND_GROWTH_FRACTION * agent.memory.size)
            agent.train_for_steps(self._runner, self._seed_stream, step_count)
            accept_action = find_accept_action(agent.trajectories)
            if accept_action is None:
                candidates = [self._extract_policy()]
            else:
                candidates = self._extract_recognizers(accept_action)

            new_incumbent = None
            for machine in candidates:
                if self._try_candidate(machine):
                    new_incumbent = machine
            if new_incumbent is None:
                continue

            assert self._incumbent
            if target is not None:
                is_at_target = evaluator.get_mean_return(self._incumbent) >= target
                if is_at_target and evaluator.validate_target(self._incumbent, target):
                    return True
            elif accept_action is not None and self._validate_recognizer(new_incumbent):
                break
        return False

    def prune_policy(self) -> None:
        """Warn if the machine is worse than the agent. The machine is already minimized."""
        if self._score_gap:
            _logger.warning(
                "The extracted machine scores %.4g, but the agent scores %.4g. Extraction needs "
                "more episodes, or a larger machine than `states` or `max_bytes` allows.",
                self._score_gap.machine_return,
                self._score_gap.agent_return,
            )

    def _extract_recognizers(self, accept_action: int) -> list[Machine]:
        """Return the extracted recognizer, then its variant without redundant sensing actions.

        Return an empty list if the agent needs more training first.
        """
        agent = self.agent
        outcomes = {
            (get_action_sequence(trajectory), trajectory.rewards[-1] > 0)
            for trajectory in agent.trajectories
            if trajectory.terminated
        }
        if not any(is_rewarded for _, is_rewarded in outcomes):
            return []
        extraction = extract(agent, accept_action, self._runner, self._seed_stream)
        has_false_accept = any((sequence, False) in outcomes for sequence in extraction.merged)
        is_strict = self._incumbent is not None and agent.memory.size < _STRICT_EXTRACTION_STEPS
        if not extraction.merged or (has_false_accept and is_strict):
            return []
        reduced_states = recognition_states(
            remove_redundant_actions(sequence, agent.trajectories) for sequence in extraction.merged
        )
        idle_action = find_idle_action(agent.trajectories, accept_action)
        reduced_machine = recognizer(reduced_states, self._space_index, idle_action)
        return list(dict.fromkeys([extraction.machine, reduced_machine]))

    def _extract_policy(self) -> Machine:
        """Return a machine that reproduces sampled episodes of the greedy policy.

        The sample doubles until the machine is not significantly worse than the policy, or until
        sampling exceeds its step limit.
        """
        runner = self._runner
        greedy_agent = GreedyAgent(self._space_index, self.agent.memory, has_null_action=False)
        start_step = runner.step_count
        while True:
            episode_count = max(len(greedy_agent.trajectories), _MIN_SAMPLE_EPISODES)
            greedy_agent.collect_trajectories(runner, self._seed_stream, episode_count)
            sequences = list(map(get_action_sequence, greedy_agent.trajectories))
            machine = self._space_index.build_machine(infer_states(sequences))
            max_steps = _SAMPLE_STEP_FRACTION * self.agent.memory.size
            if runner.step_count - start_step > max_steps or not self._measure_score_gap(machine):
                return machine

    def _measure_score_gap(self, machine: Machine) -> _ScoreGap | None:
        """Compare `machine` with the greedy policy on the evaluation seeds.

        Return None unless `machine` is significantly worse.
        """
        seeds = np.array(self._evaluator.seeds)
        max_steps = self._runner.max_episode_steps
        greedy_agent = GreedyAgent(
            self._space_index, self.agent.memory, has_null_action=bool(machine.labels)
        )
        machine_request = RolloutRequest.from_machine(machine, seeds, max_steps=max_steps)
        machine_returns = self._runner.run_episodes(machine_request).returns
        agent_request = RolloutRequest.from_agent(greedy_agent, seeds, max_steps)
        agent_returns = self._runner.run_episodes(agent_request).returns
        if not is_significantly_lower(machine_returns, agent_returns):
            return None
        return _ScoreGap(float(machine_returns.mean()), float(agent_returns.mean()))

    def _try_candidate(self, machine: Machine) -> bool:
        """Make `machine` the incumbent and return True, unless it is worse or too large."""
        evaluator = self._evaluator
        candidate = EvaluatedPolicy.from_machine(machine, self._runner)
        steps_per_seed = _TRAINING_STEPS_PER_EVALUATION_STEP * self._runner.longest_episode
        evaluator.extend_seeds(min(self.agent.memory.size // steps_per_seed, _MAX_EVALUATION_SEEDS))
        if not self._config.is_within_size_limits(machine):
            if self._incumbent is None:
                self._score_gap = _ScoreGap(math.nan, evaluator.get_mean_return(candidate))
            return False
        improvement = math.inf
        if self._incumbent:
            improvement = evaluator.estimate_difference(candidate, self._incumbent)
        if improvement < 0:
            return False
        # Measure first: if that exhausts the budget, the previous incumbent must remain.
        self._score_gap = self._measure_score_gap(machine)
        self._incumbent = candidate
        if improvement > 0:
            self._stopping_rule.record_improvement()
        self._report_best(lambda: machine, evaluator.get_mean_return(candidate))
        return True

    def _validate_recognizer(self, machine: Machine) -> bool:
        """Return whether no held-out episode of `machine` has a negative return.

        The seed of a failed episode is added to the evaluation seeds.
        """
        for _ in range(_VALIDATION_EPISODES // _VALIDATION_BATCH_SIZE):
            seeds = self._seed_stream.take_seeds(_VALIDATION_BATCH_SIZE)
            request = RolloutRequest.from_machine(
                machine, seeds, max_steps=self._runner.longest_episode
            )
            returns = self._runner.run_episodes(request).returns
            if returns.min() < 0:
                self._evaluator.seeds.insert(0, int(seeds[returns.argmin()]))
                return False
        return True
