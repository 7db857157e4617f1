"""Seeded random machines that resemble learned ones: small, with few significant weight bits."""

import random

from hardwire.machine import (
    Among,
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
    Value,
)


def generate_controller(
    seed: int,
    inputs: int,
    choices: int | None = None,
    modes: int = 1,
    state_count: int = 1,
    signal_count: int = 0,
    output_count: int = 1,
    weight_bits: int = 8,
    density: float = 1.0,
) -> Machine:
    """Return a controller with `inputs` continuous inputs, and `modes` transitions per state.

    Each output has `choices` discrete values, or is continuous if that is None. `density` is the
    probability that a weighted sum includes each operand.
    """
    rng = random.Random(seed)
    input_limits = [rng.randint(1000, 16000) for _ in range(inputs)]
    input_specs = [
        Input(f"x{i}", Linear(8, 0, -limit, limit + rng.randint(0, 1)))
        for i, limit in enumerate(input_limits)
    ]
    operands = [input_spec.name for input_spec in input_specs]
    output_limit = rng.choice([127, 255, 1024, 2047])

    def generate_weight() -> int:
        mantissa = rng.randint(2**weight_bits // 12 + 1, 2**weight_bits - 1)
        return rng.choice([-1, 1]) * mantissa << rng.randint(0, 4)

    def generate_element(*shift_and_clip: int) -> Element:
        names = [name for name in operands if rng.random() < density] or operands[:1]
        terms = tuple(Term(generate_weight(), name) for name in names)
        return Element(terms, rng.randint(-(2**17), 2**17), *shift_and_clip)

    signals = []
    for i in range(signal_count):
        name = f"s{i}"
        source = rng.choice(input_specs).name
        difference = Element((Term(1, source), Term(-1, source, True)), 0, 0, -32767, 32767)
        integral = Element(
            (Term(64, name, True), Term(rng.randint(2, 99), source)), 0, 6, -9000, 9000
        )
        candidates = (
            Signal(name, difference),
            Signal(name, integral, 0, True),
            Signal(name, generate_element(9, 0, 4095)),
        )
        signals.append(rng.choice(candidates))
        operands.append(name)

    def generate_value(mode: int) -> Value:
        if choices is None:
            return generate_element(rng.randint(6, 10), -output_limit, output_limit)
        if modes > 1:
            return mode % choices
        return Largest(tuple(range(choices)), tuple(generate_element() for _ in range(choices)))

    def generate_transition(state: int, mode: int) -> Link:
        is_default = mode == modes - 1
        return Link(
            when=() if is_default else (generate_element(),),
            do=tuple(Assign(f"y{i}", generate_value(mode + state)) for i in range(output_count)),
            to=f"q{state if is_default else (state + 1) % state_count}",
        )

    decoder = Scaled(2 / output_limit, -2, 2) if choices is None else Integers(choices)
    return Machine(
        inputs=tuple(input_specs),
        outputs=tuple(Output(f"y{i}", decoder) for i in range(output_count)),
        signals=tuple(signals),
        states=tuple(
            State(f"q{state}", [generate_transition(state, mode) for mode in range(modes)])
            for state in range(state_count)
        ),
    )


def generate_random_controller(seed: int) -> Machine:
    rng = random.Random(seed)
    state_count = rng.choice([1, 1, 1, 2, 3])
    return generate_controller(
        seed,
        inputs=rng.choice([1, 2, 2, 3, 3, 4, 4, 6, 8]),
        choices=rng.choice([None, None, None, 2, 3, 4]),
        modes=rng.choice([1, 2, 2, 3] if state_count == 1 else [2, 3]),
        state_count=state_count,
        signal_count=rng.choice([0, 0, 1, 2, 3]),
        output_count=rng.choice([1, 1, 1, 2]),
        weight_bits=rng.choice([8, 8, 8, 4]),
        density=rng.choice([1.0, 1.0, 0.7]),
    )


def generate_graph(seed: int, state_count: int, symbol_count: int, terminals: int = 0) -> Machine:
    """Return a policy graph or recognizer, with `terminals` terminal states in addition.

    Each transition tests set membership and outputs a constant.
    """
    rng = random.Random(seed)
    names = [f"q{i}" for i in range(state_count + terminals)]

    def generate_transition(*conditions: Among) -> Link:
        return Link(when=conditions, do=(Assign("y", rng.randrange(5)),), to=rng.choice(names))

    def generate_condition() -> Among:
        input_name = rng.choice("ab")
        return Among(input_name, rng.sample(range(symbol_count), rng.randint(1, symbol_count // 2)))

    def generate_state(name: str) -> State:
        transitions = [generate_transition(generate_condition()) for _ in range(rng.randint(1, 3))]
        return State(name, [*transitions, generate_transition()])

    return Machine(
        inputs=(Input("a", Integers(symbol_count)), Input("b", Integers(symbol_count))),
        outputs=(Output("y", Integers(5)),),
        states=(
            *map(generate_state, names[:state_count]),
            *(State(name, label=name) for name in names[state_count:]),
        ),
    )


def generate_threshold_rules(
    seed: int, delay_count: int, rule_count: int, output_count: int
) -> Machine:
    """Return handwritten-style rules: unweighted comparisons on a delay line, constant outputs."""
    rng = random.Random(seed)
    names = ["x", *(f"d{i}" for i in range(delay_count))]
    delays = [Element((Term(1, name, True),), 0, 0, -9000, 9000) for name in names[:-1]]

    def generate_condition() -> Element:
        operands = rng.sample(names, min(rng.randint(1, 3), len(names)))
        terms = [Term(rng.choice([-1, 1]), name) for name in operands]
        return Element(terms, rng.randint(-8000, 8000))

    def generate_transition(*conditions: Element) -> Link:
        assignments = [Assign(f"y{i}", rng.randint(-3000, 3000)) for i in range(output_count)]
        return Link(when=conditions, do=assignments, to="on")

    transitions = [
        generate_transition(generate_condition(), generate_condition()) for _ in range(rule_count)
    ]
    return Machine(
        inputs=(Input("x", Linear(0, 0, -9000, 9000)),),
        outputs=[Output(f"y{i}", Scaled(1.0, -3000, 3000)) for i in range(output_count)],
        signals=[Signal(name, element) for name, element in zip(names[1:], delays, strict=True)],
        states=(State("on", [*transitions, generate_transition()]),),
    )
