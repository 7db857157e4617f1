"""Statistics of a task from random rollouts: input scales, tracking error and observability."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hardwire._typing import Floats
from hardwire.identification.cost_model import ErrorTerm
from hardwire.identification.recording import Recording
from hardwire.identification.single_loop import SingleLoop
from hardwire.identification.structure import infer_structure
from hardwire.machine import Input, Linear, Output
from hardwire.machine.base import CODE_LIMIT
from hardwire.ports.port import make_output
from hardwire.rollout.random_policy import create_random_request
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream
from hardwire.rollout.simulator import RolloutResult, Simulator

# Random rollouts.
_EXPLORATION_STEPS = 200
_INITIAL_STATE_SAMPLE_COUNT = 12
_MAX_EPISODE_STEPS = 5000
_LOW_COST_BATCH_SIZE = 16
_HIGH_COST_BATCH_SIZE = 2
_MAX_BUDGET_FRACTION = 0.25
"""The fraction of the step budget that one batch may use. No batch starts after half of it."""
_MIN_MEAN_EPISODE_STEPS = 6
"""If episodes are shorter than this on average, fewer steps than requested are collected."""
_MAX_TRANSITIONS = 2000
"""Transitions are subsampled to about this many."""
_MAX_PAIRWISE_INPUTS = 12
"""The limit on the number of inputs whose pairwise products are considered."""

# Input statistics.
_DEFAULT_SCALE = 1024.0
"""The scale, in codes, of an input that is constant."""
_MIN_RELATIVE_STEP_CHANGE = 1 / 256
_MAX_ORIGIN_DISTANCE = 4
"""An input is centered on zero if its mean is within this many standard deviations of zero."""
_MAX_SPARSE_REWARD_LEVELS = 16

# The operating region around a set point.
_REGION_RADIUS_FACTOR = 1.5
"""The region's radius, relative to the range of initial values or the largest initial error."""
_MIN_DRIFT_RADII = 3
_MIN_REGION_ROWS = 100

# Detection of the tracking error.
_MIN_TRACKING_ROWS = 20
_MIN_TAIL_FRACTION = 0.1
"""More than this fraction of an input's values must lie on each side of a constant set point."""
_MIN_CORRELATION = 0.96
_MIN_CORRELATION_WITH_HELD_SETPOINT = 0.85

# Detection of partial observability.
_MIN_ROWS_PER_FEATURE = 8
_RIDGE_PENALTY = 1e-3
_MIN_UNEXPLAINED_VARIANCE = 0.1
_MAX_VARIANCE_RATIO = 0.2
"""History is informative if it reduces the residual variance to less than this fraction."""

# Detection of a termination penalty.
_MIN_TERMINATIONS = 2
_MIN_NONFINAL_STEPS = 10


@dataclass(frozen=True)
class InputStatistics:
    """The distribution of a continuous input, in its integer codes."""

    center: float
    scale: float
    step_change: float
    """The RMS change in one step."""


@dataclass(frozen=True)
class TrackingError:
    """The error `setpoint - measurement + offset` whose magnitude the reward penalizes.

    `offset` and `scale`, the RMS error, are in the measurement's codes. If `setpoint` is None, the
    set point is the constant `offset`. `direction` is the sign of the plant's gain, if it has been
    identified.
    """

    setpoint: str | None
    measurement: str
    offset: float
    scale: float
    direction: int | None = None


@dataclass(frozen=True)
class TaskStatistics:
    simulator: Simulator
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    input_statistics: dict[str, InputStatistics]
    tracking_error: TrackingError | None
    is_partially_observable: bool
    """Whether the previous observation substantially improves the prediction of the next."""
    has_dense_reward: bool
    """Whether the step reward takes many distinct values, and so can rank similar policies."""
    random_return: float
    """The mean return of the random policy."""
    observations: Floats
    """The observed inputs, with one row for each step."""
    termination_penalty: float = 0.0
    """The reward that a search adds for each step that an early termination omits.

    If no step has a positive reward and termination is a failure, this is the lowest reward of a
    non-final step. Without it, the best policy would be to fail immediately.
    """

    def get_score_scale(self, score: float) -> float:
        """Return the distance of `score` from zero or from `random_return`, whichever is less."""
        return min(abs(score), abs(score - self.random_return))


