"""A plant's named parameters: sampling for each episode, and overriding of their ranges."""

import collections
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hardwire._json import read_json
from hardwire.errors import InputError, suggest_names
from hardwire.sources.plant.definition import Plant

PARAMETERS_FILE = "parameters.json"
_MAX_FILE_BYTES = 2**20


@functools.cache
def make_parameter_tuple_type(names: tuple[str, ...]) -> Any:
    return collections.namedtuple("Parameters", names)


def adapt_reset(plant: Plant) -> Callable[[float, Any], Any]:
    """Return `plant.reset` as a function of the difficulty and the parameters."""
    reset = plant.reset
    has_difficulty = len(inspect.signature(reset).parameters) > 1
    return reset if has_difficulty else lambda _, parameters: reset(parameters)


def randomize_parameters(plant: Plant) -> Plant:
    """Return a plant that samples the parameters of `plant` uniformly at each reset.

    Its state is the pair of the original state and the parameter tuple.
    """
    if not plant.parameters:
        return plant
    tuple_type = make_parameter_tuple_type(tuple(plant.parameters))
    reset = adapt_reset(plant)
    observe = plant.observe
    step = plant.step

    # Numba cannot build a tuple in a loop, so each parameter adds one nested function.
    def append_sampler(sample_prefix: Any, bounds: tuple[float, float]) -> Any:
        low = float(bounds[0])
        width = float(bounds[1] - bounds[0])
        return lambda: sample_prefix() + (low + width * np.random.random(),)  # noqa: RUF005

    sample_values: Any = functools.reduce(append_sampler, plant.parameters.values(), lambda: ())

    def reset_with_parameters(difficulty: float) -> Any:
        parameters = tuple_type(*sample_values())
        return reset(difficulty, parameters), parameters

    def step_with_parameters(state: Any, action: Any) -> Any:
        next_state, reward, terminated = step(state[0], action, state[1])  # type: ignore[call-arg]
        return (next_state, state[1]), reward, terminated

    has_difficulty = reset is plant.reset
    return dataclasses.replace(
        plant,
        reset=reset_with_parameters if has_difficulty else lambda: reset_with_parameters(1.0),
        observe=lambda state: observe(state[0], state[1]),  # type: ignore[call-arg]
        step=step_with_parameters,
        parameters=None,
    )


def override_parameter_ranges(plant: Any, name: str, overrides: Any) -> Plant:
    """Return a copy of `plant` with the parameter ranges in `overrides`.

    `overrides` maps some of the parameters to a range or a single value. It may also be the path
    of a JSON file with that mapping, or of a directory that contains parameters.json.
    """
    location = "`parameters`"
    if not (isinstance(plant, Plant) and plant.parameters):
        raise InputError(f"{location}: {name} is not a Plant that declares parameters.")
    if isinstance(overrides, str | PathLike):
        path = Path(overrides, PARAMETERS_FILE) if Path(overrides).is_dir() else Path(overrides)
        location = str(path)
        overrides = read_json(path, _MAX_FILE_BYTES, "a parameter file")
    if not isinstance(overrides, Mapping):
        raise InputError(
            f'{location}: expected a mapping from names to ranges, as in {{"gain": [1, 2]}}.'
        )
    for key in overrides.keys() - plant.parameters.keys():
        hint = suggest_names(str(key), plant.parameters)
        raise InputError(f'{location}: {name} has no parameter "{key}".{hint}')
    ranges: dict[str, Any] = {
        key: (value, value) if np.isscalar(value) else value for key, value in overrides.items()
    }
    try:
        return dataclasses.replace(plant, parameters=dict(plant.parameters) | ranges)
    except InputError as error:
        raise InputError(f"{location}: {str(error).removeprefix('Plant: ')}") from None
