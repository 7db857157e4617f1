"""The option table: each option's type, its validator, and the problems and methods that use it."""

import dataclasses
import enum
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, get_args

from hardwire.config import validators
from hardwire.errors import OptionError, suggest_names

Method = Literal[
    "population",
    "identification",
    "actor-critic",
    "model",
    "planning",
    "sequence",
    "example",
    "lyapunov",
    "bootstrap",
    "triplicate",
    "competition",
]
Code = Literal["thermometer", "one-hot", "binary", "gray"]
Shape = Literal["pid"]

type Validator = Callable[[str, Any], Any]


class ProblemKind(enum.Enum):
    """What a source and its options ask for. Each value describes the kind in error messages."""

    SIMULATOR = "a Plant or a Gymnasium environment"
    SYSTEM_MODEL = "an FMU or a python-control system"
    LOG_CONTROL = "a log with `actions`"
    IMITATION = "a log with `imitate`"
    CLASSIFICATION = "a table with `label`"
    POMDP = "a POMDP with no `method`"
    SIMULATED_POMDP = "a POMDP with a `method`"


ALL_KINDS = frozenset(ProblemKind)
SIMULATORS = frozenset({ProblemKind.SIMULATOR, ProblemKind.SYSTEM_MODEL})
_MODELS = frozenset({ProblemKind.SYSTEM_MODEL})
_LOG_CONTROL = frozenset({ProblemKind.LOG_CONTROL})
_IMITATION = frozenset({ProblemKind.IMITATION})
_CASES = frozenset({ProblemKind.CLASSIFICATION})
_POMDPS = frozenset({ProblemKind.POMDP, ProblemKind.SIMULATED_POMDP})
_LOGS = _LOG_CONTROL | _IMITATION
_TABLES = _LOGS | _CASES
_ROLLOUTS = SIMULATORS | {ProblemKind.SIMULATED_POMDP}
"""The kinds that run episodes of the source itself."""
_SEARCHES = _ROLLOUTS | _LOG_CONTROL
"""The kinds that a `method` learns from."""

_MAX_LISTED_KINDS = 3

_ELEMENT_METHODS = ("example", "lyapunov", "bootstrap", "triplicate", "competition")
_WEIGHTED_METHODS = ("population", "model", *_ELEMENT_METHODS)


@dataclasses.dataclass(frozen=True)
class OptionSpec:
    """A row of the option table."""

    kinds: frozenset[ProblemKind]
    validator: Validator | None
    """None if the consumer validates the value, because that needs the source's ports."""
    methods: Sequence[str]
    """The methods that use the option. Empty if it does not depend on the method."""
    affects_result: bool


def _define_option(
    kinds: frozenset[ProblemKind],
    validator: Validator | None = None,
    *,
    methods: Sequence[str] = (),
    default: object = None,
    affects_result: bool = True,
) -> Any:
    spec = OptionSpec(kinds, validator, methods, affects_result)
    return dataclasses.field(default=default, metadata={"spec": spec})


def _require_integer(minimum: int, maximum: int = 2**63 - 1) -> Validator:
    return partial(validators.validate_integer, minimum=minimum, maximum=maximum)


def _require_float(**bounds: float) -> Validator:
    return lambda option, value: validators.validate_float(option, value, **bounds)


def _require_choice(literal: object) -> Validator:
    return partial(validators.validate_choice, choices=get_args(literal))


