"""The Simulator for an FMI 2 or FMI 3 unit, for co-simulation or model exchange."""

import contextlib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy from fmpy.fmi1 import FMICallException

from hardwire._files import read_bytes
from hardwire._jit import bind_callback
from hardwire._typing import Floats
from hardwire.config.options import Options
from hardwire.errors import InputError
from hardwire.language.arithmetic import get_evaluator_address
from hardwire.machine import Integers, Symbols
from hardwire.ports.port import Port
from hardwire.ports.safe_values import find_de_energized
from hardwire.rollout.python_loop import PythonSimulator
from hardwire.rollout.random_policy import create_random_request
from hardwire.rollout.simulator import RolloutRequest, RolloutResult
from hardwire.sources.fmi.archive import MAX_ARCHIVE_BYTES, ExtractedFmu
from hardwire.sources.fmi.experiment import read_experiment
from hardwire.sources.fmi.instance import Instance, InstantiationError
from hardwire.sources.fmi.transfer import RowLayout
from hardwire.sources.fmi.variables import Variable, read_variables
from hardwire.sources.variable_mapping import VariableMapping

_PROBE_STEPS = 1000
"""The maximum length of an episode that tests whether a reset restores the initial state."""
_PROBE_HOLD_STEPS = 8


def open_fmu(path: Path, options: Options, horizon: int | None) -> FmuSimulator:
    # The options are pickled for worker processes, so only those of the variable mapping are kept.
    options = Options(
        actions=options.actions,
        minimize=options.minimize,
        inputs=options.inputs,
        range=options.range,
        period=options.period,
    )
    return FmuSimulator(str(path), read_bytes(path, MAX_ARCHIVE_BYTES), options, horizon)