def collect_random_rollouts(
    runner: RolloutRunner, seed_stream: SeedStream, step_count: int
) -> tuple[list[Floats], list[RolloutResult]]:
    """Run a random policy for about `step_count` steps, or fewer if the budget is small.

    Return the trajectory of each episode, and the result of each batch of episodes.
    """
    simulator = runner.simulator
    trajectories: list[Floats] = []
    results: list[RolloutResult] = []
    is_low_cost = simulator.capabilities.has_low_step_cost
    batch_size = _LOW_COST_BATCH_SIZE if is_low_cost else _HIGH_COST_BATCH_SIZE
    step_budget = _MAX_BUDGET_FRACTION * runner.max_steps
    min_total_steps = min(step_count, step_budget / 2)
    max_episode_count = step_count / _MIN_MEAN_EPISODE_STEPS
    max_episode_steps = min(
        simulator.horizon or _MAX_EPISODE_STEPS,
        simulator.max_exploration_steps or _MAX_EPISODE_STEPS,
        _MAX_EPISODE_STEPS,
    )
    while sum(map(len, trajectories)) < min_total_steps and len(trajectories) < max_episode_count:
        max_steps = int(min(max_episode_steps, step_budget / batch_size + 1))
        seeds = seed_stream.take_seeds(batch_size)
        result = runner.run_episodes(
            create_random_request(simulator, seeds, record_steps=max_steps, max_steps=max_steps)
        )
        trajectories += result.get_trajectories()
        results.append(result)
        batch_size = len(trajectories)
    return trajectories, results


def estimate_task_statistics(
    runner: RolloutRunner, seed_stream: SeedStream, loop: SingleLoop | None = None
) -> TaskStatistics:
    """Estimate the statistics of `runner.simulator` from random rollouts.

    `loop`, if it has been identified, defines the tracking error.
    """
    simulator = runner.simulator
    trajectories, results = collect_random_rollouts(runner, seed_stream, _EXPLORATION_STEPS)
    random_return = float(np.concatenate([result.returns for result in results]).mean())
    terminated = np.concatenate([result.terminated for result in results])
    # A set point may change only between episodes, so sample additional initial states.
    seeds = seed_stream.take_seeds(_INITIAL_STATE_SAMPLE_COUNT)
    request = create_random_request(simulator, seeds, record_steps=1, max_steps=1)
    initial_rows = np.concatenate(runner.run_episodes(request).get_trajectories())
    error = loop.error if loop else _find_tracking_error(simulator, results)
    statistics = _compute_statistics(simulator, trajectories, initial_rows, random_return, error)
    penalty = _estimate_termination_penalty(trajectories, terminated, simulator.horizon)
    statistics = replace(statistics, termination_penalty=penalty)
    if error and error.setpoint is not None and error.period is None:
        statistics = _restrict_to_operating_region(statistics, error, trajectories, initial_rows)
        # The measurement's range must include every set point.
        settled_observations = statistics.observations.copy()
        settled_observations[:, error.measurement] = settled_observations[:, error.setpoint]
        statistics = extend_ranges(statistics, settled_observations)
    if loop and statistics.tracking_error:
        tracking_error = replace(statistics.tracking_error, direction=loop.direction)
        statistics = replace(statistics, tracking_error=tracking_error)
    return statistics


def _restrict_to_operating_region(
    statistics: TaskStatistics,
    term: ErrorTerm,
    trajectories: list[Floats],
    initial_rows: Floats,
) -> TaskStatistics:
    """Recompute `statistics` near the set point if the `trajectories` drift far from it.

    Under random actions, an integrating plant reaches states that no controller would allow.
    Coders that covered those states would be too coarse near the set point.
    """
    errors = [abs(term.compute_errors(trajectory)) for trajectory in trajectories]
    initial_range = np.ptp(initial_rows[:, term.input_indices])
    radius = _REGION_RADIUS_FACTOR * max(initial_range, max(error[0] for error in errors))
    prefixes = [
        trajectory[: np.append(error > radius, True).argmax()]
        for trajectory, error in zip(trajectories, errors, strict=True)
    ]
    max_error = max(map(np.max, errors))
    if max_error < _MIN_DRIFT_RADII * radius or sum(map(len, prefixes)) < _MIN_REGION_ROWS:
        return statistics
    local_statistics = _compute_statistics(
        statistics.simulator,
        [prefix for prefix in prefixes if len(prefix)],
        initial_rows,
        statistics.random_return,
        term,
    )
    return replace(local_statistics, termination_penalty=statistics.termination_penalty)


