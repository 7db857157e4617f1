"""Advancing an FMU by one step: the interface, and its implementation for co-simulation."""

import ctypes
from collections.abc import Callable
from typing import Any, Protocol

from fmpy.fmi1 import FMICallException
from fmpy.fmi2 import fmi2Discard, fmi2Terminated
from fmpy.fmi3 import fmi3Discard

type Step = Callable[[float], bool]
"""Sets the inputs, advances one step from a start time, and returns whether the FMU terminated."""


class Stepper(Protocol):
    def start_episode(self, instance: Any, set_inputs: Callable[[], None]) -> Step:
        """Return the step function for `instance`, which has just left initialization mode."""


class CoSimulationStepper:
    def __init__(self, version: int, step_size: float) -> None:
        self._version = version
        self._step_size = step_size

    def start_episode(self, instance: Any, set_inputs: Callable[[], None]) -> Step:
        step_size = self._step_size
        terminated = ctypes.c_bool()
        # FMPy's doStep would lose terminateSimulation when it comes with fmi3Discard.
        results: tuple[Any, ...] = (ctypes.c_bool(), terminated, ctypes.c_bool(), ctypes.c_double())
        pointers = tuple(map(ctypes.byref, results))

        def step_fmi2(time: float) -> bool:
            set_inputs()
            try:
                instance.fmi2DoStep(instance.component, time, step_size, True)
            except FMICallException as error:
                if error.status == fmi2Discard and instance.getBooleanStatus(fmi2Terminated):
                    return True
                raise
            return False

        def step_fmi3(time: float) -> bool:
            set_inputs()
            try:
                instance.fmi3DoStep(instance.component, time, step_size, True, *pointers)
            except FMICallException as error:
                if not (error.status == fmi3Discard and terminated.value):
                    raise
            return terminated.value

        return step_fmi2 if self._version == 2 else step_fmi3
