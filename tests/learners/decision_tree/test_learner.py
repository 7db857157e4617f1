"""Learning of cost-sensitive recognizers from a table of cases."""

import io
import itertools
import json
import subprocess

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy.stats import binom
from sklearn.utils.estimator_checks import check_estimator

import hardwire
from hardwire import InputError
from hardwire.export import export
from hardwire.learners.decision_tree.dataset import BinnedDataset, GrowthConfig
from hardwire.learners.decision_tree.synthesis import build_machine
from hardwire.machine import Element, Missing
from hardwire.tasks.cases.reading import open_cases
from hardwire.tasks.inference import run_on_table
from tests.support.c import run_tool
from tests.support.cases import build_gesture_table, compute_min_cost, generate_boards
from tests.support.cli import run_command
from tests.support.properties import set_examples

TEST_COSTS = {"current": 1, "clock": 5, "ripple": 1, "line": 0.1}


def learn_recognizer(table, **options):
    return hardwire.learn(table, label="class", **options)


def trace_recognition(machine, row):
    """Return the label of `row`, and the tests that `machine` requested, in order."""
    requested_tests = []

    def measure_test(test):
        requested_tests.append(test)
        return row[test]

    return machine.recognize(measure_test), requested_tests


def classify_values(machine, values):
    """Return the label that a `machine` with one test assigns to each of `values`."""
    return [machine.recognize(lambda _, value=value: value) for value in values]


def get_input_names(machine):
    return [input_spec.name for input_spec in machine.inputs]


@pytest.fixture(scope="module")
def board_result():
    return learn_recognizer(generate_boards(), costs=TEST_COSTS, error_cost=200)


def test_expensive_test_is_requested_only_if_cheap_test_is_inconclusive(board_result):
    machine = board_result.machine
    assert trace_recognition(machine, {"current": 91, "clock": 8}) == ("short", ["current"])
    assert trace_recognition(machine, {"current": 50, "clock": 7}) == (
        "crystal",
        ["current", "clock"],
    )
    clock_fraction = (generate_boards()["class"] != "short").mean()
    metrics = board_result.figures
    assert metrics["cost"] == pytest.approx(1 + 5 * clock_fraction) == -board_result.score
    assert metrics["every_test"] == {"cost": pytest.approx(7.1), "accuracy": 1}


def test_step_accepts_cumulative_test_results(board_result):
    run = board_result.machine.start()
    observations = None, {"current": "50"}, {"current": 50, "clock": 8}
    assert [run.step(observation) for observation in observations] == ["current", "clock", "done"]
    assert run.label == "good"


@set_examples(20)
@given(
    st.lists(
        st.tuples(*[st.sampled_from("abc")] * 4, st.sampled_from("xyz")), min_size=2, max_size=30
    ),
    st.lists(st.integers(0, 6), min_size=4, max_size=4),
    st.integers(1, 60),
)
def test_unregularized_cost_equals_brute_force_minimum(rows, costs, error_cost):
    rows = [*rows, (*"aaaa", "x"), (*"bbbb", "y")]
    table = pl.DataFrame(rows, ["p", "q", "r", "s", "class"], orient="row")
    cost_table = pl.DataFrame(
        {
            "test": [*"pqrs"],
            "cost": [costs[0] + 3, costs[1] + 3, *costs[2:]],
            "group": ["g", "g", None, None],
            "cost_in_group": costs,
            "requires": [None, None, None, "r"],
        }
    )

    def get_test_cost(test, acquired):
        is_first_of_group = test < 2 and not {0, 1} & {*acquired}
        return costs[test] + (3 if is_first_of_group else 0)

    def is_allowed(test, acquired):
        return test != 3 or 2 in acquired

    machine = learn_recognizer(table, costs=cost_table, error_cost=error_cost, caution=0).machine
    min_cost = compute_min_cost(rows, error_cost, get_test_cost, is_allowed)
    assert hardwire.evaluate(machine, table).total == pytest.approx(min_cost / len(rows))


