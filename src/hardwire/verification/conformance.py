"""The registry of conformance targets, and the runner that tests exports on them."""

import concurrent.futures
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hardwire.export import ADAPTIVE_LANGUAGES
from hardwire.verification import c_targets, hdl_targets, python_targets
from hardwire.verification.conformance_case import ConformanceCase, Metrics
from hardwire.verification.toolchain import ConformanceError, ToolNotFoundError


class Target(NamedTuple):
    language: str
    check_export: Callable[[ConformanceCase], Metrics]


TARGETS = {
    "host": Target("c", c_targets.check_host),
    "avr": Target("c", c_targets.check_avr),
    "cortex-m0": Target("c", c_targets.check_cortex_m0),
    "arduino": Target("arduino", c_targets.check_arduino),
    "icarus": Target("verilog", hdl_targets.check_icarus),
    "verilator": Target("verilog", hdl_targets.check_verilator),
    "ice40": Target("verilog", hdl_targets.check_ice40),
    "cpython": Target("python", python_targets.check_cpython),
    "micropython": Target("python", python_targets.check_micropython),
}


@dataclass(frozen=True)
class Outcome:
    """The result of one target.

    `note` gives the reason for "failed" or "not run". For "passed", it lists any edited files.
    """

    target: str
    status: Literal["passed", "failed", "not run"]
    figures: Metrics = field(default_factory=dict)
    note: str = ""


def run_targets(case: ConformanceCase, target_names: Collection[str]) -> list[Outcome]:
    """Test `case` on the named targets in parallel.

    If `case` uses online learning, targets whose language does not support it are omitted.
    """
    applicable_names = [
        name
        for name, target in TARGETS.items()
        if name in target_names
        and (not case.online_learning or target.language in ADAPTIVE_LANGUAGES)
    ]
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(lambda name: _run_target(name, case), applicable_names))


def _run_target(name: str, case: ConformanceCase) -> Outcome:
    target = TARGETS[name]
    try:
        metrics = target.check_export(case)
    except ToolNotFoundError as error:
        return Outcome(name, "not run", note=str(error))
    except ConformanceError as error:
        return Outcome(name, "failed", note=str(error))
    edited_files = case.list_edited_files(target.language)
    note = f"differs from a new export: {', '.join(edited_files)}" if edited_files else ""
    return Outcome(name, "passed", metrics, note)
