"""Reduction of the command's start-up and exit time."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Disable collection around slow imports, and exclude their objects from later collections."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
