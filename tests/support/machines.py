"""Seeded random machines that cover every feature, and input sequences with boundary values."""

import math
import random

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from hardwire.machine import (
    MISSING,
    Adaptive,
    Among,
    Assign,
    Coder,
    Condition,
    Cuts,
    Element,
    Guard,
    Input,
    Integers,
    Largest,
    Linear,
    Link,
    Machine,
    Missing,
    Output,
    Scaled,
    Signal,
    State,
    Symbols,
    Term,
    Value,
)
from hardwire.machine.base import CODE_LIMIT, SUM_LIMIT, WIDE_CODE_LIMIT
from hardwire.machine.coders import FLOAT32_MAX

_MAX_OPERAND_PRODUCT = 2**28 // 6
"""With this limit, the six terms that an element can have cannot overflow."""


def generate_machine(seed: int) -> Machine:
    """Return a small machine. A few dozen seeds cover every node type and sums near SUM_LIMIT."""
    return _MachineGenerator(random.Random(seed)).generate_machine()


def generate_protected_machine(seed: int) -> Machine:
    """Return a random machine in which every input has a valid range and a fault policy."""
    return _MachineGenerator(random.Random(seed), is_protected=True).generate_machine()


def generate_extended_machine(seed: int) -> Machine:
    """Return a random machine with delay lines, dense blocks, modular signals and product terms.

    An odd `seed` adds fault policies, and half of the seeds add wide inputs.
    """
    generator = _ExtendedMachineGenerator(random.Random(seed), seed % 2 == 1, seed % 4 >= 2)
    return generator.generate_machine()


