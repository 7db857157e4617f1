"""`hardwire show`: print a machine's rules."""

from hardwire.cli import flags
lazy from hardwire.machine import load
lazy from hardwire.report.text import describe


def show_machine(machine: flags.MachinePath) -> None:
    """Print a machine's rules, in the user's units."""
    print(describe(load(machine)), end="")
