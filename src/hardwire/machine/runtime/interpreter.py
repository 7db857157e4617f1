"""The step kernel, which `Run.step`, `Machine.predict` and every rollout execute.

bytecode.py documents the bytecode and memory layouts. The variables `record`, `element`, `rule`,
`link` and `guard` are offsets into the bytecode, and a `slot` is an index into memory.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hardwire._jit import Pointer, as_float, bind_callback, compile_callback, inline, load_scalar
from hardwire.machine.base import (
    HOLD_COUNTER_RESET,
    MODULAR_READING_LIMIT,
    SCALED_READING_LIMIT,
    SUM_LIMIT,
)
from hardwire.machine.runtime.bytecode import (
    AUXILIARY_BANK,
    BANKS,
    BIAS,
    BLOCK,
    BYPASS_SLOT,
    CODE_COUNT,
    CODER_KIND,
    CODER_MODULUS,
    COLUMNS,
    CONDITIONS,
    CUT_POINTS,
    CUTS_CODER,
    DECODER_HIGH,
    DECODER_LOW,
    DECODER_SCALE,
    DECODER_ZERO,
    DELAY_LENGTH,
    DELAY_SIZE,
    DELAY_SOURCE,
    DELAY_START,
    DELAY_TABLE,
    FAULT_POLICY,
    FIRST_GUARD,
    FIRST_INTEGER,
    FIRST_ROW,
    HAS_CARRY,
    HAS_HISTORY,
    HAS_NO_RESET,
    HEADER_SIZE,
    HIGH,
    INPUT_SIZE,
    IS_DISCRETE,
    IS_LIVE,
    LINEAR_CODER,
    LINEAR_GAIN,
    LINEAR_ZERO,
    LOW,
    MIN_OFF_STEPS,
    MIN_ON_STEPS,
    MODULAR_CODER,
    MODULUS,
    N_ASSIGNMENTS,
    N_COLUMNS,
    N_CONDITIONS,
    N_INPUTS,
    N_NONLINEAR_TERMS,
    N_OUTPUTS,
    N_PLAIN_TERMS,
    N_SIGNALS,
    NEXT_RULE,
    NEXT_STATE,
    OPERAND_BUFFER,
    OUTPUT_SIZE,
    OUTPUT_TABLE,
    PENDING_BANK,
    POLICY_CLAMP,
    POLICY_HOLD,
    POLICY_SUBSTITUTE,
    POLICY_UNOBSERVED,
    PREVIOUS_BANK,
    RATE,
    SAFE_CODE,
    SHIFT,
    SIGNAL_ELEMENT,
    SIGNAL_SIZE,
    SIGNAL_TABLE,
    STATE,
    STATE_TABLE,
    STUCK_AFTER,
    STUCK_SLOT,
    SUBSTITUTE_CODE,
    TERMS,
    UNSET,
    VALID_HIGH,
    VALID_LOW,
    WAS_LIVE,
)

UNREADABLE = 1
"""A status flag of a step: a reading was NaN, or was not one of its input's symbols."""
FAULT = 2
"""A status flag of a step: a sensor's reading was missing, out of range or stuck."""


@inline
def _compute_sum(bytecode: Pointer, memory: Pointer, element: int) -> int:
    total: Any = np.int64(bytecode[element + BIAS])
    term = element + TERMS
    for _ in range(bytecode[element + N_PLAIN_TERMS]):
        total += bytecode[term] * load_scalar(memory, bytecode[term + 1])
        term += 2
    # Products share the loop of the set terms, so that a plain sum executes no test for them.
    for _ in range(bytecode[element + N_NONLINEAR_TERMS]):
        code = load_scalar(memory, bytecode[term + 1])
        set_record = bytecode[term + 2]
        if set_record < 0:
            product = np.int64(code) * load_scalar(memory, -set_record)
            # Only the codes that `remove_range_limits` admits can exceed this limit.
            total += bytecode[term] * min(max(product, -SUM_LIMIT), SUM_LIMIT)
        else:
            min_code = bytecode[set_record]
            if min_code <= code <= bytecode[set_record + 1]:
                total += bytecode[term] * bytecode[set_record + 2 + code - min_code]
        term += 3
    return total  # type: ignore[no-any-return]


@inline
def _compute_row_sum(bytecode: Pointer, memory: Pointer, element: int, block: int) -> int:
    """Return the sum of a row of `block`. The first row gathers the operands for all rows."""
    buffer = bytecode[OPERAND_BUFFER]
    column_count = bytecode[block + N_COLUMNS]
    if element == bytecode[block + FIRST_ROW]:
        for i in range(column_count):
            memory[buffer + i] = memory[bytecode[block + COLUMNS + i]]
    total: Any = np.int64(bytecode[element + BIAS])
    for i in range(column_count):
        total += bytecode[element + TERMS + i] * memory[buffer + i]
    return total  # type: ignore[no-any-return]


