"""The cmaes adapter: its import has no lasting side effect, and `_sigma` is the step size."""

import subprocess
import sys

import numpy as np
import pytest

from hardwire.numerics.cma import create_optimizer, get_sigma, scale_sigma

IMPORT_SCRIPT = """
import sys

def allow_lazy_import(importer, imported, fromlist):
    return True

sys.set_lazy_imports_filter(allow_lazy_import)
from hardwire.numerics.cma import create_optimizer

assert sys.get_lazy_imports() == "normal"
assert sys.get_lazy_imports_filter() is allow_lazy_import
for dimension in (2, 151):
    create_optimizer(dimension, 1.0, 4, 0).ask()
assert "scipy.stats" not in sys.modules

from cmaes import CMAwM

assert isinstance(CMAwM, type)
assert "scipy.stats" in sys.modules
import scipy.stats

assert sys.modules[CMAwM.__module__].norm_cdf == scipy.stats.norm.cdf
"""


def test_scipy_stats_is_imported_only_when_an_optimizer_that_uses_it_is_loaded():
    process = subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(("dimension", "class_name"), [(150, "CMA"), (151, "SepCMA")])
def test_scale_sigma_scales_the_samples(dimension, class_name):
    reference, scaled = (create_optimizer(dimension, 2.0, 4, seed=0) for _ in range(2))
    scale_sigma(scaled, 0.25)
    assert type(scaled).__name__ == class_name
    assert (get_sigma(reference), get_sigma(scaled)) == (2.0, 0.5)
    assert scaled.ask() == pytest.approx(0.25 * reference.ask())


@pytest.mark.parametrize("dimension", [2, 151])
def test_get_sigma_reflects_step_size_adaptation(dimension):
    """On a linear objective, successive steps are aligned, so the step size increases."""
    optimizer = create_optimizer(dimension, 1.0, 10, seed=0)
    for _ in range(100):
        samples = [optimizer.ask() for _ in range(10)]
        optimizer.tell([(sample, float(np.sum(sample))) for sample in samples])
    assert get_sigma(optimizer) > 1.0
