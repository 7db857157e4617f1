import math
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from hardwire.errors import InputError
from hardwire.machine import Symbols
from hardwire.ports.port import Port
from hardwire.tasks.logs import reading
from hardwire.tasks.logs.reading import open_log

NAN = math.nan


@pytest.fixture
def load_log(tmp_path, monkeypatch):
    """Return a function that loads texts as 1.csv, 2.csv and so on. " / " denotes a line break."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reading, "MIN_ROWS", 2)

    def write_and_load(*texts, needed=("u",), **options):
        for i, text in enumerate(texts, 1):
            (tmp_path / f"{i}.csv").write_text(text.replace(" / ", "\n") + "\n", "utf-8")
        return open_log([f"{i + 1}.csv" for i in range(len(texts))], needed, options)

    return write_and_load


def format_timed_log(times, name="time"):
    return f"{name},u / " + " / ".join(f'"{time}",{i}' for i, time in enumerate(times))


def get_last_column(log):
    return [run[:, -1].tolist() for run in log.runs]


def test_inputs_precede_outputs_and_column_types_are_inferred(load_log):
    log = load_log(",U,air,mode,open / 0,1,20.5,Eco,true / 1,2,NA, eco ,FALSE / 2,3,21,boost,true")
    modes = Symbols(("Eco", "boost"))
    assert log.ports == (
        Port("air"),
        Port("mode", discrete_values=modes),
        Port("open", integer=True),
        Port("u", integer=True),
    )
    np.testing.assert_equal(log.runs, ([[20.5, 0, 1, 1], [NAN, 0, 0, 2], [21, 1, 1, 3]],))


def test_inputs_option_selects_columns_including_time(load_log):
    log = load_log("time,a,b,u / 0,1,x,5 / 2,3,?,6", inputs=["a", "time"])
    assert log.names == ["a", "time", "u"]
    assert log.period == 2
    assert log.runs[0].tolist() == [[1, 0, 5], [3, 2, 6]]


@pytest.mark.parametrize(
    "text",
    [
        "1.5,3,left / 2.5,1,right",
        "1,5;3;left / 2,5;1;right",
        "# rig 2 b / 1.5 3 left / 2.5 1 right",
        "Wall run,, / 1.5,3,left / 2.5,1,right",
    ],
)
def test_headerless_columns_are_numbered(load_log, text):
    log = load_log(text, needed=["3"])
    assert log.names == ["1", "2", "3"]
    assert log.runs[0].tolist() == [[1.5, 3, 0], [2.5, 1, 1]]


def test_files_become_runs_with_columns_and_symbols_matched_by_name(load_log, caplog):
    log = load_log("a,u / 1,on / 2,on", "U,spare,A / off,0,3 / ON,0,4")
    assert [run.tolist() for run in log.runs] == [[[1, 1], [2, 1]], [[3, 0], [4, 1]]]
    assert 'skipped column "spare"' in caplog.text


@pytest.mark.parametrize("table_format", ["polars", "pandas", "indexed", "parquet", "xlsx"])
def test_all_formats_produce_the_same_log(tmp_path, table_format):
    times = [datetime(2024, 1, 31, 23, 59, 50) + timedelta(seconds=2 * i) for i in range(12)]
    air = [None, *(1.25e-12 * i for i in range(1, 12))]
    data = {"timestamp": times, "air": air, "mode": ["b", "a"] * 6, "u": [True, False] * 6}
    path = tmp_path / f"log.{table_format}"
    frames = {"polars": pl.DataFrame(data), "pandas": pd.DataFrame(data)}
    frames["indexed"] = frames["pandas"].set_index("timestamp").rename_axis(None)
    if table_format == "parquet":
        frames["polars"].write_parquet(path)
    if table_format == "xlsx":
        frames["pandas"].to_excel(path, startrow=2)
    log = open_log([frames.get(table_format, path)], ["u"], {})
    assert log.names == ["air", "mode", "u"]
    assert log.period == 2
    expected = np.array([air, [1, 0] * 6, [1, 0] * 6], float).T
    np.testing.assert_allclose(log.runs[0], expected, rtol=1e-12)


def test_workbook_error_reports_the_sheet_row(tmp_path):
    pd.DataFrame({"u": [1, 2, "hot"], "a": 0}).to_excel(tmp_path / "a.xlsx", startrow=2)
    with pytest.raises(InputError, match="row 6, column \"u\": 'hot' is not a number"):
        open_log([tmp_path / "a.xlsx"], ["u"], {})


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_corrupt_binary_file_raises_input_error(tmp_path, name):
    (tmp_path / name).write_text("a,u\n1,2\n")
    with pytest.raises(InputError, match=f"{name}: not a"):
        open_log([tmp_path / name], ["u"], {})


@pytest.mark.parametrize(
    ("name", "times", "period"),
    [
        ("time(sec)", [0, 0.01, 0.02], 0.01),
        ("Time [ms]", [0, 250, 500], 0.25),
        ("t_min", [1, 2, 3], 60),
        ("millis", [100, 199, 300, 401, 500], 0.1),
        ("timestamp", [1706745600000, 1706745600500, 1706745601000], 0.5),
        ("timestamp", [20240131235958, 20240131235959, 20240201000000], 1),
        ("date", [45322, 45322 + 1 / 1440, 45322 + 2 / 1440], 60),
        ("time", [45322.5, 45322.50069444, 45322.50138889], 60),
        ("time", [45322.5, 45322.51, 45322.52], 0.01),
        ("time", ["0.5 s", "1.0 s", "1.5 s"], 0.5),
        ("time", ["23:59:50", "00:00:00", "00:00:10"], 10),
        ("time", ["00:59.5", "01:00.0", "01:00.5"], 0.5),
        ("time", ["0 days 23:00:00", "1 days 00:00:00", "1 days 01:00:00"], 3600),
        ("", ["2024-01-31 23:59", "2024-02-01", "2024-02-01 00:01"], 60),
        ("time", ["2024-03-31T01:59:00+01:00", "2024-03-31T03:00:00+02:00"], 60),
        ("time", ["2024-01-31T10:00:00.900Z", "2024-01-31T10:00:01Z"], 0.1),
        ("time", ["1/31/2024 11:30 PM", "2/1/2024 12:00 AM", "2/1/2024 12:30 AM"], 1800),
        ("time", ["01.02.24 23:00", "02.02.24 00:00"], 3600),
        ("time", ["01/02/2024 10:00", "01/02/2024 10:05"], 300),
        ("time", ["Wed, 31 Jan 2024 23:59:59 GMT", "February 1st, 2024 00:00:00"], 1),
        ("step", [0, 1, 2], None),
    ],
)
def test_time_column_sets_period_and_is_not_an_input(load_log, name, times, period):
    log = load_log(format_timed_log(times, name))
    assert log.names == ["u"]
    assert log.period == period
    assert len(log.runs) == 1


def test_separate_date_and_time_columns_are_combined(load_log):
    log = load_log("Date,Time,u / 30/01/2024,10:00,1 / 31/01/2024,10:00,2")
    assert log.names == ["u"]
    assert log.period == 86400


def test_coarse_timestamps_preserve_all_rows(load_log):
    text = format_timed_log([i // 4 for i in range(2, 20)])
    with pytest.raises(InputError, match=r"such as `period=0\.25`"):
        load_log(text)
    assert get_last_column(load_log(text, period=0.25)) == [list(range(18))]


@pytest.mark.parametrize("dtype", ["datetime64[s]", "timedelta64[s]"])
def test_pandas_time_index_is_the_time_column(dtype):
    frame = pd.DataFrame({"u": range(12)}, index=np.arange(0, 36, 3).astype(dtype))
    assert open_log([frame], ["u"], {}).period == 3


def test_readings_with_time_or_episode_names_remain_inputs(load_log):
    log = load_log("T,t,run,u / 20,5,0,1 / 21,4,1,2 / 22,6,0,3")
    assert log.names == ["T", "t", "run", "u"]
    assert len(log.runs) == 1


@pytest.mark.parametrize(
    ("text", "options", "expected_runs", "note"),
    [
        ("Trial,u / a,0 / ,1 / b,2", {}, [[0, 1], [2]], ""),
        ("lap,u / 1,0 / 2,1 / 1,2", {"episode_column": "lap"}, [[0], [1], [2]], ""),
        ("run,time,u / 1,5,0 / 1,6,1 / 2,3,2", {}, [[0, 1], [2]], ""),
        (
            format_timed_log([0, 1, 2, 7, 8]),
            {},
            [[0, 1, 2], [3, 4]],
            "line 5: there is a gap in time",
        ),
        (format_timed_log([0, 1, 2, 0, 1]), {}, [[0, 1, 2], [3, 4]], "line 5: the time resets"),
        ("Notes,u / door open,0 / ,1", {}, [[0, 1]], "which contains comments"),
        (format_timed_log([2, 1, 0]), {}, [[2, 1, 0]], "read in reverse"),
        ("a,u / 5,0 / , / 5,1", {}, [[0, 1]], "skipped 1 row(s) of empty cells"),
        (format_timed_log([0, 0.1, 2.5, 3]), {"period": 1}, [[0, 1, 1, 3]], "4 rows to 4 steps"),
        (
            format_timed_log([0, 0.1, 0.2, 0.3, 0.4]),
            {"period": 0.2},
            [[0, 2, 4]],
            "5 rows to 3 steps",
        ),
    ],
)
def test_segmentation_and_resampling_are_reported(
    load_log, caplog, text, options, expected_runs, note
):
    assert get_last_column(load_log(text, **options)) == expected_runs
    assert note in caplog.text


def test_irregular_log_holds_empty_cells_but_treats_na_as_missing(load_log):
    log = load_log("time,a,u / 0,1,5 / 0.2,,6 / 2,NA, / 2.1,3, / 5,,7", period=1)
    np.testing.assert_equal(log.runs[0].T, [[1, 1, NAN, 3, 3, 3], [5, 6, 6, 6, 6, 7]])


LONG_FORMAT_CSV = """entity_id,state,last_changed
sensor.air,20.5,2024-01-31T10:00:00.000Z
sensor.air,unavailable,2024-01-31T10:01:30.000Z
sensor.air,19,2024-01-31T10:02:10.000Z
switch.u,off,2024-01-31T10:00:00.000Z
switch.u,on,2024-01-31T10:00:59.000Z
switch.u,unknown,2024-01-31T10:04:00.000Z"""


def test_long_format_log_is_resampled_to_period(load_log):
    log = load_log(LONG_FORMAT_CSV, period=60)
    assert log.names == ["sensor.air", "u"]
    assert log.ports[1].discrete_values == Symbols(("off", "on"))
    np.testing.assert_equal(log.runs[0].T, [[20.5, 20.5, NAN, 19, 19], [0, 1, 1, 1, NAN]])


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["a,uu / 1,2"], {}, '1.csv, line 1: no column "u". Did you mean "uu"?'),
        (["1.5,2 / 1,2"], {}, "With no header, the columns are 1 to 2"),
        (["a,u / 1,2 / 1,2", "u / 1"], {}, '2.csv, line 1: no column "a"'),
        (["a,u / 1,2 / ERR,2 / 3,2"], {}, "line 3, column \"a\": 'ERR' is not a number"),
        (["a,u / 1,2 / inf,2"], {}, "line 3, column \"a\": 'inf' is infinite"),
        (["u / " + " / ".join(f"{i} {'xy'[i % 2]}" for i in range(20))], {}, "is not a number"),
        (["a,u / 1, / 2,NA"], {}, 'column "u" is empty'),
        (["a,u / 1,2"], {}, "1.csv, line 2: the log ends after 1 row(s), too few"),
        (
            [format_timed_log([0, 1, 2, 1.5])],
            {},
            "line 5, column \"time\": '1.5' is earlier than the previous row",
        ),
        ([format_timed_log([0, 1, ""])], {}, "line 4, column \"time\": '' is not a time"),
        (
            [format_timed_log(["10:00", "noon"])],
            {},
            "line 3, column \"time\": 'noon' is not a time",
        ),
        (
            [format_timed_log(["01/02/2024", "02/02/2024"])],
            {},
            "could have the day or the month first",
        ),
        ([format_timed_log([0, 1, 1.1, 4, 9])], {}, "from 0.1 to 5 s. Set `period`"),
        (
            [format_timed_log([0, 1]), format_timed_log([0, 2])],
            {},
            "2.csv: the sample period is 2 s",
        ),
        ([format_timed_log([0, 1])], {"time_column": "tim"}, 'Did you mean "time"?'),
        ([LONG_FORMAT_CSV], {}, "Set `period`"),
        ([LONG_FORMAT_CSV], {"period": 1e-6}, "the limit is 5,000,000. Set a longer `period`"),
        ([LONG_FORMAT_CSV], {"period": 1, "inputs": ["sensor.aire"]}, 'Did you mean "sensor.air"?'),
    ],
)
def test_invalid_log_error_reports_location_cause_and_remedy(load_log, texts, options, message):
    with pytest.raises(InputError) as exc_info:
        load_log(*texts, **options)
    assert message in str(exc_info.value)


def test_missing_value_in_probable_time_column_is_rejected(load_log):
    times = [*range(5), "", *range(6, 20)]
    with pytest.raises(InputError, match="line 7, column \"t\": '' is not a time"):
        load_log(format_timed_log(times, "t"))
    assert load_log(format_timed_log(times, "t"), inputs=["t"]).names == ["t", "u"]


@pytest.mark.parametrize("last_time", ["nan s", "1e307 s"])
def test_nan_or_out_of_range_time_is_rejected(load_log, last_time):
    with pytest.raises(InputError, match=f"line 4, .*'{last_time}' is not a time"):
        load_log(format_timed_log(["1 s", "2 s", last_time]))


def test_nonuniformly_increasing_uppercase_t_is_reported(load_log, caplog):
    assert load_log(format_timed_log([3, 5, 4, 3, 4, 2], "T")).names == ["T", "u"]
    assert not caplog.text
    assert load_log(format_timed_log([i * i for i in range(12)], "T")).names == ["T", "u"]
    assert "`time_column='T'`" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "date,time,u / 45365,23:59:00,0 / 45366,00:00:00,1",
        format_timed_log(["2024-03-14 23:59:00 CET", "2024-03-15 00:00:00 CET"]),
        format_timed_log(["Thu Mar 14 23:59:00 EDT 2024", "Fri Mar 15 00:00:00 EDT 2024"]),
    ],
)
def test_serial_dates_and_zone_names_are_parsed(load_log, text):
    assert load_log(text).period == 60


def test_trailing_period_in_symbol_is_ignored_and_other_punctuation_is_reported(load_log, caplog):
    log = load_log("door,u / open,1 / open,1 / open,1 / open.,1 / open!,0")
    assert log.ports[0].discrete_values == Symbols(("open", "open!"))
    assert "'open!' is treated as a separate symbol. Did you mean \"open\"?" in caplog.text


def test_two_names_for_one_entity_are_rejected(load_log):
    with pytest.raises(InputError, match=r'"a\.u" and "u" refer to the same entity'):
        load_log("entity_id,state,time / a.u,1,0 / a.u,2,1", inputs=["a.u"], period=1)


def test_duplicate_file_is_skipped(load_log, caplog):
    assert get_last_column(load_log("u / 1 / 2", "u / 3 / 4", "u / 1 / 2")) == [[1, 2], [3, 4]]
    assert "3.csv: skipped, because it has the same readings as 1.csv" in caplog.text
