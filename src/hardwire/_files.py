"""Size-limited file reads and atomic file writes."""

import contextlib
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path

from hardwire.errors import InputError

_DESCRIPTOR_PATH = r"/dev/(stdout|stderr|fd/\d+)|/proc/self/fd/\d+"
_MAX_GENERATED_BYTES = 2**26


def is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe, a device or an open descriptor such as /dev/stdout.

    A descriptor is a stream even if the shell has redirected it to a regular file.
    """
    if re.fullmatch(_DESCRIPTOR_PATH, path.as_posix()):
        return True
    return path.exists() and not path.is_file() and not path.is_dir()


def create_directory(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot create the directory: {error.strerror}.") from None


def write_text(path: Path, text: str) -> None:
    write_files({path: text})


def write_files(files: Mapping[Path, str | bytes]) -> None:
    """Write a temporary file beside each path, then rename them all. Text is encoded as UTF-8.

    A failed write leaves the existing files unchanged. A symbolic link is followed, and a stream is
    appended to. Regular files are replaced unconditionally, so commands write through
    `export.file_transaction.OutputFiles`, which checks for conflicts.
    """
    renames: dict[Path, tuple[Path, Path]] = {}
    try:
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            if is_stream(path) or path.is_dir():  # Opening a directory raises OSError.
                with path.open("ab") as stream:
                    stream.write(data)
                continue
            target_path = path.resolve()
            temporary_path = target_path.with_name(f".{target_path.name}.{os.urandom(4).hex()}.tmp")
            renames[path] = temporary_path, target_path
            temporary_path.write_bytes(data)
        for path in renames:
            Path.replace(*renames[path])
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}.") from None
    finally:
        for temporary_path, _ in renames.values():
            with contextlib.suppress(OSError):
                temporary_path.unlink()


def compute_checksum(text: str) -> str:
    """Return the CRC-32 of generated text in hexadecimal, to detect later edits."""
    return f"{zlib.crc32(text.encode()):08x}"


def read_generated_text(path: Path) -> str:
    """Return the text of a file that hardwire may have written, with line endings normalized.

    The result is empty unless `path` is a readable regular file in UTF-8.
    """
    try:
        return read_text(path, _MAX_GENERATED_BYTES) if path.is_file() else ""
    except InputError:
        return ""


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as stream:
            data = stream.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise InputError(f"{path}: larger than the limit of {max_bytes >> 20} MB.")
    return data


def read_text(
    path: Path, max_bytes: int, encoding: str = "UTF-8", remedy: str = 'Save it as "UTF-8".'
) -> str:
    """Return the text of `path` without a byte-order mark, and with line feeds as line endings.

    `remedy` ends the error message if the file is not valid in `encoding`.
    """
    try:
        text = read_bytes(path, max_bytes).decode(encoding)
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line_number}: not {encoding} text. {remedy}") from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
