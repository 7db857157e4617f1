"""Budgets, seeds, callbacks and option validation of the Python functions."""

import subprocess
import sys
import time

import gymnasium as gym
import pytest

import hardwire
from examples.pendulum import pendulum
from hardwire import InputError
from tests.support.worlds import make_cart


class RecordingWrapper(gym.Wrapper):
    """Records the seed of each episode, and calls `on_step(step_count)` before each step."""

    def __init__(self, env, on_step=lambda step_count: None):
        super().__init__(env)
        self.step_count = 0
        self.seeds = []
        self.on_step = on_step

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        return super().reset(seed=seed)

    def step(self, action):
        self.step_count += 1
        self.on_step(self.step_count)
        return super().step(action)


@pytest.mark.parametrize("steps", [100, 3000, 20_000])
def test_step_count_is_exact_and_within_budget(steps):
    env = RecordingWrapper(gym.make("CartPole-v1"))
    result = hardwire.learn(env, steps=steps, workers=1)
    assert result.steps <= steps
    assert result.steps + result.detail.steps == env.step_count
    assert result.reached is None


def test_score_uses_held_out_seeds():
    env = RecordingWrapper(gym.make("Pendulum-v1"))
    hardwire.learn(env, steps=10_000, workers=1)
    assert len(set(env.seeds[-100:]) - set(env.seeds[:-100])) == 100


def test_result_depends_on_seed_but_not_on_worker_count():
    serial, parallel, other_seed = (
        hardwire.learn(pendulum, steps=600_000, seed=seed, workers=workers)
        for seed, workers in ((5, 1), (5, 3), (6, 1))
    )
    assert serial.machine == parallel.machine
    assert serial.detail == parallel.detail
    assert serial.machine.states != other_seed.machine.states


def test_time_budget_stops_training_on_slow_simulator():
    env = gym.make("Pendulum-v1", max_episode_steps=20)
    env = RecordingWrapper(env, on_step=lambda _: time.sleep(0.002))
    result = hardwire.learn(env, seconds=1, workers=1)
    assert env.step_count < 1500  # Each step takes 2 ms or more.
    assert 2 <= result.detail.episodes < 100


def test_callback_receives_each_best_machine_and_can_stop_training():
    best_machines = []

    def record_machine(progress):
        best_machines.append(progress.machine)
        return len(best_machines) == 3

    result = hardwire.learn(make_cart(), callback=record_machine)
    assert len(best_machines) == 3
    assert result.machine.replace(origin=None) == best_machines[-1]


def test_keyboard_interrupt_saves_the_best_machine(tmp_path):
    def raise_interrupt(step_count):
        if step_count == 5000:
            raise KeyboardInterrupt

    env = RecordingWrapper(gym.make("CartPole-v1"), on_step=raise_interrupt)
    result = hardwire.learn(env, out=tmp_path)
    assert result.interrupted
    assert result.score > 50
    assert hardwire.load(tmp_path) == result.machine


def test_training_terminates_with_unreachable_target():
    assert hardwire.learn("CartPole-v1", horizon=30, target=31).reached is False


def test_origin_reproduces_the_machine():
    machine = hardwire.learn("Pendulum-v1", steps=5000, seed=4, env_arg={"g": 5.0}).machine
    origin = machine.origin
    assert hardwire.learn(origin.source, seed=origin.seed, **origin.options).machine == machine


@pytest.mark.parametrize("option", [{"noise": 1}, {"minimize": "x"}, {"time_column": "t"}])
def test_evaluate_rejects_option_that_does_not_apply_to_pomdp(option):
    machine = hardwire.load("tests/formats/1-graph.json")
    with pytest.raises(InputError, match="does not apply to a POMDP"):
        hardwire.evaluate(machine, "examples/pump.pomdp", **option)


def test_evaluate_rejects_machine_with_mismatched_inputs():
    with pytest.raises(InputError, match=r"has the inputs \(obs0, obs1, obs2, obs3\), but"):
        hardwire.evaluate(hardwire.learn(make_cart(), steps=5000).machine, "CartPole-v1")


@pytest.mark.parametrize(
    "options",
    [
        {"steps": 0},
        {"seconds": -1},
        {"target": float("nan")},
        {"seed": -1},
        {"workers": 0},
        {"weight_bits": 0},
        {"states": 1.5},
    ],
)
def test_invalid_option_error_starts_with_its_keyword(options):
    with pytest.raises(InputError, match=f"^`{next(iter(options))}` must be"):
        hardwire.learn("CartPole-v1", **options)


def test_write_report_rejects_unknown_and_inapplicable_options(tmp_path):
    machine = hardwire.load("tests/formats/1-loop.json")
    with pytest.raises(TypeError, match="no_such_option"):
        hardwire.write_report(machine, out=tmp_path, no_such_option=1)
    with pytest.raises(InputError, match="`baseline` does not apply to a report with no source"):
        hardwire.write_report(machine, out=tmp_path, baseline="nonsense")


def test_pomdp_planner_rejects_step_budget():
    with pytest.raises(InputError, match="`steps` does not apply to a POMDP"):
        hardwire.learn("examples/pump.pomdp", steps=100)


def test_submodules_load_lazily_and_native_output_is_diverted_to_stderr():
    script = (
        "import atexit, ctypes, hardwire\n"
        "from hardwire.cli.streams import divert_stdout\n"
        "with divert_stdout():\n"
        "    ctypes.CDLL(None).puts(b'native')\n"
        "    atexit.register(print, 'at exit')\n"
        "print(hardwire.export.export.__name__, hardwire.report.text.describe.__name__)\n"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout == "export describe\n"
    assert process.stderr == "native\nat exit\n"
