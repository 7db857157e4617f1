"""Serial, threaded or multiprocess execution of episodes. The mode never changes a result."""

import concurrent.futures
import dataclasses
import itertools
import logging
import math
import time
from types import TracebackType
from typing import Any, Self

lazy import loky

from hardwire.errors import InputError
from hardwire.rollout.disturbance import Disturbance
from hardwire.rollout.process_pool import TIMEOUT_FACTOR, WORKER_TIMEOUT_SECONDS, WorkerPool
from hardwire.rollout.python_loop import MAX_EPISODE_STEPS, describe_exception
from hardwire.rollout.simulator import RolloutRequest, RolloutResult, Simulator

_log = logging.getLogger("hardwire")

_PROCESS_START_THRESHOLD_SECONDS = 2.0
"""Processes start after this much simulation. A run this long is likely to amortize their start."""
_MIN_THREAD_BATCH_SECONDS = 2e-4
_MIN_PROCESS_BATCH_SECONDS = 3e-3
"""A shorter batch runs serially, because dispatching it would cost more than it saves."""
_TIME_SLICE_SECONDS = 0.1
"""The target duration of a batch. It is short because compiled code cannot be interrupted."""
_MIN_CHUNK_SECONDS = 0.02
_MAX_CHUNKS_PER_WORKER = 8
"""A process's part of a batch is split into at most this many chunks of `_MIN_CHUNK_SECONDS`."""
_SLOW_LOCAL_EPISODE_SECONDS = 0.2
_SLOW_CLUSTER_EPISODE_SECONDS = 1.0
"""An episode this long amortizes the dispatch latency by itself."""
_VALIDATION_TIMEOUT_SECONDS = 3 * WORKER_TIMEOUT_SECONDS


