"""Tables that exceed a limit in docs/limits.md are rejected, and other large tables load."""

import openpyxl
import pytest

from hardwire import InputError
from hardwire.tables import excel
from hardwire.tasks.logs.reading import open_log
from hardwire.tasks.table import read_table


def format_wide_log(input_count):
    header = "u," + ",".join(f"c{i}" for i in range(input_count)) + "\n"
    row = "1," * input_count + "2\n"
    return header + row * 10


def test_log_above_reading_limit_loads_with_explicit_inputs(tmp_path):
    (path := tmp_path / "log.csv").write_text(format_wide_log(10_001))
    with pytest.raises(InputError, match=r"10,000 readings .* `inputs`"):
        open_log([path], ["u"], {})
    assert open_log([path], ["u"], {"inputs": ["c10000"]}).runs[0].tolist() == [[2, 1]] * 10


def test_line_length_and_column_limits_are_enforced(tmp_path):
    (path := tmp_path / "log.csv").write_text("u,x\n1,2\n" + "1," * 2_000_001)
    with pytest.raises(InputError, match="line 3: longer than the limit of 4,000,000"):
        read_table(path, ["u"])
    path.write_text("u," + "1," * 100_000)
    with pytest.raises(InputError, match="line 1: the table exceeds the limit of 100,000 columns"):
        read_table(path, ["u"])


def test_distant_workbook_cell_is_rejected_unless_empty(tmp_path, monkeypatch):
    workbook = openpyxl.Workbook()
    path = tmp_path / "log.xlsx"
    for row in (["u", "x"], [1, 2]):
        workbook.active.append(row)
    workbook.active["XFD1048576"].number_format = "0.00"
    workbook.save(path)
    assert read_table(path, ["x"]).numbers("x").tolist() == [2]
    workbook.active["XFD1048576"] = "stray"
    workbook.save(path)
    with pytest.raises(InputError, match='the sheet "Sheet" is corrupt, or has a cell far outside'):
        read_table(path, ["x"])
    monkeypatch.setattr(excel, "MAX_UNCOMPRESSED_BYTES", 1000)
    with pytest.raises(InputError, match="uncompressed size exceeds"):
        read_table(path, ["x"])
