"""Helpers that build recognizers for the gesture task and run them on every user state."""

import gymnasium as gym
import numpy as np

from hardwire.config.options import parse_options
from hardwire.policies.tabular import DiscreteSpaceIndex
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.sources.loader import open_simulator
from hardwire.training.recognizer_synthesis import recognition_states, recognizer
from hardwire.worlds.gesture import USERS

WORLD = "hardwire/Gesture-v0"
BODY, HEAD, LEFT, RIGHT, ACCEPT = range(5)


def find_accepted_users(machine, max_steps=60):
    """Map each user state that `machine` accepts to its label and the number of actions taken."""
    env = gym.make(WORLD).unwrapped
    accepted_users = {}
    for user in USERS:
        run = machine.start()
        observation, _ = env.reset(options={"case": user})
        for action_count in range(1, max_steps + 1):
            observation, _, terminated, _, _ = env.step(run.step(observation))
            if terminated:
                accepted_users[user] = run.label, action_count
                break
    return accepted_users


def classify_users(machine):
    """Map each user state that `machine` accepts to its label."""
    return {user: label for user, (label, _) in find_accepted_users(machine).items()}


def build_recognizer(target, sensing_actions):
    """Return a recognizer that accepts if each of `sensing_actions` has its result for `target`."""
    simulator = open_simulator(WORLD, parse_options(env_arg={"target": target}))
    runner = RolloutRunner(RolloutExecutor(simulator, 1))
    space_index = DiscreteSpaceIndex(runner, SeedStream(0, SeedPurpose.SEARCH))
    observations = [simulator.env.reset(options={"case": target})[0]]
    observations += [simulator.env.step(action)[0] for action in sensing_actions]
    observation_indices = [
        space_index.get_observation_index(np.array(list(observation.values()), float))
        for observation in observations
    ]
    sequence = tuple(zip(observation_indices, (*sensing_actions, ACCEPT), strict=True))
    return recognizer(recognition_states([sequence]), space_index, BODY)
