"""Transfer from a model to hardware: robustness, and comparisons with conventional controllers.

`robust`: controllers trained with and without delay and noise, and evaluated with them.
`motor`: gym-electric-motor's DC current control, compared with a PI controller tuned by CMA-ES.
`tutorial`: the steps of docs/tutorial.md on tclab's simulator, compared with step-response tuning.
"""

import statistics
from functools import partial

import cmaes
import gymnasium as gym
import numpy as np
import polars as pl

import hardwire
from benchmarks import harness
from examples.heater import plant as heater_plant
from examples.motor import motor
from examples.pendulum import pendulum
lazy from benchmarks import heater

DISTURBANCE = {"delay": "0:2", "noise": "2%"}

MOTOR_HELD_OUT_SEEDS = range(1000, 1020)
MOTOR_GENERATION_COUNT = 25
MOTOR_EPISODES_PER_GENERATION = 3

STEP_TEST_POWER = 50
STEP_TEST_SECONDS = 1200
TUTORIAL_LOG_SECONDS = 1800


def measure_robustness(seed_count):
    rows = []
    for name, plant in (("pendulum", pendulum), ("motor", motor)):
        evaluate_machine = partial(hardwire.evaluate, source=plant, episodes=1000)
        scores = []
        for seed in range(seed_count):
            nominal_machine = hardwire.learn(plant, seed=seed).machine
            robust_machine = hardwire.learn(plant, seed=seed, **DISTURBANCE).machine
            scores.append(
                [
                    evaluate_machine(nominal_machine).mean,
                    evaluate_machine(nominal_machine, **DISTURBANCE).mean,
                    evaluate_machine(robust_machine, **DISTURBANCE).mean,
                ]
            )
        undisturbed, *disturbed = np.median(scores, axis=0)
        cells = (f"{score:,.0f} ({score / undisturbed - 1:+.0%})" for score in disturbed)
        rows.append([name, undisturbed, *cells])
    harness.print_table(["Plant", "Undisturbed", "Trained without", "Trained with"], rows)


def compare_current_control(seed_count, horizon=500):
    env = gym.make("gym_electric_motor:Cont-CC-PermExDc-v0", visualization=())
    current_index = env.unwrapped.physical_system.state_names.index("i")

    def compute_mean_error(create_controller, seeds=MOTOR_HELD_OUT_SEEDS):
        """Return the mean absolute current error, as a fraction of the current limit.

        A limit violation terminates the episode, and each remaining step has an error of 1.
        """
        errors = np.ones((len(seeds), horizon))
        for episode_errors, seed in zip(errors, seeds, strict=True):
            observation, _ = env.reset(seed=seed)
            controller = create_controller()
            for t in range(horizon):
                setpoint = observation[1][0]
                observation, _, terminated, *_ = env.step(controller(observation))
                if terminated:
                    break
                episode_errors[t] = abs(observation[0][current_index] - setpoint)
        return errors.mean()

    def create_pi_controller(log_gains):
        step_pi = hardwire.PID(*np.exp(log_gains)).start(1.0, -1.0, 1.0)

        def compute_action(observation):
            state, reference = observation
            return np.array([step_pi(state[current_index], reference[0])])

        return compute_action

    optimizer = cmaes.CMA(np.array([0.0, -2.0]), 1.0, seed=0)
    for generation in range(MOTOR_GENERATION_COUNT):
        first_seed = MOTOR_EPISODES_PER_GENERATION * generation
        seeds = range(first_seed, first_seed + MOTOR_EPISODES_PER_GENERATION)
        points = [optimizer.ask() for _ in range(optimizer.population_size)]
        errors = [compute_mean_error(partial(create_pi_controller, x), seeds) for x in points]
        optimizer.tell(list(zip(points, errors, strict=True)))
    machines = [
        hardwire.learn(env, horizon=horizon, seconds=90, seed=seed).machine
        for seed in range(seed_count)
    ]
    machine_errors = [
        compute_mean_error(lambda machine=machine: machine.start().step) for machine in machines
    ]
    pi_error = compute_mean_error(partial(create_pi_controller, optimizer.mean))
    harness.print_table(
        ["The PI's error", "Ours, median", "Ours, worst"],
        [[pi_error, statistics.median(machine_errors), max(machine_errors)]],
    )


def identify_heater():
    """Return the gain, time constant and dead time of tclab's heater, by the two-point method."""
    response = heater.simulate_episode(lambda *_: STEP_TEST_POWER, np.zeros(STEP_TEST_SECONDS), 0)
    temperatures = response[:, 1]
    initial_temperature = temperatures[:5].mean()
    total_rise = temperatures[-100:].mean() - initial_temperature
    normalized_response = (temperatures - initial_temperature) / total_rise
    t28, t63 = ((normalized_response >= fraction).argmax() for fraction in (0.283, 0.632))
    time_constant = 1.5 * (t63 - t28)
    return total_rise / STEP_TEST_POWER, time_constant, t63 - time_constant


def compute_rule_gains(gain, time_constant, dead_time):
    """Return the arguments of `hardwire.PID` for a first-order-plus-dead-time model, by rule."""
    zn_kp = 1.2 * time_constant / (gain * dead_time)
    simc_kp = time_constant / (gain * 2 * dead_time)
    return {
        "Ziegler–Nichols": (zn_kp, zn_kp / (2 * dead_time), zn_kp * dead_time / 2, dead_time / 20),
        "SIMC": (simc_kp, simc_kp / min(time_constant, 8 * dead_time)),
    }


def compare_tutorial_controller(seed_count):
    def create_pid_controller(gains):
        step_pid = hardwire.PID(*map(float, gains)).start(1.0, 0.0, 100.0)
        return lambda _time, temperature, setpoint: step_pid(temperature, setpoint)

    def create_machine_controller(machine):
        run = machine.start()
        return lambda _time, temperature, setpoint: run.step((temperature, setpoint))

    rows = [
        [name, heater.compute_mean_error(partial(create_pid_controller, gains))]
        for name, gains in compute_rule_gains(*identify_heater()).items()
    ]
    for seed in range(seed_count):
        powers = heater.generate_excitation(seed)
        log = heater.simulate_open_loop(powers, np.zeros(TUTORIAL_LOG_SECONDS), seed)
        fit = hardwire.fit(heater_plant, pl.DataFrame(log, ["time", "temperature", "_", "heater"]))
        machine = hardwire.learn(
            heater_plant, parameters=fit.ranges, delay="0:2", gain_spread=0.1, smooth=20, seed=seed
        ).machine
        error = heater.compute_mean_error(partial(create_machine_controller, machine))
        rows.append([f"Ours, seed {seed}", error])
    harness.print_table(["Controller", "Mean error, °C"], rows)


TASKS = {
    "robust": measure_robustness,
    "motor": compare_current_control,
    "tutorial": compare_tutorial_controller,
}

if __name__ == "__main__":
    harness.run_tasks(__doc__, TASKS, seed_count=3)
