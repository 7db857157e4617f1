"""Assignment of a role to each column of a log: reading, time or episode ID."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hardwire.config.options import Options
from hardwire.errors import InputError
from hardwire.names import make_unique_name
from hardwire.tables.cells import is_number, is_unnamed_index
from hardwire.tables.dialect import Dialect
from hardwire.tables.raw_table import RawTable
from hardwire.tables.reader import open_raw_table
from hardwire.tasks.logs import long_format, segmentation
from hardwire.tasks.logs.recording import Recording, validate_reading_count
from hardwire.tasks.logs.timestamps import (
    TimeColumn,
    TimeColumnRequest,
    find_time_column,
    list_time_candidate_indices,
)
from hardwire.tasks.table import Table, read_columns


@dataclass(frozen=True)
class LogDefaults:
    """How a machine's training log was read, which applies where no option is set."""

    time_column: str | None = None
    """Used only if the table has this column, as is `episode_column`."""
    episode_column: str | None = None
    expected_period: float | None = None
    """Used only to infer the time unit."""


NO_DEFAULTS = LogDefaults()


def open_recording(
    source: Any,
    required_names: Sequence[str],
    options: Options,
    defaults: LogDefaults = NO_DEFAULTS,
    *,
    should_read_all: bool = False,
    is_inference: bool = False,
    frame_name: str = "DataFrame",
) -> Recording:
    """Read the columns `required_names` of `source`, in table order, and split the rows into runs.

    If `should_read_all` is true, the other readings are included too. If `is_inference` is true,
    each row produces an output row, so no row that could be a step is skipped.
    """
    time_name = (options.time_column or "").strip() or None
    episode_name = (options.episode_column or "").strip() or None
    raw_table = open_raw_table(
        source,
        [*required_names, *filter(None, (time_name, episode_name))],
        Dialect.from_options(options),
        frame_name,
        optional_names=[long_format.ENTITY_COLUMN],
    )
    time_name = time_name or _find_default_column(raw_table, defaults.time_column)
    episode_name = episode_name or _find_default_column(raw_table, defaults.episode_column)
    selected_names = list(dict.fromkeys(filter(None, (*required_names, time_name, episode_name))))
    raw_table.drop_incomplete_last_line(is_recording=not is_inference)
    if long_format.is_long_format(raw_table, required_names):
        return long_format.read_entities(raw_table, required_names, should_read_all, time_name)
    column_count = sum(map(bool, raw_table.header))
    if column_count == len(required_names):
        raw_table.has_ambiguous_empty_rows = is_inference or column_count == 1

    names = {index: name for name, index in raw_table.find_columns(selected_names).items()}
    episode_indices = []
    if not episode_name:
        candidate_indices = segmentation.list_episode_candidate_indices(raw_table)
        episode_indices = [index for index in candidate_indices if index not in names]
    time_indices = list_time_candidate_indices(raw_table)
    if should_read_all:
        remaining_columns = raw_table.find_columns(raw_table.list_remaining_columns(list(names)))
        names |= {index: name for name, index in remaining_columns.items()}
        validate_reading_count(raw_table, names)
    used_names = set(names.values())
    for index in (*episode_indices, *time_indices):
        if index not in names:
            base_name = raw_table.header[index] or f"Unnamed: {index}"
            names[index] = make_unique_name(base_name, used_names)
    table = read_columns(raw_table, {names[index]: index for index in sorted(names)})

    episode_candidates = [episode_name] if episode_name else [names[i] for i in episode_indices]
    runs, episode_names = segmentation.split_episodes(
        table, episode_candidates, is_explicit=bool(episode_name)
    )
    time_candidates = [names[index] for index in time_indices if names[index] not in episode_names]
    request = TimeColumnRequest(
        column_name=time_name,
        reading_names=set(required_names),
        period=options.period or defaults.expected_period,
        is_period_required=not is_inference,
    )
    time_column, time_like_columns = find_time_column(table, time_candidates, runs, request)
    reading_names = set(required_names)
    if should_read_all:
        other_names = [
            name
            for name in table.column_indices
            if not (name in reading_names or name in episode_names or is_unnamed_index(name))
        ]
        reading_names.update(
            _exclude_time_columns(table, other_names, time_column, time_like_columns)
        )
    reading_tables = {name: table for name in table.column_indices if name in reading_names}
    if not time_column:
        return Recording(table, reading_tables, segmentation.split_at_restarts(table, runs))

    if time_column.name in required_names:
        first_cell = raw_table.get_first_cell(table.column_indices[time_column.name])
        if not is_number(first_cell):
            # Timestamps that are used as an input become seconds since the earliest row.
            table.float_columns[time_column.name] = time_column.times - time_column.times.min()
    runs = segmentation.order_by_time(table, time_column, runs)
    period = 0 if time_column.is_counter else options.period or 0
    time_column = segmentation.interpolate_coarse_times(time_column, runs, period)
    sample_period = segmentation.estimate_sample_period(time_column, runs)
    runs = segmentation.split_at_gaps(table, time_column, runs, sample_period, period)
    if time_column.is_counter:
        return Recording(table, reading_tables, runs)
    return Recording(table, reading_tables, runs, time_column, sample_period)


def _exclude_time_columns(
    table: Table,
    names: list[str],
    time_column: TimeColumn | None,
    time_like_columns: dict[str, bool],
) -> list[str]:
    """Return the `names` that are not in `time_like_columns`, the result of `find_time_column`.

    A note is added for each column that is excluded only because it increases uniformly.
    """
    raw_table = table.raw_table
    reading_names = [name for name in names if name not in time_like_columns]
    ramp_names = [name for name in names if time_like_columns.get(name)]
    if ramp_names and not reading_names:
        # With no other reading, a ramp besides the time column must be a swept controller input.
        sweep_names = [name for name in ramp_names if not time_column or name != time_column.name]
        if sweep_names:
            return sweep_names
        raise InputError(
            f'{raw_table.source}: "{ramp_names[0]}" increases uniformly like a time column, and no '
            f"other column could be an input. If it is a reading, set `inputs=[{ramp_names[0]!r}]`."
        )
    for name in ramp_names:
        raw_table.add_note(
            f'{raw_table.source}: "{name}" increases uniformly, so it is treated as a time column '
            "and not as an input. If it is a reading, list it in `inputs`."
        )
    return reading_names


def _find_default_column(raw_table: RawTable, default_name: str | None) -> str | None:
    name = str(default_name or "").strip()  # It is read from a machine file, unvalidated.
    return name if name and raw_table.has_column(name) else None
