"""Conformance targets of the C export: the host, a simulated AVR and Cortex-M0, and Arduino."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from hardwire.export.c.identifiers import Identifiers
from hardwire.export.templates import render_template
from hardwire.export.vectors import RESET, Rows
from hardwire.verification.conformance_case import ConformanceCase, Metrics, check_driver_output
from hardwire.verification.footprint import measure_footprint, read_section_sizes
from hardwire.verification.toolchain import (
    GC_SECTION_FLAGS,
    STRICT_C_FLAGS,
    ConformanceError,
    find_arduino_core,
    find_tool,
    run_tool,
)

_CORTEX_M0_FLAGS = ("-mcpu=cortex-m0", "-mthumb", "-Os")
_HOST_MAX_VECTOR_BYTES = 2**30
_AVR_MAX_VECTOR_BYTES = 2**15 - 1
"""The size of the largest object that avr-gcc allows."""
_CORTEX_M0_MAX_VECTOR_BYTES = 160_000
"""The part of the 256 KB of flash in board.ld that test vectors may occupy."""
_ARDUINO_CORE_SOURCES = (
    "wiring.c", "wiring_digital.c", "wiring_analog.c", "hooks.c", "main.cpp", "abi.cpp",
    "WMath.cpp", "Print.cpp", "HardwareSerial.cpp", "HardwareSerial0.cpp",
)  # fmt: skip
"""The files of the Arduino core that the generated sketches need."""


def check_host(case: ConformanceCase) -> Metrics:
    def run_driver(directory: Path) -> str:
        arguments = *STRICT_C_FLAGS, "-O1", "driver.c", "-o", "driver"
        run_tool(directory, "gcc", *arguments, must_be_silent=True)
        return run_tool(directory, str(directory / "driver"))

    step_count, _ = _run_vectors(case, run_driver, _HOST_MAX_VECTOR_BYTES)
    return {"steps": step_count}


def check_avr(case: ConformanceCase) -> Metrics:
    """Run `case` in simavr, and measure its footprint for an ATmega328P.

    The simulated ATmega1284P has the same core, and enough flash for the test vectors. Its double
    has 32 bits, so a machine with a wide input is tested only on integer codes.
    """

    def run_driver(directory: Path) -> str:
        arguments = "-mmcu=atmega1284p", "-Os", *STRICT_C_FLAGS, "driver.c", "-o", "driver.elf"
        run_tool(directory, "avr-gcc", *arguments, must_be_silent=True)
        return run_tool(directory, "simavr", "-m", "atmega1284p", "-f", 16_000_000, "driver.elf")

    find_tool("simavr")
    step_count, max_cycles = _run_vectors(
        case, run_driver, _AVR_MAX_VECTOR_BYTES, should_test_floats=not case.machine.has_wide_inputs
    )
    footprint = measure_footprint(case, "avr", "-mmcu=atmega328p", "-Os")
    return {"steps": step_count, **footprint, "cycles": max_cycles}


def check_cortex_m0(case: ConformanceCase) -> Metrics:
    """Run `case` on QEMU's micro:bit, and measure its footprint."""

    def run_driver(directory: Path) -> str:
        (directory / "board.ld").write_text(render_template("board.ld", __package__), "utf-8")
        flags = *_CORTEX_M0_FLAGS, *STRICT_C_FLAGS, "-ffreestanding", "-nostdlib", "-Tboard.ld"
        arguments = *flags, "driver.c", "-lgcc", "-o", "driver.elf"
        run_tool(directory, "arm-none-eabi-gcc", *arguments, must_be_silent=True)
        headless_flags = "-display", "none", "-serial", "none", "-monitor", "none"
        qemu_flags = "-M", "microbit", *headless_flags, "-semihosting"
        return run_tool(directory, "qemu-system-arm", *qemu_flags, "-kernel", "driver.elf")

    find_tool("qemu-system-arm")
    step_count, _ = _run_vectors(case, run_driver, _CORTEX_M0_MAX_VECTOR_BYTES)
    footprint = measure_footprint(case, "arm-none-eabi", *_CORTEX_M0_FLAGS, "-ffreestanding")
    return {"steps": step_count, **footprint}


