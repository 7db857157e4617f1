"""The properties that a simulator declares, which decide how its episodes are run and sampled."""

import enum
from dataclasses import dataclass


class Determinism(enum.Enum):
    """Whether the policy and the seed determine an episode."""

    GUARANTEED = enum.auto()
    """They do by construction."""
    EXPECTED = enum.auto()
    """They do unless the user's code has hidden state, which the determinism probes look for."""
    NONE = enum.auto()
    """They do not, so no result is compared with a repetition and no checkpoint is replayed."""


class StepCost(enum.Enum):
    """The order of magnitude of the time that one step takes."""

    LOW = enum.auto()
    """A step in compiled code."""
    HIGH = enum.auto()
    """A step that takes a Python call, or longer."""


@dataclass(frozen=True, kw_only=True)
class SimulatorCapabilities:
    determinism: Determinism
    is_replicable: bool
    """Whether pickled copies may run episodes in other processes."""
    is_thread_parallel: bool
    """Whether `run_episodes` is thread-safe and releases the GIL."""
    is_real_time: bool
    """Whether steps follow the wall clock. Episodes then run one at a time in the calling thread,
    because contention for a core would change their timing."""
    step_cost: StepCost
    """Sets sample sizes. It is declared and not measured, so that a seed repeats a search."""

    @property
    def is_deterministic(self) -> bool:
        return self.determinism is not Determinism.NONE

    @property
    def needs_determinism_probe(self) -> bool:
        return self.determinism is Determinism.EXPECTED

    @property
    def allows_threads(self) -> bool:
        return self.is_thread_parallel and not self.is_real_time

    @property
    def allows_processes(self) -> bool:
        return self.is_replicable and not self.is_real_time

    @property
    def has_low_step_cost(self) -> bool:
        return self.step_cost is StepCost.LOW
