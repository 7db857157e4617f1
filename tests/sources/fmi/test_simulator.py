"""Conformance to the FMI standard, tested on an FMU that rejects any forbidden call."""

import contextlib
import pickle

import numpy as np
import pytest

from hardwire import InputError
from hardwire.config.options import parse_options
from hardwire.machine import Assign, Link, State
from hardwire.rollout.random_policy import create_random_request
from hardwire.sources.fmi.simulator import open_fmu
from hardwire.sources.teacher.adapters import Teacher
from tests.support.fmus import compile_strict_library, pack_strict_fmu

ARRAYS = """
<UInt8 name="count" valueReference="20" causality="input" start="3" min="2" max="7"/>
<UInt64 name="n" valueReference="21" causality="structuralParameter" start="2"/>
<Float64 name="flows" valueReference="7" causality="input" start="0" min="0" max="1">
  <Dimension valueReference="21"/></Float64>
<Float64 name="weights" valueReference="9" causality="parameter" start="1 3">
  <Dimension start="1"/><Dimension start="2"/></Float64>
"""
both_versions = pytest.mark.parametrize("version", [2, 3])


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_strict_library(tmp_path_factory.mktemp("library"))


@pytest.fixture
def open_tank(library, tmp_path):
    def open_simulator(
        version, token="", interface="CoSimulation", replacements=(), library=library, **options
    ):
        path = tmp_path / "tank.fmu"
        pack_strict_fmu(path, library, version, token, interface, replacements)
        simulator = open_fmu(path, parse_options(**{"minimize": "level"} | options), None)
        return stack.enter_context(contextlib.closing(simulator))

    with contextlib.ExitStack() as stack:
        yield open_simulator


def record_episodes(simulator, episode_count=3):
    """Return the columns of each episode: the inputs, the outputs and the reward."""
    result = simulator.run_episodes(
        create_random_request(simulator, np.arange(episode_count), [2], record_steps=40)
    )
    return [trace.T for trace in result.get_trajectories()]


def list_names(ports):
    return [port.name for port in ports]


@both_versions
def test_aliases_form_one_action_with_intersected_bounds(open_tank, version):
    simulator = open_tank(version)
    assert list_names(simulator.inputs) == ["level"]
    assert list_names(simulator.outputs) == ["inflow", "demand", "gear"]
    assert (simulator.outputs[0].low, simulator.outputs[0].high) == (0, 1)


@both_versions
def test_options_accept_any_alias_of_a_variable(open_tank, version):
    ranges = {"inflow": (0.2, 0.4), "level": 5}
    simulator = open_tank(version, actions=["valve"], range=ranges, minimize="height + inflow")
    for level, valve, reward in record_episodes(simulator):
        next_level = level + 0.5 * (valve - 0.2 * level)
        assert level[0] == 5
        assert 0.2 <= valve.min() < valve.max() <= 0.4
        np.testing.assert_allclose(reward, -next_level - valve)
    for options in ({"actions": ["inflow", "valve"]}, {"range": {"inflow": 1, "valve": 0}}):
        with pytest.raises(InputError, match='"inflow" and "valve" are aliases'):
            open_tank(version, **options)


@both_versions
def test_enumeration_is_restricted_to_declared_items(open_tank, version):
    simulator = open_tank(version, actions=["gear"], range={"inflow": 0.5}, minimize="gear")
    assert simulator.outputs[0].discrete_values.names == ("1", "2", "10")
    for level, code, reward in record_episodes(simulator):
        gear = np.array([1, 2, 10])[code.astype(int)]
        np.testing.assert_allclose(reward, -gear)
        np.testing.assert_allclose(level[1:], (0.9 * level + 0.25 * gear)[:-1])
    sampled_gear_simulator = open_tank(
        version, actions=["inflow"], range={"gear": (2, 10)}, minimize="gear"
    )
    assert {gear[0] for _, gear, _, _ in record_episodes(sampled_gear_simulator, 12)} == {2, 10}
    with pytest.raises(InputError, match=r"no value from 3 to 9.*10 \(high\)"):
        open_tank(version, range={"gear": (3, 9)})


def test_teacher_action_is_read_as_enumeration_value_not_index(open_tank):
    simulator = open_tank(2, actions=["gear"], range={"inflow": 0.5}, minimize="gear")
    actions = Teacher(lambda observation: 2, simulator).label_trajectories([np.zeros((1, 1))], 0)
    assert simulator.outputs[0].discrete_values.names[int(actions[0].item())] == "2"


def test_enumeration_safe_value_is_the_de_energized_item(open_tank):
    assert open_tank(2).outputs[2].safe == "1"
    assert open_tank(2, replacements={'"high"': '"off"'}).outputs[2].safe == "10"


@both_versions
def test_units_propagate_to_machine_and_scale_period(open_tank, version):
    milliseconds = {'unit="s"': 'unit="tick"'}
    assert open_tank(version, replacements=milliseconds).period == 0.0005
    simulator = open_tank(version, replacements=milliseconds, actions=["inflow"], period=0.002)
    level, inflow, _ = record_episodes(simulator)[0]
    assert len(level) == 5
    np.testing.assert_allclose(level[1:], (level + 2 * (inflow - 0.2 * level))[:-1])
    states = [State("run", (Link(do=(Assign("inflow", 0),), to="run"),))]
    machine = simulator.build_machine(simulator.fit_inputs(level[:, None]), states)
    assert (machine.inputs[0].unit, machine.outputs[0].unit) == ("m", "m/s")


