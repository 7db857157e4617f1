"""Extraction of the examples in the Markdown documentation."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

PAGES = sorted(
    page for directory in (".", "docs", "examples") for page in Path(directory).glob("*.md")
)
_EXAMPLE_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```|`(hardwire \w+ [^`]+)`", re.S | re.M)


class Example(NamedTuple):
    """`kind` is "command", or a code block's language. A command's `text` omits `hardwire`."""

    kind: str
    text: str

    @property
    def arguments(self):
        return shlex.split(self.text, comments=True)


def extract_examples(page):
    """Return the fenced and inline commands and the Python, C and C++ blocks, in page order."""
    examples = []
    for language, block, inline_code in _EXAMPLE_PATTERN.findall(page.read_text("utf-8")):
        if language in ("python", "c", "cpp"):
            examples.append(Example(language, block))
        else:
            shell_text = block.replace("\\\n", "") or inline_code.replace("\n", " ")
            commands = re.findall(r"^(?:\$ )?hardwire (.*)", shell_text, re.M)
            examples += [Example("command", command) for command in commands]
    return examples
