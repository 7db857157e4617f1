"""Constructors of IR expressions and branches that fold constants by interval analysis."""

from collections.abc import Collection, Iterable

from hardwire.export import ir
from hardwire.machine.ranges import Range

FALSE = ir.Constant(0)
TRUE = ir.Constant(1)


def build_sum(terms: Iterable[tuple[int, ir.Expression]], bias: int) -> ir.Expression:
    """Return `bias` plus the sum of the (weight, value) pairs in `terms`."""
    variable_terms = []
    for weight, value in terms:
        if value.range.low == value.range.high:
            bias += weight * value.range.low
        elif weight:
            variable_terms.append((weight, value))
    if not variable_terms:
        return ir.Constant(bias)
    if len(variable_terms) == 1 and variable_terms[0][0] == 1 and bias == 0:
        return variable_terms[0][1]
    product_ranges = [
        Range(*sorted(weight * bound for bound in value.range)) for weight, value in variable_terms
    ]
    sum_range = Range(*(bias + sum(bounds) for bounds in zip(*product_ranges, strict=True)))
    max_partial_sum = abs(bias) + sum(product.magnitude for product in product_ranges)
    return ir.Sum(tuple(variable_terms), bias, sum_range, max_partial_sum)


def build_product(left: ir.Expression, right: ir.Expression) -> ir.Expression:
    """Return `left * right`."""
    for factor, other_factor in ((left, right), (right, left)):
        if factor.range.low == factor.range.high:
            return build_sum([(factor.range.low, other_factor)], 0)
    return ir.Product(left, right)


def build_shift(value: ir.Expression, bits: int) -> ir.Expression:
    """Return `value >> bits`."""
    if isinstance(value, ir.Constant):
        return ir.Constant(value.value >> bits)
    return ir.Shift(value, bits) if bits else value


def build_clip(value: ir.Expression, limits: Range) -> ir.Expression:
    """Return `value` saturated to `limits`."""
    clipped_range = Range(*(min(max(bound, limits.low), limits.high) for bound in value.range))
    if clipped_range.low == clipped_range.high:
        return ir.Constant(clipped_range.low)
    return value if clipped_range == value.range else ir.Clip(value, clipped_range)


def build_threshold_test(value: ir.Expression, threshold: int) -> ir.Expression:
    """Return the condition `value >= threshold`.

    The bias of a sum is moved to the right-hand side, and so is the weight of a single term.
    """
    if value.range.low >= threshold:
        return TRUE
    if value.range.high < threshold:
        return FALSE
    if isinstance(value, ir.Sum):
        threshold -= value.bias
        if len(value.terms) > 1:
            return ir.Compare(build_sum(value.terms, 0), ">=", ir.Constant(threshold))
        weight, value = value.terms[0]
        if weight < 0:
            return ir.Compare(value, "<=", ir.Constant(threshold // weight))
        threshold = -(-threshold // weight)  # Ceiling division.
    if isinstance(value, ir.Member):
        return value
    return ir.Compare(value, ">=", ir.Constant(threshold))


def build_membership_test(
    value: ir.Expression, codes: Iterable[int], port_name: str
) -> ir.Expression:
    """Return the condition that `value`, a code of the port `port_name`, is one of `codes`."""
    low, high = value.range
    intervals: list[Range] = []
    for code in sorted({code for code in codes if low <= code <= high}):
        if intervals and intervals[-1].high == code - 1:
            intervals[-1] = Range(intervals[-1].low, code)
        else:
            intervals.append(Range(code, code))
    if not intervals:
        return FALSE
    if intervals == [value.range]:
        return TRUE
    return ir.Member(value, tuple(intervals), port_name)


def merge_membership_tests(
    conditions: Iterable[ir.Expression], input_names: Collection[str]
) -> list[ir.Expression]:
    """Simplify the conjunction `conditions` to one membership test per input in `input_names`.

    Comparisons of an input that has a membership test are merged into that test. This avoids a GCC
    warning about mutually exclusive tests of one struct member.
    """
    code_sets: dict[ir.Expression, tuple[str, set[int]]] = {}
    other_conditions = []
    for condition in conditions:
        if isinstance(condition, ir.Member) and condition.port_name in input_names:
            codes = {code for low, high in condition.intervals for code in range(low, high + 1)}
            _, intersection = code_sets.setdefault(condition.value, (condition.port_name, codes))
            intersection &= codes
        else:
            other_conditions.append(condition)
    unmerged_conditions = []
    for condition in other_conditions:
        match condition:
            case ir.Compare(value, ">=", ir.Constant(limit)) if value in code_sets:
                _, intersection = code_sets[value]
                intersection -= {code for code in intersection if code < limit}
            case ir.Compare(value, "<=", ir.Constant(limit)) if value in code_sets:
                _, intersection = code_sets[value]
                intersection -= {code for code in intersection if code > limit}
            case _:
                unmerged_conditions.append(condition)
    merged_tests = (
        build_membership_test(value, codes, name) for value, (name, codes) in code_sets.items()
    )
    return [*unmerged_conditions, *merged_tests]


def build_conjunction(conditions: Iterable[ir.Expression]) -> ir.Expression:
    """Return the logical AND of `conditions`, without duplicate or constant operands."""
    operands = tuple(dict.fromkeys(condition for condition in conditions if condition != TRUE))
    if not operands:
        return TRUE
    if FALSE in operands:
        return FALSE
    return operands[0] if len(operands) == 1 else ir.All(operands)


def build_if_chain(*branches: tuple[ir.Expression, ir.Block]) -> ir.Block:
    """Return statements that execute the first of `branches` whose condition is true."""
    conditional_branches = []
    otherwise: ir.Block = ()
    for condition, block in branches:
        if condition == TRUE:
            otherwise = block
            break
        if condition != FALSE:
            conditional_branches.append((condition, block))
    if not conditional_branches:
        return otherwise
    return (ir.If(tuple(conditional_branches), otherwise),)
