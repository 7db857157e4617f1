"""Test stimulus: input sequences that cover a machine's transitions, thresholds and limits."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from hardwire.machine import (
    MISSING,
    Among,
    Assign,
    Condition,
    Element,
    Integers,
    Linear,
    Link,
    Machine,
    Missing,
    Output,
    Scaled,
    Term,
)
from hardwire.machine.base import CODE_LIMIT, MISSING_INPUT_HOLD_STEPS, WIDE_CODE_LIMIT
from hardwire.machine.model import Value
from hardwire.machine.passes.decision_diagram import DiagramBuilder
from hardwire.names import make_unique_name

type Episode = NDArray[np.int32]
"""One row of input codes for each step after a reset. A missing one is `missing_code`."""
type TransitionIndex = tuple[int, int]
"""The index of a state, and the index of a transition within that state."""
type _Row = list[int]
"""The input codes of one step."""
type _Probe = Callable[[int], Value]
"""Maps a transition's 1-based number within its state to the value of an added output."""

_EPISODE_STEPS = 60
_RANDOM_EPISODE_COUNT = 8
_TIMEOUT_STEPS = MISSING_INPUT_HOLD_STEPS + 2
"""A fault of this duration continues for one step after the sensor has timed out."""

_DIRECTED_ROW_PROBABILITY = 0.7
"""The probability that a row of a random episode targets the conditions of a rule or signal."""
_MISSING_CODE_PROBABILITY = 0.1
_INJECTION_PROBABILITY = 0.4
"""The probability that one input of such a row is replaced by a missing or a boundary code."""
_NEGATIVE_SIDE_PROBABILITY = 0.3
"""The probability that a sum is moved to just below zero instead of just at or above zero."""
_MAX_ADJUSTED_TERMS = 4
"""The maximum number of terms whose inputs are changed to move a sum to zero."""

_CORNER_EPISODE_COUNT = 2
_CORNER_HOLD_STEPS = 60
_GUARD_STEPS = 4
_RANDOM_WALK_STEP_SIZES = (2, 8, 32, 128)
_WALK_STEPS = 30
_WRAP_WALK_STEPS = 8
_MAX_STUCK_STEPS = 4000
"""The largest `stuck_after` for which an episode triggers stuck-reading detection."""

_MAX_TARGETED_EPISODES = 24
"""The maximum number of inputs, and of sums, that each get a dedicated episode."""
_MAX_SAMPLED_CODES = 200_000
"""The maximum number of codes drawn to find rows at which a sum is near its threshold."""
_MAX_SAMPLED_ROWS = 20_000
_MAX_SAMPLED_ROWS_WITHOUT_SUMS = 2_000

_ATTEMPTS_PER_TRANSITION = 12
_ATTEMPTS_PER_TRANSITION_WITHOUT_SIGNALS = 96
"""Without signals, conditions depend only on inputs, so attempts are short and often succeed."""


class Stimulus(NamedTuple):
    episodes: list[Episode]
    covered_transitions: set[TransitionIndex]


def strip_coders(machine: Machine) -> Machine:
    """Return `machine` with identity coders and decoders, so that it operates on raw codes."""

    def make_identity_coder(coder: object) -> Linear | Scaled | Integers:
        if isinstance(coder, Linear):
            return Linear(0, 0, coder.low, coder.high)
        code_count = getattr(coder, "count", 0)
        return Integers(code_count) if code_count else Scaled(1.0, -CODE_LIMIT, CODE_LIMIT)

    return machine.replace(
        tariff=None,
        inputs=[replace(spec, coder=make_identity_coder(spec.coder)) for spec in machine.inputs],
        outputs=[
            replace(spec, decoder=make_identity_coder(spec.decoder)) for spec in machine.outputs
        ],
    )


def instrument_transitions(machine: Machine) -> Machine:
    """Return `machine` with a final output that identifies the transition taken.

    The output is the transition's 1-based number within its state, or 0 in a stalled step.
    """
    return _add_probe_outputs(machine, lambda transition_number: transition_number)


