"""The conversion of Python keywords in messages to command-line flags."""

import pytest

from hardwire.report.flags import convert_keywords_to_flags


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("`weight_bits` must be", "--weight-bits must be"),
        ("Set `overwrite=True`.", "Set --overwrite."),
        ('`time_unit="us"`', "--time-unit us"),
        ("`period=0.5`", "--period 0.5"),
        ("`safe={'pump': SYMBOL}`", "--safe pump=SYMBOL"),
        ("`valid_range={'air': (-40, 150)}`", "--valid-range air=-40:150"),
        ("`range={'a': (0, 1), 'b': (2, 3)}`", "--range a=0:1 --range b=2:3"),
        ("`inputs=['air temp', 'rh']`", '--inputs "air temp,rh"'),
        ("`decimal=','`", '--decimal ","'),
        ("`label='$x'`", "--label '$x'"),
        ("`time_column='a`b'`", "--time-column 'a`b'"),
        ("`horizon=a b`", "--horizon a b"),
    ],
)
def test_keyword_argument_becomes_a_flag(message, expected):
    assert convert_keywords_to_flags(message) == expected


@pytest.mark.parametrize(
    "message", ["weight_bits", "`or missing(NAME)`", "`reset`", "`seed", 'column "`range`"']
)
def test_other_text_is_unchanged(message):
    assert convert_keywords_to_flags(message) == message
