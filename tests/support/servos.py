"""Random machines with the structure of a model-based servo controller."""

import random

from hardwire.machine import (
    Assign,
    Element,
    Input,
    Linear,
    Link,
    Machine,
    Output,
    Scaled,
    Signal,
    State,
    Term,
)
from hardwire.machine.passes.simplify import simplify_machine

_OUTPUT_LIMIT = 2048
_OPERAND_LIMIT = 2047


def generate_servo(
    seed: int,
    measurement_count: int = 7,
    set_point_count: int = 4,
    output_count: int = 4,
    change_delay: int = 2,
    output_delay: int = 4,
    density: float = 0.7,
    modulus: int | None = None,
    is_wide: bool = False,
) -> Machine:
    """Return errors, changes and integrators, one block, and clipped copies of its rows.

    The block reads each change and each copy up to its delay. By default it has 45 columns, and
    `density` is the fraction of its weights that are not zero. `modulus` wraps the error and the
    change of the first measurement, and `is_wide` makes that input and its set point wide.
    """
    rng = random.Random(seed)
    measurements = [f"level{i}" for i in range(measurement_count)]
    set_points = [f"target{i}" for i in range(set_point_count)]
    inputs = []
    for name in measurements + set_points:
        coder = Linear(8, 0, -rng.randint(8000, 16000), rng.randint(8000, 16000))
        if is_wide and name in (measurements[0], set_points[0]):
            coder = Linear(0, 0, -(10**7), 10**8)
        inputs.append(Input(name, coder, on_fault="safe"))

    def make_signal(name: str, *terms: Term, shift: int = 0, **options) -> Signal:
        limit = rng.choice([_OPERAND_LIMIT, rng.randint(300, _OPERAND_LIMIT)])
        element = Element(terms, 0, shift, -limit, limit)
        if name in ("level0_error", "level0_change"):
            options["modulus"] = modulus
        return Signal(name, element, scale=2**-8, **options)

    signals = []
    operands = []
    for measurement, set_point in zip(measurements, set_points, strict=False):
        error = f"{measurement}_error"
        integral = f"{measurement}_integral"
        integral_terms = Term(1024, integral, last=True), Term(rng.randint(9, 255), error)
        signals.append(make_signal(error, Term(1, set_point), Term(-1, measurement)))
        signals.append(make_signal(integral, *integral_terms, shift=10, reset=0, carry=True))
        operands += (error, 0), (integral, 0)
    for name in measurements:
        change = f"{name}_change"
        signals.append(make_signal(change, Term(1, name), Term(-1, name, last=True), reset=0))
        operands += ((change, delay) for delay in range(change_delay + 1))
    outputs = [Output(f"pump{i}", Scaled(1 / _OUTPUT_LIMIT, -1, 1)) for i in range(output_count)]
    for output in outputs:
        operands += ((f"{output.name}_applied", delay) for delay in range(1, output_delay + 1))

    max_weight = min(2**29 // (_OUTPUT_LIMIT * len(operands)), 2**15 - 1)
    copies = []
    assignments = []
    for output in outputs:
        terms = [
            Term(rng.randint(-max_weight, max_weight), *operand)
            for operand in operands
            if rng.random() < density
        ]
        row = Element(terms, rng.randint(-(2**22), 2**22), 12, -32767, 32767)
        demand = f"{output.name}_demand"
        applied = f"{output.name}_applied"
        scale = output.decoder.scale
        signals.append(Signal(demand, row, scale=scale, block="gains"))
        limits = {"low": -_OUTPUT_LIMIT, "high": _OUTPUT_LIMIT}
        copies.append(Signal(applied, Element([Term(1, demand)], **limits), reset=0, scale=scale))
        assignments.append(Assign(output.name, Element([Term(1, applied)], **limits)))
    states = [State("run", [Link(do=assignments, to="run")])]
    return Machine(inputs=inputs, outputs=outputs, signals=signals + copies, states=states)


def generate_random_servo(seed: int) -> Machine:
    """Return a simplified servo with 1 to 4 outputs, and up to about 100 columns."""
    rng = random.Random(seed)
    measurement_count = rng.choice([1, 2, 2, 4, 7])
    output_count = min(rng.choice([1, 2, 4]), measurement_count)
    is_wide = rng.random() < 0.2
    max_delay = min(50 // measurement_count, 30)
    servo = generate_servo(
        seed,
        measurement_count,
        set_point_count=output_count,
        output_count=output_count,
        change_delay=rng.choice([0, 2, *rng.choices(range(2, max_delay + 1), k=3)]),
        output_delay=rng.choice([1, 2, *rng.choices(range(2, max_delay + 1), k=3)]),
        modulus=rng.choice([None] * 4 + [2**28 if is_wide else 11_520]),
        is_wide=is_wide,
        density=rng.choice([0.1, 0.2, 0.4, 0.7, 1]),
    )
    return simplify_machine(servo)
