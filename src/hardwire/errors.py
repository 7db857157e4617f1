"""The exceptions for invalid input, and helpers that build their messages.

A message names an option as Python callers write it, between backticks: `overwrite`, or
`time_unit="us"`. The command rewrites these as flags.
"""

import contextlib
from collections.abc import Iterable, Iterator
lazy import difflib


class InputError(ValueError):
    """Invalid input. The message names the location, the cause and, if there is one, the remedy."""


class OptionError(InputError):
    """An invalid or inapplicable option. `option` is its keyword."""

    def __init__(self, option: str, reason: str) -> None:
        super().__init__(option, reason)
        self.option = option
        self.reason = reason

    def __str__(self) -> str:
        return f"`{self.option}` {self.reason}"


def suggest_names(name: str, candidates: Iterable[str], cutoff: float = 0.6) -> str:
    """Return a sentence, with a leading space, that lists the candidates closest to `name`.

    The result is empty if no candidate has a similarity of at least `cutoff`.
    """
    by_casefold = {candidate.casefold(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.casefold(), by_casefold, cutoff=cutoff)
    suggestions = " or ".join(f'"{by_casefold[match]}"' for match in matches)
    return f" Did you mean {suggestions}?" if matches else ""


@contextlib.contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import in the block to an InputError that names the `extra` to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}. In a clone of hardwire, run: pip install '.[{extra}]'"
        ) from None
