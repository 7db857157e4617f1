"""Memory features for partially observable tasks: small registers that summarize the history.

Registers are chosen by forward selection on the marginal likelihood of the recorded outcomes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from hardwire._jit import kernel
from hardwire._typing import Floats, Ints

ACTION_COLUMN = -1
_MAX_TABLE_ENTRIES = 2**21
_MAX_FLAG_SYMBOLS = 16
"""A column with at most this many symbols also gets candidate registers for each symbol."""
_WINDOW_LENGTHS = (1, 2, 3, 4)
_MAX_REGISTERS = 6
_MIN_EVIDENCE_GAIN = 12.0
"""The increase in log marginal likelihood that a register must give."""
_EVIDENCE_TIE_MARGIN = 3.0
"""A candidate within this margin of the best log marginal likelihood ties with the best."""
_DIRICHLET_CONCENTRATIONS = (0.1, 3.0, 100.0, 1e5)


@dataclass(frozen=True, eq=False)
class Register:
    """A finite automaton that starts at 0, and moves to `table[value, symbol]` after each step.

    `column` selects the symbol: it is the index of an input, or ACTION_COLUMN.
    """

    column: int
    table: Ints

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Register)
            and self.column == other.column
            and np.array_equal(self.table, other.table)
        )


@dataclass(frozen=True)
class History:
    """The steps of several episodes, concatenated. Each array has one row per step."""

    symbols: Ints
    """One column for each input, then one for the action."""
    observations: Ints
    reward_classes: Ints
    next_observations: Ints
    """The index of the next observation plus 1, or 0 if the episode terminated."""
    episode_start_mask: NDArray[np.bool_]

    def trace_register(self, register: Register) -> Ints:
        """Return the value of `register` at the start of each step."""
        values = np.empty(len(self.episode_start_mask), np.int64)
        symbols = self.symbols[:, register.column].copy()
        _trace_register(register.table, symbols, self.episode_start_mask, values)
        return values


@kernel
def _trace_register(
    table: Ints, symbols: Ints, episode_start_mask: NDArray[np.bool_], values: Ints
) -> None:
    value = 0
    for i in range(len(symbols)):
        if episode_start_mask[i]:
            value = 0
        values[i] = value
        value = table[value, symbols[i]]


def _index_pairs(first: Ints, second: Ints) -> Ints:
    """Return the index of each pair `(first[i], second[i])` among the distinct pairs."""
    keys = first * (int(second.max()) + 1) + second
    return np.asarray(np.unique(keys, return_inverse=True)[1])


def select_registers(history: History, symbol_counts: list[int]) -> list[Register]:
    """Greedily add the register that best predicts `history`, while the gain is large enough.

    `symbol_counts` has the number of symbols in each column of `history.symbols`. The first pass
    predicts only rewards, because the next observations would mask the predictor of a rare reward.
    """
    candidates = list(_generate_candidates(history, symbol_counts))
    memoryless_contexts = _index_pairs(history.observations, history.symbols[:, ACTION_COLUMN])
    contexts = memoryless_contexts
    joint_outcomes = _index_pairs(history.reward_classes, history.next_observations)
    selected: list[Register] = []
    for outcomes in (history.reward_classes, joint_outcomes):
        # The prior mean of an outcome is its frequency given only the observation and the action.
        pairs = _index_pairs(memoryless_contexts, outcomes)
        context_counts = np.bincount(memoryless_contexts)[memoryless_contexts]
        prior_means = (np.bincount(pairs)[pairs] / context_counts).astype(float)
        uncertain_mask = prior_means < 1
        while len(selected) < _MAX_REGISTERS and uncertain_mask.any() and candidates:
            current_partition = contexts[uncertain_mask]
            refined_partitions = [
                _index_pairs(current_partition, history.trace_register(candidate)[uncertain_mask])
                for candidate in candidates
            ]
            current_evidence, *evidences = (
                _compute_log_evidence(
                    partition, outcomes[uncertain_mask], prior_means[uncertain_mask]
                )
                for partition in (current_partition, *refined_partitions)
            )
            # Simpler candidates come first, so a tie selects the simplest.
            tie_threshold = max(evidences) - _EVIDENCE_TIE_MARGIN
            best_index = next(i for i, evidence in enumerate(evidences) if evidence > tie_threshold)
            if evidences[best_index] < current_evidence + _MIN_EVIDENCE_GAIN:
                break
            selected.append(candidates.pop(best_index))
            contexts = _index_pairs(contexts, history.trace_register(selected[-1]))
    return selected


def _compute_log_evidence(contexts: Ints, outcomes: Ints, prior_means: Floats) -> float:
    """Return the Dirichlet-multinomial log marginal likelihood of `outcomes` given `contexts`.

    `prior_means` has the prior probability of each step's outcome. The result is the maximum over
    a few concentration parameters.
    """
    cells = contexts * (int(outcomes.max()) + 1) + outcomes
    _, first_indices, cell_counts = np.unique(cells, return_index=True, return_counts=True)
    context_counts = np.bincount(contexts)
    cell_means = prior_means[first_indices]

    def compute_log_likelihood(concentration: float) -> float:
        pseudocounts = concentration * cell_means
        cell_terms = gammaln(cell_counts + pseudocounts) - gammaln(pseudocounts)
        context_terms = gammaln(context_counts + concentration) - gammaln(concentration)
        return float(cell_terms.sum()) - float(context_terms.sum())

    return max(map(compute_log_likelihood, _DIRICHLET_CONCENTRATIONS))


def _generate_candidates(history: History, symbol_counts: list[int]) -> Iterator[Register]:
    """Yield the candidate registers of each column that varies in `history`, simplest first."""
    for column in [*range(len(symbol_counts) - 1), ACTION_COLUMN]:
        symbol_count = symbol_counts[column]
        # A register stores a symbol as `symbol + 1`, since 0 means that it is empty.
        radix = symbol_count + 1
        frequencies = np.bincount(history.symbols[:, column], minlength=symbol_count)
        if np.count_nonzero(frequencies) < 2 or symbol_count * radix > _MAX_TABLE_ENTRIES:
            continue
        stored, incoming = np.ogrid[:radix, 1:radix]
        # The first symbol of the episode.
        tables = [np.where(stored == 0, incoming, stored)]
        if symbol_count <= _MAX_FLAG_SYMBOLS:
            observed_symbols = np.flatnonzero(frequencies) + 1
            # Whether `symbol` has occurred.
            tables += [(stored[:2] == 1) | (incoming == symbol) for symbol in observed_symbols]
            # The latest symbol other than `symbol`.
            tables += [
                np.where(incoming == symbol, stored, incoming) for symbol in observed_symbols
            ]
        # The last `window_length` symbols.
        for window_length in _WINDOW_LENGTHS:
            value_count = radix**window_length
            if value_count * symbol_count <= _MAX_TABLE_ENTRIES:
                tables.append((np.arange(value_count)[:, None] * radix + incoming) % value_count)
        yield from (Register(column, table.astype(np.int64)) for table in tables)
