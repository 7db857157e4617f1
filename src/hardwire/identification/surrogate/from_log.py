"""A control task built from a log: a surrogate model of the plant, and the user's cost function."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hardwire._typing import Floats
from hardwire.config.options import Options
from hardwire.errors import InputError
from hardwire.identification.excitation import is_exogenous, require_excitation
from hardwire.identification.surrogate.dataset import TransitionDataset, subsample_indices
from hardwire.identification.surrogate.fitting import SurrogateModel
from hardwire.identification.surrogate.kernel import SurrogateRolloutConfig, compute_costs
from hardwire.identification.surrogate.selection import select_log_structure
from hardwire.identification.surrogate.simulator import SurrogateSimulator
from hardwire.language.arithmetic import assemble_expression, get_evaluator_address
from hardwire.language.parse import Node
from hardwire.machine import Integers
from hardwire.ports.port import Port
from hardwire.tasks.logs.log import Log

_log = logging.getLogger("hardwire")
_MIN_TRANSITIONS = 100
_MIN_RUN_ROWS = 10
_MAX_COLUMNS = 32
# The default horizon is the longest run divided by _HORIZON_DIVISOR, within these limits.
_HORIZON_DIVISOR = 5
_MIN_DEFAULT_HORIZON = 50
_MAX_DEFAULT_HORIZON = 600
_MAX_START_ROWS = 512
_TRAINING_FRACTION = 0.75
"""The leading fraction of the transitions to fit a model to, when the rest are to validate it."""
_ACTION_BIAS_FRACTION = 0.04
"""Each training episode adds a constant bias to each continuous action, as a load disturbance.
This is its standard deviation, as a fraction of the action's range."""


