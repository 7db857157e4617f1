"""Misclassification costs, given as a number or as a matrix."""

import pytest

from hardwire import InputError
from hardwire.machine.tariff import Loss
from hardwire.tasks.cases.error_costs import read_losses

CLASSES = ("good", "bad")


def test_loss_matrix_accepts_true_class_in_last_column(tmp_path):
    (path := tmp_path / "loss.csv").write_text("bad,good,truth\n2,0,good\n0,9,bad\n")
    max_loss, losses = read_losses(path, None, CLASSES, "cases")
    assert max_loss == 9
    assert {Loss("good", "bad", 2), Loss("bad", "good", 9)} < set(losses)


def test_error_cost_accepts_spaces_as_thousands_separators():
    assert read_losses("1 000", None, CLASSES, "cases") == (1000, ())


@pytest.mark.parametrize(
    ("error_cost", "message"),
    [
        ("2,5", "could have a decimal mark"),
        ("1.000.000", "could have a decimal mark"),
        (dict.fromkeys(CLASSES, dict.fromkeys(CLASSES, 0)), "every entry of the matrix is 0"),
    ],
)
def test_ambiguous_or_zero_error_cost_is_rejected(error_cost, message):
    with pytest.raises(InputError, match=message):
        read_losses(error_cost, None, CLASSES, "cases")
