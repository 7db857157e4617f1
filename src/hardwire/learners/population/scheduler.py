"""Stride scheduling of the entries of a portfolio."""

from collections.abc import Iterable
from dataclasses import dataclass

from hardwire.identification.task_statistics import TaskStatistics
from hardwire.learners.population.cma_run import CmaRun
from hardwire.learners.population.config import SchedulerConfig
from hardwire.machine.size import code_bytes
from hardwire.policies.architectures import ArchitectureSpec, build_architecture
from hardwire.policies.builder import Architecture
from hardwire.training.curriculum import Curriculum
from hardwire.training.selection import Candidate


@dataclass(eq=False)
class RestartState:
    """The current CMA-ES run of a portfolio entry, and its progress."""

    cma_run: CmaRun
    curriculum: Curriculum
    record_difficulty: float = 0.0
    """The curriculum difficulty at its last significant increase."""
    best_candidate: Candidate | None = None
    last_improved_candidate: Candidate | None = None
    """The value of `best_candidate` at the last significant improvement."""
    stalled_generations: int = 0
    """Generations since the last significant improvement."""
    steps_since_evaluation: int = 0
    """Steps since candidates of this run were last evaluated on the comparison seeds."""


@dataclass(eq=False)
class PortfolioEntry:
    """One architecture of the portfolio, with its scheduling and search state."""

    spec: ArchitectureSpec
    virtual_time: float = 0.0
    """The entry with the lowest virtual time runs next, so the initial value delays its start."""
    weight: float = 1.0
    """Generations per unit of virtual time."""
    architecture: Architecture | None = None
    restart_state: RestartState | None = None
    """None before the first run and between runs."""
    restart_count: int = 0
    bonus_generations: int = 0
    """Generations that the entry may run first, without advancing its virtual time."""
    best_candidate: Candidate | None = None
    """The best candidate of all restarts."""

    def get_architecture(self, statistics: TaskStatistics, weight_bits: int) -> Architecture:
        """Return the architecture of `spec`, which is built on first use."""
        if self.architecture is None:
            self.architecture = build_architecture(self.spec, statistics, weight_bits)
        return self.architecture


class StrideScheduler:
    """Selects the entry that runs the next generation. It runs no episodes itself.

    Each generation advances an entry's virtual time by its stride, `1 / weight`, and the entry with
    the lowest virtual time runs next. Generations are thus allocated in proportion to the weights.
    Bonus generations run before all others and take no virtual time.
    """

    def __init__(self, entries: Iterable[PortfolioEntry], hyperparameters: SchedulerConfig) -> None:
        self.entries = list(entries)
        self._hyperparameters = hyperparameters

    def select_entry(self) -> PortfolioEntry:
        """Return the entry that runs next. A tie goes to the one that is first in `entries`."""
        return min(
            self.entries, key=lambda entry: (entry.bonus_generations == 0, entry.virtual_time)
        )

    def remove_entry(self, entry: PortfolioEntry) -> None:
        self.entries.remove(entry)

    def consume_bonus(self, entry: PortfolioEntry) -> bool:
        """Use one bonus generation of `entry`, and return whether it had one."""
        if entry.bonus_generations == 0:
            return False
        entry.bonus_generations -= 1
        return True

    def advance_virtual_time(self, entry: PortfolioEntry, is_trailing: bool = False) -> None:
        """Charge `entry` for one generation, at a longer stride if `is_trailing` is true."""
        factor = self._hyperparameters.trailing_stride_factor if is_trailing else 1
        entry.virtual_time += factor / entry.weight

    def grant_bonus(self, entry: PortfolioEntry) -> None:
        """Refill the bonus generations of `entry`. They do not accumulate."""
        entry.bonus_generations = self._hyperparameters.bonus_generations

    def cancel_bonus(self, entry: PortfolioEntry) -> None:
        entry.bonus_generations = 0

    def prioritize_entry(self, entry: PortfolioEntry) -> None:
        """Give `entry` the priority weight and the lowest virtual time of any entry."""
        entry.weight = self._hyperparameters.priority_weight
        entry.virtual_time = min(other.virtual_time for other in self.entries)

    def restart_entry(self, entry: PortfolioEntry, is_unpromising: bool = False) -> None:
        """Discard the run of `entry`. Lower its weight if it is unpromising or restarts often."""
        if is_unpromising:
            entry.weight *= self._hyperparameters.unpromising_weight_factor
        elif entry.restart_count >= self._hyperparameters.free_restart_count:
            entry.weight *= self._hyperparameters.restart_weight_factor
        entry.restart_state = None
        entry.restart_count += 1

    def reset_runs(self) -> None:
        """Discard the run and the restart count of every entry. The schedule is unchanged."""
        for entry in self.entries:
            entry.restart_state = None
            entry.restart_count = 0


def estimate_unpruned_bytes(architecture: Architecture) -> int:
    """Return the code size of `architecture` at a point where no weight is zero."""
    point = architecture.means + architecture.stds
    return code_bytes(Candidate(architecture.template, point).machine)
