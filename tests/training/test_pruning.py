"""Pruning of a candidate to a code size."""

import numpy as np
import pytest

from hardwire.machine import Term
from hardwire.policies.template import Coefficient, Feature, Formula, Template
from hardwire.training.pruning import prune_to_size
from hardwire.training.selection import Candidate
from tests.support.parts import make_element, make_law_machine


@pytest.mark.parametrize(
    ("coefficient", "expected_output"),
    [(Coefficient(gain=1.0, linear_index=0), 0), (Coefficient(base=3.0), 30)],
    ids=["learned", "fixed"],
)
def test_unreachable_size_removes_the_learned_weights_only(coefficient, expected_output):
    formula = Formula(((coefficient, Feature(Term(0, "x"))),), Coefficient(), scale=1.0)
    template = Template(make_law_machine(make_element(x=0)), [formula], 1, weight_bits=8)
    pruned = prune_to_size(Candidate(template, np.array([3.0])), max_bytes=1)
    assert pruned.machine.start().step(10) == expected_output