@set_examples(15)
@given(st.integers(0, 2**16))
def test_machine_matches_decision_graph_in_labels_and_costs(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(3, 400))
    symbols = rng.integers(0, 80, 400)
    labels = (values[0] + values[1] > 0) | (symbols % 3 == 0) | (rng.random(400) < 0.1)
    values[rng.random(values.shape) < 0.05] = np.nan
    table = pl.DataFrame(
        dict(zip("abc", values, strict=True))
        | {"w": [f"w{symbol}" for symbol in symbols], "class": labels.astype(int)}
    )
    cases, _ = open_cases(table, {"label": "class", "error_cost": 500})
    dataset = BinnedDataset(cases.select_rows(np.arange(300)), 0.2, lambda: None)
    root = dataset.grow_graph(GrowthConfig(search_width=3))
    expected_answers, expected_costs = dataset.predict_answers(root, cases)
    predictions = run_on_table(build_machine(root, cases, dataset.binning), table)
    assert predictions["label"].to_list() == [cases.classes[i] for i in expected_answers]
    assert predictions["cost"].to_list() == expected_costs.tolist()


def test_parity_graph_shares_subgraphs():
    rows = [(*bits, sum(bits) % 2) for bits in itertools.product((0, 1), repeat=6)]
    table = pl.DataFrame(rows, [*"abcdef", "class"], orient="row")
    machine = learn_recognizer(table).machine
    assert hardwire.evaluate(machine, table).accuracy == 1
    assert len(machine.states) == 1 + 11 + 3  # A tree would have 63 decision states instead of 11.


def test_xor_inputs_are_found_among_irrelevant_tests():
    bits = np.random.default_rng(0).integers(0, 2, (30, 800))
    table = pl.DataFrame(
        {f"b{i}": column for i, column in enumerate(bits)} | {"class": bits[7] ^ bits[22]}
    )
    assert set(get_input_names(learn_recognizer(table, error_cost=30).machine)) == {"b7", "b22"}


def test_acquired_tests_are_combined_in_a_linear_split():
    first, second = np.random.default_rng(0).random((2, 2000))
    table = pl.DataFrame({"a": first, "b": second, "class": first > second})
    result = learn_recognizer(table, error_cost=1000)
    assert any(
        isinstance(condition, Element) and len(condition.terms) == 2
        for transition in result.machine.iterate_rules()
        for condition in transition.when
    )
    assert result.figures["accuracy"] > 0.98


def test_label_noise_is_not_fitted():
    rng = np.random.default_rng(1)
    values = rng.normal(size=(10, 1000))
    columns = {f"x{i}": column for i, column in enumerate(values)}
    noisy_labels = (values[3] > 0) ^ (rng.random(1000) < 0.15)
    result = learn_recognizer(pl.DataFrame(columns | {"class": noisy_labels}), error_cost=500)
    assert get_input_names(result.machine) == ["x3"]
    random_labels = rng.random(1000) < 0.5
    result = learn_recognizer(pl.DataFrame(columns | {"class": random_labels}), error_cost=500)
    assert "one answer" in result.format_summary()["note"]


def test_rare_class_is_detected_without_an_error_cost():
    table = generate_boards(2000).with_columns(pl.col("class").replace("short", "good"))
    table = table.filter((pl.col("class") == "good") | (pl.int_range(pl.len()) % 8 == 0))
    result = learn_recognizer(table, costs=TEST_COSTS | {"clock": 500})
    assert (result.score, result.figures["cost"]) == (1, 500)
    assert result.figures["curve"][0]["cost"] == 0


