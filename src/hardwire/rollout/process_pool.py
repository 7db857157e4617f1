"""Execution of episodes in worker processes, on this computer or on a cluster.

If a worker crashes, hangs or raises an unexpected exception, its episodes are retried once, one at
a time. A second failure raises InputError with the episode's seed and the cause.
"""

import concurrent.futures
import contextlib
import hashlib
import logging
import math
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

lazy import cloudpickle
lazy import loky

from hardwire.errors import InputError, require_extra
from hardwire.rollout.python_loop import describe_exception
from hardwire.rollout.simulator import RolloutRequest, RolloutResult, Simulator

_log = logging.getLogger("hardwire")

WORKER_TIMEOUT_SECONDS = 20.0
"""The base timeout of a worker task."""
TIMEOUT_FACTOR = 10
"""This multiple of a task's estimated maximum duration is added to the base timeout."""
_CONNECT_TIMEOUT_SECONDS = 4.0
_LARGE_SIMULATOR_BYTES = 100_000
"""A pickled simulator of this size or more is sent only to a worker that has not cached it."""


class WorkerPool:
    """Runs copies of `simulator` on an executor, which is restarted after a failure.

    `start_executor` returns an object with a `submit` method, and `stop_executor` shuts it down.
    """

    def __init__(
        self,
        simulator: Simulator,
        worker_count: int,
        start_executor: Callable[[], Any],
        stop_executor: Callable[[], Any],
    ) -> None:
        self.worker_count = worker_count
        self._simulator_name = simulator.name
        self._pickled_simulator = cloudpickle.dumps(simulator)
        self._cache_key = hashlib.sha256(self._pickled_simulator).digest()
        self._start_executor = start_executor
        self._stop_executor = stop_executor
        self._executor = start_executor()
        self._has_logged_retry = False

    @classmethod
    def create_local(cls, simulator: Simulator, worker_count: int) -> WorkerPool:
        """Create a pool of `worker_count` processes on this computer."""
        resources = contextlib.ExitStack()

        def start_executor() -> Any:
            # Workers are killed at shutdown, so the parent deletes their temporary files.
            temporary_directory = resources.enter_context(
                tempfile.TemporaryDirectory(prefix="hardwire-", ignore_cleanup_errors=True)
            )
            parent_pipe, _ = map(resources.enter_context, multiprocessing.Pipe(duplex=False))
            executor = loky.ProcessPoolExecutor(
                worker_count,
                initializer=_initialize_worker,
                initargs=(temporary_directory, parent_pipe),
            )
            resources.callback(executor.shutdown, kill_workers=True)
            return executor

        return cls(simulator, worker_count, start_executor, resources.close)

    @classmethod
    def from_executor(cls, simulator: Simulator, worker_count: int, executor: Any) -> WorkerPool:
        """Wrap a Dask client, or any object with `submit`. The pool never shuts `executor` down."""
        if hasattr(executor, "get_executor"):
            worker_count = len(executor.nthreads()) or worker_count
            executor = executor.get_executor(pure=False)
        if not hasattr(executor, "submit"):
            raise InputError(
                "`executor` must be a Dask client or a concurrent.futures executor, not "
                f"{type(executor).__name__}."
            )
        return cls(simulator, worker_count, lambda: executor, lambda: None)

    def close(self) -> None:
        self._stop_executor()

    def submit_request(
        self, request: RolloutRequest, should_send_simulator: bool = True
    ) -> concurrent.futures.Future[Any]:
        """Submit `request`. Its result is None if the simulator is neither sent nor cached."""
        pickled_simulator = self._pickled_simulator if should_send_simulator else None
        future: concurrent.futures.Future[Any] = self._executor.submit(
            _run_in_worker, self._cache_key, pickled_simulator, request
        )
        return future

    def run_chunks(
        self, chunks: Sequence[RolloutRequest], max_episode_seconds: float
    ) -> RolloutResult:
        """Run `chunks` in parallel, retry those that fail, and concatenate the results.

        `max_episode_seconds` is the estimated maximum duration of one episode.
        """
        outcomes = self._try_chunks(chunks, max_episode_seconds)
        errors = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        if errors:
            self._log_first_retry(errors[0])
            self.close()
            self._executor = self._start_executor()
        results = [
            outcome
            if isinstance(outcome, RolloutResult)
            else self._retry_chunk(chunk, max_episode_seconds)
            for chunk, outcome in zip(chunks, outcomes, strict=True)
        ]
        return RolloutResult.concatenate(results)

    def _log_first_retry(self, error: Exception) -> None:
        if not self._has_logged_retry:
            self._has_logged_retry = True
            _log.warning(
                "%s %s. The affected episodes are retried, and later retries are not logged.",
                self._simulator_name,
                _describe_failure(error),
            )

    def _retry_chunk(self, chunk: RolloutRequest, max_episode_seconds: float) -> RolloutResult:
        """Run the episodes of `chunk` one at a time, so that a failure identifies its seed."""
        results = []
        for i, seed in enumerate(chunk.seeds):
            (outcome,) = self._try_chunks([chunk[i : i + 1]], max_episode_seconds)
            if isinstance(outcome, Exception):
                raise InputError(
                    f"{self._simulator_name} {_describe_failure(outcome)} in the episode with "
                    f"seed {seed}, on the second attempt."
                ) from outcome
            results.append(outcome)
        return RolloutResult.concatenate(results)

    def _try_chunks(
        self, chunks: Sequence[RolloutRequest], max_episode_seconds: float
    ) -> list[RolloutResult | Exception]:
        """Run each of `chunks` once, and return its result or the exception with which it failed.

        An InputError propagates, because it reports a deterministic error in the simulator.
        """
        episodes_per_worker = max(map(len, chunks)) * math.ceil(len(chunks) / self.worker_count)
        max_seconds = max_episode_seconds * episodes_per_worker
        timeout = WORKER_TIMEOUT_SECONDS + TIMEOUT_FACTOR * max_seconds
        deadline = time.monotonic() + timeout
        should_send_simulator = len(self._pickled_simulator) < _LARGE_SIMULATOR_BYTES
        futures = []
        outcomes: list[RolloutResult | Exception] = []
        try:
            for chunk in chunks:
                futures.append(self.submit_request(chunk, should_send_simulator))
            for chunk, future in zip(chunks, futures, strict=True):
                try:
                    result = future.result(max(deadline - time.monotonic(), 0))
                    outcomes.append(result or self.submit_request(chunk).result(timeout))
                except InputError:
                    raise
                except Exception as error:  # The executor and unpickling can raise any type.
                    outcomes.append(error)
        except concurrent.futures.BrokenExecutor as error:
            outcomes = [error] * len(chunks)
        finally:
            if not isinstance(self._executor, loky.ProcessPoolExecutor):
                for future in futures:
                    future.cancel()
        return outcomes


