"""Imports from the directory of a source file, without a permanent change to `sys.path`.

The directory is on `sys.path` only while a source is loaded, or unpickled in a worker. Imports that
its functions make later are resolved by `_LocalFinder`, which ignores the imports of other code.
"""

import contextlib
import os
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

lazy import cloudpickle


@dataclass(frozen=True)
class ImportDirectory:
    """A directory of the user's modules, searched before `sys.path` if `has_priority`."""

    path: str
    has_priority: bool

    def extend_search_path(self, search_path: Sequence[str]) -> list[str]:
        return [self.path, *search_path] if self.has_priority else [*search_path, self.path]


_directories: dict[str, ImportDirectory] = {}
"""The directories of the sources that this process has loaded, by path, the most recent last."""


@contextlib.contextmanager
def enable_local_imports(directory: ImportDirectory) -> Iterator[None]:
    """Put `directory` on `sys.path` within the context, and register it for later imports.

    Entries that the user's code adds to `sys.path` are kept.
    """
    if not directory.has_priority and directory.path in sys.path:
        yield
        return
    _directories.pop(directory.path, None)
    _directories[directory.path] = directory
    if _FINDER not in sys.meta_path:
        finders: list[Any] = sys.meta_path
        finders.insert(finders.index(PathFinder), _FINDER)
    sys.path[:] = directory.extend_search_path(sys.path)
    try:
        yield
    finally:
        if directory.path in sys.path:
            sys.path.remove(directory.path)


def reduce_with_local_imports(constructor: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    """Return a `__reduce__` value for `constructor(*arguments)` that carries the directories.

    `arguments` may reference the user's modules by name. They are pickled separately, so that a
    worker unpickles them only after it has enabled the directories.
    """
    if not _directories:
        return constructor, arguments
    payload = cloudpickle.dumps((constructor, arguments))
    return _construct_with_local_imports, (list(_directories.values()), payload)


def _construct_with_local_imports(directories: Sequence[ImportDirectory], payload: bytes) -> Any:
    with contextlib.ExitStack() as stack:
        for directory in directories:
            stack.enter_context(enable_local_imports(directory))
        constructor, arguments = cloudpickle.loads(payload)
        return constructor(*arguments)


class _LocalFinder:
    """A meta path finder that searches a directory while code from it is on the call stack."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None:  # A submodule is found through its package.
            return None
        frame: types.FrameType | None = sys._getframe(1)
        while frame:
            directory = _directories.get(_get_import_root(frame))
            if directory:
                return PathFinder.find_spec(name, directory.extend_search_path(sys.path), target)
            frame = frame.f_back
        return None


_FINDER = _LocalFinder()


def _get_import_root(frame: types.FrameType) -> str:
    """Return the directory that contains the top-level module or package of `frame`."""
    path = Path(frame.f_code.co_filename)
    module_name = str(frame.f_globals.get("__name__", ""))
    package_depth = module_name.count(".") + (path.stem == "__init__")
    return os.fspath(path.parents[package_depth]) if package_depth < len(path.parents) else ""
