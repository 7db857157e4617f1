"""The mapping of a model's variables to a controller's inputs, its actions and its cost."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hardwire._typing import Floats
from hardwire.config.options import Options
from hardwire.errors import InputError, suggest_names
from hardwire.language.arithmetic import assemble_expression, iterate_names
from hardwire.language.conditions import resolve_name
from hardwire.language.parse import parse_expression

type Bounds = tuple[float, float]


@dataclass(frozen=True)
class VariableMapping:
    """The variables that a controller sets (`actions`) and reads (`inputs`), and its cost.

    `ranges` has the bounds of each action, and for any other name the interval from which each
    episode samples its value. `cost_program` is evaluated on a row of the `cost_names` variables.
    """

    actions: list[str]
    inputs: list[str]
    ranges: dict[str, Bounds]
    cost_names: list[str]
    cost_program: Floats

    @classmethod
    def from_options(
        cls,
        source_name: str,
        options: Options,
        model_inputs: Sequence[str],
        model_outputs: Sequence[str],
        other_names: Collection[str],
        settable_names: Collection[str],
        state_names: Collection[str],
        aliases: Mapping[str, str] | None = None,
    ) -> VariableMapping:
        """Build the mapping from the options `minimize`, `range`, `actions` and `inputs`.

        A range is allowed for `model_inputs`, for those of `other_names` that are in
        `settable_names`, and for a name in the cost that the model does not have, which is a set
        point. By default the controller reads `model_outputs`, and each sampled variable that
        occurs in the cost and is not in `state_names`.

        `aliases` maps alternative names of a variable to its base name, the one in `model_inputs`
        or `settable_names`. The keys of the resulting `ranges` are base names, except that an
        action keeps the name that it has in `actions`.
        """
        base_names = aliases or {}

        def get_base_name(name: str) -> str:
            return base_names.get(name, name)

        if options.minimize is None:
            example = f"abs({next(iter(model_outputs), 'y')} - 1)"
            raise InputError(f"{source_name} needs a cost, as in `minimize={example!r}`.")
        ranges = _parse_ranges(options.range or ())
        cost = parse_expression(options.minimize, "`minimize`")
        model_names = [*model_inputs, *model_outputs, *other_names]
        namespace = dict.fromkeys([*model_names, *ranges])
        cost_names = list(
            dict.fromkeys(resolve_name(node, namespace) for node in iterate_names(cost))
        )
        setpoints = [name for name in cost_names if name in ranges and name not in model_names]
        actions = list(options.actions or model_inputs)
        action_names = _index_by_base_name(source_name, "actions", actions, get_base_name)
        range_names = _index_by_base_name(source_name, "range", ranges, get_base_name)
        sampled_constants = range_names.keys() - action_names.keys() - set(state_names)
        observed_constants = [
            name
            for name in cost_names
            if get_base_name(name) in sampled_constants and name not in model_outputs
        ]
        readable_names = [name for name in (*model_names, *setpoints) if name not in actions]
        for option, names, allowed_names, variable_kind in (
            ("actions", actions, model_inputs, "input"),
            ("inputs", options.inputs or (), readable_names, "readable variable"),
            ("range", ranges, [*model_inputs, *settable_names, *setpoints], "settable variable"),
        ):
            for name in names:
                if name not in allowed_names and get_base_name(name) not in allowed_names:
                    hint = suggest_names(name, allowed_names)
                    raise InputError(
                        f'`{option}`: {source_name} has no {variable_kind} "{name}".{hint}'
                    )
        inputs = list(options.inputs or [*model_outputs, *observed_constants])
        if not (actions and inputs):
            missing_ports = "outputs" if actions else "inputs"
            raise InputError(f"{source_name} has no {missing_ports}, so it cannot be controlled.")
        ranges = {action_names.get(base, base): ranges[name] for base, name in range_names.items()}
        cost_program = assemble_expression(cost, dict.fromkeys(cost_names))
        return cls(actions, inputs, ranges, cost_names, cost_program)

    def get_range(self, name: str, low: float = -math.inf, high: float = math.inf) -> Bounds:
        """Return the range of `name`, or `(low, high)` if the options set none."""
        return self.ranges.get(name, (low, high))


def _index_by_base_name(
    source_name: str, option: str, names: Iterable[str], get_base_name: Callable[[str], str]
) -> dict[str, str]:
    """Return `names` keyed by base name. Raise InputError if two of them are aliases."""
    names_by_base: dict[str, str] = {}
    for name in names:
        first_name = names_by_base.setdefault(get_base_name(name), name)
        if first_name != name:
            raise InputError(
                f'`{option}`: "{first_name}" and "{name}" are aliases of one variable of '
                f"{source_name}. Specify only one of them."
            )
    return names_by_base


def _parse_ranges(option_value: Any) -> dict[str, Bounds]:
    """Parse the `range` option: a mapping, or one or more strings such as `u=0:1` and `mass=2`."""
    texts = [option_value] if isinstance(option_value, str) else option_value
    items = (
        option_value.items()
        if isinstance(option_value, Mapping)
        else (text.rpartition("=")[::2] for text in texts)
    )
    ranges = {}
    for name, value in items:
        fields = value if isinstance(value, list | tuple) else str(value).split(":")
        try:
            bounds = [float(field) for field in fields]
        except ValueError, TypeError:
            bounds = []
        if not (name and len(bounds) in (1, 2) and -math.inf < bounds[0] <= bounds[-1] < math.inf):
            raise InputError(f'`range` takes NAME=LOW:HIGH or NAME=VALUE, not "{name}={value}".')
        ranges[name.strip()] = bounds[0], bounds[-1]
    return ranges
