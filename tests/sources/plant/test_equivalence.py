"""A compiled plant either agrees with its Python functions or falls back to them."""

import importlib
import inspect
import math
import random

import numba
import numpy as np
import pytest

import hardwire
from hardwire.machine import (
    Assign,
    Element,
    Input,
    Linear,
    Link,
    Machine,
    Output,
    Scaled,
    State,
    Term,
)
from hardwire.rollout.simulator import RolloutRequest
from hardwire.sources.loader import open_simulator
from hardwire.sources.plant.calls import Call
from hardwire.sources.plant.checked_compiler import ArithmeticMismatch
from hardwire.sources.plant.closure_capture import ClosureCapture
from hardwire.sources.plant.compiled_random import seed_compiled_generators
from hardwire.sources.plant.equivalence import find_difference
from hardwire.sources.plant.interpreted import InterpretedPlant
from hardwire.sources.plant.locations import describe_compile_error


def format_location(function, offset):
    return f"test_equivalence.py:{inspect.getsourcelines(function)[1] + offset} "


def apply_operation(operation, x, y):
    if operation == 0:
        return x**y
    if operation == 1:
        return x * y
    if operation == 2:
        return x << y
    if operation == 3:
        return max(0.0, math.sqrt(x))
    if operation == 4:
        return min(1.0, math.exp(x))
    return int(x * 1e18)


@pytest.mark.parametrize(
    ("operation", "valid", "invalid"),
    [
        (0, (-1, -3), (2, -4)),
        (0, (10, 18), (10, 20)),
        (1, (2**31, 2**31), (2**32, 2**31)),
        (2, (1, 62), (1, 63)),
        (3, (0, 0), (-1, 0)),
        (4, (-1000, 0), (1000, 0)),
        (5, (9, 0), (10, 0)),
    ],
)
def test_checked_arithmetic_matches_python_or_raises_with_location(
    operation, valid, invalid, compiled_operation
):
    assert compiled_operation(operation, *valid) == apply_operation(operation, *valid)
    line = format_location(apply_operation, min(2 + 2 * operation, 11))
    with pytest.raises(ArithmeticMismatch, match=line):
        compiled_operation(operation, *invalid)


@pytest.fixture(scope="module")
def compiled_operation():
    return ClosureCapture(apply_operation).functions[0]


def test_float_of_bool_compiles_in_captured_functions():
    def convert_values(x):
        def compute_indicator(value):
            return float(value > 0)

        other_uses = float("inf"), float(3), float(x), np.ones(1, float)[0]
        return float(x > 1), compute_indicator(x), other_uses

    (compiled_function,) = ClosureCapture(convert_values).functions
    assert compiled_function(0.5) == (0.0, 1.0, (math.inf, 3.0, 0.5, 1.0))


def test_float_of_bool_is_not_added_to_other_numba_code():
    """Numba rejects this call. If a release accepts it, `_PromoteFloatArguments` is obsolete."""
    importlib.import_module("hardwire.sources.plant.compiled")
    with pytest.raises(numba.TypingError, match="float"):
        numba.njit(lambda x: float(x > 1))(0.5)


def test_compiled_stdlib_random_matches_cpython():
    def sample_values():
        return random.random(), random.gauss(1.0, 2.0), random.gauss(0.0, 1.0)

    (compiled_sample,) = ClosureCapture(sample_values).functions
    for seed in (0, 2**31 - 1):
        generator = random.Random(seed)
        seed_compiled_generators(seed)
        expected = generator.random(), generator.gauss(1, 2), generator.gauss()
        assert compiled_sample() == pytest.approx(expected, rel=1e-14)


def test_jitted_helper_uses_random_stream_of_its_caller():
    draw_noise = numba.njit(lambda: np.random.random())
    (reference,) = ClosureCapture(
        lambda: (np.random.random(), draw_noise())
    ).get_reference_functions()
    np.random.seed(3)
    assert reference() == tuple(np.random.RandomState(3).random(2))


def iterate_map(function, x):
    for _ in range(200):
        x = function(x)
    return x


def compare_iterations(function):
    compiled_functions = ClosureCapture(function).functions

    def run_python(substitute):
        np.random.seed(0)
        iterate_map(substitute, 0.3)

    return find_difference([function], compiled_functions, run_python, 0)


def test_rounding_error_amplified_by_chaotic_map_is_tolerated():
    def advance_state(x):
        return 0.999 * (4 * x**3 - 3 * x)

    assert abs(iterate_map(advance_state, 0.3) - iterate_map(numba.njit(advance_state), 0.3)) > 1e-3
    assert compare_iterations(advance_state) is None


COUNTS = np.array([100, 120], np.int8)


