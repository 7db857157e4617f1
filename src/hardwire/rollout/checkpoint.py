"""The checkpoint: an append-only log of episode outcomes.

A learner is a deterministic function of its seed and of those outcomes. Training therefore resumes
by restarting the learner and replaying the log, which needs no support from the learner.

The file is a sequence of compressed blocks. Each has a header with its length and CRC, so an
incompletely written block is ignored. The first block holds the format version and the settings as
JSON. Each later block holds the byte count of its outcome records, those records, and for each
recorded episode its trajectory, its final observation and its first unrecorded observation.

With a time budget, a learner also depends on the clock. Each outcome therefore has a checksum of
its request, and replay stops at the first request whose checksum differs.
"""

import io
import json
import logging
import math
import os
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hardwire._files import write_files
from hardwire._typing import Floats
from hardwire.config.options import OPTION_SPECS
from hardwire.errors import InputError
from hardwire.rollout.simulator import RolloutRequest, RolloutResult

type Checksums = NDArray[np.uint32]

_FORMAT_KEY = "checkpoint_format"
_FORMAT_VERSION = 2
"""The version of the layout of the blocks. A file without _FORMAT_KEY has version 1."""
_WRITE_INTERVAL_SECONDS = 1.0
"""The minimum interval between two writes to the file, in seconds."""
_BLOCK_HEADER = struct.Struct("<QI")
"""The length and the CRC-32 of a compressed block."""
_SIZE_FIELD_BYTES = 8
_OUTCOME_DTYPE = np.dtype(
    [
        ("checksum", "<u4"),
        ("step_count", "<u4"),
        ("return", "<f8"),
        ("max_step_reward", "<f8"),
        ("terminated", "?"),
    ]
)
_HASH_MULTIPLIER = 0x9E3779B1
_log = logging.getLogger("hardwire")


