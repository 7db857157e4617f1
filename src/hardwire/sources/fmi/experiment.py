"""The timing of an FMU's episodes, from its default experiment and the user's options."""

import math
from dataclasses import dataclass
from typing import Any

from hardwire.errors import InputError
from hardwire.ports.option_values import UNIT_SECONDS
from hardwire.sources.fmi.archive import ExtractedFmu
from hardwire.sources.fmi.variables import get_attribute

_OTHER_BASE_UNITS = ("kg", "m", "A", "K", "mol", "cd", "rad")


@dataclass(frozen=True)
class Experiment:
    """The timing of an episode.

    `start_time` and `step_size` are in the unit of the independent variable. `period` is in
    seconds, or None if that variable is not a time.
    """

    start_time: float
    step_size: float
    period: float | None
    horizon: int
    tolerance: float | None


def read_experiment(fmu: ExtractedFmu, period: float | None, horizon: int | None) -> Experiment:
    defaults = fmu.description.defaultExperiment
    start_time, stop_time, step_size, tolerance = (
        float(getattr(defaults, attribute, None) or 0)
        for attribute in ("startTime", "stopTime", "stepSize", "tolerance")
    )
    internal_step_size = float(getattr(fmu.interface, "fixedInternalStepSize", None) or 0)
    step_size = step_size or internal_step_size
    unit = _get_independent_unit(fmu.description)
    unit_seconds = _get_unit_seconds(fmu.description, unit)
    if unit_seconds:
        step_size = _round_decimal(period / unit_seconds) if period else step_size
        period = period or _round_decimal(step_size * unit_seconds)
    elif period or not step_size:
        raise InputError(
            f'{fmu.name}: the unit of its independent variable, "{unit}", is not defined as a '
            "time. Omit `period`, and set stepSize in its default experiment."
        )
    if not step_size:
        raise InputError(f"{fmu.name} declares no step size. Set `period`, in seconds.")
    if internal_step_size:
        ratio = step_size / internal_step_size
        if not math.isclose(ratio, round(ratio), rel_tol=1e-6):
            raise InputError(
                f"{fmu.name} has a fixed internal step of {internal_step_size:g} {unit}, so it "
                f"cannot stop every {step_size:g} {unit}. Set `period` to a multiple of that step."
            )
    horizon = horizon or round((stop_time - start_time) / step_size)
    if horizon < 1:
        raise InputError(f"{fmu.name} declares no stop time. Set `horizon`, in steps.")
    return Experiment(start_time, step_size, period, horizon, tolerance or None)


def _get_independent_unit(description: Any) -> str:
    variables = (
        variable for variable in description.modelVariables if variable.causality == "independent"
    )
    return next((get_attribute(variable, "unit") for variable in variables), None) or "s"


def _get_unit_seconds(description: Any, unit: str) -> float | None:
    """Return the seconds per `unit`, from its <BaseUnit> or name, or None if it is not a time."""
    definitions = {
        definition.name: definition.baseUnit for definition in description.unitDefinitions
    }
    base_unit = definitions.get(unit)
    if base_unit is None:
        return UNIT_SECONDS.get(unit)
    is_time = base_unit.s == 1 and not any(
        getattr(base_unit, dimension) for dimension in _OTHER_BASE_UNITS
    )
    return base_unit.factor if is_time else None


def _round_decimal(value: float) -> float:
    """Remove the rounding error of a unit conversion, as in 0.7 * 0.001."""
    return float(f"{value:.15g}")
