"""Atomic writes, special files, locks and write conflicts."""

import errno
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hardwire import InputError
from hardwire._files import write_text
from hardwire._locks import lock_file
from hardwire.export.file_transaction import OutputFiles, WriteConflictError


def test_write_text_follows_symbolic_link(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write_text(tmp_path / "link", "é\n")
    assert (tmp_path / "real").read_bytes() == b"\xc3\xa9\n"


def test_write_text_writes_to_named_pipe(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(pipe, "text")
        assert reader.read() == "text"


def test_write_text_rejects_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="cannot write it"):
        write_text(Path(), "text")


@pytest.mark.parametrize("has_existing_files", [False, True])
def test_exactly_one_concurrent_writer_succeeds(has_existing_files, tmp_path):
    paths = [tmp_path / "a", tmp_path / "b"]
    if has_existing_files:
        for path in paths:
            path.write_text("existing")
    barrier = threading.Barrier(6)

    def try_write(text):
        output = OutputFiles(paths)
        barrier.wait(timeout=60)
        try:
            output.write_files(dict.fromkeys(paths, text))
        except WriteConflictError:
            return None
        return text

    with ThreadPoolExecutor(6) as executor:
        (written_text,) = filter(None, executor.map(try_write, "uvwxyz"))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "a": written_text,
        "b": written_text,
    }


INCREMENT_SCRIPT = """
import pathlib, sys
from hardwire._locks import lock_file
path = pathlib.Path(sys.argv[1])
print(flush=True)
input()
for _ in range(300):
    with lock_file(path):
        path.write_text(str(int(path.read_text()) + 1))
"""


def test_lock_excludes_other_processes_although_lock_file_is_deleted(tmp_path):
    counter = tmp_path / "counter"
    counter.write_text("0")
    arguments = [sys.executable, "-c", INCREMENT_SCRIPT, counter]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    processes = [subprocess.Popen(arguments, **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
    for process in processes:
        process.communicate(timeout=60)
    assert counter.read_text() == "900"
    assert list(tmp_path.iterdir()) == [counter]


def test_write_succeeds_on_file_system_without_locks(tmp_path, monkeypatch):
    def fail_flock(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr("fcntl.flock", fail_flock)
    with lock_file(tmp_path / "a"):
        write_text(tmp_path / "a", "text")
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
