"""The exports of one machine, with the test vectors that they must reproduce."""

import contextlib
import functools
import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from hardwire.export import OnlineLearningConfig, render_files, vectors
from hardwire.export.stimulus import Episode
from hardwire.machine import Machine
from hardwire.verification.toolchain import ConformanceError

type Metrics = dict[str, float]
"""The measurements of one target, such as "steps", "flash" and "ram"."""


@dataclass(frozen=True)
class ConformanceCase:
    """A machine to export as `name` and to test on the input sequences `episodes`."""

    machine: Machine
    name: str
    episodes: list[Episode]
    online_learning: OnlineLearningConfig | None
    existing_files: Mapping[str, str]
    """The contents of files to test in place of newly generated ones, by file name."""

    @functools.cached_property
    def code_vectors(self) -> vectors.Rows:
        return vectors.build_code_vectors(self.machine, self.episodes, self.online_learning)

    @functools.cached_property
    def float_vectors(self) -> vectors.Rows:
        return vectors.build_float_vectors(self.machine, self.episodes)

    def render_export(self, language: str) -> dict[str, str]:
        return render_files(self.machine, language, self.name, self.online_learning)

    def list_edited_files(self, language: str) -> list[str]:
        """Return the existing files that differ from a newly generated export to `language`."""
        generated_files = self.render_export(language) if self.existing_files else {}
        return [
            name
            for name, text in generated_files.items()
            if self.existing_files.get(name, text) != text
        ]

    @contextlib.contextmanager
    def create_build_directory(self, files: Mapping[str, str]) -> Iterator[Path]:
        """Write `files` to a temporary directory. `existing_files` overrides their contents."""
        # On Windows, a virus scanner may still lock an executable that has just been run.
        with tempfile.TemporaryDirectory(prefix="hardwire-", ignore_cleanup_errors=True) as root:
            for name, text in files.items():
                path = Path(root, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(self.existing_files.get(name, text), "utf-8")
            yield Path(root)


def check_driver_output(output: str, expected_step_count: int) -> list[int]:
    """Return the measurements in a test driver's `output`, or raise ConformanceError.

    A driver prints either PASS, its step count and any measurements, or FAIL and the location.
    """
    if failure := re.search(r"FAIL[^\n\x1b]*", output):
        raise ConformanceError(
            f"differs from Python {failure[0].removeprefix('FAIL ').rstrip('.')}"
        )
    success = re.search(r"PASS ([\d ]+)", output)
    step_count, *measurements = map(int, success[1].split()) if success else [-1]
    if step_count != expected_step_count:
        raise ConformanceError(
            f"did not run all {expected_step_count} steps: {output.strip()[-200:]!r}"
        )
    return measurements