def _describe_failure(error: Exception) -> str:
    """Return a verb phrase for the failure of a task that ended with `error`."""
    if isinstance(error, TimeoutError):
        return "hung"
    # Dask is optional, and it cannot have raised the error unless it is already imported.
    distributed = sys.modules.get("distributed")
    is_dask_crash = distributed is not None and isinstance(error, distributed.KilledWorker)
    if is_dask_crash or isinstance(error, concurrent.futures.BrokenExecutor):
        return "crashed its worker"
    return f"failed in a worker ({describe_exception(error)})"


def connect_cluster(address: str) -> Any:
    """Return a Dask client for the scheduler at `address`, which must have at least one worker."""
    with require_extra("cluster"):
        import distributed
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"`cluster={address!r}`: no Dask scheduler answers at that address ({error})."
        ) from None
    try:
        client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT_SECONDS)
    except TimeoutError:
        client.close()
        raise InputError(
            f"`cluster={address!r}`: the scheduler has no workers. Run: dask worker {address}"
        ) from None
    return client


def _initialize_worker(temporary_directory: str, parent_pipe: Any) -> None:
    """Set up a local worker. `parent_pipe` closes when the parent exits, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent process handles SIGINT.
    os.dup2(2, 1)  # Standard output is reserved for the parent's result.
    tempfile.tempdir = temporary_directory

    def wait_for_parent_exit() -> None:
        with contextlib.suppress(EOFError, OSError):
            parent_pipe.recv_bytes()
        shutil.rmtree(temporary_directory, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=wait_for_parent_exit, daemon=True).start()


_simulator_cache: dict[bytes, Simulator] = {}
"""The most recently used simulator of this worker process, by the hash of its pickle."""
_simulator_lock = threading.Lock()
"""Simulators share the global random generators, so a process runs one request at a time."""


def _run_in_worker(
    cache_key: bytes, pickled_simulator: bytes | None, request: RolloutRequest
) -> RolloutResult | None:
    """Run `request`, or return None if the simulator is neither cached nor supplied."""
    with _simulator_lock:
        if cache_key not in _simulator_cache:
            if pickled_simulator is None:
                return None
            while _simulator_cache:
                _, previous_simulator = _simulator_cache.popitem()
                previous_simulator.close()
            _simulator_cache[cache_key] = cloudpickle.loads(pickled_simulator)
        return _simulator_cache[cache_key].run_episodes(request)
