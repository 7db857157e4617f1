"""The HTML report."""

import html
import json
import os
import re
import shlex
import shutil
import subprocess

import polars as pl
import pytest

import hardwire
from hardwire.machine import Among, Assign, Input, Link, Machine, Output, State, Symbols
from hardwire.report.data import ReportData
from hardwire.report.html import render_report
from tests.support.c import skip_missing_tool
from tests.support.cases import generate_boards
from tests.support.cli import run_command

SCRIPT_TAG = "<script>document.title='run'</script>"


def load_in_browser(page, tmp_path):
    """Return the DOM of `page` after Chromium has loaded it."""
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += [
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={tmp_path / 'user'}",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    if not shutil.which("chromium"):
        skip_missing_tool("chromium is not installed")
    command = ["chromium", *flags, "--dump-dom", page.as_uri()]
    return subprocess.run(command, capture_output=True, check=True, timeout=60).stdout.decode()


def test_controller_report_has_every_section_and_its_command_reproduces_the_run(tmp_path):
    flags = "--steps", 30_000, "--horizon", 60, "--delay", "0:1", "--noise", "air=0.2"
    flags += "--baseline", "pid:0.1"
    run_command("learn", "examples/oven.py:oven", *flags, "--out", tmp_path / "a")
    page = tmp_path / "a" / "report.html"
    text = page.read_text("utf-8")
    expected_phrases = (
        "95% interval",
        "baseline",
        "Learning",
        "Size against",
        "A typical",
        "The worst",
        "a delay of",
    )
    assert [phrase for phrase in expected_phrases if phrase not in text] == []
    assert not re.search(r"<script|<link|src=|url\(", text)
    arguments = shlex.split(html.unescape(re.search(r'id="command">(.*)<', text)[1]))
    run_command(*arguments[1:], "--out", tmp_path / "b")
    assert hardwire.load(tmp_path / "b") == hardwire.load(tmp_path / "a")

    assert (run_command("report", tmp_path / "a").status, page.read_text("utf-8")) == (0, text)
    assert (
        "exists. Give another --out"
        in run_command("report", tmp_path / "a", "examples/oven.py:oven").err
    )
    run_command("report", tmp_path / "a", "examples/oven.py:oven", "--out", tmp_path / "new.html")
    assert "100 held-out episodes" in (tmp_path / "new.html").read_text("utf-8")


def test_report_data_of_another_machine_is_not_shown(tmp_path):
    machine = hardwire.learn("examples/oven.py:oven", steps=5000, out=tmp_path).machine
    machine.replace(period=2.0).save(tmp_path / "machine.json")
    assert "no score here" in hardwire.write_report(tmp_path, overwrite=True).read_text("utf-8")


def test_user_text_is_escaped_in_a_browser(tmp_path):
    table = (
        generate_boards()
        .with_columns(pl.col("class").replace("short", SCRIPT_TAG + "!"))
        .rename({"clock": SCRIPT_TAG})
    )
    machine = hardwire.learn(table, label="class", out=tmp_path, name=SCRIPT_TAG).machine
    dom = load_in_browser(tmp_path / "report.html", tmp_path)
    assert "<script" not in dom + machine._repr_html_()
    assert "&lt;script&gt;" in re.search(r'id="diagram">.*?</svg>', dom, re.S)[0]
    assert "Cost against accuracy" in dom
    assert '<td class="correct">' in dom


def test_backticked_span_in_a_remark_is_rendered_as_escaped_code():
    remark = '<i>air</i>: set `valid_range={"<b>": (0, 9)}` or `safe`.'
    machine = hardwire.load("tests/formats/1-loop.json")
    page = render_report(machine, ReportData({"faults": remark}), "loop")
    assert (
        "&lt;i&gt;air&lt;/i&gt;: set <code>--valid-range &#34;&lt;b&gt;=0:9&#34;</code> "
        "or <code>--safe</code>.<br>"
    ) in page
    assert "`" not in page


@pytest.mark.parametrize("state_count", [60, 3000])
def test_large_machine_report_is_small_and_its_states_do_not_overlap(tmp_path, state_count):
    def make_state(i):
        def make_link(when, code):
            return Link(
                when=when, do=(Assign("y", code % 2),), to=f"s{(7 * i + code + 1) % state_count}"
            )

        return State(
            f"s{i}",
            (*(make_link((Among("x", (code,)),), code) for code in range(5)), make_link((), 5)),
        )

    symbols = Symbols(tuple("abcdef"))
    machine = Machine(
        inputs=(Input("x", symbols),),
        outputs=(Output("y", symbols),),
        states=tuple(map(make_state, range(state_count))),
    )
    text = hardwire.write_report(machine, out=tmp_path).read_text("utf-8")
    centers = re.findall(r'<ellipse fill="none"[^>]* cx="([-\d.]+)" cy="([-\d.]+)"', text)
    assert len({(float(x) // 20, float(y) // 20) for x, y in centers}) == min(state_count, 100)
    assert len(text.encode()) < 10**6


@pytest.mark.parametrize(
    "invalid_fields",
    [{"figures": {"curve": "x"}}, {"episodes": [{"title": "t", "rows": [[1]], "states": [0]}]}],
)
def test_damaged_report_data_is_rejected_with_its_file_name(tmp_path, invalid_fields):
    machine = hardwire.load("tests/formats/1-loop.json")
    machine.save(tmp_path / "machine.json")
    report_data = json.loads(ReportData().to_json(machine)) | invalid_fields
    (tmp_path / "findings.json").write_text(json.dumps(report_data))
    with pytest.raises(hardwire.InputError, match=r"findings\.json: damaged"):
        hardwire.write_report(tmp_path)
