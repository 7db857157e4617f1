"""Recognizers as trees of sensing actions, and detection of cases that two of them both accept."""

import graphlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hardwire.errors import InputError
from hardwire.machine.base import MISSING
from hardwire.machine.coders import Integers, Symbols
from hardwire.machine.model import Among, Assign, Link, Machine
from hardwire.machine.passes.decision_diagram import find_passing_codes, get_domains

type Cube = dict[str, frozenset[int]]
"""A conjunction of set tests: the passing codes of each tested input."""
type SensingAction = tuple[Assign, ...]
"""The output assignments that select the next observation, sorted by name."""
type _ObservationMap = dict[SensingAction | None, Cube]
"""The constraint on the observation after each action. The key None is the first observation."""

_MAX_PATHS = 2000
"""The number of accepting paths per recognizer that `require_consistent_labels` examines."""


class Arc(NamedTuple):
    """A link whose conditions are combined into one cube."""

    cube: Cube
    action: SensingAction
    next_state: str


class Recognizer:
    """A machine with only set tests, in which every path terminates or returns to the start.

    `labels` maps each terminal state to its label, and `arcs` maps each state to its transitions.
    """

    def __init__(self, machine: Machine, name: str) -> None:
        self.machine = machine
        self.name = name
        self.initial_state = machine.states[0].name
        self.labels = {
            state.name: state.label for state in machine.states if state.label is not None
        }
        if not self.labels:
            raise InputError(f"{name} is not a recognizer: it has no terminal state.")
        if machine.tariff:
            raise InputError(
                f"{name} was learned from a table, so it cannot be merged. Join the tables "
                "instead, and learn from the result."
            )
        if machine.signals or machine.guards:
            raise InputError(f"{name} has signals or guards, which cannot be merged.")
        self._domains = get_domains(machine)
        self.arcs = {
            state.name: list(map(self._convert_link, state.links)) for state in machine.states
        }
        successors = {
            state: {arc.next_state for arc in arcs} - {self.initial_state}
            for state, arcs in self.arcs.items()
        }
        try:
            graphlib.TopologicalSorter(successors).prepare()
        except graphlib.CycleError as error:
            raise InputError(
                f'{name} has a cycle through the state "{error.args[1][0]}" that does not include '
                "its initial state, so the other recognizers might never run."
            ) from None

    def _convert_link(self, link: Link) -> Arc:
        cube: Cube = {}
        for condition in link.when:
            set_test = find_passing_codes(condition, self._domains)
            if set_test is None:
                raise InputError(
                    f"{self.name} has a condition that is not a test of one discrete input, so it "
                    "cannot be merged."
                )
            name, codes = set_test
            cube[name] = cube.get(name, frozenset(codes)).intersection(codes)
        return Arc(cube, tuple(sorted(link.do, key=lambda assignment: assignment.name)), link.to)

    @property
    def idle_action(self) -> SensingAction:
        """The action of the initial state's default link."""
        return self.arcs[self.initial_state][-1].action

    def iterate_accepting_paths(
        self, state: str, last_action: SensingAction | None, observations: _ObservationMap
    ) -> Iterator[_ObservationMap]:
        """Yield `observations`, narrowed by the tests on each path from `state` to a terminal."""
        if state in self.labels:
            yield observations
        for arc in self.arcs[state]:
            if arc.next_state == self.initial_state:
                continue
            if narrowed := _intersect_observations(observations, {last_action: arc.cube}):
                yield from self.iterate_accepting_paths(arc.next_state, arc.action, narrowed)

    def classify_observations(self, observations: _ObservationMap) -> str | None:
        """Return the label, if any, of the case that has the lowest codes in `observations`."""
        state = self.initial_state
        action = None
        while state not in self.labels and action in observations:
            codes = {name: min(observations[action].get(name, {0})) for name in self._domains}
            arc = next(arc for arc in self.arcs[state] if _contains_codes(arc.cube, codes))
            if arc.next_state == self.initial_state:
                return None
            state = arc.next_state
            action = arc.action
        return self.labels.get(state)


def _contains_codes(cube: Cube, codes: dict[str, int]) -> bool:
    return all(codes[name] in passing_codes for name, passing_codes in cube.items())


def intersect_cubes(left: Cube, right: Cube) -> Cube | None:
    """Return the intersection of `left` and `right`, or None if it is empty."""
    shared_tests = {name: left[name] & right[name] for name in left.keys() & right.keys()}
    intersection = left | right | shared_tests
    return intersection if all(intersection.values()) else None


def build_link(cube: Cube, action: SensingAction, next_state: str) -> Link:
    conditions = tuple(Among(name, tuple(sorted(codes))) for name, codes in cube.items())
    return Link(when=conditions, do=action, to=next_state)


def _intersect_observations(
    left: _ObservationMap, right: _ObservationMap
) -> _ObservationMap | None:
    """Return the constraints of both `left` and `right`, or None if they contradict each other."""
    intersection = {}
    for action in left | right:
        cube = intersect_cubes(left.get(action, {}), right.get(action, {}))
        if cube is None:
            return None
        intersection[action] = cube
    return intersection


def require_consistent_labels(recognizers: Sequence[Recognizer]) -> None:
    """Raise InputError, describing the case, if two `recognizers` label one case differently."""
    paths = []
    for recognizer in recognizers:
        all_paths = recognizer.iterate_accepting_paths(recognizer.initial_state, None, {})
        paths.append(list(itertools.islice(all_paths, _MAX_PATHS)))
    for i, j in itertools.combinations(range(len(recognizers)), 2):
        pair = recognizers[i], recognizers[j]
        path_pairs = itertools.product(paths[i], paths[j])
        for observations in filter(None, itertools.starmap(_intersect_observations, path_pairs)):
            labels = {recognizer.classify_observations(observations) for recognizer in pair}
            if len(labels - {None}) == 2:
                description = _format_observations(recognizers[i].machine, observations)
                raise create_conflict_error(*pair, f"a case that shows {description}")


def create_conflict_error(first: Recognizer, second: Recognizer, case: str) -> InputError:
    return InputError(
        f"{first.name} and {second.name} both accept {case}. Learn one of them again."
    )


def _format_observations(machine: Machine, observations: _ObservationMap) -> str:
    """Describe the first observation, and then the inputs that differ from it after each action."""
    input_coders = {input_spec.name: input_spec.coder for input_spec in machine.inputs}
    coders = input_coders | {output.name: output.decoder for output in machine.outputs}

    def format_value(name: str, code: object) -> str:
        if code == MISSING or not isinstance(code, int):
            return f"{name} = ?"
        coder = coders[name]
        if isinstance(coder, Symbols):
            return f"{name} = {coder.names[code]}"
        return f"{name} = {code + coder.start if isinstance(coder, Integers) else code}"

    def format_observation(action: SensingAction | None) -> str:
        first_cube = observations[None] if action else {}
        values = ", ".join(
            format_value(name, min(codes))
            for name, codes in observations[action].items()
            if first_cube.get(name) != codes
        )
        if not action:
            return values
        outputs = (format_value(assignment.name, assignment.value) for assignment in action)
        return f"after {', '.join(outputs)}: {values}"

    return "; ".join(map(format_observation, observations))
