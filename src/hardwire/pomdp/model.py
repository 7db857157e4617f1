"""The definition of a POMDP from arrays, and its validation."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from hardwire.errors import InputError

PROBABILITY_TOLERANCE = 2e-3
"""A distribution's sum may differ from 1 by this much, as 3 × 0.333 does. It is then normalized."""
MAX_ROWS = 500_000
"""Limit on actions × states."""
MAX_SYMBOLS = 10_000
"""Limit on the number of actions, and on the number of observations."""
MAX_ENTRIES = 20_000_000
"""Limit on the number of nonzero probabilities."""


class Pomdp:
    """A partially observable Markov decision process with finite states, actions and observations.

    `transitions[a][s, t]` is the probability that action a leads from state s to state t, and
    `emissions[a][t, o]` is the probability of then observing o. Each action's matrix may be a SciPy
    sparse array. `rewards[a, s]` is the reward of action a in state s, or its cost if `costs` is
    true. `start` is the initial state distribution, and is uniform by default.
    """

    def __init__(
        self,
        transitions: Sequence[Any] | NDArray[Any],
        emissions: Sequence[Any] | NDArray[Any],
        rewards: ArrayLike,
        discount: float = 1.0,
        start: ArrayLike | None = None,
        *,
        actions: Sequence[str] | None = None,
        observations: Sequence[str] | None = None,
        costs: bool = False,
        name: str = "pomdp",
    ) -> None:
        self.name = name
        self.sign = -1.0 if costs else 1.0
        try:
            self.rewards: NDArray[np.float64] = self.sign * np.array(rewards, float, order="C")
            if (
                self.rewards.ndim != 2
                or not self.rewards.size
                or not np.isfinite(self.rewards).all()
            ):
                raise ValueError("rewards needs a finite number for each action and state")
            action_count, state_count = self.rewards.shape
            self.transitions = _stack_matrices(
                "transitions", transitions, action_count, state_count, state_count
            )
            self.emissions = _stack_matrices(
                "emissions", emissions, action_count, state_count, None
            )
            if start is None:
                start = np.full(state_count, 1 / state_count)
            start_row = np.asarray(start, float).reshape(1, -1)
            self.start = _stack_matrices("start", [start_row], 1, 1, state_count).toarray()[0]
            self.actions = _resolve_names("actions", actions, action_count)
            self.observations = _resolve_names(
                "observations", observations, self.emissions.shape[1]
            )
        except (ValueError, TypeError) as error:
            raise InputError(f"{name}: {error}.") from None
        if not (isinstance(discount, numbers.Real) and 0 <= float(discount) <= 1):
            raise InputError(f"{name}: the discount must be from 0 to 1, not {discount!r}.")
        if violation := describe_size_violation(state_count, action_count, len(self.observations)):
            raise InputError(f"{name}: {violation}.")
        self.discount: float = float(discount)


def describe_size_violation(
    state_count: int, action_count: int, observation_count: int
) -> str | None:
    """Return a message if a model of this size exceeds a limit, and otherwise None."""
    if max(action_count, observation_count) > MAX_SYMBOLS:
        return f"the number of actions or observations exceeds the limit of {MAX_SYMBOLS:,}"
    if state_count * action_count > MAX_ROWS:
        return f"the number of states times actions exceeds the limit of {MAX_ROWS:,}"
    return None


def split_by_action(matrix: Any, state_count: int) -> list[Any]:
    """Return each action's block of `matrix`, which has a row for each action and state."""
    return [matrix[i : i + state_count] for i in range(0, matrix.shape[0], state_count)]


def compute_effective_horizon(discount: float, tail_fraction: float) -> int:
    """Return the step count after which `tail_fraction` of the total discount weight remains."""
    return max(1, math.ceil(math.log(tail_fraction) / math.log(max(discount, 1e-9))))


def _stack_matrices(
    argument: str, matrices: Any, matrix_count: int, row_count: int, column_count: int | None
) -> Any:
    """Validate the stochastic `matrices`, and stack them into one CSR array with normalized rows.

    `argument` is their name in error messages. A `column_count` of None accepts any common width.
    """
    blocks = [
        sparse.csr_array(matrix if sparse.issparse(matrix) else np.asarray(matrix, float))
        for matrix in matrices
    ]
    shape = row_count, column_count or (blocks[0].shape[-1] if blocks else 0)
    if len(blocks) != matrix_count or any(block.shape != shape for block in blocks):
        raise ValueError(
            f"{argument} needs {matrix_count} matrices of shape {shape}, since rewards has a row "
            "for each action and a column for each state"
        )
    stacked = sparse.vstack(blocks, "csr", float)
    stacked.sum_duplicates()
    stacked.eliminate_zeros()
    if (stacked.data < 0).any():
        raise ValueError(f"{argument} has a negative probability")
    row_sums = stacked.sum(axis=1)
    valid_mask = np.abs(row_sums - 1) <= PROBABILITY_TOLERANCE
    if not valid_mask.all():
        row = int(valid_mask.argmin())
        location = (
            f"{argument}[{row // row_count}][{row % row_count}]" if row_count > 1 else argument
        )
        raise ValueError(f"{location} sums to {row_sums[row]:g}, not 1")
    stacked.data /= np.repeat(row_sums, np.diff(stacked.indptr))
    return stacked


def _resolve_names(argument: str, names: Sequence[str] | None, count: int) -> tuple[str, ...]:
    """Return `count` unique `names` as strings. The default names are the indices."""
    resolved_names = tuple(map(str, range(count) if names is None else names))
    if len(set(resolved_names)) != count or len(resolved_names) != count:
        raise ValueError(f"{argument} needs {count} unique names")
    return resolved_names