def test_period_is_none_if_independent_variable_is_not_time(open_tank):
    angle = {'unit="s"': 'unit="rad"'}
    assert open_tank(3, replacements=angle).period is None
    with pytest.raises(InputError, match='"rad", is not defined as a time'):
        open_tank(3, replacements=angle, period=1)


def test_period_must_be_a_multiple_of_fixed_internal_step(open_tank):
    interface = 'CoSimulation fixedInternalStepSize="0.1"'
    assert open_tank(3, interface=interface, period=0.3).period == 0.3
    assert open_tank(3, interface=interface, replacements={' stepSize="0.5"': ""}).period == 0.1
    with pytest.raises(InputError, match=r"fixed internal step of 0\.1 s.*multiple"):
        open_tank(3, interface=interface, period=0.25)


def test_array_elements_and_structural_parameters_are_variables(open_tank):
    arrays = {"<!-- more variables -->": ARRAYS}
    *_, count, first, second = open_tank(3, replacements=arrays).outputs
    assert (count.low, count.high, first.name, second.name) == (2, 7, "flows[0]", "flows[1]")
    simulator = open_tank(
        3,
        replacements=arrays,
        actions=["flows[1]"],
        inputs=["level", "weights[0][1]"],
        range={"flows[0]": 0.25, "weights[0][0]": 2, "scale": 4, "inflow": 1},
    )
    for level, weight, flow, reward in record_episodes(simulator):
        assert set(weight) == {3}
        np.testing.assert_allclose(-reward, 0.9 * level + 0.5 * (4 + 2 * 0.25 + 3 * flow))
    with pytest.raises(InputError, match='"n" is the size of "flows"'):
        open_tank(3, replacements=arrays, range={"n": 3})


@both_versions
@pytest.mark.parametrize("interface", ["CoSimulation", "ModelExchange"])
@pytest.mark.parametrize("token", ["warning", "error", "leaky", "static"])
def test_faulty_reset_does_not_leak_state_between_episodes(open_tank, version, interface, token):
    options = {"interface": interface, "actions": ["inflow"], "period": 2.5}
    simulator = open_tank(version, token, **options)
    expected = record_episodes(open_tank(version, **options))
    np.testing.assert_array_equal(record_episodes(simulator), expected)


def test_pickled_simulator_also_avoids_faulty_reset(open_tank):
    simulator = open_tank(2, "leaky")
    expected = record_episodes(simulator)
    with contextlib.closing(pickle.loads(pickle.dumps(simulator))) as copy:
        np.testing.assert_array_equal(record_episodes(copy), expected)


def test_fmu_that_cannot_be_reinitialized_is_rejected(open_tank, tmp_path, monkeypatch):
    # The FMU sets this variable. Deleting it through monkeypatch also restores it afterwards.
    monkeypatch.setenv("STRICT_FMU_INSTANTIATED", "")
    monkeypatch.delenv("STRICT_FMU_INSTANTIATED")
    interface = 'CoSimulation canBeInstantiatedOnlyOncePerProcess="true"'
    with pytest.raises(InputError, match="declares canBeInstantiatedOnlyOncePerProcess"):
        record_episodes(open_tank(2, "once leaky", interface))
    resident_library = compile_strict_library(tmp_path, "-Wl,-z,nodelete")
    with pytest.raises(InputError, match="keeps state from one episode to the next"):
        record_episodes(open_tank(2, "static", library=resident_library))


def test_discard_status_with_terminate_flag_ends_episode(open_tank):
    simulator = open_tank(3, "discard")
    result = simulator.run_episodes(create_random_request(simulator, np.arange(3), max_steps=3))
    assert result.terminated.all()
    assert [len(columns[0]) for columns in record_episodes(simulator)] == [3, 3, 3]


def test_last_transition_of_a_truncated_episode_has_the_next_level(open_tank):
    simulator = open_tank(2, actions=["inflow"])
    request = create_random_request(simulator, np.arange(1), max_steps=3, record_steps=3)
    levels, inflows, _, next_levels, _, truncated = simulator.run_episodes(
        request
    ).get_transitions()
    np.testing.assert_allclose(next_levels, levels + 0.5 * (inflows - 0.2 * levels))
    assert truncated.tolist() == [False, False, True]


@both_versions
def test_model_exchange_matches_the_exact_zero_order_hold(open_tank, version):
    simulator = open_tank(version, interface="ModelExchange", actions=["inflow"])
    decay = np.exp(-0.2 * 0.5)
    for level, inflow, reward in record_episodes(simulator, 1):
        np.testing.assert_allclose(-reward, decay * level + (1 - decay) * inflow / 0.2, atol=1e-4)


@both_versions
def test_model_exchange_handles_time_events_and_state_events(open_tank, version):
    ranges = {"inflow": 0.4, "leak": 0, "demand": (0, 1e-12)}
    simulator = open_tank(version, "events", "ModelExchange", actions=["demand"], range=ranges)
    level, _, _ = record_episodes(simulator, 1)[0]
    # The level rises by 0.2 per step, and by 0.1 at 0.75, 1.5, 2.25 and 3 s.
    # It reaches 1 at 2 s, which is on a communication point, so that sample is skipped.
    np.testing.assert_allclose(level[:4], [0, 0.2, 0.5, 0.8], atol=1e-6)
    np.testing.assert_allclose(level[5:8], [0.3, 0.6, 0.8], atol=1e-6)


def test_error_in_solver_callback_is_reported(open_tank):
    with pytest.raises(InputError, match=r"fmi2GetDerivatives failed with status 3.*step 3"):
        record_episodes(open_tank(2, "singular", "ModelExchange"))
