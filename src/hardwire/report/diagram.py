"""State diagrams in Graphviz DOT and Mermaid. A transition is labeled `observation | action`."""

import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from hardwire.machine import Guard, Link, Machine
from hardwire.report.formatting import SOFT_BREAK, escape_control_characters, format_name
from hardwire.report.formulas import FormulaFormatter

_LABEL_WIDTH = 48
_MAX_LABEL_LENGTH = 8 * _LABEL_WIDTH
_MAX_OUTLINE_STATES = 100
_MAX_OUTLINE_EDGES = 110
_MERMAID_SPECIAL_CHARACTERS = '"#$%&*:;<>[\\]_`~'


class _Edge(NamedTuple):
    source: int
    target: int
    label: list[str]
    is_default: bool


def render_dot(machine: Machine, title: str = "machine") -> str:
    """Return the state diagram of `machine` in DOT."""
    # In a left-to-right layout, Graphviz overlaps the labels of a state's self-loops.
    has_multiple_self_loops = any(
        sum(link.to == state.name for link in state.links) > 1 for state in machine.states
    )
    direction = "TB" if has_multiple_self_loops else "LR"
    lines = [
        f"digraph {_quote_dot_label([escape_control_characters(title)])} {{",
        f'    graph [rankdir={direction}, fontname="Helvetica", fontsize=10];',
        f"    label={_quote_dot_label(_list_notes(machine))};",
        '    node [shape=ellipse, fontname="Helvetica", fontsize=11];',
        '    edge [fontname="Helvetica", fontsize=9];',
        "    start [shape=point];",
        "    start -> s0;",
    ]
    lines += (f"    {_format_dot_node(machine, i)}" for i in range(len(machine.states)))
    for source, target, label, is_default in _iterate_edges(machine):
        style = ", style=dashed" if is_default else ""
        lines.append(f"    s{source} -> s{target} [label={_quote_dot_label(label)}{style}];")
    return "\n".join([*lines, "}\n"])


def render_dot_outline(machine: Machine) -> tuple[str, str]:
    """Return a DOT diagram without transition labels, for a large `machine`, and its caption.

    It shows a breadth-first tree from the initial state, and the other edges if they are few.
    """
    state_indices = {state.name: i for i, state in enumerate(machine.states)}
    successors = [
        dict.fromkeys(state_indices[link.to] for link in state.links) for state in machine.states
    ]
    visited = [0]
    tree_edges = []
    for source in visited:
        for target in successors[source]:
            if len(visited) < _MAX_OUTLINE_STATES and target not in visited:
                visited.append(target)
                tree_edges.append((source, target))
    all_edges = [
        (source, target)
        for source in visited
        for target in successors[source]
        if target in visited and source != target
    ]
    edges = all_edges if len(all_edges) <= _MAX_OUTLINE_EDGES else tree_edges
    lines = [
        "digraph { graph [rankdir=LR, nodesep=0.1, ranksep=0.3]; edge [arrowsize=0.6];",
        'node [fontname="Helvetica", fontsize=11, height=0.3, width=0.4, margin=0.03];',
        "start [shape=point, width=0.08]; start -> s0;",
        *(_format_dot_node(machine, i) for i in visited),
    ]
    for source, target in edges:
        attributes = "" if (source, target) in tree_edges else " [color=gray80, constraint=false]"
        lines.append(f"s{source} -> s{target}{attributes};")
    caption = "Each state, and the shortest path to it from the initial state."
    if len(edges) > len(tree_edges):
        caption += " Gray arrows are the other transitions."
    if len(visited) < len(machine.states):
        caption += f" These are the nearest {len(visited)} of {len(machine.states):,} states."
    return "\n".join([*lines, "}"]), f"{caption} The rules list every transition."


