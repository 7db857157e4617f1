import csv
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hardwire.errors import InputError
from hardwire.tables import delimited, reader
from hardwire.tasks.table import read_table

MODES = ("eco", "full power")


@pytest.fixture
def load_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_load(content, names=("air", "mode")):
        (tmp_path / "in.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table("in.csv", names)

    return write_and_load


FORMAT_VARIANTS = {
    "reference": "air,mode\n20.5,eco\n-1000,full power\n",
    "semicolons": "air;mode\n20,5;eco\n-1.000;full power\n",
    "tabs": "air\tmode\n20,5\teco\n-1 000\tfull power",
    "pipes": "air | mode\n20.5 | eco\n-1e3 | full power\n",
    "aligned": "   air   mode\n  20.5   eco\n -1000   full power\n",
    "spaces": 'air mode\n20.5 eco\n-1000 "full power"\n',
    "windows": "\ufeffair,mode\r\n20.5,eco\r\n-1000,full power\r\n",
    "old mac": "air,mode\r20.5,eco\r-1000,full power\r",
    "quotes": '"air","mode"\n"20.5" , "eco"\n"-1,000","full power"\n',
    "comments": '# air, mode\nair,mode\n20.5,eco\n  # a 5" probe, new\n-1000,full power\n',
    "commented header": "# rig 2\n# air mode\n20.5 eco\n-1000 full_power\n",
    "title": "The air and mode log, May\n\nair,mode\n20.5,eco\n-1000,full power\n",
    "padded title": "air,\n,\nair,mode\n20.5,eco\n-1000,full power\n",
    "empty lines": "\nair,mode\n\n20.5,eco\n  \n-1000,full power\n,\n\n",
    "units": "t,air,mode\n,-,-\n0,20.5,eco\n1,-1000,full power\n",
    "totals": "t,air,mode\n0,20.5,eco\n1,-1000,full power\nTotal,-979.5,\n",
    "repeated header": "air,mode\n20.5,eco\nair,mode\n-1000,full power\n",
    "short row": "air,mode,note\n20.5,eco\n-1000,full power,cold\n",
    "empty row": "t,air,mode\n0,20.5,eco\n,,\n1,-1000,full power\n",
    "case and spaces": " AIR , Mode\n 20.5, ECO \n\u22121000 ,Full  Power\n",
    "index and trailing commas": ",mode,air,\n0,eco,20.5\n1,full power,-1000,,\n",
    "cell of two lines": 'air,note,mode\n20.5,"a\n# b",eco\n-1000,5" pipe,full power\n',
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_format_variants_parse_to_the_same_values(load_table, variant):
    table = load_table(FORMAT_VARIANTS[variant])
    assert table.numbers("air").tolist() == [20.5, -1000]
    assert table.symbols("mode", MODES).tolist() == [0, 1]


@pytest.mark.parametrize("cell", ["", '""', "NA", "n/a", "NaN", "#N/A", "NULL", "None", "?", "-"])
def test_common_missing_markers_parse_as_nan(load_table, cell):
    table = load_table(f"air,t,mode\n{cell},0,{cell}\n1,1,eco\n")
    np.testing.assert_equal(table.numbers("air"), [math.nan, 1])
    np.testing.assert_equal(table.symbols("mode", MODES), [math.nan, 0])
    assert not table.notes


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("air\n1.5\nNA\n2\n\n\n", [1.5, math.nan, 2]),
        ('air\n1.5\n""\n2\n', [1.5, math.nan, 2]),
        ("air\nTRUE\nfalse\n-inf\n", [1, 0, -math.inf]),
        ("air log\nair\n1\n2\n", [1, 2]),
        ("air;t\n1,234;0\n", [1.234]),
        ("air\tt\n1.234\t0\n", [1.234]),
    ],
)
def test_single_column_is_parsed(load_table, content, expected):
    np.testing.assert_equal(load_table(content, ["air"]).numbers("air"), expected)


