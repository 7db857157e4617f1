"""Long-format logs, such as Home Assistant exports, with one row per state change of an entity."""

from collections.abc import Sequence

import numpy as np

from hardwire.errors import InputError, suggest_names
from hardwire.names import UNAVAILABLE_MARKERS, NameIndex
from hardwire.tables.cells import find_first_true
from hardwire.tables.raw_table import MAX_LISTED_NAMES, RawTable
from hardwire.tasks.logs.recording import Recording, validate_reading_count
from hardwire.tasks.logs.timestamps import (
    TimeColumnRequest,
    find_time_column,
    list_time_candidate_indices,
)
from hardwire.tasks.table import Table, read_columns

ENTITY_COLUMN = "entity_id"
STATE_COLUMN = "state"
_REQUIRED_COLUMNS = (ENTITY_COLUMN, STATE_COLUMN)


def is_long_format(raw_table: RawTable, required_names: Sequence[str]) -> bool:
    """Return whether `raw_table` has entity and state columns, and none of `required_names`."""
    has_entity_columns = all(map(raw_table.has_column, _REQUIRED_COLUMNS))
    return has_entity_columns and not any(map(raw_table.has_column, required_names))


def read_entities(
    raw_table: RawTable,
    required_names: Sequence[str],
    should_read_all: bool,
    time_name: str | None,
) -> Recording:
    """Read the entities `required_names`, and every other entity if `should_read_all` is true.

    The result is a single run, because an interval without rows only means that nothing changed.
    """
    used_indices = raw_table.find_columns(_REQUIRED_COLUMNS).values()
    candidate_names = [
        raw_table.header[index]
        for index in list_time_candidate_indices(raw_table)
        if index not in used_indices
    ]
    time_names = [time_name] if time_name else list(filter(None, candidate_names))
    table = read_columns(raw_table, raw_table.find_columns([*_REQUIRED_COLUMNS, *time_names]))
    all_rows = np.arange(len(table))
    time_column, _ = find_time_column(table, time_names, [all_rows], TimeColumnRequest(time_name))
    if not time_column or time_column.is_counter:
        location = raw_table.format_location(raw_table.header_line)
        raise InputError(f"{location}: no time column was found. Set `time_column`.")
    entities = table.get_cells(ENTITY_COLUMN)
    states = table.get_cells(STATE_COLUMN)
    is_empty = entities == ""
    if is_empty.any():
        description = table.describe_cell(find_first_true(is_empty), ENTITY_COLUMN)
        raise InputError(f"{description} is empty. Enter the entity ID.")
    states = states.set(states.str.to_lowercase().is_in(UNAVAILABLE_MARKERS), "")
    entity_ids = entities.unique(maintain_order=True).to_list()
    names_by_id = {entity_id: entity_id for entity_id in entity_ids} if should_read_all else {}
    names_by_id |= _resolve_entities(raw_table, required_names, entity_ids)
    validate_reading_count(raw_table, names_by_id)
    updates = entities.to_frame("id").with_row_index().filter(entities.is_in(list(names_by_id)))
    rows_by_id = dict(zip(*updates.group_by("id").agg("index"), strict=True))
    update_rows = {
        name: rows_by_id[entity_id].to_numpy().astype(np.intp)
        for entity_id, name in names_by_id.items()
    }
    reading_tables = {
        name: Table(raw_table, {}, table.line_numbers[rows], {name: states.gather(rows)})
        for name, rows in update_rows.items()
    }
    run = np.argsort(time_column.times, kind="stable")
    return Recording(table, reading_tables, [run], time_column, update_rows=update_rows)


def _resolve_entities(
    raw_table: RawTable, names: Sequence[str], entity_ids: list[str]
) -> dict[str, str]:
    """Return a mapping from entity ID to requested name, for each of `names`.

    A name is a full ID such as "sensor.air", or its part after the domain, such as "air".
    """
    full_name_index = NameIndex(entity_ids)
    short_name_index = NameIndex([entity_id.partition(".")[2] for entity_id in entity_ids])
    names_by_id: dict[str, str] = {}
    for name in names:
        indices = full_name_index.find_indices(name) or short_name_index.find_indices(name)
        if len(indices) != 1:
            if indices:
                hint = suggest_names(name, [entity_ids[index] for index in indices], 0)
            else:
                hint = suggest_names(name, entity_ids)
            hint = hint or f" The table has {', '.join(entity_ids[:MAX_LISTED_NAMES])}."
            raise InputError(f'{raw_table.source}: no entity "{name}".{hint}')
        first_name = names_by_id.setdefault(entity_ids[indices[0]], name)
        if first_name != name:
            raise InputError(
                f'{raw_table.source}: "{first_name}" and "{name}" refer to the same entity. Use '
                "only one of the names."
            )
    return names_by_id
