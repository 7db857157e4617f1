"""The assembler, which flattens a machine into the int32 array that the interpreter executes.

The bytecode starts with a header of counts and offsets, followed by the input records. Records
refer to other records by offset, and to memory by slot index. Floats are stored as float32 bits.

    input    coder kind; two coder parameters: 2^k (float) and zero or the modulus, or the code
             count and the first integer, or the code count and the offset of the cut points
             (floats); the valid range, in codes or for cuts as floats; fault policy; substitute
             code; stuck_after; the first of the two stuck-detection slots
    signal   element offset, carry flag, a flag that is set if there is no reset value, modulus (0
             if none), block offset (0 if none)
    block    the offset of its first row's element, column count, then the slot of each column
    delay    a count, then per delay line: the signal's PREVIOUS_BANK slot, first slot, slot count
    output   safe code, zero, scale (float), low (float), high (float), rate (0 if there is neither
             a rate nor a dwell limit), minimum steps on, minimum steps off, discrete flag, the slot
             of the input that bypasses the limits (0 if none)
    state    the offset of the first link, or 0 for a terminal state
    rule     the offset of the next rule (0 if none), next state, condition count, assignment count,
             one element offset per condition, then per assignment: its slot, an argmax size n, and
             n pairs of element offset and code (if n is 0, one element offset)
    element  bias, shift, low, high, plain term count, nonlinear term count, then (weight, slot) per
             plain term, and per nonlinear term (weight, slot, set offset) or, for a product,
             (weight, slot, negated slot of `times`). In a block: one weight per column
    adaptive a count, then per adaptive signal: element offset, slot, bound, chance
    set      minimum code, maximum code, then a membership flag for each code in that range

Every condition is assembled as an element. Memory is an int32 array with a three-word header,
followed by four banks. Then each input with stuck_after has two slots: its previous valid code,
and the number of consecutive valid readings with that code. Then come the delay lines, each from a
delay of two steps upward, and last a buffer in which the operands of a block are contiguous.
"""

import itertools
import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from hardwire._typing import Words
from hardwire.machine.base import (
    CODE_LIMIT,
    HOLD_COUNTER_RESET,
    MISSING,
    MISSING_INPUT_HOLD_STEPS,
    SUM_LIMIT,
)
from hardwire.machine.coders import FLOAT32_MAX, Cuts, Linear, Scaled
from hardwire.machine.model import (
    Condition,
    Element,
    Guard,
    Input,
    Largest,
    Link,
    Machine,
    Missing,
    Output,
    Signal,
    Term,
    convert_to_among,
    list_operands,
)

# Fields of the bytecode header.
N_INPUTS, N_SIGNALS, N_OUTPUTS = range(3)
SIGNAL_TABLE, OUTPUT_TABLE, STATE_TABLE, FIRST_GUARD, HAS_HISTORY, ADAPTIVE_TABLE = range(3, 9)
DELAY_TABLE, OPERAND_BUFFER = range(9, 11)
HEADER_SIZE = 11

# Fields of an input record. The meaning of fields 1 and 2 depends on the coder kind.
CODER_KIND = 0
LINEAR_GAIN = CODE_COUNT = 1
LINEAR_ZERO = CODER_MODULUS = FIRST_INTEGER = CUT_POINTS = 2
VALID_LOW, VALID_HIGH, FAULT_POLICY, SUBSTITUTE_CODE, STUCK_AFTER, STUCK_SLOT = range(3, 9)
INPUT_SIZE = 9
LINEAR_CODER, WIDE_CODER, MODULAR_CODER, CUTS_CODER, DISCRETE_CODER = range(5)
POLICY_SAFE, POLICY_CLAMP, POLICY_HOLD, POLICY_SUBSTITUTE, POLICY_UNOBSERVED = range(5)

# Fields of a signal record.
SIGNAL_ELEMENT, HAS_CARRY, HAS_NO_RESET, MODULUS, BLOCK = range(5)
SIGNAL_SIZE = 5

# Fields of a block record.
FIRST_ROW, N_COLUMNS, COLUMNS = range(3)

# Fields of a delay record.
DELAY_SOURCE, DELAY_START, DELAY_LENGTH = range(3)
DELAY_SIZE = 3

