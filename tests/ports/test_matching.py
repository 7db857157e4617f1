"""A machine's inputs and outputs are matched to a simulator's by name."""

import gymnasium as gym
import numpy as np
import pytest

import hardwire
from hardwire import InputError
from hardwire.config.options import parse_options
from hardwire.learners.registry import create_training_config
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
from hardwire.ports.matching import adapt_machine
from hardwire.sources.plant.interpreted import InterpretedPlant


def create_machine(inputs=("air", "water"), outputs=("fan", "pump")):
    """Return a machine in which each output copies the input at its index."""
    assignments = [
        Assign(output, Element((Term(1, name),), low=0, high=9))
        for name, output in zip(inputs, outputs, strict=True)
    ]
    return Machine(
        inputs=[Input(name, Linear(0)) for name in inputs],
        outputs=[Output(name, Scaled(1, 0, 9)) for name in outputs],
        states=[State("s", [Link(do=assignments, to="s")])],
    )


def create_simulator(inputs):
    plant = hardwire.Plant(
        print, print, print, inputs=inputs, outputs={"fan": (0, 9), "pump": (0, 9)}
    )
    return InterpretedPlant(plant, "plant", None)


class ReorderedEnv(gym.Env):
    observation_space = gym.spaces.Dict([(name, gym.spaces.Box(0, 9)) for name in ("water", "air")])
    action_space = gym.spaces.Dict([(name, gym.spaces.Box(0, 9)) for name in ("pump", "fan")])

    def reset(self, *, seed=None, options=None):
        return {"water": np.float32([2]), "air": np.float32([7])}, {}

    def step(self, action):
        return self.reset()[0], 10 * action["fan"] + action["pump"], True, False, {}


def test_source_with_reordered_ports_is_evaluated_on_matching_signals():
    assert hardwire.evaluate(create_machine(), ReorderedEnv(), episodes=2).mean == 72


@pytest.mark.parametrize(
    ("machine_names", "source_names", "expected"),
    [
        (["air", "water"], ["Water", "Air"], ["water", "air"]),
        (["air", "water"], ["obs0", "obs1"], ["air", "water"]),
        (["y[0]", "setpoint"], ["air", "setpoint"], ["y[0]", "setpoint"]),
    ],
)
def test_only_generated_names_match_by_index(machine_names, source_names, expected):
    adapted = adapt_machine(create_machine(machine_names), create_simulator(source_names))
    assert [input_spec.name for input_spec in adapted.inputs] == expected


@pytest.mark.parametrize("names", [["water", "oil"], ["oil", "gas"], ["water", "obs1"], ["air"]])
def test_conflicting_names_are_rejected_with_both_lists(names):
    with pytest.raises(InputError, match=rf"\({', '.join(names)}\), but .* \(air, water\)"):
        adapt_machine(create_machine(), create_simulator(names))


def test_different_python_control_labels_do_not_match():
    with pytest.raises(InputError, match="matched by name"):
        adapt_machine(create_machine(["y[0]", "r"]), create_simulator(["x[1]", "r"]))


def test_start_machine_is_reordered_to_match_the_source():
    config = create_training_config(
        create_simulator(["water", "air"]), parse_options(start=create_machine())
    )
    assert config.start.start().step([2, 7]) == (7, 2)


def test_machine_ignores_inputs_that_only_the_source_has():
    adapted = adapt_machine(create_machine(), create_simulator(["oil", "water", "air"]))
    run = adapted.start()
    assert run.step([1e9, 2, 7]) == (7, 2)
    assert not run.missing
