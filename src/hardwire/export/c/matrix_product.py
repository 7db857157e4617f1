"""Formatting of a dense block as a constant table of weights and a loop."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from hardwire.export import ir
from hardwire.export.c.delay_lines import History
from hardwire.export.c.identifiers import Identifiers
from hardwire.export.c.layer_arrays import LayerArray, LayerArrays
from hardwire.export.c.syntax import select_type
from hardwire.export.constant_folding import build_clip, build_shift
from hardwire.export.formatting import INDENT, format_comment, format_list, format_offset
from hardwire.machine import Term
from hardwire.machine.blocks import (
    MIN_GATHERED_TAPS,
    WEIGHT_TYPES,
    get_element_bytes,
    select_weight_type,
    should_read_in_place,
)
from hardwire.machine.ranges import compute_hull

_READ_KINDS = {1: "byte", 2: "word", 4: "dword"}
"""The suffix of avr-libc's pgm_read function for each size in bytes."""

type _Columns = dict[ir.Expression, str]
"""The label of each element of the array of operands, in the order of that array."""


class _Row(NamedTuple):
    weights: dict[ir.Expression, int]
    """The nonzero weights, by operand."""
    bias: int


def _extract_row(product: ir.MatrixProduct, statement: ir.Let) -> _Row | None:
    """Return the sum of `statement`, or None if constant folding has left no work for the loop."""
    value = statement.value
    if isinstance(product, ir.Layer) and not isinstance(value, ir.Constant):
        value = product.sums[statement.target]
        if not isinstance(value, ir.Sum):
            return _Row({value: 1}, 0)
    if not isinstance(value, ir.Sum):
        return None
    return _Row({operand: weight for weight, operand in value.terms}, value.bias)


