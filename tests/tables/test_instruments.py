"""A thermostat log must parse identically from every instrument and logger export format."""

import io
import logging
import os
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import polars as pl
import pytest
import scipy.io

from hardwire import InputError
from hardwire.machine import Symbols
from hardwire.ports.port import Port
from hardwire.tables import binary_readers, isolation
from hardwire.tables.matlab import read_variables
from hardwire.tasks.cases.reading import open_cases
from hardwire.tasks.column_types import read_port_values
from hardwire.tasks.logs.reading import open_log
from hardwire.tasks.table import read_table

AIR = [19 + 0.25 * (i * 5 % 7) for i in range(24)]
HEATER = [int(air < 19.7) for air in AIR]
READINGS = [[air, heater] for air, heater in zip(AIR, HEATER, strict=True)]
START_TIME = datetime(2026, 3, 4, 23, 0)


def format_rows(template, start=0, stop=24, step_seconds=300):
    """Format the rows from `start` to `stop` with `template`.

    The fields are i, air, air_comma (air with a decimal comma), heater and time (a datetime).
    """
    return "".join(
        template.format(
            i=i,
            air=AIR[i],
            air_comma=f"{AIR[i]:.3f}".replace(".", ","),
            heater=HEATER[i],
            time=START_TIME + timedelta(seconds=step_seconds * i),
        )
        + "\n"
        for i in range(start, stop)
    )


def format_log(time_header, times):
    rows = (f"{time},{air},{heater}\n" for time, (air, heater) in zip(times, READINGS, strict=True))
    return f"{time_header},air,heater\n" + "".join(rows)


def format_labview(template, segments=((0, 24),), columns="air\theater"):
    decimal = "," if "air_comma" in template else "."
    text = f"LabVIEW Measurement\t\nDecimal_Separator\t{decimal}\n***End_of_Header***\t\n\t\n"
    for start, stop in segments:
        text += (
            f"Channels\t2\t\t\nDate\t2026/03/04\t2026/03/04\t\nTime\t10:00:{start / 2:04.1f}\t\t\n"
            "X0\t0,0E+0\t0,0E+0\t\nDelta_X\t0,500000\t0,500000\t\n***End_of_Header***\t\t\t\n"
            f"X_Value\t{columns}\tComment\n{format_rows(template, start, stop)}\t\n"
        )
    return text


