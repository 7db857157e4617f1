import numpy as np
import polars as pl
import pytest

import hardwire
from examples.heater import plant
from hardwire.tasks.error_codes import find_error_codes

RNG = np.random.default_rng(0)
STEP_RESPONSE = 20 + 60 * (1 - np.exp(-np.arange(900) / 200)) + 0.1 * RNG.normal(size=900)


@pytest.mark.parametrize(
    "codes",
    [
        {50: -127},
        {0: 850, 899: 850},
        {50: -127, 300: 255},
        {50: -999, 60: -127, 300: 65535, 400: 1e30},
        dict.fromkeys(range(100, 400), -127),
        dict.fromkeys(range(100, 200), 65535),
        dict.fromkeys(range(100, 700), -127),
        dict.fromkeys(range(100, 400), -50),
    ],
    ids=[
        "single",
        "at the ends",
        "both sides",
        "several",
        "long dropout",
        "long overflow",
        "most rows",
        "wrong sign",
    ],
)
def test_error_codes_are_detected(codes):
    readings = STEP_RESPONSE.copy()
    readings[list(codes)] = list(codes.values())
    readings[700] = np.nan
    assert np.flatnonzero(find_error_codes(readings)).tolist() == sorted(codes)


@pytest.mark.parametrize(
    "readings",
    [
        STEP_RESPONSE,
        np.repeat([20, 20.5, 5, 20, 30, 20], [300, 300, 40, 200, 20, 40]),
        np.where(np.arange(900) % 300 < 40, 0, 1450 + 20 * RNG.normal(size=900)),
        np.where(np.arange(900) % 100 == 0, 1, 0),
        RNG.normal(size=900),
        np.where(np.arange(900) % 100 < 40, 2000, 3 + 0.1 * RNG.normal(size=900)),
        np.where(np.arange(900) % 50 < 4, 40, 200) + RNG.normal(size=900),
        np.repeat([18, 21, 25, 21], [400, 300, 4, 196]),
        np.repeat([40, 45, 85, 50], [400, 300, 100, 100]),
        np.linspace(-127, 20, 900),
        np.full(900, np.nan),
    ],
    ids=[
        "a transient",
        "set points",
        "a fan that stops",
        "pulses",
        "noise",
        "switched load",
        "periodic dips",
        "brief set point change",
        "a set point of 85",
        "reaches -127",
        "empty",
    ],
)
def test_valid_readings_are_not_flagged(readings):
    assert not find_error_codes(readings.astype(float)).any()


@pytest.mark.parametrize(
    ("readings", "code"),
    [
        (np.linspace(20, 900, 900), -127),
        (np.resize([19.0, 20, 21, 22, 23], 900), -127),
        (np.full(900, 21.0), -127),
        (np.linspace(-35, 10, 900), -127),
        (np.linspace(19, 23, 900), 85),
        (np.linspace(19, 23, 900), 327.67),
    ],
    ids=[
        "wide range",
        "integer readings",
        "constant",
        "negative readings",
        "after a reset",
        "int16 in hundredths",
    ],
)
def test_sentinel_is_detected_for_any_reading_range(readings, code):
    readings = readings.copy()
    readings[100:110] = code
    assert np.flatnonzero(find_error_codes(readings)).tolist() == list(range(100, 110))


def test_recurring_error_code_is_a_fault_at_inference():
    air = (21 + np.sin(np.arange(900) / 20)).round(2)
    log = pl.DataFrame({"air": np.where(np.arange(900) % 100 < 3, 0, air), "heater": air < 21})
    run = hardwire.learn(log, imitate="heater").machine.start()
    fault_flags = []
    for reading in (5, 0):
        run.step([reading])
        fault_flags.append(run.missing)
    assert fault_flags == [False, True]


@pytest.fixture(scope="module")
def log_paths(tmp_path_factory):
    """Return a log with -127 on lines 102, 502 and 1202, and a copy with those cells empty."""
    directory = tmp_path_factory.mktemp("logs")
    frame = pl.read_csv("examples/heater.csv")
    for name, value in (("codes", -127.0), ("missing", None)):
        temperature = frame["temperature"].clone().scatter([100, 500, 1200], value)
        frame.with_columns(temperature).write_csv(directory / f"{name}.csv")
    return directory / "codes.csv", directory / "missing.csv"


def test_fit_reports_error_codes_and_treats_them_as_missing(log_paths, caplog):
    with_codes, with_missing = (hardwire.fit(plant, path).ranges for path in log_paths)
    assert with_codes == with_missing
    assert (
        'codes.csv, lines 102, 502, 1202: 3 reading(s) of "temperature", such as -127'
        in caplog.text
    )


@pytest.mark.parametrize(
    "options",
    [{"imitate": "heater"}, {"actions": "heater", "minimize": "abs(temperature - 50)"}],
    ids=["imitate", "actions"],
)
def test_learners_treat_error_codes_as_missing(log_paths, options, caplog):
    results = [hardwire.learn(path, steps=5000, **options) for path in log_paths]
    with_codes, with_missing = (result.machine.replace(origin=None) for result in results)
    assert with_codes == with_missing
    assert "lines 102, 502, 1202" in caplog.text


def test_valid_range_disables_error_code_detection(log_paths, caplog):
    hardwire.fast_model(log_paths[0], actions="heater", valid_range="temperature=-200:200")
    assert "treated as missing" not in caplog.text
    hardwire.fast_model(log_paths[0], actions="heater", valid_range="temperature=0:200")
    assert "outside its valid range of 0 to 200" in caplog.text
