"""Recognition of the files of an earlier `learn` result, and detection of edits to its header."""

import html
import re
from pathlib import Path

from hardwire._files import compute_checksum, read_generated_text
from hardwire.api.output_directory import get_export_name
from hardwire.errors import InputError
from hardwire.export import make_identifier, render_files
from hardwire.machine import Machine, load
from hardwire.report.data import FINDINGS_FILE, read_report_data
lazy from hardwire.export.c import make_header_name

MACHINE_FILE = "machine.json"
REPORT_FILE = "report.html"

# Files from every release must match these patterns.
_HEADER_BANNER_PATTERN = r"\A/\* \w+\.h: an integer state machine, written by hardwire \S+\n"
_REPORT_TITLE_PATTERN = r"<title>(.*): a hardwire report</title>"


def get_header_file_name(name: str) -> str:
    return f"{make_header_name(make_identifier(name))}.h"


def is_machine_file(path: Path) -> bool:
    return _read_machine(path) is not None


def is_findings_file(path: Path) -> bool:
    return read_report_data(path) is not None


def is_report_file(path: Path) -> bool:
    return _read_report_name(path) is not None


def is_header_file(path: Path) -> bool:
    return bool(re.match(_HEADER_BANNER_PATTERN, read_generated_text(path)))


def is_unedited_header(path: Path) -> bool:
    """Return whether `path` has its recorded checksum, or equals an export of machine.json."""
    text = read_generated_text(path)
    if read_checksums(path.parent).get(path.name) == compute_checksum(text):
        return True
    machine = _read_machine(path.with_name(MACHINE_FILE))
    if machine is None:
        return False
    (expected_text,) = render_files(machine, "c", path.stem).values()
    # The banner is excluded because it contains the version of hardwire.
    return _strip_banner(text) == _strip_banner(expected_text)


def read_checksums(directory: Path) -> dict[str, str]:
    """Return the checksums that the result in `directory` recorded, by file name."""
    report_data = read_report_data(directory / FINDINGS_FILE)
    return report_data.checksums if report_data else {}


def find_result_header(directory: Path) -> Path | None:
    """Return the header that `learn` wrote in `directory`, ignoring headers from `export`."""
    header_names = list(read_checksums(directory))
    if not header_names and (machine := _read_machine(directory / MACHINE_FILE)):
        # hardwire 0.1.0 records no checksums, but its report has the name in the title.
        name = _read_report_name(directory / REPORT_FILE) or get_export_name(machine, machine)
        header_names = [get_header_file_name(name)]
    return next((path for path in directory.glob("*.h") if path.name in header_names), None)


def _strip_banner(header_text: str) -> str:
    return re.sub(_HEADER_BANNER_PATTERN, "", header_text)


def _read_machine(path: Path) -> Machine | None:
    try:
        return load(path) if path.is_file() else None
    except InputError:
        return None


def _read_report_name(path: Path) -> str | None:
    title_match = re.search(_REPORT_TITLE_PATTERN, read_generated_text(path))
    return html.unescape(title_match[1]) if title_match else None
