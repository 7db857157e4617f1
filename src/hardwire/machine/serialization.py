"""Reading and writing machine.json, and generating its JSON Schema."""

import json
import zlib
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from hardwire._files import write_text
from hardwire._json import read_json
from hardwire.errors import InputError
from hardwire.machine.model import Machine

FORMAT_VERSION = 2
MAX_FILE_BYTES = 64 * 2**20
_LINE_WIDTH = 100


def serialize_machine(machine: Machine) -> str:
    return _format_json({"format": FORMAT_VERSION} | msgspec.to_builtins(machine), 0) + "\n"


def compute_fingerprint(machine: Machine) -> int:
    """Return a CRC-32 of the serialized fields of `machine`, excluding its origin."""
    return zlib.crc32(
        json.dumps(msgspec.to_builtins(machine) | {"origin": None}, sort_keys=True).encode()
    )


def _format_json(value: Any, depth: int) -> str:
    """Format `value` as JSON with one short container per line, so that diffs stay small."""
    one_line = json.dumps(value, ensure_ascii=False)
    if len(one_line) + 2 * depth <= _LINE_WIDTH or not isinstance(value, dict | list | tuple):
        return one_line
    if isinstance(value, dict):
        items = [
            f"{_format_json(key, 0)}: {_format_json(item, depth + 1)}"
            for key, item in value.items()
        ]
    else:
        items = [_format_json(item, depth + 1) for item in value]
    indent = "\n" + "  " * depth
    return one_line[0] + ",".join(f"{indent}  {item}" for item in items) + indent + one_line[-1]


def save_machine(machine: Machine, path: str | PathLike[str]) -> None:
    write_text(Path(path), serialize_machine(machine))


def load(path: str | PathLike[str]) -> Machine:
    """Read the machine file `path`, or machine.json if `path` is a directory. No code is run."""
    file_path = Path(path, "machine.json") if Path(path).is_dir() else Path(path)
    document = read_json(file_path, MAX_FILE_BYTES, "a machine file")
    try:
        return _decode_document(document)
    except UnicodeError, RecursionError:
        raise InputError(f"{file_path}: damaged, or not a machine file.") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{file_path}: {error}") from None


def _decode_document(document: Any) -> Machine:
    version = document.pop("format", None) if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise InputError('not a machine file: it has no "format" key with a positive integer.')
    if version > FORMAT_VERSION:
        raise InputError(
            f"it has format {version}, but this version of hardwire reads formats up to "
            f"{FORMAT_VERSION}. Upgrade hardwire."
        )
    # Format 2 only adds fields whose defaults give the behavior of format 1. A format 1 document
    # therefore needs no migration, and keeps the fingerprint that its saved runs and findings.json
    # are checked against. Decoding from JSON text makes msgspec also reject invalid Unicode.
    return msgspec.json.decode(json.dumps(document, ensure_ascii=False), type=Machine)


def build_schema() -> dict[str, Any]:
    """Return the JSON Schema of a machine file, as published in docs/machine.schema.json."""
    schema = msgspec.json.schema(Machine)
    definition = schema["$defs"]["Machine"]
    definition["properties"] = {"format": {"const": FORMAT_VERSION}} | definition["properties"]
    definition["required"] = ["format", *definition["required"]]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema
