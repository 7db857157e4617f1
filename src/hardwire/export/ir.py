"""The intermediate representation (IR): one step of a machine as a loop-free program.

All values are integers, and a condition has the value 0 or 1. Every expression carries its range,
from which a back end selects the width. No value but a raw input exceeds ±2^30.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

from hardwire.machine.base import CODE_LIMIT, HOLD_COUNTER_RESET, MISSING
from hardwire.machine.model import Adaptive, Element, Machine, Term
from hardwire.machine.ranges import Range, multiply_ranges

BIT = Range(0, 1)
INT16 = Range(MISSING, CODE_LIMIT)
INT32 = Range(-(2**31), 2**31 - 1)
_MAX_INLINE_INTERVALS = 4
"""A set with more intervals than this is tested with a bitmap instead of comparisons."""


@dataclass(frozen=True)
class Constant:
    """An integer. If it is a code of the port `port_name`, a back end can print its symbol."""

    value: int
    port_name: str | None = None

    @property
    def range(self) -> Range:
        return Range(self.value, self.value)


@dataclass(frozen=True)
class Port:
    """A raw input, which may be any int16 or int32, an output, or `FAULT_FLAG`."""

    direction: Literal["in", "out", "flag"]
    name: str
    range: Range = INT16


def make_input_port(machine: Machine, name: str) -> Port:
    """Return the port of the input `name`, which has 32 bits if any input of `machine` is wide."""
    return Port("in", name, INT32 if machine.has_wide_inputs else INT16)


FAULT_FLAG = Port("flag", "missing", BIT)
"""Whether any sensor was faulty. Statements set it for inputs that are not a `Sensor` node."""


@dataclass(frozen=True)
class Variable:
    """A persistent variable if it has a `reset` value, otherwise a temporary declared by `Let`.

    `name` is the input, signal, output or guard to which it belongs, and `role` is the quantity
    that it stores. Together they form its identifier in generated code, as in `last_air`.
    """

    role: str
    name: str | None
    range: Range
    reset: int | None = None


@dataclass(frozen=True)
class Sensor:
    """An input that makes all outputs safe when it times out. It evaluates to its last valid code.

    Its hold counter is 0 after a reset. A valid code sets the counter to `HOLD_COUNTER_RESET`, each
    fault decrements it, and at 0 the sensor has timed out. A code outside `range` is clipped if
    `is_clamped`, and is a fault otherwise.
    """

    port: Port
    range: Range
    is_clamped: bool


@dataclass(frozen=True)
class HoldCounter:
    """The hold counter of `sensor`, which is named `grace` in generated code."""

    sensor: Sensor
    range: ClassVar[Range] = Range(0, HOLD_COUNTER_RESET)


@dataclass(frozen=True)
class Sum:
    """A weighted sum plus `bias`. No partial sum exceeds `max_partial_sum` in magnitude."""

    terms: tuple[tuple[int, Expression], ...]
    bias: int
    range: Range
    max_partial_sum: int


@dataclass(frozen=True)
class Product:
    """The product of two variable values."""

    left: Expression
    right: Expression

    @property
    def range(self) -> Range:
        return multiply_ranges(self.left.range, self.right.range)


@dataclass(frozen=True)
class Shift:
    """An arithmetic right shift: `floor(value / 2**bits)`."""

    value: Expression
    bits: int

    @property
    def range(self) -> Range:
        return Range(*(bound >> self.bits for bound in self.value.range))


@dataclass(frozen=True)
class Remainder:
    """The bits that `Shift` discards: `value mod 2**bits`, which is never negative."""

    value: Expression
    bits: int

    @property
    def range(self) -> Range:
        return Range(0, (1 << self.bits) - 1)


@dataclass(frozen=True)
class Clip:
    """`value` saturated to `range`. A bound equal to that of `value.range` needs no comparison."""

    value: Expression
    range: Range


@dataclass(frozen=True)
class Select:
    """`value` if `condition` is true, else `otherwise`."""

    condition: Expression
    value: Expression
    otherwise: Expression
    range: Range


class _Condition:
    range: ClassVar[Range] = BIT


@dataclass(frozen=True)
class Compare(_Condition):
    left: Expression
    operator: Literal["==", "!=", ">=", "<=", ">"]
    right: Expression


@dataclass(frozen=True)
class Member(_Condition):
    """Whether `value`, a code of the port `port_name`, lies in one of the ascending `intervals`."""

    value: Expression
    intervals: tuple[Range, ...]
    port_name: str

    @property
    def bitmap(self) -> bytes | None:
        """The set as little-endian bits from `value.range.low`, or None if it has few intervals."""
        if len(self.intervals) <= _MAX_INLINE_INTERVALS:
            return None
        min_code, max_code = self.value.range
        bits = sum(((2 << (high - low)) - 1) << (low - min_code) for low, high in self.intervals)
        return bits.to_bytes((max_code - min_code) // 8 + 1, "little")


@dataclass(frozen=True)
class All(_Condition):
    conditions: tuple[Expression, ...]


@dataclass(frozen=True)
class NoTimeout(_Condition):
    """Whether no `Sensor` has timed out."""


type Expression = (
    Constant | Port | Variable | Sensor | HoldCounter | Sum | Product | Shift | Remainder | Clip
    | Select | Compare | Member | All | NoTimeout
)  # fmt: skip


@dataclass(frozen=True)
class Set:
    """An assignment."""

    target: Variable | Port
    value: Expression


@dataclass(frozen=True)
class Let(Set):
    """The declaration and first assignment of a temporary, whose scope is the enclosing block."""

    target: Variable


@dataclass(frozen=True)
class EvaluateAdaptive:
    """Declares `target` as the response of an adaptive element to the input vector `pattern`.

    The weights are persistent up/down counters. The pattern and the response are also stored, for
    the reinforcement that may follow the step.
    """

    target: Variable
    element: Element
    pattern: tuple[Expression, ...]

    @property
    def adaptive_spec(self) -> Adaptive:
        assert self.element.adaptive
        return self.element.adaptive

    @property
    def max_partial_sum(self) -> int:
        """The maximum magnitude of a partial sum, over all weights within the bound."""
        max_pattern_norm = sum(value.range.magnitude for value in self.pattern)
        return self.adaptive_spec.bound * max_pattern_norm + abs(self.element.bias)


@dataclass(frozen=True)
class Goto:
    """Sets the state in which the next step starts."""

    state: str


@dataclass(frozen=True)
class If:
    """Executes the first branch whose condition is true, or else `otherwise`."""

    branches: tuple[tuple[Expression, Block], ...]
    otherwise: Block = ()


@dataclass(frozen=True)
class Switch:
    """Executes the case of the current state. A terminal state has no case."""

    cases: tuple[tuple[str, Block], ...]


@dataclass(frozen=True)
class Section:
    """Statements preceded by the comment `heading`. A section does not open a scope."""

    heading: str
    body: Block


@dataclass(frozen=True)
class MatrixProduct(Section):
    """The rows of the dense block `name`, each a `Let` of a sum. A back end may use a loop instead.

    `columns` pairs each operand of the sums with the term that it is lowered from.
    """

    name: str
    columns: tuple[tuple[Expression, Term], ...]


@dataclass(frozen=True)
class Layer(MatrixProduct):
    """A uniform block, in which each `Let` declares a signal: its sum, shifted and then clipped.

    `sums` maps the variable of each signal to its sum.
    """

    sums: dict[Variable, Expression]
    shift: int
    limits: Range


@dataclass(frozen=True)
class DelayShift(Section):
    """Copies each tap of each delay line to the next one. A back end may use a loop instead.

    The first tap of each line is assigned afterward, so its value may be destroyed.
    """


type Statement = Set | EvaluateAdaptive | Goto | If | Switch | Section
type Block = tuple[Statement, ...]


@dataclass(frozen=True)
class Step:
    """One step: sample every sensor, execute `body`, and report whether any input was faulty."""

    sensors: dict[Sensor, bool]
    """For each sensor, whether `body` reads its code."""
    state: Variable | None
    """The index of the current state, or None if the machine has only one state."""
    memory: tuple[Variable, ...]
    """The other persistent variables."""
    body: Block
    uses_fault_flag: bool
    """Whether `body` assigns `FAULT_FLAG`."""
    delay_lines: dict[str, tuple[Variable, ...]]
    """The taps of each delay line, from a delay of one step, by signal. All are in `memory`."""
    adaptive_elements: tuple[EvaluateAdaptive, ...] = ()
    """The adaptive elements in `body`. They accept reinforcement only while `STARTED` is 1."""


STARTED = Variable("started", None, BIT, 0)
"""Whether the previous step computed its signals. It is 0 after a reset or a stalled step."""


def iterate_reads(expression: Expression) -> Iterator[Variable | Sensor | Port]:
    """Yield each variable, sensor and port whose value `expression` reads."""
    operands: tuple[Expression, ...] = ()
    match expression:
        case Variable() | Sensor() | Port():
            yield expression
        case Sum(terms):
            operands = tuple(value for _, value in terms)
        case Shift(value) | Remainder(value) | Clip(value) | Member(value):
            operands = (value,)
        case Select(condition, value, otherwise):
            operands = (condition, value, otherwise)
        case Compare(left, _, right) | Product(left, right):
            operands = (left, right)
        case All(conditions):
            operands = conditions
    for operand in operands:
        yield from iterate_reads(operand)
