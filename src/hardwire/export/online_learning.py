"""Configuration of online learning in generated code."""

from typing import NamedTuple

from hardwire.machine.base import seed_shift_register


class OnlineLearningConfig(NamedTuple):
    """The arguments of `Machine.adapt`, which the generated code reproduces."""

    seed: int = 0
    triplicate: bool = False

    @property
    def initial_random_state(self) -> int:
        """The state of the xorshift generator after a reset."""
        return seed_shift_register(self.seed)
