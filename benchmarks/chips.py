"""The exports on their targets: conformance, size, and step latency against a float network."""

import functools
import itertools
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np

import hardwire
from benchmarks import harness
from hardwire.export import export
from hardwire.verification import toolchain
from hardwire.verification.conformance import TARGETS
from tests.support.controllers import generate_graph
from tests.support.machines import generate_adaptive_machine, generate_machine
from tests.support.verilog import run_verilog_episode
from tests.support.worlds import compute_mean_return

TARGET_RETURNS = {
    "CartPole-v1": 475,
    "Acrobot-v1": -100,
    "MountainCar-v0": -110,
    "MountainCarContinuous-v0": 90,
    "Pendulum-v1": -200,
}
SIMULATED_TARGETS = [target for target in TARGETS if target != "ice40"]

SAMPLE_COUNT = 16
"""The number of observations that the latency program cycles through. It must be a power of 2."""
HIDDEN_SIZE = 64
HOST_RUN_COUNT = 9
AVR_CLOCK_HZ = 16_000_000


def measure_conformance(seed_count):
    example_paths = sorted(Path("examples").glob("*.py"))
    boat_machine = hardwire.learn("examples/boat.py", method="competition", steps=10_000).machine
    adaptive_machines = [boat_machine, *map(generate_adaptive_machine, range(seed_count))]
    # Each group has its machines, and the keywords of `hardwire.verify`.
    groups = {
        "random": ([generate_machine(seed) for seed in range(4 * seed_count)], {}),
        "random graphs": ([generate_graph(seed, 12, 40, 2) for seed in range(seed_count // 2)], {}),
        "adaptive": (adaptive_machines, {"adaptive": True}),
        "triplicate": (adaptive_machines, {"triplicate": True}),
        "examples": ([hardwire.learn(path, steps=300_000).machine for path in example_paths], {}),
    }
    rows = []
    for name, (machines, keywords) in groups.items():
        reports = [
            hardwire.verify(machine, on=SIMULATED_TARGETS, seconds=3, **keywords)
            for machine in machines
        ]
        outcomes = [outcome for report in reports for outcome in report.outcomes]
        pass_count = sum(outcome.status == "passed" for outcome in outcomes)
        step_count = sum(outcome.figures.get("steps", 0) for outcome in outcomes)
        undecided_count = sum(len(report.coverage.undecided) for report in reports)
        transition_count = sum(report.coverage.links for report in reports)
        rows.append([
            name, len(machines), pass_count, len(outcomes) - pass_count, step_count,
            f"{undecided_count} of {transition_count}",
        ])  # fmt: skip
    headings = [
        "Machines",
        "Count",
        "Builds passed",
        "Not passed",
        "Steps compared",
        "Transitions undecided",
    ]
    harness.print_table(headings, rows)


def measure_sizes(_seed_count):
    rows = []
    for env_id, target_return in TARGET_RETURNS.items():
        report = hardwire.verify(hardwire.learn(env_id, target=target_return).machine)
        metrics = {outcome.target: outcome.figures for outcome in report.outcomes}
        avr = metrics["avr"]
        fpga = metrics["ice40"]
        pass_count = sum(outcome.status == "passed" for outcome in report.outcomes)
        rows.append([
            env_id, f"{pass_count}/{len(TARGETS)}", avr["flash"], avr["ram"], avr["cycles"],
            fpga["luts"], fpga.get("megahertz", np.nan),
        ])  # fmt: skip
    harness.print_table(["Task", "Passed", "Flash", "RAM", "Cycles", "LUTs", "MHz"], rows)


_LATENCY_PROGRAM = """
#include <math.h>
#include "m.h"
#include "board.h"
#define SAMPLE_COUNT {sample_count}
#define HIDDEN_SIZE {hidden_size}
#define OUTPUT_SIZE {output_size}
#ifdef __AVR__
#define READ(x) pgm_read_float(&(x))
#else
#include <time.h>
#define READ(x) (x)
#define CALL_COUNT (20000 * SAMPLE_COUNT)
#endif
static const float weights[] ROWS = {{ {weights} }};
static float observations[SAMPLE_COUNT][m_INPUTS] = {{ {observations} }};
static int16_t input_codes[SAMPLE_COUNT][m_INPUTS] = {{ {input_codes} }};
static m_t machine;

/* Map the n values of x to the m values of y, and return the weights of the next layer. */
static inline const float *apply_layer(
    const float *w, const float *x, int n, float *y, int m, int has_tanh)
{{
    for (int j = 0; j < m; j++) y[j] = READ(w[j]);
    for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) y[j] += x[i] * READ(w[(i + 1) * m + j]);
    if (has_tanh) for (int j = 0; j < m; j++) y[j] = tanhf(y[j]);
    return w + (n + 1) * m;
}}
float outputs[OUTPUT_SIZE];
int16_t output_codes[m_OUTPUTS];
__attribute__((noinline)) void run_network(int row)
{{
    float hidden1[HIDDEN_SIZE], hidden2[HIDDEN_SIZE];
    const float *w = apply_layer(weights, observations[row], m_INPUTS, hidden1, HIDDEN_SIZE, 1);
    w = apply_layer(w, hidden1, HIDDEN_SIZE, hidden2, HIDDEN_SIZE, 1);
    apply_layer(w, hidden2, HIDDEN_SIZE, outputs, OUTPUT_SIZE, 0);
}}
__attribute__((noinline)) void run_step(int row)
{{
    m_step(&machine, input_codes[row], output_codes);
}}
__attribute__((noinline)) void run_step_float(int row)
{{
    m_step_float(&machine, observations[row], outputs);
}}

/* Return the mean duration of one call: cycles on the AVR, and picoseconds on the host. */
static uint32_t measure_call(void (*volatile run_policy)(int))
{{
#ifdef __AVR__
    start_clock();
    for (int row = 0; row < SAMPLE_COUNT; row++) run_policy(row);
    return stop_clock() / SAMPLE_COUNT;
#else
    const clock_t start = clock();
    for (int i = 0; i < CALL_COUNT; i++) run_policy(i & (SAMPLE_COUNT - 1));
    return (double)(clock() - start) / CLOCKS_PER_SEC * 1e12 / CALL_COUNT;
#endif
}}
int main(void)
{{
    m_reset(&machine);
    print("LATENCY ", measure_call(run_network));
    print(" ", measure_call(run_step));
    print(" ", measure_call(run_step_float));
    put(10);
    return finish();
}}
"""


def measure_step_latency(machine, env):
    """Return the host nanoseconds and the ATmega328P cycles of one policy evaluation.

    Each list has three values: for a float network, for `step` and for `step_float`. The network
    has Stable-Baselines3's default architecture and random weights.
    """
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        export(machine, "c", name="m", out=directory)
        (directory / "a.c").write_text(_render_latency_program(machine, env))
        sources = f"-I{Path(toolchain.__file__).parent}", "a.c", "-lm"
        run_tool = functools.partial(toolchain.run_tool, directory)
        run_tool("gcc", "-O3", "-march=native", "-ffast-math", *sources, "-o", "a")
        run_tool("avr-gcc", "-mmcu=atmega328p", "-Os", *sources, "-o", "a.elf")
        picoseconds = [
            _parse_latencies(run_tool(str(directory / "a"))) for _ in range(HOST_RUN_COUNT)
        ]
        cycles = _parse_latencies(
            run_tool("simavr", "-m", "atmega328p", "-f", AVR_CLOCK_HZ, "a.elf")
        )
    nanoseconds = [statistics.median(column) / 1000 for column in zip(*picoseconds, strict=True)]
    return nanoseconds, cycles


def _render_latency_program(machine, env):
    observations = np.array([env.reset(seed=seed)[0] for seed in range(SAMPLE_COUNT)])
    output_size = getattr(env.action_space, "n", 1)
    layer_sizes = len(machine.inputs), HIDDEN_SIZE, HIDDEN_SIZE, output_size
    weight_count = sum((n + 1) * m for n, m in itertools.pairwise(layer_sizes))
    input_scales = [input_spec.coder.scale for input_spec in machine.inputs]
    arrays = {
        "weights": np.random.default_rng(0).normal(0, 0.2, weight_count),
        "observations": observations,
        "input_codes": np.floor(observations / input_scales).astype(int),
    }
    initializers = {
        name: ",".join(map(str, array.ravel().tolist())) for name, array in arrays.items()
    }
    return _LATENCY_PROGRAM.format(
        sample_count=SAMPLE_COUNT, hidden_size=HIDDEN_SIZE, output_size=output_size, **initializers
    )


def _parse_latencies(output):
    """Return the three integers that the program prints, without simavr's color codes."""
    return [int(word.strip(".\x1b[m")) for word in output.partition("LATENCY")[2].split()[:3]]


def compare_verilog_returns(seed_count):
    """Run the Verilog export in closed loop on CartPole, and compare each return with Python's."""
    machine = hardwire.learn("CartPole-v1").machine
    env = gym.make("CartPole-v1")
    with TemporaryDirectory() as directory:
        returns = [
            run_verilog_episode(machine, env, seed, Path(directory)) for seed in range(seed_count)
        ]
    match_count = sum(
        episode_return == compute_mean_return(machine, env, [seed])
        for seed, episode_return in enumerate(returns)
    )
    harness.print_table(
        ["Verilog's mean return", "Same as Python's"],
        [[np.mean(returns), f"{match_count}/{seed_count}"]],
    )


TASKS = {
    "loop": compare_verilog_returns,
    "sizes": measure_sizes,
    "conformance": measure_conformance,
}

if __name__ == "__main__":
    harness.run_tasks(__doc__, TASKS, seed_count=10)
