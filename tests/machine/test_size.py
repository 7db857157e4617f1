"""The code size estimate, compared with the output of the Cortex-M0 compiler."""

import numpy as np

from hardwire.machine.size import code_bytes
from tests.support.c import measure_cortex_m0_bytes
from tests.support.controllers import generate_random_controller
from tests.support.machines import (
    add_default_policies,
    generate_extended_machine,
    generate_machine,
    generate_protected_machine,
)
from tests.support.networks import generate_network, generate_random_network
from tests.support.servos import generate_random_servo, generate_servo
from tests.support.sizes import generate_large_machine


def measure_size_ratios(build_directory, machines):
    """Return the estimated size of each machine divided by its compiled size."""
    sizes = np.array(measure_cortex_m0_bytes(build_directory, machines))
    return np.array([code_bytes(machine) for machine in machines]) / sizes


def test_controller_size_estimate_is_a_tight_upper_bound(tmp_path):
    ratios = measure_size_ratios(tmp_path, [generate_random_controller(seed) for seed in range(40)])
    assert ratios.min() >= 1
    assert np.median(ratios) <= 1.2
    assert np.percentile(ratios, 90) <= 1.35


def test_size_estimate_is_an_upper_bound_for_all_generators(tmp_path):
    machines = [*map(generate_machine, range(24)), *map(generate_large_machine, range(5))]
    machines += map(generate_protected_machine, range(20))
    machines += map(generate_extended_machine, range(4))
    machines += (add_default_policies(generate_random_controller(seed)) for seed in range(20))
    assert measure_size_ratios(tmp_path, machines).min() >= 1


def test_largest_servos_fit_in_2_kb_and_their_size_estimate_is_tight(tmp_path):
    largest = [generate_servo(0, density=1), generate_servo(0, 2, 2, 2, 18, 19, density=1)]
    ratios = measure_size_ratios(tmp_path, [*largest, *map(generate_random_servo, range(6))])
    assert max(map(code_bytes, largest)) <= 2048
    assert ratios.min() >= 1
    assert np.median(ratios) <= 1.15


def test_network_with_two_layers_of_32_fits_in_4_kb_and_size_estimates_are_tight(tmp_path):
    largest = generate_network(0, (17, 32, 32, 6))
    ratios = measure_size_ratios(tmp_path, [largest, *map(generate_random_network, range(8))])
    assert code_bytes(largest) <= 3400
    assert ratios.min() >= 1
    assert np.median(ratios) <= 1.2