@inline
def _clip_value(bytecode: Pointer, element: int, value: int) -> Any:
    return min(max(value, bytecode[element + LOW]), bytecode[element + HIGH])


@inline
def _evaluate_element(bytecode: Pointer, memory: Pointer, element: int) -> Any:
    total = _compute_sum(bytecode, memory, element)
    return _clip_value(bytecode, element, total >> bytecode[element + SHIFT])


@inline
def _is_rule_enabled(bytecode: Pointer, memory: Pointer, rule: int) -> bool:
    """Return whether every condition of `rule` is true."""
    index = 0
    while (
        index < bytecode[rule + N_CONDITIONS]
        and _evaluate_element(bytecode, memory, bytecode[rule + CONDITIONS + index]) >= 0
    ):
        index += 1
    return bool(index == bytecode[rule + N_CONDITIONS])


@inline
def _apply_assignments(bytecode: Pointer, memory: Pointer, rule: int) -> None:
    offset = rule + CONDITIONS + bytecode[rule + N_CONDITIONS]
    for _ in range(bytecode[rule + N_ASSIGNMENTS]):
        slot = bytecode[offset]
        argmax_size = bytecode[offset + 1]
        value = _evaluate_element(bytecode, memory, bytecode[offset + 2])
        if argmax_size == 0:
            offset += 3
        else:
            max_score = value
            value = bytecode[offset + 3]
            for i in range(1, argmax_size):
                score = _evaluate_element(bytecode, memory, bytecode[offset + 2 + 2 * i])
                if score > max_score:
                    max_score = score
                    value = bytecode[offset + 3 + 2 * i]
            offset += 2 + 2 * argmax_size
        memory[slot] = value


@inline
def _search_cut_points(bytecode: Pointer, record: int, reading: Any) -> int:
    """Return the number of cut points at or below `reading`, by binary search."""
    low = 0
    high = bytecode[record + CODE_COUNT] - 1
    while low < high:
        middle = (low + high) >> 1
        if as_float(bytecode[bytecode[record + CUT_POINTS] + middle]) <= reading:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def _encode_wide_reading(bytecode: Pointer, record: int, scaled: float) -> Any:
    """Return the code of the `scaled` reading of a wide input, which may be out of range."""
    count = np.int64(np.floor(min(max(scaled, -MODULAR_READING_LIMIT), MODULAR_READING_LIMIT)))
    if bytecode[record + CODER_KIND] != MODULAR_CODER:
        return count - bytecode[record + LINEAR_ZERO]
    if abs(scaled) < MODULAR_READING_LIMIT:
        return count % bytecode[record + CODER_MODULUS]
    return count


@inline
def _encode_reading(bytecode: Pointer, record: int, value: float) -> tuple[Any, bool, bool]:
    """Return the code of `value`, whether it can be encoded, and whether it is in range."""
    low = bytecode[record + VALID_LOW]
    high = bytecode[record + VALID_HIGH]
    kind = bytecode[record + CODER_KIND]
    reading = np.float32(value)
    if np.isnan(reading):
        return 0, False, False
    if kind <= MODULAR_CODER:
        gain = as_float(bytecode[record + LINEAR_GAIN])
        if kind == LINEAR_CODER:
            limit = np.float32(SCALED_READING_LIMIT)
            scaled = min(max(reading * gain, -limit), limit)
            code = np.int64(np.floor(scaled)) - bytecode[record + LINEAR_ZERO]
        else:
            code = _encode_wide_reading(bytecode, record, value * gain)
        if low <= code <= high:
            return code, True, True
        return min(max(code, low), high), True, bytecode[record + FAULT_POLICY] == POLICY_CLAMP
    if kind == CUTS_CODER:
        rank = _search_cut_points(bytecode, record, reading)
        return rank, True, as_float(low) <= reading <= as_float(high)
    start = bytecode[record + FIRST_INTEGER]
    if start <= reading < start + bytecode[record + CODE_COUNT] and reading == np.floor(reading):
        return int(reading) - start, True, True
    return 0, False, False


@inline
def _update_stuck_detector(bytecode: Pointer, memory: Pointer, record: int, code: int) -> bool:
    """Record the valid `code`, and return whether it has been repeated `stuck_after` times."""
    code_slot = bytecode[record + STUCK_SLOT]
    count_slot = code_slot + 1
    stuck_after = bytecode[record + STUCK_AFTER]
    is_repeated = code == memory[code_slot]
    memory[count_slot] = min(memory[count_slot], stuck_after) + 1 if is_repeated else 1
    memory[code_slot] = code
    return bool(memory[count_slot] > stuck_after)


