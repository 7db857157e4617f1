"""Sparse probability and reward tables, in which a later statement overrides an earlier one."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hardwire.pomdp.cassandra.lexer import WILDCARD
from hardwire.pomdp.model import MAX_ENTRIES

_MAX_REWARD_WORK = 200 * MAX_ENTRIES
"""Bound on the array elements that all reward entries visit together."""
_REWARD_ENTRY_OVERHEAD = 2000
"""Fixed cost of applying a reward entry to one action, in array elements."""

type RewardEntry = tuple[int, int, int, int, float]
"""The action, state, next state and observation, each of which may be WILDCARD, and the reward."""


class EntryLimitError(Exception):
    """The file's wildcards expand to more entries than the limit."""


def expand_wildcard(index: int, count: int) -> Iterable[int]:
    return range(count) if index == WILDCARD else (index,)


class ProbabilityTable:
    """A sparse row for each action and state. Any index argument may be WILDCARD.

    `source_positions` has the index of the token that last changed each row, or -1.
    """

    def __init__(self, action_count: int, state_count: int, column_count: int) -> None:
        self._action_count = action_count
        self._state_count = state_count
        self._column_count = column_count
        self._rows: list[dict[int, float]] = [{} for _ in range(action_count * state_count)]
        self._write_count = 0
        self.source_positions = [-1] * len(self._rows)

    def set_entry(
        self, action: int, state: int, column: int, probability: float, position: int
    ) -> None:
        if column == WILDCARD:
            columns = range(self._column_count) if probability else ()
            self.set_row(action, state, dict.fromkeys(columns, probability), position)
            return
        for row in self._select_rows(action, state, 1):
            self._rows[row][column] = probability
            self.source_positions[row] = position

    def set_row(
        self, action: int, state: int, probabilities: dict[int, float], position: int
    ) -> None:
        for row in self._select_rows(action, state, 1 + len(probabilities)):
            self._rows[row] = probabilities.copy()
            self.source_positions[row] = position

    def build_matrix(self) -> Any:
        """Return the table as a CSR array."""
        row_starts = np.cumsum([0, *map(len, self._rows)])
        values = np.fromiter(itertools.chain.from_iterable(map(dict.values, self._rows)), float)
        columns = np.fromiter(itertools.chain.from_iterable(self._rows), np.int64)
        shape = len(self._rows), self._column_count
        matrix = sparse.csr_array((values, columns, row_starts), shape)
        matrix.eliminate_zeros()
        return matrix

    def _select_rows(self, action: int, state: int, writes_per_row: int) -> list[int]:
        """Return the rows that `action` and `state` match, and count their writes in the limit."""
        action_count = self._action_count if action == WILDCARD else 1
        state_count = self._state_count if state == WILDCARD else 1
        self._write_count += writes_per_row * action_count * state_count
        if self._write_count > MAX_ENTRIES:
            raise EntryLimitError
        return [
            i * self._state_count + j
            for i in expand_wildcard(action, self._action_count)
            for j in expand_wildcard(state, self._state_count)
        ]


def compute_expected_rewards(
    entries: list[RewardEntry], transitions: Any, emissions: Any
) -> NDArray[np.float64]:
    """Return the expected reward of each action and state.

    Rewards are stored only for outcomes of nonzero probability. An outcome is a transition, with an
    observation if any of `entries` depends on one.
    """
    state_count = transitions.shape[1]
    action_count = transitions.shape[0] // state_count
    rows = np.repeat(np.arange(action_count * state_count), np.diff(transitions.indptr))
    next_states = transitions.indices
    probabilities = transitions.data
    observations = np.zeros(len(rows), int)
    if any(observation != WILDCARD for _, _, _, observation, _ in entries):
        emission_rows = rows // state_count * state_count + next_states
        if np.diff(emissions.indptr)[emission_rows].sum() > MAX_ENTRIES:
            raise EntryLimitError
        outcomes = emissions[emission_rows].tocoo()
        rows = rows[outcomes.row]
        next_states = next_states[outcomes.row]
        probabilities = probabilities[outcomes.row] * outcomes.data
        observations = outcomes.col

    row_starts = np.searchsorted(rows, np.arange(action_count * state_count + 1))
    rewards = np.zeros(len(rows))
    work = 0
    for action_pattern, state, next_state, observation, reward in entries:
        for action in expand_wildcard(action_pattern, action_count):
            first_row = action * state_count + max(state, 0)
            row_count = state_count if state == WILDCARD else 1
            span = slice(row_starts[first_row], row_starts[first_row + row_count])
            match_mask: Any = True if next_state == WILDCARD else next_states[span] == next_state
            if observation != WILDCARD:
                match_mask &= observations[span] == observation
            np.copyto(rewards[span], reward, where=match_mask)
            work += _REWARD_ENTRY_OVERHEAD + span.stop - span.start
            if work > _MAX_REWARD_WORK:
                raise EntryLimitError
    means = np.bincount(rows, rewards * probabilities) / np.bincount(rows, probabilities)
    return means.reshape(action_count, state_count)
