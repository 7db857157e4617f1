"""Each method runs with each option that the option table allows it."""

import gymnasium as gym
import numpy as np
import pytest

import hardwire
from hardwire.config.options import OPTION_SPECS, ProblemKind
from hardwire.learners.registry import LEARNERS
from hardwire.machine.size import code_bytes

pytestmark = pytest.mark.usefixtures("short_scores")

STEP_BUDGET = 400
DISCRETE_ACTION_METHODS = ("planning", "sequence")
CONTINUOUS_OUTPUT_OPTIONS = {"smooth", "gain_spread"}
METHOD_INDEPENDENT_OPTIONS = {"parameters", "cluster", "executor", "resume", "episodes", "margins"}
"""These are consumed before or after training, and are tested with their consumers."""


class Integrator(gym.Env):
    """Drive the position to zero."""

    observation_space = gym.spaces.Dict(
        position=gym.spaces.Box(-10, 10, (1,), np.float64), alarm=gym.spaces.Discrete(2)
    )

    def __init__(self, is_discrete):
        self._is_discrete = is_discrete
        self.action_space = (
            gym.spaces.Discrete(3, start=-1) if is_discrete else gym.spaces.Box(-1, 1)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._position = self.np_random.uniform(-2, 2) * (options or {}).get("difficulty", 1)
        return self._get_observation(), {}

    def step(self, action):
        self._position += 0.5 * (action if self._is_discrete else float(action[0]))
        return self._get_observation(), -abs(self._position), False, False, {}

    def _get_observation(self):
        return {"position": np.array([self._position]), "alarm": int(self._position > 3)}


def measure_distance(observation):
    return abs(observation["position"][0])


def select_action(observation):
    return -1 if observation["position"][0] > 0 else 1


OPTION_VALUES = {
    "target": 0,
    "seconds": 60,
    "steps": STEP_BUDGET,
    "seed": 1,
    "workers": 1,
    "states": 4,
    "weight_bits": 6,
    "max_bytes": 5000,
    "discount": 0.8,
    "voters": 3,
    "code": "thermometer",
    "levels": 4,
    "bound": 7,
    "probability": 0.5,
    "interval": 2,
    "teacher": select_action,
    "lyapunov": measure_distance,
    "tolerance": 1.0,
    "error": measure_distance,
    "advice": ["when alarm = 1, always action = -1"],
    "delay": 1,
    "noise": 0.01,
    "gain_spread": 0.1,
    "smooth": 1.0,
    "dwell": 2,
    "safe": {"action": 0},
    "valid_range": {"position": (-9, 9)},
    "on_fault": {"position": "hold"},
    "stuck_after": {"position": 50},
    "wrap": {"position": 40},
    "setpoint": {"position": 0},
    "risk": True,
    "baseline": select_action,
    "horizon": 4,
}


def list_accepted_options(method):
    accepted = {
        name
        for name, spec in OPTION_SPECS.items()
        if ProblemKind.SIMULATOR in spec.kinds and (not spec.methods or method in spec.methods)
    }
    if method in DISCRETE_ACTION_METHODS:
        accepted -= CONTINUOUS_OUTPUT_OPTIONS
    return accepted - METHOD_INDEPENDENT_OPTIONS


@pytest.mark.parametrize("method", LEARNERS)
def test_method_runs_with_every_option_that_it_accepts(method):
    accepted = list_accepted_options(method)
    options = {name: value for name, value in OPTION_VALUES.items() if name in accepted}
    options |= {"method": method, "env_arg": {"is_discrete": method in DISCRETE_ACTION_METHODS}}
    if method == "model":  # Each real episode is followed by a whole search, so make them few.
        options["horizon"] = 100
        encoding_options = {name: options.pop(name) for name in ("code", "levels")}
        variants = [encoding_options, {"shape": "pid"}]
        results = [hardwire.learn(Integrator, **options, **more) for more in variants]
    elif method == "population":  # Its three initializers exclude one another.
        teacher_options = {"teacher": options.pop("teacher")}
        encoding_options = {name: options.pop(name) for name in ("code", "levels")}
        distilled = hardwire.learn(Integrator, **options, **teacher_options)
        variants = [encoding_options, {"shape": "pid"}, {"start": distilled.machine}]
        results = [distilled, *(hardwire.learn(Integrator, **options, **more) for more in variants)]
    else:
        results = [hardwire.learn(Integrator, **options)]

    recorded_options = {name for result in results for name in result.machine.origin.options}
    assert recorded_options == accepted - {"seed", "workers"}
    for result in results:
        assert 0 < result.steps <= STEP_BUDGET
        assert result.reached is False
        assert code_bytes(result.machine) <= 5000
        assert result.machine.inputs[0].stuck_after == 50
        assert len(result.machine.guards) >= 1
        assert result.figures["baseline"]["episodes"] == result.detail.episodes
