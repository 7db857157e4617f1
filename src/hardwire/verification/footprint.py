"""Measurement of the flash and RAM that the C export needs on a microcontroller."""

import re
from pathlib import Path

from hardwire.export.c.identifiers import Identifiers
from hardwire.export.templates import render_template
from hardwire.verification.conformance_case import ConformanceCase, Metrics
from hardwire.verification.toolchain import (
    GC_SECTION_FLAGS,
    SECTION_FLAGS,
    STRICT_C_FLAGS,
    run_tool,
)


def measure_footprint(case: ConformanceCase, tool_prefix: str, *flags: str) -> Metrics:
    """Return the flash and RAM bytes of the C export, built by `tool_prefix`-gcc with `flags`.

    Flash is the code that the linker keeps for the entry points in entry.c.j2. RAM is the memory
    of the machine plus the stack of one step.
    """
    compiler = f"{tool_prefix}-gcc"
    entry_source = render_template(
        "entry.c.j2",
        __package__,
        name=case.name,
        code_type=Identifiers(case.machine, case.name).code_type,
        online_learning=case.online_learning,
    )
    files = case.render_export("c") | {"entry.c": entry_source}
    with case.create_build_directory(files) as directory:
        # No C library is linked, so a loop must not be compiled to a call of memset.
        measurement_flags = "-fstack-usage", "-fno-tree-loop-distribute-patterns"
        compile_flags = *flags, *STRICT_C_FLAGS, *SECTION_FLAGS, *measurement_flags
        run_tool(directory, compiler, *compile_flags, "-c", "entry.c")
        link_flags = [
            *flags,
            *GC_SECTION_FLAGS,
            "-Wl,--entry=step,--undefined=reset,--undefined=apply_feedback",
            "-nostdlib",
        ]
        if tool_prefix == "avr":
            # A machine that exceeds the flash of the chip must still link to be measured.
            link_flags.append("-Wl,--defsym=__TEXT_REGION_LENGTH__=1M")
        run_tool(directory, compiler, *link_flags, "entry.o", "-lgcc", "-o", "entry.elf")
        frames = re.findall(r":(\w+)[^:\t]*\t(\d+)", (directory / "entry.su").read_text("utf-8"))
        # The sum of the frames is an upper bound: it assumes that all calls are nested.
        stack_bytes = sum(int(size) for function, size in frames if function != "reset")
        sizes = read_section_sizes(directory, tool_prefix, "entry.elf")
    return sizes | {"ram": sizes["ram"] + stack_bytes}


def read_section_sizes(directory: Path, tool_prefix: str, executable: str) -> Metrics:
    """Return the flash and static RAM bytes of `executable`, as `tool_prefix`-size reports them."""
    size_line = run_tool(directory, f"{tool_prefix}-size", executable).splitlines()[1]
    text_bytes, data_bytes, bss_bytes = map(int, size_line.split()[:3])
    return {"flash": text_bytes + data_bytes, "ram": data_bytes + bss_bytes}
