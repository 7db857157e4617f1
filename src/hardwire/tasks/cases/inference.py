"""Execution of a recognizer on cases, each of which supplies the test results that it requests."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hardwire._jit import call_address, kernel, pointer
from hardwire.machine import Machine
from hardwire.machine.runtime.bytecode import STATE
from hardwire.machine.runtime.interpreter import get_step_address
from hardwire.ports.port import make_input_port
from hardwire.tables.dialect import Dialect
from hardwire.tasks.cases.dataset import build_cost_arrays
from hardwire.tasks.column_types import log_table_notes, read_port_values
from hardwire.tasks.table import Table, read_table


class CasePredictions(NamedTuple):
    """The terminal state, total test cost and test count of each case.

    `requested_tests` concatenates the tests of all cases, as indices into the machine's inputs.
    """

    states: NDArray[np.int32]
    costs: NDArray[np.float64]
    test_counts: NDArray[np.int64]
    requested_tests: NDArray[np.int16]

    def get_label_indices(self, machine: Machine, labels: tuple[str, ...]) -> NDArray[np.int64]:
        """Return the index in `labels` of each case's predicted label, or -1 if it is absent."""
        label_indices = {label: index for index, label in enumerate(labels)}
        indices_by_state = [label_indices.get(state.label or "", -1) for state in machine.states]
        return np.array(indices_by_state)[self.states]


def predict_cases(machine: Machine, values: NDArray[Any]) -> CasePredictions:
    """Run `machine` on each case in `values`, which has the shape (inputs, cases)."""
    assert machine.tariff
    program = machine.runtime.program
    readings = np.ascontiguousarray(values, np.float32)
    test_costs, group_ids = build_cost_arrays(machine.tariff.prices)
    results = _run_cases(
        get_step_address(), program.bytecode, program.memory, readings, test_costs, group_ids
    )
    return CasePredictions(*results)


def predict_table(machine: Machine, table: Table) -> CasePredictions:
    ports = map(make_input_port, machine.inputs)
    with np.errstate(over="ignore"):
        values = np.array([read_port_values(port, table) for port in ports], np.float32)
        return predict_cases(machine, values)


def classify_table(machine: Machine, source: Any, dialect: Dialect) -> pl.DataFrame:
    """Return the predicted label, the requested tests and their cost for each row of `source`."""
    test_names = [input_spec.name for input_spec in machine.inputs]
    table = read_table(source, test_names, dialect)
    predictions = predict_table(machine, table)
    log_table_notes([table.raw_table])
    requests = pl.DataFrame(
        {
            "case": np.repeat(np.arange(len(table)), predictions.test_counts),
            "tests": pl.Series(test_names).gather(predictions.requested_tests),
        }
    )
    grouped = requests.group_by("case").agg(pl.col("tests").str.join("; "))
    labels = pl.Series([state.label for state in machine.states]).gather(predictions.states)
    tests = pl.repeat("", len(table), eager=True).scatter(grouped["case"], grouped["tests"])
    return pl.DataFrame({"label": labels, "tests": tests, "cost": predictions.costs.round(9)})


@kernel
def _run_cases(
    step_address: int,
    bytecode: Any,
    initial_memory: Any,
    readings: Any,
    test_costs: Any,
    group_ids: Any,
) -> Any:
    """Step the machine on each case until it terminates. Returns the fields of CasePredictions."""
    test_count, case_count = readings.shape
    states = np.empty(case_count, np.int32)
    costs = np.zeros(case_count)
    test_counts = np.zeros(case_count, np.int64)
    requested_tests = np.empty(case_count + test_count, np.int16)
    request_count = 0
    memory = initial_memory.copy()
    observation = np.empty(test_count)
    action = np.empty(1)
    last_case_by_group = np.full(test_count, -1)
    for case in range(case_count):
        if request_count + test_count > len(requested_tests):
            requested_tests = np.concatenate((requested_tests, requested_tests))
        for slot in range(len(initial_memory)):
            memory[slot] = initial_memory[slot]
        observation.fill(np.nan)
        while True:
            arguments = (pointer(bytecode), pointer(memory), pointer(observation), pointer(action))
            call_address(step_address, arguments)
            test = int(action[0])
            if test == test_count:  # The last action is "done".
                break
            observation[test] = readings[test, case]
            is_group_set_up = last_case_by_group[group_ids[test]] == case
            costs[case] += test_costs[test, int(is_group_set_up)]
            last_case_by_group[group_ids[test]] = case
            requested_tests[request_count] = test
            request_count += 1
            test_counts[case] += 1
        states[case] = memory[STATE]
    return states, costs, test_counts, requested_tests[:request_count]
