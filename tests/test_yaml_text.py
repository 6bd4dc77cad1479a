import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpenv.yaml_text import parse_yaml


@given(st.from_regex(r"[-+]?([0-9]{1,4}\.?[0-9]{0,3}|\.[0-9]{1,3})([eE][-+]?[0-9]{1,2})?", fullmatch=True))
def test_a_number_is_what_python_reads(text):
    value = parse_yaml(f"key: {text}")["key"]
    assert value == float(text) and isinstance(value, int) == text.lstrip("+-").isdigit()


@pytest.mark.parametrize(("text", "value"), [("-.5", -0.5), ("+.5e1", 5.0), ("08", 8), ("1_000", 1000)])
def test_short_spellings_of_numbers(text, value):
    assert parse_yaml(f"[{text}]") == [value]


@pytest.mark.parametrize("text", [".", "-.e5", "1.2.3", "1e", "'-.5'"])
def test_text_that_resembles_a_number_stays_text(text):
    assert parse_yaml(text) == text.strip("'")
