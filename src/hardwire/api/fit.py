"""`fit`: estimate the parameters of a Plant from logs of the physical system."""

import dataclasses
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hardwire._files import read_generated_text
from hardwire._typing import Floats
from hardwire.api import types
from hardwire.api.output_directory import OutputDirectory
from hardwire.config.options import parse_options
from hardwire.errors import InputError
from hardwire.evaluation.determinism import probe_determinism
from hardwire.identification.free_run import FreeRunSimulator
from hardwire.identification.parameter_estimation import (
    LoggedRun,
    OutputErrorEstimator,
    ParameterEstimate,
)
from hardwire.names import NameIndex
from hardwire.ports.port import Port
from hardwire.report.plots import Panel, Series, render_figure
from hardwire.rollout.disturbance_options import find_controlled_inputs
from hardwire.sources.loader import open_source
from hardwire.sources.plant.definition import Plant
from hardwire.sources.plant.interpreted import InterpretedPlant
from hardwire.sources.plant.parameters import PARAMETERS_FILE, randomize_parameters
from hardwire.tasks.logs.reading import open_log

_MAX_RUNS = 100
_MAX_PANELS = 12
_PLOT_FILE = "fit.svg"
_PANEL_TITLE = ", on held-out rows of run "
_PARAMETERS_FILE_PATTERN = r'\{\n(  ".+": \[\S+, \S+\],?\n)+\}\n'