# Fields of an output record.
SAFE_CODE, DECODER_ZERO, DECODER_SCALE, DECODER_LOW, DECODER_HIGH = range(5)
RATE, MIN_ON_STEPS, MIN_OFF_STEPS, IS_DISCRETE, BYPASS_SLOT = range(5, 10)
OUTPUT_SIZE = 10

# Fields of a rule record.
NEXT_RULE, NEXT_STATE, N_CONDITIONS, N_ASSIGNMENTS, CONDITIONS = range(5)

# Fields of an element record.
BIAS, SHIFT, LOW, HIGH, N_PLAIN_TERMS, N_NONLINEAR_TERMS, TERMS = range(7)

# Fields of an adaptive record.
ADAPTIVE_ELEMENT, ADAPTIVE_SLOT, ADAPTIVE_BOUND, ADAPTIVE_CHANCE = range(4)
ADAPTIVE_SIZE = 4

# Slots of the memory header. A step is live, and not stalled, if no input has timed out.
STATE = 0
WAS_LIVE = 1  # Whether the previous step was live. It is 0 before the first step.
IS_LIVE = 2
BANKS = 3  # The first slot of the first bank.

# Each bank has one slot for every input, signal and output, in that order.
CURRENT_BANK = 0  # The code in the current step.
PREVIOUS_BANK = 1  # The code in the previous step.
AUXILIARY_BANK = 2  # Input: hold counter. Signal: remainder. Output: code before limits and guards.
PENDING_BANK = 3  # Signal: the value that a link assigned, or UNSET. Output: dwell timer.
_BANK_COUNT = 4
UNSET = MISSING


@dataclass(frozen=True)
class Program:
    """The `bytecode` of a machine, and the initial `memory` of a run.

    `element_offsets` locates each element in the order of `Machine.iterate_elements`, and
    `weight_offsets` the weight of each of its terms, so that a search can change weights without
    constructing a machine.
    """

    bytecode: Words
    memory: Words
    element_offsets: tuple[int, ...]
    weight_offsets: tuple[tuple[int, ...], ...]


def assemble_program(machine: Machine) -> Program:
    return _Assembler(machine).build_program()


def _is_plain(term: Term) -> bool:
    return term.among is None and term.times is None


def _list_weight_offsets(element: Element, record: int) -> list[int]:
    """Return the offset of each term's weight, for an `element` that is not in a block."""
    plain_offset = record + TERMS
    nonlinear_offset = plain_offset + 2 * sum(map(_is_plain, element.terms))
    offsets = []
    for term in element.terms:
        if _is_plain(term):
            offsets.append(plain_offset)
            plain_offset += 2
        else:
            offsets.append(nonlinear_offset)
            nonlinear_offset += 3
    return offsets


def _encode_float(value: float) -> int:
    """Return the int32 that has the bit pattern of `value` as a float32."""
    return int(struct.unpack("i", struct.pack("f", value))[0])


def remove_range_limits(bytecode: Words, input_indices: Sequence[int]) -> None:
    """Make any reading valid for the continuous inputs `input_indices`, in each row of `bytecode`.

    Codes may then exceed int16. Only the interpreter, which sums in 64 bits, can run the result.
    """
    programs = np.atleast_2d(bytecode)
    records = HEADER_SIZE + INPUT_SIZE * np.array(input_indices, np.int64)
    records = records[programs[0, records + CODER_KIND] != MODULAR_CODER]
    is_linear = programs[0, records + CODER_KIND] != CUTS_CODER
    programs[:, records + VALID_LOW] = np.where(is_linear, -SUM_LIMIT, _encode_float(-math.inf))
    programs[:, records + VALID_HIGH] = np.where(is_linear, SUM_LIMIT, _encode_float(math.inf))


def read_back_weights(machine: Machine, bytecode: Words) -> Machine:
    """Return `machine` with the weights, biases and shifts in `bytecode`, a copy of its program."""
    words = bytecode.tolist()
    program = machine.runtime.program
    locations = zip(program.element_offsets, program.weight_offsets, strict=True)

    def read_element(element: Element) -> Element:
        record, weight_offsets = next(locations)
        terms = tuple(
            replace(term, weight=words[offset])
            for term, offset in zip(element.terms, weight_offsets, strict=True)
        )
        return replace(element, terms=terms, bias=words[record + BIAS], shift=words[record + SHIFT])

    return machine.map_elements(read_element)


