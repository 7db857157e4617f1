"""The input and output conversions in NAME_step_float."""

from hardwire.export.c.identifiers import Identifiers
from hardwire.export.c.syntax import format_float
from hardwire.export.formatting import SOFT_BREAK, format_offset, wrap_statement
from hardwire.machine import Coder, Cuts, Decoder, Input, Integers, Linear, Output, Scaled


def format_input_encoding(input_spec: Input, identifiers: Identifiers) -> list[str]:
    """Return the C lines that convert an element of `in` to its element of `codes`."""
    index = identifiers.inputs[input_spec.name]
    coder = input_spec.coder
    reading = f"in[{index}]"
    missing_code = f"{identifiers.prefix}_MISSING"
    cast = f"({identifiers.code_type})"
    if isinstance(coder, Linear) and coder.modulus:
        code = identifiers.call_helper("code_modular", reading, 2.0**coder.k, coder.modulus)
    elif isinstance(coder, Linear) and coder.is_wide:
        code = identifiers.call_helper("code_wide", reading, 2.0**coder.k, coder.zero)
    elif isinstance(coder, Linear):
        gain = format_float(2.0**coder.k)
        code = identifiers.call_helper("code_linear", reading, gain, coder.zero)
    elif not isinstance(coder, Cuts):
        code = identifiers.call_helper("code_symbol", reading, _get_first_value(coder), coder.count)
    elif coder.points:
        table = identifiers.define_table("float", input_spec.name, map(format_float, coder.points))
        code = identifiers.call_helper("code_cuts", reading, table, len(coder.points))
    else:
        code = f"{cast}({identifiers.call_helper('is_nan', reading)} ? {missing_code} : 0)"
    if isinstance(coder, Cuts) and coder.valid_range:
        low, high = map(format_float, coder.valid_range)
        range_test = f"{reading} < {low} || {reading} > {high}"
        code = f"{cast}({range_test}{SOFT_BREAK}? {missing_code}{SOFT_BREAK}: {code})"
    return wrap_statement(f"codes[{index}] = {code};", 1)


def format_output_decoding(output_spec: Output, identifiers: Identifiers) -> list[str]:
    """Return the C lines that convert an element of `results` to its element of `out`."""
    index = identifiers.outputs[output_spec.name]
    decoder = output_spec.decoder
    code = f"results[{index}]"
    if isinstance(decoder, Scaled):
        float_arguments = map(format_float, (decoder.scale, decoder.low, decoder.high))
        value = identifiers.call_helper("decode", code, decoder.zero, *float_arguments)
    elif first_value := _get_first_value(decoder):
        value = f"(float)({format_offset(f'(int32_t){code}', first_value)})"
    else:
        value = f"(float){code}"
    return wrap_statement(f"out[{index}] = {value};", 1)


def _get_first_value(coder: Coder | Decoder) -> int:
    return coder.start if isinstance(coder, Integers) else 0
