"""`StrideScheduler` on scripted outcomes. Expected schedules are derived in the comments."""

import pytest

from hardwire.learners.population.config import SchedulerConfig
from hardwire.learners.population.scheduler import PortfolioEntry, StrideScheduler
from hardwire.policies.architectures import ArchitectureSpec


def create_scheduler(*schedules, **hyperparameters):
    """Return a scheduler with one entry for each pair of a start time and a weight."""
    entries = [PortfolioEntry(ArchitectureSpec(), *schedule) for schedule in schedules]
    return StrideScheduler(entries, SchedulerConfig(**hyperparameters))


def run_schedule(scheduler, generation_count, trailing_index=None, returns=None):
    """Return the index of the entry that runs each generation.

    `returns` has a sequence of returns for each entry. A new best return earns a bonus.
    """
    indices = []
    best_return = 0
    for _ in range(generation_count):
        entry = scheduler.select_entry()
        index = scheduler.entries.index(entry)
        if not scheduler.consume_bonus(entry):
            scheduler.advance_virtual_time(entry, is_trailing=index == trailing_index)
        mean_return = returns[index][indices.count(index)] if returns else 0
        if mean_return > best_return:
            best_return = mean_return
            scheduler.grant_bonus(entry)
        indices.append(index)
    return indices


def test_generations_are_proportional_to_weights_and_ties_go_to_the_first_entry():
    # Entry 0 runs at the virtual times 0 and 1, and entry 1 at 0, 0.25, 0.5 and so on.
    assert run_schedule(create_scheduler((0, 1), (0, 4)), 10) == [0, 1, 1, 1, 1] * 2


def test_start_time_delays_an_entry():
    # Entry 0 runs at 0, 1, 2, 3 and 4, and entry 1 at 2.5, 3 and 3.5.
    assert run_schedule(create_scheduler((0, 1), (2.5, 2)), 8) == [0, 0, 0, 1, 0, 1, 1, 0]


def test_trailing_entry_runs_half_as_often():
    # Entry 0 runs at 0, 1, 2 and 3, and entry 1 at 0 and 2.
    scheduler = create_scheduler((0, 1), (0, 1))
    assert run_schedule(scheduler, 6, trailing_index=1) == [0, 1, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("hyperparameters", "expected"),
    [
        ({}, [0, 1, 1, 1, 1, 1, 1, 0, 1]),
        ({"bonus_generations": 1}, [0, 1, 1, 0, 1, 1, 0, 1, 0]),
        ({"bonus_generations": 0}, [0, 1, 0, 1, 0, 1, 0, 1, 0]),
    ],
)
def test_improving_entry_runs_bonus_generations_without_using_virtual_time(
    hyperparameters, expected
):
    # Entry 1 improves in its first and third generations. By default, the second improvement
    # refills its bonus from 1 to 3, so it runs 3 + 3 generations in a row.
    scheduler = create_scheduler((0, 1), (0, 1), **hyperparameters)
    returns = [[0] * 9, [5, 5, 8, 8, 7, 8, 8]]
    assert run_schedule(scheduler, 9, returns=returns) == expected


def test_virtual_time_orders_entries_that_both_have_a_bonus():
    scheduler = create_scheduler((0, 1), (9, 1), (5, 1))
    for entry in scheduler.entries[1:]:
        scheduler.grant_bonus(entry)
    assert run_schedule(scheduler, 7) == [2, 2, 2, 1, 1, 1, 0]


def test_cancelled_bonus_restores_the_order_by_virtual_time():
    scheduler = create_scheduler((0, 1), (9, 1))
    scheduler.grant_bonus(scheduler.entries[1])
    assert run_schedule(scheduler, 1) == [1]
    scheduler.cancel_bonus(scheduler.entries[1])
    assert run_schedule(scheduler, 2) == [0, 0]


def test_prioritized_entry_catches_up_and_runs_at_the_priority_weight():
    # Entry 0 moves from 50 to 2, and runs at 2, 2.25, 2.5, 2.75 and 3. Entry 1 runs at 2 and 3.
    scheduler = create_scheduler((50, 0.1), (2, 1))
    scheduler.prioritize_entry(scheduler.entries[0])
    assert run_schedule(scheduler, 7) == [0, 1, 0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("unpromising_flags", "expected_weights"),
    [
        ([False, False, False, False], [2, 2, 1.7, 1.445]),  # 0.85 from the third restart on
        ([True, False, True], [0.3, 0.3, 0.045]),  # 0.15, which replaces 0.85
    ],
)
def test_restarts_reduce_the_weight(unpromising_flags, expected_weights):
    scheduler = create_scheduler((0, 2))
    (entry,) = scheduler.entries
    weights = []
    for is_unpromising in unpromising_flags:
        entry.restart_state = object()
        scheduler.restart_entry(entry, is_unpromising)
        assert entry.restart_state is None
        weights.append(entry.weight)
    assert weights == pytest.approx(expected_weights)
    assert entry.restart_count == len(unpromising_flags)


def test_reset_runs_discards_runs_and_keeps_the_schedule():
    scheduler = create_scheduler((1, 2), (3, 4))
    for entry in scheduler.entries:
        entry.restart_state = object()
        entry.restart_count = 5
    scheduler.reset_runs()
    assert [
        (entry.restart_state, entry.restart_count, entry.virtual_time, entry.weight)
        for entry in scheduler.entries
    ] == [(None, 0, 1, 2), (None, 0, 3, 4)]


def test_removed_entry_is_not_selected():
    scheduler = create_scheduler((0, 1), (7, 1))
    first, second = scheduler.entries
    scheduler.remove_entry(first)
    assert scheduler.select_entry() is second
