"""Enforcement of hard rules on policies without guards: random exploration, teachers and agents.

These run before the input coders exist, so the shield tests the unquantized readings. Its table
is a float64 array with this layout:

    size, input count, record count, records...
    record:     output index, forced value, inequality count, inequalities...
    inequality: one weight for each input, limit, strictness (1 or 0)
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numba import carray
from numpy.typing import NDArray

from hardwire._jit import Pointer, compile_callback
from hardwire.advice.rules import Rule
from hardwire.language.conditions import Bound, IsMissing, OneOf, Predicate
from hardwire.ports.port import Port

type _Inequality = list[float]


def build_shield_table(rules: Sequence[Rule], inputs: Sequence[Port]) -> NDArray[np.int32]:
    """Return the table of `rules` as int32 words. The first two words each hold the word count."""
    records = []
    for rule in rules:
        for clause in rule.when:
            cases = (_iterate_inequality_systems(predicate, inputs) for predicate in clause)
            for systems in itertools.product(*cases):
                inequalities = list(itertools.chain(*systems))
                records.append(
                    [rule.output, rule.value, len(inequalities), *itertools.chain(*inequalities)]
                )
    words = np.array([0, len(inputs), len(records), *itertools.chain(*records)], float).view("i4")
    words[:2] = len(words)
    return words


def _iterate_inequality_systems(
    predicate: Predicate, inputs: Sequence[Port]
) -> Iterator[list[_Inequality]]:
    """Yield systems of inequalities whose disjunction is equivalent to `predicate`.

    A simulator has no missing readings, so `IsMissing` is constant: true is one empty system, and
    false is no system.
    """

    def encode_inequality(
        weights: dict[str, float], limit: float, is_strict: bool = False
    ) -> _Inequality:
        return [*(weights.get(port.name, 0.0) for port in inputs), limit, is_strict]

    if isinstance(predicate, Bound):
        weights = {name: float(weight) for name, weight in predicate.weights}
        yield [encode_inequality(weights, float(predicate.limit), predicate.strict)]
    elif isinstance(predicate, OneOf):
        name, codes = predicate
        port = next(port for port in inputs if port.name == name)
        assert port.discrete_values
        start = port.discrete_values.start
        # Each run of consecutive codes becomes one interval.
        first_codes = sorted(code for code in codes if code - 1 not in codes)
        last_codes = sorted(code for code in codes if code + 1 not in codes)
        for first, last in zip(first_codes, last_codes, strict=True):
            yield [
                encode_inequality({name: 1}, start + first),
                encode_inequality({name: -1}, -start - last),
            ]
    elif isinstance(predicate, IsMissing) and not predicate.holds:
        yield []


def _apply_shield(words: Pointer, memory: Pointer, readings: Pointer, action: Pointer) -> int:
    """Overwrite the entry of `action` for each record whose inequalities all hold."""
    table = carray(words, words[0]).view(np.float64)
    input_count = int(table[1])
    offset = 3
    for _ in range(int(table[2])):
        output_index = int(table[offset])
        forced_value = table[offset + 1]
        inequality_count = int(table[offset + 2])
        offset += 3
        is_satisfied = True
        for _ in range(inequality_count):
            total = 0.0
            for i in range(input_count):
                total += table[offset + i] * readings[i] if table[offset + i] else 0.0
            limit = table[offset + input_count]
            is_strict = table[offset + input_count + 1]
            is_satisfied &= total > limit or (total == limit and not is_strict)
            offset += input_count + 2
        if is_satisfied:
            action[output_index] = forced_value
    return 0


def get_shield_address() -> int:
    """Return the address of the shield as a C function with the signature of a policy step."""
    return compile_callback(_apply_shield)