def _add_probe_outputs(machine: Machine, *probes: _Probe) -> Machine:
    """Return `machine` with one more output for each of `probes`, assigned by every transition."""
    used_names = set(machine.names)
    probes_by_name = {make_unique_name("probe", used_names): probe for probe in probes}

    def add_assignments(transition_number: int, transition: Link) -> Link:
        assignments = (
            Assign(name, probe(transition_number)) for name, probe in probes_by_name.items()
        )
        return replace(transition, do=(*transition.do, *assignments))

    states = [
        replace(state, links=list(itertools.starmap(add_assignments, enumerate(state.links, 1))))
        for state in machine.states
    ]
    outputs = (Output(name, Scaled(1.0, -CODE_LIMIT, CODE_LIMIT)) for name in probes_by_name)
    return machine.replace(
        states=states, outputs=(*machine.outputs, *outputs), action=None, tariff=None
    )


def _make_sum_probe(element: Element) -> _Probe:
    """Return a probe of the unshifted sum of `element`, saturated to the range of a code."""
    return lambda _: Element(element.terms, element.bias, 0, -CODE_LIMIT, CODE_LIMIT)


def generate_stimulus(machine: Machine) -> Stimulus:
    """Return a deterministic set of random and directed episodes for `machine`.

    A transition whose condition is hard to satisfy may remain uncovered.
    """
    return _StimulusGenerator(machine).generate_episodes()


