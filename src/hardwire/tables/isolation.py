"""Execution of a native file reader in a subprocess with a memory limit.

The readers of binary formats allocate the size that a file declares, and abort the process if the
allocation fails. A few corrupt bytes, or one cell far outside a sheet's table, can cause this.
"""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Generator, Iterable
from typing import Any
lazy import resource

from hardwire.errors import InputError

BASE_MEMORY_BYTES = 2**29
_MEMORY_PER_CONTENT_BYTE = 200
_PIPE_BYTES = 2**20
_THREAD_COUNT = 2
"""Thread stacks count toward the memory limit, so this must not depend on the CPU count."""


class ReaderError(Exception):
    """The reader failed because the file is corrupt or exceeds the memory limit for its size."""


def iterate_in_subprocess[T](
    reader: Callable[..., Iterable[T]], arguments: tuple[Any, ...], content_bytes: int
) -> Generator[T]:
    """Yield the items of `reader(*arguments)` from a subprocess, which is killed on `close`.

    `reader` must be a module-level function that yields picklable items. An InputError that it
    raises is re-raised here, and any other failure raises ReaderError. The memory limit increases
    linearly with `content_bytes`, the size of the file's contents.
    """
    environment = os.environ | {
        "POLARS_MAX_THREADS": str(_THREAD_COUNT),
        "OPENBLAS_NUM_THREADS": str(_THREAD_COUNT),
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "RUST_BACKTRACE": "0",
    }
    limit_bytes = BASE_MEMORY_BYTES + _MEMORY_PER_CONTENT_BYTE * content_bytes
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(limit_bytes)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        pipesize=_PIPE_BYTES,
        env=environment,
    ) as child:
        assert child.stdin
        assert child.stdout
        try:
            with child.stdin:
                pickle.dump((reader, arguments), child.stdin)
            while not isinstance(item := pickle.load(child.stdout), Exception):
                yield item
        except EOFError, BrokenPipeError, pickle.UnpicklingError:
            raise ReaderError from None
        finally:
            child.kill()
    if not isinstance(item, StopIteration):
        raise item


def increase_memory_limit(byte_count: int) -> None:
    """Add `byte_count` to the subprocess's limit. A reader calls this once it knows the size."""
    if sys.platform != "win32":
        _set_memory_limit(resource.getrlimit(resource.RLIMIT_DATA)[0] + byte_count)


def _set_memory_limit(limit_bytes: int) -> None:
    hard_limit = resource.getrlimit(resource.RLIMIT_DATA)[1]
    with contextlib.suppress(ValueError):  # Raised if the hard limit is lower.
        resource.setrlimit(resource.RLIMIT_DATA, (limit_bytes, hard_limit))


def _serve_request(limit_bytes: int) -> None:
    """Run the reader pickled on stdin, and send its items, then StopIteration or InputError."""
    if sys.platform != "win32":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        _set_memory_limit(limit_bytes)
    reader, arguments = pickle.load(sys.stdin.buffer)
    outcome: Exception = StopIteration()
    try:
        for item in reader(*arguments):
            _send_item(item)
    except InputError as error:
        outcome = error
    _send_item(outcome)


def _send_item(item: object) -> None:
    pickle.dump(item, sys.stdout.buffer)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve_request(int(sys.argv[1]))