class RolloutExecutor:
    """Runs episodes serially at first, and in parallel once that is estimated to be faster.

    It uses threads if the simulator's capabilities allow them, and else processes if they allow
    those. An `executor`, which is a Dask client or a `concurrent.futures` executor, replaces both.
    `disturbance` applies to each request that has none of its own.
    """

    def __init__(
        self, simulator: Simulator, worker_count: int | None = None, executor: Any = None
    ) -> None:
        self.simulator = simulator
        self.disturbance: Disturbance | None = None
        self._worker_count = worker_count
        self._external_executor = executor
        self._thread_pool: concurrent.futures.ThreadPoolExecutor | None = None
        self._process_pool: WorkerPool | None = None
        self._validation_futures: list[concurrent.futures.Future[Any]] = []
        """Episodes that must give `_expected_return` before the process pool is used."""
        self._expected_return = 0.0
        self._min_seconds_per_step = 1.0
        self.remaining_episodes = math.inf
        """An estimate of the number of episodes still to run, or infinity if it is unknown."""
        self.busy_seconds = 0.0
        """The total duration of the requests so far that could have run in parallel."""
        self.seconds_per_episode = 0.0
        """The duration of a recent episode on one core."""

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.shutdown()
        self.simulator.close()

    def shutdown(self) -> None:
        """Stop the workers. Later requests run serially."""
        self._stop_pools()
        self._external_executor = None
        self._worker_count = 1

    def verify_episodes(self, request: RolloutRequest) -> bool:
        """Call `Simulator.verify_episodes`. If it fails, reset the pools and the timings."""
        disturbance = request.disturbance or self.disturbance
        if self.simulator.verify_episodes(dataclasses.replace(request, disturbance=disturbance)):
            return True
        self._stop_pools()
        self.busy_seconds = 0.0
        self.seconds_per_episode = 0.0
        self._min_seconds_per_step = 1.0
        return False

    def _stop_pools(self) -> None:
        if self._thread_pool:
            self._thread_pool.shutdown(cancel_futures=True)
        if self._process_pool:
            self._process_pool.close()
        self._thread_pool = None
        self._process_pool = None
        self._validation_futures = []

    def estimate_batch_size(self, seconds: float = _TIME_SLICE_SECONDS) -> int:
        """Estimate how many episodes run in `seconds`. The result is at least one per worker."""
        if not self.seconds_per_episode:
            return 1
        is_parallel = (self._thread_pool or self._process_pool) and not self._validation_futures
        worker_count = (self._worker_count or 1) if is_parallel else 1
        episodes_per_worker = max(1, int(seconds / self.seconds_per_episode))
        slow_episode_seconds = (
            _SLOW_CLUSTER_EPISODE_SECONDS
            if self._external_executor
            else _SLOW_LOCAL_EPISODE_SECONDS
        )
        if self._process_pool and self.seconds_per_episode < slow_episode_seconds:
            # Processes have a high latency, and each batch waits for the slowest of them.
            episodes_per_worker = max(episodes_per_worker, _MAX_CHUNKS_PER_WORKER)
        return worker_count * episodes_per_worker

    def run_episodes(self, request: RolloutRequest) -> RolloutResult:
        if self._external_executor and not self.simulator.capabilities.allows_processes:
            self._fall_back_to_serial("its episodes must run in this process")
        if self.disturbance and not request.disturbance:
            request = dataclasses.replace(request, disturbance=self.disturbance)
        start_time = time.perf_counter()
        worker_count = self._select_worker_count(request)
        if worker_count:
            result = self._run_in_parallel(request, worker_count)
        else:
            result = self.simulator.run_episodes(request)
        elapsed_seconds = time.perf_counter() - start_time

        if not request.is_sequential:
            self.busy_seconds += elapsed_seconds
        if request.max_steps != 1:
            core_count = min(worker_count or 1, len(request))
            self.seconds_per_episode = elapsed_seconds * core_count / len(request)
            seconds_per_step = self.seconds_per_episode / max(result.step_counts.mean(), 1)
            self._min_seconds_per_step = min(self._min_seconds_per_step, seconds_per_step)
        if not (self._process_pool or request.is_sequential) and self._should_start_pool():
            self._start_pool(request[:1], float(result.returns[0]))
        return result

    def _should_start_pool(self) -> bool:
        if self._external_executor:
            return True
        capabilities = self.simulator.capabilities
        if capabilities.allows_threads or not capabilities.allows_processes:
            return False
        if self._worker_count == 1 or not self.seconds_per_episode:
            return False
        remaining_seconds = self.remaining_episodes * self.seconds_per_episode
        return min(self.busy_seconds, remaining_seconds) > _PROCESS_START_THRESHOLD_SECONDS

    def _select_worker_count(self, request: RolloutRequest) -> int:
        """Return the number of workers for `request`, or 0 if it is to run serially.

        This also starts the thread pool on first use, and completes a pending validation.
        """
        uses_threads = self.simulator.capabilities.allows_threads and not self._external_executor
        if self._validation_futures and all(future.done() for future in self._validation_futures):
            self._validate_workers()
        min_seconds = _MIN_THREAD_BATCH_SECONDS if uses_threads else _MIN_PROCESS_BATCH_SECONDS
        if request.is_sequential or self.seconds_per_episode * len(request) < min_seconds:
            return 0
        if not uses_threads:
            if self._process_pool and not self._validation_futures:
                return self._process_pool.worker_count
            return 0
        self._worker_count = self._worker_count or count_cores()
        if self._worker_count <= 1:
            return 0
        if not self._thread_pool:
            self._thread_pool = concurrent.futures.ThreadPoolExecutor(self._worker_count - 1)
        return self._worker_count

    def _run_in_parallel(self, request: RolloutRequest, worker_count: int) -> RolloutResult:
        chunks_per_worker = 1
        if self._process_pool:
            # Smaller chunks balance the load, since a Python simulator's episodes vary more.
            seconds_per_worker = self.seconds_per_episode * len(request) / worker_count
            max_chunks = int(seconds_per_worker / _MIN_CHUNK_SECONDS)
            chunks_per_worker = max(min(max_chunks, _MAX_CHUNKS_PER_WORKER), 1)
        chunk_count = min(len(request), worker_count * chunks_per_worker)
        boundaries = [len(request) * i // chunk_count for i in range(chunk_count + 1)]
        chunks = [request[start:end] for start, end in itertools.pairwise(boundaries)]
        if self._process_pool:
            max_steps = request.max_steps or self.simulator.horizon or MAX_EPISODE_STEPS
            return self._process_pool.run_chunks(chunks, self._min_seconds_per_step * max_steps)
        assert self._thread_pool
        run_chunk = self.simulator.run_episodes
        futures = [self._thread_pool.submit(run_chunk, chunk) for chunk in chunks[1:]]
        first_result = run_chunk(chunks[0])
        return RolloutResult.concatenate([first_result, *(future.result() for future in futures)])

    def _start_pool(self, validation_request: RolloutRequest, expected_return: float) -> None:
        """Start the process pool, and submit `validation_request` once for each worker."""
        worker_count = self._worker_count or count_cores()
        if worker_count == 1 and not self._external_executor:
            self._worker_count = 1
            return
        try:
            if self._external_executor:
                pool = WorkerPool.from_executor(
                    self.simulator, worker_count, self._external_executor
                )
            else:
                pool = WorkerPool.create_local(self.simulator, worker_count)
        except InputError:
            raise
        except Exception as error:  # Pickling runs the user's code, which can raise any type.
            self._fall_back_to_serial("it cannot be copied to another process", error)
            return
        self._process_pool = pool
        self._worker_count = pool.worker_count
        self._expected_return = expected_return
        self._validation_futures = [
            pool.submit_request(validation_request) for _ in range(pool.worker_count)
        ]
        if self._external_executor:
            self._validate_workers()

    def _validate_workers(self) -> None:
        """Wait for the validation episodes, and fall back unless they reproduce the local return.

        Some environments lose their settings when they are pickled. The episodes of a
        nondeterministic simulator only have to finish.
        """
        futures = self._validation_futures
        self._validation_futures = []
        episode_seconds = self.seconds_per_episode * len(futures)
        timeout = _VALIDATION_TIMEOUT_SECONDS + TIMEOUT_FACTOR * episode_seconds
        try:
            returns = {future.result(timeout).returns[0] for future in futures}
        except Exception as error:  # The executor and unpickling can raise any type.
            self._fall_back_to_serial("a copy in another process failed", error)
        else:
            if self.simulator.capabilities.is_deterministic and returns != {self._expected_return}:
                self._fall_back_to_serial(
                    "a copy in another process gave a different return for the same seed"
                )

    def _fall_back_to_serial(self, reason: str, cause: Exception | None = None) -> None:
        """Log `reason` and stop the workers. With an external executor, raise InputError."""
        if cause is not None:
            reason = f"{reason} ({describe_exception(cause)})"
        if self._external_executor:
            raise InputError(
                f"{self.simulator.name} cannot run on the cluster: {reason}."
            ) from cause
        _log.warning("%s runs on one core: %s.", self.simulator.name, reason)
        self.shutdown()


def count_cores() -> int:
    return int(loky.cpu_count())
