"""A machine whose integer weights are functions of a real parameter vector, called a point.

A search varies the point. Each point is quantized directly into a copy of the machine's bytecode
before it is evaluated, so evaluating a candidate constructs no Python objects.
"""

import copy
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hardwire._jit import kernel, pointer
from hardwire._typing import Floats, Words
from hardwire.machine import Machine, Term
from hardwire.machine.base import SUM_LIMIT
from hardwire.machine.quantization import choose_scaling, quantize_bias, quantize_weights
from hardwire.machine.runtime.bytecode import BIAS, SHIFT, read_back_weights

_MAX_LOG_PARAMETER = 30.0
"""Upper bound on the argument of `exp`, which prevents overflow."""
_SUM_HEADROOM = 0.3
"""Enough for weights that are rounded to one significant bit."""


class Feature(NamedTuple):
    """An operand and its normalization: `(code - center) / scale` is of order 1."""

    term: Term
    center: float = 0.0
    scale: float = 1.0


class Coefficient(NamedTuple):
    """The function `(base + gain * x[linear_index]) * exp(x[log_index])` of a point `x`.

    An index of -1 selects the constant 0.
    """

    base: float = 0.0
    gain: float = 0.0
    linear_index: int = -1
    log_index: int = -1

    def __neg__(self) -> Coefficient:
        return Coefficient(-self.base, -self.gain, self.linear_index, self.log_index)


@dataclass(frozen=True)
class Formula:
    """The value of an element in codes: `center + scale * (bias + sum(coefficient * feature))`.

    If `scale` is None, only the sign of the value matters, or its rank among the formulas with the
    same `group`. `max_weight` limits the magnitude of the integer weights.
    """

    terms: tuple[tuple[Coefficient, Feature], ...]
    bias: Coefficient
    center: float = 0.0
    scale: float | None = None
    group: object = None
    max_weight: int | None = None


# A slot record holds a Coefficient, the normalization of its Feature, the largest magnitude of the
# operand, and the offset of the weight in the bytecode.
_SLOT_DTYPE = np.dtype(
    [(name, "f8") for name in ("base", "gain")]
    + [(name, "i8") for name in ("linear_index", "log_index")]
    + [(name, "f8") for name in ("center", "scale", "magnitude")]
    + [("offset", "i8")]
)
# The slots of an element are consecutive and end with its bias. A scale of 0 encodes None.
_ELEMENT_DTYPE = np.dtype(
    [("center", "f8"), ("scale", "f8"), ("max_weight", "f8")]
    + [(name, "i8") for name in ("first_slot", "bias_slot", "offset", "group", "has_carry")]
)


def get_max_weight(limit: int) -> int:
    """Return the `Formula.max_weight` that lets weights reach `limit` before they are rounded."""
    return math.floor(limit / (1 - _SUM_HEADROOM))


