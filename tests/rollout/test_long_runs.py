"""Fault tolerance: resuming from a checkpoint, a full disk, lost workers, and a Dask cluster."""

import errno
import math
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import distributed
import gymnasium as gym
import numpy as np
import pytest

import hardwire
from examples.oven import oven
from hardwire import InputError
from hardwire.rollout import process_pool
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.random_policy import create_random_request
from hardwire.sources.loader import open_simulator
from tests.support.cli import run_command

pytestmark = pytest.mark.usefixtures("short_scores")

SLOW_ENV_SOURCE = """
import os, time, gymnasium as gym
class SlowReset(gym.Wrapper):
    def reset(self, **options):
        time.sleep(float(os.environ.get("RESET_SECONDS", 0)))
        return super().reset(**options)
env = lambda: SlowReset(gym.make("Pendulum-v1", g=GRAVITY))
"""


def test_killed_run_resumes_to_the_same_machine(tmp_path):
    source_file = tmp_path / "slow.py"
    source_file.write_text(SLOW_ENV_SOURCE.replace("GRAVITY", "10"))
    source = f"{source_file}:env"
    output_directory = tmp_path / "resumed"
    learn_arguments = "learn", source, "--steps", "20000", "--workers", "1"
    arguments = *learn_arguments, "--out", output_directory
    process = subprocess.Popen(
        [sys.executable, "-m", "hardwire", *arguments], env=os.environ | {"RESET_SECONDS": "0.02"}
    )
    checkpoint = output_directory / "checkpoint"
    while process.poll() is None and not (checkpoint.exists() and checkpoint.stat().st_size):
        time.sleep(0.01)
    time.sleep(0.5)
    process.send_signal(signal.SIGSTOP)
    try:
        assert "in use by another run" in run_command(*arguments, "--resume").err
    finally:
        process.kill()
    assert process.wait() == -signal.SIGKILL
    truncated_block = b"\x09\0\0\0\0\0\0\0torn"
    checkpoint.write_bytes(checkpoint.read_bytes() + truncated_block)

    assert "Pass --resume" in run_command(*arguments).err
    assert "--seed 0, not 1" in run_command(*arguments, "--resume", "--seed", 1).err
    source_file.write_text(SLOW_ENV_SOURCE.replace("GRAVITY", "9"))
    assert "The simulator has changed" in run_command(*arguments, "--resume").err
    source_file.write_text(SLOW_ENV_SOURCE.replace("GRAVITY", "10"))

    def raise_interrupt(progress):
        if not math.isnan(progress.score):
            raise KeyboardInterrupt

    options = {"steps": 20000, "out": output_directory, "resume": True, "callback": raise_interrupt}
    assert hardwire.learn(source, **options).interrupted
    first_result = (output_directory / "machine.json").read_bytes()
    assert hardwire.learn(source, **options, overwrite=True).interrupted
    assert (output_directory / "machine.json").read_bytes() == first_result
    assert (output_directory / "run-1" / "machine.json").exists()
    assert checkpoint.exists()

    assert run_command(*arguments, "--resume", "--overwrite").status == 0
    assert run_command(*learn_arguments, "--out", tmp_path / "uninterrupted").status == 0
    assert hardwire.load(output_directory) == hardwire.load(tmp_path / "uninterrupted")
    assert not checkpoint.exists()
    assert not list(output_directory.glob(".*"))