def extend_ranges(statistics: TaskStatistics, new_observations: Floats) -> TaskStatistics:
    """Refit the coders to cover `new_observations` too, and convert `statistics` to their codes."""
    observations = np.concatenate([statistics.observations, new_observations])
    inputs = statistics.simulator.fit_inputs(observations)
    coder_pairs = {
        old.name: (old.coder, new.coder)
        for old, new in zip(statistics.inputs, inputs, strict=True)
        if isinstance(old.coder, Linear) and isinstance(new.coder, Linear)
    }

    def convert_scale(name: str, scale: float) -> float:
        old, new = coder_pairs[name]
        return max(scale * old.scale / new.scale, 1.0)

    def convert_code(name: str, code: float) -> float:
        old, new = coder_pairs[name]
        return (code + old.zero) * old.scale / new.scale - new.zero

    input_statistics = {
        name: InputStatistics(
            convert_code(name, previous.center),
            convert_scale(name, previous.scale),
            convert_scale(name, previous.step_change),
        )
        for name, previous in statistics.input_statistics.items()
    }
    tracking_error = statistics.tracking_error
    if tracking_error:
        name = tracking_error.measurement
        if tracking_error.setpoint:
            _, setpoint_coder = coder_pairs[tracking_error.setpoint]
            _, coder = coder_pairs[name]
            offset = setpoint_coder.zero * setpoint_coder.scale / coder.scale - coder.zero
        else:
            offset = convert_code(name, tracking_error.offset)
        scale = convert_scale(name, tracking_error.scale)
        tracking_error = replace(tracking_error, offset=offset, scale=scale)
    return replace(
        statistics,
        inputs=inputs,
        input_statistics=input_statistics,
        tracking_error=tracking_error,
        observations=observations,
    )


def _compute_statistics(
    simulator: Simulator,
    trajectories: list[Floats],
    initial_rows: Floats,
    random_return: float,
    error: ErrorTerm | None,
) -> TaskStatistics:
    input_count = len(simulator.inputs)
    rows = np.concatenate([*trajectories, initial_rows])
    inputs = simulator.fit_inputs(rows[:, :input_count])
    continuous_indices = [i for i, spec in enumerate(inputs) if isinstance(spec.coder, Linear)]
    names = [inputs[i].name for i in continuous_indices]
    coders = [spec.coder for spec in inputs if isinstance(spec.coder, Linear)]
    gains = np.array([2.0**coder.k for coder in coders])
    zeros = np.array([coder.zero for coder in coders])

    def encode_rows(values: Floats) -> Floats:
        codes = values[:, continuous_indices] * gains - zeros
        return np.asarray(np.clip(codes, -CODE_LIMIT, CODE_LIMIT))

    previous_rows, current_rows, next_rows = _sample_consecutive_rows(trajectories)
    all_codes = encode_rows(rows)
    initial_codes = encode_rows(initial_rows)
    current_codes = encode_rows(current_rows)
    next_codes = encode_rows(next_rows)
    changes = next_codes - current_codes
    actions = current_rows[:, input_count:-1]
    rewards = current_rows[:, -1]
    input_statistics = {
        name: _compute_input_statistics(
            all_codes[:, i], initial_codes[:, i], changes[:, i], -zeros[i]
        )
        for i, name in enumerate(names)
    }
    return TaskStatistics(
        simulator=simulator,
        inputs=inputs,
        outputs=tuple(map(make_output, simulator.outputs)),
        input_statistics=input_statistics,
        tracking_error=error and _encode_error(error, inputs, next_rows),
        is_partially_observable=_is_partially_observable(
            encode_rows(previous_rows), current_codes, actions, changes
        ),
        has_dense_reward=len(np.unique(rewards)) > _MAX_SPARSE_REWARD_LEVELS,
        random_return=random_return,
        observations=rows[:, :input_count],
    )


def _estimate_termination_penalty(
    trajectories: list[Floats], terminated: NDArray[np.bool_], horizon: int | None
) -> float:
    """Estimate `TaskStatistics.termination_penalty` from the terminations before `horizon`.

    Termination counts as a failure if it always costs over twice as much as any other step.
    """
    terminal_rewards = [
        trajectory[-1, -1]
        for trajectory in itertools.compress(trajectories, terminated)
        if horizon and len(trajectory) < horizon
    ]
    step_rewards = np.concatenate([trajectory[:-1, -1] for trajectory in trajectories])
    if len(terminal_rewards) < _MIN_TERMINATIONS or len(step_rewards) < _MIN_NONFINAL_STEPS:
        return 0.0
    if step_rewards.max() > 0 or max(terminal_rewards) >= 2 * step_rewards.min():
        return 0.0
    return float(step_rewards.min())


def _sample_consecutive_rows(trajectories: list[Floats]) -> tuple[Floats, Floats, Floats]:
    """Return the rows at steps t - 1, t and t + 1, for evenly spaced t."""
    stride = 1 + sum(map(len, trajectories)) // _MAX_TRANSITIONS
    previous_rows, current_rows, next_rows = (
        np.concatenate([rows[i : max(len(rows) - 2 + i, 0) : stride] for rows in trajectories])
        for i in range(3)
    )
    return previous_rows, current_rows, next_rows


def _compute_rms(values: Floats) -> float:
    return float(np.sqrt(values @ values / max(len(values), 1)))


