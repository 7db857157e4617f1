"""The stages that extract a recognizer from a sequence memory (Darrell, section 4)."""

import collections
from dataclasses import dataclass
from typing import NamedTuple

from hardwire.learners.sequence.agent import GreedyAgent, SequenceAgent
from hardwire.learners.sequence.memory import SequenceMemory
from hardwire.machine import Machine
from hardwire.policies.tabular import DiscreteSpaceIndex, StateTable
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream
from hardwire.training.discrete_agent import Trajectory, find_idle_action
from hardwire.training.recognizer_synthesis import ActionSequence, recognition_states, recognizer

_EPISODE_LIMIT_FACTOR = 4
"""`run_on` may run this many times the episodes that the agent's success rate predicts."""


class Step(NamedTuple):
    """The stored steps that have the same `history`, whose last pair is the step itself."""

    history: ActionSequence
    utility: float
    visit_count: int


@dataclass(frozen=True)
class Extraction:
    """The result of each stage, in order."""

    frozen: list[Step]
    zeroed: list[Step]
    pruned: list[Step]
    rewarded: list[ActionSequence]
    merged: list[ActionSequence]
    states: list[StateTable]
    machine: Machine


def extract(
    agent: SequenceAgent,
    accept_action: int,
    runner: RolloutRunner,
    seed_stream: SeedStream,
    samples_per_sequence: int = 8,
) -> Extraction:
    """Run every stage on the memory of `agent`. No stage after `run_on` reads a stored utility."""
    trajectories = agent.trajectories
    frozen = freeze(agent)
    zeroed = zero_negative(frozen)
    pruned = drop_unused(zeroed)
    success_count = sum(
        trajectory.terminated and trajectory.rewards[-1] > 0 for trajectory in trajectories
    )
    max_episodes = min(
        _EPISODE_LIMIT_FACTOR * samples_per_sequence * len(trajectories) // max(success_count, 1),
        len(trajectories),
    )
    rewarded = run_on(
        pruned,
        agent.space_index,
        accept_action,
        runner,
        seed_stream,
        samples_per_sequence,
        max_episodes,
    )
    merged = merge_equal(rewarded)
    states = recognition_states(merged)
    machine = recognizer(states, agent.space_index, find_idle_action(trajectories, accept_action))
    return Extraction(frozen, zeroed, pruned, rewarded, merged, states, machine)


def get_action_sequence(trajectory: Trajectory) -> ActionSequence:
    """Return the (observation, action) pairs of `trajectory`."""
    return tuple(zip(trajectory.observations, trajectory.actions, strict=False))


def freeze(agent: SequenceAgent) -> list[Step]:
    """Return each distinct step of `agent` with its current utility, and without its reward."""
    memory = agent.memory
    utilities: dict[ActionSequence, float] = {}
    visit_counts: collections.Counter[ActionSequence] = collections.Counter()
    sequence_counts = collections.Counter(map(get_action_sequence, agent.trajectories))
    for sequence, count in sequence_counts.items():
        for time_step, (observation, action) in enumerate(sequence):
            history = sequence[: time_step + 1]
            utilities[history] = float(memory.append_observation(observation, time_step)[action])
            visit_counts[history] += count
            memory.set_action(action)
        memory.discard_steps(len(sequence))
    return [Step(history, utility, visit_counts[history]) for history, utility in utilities.items()]


def zero_negative(steps: list[Step]) -> list[Step]:
    """Clamp the utilities of `steps` at zero.

    The null action always has utility zero, so the magnitude of a negative utility is irrelevant.
    """
    return [step._replace(utility=max(step.utility, 0.0)) for step in steps]


def drop_unused(steps: list[Step]) -> list[Step]:
    """Drop each zero-utility step unless a positive step has the same observation and action.

    Only the remaining steps can contribute to a positive match or override one.
    """
    positive_pairs = {step.history[-1] for step in steps if step.utility > 0}
    return [step for step in steps if step.history[-1] in positive_pairs]


def run_on(
    steps: list[Step],
    space_index: DiscreteSpaceIndex,
    accept_action: int,
    runner: RolloutRunner,
    seed_stream: SeedStream,
    samples_per_sequence: int,
    max_episodes: int,
) -> list[ActionSequence]:
    """Run the greedy policy of `steps`, and return the sequences that end in a rewarded accept.

    Sampling stops when the distinct rewarded sequences have occurred `samples_per_sequence` times
    on average, or after `max_episodes` episodes.
    """
    memory = SequenceMemory(len(space_index.actions))
    for step in steps:
        for time_step, (observation, action) in enumerate(step.history):
            memory.append_observation(observation, time_step)
            memory.set_action(action)
        memory.insert_step(memory.size - 1, 0.0, step.utility, None, step.visit_count)

    agent = GreedyAgent(space_index, memory, has_null_action=True)
    rewarded: list[ActionSequence] = []
    while (
        len(rewarded) < samples_per_sequence * max(len(set(rewarded)), 1)
        and len(agent.trajectories) < max_episodes
    ):
        for trajectory in agent.collect_trajectories(runner, seed_stream, samples_per_sequence):
            if trajectory.actions[-1:] == [accept_action] and trajectory.rewards[-1] > 0:
                rewarded.append(get_action_sequence(trajectory))
    return rewarded


def merge_equal(sequences: list[ActionSequence]) -> list[ActionSequence]:
    """Return the distinct `sequences` in descending order of frequency."""
    return [sequence for sequence, _ in collections.Counter(sequences).most_common()]


def remove_redundant_actions(
    sequence: ActionSequence, trajectories: list[Trajectory]
) -> ActionSequence:
    """Return `sequence` without the sensing actions that give no information.

    An action is redundant if its observation repeats an earlier one, or if it has only one
    outcome in the `trajectories` that have the same first observation as `sequence`. This stage
    is not in Darrell's paper.
    """
    first_observation = sequence[0][0]
    outcomes_by_action = collections.defaultdict(set)
    for trajectory in trajectories:
        if trajectory.observations[0] == first_observation:
            next_observations = trajectory.observations[1:]
            for action, observation in zip(trajectory.actions, next_observations, strict=False):
                outcomes_by_action[action].add(observation)

    pairs = [sequence[0]]
    for observation, action in sequence[1:]:
        previous_observation, previous_action = pairs[-1]
        is_repeated = any(observation == earlier_observation for earlier_observation, _ in pairs)
        if is_repeated or len(outcomes_by_action[previous_action]) == 1:
            pairs[-1] = previous_observation, action
        else:
            pairs.append((observation, action))
    return tuple(pairs)
