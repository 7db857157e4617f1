"""Simulation of FMUs and python-control systems."""

import json
import zipfile
from pathlib import Path

import control
import numpy as np
import pytest

import hardwire
from hardwire import InputError
from hardwire.api.sources import open_executor
from hardwire.config.options import parse_options
from hardwire.rollout.random_policy import create_random_request
from hardwire.sources.state_space import convert_to_state_space
from tests.support.cli import run_command
from tests.support.fmus import build_fmu

TRACKING_OPTIONS = {
    "minimize": "abs(level - setpoint)",
    "range": ["setpoint=1:2", "inflow=0:1", "leak=0.3"],
}


def run_random_episodes(source, **options):
    with open_executor(source, parse_options(**options, workers=1)) as executor:
        simulator = executor.simulator
        request = create_random_request(simulator, np.arange(3), record_steps=40)
        return simulator, executor.run_episodes(request).get_trajectories()


@pytest.fixture(scope="module")
def fmu(tmp_path_factory):
    return build_fmu(tmp_path_factory.mktemp("fmu"))


@pytest.mark.parametrize("version", [2, 3])
def test_fmu_matches_its_difference_equation_and_resets_per_episode(tmp_path, version):
    timing = {"period": 0.5, "horizon": 40} if version == 3 else {}  # pythonfmu3 omits these.
    simulator, trajectories = run_random_episodes(
        build_fmu(tmp_path, version), **TRACKING_OPTIONS | timing
    )
    assert (simulator.period, simulator.horizon) == (0.5, 40)
    for level, setpoint, inflow, reward in (trajectory.T for trajectory in trajectories):
        next_level = level + 0.5 * (inflow - 0.3 * level)
        np.testing.assert_allclose(level, [0, *next_level[:-1]])
        np.testing.assert_allclose(reward, -abs(next_level - setpoint))
    assert len({trajectory[0, 1] for trajectory in trajectories}) == 3


def test_fmu_controller_is_evaluated_with_options_saved_in_training(fmu, tmp_path):
    flags = "--minimize", "abs(level - 2)", "--range", "inflow=0:1", "--steps", 30_000
    summary = json.loads(run_command("learn", fmu, *flags, "--out", tmp_path, "--json").out)
    # At full inflow the level is 0.5, 0.95, 1.355 and 1.72 before it can be held at 2.
    assert summary["score"] == pytest.approx(-3.4755, abs=0.3)
    assert hardwire.evaluate(tmp_path, fmu).mean == pytest.approx(summary["score"])


def test_fmu_controller_evaluated_on_plant_uses_plant_reward(fmu):
    machine = hardwire.learn(fmu, minimize="level", range="inflow=0:1", steps=500).machine
    plant = hardwire.Plant(
        lambda: (0.0,),
        lambda state: state,
        lambda state, action: (state, 2.0, False),
        inputs=["level"],
        outputs={"inflow": (0.0, 1.0)},
        horizon=5,
        period=0.5,
    )
    assert hardwire.evaluate(machine, plant, episodes=2).mean == 10
    with pytest.raises(InputError, match="`minimize` does not apply to a Plant"):
        hardwire.evaluate(machine, plant, minimize="level")


def test_invalid_fmu_or_option_is_reported(fmu, tmp_path):
    with zipfile.ZipFile(fmu) as original, zipfile.ZipFile(tmp_path / "other.fmu", "w") as modified:
        for name in original.namelist():
            modified.writestr(
                name.replace("linux64", "aix64").replace("win64", "win16"), original.read(name)
            )
    (tmp_path / "text.fmu").write_text("no")
    for source, options, message in (
        (tmp_path / "other.fmu", TRACKING_OPTIONS, r"no binary for this platform.*aix64"),
        (tmp_path / "text.fmu", TRACKING_OPTIONS, "not an FMU"),
        (fmu, {}, "needs a cost, as in `minimize="),
        (fmu, {"minimize": "abs(levl)"}, 'Did you mean "level"'),
        (fmu, TRACKING_OPTIONS | {"actions": "level"}, '`actions`: .* no input "level"'),
        (fmu, {"minimize": "level", "range": "leek=1"}, 'Did you mean "leak"'),
        ("CartPole-v1", TRACKING_OPTIONS, "`minimize` does not apply to a Plant"),
    ):
        with pytest.raises(InputError, match=message):
            hardwire.learn(source, **options)


def test_fmu_termination_request_ends_episode(fmu):
    _, trajectories = run_random_episodes(
        fmu, minimize="level", range=["inflow=40:40.01", "leak=0"]
    )
    # The level rises by 20 per step, and the FMU terminates at 50.
    np.testing.assert_allclose(trajectories[0][:, -1], [-20, -40, -60], rtol=1e-3)


def test_binary_load_failure_preserves_working_directory(fmu, tmp_path, monkeypatch):
    with zipfile.ZipFile(fmu) as original, zipfile.ZipFile(tmp_path / "bad.fmu", "w") as modified:
        for name in original.namelist():
            modified.writestr(name, b"" if name.startswith("binaries") else original.read(name))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="Failed to load"):
        run_random_episodes("bad.fmu", **TRACKING_OPTIONS)
    assert Path.cwd() == tmp_path


def test_transfer_function_matches_forced_response():
    system = control.tf([1, 2], [1, 1, 4])
    simulator, trajectories = run_random_episodes(
        system, minimize="(y[0] - r)^2", period=0.1, range={"r": (1, 2)}
    )
    y, r, u, reward = trajectories[1].T
    assert simulator.capabilities.has_low_step_cost
    np.testing.assert_allclose(
        y, control.forced_response(system.sample(0.1), U=u).outputs, atol=1e-9
    )
    np.testing.assert_allclose(reward, -((y - r) ** 2))


