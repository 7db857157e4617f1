import numpy as np
import pytest

import hardwire
from hardwire.identification.arx import ArxRegression, compute_row_weights
from hardwire.identification.open_loop import explore_open_loop
from hardwire.identification.operands import Operand, OperandKind, OperandSpace
from hardwire.identification.recording import Recording
from hardwire.identification.single_loop import identify_single_loop
from hardwire.identification.structure import infer_structure
from hardwire.ports.setpoints import apply_setpoints
from hardwire.rollout.seeds import SeedPurpose, SeedStream
from tests.support.servo_plants import DEAD_TIME, MIXER, create_runner


def explore_plant(plant, repetitions=3, **options):
    runner = create_runner(plant, **options)
    seed_stream = SeedStream(0, SeedPurpose.SEARCH)
    parts = [explore_open_loop(runner, seed_stream) for _ in range(repetitions)]
    recording = Recording.from_parts(parts)
    return recording, infer_structure(recording, runner.simulator.inputs), runner.simulator.inputs


def fit_regression(plant):
    recording, structure, ports = explore_plant(plant)
    space = OperandSpace.from_structure(ports, structure, np.full(len(plant.outputs), 0.25), ())
    return ArxRegression(recording, space, compute_row_weights(recording, structure))


def create_lag(observe, compute_cost, gain=lambda reference: 1.0, horizon=50):
    """Return a first-order lag whose state is its level, a random reference and the step."""

    def step_lag(state, action):
        level, reference, step = state
        level += 0.3 * (gain(reference) * action[0] - level)
        return (level, reference, step + 1), -compute_cost(level, reference, step + 1), False

    def reset_lag():
        return 0.0, np.random.uniform(-1, 1), 0

    names = [f"input{i}" for i in range(len(observe(0.0, 0.0, 0)))]
    return hardwire.Plant(
        reset_lag,
        lambda state: observe(*state),
        step_lag,
        inputs=names,
        outputs={"u": (-2.0, 2.0)},
        horizon=horizon,
    )


def test_roles_and_pairs_come_from_the_data():
    _, structure, _ = explore_plant(MIXER)
    expected = ["setpoint", "measurement", "measurement", "unused", "setpoint", "feedforward"]
    assert list(structure.roles) == expected
    assert [error[:2] for error in structure.errors] == [(1, 4), (2, 0)]


def test_declared_setpoints_override_the_reward():
    _, structure, _ = explore_plant(
        MIXER, inputs=lambda ports: apply_setpoints(ports, {"b": "f", "C": 0.5})
    )
    errors = structure.cost.penalized_errors
    assert [error[:3] for error in errors] == [(1, 5, 0.0), (2, None, 0.5)]


@pytest.mark.parametrize("power", [1, 2])
def test_constant_setpoint_is_recovered_from_the_reward(power):
    plant = create_lag(lambda level, *_: (level,), lambda level, *_: abs(level - 0.8) ** power)
    (error,) = explore_plant(plant)[1].cost.penalized_errors
    assert error.constant == pytest.approx(0.8, abs=0.01)


def test_setpoint_that_changes_in_every_step_is_paired():
    def compute_setpoint(phase, step):
        return np.sin(3 * phase + step / 8)

    plant = create_lag(
        lambda level, phase, step: (compute_setpoint(phase, step), level),
        lambda level, phase, step: abs(level - compute_setpoint(phase, step)),
    )
    assert list(explore_plant(plant)[1].roles) == ["setpoint", "measurement"]


def test_two_measurements_may_follow_one_setpoint():
    def step_zones(state, action):
        levels, setpoint = state
        levels = levels + 0.3 * (np.asarray(action) - levels)
        return (levels, setpoint), -abs(levels - setpoint).sum(), False

    plant = hardwire.Plant(
        lambda: (np.zeros(2), np.random.uniform(-1, 1)),
        lambda state: (*state[0], state[1]),
        step_zones,
        inputs=["a", "b", "c"],
        outputs={"u": (-1.0, 1.0), "v": (-1.0, 1.0)},
        horizon=50,
    )
    assert [error[:2] for error in explore_plant(plant)[1].errors] == [(0, 2), (1, 2)]


def test_even_function_of_a_measurement_is_not_a_state():
    plant = create_lag(lambda level, *_: (level, np.cos(level)), lambda level, *_: level**2)
    assert list(explore_plant(plant)[1].roles) == ["measurement", "unused"]


def test_model_has_the_dead_time_and_the_steady_state_gain_of_the_plant():
    regression = fit_regression(MIXER)
    order = regression.select_order()
    model = regression.fit_model(order)
    error_states = [model.operands.index(Operand(OperandKind.ERROR, i)) for i in (1, 2)]
    responses = [np.zeros_like(model.b)]
    for _ in range(60):
        responses.append(model.a @ responses[-1] + model.b)
    levels = -np.array(responses)[:, error_states]
    np.testing.assert_allclose(levels[: DEAD_TIME + 1], 0, atol=0.02)
    np.testing.assert_allclose(levels[DEAD_TIME + 1], [[0.4, -0.2], [0.2, 0.4]], atol=0.02)
    np.testing.assert_allclose(levels[-1], [[2, -1], [1, 2]], atol=0.05)
    # The pipe starts empty, although the operating point was set to 0.25.
    np.testing.assert_allclose(regression.estimate_initial_action(order), 0, atol=0.02)
    assert regression.find_scheduling_inputs(order) == []


def test_input_that_multiplies_the_gain_is_a_scheduling_variable():
    plant = create_lag(
        lambda level, supply, _: (level, supply),
        lambda level, *_: abs(level - 0.5),
        gain=lambda supply: 2 + supply,
    )
    regression = fit_regression(plant)
    assert regression.find_scheduling_inputs(regression.select_order()) == [1]


@pytest.mark.parametrize("sign", [1, -1])
def test_single_loop_ignores_a_limited_variable_that_dominates_the_cost(sign):
    def step_converter(state, action):
        current, voltage, setpoint = state
        current += 0.5 * (sign * action[0] - voltage - 0.5 * current)
        voltage += 0.1 * (current - 0.2 * voltage)
        cost = abs(voltage - setpoint) + 100 * max(abs(current) - 0.5, 0)
        return (current, voltage, setpoint), -cost, False

    plant = hardwire.Plant(
        lambda: (0.0, 0.0, np.random.uniform(0.2, 0.8)),
        lambda state: state,
        step_converter,
        inputs=["current", "voltage", "setpoint"],
        outputs={"duty": (-1.0, 1.0)},
        horizon=100,
    )
    loop = identify_single_loop(create_runner(plant), SeedStream(0, SeedPurpose.SEARCH))
    assert (loop.error.measurement, loop.error.setpoint, loop.direction) == (1, 2, sign)


def test_doubtful_pair_exchanges_the_setpoints_of_two_measurements():
    _, structure, _ = explore_plant(MIXER)
    exchanged = structure.replace_pair(structure.errors[1]._replace(setpoint=4))
    assert [error[:2] for error in exchanged.errors] == [(1, 0), (2, 4)]
