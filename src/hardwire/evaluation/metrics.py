"""Typed measurements of a machine. `report/metrics.py` formats them as text.

Each `to_dict` returns entries of `Result.figures` and of `--json`, whose keys are public.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from hardwire.evaluation.score import Score


@dataclass(frozen=True)
class StepResponse:
    """The median response to a change of the set point."""

    overshoot: float
    """As a fraction of the change."""
    settling: float | None
    """The settling time: in seconds if the simulator has a period. None if it does not settle."""


@dataclass(frozen=True)
class ResponseMetrics:
    mean_switch_count: float
    step_response: StepResponse | None

    def to_dict(self) -> dict[str, Any]:
        response = dataclasses.asdict(self.step_response) if self.step_response else {}
        return {"switches": self.mean_switch_count} | response


@dataclass(frozen=True)
class BaselineComparison:
    """A paired comparison of the machine with another controller, on the same episodes."""

    role: str
    """The option that named the other controller: "baseline" or "teacher"."""
    score: Score
    """The other controller's."""
    difference: Score
    """The machine's score minus the other controller's."""
    machine_response: ResponseMetrics
    baseline_response: ResponseMetrics
    period: float | None

    @property
    def verdict(self) -> Literal["better", "worse", "no better"]:
        if self.difference.low > 0:
            return "better"
        return "worse" if self.difference.high < 0 else "no better"

    def to_dict(self) -> dict[str, Any]:
        responses = {"machine": self.machine_response, self.role: self.baseline_response}
        return {
            self.role: {
                "score": self.score.mean,
                "low": self.score.low,
                "high": self.score.high,
                "episodes": self.score.episodes,
                "lead": self.difference.mean,
                "lead_low": self.difference.low,
                "lead_high": self.difference.high,
                "verdict": self.verdict,
                "conduct": {name: response.to_dict() for name, response in responses.items()},
            }
        }


@dataclass(frozen=True)
class Margins:
    """The largest disturbance of each kind, taken alone, at which the score is still `floor`."""

    floor: float
    delay: int
    """In steps."""
    noise: float | None
    """As a fraction of each measurement's standard deviation. None if nothing is measured."""
    gain: tuple[float, float] | None
    """The lowest and highest factor. None if no output is continuous."""
    episode_count: int
    period: float | None

    def to_dict(self) -> dict[str, Any]:
        gain = list(self.gain) if self.gain else None
        margins = {"floor": self.floor, "delay": self.delay, "noise": self.noise, "gain": gain}
        return {"margins": {key: value for key, value in margins.items() if value is not None}}


@dataclass(frozen=True)
class PidGains:
    """The gains of a PID controller in parallel form, in the user's units."""

    kp: float
    ki: float
    kd: float
    filter: float
    """The time constant of the derivative's filter."""
    measurement: str
    period: float | None
    """The gains are per second if there is a period, and otherwise per step."""

    def to_dict(self) -> dict[str, Any]:
        return {"pid": {"kp": self.kp, "ki": self.ki, "kd": self.kd, "filter": self.filter}}


@dataclass(frozen=True)
class IdentifiedStructure:
    """What the identification learner inferred about the inputs and the plant."""

    roles: Mapping[str, str]
    """By input: "measurement", "setpoint", "feedforward", "scheduling" or "unused"."""
    setpoints: Mapping[str, str | float]
    """For each measurement whose error is penalized: the name of an input, or a constant."""
    operating_point: Mapping[str, float]
    """The outputs around which the model is linear."""
    input_lags: int
    output_lags: int

    def to_dict(self) -> dict[str, Any]:
        roles = {name: str(role) for name, role in self.roles.items()}
        return {"structure": dataclasses.asdict(self) | {"roles": roles}}


@dataclass(frozen=True)
class MaskedActions:
    """How often the machine chose an action that the environment had masked."""

    masked_steps: int
    steps: int

    def to_dict(self) -> dict[str, Any]:
        return {"masks": dataclasses.asdict(self)}


@dataclass(frozen=True)
class Nondeterminism:
    """Two episodes with the same seed and controller differed."""

    difference: str

    def to_dict(self) -> dict[str, Any]:
        return {"source": {"reproducible": False, "difference": self.difference}}


@dataclass(frozen=True)
class InferredRanges:
    """The inputs whose valid range was neither set by the user nor declared by the source."""

    input_names: Sequence[str]

    def to_dict(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class SurrogateAccuracy:
    """The quality of the surrogate model in which a controller from a log was scored."""

    logged_score: float
    """The score of the log's own controller, from the same initial states."""
    rms_errors: Mapping[str, float]
    """By column, over `horizon` free-running steps on held-out rows."""
    horizon: int

    def to_dict(self) -> dict[str, Any]:
        return {"estimate": True, "logged": self.logged_score, "model_error": self.rms_errors}


@dataclass(frozen=True)
class ImitationDiagnostics:
    unread_inputs: Sequence[str]
    """The columns that the machine does not need."""
    sparse_inputs: Sequence[str]
    """The columns that were dropped because they are missing in most rows."""
    has_integrator_reset_error: bool
    """Whether a low score may be due to the integrator's reset at the start of each run."""

    def to_dict(self) -> dict[str, Any]:
        return {}


class CostAccuracy(NamedTuple):
    """The mean test cost and the accuracy that result from a misclassification cost."""

    error_cost: float
    cost: float
    accuracy: float


@dataclass(frozen=True)
class CostAccuracyTradeoff:
    """The alternatives to a recognizer that was learned from a table of cases."""

    pareto_front: Sequence[CostAccuracy]
    selected_point: CostAccuracy | None
    all_tests_cost: float
    all_tests_accuracy: float
    excluded_column_notes: Sequence[str]
    case_count: int
    correct_count: int | None
    """The cases classified correctly, if the table lists every possible case."""
    is_constant: bool
    """Whether the recognizer gives the same answer to every case."""
    has_error_cost: bool

    def to_dict(self) -> dict[str, Any]:
        exhaustive = {} if self.correct_count is None else {"listed_right": self.correct_count}
        return {
            "every_test": {"cost": self.all_tests_cost, "accuracy": self.all_tests_accuracy},
            "set_aside": self.excluded_column_notes,
            "curve": [point._asdict() for point in self.pareto_front],
        } | exhaustive


@dataclass(frozen=True)
class ValueBySize:
    """The best policy graph of each size for a POMDP, and a bound on any controller's value."""

    bound: float
    values: Mapping[int, float]
    """By number of states."""
    selected_size: int
    is_cost: bool

    def to_dict(self) -> dict[str, Any]:
        return {"bound": self.bound, "sizes": self.values}


type MetricGroup = (
    BaselineComparison
    | Margins
    | PidGains
    | IdentifiedStructure
    | MaskedActions
    | Nondeterminism
    | InferredRanges
    | SurrogateAccuracy
    | ImitationDiagnostics
    | CostAccuracyTradeoff
    | ValueBySize
)


@dataclass(frozen=True)
class ScoreWithMetrics(Score):
    metric_groups: tuple[MetricGroup, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | merge_metrics(self.metric_groups)


def merge_metrics(groups: Sequence[MetricGroup]) -> dict[str, Any]:
    return {key: value for group in groups for key, value in group.to_dict().items()}
