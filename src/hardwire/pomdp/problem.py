"""A POMDP with a fixed discount and horizon, and the exact value of a policy graph on it."""

import functools
from dataclasses import dataclass
from os import PathLike

import numpy as np

from hardwire._typing import Ints
from hardwire.errors import InputError
from hardwire.pomdp.arrays import PomdpArrays, flatten_pomdp
from hardwire.pomdp.cassandra.parser import read_pomdp
from hardwire.pomdp.model import Pomdp, compute_effective_horizon
from hardwire.pomdp.policy_evaluation import evaluate_finite_horizon, evaluate_policy

MAX_HORIZON = 100_000


@dataclass(frozen=True, eq=False)
class PolicyGraph:
    """A finite-state controller, encoded as in `policy_evaluation`. `len` is its node count."""

    decisions: Ints
    initial_decision: int
    """The decision of the first step, which has no observation."""

    def __len__(self) -> int:
        return int(self.decisions.shape[1])


@dataclass(frozen=True)
class DiscountedPomdp:
    model: Pomdp
    discount: float
    horizon: int | None

    @classmethod
    def from_source(
        cls,
        source: Pomdp | str | PathLike[str],
        discount: float | None = None,
        horizon: int | None = None,
    ) -> DiscountedPomdp:
        """Create a problem from a model or a file, by default with the model's own discount."""
        model = source if isinstance(source, Pomdp) else read_pomdp(source)
        discount = discount or model.discount
        if discount == 1 and not horizon:
            raise InputError(
                f"{model.name}: with a discount of 1, the infinite-horizon value may diverge. "
                "Set `horizon=STEPS`, or a `discount` below 1."
            )
        effective_horizon = horizon or compute_effective_horizon(discount, 0.01)
        if effective_horizon > MAX_HORIZON:
            raise InputError(
                f"{model.name}: the effective horizon of {effective_horizon:,} steps exceeds the "
                f"limit of {MAX_HORIZON:,}. Set a shorter `horizon`."
            )
        return cls(model, discount, horizon)

    @functools.cached_property
    def arrays(self) -> PomdpArrays:
        """The arrays of the model with this discount, without time augmentation."""
        return flatten_pomdp(self.model, self.discount)

    def compute_value(self, policy: PolicyGraph) -> float:
        """Return the expected discounted return of `policy`, to about ten significant digits."""
        decisions = np.ascontiguousarray(policy.decisions)
        if self.horizon:
            values = evaluate_finite_horizon(self.arrays, decisions, self.horizon)
        else:
            relative_tolerance = max(1e-11 * (1 - self.discount), 1e-14 / (1 - self.discount))
            tolerance = np.abs(self.model.rewards).max() * relative_tolerance
            values, _ = evaluate_policy(self.arrays, decisions, None, tolerance)
        return float(self.model.start @ values[:, policy.initial_decision])
