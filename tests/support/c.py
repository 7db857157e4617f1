"""Helpers that compile and run exported C headers, and compute reference traces in Python."""

import os
import random
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pytest
from numpy.typing import NDArray

from hardwire.export import render_files
from hardwire.export.stimulus import strip_coders
from hardwire.machine import Machine, Symbols
from tests.support.machines import convert_to_observation

WARNINGS = ("-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror")
C99 = ("-std=c99", *WARNINGS)
UBSAN = ("-O1", "-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover=all")
EPISODE_STEPS = 50
"""A trace resets its machine at this interval, so that a terminal state does not end the test."""

Trace = NDArray[np.int32]
"""One row per step: the outputs (floats as bit patterns), the fault flag, the label, the state."""

_C_TYPES = {"int16": "int16_t", "int32": "int32_t", "float32": "float", "float64": "double"}
_DRIVER_SOURCE = """
#include <stdio.h>
#include <string.h>

#define TRACE(NAME, STEP, INPUT_TYPE, OUTPUT_TYPE, STEPS, STATE) \\
    static int trace_##NAME##_##STEP(void) { \\
        NAME##_t m; \\
        for (int t = 0; t < STEPS; t++) { \\
            INPUT_TYPE in[NAME##_INPUTS]; \\
            OUTPUT_TYPE out[NAME##_OUTPUTS]; \\
            int32_t status[3]; \\
            memset(out, 0x55, sizeof out); \\
            if (t % EPISODE_STEPS == 0) { memset(&m, 0x55, sizeof m); NAME##_reset(&m); } \\
            if (fread(in, sizeof in, 1, stdin) != 1) return 1; \\
            status[0] = NAME##_##STEP(&m, in, out) != 0; \\
            status[1] = NAME##_label(&m); \\
            status[2] = STATE; \\
            for (int i = 0; i < NAME##_OUTPUTS; i++) write_##STEP(out[i]); \\
            fwrite(status, sizeof status, 1, stdout); \\
        } \\
        return 0; \\
    }

static inline void write_step(int32_t code) { fwrite(&code, sizeof code, 1, stdout); }
static inline void write_step_float(float value) { fwrite(&value, sizeof value, 1, stdout); }
"""


