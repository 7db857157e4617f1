"""The delay lines of a C header. They share one array, so that one loop advances them all."""

import itertools
from collections.abc import Iterator

from hardwire.export import ir
from hardwire.export.c.identifiers import Identifiers
from hardwire.export.formatting import INDENT, format_offset


class History:
    """The member `history` of NAME_t, which holds the delay lines of `step` end to end.

    `indices` maps each tap to its index, and `line_starts` maps the name of each signal to the
    enumerator and the index of its first tap.
    """

    def __init__(self, step: ir.Step, identifiers: Identifiers) -> None:
        self.indices: dict[ir.Expression, int] = {}
        self.line_starts: dict[str, tuple[str, int]] = {}
        self._index_texts: dict[ir.Expression, str] = {}
        self._reset_values: list[int | None] = []
        for name, taps in step.delay_lines.items():
            enumerator = identifiers.get_variable_name(f"{identifiers.prefix}_DELAY", name)
            self.line_starts[name] = enumerator, len(self.indices)
            for offset, tap in enumerate(taps):
                self.indices[tap] = len(self._reset_values)
                self._index_texts[tap] = format_offset(enumerator, offset)
                self._reset_values.append(tap.reset)

    def format_index(self, tap: ir.Expression) -> str:
        return self._index_texts[tap]

    def format_shift(self) -> list[str]:
        """Return lines that move every element up by one. The first taps are assigned afterward."""
        # A compiler would replace the usual descending copy with a call of memmove.
        return [
            "int16_t newer = 0;",
            f"for (int i = 0; i < {len(self.indices)}; i++) {{",
            f"{INDENT}const int16_t older = m->history[i];",
            f"{INDENT}m->history[i] = newer;",
            f"{INDENT}newer = older;",
            "}",
        ]

    def format_reset(self) -> Iterator[str]:
        """Yield a loop for each run of elements that have the same reset value."""
        start = 0
        for reset_value, run in itertools.groupby(self._reset_values):
            stop = start + len(list(run))
            yield f"for (int i = {start}; i < {stop}; i++) {{"
            yield f"{INDENT}m->history[i] = {reset_value};"
            yield "}"
            start = stop
