"""A hand-written controller for the oven example."""

from hardwire.machine import (
    Assign,
    Element,
    Input,
    Linear,
    Link,
    Machine,
    Output,
    Scaled,
    State,
    Term,
)


def build_proportional_machine(gain):
    """Build a controller whose heater output is `gain / 1024` for each degree of error."""
    terms = Term(gain, "setpoint"), Term(-gain, "air")
    assignments = (Assign("heater", Element(terms, 32, 6, 0, 1024)),)
    return Machine(
        inputs=(Input("air", Linear(6)), Input("setpoint", Linear(6))),
        outputs=(Output("heater", Scaled(1 / 1024, 0, 1)),),
        states=(State("run", (Link(do=assignments, to="run"),)),),
    )
