"""The start of a learner that has no machine until it has run experiments."""

import math

from hardwire.identification.task_statistics import TaskStatistics, estimate_task_statistics
from hardwire.machine import Assign, Link, State
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from hardwire.training.config import TrainingConfig
from hardwire.training.protocol import ReportBest


def initialize_search(
    runner: RolloutRunner, config: TrainingConfig, report_best: ReportBest
) -> TaskStatistics:
    """Estimate and return the task statistics, and report a machine whose outputs stay safe."""
    statistics = estimate_task_statistics(runner, SeedStream(config.seed, SeedPurpose.SEARCH))
    runner.termination_penalty = statistics.termination_penalty
    assignments = tuple(Assign(spec.name, spec.safe) for spec in statistics.outputs)
    state = State("run", (Link(do=assignments, to="run"),))
    machine = runner.simulator.build_machine(
        statistics.inputs, [state], weight_bits=config.weight_bits
    )
    config.require_minimum_size(machine)
    report_best(lambda: machine, math.nan)
    return statistics