def test_full_disk_leaves_the_previous_result_unchanged(tmp_path, monkeypatch):
    hardwire.learn(oven, steps=5000, out=tmp_path)
    expected_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    write_bytes = Path.write_bytes

    def fail_on_report(path, *arguments, **options):
        if "report" in path.name:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write_bytes(path, *arguments, **options)

    monkeypatch.setattr(Path, "write_bytes", fail_on_report)
    with pytest.raises(InputError, match="No space left"):
        hardwire.learn(oven, steps=50_000, out=tmp_path, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == expected_files


def test_lost_worker_is_retried_once_and_a_second_failure_reports_the_seed(tmp_path, monkeypatch):
    class FaultyReset(gym.Wrapper):
        """Crashes once for seed 7, always crashes for seed 13, and hangs for seed 21."""

        def reset(self, *, seed=None, options=None):
            if seed == 7 and not (tmp_path / "crashed").exists():
                (tmp_path / "crashed").touch()
                os._exit(1)
            if seed == 13:
                os._exit(1)
            if seed == 21:
                time.sleep(600)
            return super().reset(seed=seed)

    monkeypatch.setattr("hardwire.rollout.executor._PROCESS_START_THRESHOLD_SECONDS", 0)
    monkeypatch.setattr("hardwire.rollout.executor._MIN_PROCESS_BATCH_SECONDS", 0)
    monkeypatch.setattr(process_pool, "WORKER_TIMEOUT_SECONDS", 4)
    simulator = open_simulator(lambda: FaultyReset(gym.make("CartPole-v1")))
    with RolloutExecutor(simulator, 2) as executor:
        executor.run_episodes(create_random_request(simulator, np.arange(2)))
        executor._validate_workers()
        request = create_random_request(simulator, np.arange(5, 9))
        actual_returns = executor.run_episodes(request).returns.tolist()
        assert actual_returns == simulator.run_episodes(request).returns.tolist()
        with pytest.raises(InputError, match="hung in the episode with seed 21"):
            executor.run_episodes(create_random_request(simulator, np.arange(21, 23)))
        with pytest.raises(InputError, match="crashed its worker in the episode with seed 13"):
            executor.run_episodes(create_random_request(simulator, np.arange(12, 14)))


POOL_SCRIPT = """
import os, sys, tempfile, gymnasium as gym, numpy as np
from hardwire.rollout.process_pool import WorkerPool
from hardwire.rollout.random_policy import create_random_request
from hardwire.sources.loader import open_simulator
parent_pid = os.getpid()
def make_env():
    if os.getpid() != parent_pid:
        print("from a worker", tempfile.mkdtemp(), flush=True)
    return gym.make("CartPole-v1")
simulator = open_simulator(make_env)
pool = WorkerPool.create_local(simulator, 1)
pool.submit_request(create_random_request(simulator, np.arange(1))).result()
if sys.argv[1] == "closed":
    pool.close()
else:
    os._exit(0)
"""


@pytest.mark.parametrize("exit_mode", ["closed", "killed"])
def test_workers_leave_no_process_temporary_file_or_standard_output(tmp_path, exit_mode):
    # Workers inherit the output pipes, so this call returns only after all of them have exited.
    completed = subprocess.run(
        [sys.executable, "-c", POOL_SCRIPT, exit_mode],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert f"from a worker {tmp_path}" in completed.stderr
    assert not completed.stdout
    assert not list(tmp_path.iterdir())


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_cluster_result_equals_serial_result_after_a_worker_is_killed():
    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    loopback_flags = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    scheduler_command = "scheduler", "--port", str(port), *loopback_flags
    worker_command = "worker", address, "--no-nanny", "--nthreads", "1", *loopback_flags
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *command], stderr=subprocess.DEVNULL)
        for command in (scheduler_command, worker_command, worker_command)
    ]

    def kill_worker(progress):
        if progress.steps > 5000:
            processes[-1].kill()

    try:
        with distributed.Client(address, timeout=60) as client:
            client.wait_for_workers(2)
            result = hardwire.learn("Pendulum-v1", steps=12_000, cluster=address, watch=kill_worker)
            assert processes[-1].wait(5) == -signal.SIGKILL
            _, cache_size = client.run(lambda: len(process_pool._simulator_cache)).popitem()
            assert cache_size == 1
            score = hardwire.evaluate(result.machine, "Pendulum-v1", episodes=20, executor=client)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert result.machine == hardwire.learn("Pendulum-v1", steps=12_000, workers=1).machine
    assert score == hardwire.evaluate(result.machine, "Pendulum-v1", episodes=20, workers=1)


def test_unreachable_scheduler_raises_input_error(monkeypatch):
    monkeypatch.setattr(process_pool, "_CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))  # It does not listen, so connections are refused.
        _, port = reserved_socket.getsockname()
        with pytest.raises(InputError, match="no Dask scheduler answers"):
            hardwire.learn("CartPole-v1", cluster=f"tcp://127.0.0.1:{port}")
