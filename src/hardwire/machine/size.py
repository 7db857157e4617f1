"""A fast estimate of the code size of the C export's NAME_step on a Cortex-M0.

The estimate is a linear model over counts of the constructs that compile to instructions. Its
coefficients are fitted to `arm-none-eabi-gcc -Os`. After a change to the C export,
`python -m tests.support.sizes` prints new coefficients.

A machine with a dense block, a delay line, a modulus or a wide input is "extended". Such machines
have coefficients of their own, which are fitted to be tight for model-based controllers and
for small neural networks.
"""

import collections
import math
from collections.abc import Iterable

from msgspec.structs import replace

from hardwire.machine.base import CODE_LIMIT, MISSING
from hardwire.machine.blocks import (
    MIN_GATHERED_TAPS,
    DenseBlock,
    get_element_bytes,
    should_read_in_place,
)
from hardwire.machine.model import (
    Among,
    Element,
    Guard,
    Largest,
    Link,
    Machine,
    Signal,
    iterate_rule_elements,
    list_operands,
)
from hardwire.machine.modular import plan_reduction

_BYTES_PER_CONSTRUCT = {
    "step": 0.0,
    "first sensor": 71.3,
    "second sensor": 49.1,
    "sensor": 25.3,
    "unused sensor": 36.9,
    "fault policy": 39.5,
    "stuck check": 80.8,
    "guard check": 10.8,
    "symbol input": 15.0,
    "delayed operand": 5.5,
    "far operand": 17.6,
    "term": 5.5,
    "product": 2.0,
    "constant byte": 0.8,
    "spilled term": 1.3,
    "reloaded term": 1.2,
    "shift": 8.4,
    "clip": 6.0,
    "carry": 14.9,
    "test": 4.0,
    "range check": 6.3,
    "argmax comparison": 13.5,
    "assignment": 2.0,
    "state": 13.8,
    "guard": 8.5,
    "output": 6.5,
}
_EXTENDED_BYTES_PER_CONSTRUCT = {
    "step": 0.0,
    "first sensor": 6.8,
    "second sensor": 76.9,
    "sensor": 27.6,
    "unused sensor": 0.0,
    "fault policy": 51.7,
    "stuck check": 80.0,
    "guard check": 10.0,
    "symbol input": 43.7,
    "delayed operand": 8.9,
    "far operand": 2.5,
    "term": 4.0,
    "product": 6.8,
    "constant byte": 0.1,
    "spilled term": 0.0,
    "reloaded term": 0.0,
    "shift": 0.0,
    "clip": 1.5,
    "carry": 12.0,
    "test": 6.8,
    "range check": 6.0,
    "argmax comparison": 13.0,
    "assignment": 6.7,
    "state": 13.9,
    "guard": 20.0,
    "output": 7.7,
    "delay loop": 24.4,
    "delay line": 0.6,
    "wide input": 3.8,
    "table": 38.4,
    "table row": 28.9,
    "layer": 84.4,
    "gather loop": 29.0,
    "gathered operand": 1.2,
    "copied operand": 5.8,
    "previous input": 11.9,
    "clip call": 4.0,
    "clip bound byte": 0.0,
    "clip bound": 8.6,
    "mask": 4.0,
    "correction": 23.2,
    "tested correction": 54.5,
}

_PRODUCT_TERM_BYTES = 10
"""The size of loading and multiplying the second operand of a product term."""
_RATE_LIMIT_BYTES = 48
_DWELL_LIMIT_BYTES = 110
_MIN_SIGNALS_FOR_SHARED_CLIPS = 6
_MAX_REGISTER_OPERANDS = 4
"""With more operands than this, some are spilled and loaded again for each term."""
_MAX_NEAR_OPERANDS = 8
"""The number of operands that the immediate offset of a short load instruction can address."""


def code_bytes(machine: Machine) -> int:
    """Return a conservative estimate of the flash bytes used by NAME_step and its helpers."""
    counts = count_constructs(machine)
    costs = _EXTENDED_BYTES_PER_CONSTRUCT if is_extended(machine) else _BYTES_PER_CONSTRUCT
    fitted_bytes = sum(costs[name] * count for name, count in counts.items())
    return count_fixed_bytes(machine) + math.ceil(fitted_bytes)


def is_extended(machine: Machine) -> bool:
    has_modulus = any(signal.modulus for signal in machine.signals)
    return bool(machine.blocks or machine.delay_lengths or machine.has_wide_inputs or has_modulus)


def has_shared_clips(machine: Machine) -> bool:
    """Return whether C clips in a function that is not inlined, which saves flash if many do."""
    return bool(machine.blocks) and len(machine.signals) >= _MIN_SIGNALS_FOR_SHARED_CLIPS


