"""Simplification and formatting of a weighted sum in the user's units."""

import math
from typing import NamedTuple

from hardwire.report.formatting import SOFT_BREAK, format_number

_CENTERING_RATIO = 4
"""An operand is centered if its midpoint is more than this many times its width from zero."""
_RELATIVE_FACTOR_TOLERANCE = 0.005
_MIN_RELATIVE_FACTOR_TOLERANCE = 1e-6
_RELATIVE_LEAK_TOLERANCE = 0.03
"""The tolerance of a factor as a fraction of its difference from 1, which is a filter's leak."""
_TINY = 1e-300
"""Replaces a divisor of zero."""


class Summand(NamedTuple):
    """`factor` times an operand that lies between `low` and `high`, all in the user's units."""

    factor: float
    operand: str
    low: float
    high: float
    is_atomic: bool = True
    """Whether a factor can precede the operand without parentheses."""
    tolerance: float = math.inf
    """The maximum error of the printed factor."""


def merge_differences(summands: list[Summand]) -> list[Summand]:
    """Merge pairs of `summands` with equal and opposite factors into differences."""
    merged: list[Summand] = []
    unpaired_indices: dict[float, int] = {}
    for summand in summands:
        index = unpaired_indices.pop(-summand.factor, None)
        if index is None:
            unpaired_indices[summand.factor] = len(merged)
            merged.append(summand)
        else:
            negative, positive = sorted((summand, merged[index]))
            merged[index] = Summand(
                positive.factor,
                f"{positive.operand} - {negative.operand}",
                positive.low - negative.high,
                positive.high - negative.low,
                is_atomic=False,
            )
    return merged


def center_summands(summands: list[Summand], constant: float) -> tuple[list[Summand], float]:
    """Subtract the midpoint from operands that are far from zero, and adjust `constant`.

    This avoids cancellation between large printed numbers.
    """
    centered = []
    for summand in summands:
        factor, operand, low, high, *_ = summand
        if abs(low + high) / 2 > _CENTERING_RATIO * (high - low) > 0:
            midpoint = float(format_number((low + high) / 2, (high - low) / 20))
            operand += f" {'-' if midpoint > 0 else '+'} {format_number(abs(midpoint), 0)}"
            summand = Summand(factor, operand, low - midpoint, high - midpoint, is_atomic=False)
            constant += factor * midpoint
        centered.append(summand)
    return centered, constant


def set_factor_tolerances(
    summands: list[Summand], max_error: float, margin: float
) -> list[Summand]:
    """Return `summands` with factor tolerances that limit the error of each to `max_error`.

    The limit applies only where a summand affects the result, which is where it is within `margin`
    of cancelling the others.
    """
    magnitudes = [abs(summand.factor) * max(-summand.low, summand.high) for summand in summands]
    total = sum(magnitudes) + margin
    return [
        summand._replace(
            tolerance=max_error * abs(summand.factor) / (min(magnitude, total - magnitude) or _TINY)
        )
        for summand, magnitude in zip(summands, magnitudes, strict=True)
    ]


def format_factor(summand: Summand) -> str:
    """Format the magnitude of the factor of `summand`."""
    magnitude = abs(summand.factor)
    width = summand.high - summand.low
    relative_width = min(width / max(-summand.low, summand.high, _TINY), 1)
    tolerance = _RELATIVE_FACTOR_TOLERANCE * magnitude * relative_width
    tolerance = min(tolerance, _RELATIVE_LEAK_TOLERANCE * abs(magnitude - 1))
    tolerance = max(tolerance, _MIN_RELATIVE_FACTOR_TOLERANCE * magnitude)
    return format_number(magnitude, min(tolerance, summand.tolerance))


def format_summands(summands: list[Summand], is_suffix: bool = False) -> str:
    """Format the sum of `summands`. If `is_suffix`, the text starts with a binary operator."""
    text = ""
    for index, summand in enumerate(summands):
        factor = summand.factor
        operand = summand.operand
        factor_text = format_factor(summand)
        is_whole_sum = factor_text == "1" and factor > 0 and len(summands) == 1
        if not (summand.is_atomic or is_whole_sum):
            operand = f"({operand})"
        if index or is_suffix:
            text += f"{SOFT_BREAK}{'-' if factor < 0 else '+'} "
        elif factor < 0:
            text += "-"
        text += operand if factor_text == "1" else f"{factor_text} {operand}"
    return text
