"""Printing of errors by the command."""

from hardwire import InputError
from hardwire.cli.messages import print_error


def test_text_of_a_user_exception_is_not_converted_to_flags(capsys):
    error = InputError("step() raised ValueError: `noise` must be positive. Set `horizon`.")
    error.__cause__ = ValueError("`noise` must be positive")
    print_error(error)
    expected = "step() raised ValueError: `noise` must be positive. Set --horizon.\n"
    assert capsys.readouterr().err == expected
