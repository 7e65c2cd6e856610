import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drupe.io.prefetch import map_with_prefetch, prefetch


@given(st.lists(st.integers()), st.integers(0, 8))
def test_prefetch_preserves_items_and_order(items, buffer_size):
    assert list(prefetch(iter(items), buffer_size)) == items


def test_prefetch_raises_the_source_error_after_earlier_items():
    items = prefetch(1 // divisor for divisor in (1, 0))
    assert next(items) == 1
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_map_with_prefetch_reads_only_the_buffer_ahead():
    items = itertools.count()
    with ThreadPoolExecutor(2) as executor:
        assert next(map_with_prefetch(executor, str, items, buffer_size=4)) == "0"
    assert next(items) == 5
