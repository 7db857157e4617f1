"""Execution of episodes in worker processes, and the fallback to serial execution."""

import concurrent.futures
import threading

import gymnasium as gym
import numpy as np
import pytest

from hardwire import InputError
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.process_pool import WorkerPool
from hardwire.rollout.random_policy import create_random_request
from hardwire.sources.loader import open_simulator


def run_before_and_after_pool_start(source, monkeypatch):
    """Run one request twice. Return both lists of returns, and whether the pool is in use."""
    monkeypatch.setattr("hardwire.rollout.executor._PROCESS_START_THRESHOLD_SECONDS", 0)
    with RolloutExecutor(open_simulator(source), 2) as executor:
        request = create_random_request(executor.simulator, np.arange(12))
        serial_returns = executor.run_episodes(request).returns.tolist()
        concurrent.futures.wait(executor._validation_futures, timeout=60)
        later_returns = executor.run_episodes(request).returns.tolist()
        return serial_returns, later_returns, executor._process_pool is not None


def test_process_pool_reproduces_serial_returns(monkeypatch):
    expected, actual, has_pool = run_before_and_after_pool_start("Pendulum-v1", monkeypatch)
    assert has_pool
    assert actual == expected


class LossyPickleWrapper(gym.Wrapper):
    """Loses its settings when pickled, as environments that use EzPickle do."""

    def __reduce__(self):
        return gym.make, ("Pendulum-v1",)


def make_unpicklable_env():
    env = gym.make("Pendulum-v1")
    env.lock = threading.Lock()
    return env


@pytest.mark.parametrize(
    "env", [LossyPickleWrapper(gym.make("Pendulum-v1", g=2.0)), make_unpicklable_env()]
)
def test_environment_that_does_not_survive_pickling_runs_serially(env, monkeypatch, caplog):
    expected, actual, has_pool = run_before_and_after_pool_start(env, monkeypatch)
    assert not has_pool
    assert actual == expected
    assert "runs on one core" in caplog.text


class FailingExecutor:
    """An executor whose tasks all fail with `error`."""

    def __init__(self, error):
        self.error = error

    def submit(self, *arguments):
        future = concurrent.futures.Future()
        future.set_exception(self.error)
        return future


@pytest.mark.parametrize(
    ("error", "expected_text"),
    [
        (ImportError("no driver"), "failed in a worker (ImportError: no driver)"),
        (concurrent.futures.BrokenExecutor(), "crashed its worker"),
        (TimeoutError(), "hung"),
    ],
)
def test_worker_failure_is_reported_with_its_cause_and_logged_once(error, expected_text, caplog):
    simulator = open_simulator("CartPole-v1")
    pool = WorkerPool.from_executor(simulator, 1, FailingExecutor(error))
    request = create_random_request(simulator, np.array([5]))
    for _ in range(2):
        with pytest.raises(InputError) as raised:
            pool.run_chunks([request], 1.0)
        assert f"{expected_text} in the episode with seed 5" in str(raised.value)
        assert raised.value.__cause__ is error
    assert caplog.text.count(expected_text) == 1


def test_failed_cluster_validation_chains_its_cause():
    error = TimeoutError()
    simulator = open_simulator("CartPole-v1")
    with (
        RolloutExecutor(simulator, 1, FailingExecutor(error)) as executor,
        pytest.raises(InputError, match=r"another process failed \(TimeoutError\)") as raised,
    ):
        executor.run_episodes(create_random_request(simulator, np.arange(1)))
    assert raised.value.__cause__ is error
