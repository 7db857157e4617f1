"""Selection of a model and of its LQR weights by real episodes."""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hardwire._typing import Floats, Words
from hardwire.learners.identification.config import IdentificationConfig
from hardwire.learners.identification.controller import Controller
from hardwire.learners.identification.modeling import DesignProblem
from hardwire.numerics.cma import create_optimizer
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedStream
from hardwire.training.selection import PopulationEvaluator

_MAX_EPISODES = 16
"""The limit on the episodes of one test, however short they are."""


class Design(NamedTuple):
    """The controller that the designer of `problem` returns for `log_weights`."""

    problem: DesignProblem
    log_weights: Floats
    controller: Controller

    def replace_weights(self, log_weights: Floats) -> Design:
        law = self.problem.designer.design_law(log_weights)
        return Design(self.problem, log_weights, self.controller.replace_law(law))


class WeightTuner:
    """Remembers the weights that it has tuned, and tries them first on the next model."""

    def __init__(
        self,
        runner: RolloutRunner,
        seed_stream: SeedStream,
        rng: np.random.Generator,
        hyperparameters: IdentificationConfig,
        episode_length: int,
    ) -> None:
        self._episode_length = episode_length
        self._runner = runner
        self._seed_stream = seed_stream
        self._rng = rng
        self._hyperparameters = hyperparameters
        self._tuned_weights: dict[Hashable, float] = {}

    def screen_designs(self, problems: Iterable[DesignProblem]) -> Design:
        """Return the best of a few designs for each of `problems`, by successive halving."""
        hyperparameters = self._hyperparameters
        designs = [design for problem in problems for design in self._list_designs(problem)]
        first_returns = self._run_designs(designs, hyperparameters.screening_steps)
        indices = np.argsort(-first_returns, kind="stable")[: hyperparameters.finalist_count]
        finalists: list[Design] = [designs[index] for index in indices]
        returns = first_returns[indices] + self._run_designs(
            finalists, hyperparameters.finalist_steps
        )
        return finalists[int(returns.argmax())]

    def tune_design(self, design: Design) -> Design:
        """Return `design` with the weights that CMA-ES finds near its own."""
        hyperparameters = self._hyperparameters
        designer = design.problem.designer
        controller = design.controller
        origin = design.log_weights
        population_size = 4 + int(3 * math.log(len(origin)))  # Hansen's default.
        optimizer = create_optimizer(
            len(origin),
            hyperparameters.tuning_sigma,
            population_size,
            int(self._rng.integers(2**31)),
        )
        episode_count = self._count_episodes(hyperparameters.tuning_steps)
        for _ in range(hyperparameters.tuning_generations):
            samples = [optimizer.ask() for _ in range(population_size)]
            bytecode = controller.build_bytecode([designer.design_law(origin + x) for x in samples])
            evaluator = self._create_evaluator(bytecode, controller.candidate.memory)
            ranking, _ = evaluator.rank_programs(self._seed_stream, episode_count)
            optimizer.tell([(samples[index], rank) for rank, index in enumerate(ranking)])
        log_weights = origin + optimizer.mean
        self._tuned_weights |= zip(designer.keys, log_weights.tolist(), strict=True)
        return design.replace_weights(log_weights)

    def _list_designs(self, problem: DesignProblem) -> list[Design]:
        designer = problem.designer
        initial_weights = designer.get_initial_weights({})
        points = [
            designer.scale_error_weights(initial_weights, factor)
            for factor in self._hyperparameters.weight_factors
        ]
        if self._tuned_weights:
            points.append(designer.get_initial_weights(self._tuned_weights))
        law = designer.design_law(points[0])
        first = Design(problem, points[0], Controller.from_law(problem.number_format, law))
        return [first, *map(first.replace_weights, points[1:])]

    def _run_designs(self, designs: Sequence[Design], step_count: int) -> Floats:
        """Return the sum of the returns of each of `designs` on about `step_count` common steps."""
        seeds = self._seed_stream.take_seeds(self._count_episodes(step_count))
        candidates = (design.controller.candidate for design in designs)
        evaluators = (self._create_evaluator(c.bytecode, c.memory) for c in candidates)
        first_program = np.zeros(1, np.int64)
        return np.array([e.evaluate_programs(first_program, seeds).sum() for e in evaluators])

    def _create_evaluator(self, bytecode: Words, memory: Words) -> PopulationEvaluator:
        return PopulationEvaluator(self._runner, bytecode, memory, self._episode_length)

    def _count_episodes(self, step_count: int) -> int:
        return min(math.ceil(step_count / self._episode_length), _MAX_EPISODES)
