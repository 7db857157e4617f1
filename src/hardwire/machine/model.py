"""The data model: Darrell's augmented state machine with Gaines and Quarmby's threshold element.

docs/machine.md specifies the semantics of a step. A transition is called a link, and "rule" means
a link or a guard.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal
lazy from os import PathLike

from msgspec.structs import force_setattr, replace

from hardwire.errors import InputError
from hardwire.machine.base import (
    CODE_LIMIT,
    MAX_DELAY,
    MISSING,
    SUM_LIMIT,
    WIDE_MISSING,
    MachineNode,
    require_integer,
)
from hardwire.machine.coders import Coder, Decoder, Linear, Scaled
from hardwire.machine.layout import Layout
from hardwire.machine.tariff import Tariff
lazy from hardwire.machine.blocks import DenseBlock, collect_blocks
lazy from hardwire.machine.passes.bumpless_transfer import add_bumpless_transfer
lazy from hardwire.machine.query_protocol import run_queries
lazy from hardwire.machine.ranges import Ranges
lazy from hardwire.machine.runtime.adaptive import AdaptiveRun, TriplicatedRun
lazy from hardwire.machine.runtime.run import Run, Runtime
lazy from hardwire.machine.serialization import save_machine
lazy from hardwire.machine.validate import validate_machine
lazy from hardwire.report.html import render_notebook_view


class Term(MachineNode, frozen=True):
    """The product of `weight` and the code of the input, signal or output named `of`.

    With `last`, the code is that of the previous step. An int above 1 is a delay of that many
    steps, which reads the delay line of a signal. With `among`, the code is replaced by 1 if it is
    in that set and by 0 otherwise. With `times`, the term is a product term: it is also multiplied
    by the current code of that input or earlier signal.
    """

    weight: int
    of: str
    last: bool | int = False
    among: tuple[int, ...] | None = None
    times: str | None = None

    def _validate_fields(self) -> None:
        require_integer("a weight", self.weight, -SUM_LIMIT, SUM_LIMIT)
        if type(self.last) is not bool:
            require_integer("a term's last", self.last, 0, MAX_DELAY)
            if self.last <= 1:  # Equal terms must have the same serialized form.
                force_setattr(self, "last", bool(self.last))
        if self.among is not None and self.times is not None:
            raise InputError(
                f'a term of "{self.of}" cannot have both "among" and "times". Compute the set test '
                "in a signal, and multiply that signal."
            )

    @property
    def operand_names(self) -> tuple[str, ...]:
        """The names whose codes the term reads: `of`, and `times` if it is set."""
        return (self.of,) if self.times is None else (self.of, self.times)


class Adaptive(MachineNode, frozen=True):
    """Marks an element's weights as up/down counters that saturate at plus or minus `bound`.

    When the element is rewarded or punished, each weight is updated with probability `chance`/256.
    """

    bound: int
    chance: int = 128

    def _validate_fields(self) -> None:
        require_integer("an adaptive element's bound", self.bound, 1, CODE_LIMIT)
        require_integer("an adaptive element's chance", self.chance, 1, 256)


class Element(MachineNode, frozen=True, tag="element"):
    """`clip((sum of terms + bias) >> shift, low, high)`. As a condition, it is true if >= 0."""

    terms: tuple[Term, ...] = ()
    bias: int = 0
    shift: int = 0
    low: int = -SUM_LIMIT
    high: int = SUM_LIMIT
    adaptive: Adaptive | None = None

    def _validate_fields(self) -> None:
        if self.adaptive:
            for term in self.terms:
                require_integer(
                    "an adaptive weight", term.weight, -self.adaptive.bound, self.adaptive.bound
                )
            is_binary = (self.shift, self.low, self.high) == (0, 0, 1)
            if not is_binary or any(term.last or term.among for term in self.terms):
                raise InputError(
                    "an adaptive element must have shift=0, low=0 and high=1, and its terms "
                    'cannot use "last" or "among"'
                )
            if self.has_products:
                raise InputError(
                    'an adaptive element cannot have a term with "times". Compute the product in '
                    "an earlier signal."
                )
        require_integer("a bias", self.bias, -SUM_LIMIT, SUM_LIMIT)
        require_integer("a shift", self.shift, 0, 29)
        require_integer("an element's low", self.low, -SUM_LIMIT, SUM_LIMIT)
        require_integer("an element's high", self.high, self.low, SUM_LIMIT)

    @property
    def has_products(self) -> bool:
        return any(term.times is not None for term in self.terms)


class Among(MachineNode, frozen=True, tag="among"):
    """True if the code of the cuts or symbols input `of` is in `codes`. MISSING is allowed."""

    of: str
    codes: tuple[int, ...]


class Missing(MachineNode, frozen=True, tag="missing"):
    """True if the input `of` is missing or faulty in the current step."""

    of: str


class Largest(MachineNode, frozen=True, tag="largest"):
    """Argmax: the entry of `codes` for the largest of `elements`. Ties go to the lowest index."""

    codes: tuple[int, ...]
    elements: tuple[Element, ...]

    def _validate_fields(self) -> None:
        if not self.codes or len(self.codes) != len(self.elements):
            raise InputError(
                "Largest must have at least one element and one code per element, but has "
                f"{len(self.codes)} codes for {len(self.elements)} elements"
            )
        for code in self.codes:
            require_integer("a code", code, -CODE_LIMIT, CODE_LIMIT)


type Condition = Element | Among | Missing
type Value = int | Element | Largest
type FaultPolicy = Literal["safe", "hold", "unobserved"] | int


class Assign(MachineNode, frozen=True):
    """Sets the code of an output, or the value that the next step reads as a signal's `last`."""

    name: str
    value: Value


