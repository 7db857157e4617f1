"""One call of `learn`, with its options validated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hardwire.api.run_directory import RunDirectory
from hardwire.config.options import Options
from hardwire.training.session import Callbacks


@dataclass
class LearningRequest:
    sources: Sequence[Any]
    options: Options
    callbacks: Callbacks
    directory: RunDirectory | None
    source_name: str = ""

    def register_source(self, name: str) -> None:
        """Record the opened source's name, and raise InputError if no result could be written."""
        self.source_name = name
        if self.directory:
            self.directory.check_run(name, self.options.resume)
