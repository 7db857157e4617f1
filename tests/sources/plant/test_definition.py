"""Declaration, compilation and error reporting of a Plant."""

import logging
import math
import sys
from fractions import Fraction

import numpy as np
import pytest

import hardwire
from hardwire import InputError, Plant
from hardwire.machine import Assign, Input, Linear, Link, Machine, Output, Scaled, State
from hardwire.rollout.random_policy import create_random_request
from hardwire.sources.loader import open_simulator

CONSTANT_HALF_MACHINE = Machine(
    inputs=[Input("x", Linear(8))],
    outputs=[Output("u", Scaled(0.25, 0, 1))],
    states=[State("s", [Link(do=[Assign("u", 2)], to="s")])],
)


def make_plant(step, reset=lambda: (0.0,), observe=lambda state: (state[0],), **overrides):
    return Plant(
        reset,
        observe,
        step,
        **{"inputs": ["x"], "outputs": {"u": (0, 1)}, "horizon": 4} | overrides,
    )


def evaluate_plant(source):
    return hardwire.evaluate(CONSTANT_HALF_MACHINE, source, episodes=2).mean


@pytest.mark.parametrize("source", ["examples/oven.py:oven", "examples/motor.py"])
def test_compiled_rollout_matches_interpreted_rollout(source):
    simulator = open_simulator(source)
    request = create_random_request(simulator, np.arange(3), record_steps=50)
    actual = simulator.run_episodes(request)
    expected = simulator.interpreted.run_episodes(request)
    np.testing.assert_allclose(actual.traces, expected.traces, rtol=1e-9)
    np.testing.assert_allclose(actual.returns, expected.returns, rtol=1e-9)


def test_integer_initial_state_is_promoted_to_float():
    def step(state, action):
        return (state[0] + action[0], state[1]), state[0], False

    assert (
        evaluate_plant(make_plant(step, reset=lambda difficulty: (20, 0))) == 20 + 20.5 + 21 + 21.5
    )


def test_action_stored_in_state_is_not_overwritten():
    def step(state, action):
        return (1.0, action), abs(action[0] - state[1][0]), False

    simulator = open_simulator(make_plant(step, reset=lambda: (0, np.zeros(1)), horizon=40))
    request = create_random_request(simulator, np.arange(1))
    assert (
        simulator.run_episodes(request).returns
        == simulator.interpreted.run_episodes(request).returns
        > 1
    )


def test_discrete_value_is_index_in_plant_and_symbol_in_machine():
    rewards = (0.0, 1.0, 0.0)
    source = make_plant(
        lambda state, action: (state, rewards[action[1]] + action[0], False),
        observe=lambda state: (state[0], 1),
        inputs={"x": (-1, 1), "door": ["shut", "open"]},
        outputs={"u": (0, 1), "gear": ["low", "middle", "high"]},
    )
    assert open_simulator(source).capabilities.has_low_step_cost
    machine = hardwire.learn(source, target=8, safe={"gear": "low"}).machine
    assert machine.start().step({"x": 0, "door": "open"}) == (1.0, "middle")


GAIN = 1.0
TABLE = np.array([1.0])


def compute_reward():
    return GAIN * TABLE[0]


def test_changed_global_invalidates_kernel_cache(monkeypatch):
    source = make_plant(lambda state, action: (state, compute_reward(), False))
    assert open_simulator(source).capabilities.has_low_step_cost
    assert evaluate_plant(source) == 4
    monkeypatch.setattr(sys.modules[__name__], "GAIN", 2.0)
    assert evaluate_plant(source) == 8
    TABLE[0] = 5
    assert evaluate_plant(source) == 40


def test_edited_sibling_module_is_reloaded(tmp_path):
    (tmp_path / "plant.py").write_text(
        "import hardwire, physics\n"
        "plant = hardwire.Plant(\n"
        "    lambda: 0.0, lambda state: state,\n"
        "    lambda state, action: (state, physics.get_reward(), False),\n"
        "    inputs=['x'], outputs={'u': (0, 1)}, horizon=1)\n"
    )
    for reward in (1, 2):
        module_text = f"REWARD = {reward}.0\ndef get_reward():\n    return REWARD\n"
        (tmp_path / "physics.py").write_text(module_text)
        assert open_simulator(f"{tmp_path}/plant.py:plant").capabilities.has_low_step_cost
        assert evaluate_plant(f"{tmp_path}/plant.py:plant") == reward


def test_compile_failure_falls_back_to_python_with_one_warning(caplog):
    with caplog.at_level(logging.WARNING):
        assert (
            evaluate_plant(make_plant(lambda state, action: (state, float(Fraction(1, 4)), False)))
            == 1
        )
    (line,) = caplog.messages
    assert "\n" not in line
    assert all(
        part in line for part in ("plain Python", "slower", "test_definition.py:", "Fraction")
    )


def raise_at_step_4(state, action):
    if state[0] > 2:
        raise ValueError("too hot")
    return (state[0] + 1,), 0.0, False


def return_nan_at_step_4(state, action):
    return (state[0] + 1,), math.nan if state[0] > 2 else 0.0, False


def index_out_of_bounds_at_step_4(state, action):
    return (state[0] + 1,), action[int(state[0] > 2)], False


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (
            raise_at_step_4,
            r"test_definition.py:\d+: raise_at_step_4\(\) raised ValueError: too hot at step 4",
        ),
        (
            return_nan_at_step_4,
            r"test_definition.py:\d+: return_nan_at_step_4\(\) returned a reward of NaN "
            r"at step 4 .*u = 0.5",
        ),
        (index_out_of_bounds_at_step_4, "IndexError"),
        (lambda state, action: (state, 0.0), r"other than \(state, reward, terminated\)"),
    ],
)
def test_plant_error_is_reported_with_line_number(step, message):
    with pytest.raises(InputError, match=message):
        evaluate_plant(make_plant(step))


def test_nonterminating_plant_error_suggests_horizon():
    with pytest.raises(InputError, match="horizon"):
        evaluate_plant(make_plant(lambda state, action: (state, 0.0, False), horizon=None))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"outputs": {"u": (1, 0)}}, "low < high"),
        ({"outputs": ["u"]}, "map names to ranges"),
        ({"inputs": ["u"]}, '"u" is used twice'),
        ({"inputs": "x"}, "inputs must name"),
        ({"horizon": 0}, "horizon must be"),
    ],
)
def test_invalid_declaration_error_states_the_constraint(overrides, message):
    with pytest.raises(InputError, match=message):
        make_plant(return_nan_at_step_4, **overrides)
