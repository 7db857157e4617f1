"""The tuned constants of the identification learner.

A fraction of the *score scale* refers to the distance of the best mean return from zero or from
that of the random policy, whichever is smaller.
"""

import dataclasses
from dataclasses import dataclass

from hardwire.identification.open_loop import has_ample_steps
from hardwire.rollout.runner import RolloutRunner
from hardwire.training.selection import NEGLIGIBLE_LOSS


@dataclass(frozen=True)
class IdentificationConfig:
    """The defaults are for a simulator whose steps are quick."""

    # Closed-loop experiments
    closed_loop_steps: int = 16_000
    """The minimum length of an experiment, in steps."""
    excitation_amplitudes: tuple[float, ...] = (0.1, 0.3, 0.2, 0.05)
    """The standard deviation in successive episodes, as a fraction of half the output's range."""
    excitation_poles: tuple[float, ...] = (0.5, 0.9, 0.8)
    hessian_amplitude: float = 0.01
    """The excitation of the episodes from which the Hessian is estimated."""
    survival_factor: int = 32
    """If open-loop episodes terminate, a test is at most this many times as long as they are."""
    max_experiments: int = 3
    """Older closed-loop experiments are discarded."""

    # Design
    min_budget_steps: int = 2500
    min_budget_episodes: int = 10
    """The default learner makes no design unless the budget has both these steps and episodes."""
    min_error_share: float = 0.15
    """The default learner makes no design unless episodes terminate, or errors account for this
    fraction of the standard deviation of the cost."""
    weight_factors: tuple[float, ...] = (1e-3, 1e-2, 0.1, 1.0, 10.0, 100.0)
    """The factors on the cost model's weights that are screened for each model."""
    screening_steps: int = 600
    """The steps for which each of those designs is run. This and the next two are rounded to whole
    episodes."""
    finalist_steps: int = 4000
    """The further steps for which each of the best `finalist_count` designs is run."""
    tuning_steps: int = 2400
    """The steps for which each sample of CMA-ES is run."""
    finalist_count: int = 3
    tuning_generations: int = 10
    tuning_sigma: float = 1.5
    """The initial step size of CMA-ES on the logarithms of the weights."""
    max_design_rounds: int = 10
    max_tuning_rounds: int = 5
    max_stalled_rounds: int = 2
    """The consecutive rounds without improvement that end the design."""
    max_useless_rounds: int = 2
    """Replaces `max_stalled_rounds` until a design has `min_tuned_progress`."""
    max_unstable_rounds: int = 3
    """Replaces `max_useless_rounds` if episodes terminate, since they are then short."""
    min_improvement: float = 0.02
    """The gain, in score scales, that makes a design round an improvement."""
    min_tuned_progress: float = 0.2
    """The *progress* that a design needs to be tuned, or to be reported by the default learner.
    Progress is 0 for a constant action, and 1 for the largest reward in every step."""
    min_refined_progress: float = 0.5
    """The progress that a design needs to be refined by the default learner."""

    # Comparison
    design_seed_count: int = 24
    survival_seed_count: int = 24
    """Replaces `design_seed_count` if episodes terminate, until a design has progress."""
    final_seed_count: int = 64
    """The number of comparison seeds after the design. Each stalled phase doubles it."""
    max_seed_count: int = 512
    negligible_loss: float = NEGLIGIBLE_LOSS
    """The loss, in score scales, that is accepted in exchange for a smaller machine."""

    # Pruning
    retrained_fractions: tuple[float, ...] = (0.5, 0.75)
    """The fractions of the operands that are kept and refined, in an attempt at a smaller law."""
    max_retrained_loss: float = 0.25
    """No attempt is made if the loss before refinement exceeds this, in score scales."""

    # Refinement
    max_refined_gains: int = 96
    """A law is first reduced to this size, since the gradient's variance grows with it."""
    max_reduction_loss: float = 0.02
    """The loss, in score scales, that this reduction may cause."""
    pair_count: int = 24
    """The antithetic pairs in one estimate of the gradient."""
    pairs_per_gain: int = 8
    """The length of the first phases. Each stall doubles it, and halves the learning rate."""
    learning_rate: float = 0.35
    """The first step size, as a fraction of the Newton step."""
    perturbation_loss: float = 0.02
    """The perturbations are scaled to cause this loss, in score scales."""
    max_stalled_phases: int = 2
    budget_stalled_phases: int = 4
    """Replaces `max_stalled_phases` if the user has set a budget."""


_FRUGAL_CONFIG = dataclasses.replace(
    IdentificationConfig(),
    closed_loop_steps=600,
    excitation_amplitudes=(0.1, 0.02, 0.2, 0.05),
    survival_factor=4,
    max_experiments=10,
    screening_steps=40,
    finalist_steps=240,
    tuning_steps=200,
    tuning_generations=6,
    max_tuning_rounds=3,
    max_useless_rounds=1,
    min_tuned_progress=0.5,
    design_seed_count=3,
    survival_seed_count=1,
    final_seed_count=8,
    max_seed_count=32,
    retrained_fractions=(),
    max_refined_gains=32,
    pair_count=8,
    pairs_per_gain=4,
    max_stalled_phases=1,
)


def select_config(runner: RolloutRunner) -> IdentificationConfig:
    """Return constants that use fewer steps if steps are slow, or if the budget has few."""
    return IdentificationConfig() if has_ample_steps(runner) else _FRUGAL_CONFIG
