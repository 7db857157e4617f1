"""The code size of a machine's step function on a Cortex-M0.

The size is the code and constants that the linker keeps for `NAME_step` at -Os, with its helpers.
"""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import hardwire
from hardwire.export import export

# The only call of the step function is inlined here, and the linker discards unreachable code.
ENTRY_SOURCE = """\
#include "learned.h"
int entry(learned_t *m, const int16_t in[], int16_t out[]) { return learned_step(m, in, out); }
"""
BUILD_COMMAND = (
    "arm-none-eabi-gcc -mcpu=cortex-m0 -mthumb -Os -ffunction-sections -fdata-sections"
    " -nostdlib -Wl,--gc-sections,--entry=entry entry.c -lgcc -o step.elf"
)


def measure_step_bytes(machine: hardwire.Machine) -> int:
    with TemporaryDirectory() as directory:
        export(machine, "c", name="learned", out=Path(directory))
        Path(directory, "entry.c").write_text(ENTRY_SOURCE)
        subprocess.run(BUILD_COMMAND.split(), cwd=directory, check=True)
        size_command = ["arm-none-eabi-size", "step.elf"]
        size_table = subprocess.check_output(size_command, cwd=directory, text=True)
    text_bytes, data_bytes, *_ = size_table.splitlines()[1].split()
    return int(text_bytes) + int(data_bytes)
