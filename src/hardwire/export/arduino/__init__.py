"""The Arduino back end: a library with the C header and the example sketches Control and Record."""

import logging

from hardwire.export.arduino.checksum import append_checksum
from hardwire.export.arduino.log_format import BAUD_RATES, STEP_COUNT, build_log_format
from hardwire.export.arduino.recorder import build_recorder_machine, choose_excitation_levels
from hardwire.export.c.header import render_header
from hardwire.export.c.header_name import make_header_name
from hardwire.export.c.identifiers import Identifiers
from hardwire.export.formatting import format_comment
from hardwire.export.online_learning import OnlineLearningConfig
from hardwire.export.port_comments import describe_encoding
from hardwire.export.templates import render_template
from hardwire.machine import Machine

_log = logging.getLogger("hardwire")
_UNO_HERTZ = 16_000_000
_DEFAULT_PERIOD_SECONDS = 0.02
_MAX_PERIOD_TICKS = 2**30
"""A period must be well below the range of the 32-bit clock, so that time differences are valid."""


def render_files(
    machine: Machine, name: str, learning: OnlineLearningConfig | None = None
) -> dict[str, str]:
    name = make_header_name(name)
    period = machine.period or _DEFAULT_PERIOD_SECONDS
    control_sketch = _render_sketch(
        "arduino/sketch.ino.j2", machine, Identifiers(machine, name), period, learning=learning
    )
    files = {
        f"{name}/library.properties": render_template("arduino/library.properties.j2", name=name),
        f"{name}/src/{name}.h": render_header(machine, name, learning),
        f"{name}/examples/Control/Control.ino": control_sketch,
    }
    # A classifier with test costs drives no plant, so it has no log to record.
    if not machine.tariff:
        files |= _render_record_example(machine, name, period)
    return files


def _render_record_example(machine: Machine, library_name: str, period: float) -> dict[str, str]:
    log_format = build_log_format(machine, period)
    if log_format.min_avr_hertz > _UNO_HERTZ:
        _log.warning(
            "The Record sketch refuses to compile for %s: it cannot print a row of %d bytes every "
            "%g s. To record a log, use a longer period or a faster board with native USB.",
            "a 16 MHz AVR" if log_format.baud_rate else "a UART",
            log_format.max_row_bytes,
            period,
        )
    recorder = build_recorder_machine(machine)
    recorder_name = f"{library_name}_record"
    sketch = _render_sketch(
        "arduino/record.ino.j2",
        machine,
        Identifiers(recorder, recorder_name),
        period,
        log_format=log_format,
        levels=list(map(choose_excitation_levels, machine.outputs)),
        step_count=STEP_COUNT,
        max_baud_rate=max(BAUD_RATES),
    )
    directory = f"{library_name}/examples/Record"
    return {
        f"{directory}/Record.ino": sketch,
        f"{directory}/{recorder_name}.h": render_header(recorder, recorder_name, None),
    }


def _render_sketch(
    template: str, machine: Machine, identifiers: Identifiers, period: float, **context: object
) -> str:
    """Return a sketch, with its checksum, that executes one step every `period` seconds."""
    uses_microseconds = period * 1e6 < _MAX_PERIOD_TICKS
    ticks_per_second = 1e6 if uses_microseconds else 1e3
    exact_ticks = min(max(period * ticks_per_second, 1), _MAX_PERIOD_TICKS)
    # The sketch accumulates the fractional part of the period, in thousandths of a tick.
    period_ticks, period_fraction = divmod(round(exact_ticks * 1000), 1000)
    sketch = render_template(
        template,
        name=identifiers.prefix,
        machine=machine,
        identifiers=identifiers,
        clock="micros" if uses_microseconds else "millis",
        period_seconds=period,
        period_ticks=period_ticks,
        period_fraction=period_fraction,
        describe_encoding=describe_encoding,
        format_comment=format_comment,
        **context,
    )
    return append_checksum(sketch)
