"""Tests of the five feedback methods, the encodings, the curriculum and adaptation analysis."""

import dataclasses
import itertools
import json
import re

import gymnasium as gym
import numpy as np
import pytest

import hardwire
from benchmarks.threshold.common import create_trainer
from benchmarks.threshold.control import compute_crossing_time
from examples import boat, third_order
from examples.dock import dock
from hardwire import InputError
from hardwire.config.options import parse_options
from hardwire.export import export
from hardwire.policies.encodings import ENCODINGS, build_codebook
from hardwire.sources.loader import open_simulator
from tests.support.c import run_tool
from tests.support.cli import run_command
from tests.support.worlds import ScriptedEnv, make_cart

pytestmark = pytest.mark.usefixtures("short_scores")

DAMPED_PLANT = dataclasses.replace(third_order.plant, reset=lambda: third_order.reset(0.0))
UNIFORM_INPUT_PLANT = hardwire.Plant(
    lambda: 0.0,
    lambda state: np.random.uniform(0, 4),
    lambda state, action: (state, 0.0, False),
    inputs={"x": (0, 4)},
    outputs={"y": ["a", "b", "c", "d"]},
    horizon=50,
)


def test_codebooks_match_the_standard_encodings():
    def format_codewords(encoding):
        return [
            "".join("1" if bit > 0 else "0" for bit in reversed(codeword))
            for codeword in build_codebook(encoding, 4).tolist()
        ]

    assert format_codewords("thermometer") == ["000", "001", "011", "111"]
    assert format_codewords("one-hot") == ["0001", "0010", "0100", "1000"]
    assert format_codewords("binary") == ["00", "01", "10", "11"]
    assert format_codewords("gray") == ["00", "01", "11", "10"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_encoding_learns_the_identity_map_between_levels(encoding):
    teacher_thresholds = [1.0, 2.0, 3.0]

    def get_level(observation):
        return int(np.searchsorted(teacher_thresholds, observation[0], "right"))

    simulator = open_simulator(UNIFORM_INPUT_PLANT)
    trainer = create_trainer(simulator, 0, "example", code=encoding, levels=4, teacher=get_level)
    trainer.train_episodes(4)

    # A teacher that switches at the encoder's own thresholds can be represented exactly.
    machine = trainer.feedback.architecture.machine
    coder = machine.inputs[0].coder
    teacher_thresholds[:] = [
        ((1 - signal.element.bias) / 2 + coder.zero) * coder.scale for signal in machine.signals[:3]
    ]
    trainer.train_episodes(40)
    run = trainer.feedback.build_machines()[0].start()
    assert [run.step([value]) for value in (0.5, 1.5, 2.5, 3.5)] == ["a", "b", "c", "d"]


def test_competition_is_within_one_percent_of_the_optimal_crossing_time():
    optimal_time = min(map(compute_crossing_time, itertools.product((0, 1), repeat=8)))
    result = hardwire.learn(boat.boat, method="competition", steps=10_000)
    assert -result.score <= 1.01 * optimal_time


def test_triplicate_matches_bootstrap_with_deterministic_updates():
    simulator = open_simulator(boat.boat)
    bootstrap = create_trainer(simulator, 1, "bootstrap", probability=1)
    triplicate = create_trainer(simulator, 1, "triplicate", probability=1)
    expected_returns = bootstrap.train_episodes(200).returns.tolist()
    assert triplicate.train_episodes(200).returns.tolist() == expected_returns
    assert triplicate.feedback.build_machines() == bootstrap.feedback.build_machines()


def test_workspace_grows_with_the_interval_for_bootstrap_but_not_triplicate():
    simulator = open_simulator(boat.boat, parse_options(horizon=5000))

    def measure_workspace(method, interval):
        return create_trainer(simulator, 0, method, interval=interval).feedback.workspace.size

    assert measure_workspace("triplicate", 5000) == measure_workspace("triplicate", 10)
    assert measure_workspace("bootstrap", 5000) > 100 * measure_workspace("bootstrap", 10)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "competition"},
        {"method": "bootstrap"},
        {"method": "triplicate"},
        {"lyapunov": lambda observation: abs(observation[0] + 0.3 * observation[1])},
        {
            "method": "example",
            "teacher": lambda observation: "left" if observation[0] > 0 else "right",
        },
    ],
    ids=lambda options: options.get("method", next(iter(options))),
)
def test_each_feedback_method_regulates_the_damped_plant(options):
    result = hardwire.learn(DAMPED_PLANT, levels=4, target=-20, steps=400_000, **options)
    assert result.reached
    assert result.machine.adapt().step([0.1, 0, 0]) in ("left", "right")


