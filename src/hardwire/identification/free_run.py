"""Free-run simulation of a Plant: it receives the logged actions, but not the logged readings."""

import copy
import functools
import logging
import numbers
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.rollout.python_loop import (
    describe_exception,
    format_user_exception,
    preserve_random_state,
    seed_global_generators,
)
from hardwire.sources.plant.closure_capture import ClosureCapture
from hardwire.sources.plant.compiled import make_action_packer, store_observation
from hardwire.sources.plant.compiled_random import seed_compiled_generators
from hardwire.sources.plant.definition import Plant
from hardwire.sources.plant.equivalence import count_equal_rows, find_difference, warn_of_fallback
from hardwire.sources.plant.generators import PlantGenerators
from hardwire.sources.plant.interpreted import pack_action
from hardwire.sources.plant.locations import describe_compile_error
from hardwire.sources.plant.parameters import adapt_reset, make_parameter_tuple_type

_log = logging.getLogger("hardwire")

# A prediction is the mean over this many seeds, to average out the plant's process noise.
_COMPILED_SEED_COUNT = 8
_PYTHON_SEED_COUNT = 2
_MAX_VERIFIED_ROWS = 10_000

type _LoopArguments = tuple[Any, Floats, Floats]
"""The parameter tuple, the offsets of the initial state, and the actions."""


class FreeRunSimulator:
    """Simulates `plant` on a sequence of actions, in compiled code if possible.

    `nominal_parameters` are used to infer the structure of the state, and the types to compile for.
    """

    def __init__(self, plant: Plant, name: str, nominal_parameters: Floats) -> None:
        assert plant.parameters
        self._name = name
        self._parameter_type = make_parameter_tuple_type(tuple(plant.parameters))
        inputs, outputs = plant.make_ports()
        self._input_count = len(inputs)
        self._discrete_mask = tuple(port.discrete_values is not None for port in outputs)
        reset = adapt_reset(plant)
        with preserve_random_state():
            np.random.seed(0)
            parameters = self._parameter_type(*nominal_parameters.tolist())
            initial_state = reset(1.0, parameters)
            idle_values = np.array([port.low if port.low > 0 else 0.0 for port in outputs])
            idle_action = pack_action(self._discrete_mask, idle_values)
            state_copy = copy.deepcopy(initial_state)
            next_state = plant.step(state_copy, idle_action, parameters)[0]  # type: ignore[call-arg]
        self._add_offsets, magnitudes = _make_offset_function(initial_state, next_state)
        self.state_magnitudes = np.array(magnitudes, float)
        """The nominal magnitude of each component of the initial state that takes an offset."""
        self._functions: Sequence[Any] = reset, plant.observe, plant.step
        self._generators = PlantGenerators(*self._functions)
        self._kernel: Callable[..., None] | None = None
        self._has_logged_kernel_error = False
        self.last_error = ""
        """A description of the latest exception that marked a parameter vector as infeasible."""
        try:
            self._compile_loop(nominal_parameters, len(outputs))
        except Exception as error:  # Numba also raises exceptions other than NumbaError.
            self._fall_back_to_python(describe_compile_error(error))

    def predict_readings(
        self, parameters: Floats, state_offsets: Floats, actions: Floats
    ) -> Floats:
        """Return the readings that precede each row of `actions`, averaged over several seeds.

        `state_offsets` are added to the initial state. Rows after an arithmetic error are NaN.
        """
        arguments = self._pack_arguments(parameters, state_offsets, actions)
        seed_count = _COMPILED_SEED_COUNT if self._kernel else _PYTHON_SEED_COUNT
        total = np.zeros((len(actions), self._input_count))
        for seed in range(seed_count):
            readings = self._run_compiled(arguments, seed)
            if readings is None:
                readings = self._run_python(arguments, seed, *self._functions)
                if np.isnan(readings[-1]).all():  # The mean is NaN whatever the other seeds give.
                    return readings
            total += readings
        return total / seed_count

    def verify_run(self, parameters: Floats, state_offsets: Floats, actions: Floats) -> bool:
        """Return whether compiled and Python execution agree. If not, use Python from then on."""
        if not self._kernel:
            return True
        arguments = self._pack_arguments(parameters, state_offsets, actions[:_MAX_VERIFIED_ROWS])
        actual = self._run_compiled(arguments, 0)
        run_python = functools.partial(self._run_python, arguments, 0)
        expected = run_python(*self._functions)
        if actual is None and np.isnan(expected[-1]).all():
            return True
        if actual is not None and count_equal_rows(actual, expected) == len(expected):
            return True
        difference = find_difference(self._functions, self._compiled_functions, run_python, 0)
        if difference:
            self._fall_back_to_python(difference)
        return not difference

    def _fall_back_to_python(self, reason: str) -> None:
        self._kernel = None
        warn_of_fallback(self._name, reason)
        _log.warning(
            "Each prediction for %s is therefore the mean of %d seeds instead of %d. This affects "
            "the estimates only if the plant is stochastic.",
            self._name,
            _PYTHON_SEED_COUNT,
            _COMPILED_SEED_COUNT,
        )

    def _compile_loop(self, parameters: Floats, output_count: int) -> None:
        capture = ClosureCapture(*self._functions, self._add_offsets)
        run_loop = _make_loop(*capture.functions, make_action_packer(self._discrete_mask, True))
        actions = np.zeros((1, output_count))
        arguments = self._pack_arguments(parameters, self.state_magnitudes, actions)
        signature = tuple(map(numba.typeof, (*arguments, np.empty((1, self._input_count)))))
        with warnings.catch_warnings(action="ignore"):
            self._kernel = numba.njit(signature)(run_loop)
        *self._compiled_functions, _ = capture.functions
        *self._functions, _ = capture.get_reference_functions()

    def _pack_arguments(
        self, parameters: Floats, state_offsets: Floats, actions: Floats
    ) -> _LoopArguments:
        actions = np.require(actions, np.float64, ["C_CONTIGUOUS", "WRITEABLE"])
        return self._parameter_type(*parameters.tolist()), state_offsets.copy(), actions

    def _run_compiled(self, arguments: _LoopArguments, seed: int) -> Floats | None:
        """Return the readings, or None if there is no kernel or it raises an exception.

        After None, Python execution determines the readings.
        """
        if not self._kernel:
            return None
        parameters, _, actions = arguments
        readings = np.empty((len(actions), self._input_count))
        seed_compiled_generators(seed)
        try:
            self._kernel(*arguments, readings)
        except Exception as error:  # The kernel runs the user's code, which can raise any type.
            if not self._has_logged_kernel_error:
                self._has_logged_kernel_error = True
                _log.info(
                    "%s raised an exception in compiled code (%s), with %s. Each such run is "
                    "repeated in Python.",
                    self._name,
                    describe_exception(error),
                    parameters,
                )
            return None
        return readings

    def _run_python(self, arguments: _LoopArguments, seed: int, *functions: Any) -> Floats:
        """Return the readings from `functions`, which are the plant's reset, observe and step."""
        parameters, _, actions = arguments
        readings = np.full((len(actions), self._input_count), np.nan)
        pack_values = functools.partial(pack_action, self._discrete_mask)
        run_loop = _make_loop(*functions, self._add_offsets, pack_values)
        with preserve_random_state(), self._generators.preserve_states(), np.errstate(all="ignore"):
            seed_global_generators(seed)
            self._generators.seed_generators(seed)
            try:
                run_loop(*arguments, readings)
            except (ArithmeticError, ValueError) as error:  # A math domain error is a ValueError.
                self.last_error = self._format_error(error, parameters)
            except Exception as error:
                raise InputError(self._format_error(error, parameters)) from error
        return readings

    def _format_error(self, error: Exception, parameters: Any) -> str:
        return f"{format_user_exception(error, self._name)}, with {parameters}."


