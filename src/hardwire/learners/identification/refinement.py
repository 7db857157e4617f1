"""Refinement of all gains on real episodes, by an evolution strategy with a natural gradient.

Antithetic pairs share an episode seed, so their difference is free of the episode's noise. The
perturbations are whitened by the Hessian, in whose coordinates the cost is nearly isotropic. One
curvature, which the same episodes measure, then gives both the perturbation size and a Newton step.
"""

import math
from collections.abc import Callable

import numpy as np

from hardwire._typing import Floats
from hardwire.learners.identification.config import IdentificationConfig
from hardwire.learners.identification.controller import Controller
from hardwire.policies.state_feedback import LinearLaw
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream
from hardwire.rollout.simulator import RolloutRequest

_INITIAL_SIGMA = 0.02
"""The RMS change of the actions, as a fraction of half their ranges."""
_MAX_SIGMA = 0.5
_TRACKING_RATE_SIGMA = 0.1
"""The perturbation of the logarithm of an anti-windup rate."""
_SLOPE_OUTLIER_RATIO = 2.0
_LOSS_OUTLIER_RATIO = 4.0
"""Differences of returns are heavy-tailed, so they are clipped at these multiples of the median."""
_TERMINATION_WEIGHT = 8.0
"""The factor on the clipped difference of a pair in which exactly one episode terminates."""
_CENTER_DIVISOR = 3
"""One in this many pairs also runs the unperturbed gains, which measures the curvature."""
_ADAPTATION_RATE = 0.15
_MAX_LOSS_RATIO = 10.0
_MIN_ITERATIONS = 8


class GainRefiner:
    def __init__(
        self,
        runner: RolloutRunner,
        seed_stream: SeedStream,
        rng: np.random.Generator,
        hyperparameters: IdentificationConfig,
    ) -> None:
        self._runner = runner
        self._seed_stream = seed_stream
        self._rng = rng
        self._hyperparameters = hyperparameters
        self._sigma = _INITIAL_SIGMA
        self.get_interrupted_result: Callable[[], Controller] | None = None
        """Returns the result so far of a phase that the end of the budget has interrupted."""

    def refine_controller(
        self, controller: Controller, hessian: Floats, score_scale: float, slowdown: int
    ) -> Controller:
        """Run one phase from `controller`, and return the mean of its second half's iterates.

        `slowdown` multiplies the length of the phase and divides the learning rate.
        """
        hyperparameters = self._hyperparameters
        law = controller.law
        basis = _compute_basis(hessian)
        dimension = len(basis)
        output_count = len(law.gains)
        pair_count = hyperparameters.pair_count
        target_loss = max(hyperparameters.perturbation_loss * score_scale, 1e-300)

        def shift_law(offset: Floats) -> LinearLaw:
            gains = law.gains + offset[:dimension].reshape(law.gains.shape)
            rates = np.minimum(law.tracking_rates * np.exp(offset[dimension:]), 1.0)
            return LinearLaw(law.operands, gains, rates)

        iteration_count = hyperparameters.pairs_per_gain * dimension // pair_count
        iterates = [np.zeros(dimension + output_count)]

        def get_result() -> Controller:
            return controller.replace_law(
                shift_law(np.mean(iterates[len(iterates) // 2 :], axis=0))
            )

        self.get_interrupted_result = get_result
        for _ in range(slowdown * max(iteration_count, _MIN_ITERATIONS)):
            gain_noise, rate_noise = np.hsplit(
                self._rng.normal(size=(pair_count, dimension + output_count)), [dimension]
            )
            directions = np.hstack(
                [self._sigma * gain_noise @ basis, _TRACKING_RATE_SIGMA * rate_noise]
            )
            center = iterates[-1]
            laws = list(map(shift_law, [*(center + directions), *(center - directions), center]))
            slopes, loss = self._measure_pairs(controller, laws)
            curvature = 2 * max(loss, target_loss) / dimension
            # The second factor shrinks the Newton step by the variance of the gradient's estimate.
            step = hyperparameters.learning_rate / slowdown * slopes / curvature
            step /= pair_count + dimension
            # No step is longer than a perturbation, beyond which nothing has been measured.
            iterates.append(center + step @ directions / max(float(np.linalg.norm(step)), 1.0))
            ratio = min(max(loss / target_loss, 1 / _MAX_LOSS_RATIO), _MAX_LOSS_RATIO)
            self._sigma = min(self._sigma * ratio**-_ADAPTATION_RATE, _MAX_SIGMA)
        self.get_interrupted_result = None
        return get_result()

    def _measure_pairs(self, controller: Controller, laws: list[LinearLaw]) -> tuple[Floats, float]:
        """Return half the difference of returns in each pair, and the typical loss of a pair.

        `laws` has the first member of each pair, then the second of each, and last their center.
        """
        runner = self._runner
        pair_count = len(laws) // 2
        center_count = math.ceil(pair_count / _CENTER_DIVISOR)
        seeds = self._seed_stream.take_seeds(pair_count)
        result = runner.run_episodes(
            RolloutRequest(
                controller.build_bytecode(laws),
                controller.candidate.memory,
                np.minimum(np.arange(2 * pair_count + center_count), 2 * pair_count),
                np.concatenate([seeds, seeds, seeds[:center_count]]),
                max_steps=runner.max_episode_steps,
            )
        )
        boundaries = [pair_count, 2 * pair_count]
        returns = runner.correct_returns(result, runner.max_episode_steps)
        first, second, center = np.split(returns, boundaries)
        first_terminated, second_terminated, _ = np.split(result.terminated, boundaries)
        ratios = _SLOPE_OUTLIER_RATIO * _TERMINATION_WEIGHT ** (
            first_terminated ^ second_terminated
        )
        losses = _clip_outliers(center - (first + second)[:center_count] / 2, _LOSS_OUTLIER_RATIO)
        return _clip_outliers(first - second, ratios) / 2, float(losses.mean())


def _clip_outliers(values: Floats, ratios: Floats | float) -> Floats:
    limits = ratios * np.median(abs(values))
    return np.asarray(values.clip(-limits, limits))


def _compute_basis(hessian: Floats) -> Floats:
    """Return rows whose standard normal combinations `x` have a mean `x @ hessian @ x` of 1."""
    scales = np.sqrt(np.diag(hessian))
    root = np.linalg.cholesky(hessian / np.outer(scales, scales))
    return np.asarray(np.linalg.inv(root) / scales / np.sqrt(len(hessian)))
