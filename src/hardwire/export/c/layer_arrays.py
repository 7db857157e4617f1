"""The local arrays of NAME_step that hold the signals of uniform blocks."""

from collections.abc import Iterable
from typing import NamedTuple

from hardwire.export import ir
from hardwire.export.c.identifiers import Identifiers
from hardwire.export.formatting import INDENT, format_comment


class LayerArray(NamedTuple):
    identifier: str
    signals: tuple[ir.Variable, ...]


class LayerArrays:
    """Maps each signal of the layers that have been printed to its array element."""

    def __init__(self, identifiers: Identifiers) -> None:
        self._identifiers = identifiers
        self._arrays: dict[ir.Expression, LayerArray] = {}

    def __contains__(self, value: ir.Expression) -> bool:
        return value in self._arrays

    def define_array(self, block_name: str, signals: tuple[ir.Variable, ...]) -> str:
        """Define an enumerator for the index of each of `signals`, and return the array's name."""
        array = LayerArray(self._identifiers.get_variable_name("layer", block_name), signals)
        self._arrays |= dict.fromkeys(signals, array)
        lines = self._identifiers.block_tables
        heading = f"Indices into {array.identifier}[], and the columns of its biases and weights."
        lines += format_comment(heading), "enum {"
        for index, signal in enumerate(signals):
            enumerator = self._get_enumerator(signal)
            line = f"{INDENT}{enumerator} = {index}{',' if index < len(signals) - 1 else ''}"
            if not enumerator.endswith(f"_{signal.name}"):
                line += " " + format_comment(f'"{signal.name}"')
            lines.append(line)
        lines += "};", ""
        return array.identifier

    def find_array(self, operands: Iterable[ir.Expression]) -> LayerArray | None:
        """Return the array that holds all of `operands`, or None if there is no such array."""
        first_array, *other_arrays = map(self._arrays.get, operands)
        return first_array if all(array is first_array for array in other_arrays) else None

    def format_element(self, signal: ir.Variable) -> str:
        return f"{self._arrays[signal].identifier}[{self._get_enumerator(signal)}]"

    def _get_enumerator(self, signal: ir.Variable) -> str:
        return self._identifiers.get_variable_name(f"{self._identifiers.prefix}_ROW", signal.name)
