"""Learn a small integer state machine that a person can read, and ship it as C."""

# Each name is imported on first use, so that `hardwire --help` loads neither NumPy nor Numba.
from hardwire._version import __version__
lazy from hardwire.api.adaptation import adaption
lazy from hardwire.api.classifier import Classifier as Classifier
lazy from hardwire.api.evaluate import evaluate
lazy from hardwire.api.fit import fit
lazy from hardwire.api.learn import learn
lazy from hardwire.api.merge import merge
lazy from hardwire.api.report import write_report
lazy from hardwire.api.result import Result
lazy from hardwire.api.surrogate import fast_model
lazy from hardwire.api.verify import prove, verify
lazy from hardwire.errors import InputError
lazy from hardwire.machine import Machine, load
lazy from hardwire.machine.runtime.adaptive_element import AdaptiveElement
lazy from hardwire.pomdp.model import Pomdp
lazy from hardwire.sources.plant.definition import Plant
lazy from hardwire.sources.reference_pid import PID

# isort: split
# The modules that the manual names as attributes, as in `hardwire.export.export`.
lazy import hardwire.export
lazy import hardwire.learners.sequence.extraction
lazy import hardwire.machine.size
lazy import hardwire.report.text
lazy import hardwire.tasks.cases.reading
lazy import hardwire.tasks.logs.reading
lazy import hardwire.tasks.table  # noqa: F401

__all__ = [
    "PID",
    "AdaptiveElement",
    "InputError",
    "Machine",
    "Plant",
    "Pomdp",
    "Result",
    "__version__",
    "adaption",
    "evaluate",
    "fast_model",
    "fit",
    "learn",
    "load",
    "merge",
    "prove",
    "verify",
    "write_report",
]