@inline
def _read_inputs(bytecode: Pointer, memory: Pointer, values: Pointer, bank_size: int) -> int:
    """Encode `values`, apply the fault policies, set IS_LIVE, and return the status flags."""
    flags = 0
    is_live = 1
    first_counter_slot = BANKS + AUXILIARY_BANK * bank_size
    for i in range(bytecode[N_INPUTS]):
        record = HEADER_SIZE + INPUT_SIZE * i
        counter_slot = first_counter_slot + i
        code, is_readable, is_valid = _encode_reading(bytecode, record, values[i])
        if is_valid and not (
            bytecode[record + STUCK_AFTER]
            and _update_stuck_detector(bytecode, memory, record, code)
        ):
            memory[BANKS + i] = code
            memory[counter_slot] = HOLD_COUNTER_RESET
            continue
        if not is_readable:
            flags |= UNREADABLE
        policy = bytecode[record + FAULT_POLICY]
        if policy == POLICY_UNOBSERVED:
            memory[BANKS + i] = -1
            continue
        flags |= FAULT
        if policy == POLICY_SUBSTITUTE:
            memory[BANKS + i] = bytecode[record + SUBSTITUTE_CODE]
            memory[counter_slot] = 1
        elif policy == POLICY_HOLD:
            memory[counter_slot] = min(memory[counter_slot], 1)
        else:
            memory[counter_slot] = max(memory[counter_slot] - 1, 0)
        is_live &= memory[counter_slot] > 0
    memory[IS_LIVE] = is_live
    return flags


