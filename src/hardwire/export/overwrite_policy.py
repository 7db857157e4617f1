"""The rules that decide which existing files an export replaces and which it keeps."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path

from hardwire._files import read_generated_text
from hardwire.errors import InputError
from hardwire.export.file_transaction import OutputFiles, require_identical
lazy from hardwire.export.arduino.checksum import append_checksum, has_valid_checksum

_log = logging.getLogger("hardwire")


def save_export(files: Mapping[Path, str], overwrite: bool, source: str) -> None:
    """Write all of `files` or none, except for edited sketches, which are kept.

    An existing file with different contents is replaced only with `overwrite`. `source` is the
    training source of the machine, which is never replaced.
    """
    output_files = OutputFiles(files)
    for path in files:
        _check_path(path, source)
    existing_sketches = {
        path: read_generated_text(path) for path in files if path.suffix == ".ino" and path.exists()
    }
    # A sketch from hardwire 0.1.0 has no checksum. It is unedited if that is the only difference.
    equivalent_paths = {
        path for path, text in existing_sketches.items() if append_checksum(text) == files[path]
    }
    kept_paths = [
        path
        for path, text in existing_sketches.items()
        if path not in equivalent_paths and not has_valid_checksum(text)
    ]
    if not overwrite:
        note = " It keeps each sketch that may contain edits." if kept_paths else ""
        compared_files = {
            path: text for path, text in files.items() if path not in equivalent_paths
        }
        require_identical(compared_files, note)
    updates = {path: text for path, text in files.items() if path not in kept_paths}
    output_files.write_files(updates, allow_identical=True)
    for path in kept_paths:
        _log.warning(
            "%s may contain edits, so it is kept. If the machine's period, inputs or outputs "
            "changed, export to another `out` and merge the new sketch into it.",
            path,
        )


def _check_path(path: Path, source: str) -> None:
    """Raise InputError if `path` is a directory or may be the file that defines `source`."""
    if path.is_dir():
        raise InputError(f"{path} is a directory. Move it, or give another `out` or `name`.")
    # By default, the Python export of a machine learned from oven.py:oven is also named oven.py.
    has_source_name = path.name.casefold() in re.split(r"[:/\\]", source.casefold())
    if (
        has_source_name
        and path.is_file()
        and "written by hardwire" not in read_generated_text(path)
    ):
        raise InputError(
            f"{path} is not an export, and has the name of the machine's source, {source}. "
            "Give another `out` or `name`."
        )
