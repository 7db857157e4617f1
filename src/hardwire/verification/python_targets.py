"""Conformance targets of the Python export: the running interpreter and MicroPython."""

import re
import sys
from collections.abc import Iterable

from hardwire.export.templates import render_template
from hardwire.verification.conformance_case import ConformanceCase, Metrics, check_driver_output
from hardwire.verification.toolchain import ConformanceError, run_tool


def check_cpython(case: ConformanceCase) -> Metrics:
    return _run_vectors(case, sys.executable, "-I", "-S")


def check_micropython(case: ConformanceCase) -> Metrics:
    """Run `case` on MicroPython, where an integer step fails if it allocates heap memory.

    Locking the heap would not detect a large call frame, which then falls back to the C stack.
    """
    return _run_vectors(case, "micropython", "-X", "heapsize=256M")


def _run_vectors(case: ConformanceCase, *interpreter_command: str) -> Metrics:
    files = case.render_export("python")
    (module_file,) = files
    machine = case.machine
    step_count = len(case.code_vectors) + len(case.float_vectors)
    driver_source = render_template(
        "driver.py.j2",
        __package__,
        module_file=module_file,
        input_symbols=_format_symbol_tables(input_spec.coder for input_spec in machine.inputs),
        output_symbols=_format_symbol_tables(
            output_spec.decoder for output_spec in machine.outputs
        ),
        has_wide_inputs=machine.has_wide_inputs,
        labels=ascii(machine.labels),
    )
    with case.create_build_directory(files | {"driver": driver_source}) as directory:
        case.code_vectors.astype("<i2").tofile(directory / "codes")
        case.float_vectors.astype("<i2").tofile(directory / "floats")
        output = run_tool(directory, *interpreter_command, "driver")
    if allocation := re.search(r"ALLOCATED (\d+) (\d+)", output):
        raise ConformanceError(
            f"step() allocated {allocation[1]} bytes of heap at step {allocation[2]}"
        )
    check_driver_output(output, step_count)
    return {"steps": step_count}


def _format_symbol_tables(coders: Iterable[object]) -> str:
    """Return a Python list literal with the symbols of each coder, or None if it is numeric."""
    return ascii([getattr(coder, "names", None) for coder in coders])
