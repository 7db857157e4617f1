import numpy as np

from hardwire.identification.operands import Operand, OperandKind
from hardwire.learners.identification.pruning import list_gain_removals, list_operand_removals
from hardwire.policies.state_feedback import LinearLaw


def create_problem():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, 5)) @ rng.normal(size=(5, 5))
    operands = (Operand(OperandKind.CONSTANT), *(Operand(OperandKind.ERROR, i) for i in range(4)))
    law = LinearLaw(operands, rng.normal(size=(2, 5)), np.zeros(2))
    return values, law, np.kron(np.eye(2), values.T @ values)


def test_remaining_gains_are_the_least_squares_fit_of_the_original_actions():
    values, law, hessian = create_problem()
    path = list_gain_removals(law, hessian)
    assert [np.count_nonzero(gains) for gains in path] == list(range(10, 1, -1))
    for gains in path:
        for row, original_row in zip(gains, law.gains, strict=True):
            expected = np.linalg.lstsq(values[:, row != 0], values @ original_row)[0]
            np.testing.assert_allclose(row[row != 0], expected)


def test_first_operand_removed_is_the_one_that_changes_the_actions_least():
    values, law, hessian = create_problem()
    actions = values @ law.gains.T
    errors = [np.linalg.lstsq(np.delete(values, i, 1), actions)[1].sum() for i in range(1, 5)]
    gains = list_operand_removals(law, hessian)[1]
    assert np.flatnonzero(~gains.any(axis=0)).tolist() == [1 + np.argmin(errors)]