def test_object_with_predict_method_is_a_teacher_for_a_gymnasium_environment():
    class Expert:
        def predict(self, observation, deterministic=False):
            return int(observation[2] + 0.5 * observation[3] + 0.05 * observation[1] > 0), None

    options = {
        "method": "example",
        "teacher": Expert(),
        "target": 100,
        "steps": 100_000,
        "horizon": 150,
    }
    assert hardwire.learn("CartPole-v1", **options).reached


def test_learn_command_loads_a_teacher_from_a_file(tmp_path):
    teacher_path = tmp_path / "teacher.py"
    teacher_path.write_text("def steer_boat(observation):\n    return int(observation[1] < 10)\n")
    result = run_command(
        "learn", "examples/boat.py:boat", "--teacher", f"{teacher_path}:steer_boat",
        "--steps", 3000, "--method", "example", "--levels", "distance=2",
        "--out", tmp_path / "out", "--json",
    )  # fmt: skip
    assert json.loads(result.out)["score"] == pytest.approx(
        -compute_crossing_time([1, 1, 0, 1, 0, 1, 0, 1])
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "example"}, "requires `teacher`"),
        ({"method": "lyapunov"}, "requires `lyapunov`"),
        ({"method": "example", "teacher": lambda observation: 1 / 0}, "ZeroDivisionError"),
        ({"method": "example", "teacher": lambda observation: "sideways"}, "cannot take"),
        ({"method": "example", "teacher": lambda observation: -1}, "cannot take"),
        ({"lyapunov": lambda observation: np.nan}, "returned NaN"),
        ({"method": "competition", "code": "grey"}, 'Did you mean "gray"'),
        ({"method": "competition", "levels": {"angel": 3}}, 'Did you mean "angle"'),
        ({"method": "competition", "interval": 3}, "is for `method` bootstrap or triplicate"),
        ({"tolerance": 1}, "reset to take a difficulty"),
    ],
)
def test_invalid_option_error_states_the_cause(options, message):
    with pytest.raises(InputError, match=message):
        hardwire.learn(boat.boat, steps=2000, **options)


@pytest.mark.parametrize("method", ["population", "competition"])
def test_thermometer_encoding_compiles_without_multiplication(method, tmp_path):
    machine = hardwire.learn(make_cart(), method=method, code="thermometer", steps=200_000).machine
    export(machine, "c", name="policy", out=tmp_path)
    source_path = tmp_path / "main.c"
    source_path.write_text(
        '#include "policy.h"\n'
        "int step_policy(policy_t *state, int16_t *inputs, int16_t *outputs) {\n"
        "    return policy_step(state, inputs, outputs);\n"
        "}\n"
    )
    assembly = run_tool("avr-gcc", "-mmcu=attiny85", "-std=c99", "-Os", "-S", "-o-", source_path)
    assert b"ret" in assembly
    assert not re.search(rb"__\w*mul", assembly)


def test_curriculum_converges_to_the_difficulty_where_error_equals_tolerance():
    # The error is twice the difficulty, independent of the controller.
    plant = hardwire.Plant(
        lambda difficulty: difficulty,
        lambda state: np.random.random(),
        lambda state, action: (state, -2 * state, False),
        inputs=["x"],
        outputs={"y": (0, 1)},
        horizon=5,
    )
    trainer = create_trainer(open_simulator(plant), 0, "bootstrap", tolerance=0.6)
    trainer.train_episodes(200)
    assert trainer.curriculum.difficulty == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("method", ["population", "planning", "sequence", "triplicate"])
