"""Rendering of the notebook view and of report.html, a self-contained page without scripts."""

import re

from hardwire.machine import Machine
from hardwire.machine.size import code_bytes
from hardwire.report.charts import iterate_charts
from hardwire.report.command import format_learn_command
from hardwire.report.data import ReportData
from hardwire.report.flags import convert_keywords_to_flags
from hardwire.report.formatting import escape_control_characters
from hardwire.report.graphviz import render_diagram
from hardwire.report.plots import render_figure
from hardwire.report.templates import render_template
from hardwire.report.text import describe

_MAX_RULE_CHARACTERS = 150_000
_MAX_CLASSES = 30
_CODE_SPAN = re.compile(r"`([^`]+)`")


def render_report(machine: Machine, data: ReportData, name: str) -> str:
    """Return the HTML report on `machine` and its measurements `data`, with the title `name`."""
    rules = describe(machine)
    if len(rules) > _MAX_RULE_CHARACTERS:
        rules = rules[: rules.rindex("\n", 0, _MAX_RULE_CHARACTERS)]
        rules += "\n\n… Run hardwire show to print the rest.\n"
    confusions = dict(list(data.figures.get("confusions", {}).items())[:_MAX_CLASSES])
    predicted_labels = dict.fromkeys(
        [*confusions, *(label for counts in confusions.values() for label in counts)]
    )
    return render_template(
        "report.html.j2",
        name=escape_control_characters(name),
        origin=machine.origin,
        state_count=len(machine.states),
        code_bytes=code_bytes(machine),
        sections={
            heading: [_split_code_spans(line) for line in text.split("\n")]
            for heading, text in data.remarks.items()
        },
        diagram=render_diagram(machine),
        rules=rules,
        plots={
            title: render_figure(panels)
            for title, panels in iterate_charts(machine, data)
            if panels
        },
        confusions=confusions,
        predicted_labels=list(predicted_labels)[: _MAX_CLASSES + 1],
        command=machine.origin and format_learn_command(machine.origin),
    )


def render_notebook_view(machine: Machine) -> str:
    """Return an HTML fragment with the state diagram and the rules of `machine`."""
    return render_template(
        "notebook.html.j2",
        diagram=render_diagram(machine),
        rules=describe(machine)[:_MAX_RULE_CHARACTERS],
    )


def _split_code_spans(line: str) -> list[str]:
    """Split `line` at pairs of backticks. The items at odd indices are code, and the rest text."""
    parts = _CODE_SPAN.split(escape_control_characters(line))
    parts[1::2] = (convert_keywords_to_flags(f"`{code}`").strip("`") for code in parts[1::2])
    return parts
