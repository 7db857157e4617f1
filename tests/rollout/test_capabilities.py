"""The effect of each capability that a simulator declares."""

import concurrent.futures
import threading

import numpy as np
import pytest

from hardwire import InputError
from hardwire.evaluation.determinism import probe_determinism, repeat_episode
from hardwire.identification.task_statistics import collect_random_rollouts
from hardwire.machine import Assign, Link, State
from hardwire.rollout import checkpoint, executor
from hardwire.rollout.capabilities import Determinism, StepCost
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.process_pool import WorkerPool
from hardwire.rollout.random_policy import create_random_request
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from tests.support.counters import CounterSimulator


class InlineExecutor:
    """Runs each task at once, on a pickled copy of the simulator."""

    def __init__(self):
        self.task_count = 0

    def submit(self, function, *arguments):
        self.task_count += 1
        future = concurrent.futures.Future()
        future.set_result(function(*arguments))
        return future


@pytest.fixture
def local_pool(monkeypatch):
    """Replace the worker processes, and make every batch long enough to run in parallel."""
    pool = InlineExecutor()
    monkeypatch.setattr(
        WorkerPool,
        "create_local",
        lambda simulator, worker_count: WorkerPool.from_executor(simulator, worker_count, pool),
    )
    monkeypatch.setattr(executor, "_PROCESS_START_THRESHOLD_SECONDS", 0)
    monkeypatch.setattr(executor, "_MIN_THREAD_BATCH_SECONDS", 0)
    monkeypatch.setattr(executor, "_MIN_PROCESS_BATCH_SECONDS", 0)
    return pool


def run_twice(simulator, external_executor=None):
    request = create_random_request(simulator, np.array([20, 2, 0, 50]), record_steps=1)
    with RolloutExecutor(simulator, 2, external_executor) as rollout_executor:
        rollout_executor.run_episodes(request)
        return rollout_executor.run_episodes(request)


@pytest.mark.parametrize(
    ("capabilities", "expects_threads", "expects_processes"),
    [
        ({}, False, True),
        ({"is_replicable": False}, False, False),
        ({"is_real_time": True}, False, False),
        ({"is_thread_parallel": True}, True, False),
        ({"is_thread_parallel": True, "is_replicable": False}, True, False),
        ({"is_thread_parallel": True, "is_real_time": True}, False, False),
    ],
)
def test_capabilities_select_the_execution_mode(
    capabilities, expects_threads, expects_processes, local_pool
):
    simulator = CounterSimulator(**capabilities)
    result = run_twice(simulator)
    assert (set(simulator.thread_ids) != {threading.get_ident()}) == expects_threads
    assert (local_pool.task_count > 0) == expects_processes
    assert result.terminated.tolist() == [True, False, False, True]
    assert result.final_observations.tolist() == [[2], [2], [5], [5]]


@pytest.mark.parametrize("capabilities", [{"is_replicable": False}, {"is_real_time": True}])
def test_cluster_is_rejected_before_the_first_episode(capabilities):
    simulator = CounterSimulator(**capabilities)
    with pytest.raises(InputError, match="cannot run on the cluster: its episodes must run in"):
        run_twice(simulator, InlineExecutor())
    assert not simulator.thread_ids


@pytest.mark.parametrize(
    ("determinism", "expects_fallback"), [(Determinism.EXPECTED, True), (Determinism.NONE, False)]
)
def test_only_a_deterministic_copy_must_reproduce_the_return(
    determinism, expects_fallback, local_pool, caplog
):
    simulator = CounterSimulator(determinism=determinism)
    simulator.env.step = lambda action: (np.zeros(1), 7.0, True, False, {})  # A copy lacks this.
    run_twice(simulator)
    assert ("gave a different return" in caplog.text) == expects_fallback


@pytest.mark.parametrize(
    ("determinism", "expected_batch_count"),
    [(Determinism.EXPECTED, 3), (Determinism.GUARANTEED, 0), (Determinism.NONE, 0)],
)
def test_only_expected_determinism_is_probed(determinism, expected_batch_count):
    simulator = CounterSimulator(determinism=determinism)
    state = State("s", [Link(do=[Assign(simulator.outputs[0].name, 0)], to="s")])
    machine = simulator.build_machine(simulator.fit_inputs(np.array([[0.0], [5.0]])), [state])
    assert probe_determinism(simulator) is None
    assert repeat_episode(simulator.run_episodes, simulator, machine, np.arange(1)) is None
    assert len(simulator.thread_ids) == expected_batch_count


def test_nondeterministic_simulator_neither_writes_nor_replays_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_WRITE_INTERVAL_SECONDS", -1)
    path = tmp_path / "checkpoint"

    def run_with_checkpoint(determinism):
        simulator = CounterSimulator(determinism=determinism)
        log = checkpoint.CheckpointLog({}, lambda: path, should_resume=True)
        runner = RolloutRunner(RolloutExecutor(simulator, 1), checkpoint=log)
        runner.run_episodes(create_random_request(simulator, np.arange(2)))

    run_with_checkpoint(Determinism.NONE)
    assert not path.exists()
    run_with_checkpoint(Determinism.EXPECTED)
    with pytest.raises(InputError, match=r"`resume` needs .* counter is not deterministic"):
        run_with_checkpoint(Determinism.NONE)


@pytest.mark.parametrize(("step_cost", "expected_count"), [(StepCost.LOW, 16), (StepCost.HIGH, 2)])
def test_step_cost_sets_the_sample_size(step_cost, expected_count):
    runner = RolloutRunner(RolloutExecutor(CounterSimulator(step_cost=step_cost), 1))
    trajectories, _ = collect_random_rollouts(runner, SeedStream(0, SeedPurpose.SEARCH), 1)
    assert len(trajectories) == expected_count