@pytest.fixture
def load_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_load(content, name="log.csv", output="heater", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return open_log([name], [output], options)

    return write_and_load


def assert_thermostat_log(log, period):
    assert log.names == ["air", "heater"]
    assert [run.tolist() for run in log.runs] == [READINGS]
    assert log.period == (period and pytest.approx(period))


REFERENCE_CSV = "time,air,heater\n" + format_rows("{i},{air:.2f},{heater}")
BURST_TIMES = [f"14:00:{(i * 20 // 47 * 47) / 1000:06.3f}" for i in range(24)]
EXPORTS_AND_PERIODS = {
    "units row": ("time,air,heater\nms,°C,-\n" + format_rows("{i},{air},{heater}"), 0.001),
    "units row of dashes": ("time,air,heater\n,-,-\n" + format_rows("{i},{air},{heater}"), 1),
    "three annotation rows": (
        '"TOA5","CR1000"\n"TIMESTAMP","RECORD","air","heater"\n"TS","RN","Deg C",""\n'
        '"","","Avg","Smp"\n' + format_rows('"{time}",{i},{air},{heater}'),
        300,
    ),
    "preamble that names the channels": (
        "Model,MSO58\nChannel,air,heater\nVertical Scale,1.0,2.0\nLabel,,\nTIME,air,heater\n"
        + format_rows("{i}e-6,{air},{heater}"),
        1e-6,
    ),
    "time in a units row": (
        "Record Length,Analog:24\nSource,air,heater\nSecond,Value,Value\n"
        + format_rows("{i},{air},{heater}"),
        1,
    ),
    "sample numbers and an increment": (
        "X,air,heater,Start,Increment,\nSequence,Volt,Volt,0,2e-03\n"
        + format_rows("{i},{air},{heater},"),
        0.002,
    ),
    "LabVIEW": (format_labview("{i},000000\t{air_comma}\t{heater},000000"), 1),
    "LabVIEW segments, no times": (
        format_labview("\t{air_comma}\t{heater}", [(0, 8), (8, 16), (16, 24)]),
        0.5,
    ),
    "LabVIEW, a time for each channel": (
        format_labview("{i}\t{air}\t{i}\t{heater}", columns="air\tX_Value\theater"),
        1,
    ),
    "omitted trailing cells": (
        "time,air,heater,comment\n"
        + format_rows("{i},{air},{heater}", 0, 5)
        + format_rows("{i},{air},{heater},door open", 5, 6)
        + format_rows("{i},{air},{heater}", 6),
        1,
    ),
    "last line truncated between cells": (REFERENCE_CSV + "24,19\n", 1),
    "last line truncated in a quote": (REFERENCE_CSV + '24,"19', 1),
    "last line truncated in a number": (
        "heater,air\n" + format_rows("{heater},{air:.2f}") + "1,1",
        None,
    ),
    "NUL padding": (REFERENCE_CSV + "24,1\0\0\0\0", 1),
    "code fence": (f"```csv\n{REFERENCE_CSV}```\n", 1),
    "statistics footer": (REFERENCE_CSV + "\nMin,19,0\nMax,20.5,1\nEnd of data\n", 1),
    "monitor": (
        "22:59:59.000 -> air,heater\n" + format_rows("{time:%X}.120 -> {air},{heater}", 0, 24, 200),
        200,
    ),
    "monitor in bursts": (
        "".join(
            f"{time} -> air:{air} heater:{heater}\n"
            for time, (air, heater) in zip(BURST_TIMES, READINGS, strict=True)
        ),
        0.02,
    ),
    "monitor with device timestamps": (
        "14:00:00.000 -> millis,air,heater\n" + format_rows("14:00:00.033 -> {i}0,{air},{heater}"),
        0.01,
    ),
    "a boot message": (
        "load:0x3f,len:4\nload:0x40,len:8\n" + format_rows("air: {air}°C 68°F - heater: {heater}"),
        None,
    ),
    "truncated first row": ("heater:1\n\n" + format_rows("air:{air}\nheater:{heater}\n"), None),
    "monitor with unitless timestamps": (
        format_rows("14:00:00.{i:02}0 -> time:{i}0,air:{air},heater:{heater}"),
        0.01,
    ),
    "units that have digits": (
        "t,air,heater\nms,0.1°C,1\n" + format_rows("{i},{air},{heater}"),
        0.001,
    ),
    "a column of milliseconds": (
        format_log("Time,ms", [f"12:00:0{i // 10},{i % 10}00" for i in range(24)]),
        0.1,
    ),
    "plotter": (format_rows("air:{air},heater:{heater}"), None),
    "teleplot": (format_rows(">air:{air}\n>heater:{heater}"), None),
    "labels, units and a banner": (
        "DHT test\nVersion: 2\n" + format_rows("t={i}s  air: {air} *C\theater = {heater}") + "t=24",
        1,
    ),
    **{
        f"suffix {suffix}": ("air,heater\n" + format_rows(f"{{air}}{suffix},{{heater}}"), None)
        for suffix in (
            "C",
            " °C",
            " ℃",
            " deg C",
            "%",
            " %RH",
            " µg/m³",
            " m/s²",
            " 1/min",
            " [°C]",
        )
    },
    "suffix and decimal comma": ("air;heater\n" + format_rows("{air_comma} °C;{heater}"), None),
    "currency": ("air,heater\n" + format_rows("${air},{heater}"), None),
    "full-width digits": (REFERENCE_CSV.replace("19.00", "\uff11\uff19.00"), 1),
    "month first": (
        "Date,Time,air,heater\n" + format_rows("{time:%m/%d/%Y,%X},{air},{heater}"),
        300,
    ),
    "day first": ("time,air,heater\n" + format_rows("{time:%d/%m/%Y %X},{air},{heater}"), 300),
    "year first": ("time,air,heater\n" + format_rows("{time:%y/%m/%d %X},{air},{heater}"), 300),
    "ISO basic": ("time,air,heater\n" + format_rows("{time:%Y%m%dT%H%M%SZ},{air},{heater}"), 300),
    "dates last": ("air,heater,when\n" + format_rows("{air},{heater},{time}"), 300),
    "day fractions": (
        format_log("date,time", [f"45365,{0.5 + i / 1440:.10f}" for i in range(24)]),
        60,
    ),
    "HHMMSS": ("time,air,heater\n" + format_rows("{time:%H%M%S},{air},{heater}"), 300),
    "minutes past the hour": (format_log("Time", [f"{i % 60:02}:00" for i in range(50, 74)]), 60),
    **{
        f"time column {header}": (format_log(header, [step * (i + 3) for i in range(24)]), period)
        for header, step, period in [
            ("Time(uS)", 5, 5e-6),
            ("Time (mSec)", 5, 5e-3),
            ("time (m)", 1, 60),
            ("TimeUS", 2500, 0.0025),
            ("time_boot_ms", 20, 0.02),
            ("t [10 ms]", 1, 0.01),
            ("Zeit", 1, 1),
            ("T", 0.5, 0.5),
            ("stamp", 2, 2),
            ("n", 1, None),
            ("time (samples)", 1, None),
            ("time", 900, 900),
            ("time", 3600, 3600),
        ]
    },
    "time column (mm:ss)": (format_log("Time (mm:ss)", [f"00:{i:02}" for i in range(24)]), 1),
    "counter and time column": (
        "n,time,air,heater\n" + format_rows("{i},{i}0,{air},{heater}"),
        10,
    ),
}


@pytest.mark.parametrize("export_name", EXPORTS_AND_PERIODS)
def test_instrument_export_matches_reference_log(load_log, export_name):
    text, period = EXPORTS_AND_PERIODS[export_name]
    assert_thermostat_log(load_log(text), period)


AMBIGUOUS_FILES = {
    "encoding": (REFERENCE_CSV.replace("time", "time (µs)").encode("cp1252"), "cp1252", 1e-6),
    "decimal": ("air;heater\n" + format_rows("{air:.3f};{heater}"), ".", None),
    "delimiter": (REFERENCE_CSV.replace(",", "~"), "~", 1),
    "header_row": ("1,2,3\n" + REFERENCE_CSV, 2, 1),
    "time_unit": (format_log("timestamp", range(21_000_000, 21_240_000, 10_000)), "us", 0.01),
    "time_format": (format_log("Time", [f"{i}:00" for i in range(20, 44)]), "%M:%S", 60),
}


@pytest.mark.parametrize("option", AMBIGUOUS_FILES)
def test_dialect_option_resolves_ambiguous_file(load_log, option):
    content, value, period = AMBIGUOUS_FILES[option]
    with pytest.raises(InputError, match=f"`{option}[`=]"):
        load_log(content)
    assert_thermostat_log(load_log(content, **{option: value}), period)


@pytest.mark.parametrize(
    ("header", "row", "time_format"),
    [
        ("time", "{time:%d%b%Y_%Hh%M}", "%d%b%Y_%Hh%M"),
        ("time", "{time:%m/%d %H:%M:%S}:250", "%m/%d %H:%M:%S:%f"),
        ("time", "{time:%H%M%S}.5", "%H%M%S.%f"),
        ("time", "{time:%d/%m/%Y %H:%M}", "%d/%m/%Y"),
        ("date,time", "{time:%d/%m/%Y,%H:%M}", "%d/%m/%Y %H:%M"),
        ("date,time", "{time:%F,%H.%M}", "%H.%M"),
    ],
)
def test_time_format_accepts_strptime_codes(load_log, header, row, time_format):
    text = f"{header},air,heater\n" + format_rows(row + ",{air},{heater}")
    assert_thermostat_log(load_log(text, time_format=time_format), 300)


def test_ambiguous_day_month_order_is_rejected(load_log):
    text = "date,air,heater\n" + "".join(f"{i:02}/03/2026,{AIR[i]},1\n" for i in range(1, 13))
    with pytest.raises(InputError, match="`time_format='%d/%m/%Y'` or `time_format='%m/%d/%Y'`"):
        load_log(text)
    assert load_log(text, time_format="%d/%m/%Y").period == 86400


def test_date_order_is_not_required_if_both_orders_give_equal_runs(load_log):
    times = [f"3/{4 + i // 12}/2026 09:{i % 12:02}" for i in range(24)]
    assert [len(run) for run in load_log(format_log("time", times)).runs] == [12, 12]


def test_period_option_determines_time_unit(load_log):
    assert_thermostat_log(load_log(AMBIGUOUS_FILES["time_unit"][0], period=0.01), 0.01)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (format_log("time", range(0, 24_000, 1000)), {}, "increases by 1000 per row"),
        (format_log("time", range(0, 6000, 250)), {}, "increases by 250 per row"),
        ("heater:1\n" + format_rows("air:{air}\nheater:0"), {}, "rows do not begin with"),
        ("air,heater\n" + "1.2k,1\n" * 12 + "910,0\n", {}, "'910' has no suffix"),
        ("air,heater\n" + format_rows("{air} V (DC 1),1"), {}, "line 2.* is not a number"),
        (format_log("time (cycles)", range(24)), {}, '"cycles" is not a unit of time'),
        (
            REFERENCE_CSV,
            {"decimal": ","},
            "line 2, column \"air\": '19.00' is not a number with `decimal=",
        ),
        (REFERENCE_CSV, {"time_format": "%H.%M"}, "line 2, column \"time\": '0' does not match"),
        (REFERENCE_CSV, {"header_row": 99}, "no table found with `header_row=99`"),
        (REFERENCE_CSV, {"encoding": "rot13"}, "`encoding` must be a text encoding"),
        ("air,heater\n" + format_rows("{air},{heater}"), {"time_unit": "s"}, "no time column for"),
        (
            "x,heater\n" + format_rows("{i},{heater}"),
            {},
            r"If it is a reading, set `inputs=\['x'\]`",
        ),
        (
            "air,heater\n" + "18 °C,1\n" * 12 + "64 °F,0\n",
            {},
            "line 14.*'64 °F' cannot be converted to °C",
        ),
        (REFERENCE_CSV.replace("19.50", "19.5k", 1), {}, "'19.5k' is not a number"),
        (REFERENCE_CSV.replace("0,19.00,1", "ERR,ERR,ERR", 1), {}, "line 2.*'ERR' is not a time"),
        (
            REFERENCE_CSV.replace(",", " ").replace(" 19.50", "", 1),
            {},
            "the omitted cell is ambiguous",
        ),
        (format_rows("air:{air},heater:1") + "air:1,heater:1,air:2\n", {}, "line 25.*twice"),
        ("heater" + ",c" * 5000 + "\n" + "1\n" * 9000, {"inputs": "heater"}, "far fewer cells"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_ambiguous_or_malformed_log_is_rejected(load_log, text, options, message):
    with pytest.raises(InputError, match=message):
        load_log(text, **options)


def test_nonuniformly_increasing_column_is_an_input(load_log):
    levels = [round(50 * (1 - 0.99**i), 3) for i in range(24)]
    assert load_log(format_log("level", levels)).names == ["level", "air", "heater"]


def test_ramp_with_length_unit_is_an_input(load_log):
    assert load_log(format_log("position (m)", range(24))).names == [
        "position (m)",
        "air",
        "heater",
    ]


def test_colons_below_a_header_are_not_parsed_as_name_value_pairs(load_log):
    text = "tag,air,heater\n" + format_rows("zone:a,{air},{heater}")
    assert load_log(text).names == ["tag", "air", "heater"]


def test_ramp_is_an_input_if_it_is_the_only_reading(load_log):
    assert load_log("time,air,heater\n" + format_rows("{i},{i}.5,{heater}")).names == [
        "air",
        "heater",
    ]


def test_repeated_header_starts_a_run_without_time_column(load_log):
    segment = "air,heater\n°C,-\n" + format_rows("{air},{heater}")
    assert [run.tolist() for run in load_log(segment + segment).runs] == [READINGS, READINGS]


def test_non_unit_suffixes_make_a_column_categorical(load_log):
    log = load_log("gear,seat,heater\n" + "1st,12A,1\n2nd,12C,0\n" * 6)
    assert [port.discrete_values for port in log.ports[:2]] == [
        Symbols(("1st", "2nd")),
        Symbols(("12A", "12C")),
    ]


def test_readings_are_converted_to_port_unit(tmp_path):
    (path := tmp_path / "meter.csv").write_text("u\n900 mV\n950 mV\nnan mV\n1.25 V\n")
    table = read_table(path, ["u"])
    np.testing.assert_allclose(
        read_port_values(Port("u", unit="V"), table), [0.9, 0.95, np.nan, 1.25]
    )
    with pytest.raises(InputError, match="the readings are in mV, but A is expected"):
        read_port_values(Port("u", unit="A"), table)


def test_effective_dialect_is_logged(load_log, caplog):
    caplog.set_level(logging.INFO, "hardwire")
    load_log("Rig 2\nt (ms);air;heater\n" + format_rows("{i};{air};{heater}").replace(".", ","))
    expected = 'delimiter ";", header row 2, time column "t (ms)", time unit ms, decimal ","'
    assert f"log.csv: read with {expected}." in caplog.messages


def test_cases_and_costs_use_same_encoding_and_accept_totals_and_short_rows(tmp_path):
    cases_path = tmp_path / "cases.csv"
    costs_path = tmp_path / "costs.csv"
    cases_path.write_text("größe;b;class\n" + "1,5;x;good\n2,5;y;bad\n" * 3 + "Total;;\n", "cp1252")
    costs_path.write_text("test,cost,group\ngröße,$1.5,\nb,$2\nTotal,$3.5", "cp1252")
    options = {"label": "class", "costs": costs_path, "encoding": "cp1252", "decimal": ","}
    dataset, _ = open_cases(cases_path, options | {"caution": 0})
    assert dataset.values[0].tolist() == [1.5, 2.5] * 3
    assert [test.cost for test in dataset.tariff.prices] == [1.5, 2]


def test_unsupported_format_error_names_the_format(load_log):
    with pytest.raises(InputError, match=r"log\.tdms: TDMS files are not supported"):
        load_log(b"TDSm", "log.tdms")


def test_text_file_with_xls_suffix_is_read_as_text(load_log):
    assert_thermostat_log(load_log(REFERENCE_CSV.replace(",", "\t"), "log.xls"), 1)


def test_workbook_with_date_cells_is_read_despite_an_unreadable_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["Z1048576"] = "stray"
    sheet = workbook.create_sheet()
    sheet.append(["Date", "Time", "air", "heater"])
    for i, reading in enumerate(READINGS):
        timestamp = START_TIME + timedelta(minutes=5 * i)
        sheet.append([timestamp.date(), timestamp.time(), *reading])
    workbook.save(path := tmp_path / "log.xlsx")
    assert_thermostat_log(open_log([path], ["heater"], {}), 300)


def test_matlab_vectors_become_columns(tmp_path):
    variables = {"data": {"air": AIR, "heater": HEATER}, "Ts": 0.25, "gains": [1, 2, 3]}
    scipy.io.savemat(path := tmp_path / "log.mat", variables, do_compression=True)
    assert_thermostat_log(open_log([path], ["heater"], {}), 0.25)


def test_matlab_matrix_samples_are_on_the_longer_axis(tmp_path):
    scipy.io.savemat(path := tmp_path / "log.mat", {"y": np.transpose(READINGS)})
    (variables,) = read_variables("log.mat", path.read_bytes(), [])
    assert {name: list(column) for name, column in variables.columns.items()} == {
        "y_1": AIR,
        "y_2": HEATER,
    }
    with pytest.raises(InputError, match=r"version 7\.3 is not supported"):
        next(read_variables("log.mat", b"MATLAB 7.3".ljust(124) + b"\0\2IM", []))


def test_reader_abort_terminates_only_the_subprocess():
    with pytest.raises(isolation.ReaderError):
        list(isolation.iterate_in_subprocess(os.abort, (), 0))


def test_parquet_cell_limit_is_checked_before_decoding(monkeypatch):
    stream = io.BytesIO()
    pl.DataFrame({"u": range(6), "x": range(6)}).write_parquet(stream)
    monkeypatch.setattr(binary_readers, "MAX_PARQUET_CELLS", 11)
    with pytest.raises(InputError, match="6 rows of 2 columns exceed the limit"):
        next(binary_readers.read_parquet("log.parquet", stream.getvalue()))
