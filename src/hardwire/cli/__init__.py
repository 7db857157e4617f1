"""The `hardwire` command: argument parsing, progress display and messages.

Commands import lazily, so that `--help` and `show` never load Numba.
"""

import io
import logging
import os
import sys
from typing import Annotated

import typer

from hardwire._version import __version__
from hardwire.cli import messages
from hardwire.cli.commands import (
    adaption,
    ask,
    check,
    evaluate,
    export,
    fit,
    learn,
    merge,
    report,
    run,
    show,
    whatif,
)
from hardwire.errors import InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("learn")(learn.learn_machine)
app.command("eval")(evaluate.evaluate_machine)
app.command("show")(show.show_machine)
app.command("report")(report.write_machine_report)
app.command("run")(run.run_machine)
app.command("ask")(ask.ask_questions)
app.command("fit")(fit.fit_parameters)
app.command("whatif")(whatif.predict_response)
app.command("merge")(merge.merge_machines)
app.command("adaption")(adaption.analyze_adaptation)
app.command("export")(export.export_machine)
app.command("check")(check.check_machine)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"hardwire {__version__}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Learn a small integer state machine that a person can read, and ship it as C."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Exit status 1 is a missed target or failed check, and 2 is invalid input."""
    # The matrices are small, so BLAS threads would only spin on the workers' cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack characters of a name.
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("hardwire")
    handler = messages.LogHandler()
    original_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="hardwire")
    except InputError as error:
        messages.print_error(error)
        sys.exit(2)
    finally:
        logger.setLevel(original_level)
        logger.removeHandler(handler)
