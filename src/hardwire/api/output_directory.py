"""The output directory of a command, and the default names of results and exports."""

import itertools
import logging
import re
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path

from hardwire.errors import InputError
from hardwire.export.file_transaction import OutputFiles, WriteConflictError, require_writable
from hardwire.machine import Machine

type Recognizer = Callable[[Path], bool]
"""A predicate that is true if hardwire wrote the file at the path."""

_RUNS_DIRECTORY = Path("runs")
_log = logging.getLogger("hardwire")


class OutputDirectory:
    """A directory to which a command writes its result without losing existing files.

    Construct it when the command starts, which records the versions of the existing files. Call
    `check_files` before the computation and `write_result` after it.

    `recognizers` maps each file name of the result to its `Recognizer`. If `path` is None, the
    result is written to a new directory, runs/`stem`-N.
    """

    def __init__(
        self,
        path: str | PathLike[str] | None,
        overwrite: bool,
        recognizers: Mapping[str, Recognizer],
        stem: str,
    ) -> None:
        self._path = None if path is None else Path(path)
        self._overwrite = overwrite
        self._stem = stem
        self._output_files = OutputFiles()
        self._recognizers: dict[str, Recognizer] = {}
        for name, recognizer in recognizers.items():
            self._track_file(name, recognizer)

    def check_files(self) -> None:
        """Raise InputError if `write_result` would fail or replace a file that it must keep."""
        existing_paths = self._find_existing_paths()
        for path in existing_paths:
            require_generated(path, self._recognizers[path.name])
        if existing_paths and not self._overwrite:
            raise InputError(
                f"{existing_paths[0]} is an earlier result. Give another `out`, or pass "
                "`overwrite=True`."
            )
        require_writable(self._path or _RUNS_DIRECTORY, may_create=True)

    def write_result(self, files: Mapping[str, str | bytes]) -> list[Path]:
        """Write all of `files` or none, and return their paths.

        After a write conflict, the files are written to a new subdirectory, run-N.
        """
        while True:
            contents = {self._ensure_path() / name: content for name, content in files.items()}
            try:
                self._output_files.write_files(contents)
            except WriteConflictError:
                self._switch_to_subdirectory("was written to while this run was in progress")
            else:
                return list(contents)

    def _track_file(self, name: str, recognizer: Recognizer) -> None:
        self._recognizers[name] = recognizer
        if self._path:
            self._output_files.track_path(self._path / name)

    def _find_existing_paths(self) -> list[Path]:
        paths = [self._path / name for name in self._recognizers] if self._path else []
        return [path for path in paths if path.exists()]

    def _ensure_path(self) -> Path:
        """Return the directory's path. If none was specified, create a numbered directory."""
        self._path = self._path or _create_numbered_directory(_RUNS_DIRECTORY / self._stem)
        return self._path

    def _switch_to_subdirectory(self, reason: str) -> None:
        parent_path = self._ensure_path()
        self._path = _create_numbered_directory(parent_path / "run")
        _log.warning("%s %s, so this run writes to %s.", parent_path, reason, self._path)


def require_generated(path: Path, recognizer: Recognizer) -> None:
    """Raise InputError if `path` exists and hardwire did not write it."""
    if path.exists() and not recognizer(path):
        cause = "is a directory" if path.is_dir() else "was not written by hardwire, or is damaged"
        raise InputError(
            f"{path} {cause}, and `overwrite` replaces a file only if it is an earlier result. "
            "Move it, or give another `out`."
        )


def derive_default_name(source: str) -> str:
    """Return the last component of `source` in lower case, without a version or file extension.

    For example, "CartPole-v1" gives "cartpole" and "models/oven.py:oven" gives "oven".
    """
    last_component = re.split(r"[:/\\]", source)[-1]
    return re.sub(r"(-v\d+|\.\w+)$", "", last_component).lower() or "machine"


def get_export_name(machine: Machine, file: object) -> str:
    """Return the default export name, derived from the training source of `machine`.

    If `machine` has no origin, the name is derived from `file`, the path it was loaded from.
    """
    fallback_source = "machine" if isinstance(file, Machine) else str(file)
    return derive_default_name(machine.origin.source if machine.origin else fallback_source)


def _create_numbered_directory(stem: Path) -> Path:
    """Create and return the directory `stem`-N with the lowest unused N.

    `mkdir` is atomic, so concurrent callers receive different directories.
    """
    for number in itertools.count(1):
        path = stem.with_name(f"{stem.name}-{number}")
        try:
            path.mkdir(parents=True)
        except OSError as error:
            if isinstance(error, FileExistsError) and path.parent.is_dir():
                continue
            raise InputError(f"{path}: cannot create the directory: {error.strerror}.") from None
        break
    return path
