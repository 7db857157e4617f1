"""Line plots as SVG text that needs no script, font or external file."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

lazy from hardwire.report.templates import render_template

_PANEL_WIDTH, _PANEL_HEIGHT = 720, 190
_LEFT, _RIGHT = 62, 706
_TOP, _BOTTOM = 28, 160
"""The edges of the plot area, in pixels from the top left corner of a panel."""
_COLORS = ("#2563a8", "#d1631a", "#2e8b57", "#8b4fa8", "#b3313c", "#777777")
_MAX_POINTS = 700
_X_TICK_COUNT, _Y_TICK_COUNT = 8, 4
_MAX_CATEGORY_TICKS = 9
_MAX_CATEGORY_LENGTH = 9
_AXIS_PADDING_FRACTION = 0.04


class Series(NamedTuple):
    name: str
    x: ArrayLike
    y: ArrayLike


class Panel(NamedTuple):
    """One set of axes. If `categories` is not empty, the y values are indices into it."""

    title: str
    series: Sequence[Series]
    x_label: str
    categories: Sequence[str] = ()
    has_markers: bool = False


def render_figure(panels: Sequence[Panel]) -> str:
    """Return an SVG image with `panels` stacked vertically."""
    return render_template(
        "figure.svg.j2",
        panels=[_compute_panel_layout(panel) for panel in panels],
        width=_PANEL_WIDTH,
        height=_PANEL_HEIGHT,
        plot_area=(_LEFT, _RIGHT, _TOP, _BOTTOM),
    )


def _compute_panel_layout(panel: Panel) -> dict[str, Any]:
    """Return the fields of `panel` with its lines and ticks in pixel coordinates."""
    curves = [
        _decimate_points(np.asarray(series.x, float), np.asarray(series.y, float))
        for series in panel.series
    ]
    x_values = np.concatenate([x for x, _ in curves])
    y_values = np.concatenate([y for _, y in curves])
    scale_x, x_ticks = _create_axis(x_values, _LEFT, _RIGHT, _X_TICK_COUNT)
    scale_y, y_ticks = _create_axis(y_values, _BOTTOM, _TOP, _Y_TICK_COUNT)
    if panel.categories:
        indices = np.unique(y_values).astype(int)
        y_ticks = [
            (scale_y(i), panel.categories[i][:_MAX_CATEGORY_LENGTH])
            for i in indices[:: len(indices) // _MAX_CATEGORY_TICKS + 1]
        ]
    lines = []
    for i, (series, (x, y)) in enumerate(zip(panel.series, curves, strict=True)):
        if panel.categories:  # A discrete value is drawn with a zero-order hold.
            x, y = x.repeat(2)[1:], y.repeat(2)[:-1]
        points = [
            (f"{pixel_x:.1f}", f"{pixel_y:.1f}")
            for pixel_x, pixel_y in zip(scale_x(x), scale_y(y), strict=True)
        ]
        lines.append({"name": series.name, "color": _COLORS[i % len(_COLORS)], "points": points})
    return panel._asdict() | {"lines": lines, "x_ticks": x_ticks, "y_ticks": y_ticks}


def _decimate_points(x: Any, y: Any) -> tuple[Any, Any]:
    """Return at most `_MAX_POINTS` of the finite points, by min-max decimation."""
    is_finite = np.isfinite(y)
    x, y = x[is_finite], y[is_finite]
    if len(x) <= _MAX_POINTS:
        return x, y
    buckets = np.array_split(np.arange(len(x)), _MAX_POINTS // 2)
    indices = np.unique(
        [bucket[select(y[bucket])] for bucket in buckets for select in (np.argmin, np.argmax)]
    )
    return x[indices], y[indices]


def _create_axis(
    values: Any, start_pixel: int, end_pixel: int, tick_count: int
) -> tuple[Callable[[Any], Any], list[tuple[float, str]]]:
    """Return a function that maps `values` to pixels, and about `tick_count` labeled ticks."""
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    is_constant = high - low <= 1e-9 * abs(high)
    padding = (0.1 * abs(high) or 1.0) if is_constant else _AXIS_PADDING_FRACTION * (high - low)
    low, high = low - padding, high + padding
    decade = 10.0 ** math.floor(math.log10((high - low) / tick_count))
    steps = (decade * multiple for multiple in (1, 2, 5, 10))
    tick_step = next(step for step in steps if (high - low) / step <= tick_count + 1)
    if tick_step < 1 and (values == np.round(values)).all():
        tick_step = 1.0

    def convert_to_pixels(value: Any) -> Any:
        return start_pixel + (value - low) / (high - low) * (end_pixel - start_pixel)

    tick_indices = np.arange(math.ceil(low / tick_step), math.floor(high / tick_step) + 1)
    ticks = tick_step * tick_indices + 0.0  # Adding 0.0 converts -0.0 to 0.0.
    return convert_to_pixels, [(convert_to_pixels(tick), f"{tick:,.7g}") for tick in ticks]
