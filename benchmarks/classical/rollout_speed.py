"""The time per step of hardwire's compiled rollout on the quadrotor, beside a Numba float loop.

The float loop runs a dense linear law with 168 gains, which are not compile-time constants. Its
features are 3 lags of the 7 measurements, 3 lags of the 4 actions, the 4 set points, a constant and
4 integrators. The gains are those of the classical controller before tuning: the tuned ones rely on
clamps that a linear law lacks. Both times include the plant, and are the minimum CPU time over
interleaved repetitions.
"""

import argparse
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import get_args

import numba
import numpy as np
from numpy.typing import NDArray

import hardwire
from benchmarks import harness
from benchmarks.classical import quadrotor
from benchmarks.classical.evaluation import EVALUATION_SEEDS, create_request, open_plant
from benchmarks.classical.quadrotor import (
    ALTITUDE,
    CLIMB_RATE,
    PERIOD,
    PITCH,
    PITCH_RATE,
    ROLL,
    ROLL_RATE,
    YAW_RATE,
)
from hardwire.config.options import Method
from hardwire.machine.size import code_bytes

LAG_COUNT = 3
MEASUREMENT_COUNT = 7
MOTOR_COUNT = 4
CONTROLLED_MEASUREMENTS = (ROLL, PITCH, YAW_RATE, ALTITUDE)
"""The measurement that follows each set point."""
AXIS_COUNT = len(CONTROLLED_MEASUREMENTS)
HORIZON = quadrotor.plant.horizon

# Offsets in the feature vector, which begins with the measurements, newest first.
ACTION_OFFSET = LAG_COUNT * MEASUREMENT_COUNT
SETPOINT_OFFSET = ACTION_OFFSET + LAG_COUNT * MOTOR_COUNT
CONSTANT_OFFSET = SETPOINT_OFFSET + AXIS_COUNT
INTEGRAL_OFFSET = CONSTANT_OFFSET + 1
FEATURE_COUNT = INTEGRAL_OFFSET + AXIS_COUNT

MIXER = np.array([[1, 1, 1, 1], [-1, 1, -1, 1], [-1, -1, 1, 1], [1, -1, -1, 1]])
"""Maps roll, pitch, yaw and throttle demands to the motors."""

type Rollout = Callable[[], tuple[float, int]]
"""Runs the evaluation episodes, and returns their mean cost and their total step count."""

_reset_state = numba.njit(quadrotor.reset_state)
_observe_state = numba.njit(quadrotor.observe_state)
_step_state = numba.njit(quadrotor.step_state)


def build_gain_matrix(gains: quadrotor.Gains) -> NDArray[np.float64]:
    """Return the classical controller without its inner clamps, with one row for each motor."""
    demands = np.zeros((AXIS_COUNT, FEATURE_COUNT))
    axes = np.arange(AXIS_COUNT)
    kp = np.array([gains.attitude_kp, gains.attitude_kp, gains.yaw_rate_kp, gains.altitude_kp])
    ki = [gains.attitude_ki, gains.attitude_ki, 0, gains.altitude_ki]
    demands[axes, SETPOINT_OFFSET + axes] = kp
    demands[axes, CONTROLLED_MEASUREMENTS] = -kp
    demands[axes, INTEGRAL_OFFSET + axes] = ki
    demands[0, ROLL_RATE] = -gains.attitude_kd
    demands[1, PITCH_RATE] = -gains.attitude_kd
    demands[3, CLIMB_RATE] = -gains.altitude_kd
    demands[3, CONSTANT_OFFSET] = gains.hover_throttle
    return MIXER @ demands