def test_another_column_disambiguates_the_decimal_mark(load_table):
    assert load_table("air;t\n1.234;0,5\n", ["air", "t"]).numbers("air").tolist() == [1234]
    assert load_table("air;t\n1.234;0.5\n", ["air", "t"]).numbers("air").tolist() == [1.234]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "in.csv: no table found"),
        ("air,mode\n", "in.csv: no rows below the header on line 1"),
        ("Log\n\naire,mode\n1,eco\n", 'in.csv, line 3: no column "air". Did you mean "aire"?'),
        ("u,v\n1,2\n", "line 1: no column \"air\". The header has 'u', 'v'."),
        ("air,mode,air\n1,eco,2\n", 'line 1: columns 1 and 3 are both named "air"'),
        ('air,mode\n1,"e\nco"\n\nhot,eco\n', "line 5, column \"air\": 'hot' is not a number"),
        ("air,mode\n#DIV/0!,eco\n", "line 2, column \"air\": '#DIV/0!' is not a number"),
        ("air,mode\n1,5,eco\n", "line 2: 3 cell(s), but the header has 2"),
        ('air,mode\n1,"eco\n2,eco\n', "line 2: a quote is never closed"),
        ("air,mode\n1,eco\n,\n2,eco\n", "line 3: this row is empty"),
        ("1,2\nair,mode\n1,eco\n", "line 1: found a data row above the header on line 2"),
        ("air,mode\n-,-\n1,eco\n", "line 2: this could be a row of units or of missing readings"),
        ("air,mode\n#1,eco\n", "line 2: this could be a comment or a row"),
        ('air,mode\n"1,234",eco\n', "line 2, column \"air\": '1,234' could have a decimal mark"),
        ("air;mode\n1.234;eco\n", "line 2, column \"air\": '1.234' could have a decimal mark"),
        ("air;mode\n1,5;eco\n2.5;eco\n", "'2.5' has a different decimal mark from line 2"),
        (b"air,mode\n1,\xe9co\n", "in.csv, line 2: not UTF-8 text"),
    ],
)
def test_invalid_table_error_reports_location_and_cause(load_table, content, message):
    with pytest.raises(InputError) as exc_info:
        load_table(content).numbers("air")
    assert message in str(exc_info.value)


def test_empty_line_in_single_column_table_is_rejected(load_table):
    with pytest.raises(InputError, match="line 3: this row is empty"):
        load_table("air\n1\n\n2\n", ["air"])


def test_skipped_rows_and_unknown_symbols_are_reported(load_table):
    table = load_table("Log\nt,air,mode\n0,1,eko\n,,\n1,2,eco\n")
    np.testing.assert_equal(table.symbols("mode", MODES), [math.nan, 0])
    assert table.notes == [
        "in.csv: skipped the text above the header on line 2.",
        "in.csv: skipped 1 row(s) of empty cells.",
        "in.csv, line 3, column \"mode\": 'eko' is an unknown symbol and is treated as missing "
        '(1 such cell(s)). Did you mean "eco"?',
    ]


def test_exact_symbol_match_takes_precedence_over_normalized_match_and_missing_marker(load_table):
    table = load_table("mode\nA\na\nnone\n", ["mode"])
    assert table.symbols("mode", ["a", "A", "none"]).tolist() == [1, 0, 2]
    with pytest.raises(InputError, match='could be "ab" or "AB"'):
        load_table("mode\nAb\n", ["mode"]).symbols("mode", ["ab", "AB"])


def test_missing_or_oversized_file_is_rejected(load_table, monkeypatch):
    with pytest.raises(InputError, match=r"absent\.csv: cannot read it"):
        read_table("absent.csv", ["air"])
    monkeypatch.setattr(reader, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(InputError, match="larger than the limit of 1 MB"):
        load_table("air\n" + "1\n" * 2**19)


@given(
    st.lists(st.tuples(st.floats(allow_nan=False), st.text('ab ,;"\n\t#')), min_size=1),
    st.sampled_from(",\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_numbers_round_trip_with_arbitrary_text_column(tmp_path_factory, rows, delimiter, quoting):
    path = tmp_path_factory.mktemp("table") / "in.csv"
    with path.open("w", newline="") as stream:
        csv.writer(stream, delimiter=delimiter, quoting=quoting).writerows([("x", "note"), *rows])
    assert read_table(path, ["x"]).numbers("x").tolist() == [number for number, _ in rows]


CELLS = ["1", "2.5", " 3 ", "1.500", '"4,5"', '"7" ', "", '""', "NA", "a b", "#", "# c", '"', "x"]


@given(
    st.lists(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3), min_size=1, max_size=4),
    st.sampled_from([",", ";", "\t", "|", " ", "  "]),
)
def test_result_is_independent_of_fast_path_and_block_size(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.mktemp("table") / "in.csv"
    path.write_text("".join(delimiter.join(row) + "\n" for row in [["x", "y"], *rows]))

    def get_outcome():
        try:
            table = read_table(path, ["x", "y"])
            cells = table.get_cells("y").to_list()
            return cells, str(table.numbers("x")), table.line_numbers.tolist(), table.notes
        except InputError as error:
            return str(error)

    single_block_outcome = get_outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_BLOCK_CHARACTERS", 1)
        per_line_outcome = get_outcome()
        patch.setattr(delimited, "parse_well_formed_block", lambda *_: None)
        assert single_block_outcome == per_line_outcome == get_outcome()