def generate_any_machine(seed: int) -> Machine:
    """Return a machine of `generate_machine` or of `generate_extended_machine`."""
    return generate_extended_machine(seed // 2) if seed % 2 else generate_machine(seed // 2)


def add_default_policies(machine: Machine) -> Machine:
    """Return `machine` with the learners' default fault policy, "safe", on each input."""
    return machine.replace(
        inputs=[replace(input_spec, on_fault="safe") for input_spec in machine.inputs]
    )


def generate_adaptive_machine(seed: int) -> Machine:
    """Return a random machine with two adaptive elements, whose responses control a guard."""
    machine = generate_machine(seed)
    rng = random.Random(seed)
    signals = list(machine.signals)
    operand_names = machine.names[: -len(machine.outputs)]
    for name in ("a0", "a1"):
        bound = rng.choice([1, 2, 7, 127, 128, 2000])
        adaptive = Adaptive(bound, rng.choice([1, 100, 255, 256]))
        operands = rng.choices(operand_names, k=4)
        terms = tuple(Term(rng.randint(-bound, bound), operand) for operand in operands)
        element = Element(terms, rng.choice([0, -3]), low=0, high=1, adaptive=adaptive)
        signals.append(Signal(name, element))
        operand_names.append(name)
    guard = Guard((Element((Term(1, "a0"), Term(-1, "a1")), -1),), (Assign("y0", 0),))
    return machine.replace(signals=signals, guards=(*machine.guards, guard))


def generate_observations(
    machine: Machine, seed: int, step_count: int
) -> list[tuple[float | str | None, ...]]:
    """Return the rows of `generate_float_rows` as observations for `Run.step`."""
    rows = generate_float_rows(machine, seed, step_count)
    return [convert_to_observation(machine, row) for row in rows]


def convert_to_observation(
    machine: Machine, row: NDArray[np.floating]
) -> tuple[float | str | None, ...]:
    """Return `row` with each symbol index replaced by its name, or by None if it is invalid."""
    return tuple(
        dict(enumerate(input_spec.coder.names)).get(value)
        if isinstance(input_spec.coder, Symbols)
        else value
        for input_spec, value in zip(machine.inputs, row.tolist(), strict=True)
    )


def generate_float_rows(machine: Machine, seed: int, step_count: int) -> NDArray[np.floating]:
    """Return one row of input values per step, with symbols as indices.

    The values are float64 if `machine` has a wide input, and otherwise float32.

    Values fall inside, on and outside each coder's limits, and some repeat long enough to saturate
    an integrator. NaN occurs in bursts both shorter and longer than MISSING_INPUT_HOLD_STEPS.
    """
    rng = random.Random(seed)
    columns = []
    for input_spec in machine.inputs:
        column: list[float] = []
        while len(column) < step_count:
            if rng.random() < 0.08 / len(machine.inputs):
                column += [math.nan] * rng.randint(1, 5)
            else:
                reading = _generate_reading(rng, input_spec.coder)
                column += [reading] * rng.choice([1] * 12 + [2, 3, 12])
        columns.append(column[:step_count])
    with np.errstate(over="ignore"):
        return np.array(columns, np.float64 if machine.has_wide_inputs else np.float32).T.copy()


def _generate_reading(rng: random.Random, coder: Coder) -> float:
    if rng.random() < 0.05:
        return rng.choice([-1, 1]) * rng.choice([0.0, 1e-45, 0.5, 3e9, FLOAT32_MAX, math.inf])
    if isinstance(coder, Linear):
        boundary_code = rng.choice([coder.low, coder.high]) + rng.randint(-1, 1)
        code = boundary_code if rng.random() < 0.25 else rng.uniform(coder.low, coder.high + 1)
        if coder.modulus:
            code += coder.modulus * rng.choice([0, -1, 7, 2**24, 2**40])
        value = (code + coder.zero) * coder.scale
        if coder.is_wide:
            return math.nextafter(value, rng.choice([value, -math.inf, math.inf]))
    elif isinstance(coder, Cuts):
        value = rng.choice(coder.points or [0.0])
    else:
        code = rng.choice([-1, coder.count]) if rng.random() < 0.1 else rng.randrange(coder.count)
        value = code + coder.start
        if rng.random() < 0.95:
            return value
    direction = rng.choice([value, -math.inf, math.inf])
    with np.errstate(over="ignore"):
        return float(np.nextafter(np.float32(value), np.float32(direction)))


def _make_uniform(rows: list[Signal]) -> list[Signal]:
    """Return `rows`, which have one range, with one shift and with no carry or modulus."""
    shift = rows[0].element.shift
    return [
        replace(row, element=replace(row.element, shift=shift), carry=False, modulus=None)
        for row in rows
    ]


class _MachineGenerator:
    """Generates one machine. Tests depend on particular seeds, so the order of draws is fixed."""

    def __init__(self, rng: random.Random, is_protected: bool = False) -> None:
        self.rng = rng
        self.is_protected = is_protected
        self.code_ranges: dict[str, tuple[int, int]] = {}
        self.code_counts: dict[str, int] = {}
        # Pairs of a term's `of` and `last`. A repeated entry is drawn more often.
        self.operand_pool: list[tuple[str, int]] = []
        self.inputs = [self.generate_input(f"x{i}") for i in range(rng.randint(1, 4))]
        self.outputs = [self.generate_output(f"y{i}") for i in range(rng.randint(1, 3))]
        self.signal_names = [f"s{i}" for i in range(rng.choice([0, 0, 1, 2, 4]))]

    def sample_bool(self, probability: float) -> bool:
        return self.rng.random() < probability

    def generate_range(self) -> tuple[int, int]:
        rng = self.rng
        limit = rng.choice([3, 100, 255, 2000, CODE_LIMIT])
        low, high = sorted(rng.randint(-limit, limit) for _ in range(2))
        return rng.choice([(-limit, limit), (-limit, limit), (0, limit), (low, high)])

    def generate_discrete_coder(self, name: str) -> Symbols | Integers:
        self.code_counts[name] = count = self.rng.choice([1, 2, 2, 3, 3, 5, 9, 300])
        if count < 300 and self.sample_bool(0.5):
            return Symbols(tuple(f"{name}{chr(ord('a') + i)}" for i in range(count)))
        return Integers(count, self.rng.choice([0, 0, 1, -3, -(2**24), 2**24 - count]))

    def generate_zero_point(self) -> int:
        return self.rng.choice([0, 0, 0, self.rng.randint(-40000, 40000), -SUM_LIMIT, SUM_LIMIT])

    def generate_input(self, name: str) -> Input:
        input_spec = self.generate_unprotected_input(name)
        return self.add_fault_policy(input_spec) if self.is_protected else input_spec

    def add_fault_policy(self, input_spec: Input) -> Input:
        rng = self.rng
        name = input_spec.name
        coder = input_spec.coder
        if isinstance(coder, Linear):
            max_code = coder.code_limit - 1
            low, high = (min(max(bound, -max_code), max_code) for bound in input_spec.valid_codes)
            coder = replace(coder, low=low, high=high)
        elif isinstance(coder, Cuts):
            coder = replace(coder, valid_range=(rng.uniform(-40, -5), rng.uniform(5, 40)))
        self.code_ranges[name] = Input(name, coder).valid_codes
        policy = rng.choice(["safe"] * 4 + ["hold", rng.randint(*self.code_ranges[name])])
        stuck_after = rng.choice([None] * 6 + [1, 5, 300])
        return Input(name, coder, input_spec.unit, policy, stuck_after)

    def generate_unprotected_input(self, name: str) -> Input:
        rng = self.rng
        self.operand_pool += [(name, False)] * 3 + [(name, True)]
        coder: Coder
        if self.sample_bool(0.55):
            self.code_ranges[name] = self.generate_range()
            exponent = rng.choice([-100, 100]) if self.sample_bool(0.1) else rng.randint(-8, 14)
            coder = Linear(exponent, self.generate_zero_point(), *self.code_ranges[name])
            return Input(name, coder, rng.choice(["", "°C"]))
        if self.sample_bool(0.35):
            points = {float(np.float32(rng.gauss(0, 9))) for _ in range(rng.choice([0, 1, 2, 7]))}
            coder = Cuts(tuple(sorted(points)))
            self.code_counts[name] = coder.count
        else:
            coder = self.generate_discrete_coder(name)
        self.code_ranges[name] = (-1, coder.count - 1)
        return Input(name, coder)

    def generate_output(self, name: str) -> Output:
        rng = self.rng
        self.operand_pool.append((name, True))
        decoder: Scaled | Symbols | Integers
        if self.sample_bool(0.5):
            decoder = self.generate_discrete_coder(name)
            self.code_ranges[name] = (0, decoder.count - 1)
        else:
            self.code_ranges[name] = self.generate_range()
            scale = 10 ** rng.uniform(-5, 2)
            zero = self.generate_zero_point()
            limits = sorted(
                (bound * rng.uniform(0.8, 1.1) + zero) * scale for bound in self.code_ranges[name]
            )
            decoder = Scaled(scale, *limits, zero)
        is_limited = self.sample_bool(0.3)
        is_continuous = isinstance(decoder, Scaled)
        rate = rng.choice([None, 1, 50, 60_000]) if is_limited and is_continuous else None
        dwell = rng.choice([None, (0, 2), (3, 1), (4, 40_000)]) if is_limited else None
        return Output(name, decoder, rng.randint(*self.code_ranges[name]), rate=rate, dwell=dwell)

    def generate_code_set(self, name: str) -> tuple[int, ...]:
        codes = list(range(self.code_counts[name]))
        is_input = name.startswith("x")
        if is_input and not self.is_protected:
            codes.append(MISSING)
        max_size = min(max(len(codes) - 1, 1), 12)
        return tuple(self.rng.sample(codes, self.rng.randint(1, max_size)))

    def generate_times(self, name: str) -> str | None:
        """Return the `times` of a term whose `of` is `name`."""
        return None

    def compute_operand_range(self, name: str, times: str | None) -> tuple[int, int]:
        factors = (1,) if times is None else self.code_ranges[times]
        products = [code * factor for code in self.code_ranges[name] for factor in factors]
        return min(products), max(products)

    def generate_element(
        self, limits: tuple[int, int] | None = None, feedback_name: str | None = None
    ) -> Element:
        """Return an element whose sum takes both signs, or whose value is mostly within `limits`.

        If `feedback_name` is set, the last term reads that signal's previous value.
        """
        rng = self.rng
        term_count = rng.choice([0, 1, 1, 1, 2, 2, 2, 3, 3, 5])
        operands = [rng.choice(self.operand_pool) for _ in range(term_count)]
        if feedback_name:
            operands.append((feedback_name, True))
        max_product = rng.choice([2**6, 2**14, 2**20, 2**28]) // max(len(operands), 1)
        terms = []
        midpoint = 0
        half_range = 0
        for name, is_delayed in operands:
            is_set_term = name in self.code_counts and self.sample_bool(0.6)
            among = self.generate_code_set(name) if is_set_term else None
            times = None if among else self.generate_times(name)
            low, high = (0, 1) if among else self.compute_operand_range(name, times)
            max_weight = max(max_product // max(-low, high, 1), 1)
            random_weights = [rng.randint(-max_weight, max_weight) for _ in range(2)]
            weight = rng.choice([-max_weight, max_weight, *random_weights])
            terms.append(Term(weight, name, is_delayed, among, times))
            midpoint += weight * (low + high) // 2
            half_range += abs(weight) * (high - low) // 2
        bias = rng.randint(-half_range, half_range) // 3 - midpoint
        if limits is None:
            clip = self.generate_range() if self.sample_bool(0.15) else ()
            return Element(tuple(terms), bias, rng.choice([0, 0, 3, 17, 29]), *clip)
        low, high = limits
        shift = max((2 * half_range // (high - low + 1)).bit_length() + rng.randint(-2, 1), 0)
        shift = min(shift, 28)
        bias += max(min((low + high << shift) // 2, 2**27), -(2**27))
        return Element(tuple(terms), bias, shift, low, high)

    def generate_condition(self) -> Condition:
        name = self.rng.choice(self.inputs).name
        if self.sample_bool(0.12):
            return Missing(name)
        if name in self.code_counts and self.sample_bool(0.5):
            return Among(name, self.generate_code_set(name))
        return self.generate_element()

    def generate_conditions(self) -> tuple[Condition, ...]:
        return tuple(self.generate_condition() for _ in range(self.rng.choice([1, 1, 1, 2, 3])))

    def generate_value(self, name: str) -> Value:
        rng = self.rng
        code_range = self.code_ranges[name]
        if self.sample_bool(0.35):
            return rng.randint(*code_range)
        if self.sample_bool(0.7):
            return self.generate_element(code_range)
        elements = [
            self.generate_element(rng.choice([None, (-2, 2)])) for _ in range(rng.randint(1, 4))
        ]
        return Largest(tuple(rng.randint(*code_range) for _ in elements), tuple(elements))

    def generate_link(self, conditions: tuple[Condition, ...], next_states: list[str]) -> Link:
        names = [output.name for output in self.outputs]
        names += [name for name in self.signal_names if self.sample_bool(0.2)]
        self.rng.shuffle(names)
        assignments = tuple(Assign(name, self.generate_value(name)) for name in names)
        return Link(when=conditions, do=assignments, to=self.rng.choice(next_states))

    def generate_guard(self) -> Guard:
        outputs = self.rng.sample(self.outputs, self.rng.randint(1, len(self.outputs)))
        conditions = self.generate_conditions()
        assignments = tuple(
            Assign(output.name, self.rng.randint(*self.code_ranges[output.name]))
            for output in outputs
        )
        return Guard(conditions, assignments)

    def generate_signals(self) -> tuple[Signal, ...]:
        self.code_ranges |= {name: self.generate_range() for name in self.signal_names}
        resets = {
            name: self.rng.randint(*self.code_ranges[name])
            for name in self.signal_names
            if self.sample_bool(0.6)
        }
        self.operand_pool += [(name, True) for name in resets]
        signals = []
        for name in self.signal_names:
            feedback_name = name if name in resets and self.sample_bool(0.5) else None
            element = self.generate_element(self.code_ranges[name], feedback_name)
            signals.append(Signal(name, element, resets.get(name), carry=self.sample_bool(0.5)))
            self.operand_pool += [(name, False), (name, False), (name, True)]
        return tuple(signals)

    def generate_machine(self) -> Machine:
        rng = self.rng
        signals = self.generate_signals()
        nonterminal_names = [f"q{i}" for i in range(rng.choice([1, 1, 2, 3, 5]))]
        terminal_names = [f"end{i}" for i in range(rng.choice([0, 0, 0, 1, 3]))]
        next_states = nonterminal_names * 2 + terminal_names
        states = []
        for name in nonterminal_names:
            links = [
                self.generate_link(self.generate_conditions(), next_states)
                for _ in range(rng.randint(0, 3))
            ]
            states.append(State(name, (*links, self.generate_link((), nonterminal_names))))
        states += [State(name, label=rng.choice(["yes", "no"])) for name in terminal_names]
        return Machine(
            period=rng.choice([None, 0.02, 1.0]),
            inputs=tuple(self.inputs),
            outputs=tuple(self.outputs),
            signals=signals,
            states=(states[0], *rng.sample(states[1:], len(states) - 1)),
            guards=tuple(self.generate_guard() for _ in range(rng.choice([0, 0, 1, 3]))),
        )


class _ExtendedMachineGenerator(_MachineGenerator):
    def __init__(self, rng: random.Random, is_protected: bool, has_wide_inputs: bool) -> None:
        self.has_wide_inputs = has_wide_inputs
        super().__init__(rng, is_protected)
        self.signal_names = [f"s{i}" for i in range(rng.choice([1, 3, 5]))]

    def generate_unprotected_input(self, name: str) -> Input:
        rng = self.rng
        if not self.has_wide_inputs or (name != "x0" and self.sample_bool(0.6)):
            return super().generate_unprotected_input(name)
        self.operand_pool += [(name, False)] * 3 + [(name, True)]
        # The limit leaves room for the sums that read several wide inputs.
        limit = rng.choice([CODE_LIMIT + 2, 2**20 + 3, WIDE_CODE_LIMIT // 32])
        exponent = rng.choice([0, 0, -3, 9])
        if self.sample_bool(0.3):
            coder = Linear(exponent, 0, 0, limit - 1, limit)
        else:
            low = rng.choice([-limit, MISSING, 0, limit - 100])
            coder = Linear(exponent, self.generate_zero_point(), low, limit)
        self.code_ranges[name] = coder.low, coder.high
        return Input(name, coder)

    def generate_times(self, name: str) -> str | None:
        times = self.rng.choice([operand for operand, delay in self.operand_pool if not delay])
        magnitude = max(map(abs, self.compute_operand_range(name, times)))
        return times if magnitude <= _MAX_OPERAND_PRODUCT and self.sample_bool(0.25) else None

    def generate_modulus(self, probability: float) -> int | None:
        moduli = [2, 3, 256, 360, 4096, 11_520, 65_536, 99_991, 2**28, SUM_LIMIT]
        return self.rng.choice(moduli) if self.sample_bool(probability) else None

    def add_delay_line(self, name: str) -> None:
        delays = range(2, self.rng.choice([2, 4, 12]) + 1)
        self.operand_pool += [(name, delay) for delay in delays if self.sample_bool(0.7)]

    def generate_signals(self) -> tuple[Signal, ...]:
        signals = []
        for signal in super().generate_signals():
            if modulus := self.generate_modulus(0.4):
                # With less shift, the sum spans more periods.
                shift = self.rng.choice([0, signal.element.shift])
                signal = replace(signal, element=replace(signal.element, shift=shift))
            signals.append(replace(signal, modulus=modulus))
            if signal.reset is not None:
                self.add_delay_line(signal.name)
        for index in range(self.rng.choice([1, 1, 2])):
            signals += self.generate_block(f"b{index}")
        return tuple(signals)

    def generate_block(self, block_name: str) -> list[Signal]:
        """Return the rows of a block. A row may read the delay line of any row that has a reset."""
        rng = self.rng
        names = [f"{block_name}r{i}" for i in range(rng.randint(1, 4))]
        shared_range = self.generate_range() if self.sample_bool(0.4) else None
        self.code_ranges |= {name: shared_range or self.generate_range() for name in names}
        resets = {name: rng.randint(*self.code_ranges[name]) for name in names[::2]}
        for name in resets:
            self.add_delay_line(name)
        columns = list(dict.fromkeys(self.operand_pool))
        density = rng.choice([0.2, 0.9, 1])
        min_weight, max_weight = rng.choice(
            [(-128, 127), (0, 255), (-(2**15), 2**15 - 1)] * 2 + [(-(2**17), 2**17)]
        )
        rows = []
        for name in names:
            terms = []
            for operand, delay in columns:
                magnitude = max(*map(abs, self.code_ranges[operand]), 1)
                limit = 2**28 // len(columns) // magnitude
                if self.sample_bool(density):
                    weight = rng.randint(max(min_weight, -limit), min(max_weight, limit))
                    terms.append(Term(weight, operand, delay))
            element = self.scale_terms(terms, self.code_ranges[name])
            options = {"carry": self.sample_bool(0.3), "modulus": self.generate_modulus(0.15)}
            rows.append(Signal(name, element, resets.get(name), block=block_name, **options))
        if shared_range:
            rows = _make_uniform(rows)
        self.signal_names += names
        self.operand_pool += [(name, True) for name in names]
        # Later elements favor the rows, so that the block affects the outputs.
        self.operand_pool += [(name, False) for name in names] * (len(columns) // len(names) + 1)
        return rows

    def scale_terms(self, terms: list[Term], limits: tuple[int, int]) -> Element:
        """Return an element with `terms` whose value is mostly within `limits`."""
        products = [[term.weight * code for code in self.code_ranges[term.of]] for term in terms]
        midpoint = sum(map(sum, products)) // 2
        width = sum(abs(second - first) for first, second in products)
        low, high = limits
        shift = min(max((width // (high - low + 1)).bit_length() - 1, 0), 27)
        offset = max(min((low + high << shift) // 2, 2**27), -(2**27))
        return Element(tuple(terms), offset - midpoint, shift, low, high)
