"""A ReLU network as a `Template`, with one dense block for each layer.

The last layer has a *head* for each continuous output, which spans its range from -1 to 1. These
are followed by a head for each value of a discrete output, which takes the value of the largest.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hardwire._typing import Floats, Ints, Singles
from hardwire.identification.task_statistics import TaskStatistics
from hardwire.machine import Assign, Largest, Link, Output, Scaled, State
from hardwire.machine.base import CODE_LIMIT
from hardwire.policies.builder import ONE, PolicyBuilder, make_delayed_feature, make_term
from hardwire.policies.control_features import FeatureSet
from hardwire.policies.template import Coefficient, Feature, Template, get_max_weight
from hardwire.ports.port import Port, get_control_law_code_range
from hardwire.rollout.random_policy import list_exploration_ranges
from hardwire.rollout.simulator import Simulator

HEAD_CODES = 2048
"""The codes of a value of 1 in a head, and in the noise that is added to it."""
_HIDDEN_CODES = 512
_INT16_LIMITS = (-CODE_LIMIT, CODE_LIMIT)
_MIN_BLOCK_WEIGHTS = 24
"""A layer with fewer weights is easier to read as formulas than as a matrix."""
_INT8_LIMIT = 127


class HeadLayout(NamedTuple):
    continuous_count: int
    boundaries: Ints
    """The heads of the discrete output `i` are those from `boundaries[i]` to the next boundary."""

    @classmethod
    def from_ports(cls, ports: Sequence[Port]) -> Self:
        counts = [port.discrete_values.count for port in ports if port.discrete_values]
        continuous_count = len(ports) - len(counts)
        return cls(continuous_count, np.cumsum([continuous_count, *counts]))

    @property
    def head_count(self) -> int:
        return int(self.boundaries[-1])

    def encode_actions(self, heads: Singles) -> Singles:
        """Return rows of `heads` with the continuous ones clipped, and the others as one-hot."""
        actions = heads.clip(-1, 1)
        for start, stop in itertools.pairwise(self.boundaries):
            actions[:, start:stop] = np.eye(stop - start)[heads[:, start:stop].argmax(axis=1)]
        return actions


class ActorOperands(NamedTuple):
    features: list[Feature]
    heads: list[Feature]
    noise: list[Feature]


@dataclass(frozen=True, eq=False)
class Actor:
    """A point of `template` has each layer's matrix in turn, with a bias at the end of each row.

    If `has_noise`, the first signals of the machine each repeat their previous value, and are added
    to the heads. A caller explores by overwriting those previous values.
    """

    statistics: TaskStatistics
    feature_set: FeatureSet
    hidden_sizes: tuple[int, ...]
    weight_bits: int
    has_noise: bool = False

    @property
    def template(self) -> Template:
        return self._parts[0]

    @property
    def operands(self) -> ActorOperands:
        return self._parts[1]

    @property
    def layer_sizes(self) -> list[int]:
        return [len(self.operands.features), *self.hidden_sizes, len(self.operands.heads)]

    @functools.cached_property
    def _parts(self) -> tuple[Template, ActorOperands]:
        builder = PolicyBuilder(self.statistics)
        outputs = sorted(self.statistics.outputs, key=lambda o: not isinstance(o.decoder, Scaled))
        head_names = [_reserve_head_names(builder, spec) for spec in outputs]
        flat_names = list(itertools.chain.from_iterable(head_names))
        noise = [_add_noise(builder) for _ in flat_names if self.has_noise]
        operands = features = self.feature_set.add_features(builder)
        for layer, size in enumerate(self.hidden_sizes, 1):
            names = [builder.reserve_name(f"hidden{layer}_{i}") for i in range(size)]
            # The readings differ in scale, so the first layer needs a wider range of weights.
            max_weight = CODE_LIMIT if layer == 1 else _INT8_LIMIT
            operands = _add_layer(builder, f"layer{layer}", names, operands, max_weight)
        heads = _add_layer(builder, "heads", flat_names, operands, CODE_LIMIT, noise)
        assignments = tuple(map(functools.partial(_assign_output, builder), outputs, head_names))
        state = State("run", (Link(do=assignments, to="run"),))
        template = builder.build_architecture("actor", [state], self.weight_bits).template
        return template, ActorOperands(features, heads, noise)


def compute_point(matrices: Sequence[Singles], means: Singles, stds: Singles) -> Floats:
    """Return the point of a network whose inputs are the features minus `means`, over `stds`."""
    weights = matrices[0][:, :-1] / stds
    first_matrix = np.column_stack([weights, matrices[0][:, -1] - weights @ means])
    return np.concatenate([first_matrix, *matrices[1:]], axis=None, dtype=float)


def compute_heads(simulator: Simulator, actions: Floats) -> Singles:
    """Return heads that give each row of `actions`. An action that is NaN has heads that are."""
    continuous_heads = []
    discrete_heads = []
    ranges = list_exploration_ranges(simulator)
    for port, values, (low, high) in zip(simulator.outputs, actions.T, ranges, strict=True):
        if port.discrete_values:
            distances = abs(values - np.arange(low, high + 1)[:, None])
            discrete_heads += list(1 - 2 * np.sign(distances))
        else:
            continuous_heads.append((2 * values - low - high) / (high - low or 1.0))
    return np.array(continuous_heads + discrete_heads, np.float32).T


def _reserve_head_names(builder: PolicyBuilder, spec: Output) -> list[str]:
    values = builder.get_port(spec).discrete_values
    if values is None:
        return [builder.reserve_name(f"{spec.name}_demand")]
    names = (builder.get_value_name(spec.name, code) for code in range(values.count))
    return [builder.reserve_name(f"{spec.name}_{name}_score") for name in names]


def _add_noise(builder: PolicyBuilder) -> Feature:
    feature = Feature(make_term(builder.reserve_name("noise")), 0.0, HEAD_CODES)
    terms = [(ONE, make_delayed_feature(feature))]
    element = builder.add_element(terms, scale=HEAD_CODES, limits=_INT16_LIMITS)
    builder.add_signal(feature.term.of, element, 1 / HEAD_CODES, reset=0)
    return feature


def _add_layer(
    builder: PolicyBuilder,
    block: str,
    names: list[str],
    operands: list[Feature],
    max_weight: int,
    noise: list[Feature] | None = None,
) -> list[Feature]:
    """Add a signal for each of `names`, with one shift. The layer is hidden if `noise` is None."""
    codes, low = (_HIDDEN_CODES, 0) if noise is None else (HEAD_CODES, -CODE_LIMIT)
    is_block = len(names) * len(operands) >= _MIN_BLOCK_WEIGHTS
    for i, name in enumerate(names):
        indices = [builder.add_parameter((name, j), 1.0) for j in range(len(operands) + 1)]
        *weights, bias = (Coefficient(gain=1.0, linear_index=index) for index in indices)
        terms = [*zip(weights, operands, strict=True), *([(ONE, noise[i])] if noise else ())]
        element = builder.add_element(
            terms,
            bias,
            scale=codes,
            limits=(low, CODE_LIMIT),
            group=block,
            max_weight=get_max_weight(max_weight) if is_block and not noise else None,
        )
        builder.add_signal(name, element, 1 / codes, block=block if is_block else None)
    return [Feature(make_term(name), 0.0, codes) for name in names]


def _assign_output(builder: PolicyBuilder, spec: Output, head_names: list[str]) -> Assign:
    if not isinstance(spec.decoder, Scaled):
        heads = (Feature(make_term(name)) for name in head_names)
        scores = tuple(builder.add_element([(ONE, head)], scale=1.0) for head in heads)
        return Assign(spec.name, Largest(tuple(range(len(scores))), scores))
    low, high = get_control_law_code_range(builder.get_port(spec))
    center, half_range = builder.get_output_scaling(spec)
    limits = max(low, round(center - half_range)), min(high, round(center + half_range))
    terms = [(ONE, Feature(make_term(head_names[0]), 0.0, HEAD_CODES))]
    value = builder.add_element(terms, center=center, scale=half_range, limits=limits)
    return Assign(spec.name, value)