@pytest.mark.filterwarnings("ignore:overflow")
def test_difference_is_located_at_first_differing_assignment():
    def advance_state(x):
        decayed = 0.5 * x + np.random.random()
        total = COUNTS[0] + COUNTS[1]
        return decayed + total

    assert compare_iterations(advance_state).startswith(format_location(advance_state, 2))


@pytest.mark.parametrize(
    ("expected", "actual", "is_mismatch"),
    [
        ((1e6, 1e-11), (1e6, -1e-11), False),
        ((1e6, 1e-3), (1e6, 2e-3), True),
        ((10**9,), (10**9 + 1,), True),
        ((math.nan,), (math.nan,), False),
        (np.float32([0.1]), np.nextafter(np.float32([0.1]), 1), False),
        ((np.float32(1e8),), (1e8 + 1,), True),
    ],
)
def test_state_comparison_tolerates_only_rounding_error(expected, actual, is_mismatch):
    assert bool(Call(0, (), expected).describe_mismatch(actual)) == is_mismatch


def test_compile_error_has_source_line_and_no_object_address():
    generator = np.random.default_rng()

    def sample_values():
        return generator.normal()

    with pytest.raises(numba.NumbaError) as exception_info:
        ClosureCapture(sample_values).functions[0]()
    message = describe_compile_error(exception_info.value)
    assert format_location(sample_values, 1) in message
    assert "Generator" in message
    assert "0x" not in message


def reset():
    return 0, np.random.randint(0, 1000)


def step(state, action):
    """Differ from Numba in one episode of 1,000, and after 20 steps at an action of 0.3125."""
    count, episode_id = state
    action[0] *= 16
    count = count + 1 if action[0] == 5 else 0
    reward = 2 ** -(episode_id // 999) - abs(action[0] - 5)
    if count > 20:
        reward += COUNTS[0] + COUNTS[1]
    return (count, episode_id), reward, False


PLANT = hardwire.Plant(
    reset, lambda state: 0.0, step, inputs=["x"], outputs={"u": (0, 1)}, horizon=22
)


def create_constant_machine(sixteenths):
    element = Element((Term(1, "x"),), bias=sixteenths, low=0, high=16)
    return Machine(
        inputs=[Input("x", Linear(8))],
        outputs=[Output("u", Scaled(1 / 16, 0, 1))],
        states=[State("s", [Link(do=[Assign("u", element)], to="s")])],
    )


def test_episode_with_arithmetic_mismatch_is_rerun_in_python(caplog):
    rare_seed = next(
        seed for seed in range(10_000) if np.random.RandomState(seed).randint(1000) == 999
    )
    simulator = open_simulator(PLANT)
    request = RolloutRequest.from_machine(
        create_constant_machine(4), np.array([0, rare_seed, 1, rare_seed]), record_steps=1
    )
    result = simulator.run_episodes(request)
    assert simulator.capabilities.has_low_step_cost
    assert result.returns.tolist() == [0, -11, 0, -11]
    assert result.traces[:, 0, 1].tolist() == [0.25] * 4
    (message,) = caplog.messages
    assert format_location(step, 5) in message


@pytest.mark.filterwarnings("ignore:overflow")
def test_plant_that_falls_back_declares_the_capabilities_of_python(monkeypatch):
    monkeypatch.setattr("hardwire.sources.plant.equivalence.locate_difference", lambda *_: "step()")
    simulator = open_simulator(PLANT)
    request = RolloutRequest.from_machine(create_constant_machine(5), np.arange(1))
    assert not simulator.verify_episodes(request)
    assert not simulator.needs_verification
    assert not simulator.capabilities.has_low_step_cost
    assert not simulator.capabilities.allows_threads


@pytest.mark.filterwarnings("ignore:overflow")
def test_mismatch_reached_only_by_evaluated_policy_triggers_fallback(caplog, monkeypatch):
    monkeypatch.setattr("hardwire.sources.plant.equivalence.locate_difference", lambda *_: "step()")
    machine = create_constant_machine(5)
    wrapped_sum = 220 - 256
    assert hardwire.evaluate(machine, PLANT, episodes=2).mean == 22 + 2 * wrapped_sum
    assert "plain Python" in caplog.text

    # That machine is optimal for the compiled plant, but not for the Python plant.
    result = hardwire.learn(PLANT, start=machine, steps=5000, workers=1)
    assert "Learning starts again" in caplog.text
    reference = InterpretedPlant(PLANT, "reference", None)
    (expected,) = reference.run_episodes(
        RolloutRequest.from_machine(result.machine, np.zeros(1, np.int64))
    ).returns
    assert result.score == pytest.approx(expected, abs=0.2)
