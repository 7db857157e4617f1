"""The comments in generated code that document the encoding of each input and output."""

from hardwire.export.formatting import format_offset
from hardwire.machine import Coder, Cuts, Decoder, Input, Integers, Linear, Scaled


def describe_input(input_spec: Input) -> str:
    """Return the comment text for an input: its encoding, valid range and fault policy."""
    coder = input_spec.coder
    clauses = [describe_encoding(coder, input_spec.unit)]
    if isinstance(coder, Cuts) and coder.valid_range:
        clauses.append("valid from {:.9g} to {:.9g}".format(*coder.valid_range))
    if input_spec.stuck_after:
        clauses.append(f"faulty if unchanged for {input_spec.stuck_after} steps")
    if input_spec.is_protected:
        policy = input_spec.on_fault
        policy_text = f"substitute code {policy}" if isinstance(policy, int) else policy
        clauses.append(f"fault policy: {policy_text}")
    return "; ".join(clauses)


def describe_encoding(coder: Coder | Decoder, unit: str) -> str:
    """Return comment text that relates the codes of `coder` to values in `unit`."""
    unit_suffix = f" {unit}" if unit else ""
    if isinstance(coder, Linear | Scaled):
        code = f"({format_offset('code', coder.zero)})" if coder.zero else "code"
        value = f"{code} * {coder.scale:.9g}{unit_suffix}"
        if isinstance(coder, Scaled):
            return f"{value}, saturated at {coder.low:g} and {coder.high:g}"
        if coder.modulus:
            value += f", with the code reduced modulo {coder.modulus}"
        return f"{value}, for codes {coder.low} to {coder.high}"
    if isinstance(coder, Cuts):
        points = f"{len(coder.points)} cut points" + (f" (in {unit})" if unit else "")
        return f"bin index, the number of its {points} at or below the value"
    if isinstance(coder, Integers):
        value = format_offset("code", coder.start) + unit_suffix
    else:
        value = "symbol index"
    return f"{value}, for codes 0 to {coder.count - 1}"
