"""Compare-and-swap for files: a command replaces only the versions that existed at its start."""

import contextlib
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
lazy import tempfile

from hardwire._files import create_directory, is_stream, read_generated_text, write_files
from hardwire._locks import lock_file
from hardwire.errors import InputError

type _FileVersion = tuple[int, int, int] | None


class WriteConflictError(InputError):
    """An output file was created or modified after the command started."""


class OutputFiles:
    """A snapshot of the versions of output files. An untracked path is expected not to exist."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._versions = {path: _get_version(path) for path in paths}

    def track_path(self, path: Path) -> None:
        self._versions.setdefault(path, _get_version(path))

    def find_changed(self, paths: Iterable[Path]) -> list[Path]:
        """Return the `paths` that were created or modified since the snapshot."""
        return [
            path for path in paths if _get_version(path) not in (None, self._versions.get(path))
        ]

    def write_files(self, files: Mapping[Path, str | bytes], allow_identical: bool = False) -> None:
        """Write all of `files`, or raise WriteConflictError and write none.

        With `allow_identical`, a file that already has the new contents is not a conflict.
        """
        regular_paths = [path for path in files if not is_stream(path)]
        for path in regular_paths:
            create_directory(path.parent)
        with contextlib.ExitStack() as locks:
            # Acquiring the locks in sorted order prevents deadlock.
            for path in sorted({path.resolve() for path in regular_paths}):
                locks.enter_context(lock_file(path))
            for path in self.find_changed(regular_paths):
                if not (allow_identical and read_generated_text(path) == files[path]):
                    raise WriteConflictError(
                        f"{path} was written by another program while this command ran, and is "
                        "kept. Give another `out`."
                    )
            write_files(files)


def prepare_output_file(
    path: Path, overwrite: bool, inputs: Collection[Path] = (), may_create: bool = False
) -> OutputFiles:
    """Return a snapshot of the output file `path`, or raise InputError if it may not be written.

    The files in `inputs` are never replaced. With `may_create`, the parent directory of `path`
    need not exist.
    """
    output_files = OutputFiles([path])
    if path.exists() and any(other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{path}: this command reads that file. Give `out` another name.")
    if is_stream(path):
        return output_files
    if path.is_dir():
        raise InputError(f"{path} is a directory. Give `out` the name of a file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Give another `out`, or pass `overwrite=True`.")
    require_writable(path.parent, may_create)
    return output_files


def require_writable(directory: Path, may_create: bool = False) -> None:
    """Raise InputError unless files can be created in `directory`. Nothing is left on disk.

    With `may_create`, the nearest existing ancestor is tested if `directory` does not exist.
    """
    candidates = (directory, *directory.absolute().parents) if may_create else ()
    existing_path = next(filter(os.path.lexists, candidates), directory)
    try:
        tempfile.TemporaryFile(dir=existing_path).close()
    except OSError as error:
        raise InputError(
            f"{directory}: cannot write there: {error.strerror}. Give another `out`."
        ) from None


def require_identical(files: Mapping[Path, str], note: str = "") -> None:
    """Raise InputError if any of `files` exists with other text. Append `note` to the message."""
    differing_paths = [
        str(path)
        for path, text in files.items()
        if _get_version(path) and read_generated_text(path) != text
    ]
    if differing_paths:
        problem = "exists, and differs" if len(differing_paths) == 1 else "exist, and differ"
        raise InputError(
            f"{', '.join(differing_paths)} {problem}. Give another `out`, or pass "
            f"`overwrite=True`.{note}"
        )


def _get_version(path: Path) -> _FileVersion:
    """Return the inode, size and modification time of `path`; None if it is absent or a stream."""
    try:
        status = path.stat()
    except OSError:
        return None
    return None if is_stream(path) else (status.st_ino, status.st_size, status.st_mtime_ns)