class _StimulusGenerator:
    """A constrained-random test generator that is guided by transition coverage."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.instrumented_machine = instrument_transitions(strip_coders(machine))
        self.rng = random.Random(0)
        self.missing_code = machine.missing_code
        self.input_ranges = [machine.ranges.of[spec.name] for spec in machine.inputs]
        self.input_indices = {spec.name: i for i, spec in enumerate(machine.inputs)}
        self.state_indices = {state.name: i for i, state in enumerate(machine.states)}
        self.target_conjunctions = [rule.when for rule in machine.iterate_rules() if rule.when]
        self.target_conjunctions += [(signal.element,) for signal in machine.signals]
        # The shortest input sequence found so far that reaches each state, by state index.
        self.access_sequences: dict[int, list[_Row]] = {0: []}
        self.stimulus = Stimulus([], set())

    def generate_episodes(self) -> Stimulus:
        self.add_random_episodes()
        self.add_corner_episodes()
        self.add_guard_episodes()
        for step_size in _RANDOM_WALK_STEP_SIZES:
            conjunctions = self.target_conjunctions
            row = self.sample_row(self.rng.choice(conjunctions) if conjunctions else ())
            self.run_episode(list(self.generate_random_walk(row, step_size, _WALK_STEPS)))
        self.add_delay_episodes()
        self.add_wrap_episodes()
        self.add_sensitizing_episodes()
        self.add_stuck_input_episodes()
        self.cover_transitions()
        return self.stimulus

    def run_episode(self, rows: list[_Row], requires_new_coverage: bool = False) -> None:
        """Run the machine on `rows`, update the coverage, and add the episode to the stimulus.

        With `requires_new_coverage`, the episode is added only if it covers a new transition.
        """
        run = self.instrumented_machine.start()
        outputs = np.empty(len(self.instrumented_machine.outputs))
        codes = np.array(rows, np.int32)
        covered_transitions = self.stimulus.covered_transitions
        previous_covered_count = len(covered_transitions)
        state_index = 0
        for i, row in enumerate(np.where(codes == self.missing_code, np.nan, codes)):
            run.step_flat(row, outputs)
            transition_number = int(outputs[-1])
            if transition_number and self.machine.states[state_index].links:
                covered_transitions.add((state_index, transition_number - 1))
            state_index = self.state_indices[run.state]
            access_sequence = self.access_sequences.get(state_index)
            if access_sequence is None or i + 1 < len(access_sequence):
                self.access_sequences[state_index] = rows[: i + 1]
        if not requires_new_coverage or len(covered_transitions) > previous_covered_count:
            self.stimulus.episodes.append(codes)

    def add_random_episodes(self) -> None:
        for _ in range(_RANDOM_EPISODE_COUNT):
            rows = [row for _ in range(_EPISODE_STEPS // 2) for row in self.sample_segment()]
            self.run_episode(rows[:_EPISODE_STEPS])

    def add_corner_episodes(self) -> None:
        """Hold opposite corners of the input space, to saturate an integrator and unwind it."""
        for _ in range(_CORNER_EPISODE_COUNT):
            corner_bits = [self.rng.getrandbits(1) for _ in self.input_ranges]
            corners = (
                [
                    bounds[bit ^ flip]
                    for bounds, bit in zip(self.input_ranges, corner_bits, strict=True)
                ]
                for flip in (0, 1)
            )
            self.run_episode(
                [self.replace_unobserved(row) for row in corners for _ in range(_CORNER_HOLD_STEPS)]
            )

    def add_guard_episodes(self) -> None:
        for guard in self.machine.guards:
            first_row = self.sample_row()
            guard_rows = [self.sample_row(guard.when) for _ in range(_GUARD_STEPS)]
            self.run_episode([first_row, *guard_rows])

    def add_delay_episodes(self) -> None:
        """Fill every delay line while no signal saturates, so that each tap affects the outputs."""
        machine = self.machine
        if not machine.delay_lengths and not machine.blocks:
            return
        step_count = max(machine.delay_lengths.values(), default=0) + _WALK_STEPS
        for step_size in _RANDOM_WALK_STEP_SIZES:
            row = self.sample_row([signal.element for signal in machine.signals])
            self.run_episode(list(self.generate_random_walk(row, step_size, step_count)))

    def add_wrap_episodes(self) -> None:
        """Walk where a modular signal wraps, and where its sum is a whole period from zero."""
        signals = [signal for signal in self.machine.signals if signal.modulus]
        for signal in signals[:_MAX_TARGETED_EPISODES]:
            half_period = ((signal.modulus or 0) << signal.element.shift) // 2
            for multiple in (-2, -1, 1, 2):
                row = self.sample_row()
                self.move_to_threshold(signal.element, row, multiple * half_period)
                self.run_episode([row, *self.generate_random_walk(row, 1, _WRAP_WALK_STEPS)])

    def add_stuck_input_episodes(self) -> None:
        """Hold all inputs constant until stuck-reading detection causes a timeout."""
        for stuck_after in {spec.stuck_after for spec in self.machine.inputs if spec.stuck_after}:
            if stuck_after <= _MAX_STUCK_STEPS:
                stuck_rows = [self.sample_row()] * (stuck_after + _TIMEOUT_STEPS)
                self.run_episode([*stuck_rows, self.sample_row()])

    def cover_transitions(self) -> None:
        """Try to cover the remaining transitions of every state that has been reached."""
        diagram_builder = DiagramBuilder(self.machine)
        visited_states: set[int] = set()
        while pending_states := self.access_sequences.keys() - visited_states:
            state_index = min(pending_states)
            visited_states.add(state_index)
            state = self.machine.states[state_index]
            if state.links:
                for transition_index in diagram_builder.build_diagram(state).reachable_links:
                    self.cover_transition(state_index, transition_index)

    def cover_transition(self, state_index: int, transition_index: int) -> None:
        conditions = self.machine.states[state_index].links[transition_index].when
        if self.machine.signals:
            max_attempts = _ATTEMPTS_PER_TRANSITION
        else:
            max_attempts = _ATTEMPTS_PER_TRANSITION_WITHOUT_SIGNALS
        for remaining_attempts in range(max_attempts, 0, -1):
            if (state_index, transition_index) in self.stimulus.covered_transitions:
                return
            row = self.sample_row(conditions)
            # The transition may be reachable only with a missing input.
            if 4 * remaining_attempts <= max_attempts:
                row[self.rng.randrange(len(row))] = self.missing_code
            rows = [*self.access_sequences[state_index], row, self.sample_row()]
            self.run_episode(rows, requires_new_coverage=True)

    def add_sensitizing_episodes(self) -> None:
        """Simulate many rows, and add the few in which a defect would propagate to an output."""
        machine = self.machine
        threshold_tests = [
            condition
            for conjunction in self.target_conjunctions
            for condition in conjunction
            if isinstance(condition, Element)
        ]
        signal_sums = [
            test
            for test in threshold_tests
            if len(test.terms) > 1 and test.terms[0].of not in self.input_indices
        ][:_MAX_TARGETED_EPISODES]
        max_row_count = _MAX_SAMPLED_ROWS if signal_sums else _MAX_SAMPLED_ROWS_WITHOUT_SUMS
        row_count = min(_MAX_SAMPLED_CODES // len(self.input_ranges), max_row_count)
        rows = self.sample_threshold_rows(threshold_tests, row_count)

        probed_machine = _add_probe_outputs(
            strip_coders(machine), *map(_make_sum_probe, signal_sums)
        )
        run = probed_machine.start()
        results = np.empty((len(rows), len(probed_machine.outputs)))
        for row, result in zip(rows.astype(float), results, strict=True):
            run.step_flat(row, result)
        outputs = results[:, : len(machine.outputs)]
        sum_values = results[:, len(machine.outputs) :]

        # A sum of signals cannot be set directly from the inputs, and an incorrect weight is
        # observable only where the sum is near zero.
        for values in sum_values.T:
            episode_steps = 2 * _EPISODE_STEPS // len(signal_sums)
            nearest_indices = np.argsort(np.abs(values), kind="stable")[:episode_steps]
            self.run_episode(rows[nearest_indices].tolist())

        # Sample uniformly over distinct output vectors, because some of them are rare.
        _, first_indices = np.unique(outputs, axis=0, return_index=True)
        stride = len(first_indices) // _EPISODE_STEPS + 1
        self.run_episode(rows[first_indices[::stride]].tolist())

        # A sensor timeout is observable only if the outputs would not be safe without it.
        active_mask = (outputs != [spec.safe for spec in machine.outputs]).any(axis=1)
        active_row = rows[active_mask.argmax()].tolist()
        input_count = len(active_row)
        for i in self.rng.sample(range(input_count), min(input_count, _MAX_TARGETED_EPISODES)):
            faulty_row = [*active_row[:i], self.missing_code, *active_row[i + 1 :]]
            self.run_episode([active_row, *[faulty_row] * _TIMEOUT_STEPS, active_row])

    def replace_unobserved(self, row: _Row) -> _Row:
        """Return `row` with 0 for each discrete input that is -1, the code for unobserved."""
        return [
            code if isinstance(input_spec.coder, Linear) else max(code, 0)
            for input_spec, code in zip(self.machine.inputs, row, strict=True)
        ]

    def sample_segment(self) -> list[_Row]:
        """Return one or more copies of a random row, which may have a missing or boundary code."""
        rng = self.rng
        is_directed = self.target_conjunctions and rng.random() < _DIRECTED_ROW_PROBABILITY
        row = self.sample_row(rng.choice(self.target_conjunctions) if is_directed else ())
        input_index = rng.randrange(len(row))
        uniform_sample = rng.random()
        if uniform_sample < _MISSING_CODE_PROBABILITY:
            row[input_index] = self.missing_code
        elif uniform_sample < _INJECTION_PROBABILITY:
            low, high = self.input_ranges[input_index]
            limit = WIDE_CODE_LIMIT if self.machine.inputs[input_index].is_wide else CODE_LIMIT
            boundary_code = rng.choice([low - 1, low, high, high + 1, -limit, limit])
            row[input_index] = min(max(boundary_code, -limit), limit)
        return [row] * rng.choice([1, 1, 2, _TIMEOUT_STEPS])

    def generate_random_walk(self, row: _Row, step_size: int, step_count: int) -> Iterator[_Row]:
        """Yield rows that start from `row` and change by at most `step_size` codes per step.

        Large changes keep a control law saturated, which makes its weights unobservable.
        """
        for _ in range(step_count):
            row = [
                min(max(code + self.rng.randint(-step_size, step_size), low), high)
                for code, (low, high) in zip(row, self.input_ranges, strict=True)
            ]
            row = self.replace_unobserved(row)
            yield row

    def sample_threshold_rows(self, tests: Sequence[Element], row_count: int) -> Episode:
        """Return random rows. An input with single-term `tests` is within 1 of their thresholds."""
        threshold_codes: list[list[int]] = [[] for _ in self.input_ranges]
        for test in tests:
            if len(test.terms) != 1:
                continue
            (term,) = test.terms
            if term.of in self.input_indices and term.weight and term.times is None:
                threshold = -test.bias // term.weight
                input_index = self.input_indices[term.of]
                threshold_codes[input_index] += [threshold - 1, threshold, threshold + 1]
        rng = np.random.default_rng(0)
        min_codes = self.replace_unobserved([bounds.low for bounds in self.input_ranges])
        columns = [
            rng.choice(codes, row_count).clip(low, bounds.high)
            if codes
            else rng.integers(low, bounds.high + 1, row_count)
            for codes, low, bounds in zip(
                threshold_codes, min_codes, self.input_ranges, strict=True
            )
        ]
        return np.column_stack(columns).astype(np.int32)

    def sample_member(self, codes: Sequence[int]) -> int:
        """Return one of the `codes` of a set test, as a code of the integer interface."""
        code = self.rng.choice(codes)
        return self.missing_code if code == MISSING else code

    def sample_row(self, conditions: Sequence[Condition] = ()) -> _Row:
        """Return a random row, directed at `conditions` as far as one step's inputs allow."""
        rng = self.rng
        row = self.replace_unobserved([rng.randint(*bounds) for bounds in self.input_ranges])
        for condition in rng.sample(list(conditions), len(conditions)):
            if isinstance(condition, Among):
                row[self.input_indices[condition.of]] = self.sample_member(condition.codes)
            elif isinstance(condition, Missing):
                row[self.input_indices[condition.of]] = self.missing_code
            else:
                self.move_to_threshold(condition, row)
        return row

    def move_to_threshold(self, element: Element, row: _Row, threshold: int = 0) -> None:
        """Modify `row` so that the sum of `element` is close to `threshold`, on either side."""
        input_terms = [
            term
            for term in element.terms
            if term.weight
            and not term.last
            and all(name in self.input_indices for name in term.operand_names)
        ]

        def compute_weight(term: Term) -> int:
            """Return the factor of the code of `term.of`, with any `times` fixed at its code."""
            return term.weight * (1 if term.times is None else row[self.input_indices[term.times]])

        for term in self.rng.sample(input_terms, min(len(input_terms), _MAX_ADJUSTED_TERMS)):
            input_index = self.input_indices[term.of]
            if term.among:
                if term.weight > 0:
                    row[input_index] = self.sample_member(term.among)
                continue
            weight = compute_weight(term)
            if not weight:
                continue
            weighted_sum = element.bias - threshold
            for summand in input_terms:
                code = row[self.input_indices[summand.of]]
                operand = code in summand.among if summand.among else code
                weighted_sum += compute_weight(summand) * operand
            code_offset = weighted_sum // abs(weight)
            if self.rng.random() < _NEGATIVE_SIDE_PROBABILITY:
                code_offset += 1
            weight_sign = 1 if weight > 0 else -1
            low, high = self.input_ranges[input_index]
            row[input_index] = min(max(row[input_index] - weight_sign * code_offset, low), high)
