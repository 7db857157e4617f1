"""Parser of Cassandra's `.pomdp` format, following the pomdp-solve specification."""

import itertools
import math
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hardwire._files import read_text
from hardwire.errors import suggest_names
from hardwire.pomdp.cassandra.lexer import MAX_QUOTED_LENGTH, WILDCARD, Lexer, SymbolTable
from hardwire.pomdp.cassandra.sparse_tables import (
    EntryLimitError,
    ProbabilityTable,
    RewardEntry,
    compute_expected_rewards,
    expand_wildcard,
)
from hardwire.pomdp.model import (
    MAX_ENTRIES,
    PROBABILITY_TOLERANCE,
    Pomdp,
    describe_size_violation,
    split_by_action,
)

_SYMBOL_KEYWORDS = ("states", "actions", "observations")
_KEYWORDS = ("discount", "values", *_SYMBOL_KEYWORDS, "start", "T", "O", "R")
_START_MODIFIERS = ("include", "exclude")
_ENTRY_AXES = {
    "T": ("actions", "states", "states"),
    "O": ("actions", "states", "observations"),
    "R": ("actions", "states", "states", "observations"),
}
_MAX_FILE_BYTES = 2**27
_MAX_COUNT_DIGITS = 18


def read_pomdp(path: str | PathLike[str]) -> Pomdp:
    """Parse the file at `path`. An invalid file raises InputError with the line number."""
    lexer = Lexer(str(path), read_text(Path(path), _MAX_FILE_BYTES))
    try:
        return _Parser(lexer).parse_model()
    except EntryLimitError:
        raise lexer.create_error(
            lexer.position - 1, f"the model exceeds the limit of {MAX_ENTRIES:,} entries."
        ) from None


