"""Resolution of sources to simulators."""

import gymnasium as gym
import pytest

from hardwire import InputError
from hardwire.config.options import parse_options
from hardwire.sources.loader import open_simulator


@pytest.mark.parametrize(
    "source",
    [
        "CartPole-v1",
        "CartPole",
        "gymnasium.envs:CartPole-v1",
        gym.make("CartPole-v1"),
        lambda: gym.make("CartPole-v1"),
    ],
)
def test_each_source_form_resolves_horizon_and_threshold(source):
    simulator = open_simulator(source)
    assert simulator.horizon == 500
    assert simulator.reward_threshold == 475
    assert len(simulator.inputs) == 4


def test_arguments_and_horizon_are_passed_to_environment():
    simulator = open_simulator("Pendulum-v1", parse_options(env_arg={"g": 3.0}, horizon=900))
    assert (simulator.env.unwrapped.g, simulator.horizon, simulator.period) == (3.0, 900, 0.05)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("cartpol-v1", 'Did you mean "CartPole-v1"'),
        ("nowhere:Env-v0", 'No module "nowhere"'),
        ("examples/ovn.py:oven", 'no such file. Did you mean "oven.py"'),
        ("examples/oven.py:owen", 'Did you mean "oven"'),
        (42, "not a Plant"),
    ],
)
def test_invalid_source_error_includes_suggestion(source, message):
    with pytest.raises(InputError, match=message):
        open_simulator(source)


@pytest.mark.parametrize(
    ("text", "message"), [("\nx = (", r"plant.py:2: "), ("\n\n1/0", r"plant.py:3: .*Zero")]
)
def test_error_in_source_file_is_reported_with_line_number(tmp_path, text, message):
    (tmp_path / "plant.py").write_text(text)
    with pytest.raises(InputError, match=message):
        open_simulator(f"{tmp_path}/plant.py:plant")