def test_cost_accuracy_and_state_constraints_select_the_operating_point():
    table = generate_boards()
    cost_limited = learn_recognizer(table, costs=TEST_COSTS, max_cost=2)
    assert 1 <= cost_limited.figures["cost"] <= 2
    assert 0.85 < cost_limited.score < 0.95
    accuracy_limited = learn_recognizer(table, costs=TEST_COSTS, accuracy=0.85)
    assert (accuracy_limited.figures["cost"], accuracy_limited.reached) == (1, True)
    assert learn_recognizer(table.drop("clock"), accuracy=0.99).reached is False
    assert len(learn_recognizer(table, error_cost=200, states=5).machine.states) == 5


def test_exhaustive_table_is_fitted_exactly():
    table = build_gesture_table(["smile-down-point", "surprise-open-open"])
    result = learn_recognizer(table)
    assert run_on_table(result.machine, table)["label"].to_list() == table["class"].to_list()
    assert "49 correct" in result.format_summary()["listed"]


def test_mandatory_test_precedes_its_answer_and_follows_its_prerequisite(tmp_path):
    costs_path = tmp_path / "costs.csv"
    costs_path.write_text(
        "Test;Cost;Mandatory;Requires\ncurrent;1;;\nclock;5;;\n\nRipple;1,5;GOOD;line\nline;0,1;;\n"
    )
    machine = learn_recognizer(generate_boards(), costs=costs_path, error_cost=200).machine
    for row in generate_boards(60, seed=1).iter_rows(named=True):
        label, tests = trace_recognition(machine, row)
        assert label == row["class"]
        assert ("ripple" in tests) == (label == "good")
        assert label != "good" or tests.index("line") < tests.index("ripple")


def test_loss_matrix_shifts_threshold_and_uncertain_cases_are_referred(tmp_path):
    is_ill = np.arange(4000) % 2
    values = np.random.default_rng(0).normal(size=4000) + 2 * is_ill
    table = pl.DataFrame({"x": values, "class": np.where(is_ill, "ill", "well")})
    (tmp_path / "errors.csv").write_text(",ill,well\nill,,1000\nwell,50,0\n")
    asymmetric_machine = learn_recognizer(table, error_cost=tmp_path / "errors.csv").machine
    # The Bayes-optimal threshold is 1 - ln(20) / 2, which is -0.5.
    assert classify_values(asymmetric_machine, (-1.5, 0.3)) == ["well", "ill"]
    matrix = {"ill": {"ill": 0, "well": 1000}, "well": {"ill": 50, "well": 0}}
    assert learn_recognizer(table, error_cost=matrix).machine.states == asymmetric_machine.states
    referring_machine = learn_recognizer(table, error_cost=100, refer=15).machine
    assert classify_values(referring_machine, (-2, 1, 4)) == ["well", "refer", "ill"]
    assert hardwire.evaluate(referring_machine, table).confusions["ill"]["refer"] > 500


def test_each_error_rate_has_a_clopper_pearson_upper_bound():
    result = learn_recognizer(generate_boards().drop("clock"), error_cost=50)
    for miss in result.figures["misses"]:
        if miss["count"] < miss["of"]:
            assert binom.cdf(miss["count"], miss["of"], miss["at_most"]) == pytest.approx(0.05)


def test_identifiers_and_label_leaks_are_excluded(board_result):
    table = generate_boards().sort("class").with_row_index("n")
    table = table.with_columns(
        bin=pl.col("class").replace_strict({"good": 1, "short": 7, "crystal": 4}),
        rework=pl.when(pl.col("class") != "good").then(pl.col("line")),
        serial=pl.col("n") * 1009,
    )
    result = learn_recognizer(table, costs=TEST_COSTS, error_cost=200)
    assert result.machine.states == board_result.machine.states
    excluded_columns = [note.split()[0] for note in result.figures["set_aside"]]
    assert excluded_columns == ["n", "bin", "rework", "serial"]
    result = learn_recognizer(table, inputs="bin,clock", error_cost=200)
    assert result.machine.inputs[0].name == "bin"


