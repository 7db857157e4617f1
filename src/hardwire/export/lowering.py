"""Lowering of a machine to the IR that all back ends print. docs/machine.md defines the step.

The lowering emits the general form of the step. Constant folding and dead code elimination then
remove the parts that a particular machine does not use.
"""

import itertools
from collections.abc import Iterator

from hardwire.export import ir
from hardwire.export.constant_folding import (
    FALSE,
    TRUE,
    build_clip,
    build_conjunction,
    build_if_chain,
    build_membership_test,
    build_product,
    build_shift,
    build_sum,
    build_threshold_test,
    merge_membership_tests,
)
from hardwire.export.dead_code import eliminate_dead_code
from hardwire.export.fault_detection import SensorSampler
from hardwire.export.modular_reduction import lower_reduction
from hardwire.export.output_limits import OutputLimiter
from hardwire.machine.base import HOLD_COUNTER_RESET, MISSING, MISSING_INPUT_HOLD_STEPS
from hardwire.machine.blocks import DenseBlock
from hardwire.machine.model import (
    Condition,
    Element,
    Guard,
    Largest,
    Link,
    Machine,
    Missing,
    Signal,
    State,
    Term,
    Value,
    convert_to_among,
    list_operands,
)
from hardwire.machine.ranges import Range, compute_hull, get_declared_range

_UNOBSERVED_CODE = -1
"""The value that rules read for an unobserved discrete input."""


def lower_machine(
    machine: Machine, *, adaptive: bool = False, expand_sensors: bool = False
) -> ir.Step:
    """Return the IR of one step of `machine`.

    With `adaptive`, the weights of adaptive elements are variables instead of constants. With
    `expand_sensors`, sensor handling becomes statements, so that the result contains no `Sensor`,
    `HoldCounter` or `NoTimeout` node.
    """
    return _Lowering(
        machine, is_adaptive=adaptive, should_expand_sensors=expand_sensors
    ).build_step()


