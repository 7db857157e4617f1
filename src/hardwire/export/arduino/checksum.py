"""The checksum on the last line of a sketch, which reveals whether the user has edited it."""

from hardwire._files import compute_checksum

# Existing sketches are recognized by this text, so it must not change.
_CHECKSUM_PREFIX = "\n/* hardwire updates this sketch only while it is unedited. Checksum: "


def append_checksum(sketch: str) -> str:
    return f"{sketch}{_CHECKSUM_PREFIX}{compute_checksum(sketch)} */\n"


def has_valid_checksum(text: str) -> bool:
    return text == append_checksum(text.rpartition(_CHECKSUM_PREFIX)[0])
