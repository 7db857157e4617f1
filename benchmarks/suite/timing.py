"""Time and memory measurements of function calls and subprocesses."""

import os
import statistics
import subprocess
import sysconfig
import time
import timeit
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import format_number

HARDWIRE_EXECUTABLE = Path(sysconfig.get_path("scripts"), "hardwire")


def measure_call(function):
    """Return the CPU seconds of one call of `function`, and its result."""
    start_time = time.process_time()
    result = function()
    return time.process_time() - start_time, result


def measure_latency(function):
    """Return the CPU seconds of a warm call: the median of five repeats of at least 0.2 s each."""
    function()
    timer = timeit.Timer(function, timer=time.process_time)
    call_count, _ = timer.autorange()
    return statistics.median(timer.repeat(5, call_count)) / call_count


def measure_process(*command, **environment):
    """Return the wall-clock seconds and peak megabytes of `command`, in a temporary directory."""
    with TemporaryDirectory() as directory:
        # A direct child would inherit this process's peak memory; a child of GNU time does not.
        process = subprocess.run(
            ["time", "--format=%e %M", *map(str, command)],
            cwd=directory,
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
    if process.returncode:
        raise RuntimeError(f"{command} exited with status {process.returncode}:\n{process.stderr}")
    seconds, kibibytes = process.stderr.split()[-2:]
    return float(seconds), int(kibibytes) * 1024 / 1e6


def summarize_processes(measurements):
    """Return the median seconds and the formatted peak memory. The first run is a warm-up."""
    seconds, megabytes = zip(*measurements[1:], strict=True)
    return statistics.median(seconds), format_number(max(megabytes), " MB")


def measure_command(*arguments, run_count=3):
    """Return the median seconds and the formatted peak memory of a warm `hardwire` command."""
    return summarize_processes(
        [measure_process(HARDWIRE_EXECUTABLE, *arguments) for _ in range(run_count + 1)]
    )
