"""Lowering of a signal's modulus to a mask and comparisons."""

from hardwire.export import ir
from hardwire.export.constant_folding import build_sum
from hardwire.machine.modular import plan_reduction
from hardwire.machine.ranges import wrap_range


def lower_reduction(
    name: str, value: ir.Expression, modulus: int
) -> tuple[ir.Block, ir.Expression]:
    """Return statements that wrap `value`, of the signal `name`, by `modulus`, and their result."""
    mask_bits, corrections, working_range = plan_reduction(value.range, modulus)
    if not corrections:
        return (), value
    result = ir.Variable("wrapped", name, wrap_range(value.range, modulus))
    if mask_bits:
        value = ir.Remainder(value, mask_bits)
    variable = ir.Variable("phase", name, working_range)
    statements: list[ir.Statement] = [ir.Let(variable, value)]
    for limit, offset in corrections:
        if offset < 0:
            is_beyond = ir.Compare(variable, ">", ir.Constant(limit))
        else:
            is_beyond = ir.Compare(variable, "<=", ir.Constant(limit - 1))
        correction = ir.Set(variable, build_sum([(1, variable)], offset))
        statements.append(ir.If(((is_beyond, (correction,)),)))
    return (*statements, ir.Let(result, variable)), result
