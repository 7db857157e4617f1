"""Exclusive locks between processes and threads, released by the system if the holder is killed."""

import contextlib
import errno
import sys
from collections.abc import Iterator
from pathlib import Path

lazy import filelock

from hardwire.errors import InputError

_LOCKING_UNSUPPORTED = (errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)


@contextlib.contextmanager
def lock_file(path: Path, blocking: bool = True) -> Iterator[None]:
    """Hold the lock of `path`, which need not exist, through a hidden lock file beside it.

    With `blocking=False`, raise TimeoutError if the lock is held. On a file system that has no
    locks, such as NFS without its lock manager, the block runs unlocked.
    """
    target_path = path.resolve()
    lock_path = target_path.with_name(f".{target_path.name}.hardwire-lock")
    lock = filelock.FileLock(lock_path, thread_local=False)
    try:
        lock.acquire(blocking=blocking)
    except filelock.Timeout:
        raise
    except OSError as error:
        if error.errno not in _LOCKING_UNSUPPORTED:
            raise InputError(f"{path}: cannot write it: {error.strerror}.") from None
    try:
        yield
    finally:
        # filelock deletes the lock file only on Windows. Elsewhere it is safe to unlink before the
        # release, because a waiter that locks an unlinked inode retries.
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                lock_path.unlink()
        lock.release()
