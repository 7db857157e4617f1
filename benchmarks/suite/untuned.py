"""Environments, tables and logs outside the tuning set. docs/benchmarks.md lists the exceptions."""

from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np
import polars as pl
lazy from gymnasium.envs.box2d import bipedal_walker, lunar_lander
lazy from sklearn import datasets, tree

import hardwire
from benchmarks.evaluator import FIRST_HELD_OUT_SEED
from benchmarks.harness import format_number
from benchmarks.suite.rows import Row, create_jobs, create_timing_row
from benchmarks.suite.timing import measure_call
lazy from benchmarks import cases, peers

CONTROL_ENV_IDS = (
    "InvertedPendulum-v5", "Reacher-v5", "HalfCheetah-v5",
    "Walker2d-v5", "BipedalWalker-v3",
)  # fmt: skip
ERROR_COSTS = {"wine": 13, "breast_cancer": 30, "digits": 64}
"""scikit-learn's bundled data sets. A misclassification costs as much as all tests together."""
IMITATION_ENV_IDS = ("LunarLander-v3", "LunarLanderContinuous-v3", "BipedalWalker-v3")
TRAINING_SECONDS = 40
HELD_OUT_EPISODE_COUNT = 20
LOGGED_EPISODE_COUNT = 50


def run_episode(env, policy, seed):
    """Return one row of observation and action per step, and the episode's return."""
    observation, _ = env.reset(seed=seed)
    rows = []
    episode_return = 0.0
    is_done = False
    while not is_done:
        action = policy(observation)
        rows.append([*observation, *np.ravel(action)])
        observation, reward, terminated, truncated, _ = env.step(action)
        episode_return += float(reward)
        is_done = terminated or truncated
    return rows, episode_return


def compute_mean_return(env, create_policy):
    seeds = range(FIRST_HELD_OUT_SEED, FIRST_HELD_OUT_SEED + HELD_OUT_EPISODE_COUNT)
    return np.mean([run_episode(env, create_policy(), seed)[1] for seed in seeds])


def compare_control(env_id):
    hardwire.learn(env_id, steps=5_000, workers=1)  # Warm-up
    machine = hardwire.learn(env_id, seconds=TRAINING_SECONDS, workers=1).machine
    env = gym.make(env_id)
    peer_policy = peers.train_default_ppo(env_id, TRAINING_SECONDS)
    our_return = compute_mean_return(env, lambda: machine.start().step)
    peer_return = compute_mean_return(env, lambda: peer_policy)
    yield Row(
        f"Return after {TRAINING_SECONDS} s", "Python", env_id, format_number(our_return),
        "PPO", format_number(peer_return),
    )  # fmt: skip


def compare_classification(dataset_name):
    features, labels = getattr(datasets, f"load_{dataset_name}")(return_X_y=True)
    error_cost = ERROR_COSTS[dataset_name]
    with TemporaryDirectory() as directory:
        path = Path(directory, "cases.csv")
        pl.DataFrame(features).with_columns(pl.Series("class", labels)).write_csv(path)
        our_run = cases.run_cross_validation(cases.fit_hardwire, path, error_cost, seed=0)
        peer_run = cases.run_cross_validation(cases.fit_cart, path, error_cost, seed=0)
    notes = [f"costs {run['objective']:.3g}" for run in (our_run, peer_run)]
    yield create_timing_row(
        "Recognizer", "Python", dataset_name, our_run["seconds"],
        "Tuned CART", peer_run["seconds"], notes,
    )  # fmt: skip


def compare_imitation(env_id):
    """Imitate a log of the heuristic controller that Gymnasium provides for `env_id`."""
    env = gym.make(env_id)
    is_discrete = isinstance(env.action_space, gym.spaces.Discrete)

    def create_heuristic_policy():
        if env_id.startswith("Bipedal"):
            return bipedal_walker.BipedalWalkerHeuristics().step_heuristic
        return lambda observation: lunar_lander.heuristic(env, observation)

    episodes = [
        np.array(run_episode(env, create_heuristic_policy(), seed)[0])
        for seed in range(LOGGED_EPISODE_COUNT)
    ]
    rows = np.concatenate(episodes)
    observations, actions = np.hsplit(rows, [env.observation_space.shape[0]])
    input_names = [f"x{i}" for i in range(observations.shape[1])]
    output_names = [f"u{i}" for i in range(actions.shape[1])]
    episode_indices = np.repeat(range(len(episodes)), list(map(len, episodes)))
    frame = pl.DataFrame(rows, input_names + output_names)
    frame = frame.with_columns(pl.Series("episode", episode_indices))

    keywords = {"imitate": output_names, "episode_column": "episode", "workers": 1}
    hardwire.learn(frame[:1500], **keywords)  # Warm-up
    our_seconds, machine = measure_call(lambda: hardwire.learn(frame, **keywords).machine)
    peer_class = tree.DecisionTreeClassifier if is_discrete else tree.DecisionTreeRegressor
    peer = peer_class(random_state=0)
    peer_seconds, _ = measure_call(lambda: peer.fit(observations, actions.squeeze()))

    def convert_to_action(output):
        return int(float(output)) if is_discrete else np.array(output, np.float32)

    def create_machine_policy():
        run = machine.start()
        return lambda observation: convert_to_action(
            run.step(dict(zip(input_names, observation, strict=True)))
        )

    def create_peer_policy():
        return lambda observation: convert_to_action(peer.predict([observation])[0])

    our_return, peer_return, heuristic_return = (
        format_number(compute_mean_return(env, create_policy))
        for create_policy in (create_machine_policy, create_peer_policy, create_heuristic_policy)
    )
    workload = f"{len(rows):,} rows of {env_id}'s heuristic, which returns {heuristic_return}"
    notes = f"returns {our_return}", f"returns {peer_return}"
    yield create_timing_row(
        "Copy from a log", "Python", workload, our_seconds, "A tree", peer_seconds, notes
    )


JOBS = [
    *create_jobs("untuned", compare_control, CONTROL_ENV_IDS, is_exclusive=False),
    *create_jobs("untuned-table", compare_classification, ERROR_COSTS, is_exclusive=False),
    *create_jobs("untuned-log", compare_imitation, IMITATION_ENV_IDS, is_exclusive=False),
]