def _encode_policy(input_spec: Input) -> tuple[int, int]:
    """Return the FAULT_POLICY and SUBSTITUTE_CODE fields of `input_spec`."""
    if isinstance(input_spec.on_fault, int):
        return POLICY_SUBSTITUTE, input_spec.on_fault
    if not input_spec.is_sensor:
        return POLICY_UNOBSERVED, 0
    return {"safe": POLICY_SAFE, "hold": POLICY_HOLD, None: POLICY_CLAMP}[input_spec.on_fault], 0


class _Assembler:
    """`_encode` methods return a record's words. `_emit` methods append and return the offset."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._name_indices = {name: i for i, name in enumerate(machine.names)}
        self._state_indices = {state.name: i for i, state in enumerate(machine.states)}
        self._sensors = {
            input_spec.name: input_spec for input_spec in machine.inputs if input_spec.is_sensor
        }
        self._signal_names = {signal.name for signal in machine.signals}
        self._memory_size = BANKS + _BANK_COUNT * len(self._name_indices)
        self._bytecode = [0] * (HEADER_SIZE + INPUT_SIZE * len(machine.inputs))
        self._set_offsets: dict[tuple[int, ...], int] = {}
        self._element_offsets: list[int] = []
        self._weight_offsets: list[tuple[int, ...]] = []
        self._delay_starts: dict[str, int] = {}
        self._block_offsets: dict[str, int] = {}

    def build_program(self) -> Program:
        machine = self._machine
        bytecode = self._bytecode
        bytecode[N_INPUTS] = len(machine.inputs)
        bytecode[N_SIGNALS] = len(machine.signals)
        bytecode[N_OUTPUTS] = len(machine.outputs)
        input_table = list(itertools.chain.from_iterable(map(self._encode_input, machine.inputs)))
        bytecode[HEADER_SIZE : HEADER_SIZE + len(input_table)] = input_table
        bytecode[DELAY_TABLE] = self._emit_delay_table()
        column_counts = (len(block.columns) for block in machine.blocks.values())
        bytecode[OPERAND_BUFFER] = self._allocate_slots(max(column_counts, default=0))

        signal_table: list[int] = []
        adaptive_table: list[int] = []
        for signal in machine.signals:
            if signal.block is None:
                element_offset = self._emit_tracked_element(signal.element)
                block_offset = 0
            else:
                element_offset, block_offset = self._emit_block_row(signal, signal.block)
            signal_table += element_offset, signal.carry, signal.reset is None
            signal_table += signal.modulus or 0, block_offset
            if adaptive := signal.element.adaptive:
                slot = self._get_slot(signal.name, CURRENT_BANK)
                adaptive_table += element_offset, slot, adaptive.bound, adaptive.chance
        bytecode[SIGNAL_TABLE] = self._emit_words(signal_table)
        adaptive_count = len(adaptive_table) // ADAPTIVE_SIZE
        bytecode[ADAPTIVE_TABLE] = self._emit_words((adaptive_count, *adaptive_table))

        output_table = itertools.chain.from_iterable(map(self._encode_output, machine.outputs))
        bytecode[OUTPUT_TABLE] = self._emit_words(output_table)
        state_table = [self._emit_rule_list(state.links) for state in machine.states]
        bytecode[STATE_TABLE] = self._emit_words(state_table)
        bytecode[FIRST_GUARD] = self._emit_rule_list(machine.guards)
        reads_previous_step = any(
            term.last for element in machine.iterate_elements() for term in element.terms
        )
        bytecode[HAS_HISTORY] = reads_previous_step or bool(machine.signals)
        return Program(
            np.array(bytecode, np.int32),
            self._build_initial_memory(),
            tuple(self._element_offsets),
            tuple(self._weight_offsets),
        )

    def _build_initial_memory(self) -> Words:
        memory = np.zeros(self._memory_size, np.int32)
        for signal in self._machine.signals:
            memory[self._get_slot(signal.name, PREVIOUS_BANK)] = signal.reset or 0
            memory[self._get_slot(signal.name, PENDING_BANK)] = UNSET
            for delay in range(2, self._machine.delay_lengths.get(signal.name, 1) + 1):
                memory[self._get_operand_slot(Term(1, signal.name, delay))] = signal.reset or 0
        for output in self._machine.outputs:
            memory[self._get_slot(output.name, PREVIOUS_BANK)] = output.safe
        return memory

    def _get_slot(self, name: str, bank: int) -> int:
        return BANKS + bank * len(self._name_indices) + self._name_indices[name]

    def _get_operand_slot(self, term: Term) -> int:
        if term.last > 1:
            return self._delay_starts[term.of] + term.last - 2
        return self._get_slot(term.of, PREVIOUS_BANK if term.last else CURRENT_BANK)

    def _allocate_slots(self, count: int) -> int:
        """Append `count` slots to the memory, and return the first."""
        self._memory_size += count
        return self._memory_size - count

    def _emit_delay_table(self) -> int:
        table = [len(self._machine.delay_lengths)]
        for name, length in self._machine.delay_lengths.items():
            self._delay_starts[name] = self._allocate_slots(length - 1)
            table += self._get_slot(name, PREVIOUS_BANK), self._delay_starts[name], length - 1
        return self._emit_words(table)

    def _emit_block_row(self, signal: Signal, block_name: str) -> tuple[int, int]:
        """Emit the element of `signal`, and return its offset and that of its block."""
        block = self._machine.blocks[block_name]
        element = signal.element
        parameters = element.bias, element.shift, element.low, element.high
        offset = self._emit_words((*parameters, 0, 0, *block.get_weights(signal)))
        self._element_offsets.append(offset)
        self._weight_offsets.append(
            tuple(offset + TERMS + column for column in block.get_column_indices(signal))
        )
        if block_name not in self._block_offsets:
            slots = map(self._get_operand_slot, block.columns)
            self._block_offsets[block_name] = self._emit_words((offset, len(block.columns), *slots))
        return offset, self._block_offsets[block_name]

    def _emit_words(self, words: Iterable[int]) -> int:
        offset = len(self._bytecode)
        self._bytecode.extend(words)
        return offset

    def _encode_input(self, input_spec: Input) -> tuple[int, ...]:
        stuck_slot = self._allocate_slots(2 if input_spec.stuck_after else 0)
        stuck_after = input_spec.stuck_after or 0
        return *self._encode_coder(input_spec), *_encode_policy(input_spec), stuck_after, stuck_slot

    def _encode_coder(self, input_spec: Input) -> tuple[int, ...]:
        coder = input_spec.coder
        if isinstance(coder, Linear):
            gain = _encode_float(2.0**coder.k)
            if coder.modulus:
                return MODULAR_CODER, gain, coder.modulus, *input_spec.valid_codes
            kind = WIDE_CODER if coder.is_wide else LINEAR_CODER
            return kind, gain, coder.zero, *input_spec.valid_codes
        if isinstance(coder, Cuts):
            points_offset = self._emit_words(map(_encode_float, coder.points))
            valid_range = map(_encode_float, coder.valid_range or (-math.inf, math.inf))
            return CUTS_CODER, coder.count, points_offset, *valid_range
        return DISCRETE_CODER, coder.count, coder.start, *input_spec.valid_codes

    def _encode_output(self, output: Output) -> tuple[int, ...]:
        decoder = output.decoder
        is_discrete = not isinstance(decoder, Scaled)
        if not isinstance(decoder, Scaled):
            decoder = Scaled(1.0, -FLOAT32_MAX, FLOAT32_MAX, decoder.start)
        # A rate of 0 disables both limits, so an output with only a dwell gets the maximum rate.
        rate = (output.rate or 2 * CODE_LIMIT) if output.is_limited else 0
        bypass_slot = 0 if output.unless is None else self._get_slot(output.unless, CURRENT_BANK)
        return (
            output.safe,
            decoder.zero,
            *map(_encode_float, (decoder.scale, decoder.low, decoder.high)),
            rate,
            *(output.dwell or (0, 0)),
            is_discrete,
            bypass_slot,
        )

    def _emit_rule_list(self, rules: Sequence[Link | Guard]) -> int:
        """Emit `rules` as a linked list, and return the offset of its head, or 0 if it is empty."""
        offsets = [self._emit_rule(rule) for rule in rules] + [0]
        for offset, next_offset in itertools.pairwise(offsets):
            self._bytecode[offset + NEXT_RULE] = next_offset
        return offsets[0]

    def _emit_rule(self, rule: Link | Guard) -> int:
        conditions = [self._emit_condition(condition) for condition in rule.when]
        if isinstance(rule, Guard):
            conditions = self._emit_validity_conditions(rule) + conditions
        next_state = self._state_indices[rule.to] if isinstance(rule, Link) else 0
        record = [0, next_state, len(conditions), len(rule.do), *conditions]
        for assignment in rule.do:
            if isinstance(rule, Guard):
                bank = CURRENT_BANK
            elif assignment.name in self._signal_names:
                bank = PENDING_BANK
            else:
                bank = AUXILIARY_BANK
            record.append(self._get_slot(assignment.name, bank))
            value = assignment.value
            if isinstance(value, Largest):
                record.append(len(value.codes))
                for element, code in zip(value.elements, value.codes, strict=True):
                    record += self._emit_tracked_element(element), code
            elif isinstance(value, Element):
                record += 0, self._emit_tracked_element(value)
            else:
                record += 0, self._emit_element(Element(bias=value))
        return self._emit_words(record)

    def _emit_validity_conditions(self, guard: Guard) -> list[int]:
        """Emit conditions that disable `guard` while it would read a faulty or stale operand."""
        conditions = []
        if self._machine.reads_computed_values(guard):
            conditions.append(self._emit_slot_test(1, IS_LIVE, -1))
        for name in list_operands(guard):
            if sensor := self._sensors.get(name):
                min_hold_counter = HOLD_COUNTER_RESET if sensor.is_protected else 1
                counter_slot = self._get_slot(name, AUXILIARY_BANK)
                conditions.append(self._emit_slot_test(1, counter_slot, -min_hold_counter))
        return conditions

    def _emit_condition(self, condition: Condition) -> int:
        if isinstance(condition, Element):
            return self._emit_tracked_element(condition)
        if isinstance(condition, Missing) and condition.of in self._sensors:
            counter_slot = self._get_slot(condition.of, AUXILIARY_BANK)
            return self._emit_slot_test(-1, counter_slot, MISSING_INPUT_HOLD_STEPS)
        set_test = convert_to_among(condition)
        return self._emit_element(Element((Term(1, set_test.of, among=set_test.codes),), bias=-1))

    def _emit_slot_test(self, weight: int, slot: int, bias: int) -> int:
        """Emit the condition `weight * memory[slot] + bias >= 0`."""
        return self._emit_words((bias, 0, -SUM_LIMIT, SUM_LIMIT, 1, 0, weight, slot))

    def _emit_tracked_element(self, element: Element) -> int:
        """Emit one of the machine's own elements, and add it to `Program.element_offsets`."""
        offset = self._emit_element(element)
        self._element_offsets.append(offset)
        self._weight_offsets.append(tuple(_list_weight_offsets(element, offset)))
        return offset

    def _emit_element(self, element: Element) -> int:
        plain_words: list[int] = []
        nonlinear_words: list[int] = []
        for term in element.terms:
            slot = self._get_operand_slot(term)
            if term.among is not None:
                nonlinear_words += term.weight, slot, self._emit_set(term.among)
            elif term.times is not None:
                nonlinear_words += term.weight, slot, -self._get_slot(term.times, CURRENT_BANK)
            else:
                plain_words += term.weight, slot
        parameters = element.bias, element.shift, element.low, element.high
        term_counts = len(plain_words) // 2, len(nonlinear_words) // 3
        return self._emit_words((*parameters, *term_counts, *plain_words, *nonlinear_words))

    def _emit_set(self, codes: tuple[int, ...]) -> int:
        if codes not in self._set_offsets:
            members = {-1 if code == MISSING else code for code in codes}
            low, high = min(members), max(members)
            membership_flags = (code in members for code in range(low, high + 1))
            self._set_offsets[codes] = self._emit_words((low, high, *membership_flags))
        return self._set_offsets[codes]
