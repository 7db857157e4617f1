"""Inputs that wrap around, and differences of large readings that keep every count."""

import numpy as np
import pytest

from examples.oven import oven
from hardwire import InputError
from hardwire.api.sources import open_executor
from hardwire.config.options import parse_options
from hardwire.machine import Input, Integers, Linear, Signal, Term
from hardwire.policies.valid_ranges import get_valid_range
from hardwire.ports.input_quantization import make_inputs
from hardwire.ports.port import Port
from hardwire.ports.wrapping import apply_wrap_periods, get_code_modulus
from hardwire.tasks.logs.reading import open_log
from tests.support.cli import run_command
from tests.support.parts import make_element, make_law_machine

PORTS = Port("heading"), Port("gear", discrete_values=Integers(3))


def start_difference_run(low, high, period=None):
    """Return a run whose output is `target - position`, for readings from `low` to `high`."""
    ports = [Port(name, wrap=period) for name in ("position", "target")]
    readings = np.array([[low, low], [high, high]], float)
    position, target = make_inputs(ports, readings, min_exponents={"position": 0, "target": 0})
    terms = Term(1, "target"), Term(-1, "position")
    modulus = period and get_code_modulus(position, period)
    error = Signal("error", make_element(*terms), modulus=modulus)
    inputs = position, target
    return make_law_machine(make_element(error=1), inputs=inputs, signals=[error]).start()


@pytest.mark.parametrize(
    ("low", "high"), [(0, 10**6), (0, 10**8), (10**8, 10**8 + 900), (10**9, 10**9 + 900)]
)
def test_difference_of_large_readings_keeps_every_count_and_saturates(low, high):
    run = start_difference_run(low, high)
    readings = [(high - 1, high), (high, high - 3), (low, high + 5000), (high + 5000, low)]
    assert list(map(run.step, readings)) == [1, -3, 999, -999]
    assert not run.missing


@pytest.mark.parametrize("period", [2**16, 2**32, 10**10])
def test_difference_of_free_running_counters_keeps_every_count(period):
    run = start_difference_run(0, period - 1, period)
    readings = [(period - 1, 2), (1, period - 4), (period // 2 - 1, period // 2), (0, 20_000)]
    assert list(map(run.step, readings)) == [3, -5, 1, 999]
    assert not run.missing


def test_input_is_wide_only_if_int16_cannot_hold_it():
    ports = [Port(name, 0, 100) for name in ("x", "y", "z")]
    inputs = make_inputs(ports, np.array([[0.0] * 3, [100] * 3]), min_exponents={"x": 9, "y": 10})
    assert [(spec.coder.k, spec.is_wide) for spec in inputs] == [(9, False), (10, True), (8, False)]


def test_resolution_beyond_30_bits_is_rejected():
    with pytest.raises(InputError, match=r'"position" ranges from .* more than 30 bits'):
        start_difference_run(0, 2**32)


@pytest.mark.parametrize(
    ("port", "expected_low", "expected_high"),
    [(Port("x", wrap=360), -340, 370), (Port("x", 0, 359, wrap=360), 0, 360)],
)
def test_valid_range_covers_a_whole_period(port, expected_low, expected_high):
    (input_spec,) = make_inputs([port], np.array([[10.0], [20.0]]))
    assert get_valid_range(input_spec) == (expected_low, expected_high)


def test_code_modulus_is_the_period_to_the_nearest_code():
    assert get_code_modulus(Input("angle", Linear(10)), 6.283185) == 6434
    with pytest.raises(InputError, match=r'period 1 of "angle" must be from 2 to'):
        get_code_modulus(Input("angle", Linear(0)), 1)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"headng": 360}, 'there is no input "headng". Did you mean "heading"'),
        ({"gear": 3}, '"gear" is discrete'),
        (360, "takes NAME=PERIOD"),
        *(({"heading": period}, "positive, finite period") for period in (0, -1, "inf", "x", None)),
    ],
)
def test_invalid_period_is_rejected(value, message):
    with pytest.raises(InputError, match=message):
        apply_wrap_periods(PORTS, value)


def test_option_sets_the_ports_of_a_simulator_and_of_a_log(tmp_path):
    with open_executor(oven, parse_options(wrap=["air=360"], workers=1)) as executor:
        assert [port.wrap for port in executor.simulator.inputs] == [360, None]
    path = tmp_path / "log.csv"
    path.write_text("angle,turn\n" + "".join(f"{i * 7.5 % 360},{i % 9 / 8}\n" for i in range(99)))
    options = parse_options(imitate="turn", wrap={"angle": 360})
    log = open_log([path], ["turn"], options)
    assert {port.name: port.wrap for port in log.ports} == {"angle": 360, "turn": None}


def test_command_reports_an_invalid_period_with_its_flag():
    result = run_command("learn", "examples/oven.py:oven", "--wrap", "air=-1")
    assert result.status == 2
    assert result.err.startswith('--wrap: "air" needs a positive')
