"""The C back end, which generates one C99 header. docs/c.md documents its interface."""

from hardwire.export.c.header import render_header
from hardwire.export.c.header_name import make_header_name
from hardwire.export.online_learning import OnlineLearningConfig
from hardwire.machine import Machine

__all__ = ["make_header_name", "render_files"]


def render_files(
    machine: Machine, name: str, learning: OnlineLearningConfig | None = None
) -> dict[str, str]:
    header_name = make_header_name(name)
    return {f"{header_name}.h": render_header(machine, header_name, learning)}
