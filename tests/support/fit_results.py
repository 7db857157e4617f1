"""A result of `fit` for tests that write one without running the estimation."""

from hardwire.api.fit import FitResult
from hardwire.identification.parameter_estimation import ParameterEstimate
from hardwire.report.plots import Panel, Series, render_figure


def build_fit_result(low):
    """Return a result in which the parameter "gain" has the range `low` to 9."""
    series = Series("logged", [0, 1], [low, 9])
    plot = render_figure([Panel("level, on held-out rows of run 1", (series,), "s")])
    return FitResult({"gain": ParameterEstimate(5, low, 9, "")}, {}, {}, plot)