class CheckpointLog:
    """Records episode outcomes and, with `should_resume`, replays those of an earlier run.

    `settings` must contain everything that determines the run. `get_path` is called only when the
    file is needed.
    """

    def __init__(
        self, settings: dict[str, Any], get_path: Callable[[], Path], should_resume: bool
    ) -> None:
        self._get_path = get_path
        self._next_write_time = time.monotonic() + _WRITE_INTERVAL_SECONDS
        """Infinite after a write has failed."""
        header = settings | {_FORMAT_KEY: _FORMAT_VERSION}
        self._pending_blocks = [_encode_block(json.dumps(header).encode())]
        self._pending_outcomes: list[bytes] = []
        self._pending_traces: list[bytes] = []
        self._outcome_stream = io.BytesIO()
        self._trace_stream = io.BytesIO()
        self._replayed_count = 0
        self._block_offset = 0
        """The file offset of the block that is being replayed."""
        self._valid_size = 0
        """The length of the file prefix to keep. The next write truncates the file to it."""
        self.is_replaying = False
        """Whether outcomes are being read from the file of an earlier run."""
        if should_resume:
            self._start_replay(settings)

    def _start_replay(self, settings: dict[str, Any]) -> None:
        path = self._get_path()
        settings_block = self._read_next_block()
        if not settings_block:
            _log.warning("There is no checkpoint at %s, so training restarts.", path)
            return
        saved_settings = json.loads(settings_block)
        format_version = saved_settings.pop(_FORMAT_KEY, 1)
        _require_same_settings(saved_settings, settings, path)
        if format_version != _FORMAT_VERSION:
            # Its episodes are of other programs, so the search would diverge at the first one.
            _log.warning("%s is from another version of hardwire, so training restarts.", path)
            self._valid_size = 0
            return
        self._pending_blocks = []
        self.is_replaying = True

    def replay_or_run(
        self,
        request: RolloutRequest,
        allocate_result: Callable[[RolloutRequest], RolloutResult],
        run_episodes: Callable[[RolloutRequest], RolloutResult],
    ) -> RolloutResult:
        """Replay the leading episodes of `request` that the log has, then run and log the rest.

        Each time the number of replayed episodes doubles, one of them is also run, to detect a
        change in the simulator.
        """
        if request.is_sequential:
            return run_episodes(request)
        checksums = _compute_episode_checksums(request)
        results = []
        start = 0
        while self.is_replaying and start < len(request):
            replayed = self._read_outcomes(checksums[start:], allocate_result(request[start:]))
            if replayed is None:
                break
            replayed_count = self._replayed_count + len(replayed.returns)
            if self._replayed_count.bit_length() < replayed_count.bit_length():
                actual_return = run_episodes(request[start : start + 1]).returns[0]
                self._require_same_return(request.seeds[start], actual_return, replayed.returns[0])
            results.append(replayed)
            start += len(replayed.returns)
            self._replayed_count = replayed_count
        if start < len(request):
            result = run_episodes(request[start:] if start else request)
            results.append(result)
            self._record_outcomes(checksums[start:], result)
        return RolloutResult.concatenate(results)

    def _require_same_return(self, seed: int, actual_return: float, expected_return: float) -> None:
        if actual_return != expected_return:
            raise InputError(
                f"{self._get_path()}: the episode with seed {seed} returned {actual_return}, but "
                f"the checkpoint has {expected_return}. The simulator has changed or is not "
                "deterministic. Set `overwrite` to discard the checkpoint."
            )

    def _read_outcomes(self, checksums: Checksums, buffer: RolloutResult) -> RolloutResult | None:
        """Read the next outcomes that match a prefix of `checksums` into a prefix of `buffer`.

        Return that prefix, or None if the log is exhausted or its next outcome does not match.
        """
        while not (data := self._outcome_stream.read(_OUTCOME_DTYPE.itemsize * len(checksums))):
            block = self._read_next_block()
            if block is None:
                self.is_replaying = False
                return None
            trace_offset = _SIZE_FIELD_BYTES + int.from_bytes(block[:_SIZE_FIELD_BYTES], "little")
            self._outcome_stream = io.BytesIO(block[_SIZE_FIELD_BYTES:trace_offset])
            self._trace_stream = io.BytesIO(block[trace_offset:])
        outcomes = np.frombuffer(data, _OUTCOME_DTYPE)
        is_mismatch = outcomes["checksum"] != checksums[: len(outcomes)]
        match_count = int(np.append(is_mismatch, True).argmax())
        self._outcome_stream.seek(-outcomes[match_count:].nbytes, os.SEEK_CUR)
        if not match_count:
            self._truncate_at_divergence()
            return None
        outcomes = outcomes[:match_count]
        result = buffer[:match_count]
        result.returns[:] = outcomes["return"]
        result.step_counts[:] = outcomes["step_count"]
        result.max_step_rewards[:] = outcomes["max_step_reward"]
        result.terminated[:] = outcomes["terminated"]
        for array in _iterate_recorded_arrays(result):
            array.flat = np.frombuffer(self._trace_stream.read(array.nbytes), "<f8")
        return result

    def _truncate_at_divergence(self) -> None:
        """Discard the log from the current block on, and queue that block's replayed outcomes."""
        _log.warning(
            "The search diverges from the checkpoint after %d episodes.", self._replayed_count
        )
        self.is_replaying = False
        self._valid_size = self._block_offset
        self._pending_outcomes = [self._outcome_stream.getvalue()[: self._outcome_stream.tell()]]
        self._pending_traces = [self._trace_stream.getvalue()[: self._trace_stream.tell()]]

    def _record_outcomes(self, checksums: Checksums, result: RolloutResult) -> None:
        """Queue the outcomes in `result`, and write the queue as one block if a write is due."""
        if self._next_write_time == math.inf:
            return
        outcomes = np.empty(len(checksums), _OUTCOME_DTYPE)
        outcomes["checksum"] = checksums
        outcomes["step_count"] = result.step_counts
        outcomes["return"] = result.returns
        outcomes["max_step_reward"] = result.max_step_rewards
        outcomes["terminated"] = result.terminated
        self._pending_outcomes.append(outcomes.tobytes())
        self._pending_traces += (
            array.astype("<f8").tobytes() for array in _iterate_recorded_arrays(result)
        )
        if time.monotonic() > self._next_write_time:
            size_field = sum(map(len, self._pending_outcomes)).to_bytes(_SIZE_FIELD_BYTES, "little")
            payload = b"".join([size_field, *self._pending_outcomes, *self._pending_traces])
            self._pending_blocks.append(_encode_block(payload))
            self._pending_outcomes = []
            self._pending_traces = []
            self._next_write_time = time.monotonic() + _WRITE_INTERVAL_SECONDS
            self._write_pending_blocks()

    def _write_pending_blocks(self) -> None:
        try:
            if not self._valid_size:
                # The file is created by a rename, so a killed run cannot leave it unrecognizable.
                settings_block = self._pending_blocks.pop(0)
                write_files({self._get_path(): settings_block})
                self._valid_size = len(settings_block)
            with self._get_path().open("ab") as file:
                file.truncate(self._valid_size)
                self._valid_size += file.write(b"".join(self._pending_blocks))
                file.flush()
                os.fsync(file.fileno())
        except (OSError, InputError) as error:
            _log.warning("No more checkpoints can be written: %s", error)
            self._next_write_time = math.inf
        self._pending_blocks = []

    def _read_next_block(self) -> bytes | None:
        """Return the next block, decompressed, or None if there is no further valid block."""
        block = _read_block(self._get_path(), self._valid_size)
        if block is None:
            return None
        self._block_offset = self._valid_size
        self._valid_size += _BLOCK_HEADER.size + len(block)
        return zlib.decompress(block)


