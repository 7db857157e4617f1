"""The schema of findings.json, which stores the measurements of a report beside the machine."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from hardwire._files import read_bytes, read_generated_text
from hardwire.errors import InputError
from hardwire.machine import Machine
from hardwire.machine.serialization import compute_fingerprint

FINDINGS_FILE = "findings.json"
_MAX_FILE_BYTES = 2**26


class EpisodeTrace(msgspec.Struct):
    """`rows` holds the inputs and outputs of each step, and `states` the state index after it."""

    title: str
    rows: list[list[float]]
    states: list[int]


@dataclass(frozen=True)
class ReportSamples:
    """What is measured on a simulator for the report alone."""

    traces: list[EpisodeTrace]
    margins_text: str


class _CurvePoint(msgspec.Struct):
    cost: float
    accuracy: float


class _PlottedMetrics(msgspec.Struct):
    """The types of those entries of `ReportData.figures` that a report draws."""

    curve: list[_CurvePoint] = []
    sizes: dict[Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,9}$")], float] = {}
    confusions: dict[str, dict[str, int]] = {}


class ReportData(msgspec.Struct, omit_defaults=True):
    """The measurements of one machine. The field names are the keys of findings.json."""

    remarks: dict[str, str] = {}
    """The summary of a Result and its margins, by heading."""
    figures: dict[str, Any] = {}
    """The metrics of a Result."""
    curve: list[tuple[float, float, float]] = []
    """The learning curve: the steps, seconds and estimated score of each new best machine."""
    sizes: list[tuple[float, float]] = []
    """The code size in bytes and the estimated score of a sample of those machines."""
    episodes: list[EpisodeTrace] = []
    machine: int = 0
    """The fingerprint of the machine that was measured."""
    checksums: dict[str, str] = {}
    """The checksum of each header that was written in the same run, by file name."""

    def add_samples(self, samples: ReportSamples) -> None:
        self.episodes = samples.traces
        self.remarks["margins"] = samples.margins_text

    def to_json(self, machine: Machine) -> str:
        """Serialize this data with the fingerprint of `machine`."""
        data = msgspec.structs.replace(self, machine=compute_fingerprint(machine))
        return msgspec.json.encode(data, enc_hook=lambda scalar: scalar.item()).decode() + "\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> ReportData:
        data = msgspec.json.decode(text, type=cls)
        msgspec.convert(data.figures, _PlottedMetrics)  # This raises for an invalid type.
        return data

    @classmethod
    def load_for_machine(cls, machine_path: Path, machine: Machine) -> ReportData:
        """Load the data stored with `machine_path`, which is a machine file or its directory.

        The result is empty if there is no such file, or if its fingerprint is not that of
        `machine`, as after an edit.
        """
        path = (
            machine_path / FINDINGS_FILE
            if machine_path.is_dir()
            else machine_path.with_name(FINDINGS_FILE)
        )
        try:
            data = cls.from_json(read_bytes(path, _MAX_FILE_BYTES)) if path.exists() else cls()
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(
                f"{path}: damaged, or not written by hardwire: {error}. Move it."
            ) from None
        if data.machine != compute_fingerprint(machine):
            return cls()
        column_count = len(machine.inputs) + len(machine.outputs)
        for episode in data.episodes:
            if (
                {len(row) for row in episode.rows} != {column_count}
                or not set(episode.states) <= set(range(len(machine.states)))
                or len(episode.states) != len(episode.rows)
            ):
                raise InputError(
                    f'{path}: damaged: the episode "{episode.title}" does not fit the machine. '
                    "Move it."
                )
        return data


def read_report_data(path: Path) -> ReportData | None:
    """Return the report data in `path`, or None unless `learn` wrote it."""
    try:
        data = ReportData.from_json(read_generated_text(path))
    except msgspec.DecodeError, RecursionError:
        return None
    return data if data.machine and "score" in data.remarks else None
