"""The DOT and Mermaid state diagrams."""

import json

from hardwire.export import render_files
from tests.export.test_identifiers import build_named_machine
from tests.support.c import run_tool


def test_diagrams_mark_default_transitions_and_terminal_states_and_escape_names():
    machine = build_named_machine(('a"b', "<b>x</b>", "&amp;", "\\N", "%%{init}%%"), "inputs")
    source = render_files(machine, "dot", "m")["m.dot"]
    graph = json.loads(run_tool("dot", "-Tjson", stdin=source.encode()))
    texts = [
        operation["text"]
        for node in graph["objects"]
        for operation in node.get("_ldraw_", ())
        if "text" in operation
    ]
    assert texts == [state.name for state in machine.states]
    assert [edge.get("style") for edge in graph["edges"]].count("dashed") == 1
    assert [node.get("peripheries") for node in graph["objects"]].count("2") == 4
    mermaid = render_files(machine, "mermaid", "m")["m.mmd"]
    assert "s0 -.->|" in mermaid
    assert 's1((("#60;b#62;x#60;/b#62;")))' in mermaid
    assert "%%" not in mermaid
