"""The life cycle of an FMU instance, in the calling sequence of the FMI standard."""

import contextlib
from typing import Any

import fmpy
from fmpy.fmi1 import FMICallException
from fmpy.fmi2 import fmi2Fatal, fmi2OK

from hardwire._typing import Floats
from hardwire.errors import InputError
from hardwire.sources.fmi.archive import ExtractedFmu
from hardwire.sources.fmi.experiment import Experiment
from hardwire.sources.fmi.stepping import CoSimulationStepper, Step, Stepper
from hardwire.sources.fmi.transfer import RowLayout, build_getter, build_setter
lazy from hardwire.sources.fmi.model_exchange import ModelExchangeStepper


class InstantiationError(InputError):
    """The binary could not be loaded, or it returned no instance."""


class Instance:
    """An FMU instance that exchanges values through `row`.

    The variables in `readings` are read by `get_readings`, those in `actions` are set in each step,
    and those in `initial_values` are set at the start of an episode. While `uses_reset` is true,
    one instance is reset between episodes, since many FMUs fail after a few hundred instantiations.
    """

    def __init__(
        self,
        fmu: ExtractedFmu,
        experiment: Experiment,
        row: Floats,
        readings: RowLayout,
        actions: RowLayout,
        initial_values: RowLayout,
    ) -> None:
        self._fmu = fmu
        self._experiment = experiment
        self._row = row
        self._readings = readings
        self._actions = actions
        self._initial_values = initial_values
        self._stepper = _create_stepper(fmu, experiment)
        self._handle: Any = None
        self._is_running = False
        self._has_been_instantiated = False
        self.uses_reset = True

    def start_episode(self) -> Step:
        if self._handle and self.uses_reset:
            self.uses_reset = self._try_reset()
        if not self.uses_reset:
            self.free_instance()
        if not self._handle:
            self._create_instance()
        self._initialize_model()
        step = self._stepper.start_episode(self._handle, self._set_actions)
        self._is_running = True
        return step

    def record_failure(self, error: FMICallException) -> None:
        """Record that a call failed with `error`.

        After an error, an instance may only be reset or freed. After a fatal error, it must not be
        used at all.
        """
        self._is_running = False
        if error.status == fmi2Fatal:
            self._handle = None

    def free_instance(self) -> None:
        """Free the instance and unload the binary, which reinitializes its static variables."""
        self._try_terminate()
        if self._handle:
            self._handle.freeInstance()
        self._handle = None

    def _try_terminate(self) -> None:
        """Terminate the simulation. A failure is tolerated, since a reset is still allowed."""
        if self._is_running:
            self._is_running = False
            try:
                self._handle.terminate()
            except FMICallException as error:
                self.record_failure(error)

    def _try_reset(self) -> bool:
        """Reset the instance and return whether that succeeded.

        An FMU that cannot reset may return either a warning or an error.
        """
        self._try_terminate()
        try:
            return bool(self._handle and self._handle.reset() == fmi2OK)
        except FMICallException as error:
            self.record_failure(error)
            return False

    def _create_instance(self) -> None:
        fmu = self._fmu
        fmi_type = "CoSimulation" if fmu.is_co_simulation else "ModelExchange"
        try:
            # FMPy changes into the binary's directory to load it, and stays there if that fails.
            with contextlib.chdir("."):
                self._handle = fmpy.instantiate_fmu(str(fmu.path), fmu.description, fmi_type)
        except Exception as error:  # FMPy raises the base class Exception.
            raise InstantiationError(self._describe_instantiation_error(error)) from error
        self._has_been_instantiated = True
        binding_arguments = self._handle, fmu.version, self._row
        self.get_readings = build_getter(*binding_arguments, self._readings)
        layouts: dict[str, dict[int, Any]] = {"structuralParameter": {}, "input": {}, "other": {}}
        for index, variable in self._initial_values.items():
            layouts.get(variable.base_causality, layouts["other"])[index] = variable
        self._needs_configuration = bool(layouts["structuralParameter"])
        self._set_structural_parameters = build_setter(
            *binding_arguments, layouts["structuralParameter"]
        )
        self._set_start_values = build_setter(*binding_arguments, layouts["other"])
        self._set_initial_inputs = build_setter(*binding_arguments, layouts["input"])
        # An array is set as a whole, so its sampled elements are set again with its actions.
        action_storages = [variable.storage for variable in self._actions.values()]
        sampled_elements = {
            index: variable
            for index, variable in layouts["input"].items()
            if variable.storage in action_storages
        }
        self._set_actions = build_setter(*binding_arguments, {**self._actions, **sampled_elements})

    def _describe_instantiation_error(self, error: Exception) -> str:
        reason = str(error).rstrip(".")
        if not self._has_been_instantiated:
            return f"{self._fmu.name} cannot be instantiated: {reason}."
        if self._fmu.interface.canBeInstantiatedOnlyOncePerProcess:
            reason = "it declares canBeInstantiatedOnlyOncePerProcess"
        return (
            f"{self._fmu.name}: fmi{self._fmu.version}Reset does not restore its initial state, "
            f"and it cannot be instantiated again ({reason}). Export it with support for reset."
        )

    def _initialize_model(self) -> None:
        handle = self._handle
        experiment = self._experiment
        if self._needs_configuration:
            handle.enterConfigurationMode()
            self._set_structural_parameters()
            handle.exitConfigurationMode()
        self._set_start_values()
        if self._fmu.version == 2:
            handle.setupExperiment(experiment.tolerance, experiment.start_time)
            handle.enterInitializationMode()
        else:
            handle.enterInitializationMode(experiment.tolerance, experiment.start_time)
        # FMI 2 forbids setting inputs before initialization mode.
        self._set_initial_inputs()
        handle.exitInitializationMode()


def _create_stepper(fmu: ExtractedFmu, experiment: Experiment) -> Stepper:
    if fmu.is_co_simulation:
        return CoSimulationStepper(fmu.version, experiment.step_size)
    try:
        return ModelExchangeStepper(fmu, experiment)
    except OSError as error:  # The lazy import loads the SUNDIALS libraries.
        raise InputError(
            f"{fmu.name} is for model exchange, and FMPy's solver cannot be loaded on "
            f"{fmpy.platform_tuple} ({error}). Export it for co-simulation."
        ) from error
