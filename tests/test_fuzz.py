"""Mutation fuzzing: an input is parsed to a valid result, or rejected by an error that names it."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hardwire import InputError
from hardwire.advice.advisor import AdviceSet
from hardwire.config.options import OPTION_SPECS, parse_options
from hardwire.machine import Input, Linear, Symbols, load
from hardwire.machine.serialization import serialize_machine
from hardwire.pomdp.cassandra.parser import read_pomdp
from hardwire.ports.port import Port, make_output
from hardwire.tasks.cases.reading import open_cases
from hardwire.tasks.logs.reading import open_log
from tests.support.machines import generate_protected_machine
from tests.support.properties import set_examples

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
EXAMPLE_COUNT = 40

REPLACEMENT_TOKENS = [
    *("", " ", "\n", "\n\n", ",", ";", "\t", "|", '"', "#", ":", "*", "-", ".", "\0", "\ufeff"),
    *("0", "1", "-1", "0.5", "1,5", "1.234", "1 000", "99", "1e308", "1e-320", "9" * 400, "٣", "²"),
    *("nan", "inf", "NA", "true", "25:61", "1/2/2024", "3 days", "5 ms", "45365", "20240131140500"),
]
MUTATIONS = st.lists(
    st.tuples(
        st.integers(0, 999),
        st.sampled_from(REPLACEMENT_TOKENS) | st.integers(0, 999),
        st.booleans(),
    ),
    min_size=1,
    max_size=3,
)


def mutate_text(text, mutations):
    """Apply each (index, replacement, is_global) in `mutations` to the tokens of `text`.

    `replacement` is a string, or the index of the token to copy. If `is_global`, it replaces every
    token that equals the one at `index`. Indices wrap around.
    """
    tokens = re.findall(r"[\w.]+|\W", text)
    for index, replacement, is_global in mutations:
        index %= len(tokens)
        if isinstance(replacement, int):
            replacement = tokens[replacement % len(tokens)]
        tokens = [
            replacement if i == index or (is_global and token == tokens[index]) else token
            for i, token in enumerate(tokens)
        ]
    return "".join(tokens)


def check_log(path, **options):
    log = open_log([path], ["u"], options)
    assert log.names[-1] == "u"
    assert log.period is None or 0 < log.period < math.inf
    assert all(run.shape[1] == len(log.ports) and not np.isinf(run).any() for run in log.runs)


def check_resampled_log(path):
    check_log(path, period=6)


CASES = "a,b,class\n" + "1.5,on,good\n2.5,off,bad\n" * 3


def check_cases(path, option=None):
    """Read `path` as the table of cases or, with an `option`, as the value of that option."""
    options = {"label": "class", "caution": 0}
    table_path = path
    if option:
        options[option] = path
        table_path = path.with_name("cases.csv")
        table_path.write_text(CASES)
    cases, _ = open_cases(table_path, options)
    assert cases.values.shape == (len(cases.tariff.prices), len(cases.labels))
    assert all(0 <= entry.cost <= 1e15 for entry in (*cases.tariff.prices, *cases.tariff.losses))


def check_advice(path):
    ports = [Port("x"), Port("y"), Port("door", discrete_values=Symbols(("shut", "open")))]
    advice = AdviceSet(path, ports, [Port("u", 0, 1)])
    guards = advice.build_guards(
        tuple(Input(port.name, port.discrete_values or Linear(4)) for port in ports),
        (make_output(Port("u", 0, 1)),),
        8,
    )
    assert bool(guards) == bool(advice.hard_rules)
    assert all(0 <= rule.value <= 1 for rule in (*advice.hard_rules, *advice.soft_rules))


def check_pomdp(path):
    model = read_pomdp(path)
    for sums in (model.transitions.sum(axis=1), model.emissions.sum(axis=1), model.start.sum()):
        assert sums == pytest.approx(1)


def format_log(header, row_template):
    """Return 12 rows, in which {0} counts from 10, {1} is 0 and then 1, and {2} cycles to 2."""
    rows = (row_template.format(i + 10, i // 6, i % 3) for i in range(12))
    return "".join(f"{line}\n" for line in (header, *rows))


SEED_FILES = {
    "dated log": (format_log("time,air,u", "2024-03-14 10:{0}:00,2{2}.5,{1}"), check_log),
    "localized log": (format_log("date;time;air;u", "14.03.2024;1:{0} PM;2{2},5;on"), check_log),
    "episodes": (format_log("episode,t,air,u", "{1},{0},{2},1"), check_log),
    "uneven log": (format_log("time (min),air,u", "{0}{2},{2},1"), check_resampled_log),
    "long export": (
        format_log("entity_id,state,time", "a.u,{2},{0}0\na.air,1,{0}0"),
        check_resampled_log,
    ),
    "cases": (CASES, check_cases),
    "costs": (
        "test,cost,group,cost_in_group,mandatory,requires\na,1.5,g,1,bad,\nb,2,g,1,,a\n",
        lambda path: check_cases(path, "costs"),
    ),
    "losses": (
        "truth,good,bad\ngood,0,2.5\nbad,9,0\n",
        lambda path: check_cases(path, "error_cost"),
    ),
    "advice": (
        "when x - 2 * y > 9 and door is open, always u = 0\n"
        "when abs(x) < 1 and y > 0, always u = 1\n"
        "when x is high or y is not zero, u = 0.5 is very sensible\n",
        check_advice,
    ),
    "pomdp": (
        "discount: 0.9\nstates: a b\nactions: 2\nobservations: x y\nstart include: a\n"
        "T: * identity\nT: 0 : a reset\nO: * uniform\nO: 1\n1 0\n0.5 0.5\nR: * : a : * : x 1\n",
        check_pomdp,
    ),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "input.txt"


@pytest.mark.parametrize("kind", SEED_FILES)
def test_seed_file_is_valid(path, kind):
    text, check_file = SEED_FILES[kind]
    path.write_text(text, "utf-8")
    check_file(path)


@pytest.mark.parametrize("kind", SEED_FILES)
@set_examples(EXAMPLE_COUNT)
@given(mutations=MUTATIONS)
def test_mutated_file_is_valid_or_rejected_with_its_path(path, kind, mutations):
    text, check_file = SEED_FILES[kind]
    path.write_text(mutate_text(text, mutations), "utf-8")
    message = str(path)
    try:
        check_file(path)
    except InputError as error:
        message = str(error)
    assert message.startswith((str(path), "`error_cost`"))


MACHINE_TEXTS = [file.read_text("utf-8") for file in sorted(Path("tests/formats").glob("*.json"))]
MACHINE_TEXTS += (serialize_machine(generate_protected_machine(seed)) for seed in range(3))
JSON_VALUES = [None, True, 0, -1, 1, 40_000, 2**31, 10**30, 0.5, 1e308, "", "run", [], [0], {}]


def iterate_json_entries(value):
    """Yield a (container, key) pair for each value that is nested in the JSON `value`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iterate_json_entries(value[key])


