"""Assumptions about undocumented parts of other libraries, which a new release may break.

The use of Numba's compiler passes and error messages is tested in plant/test_equivalence.py.
"""

import importlib.util
import inspect
from pathlib import Path

import gymnasium as gym
import pytest
from numba.cpython import randomimpl

from hardwire.sources.gymnasium import wrappers
from hardwire.sources.plant import compiled_random
from hardwire.sources.teacher import stable_baselines


def test_time_limit_attribute_is_readable_without_a_spec():
    wrapper = gym.wrappers.TimeLimit(gym.Env(), 17)
    assert wrapper.spec is None
    assert wrappers.get_max_episode_steps(wrapper) == 17


def test_classified_gymnasium_wrappers_define_step_or_reset():
    for name in wrappers._SINGLE_STEP | wrappers._REPEATING:
        package, _, class_name = name.partition(".")
        if package == "gymnasium":
            cls = getattr(gym, class_name, None) or getattr(gym.wrappers, class_name)
            assert vars(cls).keys() & {"step", "reset"}, name


def test_offsets_match_numba_random_state_layout():
    index, words, has_gauss, gauss, *_ = map(str, randomimpl.rnd_state_t.elements)
    assert (index, words, has_gauss, gauss) == ("i32", "[624 x i32]", "i32", "double")
    assert compiled_random._HAS_GAUSS == compiled_random._FIRST_WORD + 624
    assert 8 * compiled_random._NEXT_GAUSS == 4 * (compiled_random._HAS_GAUSS + 1)


def test_fmpy_solver_keeps_callbacks_in_replaceable_attributes():
    from fmpy.sundials import CVodeSolver

    assert {"f", "g", "step"} <= vars(CVodeSolver).keys()
    constructor_source = inspect.getsource(CVodeSolver.__init__)
    for name in ("get_x", "set_x", "get_dx", "get_z", "get_nominals", "set_time"):
        assert f"self.{name} = {name}" in constructor_source


def find_package_directory(package):
    """Locate `package` without importing it, since importing PyTorch takes seconds."""
    spec = importlib.util.find_spec(package)
    if spec is None:
        pytest.skip(f"{package} is not installed")
    return Path(spec.origin).parent


def test_stable_baselines_model_keeps_its_last_observations():
    directory = find_package_directory("stable_baselines3")
    source = (directory / "common" / "base_class.py").read_text()
    assert "self._last_obs = self.env.reset()" in source
    assert "self._last_original_obs = self._vec_normalize_env.get_original_obs()" in source


@pytest.mark.parametrize("package", ["stable_baselines3", "sb3_contrib"])
def test_stable_baselines_policy_modules_exist(package):
    directory = find_package_directory(package)
    for module_name in stable_baselines._ALGORITHMS:
        if module_name.startswith(package):
            assert directory.parent.joinpath(*module_name.split(".")).with_suffix(".py").is_file()
