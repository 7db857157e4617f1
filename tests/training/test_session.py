"""The training driver, on a scripted problem whose machines are plain numbers."""

import time

import pytest

from hardwire.evaluation.score import Score
from hardwire.training.protocol import Problem
from hardwire.training.session import Callbacks, run_training


class ScriptedProblem(Problem):
    """Its own learner: the search reports each of `machines`, and pruning reports -1."""

    step_count = 0

    def __init__(self, machines, target=None, validations=()):
        self.target = target
        self.events = []
        self._machines = machines
        self._validations = list(validations)

    def create_learner(self, context):
        self._context = context
        return self

    def search_policy(self):
        self.events.append("search")
        for machine in self._machines:
            self._context.report_best(lambda machine=machine: machine, machine)
        return bool(self._validations)

    def prune_policy(self):
        self.events.append("prune")
        self._context.report_best(lambda: -1, -1)

    def validate_target(self, machine, context):
        return self._validations.pop(0)

    def handle_interrupt(self):
        self.events.append("interrupt")

    def score_machine(self, machine, context):
        self.events.append("score")
        return Score(machine, machine - 1, machine + 1, 100, 100)


def generate_until_interrupt(*machines):
    yield from machines
    raise KeyboardInterrupt


def test_search_resumes_until_a_confirmation_is_validated_and_is_scored_once():
    problem = ScriptedProblem([1, 2], validations=[False, True])
    outcome = run_training(problem, None, Callbacks())
    assert problem.events == ["search", "prune", "search", "prune", "score"]
    assert outcome.is_confirmed
    assert outcome.machine == -1


def test_callback_that_returns_true_stops_at_that_machine():
    problem = ScriptedProblem([1, 2, 3])
    outcome = run_training(problem, None, Callbacks(lambda progress: progress.score == 2))
    assert problem.events == ["search", "score"]
    assert outcome.machine == 2
    assert not outcome.is_interrupted


def test_interrupt_scores_the_best_machine_so_far():
    problem = ScriptedProblem(generate_until_interrupt(1, 2))
    outcome = run_training(problem, None, Callbacks())
    assert problem.events == ["search", "interrupt", "score"]
    assert outcome.machine == 2
    assert outcome.is_interrupted


def test_interrupt_before_the_first_machine_propagates():
    with pytest.raises(KeyboardInterrupt):
        run_training(ScriptedProblem(generate_until_interrupt()), None, Callbacks())


@pytest.mark.parametrize(
    ("times", "expected_machine", "expected_events"),
    [
        ([5, 8.9], -1, ["search", "prune", "score"]),
        ([5, 9.5, 9.6], -1, ["search", "prune", "score"]),
        ([5, 10.5, 11], 10.5, ["search", "score"]),
        ([20, 21], 20, ["search", "score"]),
    ],
)
def test_search_has_nine_tenths_of_the_time_and_pruning_the_rest(
    times, expected_machine, expected_events, monkeypatch
):
    elapsed = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: elapsed[-1])

    def advance_clock():
        for seconds in times:
            elapsed.append(seconds)
            yield seconds

    problem = ScriptedProblem(advance_clock())
    outcome = run_training(problem, 10, Callbacks())
    assert problem.events == expected_events
    assert outcome.machine == expected_machine
    assert sum(seconds > 9 for seconds in elapsed) <= 1


@pytest.mark.parametrize(
    ("target", "is_confirmed", "expected"),
    [
        (None, True, None),
        (4, False, True),
        (4.5, False, False),
        (4.5, True, True),
        (5.5, True, False),
    ],
)
def test_unconfirmed_target_must_be_below_the_interval(target, is_confirmed, expected):
    score = Score(mean=5, low=4, high=6, episodes=100, steps=100)
    assert ScriptedProblem([], target).is_target_reached(score, is_confirmed) is expected
