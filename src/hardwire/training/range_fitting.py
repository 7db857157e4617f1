"""Widening the valid input ranges of a trained machine, based on its closed-loop episodes."""

import numpy as np

from hardwire._typing import Floats, Ints
from hardwire.errors import InputError
from hardwire.machine import Linear, Machine
from hardwire.machine.passes.simplify import simplify_machine
from hardwire.policies.valid_ranges import propose_inputs, replace_inputs
from hardwire.rollout.runner import BudgetExhausted, RolloutRunner
from hardwire.rollout.simulator import RolloutRequest
from hardwire.training.config import TrainingConfig
from hardwire.training.protocol import MachineBuilder
from hardwire.training.selection import is_significantly_lower

_RELATIVE_TOLERANCE = 0.02
"""The fraction of the median return that a lower input resolution may cost."""


class RangeFitter:
    """Widens the ranges of `machine`. `build_unsimplified` returns it as before simplification."""

    def __init__(
        self, config: TrainingConfig, machine: Machine, build_unsimplified: MachineBuilder | None
    ) -> None:
        self.machine = machine
        self._config = config
        self._should_simplify = build_unsimplified is not None
        self._unsimplified = build_unsimplified() if build_unsimplified else machine

    def widen_ranges(self, runner: RolloutRunner, seeds: Ints) -> bool:
        """Cover the readings of the episodes with `seeds`, and return whether `machine` changed.

        An input becomes wide if covering its readings in int16 would cost too much resolution. If
        that fails too, its range is unchanged.

        `runner` enforces no inferred range, so no fault truncates an excursion.
        """
        original = self._unsimplified
        simulator = runner.simulator
        try:
            reference = runner.run_episodes(
                RolloutRequest.from_machine(original, seeds, tracks_extremes=True)
            )
        except BudgetExhausted:
            return False
        for inputs in propose_inputs(original, simulator.inputs, reference.get_extremes()):
            try:
                requantized = replace_inputs(original, inputs, simulator, self._config.weight_bits)
            except InputError:  # A sum would overflow, or two rules would overlap.
                continue
            machine = simplify_machine(requantized) if self._should_simplify else requantized
            if not self._config.is_within_size_limits(machine):
                continue
            # The larger codes of a wide input can cost its weights some bits.
            has_same_resolution = (
                _list_exponents(machine) == _list_exponents(original)
                and not machine.has_wide_inputs
            )
            if has_same_resolution or _is_noninferior(runner, machine, seeds, reference.returns):
                self.machine = machine
                self._unsimplified = requantized
                return True
        return False


def _is_noninferior(
    runner: RolloutRunner, machine: Machine, seeds: Ints, reference_returns: Floats
) -> bool:
    """Return whether the returns of `machine` on `seeds` are within tolerance of the reference.

    The result is True if the budget does not cover the episodes, because the faults that a narrow
    range is certain to cause are the greater risk.
    """
    try:
        returns = runner.run_episodes(RolloutRequest.from_machine(machine, seeds)).returns
    except BudgetExhausted:
        return True
    tolerance = _RELATIVE_TOLERANCE * abs(float(np.median(reference_returns)))
    # The median is tested too, because one diverging episode would dominate the mean.
    is_median_worse = float(np.median(reference_returns - returns)) > tolerance
    return not (is_median_worse or is_significantly_lower(returns + tolerance, reference_returns))


def _list_exponents(machine: Machine) -> list[int]:
    """Return the binary scaling exponent of each linear input of `machine`."""
    coders = (input_spec.coder for input_spec in machine.inputs)
    return [coder.k for coder in coders if isinstance(coder, Linear)]
