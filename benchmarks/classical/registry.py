"""The cases by name, and the command-line arguments that select them."""

import argparse
from collections.abc import Collection
from typing import get_args

from benchmarks import harness
from benchmarks.classical import (
    angle,
    balancer,
    buck,
    encoder,
    heat_pump,
    heater,
    quadrotor,
    quadruple_tank,
    setpoint_plants,
    wood_berry,
)
from benchmarks.classical.held_out import (
    flexible_drive,
    heat_exchanger,
    magnetic_levitation,
    web_tension,
)
from hardwire.config.options import Method

DEVELOPMENT_CASES = {
    "wood_berry": wood_berry.CASE,
    "quadruple_tank": quadruple_tank.CASE,
    "quadrotor": quadrotor.CASE,
    "balancer": balancer.CASE,
    "buck": buck.CASE,
    "heat_pump": heat_pump.CASE,
    "angle": angle.CASE,
    "encoder": encoder.CASE,
    "heater": heater.CASE,
    **setpoint_plants.CASES,
}
HELD_OUT_CASES = {
    "flexible_drive": flexible_drive.CASE,
    "heat_exchanger": heat_exchanger.CASE,
    "magnetic_levitation": magnetic_levitation.CASE,
    "web_tension": web_tension.CASE,
}
CASES = DEVELOPMENT_CASES | HELD_OUT_CASES


def add_case_arguments(parser: argparse.ArgumentParser, names: Collection[str]) -> None:
    """Add a positional argument `names`. Its default omits the held-out cases."""
    parser.add_argument(
        "names",
        nargs="*",
        choices=list(names),
        default=[name for name in names if name not in HELD_OUT_CASES],
        metavar="NAME",
        help=f"any of {', '.join(names)}. The held-out cases, {', '.join(HELD_OUT_CASES)}, run "
        "only if they are named.",
    )


def create_learning_parser(
    description: str | None, benchmark_name: str, names: Collection[str]
) -> argparse.ArgumentParser:
    """Return the parser of a benchmark that calls `hardwire.learn` and logs its runs."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_case_arguments(parser, names)
    parser.add_argument(
        "--seeds",
        type=harness._parse_positive_integer,
        default=5,
        help="number of seeds (default %(default)s)",
    )
    parser.add_argument(
        "--seconds", type=float, default=20.0, help="budget of each run (default %(default)g)"
    )
    parser.add_argument("--method", choices=get_args(Method), help="by default, that of `learn`")
    harness.add_run_log_options(parser, benchmark_name)
    return parser


def format_task(name: str, args: argparse.Namespace) -> str:
    """Return the key of a case in the run log. Runs with other settings have other keys."""
    return f"{name} ({args.method or 'default'}, {args.seconds:g} s)"
