"""Simulation of a POMDP as a Plant, for learners that use only rollouts.

An episode terminates at each step with probability 1 - discount, so its expected undiscounted
return equals the discounted return. A plant must return an observation before the first action,
so its input has one additional symbol, the initial symbol.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import replace

from hardwire.machine import MISSING, Among, Input, Machine, Missing, Symbols
from hardwire.names import make_unique_name
from hardwire.pomdp.conversion import INPUT_NAME, OUTPUT_NAME
from hardwire.pomdp.model import compute_effective_horizon
from hardwire.pomdp.problem import DiscountedPomdp
from hardwire.sources.plant.definition import Plant

_TRUNCATION_TOLERANCE = 1e-9
"""If the problem has no horizon, episodes are truncated when discount**steps falls to this."""


def create_pomdp_plant(problem: DiscountedPomdp) -> Plant:
    """Return a plant whose state is the pair of the hidden state and the last observation."""
    model = problem.model
    discount = problem.discount
    rewards = model.rewards
    transitions = model.transitions
    emissions = model.emissions
    state_count = len(model.start)
    initial_code = len(model.observations)
    sample_start = _make_row_sampler(
        np.array([0, state_count]), np.arange(state_count), model.start
    )
    sample_transition = _make_row_sampler(transitions.indptr, transitions.indices, transitions.data)
    sample_emission = _make_row_sampler(emissions.indptr, emissions.indices, emissions.data)

    def step(state: Any, action: Any) -> Any:
        next_state = sample_transition(action[0] * state_count + state[0])
        observation = sample_emission(action[0] * state_count + next_state)
        terminated = np.random.random() >= discount
        return (next_state, observation), rewards[action[0], state[0]], terminated

    return Plant(
        lambda: (sample_start(0), initial_code),
        lambda state: state[1],
        step,
        inputs={INPUT_NAME: _append_initial_symbol(model.observations)},
        outputs={OUTPUT_NAME: model.actions},
        safe={
            OUTPUT_NAME: model.actions[0]
        },  # Unused, since a missing observation is not a fault here.
        horizon=problem.horizon or compute_effective_horizon(discount, _TRUNCATION_TOLERANCE),
    )


def _make_row_sampler(row_starts: Any, columns: Any, probabilities: Any) -> Callable[[int], int]:
    """Return a function that samples a column from one row of a stochastic matrix in CSR form."""

    def sample_column(row: int) -> int:
        remainder = np.random.random()
        index = row_starts[row]
        while index + 1 < row_starts[row + 1] and remainder >= probabilities[index]:
            remainder = remainder - probabilities[index]
            index = index + 1
        return np.int64(columns[index])  # type: ignore[return-value]

    return sample_column


def _append_initial_symbol(symbols: tuple[str, ...]) -> tuple[str, ...]:
    return *symbols, make_unique_name("nothing yet", set(symbols))


def adapt_to_pomdp(problem: DiscountedPomdp, machine: Machine) -> Machine:
    """Convert a `machine` for the plant to one whose first observation is missing."""
    symbols = problem.model.observations
    return _replace_input_code(machine, symbols, len(symbols), MISSING)


def adapt_to_plant(problem: DiscountedPomdp, machine: Machine) -> Machine:
    """Convert a `machine` whose first observation is missing to one that reads the plant."""
    symbols = problem.model.observations
    return _replace_input_code(machine, _append_initial_symbol(symbols), MISSING, len(symbols))


def _replace_input_code(
    machine: Machine, symbols: tuple[str, ...], old_code: int, new_code: int
) -> Machine:
    """Return `machine` with `symbols` as its input's values, and `new_code` for `old_code`."""
    input_name = machine.inputs[0].name

    def replace_codes(codes: tuple[int, ...]) -> tuple[int, ...]:
        # `new_code` could not occur before, so existing tests for it are dropped.
        replaced = (new_code if code == old_code else code for code in codes if code != new_code)
        return tuple(replaced) or codes

    def rewrite_node(node: Any) -> Any:
        if isinstance(node, tuple):
            return tuple(map(rewrite_node, node))
        if isinstance(node, Among | Missing):
            return Among(input_name, replace_codes(getattr(node, "codes", (MISSING,))))
        if getattr(node, "among", None) and node.of == input_name:
            return replace(node, among=replace_codes(node.among))
        fields = getattr(node, "__struct_fields__", ())
        if not fields:
            return node
        return replace(node, **{field: rewrite_node(getattr(node, field)) for field in fields})

    changes = {key: rewrite_node(getattr(machine, key)) for key in ("signals", "states", "guards")}
    return machine.replace(
        inputs=(Input(input_name, Symbols(symbols), on_fault="unobserved"),),
        observation=None,
        action=None,
        **changes,
    )