class MatrixPrinter:
    """Formats `product`. `format_cast` formats an expression as a value of a C type."""

    def __init__(
        self,
        product: ir.MatrixProduct,
        identifiers: Identifiers,
        history: History,
        layers: LayerArrays,
        format_cast: Callable[[ir.Expression, str], str],
    ) -> None:
        self._product = product
        self._name = product.name
        self._identifiers = identifiers
        self._history = history
        self._layers = layers
        self._format_cast = format_cast
        self._rows: dict[ir.Variable, _Row] = {}
        self.other_statements: list[ir.Statement] = []
        """The rows that the loop does not compute."""
        for statement in product.body:
            if isinstance(statement, ir.Let) and (row := _extract_row(product, statement)):
                self._rows[statement.target] = row
            else:
                self.other_statements.append(statement)
        self._weights = [weight for row in self._rows.values() for weight in row.weights.values()]
        used_operands = {operand for row in self._rows.values() for operand in row.weights}
        self._terms = {
            operand: term for operand, term in product.columns if operand in used_operands
        }
        taps = [operand for operand in self._terms if operand in history.indices]
        self._gathered_taps = sorted(taps, key=history.indices.__getitem__)
        if len(taps) < MIN_GATHERED_TAPS:
            self._gathered_taps = []
        gathered_taps = set(self._gathered_taps)
        self._copied_operands = [operand for operand in self._terms if operand not in gathered_taps]

    def format_statements(self) -> Iterator[str]:
        """Yield lines that compute each row, and register the tables that they read."""
        if not self._rows:
            return
        columns: _Columns
        if source := self._find_source_array():
            operands = source.identifier
            columns = {signal: f'"{signal.name}"' for signal in source.signals}
        else:
            operands = self._identifiers.get_variable_name("operands", self._name)
            columns = {
                operand: _describe_operand(self._terms[operand])
                for operand in (*self._copied_operands, *self._gathered_taps)
            }
            yield from self._format_gather(operands)
        if isinstance(self._product, ir.Layer):
            yield from self._format_layer(self._product, operands, columns)
        else:
            yield from self._format_sums(operands, columns)

    def _find_source_array(self) -> LayerArray | None:
        """Return the array of an earlier layer that the loop reads in place, if there is one."""
        array = self._layers.find_array(self._terms)
        column_bytes = get_element_bytes(self._weights) * len(self._rows)
        if array and should_read_in_place(len(self._terms), len(array.signals), column_bytes):
            return array
        return None

    def _format_layer(self, layer: ir.Layer, operands: str, columns: _Columns) -> Iterator[str]:
        """Yield lines that declare the array of `layer`, and fill it with the signals."""
        array = self._layers.define_array(self._name, tuple(self._rows))
        bias = self._define_vector(
            "biases",
            [row.bias for row in self._rows.values()],
            f'The bias of each signal of the block "{self._name}".',
            "row",
        )
        sum_range = compute_hull(layer.sums[variable].range for variable in self._rows)
        shifted_sum = build_shift(ir.Variable("sum", None, sum_range), layer.shift)
        value = self._format_cast(build_clip(shifted_sum, layer.limits), "int32_t")
        yield f"int16_t {array}[{len(self._rows)}];"
        yield from self._format_loop(
            operands,
            columns,
            bias,
            f"const int32_t value = {value};",
            f"{array}[row] = (int16_t)value;",
        )

    def _format_sums(self, operands: str, columns: _Columns) -> Iterator[str]:
        """Yield lines that declare a variable with the sum of each row."""
        sums = self._identifiers.get_variable_name("sums", self._name)
        yield f"int32_t {sums}[{len(self._rows)}];"
        yield from self._format_loop(operands, columns, "0", f"{sums}[row] = sum;")
        for index, (variable, row) in enumerate(self._rows.items()):
            c_type = select_type(variable.range)
            value = format_offset(f"{sums}[{index}]", row.bias)
            if c_type != "int32_t":
                value = f"({c_type})({value})"
            identifier = self._identifiers.get_variable_name(variable.role, variable.name)
            yield f"{c_type} {identifier} = {value};"

    def _format_loop(
        self, operands: str, columns: _Columns, initial_sum: str, *final_statements: str
    ) -> Iterator[str]:
        """Yield a loop that accumulates the `sum` of each `row`, then runs `final_statements`."""
        yield f"for (int row = 0; row < {len(self._rows)}; row++) {{"
        yield f"{INDENT}int32_t sum = {initial_sum};"
        yield f"{INDENT}for (int i = 0; i < {len(columns)}; i++) {{"
        yield f"{INDENT * 2}const int32_t weight = {self._define_weights(columns)};"
        yield f"{INDENT * 2}sum += weight * {operands}[i];"
        yield f"{INDENT}}}"
        yield from (INDENT + statement for statement in final_statements)
        yield "}"

    def _format_gather(self, operands: str) -> Iterator[str]:
        """Yield lines that declare the array `operands`, and copy each operand to it."""
        is_narrow = compute_hull(operand.range for operand in self._terms).is_within(ir.INT16)
        c_type = "int16_t" if is_narrow else "int32_t"
        yield f"{c_type} {operands}[{len(self._terms)}];"
        for index, operand in enumerate(self._copied_operands):
            yield f"{operands}[{index}] = {self._format_cast(operand, c_type)};"
        if self._gathered_taps:
            target_index = format_offset("i", len(self._copied_operands))
            yield f"for (int i = 0; i < {len(self._gathered_taps)}; i++) {{"
            yield f"{INDENT}{operands}[{target_index}] = m->history[{self._define_taps()}];"
            yield "}"

    def _define_taps(self) -> str:
        """Define the index in `history` of each gathered tap, and return a read of element i."""
        indices = [self._history.indices[tap] for tap in self._gathered_taps]
        comment = f'The indices into history[] of the last operands of "{self._name}".'
        return self._define_vector("taps", indices, comment, "i")

    def _define_vector(self, role: str, values: list[int], comment: str, index: str) -> str:
        """Define a table of `values`, and return a read of its element at `index`."""
        c_type = select_weight_type(values)
        table, declaration = self._declare_table(c_type, role, f"[{len(values)}]")
        self._identifiers.block_tables += (
            format_comment(comment),
            format_list(declaration, values, "};"),
            "",
        )
        return self._format_read(c_type, f"{table}[{index}]")

    def _define_weights(self, columns: _Columns) -> str:
        """Define the table of weights, and return a read of its element for operand i and row."""
        c_type = select_weight_type(self._weights)
        shape = f"[{len(columns)}][{len(self._rows)}]"
        table, declaration = self._declare_table(c_type, "weights", shape)
        lines = self._identifiers.block_tables
        lines.append(
            format_comment(f'The weights of the block "{self._name}": one line for each operand.')
        )
        if not isinstance(self._product, ir.Layer):  # A layer's enumerators name its columns.
            lines += (
                format_comment(f'Column {index}: "{variable.name}"')
                for index, variable in enumerate(self._rows)
            )
        lines.append(declaration)
        width = max(len(str(weight)) for weight in self._weights)
        for operand, label in columns.items():
            cells = (f"{row.weights.get(operand, 0):{width}}" for row in self._rows.values())
            lines.append(format_list("{", cells, f"}}, {format_comment(label)}", 1))
        lines += "};", ""
        return self._format_read(c_type, f"{table}[i][row]")

    def _declare_table(self, c_type: str, role: str, shape: str) -> tuple[str, str]:
        """Return the identifier of a table, and its definition up to the opening brace."""
        prefix = self._identifiers.prefix
        table = self._identifiers.get_variable_name(f"{prefix}_{role}", self._name)
        return table, f"static const {c_type} {table}{shape} {prefix}_FLASH = {{"

    def _format_read(self, c_type: str, element: str) -> str:
        _, byte_count = WEIGHT_TYPES[c_type]
        return f"({c_type}){self._identifiers.prefix}_READ({_READ_KINDS[byte_count]}, {element})"


def _describe_operand(term: Term) -> str:
    return f'"{term.of}"[-{term.last:d}]' if term.last else f'"{term.of}"'
