import numpy as np
import pytest

import hardwire
from hardwire.machine.size import code_bytes
from tests.support.servo_plants import DEAD_TIME, MIXER

pytestmark = pytest.mark.usefixtures("interpreted_plants", "short_scores")


def create_positioner(reset, period=np.inf):
    """Return an integrator that moves by at most 10 in a step, modulo `period`."""

    def step_positioner(state, action):
        position, target = state
        position += 10 * action[0]
        error = target - position
        if period < np.inf:
            position %= period
            error = (error + period / 2) % period - period / 2
        return (position, target), -abs(error), False

    return hardwire.Plant(
        reset,
        lambda state: state,
        step_positioner,
        inputs=["position", "target"],
        outputs={"speed": (-1.0, 1.0)},
        horizon=25,
    )


def run_positioner(machine, plant, state):
    """Return the first action from `state`, and the last step's reward."""
    run = machine.start()
    actions = []
    for _ in range(plant.horizon):
        actions.append(run.step(state))
        state, reward, _ = plant.step(state, actions[-1:])
    return actions[0], reward


def test_default_learner_nears_the_limit_that_the_dead_time_sets():
    result = hardwire.learn(MIXER, steps=40_000, workers=1)
    # Two errors of 0.5 on average persist for the dead time, and then fall at a limited rate.
    assert -(DEAD_TIME + 3) < result.score < -DEAD_TIME * 0.8
    assert result.figures["structure"]["setpoints"] == {"b": "e", "c": "a"}
    assert result.figures["structure"]["roles"]["f"] == "feedforward"
    assert "b follows e" in result.format_summary()["roles"]
    assert result.machine.blocks
    assert result.machine.delay_lengths


def test_size_limits_and_output_limits_hold():
    result = hardwire.learn(
        MIXER, method="identification", steps=15_000, max_bytes=600, weight_bits=3, smooth=0.5
    )
    assert code_bytes(result.machine) <= 600
    for element in result.machine.iterate_elements():
        for term in filter(lambda term: term.weight, element.terms):
            assert abs(term.weight) // (term.weight & -term.weight) < 2**3
    assert all(output.rate for output in result.machine.outputs)
    assert result.score > -45  # A zero action returns about -60.


@pytest.mark.parametrize("shape", [None, "pid"])
def test_angle_is_approached_across_the_wraparound(shape):
    plant = create_positioner(lambda: tuple(np.random.uniform(0, 360, 2)), period=360)
    machine = hardwire.learn(plant, wrap={"position": 360}, shape=shape, steps=8_000).machine
    first_action, last_reward = run_positioner(machine, plant, (350.0, 20.0))
    assert first_action > 0
    assert last_reward > -2


def test_difference_of_large_counters_keeps_every_count():
    def reset_axis():
        target = float(np.random.randint(10**8))
        return target + np.random.randint(-100, 101), target

    plant = create_positioner(reset_axis)
    machine = hardwire.learn(plant, steps=8_000).machine
    _, last_reward = run_positioner(machine, plant, (50_000_070.0, 50_000_001.0))
    assert last_reward > -2


def test_small_offset_of_large_readings_is_resolved_and_faulty_readings_are_not_fitted():
    def observe_lag(state):
        level, setpoint = state
        return -127.0 if np.random.random() < 0.01 else 1e6 + level, 1e6 + setpoint

    def step_lag(state, action):
        level, setpoint = state
        level += 0.2 * (2 * action[0] - level)
        return (level, setpoint), -abs(level - setpoint), False

    plant = hardwire.Plant(
        lambda: (0.0, np.random.uniform(-1, 1)),
        observe_lag,
        step_lag,
        inputs=["level", "setpoint"],
        outputs={"valve": (-1.0, 1.0)},
        horizon=40,
    )
    options = {"valid_range": {"level": (1e6 - 3, 1e6 + 3)}, "on_fault": {"level": "hold"}}
    # A zero action returns -20.
    assert hardwire.learn(plant, method="identification", steps=10_000, **options).score > -2


def test_budget_that_is_too_small_for_identification_goes_to_the_population():
    staged, alone = (hardwire.learn(MIXER, method=m, steps=3000) for m in (None, "population"))
    assert staged.machine.states == alone.machine.states
    assert staged.steps == alone.steps


def test_unstable_plant_with_a_constant_reward_is_stabilized_without_its_velocity():
    def step_pole(state, action):
        angle, rate = state
        rate += 0.05 * (10 * np.sin(angle) + 2 * rate + 20 * action[0])  # Negative damping.
        angle += 0.05 * rate
        return (angle, rate), 1.0, abs(angle) > 0.6

    plant = hardwire.Plant(
        lambda: (np.random.uniform(-0.1, 0.1), 0.0),
        lambda state: state[:1],
        step_pole,
        inputs=["angle"],
        outputs={"torque": (-1.0, 1.0)},
        horizon=100,
    )
    result = hardwire.learn(plant, method="identification", target=100, steps=60_000)
    assert result.reached
    assert result.machine.signals  # The velocity is a difference of angles.


def test_task_without_an_error_falls_through_after_few_steps():
    plant = hardwire.Plant(
        lambda: (np.random.normal(),),
        lambda state: state,
        lambda state, action: (state, -abs(action[0] - abs(state[0])), False),
        inputs=["context"],
        outputs={"answer": (0.0, 3.0)},
        horizon=5,
    )
    staged, alone = (
        hardwire.learn(plant, method=method, target=-2.2, steps=50_000)
        for method in (None, "population")
    )
    assert staged.machine.states == alone.machine.states
    assert "structure" not in staged.figures
    assert 0 < staged.steps - alone.steps < 1000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"setpoint": "e"}, "takes MEASUREMENT=INPUT"),
        ({"setpoint": {"z": "e"}}, 'there is no input "z"'),
        ({"setpoint": {"b": "ee"}}, "\"b\" needs an input or a finite number, not 'ee'"),
        ({"setpoint": {"b": "c", "c": 1}}, '"c" cannot be both a measurement and a set point'),
    ],
)
def test_invalid_setpoint_is_refused(options, message):
    with pytest.raises(hardwire.InputError, match=message):
        hardwire.learn(MIXER, **options)


def test_discrete_output_is_refused():
    with pytest.raises(hardwire.InputError, match='continuous outputs, and "action" is discrete'):
        hardwire.learn("CartPole-v1", method="identification")
