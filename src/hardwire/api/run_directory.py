"""The output directory of `learn`, which holds the result, its C header and the checkpoint."""

import contextlib
import logging
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from hardwire._files import create_directory
from hardwire._locks import lock_file
from hardwire.api import provenance
from hardwire.api.output_directory import OutputDirectory, derive_default_name, require_generated
from hardwire.errors import InputError
from hardwire.export import make_identifier
from hardwire.report.data import FINDINGS_FILE
lazy from hardwire.rollout.checkpoint import is_checkpoint_file

_CHECKPOINT_FILE = "checkpoint"
_RECOGNIZERS = {
    provenance.MACHINE_FILE: provenance.is_machine_file,
    FINDINGS_FILE: provenance.is_findings_file,
    provenance.REPORT_FILE: provenance.is_report_file,
}
_log = logging.getLogger("hardwire")


class RunDirectory(OutputDirectory):
    """The output directory of one training run.

    `name` is the prefix of the C identifiers, and by default is derived from the source. `is_named`
    is true if the caller specified `path`, and `files` lists the paths written by `write_run`.

    A run claims the directory by locking the checkpoint path, from its first write until `close`.
    """

    def __init__(
        self, path: str | PathLike[str] | None, name: str | None = None, overwrite: bool = False
    ) -> None:
        super().__init__(path, overwrite, _RECOGNIZERS, stem="")
        self.is_named = path is not None
        self.name = name or ""
        self.files: list[Path] = []
        self._should_resume = False
        self._claimed_checkpoint: Path | None = None
        self._locks = contextlib.ExitStack()

    def close(self) -> None:
        self._locks.close()

    def check_run(self, source: str, resume: bool) -> None:
        """Raise InputError if the run would fail to write its result. Create no directory."""
        self.name = self.name or derive_default_name(source)
        self._stem = make_identifier(self.name)
        self._should_resume = resume
        header_name = provenance.get_header_file_name(self.name)
        self._track_file(header_name, provenance.is_header_file)
        self.check_files()
        if self._path:
            self._check_header(self._path / header_name)
            self._check_checkpoint(self._path / _CHECKPOINT_FILE)

    def claim_checkpoint_path(self) -> Path:
        """Lock and return the checkpoint path, in a new subdirectory if there is a conflict."""
        while self._claimed_checkpoint is None:
            directory = self._ensure_path()
            create_directory(directory)
            path = directory / _CHECKPOINT_FILE
            result_paths = [directory / name for name in self._recognizers]
            if self._try_lock(path) and not self._output_files.find_changed([path, *result_paths]):
                self._claimed_checkpoint = path
            else:
                self.close()
                self._switch_to_subdirectory("was claimed by another run")
        return self._claimed_checkpoint

    def write_run(self, files: Mapping[str, str], is_interrupted: bool) -> None:
        """Write the result, then delete the checkpoint and the header of a replaced result."""
        checkpoint_path = self.claim_checkpoint_path()
        if is_interrupted and self._find_existing_paths():
            self._switch_to_subdirectory("keeps its earlier result after an interrupt")
        directory = self._ensure_path()
        earlier_header = provenance.find_result_header(directory)
        is_unedited = bool(earlier_header and provenance.is_unedited_header(earlier_header))
        self.files = self.write_result({**files, **self._back_up_header(directory)})
        if earlier_header and self._path == directory:
            self._remove_header(earlier_header, is_unedited)
        # A resumed run that is interrupted again may not have replayed its whole checkpoint.
        should_keep_checkpoint = self._should_resume and is_interrupted
        if not should_keep_checkpoint and is_checkpoint_file(checkpoint_path):
            _delete_file(checkpoint_path)

    def _check_header(self, path: Path) -> None:
        if not path.exists() or provenance.is_unedited_header(path):
            return
        if path.name in provenance.read_checksums(path.parent):
            raise InputError(
                f"{path} was edited after hardwire wrote it, and `overwrite` would discard the "
                "edits. Move it, or give another `out` or `name`."
            )
        backup_path = _get_backup_path(path)
        if backup_path.exists():
            raise InputError(
                f"{path} may contain edits, and cannot be saved because {backup_path} exists. "
                "Move either file, or give another `out`."
            )

    def _check_checkpoint(self, path: Path) -> None:
        if not path.exists():
            return
        if not self._try_lock(path):
            raise InputError(
                f"{path} is in use by another run. Wait until it ends, or give another `out`."
            )
        require_generated(path, is_checkpoint_file)
        if path.exists() and not (self._should_resume or self._overwrite):
            raise InputError(
                f"{path} is from a run that did not finish. Pass `resume=True`, or "
                "`overwrite=True`."
            )
        self._claimed_checkpoint = path

    def _try_lock(self, path: Path) -> bool:
        try:
            self._locks.enter_context(lock_file(path, blocking=False))
        except TimeoutError:
            return False
        return True

    def _back_up_header(self, directory: Path) -> dict[str, bytes]:
        """Return {backup file name: contents} if the header to be replaced may contain edits."""
        path = directory / provenance.get_header_file_name(self.name)
        if not path.is_file() or self._output_files.find_changed([path]):
            return {}
        if provenance.is_unedited_header(path):
            return {}
        _log.warning("%s may contain edits, so it is saved as %s.", path, _get_backup_path(path))
        return {_get_backup_path(path).name: path.read_bytes()}

    def _remove_header(self, path: Path, is_unedited: bool) -> None:
        # On a case-insensitive file system, Oven.h and oven.h are the same file.
        if not path.exists() or any(map(path.samefile, self.files)):
            return
        if is_unedited:
            _delete_file(path)
        else:
            _log.warning(
                "%s may contain edits, so it is kept. It implements the earlier machine.", path
            )


def _get_backup_path(header_path: Path) -> Path:
    return header_path.with_suffix(".h.orig")


def _delete_file(path: Path) -> None:
    """Delete `path`. A failure is only a warning, because the result is already written."""
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        _log.warning("%s is obsolete, but cannot be deleted: %s.", path, error.strerror)