def _compute_input_statistics(
    codes: Floats, initial_codes: Floats, changes: Floats, origin: float
) -> InputStatistics:
    """Return the statistics of one input. `origin` is the code of the physical value zero."""
    # Most control laws pass through the origin, so it is the center if the values are near it.
    mean = float(codes.mean())
    center = origin if abs(mean - origin) <= _MAX_ORIGIN_DISTANCE * codes.std() else mean
    scale = max(_compute_rms(codes - center), float(initial_codes.std())) or _DEFAULT_SCALE
    step_change = max(_compute_rms(changes), _MIN_RELATIVE_STEP_CHANGE * scale, 1.0)
    return InputStatistics(float(center), max(scale, 1.0), step_change)


def _compute_standardized_ranks(values: Floats) -> Floats:
    ranks: Floats = np.searchsorted(np.sort(values), values).astype(float)
    ranks -= ranks.mean()
    return ranks / (_compute_rms(ranks) or 1.0)


def _find_tracking_error(simulator: Simulator, results: list[RolloutResult]) -> ErrorTerm | None:
    """Return the error that the reward penalizes most, if that error alone nearly determines it.

    The criterion is the Spearman correlation of the error's magnitude with the cost.
    """
    recording = Recording.from_parts(
        [Recording.from_result(result, simulator.inputs) for result in results]
    )
    rows = recording.sample_regular_rows(_MAX_TRANSITIONS)
    if len(rows) < _MIN_TRACKING_ROWS or np.ptp(recording.rewards[rows]) == 0:
        return None
    structure = infer_structure(recording, simulator.inputs)
    if structure is None or not structure.cost.penalized_errors:
        return None
    error = structure.cost.penalized_errors[0]
    if error.is_declared:
        return error
    values = error.compute_errors(recording.next_observations[rows], recording.observations[rows])
    if error.setpoint is None and abs(np.mean(values > 0) - 0.5) > 0.5 - _MIN_TAIL_FRACTION:
        return None
    cost_ranks = _compute_standardized_ranks(-recording.rewards[rows])
    correlation = _compute_standardized_ranks(abs(values)) @ cost_ranks / len(rows)
    is_held = error.setpoint is not None and structure.is_held[error.setpoint]
    threshold = _MIN_CORRELATION_WITH_HELD_SETPOINT if is_held else _MIN_CORRELATION
    return error if correlation > threshold else None


def _encode_error(error: ErrorTerm, inputs: tuple[Input, ...], rows: Floats) -> TrackingError:
    """Return `error` in the codes of `inputs`, with its RMS value in `rows` as its scale."""
    measurement = inputs[error.measurement]
    assert isinstance(measurement.coder, Linear)
    unit = measurement.coder.scale
    setpoint_name = None
    origin = error.constant
    if error.setpoint is not None:
        setpoint = inputs[error.setpoint]
        assert isinstance(setpoint.coder, Linear)
        setpoint_name = setpoint.name
        origin = setpoint.coder.zero * setpoint.coder.scale
    offset = origin / unit - measurement.coder.zero
    scale = max(_compute_rms(error.compute_errors(rows)) / unit, 1.0)
    return TrackingError(setpoint_name, measurement.name, offset, scale)


def _is_partially_observable(
    previous_codes: Floats, current_codes: Floats, actions: Floats, changes: Floats
) -> bool:
    """Return whether history improves the prediction of `changes` for at least half the inputs.

    This compares two ridge regressions on the current inputs and actions, with quadratic terms if
    there are enough rows: one with the previous change of each input, and one without.
    """
    is_varying = changes.any(axis=0)
    features = np.column_stack([current_codes[:, is_varying], actions])
    row_count, feature_count = features.shape
    if not is_varying.any() or row_count < _MIN_ROWS_PER_FEATURE * feature_count:
        return False
    features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-9)
    if feature_count <= _MAX_PAIRWISE_INPUTS and row_count > 2 * feature_count**2:
        i, j = np.triu_indices(feature_count)
        features = np.column_stack([features, features[:, i] * features[:, j]])
    targets = changes[:, is_varying] / (changes[:, is_varying].std(axis=0) + 1e-9)
    previous_changes = (current_codes - previous_codes)[:, is_varying]

    def compute_residual_variances(*columns: Floats) -> Floats:
        design = np.column_stack([np.ones(row_count), *columns])
        gram_matrix = design.T @ design + _RIDGE_PENALTY * np.eye(design.shape[1])
        weights = np.linalg.solve(gram_matrix, design.T @ targets)
        return np.asarray((targets - design @ weights).var(axis=0))

    markov_variances = compute_residual_variances(features)
    history_variances = compute_residual_variances(features, previous_changes)
    is_unexplained = markov_variances > _MIN_UNEXPLAINED_VARIANCE
    is_improved = history_variances < _MAX_VARIANCE_RATIO * markov_variances
    return bool(np.mean(is_unexplained & is_improved) >= 0.5)
