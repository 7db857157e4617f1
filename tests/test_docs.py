"""The documentation's examples run, in page order in a new directory, and its links resolve."""

import io
import re
import shutil
from pathlib import Path

import pytest
import typer

from hardwire import learn
from hardwire.api.sources import is_pomdp
from hardwire.cli import app
from tests.support import fmus
from tests.support.c import WARNINGS, run_tool
from tests.support.cli import run_command
from tests.support.manual import PAGES, extract_examples

LEARN_OVEN_ARGUMENTS = ["learn", "examples/oven.py:oven"]
"""Several pages start with this command. It runs once, and each gets a copy of runs/oven-1."""
PARSE_ONLY_PATTERN = re.compile(r"--cluster|\.zip|\b[A-Z]{3,}\b")
"""A command that needs a cluster or a trained network, or has a PLACEHOLDER, is only parsed."""
STEP_BUDGET = 2000
BUDGET_OPTIONS = {
    r"--steps 6000000|Gesture": "",  # Later examples need the fully trained machine.
    r"^learn \S+\.pomdp(?!.*--method)": "",
    r"--method model": "--steps 100",
    r"^learn": f"--steps {STEP_BUDGET}",
    r"^adaption": "--starts 2 --repeats 2 --episodes 2",
    r"^check \S+$": "--on host --seconds 1",
    r"": "",
}
"""The first pattern that a command matches gives the options that limit its run time."""
ARDUINO_DECLARATIONS = "void analogWrite(int, int);\nfloat readProbe();\n"


@pytest.fixture(scope="module")
def oven_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("oven")
    assert run_command(*LEARN_OVEN_ARGUMENTS, "--steps", 100_000, "--out", directory).status == 0
    return directory


def is_parse_only(arguments):
    return arguments == LEARN_OVEN_ARGUMENTS or bool(PARSE_ONLY_PATTERN.search(" ".join(arguments)))


def parse_arguments(arguments):
    """Raise an error if an option or an argument is unknown, missing or of the wrong type."""
    command_name, *command_arguments = arguments
    typer.main.get_command(app).commands[command_name].make_context(command_name, command_arguments)


def run_with_budget(arguments):
    """Run a command with its BUDGET_OPTIONS, check its exit status, and return its output."""
    command_line = " ".join(arguments)
    budget = next(
        options for pattern, options in BUDGET_OPTIONS.items() if re.search(pattern, command_line)
    )
    expected_status = 0
    if ">" in arguments:  # The only output that a page redirects is a counterexample.
        arguments = arguments[:-2]
        expected_status = 1
    result = run_command(*arguments, *budget.split())
    assert result.status == expected_status, f"{command_line}\n{result.err}"
    assert result.out or "--out" in arguments, command_line
    return result.out


def learn_with_budget(*sources, **options):
    uses_pomdp_planner = is_pomdp(sources[0]) and "method" not in options
    if not uses_pomdp_planner:
        options["steps"] = STEP_BUDGET
    return learn(*sources, **options)


def compile_example(language, code):
    """Check the syntax of `code` against the headers that the page's commands have generated.

    A C++ example is a fragment of an Arduino sketch, so it has no #include of its own.
    """
    if language == "c":
        include_flags = [f"-I{header.parent}" for header in Path().glob("*/*.h")]
        command = ["gcc", "-xc", *WARNINGS, *include_flags]
    else:
        include_flags = [f"-include{header}" for header in Path().glob("libraries/*/src/*.h")]
        command = ["g++", "-xc++", *include_flags]
        code = ARDUINO_DECLARATIONS + code
    run_tool(*command, "-fsyntax-only", "-", stdin=code.encode())


@pytest.mark.usefixtures("short_scores")
@pytest.mark.parametrize("page", list(filter(extract_examples, PAGES)), ids=str)
def test_page_examples_run(page, tmp_path, monkeypatch, request):
    text = page.read_text("utf-8")
    examples = extract_examples(page)
    shutil.copytree("examples", tmp_path / "examples")
    if "runs/oven-1" in text:
        shutil.copytree(request.getfixturevalue("oven_directory"), tmp_path / "runs/oven-1")
    if "tank.fmu" in text:
        fmus.build_fmu(tmp_path).rename(tmp_path / "tank.fmu")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.stdin", io.StringIO("\n" * 10))  # Every answer to `ask` is missing.
    monkeypatch.setattr("hardwire.learn", learn_with_budget)
    stdout = ""
    for example in examples:
        if example.kind == "python":
            monkeypatch.syspath_prepend(tmp_path)
            exec(compile(example.text, page.name, "exec"), {"__name__": "example"})
        elif example.kind != "command":
            compile_example(example.kind, example.text)
        elif is_parse_only(example.arguments):
            parse_arguments(example.arguments)
        else:
            stdout += run_with_budget(example.arguments)
    if page.name == "tutorial.md":
        assert "the machine is better" in stdout
        assert Path("libraries/heater/examples/Control/Control.ino").exists()


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_resolve_to_existing_files_and_headings():
    broken_links = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append((page, file, anchor))
    assert broken_links == []
