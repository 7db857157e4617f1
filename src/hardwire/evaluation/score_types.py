"""The scores that are not mean returns: on a log, on a table of cases, and on a known POMDP."""

from dataclasses import dataclass
from typing import Any

from hardwire.evaluation.score import Score
from hardwire.numerics.statistics import compute_proportion_bound


@dataclass(frozen=True)
class OutputMetrics:
    """The metrics of one output."""

    name: str
    is_discrete: bool
    value: float
    """The accuracy of a discrete output, or the RMS error of a continuous one."""
    constant_value: float
    """The same metric for the best constant predictor, on the same rows."""
    row_count: int

    def to_dict(self) -> dict[str, Any]:
        key = "accuracy" if self.is_discrete else "rms"
        return {key: self.value, f"constant_{key}": self.constant_value, "rows": self.row_count}


@dataclass(frozen=True)
class ImitationMetrics(Score):
    """The mean of the outputs' scores. `episodes` is the number of scored rows.

    The score of a discrete output is its accuracy. That of a continuous output is 1 minus the
    ratio of its RMS error to the RMS error of the best constant.
    """

    matches: tuple[OutputMetrics, ...] = ()
    """The metrics of each output."""
    incomplete_row_count: int = 0
    """The number of scored rows in which a sensor input of the machine is missing."""

    def to_dict(self) -> dict[str, Any]:
        outputs = {metrics.name: metrics.to_dict() for metrics in self.matches}
        return {"outputs": outputs, "gaps": self.incomplete_row_count}


@dataclass(frozen=True)
class ErrorRate:
    """How many of the `case_count` cases of the class `truth` were classified as `answer`."""

    truth: str
    answer: str | None
    """None stands for any incorrect class."""
    count: int
    case_count: int
    upper_bound: float
    """The 95% upper confidence bound on the rate."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "truth": self.truth,
            "answer": self.answer,
            "count": self.count,
            "of": self.case_count,
            "at_most": self.upper_bound,
        }


@dataclass(frozen=True, kw_only=True)
class ClassificationMetrics(Score):
    """The score is the negated mean total cost or, if errors have no cost, the accuracy."""

    cost: float
    """The mean test cost of a case."""
    accuracy: float
    total: float | None
    """The mean of test cost plus misclassification cost, or None if errors have no cost."""
    confusions: dict[str, dict[str, int]]
    """The number of cases by true class, then by predicted class."""

    def compute_error_rates(self) -> list[ErrorRate]:
        """Return each type of error, including those that did not occur."""
        rates = []
        for true_class, counts in self.confusions.items():
            case_count = sum(counts.values())
            error_counts: dict[str | None, int] = {
                name: count for name, count in counts.items() if name != true_class
            }
            if len(error_counts) != 1:
                error_counts[None] = case_count - counts.get(true_class, 0)
            for answer, count in error_counts.items():
                upper_bound = compute_proportion_bound(count, case_count)
                rates.append(ErrorRate(true_class, answer, count, case_count, upper_bound))
        return rates

    def to_dict(self) -> dict[str, Any]:
        return {
            "cost": self.cost,
            "accuracy": self.accuracy,
            "total": self.total,
            "confusions": self.confusions,
            "misses": [rate.to_dict() for rate in self.compute_error_rates()],
        }


@dataclass(frozen=True, kw_only=True)
class ExactValue(Score):
    """The expected return of a machine on a POMDP or, if `is_cost`, its expected cost."""

    is_cost: bool
    simulated: Score | None = None
    """The score of simulated episodes, if any were requested."""

    def __str__(self) -> str:
        return f"{self.mean:.6g}, the exact expected {'cost' if self.is_cost else 'return'}"

    def to_dict(self) -> dict[str, Any]:
        metrics: dict[str, Any] = {"exact": True, "costs": self.is_cost}
        if score := self.simulated:
            metrics["simulated"] = {"score": score.mean, "low": score.low, "high": score.high}
        return metrics