@inline
def _compute_signals(bytecode: Pointer, memory: Pointer, bank_size: int) -> None:
    # In the first step, and the first after a stall, previous values start at the current ones.
    is_first_step = not memory[WAS_LIVE]
    input_count = bytecode[N_INPUTS]
    if is_first_step:
        for slot in range(BANKS, BANKS + input_count):
            memory[slot + PREVIOUS_BANK * bank_size] = memory[slot]
    for i in range(bytecode[N_SIGNALS]):
        record = bytecode[SIGNAL_TABLE] + SIGNAL_SIZE * i
        slot = BANKS + input_count + i
        element = bytecode[record + SIGNAL_ELEMENT]
        block = bytecode[record + BLOCK]
        if block:
            total = _compute_row_sum(bytecode, memory, element, block)
        else:
            total = _compute_sum(bytecode, memory, element)
        if bytecode[record + HAS_CARRY]:
            remainder_slot = slot + AUXILIARY_BANK * bank_size
            total += memory[remainder_slot]
            memory[remainder_slot] = total & ((1 << bytecode[element + SHIFT]) - 1)
        value = total >> bytecode[element + SHIFT]
        modulus = bytecode[record + MODULUS]
        if modulus:
            value = (value + modulus // 2) % modulus - modulus // 2
        memory[slot] = _clip_value(bytecode, element, value)
        if is_first_step and bytecode[record + HAS_NO_RESET]:
            memory[slot + PREVIOUS_BANK * bank_size] = memory[slot]


@inline
def _shift_delay_lines(bytecode: Pointer, memory: Pointer) -> None:
    table = bytecode[DELAY_TABLE]
    for i in range(bytecode[table]):
        record = table + 1 + DELAY_SIZE * i
        value = memory[bytecode[record + DELAY_SOURCE]]
        start = bytecode[record + DELAY_START]
        for slot in range(start, start + bytecode[record + DELAY_LENGTH]):
            memory[slot], value = value, memory[slot]


@inline
def _update_history(bytecode: Pointer, memory: Pointer, bank_size: int) -> None:
    """Copy the inputs and signals to PREVIOUS_BANK, applying pending assignments to signals."""
    first_signal_slot = BANKS + bytecode[N_INPUTS]
    for slot in range(BANKS, first_signal_slot):
        memory[slot + PREVIOUS_BANK * bank_size] = memory[slot]
    for slot in range(first_signal_slot, first_signal_slot + bytecode[N_SIGNALS]):
        pending = memory[slot + PENDING_BANK * bank_size]
        memory[slot + PREVIOUS_BANK * bank_size] = memory[slot] if pending == UNSET else pending
        if pending != UNSET:
            memory[slot + PENDING_BANK * bank_size] = UNSET
            memory[slot + AUXILIARY_BANK * bank_size] = 0


@inline
def _is_switching(bytecode: Pointer, record: int, previous_code: int, code: int) -> bool:
    """Return whether an output turns on or off or, if it is discrete, changes its symbol."""
    if bytecode[record + IS_DISCRETE]:
        return code != previous_code
    safe_code = bytecode[record + SAFE_CODE]
    return bool((code == safe_code) != (previous_code == safe_code))


@inline
def _limit_output(
    bytecode: Pointer, record: int, requested_code: int, previous_code: int, dwell_steps: int
) -> Any:
    """Apply the rate limit to `requested_code`, and then the dwell limit."""
    rate = bytecode[record + RATE]
    code = min(max(requested_code, previous_code - rate), previous_code + rate)
    was_off = previous_code == bytecode[record + SAFE_CODE]
    min_dwell_steps = bytecode[record + (MIN_OFF_STEPS if was_off else MIN_ON_STEPS)]
    if dwell_steps < min_dwell_steps and _is_switching(bytecode, record, previous_code, code):
        return previous_code
    return code


def _execute_step(bytecode: Pointer, memory: Pointer, values: Pointer, action: Pointer) -> int:
    """Read `values`, update `memory`, write `action`, and return the status flags."""
    output_count = bytecode[N_OUTPUTS]
    bank_size = bytecode[N_INPUTS] + bytecode[N_SIGNALS] + output_count
    first_output_slot = BANKS + bank_size - output_count
    flags = _read_inputs(bytecode, memory, values, bank_size)
    is_live = memory[IS_LIVE]

    if is_live:
        _compute_signals(bytecode, memory, bank_size)
        link = bytecode[bytecode[STATE_TABLE] + memory[STATE]]
        if link:
            while not _is_rule_enabled(bytecode, memory, link):
                link = bytecode[link + NEXT_RULE]
            _apply_assignments(bytecode, memory, link)
            memory[STATE] = bytecode[link + NEXT_STATE]
    for i in range(output_count):
        record = bytecode[OUTPUT_TABLE] + OUTPUT_SIZE * i
        slot = first_output_slot + i
        memory[slot] = (
            memory[slot + AUXILIARY_BANK * bank_size] if is_live else bytecode[record + SAFE_CODE]
        )
        bypass_slot = bytecode[record + BYPASS_SLOT]
        if bytecode[record + RATE] and is_live and not (bypass_slot and memory[bypass_slot] == 1):
            previous_code = memory[slot + PREVIOUS_BANK * bank_size]
            dwell_steps = memory[slot + PENDING_BANK * bank_size]
            memory[slot] = _limit_output(bytecode, record, memory[slot], previous_code, dwell_steps)

    guard = bytecode[FIRST_GUARD]
    while guard:
        if _is_rule_enabled(bytecode, memory, guard):
            _apply_assignments(bytecode, memory, guard)
        guard = bytecode[guard + NEXT_RULE]

    if is_live and bytecode[HAS_HISTORY]:
        _shift_delay_lines(bytecode, memory)
        _update_history(bytecode, memory, bank_size)
    memory[WAS_LIVE] = is_live
    for i in range(output_count):
        record = bytecode[OUTPUT_TABLE] + OUTPUT_SIZE * i
        slot = first_output_slot + i
        previous_slot = slot + PREVIOUS_BANK * bank_size
        code = memory[slot]
        if bytecode[record + RATE]:
            timer_slot = slot + PENDING_BANK * bank_size
            timer_limit = max(bytecode[record + MIN_ON_STEPS], bytecode[record + MIN_OFF_STEPS])
            has_switched = _is_switching(bytecode, record, memory[previous_slot], code)
            memory[timer_slot] = min(1 if has_switched else memory[timer_slot] + 1, timer_limit)
        memory[previous_slot] = code
        scale = as_float(bytecode[record + DECODER_SCALE])
        value = np.float32(code + bytecode[record + DECODER_ZERO]) * scale
        low = as_float(bytecode[record + DECODER_LOW])
        high = as_float(bytecode[record + DECODER_HIGH])
        action[i] = min(max(value, low), high)
    return flags


def get_step_address() -> int:
    """Return the address of the step kernel, a C function of four pointers, for other kernels."""
    return compile_callback(_execute_step)


def bind_step(bytecode: Any, memory: Any, values: Any, action: Any) -> Callable[[], int]:
    """Return a function that executes one step on these arrays and returns the status flags.

    `bytecode` and `memory` are int32, and `values` and `action` are float64. The caller must ensure
    that their lengths are correct, since there are no bounds checks.
    """
    return bind_callback(get_step_address(), bytecode, memory, values, action)