def check_arduino(case: ConformanceCase) -> Metrics:
    """Build the example sketch of `case`, and measure its size.

    The sketch is not run, so the header of an existing library is tested on the host.
    """
    files = case.render_export("arduino")
    header_name = f"{case.name}.h"
    existing_header = case.existing_files.get(f"{case.name}/src/{header_name}")
    if existing_header is not None:
        check_host(dataclasses.replace(case, existing_files={header_name: existing_header}))
    with case.create_build_directory(files) as directory:
        sketch = next(name for name in files if name.endswith("Control.ino"))
        build_sketch(directory, case.name, sketch)
        return read_section_sizes(directory, "avr", "sketch.elf")


def build_sketch(directory: Path, library: str, sketch: str) -> None:
    """Build `sketch` and `library` for an Arduino Uno, as sketch.elf in `directory`."""
    core_directory = find_arduino_core()
    source_directory = core_directory / "cores" / "arduino"
    flags = (
        "-mmcu=atmega328p",
        "-Os",
        "-DF_CPU=16000000L",
        "-DDECIMAL_DIG=9",  # Debian's core needs this macro, which its compiler defines only for C.
        *GC_SECTION_FLAGS,
        f"-I{source_directory}",
        f"-I{core_directory / 'variants' / 'standard'}",
        f"-I{library}/src",
        "-std=gnu++11",
        "-fno-exceptions",
        "-fno-threadsafe-statics",
    )
    sketch_flags = "-Wall", "-Wextra", "-Werror", "-include", "Arduino.h", "-xc++"
    compile_arguments = *flags, *sketch_flags, sketch, "-c", "-o", "sketch.o"
    run_tool(directory, "avr-g++", *compile_arguments, must_be_silent=True)
    core_sources = (source_directory / name for name in _ARDUINO_CORE_SOURCES)
    link_arguments = "-w", *flags, "sketch.o", *core_sources, "-lm", "-o", "sketch.elf"
    run_tool(directory, "avr-gcc", *link_arguments)


def _run_vectors(
    case: ConformanceCase,
    run_driver: Callable[[Path], str],
    max_vector_bytes: int,
    should_test_floats: bool = True,
) -> tuple[int, int]:
    """Run the test vectors of `case` in batches of at most `max_vector_bytes`.

    `run_driver` builds and runs driver.c in a directory. Return the total step count, and the
    maximum cycle count of an integer step.
    """
    identifiers = Identifiers(case.machine, case.name)
    adaptive_elements = [
        (identifiers.get_variable_name("element", signal.name), len(signal.element.terms))
        for signal in case.machine.signals
        if signal.element.adaptive and case.online_learning
    ]
    vector_sets = [(case.code_vectors, False)]
    if should_test_floats and not case.online_learning:
        vector_sets.append((case.float_vectors, True))
    step_count = 0
    max_cycles = 0
    with case.create_build_directory(case.render_export("c")) as directory:
        for rows, uses_floats in vector_sets:
            for batch in _iterate_batches(rows, max_vector_bytes // rows[0].nbytes):
                driver_source = render_template(
                    "driver.c.j2",
                    __package__,
                    name=case.name,
                    rows=batch.tolist(),
                    machine=case.machine,
                    uses_floats=uses_floats,
                    adaptive_elements=adaptive_elements,
                )
                (directory / "driver.c").write_text(driver_source, "utf-8")
                (batch_max_cycles,) = check_driver_output(run_driver(directory), len(batch))
                step_count += len(batch)
                if not uses_floats:
                    max_cycles = max(max_cycles, batch_max_cycles)
    return step_count, max_cycles


def _iterate_batches(rows: Rows, max_row_count: int) -> Iterator[Rows]:
    """Yield batches of whole episodes. An episode longer than `max_row_count` is truncated."""
    if not max_row_count:
        raise ConformanceError("one step's inputs and outputs do not fit this chip")
    batch = rows[:0]
    for episode in np.split(rows, np.flatnonzero(rows[:, 0] & RESET)[1:]):
        if len(batch) and len(batch) + len(episode) > max_row_count:
            yield batch
            batch = rows[:0]
        batch = np.concatenate([batch, episode[:max_row_count]])
    yield batch
