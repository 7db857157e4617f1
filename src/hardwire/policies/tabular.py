"""Tabular policies: indices for observations and actions, and machines built from tables."""

import bisect
import collections
import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.identification.task_statistics import collect_random_rollouts
from hardwire.machine import Among, Assign, Cuts, Link, Machine, State
from hardwire.machine.passes.minimize import minimize_machine
from hardwire.machine.passes.state_names import rename_states
from hardwire.ports.input_quantization import choose_valid_range, get_extremes, make_input
from hardwire.ports.port import Port, make_output
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream
from hardwire.rollout.simulator import Simulator

MAX_OBSERVATIONS = 100_000
MAX_ACTIONS = 256
_BIN_COUNT = 4
"""Number of equal-frequency bins of a continuous input."""
_MAX_UNBINNED_VALUES = 16
"""A continuous input with at most this many distinct values gets one bin per value."""
_BINNING_STEPS = 1000
"""Steps of the random policy from which the bins are estimated."""
_MAX_READING = 1e38
"""Readings are clipped to this magnitude, which is finite in float32."""

TableEntry = tuple[int, int]
"""The index of an action and the index of the next state."""
StateTable = Mapping[int, TableEntry]
"""The table entry of one state for each observation index."""
type _Cube = tuple[tuple[int, ...], ...]
"""A Cartesian product of sets of codes, with one set per input."""


def is_discrete(simulator: Simulator) -> bool:
    """Return whether all inputs and outputs are discrete, with few enough values to enumerate."""
    return (
        _count_combinations(simulator.inputs) <= MAX_OBSERVATIONS
        and _count_combinations(simulator.outputs) <= MAX_ACTIONS
    )


def _count_combinations(ports: Sequence[Port]) -> float:
    return math.prod(
        port.discrete_values.count if port.discrete_values else math.inf for port in ports
    )


