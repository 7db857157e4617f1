"""Traversal of reachable objects, and detection of the user's classes."""

import collections
import functools
import pathlib
import random

import gymnasium as gym
import numpy as np
import pytest

from hardwire.sources.plant.generators import PlantGenerators
from hardwire.sources.references import is_user_class, traverse_objects


class Counter:
    def increment_count(self):
        pass


def test_traversal_is_breadth_first_and_visits_each_object_once():
    counter = Counter()
    inner_list = [counter]
    outer_list = [1.0, "text", inner_list]
    inner_list.append(outer_list)
    visited = []

    def visit_object(value):
        visited.append(value)
        return value if isinstance(value, list) else ()

    traverse_objects([(outer_list,), functools.partial(counter.increment_count)], visit_object)
    # The dict is the keywords of the partial function.
    assert visited == [outer_list, {}, inner_list, counter, Counter.increment_count]


def test_plant_generators_are_seeded_in_breadth_first_order():
    nested_generator = random.Random()
    default_generator = np.random.default_rng()
    samplers = [(functools.partial(nested_generator.uniform, 0, 1),)]

    def sample_values(generator=default_generator):
        return generator.random(), samplers[0][0]()

    PlantGenerators(sample_values).seed_generators(5)
    expected = np.random.default_rng([5, 0]).random(), random.Random("5 1").random()
    assert sample_values() == expected


@pytest.mark.parametrize(
    ("cls", "expected"),
    [
        (Counter, True),
        (type("FromSourceFile", (), {"__module__": "<run_path>"}), True),
        (dict, False),
        (collections.deque, False),
        (pathlib.Path, False),
        (gym.Env, False),
    ],
)
def test_user_class_is_distinguished_from_library_class(cls, expected):
    assert is_user_class(cls) == expected
