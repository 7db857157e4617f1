"""Lowering of an output's rate limit and minimum dwell times to IR statements."""

from collections.abc import Iterator, Mapping

from hardwire.export import ir
from hardwire.export.constant_folding import (
    TRUE,
    build_clip,
    build_conjunction,
    build_if_chain,
    build_sum,
)
from hardwire.machine.coders import Scaled
from hardwire.machine.model import Output
from hardwire.machine.ranges import Range


class OutputLimiter:
    """The variables and statements that limit one output.

    `dwell_timer` counts the steps since the output last switched, and saturates at the longer of
    the two dwell times.
    """

    def __init__(self, output_spec: Output, port: ir.Port, previous_output: ir.Variable) -> None:
        self._output_spec = output_spec
        self._port = port
        self._previous_output = previous_output
        # An output with a single code never switches.
        self._dwell = output_spec.dwell if port.range.low < port.range.high else None
        max_dwell = max(self._dwell or (0,))
        self.dwell_timer = ir.Variable("age", output_spec.name, Range(0, max_dwell), 0)

    def build_limit_block(self, current_values: Mapping[str, ir.Expression]) -> ir.Block:
        """Return statements that apply the limits, except while the input `unless` has code 1."""
        block = tuple(self._apply_limits())
        bypass_input = self._output_spec.unless
        if bypass_input is None or not block:
            return block
        is_enabled = ir.Compare(current_values[bypass_input], "!=", ir.Constant(1, bypass_input))
        return (ir.If(((is_enabled, block),)),)

    def update_memory(self) -> Iterator[ir.Statement]:
        """Yield statements that update the dwell timer and store the final output."""
        timer = self.dwell_timer
        if self._dwell and timer.range.high:
            incremented_timer = build_clip(build_sum([(1, timer)], 1), timer.range)
            restart_block = (ir.Set(timer, ir.Constant(1)),)
            switch_branches = (
                (build_conjunction(conditions), restart_block)
                for conditions in self._list_switch_conditions()
            )
            yield from build_if_chain(*switch_branches, (TRUE, (ir.Set(timer, incremented_timer),)))
        yield ir.Set(self._previous_output, self._port)

    def _apply_limits(self) -> Iterator[ir.Statement]:
        port = self._port
        previous_output = self._previous_output
        rate = self._output_spec.rate
        if rate and rate < port.range.high - port.range.low:
            change = build_clip(
                build_sum([(1, port), (-1, previous_output)], 0), Range(-rate, rate)
            )
            limited_output = build_sum([(1, previous_output), (1, change)], 0)
            yield ir.Set(port, build_clip(limited_output, port.range))
        if self._dwell and self.dwell_timer.range.high:
            hold_block = (ir.Set(port, previous_output),)
            branches = []
            switch_conditions = self._list_switch_conditions()
            for conditions, min_steps in zip(switch_conditions, self._dwell, strict=True):
                if min_steps:
                    is_early = ir.Compare(self.dwell_timer, "<=", ir.Constant(min_steps - 1))
                    branches.append((build_conjunction((*conditions, is_early)), hold_block))
            yield from build_if_chain(*branches)

    def _list_switch_conditions(self) -> list[tuple[ir.Expression, ir.Expression]]:
        """Return the condition pairs (was on, has switched) and (was off, has switched).

        An output is off at its safe code. A discrete output switches at any change of code, and a
        continuous output only when it turns on or off.
        """
        safe_code = ir.Constant(self._output_spec.safe, self._output_spec.name)
        was_on = ir.Compare(self._previous_output, "!=", safe_code)
        was_off = ir.Compare(self._previous_output, "==", safe_code)
        if isinstance(self._output_spec.decoder, Scaled):
            has_switched_from_on = ir.Compare(self._port, "==", safe_code)
        else:
            has_switched_from_on = ir.Compare(self._port, "!=", self._previous_output)
        is_on = ir.Compare(self._port, "!=", safe_code)
        return [(was_on, has_switched_from_on), (was_off, is_on)]
