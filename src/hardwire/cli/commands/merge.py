"""`hardwire merge`: merge several recognizers into one machine."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hardwire.cli import flags
from hardwire.cli.keywords import parse_env_arguments
lazy from hardwire.api.merge import merge
lazy from hardwire.cli.streams import divert_stdout
lazy from hardwire.export.file_transaction import prepare_output_file
lazy from hardwire.machine.serialization import serialize_machine
lazy from hardwire.report.text import describe


def merge_machines(
    machines: Annotated[list[Path], Argument(help="The recognizers, or their directories.")],
    out: Annotated[Path, Option(help="The machine file to write.")],
    on: Annotated[str | None, Option(help="Check on every case that this source lists.")] = None,
    env_arg: flags.EnvArgs = None,
    overwrite: flags.OverwriteFile = False,
) -> None:
    """Merge recognizers into one machine, whose terminal states name their targets."""
    output_files = prepare_output_file(out, overwrite)
    with divert_stdout():
        machine = merge(machines, on=on, env_arg=parse_env_arguments(env_arg or ()))
    output_files.write_files({out: serialize_machine(machine)})
    assert machine.origin
    print(f"{describe(machine)}\nmerged   {machine.origin.options['merged']}\nwrote    {out}")