@set_examples(2 * EXAMPLE_COUNT)
@given(st.sampled_from(MACHINE_TEXTS), st.integers(0, 9999), st.sampled_from(JSON_VALUES))
def test_mutated_machine_is_rejected_or_runs_and_round_trips(path, text, index, value):
    document = json.loads(text)
    entries = list(iterate_json_entries(document))
    container, key = entries[index % len(entries)]
    container[key] = value
    path.write_text(json.dumps(document), "utf-8")
    try:
        machine = load(path)
    except InputError as error:
        is_handled = str(error).startswith(f"{path}: ")
    else:
        machine.start().step(None)
        path.write_text(serialize_machine(machine), "utf-8")
        is_handled = load(path) == machine
    assert is_handled


@set_examples(EXAMPLE_COUNT)
@given(
    st.sampled_from([*REPLACEMENT_TOKENS, *JSON_VALUES, 10**400, "a\nb", "a" * 200_000])
    | st.floats()
    | st.text()
)
def test_option_value_is_parsed_idempotently_or_rejected_with_its_keyword(value):
    for option in OPTION_SPECS:
        try:
            parsed_value = getattr(parse_options(**{option: value}), option)
        except InputError as error:
            is_handled = str(error).startswith(f"`{option}` ")
        else:
            is_handled = (
                OPTION_SPECS[option].validator is None
                or getattr(parse_options(**{option: parsed_value}), option) == parsed_value
            )
        assert is_handled, option
