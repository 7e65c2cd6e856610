import pytest

from drupe.io.keys import normalize_key


@pytest.mark.parametrize(("name", "expected"), [(" File-Name_ ", "filename"), ("树 号", "树号"), (12, "12")])
def test_normalize_key_keeps_case_folded_letters_and_digits(name, expected):
    assert normalize_key(name) == expected
