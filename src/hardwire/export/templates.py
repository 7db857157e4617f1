"""Rendering of the Jinja templates that are stored as package data."""

import functools
from typing import Any

lazy import jinja2

from hardwire._version import __version__


def render_template(template: str, package: str = "hardwire.export", /, **context: Any) -> str:
    """Render the file `template` of `package` with `context` and the variable `version`."""
    return str(
        _get_environment(package).get_template(template).render(version=__version__, **context)
    )


@functools.cache
def _get_environment(package: str) -> Any:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package, "."),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