class DiscreteSpaceIndex:
    """Assigns indices to a simulator's actions, and to its observations in order of appearance.

    Continuous inputs are binned. If there are any, the constructor runs random episodes to
    estimate the bins.
    """

    def __init__(self, runner: RolloutRunner, seed_stream: SeedStream) -> None:
        simulator = runner.simulator
        if _count_combinations(simulator.outputs) > MAX_ACTIONS:
            raise InputError(
                f"{simulator.name}: this method requires discrete outputs with at most "
                f'{MAX_ACTIONS} actions. Use `method="population"`.'
            )
        self.simulator = simulator
        self.outputs = tuple(map(make_output, simulator.outputs))
        spaces = [port.discrete_values for port in simulator.outputs if port.discrete_values]
        self.actions = list(itertools.product(*(range(space.count) for space in spaces)))
        """The code of each output, by action index."""
        start_values = [space.start for space in spaces]
        self.output_values = np.array(self.actions, float) + start_values
        """The value of each output as the simulator receives it, by action index."""
        has_continuous_inputs = not all(port.discrete_values for port in simulator.inputs)
        rows = np.empty((0, 0))
        if has_continuous_inputs:
            trajectories, _ = collect_random_rollouts(runner, seed_stream, _BINNING_STEPS)
            rows = np.concatenate(trajectories)
        self.inputs = tuple(
            make_input(port, port.discrete_values or _fit_bins(port, rows[:, i]))
            for i, port in enumerate(simulator.inputs)
        )
        self.input_sizes = [getattr(input_spec.coder, "count", 0) for input_spec in self.inputs]
        self.observation_codes: list[tuple[int, ...]] = []
        """The code of each input, by observation index."""
        self._indices_by_codes: dict[tuple[int, ...], int] = {}
        self._indices_by_bytes: dict[bytes, int] | None = None if has_continuous_inputs else {}

    def get_observation_index(self, readings: np.ndarray) -> int | None:
        """Return the observation index of `readings`, or None if one is NaN or an invalid code."""
        if self._indices_by_bytes is None:
            return self._index_observation(readings)
        key = readings.tobytes()
        index = self._indices_by_bytes.get(key)
        if index is None:
            index = self._index_observation(readings)
            if index is not None:
                self._indices_by_bytes[key] = index
        return index

    def _index_observation(self, readings: np.ndarray) -> int | None:
        # This runs at every step, where the NumPy overhead of `encode_readings` would dominate.
        codes = []
        for input_spec, size, reading in zip(
            self.inputs, self.input_sizes, readings.astype("f4").tolist(), strict=True
        ):
            if isinstance(input_spec.coder, Cuts) and not math.isnan(reading):
                codes.append(bisect.bisect_right(input_spec.coder.points, reading))
                continue
            code = reading - getattr(input_spec.coder, "start", 0)
            if not (0 <= code < size and code % 1 == 0):
                return None
            codes.append(int(code))
        key = tuple(codes)
        if key not in self._indices_by_codes:
            if len(self.observation_codes) == MAX_OBSERVATIONS:
                raise InputError(
                    f"{self.simulator.name} has produced more than {MAX_OBSERVATIONS:,} distinct "
                    'observations, which is the limit of this method. Use `method="population"`.'
                )
            self._indices_by_codes[key] = len(self.observation_codes)
            self.observation_codes.append(key)
        return self._indices_by_codes[key]

    def build_machine(
        self, tables: Sequence[StateTable | str], default: TableEntry | None = None
    ) -> Machine:
        """Return the minimized machine of `tables`, where a string is a terminal state's label.

        An observation that a table omits uses `default` or, if that is None, the most frequent
        entry of that table.
        """
        states = [
            State(str(index), label=table)
            if isinstance(table, str)
            else self._build_state(index, table, default)
            for index, table in enumerate(tables)
        ]
        inputs = self.inputs
        simulator = self.simulator
        can_run_during_fault = simulator.is_recognition or all(
            port.safe is None for port in simulator.outputs
        )
        if can_run_during_fault and any(state.label is not None for state in states):
            # A recognizer must not accept on a held reading. A missing one fails every condition.
            inputs = tuple(
                replace(input_spec, on_fault="unobserved")
                if _has_default_fault_policy(port)
                else input_spec
                for input_spec, port in zip(inputs, simulator.inputs, strict=True)
            )
        return rename_states(minimize_machine(simulator.build_machine(inputs, states)))

    def _build_state(self, index: int, table: StateTable, default: TableEntry | None) -> State:
        observations: dict[TableEntry, list[tuple[int, ...]]] = collections.defaultdict(list)
        for observation_index, entry in table.items():
            observations[entry].append(self.observation_codes[observation_index])
        default_entry = default or max(
            observations, key=lambda entry: len(observations[entry]), default=(0, index)
        )
        transitions = [
            self._build_transition(cube, entry)
            for entry in sorted(observations.keys() - {default_entry})
            for cube in _merge_into_cubes(observations[entry])
        ]
        for transition in transitions:
            if not transition.when:
                return State(str(index), (transition,))
        return State(str(index), (*transitions, self._build_transition((), default_entry)))

    def _build_transition(self, cube: _Cube, entry: TableEntry) -> Link:
        """Return the transition that applies `entry` within `cube`, or always if that is empty."""
        action_index, next_state = entry
        conditions = tuple(
            Among(input_spec.name, codes)
            for input_spec, size, codes in zip(self.inputs, self.input_sizes, cube, strict=False)
            if len(codes) < size
        )
        assignments = tuple(
            Assign(output_spec.name, code)
            for output_spec, code in zip(self.outputs, self.actions[action_index], strict=True)
        )
        return Link(when=conditions, do=assignments, to=str(next_state))


def _fit_bins(port: Port, readings: Floats) -> Cuts:
    """Return a coder with quantile bins of `readings`, or one bin per value if there are few."""
    clipped = readings.clip(-_MAX_READING, _MAX_READING)
    lower_edges = np.unique(clipped.astype(np.float32))
    if len(lower_edges) > _MAX_UNBINNED_VALUES:
        quantiles = np.quantile(clipped, np.arange(_BIN_COUNT) / _BIN_COUNT)
        lower_edges = np.unique(quantiles.astype(np.float32))
    return Cuts(tuple(lower_edges[1:].tolist()), choose_valid_range(port, *get_extremes(readings)))


def _has_default_fault_policy(port: Port) -> bool:
    return port.on_fault is None and port.stuck_after is None


def _merge_into_cubes(observations: list[tuple[int, ...]]) -> list[_Cube]:
    """Return cubes that cover exactly `observations`, merged along one input at a time."""
    cubes: list[_Cube] = [tuple((code,) for code in codes) for codes in sorted(observations)]
    for axis in range(len(observations[0])):
        axis_codes: dict[_Cube, list[int]] = collections.defaultdict(list)
        for cube in cubes:
            axis_codes[cube[:axis] + cube[axis + 1 :]] += cube[axis]
        cubes = [
            (*other_axes[:axis], tuple(sorted(codes)), *other_axes[axis:])
            for other_axes, codes in axis_codes.items()
        ]
    return cubes