def count_table_bytes(machine: Machine) -> int:
    """Return the size of the constant tables of weights and biases."""
    array_lengths = _map_array_lengths(machine)
    table_bytes = 0
    for name, block in machine.blocks.items():
        if name in array_lengths:
            table_bytes += block.column_bytes * array_lengths[name]
        elif block.uses_table:
            table_bytes += block.table_bytes
        if block.is_layer:
            biases = [row.element.bias for row in block.rows]
            table_bytes += get_element_bytes(biases) * len(biases)
    return table_bytes


def count_fixed_bytes(machine: Machine) -> int:
    """Return the bytes for constant tables, products and output limits, which are not fitted."""
    rate_count = sum(bool(output.rate) for output in machine.outputs)
    dwell_count = sum(bool(output.dwell) for output in machine.outputs)
    limit_bytes = _RATE_LIMIT_BYTES * rate_count + _DWELL_LIMIT_BYTES * dwell_count
    terms = (term for element in machine.iterate_elements() for term in element.terms)
    product_count = sum(term.times is not None for term in terms)
    return count_table_bytes(machine) + limit_bytes + _PRODUCT_TERM_BYTES * product_count


def _map_layer_rows(machine: Machine) -> dict[str, str]:
    """Map the name of each signal that C stores in an array to the name of its block."""
    return {
        row.name: name
        for name, block in machine.blocks.items()
        if block.is_layer
        for row in block.rows
    }


def _map_array_lengths(machine: Machine) -> dict[str, int]:
    """Map the name of each block that reads a layer's array in place to that array's length."""
    layer_rows = _map_layer_rows(machine)
    array_lengths = {}
    for name, block in machine.blocks.items():
        columns = block.list_used_columns()
        sources = {None if term.last else layer_rows.get(term.of) for term in columns}
        if block.uses_table and len(sources) == 1 and (source := sources.pop()) is not None:
            array_length = len(machine.blocks[source].rows)
            if should_read_in_place(len(columns), array_length, block.column_bytes):
                array_lengths[name] = array_length
    return array_lengths


def count_constructs(machine: Machine) -> dict[str, int]:
    """Return how often each construct of the linear model occurs in `machine`."""
    counter = _ConstructCounter()
    counts = counter.counts
    tables = {name: block for name, block in machine.blocks.items() if block.uses_table}
    layer_rows = _map_layer_rows(machine)
    scalar_signals = [signal for signal in machine.signals if signal.name not in layer_rows]
    for signal in scalar_signals:
        counts["carry"] += signal.carry
        is_in_table = signal.block in tables
        counter.count_element(replace(signal.element, terms=()) if is_in_table else signal.element)
    for rule in machine.iterate_rules():
        counter.count_rule(rule)

    operands = counter.operands
    operand_names = {name for name, _ in operands}
    operand_names.update(column.of for block in tables.values() for column in block.columns)
    protected_names = {input_spec.name for input_spec in machine.inputs if input_spec.is_protected}
    sensors = [input_spec for input_spec in machine.inputs if input_spec.is_sensor]
    custom_sensors = [sensor for sensor in sensors if sensor.has_custom_policy]
    default_sensor_names = {sensor.name for sensor in sensors if not sensor.has_custom_policy}
    used_sensor_count = len((operand_names | protected_names) & default_sensor_names)
    if is_extended(machine):
        counts |= _count_extended_constructs(machine, tables)
        counts |= _count_clips(machine, scalar_signals)
    return counts | {
        "step": 1,
        # The compiler inlines the helper that reads a sensor unless it has a second call site.
        "first sensor": int(len(default_sensor_names) > 0),
        "second sensor": int(used_sensor_count > 1),
        "sensor": used_sensor_count,
        "unused sensor": len(default_sensor_names) - used_sensor_count,
        "fault policy": len(custom_sensors),
        "stuck check": sum(bool(sensor.stuck_after) for sensor in custom_sensors),
        "guard check": sum(
            len(protected_names.intersection(list_operands(guard))) for guard in machine.guards
        ),
        "symbol input": len(machine.inputs) - len(sensors),
        "delayed operand": sum(delay > 0 for _, delay in operands),
        "far operand": max(len(operands) - _MAX_NEAR_OPERANDS, 0),
        "spilled term": counts["term"] if len(operands) > _MAX_REGISTER_OPERANDS else 0,
        # A store to out[] may alias any int16 in memory, so operands are loaded again after it.
        "reloaded term": counts["term"] if len(machine.outputs) > 1 else 0,
        "state": len(machine.states) - 1,
        "guard": len(machine.guards),
        "output": len(machine.outputs),
    }


