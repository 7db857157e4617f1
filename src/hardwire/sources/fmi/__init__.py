"""The Functional Mock-up Interface, versions 2 and 3, through FMPy."""

from hardwire.errors import require_extra

with require_extra("fmu"):
    import fmpy  # noqa: F401