class Template:
    """Maps points to machines that have the structure of `skeleton`.

    `formulas` define the leading elements of `skeleton.iterate_elements()`, in order. An element
    whose formula is None keeps its weights. Each term and each bias of a formula occupies one
    *slot*. `bounds` maps the index of a parameter to the interval to which it is clipped. Weights
    are rounded to `weight_bits` significant bits.
    """

    def __init__(
        self,
        skeleton: Machine,
        formulas: Sequence[Formula | None],
        parameter_count: int,
        weight_bits: int,
        bounds: Mapping[int, tuple[float, float]] | None = None,
    ) -> None:
        self.skeleton = skeleton
        self.parameter_count = parameter_count
        self.weight_bits = weight_bits
        self.program = skeleton.runtime.program
        self._bounds = bounds or {}
        slots: list[tuple[Any, ...]] = []
        elements: list[tuple[Any, ...]] = []
        carry_flags = [signal.carry for signal in skeleton.signals]
        group_indices: dict[object, int] = {}
        for i, formula in enumerate(formulas):
            if formula is None:
                continue
            offset = self.program.element_offsets[i]
            first_slot = len(slots)
            for (coefficient, (term, center, scale)), weight_offset in zip(
                formula.terms, self.program.weight_offsets[i], strict=True
            ):
                magnitude = skeleton.ranges.get_operand_range(term).magnitude
                slots.append((*coefficient, center, scale, magnitude, weight_offset))
            bias_slot = len(slots)
            slots.append((*formula.bias, 0.0, 1.0, 1.0, offset + BIAS))
            group = len(elements)
            if formula.group is not None:
                group = group_indices.setdefault(formula.group, group)
            has_carry = i < len(carry_flags) and carry_flags[i]
            scale = formula.scale or 0.0
            max_weight = formula.max_weight or math.inf
            elements.append(
                (formula.center, scale, max_weight, first_slot, bias_slot, offset, group, has_carry)
            )
        self.slots: NDArray[Any] = np.array(slots, _SLOT_DTYPE)
        self.elements: NDArray[Any] = np.array(elements, _ELEMENT_DTYPE)
        condition_ids = {
            id(condition) for rule in skeleton.iterate_rules() for condition in rule.when
        }
        condition_flags = [id(element) in condition_ids for element in skeleton.iterate_elements()]
        self.condition_mask = np.array(list(itertools.compress(condition_flags, formulas)), bool)
        """Whether each of `elements` is the condition of a transition or a guard."""

    @property
    def active_mask(self) -> NDArray[np.bool_]:
        """Whether each parameter is used by at least one slot."""
        used_indices = [self.slots["linear_index"], self.slots["log_index"]]
        return np.isin(np.arange(self.parameter_count), used_indices)

    def build_bytecode(self, points: Floats) -> Words:
        """Return one row of bytecode for each row of `points`."""
        bytecode = np.repeat(self.program.bytecode[None], len(points), axis=0)
        _quantize_points(
            self._clip_parameters(points), self.slots, self.elements, self.weight_bits, bytecode
        )
        return bytecode

    def build_machine(self, point: Floats) -> Machine:
        """Return the machine that has the weights of `build_bytecode` at `point`."""
        return read_back_weights(self.skeleton, self.build_bytecode(point[None])[0])

    def compute_coefficients(self, point: Floats) -> Floats:
        """Return the real coefficient of each slot at `point`, on normalized features."""
        padded_point = np.append(self._clip_parameters(point), 0.0)  # Index -1 selects this 0.
        slots = self.slots
        linear_part = slots["base"] + slots["gain"] * padded_point[slots["linear_index"]]
        return np.asarray(linear_part * np.exp(padded_point[slots["log_index"]]))

    def prune_slots(self, slot_mask: NDArray[np.bool_]) -> Self:
        """Return a copy in which the slots in `slot_mask` are zero at every point."""
        pruned = copy.copy(self)
        pruned.slots = self.slots.copy()
        for field, value in Coefficient()._asdict().items():
            pruned.slots[field][slot_mask] = value
        return pruned

    def _clip_parameters(self, points: Floats) -> Floats:
        clipped = np.array(points, order="C")
        for index, (low, high) in self._bounds.items():
            clipped[..., index] = clipped[..., index].clip(low, high)
        return clipped


@kernel
def _quantize_points(
    points: Floats, slots: Any, elements: Any, weight_bits: int, bytecode: Words
) -> None:
    """Write the integer weights, biases and shifts of each point into its row of `bytecode`."""
    weights = np.empty(len(slots))
    centers = np.empty(len(slots))
    # The elements of a group are compared with each other, so they share one bound and one scale.
    sum_bounds = np.empty(len(elements))
    for row in range(len(points)):
        point = points[row]
        for i in range(len(elements)):
            element = elements[i]
            sum_bounds[i] = 0.0
            bound = 0.0
            max_weight = 0.0
            for j in range(element.first_slot, element.bias_slot + 1):
                slot = slots[j]
                value = slot.base
                if slot.linear_index >= 0:
                    value += slot.gain * point[slot.linear_index]
                if slot.log_index >= 0:
                    value *= math.exp(min(point[slot.log_index], _MAX_LOG_PARAMETER))
                weights[j] = value * (element.scale if element.scale else 1.0) / slot.scale
                centers[j] = slot.center
                bound += abs(weights[j]) * (slot.magnitude + abs(slot.center))
                if j < element.bias_slot:
                    max_weight = max(max_weight, abs(weights[j]))
            bound = max(bound + abs(element.center), max_weight / element.max_weight * SUM_LIMIT)
            sum_bounds[element.group] = max(sum_bounds[element.group], bound)
        for i in range(len(elements)):
            element = elements[i]
            start = element.first_slot
            stop = element.bias_slot
            sum_bound = sum_bounds[element.group]
            fraction_bits, shift = choose_scaling(sum_bound, _SUM_HEADROOM, element.scale == 0)
            factor = 2.0**fraction_bits
            bias = weights[element.bias_slot] * factor + element.center * 2.0**shift
            bias = quantize_weights(
                pointer(weights), pointer(centers), start, stop, bias, factor, weight_bits
            )
            for j in range(start, stop):
                bytecode[row, slots[j].offset] = int(weights[j])
            bytecode[row, element.offset + BIAS] = quantize_bias(bias, shift, element.has_carry)
            bytecode[row, element.offset + SHIFT] = shift
