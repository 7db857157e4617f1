"""`--imitate` on logs, compared with scikit-learn models fitted to the same training rows.

Every result is from later, held-out rows or from held-out closed-loop episodes. The peers' features
are the inputs of the current row and, where marked "with history", those at lags 1, 2, 4 ... 64.
The public logs are read from ../shared/data/logs, and are skipped if that directory is missing.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn import ensemble, linear_model, neural_network, pipeline, preprocessing, tree

import hardwire
from benchmarks import harness
from benchmarks.reference_controllers import CONTROL_LOOPS, Controller, ControlLoop
from hardwire.machine.size import code_bytes

LOG_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data" / "logs"
LOG_ROW_COUNT = 6000
HELD_OUT_SEEDS = range(10_000, 10_050)
LAGS = (0, 1, 2, 4, 8, 16, 32, 64)

Floats = NDArray[np.float64]


def compare_wall_following(_seed_count: int) -> None:
    rows: list[list[str | float]] = []
    for sensor_count in (4, 24):
        path = LOG_DIRECTORY / f"sensor_readings_{sensor_count}.data"
        action_column = str(sensor_count + 1)
        # `learn` requires a safe action, and none of the robot's four actions stops it.
        result = hardwire.learn(
            path, imitate=action_column, safe={action_column: "Sharp-Right-Turn"}
        )
        rules = list(result.machine.iterate_rules())
        condition_count = sum(len(rule.when) for rule in rules)
        table = pl.read_csv(path, has_header=False)
        features = table[:, :-1].to_numpy()
        labels = table[:, -1].to_numpy()
        train_count = len(table) - result.detail.episodes
        peer = tree.DecisionTreeClassifier(random_state=0)
        peer.fit(features[:train_count], labels[:train_count])
        peer_accuracy = peer.score(features[train_count:], labels[train_count:])
        rows.append([
            sensor_count, f"{result.score:.2%}", condition_count, condition_count + len(rules),
            code_bytes(result.machine), f"{peer_accuracy:.2%}", peer.tree_.node_count,
            result.seconds,
        ])  # fmt: skip
    headings = ["Sensors", "Accuracy", "Tests", "Nodes", "Bytes", "Tree: accuracy", "Tree: nodes"]
    harness.print_table([*headings, "Seconds"], rows)


def compare_ventilator(_seed_count: int) -> None:
    paths = [LOG_DIRECTORY / f"covent_pc_{run}.dat" for run in (1, 2)]
    inputs = ["pc_setpoint", "pressure", "dp_inhale", "dp_exhale"]
    input_columns = slice(1, 5)
    output_columns = slice(5, 7)
    result = hardwire.learn(paths, imitate="cmd_inh_valve,cmd_exh_valve", inputs=inputs)
    train, test = (np.loadtxt(path, skiprows=4) for path in paths)
    assert result.detail.episodes == len(test)
    rms_errors = [output["rms"] for output in result.figures["outputs"].values()]
    rows: list[list[str | float]] = [
        ["hardwire", *rms_errors, code_bytes(result.machine), result.seconds],
        ["constant", *test[:, output_columns].std(axis=0), "", ""],
    ]
    for lags, suffix in (((0,), ""), (LAGS, ", with history")):
        for name, model in create_regressors():
            model.fit(stack_lags(train[:, input_columns], lags), train[:, output_columns])
            predictions = model.predict(stack_lags(test[:, input_columns], lags))
            residuals = predictions - test[:, output_columns]
            rows.append([name + suffix, *np.sqrt(np.mean(residuals**2, axis=0)), "", ""])
    harness.print_table(["Ventilator", "RMS, inhale", "RMS, exhale", "Bytes", "Seconds"], rows)


def create_regressors() -> Iterator[tuple[str, Any]]:
    network = neural_network.MLPRegressor(max_iter=500, random_state=0)
    yield "ridge", linear_model.Ridge()
    yield "forest", ensemble.RandomForestRegressor(30, random_state=0)
    yield "network", pipeline.make_pipeline(preprocessing.StandardScaler(), network)


def stack_lags(features: Floats, lags: tuple[int, ...]) -> Floats:
    """Return the columns of `features` at each of `lags`, padded with the first row."""
    indices = np.arange(len(features))
    return np.hstack([features[np.maximum(indices - lag, 0)] for lag in lags])


def compare_closed_loop_costs(seed_count: int) -> None:
    rows: list[list[str | float]] = []
    for name, loop in CONTROL_LOOPS.items():
        original_cost = compute_total_cost(loop, loop.create_controller)
        runs = []
        for seed in range(seed_count):
            log = pl.DataFrame(loop.record_log(seed, LOG_ROW_COUNT))
            result = hardwire.learn(log, imitate=list(loop.plant.outputs))
            train = log.to_numpy()[: LOG_ROW_COUNT - result.detail.episodes]
            peer = linear_model.Ridge().fit(stack_lags(train[:, :-1], LAGS), train[:, -1])
            machine_cost = compute_total_cost(
                loop, functools.partial(create_machine_controller, loop.plant, result.machine)
            )
            peer_cost = compute_total_cost(loop, functools.partial(create_linear_controller, peer))
            runs.append((
                machine_cost / original_cost - 1, peer_cost / original_cost - 1, result.score,
                code_bytes(result.machine),
            ))  # fmt: skip
        excess, peer_excess, score, byte_count = np.median(runs, axis=0)
        worst_excess = max((run[0] for run in runs), key=abs)
        percentages = f"{excess:+.2%}", f"{worst_excess:+.2%}", f"{peer_excess:+.0%}"
        rows.append([name, *percentages, score, byte_count])
    headings = ["Original", "Excess cost, median", "Worst", "Ridge, with history", "Score", "Bytes"]
    harness.print_table(headings, rows)


def compute_total_cost(loop: ControlLoop, create_controller: Callable[[], Controller]) -> float:
    return sum(
        loop.run_episode(create_controller(), seed, loop.plant.horizon)[1]
        for seed in HELD_OUT_SEEDS
    )


def create_machine_controller(plant: hardwire.Plant, machine: hardwire.Machine) -> Controller:
    run = machine.start()
    return lambda observation: float(run.step(dict(zip(plant.inputs, observation, strict=True))))


def create_linear_controller(model: Any) -> Controller:
    """Return a controller that applies `model` to lagged observations, limited to 0 to 100."""
    history: list[Sequence[float]] = []

    def compute_output(observation: Sequence[float]) -> float:
        history.append(observation)
        features = np.ravel([history[max(len(history) - 1 - lag, 0)] for lag in LAGS])
        return min(max(float(features @ model.coef_ + model.intercept_), 0.0), 100.0)

    return compute_output


PUBLIC_LOG_TASKS = {"walls": compare_wall_following, "ventilator": compare_ventilator}
TASKS = PUBLIC_LOG_TASKS | {"loops": compare_closed_loop_costs}


def main() -> None:
    args = harness.create_parser(__doc__, TASKS, seed_count=5).parse_args()
    for name in args.tasks:
        if name in PUBLIC_LOG_TASKS and not LOG_DIRECTORY.is_dir():
            print(f"Skipping {name}: the directory {LOG_DIRECTORY} does not exist.\n")
        else:
            TASKS[name](args.seeds)


if __name__ == "__main__":
    main()
