"""Tests of `export`: argument validation, and which existing files it replaces."""

import shutil
import sys
import textwrap
from pathlib import Path

import pytest

import hardwire
from hardwire.errors import InputError
from hardwire.export import export, render_files
from hardwire.machine import Origin
from tests.support.c import run_tool
from tests.support.machines import generate_machine
from tests.support.parts import make_law_machine

MACHINE = generate_machine(0)
RELEASED_RESULT = Path("tests/formats/0.1.0-result")


def test_export_creates_the_directory_and_writes_the_rendered_files(tmp_path):
    output_directory = tmp_path / "new" / "directory"
    paths = export(MACHINE, name="CartPole-v1", out=output_directory)
    assert paths == list(output_directory.iterdir()) == [output_directory / "CartPole_v1.h"]
    assert render_files(MACHINE, "c", "CartPole-v1") == {
        "CartPole_v1.h": paths[0].read_text("utf-8")
    }


def test_an_unknown_language_is_rejected_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match=r'Cannot export to "rust"\. Choose: c'):
        export(MACHINE, "rust", name="m", out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_an_output_directory_that_is_a_file_is_rejected(tmp_path):
    (tmp_path / "regular_file").touch()
    with pytest.raises(InputError, match="regular_file: cannot create the directory"):
        export(MACHINE, name="m", out=tmp_path / "regular_file")


def test_loading_and_exporting_import_neither_numpy_nor_numba(tmp_path):
    MACHINE.save(tmp_path / "machine.json")
    script = (
        "import sys, hardwire, hardwire.export;"
        "hardwire.export.export(hardwire.load(sys.argv[1]), name='m', out=sys.argv[1]);"
        "print(sorted({'numpy', 'numba'} & set(sys.modules)))"
    )
    assert run_tool(sys.executable, "-c", script, tmp_path).strip() == b"[]"


def test_a_back_end_is_imported_only_when_it_is_used(tmp_path):
    make_law_machine(1).save(tmp_path / "machine.json")
    script = textwrap.dedent("""
        import sys, hardwire
        from hardwire.export import LANGUAGES, render_files
        for to in ("mermaid", "python", "c", "arduino"):
            render_files(hardwire.load(sys.argv[1]), to, "m")
            print(*(name for name in LANGUAGES if f"hardwire.export.{name}" in sys.modules))
    """)
    imported_back_ends = run_tool(sys.executable, "-c", script, tmp_path).decode().splitlines()
    assert imported_back_ends == ["", "python", "c python", "c arduino python"]


@pytest.mark.parametrize(("edited", "unedited"), [("Control", "Record"), ("Record", "Control")])
def test_overwrite_keeps_an_edited_sketch_and_updates_the_rest(edited, unedited, tmp_path, caplog):
    export(make_law_machine(1, period=0.01), "arduino", name="m", out=tmp_path)
    sketch = tmp_path / f"m/examples/{edited}/{edited}.ino"
    edited_text = sketch.read_text().replace("= NAN;", "= readProbe();")
    sketch.write_text(edited_text)

    with pytest.raises(InputError) as error:
        export(make_law_machine(2, period=0.25), "arduino", name="m", out=tmp_path)
    for name in ("m.h", "Control.ino", "Record.ino", "m_record.h"):
        assert name in str(error.value)
    assert "library.properties" not in str(error.value)

    export(make_law_machine(2, period=0.25), "arduino", name="m", out=tmp_path, overwrite=True)
    assert sketch.read_text() == edited_text
    assert "PERIOD = 250000UL" in (tmp_path / f"m/examples/{unedited}/{unedited}.ino").read_text()
    assert "every 0.25 seconds" in (tmp_path / "m/src/m.h").read_text()
    assert [message.split()[0] for message in caplog.messages] == [str(sketch)]


@pytest.mark.parametrize(
    ("edit_bytes", "is_kept"),
    [
        (lambda data: data + b"int added;\n", True),
        (lambda data: data + b"// 20 \xb0C\n", True),
        (lambda data: b"", True),
        (lambda data: data.replace(b"\n", b"\r\n"), False),
    ],
    ids=["appended", "latin-1", "emptied", "crlf"],
)
def test_any_change_to_a_sketch_except_line_endings_is_an_edit(edit_bytes, is_kept, tmp_path):
    export(make_law_machine(1, period=0.01), "arduino", name="m", out=tmp_path)
    sketch = tmp_path / "m/examples/Control/Control.ino"
    edited_bytes = edit_bytes(sketch.read_bytes())
    sketch.write_bytes(edited_bytes)
    export(make_law_machine(1, period=0.25), "arduino", name="m", out=tmp_path, overwrite=True)
    assert (sketch.read_bytes() == edited_bytes) == is_kept


def test_a_sketch_without_a_checksum_is_replaced_only_by_the_same_code(tmp_path):
    machine = hardwire.load(RELEASED_RESULT)
    sketch = tmp_path / "g/examples/Control/Control.ino"
    sketch.parent.mkdir(parents=True)
    shutil.copy(RELEASED_RESULT / "Control.ino", sketch)
    export(machine.replace(period=0.25), "arduino", name="g", out=tmp_path, overwrite=True)
    assert sketch.read_text() == (RELEASED_RESULT / "Control.ino").read_text()

    export(machine, "arduino", name="g", out=tmp_path / "new")
    sketch = tmp_path / "new/g/examples/Control/Control.ino"
    sketch.write_text("".join(sketch.read_text().splitlines(keepends=True)[:-2]))
    export(machine, "arduino", name="g", out=tmp_path / "new")
    assert "Checksum" in sketch.read_text()


def test_a_python_export_never_replaces_the_simulator(tmp_path):
    machine = make_law_machine(1, origin=Origin("models/oven.py:oven", {}, 0, 0, {}))
    for _ in range(2):
        export(machine, "python", name="oven", out=tmp_path, overwrite=True)
    (tmp_path / "oven.py").write_text("oven = Plant()")
    with pytest.raises(InputError, match=r"oven\.py is not an export"):
        export(machine, "python", name="oven", out=tmp_path, overwrite=True)
    assert (tmp_path / "oven.py").read_text() == "oven = Plant()"


def test_a_directory_with_an_output_name_is_rejected_before_any_write(tmp_path):
    (tmp_path / "m_tb.v").mkdir()
    with pytest.raises(InputError, match=r"m_tb\.v is a directory"):
        export(make_law_machine(1), "verilog", name="m", out=tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["m_tb.v"]
