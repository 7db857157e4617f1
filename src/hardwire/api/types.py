"""The types of the public functions' arguments."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

lazy import gymnasium
lazy from numpy.typing import NDArray

lazy from hardwire.machine import Machine
lazy from hardwire.pomdp.model import Pomdp
lazy from hardwire.sources.plant.definition import Plant
lazy from hardwire.sources.reference_pid import PID


class DataFrame(Protocol):
    """A Polars or pandas DataFrame."""

    @property
    def columns(self) -> Any: ...


class Predictor(Protocol):
    """A trained model, as in Stable-Baselines3 or scikit-learn."""

    @property
    def predict(self) -> Callable[..., Any]: ...


class EpisodeExecutor(Protocol):
    """A `concurrent.futures.Executor` or a Dask client."""

    @property
    def submit(self) -> Callable[..., Any]: ...


type FilePath = str | os.PathLike[str]
type TableSource = FilePath | DataFrame
type SimulatorSource = FilePath | Plant | gymnasium.Env[Any, Any] | Callable[..., Any]
"""Text is a Gymnasium id, `module:id`, `file.py:name` or the path of an FMU. A callable is a
factory or a python-control system."""
type Source = SimulatorSource | TableSource | Pomdp

type Columns = str | Sequence[str]
"""Column names, in a list or separated by commas."""
type ByName[Value] = Value | Mapping[str, Value] | str | Sequence[str]
"""One value for every input or output, a mapping by name, or NAME=VALUE strings."""
type Quantity = float | str
"""A number, or text with a unit, such as "20ms" or "2%"."""
type Interval = tuple[Quantity, Quantity] | str

type Advice = FilePath | Sequence[str]
type ObservationFunction = Callable[[Any], float] | str
"""A function of an observation, or its `file.py:name`."""
type Controller = (
    FilePath
    | Machine
    | Predictor
    | Callable[..., Any]
    | Mapping[Any, Any]
    | Sequence[Any]
    | NDArray[Any]
)
"""A machine, a trained model, a function or a lookup table, or the file that holds one."""
type BaselineController = Controller | PID
type ParameterRanges = FilePath | Mapping[str, float | tuple[float, float]]