def _make_loop(*functions: Any) -> Callable[..., None]:
    """Return the simulation loop over `functions`, which runs in Python and compiles with Numba."""
    reset, observe, step, add_offsets, pack_values = functions

    def run_loop(parameters: Any, state_offsets: Floats, actions: Floats, readings: Floats) -> None:
        state = add_offsets(reset(1.0, parameters), state_offsets)
        for t in range(len(actions)):
            if not store_observation(observe(state, parameters), readings[t]):
                raise TypeError("observe() must return one value for each input")
            state = step(state, pack_values(actions[t]), parameters)[0]

    return run_loop


def _make_offset_function(
    initial_state: Any, next_state: Any, start: int = 0
) -> tuple[Any, list[float]]:
    """Return a function that adds `offsets[start:]` to a state's floats, and their magnitudes.

    `next_state` is the state after one step. It identifies a continuous component that `reset`
    returns as an int, such as a temperature of 20.
    """
    is_float = isinstance(initial_state, float) or isinstance(next_state, float)
    if isinstance(initial_state, numbers.Real) and is_float:
        return lambda state, offsets: state + offsets[start], [abs(float(initial_state))]
    is_vector = isinstance(initial_state, np.ndarray) and initial_state.ndim == 1
    if is_vector and np.asarray(next_state).dtype.kind == "f":
        end = start + len(initial_state)
        return lambda state, offsets: state + offsets[start:end], np.abs(initial_state).tolist()
    if not isinstance(initial_state, tuple | list) or len(initial_state) != len(next_state):
        return lambda state, offsets: state, []

    # Numba cannot build a tuple in a loop, so one closure appends each item.
    def append_item(build_prefix: Any, offset_item: Any, index: int) -> Any:
        return lambda state, offsets: (
            build_prefix(state, offsets) + (offset_item(state[index], offsets),)  # noqa: RUF005
        )

    build_tuple: Any = lambda state, offsets: ()  # noqa: E731
    magnitudes: list[float] = []
    for index, items in enumerate(zip(initial_state, next_state, strict=True)):
        offset_item, item_magnitudes = _make_offset_function(*items, start + len(magnitudes))
        build_tuple = append_item(build_tuple, offset_item, index)
        magnitudes += item_magnitudes
    state_type = type(initial_state)
    if state_type is tuple:
        return build_tuple, magnitudes
    if state_type is list:
        return lambda state, offsets: list(build_tuple(state, offsets)), magnitudes
    return lambda state, offsets: state_type(*build_tuple(state, offsets)), magnitudes
