"""Rendering of the Jinja templates in this package."""

from typing import Any

import jinja2

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("hardwire.report", "."),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)


def render_template(template_name: str, **values: Any) -> str:
    """Render `template_name` with `values`, which are HTML-escaped unless marked `safe` there."""
    return _ENVIRONMENT.get_template(template_name).render(values)
