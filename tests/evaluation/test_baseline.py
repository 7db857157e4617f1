"""Paired comparison with a baseline controller, and the metrics that it reports."""

import json

import numpy as np
import pytest

import hardwire
from examples.oven import oven
from hardwire import PID
from hardwire.evaluation.step_response import SetpointChannel
from tests.support.cli import run_command
from tests.support.oven import build_proportional_machine

OVEN = "examples/oven.py:oven"


@pytest.mark.usefixtures("short_scores")
def test_baseline_is_compared_on_common_seeds(tmp_path):
    path = tmp_path / "machine.json"
    build_proportional_machine(256).save(path)
    output = json.loads(run_command("eval", path, OVEN, "--baseline", "pid:kp=0.25", "--json").out)
    assert output["baseline"]["score"] == pytest.approx(output["score"], rel=0.01)
    assert "the machine is no better: " in run_command("eval", path, OVEN, "--baseline", path).out

    score = hardwire.evaluate(path, oven, episodes=5, baseline=lambda observation: 0.0)
    metrics = score.to_dict()["baseline"]
    assert metrics["verdict"] == "better"
    assert metrics["conduct"]["baseline"]["switches"] == 0
    assert metrics["conduct"]["baseline"]["settling"] is None


def test_step_response_ends_at_the_first_setpoint_change():
    measurements = [0, 6, 12, 9, 10.2, 10, 10, 30]
    setpoints = [10] * 7 + [30]
    trajectory = np.column_stack([measurements, setpoints])
    assert SetpointChannel(0, 1).measure_step_response(trajectory) == pytest.approx((0.2, 4))


def test_pid_with_the_extracted_gains_matches_the_machine_score():
    result = hardwire.learn(oven, shape="pid", steps=1_000_000)
    pid = PID(**result.figures["pid"])
    score = hardwire.evaluate(result.machine, oven, episodes=10, baseline=pid)
    metrics = score.to_dict()["baseline"]
    assert pid.kp > 0
    assert abs(metrics["lead"]) < 0.01 * abs(metrics["score"])