def test_curriculum_sets_reset_options_but_score_uses_full_difficulty(method):
    difficulties = []

    class VariableDifficultyEnv(ScriptedEnv):
        def reset(self, *, seed=None, options=None):
            difficulties.append((options or {}).get("difficulty", 1))
            self.reward = lambda action: -difficulties[-1]
            return super().reset(seed=seed)

    env = VariableDifficultyEnv(gym.spaces.Discrete(2), gym.spaces.Discrete(2))
    assert hardwire.learn(env, method=method, tolerance=0.5, steps=3000).score == -5
    assert any(0 < difficulty < 1 for difficulty in difficulties)


def test_curriculum_uses_a_custom_error_function():
    plant = hardwire.Plant(
        lambda difficulty: difficulty,
        lambda state: state + 0.001 * np.random.random(),
        lambda state, action: (state, 0.0, False),
        inputs=["x"],
        outputs={"y": (0, 1)},
        horizon=5,
    )
    trainer = create_trainer(
        open_simulator(plant),
        0,
        "bootstrap",
        tolerance=2,
        error=lambda observation: 4 * observation[0],
    )
    trainer.train_episodes(300)
    assert trainer.curriculum.difficulty == pytest.approx(0.5, abs=0.01)


def test_curriculum_lets_the_default_learner_solve_the_sparse_reward_dock_task():
    assert hardwire.learn(dock, tolerance=0.6, target=-50, steps=10**7, seed=1).reached


def make_matching_plant(has_sparse_reward):
    """Return a plant whose last step rewards the fraction of steps on which key matched light.

    If `has_sparse_reward` is true, only an episode without a mismatch is rewarded.
    """

    def step_plant(state, action):
        light, error_count, time_step = state
        error_count += action[0] != light
        reward = 0.0
        if time_step == 29:
            reward = (error_count == 0) * 1.0 if has_sparse_reward else 1 - error_count / 30
        return (np.random.randint(8) % 2, error_count, time_step + 1), reward, False

    return hardwire.Plant(
        lambda: (np.random.randint(2), 0, 0),
        lambda state: state[0],
        step_plant,
        inputs={"light": ["off", "on"]},
        outputs={"key": ["up", "down"]},
        horizon=30,
    )


def test_adaption_classifies_initial_states_and_finds_pretraining_sequences():
    def make_easy_task():
        return make_matching_plant(has_sparse_reward=False)

    def make_hard_task():
        return make_matching_plant(has_sparse_reward=True)

    outcomes = hardwire.adaption(
        make_easy_task, make_hard_task, method="population", target=1, starts=8, episodes=10
    )
    assert len(outcomes) == 16
    for outcome in outcomes:
        assert outcome.satisfactory >= outcome.adapted <= outcome.potentially_adaptive
    easy_outcomes = outcomes[:8]
    hard_outcomes = outcomes[8:]
    # On both tasks, only the unique optimal policy is satisfactory.
    for easy_outcome, hard_outcome in zip(easy_outcomes, hard_outcomes, strict=True):
        assert easy_outcome.satisfactory == hard_outcome.satisfactory
    assert not easy_outcomes[0].satisfactory
    pretraining_sequences = {outcome.training for outcome in hard_outcomes}
    assert pretraining_sequences <= {(), ("make_easy_task",), None}
    assert ("make_easy_task",) in pretraining_sequences


def test_adaption_command_reports_reachable_and_unreachable_targets():
    result = run_command(
        "adaption", "examples/third_order.py", "--difficulty", 0, "--difficulty", 1,
        "--target", -40, "--target", 1, "--starts", 2, "--repeats", 4,
    )  # fmt: skip
    reachable_section, unreachable_section = result.out.split("difficulty 1\n")
    assert "potentially adaptive    2 of 2" in reachable_section
    assert "not trainable           2 of 2" in unreachable_section
