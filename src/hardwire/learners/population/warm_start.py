"""Warm start: a search over the weights of an existing machine, whose structure is fixed."""

import collections
import dataclasses
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from hardwire.errors import InputError
from hardwire.identification.task_statistics import TaskStatistics
from hardwire.learners.population.config import DEFAULT_CONFIG, PopulationConfig, WarmStartConfig
from hardwire.learners.population.learner import PortfolioSearch, create_search_setup
from hardwire.learners.population.scheduler import PortfolioEntry
from hardwire.machine import Assign, Element, Guard, Largest, Machine, Missing, Output, Scaled, Term
from hardwire.machine.base import SUM_LIMIT
from hardwire.machine.model import iterate_rule_elements, list_operands
from hardwire.machine.quantization import MAX_SHIFT
from hardwire.policies.architectures import ArchitectureSpec
from hardwire.policies.builder import Architecture, PolicyBuilder
from hardwire.policies.template import Coefficient, Feature, Formula, Template
from hardwire.policies.valid_ranges import protect_inputs
from hardwire.ports.port import Port, decode_output, encode_continuous_value, make_output
from hardwire.rollout.runner import RolloutRunner
from hardwire.rollout.simulator import Simulator
from hardwire.training.config import TrainingConfig
from hardwire.training.protocol import ReportBest
from hardwire.training.selection import Candidate

_logger = logging.getLogger("hardwire")


class _ArgmaxGroup(NamedTuple):
    """Identifies the elements of one `Largest`, which share a scale."""

    transition_id: int
    target_name: str
    elements: tuple[Element, ...]


class WarmStartSearch(PortfolioSearch):
    """Tunes `config.start`, which remains the result unless the search finds a better machine."""

    def __init__(
        self,
        runner: RolloutRunner,
        config: TrainingConfig,
        report_best: ReportBest,
        population_config: PopulationConfig = DEFAULT_CONFIG,
    ) -> None:
        setup = create_search_setup(runner, config)
        machine = _prepare_start_machine(runner.simulator, config)
        architecture = _parameterize_machine(
            machine, setup.statistics, config.weight_bits, population_config.warm_start
        )
        template = architecture.template
        setup = dataclasses.replace(
            setup,
            entries=[PortfolioEntry(ArchitectureSpec(), architecture=architecture)],
            initial_candidate=Candidate(template, np.zeros(template.parameter_count), machine),
        )
        super().__init__(runner, config, report_best, population_config, setup=setup)

    def search_policy(self) -> bool:
        if not self._is_incumbent_evaluated:
            self._evaluator.extend_seeds(self._hyperparameters.warm_start.seed_count)
            self._set_incumbent(self.incumbent, self._incumbent_entry)
            self._check_target(self.incumbent)
        return self._is_target_confirmed or super().search_policy()


def _prepare_start_machine(simulator: Simulator, config: TrainingConfig) -> Machine:
    """Return `config.start` with the fault policies, output limits and advice of `simulator`."""
    assert config.start
    machine = config.start.freeze()
    simulator.require_matching_ports(machine)
    try:
        machine = protect_inputs(machine, simulator.inputs)
    except InputError as error:
        raise InputError(f"`start`: {error}.") from None
    outputs = tuple(map(_apply_output_limits, simulator.outputs, machine.outputs))
    guards = _drop_unsafe_fault_guards(machine.guards, config.start, outputs)
    if simulator.advice and simulator.advice.hard_rules:
        for port, output_spec in zip(simulator.outputs, outputs, strict=True):
            if output_spec.decoder != make_output(port).decoder:
                raise InputError(
                    f'`start`: the scale of output "{output_spec.name}" differs from the '
                    "simulator's, so always rules cannot be applied. Add them to the machine as "
                    "guards instead of using `advice`."
                )
        for guard in simulator.advice.build_guards(machine.inputs, outputs, config.weight_bits):
            if guard not in guards:
                guards.append(guard)
    machine = machine.replace(
        outputs=outputs,
        guards=tuple(guards),
        period=simulator.period or machine.period,
        observation=simulator.observation,
        action=simulator.action,
        origin=None,
    )
    if not config.is_within_size_limits(machine):
        raise InputError("`start`: the machine already exceeds `states` or `max_bytes`.")
    return machine


