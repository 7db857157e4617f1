"""Text of scores and metrics, as the command prints it and the report shows it."""

from hardwire.evaluation import metrics
from hardwire.evaluation.score import Score
from hardwire.evaluation.score_types import (
    ClassificationMetrics,
    ExactValue,
    ImitationMetrics,
    OutputMetrics,
)

type Sections = dict[str, str]
"""Text by heading."""

_MAX_LISTED_INPUTS = 4
_MAX_LISTED_ERROR_RATES = 8
_ROLE_LABELS = {
    "measurement": "also measured",
    "feedforward": "feedforward",
    "scheduling": "feedforward that also changes the gain",
    "unused": "not used",
}
_SELECTED_MARKER = "  <- chosen"
_FAULT_REMEDY = "If such readings are normal, give a wider `valid_range` or a longer `stuck_after`"
_NONDETERMINISM_LINES = (
    "It draws from an unseeded generator, reads the clock, or keeps state from an earlier episode.",
    "So `seed` does not repeat a run, and the score's episodes may not be independent.",
    "Reset all state in reset(), and draw from np.random or an environment's seeded np_random.",
)


def format_score_sections(score: Score) -> Sections:
    """Return what `score` holds besides its mean and interval."""
    sections = {}
    if score.faulty_episodes:
        sections["faults"] = (
            f"a reading was outside its valid range, or stuck, in {score.faulty_episodes:,} of "
            f"{score.episodes:,} episodes.\n{_FAULT_REMEDY}"
        )
    match score:
        case metrics.ScoreWithMetrics():
            for group in score.metric_groups:
                sections |= format_metric_sections(group)
        case ExactValue(simulated=Score() as simulated):
            sections["simulated"] = str(simulated)
        case ImitationMetrics():
            sections["outputs"] = _format_imitation(score)
        case ClassificationMetrics():
            sections |= _format_classification(score)
    return sections


def format_metric_sections(group: metrics.MetricGroup) -> Sections:
    match group:
        case metrics.BaselineComparison():
            return {group.role: _format_comparison(group)}
        case metrics.Margins():
            return {"margins": _format_margins(group)}
        case metrics.PidGains():
            return {"pid": _format_pid_gains(group)}
        case metrics.IdentifiedStructure():
            return {"roles": _format_structure(group)}
        case metrics.MaskedActions(masked_steps, steps):
            return {
                "masks": f"the machine chose a masked action in {masked_steps:,} of {steps:,} steps"
            }
        case metrics.Nondeterminism(difference):
            return {"source": "\n".join([f"{difference}.", *_NONDETERMINISM_LINES])}
        case metrics.InferredRanges():
            return _format_inferred_ranges(group)
        case metrics.SurrogateAccuracy():
            return _format_surrogate_accuracy(group)
        case metrics.ImitationDiagnostics():
            return _format_imitation_diagnostics(group)
        case metrics.CostAccuracyTradeoff():
            return _format_tradeoff(group)
        case metrics.ValueBySize():
            return _format_value_by_size(group)


def _format_comparison(comparison: metrics.BaselineComparison) -> str:
    time_unit = "s" if comparison.period else "steps"
    return (
        f"{comparison.score}\n"
        f"the machine is {comparison.verdict}: the paired difference is {comparison.difference}\n"
        f"machine: {_format_response(comparison.machine_response, time_unit)}\n"
        f"{comparison.role}: {_format_response(comparison.baseline_response, time_unit)}"
    )


def _format_response(response: metrics.ResponseMetrics, time_unit: str) -> str:
    parts = [f"{response.mean_switch_count:.3g} switches per episode"]
    if step := response.step_response:
        parts.append(f"{step.overshoot:.1%} overshoot")
        if step.settling is None:
            parts.append("does not settle")
        else:
            parts.append(f"settles in {step.settling:.3g} {time_unit}")
    return ", ".join(parts)


def _format_margins(margins: metrics.Margins) -> str:
    seconds = f" ({margins.delay * margins.period:.3g} s)" if margins.period else ""
    lines = [
        f"the score stays above {margins.floor:.4g} on {margins.episode_count} episodes, "
        "with any one of:",
        f"a delay of {margins.delay} step(s){seconds}",
    ]
    if margins.noise is not None:
        lines.append(f"noise of {100 * margins.noise:g}% of each measurement's standard deviation")
    if margins.gain:
        lines.append(f"a gain factor from {margins.gain[0]:.2g} to {margins.gain[1]:g}")
    return "\n".join(lines)


def _format_pid_gains(gains: metrics.PidGains) -> str:
    time_unit = "second" if gains.period else "step"
    return (
        f"kp {gains.kp:.4g}, ki {gains.ki:.4g}, kd {gains.kd:.4g}, with time in {time_unit}s\n"
        f"derivative on {gains.measurement}, filtered over {gains.filter:.3g} {time_unit}s\n"
        "integral clamped to the output's range"
    )


def _format_structure(structure: metrics.IdentifiedStructure) -> str:
    lines = [
        f"{name} follows {setpoint}"
        if isinstance(setpoint, str)
        else f"{name} stays at {setpoint:.4g}"
        for name, setpoint in structure.setpoints.items()
    ]
    for role, label in _ROLE_LABELS.items():
        names = [
            name
            for name, actual_role in structure.roles.items()
            if actual_role == role and name not in structure.setpoints
        ]
        if names:
            lines.append(f"{label}: {', '.join(names)}")
    point = ", ".join(f"{name} {value:.3g}" for name, value in structure.operating_point.items())
    lines += (
        f"a linear model around {point}",
        f"with {structure.input_lags} lag(s) of each input and {structure.output_lags} per output",
        "To change a pair, give `setpoint={MEASUREMENT: INPUT}`",
    )
    return "\n".join(lines)


