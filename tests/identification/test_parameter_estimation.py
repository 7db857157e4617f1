"""Estimation of a Plant's parameters from a log."""

import dataclasses
import json
import logging
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest

import hardwire
from hardwire import InputError
from hardwire.api.sources import open_executor
from hardwire.config.options import parse_options
from hardwire.identification.free_run import FreeRunSimulator
from hardwire.rollout.random_policy import create_random_request
from tests.support.cli import run_command

TANK_SOURCE = """
import hardwire
def step(state, action, p):
    level, setpoint = state
    return (level + p.valve * p.head * action[0] - p.leak * level, setpoint), 0.0, False
plant = hardwire.Plant(
    lambda p: (0.0, 1.0),
    lambda state, p: state,
    step,
    inputs=["level", "setpoint"], outputs={"inflow": (0, 1)}, horizon=100,
    parameters={"valve": (0.1, 2), "head": HEAD_RANGE, "leak": (0.01, 0.3)},
)
"""
TRUE_VALVE = 0.6
TRUE_LEAK = 0.07


def make_tank():
    namespace = {"HEAD_RANGE": (1, 1)}
    exec(TANK_SOURCE, namespace)
    return namespace["plant"]


def generate_log(run_count=3):
    """Generate noisy runs, each from a random initial level that `reset` does not produce."""
    rng = np.random.default_rng(0)
    rows = []
    for run_index in range(run_count):
        level = rng.uniform(2, 8)
        for inflow in rng.random(10).repeat(30):
            rows.append((run_index, level + 0.05 * rng.normal(), inflow))
            level += TRUE_VALVE * inflow - TRUE_LEAK * level
    return pl.DataFrame(rows, ["episode", "Level", "inflow"], orient="row")


def test_ranges_contain_the_true_values_and_held_out_error_matches_the_noise(caplog):
    result = hardwire.fit(make_tank(), generate_log())
    for name, true_value in (("valve", TRUE_VALVE), ("leak", TRUE_LEAK)):
        low, high = result.ranges[name]
        assert 0.9 * true_value < low < true_value < high < 1.1 * true_value
    assert result.errors["level"] == pytest.approx(0.05, rel=0.3)
    assert len(ElementTree.fromstring(result.plot).findall(".//{*}polyline")) == 2

    with open_executor(make_tank(), parse_options(parameters=result.ranges, workers=1)) as executor:
        seeds = np.arange(50)
        request = create_random_request(executor.simulator, seeds, record_steps=2, max_steps=2)
        traces = executor.run_episodes(request).traces
    first_inflows = traces[:, 0, 2]
    next_levels = traces[:, 1, 0]
    sampled_valves = next_levels[first_inflows > 0] / first_inflows[first_inflows > 0]
    low, high = result.ranges["valve"]
    assert low < sampled_valves.min() < sampled_valves.max() < high
    assert "plain Python" not in caplog.text


@pytest.mark.parametrize("reset", [lambda p: (0, 1), lambda p: [0.0, 1.0]], ids=["ints", "list"])
def test_fit_supports_int_and_list_states_and_numeric_symbols(reset):
    def step(state, action, p):
        return (state[0] + p.valve * action[0] / 2 - p.leak * state[0], state[1]), 0.0, False

    rows = []
    level = 7.0
    for setting in np.random.default_rng(0).integers(0, 3, 10).repeat(10):
        rows.append((level, 50 * setting))
        level += TRUE_VALVE * setting / 2 - TRUE_LEAK * level
    plant = dataclasses.replace(
        make_tank(), reset=reset, step=step, outputs={"inflow": ["0", "50", "100"]}
    )
    log = pl.DataFrame(rows, ["level", "inflow"], orient="row")
    estimates = hardwire.fit(plant, log).parameters
    assert estimates["valve"].value == pytest.approx(TRUE_VALVE, rel=0.02)
    assert estimates["leak"].value == pytest.approx(TRUE_LEAK, rel=0.02)


def test_unidentifiable_parameters_are_reported_and_keep_their_ranges(tmp_path):
    (tmp_path / "tank.py").write_text(TANK_SOURCE.replace("HEAD_RANGE", "(0.2, 3)"))
    generate_log().write_csv(tmp_path / "log.csv")
    arguments = "fit", tmp_path / "tank.py", tmp_path / "log.csv", "--out", tmp_path / "fit"
    completed = run_command(*arguments)
    assert completed.status == 1
    assert "does not identify: valve, head." in completed.err
    assert "valve  unknown" in completed.out
    ranges = json.loads((tmp_path / "fit" / "parameters.json").read_text())
    assert ranges["head"] == pytest.approx([0.2, 3])
    assert "earlier result" in run_command(*arguments).err


def test_invalid_parameter_or_missing_column_raises_input_error():
    with pytest.raises(InputError, match=r'no parameter "leek"\. Did you mean "leak"'):
        hardwire.learn(make_tank(), parameters={"leek": 1})
    with pytest.raises(InputError, match='"a" needs a range'):
        dataclasses.replace(make_tank(), parameters={"a": (2, 1)})
    with pytest.raises(InputError, match='no column "inflow"'):
        hardwire.fit(make_tank(), generate_log().drop("inflow"))


def test_free_run_falls_back_to_python_when_numba_result_differs(caplog):
    def step(state, action, p):
        return state + p.valve * action[0] - state * 2 ** -int(action[0] + 3), 0.0, False

    plant = dataclasses.replace(
        make_tank(),
        reset=lambda p: 8.0,
        step=step,
        inputs=["level"],
        parameters={"valve": (0, 2)},
    )
    caplog.set_level(logging.INFO, "hardwire")
    simulator = FreeRunSimulator(plant, "tank", np.ones(1))
    arguments = np.ones(1), np.zeros(1), np.zeros((3, 1))
    assert simulator.predict_readings(*arguments).ravel().tolist() == [8, 7, 6.125]
    assert not simulator.verify_run(*arguments)
    assert "negative power" in caplog.text
    assert caplog.text.count("the mean of 2 seeds instead of 8") == 1
    assert caplog.text.count("raised an exception in compiled code") == 1
