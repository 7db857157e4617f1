"""Each feature through each interface, on a small input and a large one."""

import statistics
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np
lazy from sklearn import ensemble, model_selection, tree
lazy from stable_baselines3 import PPO
lazy from stable_baselines3.common.evaluation import evaluate_policy
lazy from stable_baselines3.common.monitor import Monitor

import hardwire
from benchmarks import footprint
from benchmarks.harness import format_number
from benchmarks.suite import samples
from benchmarks.suite.rows import Job, Row, create_jobs, create_timing_row
from benchmarks.suite.timing import (
    HARDWIRE_EXECUTABLE,
    measure_call,
    measure_command,
    measure_latency,
    measure_process,
    summarize_processes,
)
from hardwire.export import LANGUAGES, render_files
from hardwire.tasks.inference import run_on_table
from tests.support.controllers import generate_graph
lazy from benchmarks import chips, imitation, pomdps

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
TARGET_RETURNS = {"CartPole-v1": 475, "Pendulum-v1": -200, "LunarLander-v3": 200}
MAX_TRAINING_STEPS = 300_000
SEEDS = range(4)
"""The run with the first seed is a warm-up."""
HELD_OUT_ROW_COUNT = 5_000
ERROR_COST = 50


def measure_whole_process():
    def measure_seeds(*command, **environment):
        return summarize_processes(
            [measure_process(*command, "--seed", seed, **environment) for seed in SEEDS]
        )

    env_id = "CartPole-v1"
    learn_command = HARDWIRE_EXECUTABLE, "learn", env_id
    our_seconds, our_memory = measure_seeds(*learn_command)
    peer_seconds, peer_memory = measure_seeds(
        sys.executable, "-m", "benchmarks.suite.target", PYTHONPATH=str(REPOSITORY_ROOT)
    )
    yield create_timing_row(
        "Learn, score, export and report", "Command", env_id, our_seconds,
        "A script that trains and scores ARS", peer_seconds, (our_memory, peer_memory),
    )  # fmt: skip
    with TemporaryDirectory() as empty_cache:
        seconds, megabytes = measure_process(*learn_command, NUMBA_CACHE_DIR=empty_cache)
    notes = format_number(megabytes, " MB"), ""
    yield create_timing_row("The same, the first time", "Command", env_id, seconds, notes=notes)
    seconds, _ = measure_command("--help")
    yield create_timing_row("`--help`", "Command", "", seconds)


def measure_command_row(operation, workload, *arguments):
    """Return a row with the time and peak memory of one warm `hardwire` command."""
    seconds, memory = measure_command(*arguments, run_count=1)
    return create_timing_row(operation, "Command", workload, seconds, notes=(memory, ""))


class TimingWrapper(gym.Wrapper):
    """Counts the steps of an environment, and the wall-clock time spent in it."""

    step_count = 0
    seconds = 0.0

    def reset(self, **keywords):
        start_time = time.perf_counter()
        result = self.env.reset(**keywords)
        self.seconds += time.perf_counter() - start_time
        return result

    def step(self, action):
        start_time = time.perf_counter()
        result = self.env.step(action)
        self.seconds += time.perf_counter() - start_time
        self.step_count += 1
        return result


def learn_machine(env_id, source, seed=0):
    return hardwire.learn(
        source, target=TARGET_RETURNS[env_id], steps=MAX_TRAINING_STEPS, seed=seed, workers=1
    ).machine


def measure_step_overhead(env_id):
    def measure_trainer(train_on_env):
        """Return the seconds per step that `train_on_env` spends outside the environment."""
        env = TimingWrapper(gym.make(env_id))
        start_time = time.perf_counter()
        train_on_env(env)
        return (time.perf_counter() - start_time - env.seconds) / env.step_count

    overheads = [measure_trainer(partial(learn_machine, env_id, seed=seed)) for seed in SEEDS]
    peer_seconds = measure_trainer(lambda env: PPO("MlpPolicy", env, device="cpu").learn(6_000))
    yield create_timing_row(
        "Own cost of a step, search included", "Python", env_id, statistics.median(overheads[1:]),
        "PPO", peer_seconds,
    )  # fmt: skip


