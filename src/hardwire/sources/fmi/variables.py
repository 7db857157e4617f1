"""An FMU's numeric variables as scalars: one for each name and array element."""

import collections
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hardwire.errors import InputError
from hardwire.sources.fmi.archive import ExtractedFmu

DTYPES = {
    2: {"Real": "f8", "Integer": "i4", "Boolean": "i4"},
    3: {"Float64": "f8", "Float32": "f4", "Boolean": "?"}
    | {
        f"{kind}{8 * byte_count}": f"{kind[0].lower()}{byte_count}"
        for kind in ("Int", "UInt")
        for byte_count in (1, 2, 4, 8)
    },
}
"""For each version of FMI, the numeric types that have getters and setters."""
_ENUMERATION_BASE_TYPES = {2: "Integer", 3: "Int64"}
_MAX_ARRAY_SIZE = 10_000
"""A larger array, such as an image or a lookup table, is not exposed as scalars."""


@dataclass(frozen=True, eq=False)
class Storage:
    """The data of one value reference, which all its aliases and array elements have in common.

    `settable` is the FMPy variable through which it may be set, or None. `items` maps the values of
    an enumeration to their names.
    """

    base_type: str
    value_reference: int
    size: int
    low: float
    high: float
    items: dict[int, str]
    settable: Any

    @property
    def is_integer(self) -> bool:
        return not self.base_type.startswith(("Real", "Float"))

    def parse_start_values(self) -> list[float]:
        """Parse an array's `start`, which has one value for each element or one for all."""
        booleans = {"true": 1.0, "false": 0.0}
        tokens = (self.settable.start or "0").split()
        return [booleans[token] if token in booleans else float(token) for token in tokens]


@dataclass(frozen=True)
class Variable:
    """Element `index` of `storage`.

    Aliases have the same `base_name`, whose causality is `base_causality`. `is_declared` is false
    for an <Alias> element of FMI 3.
    """

    storage: Storage
    index: int
    base_name: str
    base_causality: str
    causality: str
    is_declared: bool
    unit: str


def read_variables(fmu: ExtractedFmu) -> dict[str, Variable]:
    """Return the variables of `fmu` by name, in the order of declaration.

    Array elements are named as in `gain[0][1]`.
    """
    alias_sets = collections.defaultdict(list)
    keys = {}
    for declared in fmu.description.modelVariables:
        if declared.type == "Clock" and declared.causality == "input":
            raise InputError(
                f'{fmu.name} has the input clock "{declared.name}", which hardwire does not '
                "activate. Export it without input clocks."
            )
        is_enumeration = declared.type == "Enumeration"
        base_type = _ENUMERATION_BASE_TYPES[fmu.version] if is_enumeration else declared.type
        # A clocked variable may be accessed only while its clock is active.
        is_accessible = base_type in DTYPES[fmu.version] and not declared.clocks
        if is_accessible and math.prod(declared.shape) <= _MAX_ARRAY_SIZE:
            keys[declared] = base_type, declared.valueReference
            alias_sets[keys[declared]].append(declared)
    storages = {key: _build_storage(*key, aliases) for key, aliases in alias_sets.items()}
    variables = {}
    for declared, key in keys.items():
        base = storages[key].settable or alias_sets[key][0]
        for index, subscripts in enumerate(np.ndindex(declared.shape)):
            suffix = "".join(f"[{subscript}]" for subscript in subscripts)
            variables[declared.name + suffix] = Variable(
                storage=storages[key],
                index=index,
                base_name=base.name + suffix,
                base_causality=base.causality,
                causality=declared.causality,
                is_declared=declared.alias is None,
                unit=get_attribute(declared, "unit") or "",
            )
    return variables


def get_attribute(declared: Any, attribute: str) -> Any:
    """Return `attribute` of the FMPy variable `declared`, or else of its type, or else None."""
    return getattr(declared, attribute) or getattr(declared.declaredType, attribute, None)


def _build_storage(base_type: str, value_reference: int, aliases: list[Any]) -> Storage:
    """Return the storage of `aliases`, whose range is the intersection of their ranges."""
    lows = [float(get_attribute(alias, "min") or -math.inf) for alias in aliases]
    highs = [float(get_attribute(alias, "max") or math.inf) for alias in aliases]
    items = {
        int(item.value): item.name
        for alias in aliases
        for item in getattr(alias.declaredType, "items", ())
    }
    if base_type == "Boolean":
        items = {0: "false", 1: "true"}
    if items:
        lows.append(min(items))
        highs.append(max(items))
    if base_type.startswith("UInt"):
        lows.append(0)
    settable = [alias for alias in aliases if alias.causality == "input"]
    settable += (
        alias for alias in aliases if alias.start is not None and alias.variability != "constant"
    )
    return Storage(
        base_type=base_type,
        value_reference=value_reference,
        size=math.prod(aliases[0].shape),
        low=max(lows),
        high=min(highs),
        items=items,
        settable=next(iter(settable), None),
    )
