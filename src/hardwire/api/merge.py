"""`merge`: combine several recognizers into one machine."""

import contextlib
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hardwire.api.origin import create_origin
from hardwire.api.sources import open_executor
from hardwire.config.options import parse_options
from hardwire.errors import InputError
from hardwire.evaluation.merge_validation import merge_recognizers
from hardwire.machine import Machine, load
from hardwire.machine.passes.recognizer_trees import Recognizer
from hardwire.rollout.simulator import Simulator

_MAX_RECOGNIZERS = 500


def merge(
    *machines: Machine | str | PathLike[str] | Sequence[Machine | str | PathLike[str]],
    on: Any = None,
    env_arg: Mapping[str, Any] | None = None,
) -> Machine:
    """Merge recognizers into one machine, whose terminal states have their labels.

    `machines` are machines or paths, as separate arguments or in a list. `on` is an environment
    that lists its cases, created with the arguments `env_arg`. If it is set, the result is checked
    against the original recognizers on every case.
    """
    sources: list[Any] = []
    for argument in machines:
        sources += argument if isinstance(argument, list | tuple) else [argument]
    if not 2 <= len(sources) <= _MAX_RECOGNIZERS:
        raise InputError(f"merge takes 2 to {_MAX_RECOGNIZERS} machines, not {len(sources)}.")
    recognizers = [_load_recognizer(source, number) for number, source in enumerate(sources, 1)]
    with contextlib.ExitStack() as stack:
        simulator = None
        if on is not None:
            simulator_options = parse_options(env_arg=env_arg, workers=1)
            simulator = stack.enter_context(open_executor(on, simulator_options)).simulator
        machine, description = merge_recognizers(recognizers, simulator)
    options = {
        "parts": [recognizer.name for recognizer in recognizers],
        "merged": description,
        "env_arg": env_arg,
    }
    return machine.replace(origin=create_origin(simulator.name if simulator else "merged", options))


def _load_recognizer(source: Any, number: int) -> Recognizer:
    """Load `source`, replacing the default label with one from its path or from `number`."""
    if isinstance(source, Machine):
        machine = source
        name = f"part {number}"
        label = f"{Simulator.label}_{number}"
    else:
        path = Path(source).resolve()
        machine = load(source)
        name = str(source)
        label = path.parent.name if path.name == "machine.json" else path.stem
    states = tuple(
        replace(state, label=label) if state.label == Simulator.label else state
        for state in machine.states
    )
    return Recognizer(machine.replace(states=states), name)
