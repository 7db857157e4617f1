"""Comparison of two machines by their outputs and labels on the same input sequences."""

from tests.support.machines import generate_observations


def compute_trace(machine, observations):
    """Return the action and the label after each of `observations`."""
    run = machine.start()
    return [(run.step(observation), run.label) for observation in observations]


def assert_equal_traces(machine, other_machine, seed=0):
    """Compare runs from several start offsets, because a terminal state can end a run early."""
    observations = generate_observations(machine, seed, 120)
    for start in range(0, 120, 30):
        suffix = observations[start:]
        assert compute_trace(other_machine, suffix) == compute_trace(machine, suffix)