def measure_inference(env_id):
    env = gym.make(env_id)
    machine = learn_machine(env_id, env_id)
    network = PPO("MlpPolicy", env, device="cpu")
    yield from measure_python_inference(env_id, env, machine, network)
    if env_id != "LunarLander-v3":  # Its network does not fit in the ATmega328P.
        yield from measure_c_inference(env_id, env, machine)
    yield Row(
        "Cortex-M0 code", "C export", env_id, f"{footprint.measure_step_bytes(machine):,} bytes"
    )

    our_seconds, score = measure_call(lambda: hardwire.evaluate(machine, env_id, workers=1))
    monitor = Monitor(env)
    peer_seconds, _ = measure_call(lambda: evaluate_policy(network, monitor, 30))
    yield create_timing_row(
        "Score, for each step", "Python", env_id, our_seconds / score.steps,
        "`evaluate_policy`", peer_seconds / monitor.get_total_steps(),
    )  # fmt: skip


def measure_python_inference(env_id, env, machine, network):
    def measure_predict(model, observations):
        return measure_latency(lambda: model.predict(observations, deterministic=True))

    peer = "PPO's `predict`"
    observation, _ = env.reset(seed=0)
    peer_seconds = measure_predict(network, observation)
    run = machine.start()
    seconds = measure_latency(lambda: run.step(observation))
    yield create_timing_row("One decision", "`run.step`", env_id, seconds, peer, peer_seconds)
    seconds = measure_predict(machine, observation)
    yield create_timing_row("One decision", "`predict`", env_id, seconds, peer, peer_seconds)

    batch = np.stack([env.reset(seed=seed)[0] for seed in range(1024)])
    yield create_timing_row(
        "1,024 decisions", "`predict`", env_id, measure_predict(machine, batch),
        peer, measure_predict(network, batch),
    )  # fmt: skip

    namespace = {}
    exec(render_files(machine, "python", "m")["m.py"], namespace)
    exported_machine = namespace["Machine"]()
    values = observation.tolist()
    seconds = measure_latency(lambda: exported_machine.step_float(values))
    yield create_timing_row("One decision", "Python export", env_id, seconds, peer, peer_seconds)


def measure_c_inference(env_id, env, machine):
    nanoseconds, cycles = chips.measure_step_latency(machine, env)
    peer = "A 64×64 float network"
    for i, function_name in enumerate(("`step`", "`step_float`"), 1):
        yield create_timing_row(
            "One decision", f"C export's {function_name}", env_id, nanoseconds[i] / 1e9,
            peer, nanoseconds[0] / 1e9,
        )  # fmt: skip
        yield Row(
            "One decision", f"Arduino's {function_name}", env_id, f"{cycles[i]:,} cycles",
            peer, f"{cycles[0]:,} cycles", cycles[0] / cycles[i],
        )  # fmt: skip


def measure_classification(row_count):
    frame = samples.generate_cases(row_count + HELD_OUT_ROW_COUNT)
    workload = f"{row_count:,} rows of 50"
    x_train, x_test = np.split(frame.drop("class").to_numpy(), [row_count])
    y_train, y_test = np.split(frame["class"].to_numpy(), [row_count])
    hardwire.learn(frame[:500], label="class", error_cost=ERROR_COST)  # Warm-up

    classifier = hardwire.Classifier(error_cost=ERROR_COST)
    grid_search = model_selection.GridSearchCV(
        tree.DecisionTreeClassifier(random_state=0), {"max_depth": (4, 6, 8, 12)}, cv=3
    )
    peer = "CART, its depth tuned"
    seconds, _ = measure_call(lambda: classifier.fit(x_train, y_train))
    peer_seconds, _ = measure_call(lambda: grid_search.fit(x_train, y_train))
    notes = [f"{model.score(x_test, y_test):.1%} right" for model in (classifier, grid_search)]
    yield create_timing_row(
        "Recognizer", "scikit-learn's `fit`", workload, seconds, peer, peer_seconds, notes
    )

    operation = "Recognizer, with its held-out score"
    seconds, _ = measure_call(
        lambda: hardwire.learn(frame[:row_count], label="class", error_cost=ERROR_COST, workers=1)
    )
    yield create_timing_row(operation, "Python", workload, seconds, peer, peer_seconds)
    with TemporaryDirectory() as directory:
        path = Path(directory, "cases.csv")
        frame[:row_count].write_csv(path)
        yield measure_command_row(
            operation, workload, "learn", path, "--label", "class", "--error-cost", ERROR_COST
        )

    cart = grid_search.best_estimator_
    seconds = measure_latency(partial(classifier.predict, x_train))
    peer_seconds = measure_latency(partial(cart.predict, x_train))
    yield create_timing_row(
        "Answers", "scikit-learn's `predict`", workload, seconds, "CART", peer_seconds
    )
    case = frame.row(0, named=True)
    seconds = measure_latency(lambda: classifier.machine_.recognize(case.get))
    peer_seconds = measure_latency(lambda: cart.predict(x_train[:1]))
    yield create_timing_row(
        "One answer", "`recognize`", f"A machine from {workload}", seconds, "CART", peer_seconds
    )


