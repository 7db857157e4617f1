import dataclasses
import functools
import math

import gymnasium as gym
import numpy as np
import pytest

import hardwire
from examples.oven import oven
from examples.pendulum import pendulum
from hardwire.machine.size import code_bytes
from tests.support.c import measure_cortex_m0_bytes
from tests.support.worlds import compute_mean_return, make_cart

learn_with_population = functools.partial(hardwire.learn, method="population")


def test_reached_target_holds_on_held_out_seeds_in_a_gymnasium_loop():
    result = learn_with_population("CartPole-v1", workers=1)
    assert result.reached
    assert compute_mean_return(result.machine, gym.make("CartPole-v1"), range(30)) >= 475


def test_memory_compensates_for_unobserved_velocities():
    env = gym.wrappers.TransformObservation(
        gym.make("CartPole-v1"), lambda observation: observation * [1, 0, 1, 0], None
    )
    machine = learn_with_population(env, workers=1).machine
    assert machine.signals
    assert compute_mean_return(machine, env, range(20)) >= 475


def test_swing_up_transfers_from_the_plant_to_the_gymnasium_pendulum(tmp_path):
    machine = learn_with_population(pendulum, target=-200).machine
    assert hardwire.evaluate(machine, "Pendulum-v1").mean >= -200
    assert measure_cortex_m0_bytes(tmp_path, [machine])[0] <= code_bytes(machine) <= 400


def test_target_is_reached_despite_a_constant_step_reward():
    assert learn_with_population("MountainCar-v0", target=-150, steps=200_000).reached


def test_score_is_invariant_to_input_scale_and_offset():
    unit_score, pascal_score = (
        learn_with_population(source, steps=500_000).score
        for source in (make_cart(), make_cart(40, 101_325))
    )
    assert pascal_score == pytest.approx(unit_score, rel=0.03)
    assert unit_score > -4  # The zero policy returns -20.


def test_set_point_is_tracked_without_steady_state_error():
    run = learn_with_population(oven, steps=2_000_000).machine.start()
    state = (20.0, 20.0, 70.0)
    for _ in range(400):
        state, reward, _ = oven.step(state, [run.step(state[1:])])
    assert reward > -0.1


def test_second_state_is_used_to_latch_a_cue():
    """The optimal policy pushes from step 3 on, but only if step 0 showed a flash."""

    def step_plant(state, action):
        time, cue = state
        return (time + 1, cue), float(action[0] == (cue if time >= 3 else 0)) - 1, False

    source = hardwire.Plant(
        lambda: (0, np.random.randint(2)),
        lambda state: (float(state[1] and state[0] == 0), state[0] / 9),
        step_plant,
        inputs=["flash", "clock"],
        outputs={"arm": ["rest", "push"]},
        horizon=10,
    )
    assert len(learn_with_population(source, target=-0.01).machine.states) > 1
    assert len(learn_with_population(source, steps=50_000, states=1).machine.states) == 1


def test_irrelevant_input_is_pruned():
    noisy_cart = dataclasses.replace(
        make_cart(),
        observe=lambda state: (state[0], state[1], np.random.normal()),
        inputs=["position", "speed", "noise"],
    )
    machine = learn_with_population(noisy_cart).machine
    assert "noise" not in {
        term.of for element in machine.iterate_elements() for term in element.terms
    }


def test_max_bytes_and_weight_bits_bound_the_result(tmp_path):
    result = learn_with_population(oven, steps=1_000_000, max_bytes=260, weight_bits=1)
    assert measure_cortex_m0_bytes(tmp_path, [result.machine])[0] <= 260
    weights = {
        abs(term.weight) for element in result.machine.iterate_elements() for term in element.terms
    }
    assert all(math.log2(weight) % 1 == 0 for weight in weights)
    assert result.score > -1500  # With the heater off, the return is -12,000.
    with pytest.raises(hardwire.InputError, match="`max_bytes=10` is too small"):
        learn_with_population(oven, max_bytes=10)


def test_result_outperforms_the_zero_policy_when_control_effort_is_expensive():
    """The optimal outputs are 0.1 times the first input. The zero policy returns -0.6."""

    def step_plant(state, action):
        cost = 0.0
        for i in range(6):
            cost += (action[i] - 0.1 * state[0]) ** 2
        return state, -cost, False

    source = hardwire.Plant(
        lambda: (np.random.normal(), np.random.normal(), np.random.normal(), np.random.normal()),
        lambda state: state,
        step_plant,
        inputs=list("abcd"),
        outputs=dict.fromkeys("uvwxyz", (-1.0, 1.0)),
        horizon=10,
    )
    assert learn_with_population(source, steps=40_000).score > -0.3
