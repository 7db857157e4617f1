"""The mean return of the final machine of a long run, over 1,000 held-out episodes."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np

import hardwire
from benchmarks import footprint
from benchmarks.suite.rows import Job, Row, create_jobs


class Task(NamedTuple):
    source: object
    published_return: float
    """The best return of any algorithm in RL Zoo's table."""
    minutes: int = 5
    core_count: int = 1
    max_bytes: int = 1024


def create_masked_pendulum():
    """Return Pendulum-v1 without the angular velocity in its observation."""
    space = gym.spaces.Box(-1, 1, (2,), np.float32)
    return gym.wrappers.TransformObservation(
        gym.make("Pendulum-v1"), lambda observation: observation[:2], space
    )


TASKS = {
    "Acrobot-v1": Task("Acrobot-v1", -69.1, core_count=2),
    "MountainCar-v0": Task("MountainCar-v0", -100.8),
    "MountainCarContinuous-v0": Task("MountainCarContinuous-v0", 96.7),
    "Pendulum-v1": Task("Pendulum-v1", -151.3),
    "Pendulum-v1-blind": Task(create_masked_pendulum, -217.9),
    "LunarLander-v3": Task("LunarLander-v3", 242.1, core_count=2),
    "LunarLanderContinuous-v3": Task("LunarLanderContinuous-v3", 278.0, core_count=2),
    "Swimmer-v5": Task("Swimmer-v5", 365.7, minutes=10, max_bytes=4096),
    "Hopper-v5": Task("Hopper-v5", 3754, minutes=20, core_count=2, max_bytes=4096),
}


def measure_final_return(task_name):
    task = TASKS[task_name]
    machine = hardwire.learn(
        task.source, seconds=60 * task.minutes, workers=task.core_count, max_bytes=task.max_bytes
    ).machine
    score = hardwire.evaluate(machine, task.source, episodes=1000, workers=task.core_count)
    byte_count = footprint.measure_step_bytes(machine)
    core_noun = "core" if task.core_count == 1 else "cores"
    yield Row(
        f"Return after {task.minutes} min on {task.core_count} {core_noun}",
        "Python",
        task_name,
        f"{score.mean:,.1f} ± {score.high - score.mean:.1f}, {byte_count:,} bytes",
        "RL Zoo's best, as published",
        f"{task.published_return:,}",
    )


JOBS: list[Job] = [
    job
    for name, task in TASKS.items()
    for job in create_jobs("return", measure_final_return, [name], is_exclusive=task.core_count > 1)
]
