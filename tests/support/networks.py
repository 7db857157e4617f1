"""Random machines with the structure of a small ReLU network."""

import math
import random
from collections.abc import Sequence

from hardwire.machine import (
    Assign,
    Element,
    Input,
    Integers,
    Largest,
    Linear,
    Link,
    Machine,
    Output,
    Scaled,
    Signal,
    State,
    Term,
)
from hardwire.machine.base import CODE_LIMIT
from hardwire.machine.passes.simplify import simplify_machine

_INPUT_LIMIT = 8000
_OUTPUT_LIMIT = 2048


def generate_network(
    seed: int,
    layer_sizes: Sequence[int] = (17, 32, 32, 6),
    max_weight: int = 127,
    density: float = 0.9,
    has_argmax: bool = False,
) -> Machine:
    """Return a network with a uniform block for each of `layer_sizes` but the first, the inputs.

    The outputs copy the rows of the last block or, with `has_argmax`, one output is the index of
    the largest. `max_weight` is reduced where a sum could overflow, and `density` is the fraction
    of the weights that are not zero.
    """
    rng = random.Random(seed)
    input_count, *block_sizes = layer_sizes
    inputs = []
    for i in range(input_count):
        low, high = (sign * rng.randint(_INPUT_LIMIT // 4, _INPUT_LIMIT) for sign in (-1, 1))
        inputs.append(Input(f"x{i}", Linear(10, 0, low, high), on_fault="safe"))
    operands = [input_spec.name for input_spec in inputs]
    signals = []
    for depth, row_count in enumerate(block_sizes, 1):
        is_hidden = depth < len(block_sizes)
        block = f"hidden{depth}" if is_hidden else "head"
        limit = min(max_weight, 2**29 // (CODE_LIMIT * len(operands)))
        # This shift keeps the variance of the codes about constant, so that few rows saturate.
        shift = round(math.log2(limit * math.sqrt(len(operands)) / 2))
        low = 0 if is_hidden else -CODE_LIMIT
        names = [f"{block}_{i}" for i in range(row_count)]
        for name in names:
            terms = [
                Term(rng.randint(-limit, limit) if rng.random() < density else 0, operand)
                for operand in operands
            ]
            bias = rng.randint(-500 << shift, 500 << shift)
            element = Element(terms, bias, shift, low, CODE_LIMIT)
            signals.append(Signal(name, element, scale=2**-10, block=block))
        operands = names
    if has_argmax:
        outputs = [Output("choice", Integers(len(operands)))]
        scores = [Element([Term(1, name)]) for name in operands]
        assignments = [Assign("choice", Largest(list(range(len(operands))), scores))]
    else:
        outputs = [Output(f"y{i}", Scaled(1 / _OUTPUT_LIMIT, -1, 1)) for i in range(len(operands))]
        assignments = [
            Assign(output.name, Element([Term(1, name)], low=-_OUTPUT_LIMIT, high=_OUTPUT_LIMIT))
            for output, name in zip(outputs, operands, strict=True)
        ]
    states = [State("run", [Link(do=assignments, to="run")])]
    return Machine(inputs=inputs, outputs=outputs, signals=signals, states=states)


def generate_random_network(seed: int) -> Machine:
    """Return a simplified network with 3 to 30 inputs, and 1 or 2 layers of 4 to 48 units."""
    rng = random.Random(seed)
    hidden_sizes = [rng.choice([4, 8, 16, rng.randint(4, 48)]) for _ in range(rng.randint(1, 2))]
    has_argmax = rng.random() < 0.4
    output_count = rng.randint(2 if has_argmax else 1, 8)
    network = generate_network(
        seed,
        (rng.choice([3, 4, 8, rng.randint(3, 30)]), *hidden_sizes, output_count),
        max_weight=rng.choice([127, 127, 2000]),
        density=rng.choice([0.3, 0.7, 1, 1]),
        has_argmax=has_argmax,
    )
    return simplify_machine(network)