class Input(MachineNode, frozen=True):
    """A named input, with its coder and fault policy.

    A reading is a fault if it is missing, is outside the coder's range, or has had the same code
    for `stuck_after` steps. `on_fault` selects the response: "safe" holds the last valid code for
    two steps and then sets every output to its safe code, "hold" holds that code indefinitely, and
    an int is a substitute code. With "unobserved", a missing cuts or symbols input is not a fault
    but a value that conditions can test.

    Without a policy, a linear input is clamped to its range and only a missing reading is a fault.
    Any other input behaves as "unobserved".
    """

    name: str
    coder: Coder
    unit: str = ""
    on_fault: FaultPolicy | None = None
    stuck_after: int | None = None

    def _validate_fields(self) -> None:
        policy = self.on_fault
        if policy not in (None, "safe", "hold", "unobserved"):
            require_integer(f'the substitute code of "{self.name}"', policy, *self.valid_codes)
        if isinstance(self.coder, Linear) and policy is not None:
            if policy == "unobserved":
                raise InputError(f'"{self.name}" is linear, so on_fault cannot be "unobserved"')
            # The two codes at which the coder saturates must mean "out of range".
            max_code = self.coder.code_limit - 1
            for code in self.valid_codes:
                require_integer(f'each valid code of "{self.name}"', code, -max_code, max_code)
        if self.stuck_after is not None:
            require_integer(f'stuck_after of "{self.name}"', self.stuck_after, 1, SUM_LIMIT - 2)
            if not self.is_protected:
                raise InputError(f'"{self.name}" has stuck_after, so it needs an on_fault policy')

    @property
    def valid_codes(self) -> tuple[int, int]:
        """The minimum and maximum code of a valid reading."""
        coder = self.coder
        return (coder.low, coder.high) if isinstance(coder, Linear) else (0, coder.count - 1)

    @property
    def is_wide(self) -> bool:
        """Whether a valid code exceeds int16."""
        return isinstance(self.coder, Linear) and self.coder.is_wide

    @property
    def is_protected(self) -> bool:
        """Whether every invalid reading is a fault."""
        return self.on_fault not in (None, "unobserved")

    @property
    def has_custom_policy(self) -> bool:
        """Whether the input has the "hold" policy, a substitute code or stuck detection."""
        return bool(self.stuck_after) or self.on_fault == "hold" or isinstance(self.on_fault, int)

    @property
    def is_sensor(self) -> bool:
        """Whether a missing reading is a fault, so that rules never read it as a code."""
        return self.is_protected or isinstance(self.coder, Linear)


class Output(MachineNode, frozen=True):
    """A named output, with its decoder and limits. `safe` is its code while an input is timed out.

    The code changes by at most `rate` per step. The output is on while its code is not `safe`, and
    `dwell` is the minimum number of steps on and the minimum number of steps off. A discrete output
    keeps the same symbol for the minimum on time. Both limits are bypassed while the input named by
    `unless` has the code 1.
    """

    name: str
    decoder: Decoder
    safe: int = 0
    unit: str = ""
    rate: int | None = None
    dwell: tuple[int, int] | None = None
    unless: str | None = None

    def _validate_fields(self) -> None:
        if self.rate is not None:
            require_integer("an output's rate", self.rate, 1, 2 * CODE_LIMIT)
            if not isinstance(self.decoder, Scaled):
                raise InputError(f'"{self.name}" is discrete, so it can have a dwell but no rate')
        for step_count in self.dwell or ():
            require_integer("a dwell", step_count, 0, SUM_LIMIT - 1)

    @property
    def is_limited(self) -> bool:
        return bool(self.rate or self.dwell)