class LogSurrogate:
    """A surrogate `model` fitted to all rows of `log`."""

    def __init__(self, log: Log, options: Options) -> None:
        self.log = log
        action_names = options.actions or ()
        exogenous_names = options.given or ()
        if conflicting_names := set(action_names) & set(exogenous_names):
            raise InputError(f'"{min(conflicting_names)}" cannot be in both `actions` and `given`.')
        input_names = [name for name in log.names if name not in action_names]
        input_count = len(input_names)
        log = log.select_columns([*input_names, *action_names])
        rows = np.concatenate(log.runs)
        _validate_log_size(log, rows)

        inputs = log.ports[:input_count]
        exogenous_indices = []
        for i, port in enumerate(inputs):
            values = rows[np.isfinite(rows[:, i]), i]
            if input_names[i] in exogenous_names:
                exogenous_indices.append(i)
            elif port.discrete_values or is_exogenous(values, np.diff(values)):
                _log.warning(
                    '"%s" appears to be exogenous, so it is replayed as if it were in `given`.',
                    port.name,
                )
                exogenous_indices.append(i)
        if len(exogenous_indices) == input_count:
            raise InputError(
                f"{log.name}: no column is left to model, because each is an action or exogenous."
            )
        outputs = list(map(_make_action_port, log.ports[input_count:], rows.T[input_count:]))
        dataset = TransitionDataset.from_trajectories(
            inputs, outputs, log.runs, exogenous_indices=exogenous_indices
        )
        self.dataset = dataset
        max_run_steps = int(dataset.remaining_steps.max())
        default_horizon = min(
            max(max_run_steps // _HORIZON_DIVISOR, _MIN_DEFAULT_HORIZON), _MAX_DEFAULT_HORIZON
        )
        self.horizon = min(options.horizon or default_horizon, max_run_steps)
        require_excitation(dataset, log.name)

        self._seed = options.seed
        self.model = self._fit_model(dataset)

    def estimate_rms_errors(self) -> dict[str, float]:
        """Return each modeled column's error in free runs of `horizon` steps on the later rows.

        A second model makes these predictions, so that the later rows take part in neither its fit
        nor the selection of its structure.
        """
        dataset = self.dataset
        transition_rows = np.flatnonzero(dataset.remaining_steps > 0)
        split_row = int(np.quantile(transition_rows, _TRAINING_FRACTION))
        model = self._fit_model(dataset.take_prefix(split_row))
        errors = model.compute_free_run_errors(dataset, split_row, self.horizon)
        return {
            dataset.inputs[i].name: float(error)
            for i, error in zip(dataset.modeled_indices, errors, strict=True)
        }

    def _fit_model(self, dataset: TransitionDataset) -> SurrogateModel:
        return SurrogateModel(dataset, select_log_structure(dataset, self._seed), self._seed)

    def create_simulators(self, cost: Node) -> tuple[SurrogateSimulator, SurrogateSimulator, float]:
        """Return a training simulator, a scoring simulator, and the logged controller's score.

        All three use the same start rows. A score is the negated mean `cost` of a step, evaluated
        on that step's actions and the readings after them.
        """
        dataset = self.dataset
        horizon = self.horizon
        input_count = len(dataset.inputs)
        cost_program = assemble_expression(
            cost, {port.name: port.discrete_values for port in dataset.inputs + dataset.outputs}
        )
        cost_rows = dataset.create_cost_rows(np.arange(len(dataset.rows) - 1))
        costs = np.empty(len(cost_rows))
        compute_costs(get_evaluator_address(), cost_program.copy(), cost_rows, costs)
        if not np.isfinite(costs).all():
            raise cost.create_error(f"this is not a finite number in every row of {self.log.name}.")

        start_rows = subsample_indices(
            np.flatnonzero(dataset.remaining_steps >= horizon), _MAX_START_ROWS
        )
        config = self.model.create_rollout_config(dataset, start_rows)
        # Consecutive seeds select consecutive entries, so shuffle them to decorrelate the episodes.
        order = np.random.default_rng(0).permutation(len(start_rows))
        scoring_config = config._replace(
            start_rows=start_rows[order],
            end_rows=config.end_rows[order],
            start_regressors=config.start_regressors[order],
            evaluator_address=get_evaluator_address(),
            cost_program=cost_program,
            cost_scale=1 / horizon,
            is_stochastic=True,
            min_reward=-float(costs.max() + np.ptp(costs)) / horizon,
            max_reward=0.0,
        )
        action_ranges = [
            0.0 if port.discrete_values else port.high - port.low for port in dataset.outputs
        ]
        action_bias_stds = _ACTION_BIAS_FRACTION * np.array([0.0] * input_count + action_ranges)
        training_config = scoring_config._replace(
            penalizes_uncertainty=True, action_bias_stds=action_bias_stds
        )

        cumulative_costs = np.append(0, np.cumsum(costs))
        episode_costs = cumulative_costs[start_rows + horizon] - cumulative_costs[start_rows]
        return (
            self._create_simulator(training_config),
            self._create_simulator(scoring_config),
            -float(np.mean(episode_costs)) / horizon,
        )

    def _create_simulator(self, config: SurrogateRolloutConfig) -> SurrogateSimulator:
        simulator = SurrogateSimulator(self.log.name, self.model, config, self.horizon)
        simulator.period = self.log.period
        return simulator


def _validate_log_size(log: Log, rows: Floats) -> None:
    if len(log.ports) > _MAX_COLUMNS:
        raise InputError(
            f"{log.name} has {len(log.ports)} columns, but a model takes at most {_MAX_COLUMNS}. "
            "Select some with `inputs`."
        )
    transition_count = sum(
        int(np.isfinite(run[1:] + run[:-1]).all(axis=1).sum()) for run in log.runs
    )
    if transition_count < _MIN_TRANSITIONS or max(map(len, log.runs)) < _MIN_RUN_ROWS:
        message = (
            f"{log.name}: a model needs {_MIN_TRANSITIONS} transitions between complete rows, and "
            f"a run of at least {_MIN_RUN_ROWS} rows. This log has {transition_count} transitions."
        )
        missing_counts = np.isnan(rows).sum(axis=0)
        if missing_counts.any():
            message += f' "{log.names[missing_counts.argmax()]}" is the column most often missing.'
        raise InputError(message)


def _make_action_port(port: Port, column: Floats) -> Port:
    """Restrict `port` to the range of its logged values, apart from its safe value.

    An integer action with two adjacent values becomes discrete.
    """
    if port.discrete_values:
        return port
    low, high = float(np.nanmin(column)), float(np.nanmax(column))
    if port.integer and high - low == 1 and port.safe in (None, low, high):
        return Port(port.name, discrete_values=Integers(2, int(low)), safe=port.safe)
    return replace(port, low=low, high=high)


def list_required_columns(options: Options, cost_names: Sequence[str] = ()) -> list[str]:
    """Return the columns that a log must have: `cost_names`, `given` and `actions`.

    A name in `cost_names` takes the letter case that it has in `options`, if it occurs there.
    """
    option_names = [*(options.given or ()), *(options.actions or ())]
    all_names = (*cost_names, *(options.inputs or ()), *option_names)
    spellings = {name.casefold(): name for name in all_names}
    cost_columns = [spellings[name.casefold()] for name in cost_names]
    return list(dict.fromkeys(cost_columns + option_names))
