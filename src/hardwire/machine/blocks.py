"""Dense blocks: consecutive signals that are computed as one matrix-vector product.

A block changes how its signals are stored and displayed, and never their values. A pass may
therefore treat them as ordinary signals, but should keep a uniform block uniform.
"""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from hardwire.errors import InputError
from hardwire.machine.model import Signal, Term
from hardwire.machine.ranges import Range

WEIGHT_TYPES = {
    "uint8_t": (Range(0, 2**8 - 1), 1),
    "int8_t": (Range(-(2**7), 2**7 - 1), 1),
    "int16_t": (Range(-(2**15), 2**15 - 1), 2),
    "int32_t": (Range(-(2**31), 2**31 - 1), 4),
}
"""The range and the size in bytes of each C type of a table of weights, narrowest first."""

MIN_GATHERED_TAPS = 6
"""C copies fewer taps of delay lines one by one, which takes less code than a loop."""

# The approximate Cortex-M0 code sizes from which a block's storage is selected.
_LOOP_BYTES = 60
_COLUMN_BYTES = 1
"""The size of copying an operand to the vector that the loop reads, less that of keeping it."""
_TERM_BYTES = 13
"""The size of one term of a plain sum."""
_MIN_COPY_BYTES = 4
"""The size of one load and one store."""


def select_weight_type(weights: Sequence[int]) -> str:
    """Return the narrowest of `WEIGHT_TYPES` that holds 0 and all of `weights`."""
    weight_range = Range(min(weights, default=0), max(weights, default=0))
    return next(
        name for name, (limits, _) in WEIGHT_TYPES.items() if weight_range.is_within(limits)
    )


def get_element_bytes(values: Sequence[int]) -> int:
    """Return the size of one element of a C table of `values`."""
    _, byte_count = WEIGHT_TYPES[select_weight_type(values)]
    return byte_count


def should_read_in_place(operand_count: int, array_length: int, column_bytes: int) -> bool:
    """Return whether a block whose operands are all in one array reads that array directly.

    Each other element of the array then needs `column_bytes` of zero weights.
    """
    return (array_length - operand_count) * column_bytes <= _MIN_COPY_BYTES * operand_count


class DenseBlock(NamedTuple):
    rows: tuple[Signal, ...]
    columns: tuple[Term, ...]
    """Each operand that any row reads, as a term with a weight of 1, by name and then by delay."""

    def get_column_indices(self, row: Signal) -> list[int]:
        """Return the column of each term of `row`."""
        indices = {(column.of, column.last): i for i, column in enumerate(self.columns)}
        return [indices[term.of, term.last] for term in row.element.terms]

    def get_weights(self, row: Signal) -> list[int]:
        """Return the weight of `row` in each column, which is 0 for an operand that it omits."""
        weights = [0] * len(self.columns)
        for index, term in zip(self.get_column_indices(row), row.element.terms, strict=True):
            weights[index] = term.weight
        return weights

    def list_nonzero_terms(self) -> list[Term]:
        return [term for row in self.rows for term in row.element.terms if term.weight]

    def list_used_columns(self) -> list[Term]:
        """Return the columns that have a nonzero weight."""
        operands = {(term.of, term.last) for term in self.list_nonzero_terms()}
        return [column for column in self.columns if (column.of, column.last) in operands]

    @property
    def column_bytes(self) -> int:
        """The size of the weights of one column in a C table."""
        weights = [term.weight for term in self.list_nonzero_terms()]
        return get_element_bytes(weights) * len(self.rows)

    @property
    def table_bytes(self) -> int:
        """The size of the weights of the used columns as a C table."""
        return self.column_bytes * len(self.list_used_columns())

    @property
    def uses_table(self) -> bool:
        """Whether the C export uses a table and a loop, because plain sums would be larger."""
        code_bytes = _LOOP_BYTES + _COLUMN_BYTES * len(self.list_used_columns())
        return self.table_bytes + code_bytes < _TERM_BYTES * len(self.list_nonzero_terms())

    @property
    def is_uniform(self) -> bool:
        """Whether there are several rows, with one shift and clip, and no carry or modulus."""
        if len(self.rows) < 2 or any(row.carry or row.modulus for row in self.rows):
            return False
        elements = (row.element for row in self.rows)
        return len({(element.shift, element.low, element.high) for element in elements}) == 1

    @property
    def is_layer(self) -> bool:
        """Whether the loop of the C export also adds the bias, shifts, clips and fills an array."""
        return self.is_uniform and self.uses_table


def collect_blocks(signals: Sequence[Signal]) -> dict[str, DenseBlock]:
    """Return the blocks of `signals` by name. Raise InputError if one is not a matrix product."""
    blocks: dict[str, DenseBlock] = {}
    for name, group in itertools.groupby(signals, lambda signal: signal.block):
        if name is None:
            continue
        if name in blocks:
            raise InputError(f'block "{name}": its signals must be consecutive')
        rows = tuple(group)
        resets = {row.name: row.reset for row in rows}
        for row in rows:
            _validate_row(row, resets)
        blocks[name] = DenseBlock(rows, _list_columns(rows))
    return blocks


def _list_columns(rows: Sequence[Signal]) -> tuple[Term, ...]:
    delays_by_name = collections.defaultdict(set)
    for row in rows:
        for term in row.element.terms:
            delays_by_name[term.of].add(term.last)
    return tuple(
        Term(1, name, delay) for name, delays in delays_by_name.items() for delay in sorted(delays)
    )


def _validate_row(row: Signal, resets: dict[str, int | None]) -> None:
    """Raise InputError if `row` is invalid. `resets` has the reset value of each row."""
    location = f'block "{row.block}", signal "{row.name}"'
    terms = row.element.terms
    if row.element.adaptive or any(term.among is not None for term in terms):
        raise InputError(f'{location}: it cannot be adaptive, or have a term with "among"')
    if row.element.has_products:
        raise InputError(
            f'{location}: it cannot have a term with "times". Compute the product in a signal '
            "before the block."
        )
    for (name, delay), count in collections.Counter((term.of, term.last) for term in terms).items():
        if count > 1:
            raise InputError(f'{location}: it has {count} terms that read "{name}" with one delay')
        # Without a reset value, `last` is the current value in the first step.
        if name in resets and (not delay or resets[name] is None):
            raise InputError(
                f'{location}: "{name}" is in the same block, so it must be read with "last" and '
                "have a reset value"
            )