class Signal(MachineNode, frozen=True):
    """A named int16 value that `element` computes in every step.

    `reset` is its `last` value in the first step. If it is None, the current value is used, which
    avoids derivative kick. With `carry`, the bits that the shift discards are added to the next
    step's sum. `scale` is the size of one code in the user's units, and is used only for display.

    With `modulus`, the shifted sum is wrapped to the `modulus` integers from `-(modulus // 2)`
    before it is clipped. Consecutive signals with the same `block` are the rows of a dense block.
    """

    name: str
    element: Element
    reset: int | None = None
    carry: bool = False
    scale: float = 1.0
    modulus: int | None = None
    block: str | None = None

    def _validate_fields(self) -> None:
        if self.modulus is not None:
            require_integer(f'the modulus of "{self.name}"', self.modulus, 2, SUM_LIMIT)
            if self.element.adaptive:
                raise InputError(f'signal "{self.name}" is adaptive, so it cannot have a modulus')
        if not 0 < self.scale < math.inf:
            raise InputError(
                f'signal "{self.name}": scale must be positive and finite, not {self.scale!r}'
            )


class Link(MachineNode, frozen=True, kw_only=True):
    """A transition: if every condition in `when` is true, apply `do` and enter the state `to`."""

    when: tuple[Condition, ...] = ()
    do: tuple[Assign, ...]
    to: str


class State(MachineNode, frozen=True):
    """A state with `links` in priority order, of which the last is the default.

    A terminal state has a `label` and no links.
    """

    name: str
    links: tuple[Link, ...] = ()
    label: str | None = None


class Guard(MachineNode, frozen=True):
    """An override in every state: if all of `when` is true, `do` sets outputs to constant codes."""

    when: tuple[Condition, ...]
    do: tuple[Assign, ...]


class Origin(MachineNode, frozen=True):
    """The provenance needed to reproduce the training run that produced a machine."""

    source: str
    options: dict[str, Any]
    seed: int
    steps: int
    versions: dict[str, str]


