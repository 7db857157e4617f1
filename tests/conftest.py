"""Shared fixtures, and Hypothesis profiles: "quick" by default, "thorough" in `make properties`.

"quick" is seeded, but Hypothesis also draws constants from the modules that are loaded, so its
examples can differ between processes. A property must hold for every example.
"""

import gc
import importlib

import pytest
from hypothesis import HealthCheck, settings

from tests.support.properties import QUICK_EXAMPLES

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    max_examples=QUICK_EXAMPLES,
    # The first example may wait for Numba to compile a kernel.
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), max_examples=100 * QUICK_EXAMPLES
)
settings.load_profile("quick")


def pytest_collection_finish():
    """Make garbage collection rare, because Numba's compiler allocates very many objects."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture
def interpreted_plants(monkeypatch):
    """For searches that take less time than Numba would take to compile their plants."""
    monkeypatch.setattr("hardwire.sources.loader.compile_plant", lambda plant: plant)


@pytest.fixture
def short_scores(monkeypatch):
    """Score on a tenth of the episodes, for tests that do not depend on a score's precision."""
    for module in ("training.simulation", "api.evaluate"):
        monkeypatch.setattr(
            importlib.import_module(f"hardwire.{module}"), "EVALUATION_EPISODE_COUNT", 10
        )
