"""Conversion of user-defined names to identifiers that are valid in every target language.

A back end always adds a prefix to a user-defined name, as in `last_air`. The identifier therefore
cannot be a keyword, start with a digit or collide with a macro from another header.
"""

import re
import unicodedata
from collections.abc import Iterable

from hardwire.machine import Machine

_MAX_NAME_LENGTH = 48
_GREEK_LETTER_PATTERN = re.compile(r"GREEK \w+ LETTER (\w+)")

# For these names, NAME_t is a built-in or stdint.h type, NAME.h would shadow a standard header, or
# Windows treats the file as a device.
_RESERVED_NAME_PATTERN = re.compile(
    r"u?int(_least|_fast)?\d+|u?int(max|ptr)|char\d+|wchar|size|ptrdiff|nullptr|max_align"
    r"|assert|complex|ctype|errno|features|fenv|float|inttypes|limits|locale|math|setjmp|signal"
    r"|std(arg|bool|def|int|io|lib)|strings?|time|arduino|con|prn|aux|nul|com\d|lpt\d",
    re.IGNORECASE,
)


def make_identifier(name: str) -> str:
    """Return NAME, the stem of an export's file names and the prefix of its identifiers.

    For example, "CartPole-v1" gives "CartPole_v1".
    """
    stem = _sanitize_name(name) or "machine"
    if stem[0].isdigit():
        return _sanitize_name(f"machine_{stem}")
    return f"{stem}_machine" if _RESERVED_NAME_PATTERN.fullmatch(stem) else stem


def _sanitize_name(name: str) -> str:
    """Return `name` as ASCII letters and digits separated by single underscores, or as ""."""
    text = re.sub(r"^-(?=\d)", "minus ", name[: 4 * _MAX_NAME_LENGTH])
    text = "".join(map(_transliterate_character, unicodedata.normalize("NFKD", text)))
    return re.sub(r"[^A-Za-z0-9]+", "_", text).lstrip("_")[:_MAX_NAME_LENGTH].rstrip("_")


def _transliterate_character(character: str) -> str:
    """Drop an accent, and replace a non-ASCII letter or digit by its Greek name or code point."""
    if unicodedata.combining(character):
        return ""
    if character.isascii() or not character.isalnum():
        return character
    greek_match = _GREEK_LETTER_PATTERN.fullmatch(unicodedata.name(character, ""))
    return f"_{greek_match[1].lower()}_" if greek_match else f"_u{ord(character):04x}_"


class Namespace:
    """An allocator of unique identifiers. It never returns one of the `reserved` identifiers."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._last_suffixes = dict.fromkeys(reserved, 1)
        self._variable_names: dict[tuple[str, str], str] = {}

    def get_variable_name(self, role: str, name: str | None) -> str:
        """Return the identifier for the pair (`role`, `name`), allocating it on first use."""
        if name is None:
            return role
        if (role, name) not in self._variable_names:
            self._variable_names[role, name] = self.allocate_identifiers(role, [name])[name]
        return self._variable_names[role, name]

    def allocate_identifier(self, stem: str) -> str:
        """Return a new identifier: `stem`, with a numeric suffix if `stem` is already in use."""
        identifier = stem
        while identifier in self._last_suffixes:
            self._last_suffixes[stem] += 1
            identifier = f"{stem}_{self._last_suffixes[stem]}"
        self._last_suffixes[identifier] = 1
        return identifier

    def allocate_identifiers(self, prefix: str, names: Iterable[str]) -> dict[str, str]:
        """Map each of `names` to a new identifier of the form `prefix_name`.

        In a collision, a name that needs no sanitizing has priority.
        """
        sanitized = {name: _sanitize_name(name) for name in names}
        allocation_order = sorted(sanitized, key=lambda name: sanitized[name] != name)
        identifiers = {
            name: self.allocate_identifier(f"{prefix}_{sanitized[name] or 'unnamed'}")
            for name in allocation_order
        }
        return {name: identifiers[name] for name in sanitized}


def group_states_by_label(machine: Machine) -> dict[str, list[str]]:
    """Map each label of `machine` to the names of the terminal states that have it."""
    states_by_label: dict[str, list[str]] = {label: [] for label in machine.labels}
    for state in machine.states:
        if state.label is not None:
            states_by_label[state.label].append(state.name)
    return states_by_label
