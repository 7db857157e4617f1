"""Normalization and lookup of names and symbols, and recognition of missing-value markers."""

import re
import unicodedata
from collections.abc import Sequence

MISSING_MARKERS = (
    "", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "\\n", "none", "nil", "missing",
    "?", ".", "-", "--", "–", "—",
)  # fmt: skip
"""Cell contents that denote a missing value, in lowercase."""

UNAVAILABLE_MARKERS = ("unavailable", "unknown")
"""These also denote a missing value, except in a categorical column, where they can be symbols."""


def normalize_name(name: str) -> str:
    """Return the canonical form of `name` for inexact matching.

    For example, these pairs have the same canonical form: "Set_Point " and "set point", "1.0" and
    "1", "open." and "open".
    """
    folded_name = unicodedata.normalize("NFKC", name).casefold()
    words = folded_name.replace("_", " ").split()
    return re.sub(r"^(-?\d+)[.,]0$|(?<=[^\W\d])\.$", r"\1", " ".join(words))


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in (*MISSING_MARKERS, *UNAVAILABLE_MARKERS)


class NameIndex:
    """A lookup table from a name to its indices in a sequence of names."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact_indices: dict[str, list[int]] = {}
        self._normalized_indices: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self._exact_indices.setdefault(name, []).append(index)
            self._normalized_indices.setdefault(normalize_name(name), []).append(index)

    def find_indices(self, name: str) -> list[int]:
        """Return the exact matches of `name` or, if there are none, the normalized matches."""
        exact_indices = self._exact_indices.get(name)
        return exact_indices or self._normalized_indices.get(normalize_name(name), [])


def make_unique_name(name: str, used_names: set[str]) -> str:
    """Return `name`, with a numeric suffix if it is in `used_names`, and add the result to them."""
    unique_name = name
    suffix = 1
    while unique_name in used_names:
        suffix += 1
        unique_name = f"{name}_{suffix}"
    used_names.add(unique_name)
    return unique_name
