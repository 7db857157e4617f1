"""Parsing of option values."""

import pytest

from hardwire.ports.option_values import parse_durations


@pytest.mark.parametrize(
    "duration", ["1.8e9us", "1.8e9\N{MICRO SIGN}s", "1.8e6ms", "1800s", "1800sec", "30min", "0.5h"]
)
def test_duration_in_each_time_unit_is_converted_to_steps(duration):
    assert parse_durations("dwell", duration, period=2.0) == (900, 900)