def test_mandatory_test_is_kept_even_if_it_equals_the_label():
    table = generate_boards().with_columns(final=pl.col("class"), Sn=pl.col("ripple"))
    costs = pl.DataFrame(
        {"test": [*TEST_COSTS, "final", "Sn"], "cost": 1, "mandatory": [None] * 4 + ["good", None]}
    )
    result = learn_recognizer(table, costs=costs, error_cost=50)
    _, tests = trace_recognition(result.machine, table.row(0, named=True))
    assert "final" in tests
    assert result.figures["set_aside"] == []
    with pytest.raises(InputError, match='"final" is mandatory'):
        learn_recognizer(table, costs=costs, inputs="clock")


def test_pandas_boolean_labels_and_numeric_strings_are_preserved():
    features = pd.DataFrame({"grade": ["10", "20", "x"] * 20})
    labels = features["grade"] == "10"
    result = learn_recognizer(features.assign(**{"class": labels}), inputs="grade", error_cost=9)
    assert result.machine.labels == ("false", "true", "refer")
    classifier = hardwire.Classifier(error_cost=9).fit(features, labels)
    assert classifier.predict(pd.DataFrame({"grade": [10, 20]})).tolist() == [True, False]


def test_values_missing_after_a_failed_test_do_not_leak_the_label():
    first, second, third = np.random.default_rng(0).normal(size=(3, 2000))
    has_failed = (first > 1) | (second > 1.5) | (third > 1.5)
    second[first > 1] = np.nan
    third[(first > 1) | (second > 1.5)] = np.nan
    labels = np.where(has_failed, "fail", "pass")
    table = pl.DataFrame({"a": first, "b": second, "c": third, "class": labels})
    result = learn_recognizer(table, costs={"a": 9, "b": 9, "c": 1}, error_cost=1000)
    assert "blanks in b, c" in result.format_summary()["unused"]
    assert result.machine.recognize({"a": 2, "b": 0, "c": 0}.get) == "fail"


def test_unknown_symbol_is_treated_as_missing():
    colors = np.random.default_rng(0).choice(
        ["red", "green", "blue", "?"], 200, p=[0.5, 0.2, 0.2, 0.1]
    )
    table = pl.DataFrame({"color": colors, "class": np.isin(colors, ["?", "blue"])})
    machine = learn_recognizer(table, error_cost=9).machine
    labels = classify_values(machine, ("mauve", None, "blue", " RED"))
    assert labels == ["true", "true", "true", "false"]


def test_categorical_column_may_mix_numbers_and_text():
    seats = ["2", "4", "more"] * 20
    table = pl.DataFrame({"seats": seats, "class": [value == "4" for value in seats]})
    machine = learn_recognizer(table, error_cost=9).machine
    assert classify_values(machine, (4, "more")) == ["true", "false"]