def test_nonlinear_system_matches_analytic_solution():
    system = control.nlsys(lambda t, x, u, _: u - x**2, inputs="u", states="x", outputs="y")
    _, trajectories = run_random_episodes(
        system, minimize="y", period=0.5, range={"x": 2, "u": (0, 1e-9)}
    )
    np.testing.assert_allclose(trajectories[0][:, 0], 1 / (0.5 + 0.5 * np.arange(40)), rtol=1e-4)
    with pytest.raises(InputError, match=r"continuous.*`period`"):
        hardwire.learn(system, minimize="y")


def test_integration_completes_diverges_or_raises():
    def simulate_ode(compute_derivative, period):
        system = control.nlsys(
            lambda t, x, u, _: compute_derivative(t, x), inputs="u", states="x", outputs="y"
        )
        return run_random_episodes(system, minimize="y", period=period, horizon=4, range={"x": 1})[
            1
        ][0]

    # Each period contains exactly 40 cycles.
    oscillation = simulate_ode(lambda t, x: 250 * np.cos(80 * np.pi * t), 1)
    np.testing.assert_allclose(oscillation[:, 0], 1, atol=0.01)
    # 1 / (1 - t) diverges in the third step, whose cost is then also charged for the fourth.
    np.testing.assert_allclose(
        simulate_ode(lambda t, x: x**2, 0.4)[:, -1], [-1, -5 / 3, -10], rtol=1e-3
    )
    with pytest.raises(InputError, match="cannot be integrated"):
        simulate_ode(lambda t, x: -np.sign(x), 2)


def test_cost_on_unstable_linear_system_is_close_to_lqr():
    system = control.ss([[1, 0.1], [0.5, 1]], [[0], [0.1]], np.eye(2), 0, 0.1)
    cost = "y[0]^2 + y[1]^2 + 0.1 * u[0]^2"
    machine = hardwire.learn(system, minimize=cost, horizon=100, steps=500_000).machine
    riccati_solution = control.dlqr(system, np.eye(2), 0.1)[1]
    # The initial state is uniform on [-1, 1], so each component has a variance of 1/3.
    assert -hardwire.evaluate(machine, system, episodes=40_000).mean == pytest.approx(
        np.trace(riccati_solution) / 3, rel=0.04
    )


def test_ranges_apply_to_params_of_system_and_subsystems():
    tank = control.nlsys(
        lambda t, x, u, params: params["decay"] * x + params["gain"] * u,
        lambda t, x, u, params: x + params["gain"],
        states="x", inputs="u", outputs="y", params={"gain": 1, "decay": 0.9}, dt=0.1,
    )  # fmt: skip
    nested = control.interconnect([tank], inputs="u", outputs="y", params={})
    options = {"range": {"u": (-1, 1), "gain": (0.1, 0.2)}, "horizon": 40}
    for system in (tank, nested):
        _, trajectories = run_random_episodes(system, minimize="gain + decay", **options)
        for y, gain, u, reward in (trajectory.T for trajectory in trajectories):
            x = y - gain
            np.testing.assert_allclose(x[1:], (0.9 * x + gain * u)[:-1], atol=1e-12)
            np.testing.assert_allclose(reward, -gain - 0.9)
        assert len({trajectory[0, 1] for trajectory in trajectories}) == 3


def test_sampled_params_affect_dynamics_but_are_not_observed():
    system = control.nlsys(
        lambda t, x, u, params: -params["rate"] * x,
        states="x", inputs="u", outputs="y", params={"rate": 1.0, "table": [1, 2]},
    )  # fmt: skip
    options = {"minimize": "y", "period": 0.1, "horizon": 5}
    simulator, trajectories = run_random_episodes(system, range={"x": 1, "rate": 3}, **options)
    assert [port.name for port in simulator.inputs] == ["y"]
    np.testing.assert_allclose(trajectories[0][:, 0], np.exp(-0.3 * np.arange(5)), rtol=1e-4)
    with pytest.raises(InputError, match='"table" is of type list'):
        run_random_episodes(system, range={"table": 3}, **options)


@pytest.mark.parametrize("options", [{}, {"period": 0.1}])
def test_linear_system_with_unspecified_timebase_is_rejected(options):
    with pytest.raises(InputError, match=r"dt=None.*unspecified.*dt=0.*dt=True"):
        run_random_episodes(control.ss(0.9, 1, 1, 0, None), minimize="y[0]", **options)


@pytest.mark.parametrize("dt", [0, 0.1])
@pytest.mark.parametrize(
    ("numerators", "denominators", "order"),
    [
        ([[[3], [-1]], [[1], [-4]]], [[[8, 1], [12, 1]], [[6, 1], [9, 1]]], 4),
        ([[[1, 2], [0]], [[5], [1e-15]]], [[[1, 3], [1]], [[1], [2, 1]]], 2),
        ([[[1], [2, 1]]], [[[1, 0, -4], [1, 0, -4]]], 2),
        ([[[1]], [[2]]], [[[1, -2]], [[1, -1, -2]]], 2),
    ],
    ids=["lags", "static elements", "unstable row", "unstable column"],
)
def test_transfer_matrix_realization_is_minimal(numerators, denominators, order, dt):
    outputs = ["top", "bottom"][: len(numerators)]
    system = control.tf(numerators, denominators, dt, outputs=outputs)
    realization = convert_to_state_space(system)
    assert (realization.nstates, realization.dt) == (order, dt)
    assert realization.output_labels == outputs
    np.testing.assert_allclose(realization(0.3 + 2j), system(0.3 + 2j))
