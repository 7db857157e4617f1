"""The result of `learn`."""

from dataclasses import dataclass, field
from typing import Any, Self

from hardwire.evaluation.metrics import MetricGroup, merge_metrics
from hardwire.evaluation.score import Score
from hardwire.machine import Machine
from hardwire.report.data import ReportSamples
from hardwire.report.metrics import format_metric_sections, format_score_sections
from hardwire.training.protocol import Problem
from hardwire.training.session import TrainingOutcome


@dataclass(frozen=True)
class Result:
    """A learned machine, its score, and what else was measured."""

    machine: Machine
    detail: Score
    """The score with its 95% interval, on episodes or rows that took no part in any decision."""
    steps: int
    """The steps, rows or cases that were learned from. Those of the score are not counted."""
    seconds: float = 0.0
    target: float | None = None
    reached: bool | None = None
    """None if there was no target."""
    interrupted: bool = False
    metrics: tuple[MetricGroup, ...] = ()
    step_unit: str = "steps"
    report_samples: ReportSamples | None = field(default=None, repr=False)

    @classmethod
    def from_outcome(
        cls, problem: Problem, outcome: TrainingOutcome, *metrics: MetricGroup
    ) -> Self:
        return cls(
            outcome.machine,
            outcome.score,
            problem.step_count,
            target=problem.target,
            reached=problem.is_target_reached(outcome.score, outcome.is_confirmed),
            interrupted=outcome.is_interrupted,
            metrics=metrics,
        )

    @property
    def score(self) -> float:
        return self.detail.mean

    @property
    def figures(self) -> dict[str, Any]:
        """The details of `detail` and `metrics`, with the keys that `--json` prints."""
        return self.detail.to_dict() | merge_metrics(self.metrics)

    def format_summary(self) -> dict[str, str]:
        """Return the result as text, by heading."""
        sections = {"score": str(self.detail)} | format_score_sections(self.detail)
        for group in self.metrics:
            sections |= format_metric_sections(group)
        if self.target is not None:
            sections["target"] = f"{self.target:g}, {self._describe_target_status(self.target)}"
        step_text = f"from {self.steps:,} {self.step_unit} " if self.steps else ""
        interrupt_text = ", until interrupted" if self.interrupted else ""
        return sections | {"learned": f"{step_text}in {self.seconds:.2f} s{interrupt_text}"}

    def _describe_target_status(self, target: float) -> str:
        if self.reached:
            return "reached"
        if self.detail.low < target <= self.score:
            return "not confirmed: the interval extends below it"
        return "missed"