def _convert_with(convert: Callable[[Any], Any]) -> Validator:
    return lambda _, value: convert(value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Validated options. Create them with `parse_options`; `hardwire.learn` documents each field.

    None or False means that the option is not set.
    """

    # Budget
    target: float | None = _define_option(ALL_KINDS, _require_float())
    seconds: float | None = _define_option(ALL_KINDS, _require_float(above=0))
    steps: int | None = _define_option(_SEARCHES | _TABLES, _require_integer(100))
    seed: int = _define_option(ALL_KINDS, _require_integer(0), default=0)
    workers: int | None = _define_option(ALL_KINDS, _require_integer(1, 256), affects_result=False)

    # Method and size limits
    method: Method | None = _define_option(_SEARCHES, _require_choice(Method))
    states: int | None = _define_option(ALL_KINDS, _require_integer(1))
    weight_bits: int | None = _define_option(
        _SEARCHES | _IMITATION,
        _require_integer(1, 24),
        methods=("identification", "actor-critic", *_WEIGHTED_METHODS),
    )
    max_bytes: int | None = _define_option(_SEARCHES | _TABLES, _require_integer(1))

    # Options of particular methods
    discount: float | None = _define_option(
        _ROLLOUTS | _POMDPS,
        _require_float(above=0, maximum=1),
        methods=["sequence", "actor-critic"],
    )
    voters: int | None = _define_option(_ROLLOUTS, _require_integer(1, 256), methods=["sequence"])
    code: Code | None = _define_option(_SEARCHES, _require_choice(Code), methods=_WEIGHTED_METHODS)
    levels: int | Mapping[str, int] | None = _define_option(
        _SEARCHES, validators.validate_levels, methods=_WEIGHTED_METHODS
    )
    bound: int | None = _define_option(
        _ROLLOUTS, _require_integer(1, 32767), methods=_ELEMENT_METHODS
    )
    probability: float | None = _define_option(
        _ROLLOUTS, _require_float(above=0, maximum=1), methods=_ELEMENT_METHODS
    )
    interval: int | None = _define_option(
        _ROLLOUTS, _require_integer(1, 10**7), methods=["bootstrap", "triplicate"]
    )
    teacher: object = _define_option(_ROLLOUTS, methods=["population", "actor-critic", "example"])
    lyapunov: object = _define_option(_ROLLOUTS, methods=["lyapunov"])
    shape: Shape | None = _define_option(
        _SEARCHES, _require_choice(Shape), methods=["population", "model"]
    )
    start: Any = _define_option(SIMULATORS | _LOG_CONTROL, methods=["population"])

    # Curriculum and advice
    tolerance: float | None = _define_option(_ROLLOUTS, _require_float())
    error: object = _define_option(_ROLLOUTS)
    advice: object = _define_option(_SEARCHES | _IMITATION)

    # Disturbances, actuator limits and faults
    delay: object = _define_option(SIMULATORS)
    noise: object = _define_option(SIMULATORS)
    gain_spread: float | None = _define_option(SIMULATORS, validators.validate_fraction)
    parameters: object = _define_option(SIMULATORS)
    smooth: object = _define_option(_SEARCHES)
    dwell: object = _define_option(_SEARCHES)
    safe: object = _define_option(SIMULATORS | _LOGS)
    valid_range: object = _define_option(SIMULATORS | _TABLES)
    on_fault: object = _define_option(SIMULATORS | _LOGS)
    stuck_after: object = _define_option(SIMULATORS | _LOGS)
    wrap: object = _define_option(SIMULATORS | _LOGS)
    setpoint: object = _define_option(
        SIMULATORS | _LOG_CONTROL, methods=["identification", "actor-critic", "population", "model"]
    )

    # Scoring
    risk: bool = _define_option(SIMULATORS | _LOG_CONTROL, _convert_with(bool), default=False)
    baseline: object = _define_option(SIMULATORS)
    margins: bool = _define_option(SIMULATORS, _convert_with(bool), default=False)
    episodes: int | None = _define_option(SIMULATORS | _POMDPS, _require_integer(2, 10**7))

    # Roles of a table's columns, or of a model's variables
    imitate: Sequence[str] | None = _define_option(_IMITATION, validators.validate_columns)
    actions: Sequence[str] | None = _define_option(
        _LOG_CONTROL | _MODELS, validators.validate_columns
    )
    minimize: str | None = _define_option(_LOG_CONTROL | _MODELS, _convert_with(str))
    given: Sequence[str] | None = _define_option(_LOG_CONTROL, validators.validate_columns)
    inputs: Sequence[str] | None = _define_option(_TABLES | _MODELS, validators.validate_columns)
    range: object = _define_option(_MODELS)

    # Classification
    label: str | None = _define_option(_CASES, _convert_with(str))
    costs: object = _define_option(_CASES)
    error_cost: object = _define_option(_CASES)
    refer: float | None = _define_option(_CASES, _require_float(minimum=0))
    max_cost: float | None = _define_option(_CASES, _require_float(minimum=0))
    accuracy: float | None = _define_option(_CASES, _require_float(above=0, maximum=1))
    caution: float | None = _define_option(_CASES, _require_float(minimum=0, maximum=10))

    # Table dialect and time
    encoding: str | None = _define_option(_TABLES, validators.validate_encoding)
    delimiter: str | None = _define_option(_TABLES, validators.validate_delimiter)
    decimal: str | None = _define_option(_TABLES, validators.validate_decimal_mark)
    header_row: int | None = _define_option(_TABLES, _require_integer(0, 10**7))
    time_unit: str | None = _define_option(_LOGS, validators.validate_time_unit)
    time_format: str | None = _define_option(_LOGS, validators.validate_time_format)
    time_column: str | None = _define_option(_LOGS, _convert_with(str))
    episode_column: str | None = _define_option(_LOGS, _convert_with(str))
    period: float | None = _define_option(_LOGS | _MODELS, _require_float(above=0))

    # Execution
    horizon: int | None = _define_option(_SEARCHES | _POMDPS, _require_integer(1, 10**7))
    env_arg: Mapping[str, Any] | None = _define_option(
        SIMULATORS, _convert_with(lambda arguments: arguments or None)
    )
    cluster: str | None = _define_option(_ROLLOUTS, affects_result=False)
    executor: object = _define_option(_ROLLOUTS, affects_result=False)
    resume: bool = _define_option(
        _ROLLOUTS, _convert_with(bool), default=False, affects_result=False
    )

    def iterate_set_options(self) -> Iterator[tuple[str, Any]]:
        """Yield the keyword and value of each option that is set, apart from `seed`."""
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.name != "seed" and value is not field.default:
                yield field.name, value

    def require_kind(self, *kinds: ProblemKind) -> None:
        """Raise OptionError for a set option that none of `kinds` uses."""
        for name, _ in self.iterate_set_options():
            users = OPTION_SPECS[name].kinds
            if users.isdisjoint(kinds):
                actual = "a simulator" if set(kinds) == SIMULATORS else _describe_kinds(kinds)
                is_brief = len(users) <= _MAX_LISTED_KINDS
                remedy = f"It is for {_describe_kinds(users)}" if is_brief else "Leave it out"
                raise OptionError(name, f"does not apply to {actual}. {remedy}.")

    def require_method(self, method: Method) -> None:
        """Raise OptionError for a set option that `method` does not use."""
        for name, _ in self.iterate_set_options():
            methods = OPTION_SPECS[name].methods
            if methods and method not in methods:
                raise OptionError(name, f"is for `method` {' or '.join(methods)}, not {method}.")


NO_OPTIONS = Options()
OPTION_SPECS: dict[str, OptionSpec] = {
    field.name: field.metadata["spec"] for field in dataclasses.fields(Options)
}


def parse_options(**keywords: Any) -> Options:
    """Validate keyword arguments and return them in normal form. None means "not set"."""
    values = {}
    for name, value in keywords.items():
        if name not in OPTION_SPECS:
            raise OptionError(name, f"is not an option.{suggest_names(name, OPTION_SPECS)}")
        if value is not None:
            validator = OPTION_SPECS[name].validator
            values[name] = validator(name, value) if validator else value
    return Options(**values)


def resolve_options(options: Options | Mapping[str, Any]) -> Options:
    return options if isinstance(options, Options) else parse_options(**options)


def _describe_kinds(kinds: Collection[ProblemKind]) -> str:
    return ", or ".join(kind.value for kind in ProblemKind if kind in kinds)
