"""The configuration that a learner receives."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from hardwire.config.options import Code, Method, Options, Shape
from hardwire.errors import InputError
from hardwire.machine import Machine
from hardwire.machine.size import code_bytes

DEFAULT_WEIGHT_BITS = 8


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The options that concern a learner, with defaults applied and files loaded.

    `hardwire.learn` documents the fields that share a name with one of its keywords.
    """

    method: Method = "population"
    is_staged: bool = False
    """Whether identification runs before the population search, as it does by default."""
    seed: int = 0
    target: float | None = None
    has_budget: bool = False
    """Whether the user has set `steps` or `seconds`, and so expects them to be used."""
    risk: bool = False

    # Size limits
    states: int | None = None
    weight_bits: int = DEFAULT_WEIGHT_BITS
    has_weight_limit: bool = False
    """Whether the user has set `weight_bits`."""
    max_bytes: int | None = None

    # Initialization
    teacher: Any = None
    shape: Shape | None = None
    start: Machine | None = None

    # Curriculum
    tolerance: float | None = None
    error: Callable[[Any], float] | None = None

    # Input encoding
    code: Code | None = None
    levels: int | Mapping[str, int] | None = None

    # Adaptive threshold elements
    bound: int | None = None
    probability: float | None = None
    interval: int | None = None
    lyapunov: Callable[[Any], float] | None = None

    # Nearest sequence memory
    discount: float | None = None
    voters: int | None = None

    @classmethod
    def from_options(cls, options: Options) -> Self:
        """Copy the options that need no simulator and no file to be resolved."""
        return cls(
            seed=options.seed,
            target=options.target,
            has_budget=options.seconds is not None or options.steps is not None,
            risk=options.risk,
            states=options.states,
            weight_bits=options.weight_bits or DEFAULT_WEIGHT_BITS,
            has_weight_limit=options.weight_bits is not None,
            max_bytes=options.max_bytes,
            teacher=options.teacher,
            shape=options.shape,
            tolerance=options.tolerance,
            code=options.code,
            levels=options.levels,
            bound=options.bound,
            probability=options.probability,
            interval=options.interval,
            discount=options.discount,
            voters=options.voters,
        )

    def is_within_size_limits(self, machine: Machine) -> bool:
        if len(machine.states) > (self.states or math.inf):
            return False
        return not self.max_bytes or code_bytes(machine) <= self.max_bytes

    def require_minimum_size(self, constant_machine: Machine) -> None:
        """Raise InputError if even `constant_machine`, which has no weights, is too large."""
        if self.max_bytes and (min_bytes := code_bytes(constant_machine)) > self.max_bytes:
            raise InputError(
                f"`max_bytes={self.max_bytes}` is too small: reading the inputs alone takes "
                f"{min_bytes} bytes."
            )
