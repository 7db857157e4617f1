"""Compilation of an expression to a stack program, and its evaluation on a row of values."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hardwire._jit import Pointer, compile_callback, kernel, subroutine
from hardwire.errors import suggest_names
from hardwire.language.conditions import SIGN_RELATIONS, Vocabulary, resolve_code, resolve_name
from hardwire.language.parse import Node
from hardwire.machine import Symbols

_OPERATIONS = (
    "number", "name", "abs", "sqrt", "exp", "log", "sin", "cos", "not",
    "+", "-", "*", "/", "^", "min", "max", "<", "<=", ">", ">=", "=", "!=", "and", "or",
)  # fmt: skip
"""The opcode of an operation is its index."""
_NUMBER, _NAME, _ABS, _SQRT, _EXP, _LOG, _SIN, _COS, _NOT = range(9)
_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _POWER, _MIN, _MAX = range(9, 16)
_LT, _LE, _GT, _GE, _EQ, _NE, _AND, _OR = range(16, 24)
_FUNCTIONS = (*_OPERATIONS[_ABS:_NOT], "min", "max")


def iterate_names(node: Node) -> Iterator[Node]:
    """Yield the name leaves of `node` that must refer to variables.

    A leaf on the right of "=" or "!=" is skipped, because it may be a symbol.
    """
    if node.kind == "name":
        yield node
    is_compared_with_leaf = node.kind in ("=", "!=") and not node.children[1].children
    for child in node.children[:1] if is_compared_with_leaf else node.children:
        yield from iterate_names(child)


def assemble_expression(node: Node, vocabulary: Vocabulary) -> NDArray[np.float64]:
    """Return the stack program that evaluates `node`.

    The array holds the instruction count, an (opcode, argument) pair for each instruction, and
    space for the stack. A variable reads the row at its index in `vocabulary`. A condition
    evaluates to 1 or 0.
    """
    words: list[float] = []
    for operation, argument in _emit_instructions(node, vocabulary):
        words += _OPERATIONS.index(operation), argument
    instruction_count = len(words) // 2
    stack = [0] * instruction_count
    return np.array([instruction_count, *words, *stack], float)


def _emit_instructions(node: Node, vocabulary: Vocabulary) -> Iterator[tuple[str, float]]:
    """Yield the (operation, argument) pairs of `node` in postfix order."""
    children = node.children
    if node.kind in ("is", "=", "!=") and children[0].kind == "name":
        name = resolve_name(children[0], vocabulary)
        domain = vocabulary[name]
        if isinstance(domain, Symbols):
            yield "name", list(vocabulary).index(name)
            yield "number", resolve_code(children[1], name, domain)
            yield node.kind.replace("is", "="), 0
            return
    if node.kind == "number":
        yield "number", float(node.text)
    elif node.kind == "name":
        name = resolve_name(node, vocabulary)
        if isinstance(vocabulary[name], Symbols):
            raise node.create_error(f'"{name}" holds symbols, not numbers. Test it with "is".')
        yield "name", list(vocabulary).index(name)
    elif node.kind == "is":
        yield from _emit_instructions(children[0], vocabulary)
        yield "number", 0
        yield SIGN_RELATIONS[resolve_name(children[1], SIGN_RELATIONS, "a number cannot be")], 0
    else:
        operation = node.text if node.kind == "call" else node.kind
        if node.kind == "call" and operation not in _FUNCTIONS:
            hint = suggest_names(operation, _FUNCTIONS) or f" Choose from: {', '.join(_FUNCTIONS)}."
            raise node.create_error(f'no function "{operation}".{hint}')
        is_unary = _OPERATIONS.index(operation) < _ADD
        if is_unary != (len(children) == 1):
            expected = "one argument" if is_unary else "two or more arguments"
            raise node.create_error(f"{operation} takes {expected}.")
        for index, child in enumerate(children):
            yield from _emit_instructions(child, vocabulary)
            if index or is_unary:
                yield operation, 0


def _run_program(
    unused_first: Pointer, unused_second: Pointer, row: Pointer, program: Pointer
) -> int:
    """Evaluate `program` on `row`, and return the index in `program` of the top of the stack.

    The unused parameters give it the four-pointer signature that `compile_callback` requires.
    """
    instruction_count = int(program[0])
    top = 2 * instruction_count
    for offset in range(1, 2 * instruction_count, 2):
        opcode = int(program[offset])
        if opcode <= _NAME:
            top += 1
            argument = program[offset + 1]
            result = row[int(argument)] if opcode == _NAME else argument
        elif opcode <= _NOT:
            operand = program[top]
            if opcode == _ABS:
                result = abs(operand)
            elif opcode == _SQRT:
                result = math.sqrt(operand)
            elif opcode == _EXP:
                result = math.exp(operand)
            elif opcode == _LOG:
                result = math.log(operand)
            elif opcode == _SIN:
                result = math.sin(operand)
            elif opcode == _COS:
                result = math.cos(operand)
            else:
                result = 1.0 if operand == 0 else 0.0
        else:
            top -= 1
            left, right = program[top], program[top + 1]
            if opcode == _ADD:
                result = left + right
            elif opcode == _SUBTRACT:
                result = left - right
            elif opcode == _MULTIPLY:
                result = left * right
            elif opcode == _DIVIDE:
                result = left / right
            elif opcode == _POWER:
                result = left**right
            elif opcode == _MIN:
                result = min(left, right)
            elif opcode == _MAX:
                result = max(left, right)
            else:
                if opcode == _LT:
                    is_true = left < right
                elif opcode == _LE:
                    is_true = left <= right
                elif opcode == _GT:
                    is_true = left > right
                elif opcode == _GE:
                    is_true = left >= right
                elif opcode == _EQ:
                    is_true = left == right
                elif opcode == _NE:
                    is_true = left != right
                elif opcode == _AND:
                    is_true = left != 0 and right != 0
                else:
                    is_true = left != 0 or right != 0
                result = 1.0 if is_true else 0.0
        program[top] = result
    return top


_run_compiled_program = subroutine(_run_program)


@kernel
def evaluate_expression(program: Any, row: Any) -> float:
    """Return the value of `program` on `row`. A plant can call this. It overwrites the stack."""
    return float(program[_run_compiled_program(row, row, row, program)])


def get_evaluator_address() -> int:
    """Return the address of the evaluator as a C function of four pointers.

    The last two are a row and a program, which the caller must not share because its stack is
    overwritten. The function returns the index in the program at which it stored the result.
    """
    return compile_callback(_run_program)