class _Lowering:
    """The symbol tables of one lowering. The dictionaries are keyed by user-defined name."""

    def __init__(self, machine: Machine, is_adaptive: bool, should_expand_sensors: bool) -> None:
        self.machine = machine
        self.is_adaptive = is_adaptive
        self.should_expand_sensors = should_expand_sensors
        self.ranges = machine.ranges.of
        self.adaptive_elements: list[ir.EvaluateAdaptive] = []
        self.memory: list[ir.Variable] = []
        self.sensors: dict[str, ir.Sensor] = {}
        self.samplers: dict[str, SensorSampler] = {}
        for input_spec in machine.inputs:
            if not input_spec.is_sensor:
                continue
            name = input_spec.name
            if should_expand_sensors or input_spec.has_custom_policy:
                self.samplers[name] = SensorSampler(machine, input_spec)
            else:
                self.sensors[name] = ir.Sensor(
                    ir.make_input_port(machine, name),
                    self.ranges[name],
                    is_clamped=not input_spec.is_protected,
                )
        self.protected_inputs = {spec.name for spec in machine.inputs if spec.is_protected}
        self.output_ports = {
            spec.name: ir.Port("out", spec.name, self.ranges[spec.name]) for spec in machine.outputs
        }
        self.current_values: dict[str, ir.Expression] = dict(self.sensors)

        reset_values = {signal.name: signal.reset for signal in machine.signals}
        reset_values |= {spec.name: spec.safe for spec in machine.outputs}
        self.previous_values = {
            name: self.allocate_memory("last", name, reset_values.get(name))
            for name in machine.names
        }
        self.delay_lines = {
            name: [self.previous_values[name]]
            + [
                self.allocate_memory(f"last{delay}", name, reset_values[name])
                for delay in range(2, length + 1)
            ]
            for name, length in machine.delay_lengths.items()
        }
        self.row_sums: dict[str, ir.Variable] = {}
        self.memory.append(ir.STARTED)
        self.remainders: dict[str, ir.Variable] = {}
        self.next_values = {
            signal.name: ir.Variable("next", signal.name, self.ranges[signal.name])
            for signal in machine.signals
        }
        self.assigned_names = {
            assignment.name for rule in machine.iterate_rules() for assignment in rule.do
        }
        # A terminal state repeats the outputs of the transition that entered it, so in a machine
        # with terminal states, transitions assign to persistent variables instead of ports.
        self.held_outputs = {
            name: self.allocate_memory("held", name) for name in self.output_ports if machine.labels
        }
        self.assignment_targets: dict[str, ir.Variable | ir.Port] = {
            **self.output_ports,
            **self.held_outputs,
            **self.next_values,
        }

    def allocate_memory(self, role: str, name: str, reset_value: int | None = None) -> ir.Variable:
        """Add and return a persistent variable with the range of `name`.

        A variable without a `reset_value` is written before it is read. It is reset to the value
        in its range that is nearest to zero.
        """
        code_range = self.ranges[name]
        if reset_value is None:
            reset_value = min(max(0, code_range.low), code_range.high)
        variable = ir.Variable(role, name, code_range, reset_value)
        self.memory.append(variable)
        return variable

    def build_step(self) -> ir.Step:
        # Order matters: each of these calls adds entries to `current_values` and `memory`.
        sampling_block = tuple(self.sample_sensors())
        discrete_input_block = tuple(self.read_discrete_inputs())
        signal_block = tuple(self.lower_signals())
        flag_declarations, flag_assignments, guard_block = self.lower_guards()
        limiters = [
            OutputLimiter(spec, self.output_ports[spec.name], self.previous_values[spec.name])
            for spec in self.machine.outputs
        ]
        self.memory += (limiter.dwell_timer for limiter in limiters)
        limit_block = tuple(
            statement
            for limiter in limiters
            for statement in limiter.build_limit_block(self.current_values)
        )
        normal_block = (
            ir.Section(
                "After a reset or sensor timeout, initialize the previous input values.",
                (self.initialize_previous_values(*(spec.name for spec in self.machine.inputs)),),
            ),
            ir.Section("Compute the internal signals.", signal_block),
            ir.Section(
                "Take the first transition whose condition is true.",
                tuple(self.lower_transitions()),
            ),
            ir.Section("Apply the rate limits and the minimum on and off times.", limit_block),
            ir.Section(
                "Evaluate the guards that depend on signals or previous values.", flag_assignments
            ),
            ir.DelayShift("Advance the delay lines by one step.", tuple(self.shift_delay_lines())),
            ir.Section("Store values for the next step.", tuple(self.update_previous_values())),
        )
        safe_assignments = (
            self.force_output(spec.name, spec.safe) for spec in self.machine.outputs
        )
        stalled_block = (
            ir.Section(
                "Sensor timeout: keep the state and set every output to its safe code.",
                (*safe_assignments, ir.Set(ir.STARTED, FALSE)),
            ),
        )
        output_memory_block = tuple(
            statement for limiter in limiters for statement in limiter.update_memory()
        )
        body, live_nodes = eliminate_dead_code(
            (
                ir.Section("Detect faults, and apply each input's fault policy.", sampling_block),
                ir.Section(
                    f"Map missing or invalid discrete inputs to {_UNOBSERVED_CODE}.",
                    discrete_input_block,
                ),
                ir.Section("These guards are inactive during a sensor timeout.", flag_declarations),
                *build_if_chain((self.test_no_timeout(), normal_block), (TRUE, stalled_block)),
                ir.Section(
                    "Apply the guards. A later guard overrides an earlier one.", guard_block
                ),
                ir.Section("Store the final outputs for the next step.", output_memory_block),
            )
        )
        max_state_index = len(self.machine.states) - 1
        state = ir.Variable("state", None, Range(0, max_state_index), 0)
        live_taps = {
            name: tuple(tap for tap in taps if tap in live_nodes)
            for name, taps in self.delay_lines.items()
        }
        return ir.Step(
            sensors={sensor: sensor in live_nodes for sensor in self.sensors.values()},
            state=state if max_state_index else None,
            memory=tuple(variable for variable in self.memory if variable in live_nodes),
            body=body,
            uses_fault_flag=bool(sampling_block),
            delay_lines={name: taps for name, taps in live_taps.items() if len(taps) > 1},
            adaptive_elements=tuple(self.adaptive_elements),
        )

    def sample_sensors(self) -> Iterator[ir.Statement]:
        """Yield the statements of the sensors that are not represented by a `Sensor` node."""
        if self.should_expand_sensors or self.samplers:
            yield ir.Set(ir.FAULT_FLAG, FALSE)
        for name, sampler in self.samplers.items():
            self.current_values[name] = sampler.code
            self.memory += sampler.memory
            yield from sampler.build_statements()

    def test_no_timeout(self) -> ir.Expression:
        """Return the condition that no sensor has timed out. One with a substitute code cannot."""
        conditions: list[ir.Expression] = [ir.NoTimeout()] if self.sensors else []
        for input_spec in self.machine.inputs:
            sampler = self.samplers.get(input_spec.name)
            if sampler and not isinstance(input_spec.on_fault, int):
                conditions.append(build_threshold_test(sampler.hold_counter, 1))
        return build_conjunction(conditions)

    def build_usable_condition(self, name: str) -> ir.Expression:
        """Return the condition under which a guard may read `name`.

        A protected input must be valid in this step. Any other sensor must not have timed out.
        """
        min_count = HOLD_COUNTER_RESET if name in self.protected_inputs else 1
        if name in self.samplers:
            return build_threshold_test(self.samplers[name].hold_counter, min_count)
        if name in self.sensors:
            return build_threshold_test(ir.HoldCounter(self.sensors[name]), min_count)
        return TRUE

    def read_discrete_inputs(self) -> Iterator[ir.Statement]:
        """Yield the statements that read the inputs for which a missing value is not a fault."""
        for name in (spec.name for spec in self.machine.inputs if not spec.is_sensor):
            port = ir.make_input_port(self.machine, name)
            code_range = self.ranges[name]
            is_observed = build_membership_test(port, range(code_range.high + 1), name)
            code = ir.Variable("in", name, code_range)
            self.current_values[name] = code
            yield ir.Let(
                code, ir.Select(is_observed, port, ir.Constant(_UNOBSERVED_CODE), code_range)
            )

    def initialize_previous_values(self, *names: str) -> ir.Statement:
        """Return a statement that copies current to previous values if `STARTED` is 0."""
        copies = tuple(
            ir.Set(self.previous_values[name], self.current_values[name]) for name in names
        )
        return ir.If(((ir.Compare(ir.STARTED, "==", FALSE), copies),))

    def update_previous_values(self) -> Iterator[ir.Statement]:
        for name, current_value in self.current_values.items():
            value = self.next_values[name] if name in self.assigned_names else current_value
            yield ir.Set(self.previous_values[name], value)
        yield ir.Set(ir.STARTED, TRUE)

    def shift_delay_lines(self) -> Iterator[ir.Statement]:
        for taps in self.delay_lines.values():
            yield from itertools.starmap(ir.Set, itertools.pairwise(reversed(taps)))

    def lower_signals(self) -> Iterator[ir.Statement]:
        for name, signals in itertools.groupby(self.machine.signals, lambda signal: signal.block):
            if name is not None:
                block = self.machine.blocks[name]
                if block.is_layer:
                    yield from self.lower_layer(name, block)
                    continue
                if block.uses_table:
                    yield self.lower_matrix_product(name, block)
            for signal in signals:
                yield from self.lower_signal(signal)

    def lower_matrix_product(self, name: str, block: DenseBlock) -> ir.Statement:
        """Return the statement that computes the sums of `block`, and add them to `row_sums`."""
        rows = []
        for signal in block.rows:
            row_sum = self.lower_sum(signal.element)
            self.row_sums[signal.name] = ir.Variable("row", signal.name, row_sum.range)
            rows.append(ir.Let(self.row_sums[signal.name], row_sum))
        heading = "Multiply the weights of a block by its operands."
        return ir.MatrixProduct(heading, tuple(rows), name, self.lower_columns(block))

    def lower_layer(self, name: str, block: DenseBlock) -> Iterator[ir.Statement]:
        """Yield the statements that compute the signals of the uniform `block`."""
        shift = block.rows[0].element.shift
        limits = get_declared_range(block.rows[0].element)
        rows = []
        sums = {}
        for signal in block.rows:
            row_sum = self.lower_sum(signal.element)
            row = self.declare_signal(signal.name, build_clip(build_shift(row_sum, shift), limits))
            rows.append(row)
            sums[row.target] = row_sum
        heading = "Compute the signals of a block, which share one shift and one clip."
        yield ir.Layer(heading, tuple(rows), name, self.lower_columns(block), sums, shift, limits)
        yield self.initialize_previous_values(
            *(signal.name for signal in block.rows if signal.reset is None)
        )

    def lower_columns(self, block: DenseBlock) -> tuple[tuple[ir.Expression, Term], ...]:
        return tuple((self.lower_operand(term), term) for term in block.columns)

    def declare_signal(self, name: str, value: ir.Expression) -> ir.Let:
        """Return the declaration of the signal `name`, and add it to `current_values`."""
        variable = ir.Variable("sig", name, value.range)
        self.current_values[name] = variable
        return ir.Let(variable, value)

    def lower_signal(self, signal: Signal) -> Iterator[ir.Statement]:
        name = signal.name
        element = signal.element
        value: ir.Expression
        if element.adaptive and self.is_adaptive:
            value = ir.Variable("response", name, ir.BIT)
            pattern = tuple(map(self.lower_operand, element.terms))
            evaluation = ir.EvaluateAdaptive(value, element, pattern)
            self.adaptive_elements.append(evaluation)
            yield evaluation
        else:
            statements, value = self.lower_signal_sum(signal)
            yield from statements
            value = build_shift(value, element.shift)
            if signal.modulus:
                statements, value = lower_reduction(name, value, signal.modulus)
                yield from statements
            value = build_clip(value, get_declared_range(element))
        yield self.declare_signal(name, value)
        if signal.reset is None:
            yield self.initialize_previous_values(name)

    def lower_signal_sum(self, signal: Signal) -> tuple[ir.Block, ir.Expression]:
        """Return the statements that add and update any carry of `signal`, and its sum."""
        name = signal.name
        shift = signal.element.shift
        carry_terms = []
        if signal.carry and shift:
            self.remainders[name] = ir.Variable("carry", name, Range(0, (1 << shift) - 1), 0)
            self.memory.append(self.remainders[name])
            carry_terms.append((1, self.remainders[name]))
        if name in self.row_sums:
            total = build_sum([(1, self.row_sums[name]), *carry_terms], 0)
        else:
            total = self.lower_sum(signal.element, *carry_terms)
        if not carry_terms:
            return (), total
        variable = ir.Variable("sum", name, total.range)
        carry_update = ir.Set(self.remainders[name], ir.Remainder(variable, shift))
        return (ir.Let(variable, total), carry_update), variable

    def lower_transitions(self) -> Iterator[ir.Statement]:
        for name, variable in self.next_values.items():
            if name in self.assigned_names:
                yield ir.Let(variable, self.current_values[name])
        states = self.machine.states
        cases = tuple((state.name, self.lower_state(state)) for state in states if state.links)
        if len(states) > 1:
            yield ir.Switch(cases)
        else:
            yield from cases[0][1]
        for name, variable in self.held_outputs.items():
            yield ir.Set(self.output_ports[name], variable)

    def lower_state(self, state: State) -> ir.Block:
        branches = (
            (self.lower_rule_condition(transition), tuple(self.lower_actions(transition, state)))
            for transition in state.links
        )
        return build_if_chain(*branches)

    def lower_actions(self, transition: Link, source_state: State) -> Iterator[ir.Statement]:
        """Yield the assignments and the state change of `transition`."""
        for assignment in transition.do:
            yield from self.lower_assignment(assignment.name, assignment.value)
            if assignment.name in self.remainders:
                yield ir.Set(self.remainders[assignment.name], ir.Constant(0))
        if transition.to != source_state.name:
            yield ir.Goto(transition.to)

    def lower_assignment(self, name: str, value: Value) -> Iterator[ir.Statement]:
        if isinstance(value, Largest):
            yield from self.lower_argmax(name, value)
        elif isinstance(value, Element):
            yield ir.Set(self.assignment_targets[name], self.lower_element(value))
        else:
            yield ir.Set(self.assignment_targets[name], ir.Constant(value, name))

    def lower_argmax(self, name: str, argmax: Largest) -> Iterator[ir.Statement]:
        """Yield statements that assign the code with the highest score, the first on a tie."""
        target = self.assignment_targets[name]
        scores = [self.lower_element(element) for element in argmax.elements]
        score_range = compute_hull(score.range for score in scores)
        best_score = ir.Variable("best", name, score_range)
        candidate_score = ir.Variable("score", name, score_range)
        assignments = [ir.Set(target, ir.Constant(code, name)) for code in argmax.codes]
        if len(scores) > 1:
            yield ir.Let(best_score, scores[0])
        yield assignments[0]
        for i in range(1, len(scores)):
            statement_type = ir.Let if i == 1 else ir.Set
            yield statement_type(candidate_score, scores[i])
            update_block: ir.Block = (assignments[i],)
            if i < len(scores) - 1:
                update_block += (ir.Set(best_score, candidate_score),)
            yield ir.If(((ir.Compare(candidate_score, ">", best_score), update_block),))

    def lower_guards(self) -> tuple[ir.Block, ir.Block, ir.Block]:
        """Return the flag declarations, the flag assignments and the statements of all guards.

        A guard that reads a signal or a previous value cannot be evaluated in a stalled step. Its
        condition is stored in a flag that is initially false.
        """
        flag_declarations: list[ir.Statement] = []
        flag_assignments: list[ir.Statement] = []
        guard_statements: list[ir.Statement] = []
        for guard_number, guard in enumerate(self.machine.guards, 1):
            preconditions = map(self.build_usable_condition, list_operands(guard))
            condition = self.lower_rule_condition(guard, *preconditions)
            if self.machine.reads_computed_values(guard):
                flag = ir.Variable("guard", str(guard_number), ir.BIT)
                flag_declarations.append(ir.Let(flag, FALSE))
                flag_assignments.append(ir.Set(flag, condition))
                condition = flag
            overrides = tuple(
                self.force_output(assignment.name, get_declared_range(assignment.value).low)
                for assignment in guard.do
            )
            guard_statements += build_if_chain((condition, overrides))
        return tuple(flag_declarations), tuple(flag_assignments), tuple(guard_statements)

    def force_output(self, output_name: str, code: int) -> ir.Statement:
        return ir.Set(self.output_ports[output_name], ir.Constant(code, output_name))

    def lower_rule_condition(
        self, rule: Link | Guard, *preconditions: ir.Expression
    ) -> ir.Expression:
        """Return the conjunction of `preconditions` and the conditions of `rule`."""
        conditions = [*preconditions, *map(self.lower_condition, rule.when)]
        return build_conjunction(merge_membership_tests(conditions, self.protected_inputs))

    def lower_condition(self, condition: Condition) -> ir.Expression:
        if isinstance(condition, Element):
            # The element is true if it is non-negative. Its clip limits may fix the sign;
            # otherwise neither the clip nor the shift changes the sign of the sum.
            if condition.low >= 0:
                return TRUE
            if condition.high < 0:
                return FALSE
            return build_threshold_test(self.lower_sum(condition), 0)
        if isinstance(condition, Missing) and condition.of in self.samplers:
            return ir.Compare(self.samplers[condition.of].is_valid, "==", FALSE)
        if isinstance(condition, Missing) and condition.of in self.sensors:
            hold_counter = ir.HoldCounter(self.sensors[condition.of])
            return ir.Compare(hold_counter, "<=", ir.Constant(MISSING_INPUT_HOLD_STEPS))
        membership = convert_to_among(condition)
        return self.lower_operand(Term(1, membership.of, among=membership.codes))

    def lower_element(self, element: Element) -> ir.Expression:
        shifted_sum = build_shift(self.lower_sum(element), element.shift)
        return build_clip(shifted_sum, get_declared_range(element))

    def lower_sum(self, element: Element, *extra_terms: tuple[int, ir.Expression]) -> ir.Expression:
        """Return the weighted sum of `element` plus `extra_terms`, before the shift and clip."""
        terms = ((term.weight, self.lower_operand(term)) for term in element.terms)
        return build_sum((*terms, *extra_terms), element.bias)

    def lower_operand(self, term: Term) -> ir.Expression:
        """Return the value that the weight of `term` multiplies."""
        value: ir.Expression
        if term.last > 1:
            value = self.delay_lines[term.of][term.last - 1]
        else:
            value = self.previous_values[term.of] if term.last else self.current_values[term.of]
        if term.times is not None:
            return build_product(value, self.current_values[term.times])
        if term.among is None:
            return value
        codes = (_UNOBSERVED_CODE if code == MISSING else code for code in term.among)
        return build_membership_test(value, codes, term.of)
