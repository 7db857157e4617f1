"""The excitation check accepts open-loop step tests, and rejects logs of pure feedback."""

import numpy as np
import pytest

from hardwire import InputError
from hardwire.identification.excitation import require_excitation
from hardwire.identification.surrogate.dataset import TransitionDataset
from hardwire.ports.port import Port


def generate_dataset(compute_action, row_count, time_constant, noise, resolution=0.01):
    """Simulate a first-order heater under `compute_action(row index, reading)`."""
    rng = np.random.default_rng(0)
    temperature = 20.0
    rows = []
    for index in range(row_count):
        reading = resolution * round((temperature + noise * rng.normal()) / resolution)
        action = compute_action(index, reading)
        rows.append((reading, action))
        temperature += (20 + 0.6 * action - temperature) / time_constant
    return TransitionDataset.from_trajectories(
        [Port("temperature")], [Port("heater", 0, 100)], [np.array(rows)]
    )


@pytest.mark.parametrize("time_constant", [1.5, 100])
@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize(
    "levels",
    [[0, 50], [0, 100, 0, 100, 0], [0, 50, 100, 50, 0], [20, 60, 40, 100, 0, 80], range(101)],
    ids=["one step", "two levels", "three levels", "six levels", "staircase"],
)
def test_step_test_is_accepted(levels, noise, time_constant):
    hold_rows = 1500 // len(levels)
    dataset = generate_dataset(
        lambda i, _: levels[i // hold_rows], hold_rows * len(levels), time_constant, noise
    )
    assert require_excitation(dataset, "log") is None


def test_proportional_control_with_a_quantized_sensor_is_rejected():
    dataset = generate_dataset(
        lambda _, reading: 20 * (24 - reading), 3000, 2000, 0, resolution=0.5
    )
    with pytest.raises(InputError, match="only ever follows"):
        require_excitation(dataset, "log")


def test_feedback_sampled_less_often_than_the_log_is_rejected():
    held_actions = {}

    def compute_action(index, reading):
        return held_actions.setdefault(index // 10, round(40 + 2 * (50 - reading), 1))

    with pytest.raises(InputError, match="only ever follows"):
        require_excitation(generate_dataset(compute_action, 1500, 100, 0.02), "log")


def test_smooth_multisine_is_accepted():
    frequencies = np.array([0.01, 0.023, 0.05, 0.083])
    dataset = generate_dataset(
        lambda i, _: round(50 + 10 * np.sin(frequencies * (i + 999)).sum(), 2), 1500, 30, 0.05
    )
    assert require_excitation(dataset, "log") is None