class Machine(MachineNode, frozen=True, kw_only=True, dict=True):
    """An integer state machine, validated on construction. The first state is the initial state.

    `observation` and `action` are the layouts in which a simulator packs the inputs and outputs.
    Without them, an observation is a mapping by name or a sequence, and an action is one value or a
    tuple. A machine with a `tariff` queries its inputs one at a time: see query_protocol.py.
    """

    period: float | None = None
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    signals: tuple[Signal, ...] = ()
    states: tuple[State, ...]
    guards: tuple[Guard, ...] = ()
    observation: Layout | None = None
    action: Layout | None = None
    tariff: Tariff | None = None
    origin: Origin | None = None

    def _validate_fields(self) -> None:
        validate_machine(self)

    def __hash__(self) -> int:
        return hash((self.inputs, self.outputs, self.signals, self.states, self.guards))

    @functools.cached_property
    def ranges(self) -> Ranges:
        """The bounds of every input, signal, output and intermediate sum."""
        return Ranges(self)

    @functools.cached_property
    def runtime(self) -> Runtime:
        """The bytecode and marshalling functions. The first access imports Numba."""
        return Runtime(self)

    @functools.cached_property
    def blocks(self) -> dict[str, DenseBlock]:
        """The dense blocks, by name."""
        return collect_blocks(self.signals)

    @functools.cached_property
    def delay_lengths(self) -> dict[str, int]:
        """The longest delay, in steps, of each signal that is read with a delay above 1."""
        lengths: dict[str, int] = {}
        for element in self.iterate_elements():
            for term in element.terms:
                if term.last > lengths.get(term.of, 1):
                    lengths[term.of] = term.last
        return lengths

    @functools.cached_property
    def has_wide_inputs(self) -> bool:
        """Whether the exports take every input code as 32 bits instead of 16."""
        return any(input_spec.is_wide for input_spec in self.inputs)

    @property
    def missing_code(self) -> int:
        """The code with which the integer interface of an export marks a missing reading."""
        return WIDE_MISSING if self.has_wide_inputs else MISSING

    @property
    def names(self) -> list[str]:
        """The names of the inputs, then the signals, then the outputs."""
        return [node.name for node in self.inputs + self.signals + self.outputs]

    @property
    def labels(self) -> tuple[str, ...]:
        """The distinct labels of the terminal states, in the order in which exports number them."""
        return tuple(dict.fromkeys(state.label for state in self.states if state.label is not None))

    def start(self, saved: bytes | None = None) -> Run:
        """Return a run in the initial state, or restore `saved`, a result of `Run.save`."""
        return self.runtime.start_run(saved)

    def with_handover(self) -> Machine:
        """Return a copy with a manual mode and bumpless transfer from manual to automatic."""
        return add_bumpless_transfer(self)

    def adapt(self, seed: int = 0, triplicate: bool = False) -> AdaptiveRun:
        """Return a new run whose adaptive elements can be rewarded and punished online.

        Feedback applies to the last step or, with `triplicate`, to every step since the previous
        feedback.
        """
        return (TriplicatedRun if triplicate else AdaptiveRun)(self, seed)

    def freeze(self) -> Machine:
        """Return a copy in which no element is adaptive."""
        return self.map_elements(lambda element: replace(element, adaptive=None))

    def predict(
        self, obs: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Any]:
        """Return the action for `obs` (one observation or a batch) and the next `state`.

        This is Stable-Baselines3's interface. A machine is always deterministic.
        """
        return self.runtime.predict_action(obs, state, episode_start)

    def recognize(self, measure: Callable[[str], Any]) -> str:
        """Call `measure(column)` for each test that the machine requests, and return the label."""
        return run_queries(self, measure)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the machine to `path` as JSON, atomically."""
        save_machine(self, path)

    def _repr_html_(self) -> str:
        """Return the notebook view. This is the one import from a higher layer."""
        return render_notebook_view(self)

    def iterate_rules(self) -> Iterator[Link | Guard]:
        """Yield every link, then every guard."""
        for state in self.states:
            yield from state.links
        yield from self.guards

    def iterate_elements(self) -> Iterator[Element]:
        """Yield the elements of the signals, then those of each rule."""
        for signal in self.signals:
            yield signal.element
        for rule in self.iterate_rules():
            yield from iterate_rule_elements(rule)

    def reads_computed_values(self, guard: Guard) -> bool:
        """Return whether `guard` reads a signal or a `last` value, which are stale in a stall."""
        signal_names = {signal.name for signal in self.signals}
        terms = (term for element in iterate_rule_elements(guard) for term in element.terms)
        return any(term.last or signal_names.intersection(term.operand_names) for term in terms)

    def map_elements(self, transform: Callable[[Element], Element], **changes: Any) -> Machine:
        """Return a copy with `transform` applied to each element and the fields in `changes` set.

        Elements are visited in the order of `iterate_elements`.
        """

        def map_expression(expression: Any) -> Any:
            if isinstance(expression, Largest):
                return Largest(expression.codes, tuple(map(transform, expression.elements)))
            return transform(expression) if isinstance(expression, Element) else expression

        def map_rule(rule: Any) -> Any:
            conditions = tuple(map(map_expression, rule.when))
            assignments = tuple(
                Assign(assignment.name, map_expression(assignment.value)) for assignment in rule.do
            )
            return replace(rule, when=conditions, do=assignments)

        return self.replace(
            signals=tuple(
                replace(signal, element=transform(signal.element)) for signal in self.signals
            ),
            states=tuple(
                replace(state, links=tuple(map(map_rule, state.links))) for state in self.states
            ),
            guards=tuple(map(map_rule, self.guards)),
            **changes,
        )

    def replace(self, **changes: Any) -> Machine:
        """Return a validated copy with the fields in `changes` replaced."""
        return Machine(
            **{field: getattr(self, field) for field in self.__struct_fields__} | changes
        )


def iterate_rule_elements(rule: Link | Guard) -> Iterator[Element]:
    """Yield the elements in the conditions of `rule`, then those in its assignments."""
    for expression in (*rule.when, *(assignment.value for assignment in rule.do)):
        if isinstance(expression, Largest):
            yield from expression.elements
        elif isinstance(expression, Element):
            yield expression


def iterate_operand_names(elements: Iterable[Element]) -> Iterator[str]:
    """Yield each name that a term of `elements` reads, once for each read."""
    for element in elements:
        for term in element.terms:
            yield from term.operand_names


def list_operands(guard: Guard) -> list[str]:
    """Return the names whose codes the conditions of `guard` read. `Missing` reads no code."""
    names = list(iterate_operand_names(iterate_rule_elements(guard)))
    names += (condition.of for condition in guard.when if isinstance(condition, Among))
    return list(dict.fromkeys(names))


def convert_to_among(condition: Among | Missing) -> Among:
    """Return `condition`, on a cuts or symbols input, as the set of codes that satisfy it."""
    return Among(condition.of, (MISSING,)) if isinstance(condition, Missing) else condition
