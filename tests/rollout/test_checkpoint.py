"""Replay of episode outcomes from a checkpoint."""

import struct
import zlib

import numpy as np
import pytest

from hardwire import InputError
from hardwire.rollout import checkpoint
from hardwire.rollout.random_policy import create_random_request
from hardwire.sources.loader import open_simulator
from tests.support.counters import CounterSimulator


def test_replay_stops_at_the_first_request_that_diverges_from_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_WRITE_INTERVAL_SECONDS", -1)
    simulator = open_simulator("Pendulum-v1")
    request = create_random_request(simulator, np.arange(24), max_steps=5, record_steps=5)

    def count_simulated_episodes(*batches):
        """Resume from the checkpoint, run `batches`, and count the episodes that are simulated."""
        log = checkpoint.CheckpointLog({}, lambda: tmp_path / "checkpoint", should_resume=True)
        batch_sizes = []

        def run_episodes(batch):
            batch_sizes.append(len(batch))
            return simulator.run_episodes(batch)

        for batch in batches:
            actual = log.replay_or_run(batch, simulator.allocate_result, run_episodes)
            expected = simulator.run_episodes(batch)
            assert actual.returns.tolist() == expected.returns.tolist()
            assert actual.traces.tolist() == expected.traces.tolist()
        return sum(batch_sizes)

    assert count_simulated_episodes(request[:12], request[12:14]) == 14
    # One episode is simulated as a check whenever the number of replayed episodes has doubled.
    assert count_simulated_episodes(request[:9], request[16:]) == 1 + 8
    assert count_simulated_episodes(request[:9], request[16:]) == 1 + 1


def test_replay_restores_the_flags_and_the_next_observations(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_WRITE_INTERVAL_SECONDS", -1)
    simulator = CounterSimulator()
    request = create_random_request(simulator, np.array([20, 1, 50]), record_steps=3)
    for _ in range(2):
        log = checkpoint.CheckpointLog({}, lambda: tmp_path / "checkpoint", should_resume=True)
        result = log.replay_or_run(request, simulator.allocate_result, simulator.run_episodes)
    assert log.is_replaying
    assert result.terminated.tolist() == [True, False, True]
    assert result.final_observations.tolist() == [[2], [1], [5]]
    assert result.get_transitions().next_observations.ravel().tolist() == [1, 2, 1, 1, 2, 3]


def test_checkpoint_of_an_earlier_format_restarts_training(tmp_path, caplog):
    path = tmp_path / "checkpoint"
    block = zlib.compress(b'{"seed": 0}')
    path.write_bytes(struct.pack("<QI", len(block), zlib.crc32(block)) + block)
    assert checkpoint.is_checkpoint_file(path)
    assert not checkpoint.CheckpointLog({"seed": 0}, lambda: path, should_resume=True).is_replaying
    assert "another version of hardwire, so training restarts" in caplog.text
    with pytest.raises(InputError, match="from a run with `seed` 0, not 1"):
        checkpoint.CheckpointLog({"seed": 1}, lambda: path, should_resume=True)