def is_checkpoint_file(path: Path) -> bool:
    """Return whether `path` starts with the settings block of a `CheckpointLog`."""
    try:
        block = _read_block(path, 0)
        return block is not None and isinstance(json.loads(zlib.decompress(block)), dict)
    except OSError, ValueError, zlib.error:
        return False


def _read_block(path: Path, offset: int) -> bytes | None:
    """Return the compressed block at `offset`, or None if it is truncated or fails its CRC.

    The file is closed after each block, because Windows cannot delete an open file.
    """
    if not path.is_file():
        return None
    with path.open("rb") as file:
        file.seek(offset)
        header = file.read(_BLOCK_HEADER.size)
        if len(header) < _BLOCK_HEADER.size:
            return None
        size, expected_crc = _BLOCK_HEADER.unpack(header)
        if not 0 < size <= path.stat().st_size:
            return None
        data = file.read(size)
    return data if zlib.crc32(data) == expected_crc else None


def _encode_block(payload: bytes) -> bytes:
    data = zlib.compress(payload, 1)
    return _BLOCK_HEADER.pack(len(data), zlib.crc32(data)) + data


def _iterate_recorded_arrays(result: RolloutResult) -> Iterator[Floats]:
    """Yield a view of each array that `result` records for an episode, in the file's order."""
    if result.traces.size:
        for index, trajectory in enumerate(result.get_trajectories()):
            yield trajectory
            yield result.final_observations[index]
            yield result.first_unrecorded_observations[index]


def _compute_episode_checksums(request: RolloutRequest) -> Checksums:
    """Return a checksum of each episode's program, seed, step limits and difficulty."""
    settings = np.array([request.max_steps or 0, request.record_steps, request.difficulty], "<f8")
    request_crc = zlib.crc32(request.bytecode.tobytes(), zlib.crc32(settings.tobytes()))
    checksums = request.seeds + request.program_indices * _HASH_MULTIPLIER + request_crc
    return checksums.astype(np.uint32)


def _require_same_settings(saved: dict[str, Any], current: dict[str, Any], path: Path) -> None:
    for key in sorted(saved.keys() | current.keys()):
        if saved.get(key) != current.get(key):
            name = f"`{key}`" if key in OPTION_SPECS else key
            raise InputError(
                f"{path} is from a run with {name} {saved.get(key, 'none')}, not "
                f"{current.get(key, 'none')}. Use the same value, or set `overwrite` to discard "
                "the checkpoint."
            )
