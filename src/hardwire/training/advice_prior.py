"""Scoring of programs against soft advice rules, on synthetic inputs and with no simulation."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from hardwire._typing import Floats, Words
from hardwire.advice.lint import describe_one_sided_rules
from hardwire.advice.rules import Rule
from hardwire.language.conditions import Bound, Extreme, OneOf, Predicate
from hardwire.machine.runtime.replay import replay_episodes
from hardwire.rollout.simulator import Simulator

_logger = logging.getLogger("hardwire")

_ROWS_PER_RULE = 32
_SAMPLE_COUNT = 2048
"""Rows drawn for each conjunction of a rule, before rejection sampling."""
_MIN_OBSERVED_FRACTION = 0.02
"""Observed values are resampled if at least this fraction of them satisfies a condition."""
_UNBOUNDED_WIDTH = 1e30
"""A port whose declared range is at least this wide counts as unbounded."""


class AdvicePrior:
    """Generates input rows that trigger each soft rule, and scores programs on them.

    `synthetic_inputs` pairs each soft rule with rows that satisfy its condition and otherwise
    follow the marginal distributions of `observations`.
    """

    def __init__(self, simulator: Simulator, observations: Floats, seed: int) -> None:
        self._simulator = simulator
        self._observations = observations
        self._rng = np.random.default_rng(seed)
        self._input_indices = {port.name: i for i, port in enumerate(simulator.inputs)}
        self.synthetic_inputs: list[tuple[Rule, Floats]] = []
        advice = simulator.advice
        if not advice:
            return
        for rule in advice.soft_rules:
            rows = np.concatenate([self._sample_rows(conjunction) for conjunction in rule.when])
            if not len(rows):
                raise rule.node.create_error(
                    "no readings were found that satisfy this rule's condition."
                )
            self.synthetic_inputs.append((rule, self._rng.choice(rows, _ROWS_PER_RULE)))
        signed_inputs = {
            name
            for name, i in self._input_indices.items()
            if np.ptp(np.sign(observations[:, i])) == 2
        }
        for warning in describe_one_sided_rules(
            advice.soft_rules, advice.hard_rules, simulator.outputs, advice.names, signed_inputs
        ):
            _logger.warning("%s", warning)

    def _sample_rows(self, conjunction: Sequence[Predicate]) -> Floats:
        """Return input rows that satisfy every predicate of `conjunction`. There may be none."""
        ports = self._simulator.inputs
        rows = self._rng.permuted(self._rng.choice(self._observations, _SAMPLE_COUNT), axis=0)
        bounds = np.tile([-math.inf, math.inf], (len(ports), 1))
        linear_constraints: list[Bound] = []
        allowed_codes: dict[str, frozenset[int]] = {}
        for predicate in conjunction:
            if isinstance(predicate, OneOf):
                codes = allowed_codes.get(predicate.name, predicate.codes)
                allowed_codes[predicate.name] = predicate.codes & codes
            elif isinstance(predicate, Bound) and len(predicate.weights) > 1:
                linear_constraints.append(predicate)
            elif isinstance(predicate, Bound | Extreme):
                i, direction, threshold = self._convert_to_threshold(predicate)
                if direction > 0:
                    bounds[i, 0] = max(threshold, bounds[i, 0])
                else:
                    bounds[i, 1] = min(threshold, bounds[i, 1])
        if not all(allowed_codes.values()) or (bounds[:, 0] > bounds[:, 1]).any():
            return rows[:0]
        for name, codes in allowed_codes.items():
            i = self._input_indices[name]
            discrete_values = ports[i].discrete_values
            assert discrete_values
            rows[:, i] = self._rng.choice(sorted(codes), _SAMPLE_COUNT) + discrete_values.start
        for i in np.flatnonzero(np.isfinite(bounds).any(axis=1)).tolist():
            rows[:, i] = self._sample_interval(self._observations[:, i], *bounds[i])
        for constraint in linear_constraints:
            weighted_sum = sum(
                float(weight) * rows[:, self._input_indices[name]]
                for name, weight in constraint.weights
            )
            rows = rows[weighted_sum >= float(constraint.limit)]
        return rows

    def _convert_to_threshold(self, predicate: Bound | Extreme) -> tuple[int, int, float]:
        """Return `predicate` as an input index, a direction (1: above, -1: below) and a threshold.

        An `Extreme` selects the top or bottom third of the input's declared or observed range.
        """
        if isinstance(predicate, Bound):
            ((name, weight),) = predicate.weights
            direction = 1 if weight > 0 else -1
            threshold = float(predicate.limit / weight)
            if predicate.strict:
                threshold += direction * 1e-6 * (abs(threshold) or 1e-9)
            return self._input_indices[name], direction, threshold
        index = self._input_indices[predicate.name]
        port = self._simulator.inputs[index]
        low, high = port.low, port.high
        if not high - low < _UNBOUNDED_WIDTH:
            readings = self._observations[:, index]
            low, high = readings.min(), readings.max()
        direction = predicate.side if predicate.holds else -predicate.side
        return index, direction, (low + high) / 2 + predicate.side * (high - low) / 6

    def _sample_interval(self, readings: Floats, low: float, high: float) -> Floats:
        """Return values from `low` to `high`, resampled from `readings` if enough lie there.

        Otherwise the values are uniform next to the bound that is closer to `readings`.
        """
        readings_in_range = readings[(low <= readings) & (readings <= high)]
        if len(readings_in_range) >= _MIN_OBSERVED_FRACTION * len(readings):
            return self._rng.choice(readings_in_range, _SAMPLE_COUNT)
        width = np.ptp(readings) / 4
        if low > readings.mean() or high == math.inf:
            return self._rng.uniform(low, min(high, low + width), _SAMPLE_COUNT)
        return self._rng.uniform(max(low, high - width), high, _SAMPLE_COUNT)

    def score_programs(self, bytecode: Words, initial_memory: Words) -> Floats:
        """Return how closely the first step of each row of `bytecode` follows the soft rules.

        The maximum score is 0. Each rule subtracts its strength times the mean normalized error.
        """
        scores = np.zeros(len(bytecode))
        ports = self._simulator.outputs
        for rule, rows in self.synthetic_inputs:
            episode_ends = np.arange(1, len(rows) + 1)
            actions = replay_episodes(bytecode, initial_memory[None], rows, episode_ends).actions
            port = ports[rule.output]
            errors = np.abs(actions[:, :, rule.output] - rule.value)
            if not port.discrete_values:
                width = port.high - port.low
                errors /= width if width < _UNBOUNDED_WIDTH else 2.0
            scores -= rule.strength * np.minimum(errors, 1).mean(axis=1)
        return scores
