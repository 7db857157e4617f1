"""Tokenization of a Cassandra file, with line numbers for error messages."""

import array
import bisect
import functools
import math
from collections.abc import Sequence

from hardwire.errors import InputError, suggest_names

WILDCARD = -1
"""The index that `*` denotes."""
MAX_QUOTED_LENGTH = 40
"""Number of characters of a token that an error message quotes."""
_MAX_SUGGESTION_CANDIDATES = 2000
_MAX_PROBABILITY = 1.001


class SymbolTable:
    """The states, actions or observations, which a file references by name or by index."""

    def __init__(self, kind: str, names: Sequence[str]) -> None:
        self.kind = kind
        self.names = names
        self.indices = {str(i): i for i in range(len(names))} | {"*": WILDCARD}
        self.indices |= {name: i for i, name in enumerate(names)}

    def __len__(self) -> int:
        return len(self.names)

    @functools.cached_property
    def indices_by_lowercase_name(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for name, index in self.indices.items():
            indices.setdefault(name.lower(), []).append(index)
        return indices


class Lexer:
    """The `tokens` of a file. `position` is the index of the next unread token."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.position = 0
        self.tokens: list[str] = []
        self._line_ends = array.array("i")
        for line in text.replace(":", " : ").replace("*", " * ").split("\n"):
            self.tokens += line.partition("#")[0].split()
            self._line_ends.append(len(self.tokens))
        self.token_count = len(self.tokens)
        # A sentinel statement lets the parser look ahead without bounds checks.
        self.tokens += "", ":", ""

    def create_error(self, position: int, message: str) -> InputError:
        """Return an error that prefixes `message` with the line of the token at `position`."""
        line_number = bisect.bisect_right(self._line_ends, min(position, self.token_count - 1)) + 1
        return InputError(f"{self.path}, line {line_number}: {message}")

    def resolve_symbol(self, position: int, symbols: SymbolTable) -> int:
        """Return the index in `symbols` of the token at `position`, or WILDCARD."""
        token = self.tokens[position]
        if (index := symbols.indices.get(token)) is not None:
            return index
        # A name may differ in letter case, and an index may have leading zeros.
        normalized_token = (token.lstrip("0") or token[:1]).lower()
        matches = symbols.indices_by_lowercase_name.get(normalized_token, [])
        if len(matches) == 1:
            return matches[0]
        if token.isdecimal():
            hint = f" The {symbols.kind}s are numbered 0 to {len(symbols) - 1}."
        else:
            hint = suggest_names(token, symbols.names[:_MAX_SUGGESTION_CANDIDATES])
        message = f'no {symbols.kind} "{token[:MAX_QUOTED_LENGTH]}".{hint}'
        raise self.create_error(position, message)

    def read_arguments(self) -> list[str]:
        """Consume and return the tokens up to the next statement."""
        tokens = self.tokens
        start = self.position
        stop = max(tokens.index(":", start) - 1, start)
        # "start include" and "start exclude" are keywords of two tokens.
        if (
            stop > start
            and tokens[stop - 1].lower() == "start"
            and tokens[stop].lower().endswith("clude")
        ):
            stop -= 1
        self.position = stop
        return tokens[start:stop]

    def parse_numbers(
        self, arguments: list[str], expected_count: int, statement: str, is_probability: bool
    ) -> list[float]:
        """Return `arguments`, which must end at `position`, as `expected_count` numbers.

        `statement` names their statement in error messages.
        """
        start = self.position - len(arguments)
        values = []
        for position, token in enumerate(arguments, start):
            try:
                value = float(token.replace("−", "-"))
            except ValueError:
                value = math.nan
            if not math.isfinite(value):
                raise self.create_error(
                    position,
                    f'"{token[:MAX_QUOTED_LENGTH]}" is not a number such as 0.5, in {statement}.',
                )
            if is_probability and not 0 <= value <= _MAX_PROBABILITY:
                raise self.create_error(
                    position, f"{token} is not a probability from 0 to 1, in {statement}."
                )
            values.append(value)
        if len(values) != expected_count:
            has_extra_values = len(values) > expected_count
            raise self.create_error(
                start + expected_count if has_extra_values else self.position - 1,
                f"{statement} needs {expected_count:,} number(s), and has {len(values):,}.",
            )
        return values
