"""The disk cache of kernels: invalidation, and tolerance of read and write failures."""

import errno
import os
import shutil
import subprocess
import sys

import numba
from numba.core.caching import IndexDataCacheFile

from hardwire import _jit

KERNEL_SOURCE = """
from hardwire._jit import kernel
from hardwire.subpackage.constants import SIZE

@kernel
def get_size():
    return SIZE
"""
CALL_SCRIPT = """
from hardwire import internal
import external
for function in internal.get_size, external.get_size:
    print(function(), function.stats.cache_hits.total())
"""


def test_cache_is_invalidated_by_change_to_package_or_to_defining_file(tmp_path):
    package = tmp_path / "hardwire"
    (package / "subpackage").mkdir(parents=True)
    shutil.copy(_jit.__file__, package)
    (package / "__init__.py").touch()
    (package / ".#editor_lock.py").symlink_to("nonexistent")
    (package / "internal.py").write_text(KERNEL_SOURCE)
    external_path = tmp_path / "external.py"
    external_path.write_text(KERNEL_SOURCE)
    constants_path = package / "subpackage" / "constants.py"
    constants_path.write_text("SIZE = 1")

    def run_kernels():
        """Return the result and the cache hit count of each kernel, from a new process."""
        command = sys.executable, "-B", "-c", CALL_SCRIPT
        return subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()

    assert run_kernels() == ["1 0", "1 0"]
    # Numba's cache key includes the function's code, so edit only a global that it reads.
    external_path.write_text(KERNEL_SOURCE + "SIZE = 7")
    assert run_kernels() == ["1 1", "7 0"]
    constants_path.write_text("SIZE = 2")
    assert run_kernels() == ["2 0", "7 0"]


def test_package_stamp_covers_file_size_if_modification_times_are_fixed(monkeypatch, tmp_path):
    monkeypatch.setattr(_jit, "__file__", str(tmp_path / "_jit.py"))
    module_path = tmp_path / "constants.py"

    def compute_stamp(source):
        module_path.write_text(source)
        os.utime(module_path, (0, 0))
        return _jit._compute_package_stamp.__wrapped__()

    assert compute_stamp("SIZE = 1") == compute_stamp("SIZE = 1") != compute_stamp("SIZE = 10")


def test_kernel_runs_without_cache_directory(monkeypatch):
    # The only locator requires CACHE_DIR, which is empty, so Numba has no cache directory.
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    double_value = _jit.kernel(lambda value: 2 * value)
    assert (double_value(4), double_value.stats.cache_path) == (8, None)


def double_value(value):
    return 2 * value


def test_failed_cache_write_deletes_index(monkeypatch, tmp_path):
    def fail_write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", fail_write)
    assert _jit.kernel(double_value)(4) == 8
    assert not list(tmp_path.rglob("*.nb?"))


def test_truncated_cache_index_is_replaced(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    _jit.kernel(double_value)(4)
    (index_file,) = tmp_path.rglob("*.nbi")
    index_file.write_bytes(index_file.read_bytes()[:40])
    kernels = _jit.kernel(double_value), _jit.kernel(double_value)
    assert [(kernel(4), kernel.stats.cache_hits.total()) for kernel in kernels] == [(8, 0), (8, 1)]


def test_disabled_jit_gives_one_line_error():
    command = sys.executable, "-m", "hardwire", "learn", "CartPole-v1"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    (line,) = process.stderr.splitlines()
    assert (process.returncode, line.split()[0]) == (2, "NUMBA_DISABLE_JIT")