def skip_missing_tool(reason: str) -> None:
    """Skip the test, or fail it in CI, where every tool must be installed."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def run_tool(name: str, *arguments: str | Path, stdin: bytes = b"") -> bytes:
    """Return the standard output of a program, which must exit with 0 and an empty stderr."""
    if shutil.which(name) is None:
        skip_missing_tool(f"{name} is not installed")
    process = subprocess.run([name, *arguments], input=stdin, capture_output=True, check=False)
    error_text = process.stderr.decode(errors="replace")[:4000]
    assert (process.returncode, process.stderr) == (0, b""), error_text
    return process.stdout


def render_headers(machines: Sequence[Machine]) -> list[str]:
    """Return the C header of each of `machines`, with the names m0, m1 and so on."""
    return [render_files(machine, "c", f"m{i}")[f"m{i}.h"] for i, machine in enumerate(machines)]


def compute_c_traces(
    build_directory: Path,
    source: str,
    runs: Sequence[tuple[str, Machine, NDArray]],
    flags: Sequence[str] = UBSAN,
) -> list[Trace]:
    """Compile the headers in `source`, and return a trace for each (NAME, machine, rows) in `runs`.

    Integer rows are passed to NAME_step, and float rows to NAME_step_float.
    """
    lines = [source, f"#define EPISODE_STEPS {EPISODE_STEPS}", _DRIVER_SOURCE]
    calls = []
    for name, machine, rows in runs:
        function, output_type = (
            ("step", "int16_t") if rows.dtype.kind == "i" else ("step_float", "float")
        )
        c_types = f"{_C_TYPES[rows.dtype.name]}, {output_type}"
        state = "m.state" if len(machine.states) > 1 else "0"
        lines.append(f"TRACE({name}, {function}, {c_types}, {len(rows)}, {state})")
        calls.append(f"trace_{name}_{function}()")
    lines.append(f"int main(void) {{ return {' || '.join(calls)}; }}\n")
    executable = build_directory / "driver"
    run_tool("gcc", *C99, *flags, "-xc", "-", "-o", executable, stdin="\n".join(lines).encode())
    input_bytes = b"".join(rows.tobytes() for _, _, rows in runs)
    words = np.frombuffer(run_tool(str(executable), stdin=input_bytes), np.int32)
    end_offsets = np.cumsum([len(rows) * (len(machine.outputs) + 3) for _, machine, rows in runs])
    flat_traces = np.split(words, end_offsets[:-1])
    return [
        trace.reshape(len(rows), -1) for trace, (_, _, rows) in zip(flat_traces, runs, strict=True)
    ]


def compute_python_trace(machine: Machine, rows: NDArray) -> Trace:
    """Return the expected result of `compute_c_traces`, computed by the Python runtime."""
    has_raw_codes = rows.dtype.kind == "i"
    if has_raw_codes:
        machine = strip_coders(machine)
        rows = np.where(rows == machine.missing_code, np.nan, rows)
    state_indices = {state.name: i for i, state in enumerate(machine.states)}
    label_indices = {None: -1} | {label: i for i, label in enumerate(machine.labels)}
    output_values = []
    status_rows = []
    for step_index, row in enumerate(rows):
        if step_index % EPISODE_STEPS == 0:
            run = machine.start()
        action = run.step(convert_to_observation(machine, row))
        values = action if len(machine.outputs) > 1 else [action]
        output_values += [
            spec.decoder.names.index(value) if isinstance(spec.decoder, Symbols) else value
            for spec, value in zip(machine.outputs, values, strict=True)
        ]
        status_rows.append((run.missing, label_indices[run.label], state_indices[run.state]))
    outputs = np.array(output_values, np.int32 if has_raw_codes else np.float32).view(np.int32)
    return np.hstack([outputs.reshape(len(rows), -1), np.array(status_rows, np.int32)])


def generate_code_rows(machine: Machine, seed: int, step_count: int) -> NDArray[np.integer]:
    """Return inputs for NAME_step with in-range, boundary, out-of-range and missing codes."""
    rng = random.Random(seed)
    dtype = np.int32 if machine.has_wide_inputs else np.int16
    limit = int(np.iinfo(dtype).max)
    columns = []
    for input_spec in machine.inputs:
        low, high = machine.ranges.of[input_spec.name]
        boundary_codes = [max(low - 1, -limit), low, high, min(high + 1, limit), -limit, limit]
        column: list[int] = []
        while len(column) < step_count:
            if rng.random() < 0.08 / len(machine.inputs):
                column += [machine.missing_code] * rng.randint(1, 5)
            elif rng.random() < 0.3:
                column.append(rng.choice(boundary_codes))
            else:
                column.append(rng.randint(low, high))
        columns.append(column[:step_count])
    return np.array(columns, dtype).T.copy()


def measure_cortex_m0_bytes(build_directory: Path, machines: Sequence[Machine]) -> list[int]:
    """Return the linked flash size of each NAME_step, including helpers and libgcc routines."""
    target_flags = ("-mcpu=cortex-m0", "-mthumb", "-Os")
    entry_template = (
        "int step{0}(m{0}_t *m, const void *in, int16_t *out) {{return m{0}_step(m,in,out);}}"
    )
    source = "".join(
        f"{header}{entry_template.format(i)}\n" for i, header in enumerate(render_headers(machines))
    )
    object_path = build_directory / "steps.o"
    # Without -fno-ipa-icf, GCC merges the helpers of different machines, which changes each size.
    isolation_flags = ("-ffunction-sections", "-fdata-sections", "-fno-ipa-icf")
    flags = (*target_flags, *C99, *isolation_flags)
    run_tool(
        "arm-none-eabi-gcc", *flags, "-xc", "-c", "-", "-o", object_path, stdin=source.encode()
    )
    libgcc = (
        run_tool("arm-none-eabi-gcc", *target_flags, "-print-libgcc-file-name").decode().strip()
    )
    executables = [build_directory / f"step{i}" for i in range(len(machines))]
    for path in executables:
        run_tool(
            "arm-none-eabi-ld", "--gc-sections", "-e", path.name, object_path, libgcc, "-o", path
        )
    size_lines = run_tool("arm-none-eabi-size", *executables).splitlines()[1:]
    return [int(line.split()[0]) for line in size_lines]
