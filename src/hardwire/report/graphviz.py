"""Layout of the state diagram as SVG, by the Graphviz library in the pygraphviz wheel."""

import functools
import subprocess
import sys

from hardwire.machine import Machine
from hardwire.report.diagram import render_dot, render_dot_outline

_MAX_LABELED_TRANSITIONS = 24
_LAYOUT_TIMEOUT_SECONDS = 10.0
_LAYOUT_SCRIPT = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format="svg", prog="dot"))
"""


def render_diagram(machine: Machine) -> tuple[str, str]:
    """Return the state diagram of `machine` as SVG, or "" if Graphviz fails, and its caption."""
    if sum(len(state.links) for state in machine.states) <= _MAX_LABELED_TRANSITIONS:
        dot_source = render_dot(machine)
        caption = "A transition is labeled observation | action. A default transition is dashed."
    else:
        dot_source, caption = render_dot_outline(machine)
    svg = _convert_dot_to_svg(dot_source)
    return svg, caption if svg else "Graphviz could not lay out the diagram."


@functools.lru_cache(1)
def _convert_dot_to_svg(dot_source: str) -> str:
    """Run Graphviz in a subprocess, because it cannot be interrupted and prints font warnings."""
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-c", _LAYOUT_SCRIPT],
            input=dot_source.encode(),
            capture_output=True,
            timeout=_LAYOUT_TIMEOUT_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError:
        return ""
    svg = process.stdout.decode()
    return svg[svg.index("<svg") :]
