"""The inputs whose valid ranges were inferred, which the user should therefore check."""

from collections.abc import Sequence

from hardwire.evaluation.metrics import InferredRanges
from hardwire.machine import Input, Machine
from hardwire.policies.valid_ranges import get_valid_range
from hardwire.ports.port import Port

_RELATIVE_TOLERANCE = 1e-3


def find_inferred_ranges(machine: Machine, ports: Sequence[Port]) -> InferredRanges:
    ports_by_name = {port.name: port for port in ports}
    return InferredRanges(
        [
            input_spec.name
            for input_spec in machine.inputs
            if input_spec.name in ports_by_name
            and _is_inferred(input_spec, ports_by_name[input_spec.name])
        ]
    )


def _is_inferred(input_spec: Input, port: Port) -> bool:
    valid_range = get_valid_range(input_spec)
    if valid_range is None or port.valid_range:
        return False
    low, high = valid_range
    tolerance = _RELATIVE_TOLERANCE * (high - low)
    return not (abs(low - port.low) <= tolerance and abs(high - port.high) <= tolerance)
