"""Location and execution of external compilers, simulators and synthesis tools."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

STRICT_C_FLAGS = ("-std=c99", "-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror")
SECTION_FLAGS = ("-ffunction-sections", "-fdata-sections")
GC_SECTION_FLAGS = (*SECTION_FLAGS, "-Wl,--gc-sections")
_TOOL_TIMEOUT_SECONDS = 600
_MAX_DIAGNOSTIC_LENGTH = 300
_DEBIAN_PACKAGES = {
    "gcc": "gcc",
    "avr-gcc": "gcc-avr avr-libc",
    "avr-g++": "gcc-avr avr-libc",
    "avr-size": "binutils-avr",
    "simavr": "simavr",
    "arm-none-eabi-gcc": "gcc-arm-none-eabi",
    "arm-none-eabi-size": "binutils-arm-none-eabi",
    "qemu-system-arm": "qemu-system-arm",
    "iverilog": "iverilog",
    "vvp": "iverilog",
    "verilator": "verilator",
    "yosys": "yosys",
    "nextpnr-ice40": "nextpnr-ice40",
}
_DEFAULT_ARDUINO_CORE = "/usr/share/arduino/hardware/arduino/avr"


class ToolNotFoundError(Exception):
    """A tool is not installed. The message says how to install it."""


class ConformanceError(Exception):
    """An export failed to build, or its behavior differs from the reference interpreter's."""


def find_tool(tool: str) -> str:
    """Return the path of `tool`, searching PATH and then the directory of this interpreter."""
    if path := shutil.which(tool) or shutil.which(tool, path=Path(sys.executable).parent):
        return path
    remedy = f"apt install {_DEBIAN_PACKAGES.get(tool, tool)}"
    if tool == "micropython":
        remedy += ", or conda install -c conda-forge micropython"
    raise ToolNotFoundError(f"{tool} is not installed: {remedy}")


def find_arduino_core() -> Path:
    core_directory = Path(os.environ.get("ARDUINO_AVR_CORE", _DEFAULT_ARDUINO_CORE))
    if not (core_directory / "cores" / "arduino").is_dir():
        raise ToolNotFoundError(
            "the Arduino core is not installed: apt install arduino-core-avr, or set "
            "ARDUINO_AVR_CORE to its directory"
        )
    return core_directory


def run_tool(directory: Path, tool: str, *arguments: object, must_be_silent: bool = False) -> str:
    """Run `tool` in `directory`, and return its combined standard output and standard error.

    Raises ConformanceError if it fails, times out, or prints anything despite `must_be_silent`.
    """
    tool_name = Path(tool).name
    try:
        process = subprocess.run(
            [find_tool(tool), *map(str, arguments)],
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=_TOOL_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ConformanceError(f"{tool_name} did not finish in {_TOOL_TIMEOUT_SECONDS} s") from None
    if process.returncode or (must_be_silent and process.stdout):
        lines = process.stdout.strip().splitlines() or [f"exit status {process.returncode}"]
        diagnostics = [
            line for line in lines if "error" in line.lower() or "warning" in line.lower()
        ]
        first_diagnostic = (diagnostics or lines)[0].strip()
        raise ConformanceError(f"{tool_name}: {first_diagnostic[:_MAX_DIAGNOSTIC_LENGTH]}")
    return process.stdout
