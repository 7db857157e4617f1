"""In-process execution of the `hardwire` command."""

import contextlib
import io
from typing import NamedTuple

import pytest

from hardwire.cli import main


class CommandResult(NamedTuple):
    """The exit status, standard output and standard error of a command."""

    status: int
    out: str
    err: str


def run_command(*arguments):
    stdout = io.StringIO()
    stderr = io.StringIO()
    with (
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        pytest.raises(SystemExit) as exc_info,
    ):
        main(list(map(str, arguments)))
    return CommandResult(exc_info.value.code, stdout.getvalue(), stderr.getvalue())
