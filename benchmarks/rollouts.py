"""The steps per second of `hardwire.evaluate` on a Plant, compared with a dedicated Numba loop.

Both run the same integer controller, in which a condition selects one of two linear laws, and both
seed every episode. The loop's weights are compile-time constants. Results are medians over seeds of
wall-clock time, after a warm-up. The two scores are from different episodes, so they agree only to
within sampling error.
"""

import math
import time
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

import hardwire
from benchmarks import harness
from benchmarks.closed_loop import ControllerStep, build_closed_loop
from examples.motor import motor
from examples.oven import oven
from examples.pendulum import pendulum
from hardwire.machine import Assign, Element, Input, Linear, Link, Output, Scaled, State, Term

FRACTION_BITS = 6
"""Inputs and outputs are quantized in units of 2**-FRACTION_BITS."""
SCALE = 2**FRACTION_BITS
OUTPUT_SHIFT = 4
MAX_CODE = 32767
WARMUP_EPISODE_COUNT = 100

Weights = tuple[int, ...]
"""One weight for each input, followed by the bias."""


@dataclass(frozen=True)
class SwitchedController:
    """Applies `true_law` when the weighted sum `condition` is at least 0, and else `false_law`."""

    plant: hardwire.Plant
    condition: Weights
    true_law: Weights
    false_law: Weights

    @property
    def output_spec(self) -> tuple[str, int, int]:
        """The name, minimum code and maximum code of the plant's output."""
        [(name, (low, high))] = self.plant.outputs.items()
        return name, round(low * SCALE), round(high * SCALE)

    def build_machine(self) -> hardwire.Machine:
        output_name, low, high = self.output_spec

        def build_element(weights: Weights, *shift_and_bounds: int) -> Element:
            *input_weights, bias = weights
            terms = tuple(map(Term, input_weights, self.plant.inputs, strict=True))
            return Element(terms, bias, *shift_and_bounds)

        def build_transition(law: Weights, *conditions: Element) -> Link:
            assignment = Assign(output_name, build_element(law, OUTPUT_SHIFT, low, high))
            return Link(when=conditions, do=(assignment,), to="run")

        transitions = (
            build_transition(self.true_law, build_element(self.condition)),
            build_transition(self.false_law),
        )
        return hardwire.Machine(
            inputs=tuple(Input(name, Linear(FRACTION_BITS)) for name in self.plant.inputs),
            outputs=(Output(output_name, Scaled(1 / SCALE, low / SCALE, high / SCALE)),),
            states=(State("run", transitions),),
        )

    def build_step_function(self) -> ControllerStep:
        _, low, high = self.output_spec
        # Numba can capture tuples as constants, but not `self`.
        condition = self.condition
        true_law = self.true_law
        false_law = self.false_law

        def step_controller(_parameters: Any, state: Any, observation: Any) -> tuple[Any, float]:
            condition_sum = condition[-1]
            true_sum = true_law[-1]
            false_sum = false_law[-1]
            for i in range(len(observation)):
                code = min(max(math.floor(np.float32(observation[i]) * SCALE), -MAX_CODE), MAX_CODE)
                condition_sum += condition[i] * code
                true_sum += true_law[i] * code
                false_sum += false_law[i] * code
            output_code = (true_sum if condition_sum >= 0 else false_sum) >> OUTPUT_SHIFT
            return state, min(max(output_code, low), high) / SCALE

        return step_controller


CONTROLLERS = {
    "oven": SwitchedController(oven, (-1, 1, -320), (-3, 3, 0), (-1, 1, 200)),
    "motor": SwitchedController(motor, (-1, 1, 0), (-8, 9, 0), (-4, 5, 0)),
    "pendulum": SwitchedController(pendulum, (1, 0, 0, -52), (0, -160, -32, 0), (0, 8, 4, 0)),
}


def compare_throughput(
    controller: SwitchedController, seed_count: int, steps_per_run: int
) -> list[str | float]:
    plant = controller.plant
    machine = controller.build_machine()
    run_loop = build_closed_loop(plant, controller.build_step_function(), numba.njit)

    def measure_run(workers: int | None, seed: int, episodes: int) -> tuple[float, float]:
        """Return millions of steps per second, and the score. `workers=None` selects the loop."""
        start_time = time.perf_counter()
        if workers is None:
            mean_return = run_loop(0, 0, seed * episodes, episodes).mean()
            step_count = episodes * plant.horizon
        else:
            score = hardwire.evaluate(machine, plant, episodes=episodes, seed=seed, workers=workers)
            mean_return = score.mean
            step_count = score.steps
        return step_count / (time.perf_counter() - start_time) / 1e6, mean_return

    worker_counts = (None, 1, 2)
    episode_count = max(steps_per_run // plant.horizon, 2)
    for workers in worker_counts:
        measure_run(workers, 0, WARMUP_EPISODE_COUNT)
    runs = [
        [measure_run(workers, seed, episode_count) for workers in worker_counts]
        for seed in range(seed_count)
    ]
    rates, scores = np.median(runs, axis=0).T
    loop_rate, one_core_rate, two_core_rate = rates
    slowdown = harness.format_number(loop_rate / one_core_rate, "×")
    speedup = harness.format_number(two_core_rate / one_core_rate, "×")
    return [loop_rate, one_core_rate, slowdown, two_core_rate, speedup, *scores[:2]]


def main() -> None:
    parser = harness.create_parser(__doc__, CONTROLLERS, seed_count=5)
    parser.add_argument("--steps", type=int, default=10**7, help="per run (default 10 million)")
    args = parser.parse_args()
    rows = (
        [name, *compare_throughput(CONTROLLERS[name], args.seeds, args.steps)]
        for name in args.tasks
    )
    harness.print_table(
        [
            "Plant", "Loop, M steps/s", "One core, M steps/s", "Slower than the loop by",
            "Two cores, M steps/s", "Faster than one by", "Loop's score", "Machine's score",
        ],
        rows,
    )  # fmt: skip


if __name__ == "__main__":
    main()
