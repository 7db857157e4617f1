"""The definition of a user's simulator by three plain functions."""

import keyword
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from hardwire.errors import InputError, suggest_names
from hardwire.machine import Symbols
from hardwire.ports.port import Port
from hardwire.ports.safe_values import apply_safe_values

type PortValues = tuple[float, float] | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Plant:
    """A simulator that runs as ordinary Python for debugging, and is compiled for learning.

    `reset()` returns a state, and may take a difficulty from 0 to 1. `observe(state)` returns one
    value for each input. `step(state, action)` returns the next state, a reward, and whether the
    episode has terminated. All three may sample from `np.random`, which is seeded for each episode.

    `inputs` and `outputs` map each name to a range `(low, high)` or to a list of symbols, which the
    functions represent by their indices. `inputs` may also be a list of names. `horizon` is the
    number of steps in an episode, and `period` is the time between steps in seconds.

    An input's range is its valid range: a reading outside it is a fault. `safe` maps outputs to the
    values that they take during a fault. The default is the value nearest zero, or a de-energized
    symbol such as "off".

    `parameters` maps names to ranges. Each function then takes one more argument, a named tuple of
    values that are sampled from those ranges for each episode. `hardwire.fit` estimates narrower
    ranges from a log.
    """

    reset: Callable[..., Any]
    observe: Callable[[Any], Any]
    step: Callable[[Any, Any], tuple[Any, float, bool]]
    _: KW_ONLY
    inputs: Sequence[str] | Mapping[str, PortValues]
    outputs: Mapping[str, PortValues]
    horizon: int | None = None
    period: float | None = None
    parameters: Mapping[str, tuple[float, float]] | None = None
    safe: Mapping[str, float | str] | None = None

    def __post_init__(self) -> None:
        for function_name in ("reset", "observe", "step"):
            if not callable(getattr(self, function_name)):
                raise InputError(f"Plant: {function_name} must be a function.")
        horizon = self.horizon
        if horizon is not None and not (isinstance(horizon, numbers.Integral) and horizon > 0):
            raise InputError(f"Plant: horizon must be a positive integer, not {horizon!r}.")
        period = self.period
        if period is not None and not (_is_number(period) and 0 < period < math.inf):
            raise InputError(f"Plant: period must be a positive number of seconds, not {period!r}.")
        for name, bounds in (self.parameters or {}).items():
            _validate_parameter(name, bounds)
        inputs, outputs = self.make_ports()
        names = [port.name for port in inputs + outputs]
        for name in names:
            if names.count(name) > 1:
                raise InputError(f'Plant: the name "{name}" is used twice.')

    def make_ports(self) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
        """Return the input ports and the output ports."""
        if isinstance(self.inputs, str) or not self.inputs:
            raise InputError('Plant: inputs must name what observe() returns, as in ["air"].')
        if (
            not isinstance(self.outputs, Mapping)
            or not self.outputs
            or None in self.outputs.values()
        ):
            raise InputError('Plant: outputs must map names to ranges, as in {"heater": (0, 1)}.')
        ranges = self.inputs if isinstance(self.inputs, Mapping) else {}
        inputs = tuple(_make_port(name, ranges.get(name)) for name in self.inputs)
        outputs = [_make_port(name, values) for name, values in self.outputs.items()]
        if not isinstance(self.safe, Mapping | None):
            raise InputError('Plant: safe must map outputs to values, as in {"heater": "off"}.')
        for name in self.safe or ():
            if name not in self.outputs:
                hint = suggest_names(str(name), self.outputs)
                raise InputError(f'Plant: safe names "{name}", which is not an output.{hint}')
        return inputs, apply_safe_values(outputs, self.safe, location="Plant: safe")


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real)


def _validate_parameter(name: Any, bounds: Any) -> None:
    is_identifier = isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)
    if not is_identifier or name[0] == "_":
        raise InputError(
            "Plant: a parameter name must be a Python identifier without a leading underscore, "
            f"not {name!r}."
        )
    is_pair = isinstance(bounds, Sequence) and len(bounds) == 2 and all(map(_is_number, bounds))
    if not (is_pair and -math.inf < bounds[0] <= bounds[1] < math.inf):
        raise InputError(
            f'Plant: the parameter "{name}" needs a range (low, high), not {bounds!r}.'
        )


def _make_port(name: Any, values: Any) -> Port:
    if not isinstance(name, str) or not name:
        raise InputError(f"Plant: a name must be a non-empty string, not {name!r}.")
    if values is None:
        return Port(name)
    items = list(values) if hasattr(values, "__len__") and not isinstance(values, str) else []
    if items and all(isinstance(item, str) for item in items) and len(set(items)) == len(items):
        return Port(name, discrete_values=Symbols(tuple(map(str, items))))
    if len(items) == 2 and all(map(_is_number, items)) and items[0] < items[1]:
        return Port(name, float(items[0]), float(items[1]))
    raise InputError(
        f'Plant: "{name}" needs a range (low, high) with low < high, or a list of distinct '
        f"symbols, not {values!r}."
    )
