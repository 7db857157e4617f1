"""Integration of a model-exchange FMU with FMPy's CVODE solver, including event handling."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from fmpy.fmi1 import FMICallException, fmi1Discard
from fmpy.sundials import CVodeSolver

from hardwire.sources.fmi.archive import ExtractedFmu
from hardwire.sources.fmi.experiment import Experiment
from hardwire.sources.fmi.stepping import Step

_DEFAULT_TOLERANCE = 1e-6
_MAX_SOLVER_STEPS = 20_000
"""The maximum number of solver steps between two events or communication points."""
_MAX_EVENT_ITERATIONS = 10_000
"""The maximum number of event iterations in one step of the controller."""
_TIME_TOLERANCE = 1e-9
"""Times that differ by less than this fraction of the step size are the same instant."""


class _Solver(CVodeSolver):  # type: ignore[misc]
    """A solver that reports a failed FMI call to CVODE, since ctypes discards callback errors.

    CVODE calls `f` for the derivatives and `g` for the event indicators.
    """

    callback_error: FMICallException | None = None

    def f(self, *arguments: Any) -> int:
        return self._run_callback(super().f, arguments)

    def g(self, *arguments: Any) -> int:
        return self._run_callback(super().g, arguments)

    def _run_callback(self, callback: Callable[..., int], arguments: tuple[Any, ...]) -> int:
        try:
            return callback(*arguments)
        except FMICallException as error:
            self.callback_error = error
            # A positive result makes CVODE retry with a smaller step.
            return 1 if error.status == fmi1Discard else -1

    def step(self, time: float, end_time: float) -> Any:
        self.callback_error = None
        try:
            return super().step(time, end_time)
        except RuntimeError, FMICallException:
            if self.callback_error:
                raise self.callback_error from None
            raise


class ModelExchangeStepper:
    """A Stepper that reuses one solver, since FMPy never frees all of a solver's memory."""

    def __init__(self, fmu: ExtractedFmu, experiment: Experiment) -> None:
        self._fmu = fmu
        self._experiment = experiment
        self._solver: _Solver | None = None

    def start_episode(self, instance: Any, set_inputs: Callable[[], None]) -> Step:
        self._instance = instance
        self._set_inputs = set_inputs
        self._time = self._experiment.start_time
        self._event_iterations = 0
        if self._iterate_events():
            raise RuntimeError("the model terminated during initialization")
        is_fmi2 = self._fmu.version == 2
        functions = {
            "get_x": instance.getContinuousStates,
            "set_x": instance.setContinuousStates,
            "get_dx": instance.getDerivatives
            if is_fmi2
            else instance.getContinuousStateDerivatives,
            "get_z": instance.getEventIndicators,
            "get_nominals": instance.getNominalsOfContinuousStates,
            "set_time": instance.setTime,
        }
        if self._solver:
            for attribute, function in functions.items():
                setattr(self._solver, attribute, function)
        else:
            self._solver = _Solver(
                nx=self._fmu.description.numberOfContinuousStates,
                nz=self._fmu.description.numberOfEventIndicators,
                input=SimpleNamespace(apply=lambda time: None),  # Inputs are constant over a step.
                startTime=self._time,
                maxStep=self._experiment.step_size,
                relativeTolerance=self._experiment.tolerance or _DEFAULT_TOLERANCE,
                maxNumSteps=_MAX_SOLVER_STEPS,
                **functions,
            )
        return self._advance_step

    def _advance_step(self, start_time: float) -> bool:
        """Advance by one step from `start_time`, and return whether the FMU terminated.

        A change of the inputs is an event, so they are set in event mode.
        """
        assert self._solver
        instance = self._instance
        end_time = start_time + self._experiment.step_size
        tolerance = max(_TIME_TOLERANCE * self._experiment.step_size, 16 * math.ulp(end_time))
        self._event_iterations = 0
        instance.enterEventMode()
        self._set_inputs()
        if self._iterate_events():
            return True
        self._solver.reset(self._time)
        while True:
            is_event_due = self._event_time <= end_time + tolerance
            if not is_event_due and end_time - self._time <= tolerance:
                return False
            target_time = self._event_time if is_event_due else end_time
            is_state_event = False
            if target_time - self._time > tolerance:
                is_state_event, _, self._time = self._solver.step(self._time, target_time)
            else:
                self._time = max(self._time, target_time)
            instance.setTime(self._time)
            is_step_event = False
            if self._fmu.interface.needsCompletedIntegratorStep:
                is_step_event, is_terminated = instance.completedIntegratorStep()
                if is_terminated:
                    return True
            if is_state_event or is_step_event or self._time >= self._event_time:
                instance.enterEventMode()
                if self._iterate_events():
                    return True
                self._solver.reset(self._time)

    def _iterate_events(self) -> bool:
        """Go from event mode to continuous-time mode, or return True if the FMU terminated."""
        instance = self._instance
        is_fmi2 = self._fmu.version == 2
        update_states = instance.newDiscreteStates if is_fmi2 else instance.updateDiscreteStates
        needs_update = True
        while needs_update:
            self._event_iterations += 1
            if self._event_iterations > _MAX_EVENT_ITERATIONS:
                raise RuntimeError(
                    f"more than {_MAX_EVENT_ITERATIONS:,} event iterations in one period (set a "
                    "shorter `period`, or add hysteresis to a switch that chatters)"
                )
            needs_update, is_terminated, _, _, has_event_time, event_time = update_states()
            if is_terminated:
                return True
            self._event_time: float = event_time if has_event_time else math.inf
        instance.enterContinuousTimeMode()
        return False
