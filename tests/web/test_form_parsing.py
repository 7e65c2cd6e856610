import pytest
from hypothesis import given
from hypothesis import strategies as st

from drupe import DrupeError
from drupe.web.form_parsing import parse_fruit_weights, parse_number_field, parse_percentage


@pytest.mark.parametrize(
    ("text", "expected_weights_g"),
    [
        ("21 19,5; 23", [21, 19.5, 23]),
        ("21, 22, 23,", [21, 22, 23]),
        ("21,19.5", [21, 19.5]),
        ("210,195.5", [210, 195.5]),
        ("210,220,230", [210, 220, 230]),
        ("\uff12\uff11\uff0c22、23", [21, 22, 23]),
        (" ", []),
    ],
)
def test_parse_fruit_weights_accepts_common_separators(text, expected_weights_g):
    assert parse_fruit_weights(text) == expected_weights_g


@given(st.lists(st.integers(1, 9999)), st.sampled_from([" ", ", ", ";", "\n", "、"]), st.sampled_from(".,"))
def test_parse_fruit_weights_inverts_formatting(decigrams, list_separator, decimal_separator):
    text = list_separator.join(f"{value // 10}{decimal_separator}{value % 10}" for value in decigrams)
    assert parse_fruit_weights(text) == [value / 10 for value in decigrams]


@pytest.mark.parametrize(("text", "message"), [("1,250", "ambiguous"), ("21 0", "above zero"), ("21 g", "not 'g'")])
def test_parse_fruit_weights_names_the_cause_of_an_error(text, message):
    with pytest.raises(DrupeError, match=message):
        parse_fruit_weights(text)


def test_parse_number_field_reads_thousands_and_rejects_fractions_for_integers():
    assert parse_number_field("1,200", "the count", integer=True) == 1200
    assert parse_number_field(" ", "the count", integer=True) is None
    with pytest.raises(DrupeError, match=r"^the count must be a whole number, not '2,5'$"):
        parse_number_field("2,5", "the count", integer=True)


@pytest.mark.parametrize(("text", "expected"), [("5 %", 5), ("2,5\uff05", 2.5), ("", 0)])
def test_parse_percentage_ignores_the_percent_sign(text, expected):
    assert parse_percentage(text) == expected
