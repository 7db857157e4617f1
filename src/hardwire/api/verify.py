"""`verify` tests the conformance of the exports, and `prove` checks a safety property."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from hardwire.api.output_directory import get_export_name
from hardwire.api.sources import resolve_machine
from hardwire.config.validators import validate_float, validate_integer
from hardwire.errors import InputError, suggest_names
from hardwire.export import ADAPTIVE_LANGUAGES, OnlineLearningConfig, make_identifier, render_files
from hardwire.export.c import make_header_name
from hardwire.machine import Machine
from hardwire.verification.conformance import TARGETS, Outcome, run_targets
from hardwire.verification.conformance_case import ConformanceCase
from hardwire.verification.coverage import (
    Z3_MISSING_MESSAGE,
    Coverage,
    generate_covering_episodes,
    has_z3,
)
from hardwire.verification.fail_safety import FailSafety, prove_fail_safety
lazy from hardwire.verification.properties import Proof, SafetyProperty


@dataclass(frozen=True)
class VerificationResult:
    outcomes: list[Outcome]
    coverage: Coverage
    fail_safety: FailSafety

    @property
    def passed(self) -> bool:
        """Whether some target ran, and neither a target nor the proof of fail-safety failed."""
        statuses = {outcome.status for outcome in self.outcomes} - {"not run"}
        return statuses == {"passed"} and self.fail_safety.status != "failed"


def verify(
    machine: Machine | str | PathLike[str],
    *,
    on: Sequence[str] | None = None,
    exports: str | PathLike[str] | None = None,
    name: str | None = None,
    adaptive: bool = False,
    triplicate: bool = False,
    seed: int = 0,
    seconds: float = 30,
) -> VerificationResult:
    """Build and run each export, compare it with Python, and prove fail-safety: see docs/check.md.

    `on` selects the targets; the default is all of them. If `exports` is a directory, its files
    are tested in place of newly generated ones, and `name`, `adaptive`, `triplicate` and `seed`
    must have the values that were passed to `export`. `seconds` is the timeout of the coverage
    search, and again of the fail-safety proof.
    """
    loaded_machine = resolve_machine(machine)
    name = make_identifier(name or get_export_name(loaded_machine, machine))
    targets = _validate_targets(on)
    seed = validate_integer("seed", seed, 0)
    online_learning = OnlineLearningConfig(seed, triplicate) if adaptive or triplicate else None
    languages = {TARGETS[target].language for target in targets}
    if online_learning:
        # Rendering raises InputError if the machine or a requested language cannot learn online.
        render_files(loaded_machine, "c", name, online_learning)
        if on:
            for language in languages - set(ADAPTIVE_LANGUAGES):
                render_files(loaded_machine, language, name, online_learning)
        languages &= set(ADAPTIVE_LANGUAGES)
    existing_files: dict[str, str] = {}
    if exports is not None:
        exported_languages = set()
        for language in languages:
            file_names = list(render_files(loaded_machine, language, name, online_learning))
            if files := _read_existing_export(Path(exports), file_names):
                existing_files |= files
                exported_languages.add(language)
        missing_targets = [
            target for target in targets if TARGETS[target].language not in exported_languages
        ]
        targets = [target for target in targets if target not in missing_targets]
        if not targets or (on and missing_targets):
            raise InputError(
                f'{exports} holds no export named "{name}" for {", ".join(missing_targets)}. '
                "Export it there, or set `name` to the name of the export."
            )
    seconds = validate_float("seconds", seconds, above=0)
    episodes, coverage = generate_covering_episodes(loaded_machine, seconds)
    outcomes = []
    for export_name, group in _group_targets(targets, name).items():
        case = ConformanceCase(
            loaded_machine, export_name, episodes, online_learning, existing_files
        )
        outcomes += run_targets(case, group)
    return VerificationResult(outcomes, coverage, prove_fail_safety(loaded_machine, seconds))


def _validate_targets(on: Sequence[str] | None) -> list[str]:
    """Return the target names in `on` in lower case, or all targets if there are none."""
    targets = [target.lower() for target in ([on] if isinstance(on, str) else on or TARGETS)]
    for target in targets:
        if target not in TARGETS:
            hint = suggest_names(target, TARGETS)
            raise InputError(f'No target "{target}". Choose: {", ".join(TARGETS)}.{hint}')
    return targets


def _group_targets(targets: Sequence[str], name: str) -> dict[str, list[str]]:
    """Group `targets` by the name of their export. For C, that is `name` as a header name."""
    groups = defaultdict(list)
    for target in TARGETS:
        if target in targets:
            uses_c_header = TARGETS[target].language in ("c", "arduino")
            groups[make_header_name(name) if uses_c_header else name].append(target)
    return groups


def _read_existing_export(directory: Path, file_names: Sequence[str]) -> dict[str, str]:
    """Return the contents of those `file_names` that exist in `directory`.

    The result is empty if the file that implements the step function is missing.
    """
    step_file = next(name for name in file_names if not name.endswith(".properties"))
    existing_names = [name for name in file_names if (directory / name).is_file()]
    if step_file not in existing_names:
        return {}
    try:
        return {name: (directory / name).read_text("utf-8", "replace") for name in existing_names}
    except OSError as error:
        raise InputError(f"{error.filename}: cannot read it: {error.strerror}.") from None


def prove(machine: Machine | str | PathLike[str], never: str, *, seconds: float = 30) -> Proof:
    """Check that the condition `never` is false in every step of every input sequence.

    The sequences include missing readings. `seconds` is the timeout.
    """
    loaded_machine = resolve_machine(machine)
    if not has_z3():
        raise InputError(f"{Z3_MISSING_MESSAGE}. Proofs need it.")
    safety_property = SafetyProperty(loaded_machine, never)
    return safety_property.prove(validate_float("seconds", seconds, above=0))
