"""Values as operators type them after `prismd ctl set KEY=`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prismd.cli.commands.ctl import _value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-5", 1e-5),
        ("ace", "ace"),
        ("None", None),
        ("", []),
        ("a.csv, b c.csv", ["a.csv", "b c.csv"]),
        ("[a.csv]", ["a.csv"]),
        ('["a,b.csv"]', ["a,b.csv"]),
        ("mine[1].csv", "mine[1].csv"),
        ("1,2.5", [1, 2.5]),
    ],
)
def test_quotes_and_brackets_are_optional(text, value):
    assert _value(text) == value


@given(st.text("[]{},=\"' a1.", max_size=12))
def test_any_text_is_a_plain_value(text):
    assert isinstance(_value(text), str | int | float | list | dict)