def measure_imitation(row_count):
    frame = samples.generate_log(row_count)
    workload = f"{row_count:,} rows"
    hardwire.learn(frame[:2_000], imitate="heater")  # Warm-up
    seconds, result = measure_call(lambda: hardwire.learn(frame, imitate="heater", workers=1))

    features = imitation.stack_lags(frame[:, :-1].to_numpy(), imitation.LAGS)
    train_count = row_count - result.detail.episodes
    x_train, x_test = np.split(features, [train_count])
    y_train, y_test = np.split(frame[:, -1].to_numpy(), [train_count])
    forest = ensemble.RandomForestRegressor(10, random_state=0)
    peer = "Ten trees, with history"
    peer_seconds, _ = measure_call(lambda: forest.fit(x_train, y_train))
    errors = result.figures["outputs"]["heater"]["rms"], np.std(forest.predict(x_test) - y_test)
    notes = [f"RMS error {error:.2g}" for error in errors]
    yield create_timing_row(
        "Copy from a log", "Python", workload, seconds, peer, peer_seconds, notes
    )

    seconds = measure_latency(lambda: run_on_table(result.machine, frame))
    peer_seconds = measure_latency(lambda: forest.predict(features))
    yield create_timing_row("Run over a table", "Python", workload, seconds, peer, peer_seconds)

    with TemporaryDirectory() as directory:
        log_path = Path(directory, "log.csv")
        machine_path = Path(directory, "machine.json")
        frame.write_csv(log_path)
        result.machine.save(machine_path)
        control_flags = "--actions", "heater", "--minimize", "abs(temperature - setpoint)"
        for operation, *arguments in (
            ("Copy from a log", "learn", log_path, "--imitate", "heater"),
            ("Control from a log", "learn", log_path, *control_flags),
            ("Run over a table", "run", machine_path, log_path),
        ):
            yield measure_command_row(operation, workload, *arguments)


def measure_pomdp_solver(state_count):
    operation = "Solve a POMDP"
    workload = f"{state_count:,} states"
    with TemporaryDirectory() as directory:
        path = Path(directory, "ring.pomdp")
        path.write_text(samples.generate_ring_pomdp(state_count))
        command_row = measure_command_row(operation, workload, "learn", path)
        hardwire.learn(REPOSITORY_ROOT / "examples/pump.pomdp")  # Warm-up
        seconds, result = measure_call(lambda: hardwire.learn(path, workers=1))
        start_time = time.perf_counter()
        peer_value, _ = pomdps.run_paynt(path)
        peer_seconds = time.perf_counter() - start_time
    notes = f"value {result.score:.4g}", f"value {peer_value:.4g}"
    peer = f"PAYNT, given {pomdps.PAYNT_SECONDS} s"
    yield create_timing_row(operation, "Python", workload, seconds, peer, peer_seconds, notes)
    yield command_row


def measure_exports(state_count):
    machine = generate_graph(0, state_count, 12, 2)
    workload = f"{state_count:,} states"
    for language in LANGUAGES:
        seconds = measure_latency(partial(render_files, machine, language, "m"))
        yield create_timing_row(f"Export to {language}", "Python", workload, seconds)
    with TemporaryDirectory() as directory:
        path = Path(directory, "machine.json")
        machine.save(path)
        seconds = measure_latency(lambda: hardwire.load(path))
        yield create_timing_row("Load", "Python", workload, seconds)
        for operation, *arguments in (
            ("Show", "show", path),
            ("Export to c", "export", path, "--to", "c", "--name", "m", "--out", "."),
            ("Check on the host", "check", path, "--on", "host"),
        ):
            seconds, _ = measure_command(*arguments, run_count=1)
            yield create_timing_row(operation, "Command", workload, seconds)


JOBS = [
    Job("process", measure_whole_process),
    *create_jobs("overhead", measure_step_overhead, TARGET_RETURNS),
    *create_jobs("decisions", measure_inference, ("Pendulum-v1", "LunarLander-v3")),
    *create_jobs("table", measure_classification, (1_000, 30_000)),
    *create_jobs("log", measure_imitation, (6_000, 100_000)),
    *create_jobs("pomdp", measure_pomdp_solver, (10, 100)),
    *create_jobs("export", measure_exports, (5, 1_000)),
]