def render_mermaid(machine: Machine) -> str:
    """Return the state diagram of `machine` as a Mermaid flowchart."""
    lines = ["flowchart LR", '    start((" ")) --> s0']
    for i, state in enumerate(machine.states):
        label = _quote_mermaid_label(_get_state_label(machine, i))
        lines.append(f"    s{i}([{label}])" if state.links else f"    s{i}((({label})))")
    for edge in _iterate_edges(machine):
        arrow = "-.->" if edge.is_default else "-->"
        label = _quote_mermaid_label(edge.label)
        lines.append(f"    s{edge.source} {arrow}|{label}| s{edge.target}")
    if notes := _list_notes(machine):
        lines.append(f"    notes[{_quote_mermaid_label(notes)}]")
    return "\n".join(lines) + "\n"


def _iterate_edges(machine: Machine) -> Iterator[_Edge]:
    """Yield an edge for each transition, numbered by priority if its state has more than two."""
    formatter = FormulaFormatter(machine)
    state_indices = {state.name: i for i, state in enumerate(machine.states)}
    for source, state in enumerate(machine.states):
        for number, link in enumerate(state.links, 1):
            text = _format_rule(link, formatter, has_alternatives=len(state.links) > 1)
            if len(state.links) > 2:
                text = f"{number}. {text}"
            yield _Edge(source, state_indices[link.to], _wrap_label(text), not link.when)


def _format_rule(rule: Link | Guard, formatter: FormulaFormatter, has_alternatives: bool) -> str:
    condition = " and ".join(map(formatter.format_condition, rule.when))
    if not condition:
        condition = "otherwise" if has_alternatives else "always"
    is_only_assignment = len(formatter.outputs) == 1 and len(rule.do) == 1
    actions = []
    for assignment in rule.do:
        value = " ".join(formatter.format_value(assignment.name, assignment.value))
        if is_only_assignment and isinstance(assignment.value, int):
            actions.append(value)
        else:
            actions.append(f"{format_name(assignment.name)} = {value}")
    return f"{condition} | {', '.join(actions)}".replace(SOFT_BREAK, " ")


def _wrap_label(text: str) -> list[str]:
    """Wrap `text` into lines. The condition and the action of a long rule are each truncated."""
    if len(text) > _MAX_LABEL_LENGTH:
        condition, _, action = text.rpartition(" | ")
        text = " | ".join(
            textwrap.shorten(part, _MAX_LABEL_LENGTH // 2, placeholder=" …")
            for part in (condition, action)
        )
    return textwrap.wrap(text, _LABEL_WIDTH, break_long_words=False, break_on_hyphens=False)


def _get_state_label(machine: Machine, state_index: int) -> list[str]:
    """Return the name of a state and, if it differs, its class label."""
    state = machine.states[state_index]
    texts = dict.fromkeys((state.name, state.label))
    return [escape_control_characters(text) for text in texts if text is not None]


def _list_notes(machine: Machine) -> list[str]:
    """Return lines that state the period and the guards of `machine`."""
    formatter = FormulaFormatter(machine)
    lines = [f"every {machine.period:g} s"] if machine.period else []
    for guard in machine.guards:
        lines += _wrap_label(f"guard: {_format_rule(guard, formatter, has_alternatives=False)}")
    return lines


def _format_dot_node(machine: Machine, state_index: int) -> str:
    label = _quote_dot_label(_get_state_label(machine, state_index))
    border = "" if machine.states[state_index].links else ", peripheries=2"
    return f"s{state_index} [label={label}{border}];"


def _quote_dot_label(lines: list[str]) -> str:
    # Graphviz interprets HTML entities even in plain strings.
    escaped_lines = (
        line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines
    )
    return '"' + "\\n".join(escaped_lines) + '"'


def _quote_mermaid_label(lines: list[str]) -> str:
    # Mermaid interprets HTML, Markdown, mathematics and directives in labels, but not in entities.
    entities = {ord(character): f"#{ord(character)};" for character in _MERMAID_SPECIAL_CHARACTERS}
    return f'"{"<br>".join(line.translate(entities) for line in lines) or " "}"'
