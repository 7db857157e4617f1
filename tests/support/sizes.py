"""Fits the byte costs in machine/size.py to compiled sizes: `python -m tests.support.sizes`."""

import itertools
import random
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linprog

from hardwire.machine import Assign, Element, Guard, Machine, Signal, Term
from hardwire.machine.size import code_bytes, count_constructs, count_fixed_bytes, count_table_bytes
from tests.support.c import measure_cortex_m0_bytes
from tests.support.controllers import (
    generate_controller,
    generate_graph,
    generate_random_controller,
    generate_threshold_rules,
)
from tests.support.machines import (
    add_default_policies,
    generate_extended_machine,
    generate_machine,
    generate_protected_machine,
)
from tests.support.networks import generate_random_network
from tests.support.servos import generate_random_servo

SAFETY_FACTOR = 1.035
"""The minimum ratio of estimated to measured code size, a margin for other machines."""
MIN_BYTE_COSTS = {"test": 4, "clip": 6, "assignment": 2, "product": 2}
"""Lower bounds on these costs, which the fit could otherwise attribute to correlated features."""
MIN_EXTENDED_BYTE_COSTS = {
    "test": 4, "assignment": 2, "product": 2, "term": 4, "sensor": 20, "stuck check": 80,
    "fault policy": 39, "guard check": 10, "symbol input": 15, "range check": 6, "state": 13,
    "argmax comparison": 13, "mask": 4, "clip call": 4,
}  # fmt: skip
MAX_BYTE_COSTS = {"guard": 20, "test": 10, "state": 20}
"""Upper bounds on these costs, which would otherwise absorb the error of a few outliers."""
SEEDS = range(1000, 1600)
"""These are disjoint from the seeds that the tests use."""
NETWORK_SEEDS = SEEDS[:300]
MAX_SMALL_CONTROLLER_BYTES = 500
OTHER_MACHINE_WEIGHT = 0.05
"""The weight in the objective of a machine that is not a small controller, servo or network."""
BATCH_SIZE = 50


def generate_large_machine(seed: int) -> Machine:
    """Return a machine in which one feature dominates, so that its cost is identifiable."""
    rng = random.Random(seed)
    if seed % 3 == 0:
        return generate_graph(
            seed,
            rng.choice([2, 3, 5, 10, 60]),
            rng.choice([2, 3, 8, 40, 400]),
            rng.choice([0, 0, 3]),
        )
    if seed % 3 == 1:
        return generate_threshold_rules(
            seed, rng.choice([0, 2, 8, 40]), rng.choice([0, 1, 5, 40]), rng.choice([1, 2, 20])
        )
    inputs, memory = rng.choice([(2, 16), (8, 8), (24, 0), (50, 0)])
    modes, states = rng.choice([(1, 1), (4, 1), (2, 5)])
    return generate_controller(
        seed, inputs, rng.choice([None, 4]), modes, states, memory, rng.choice([1, 3]), 6
    )


def add_modular_signal(machine: Machine) -> Machine:
    """Return `machine` with a wrapped copy of its first input, which a guard reads."""
    element = Element([Term(1, machine.inputs[0].name)], low=-500, high=500)
    output = machine.outputs[0]
    guard = Guard([Element([Term(1, "angle")])], [Assign(output.name, output.safe)])
    signals = *machine.signals, Signal("angle", element, modulus=1440)
    return machine.replace(signals=signals, guards=(*machine.guards, guard))


def measure_sizes(machines: list[Machine]) -> NDArray[np.int64]:
    with tempfile.TemporaryDirectory() as directory:
        batches = itertools.batched(machines, BATCH_SIZE, strict=False)
        return np.concatenate(
            [measure_cortex_m0_bytes(Path(directory), batch) for batch in batches]
        )


def fit_costs(
    machines: list[Machine],
    sizes: NDArray[np.int64],
    target_mask: NDArray[np.bool_],
    min_costs: dict[str, float],
) -> None:
    """Print the costs that minimize the mean relative overestimate, with no underestimate.

    The machines in `target_mask` dominate the objective of this linear program.
    """
    feature_counts = [count_constructs(machine) for machine in machines]
    feature_names = list(dict.fromkeys(itertools.chain(*feature_counts)))
    counts = np.array([[row.get(name, 0) for name in feature_names] for row in feature_counts])
    relative_counts = counts / sizes[:, None]
    relative_fixed_bytes = np.array(list(map(count_fixed_bytes, machines))) / sizes
    # The size of a table is known, so it needs no margin.
    relative_table_bytes = np.array(list(map(count_table_bytes, machines))) / sizes
    min_ratios = SAFETY_FACTOR - (SAFETY_FACTOR - 1) * relative_table_bytes
    objective = np.where(target_mask, 1, OTHER_MACHINE_WEIGHT) @ relative_counts
    bounds = [(min_costs.get(name, 0), MAX_BYTE_COSTS.get(name)) for name in feature_names]
    byte_costs = linprog(
        objective, -relative_counts, relative_fixed_bytes - min_ratios, bounds=bounds
    ).x
    for name, byte_cost in zip(feature_names, byte_costs, strict=True):
        print(f'    "{name}": {np.ceil(byte_cost * 10) / 10},')
    current_ratios = np.array(list(map(code_bytes, machines))) / sizes
    refitted_ratios = relative_counts @ byte_costs + relative_fixed_bytes
    print(f"Estimate / size: minimum of {len(machines):,}; median and 90% of the controllers")
    for title, ratios in (("current", current_ratios), ("refitted", refitted_ratios)):
        print(title, ratios.min().round(3), np.percentile(ratios[target_mask], [50, 90]).round(3))


def fit_basic_costs() -> None:
    controllers = [add_default_policies(generate_random_controller(seed)) for seed in SEEDS]
    large_machines = [generate_large_machine(seed) for seed in SEEDS[:150]]
    machines = [
        *controllers,
        *map(generate_random_controller, SEEDS),
        *map(generate_machine, SEEDS),
        *map(generate_protected_machine, SEEDS),
        *large_machines,
        *map(add_default_policies, large_machines),
    ]
    sizes = measure_sizes(machines)
    is_controller = np.arange(len(machines)) < len(controllers)
    fit_costs(machines, sizes, is_controller & (sizes < MAX_SMALL_CONTROLLER_BYTES), MIN_BYTE_COSTS)


def list_extended_machines() -> list[Machine]:
    """Return the servos of `SEEDS` and the networks of `NETWORK_SEEDS`, then other machines."""
    controllers = (add_default_policies(generate_random_controller(seed)) for seed in SEEDS[:150])
    return [
        *map(generate_random_servo, SEEDS),
        *map(generate_random_network, NETWORK_SEEDS),
        *map(generate_extended_machine, SEEDS),
        *map(add_modular_signal, controllers),
        *(add_modular_signal(generate_large_machine(seed)) for seed in SEEDS[:30]),
    ]


def fit_extended_costs() -> None:
    machines = list_extended_machines()
    fit_costs(
        machines,
        measure_sizes(machines),
        np.arange(len(machines)) < len(SEEDS) + len(NETWORK_SEEDS),
        MIN_EXTENDED_BYTE_COSTS,
    )


if __name__ == "__main__":
    print("_BYTES_PER_CONSTRUCT")
    fit_basic_costs()
    print("_EXTENDED_BYTES_PER_CONSTRUCT")
    fit_extended_costs()