class _Parser:
    """A file is a header of declarations, followed by T, O and R entries.

    A `position` parameter is the token index of the statement's keyword.
    """

    def __init__(self, lexer: Lexer) -> None:
        self._lexer = lexer
        self._symbols: dict[str, SymbolTable] = {}
        self._header: dict[str, Any] = {}
        self._tables: dict[str, ProbabilityTable] = {}
        self._rewards: list[RewardEntry] = []
        self._initial_belief: list[float] = []
        self._reset_row: dict[int, float] = {}  # The nonzero entries of the initial belief.

    def parse_model(self) -> Pomdp:
        lexer = self._lexer
        while lexer.position < lexer.token_count:
            self._parse_statement(lexer.position)
        self._finish_header(lexer.token_count)
        transitions = self._build_stochastic_matrix("T")
        emissions = self._build_stochastic_matrix("O")
        state_count = len(self._symbols["states"])
        return Pomdp(
            split_by_action(transitions, state_count),
            split_by_action(emissions, state_count),
            compute_expected_rewards(self._rewards, transitions, emissions),
            self._header.get("discount", 1.0),
            self._initial_belief,
            actions=self._symbols["actions"].names,
            observations=self._symbols["observations"].names,
            costs=self._header.get("values") == "cost",
            name=lexer.path,
        )

    def _parse_statement(self, position: int) -> None:
        lexer = self._lexer
        token = lexer.tokens[position]
        keyword = token.lower()
        modifier = lexer.tokens[position + 1].lower() if keyword == "start" else ""
        lexer.position += 3 if modifier in _START_MODIFIERS else 2
        if keyword not in (*_KEYWORDS, "t", "o", "r"):
            hint = suggest_names(keyword, _KEYWORDS) or f" Use {', '.join(_KEYWORDS)}."
            raise lexer.create_error(position, f'no keyword "{token[:MAX_QUOTED_LENGTH]}".{hint}')
        if lexer.tokens[lexer.position - 1] != ":":
            raise lexer.create_error(position, f'"{token}" must be followed by a colon.')
        if len(keyword) == 1:
            self._parse_entry(keyword.upper(), position)
        elif keyword in self._header:
            raise lexer.create_error(position, f'"{keyword}" is declared twice.')
        elif self._tables:
            raise lexer.create_error(
                position, f'"{keyword}" must precede the first T, O or R line.'
            )
        else:
            self._header[keyword] = self._parse_declaration(keyword, modifier, position)

    def _parse_declaration(self, keyword: str, modifier: str, position: int) -> Any:
        """Return the value of a header declaration."""
        lexer = self._lexer
        arguments = lexer.read_arguments()
        if keyword == "start":
            # Parsing is deferred to the end of the header, since the states may be declared later.
            return modifier, position, lexer.position, arguments
        if keyword == "discount":
            (discount,) = lexer.parse_numbers(arguments, 1, "the discount", is_probability=False)
            if not 0 <= discount <= 1:
                message = f"the discount must be from 0 to 1, not {arguments[0]}."
                raise lexer.create_error(position, message)
            return discount
        if keyword == "values":
            kind = " ".join(arguments).lower().removesuffix("s")
            if kind not in ("reward", "cost"):
                message = f'values must be "reward" or "cost", not "{kind[:MAX_QUOTED_LENGTH]}".'
                raise lexer.create_error(position, message)
            return kind
        self._symbols[keyword] = self._parse_symbols(keyword, arguments, position)
        return self._symbols[keyword]

    def _parse_symbols(self, keyword: str, arguments: list[str], position: int) -> SymbolTable:
        """Return the states, actions or observations that `arguments` count or name."""
        lexer = self._lexer
        is_count = len(arguments) == 1 and arguments[0].isdecimal()
        count = (
            int(arguments[0].lstrip("0")[:_MAX_COUNT_DIGITS] or 0) if is_count else len(arguments)
        )
        if not count:
            raise lexer.create_error(position, f"the number of {keyword} must be at least 1.")
        sizes = {kind: len(symbols) for kind, symbols in self._symbols.items()} | {keyword: count}
        violation = describe_size_violation(*(sizes.get(kind, 1) for kind in _SYMBOL_KEYWORDS))
        if violation:
            raise lexer.create_error(position, f"{violation}.")
        names = [*map(str, range(count))] if is_count else [name.rstrip(",") for name in arguments]
        if len({*names} - {"*"}) < count:
            message = f"the names of the {keyword} must be unique, and must not be *."
            raise lexer.create_error(position, message)
        return SymbolTable(keyword.removesuffix("s"), names)

    def _finish_header(self, position: int) -> None:
        """Validate the header and create the tables, unless that has been done."""
        if self._tables:
            return
        lexer = self._lexer
        for kind in _SYMBOL_KEYWORDS:
            if kind not in self._symbols:
                raise lexer.create_error(position, f'the header above has no "{kind}:" line.')
        state_count, action_count, observation_count = (
            len(self._symbols[kind]) for kind in _SYMBOL_KEYWORDS
        )
        self._tables = {
            "T": ProbabilityTable(action_count, state_count, state_count),
            "O": ProbabilityTable(action_count, state_count, observation_count),
        }
        saved_position = lexer.position
        declaration = self._header.get("start", ("", position, position, ["uniform"]))
        self._initial_belief = self._parse_initial_belief(*declaration)
        self._reset_row = _select_nonzero(self._initial_belief)
        lexer.position = saved_position

    def _parse_initial_belief(
        self, modifier: str, position: int, end_position: int, arguments: list[str]
    ) -> list[float]:
        """Return the distribution of a `start` declaration that ends at `end_position`."""
        lexer = self._lexer
        states = self._symbols["states"]
        lexer.position = end_position
        if [token.lower() for token in arguments] == ["uniform"]:
            return [1 / len(states)] * len(states)
        # Without a modifier, integers are probabilities if there is one for each state.
        is_state_list = (
            modifier in _START_MODIFIERS
            or (len(arguments) != len(states) and all(name in states.indices for name in arguments))
            or any(token[0].isalpha() for token in arguments[:1])
        )
        if is_state_list:
            state_mask = np.zeros(len(states), bool)
            for token_position in range(end_position - len(arguments), end_position):
                state = lexer.resolve_symbol(token_position, states)
                state_mask[slice(None) if state == WILDCARD else state] = True
            if modifier == "exclude":
                state_mask = ~state_mask
            if not state_mask.any():
                raise lexer.create_error(position, "start must include at least one state.")
            return list(state_mask / state_mask.sum())
        probabilities = lexer.parse_numbers(arguments, len(states), "start", is_probability=True)
        if abs(sum(probabilities) - 1) > PROBABILITY_TOLERANCE:
            message = f"the probabilities of start sum to {sum(probabilities):g}, not 1."
            raise lexer.create_error(position, message)
        return probabilities

    def _parse_entry(self, keyword: str, position: int) -> None:
        """Parse a T, O or R statement: leading indices, then values for the remaining axes."""
        self._finish_header(position)
        lexer = self._lexer
        axes = [self._symbols[kind] for kind in _ENTRY_AXES[keyword]]
        indices = self._parse_indices(keyword, axes)
        statement = " ".join(lexer.tokens[position : lexer.position])
        arguments = lexer.read_arguments()
        shape = [len(axis) for axis in axes[len(indices) :]]
        if len(shape) > 2:
            raise lexer.create_error(position, f"{statement} needs a state after the action.")
        if keyword != "R" and shape and len(arguments) == 1 and arguments[0].isalpha():
            self._apply_shorthand(keyword, arguments[0].lower(), indices, shape[-1])
            return
        values = lexer.parse_numbers(
            arguments, math.prod(shape), statement, is_probability=keyword != "R"
        )
        if keyword == "R":
            cells = itertools.product(*map(range, shape))
            for cell, value in zip(cells, values, strict=True):
                action, state, next_state, observation = (*indices, *cell)
                self._rewards.append((action, state, next_state, observation, value))
        elif not shape:
            action, state, column = indices
            self._tables[keyword].set_entry(action, state, column, values[0], position)
        else:
            column_count = shape[-1]
            for i, row in enumerate(itertools.batched(values, column_count, strict=True)):
                state = i if len(shape) == 2 else indices[1]
                row_position = lexer.position - len(values) + i * column_count
                self._tables[keyword].set_row(indices[0], state, _select_nonzero(row), row_position)

    def _parse_indices(self, keyword: str, axes: list[SymbolTable]) -> list[int]:
        """Consume the colon-separated symbols of an entry, and return their indices in `axes`."""
        lexer = self._lexer
        indices = [lexer.resolve_symbol(lexer.position, axes[0])]
        while lexer.position + 1 < lexer.token_count and lexer.tokens[lexer.position + 1] == ":":
            lexer.position += 2
            if len(indices) == len(axes):
                message = f"{keyword} takes at most {len(axes)} names."
                raise lexer.create_error(lexer.position, message)
            indices.append(lexer.resolve_symbol(lexer.position, axes[len(indices)]))
        lexer.position += 1
        return indices

    def _apply_shorthand(
        self, keyword: str, shorthand: str, indices: list[int], column_count: int
    ) -> None:
        """Fill the rows at `indices` of a table with "uniform", "identity" or "reset"."""
        table = self._tables[keyword]
        position = self._lexer.position - 1
        state_count = len(self._symbols["states"])
        action = indices[0]
        state = indices[1] if len(indices) > 1 else WILDCARD
        allowed = ["uniform"]
        if column_count == state_count:
            allowed.append("identity")
        if keyword == "T":
            allowed.append("reset")
        if shorthand not in allowed:
            expected = " or ".join(["numbers", *allowed])
            message = f'expected {expected}, not "{shorthand[:MAX_QUOTED_LENGTH]}".'
            raise self._lexer.create_error(position, message)
        if shorthand == "uniform":
            table.set_entry(action, state, WILDCARD, 1 / column_count, position)
        elif shorthand == "reset":
            table.set_row(action, state, self._reset_row, position)
        else:
            for i in expand_wildcard(state, state_count):
                table.set_row(action, i, {i: 1.0}, position)

    def _build_stochastic_matrix(self, keyword: str) -> Any:
        """Return the sparse matrix of the table `keyword`, whose rows must each sum to 1."""
        table = self._tables[keyword]
        matrix = table.build_matrix()
        row_sums = matrix.sum(axis=1)
        invalid_rows = np.flatnonzero(np.abs(row_sums - 1) > PROBABILITY_TOLERANCE)
        if not len(invalid_rows):
            return matrix
        row = int(invalid_rows[0])
        state_names = self._symbols["states"].names
        action, state = divmod(row, len(state_names))
        row_name = f"{keyword} : {self._symbols['actions'].names[action]} : {state_names[state]}"
        position = table.source_positions[row]
        if position < 0:
            message = f"the file ends with no probabilities for {row_name}."
            raise self._lexer.create_error(self._lexer.token_count, message)
        message = f"the row {row_name} sums to {row_sums[row]:g}, not 1."
        raise self._lexer.create_error(position, message)


def _select_nonzero(probabilities: Iterable[float]) -> dict[int, float]:
    return {i: probability for i, probability in enumerate(probabilities) if probability}