def _count_extended_constructs(machine: Machine, tables: dict[str, DenseBlock]) -> dict[str, int]:
    """Return the counts that only extended machines have. `tables` are the blocks with a table."""
    counts: collections.Counter[str] = collections.Counter()
    counts["delay loop"] = int(bool(machine.delay_lengths))
    counts["delay line"] = len(machine.delay_lengths)
    counts["wide input"] = len(machine.inputs) if machine.has_wide_inputs else 0
    array_lengths = _map_array_lengths(machine)
    for name, block in tables.items():
        columns = [] if name in array_lengths else block.list_used_columns()
        tap_count = sum(bool(term.last) and term.of in machine.delay_lengths for term in columns)
        gathered_count = tap_count if tap_count >= MIN_GATHERED_TAPS else 0
        if block.is_layer:
            counts["layer"] += 1
        else:
            counts["table"] += 1
            counts["table row"] += len(block.rows)
        counts["gather loop"] += gathered_count > 0
        counts["gathered operand"] += gathered_count
        counts["copied operand"] += len(columns) - gathered_count
    terms = (term for element in machine.iterate_elements() for term in element.terms)
    delayed_names = {term.of for term in terms if term.last}
    counts["previous input"] = sum(spec.name in delayed_names for spec in machine.inputs)
    for signal in machine.signals:
        if signal.modulus:
            shifted_range = machine.ranges.compute_unclipped_range(signal.element, signal.carry)
            mask_bits, corrections, _ = plan_reduction(shifted_range, signal.modulus)
            counts["mask"] += mask_bits > 0
            counts["correction"] += len(corrections)
    if any(rule.when for rule in machine.iterate_rules()):
        # The compiler may duplicate code to skip a test whose result a correction implies.
        counts["tested correction"] = counts["correction"]
    return counts


def _count_clips(machine: Machine, signals: Iterable[Signal]) -> dict[str, int]:
    """Return counts for the clips of `signals` and of rules. C omits each unreachable bound."""
    definitions = [(signal.element, signal.carry, signal.modulus) for signal in signals]
    for rule in machine.iterate_rules():
        values = iterate_rule_elements(replace(rule, when=()))
        definitions += ((element, False, None) for element in values)
    counts: collections.Counter[str] = collections.Counter()
    for element, has_carry, modulus in definitions:
        low, high = machine.ranges.compute_unclipped_range(element, has_carry, modulus)
        bounds = [element.low] if low < element.low else []
        if high > element.high:
            bounds.append(element.high)
        if len(bounds) == 2 and has_shared_clips(machine):
            counts["clip call"] += 1
            if element.low == -element.high:
                bounds = [element.high]
        else:
            counts["clip bound"] += len(bounds)
        counts["clip bound byte"] += sum(map(_count_load_bytes, bounds))
    return counts


def _count_load_bytes(constant: int) -> int:
    """Return the bytes that load `constant`: one instruction, two, or a literal-pool load."""
    if -256 < constant < 256:
        return 2 if constant >= 0 else 4
    is_shifted_byte = 0 < constant < 256 * (constant & -constant)
    return 4 if is_shifted_byte else 6


class _ConstructCounter:
    def __init__(self) -> None:
        self.counts = dict.fromkeys(_BYTES_PER_CONSTRUCT, 0)
        self.operands: set[tuple[str, int]] = set()

    def count_rule(self, rule: Link | Guard) -> None:
        self.counts["test"] += len(rule.when)
        self.counts["assignment"] += len(rule.do)
        for condition in rule.when:
            if isinstance(condition, Element):
                self._count_sum(condition)
            else:
                self._count_set_test(
                    condition.codes if isinstance(condition, Among) else (MISSING,)
                )
        for assignment in rule.do:
            value = assignment.value
            if isinstance(value, Largest):
                self.counts["argmax comparison"] += len(value.codes) - 1
                self.counts["constant byte"] += sum(map(_count_load_bytes, value.codes))
                for element in value.elements:
                    self.count_element(element)
            elif isinstance(value, Element):
                self.count_element(value)
            else:
                self.counts["constant byte"] += _count_load_bytes(value)

    def count_element(self, element: Element) -> None:
        self._count_sum(element)
        self.counts["shift"] += element.shift > 0
        self.counts["clip"] += element.low >= -CODE_LIMIT or element.high <= CODE_LIMIT

    def _count_sum(self, element: Element) -> None:
        counts = self.counts
        counts["term"] += len(element.terms)
        if element.bias:
            counts["constant byte"] += _count_load_bytes(element.bias)
        for term in element.terms:
            self.operands.add((term.of, term.last))
            if term.times is not None:
                self.operands.add((term.times, 0))
            if abs(term.weight) > 1:
                counts["product"] += 1
                is_power_of_two = term.weight.bit_count() == 1
                if not is_power_of_two:
                    counts["constant byte"] += _count_load_bytes(term.weight)
            if term.among is not None:
                self._count_set_test(term.among)

    def _count_set_test(self, codes: tuple[int, ...]) -> None:
        """Count one range check for each maximal run of consecutive `codes`."""
        members = set(codes)
        self.counts["range check"] += sum(code - 1 not in members for code in members)
