"""Inferred valid ranges, on plants whose closed loop reaches states that random actions do not."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import hardwire
from hardwire.machine import Input, Integers, Linear, Output, Scaled
from hardwire.policies.valid_ranges import get_valid_range, propose_inputs
from hardwire.ports.input_quantization import encode_reading, infer_valid_range, make_inputs
from hardwire.ports.port import Port
from hardwire.rollout.executor import RolloutExecutor
from hardwire.rollout.runner import RolloutRunner
from hardwire.sources.plant.interpreted import InterpretedPlant
from hardwire.training.config import TrainingConfig
from hardwire.training.range_fitting import RangeFitter
from tests.support.parts import make_element, make_law_machine

READINGS = st.floats(-1e12, 1e12) | st.floats(-10, 10)
INTERVALS = st.tuples(READINGS, READINGS).map(sorted)


def step_vehicle(state, action):
    """Move quickly only if all four motors are near full power, which random actions rarely are."""
    position = state[0] + 5 * (action.sum() / 4) ** 12
    return (position,), -abs(position - 300), False


VEHICLE = hardwire.Plant(
    lambda: (np.random.uniform(0, 1),),
    lambda state: state,
    step_vehicle,
    inputs=["position"],
    outputs={f"motor{index}": (0, 1) for index in range(4)},
    horizon=120,
)


def simulate_faults(machine, plant, episode_count=20):
    """Return the number of steps with a fault, and the final state of the last episode."""
    np.random.seed(1)
    fault_count = 0
    for _ in range(episode_count):
        run = machine.start()
        state = plant.reset()
        for _ in range(plant.horizon):
            state = plant.step(state, np.array(run.step(plant.observe(state))))[0]
            fault_count += run.missing
    return fault_count, state


@pytest.mark.parametrize(
    "budget",
    [{"steps": 1_500_000, "seed": 2}, {"method": "population"}],
    ids=["steps", "no budget"],
)
def test_inferred_range_covers_closed_loop_readings(budget):
    result = hardwire.learn(VEHICLE, **budget)
    fault_count, (position,) = simulate_faults(result.machine, VEHICLE)
    assert fault_count == result.detail.faulty_episodes == 0
    assert position == pytest.approx(300, abs=30)
    assert result.steps <= budget.get("steps", np.inf)
    assert "inferred for position" in result.format_summary()["ranges"]


def test_inferred_range_covers_a_growing_input_with_a_small_budget():
    plant = hardwire.Plant(
        lambda: (0.0,),
        lambda state: state,
        lambda state, action: (
            (state[0] + (action[0] > 0.99) * (1 + state[0] / 100),),
            action[0],
            False,
        ),
        inputs=["distance"],
        outputs={"throttle": (0, 1)},
        horizon=600,
    )
    result = hardwire.learn(plant, steps=20_000)
    assert result.detail.faulty_episodes == 0
    assert result.score > 500
    assert result.steps <= 20_000


def test_explicit_range_is_enforced_and_its_faults_are_reported():
    result = hardwire.learn(VEHICLE, valid_range={"position": (-5, 0.5)}, steps=20_000)
    assert get_valid_range(result.machine.inputs[0]) == (-5, 0.5)
    assert 400 < result.figures["faulty_episodes"] <= 1000
    assert "outside its valid range" in result.format_summary()["faults"]
    assert "ranges" not in result.format_summary()


def test_measurement_range_covers_set_points_that_no_episode_reaches():
    plant = hardwire.Plant(
        lambda: (20.0, np.random.uniform(400, 600)),
        lambda state: state,
        lambda state, action: ((state[0] + 0.5 * action[0], state[1]), state[0] - state[1], False),
        inputs=["air", "setpoint"],
        outputs={"heater": (0, 1)},
        horizon=50,
    )
    run = hardwire.learn(plant, steps=20_000).machine.start()
    for reading in ((20, 400), (600, 600)):
        run.step(reading)
        assert not run.missing


def test_declared_range_becomes_the_valid_range():
    plant = dataclasses.replace(VEHICLE, inputs={"position": (-100, 700)})
    machine = hardwire.learn(plant, steps=100_000).machine
    assert get_valid_range(machine.inputs[0]) == (-100, 700)


@pytest.mark.parametrize("method", ["population", "planning", "competition"])
def test_every_method_protects_each_input(method):
    machine = hardwire.learn("CartPole-v1", method=method, steps=3000).machine
    run = machine.start()
    for reading in ([0, 0, 0.1, 1], *[[0, 0, 0.1, 1e4]] * 3):
        action = run.step(reading)
    assert (action, run.faults) == (0, ("obs3",))


def test_discrete_observations_are_protected():
    machine = hardwire.learn(gym.make("FrozenLake-v1"), steps=3000).machine
    assert (machine.inputs[0].coder, machine.inputs[0].on_fault) == (Integers(16), "safe")


@pytest.mark.parametrize(("low", "high"), [(19, 22), (20, 90), (0, 240), (-5, 35)])
def test_inferred_temperature_range_covers_subzero_readings_but_not_the_error_code(low, high):
    valid_low, valid_high = infer_valid_range(low, high)
    assert -127 < valid_low < -10
    assert valid_high > 2 * high


@given(INTERVALS, INTERVALS, st.booleans())
@example([0.0, 0.0], [0.0, 5e-324], False)
def test_first_proposal_covers_all_readings(explored, closed_loop, is_integer):
    port = Port("x", integer=is_integer)
    machine = make_law_machine(0, inputs=make_inputs([port], np.array(explored)[:, None]))
    (input_spec,) = next(propose_inputs(machine, [port], np.array([closed_loop])), machine.inputs)
    coder = input_spec.coder
    for reading in (*explored, *closed_loop):
        assert coder.low <= encode_reading(coder, reading) <= coder.high


def list_proposed_coders(coder, low, high):
    machine = make_law_machine(0, inputs=[Input("x", coder, on_fault=5)])
    proposals = list(propose_inputs(machine, [Port("x")], np.array([[low, high]])))
    for (input_spec,) in proposals:
        assert (input_spec.on_fault + input_spec.coder.zero) * input_spec.coder.scale <= 5
    return [input_spec.coder for (input_spec,) in proposals]


def test_input_that_would_lose_resolution_is_next_proposed_as_wide():
    coarse, wide, _ = list_proposed_coders(Linear(0, 0, -1000, 1000), 0, 1e6)
    assert (coarse.k < 0, coarse.is_wide) == (True, False)
    assert (wide.k, wide.zero, wide.high > 1e6) == (0, 0, True)


def test_wide_input_keeps_its_resolution():
    (coder,) = list_proposed_coders(Linear(0, 0, -1000, 10**6), 0, 1e8)
    assert (coder.k, coder.high > 1e8) == (0, True)
    assert list_proposed_coders(coder, 0, 1e10) == []
    assert list_proposed_coders(Linear(0, 0, 0, 2**28 - 1, 2**28), 0, 2**32) == []


def test_range_fitting_makes_inputs_wide_if_coarser_codes_lower_the_score():
    def reset_state():
        target = float(np.random.randint(0, 10**6))
        return target + np.random.randint(-200, 201), target

    def step_axis(state, action):
        position = state[0] + action[0]
        return (position, state[1]), -abs(state[1] - position), False

    plant = hardwire.Plant(
        reset_state, tuple, step_axis, inputs=["x", "target"], outputs={"y": (-999, 999)}, horizon=5
    )
    inputs = [Input(name, Linear(0, 0, -1000, 1000), on_fault="safe") for name in ("x", "target")]
    outputs = [Output("y", Scaled(1, -999, 999))]
    machine = make_law_machine(make_element(target=1, x=-1), inputs=inputs, outputs=outputs)
    with RolloutExecutor(InterpretedPlant(plant, "axis", None), 1) as executor:
        fitter = RangeFitter(TrainingConfig(), machine, None)
        assert fitter.widen_ranges(RolloutRunner(executor), np.arange(20))
    run = fitter.machine.start()
    assert (run.step((900_001, 900_004)), run.missing) == (3, False)
