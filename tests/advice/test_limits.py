"""Advice that exceeds a limit in docs/limits.md is rejected, and other large rule sets compile."""

import pytest

from hardwire import InputError
from hardwire.advice import guards
from hardwire.advice.advisor import AdviceSet
from hardwire.machine import Input, Linear, Symbols
from hardwire.ports.port import Port, make_output

PORTS = [*(Port(f"x{i}") for i in range(8)), Port("door", discrete_values=Symbols(tuple("abcde")))]
INPUTS = tuple(Input(port.name, port.discrete_values or Linear(4)) for port in PORTS)


def build_guards(lines):
    return AdviceSet(lines, PORTS, [Port("u", 0, 1)]).build_guards(
        INPUTS, (make_output(Port("u", 0, 1)),), 8
    )


def format_rule(*conditions, value=0):
    return f"when {' and '.join(conditions)}, always u = {value}"


OVERSIZED_ADVICE = {
    "line 1: longer than the limit of 4,000": ["when x0 > 1" + ".#" * 200_000 + "'"],
    "line 1, column 6: this has over 256": [format_rule(*["x0 != 1"] * 9)],
    "line 8: .* 2,000 alternatives": [format_rule(*(f"x{i} != 1" for i in range(8)))] * 500,
    "line 1: .* 20,000 guards": [format_rule(*["door is not c"] * 40)],
}


@pytest.mark.parametrize(("message", "lines"), OVERSIZED_ADVICE.items(), ids=list(OVERSIZED_ADVICE))
def test_advice_that_expands_beyond_limits_is_rejected(message, lines):
    with pytest.raises(InputError, match=message):
        build_guards(lines)


def test_disjoint_intervals_of_one_sum_need_no_linear_program(monkeypatch):
    monkeypatch.setattr(guards, "MAX_CLOSE_PAIRS", 0)
    rules = [format_rule(f"{9 * i} < x0 + x1 < {9 * i + 5}", value=i / 100) for i in range(100)]
    assert len({guard.do for guard in build_guards(rules)}) == 100
    with pytest.raises(InputError, match="line 2: more than the limit of 0 pairs"):
        build_guards([format_rule("x0 + x1 > 9"), format_rule("x0 < 1", "x1 < 1", value=1)])


def test_rules_conflict_only_if_conditions_are_jointly_satisfiable():
    assert build_guards([format_rule("x0 + x1 > 9"), format_rule("x0 < 4", "x1 < 4", value=1)])
    with pytest.raises(InputError, match="conflicts with line 1"):
        build_guards([format_rule("x0 + x1 > 9"), format_rule("x0 < 5", "x1 < 5", value=1)])