class FmuSimulator(PythonSimulator):
    """Runs episodes of the FMU in `archive`. The reward is the negative of the cost in `options`.

    `uses_reset` is whether a reset restores the initial state. If it is None, the first call of
    `run_episodes` tests that.
    """

    has_numbered_symbols = True

    def __init__(
        self,
        name: str,
        archive: bytes,
        options: Options,
        horizon: int | None,
        uses_reset: bool | None = None,
    ) -> None:
        self.name = name
        self._arguments = name, archive, options, horizon
        self._fmu = ExtractedFmu(name, archive)
        self._variables = read_variables(self._fmu)
        mapping = _build_variable_mapping(name, options, self._variables)
        self._mapping = mapping
        self._experiment = read_experiment(self._fmu, options.period, horizon)
        self.period = self._experiment.period
        self.horizon = self._experiment.horizon
        self.inputs = tuple(map(self._build_input_port, mapping.inputs))
        self.outputs = tuple(map(self._build_output_port, mapping.actions))

        sampled_names = [name for name in mapping.ranges if name not in mapping.actions]
        self._require_fixed_array_sizes(sampled_names)
        # One row holds all values. The cost program expects its variables at the start.
        names = list(
            dict.fromkeys([*mapping.cost_names, *mapping.inputs, *mapping.actions, *sampled_names])
        )
        self._row = np.zeros(len(names))
        self._samplers = {names.index(name): self._build_sampler(name) for name in sampled_names}
        self._input_indices = np.array([*map(names.index, mapping.inputs)])
        self._action_indices = np.array([*map(names.index, mapping.actions)])
        self._symbol_values = {
            names.index(port.name): [*map(int, port.discrete_values.names)]
            for port in self.outputs
            if isinstance(port.discrete_values, Symbols)
        }
        self.read_observation = lambda row, values: row.take(
            self._input_indices, None, values, "clip"
        )
        self.write_action = self._write_actions
        self._cost_program = mapping.cost_program.copy()

        def build_layout(subset: Sequence[str]) -> RowLayout:
            variables = self._variables
            return {names.index(key): variables[key] for key in subset if key in variables}

        read_names = [
            key for key in (*mapping.cost_names, *mapping.inputs) if key not in mapping.actions
        ]
        layouts = map(build_layout, (read_names, mapping.actions, sampled_names))
        self._instance = Instance(self._fmu, self._experiment, self._row, *layouts)
        self._instance.uses_reset = uses_reset is not False
        self._is_reset_checked = uses_reset is not None

    def run_episodes(self, request: RolloutRequest) -> RolloutResult:
        if not self._is_reset_checked:
            self._check_reset()
            self._is_reset_checked = True
        return super().run_episodes(request)

    def begin_episode(
        self, seed: int, difficulty: float
    ) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
        row = self._row
        instance = self._instance
        for index, sample_value in self._samplers.items():
            row[index] = sample_value()
        try:
            advance_step = instance.start_episode()
            get_readings = instance.get_readings
            get_readings()
        except FMICallException as error:
            instance.record_failure(error)
            raise
        cost_program = self._cost_program
        evaluate_cost = bind_callback(get_evaluator_address(), row, row, row, cost_program)
        start_time = self._experiment.start_time
        step_size = self._experiment.step_size
        step_indices = itertools.count()

        def step(_: None) -> tuple[Any, ...]:
            try:
                is_terminated = advance_step(start_time + next(step_indices) * step_size)
                get_readings()
            except FMICallException as error:
                instance.record_failure(error)
                raise
            return row, -cost_program[evaluate_cost()], is_terminated, False, None

        return row, step

    def get_user_function(self, quantity: str) -> Any:
        return None

    def close(self) -> None:
        self._instance.free_instance()
        self._fmu.delete_files()

    def __reduce__(self) -> tuple[Any, ...]:
        uses_reset = self._instance.uses_reset if self._is_reset_checked else None
        return FmuSimulator, (*self._arguments, uses_reset)

    def _write_actions(self, actions: Floats) -> None:
        row = self._row
        row.put(self._action_indices, actions)
        for index, values in self._symbol_values.items():
            row[index] = values[int(row[index])]

    def _check_reset(self) -> None:
        """Use a new instance for each episode, unless an episode repeats exactly after a reset."""
        expected = self._run_probe(seed=0)
        self._run_probe(seed=1)
        if self._run_probe(seed=0) == expected:
            return
        self._instance.uses_reset = False
        if self._run_probe(seed=0) == expected:
            return
        # The FMU is either stochastic, or has static state in a binary that cannot be unloaded.
        with contextlib.closing(FmuSimulator(*self._arguments)) as copy:
            copy.advice = self.advice
            copy.outputs = self.outputs
            if copy._run_probe(seed=0) == expected:
                raise InputError(
                    f"{self.name} keeps state from one episode to the next, even in a new "
                    f"instance. Make fmi{self._fmu.version}Reset restore its global variables."
                )

    def _run_probe(self, seed: int) -> bytes | str:
        """Return the trajectory of an episode with random actions, or the message of its error."""
        request = create_random_request(
            self,
            np.array([seed]),
            [_PROBE_HOLD_STEPS],
            record_steps=_PROBE_STEPS,
            max_steps=_PROBE_STEPS,
        )
        try:
            return super().run_episodes(self.apply_shield(request)).get_trajectories()[0].tobytes()
        except InstantiationError:
            raise
        except InputError as error:  # The machine under test may avoid the actions that cause it.
            return str(error)

    def _build_input_port(self, name: str) -> Port:
        if name not in self._variables:
            return Port(name)
        storage = self._variables[name].storage
        if storage.base_type == "Boolean":
            return Port(name, discrete_values=Integers(2))
        unit = self._variables[name].unit
        return Port(name, storage.low, storage.high, integer=storage.is_integer, unit=unit)

    def _build_output_port(self, name: str) -> Port:
        storage = self._variables[name].storage
        if not storage.items:
            bounds = self._mapping.get_range(name, storage.low, storage.high)
            return Port(name, *bounds, integer=storage.is_integer, unit=self._variables[name].unit)
        values = self._list_integer_values(name)
        if storage.base_type == "Boolean":
            return Port(name, discrete_values=Integers(len(values), values[0]))
        values_by_item = {storage.items[value]: value for value in values}
        safe_item = find_de_energized(list(values_by_item))
        safe_value = values_by_item[safe_item] if safe_item else min(values, key=abs)
        if values[-1] - values[0] < len(values):
            return Port(name, values[0], values[-1], integer=True, safe=float(safe_value))
        return Port(name, discrete_values=Symbols(tuple(map(str, values))), safe=str(safe_value))

    def _build_sampler(self, name: str) -> Callable[[], float]:
        if name in self._variables and self._variables[name].storage.is_integer:
            values = self._list_integer_values(name)
            return lambda: values[np.random.randint(len(values))]
        low, high = self._mapping.ranges[name]
        return lambda: np.random.uniform(low, high)

    def _list_integer_values(self, name: str) -> Sequence[int]:
        """Return the values in the range of `name`, an integer, Boolean or enumeration."""
        storage = self._variables[name].storage
        low, high = self._mapping.get_range(name, storage.low, storage.high)
        values: Sequence[int] = range(math.ceil(low), math.floor(high) + 1)
        if storage.items:
            values = [value for value in sorted(storage.items) if value in values]
        if not values:
            allowed_values = ", ".join(f"{value} ({item})" for value, item in storage.items.items())
            raise InputError(
                f'`range`: "{name}" of {self.name} has no value from {low:g} to {high:g}. '
                f"It takes {allowed_values or 'integers'}."
            )
        return values

    def _require_fixed_array_sizes(self, sampled_names: Sequence[str]) -> None:
        for array in self._fmu.description.modelVariables:
            for dimension in array.dimensions:
                if dimension.variable and dimension.variable.name in sampled_names:
                    raise InputError(
                        f'`range`: "{dimension.variable.name}" is the size of "{array.name}" in '
                        f"{self.name}, which cannot be changed. Set it when you export the FMU."
                    )


def _build_variable_mapping(
    name: str, options: Options, variables: Mapping[str, Variable]
) -> VariableMapping:
    declared_variables = {
        key: variable for key, variable in variables.items() if variable.is_declared
    }
    base_variables = {
        key: variable for key, variable in variables.items() if variable.base_name == key
    }
    return VariableMapping.from_options(
        name,
        options,
        model_inputs=[
            key for key, variable in base_variables.items() if variable.causality == "input"
        ],
        model_outputs=[
            key for key, variable in declared_variables.items() if variable.causality == "output"
        ],
        other_names=variables,
        settable_names=[
            key for key, variable in base_variables.items() if variable.storage.settable
        ],
        state_names=[
            key
            for key, variable in base_variables.items()
            if variable.causality in ("local", "output")
        ],
        aliases={key: variable.base_name for key, variable in variables.items()},
    )
