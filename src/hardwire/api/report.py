"""Writing a report: of a run that has just ended, or of any machine."""

import inspect
import math
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from hardwire._files import compute_checksum, is_stream
from hardwire.api import types
from hardwire.api.output_directory import get_export_name, require_generated
from hardwire.api.provenance import MACHINE_FILE, REPORT_FILE, is_report_file
from hardwire.api.sources import is_pomdp, is_table, open_executor, resolve_machine
from hardwire.config.options import Options, parse_options
from hardwire.errors import OptionError
from hardwire.export import render_files
from hardwire.export.file_transaction import prepare_output_file, require_identical
from hardwire.machine import Machine
from hardwire.machine.serialization import serialize_machine
from hardwire.machine.size import code_bytes
from hardwire.report.data import FINDINGS_FILE, ReportData
from hardwire.report.html import render_report
lazy from hardwire.api.evaluate import evaluate, evaluate_on_source, inherit_variable_mapping
lazy from hardwire.api.report_samples import collect_evaluation_samples
lazy from hardwire.api.result import Result
lazy from hardwire.evaluation.metrics import ValueBySize
lazy from hardwire.report.metrics import format_score_sections
lazy from hardwire.rollout.seeds import SeedPurpose, SeedStream
lazy from hardwire.training.session import Progress

_MAX_SIZED_MACHINES = 24
"""The code size is estimated for at most this many of a run's successive best machines."""


def write_report(
    machine: Machine | types.FilePath,
    source: types.Source | None = None,
    *,
    out: types.FilePath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Write a machine's HTML report, and return its path.

    Args:
        machine: A machine, its file, or the directory that contains it.
        source: A source on which to score it again. Without one, the report shows what `learn`
            measured.
        out: The file or directory to write to. By default, report.html beside the machine.
        overwrite: Replace an existing report. This is not needed if there is no `source` and the
            text would not change.
        options: With a `source`, any keywords of `evaluate`.
    """
    evaluation_options = _parse_evaluation_options(source, options)
    machine_path = None if isinstance(machine, Machine) else Path(machine)
    loaded_machine = resolve_machine(machine)
    directory = Path()
    data = ReportData()
    input_paths = []
    if machine_path:
        directory = machine_path if machine_path.is_dir() else machine_path.parent
        data = ReportData.load_for_machine(machine_path, loaded_machine)
        input_paths += [machine_path, directory / MACHINE_FILE, directory / FINDINGS_FILE]
    if isinstance(source, str | PathLike):
        input_paths += [Path(source), Path(str(source).rpartition(":")[0])]  # file.py:name
    path = directory if out is None else Path(out)
    if path.is_dir() or not (path.suffix or is_stream(path)):
        path /= REPORT_FILE
        require_generated(path, is_report_file)
    # Scoring can be slow, so with a source the refusal cannot wait for a comparison of the texts.
    output_files = prepare_output_file(
        path, overwrite or source is None, input_paths, may_create=True
    )
    if source is not None:
        _update_measurements(data, loaded_machine, source, evaluation_options)
    files = {path: render_report(loaded_machine, data, get_export_name(loaded_machine, machine))}
    if not overwrite:
        require_identical(files)
    output_files.write_files(files, allow_identical=True)
    return path


def render_result_files(result: Result, history: Sequence[Progress], name: str) -> dict[str, str]:
    """Return the machine, the C header, the findings and the report of a run, by file name."""
    headers = render_files(result.machine, "c", name)
    scored_history = [progress for progress in history if math.isfinite(progress.score)]
    data = ReportData(
        remarks=result.format_summary(),
        figures=result.figures,
        curve=[
            (progress.steps, round(progress.seconds, 3), float(progress.score))
            for progress in scored_history
        ],
        checksums={file_name: compute_checksum(text) for file_name, text in headers.items()},
    )
    if not any(isinstance(group, ValueBySize) for group in result.metrics):
        data.sizes = _find_best_score_by_size(scored_history)
    if result.report_samples:
        data.add_samples(result.report_samples)
    # Rendering from the serialized data makes `hardwire report` give the same page.
    findings = data.to_json(result.machine)
    return {
        MACHINE_FILE: serialize_machine(result.machine),
        **headers,
        FINDINGS_FILE: findings,
        REPORT_FILE: render_report(result.machine, ReportData.from_json(findings), name),
    }


def _parse_evaluation_options(source: object, keywords: Mapping[str, Any]) -> Options:
    for name, value in keywords.items():
        if name not in inspect.signature(evaluate).parameters:
            raise TypeError(f"write_report() got an unexpected keyword argument '{name}'")
        if source is None and value is not None and value is not False:
            raise OptionError(name, "does not apply to a report with no source to score on.")
    return parse_options(**keywords)


def _update_measurements(data: ReportData, machine: Machine, source: Any, options: Options) -> None:
    """Replace the score, the sample episodes and the margins in `data` by those on `source`."""
    score = evaluate_on_source(machine, source, options)
    data.remarks = {"score": str(score)} | format_score_sections(score)
    data.figures |= score.to_dict()
    data.episodes = []
    if is_table(source) or is_pomdp(source):
        return
    seeds = SeedStream(options.seed, SeedPurpose.EVALUATE).take_seeds(score.episodes)
    with open_executor(source, inherit_variable_mapping(machine, source, options)) as executor:
        data.add_samples(collect_evaluation_samples(machine, executor, seeds, score))


def _find_best_score_by_size(history: Sequence[Progress]) -> list[tuple[float, float]]:
    best_scores: dict[float, float] = {}
    stride = len(history) // _MAX_SIZED_MACHINES + 1
    for progress in history[::-stride]:
        size = code_bytes(progress.machine)
        best_scores[size] = max(best_scores.get(size, -math.inf), float(progress.score))
    return sorted(best_scores.items())
