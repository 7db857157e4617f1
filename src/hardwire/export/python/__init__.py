"""The Python back end, which generates one module without imports for CPython and MicroPython."""

import keyword
import sys

from hardwire.export.identifiers import Namespace
from hardwire.export.lowering import lower_machine
from hardwire.export.port_comments import describe_encoding, describe_input
from hardwire.export.python.step import StepPrinter
from hardwire.export.templates import render_template
from hardwire.machine import Linear, Machine
from hardwire.machine.base import WIDE_CODE_LIMIT
from hardwire.machine.serialization import compute_fingerprint

# `machine` is MicroPython's hardware module.
_RESERVED_MODULE_NAMES = {"machine", "micropython", *sys.stdlib_module_names}


def render_files(machine: Machine, name: str) -> dict[str, str]:
    module_name = _make_module_name(name)
    step = lower_machine(machine, expand_sensors=True)
    namespace = Namespace()
    printer = StepPrinter(machine, namespace)
    step_lines = list(printer.format_block(step.body, 2))
    text = render_template(
        "python/module.py.j2",
        name=module_name,
        machine=machine,
        step=step,
        # 30 bits fit MicroPython's small integers.
        fingerprint=compute_fingerprint(machine) >> 2,
        wide_code_limit=WIDE_CODE_LIMIT,
        step_lines=step_lines,
        bitmap_names=printer.bitmap_names,
        temporaries=sorted(printer.temporaries),
        coder_types={_get_type_name(input_spec.coder) for input_spec in machine.inputs},
        get_type_name=_get_type_name,
        get_variable_name=namespace.get_variable_name,
        format_literal=ascii,
        escape_comment=_escape_comment,
        describe_input=describe_input,
        describe_encoding=describe_encoding,
    )
    return {f"{module_name}.py": text}


def _make_module_name(name: str) -> str:
    """Return `name`, with a suffix if it is a keyword or would shadow a standard module."""
    is_reserved = keyword.iskeyword(name) or name in _RESERVED_MODULE_NAMES
    return f"{name}_machine" if is_reserved else name


def _get_type_name(value: object) -> str:
    """Return the class name of a coder or a decoder, or for a wide coder "Wide" or "Modular"."""
    if isinstance(value, Linear) and value.is_wide:
        return "Modular" if value.modulus else "Wide"
    return type(value).__name__


def _escape_comment(text: str) -> str:
    """Return `text` as one line of ASCII."""
    return ascii(text)[1:-1]