@dataclass(frozen=True)
class FitResult:
    """The parameter estimates, and their validation on held-out rows."""

    parameters: dict[str, ParameterEstimate]
    errors: dict[str, float]
    """The RMS error of each measurement in a free-run simulation of the held-out rows."""
    standard_deviations: dict[str, float]
    """The standard deviation of each measurement in those rows, as a scale for `errors`."""
    plot: str
    """The logged and the predicted measurements, as SVG."""

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The range of each parameter, in the form that `learn` takes as `parameters`."""
        return {name: (estimate.low, estimate.high) for name, estimate in self.parameters.items()}

    def save(
        self, out: str | PathLike[str] | OutputDirectory | None = None, overwrite: bool = False
    ) -> list[Path]:
        """Write the ranges and the plot into `out`: by default, a new directory in runs/."""
        directory = out if isinstance(out, OutputDirectory) else prepare_directory(out, overwrite)
        lines = (
            f"  {json.dumps(name)}: {json.dumps(bounds)}" for name, bounds in self.ranges.items()
        )
        ranges_text = "{\n" + ",\n".join(lines) + "\n}\n"
        return directory.write_result({PARAMETERS_FILE: ranges_text, _PLOT_FILE: self.plot})


def prepare_directory(out: str | PathLike[str] | None, overwrite: bool) -> OutputDirectory:
    """Return the directory for `FitResult.save`, or raise InputError if it may not be written."""
    file_predicates = {PARAMETERS_FILE: _is_parameters_file, _PLOT_FILE: _is_plot_file}
    directory = OutputDirectory(out, overwrite, file_predicates, stem="fit")
    directory.check_files()
    return directory


def _is_parameters_file(path: Path) -> bool:
    return bool(re.fullmatch(_PARAMETERS_FILE_PATTERN, read_generated_text(path)))


def _is_plot_file(path: Path) -> bool:
    return _PANEL_TITLE in read_generated_text(path)


def fit(
    plant: types.SimulatorSource,
    *logs: types.TableSource,
    seed: int = 0,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header_row: int | None = None,
    time_unit: str | None = None,
    time_format: str | None = None,
    time_column: str | None = None,
    episode_column: str | None = None,
    valid_range: types.ByName[types.Interval] | None = None,
    env_arg: Mapping[str, Any] | None = None,
) -> FitResult:
    """Fit the parameters of `plant` to the first 70% of `logs`, and validate them on the rest.

    A log needs a column for each output, and for each continuous input that the outputs affect.
    `learn` documents the options.
    """
    options = parse_options(
        seed=seed,
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        header_row=header_row,
        time_unit=time_unit,
        time_format=time_format,
        time_column=time_column,
        episode_column=episode_column,
        valid_range=valid_range,
        env_arg=env_arg,
    )
    plant_name, plant, _ = open_source(plant, env_arg, None)
    if not (isinstance(plant, Plant) and plant.parameters):
        raise InputError(
            f"{plant_name} is not a Plant with parameters. Declare their ranges, as in "
            'Plant(parameters={"gain": (1, 5)}).'
        )
    parameter_ranges = np.array([*plant.parameters.values()], float)
    inputs, outputs = plant.make_ports()
    simulator = InterpretedPlant(randomize_parameters(plant), plant_name, None)
    probe_determinism(simulator)
    is_controlled = find_controlled_inputs(simulator)
    measured_indices = [
        i for i, port in enumerate(inputs) if is_controlled[i] and not port.discrete_values
    ]
    if not measured_indices:
        raise InputError(
            f"{plant_name}: no output affects a continuous input, so there is nothing to fit."
        )

    ports = [*(inputs[i] for i in measured_indices), *outputs]
    column_names = [port.name for port in ports]
    log_options = dataclasses.replace(
        options, inputs=column_names, actions=[port.name for port in outputs], period=plant.period
    )
    log = open_log(logs, column_names, log_options)
    if len(log.runs) > _MAX_RUNS:
        raise InputError(
            f"{log.name} has {len(log.runs):,} runs, but the limit is {_MAX_RUNS}. Use fewer runs."
        )

    def convert_run(rows: Floats) -> LoggedRun:
        columns = [
            _convert_column(plant_port, log_port, values, log.name)
            for plant_port, log_port, values in zip(ports, log.ports, rows.T, strict=True)
        ]
        measurements, actions = np.hsplit(np.column_stack(columns), [len(measured_indices)])
        if np.isnan(actions).any():
            raise InputError(
                f"{log.name}: a row has a missing output value. Fill it in, or split the run there."
            )
        return LoggedRun(actions, measurements)

    training_runs = log.split_holdout()[0].runs
    estimator = OutputErrorEstimator(
        FreeRunSimulator(plant, plant_name, parameter_ranges.mean(1)),
        parameter_ranges,
        measured_indices,
        list(map(convert_run, training_runs)),
    )
    estimates = estimator.fit(options.seed)

    held_out_runs = []
    training_row_counts = itertools.chain(map(len, training_runs), itertools.repeat(0))
    runs = zip(map(convert_run, log.runs), training_row_counts, strict=False)
    for run_number, (run, first_row) in enumerate(runs, 1):
        if first_row < len(run.actions):
            predicted = estimator.predict(run, first_row)[first_row:]
            logged = run.measurements[first_row:]
            held_out_runs.append(_HeldOutRun(run_number, first_row, logged, predicted))

    names = column_names[: len(measured_indices)]
    measurements = np.concatenate([run.logged for run in held_out_runs])
    residuals = np.concatenate([run.predicted for run in held_out_runs]) - measurements
    rms_errors = np.sqrt(np.nanmean(residuals**2, axis=0)).tolist()
    standard_deviations = np.nanstd(measurements, axis=0).tolist()
    panels = [panel for run in held_out_runs for panel in run.generate_panels(names, log.period)]
    return FitResult(
        parameters=dict(zip(plant.parameters, estimates, strict=True)),
        errors=dict(zip(names, rms_errors, strict=True)),
        standard_deviations=dict(zip(names, standard_deviations, strict=True)),
        plot=render_figure(panels[:_MAX_PANELS]),
    )


class _HeldOutRun(NamedTuple):
    """The logged and predicted measurements of one run, from its first held-out row on."""

    run_number: int
    first_row: int
    logged: Floats
    predicted: Floats

    def generate_panels(self, names: Sequence[str], period: float | None) -> Iterator[Panel]:
        """Yield one plot panel for each of the measurements `names`."""
        times = (self.first_row + np.arange(len(self.logged))) * (period or 1)
        for name, logged, predicted in zip(names, self.logged.T, self.predicted.T, strict=True):
            series = Series("logged", times, logged), Series("predicted", times, predicted)
            title = f"{name}{_PANEL_TITLE}{self.run_number}"
            yield Panel(title, series, "s" if period else "step")


def _convert_column(plant_port: Port, log_port: Port, values: Floats, log_name: str) -> Floats:
    """Return a log column's `values`, with each symbol replaced by its index in `plant_port`."""
    symbols = getattr(log_port.discrete_values, "names", None)
    if not (symbols or plant_port.discrete_values):
        return values
    if not symbols:  # The symbols are numerals, so the column was parsed as numeric.
        levels = np.unique(values[~np.isnan(values)])
        symbols = [f"{level:.12g}" for level in levels]
        values = np.where(np.isnan(values), math.nan, np.searchsorted(levels, values))
    plant_symbols = NameIndex(getattr(plant_port.discrete_values, "names", ()))
    if plant_port.discrete_values and not any(map(plant_symbols.find_indices, symbols)):
        # A log may have the indices of the symbols instead of their names.
        index_names = [*map(str, range(plant_port.discrete_values.count))]
        if {*symbols} <= {*index_names}:
            plant_symbols = NameIndex(index_names)
    for symbol in symbols:
        if not plant_symbols.find_indices(symbol):
            raise InputError(
                f'{log_name}, column "{plant_port.name}": the plant has no value "{symbol}".'
            )
    codes = np.array([*(plant_symbols.find_indices(symbol)[0] for symbol in symbols), math.nan])
    return np.asarray(codes[np.nan_to_num(values, nan=-1).astype(int)])
