"""Dead code elimination: removes statements and variables that affect no output or state."""

import collections
import dataclasses

from hardwire.export import ir

type _DependencyGraph = dict[object, list[object]]
"""Maps each node to the nodes on which it has a data or control dependency."""

_ROOT = object()
"""The node that represents all observable effects: outputs, the state and adaptive elements."""


def eliminate_dead_code(body: ir.Block) -> tuple[ir.Block, set[object]]:
    """Return the live statements of `body`, and a set with the live variables and sensors."""
    dependencies: _DependencyGraph = collections.defaultdict(list)
    _collect_dependencies(body, None, dependencies)
    live_nodes: set[object] = set()
    worklist = [_ROOT]
    while worklist:
        node = worklist.pop()
        if node not in live_nodes:
            live_nodes.add(node)
            worklist += dependencies[node]
    return _filter_block(body, live_nodes), live_nodes


def _collect_dependencies(
    block: ir.Block, control_node: object, dependencies: _DependencyGraph
) -> None:
    """Add the edges of `block`. `control_node` represents the conditions that enclose it."""
    for statement in block:
        match statement:
            case ir.Set(target, value):
                node = _ROOT if isinstance(target, ir.Port) else target
                dependencies[node] += [control_node, *ir.iterate_reads(value)]
            case ir.EvaluateAdaptive(_, _, pattern):
                reads = (node for value in pattern for node in ir.iterate_reads(value))
                dependencies[_ROOT] += [control_node, ir.STARTED, *reads]
            case ir.Goto():
                dependencies[_ROOT].append(control_node)
            case ir.If(branches, otherwise):
                # A branch depends on its condition and on those of all earlier branches.
                previous_node = control_node
                for condition, branch in branches:
                    branch_node = object()
                    dependencies[branch_node] += [previous_node, *ir.iterate_reads(condition)]
                    _collect_dependencies(branch, branch_node, dependencies)
                    previous_node = branch_node
                _collect_dependencies(otherwise, previous_node, dependencies)
            case ir.Switch(cases):
                for _, case in cases:
                    _collect_dependencies(case, control_node, dependencies)
            case ir.Section(_, body):
                _collect_dependencies(body, control_node, dependencies)


def _filter_block(block: ir.Block, live_nodes: set[object]) -> ir.Block:
    """Return `block` without dead assignments, empty trailing branches or empty sections."""
    live_statements: list[ir.Statement] = []
    for statement in block:
        match statement:
            case ir.Set(ir.Variable() as target) if target not in live_nodes:
                pass
            case ir.If():
                branches = [
                    (condition, _filter_block(branch, live_nodes))
                    for condition, branch in statement.branches
                ]
                otherwise = _filter_block(statement.otherwise, live_nodes)
                while branches and not otherwise and not branches[-1][1]:
                    branches.pop()
                if branches:
                    live_statements.append(ir.If(tuple(branches), otherwise))
            case ir.Switch(cases):
                live_cases = ((state, _filter_block(case, live_nodes)) for state, case in cases)
                live_statements.append(ir.Switch(tuple(live_cases)))
            case ir.Section(_, body):
                if live_body := _filter_block(body, live_nodes):
                    live_statements.append(dataclasses.replace(statement, body=live_body))
            case _:
                live_statements.append(statement)
    return tuple(live_statements)
