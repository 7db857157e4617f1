"""Imports of the modules in a source's directory, which is not left on `sys.path`."""

import importlib.util
import subprocess
import sys

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest

from hardwire import InputError
from hardwire.rollout.random_policy import create_random_request
from hardwire.sources import local_imports
from hardwire.sources.loader import find_function, open_simulator

ENVIRONMENT = """
import gymnasium as gym

class Env(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        import local_reward
        return 0, local_reward.REWARD, True, False, {}
"""
PLANT = """
import hardwire
from local_package.dynamics import step

plant = hardwire.Plant(
    lambda: 0.0, lambda state: state, step, inputs=["x"], outputs={"u": (0, 1)}, horizon=1
)
"""
DYNAMICS = """
def step(state, action):
    import local_reward
    return state, local_reward.REWARD, False
"""
REGISTRATION = """
import gymnasium as gym
gym.register("Local-v0", "local_environment:Env")
"""
WORKER = """
import pickle, sys
initial_path = list(sys.path)
simulator, request = pickle.load(sys.stdin.buffer)
print(simulator.run_episodes(request).returns[0], sys.path == initial_path)
"""
SOURCES = ["plant.py", "factory.py:make", "local_registration:Local-v0"]


@pytest.fixture(autouse=True)
def source_directory(tmp_path, monkeypatch):
    """The working directory, with sources whose step function imports a reward of 7."""
    files = {
        "plant.py": PLANT,
        "factory.py": "from local_environment import Env as make",
        "policy.py": "def get_reward():\n    import local_reward\n    return local_reward.REWARD",
        "local_package/__init__.py": "",
        "local_package/dynamics.py": DYNAMICS,
        "local_environment.py": ENVIRONMENT,
        "local_registration.py": REGISTRATION,
        "local_reward.py": "REWARD = 7.0",
    }
    directory = tmp_path / "source"
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
    monkeypatch.chdir(directory)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setattr(local_imports, "_directories", {})
    yield directory
    gym.registry.pop("Local-v0", None)
    for name in [name for name in sys.modules if name.startswith("local_")]:
        del sys.modules[name]


@pytest.mark.parametrize("source", SOURCES)
def test_deferred_sibling_import_works_after_sys_path_is_restored(source):
    initial_path = list(sys.path)
    simulator = open_simulator(source)
    assert sys.path == initial_path
    sys.modules.pop("local_reward", None)
    assert importlib.util.find_spec("local_reward") is None
    result = simulator.run_episodes(create_random_request(simulator, np.arange(1)))
    assert result.returns.tolist() == [7]


@pytest.mark.parametrize("source", ["plant.py", "local_registration:Local-v0"])
def test_sibling_imports_work_in_another_process(source, tmp_path):
    simulator = open_simulator(source)
    payload = cloudpickle.dumps((simulator, create_random_request(simulator, np.arange(1))))
    command = [sys.executable, "-c", WORKER]
    process = subprocess.run(command, input=payload, cwd=tmp_path, capture_output=True)
    assert process.stdout.split() == [b"7.0", b"True"], process.stderr.decode()


def test_deferred_import_prefers_sibling_to_module_on_sys_path(tmp_path):
    (tmp_path / "local_reward.py").write_text("REWARD = 1.0")
    sys.path.insert(0, str(tmp_path))
    assert find_function("teacher", "policy.py:get_reward")() == 7


def test_sys_path_is_restored_after_an_error(source_directory):
    (source_directory / "invalid.py").write_text("1 / 0")
    initial_path = list(sys.path)
    with pytest.raises(InputError, match="ZeroDivisionError"):
        open_simulator("invalid.py")
    assert sys.path == initial_path


def test_entry_that_source_file_adds_to_sys_path_is_kept(source_directory):
    (source_directory / "extended.py").write_text("import sys\nsys.path.append('library')")
    initial_path = list(sys.path)
    find_function("teacher", "extended.py:sys")
    assert sys.path == [*initial_path, "library"]