def test_transition_that_reads_an_unrequested_test_is_rejected(board_result):
    start_state, first_state, *other_states = board_result.machine.states
    transition = replace(first_state.links[0], when=(Missing("clock"),))
    first_state = replace(first_state, links=(transition, *first_state.links[1:]))
    with pytest.raises(InputError, match='reads "clock", which may not have been asked'):
        board_result.machine.replace(states=(start_state, first_state, *other_states))


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ("current,1\nclock,-5\nripple,1\nline,1", r"costs.csv, line 3.*negative"),
        ("current,1\nclok,5\nripple,1\nline,1", r'costs.csv, line 3: no column "clok".*"clock"'),
        ("current,1\nclock,5\nline,1", r'costs.csv, line 4: .*no cost for the column "ripple"'),
        ("current,1\nclock,\nripple,1\nline,1", r"costs.csv, line 3.*is no cost"),
        ("current,1\nCurrent,2", r"costs.csv, line 3: .*already has a cost, on line 2"),
    ],
)
def test_invalid_cost_file_error_has_line_number(tmp_path, costs, message):
    (tmp_path / "costs.csv").write_text(f"test,cost\n{costs}\n")
    with pytest.raises(InputError, match=message):
        learn_recognizer(generate_boards(), costs=tmp_path / "costs.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,class\n1,a\n2,a\n", 'cases.csv, line 2: every case .* "a"'),
        ("x,class\n1,a\n2,\n3,b\n", "cases.csv, line 3.*empty label"),
        ("x,class\n", "cases.csv.*no (cases|rows)"),
    ],
)
def test_invalid_table_error_has_location(tmp_path, text, message):
    (tmp_path / "cases.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        learn_recognizer(tmp_path / "cases.csv")


def test_probably_misspelled_class_is_logged(caplog):
    table = generate_boards()
    learn_recognizer(table.with_columns(table["class"].scatter(4, "goood")), error_cost=50)
    assert "'goood' is taken as a class of its own. Did you mean \"good\"" in caplog.text


def test_learn_eval_run_ask_and_merge_commands_handle_a_recognizer(tmp_path, monkeypatch):
    table_path = tmp_path / "cases.csv"
    output_directory = tmp_path / "out"
    generate_boards().with_columns(pl.col("class").replace("short", "=1+1")).write_csv(table_path)
    result = run_command(
        "learn", table_path, "--label", "Class", "--out", output_directory, "--json"
    )
    assert (result.status, json.loads(result.out)["accuracy"]) == (0, 1)
    assert "100.0% correct" in run_command("eval", output_directory, table_path).out
    assert "'=1+1,current,1.0" in run_command("run", output_directory, table_path).out.splitlines()
    monkeypatch.setattr("sys.stdin", io.StringIO("fifty\n50\n7.0\n"))
    result = run_command("ask", output_directory)
    assert result.out == "crystal\n"
    assert "is not a number" in result.err
    assert run_command("ask", output_directory).status == 2
    merged_path = tmp_path / "both.json"
    result = run_command("merge", output_directory, output_directory, "--out", merged_path)
    assert "Join the tables" in result.err


def test_generated_c_requests_the_same_tests_as_python(board_result, tmp_path):
    machine = board_result.machine
    export(machine, "c", name="boards", out=tmp_path)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "boards.h"\n'
        "static float measure_test(int test, void *row) {\n"
        '  printf("%d ", test); return ((float *)row)[test]; }\n'
        "int main(void) { float row[2];\n"
        '  while (scanf("%f %f", row, row + 1) == 2)\n'
        '    printf("%d\\n", boards_recognize(measure_test, row)); }\n'
    )
    flags = "-std=c99", "-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror"
    run_tool("gcc", *flags, tmp_path / "main.c", "-o", tmp_path / "main")
    input_names = get_input_names(machine)
    rows = generate_boards(50, seed=2).select(input_names)
    text = rows.write_csv(include_header=False, separator=" ")
    lines = subprocess.check_output([tmp_path / "main"], input=text, text=True).splitlines()
    for line, row in zip(lines, rows.iter_rows(named=True), strict=True):
        label, tests = trace_recognition(machine, row)
        expected = [*map(input_names.index, tests), machine.labels.index(label)]
        assert [*map(int, line.split())] == expected


def test_classifier_passes_scikit_learn_checks_and_accepts_text_columns():
    check_estimator(hardwire.Classifier(error_cost=100))
    features = pd.DataFrame(generate_boards().to_dict(as_series=False))
    labels = features.pop("class")
    classifier = hardwire.Classifier(costs=[*TEST_COSTS.values()]).fit(features, labels)
    assert classifier.score(features, labels) == 1
    assert set(classifier.cost(features)) == {1, 6}


def test_classifier_accepts_integer_column_names():
    frame = pd.DataFrame({0: ["open", "shut"] * 10, 1: np.arange(20) % 3})
    labels = [1, 0] * 10
    assert hardwire.Classifier(error_cost=10).fit(frame, labels).predict(frame).tolist() == labels
