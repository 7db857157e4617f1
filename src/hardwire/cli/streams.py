"""Redirection of a user's model's output, so that standard output has only the result."""

import atexit
import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator

_STDOUT = 1
_STDERR = 2


@contextlib.contextmanager
def divert_stdout() -> Iterator[None]:
    """Send standard output to standard error: Python's, native code's and child processes'."""
    _flush_stdout()
    original = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        _flush_stdout()
        os.dup2(original, _STDOUT)
        os.close(original)
        # Registered last, it runs before any exit handler of the model.
        atexit.unregister(_divert_at_exit)
        atexit.register(_divert_at_exit)


def _divert_at_exit() -> None:
    """Divert what a model prints at exit, or has left in a buffer of its own."""
    with contextlib.suppress(OSError):  # Python reports a failed flush when it exits.
        _flush_stdout()
        os.dup2(_STDERR, _STDOUT)


def _flush_stdout() -> None:
    if sys.__stdout__:
        sys.__stdout__.flush()
    ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush(None)
