"""Learning from a POMDP, and scoring a machine on one.

Learners maximize. For a model with costs, `sign` is -1, and converts between their scores and the
user's.
"""

import dataclasses
from collections.abc import Callable

from hardwire.api.request import LearningRequest
from hardwire.api.result import Result
from hardwire.config.options import Options
from hardwire.evaluation.metrics import ValueBySize
from hardwire.evaluation.score import Score, evaluate_machine
from hardwire.evaluation.score_types import ExactValue
from hardwire.machine import Machine
from hardwire.pomdp.conversion import convert_to_policy_graph
from hardwire.pomdp.problem import DiscountedPomdp
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.training.config import TrainingConfig
from hardwire.training.protocol import Learner, Problem, TrainingContext
from hardwire.training.session import Callbacks, Progress, run_training
lazy from hardwire.api.problems.simulation import learn_with_executor
lazy from hardwire.api.sources import open_executor
lazy from hardwire.learners.policy_graph.learner import PolicyGraphLearner
lazy from hardwire.sources.pomdp_simulator import adapt_to_plant, adapt_to_pomdp, create_pomdp_plant

type Callback = Callable[[Progress], object]

_DEFAULT_EPISODES = 10_000


class PomdpProblem(Problem):
    """Planning in a known POMDP, with an exact score."""

    search_fraction = 1.0

    def __init__(self, request: LearningRequest) -> None:
        options = request.options
        self.pomdp = DiscountedPomdp.from_source(
            request.sources[0], options.discount, options.horizon
        )
        self.sign = self.pomdp.model.sign
        self.target = None if options.target is None else self.sign * options.target
        self._options = options

    @property
    def step_count(self) -> int:
        return 0

    def create_learner(self, context: TrainingContext) -> Learner:
        config = dataclasses.replace(TrainingConfig.from_options(self._options), target=self.target)
        self._learner = PolicyGraphLearner(self.pomdp, config, context)
        return self._learner

    def score_machine(self, machine: Machine, context: TrainingContext) -> Score:
        return score_on_pomdp(machine, self.pomdp, self._options)

    def get_assured_score(self, score: Score, is_confirmed: bool) -> float:
        return min(self.sign * score.low, self.sign * score.high)

    def get_value_by_size(self) -> ValueBySize:
        _, selected_policy = self._learner.select_policy()
        front = self._learner.get_pareto_front()
        return ValueBySize(
            bound=self.sign * self._learner.upper_bound + 0.0,  # Adding zero turns -0.0 into 0.0.
            values={size: self.sign * value for size, (value, _) in front.items()},
            selected_size=next(
                size for size, (_, policy) in front.items() if policy is selected_policy
            ),
            is_cost=self.sign < 0,
        )


def learn_from_pomdp(request: LearningRequest) -> Result:
    problem = PomdpProblem(request)
    request.register_source(problem.pomdp.model.name)
    callbacks = _convert_callbacks(request, problem.sign, lambda machine: machine)
    outcome = run_training(problem, request.options.seconds, callbacks)
    result = Result.from_outcome(problem, outcome, problem.get_value_by_size())
    return dataclasses.replace(result, target=request.options.target)


def learn_from_simulated_pomdp(request: LearningRequest) -> Result:
    """Learn from episodes of the POMDP with `method`, and score the result on the POMDP itself."""
    options = request.options
    problem = PomdpProblem(request)
    pomdp = problem.pomdp
    request.register_source(pomdp.model.name)
    # The plant already implements the horizon and the discount.
    plant_options = dataclasses.replace(
        options,
        target=problem.target,
        horizon=None,
        discount=options.discount if options.method == "sequence" else None,
    )
    callbacks = _convert_callbacks(
        request, problem.sign, lambda machine: adapt_to_pomdp(pomdp, machine)
    )
    plant_request = dataclasses.replace(request, options=plant_options, callbacks=callbacks)
    with open_executor(create_pomdp_plant(pomdp), plant_options) as executor:
        plant_result = learn_with_executor(plant_request, executor)
    machine = adapt_to_pomdp(pomdp, plant_result.machine)
    score = score_on_pomdp(machine, pomdp, options)
    return Result(
        machine,
        score,
        plant_result.steps,
        target=options.target,
        reached=problem.is_target_reached(score),
        interrupted=plant_result.interrupted,
        metrics=plant_result.metrics,
    )


def score_on_pomdp(machine: Machine, pomdp: DiscountedPomdp, options: Options) -> Score:
    """Return the exact value, or a simulated one if `machine` has too many memory states.

    If `options.episodes` is set, an exact value also includes the simulated score.
    """
    policy = convert_to_policy_graph(pomdp, machine)
    if policy is None:
        return _simulate_score(machine, pomdp, options)
    simulated_score = _simulate_score(machine, pomdp, options) if options.episodes else None
    sign = pomdp.model.sign
    value = sign * pomdp.compute_value(policy) + 0.0
    return ExactValue(value, value, value, 0, 0, is_cost=sign < 0, simulated=simulated_score)


def _simulate_score(machine: Machine, pomdp: DiscountedPomdp, options: Options) -> Score:
    seed_stream = SeedStream(options.seed, SeedPurpose.EVALUATE)
    seeds = seed_stream.take_seeds(options.episodes or _DEFAULT_EPISODES)
    with open_executor(create_pomdp_plant(pomdp), Options(workers=options.workers)) as executor:
        score = evaluate_machine(adapt_to_plant(pomdp, machine), executor, seeds)
    sign = pomdp.model.sign
    low, high = sorted((sign * score.low, sign * score.high))
    return dataclasses.replace(score, mean=sign * score.mean, low=low, high=high)


def _convert_callbacks(
    request: LearningRequest, sign: float, convert_machine: Callable[[Machine], Machine]
) -> Callbacks:
    """Return callbacks that pass a learner's progress on to the request's, in the user's terms."""

    def convert_progress(progress: Progress) -> Progress:
        return Progress(
            sign * progress.score,
            progress.steps,
            progress.seconds,
            request.options.target,
            lambda: convert_machine(progress.machine),
        )

    def wrap_callback(callback: Callback | None) -> Callback | None:
        return callback and (lambda progress: callback(convert_progress(progress)))

    callbacks = request.callbacks
    return Callbacks(wrap_callback(callbacks.on_improvement), wrap_callback(callbacks.on_progress))
