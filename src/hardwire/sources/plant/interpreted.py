"""Simulation of a Plant in plain Python."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hardwire._typing import Floats
from hardwire.machine.layout import Array
from hardwire.machine.runtime.marshalling import make_layout_reader
from hardwire.rollout.python_loop import PythonSimulator, SimulatorOutputError
from hardwire.rollout.random_policy import create_random_request
from hardwire.rollout.simulator import RolloutRequest, RolloutResult
from hardwire.sources.local_imports import reduce_with_local_imports
from hardwire.sources.plant.definition import Plant
from hardwire.sources.plant.generators import PlantGenerators


def pack_action(discrete_mask: Sequence[bool], row: Floats) -> Any:
    """Convert `row` to a plant's action, with ints where `discrete_mask` is true and else floats.

    The action is an array if all outputs have the same type, and otherwise a tuple.
    """
    if all(discrete_mask):
        return row.astype(np.int64)
    if any(discrete_mask):
        pairs = zip(row, discrete_mask, strict=True)
        return tuple(int(value) if is_discrete else float(value) for value, is_discrete in pairs)
    return row.copy()


class InterpretedPlant(PythonSimulator):
    """The reference for a compiled plant, and its fallback if compilation fails or differs."""

    def __init__(self, plant: Plant, name: str, horizon: int | None) -> None:
        self.plant = plant
        self.name = name
        self.inputs, self.outputs = plant.make_ports()
        self.horizon = int(horizon or plant.horizon or 0) or None
        self.period = None if plant.period is None else float(plant.period)
        self.has_difficulty = bool(inspect.signature(plant.reset).parameters)
        self.discrete_mask = [port.discrete_values is not None for port in self.outputs]
        self.read_observation = make_layout_reader(Array((len(self.inputs),), "float64"))
        self.write_action = functools.partial(pack_action, self.discrete_mask)
        self.state: Any = None
        self._generators = PlantGenerators(*self.functions)

    @property
    def functions(self) -> tuple[Any, Any, Any]:
        return self.plant.reset, self.plant.observe, self.plant.step

    def replace_functions(self, reset: Any, observe: Any, step: Any) -> InterpretedPlant:
        """Return a copy that calls `reset`, `observe` and `step`, with unchanged signatures."""
        simulator = object.__new__(InterpretedPlant)
        vars(simulator).update(vars(self))
        simulator.plant = dataclasses.replace(self.plant, reset=reset, observe=observe, step=step)
        return simulator

    def run_episodes(self, request: RolloutRequest) -> RolloutResult:
        with self._generators.preserve_states():
            return super().run_episodes(request)

    def begin_episode(
        self, seed: int, difficulty: float
    ) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
        self._generators.seed_generators(seed)
        self.state = self.plant.reset(difficulty) if self.has_difficulty else self.plant.reset()
        self._remaining_steps = self.horizon or -1
        return self.plant.observe(self.state), self._step_plant

    def _step_plant(self, action: Any) -> tuple[Any, ...]:
        result: Any = self.plant.step(self.state, action)
        if not isinstance(result, tuple) or len(result) != 3 or np.size(result[2]) != 1:
            raise SimulatorOutputError(
                "a value other than (state, reward, terminated)", self.plant.step
            )
        self.state, reward, terminated = result
        self._remaining_steps -= 1
        is_last_step = terminated or not self._remaining_steps
        observation = None if is_last_step else self.plant.observe(self.state)
        return observation, reward, terminated, False, None

    def observe_final_state(self, observation: Any) -> Any:
        return self.plant.observe(self.state) if observation is None else observation

    def run_smoke_test(self) -> Any:
        """Run up to two random steps, and return the final state.

        An error in the plant is then reported as a Python error and not as a compilation failure.
        """
        request = create_random_request(self, np.zeros(1, np.int64), max_steps=2)
        self.run_episodes(self.apply_shield(request))
        return self.state

    def get_user_function(self, quantity: str) -> Any:
        return self.plant.step if quantity == "reward" else self.plant.observe

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_with_local_imports(InterpretedPlant, self.plant, self.name, self.horizon)
