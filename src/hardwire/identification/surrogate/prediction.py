"""What-if queries: predictions of the surrogate model for actions that are held constant."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hardwire._typing import Floats
from hardwire.errors import InputError, suggest_names
from hardwire.identification.surrogate.dataset import TransitionDataset
from hardwire.identification.surrogate.fitting import SurrogateModel
from hardwire.identification.surrogate.simulator import SurrogateSimulator
from hardwire.identification.surrogate.trust_region import EXTRAPOLATION_MARGIN
from hardwire.machine import Input, Linear, Symbols
from hardwire.machine.runtime.marshalling import make_named_reader
from hardwire.ports.port import Port
from hardwire.rollout.simulator import RolloutRequest

_ENSEMBLE_SIZE = 64
_MAX_MATCHED_ROWS = 16
_MAX_POINT_WIDTH = 0.005
"""An interval up to this fraction of the input's observed range is reported as a single value."""
_MAX_UNTRUSTED_STEPS = 0.5
"""The prediction is unknown if the mean episode has more untrusted steps than this."""


@dataclass(frozen=True)
class Prediction:
    """The ensemble's mean `value`, and the interval `low` to `high` that holds about 95% of it.

    `kind` is "value" for a narrow interval, "range" for a wide one, or "unknown". If it is
    "unknown", all three numbers are NaN.
    """

    kind: str
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def __str__(self) -> str:
        if self.kind == "range":
            decimals = max(1 - math.floor(math.log10(self.high - self.low)), 0)
            return f"it may be {self.low:.{decimals}f} to {self.high:.{decimals}f}"
        return f"{self.value:.4g}" if self.kind == "value" else "I do not know"


class FastModel:
    """A surrogate model of a plant, fitted to recorded transitions."""

    def __init__(self, model: SurrogateModel) -> None:
        self._model = model
        self._ports = model.dataset.inputs + model.dataset.outputs
        self._read_values = make_named_reader(list(map(_make_input_spec, self._ports)))

    def ask(
        self, now: Mapping[str, Any], *, ahead: int = 1, past: Sequence[Mapping[str, Any]] = ()
    ) -> dict[str, Prediction]:
        """Predict each modeled input after the actions in `now` are held for `ahead` steps.

        `now` has each input and action by name. `past` has the preceding rows, oldest first. Any
        earlier history is estimated from the most similar recorded rows.
        """
        model = self._model
        dataset = model.dataset
        rows = np.array([self._parse_row(values) for values in (*past, now)])
        if model.structure.order:
            rows = np.vstack([self._estimate_history(rows), rows])
        simulator = self._create_simulator(rows, ahead)
        request = RolloutRequest(
            bytecode=np.zeros((1, 1), np.int32),
            memory=np.zeros(1, np.int32),
            program_indices=np.zeros(_ENSEMBLE_SIZE, np.int64),
            seeds=np.arange(_ENSEMBLE_SIZE),
            record_steps=ahead + 1,
            get_step_address=lambda: 0,  # With no policy, the kernel replays the actions.
        )
        result = simulator.run_episodes(request)

        low, high = dataset.rows.min(axis=0), dataset.rows.max(axis=0)
        observed_ranges = high - low
        distances_outside = np.maximum(low - rows[-1], rows[-1] - high)
        is_outside = distances_outside > EXTRAPOLATION_MARGIN * observed_ranges
        is_extrapolation = is_outside[model.basis.source_columns].any()
        is_uncertain = simulator.untrusted_fraction > _MAX_UNTRUSTED_STEPS / (ahead + 1)
        has_survived = result.step_counts > ahead
        names = [self._ports[i].name for i in dataset.modeled_indices]
        if is_extrapolation or is_uncertain or not has_survived.any():
            return dict.fromkeys(names, Prediction("unknown"))
        samples = result.traces[has_survived, ahead][:, dataset.modeled_indices]
        predictions = map(
            _create_prediction,
            samples.mean(axis=0).tolist(),
            (2 * samples.std(axis=0)).tolist(),
            observed_ranges[dataset.modeled_indices],
        )
        return dict(zip(names, predictions, strict=True))

    def _create_simulator(self, rows: Floats, step_count: int) -> SurrogateSimulator:
        """Create a simulator that starts at the last of `rows`, and repeats it as recorded data."""
        dataset = self._model.dataset
        held_rows = np.repeat(rows[-1:], step_count, axis=0)
        query_dataset = TransitionDataset.from_trajectories(
            dataset.inputs,
            dataset.outputs,
            [np.vstack([rows, held_rows])],
            exogenous_indices=dataset.exogenous_indices,
        )
        config = self._model.create_rollout_config(query_dataset, np.array([len(rows) - 1]))
        config = config._replace(is_stochastic=True)
        return SurrogateSimulator("model", self._model, config, step_count + 1)

    def _estimate_history(self, rows: Floats) -> Floats:
        """Return the recorded rows that precede the nearest match of the leading `rows`.

        Their modeled inputs are shifted so that they join `rows[0]`.
        """
        dataset = self._model.dataset
        column_stds = dataset.rows.std(axis=0) + 1e-30
        is_modeled = np.isin(range(rows.shape[1]), dataset.modeled_indices)
        distances = np.zeros(len(dataset.rows))
        for i, row in enumerate(rows[:_MAX_MATCHED_ROWS]):
            differences = row - np.roll(dataset.rows, -i, axis=0)
            if i == len(rows) - 1:
                # The last row's actions are the query, so they are no evidence about the history.
                differences *= is_modeled
            distances += ((differences / column_stds) ** 2).sum(axis=1)
        nearest_row = int(distances.argmin())
        first_row = np.flatnonzero(dataset.episode_start_mask[: nearest_row + 1])[-1]
        offsets = (rows[0] - dataset.rows[nearest_row]) * is_modeled
        return np.asarray(dataset.rows[first_row:nearest_row] + offsets)

    def _parse_row(self, values: Mapping[str, Any]) -> Floats:
        """Convert named `values` to a row. A continuous input that is ignored may be omitted."""
        names = [port.name for port in self._ports]
        for name in values:
            if name not in names:
                raise InputError(f'The model has no "{name}".{suggest_names(name, names)}')
        default_values = {
            names[i]: self._model.dataset.rows[0, i]
            for i in self._model.structure.excluded_inputs
            if not self._ports[i].discrete_values
        }
        row = np.empty(len(names))
        try:
            self._read_values(default_values | dict(values), row)
        except ValueError as error:
            raise InputError(
                f"The query needs a value for each of {', '.join(names)}: {error}"
            ) from None
        if not np.isfinite(row).all():
            name = names[int(np.isfinite(row).argmin())]
            raise InputError(f'"{name}" cannot take the value {values.get(name)!r}.')
        return row


def _make_input_spec(port: Port) -> Input:
    """Make the input with which to parse a value of `port`: a symbol, or else any number."""
    space = port.discrete_values
    return Input(port.name, space if isinstance(space, Symbols) else Linear(0))


def _create_prediction(mean: float, half_width: float, observed_range: float) -> Prediction:
    kind = "value" if 2 * half_width <= _MAX_POINT_WIDTH * observed_range else "range"
    return Prediction(kind, mean, mean - half_width, mean + half_width)
