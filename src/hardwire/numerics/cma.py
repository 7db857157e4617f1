"""Adapter for the CMA-ES optimizers of the cmaes library."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

_MAX_FULL_COVARIANCE_DIMENSION = 150
"""Above this dimension, sep-CMA-ES is used, which adapts only a diagonal covariance matrix."""


@contextlib.contextmanager
def _defer_cmaes_submodules() -> Iterator[None]:
    """Make the imports in `cmaes/__init__.py` lazy, and restore the interpreter's settings on exit.

    That file imports every optimizer, and some of them import scipy.stats, which takes about a
    second. With lazy imports, each optimizer is loaded on first use, with its usual dependencies.
    """
    previous_mode = sys.get_lazy_imports()
    previous_filter = sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, *_: importer == "cmaes")
    sys.set_lazy_imports("all")
    try:
        yield
    finally:
        sys.set_lazy_imports(previous_mode)
        sys.set_lazy_imports_filter(previous_filter)


with _defer_cmaes_submodules():
    import cmaes  # type: ignore[import-untyped]


def create_optimizer(dimension: int, sigma: float, population_size: int, seed: int) -> Any:
    """Return an ask-and-tell optimizer with its `mean` at the origin and step size `sigma`."""
    optimizer_class = cmaes.CMA if dimension <= _MAX_FULL_COVARIANCE_DIMENSION else cmaes.SepCMA
    return optimizer_class(np.zeros(dimension), sigma, seed=seed, population_size=population_size)


def get_sigma(optimizer: Any) -> float:
    """Return the step size of `optimizer`. cmaes has no public API to read or set it."""
    return float(optimizer._sigma)


def scale_sigma(optimizer: Any, factor: float) -> None:
    """Multiply the step size of `optimizer` by `factor`."""
    optimizer._sigma *= factor