def _apply_output_limits(port: Port, output_spec: Output) -> Output:
    """Return `output_spec` with the safe value, rate limit and dwell times that `port` sets."""
    output_spec = replace(output_spec, safe=_encode_safe_value(port, output_spec))
    if port.rate is not None:
        rate = int(port.rate / getattr(output_spec.decoder, "scale", 1))
        output_spec = replace(output_spec, rate=min(rate, make_output(port).rate or rate))
    return replace(output_spec, dwell=port.dwell or output_spec.dwell)


def _encode_safe_value(port: Port, output_spec: Output) -> int:
    """Return the safe value of `port` as a code of `output_spec`, or else `output_spec.safe`."""
    if port.safe is None:
        return output_spec.safe
    port_output = make_output(port)
    decoder = output_spec.decoder
    if not isinstance(decoder, Scaled):
        return port_output.safe
    value = decode_output(port_output, port_output.safe)
    if not decoder.low <= value <= decoder.high:
        raise InputError(
            f'`start`: the safe value {value:g} is outside the range of output "{output_spec.name}"'
            f" ({decoder.low:g} to {decoder.high:g})."
        )
    return encode_continuous_value(decoder, value)


def _drop_unsafe_fault_guards(
    guards: tuple[Guard, ...], original: Machine, outputs: tuple[Output, ...]
) -> list[Guard]:
    """Return `guards` without those that make an `always` rule force an unsafe value in a fault.

    Such a guard tests `Missing` on an input that another guard with the same assignments reads. If
    `original` is unprotected, it has them for every rule. Otherwise it has them only for rules that
    assign its previous safe values.
    """
    safe_assignments = {Assign(output_spec.name, output_spec.safe) for output_spec in outputs}
    previous_safe_assignments = {
        Assign(output_spec.name, output_spec.safe) for output_spec in original.outputs
    }
    was_protected = any(input_spec.is_protected for input_spec in original.inputs)
    operands: dict[tuple[Assign, ...], set[str]] = collections.defaultdict(set)
    for guard in guards:
        operands[guard.do].update(list_operands(guard))
    remaining_guards = []
    for guard in guards:
        missing_inputs = {
            condition.of for condition in guard.when if isinstance(condition, Missing)
        }
        is_generated = missing_inputs & operands[guard.do] and (
            not was_protected or previous_safe_assignments.issuperset(guard.do)
        )
        if is_generated and not safe_assignments.issuperset(guard.do):
            _logger.warning(
                '`start`: dropped a guard that forces an unsafe value while "%s" is faulty. To '
                'keep it, add an always rule with a "missing" condition.',
                min(missing_inputs),
            )
        else:
            remaining_guards.append(guard)
    return remaining_guards


