"""The five plants of benchmarks/plants.py, each with a PID and an LQG controller.

The PID is that of benchmarks/pid.py. The LQG's model is the plant's own difference equation. The pH
plant is linearized at a typical set point, and the slide's Coulomb friction is left to the load
estimate.
"""

import math
from functools import partial
from typing import NamedTuple

from benchmarks import pid
from benchmarks.classical import lqg
from benchmarks.classical.case import Baseline, Case
from benchmarks.classical.lqg import LinearModel, Weights
from benchmarks.plants import PLANTS

PH_SLOPE = 1 / (0.02 * 1.5) / math.cosh(1.5 * 0.75)
"""The derivative of the pH with respect to the excess of base, at pH 7 ± 0.75.

That is the mean distance of the set points from pH 7, where the curve is too steep to be typical.
"""

MODELS = {
    # The state is the temperature above ambient, and the heat.
    "barrel": LinearModel(
        a=[[1 - 5 / 300, 3.5 * 5 / 300 * (1 - 5 / 30)], [0, 1 - 5 / 30]],
        b=[3.5 * 5 / 300 * 5 / 30, 5 / 30],
        e=[-3.5 * 5 / 300, 0],
        delay=4,
        mean_load=10.0,
        offset=25.0,
    ),
    # The state is the level, and the inflow as a fraction of the valve's 0.04 m³/s.
    "tank": LinearModel(
        a=[[1, 0.04 * 2 / 1.5 * (1 - 2 / 5)], [0, 1 - 2 / 5]],
        b=[0.04 * 2 / 1.5 * 2 / 5, 2 / 5],
        e=[-0.04 * 2 / 1.5, 0],
        delay=3,
        mean_load=0.019 / 0.04,
    ),
    "conveyor": LinearModel(
        a=[[1 - 3 / 9]],
        b=[1e6 / 2.5 * 3 / 9],
        e=[1e6 / 2.5 * 3 / 9],
        delay=12,
        mean_load=700 * 2.5 / 1e6,
    ),
    "ph": LinearModel(
        a=[[1 - 1 / 15]], b=[PH_SLOPE / 15], e=[-PH_SLOPE / 15], delay=2, mean_load=0.45, offset=7.0
    ),
    # The state is the position and the speed.
    "slide": LinearModel(
        a=[[1, 0.05], [0, 1]], b=[0.05 * 0.1, 0.1], e=[0.05 * 0.1, 0.1], delay=0, mean_load=0.0
    ),
}


class PidGains(NamedTuple):
    """Times are in steps. `bias_fraction` locates the bias in the output's range."""

    kp: float
    integral_time: float
    derivative_time: float
    filter_time: float
    tracking_time: float
    bias_fraction: float


INITIAL_PID_GAINS = {
    "barrel": PidGains(2.0, 40.0, 6.0, 2.0, 5.0, 0.5),
    "tank": PidGains(2.0, 30.0, 2.0, 2.0, 5.0, 0.5),
    "conveyor": PidGains(3e-7, 3.0, 1.0, 2.0, 5.0, 0.5),
    "ph": PidGains(0.08, 15.0, 1.0, 2.0, 5.0, 0.5),
    "slide": PidGains(4.0, 60.0, 10.0, 2.0, 5.0, 0.5),
}
INITIAL_LQG_WEIGHTS = Weights(10.0, 1.0, 0.01, 0.01, 0.01)

# From `python -m benchmarks.classical.baselines NAME --tune --generations 50`.
TUNED_PID_GAINS = {
    "barrel": PidGains(4.44, 15.71, 4.259, 0.01111, 3.555, 0.9395),
    "tank": PidGains(5.064, 11.32, 2.056, 0.01279, 2.204, 0.5631),
    "conveyor": PidGains(1.071e-06, 7.469, 2.797, 0.3514, 0.7708, 0.06578),
    "ph": PidGains(0.223, 7.236, 0.6767, 0.0001739, 0.1892, 0.2596),
    "slide": PidGains(27.17, 10.53, 3.674, 0.0695, 3.221, 0.4088),
}
TUNED_LQG_WEIGHTS = {
    "barrel": Weights(0.001017, 1.39, 0.003849, 0.006211, 0.02422),
    "tank": Weights(0.0007743, 0.5013, 0.01457, 0.007994, 0.0131),
    "conveyor": Weights(0.008667, 0.01092, 0.1047, 0.0001688, 3.299e-06),
    "ph": Weights(6.144e-05, 6.144e-06, 0.1608, 6.144e-08, 0.5821),
    "slide": Weights(29.04, 18.66, 19.02, 0.002099, 0.00416),
}


def build_pid_parameters(low: float, high: float, gains: PidGains) -> pid.PidParameters:
    *standard_form, bias_fraction = gains
    return pid.build_parameters(standard_form, low + bias_fraction * (high - low), low, high)


def create_case(name: str) -> Case:
    plant = PLANTS[name]
    [(low, high)] = plant.outputs.values()
    pid_baseline = Baseline(
        "PID",
        pid.step_pid,
        pid.INITIAL_STATE,
        INITIAL_PID_GAINS[name],
        TUNED_PID_GAINS[name],
        partial(build_pid_parameters, low, high),
    )
    lqg_baseline = Baseline(
        "LQG",
        lqg.step_lqg,
        lqg.INITIAL_STATE,
        INITIAL_LQG_WEIGHTS,
        TUNED_LQG_WEIGHTS[name],
        partial(lqg.design_lqg, MODELS[name], low, high),
    )
    return Case(plant, (pid_baseline, lqg_baseline))


CASES = {name: create_case(name) for name in PLANTS}