@numba.njit
def _run_linear_law(gain_matrix, first_seed, episode_count):
    features = np.empty(FEATURE_COUNT)
    action = np.empty(MOTOR_COUNT)
    cost = 0.0
    step_count = 0
    for seed in range(first_seed, first_seed + episode_count):
        np.random.seed(seed)
        state = _reset_state()
        features[:] = 0.0
        features[CONSTANT_OFFSET] = 1.0
        action[:] = 0.0
        is_saturated = False
        for _ in range(HORIZON):
            observation = _observe_state(state)
            for i in range(ACTION_OFFSET - 1, MEASUREMENT_COUNT - 1, -1):
                features[i] = features[i - MEASUREMENT_COUNT]
            for i in range(MEASUREMENT_COUNT):
                features[i] = observation[i]
            for i in range(SETPOINT_OFFSET - 1, ACTION_OFFSET + MOTOR_COUNT - 1, -1):
                features[i] = features[i - MOTOR_COUNT]
            for i in range(MOTOR_COUNT):
                features[ACTION_OFFSET + i] = action[i]
            for axis in range(AXIS_COUNT):
                setpoint = observation[MEASUREMENT_COUNT + axis]
                features[SETPOINT_OFFSET + axis] = setpoint
                if not is_saturated:
                    error = setpoint - features[CONTROLLED_MEASUREMENTS[axis]]
                    features[INTEGRAL_OFFSET + axis] += PERIOD * error
            is_saturated = False
            for motor in range(MOTOR_COUNT):
                demand = 0.0
                for i in range(FEATURE_COUNT):
                    demand += gain_matrix[motor, i] * features[i]
                action[motor] = min(max(demand, 0.0), 1.0)
                is_saturated |= action[motor] != demand
            state, reward, terminated = _step_state(state, action)
            cost -= reward
            step_count += 1
            if terminated:
                break
    return cost / episode_count, step_count


def create_float_rollout() -> Rollout:
    gain_matrix = build_gain_matrix(quadrotor.BASELINE.initial_gains)
    return lambda: _run_linear_law(gain_matrix, EVALUATION_SEEDS.start, len(EVALUATION_SEEDS))


def create_machine_rollout(machine: hardwire.Machine) -> Rollout:
    simulator = open_plant(quadrotor.plant)
    request = create_request(quadrotor.plant, machine, EVALUATION_SEEDS)

    def run_episodes() -> tuple[float, int]:
        result = simulator.run_episodes(request)
        return -float(result.returns.mean()), int(result.step_counts.sum())

    return run_episodes


def measure_nanoseconds_per_step(rollouts: Sequence[Rollout], repetition_count: int) -> list[float]:
    minima = [math.inf] * len(rollouts)
    for _ in range(repetition_count):
        for index, run_episodes in enumerate(rollouts):
            start_time = time.process_time_ns()
            _, step_count = run_episodes()
            minima[index] = min(minima[index], (time.process_time_ns() - start_time) / step_count)
    return minima


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=20.0, help="to learn (default 20)")
    parser.add_argument("--seed", type=int, default=0, help="to learn (default 0)")
    parser.add_argument("--method", choices=get_args(Method), help="by default, that of `learn`")
    parser.add_argument("--machine", type=Path, metavar="FILE", help="load it instead of learning")
    parser.add_argument("--repetitions", type=int, default=30, help="(default 30)")
    args = parser.parse_args()
    if args.repetitions < 1:
        parser.error(f"--repetitions must be at least 1, not {args.repetitions}")
    if args.machine:
        machine = hardwire.load(args.machine)
    else:
        machine = hardwire.learn(
            quadrotor.plant, seconds=args.seconds, workers=1, seed=args.seed, method=args.method
        ).machine
    rollouts = {
        "Float loop": create_float_rollout(),
        f"Machine, {code_bytes(machine):,} code bytes": create_machine_rollout(machine),
    }
    outcomes = [run_episodes() for run_episodes in rollouts.values()]  # This compiles the loops.
    times = measure_nanoseconds_per_step(list(rollouts.values()), args.repetitions)
    harness.print_table(
        ["Controller", "CPU ns per step", "Over the float loop", "Steps per episode", "Cost"],
        (
            [name, duration, f"{duration / times[0]:.2f}×", steps / len(EVALUATION_SEEDS), cost]
            for name, duration, (cost, steps) in zip(rollouts, times, outcomes, strict=True)
        ),
    )


if __name__ == "__main__":
    main()