def _parameterize_machine(
    machine: Machine, statistics: TaskStatistics, weight_bits: int, hyperparameters: WarmStartConfig
) -> Architecture:
    """Return an architecture with the structure of `machine`, and its weights at the zero point.

    Weights of equal magnitude within an element share one parameter. A signal's weight on its
    previous value is fixed, and so is an element for which `_can_rescale` is false.
    """
    builder = PolicyBuilder(statistics)
    formulas: list[Formula | None] = []
    signal_names = {signal.name for signal in machine.signals}
    input_scales = _convert_input_scales(machine, statistics)

    def estimate_magnitude(term: Term) -> float:
        """Return the typical magnitude of the operand of `term`, in codes."""
        if term.among:
            return 1.0
        if term.times is not None:
            return estimate_magnitude(Term(1, term.of)) * estimate_magnitude(Term(1, term.times))
        low, high = machine.ranges.get_operand_range(term)
        return input_scales.get(
            term.of, (high - low) / hyperparameters.operand_range_divisor or 1.0
        )

    def add_formula(
        element: Element,
        signal_name: str = "",
        has_carry: bool = False,
        group: _ArgmaxGroup | None = None,
    ) -> None:
        if not _can_rescale(machine, group.elements if group else [element]):
            formulas.append(None)
            return
        index = len(formulas)
        unit_weight = 2**element.shift
        typical_magnitude = max(
            (abs(term.weight) * estimate_magnitude(term) / unit_weight for term in element.terms),
            default=0.0,
        )
        if element.high - element.low > 1:
            typical_magnitude = min(typical_magnitude or SUM_LIMIT, element.high - element.low)
        # Sums and differences with unit weights, such as a tracking error, are structural.
        is_pass_through = len(element.terms) == 1 and element.terms[0].of in signal_names
        has_unit_weights = all(abs(term.weight) == unit_weight for term in element.terms)
        is_structural = has_unit_weights and (bool(signal_name) or is_pass_through)
        terms = []
        for i, term in enumerate(element.terms):
            weight = term.weight / unit_weight
            if not weight:
                gain = (typical_magnitude or 1) / estimate_magnitude(term)
                coefficient = Coefficient(
                    0, gain, builder.add_parameter((index, i), hyperparameters.zero_weight_std)
                )
            elif is_structural or (signal_name and (term.of == signal_name or abs(weight) == 1)):
                coefficient = Coefficient(weight)
            else:
                key = index, "magnitude", abs(term.weight)
                coefficient = builder.add_gain(key, weight, hyperparameters.weight_log_std)
            terms.append((coefficient, Feature(term)))
        rounding_offset = 0 if has_carry else unit_weight >> 1
        bias = Coefficient((element.bias - rounding_offset) / unit_weight)
        is_recurrent = any(term.of == signal_name for term in element.terms)
        if not (is_structural or is_recurrent):
            bias_index = builder.add_parameter((index, "bias"), hyperparameters.bias_std)
            bias = bias._replace(gain=typical_magnitude, linear_index=bias_index)
        formulas.append(Formula(tuple(terms), bias, 0.0, None if group else 1.0, group))

    for signal in machine.signals:
        add_formula(signal.element, signal.name, signal.carry)
    for state in machine.states:
        for transition in state.links:
            argmax_groups = {
                id(element): _ArgmaxGroup(
                    id(transition), assignment.name, assignment.value.elements
                )
                for assignment in transition.do
                if isinstance(assignment.value, Largest)
                for element in assignment.value.elements
            }
            for element in iterate_rule_elements(transition):
                add_formula(element, group=argmax_groups.get(id(element)))
    if not builder.parameters:
        raise InputError("`start`: the machine is a table, with no weights to tune.")
    template = Template(machine, formulas, len(builder.parameters), weight_bits)
    return Architecture("warm start", template, tuple(builder.parameters), (), ())


def _can_rescale(machine: Machine, elements: Sequence[Element]) -> bool:
    """Return whether quantization keeps the weights of any product terms in `elements`.

    A product can span the whole range of a sum with a weight of 1. That weight is rounded away if
    quantization reduces the shift, which it does for a sum with too little headroom.
    """
    if not any(element.has_products for element in elements):
        return True
    max_shift = max(element.shift for element in elements)
    return max_shift <= MAX_SHIFT and all(
        machine.ranges.compute_partial_sum_bound(element) << (max_shift - element.shift)
        <= SUM_LIMIT // 2
        for element in elements
    )


def _convert_input_scales(machine: Machine, statistics: TaskStatistics) -> dict[str, float]:
    """Return the typical magnitude of each continuous input, in the codes of `machine`."""
    scales = {}
    for machine_input, task_input in zip(machine.inputs, statistics.inputs, strict=True):
        input_statistics = statistics.input_statistics.get(task_input.name)
        if input_statistics:
            physical_scale = input_statistics.scale * getattr(task_input.coder, "scale", 1)
            code_size = getattr(machine_input.coder, "scale", input_statistics.scale)
            scales[machine_input.name] = physical_scale / code_size
    return scales