def _format_inferred_ranges(ranges: metrics.InferredRanges) -> Sections:
    names = ranges.input_names
    if not names:
        return {}
    subject = ", ".join(names) if len(names) <= _MAX_LISTED_INPUTS else f"{len(names):,} inputs"
    return {
        "ranges": f"inferred for {subject}. To set one, give `valid_range={{NAME: (LOW, HIGH)}}`"
    }


def _format_surrogate_accuracy(accuracy: metrics.SurrogateAccuracy) -> Sections:
    errors = ", ".join(f"{name} {error:.3g}" for name, error in accuracy.rms_errors.items())
    return {
        "logged": f"{accuracy.logged_score:.4g}: the score of the log's own controller, from the "
        "same initial states",
        "model": f"RMS error {errors}, over {accuracy.horizon} free-running steps on held-out rows",
    }


def _format_imitation(score: ImitationMetrics) -> str:
    lines = list(map(_format_output_metrics, score.matches))
    if score.incomplete_row_count:
        lines.append(
            f"{score.incomplete_row_count:,} of these rows lack a reading: the machine holds the "
            "previous one, then switches to its safe outputs"
        )
    return "\n".join(lines)


def _format_output_metrics(output: OutputMetrics) -> str:
    if not output.is_discrete:
        return (
            f"{output.name} has an RMS error of {output.value:.3g}; the best constant, "
            f"{output.constant_value:.3g}"
        )
    return (
        f"{output.name} is correct in {round(output.value * output.row_count):,} of "
        f"{output.row_count:,} rows ({output.value:.2%}); the best constant, in "
        f"{output.constant_value:.2%}"
    )


def _format_imitation_diagnostics(diagnostics: metrics.ImitationDiagnostics) -> Sections:
    names_by_reason = {
        "not needed": diagnostics.unread_inputs,
        "missing in most rows": diagnostics.sparse_inputs,
    }
    notes = [f"{', '.join(names)} ({reason})" for reason, names in names_by_reason.items() if names]
    sections = {"unread": "; ".join(notes)} if notes else {}
    if diagnostics.has_integrator_reset_error:
        sections["note"] = (
            "the integral restarts with each run, so runs that began in mid-operation score low"
        )
    return sections


def _format_classification(score: ClassificationMetrics) -> Sections:
    total = "" if score.total is None else f", or {score.total:.4g} with misclassification costs"
    sections = {
        "result": f"{score.accuracy:.1%} correct, at a mean test cost of {score.cost:.4g}{total}"
    }
    all_rates = sorted(
        score.compute_error_rates(), key=lambda rate: (-rate.count, -rate.upper_bound)
    )
    rates = all_rates
    if len(rates) > _MAX_LISTED_ERROR_RATES:
        rates = [rate for rate in rates if rate.answer and rate.count] or rates
    lines = [
        f"{rate.truth} classified as {rate.answer or 'another class'}: {rate.count:,} of "
        f"{rate.case_count:,}, at most {rate.upper_bound:.1%}"
        for rate in rates[:_MAX_LISTED_ERROR_RATES]
    ]
    if len(all_rates) > len(lines):
        lines.append('"misses" in the JSON output lists the rest')
    if lines:
        sections["misses"] = "\n".join(lines)
    return sections


def _format_tradeoff(tradeoff: metrics.CostAccuracyTradeoff) -> Sections:
    sections = {
        "compare": f"{tradeoff.all_tests_accuracy:.1%} correct with every test, at a cost of "
        f"{tradeoff.all_tests_cost:.4g}"
    }
    if tradeoff.pareto_front:
        sections["curve"] = "\n".join(
            f"{point.accuracy:6.1%} correct for {point.cost:.4g}, at "
            f"`error_cost={point.error_cost:.3g}`"
            + (_SELECTED_MARKER if point == tradeoff.selected_point else "")
            for point in tradeoff.pareto_front
        )
    if notes := tradeoff.excluded_column_notes:
        sections["unused"] = "\n".join([*notes, "a genuine test is kept if `inputs` names it"])
    if tradeoff.correct_count is not None:
        sections["listed"] = (
            f"{tradeoff.correct_count:,} correct of the table's {tradeoff.case_count:,} cases. It "
            "seems to list every case,\nand the figures above are for a case that it omits."
        )
    if tradeoff.is_constant:
        reason = "no affordable test separates the classes"
        if tradeoff.has_error_cost:
            reason = "no test is worth its cost"
        sections["note"] = f"it gives one answer to every case, since {reason}"
    return sections


def _format_value_by_size(front: metrics.ValueBySize) -> Sections:
    comparison = "costs less" if front.is_cost else "earns more"
    lines = (
        f"{size:3} {'state ' if size == 1 else 'states'}  {value:.6g}"
        + (_SELECTED_MARKER if size == front.selected_size else "")
        for size, value in front.values.items()
    )
    return {
        "bound": f"no controller {comparison} than {front.bound:.6g}",
        "sizes": "\n".join(lines),
    }
