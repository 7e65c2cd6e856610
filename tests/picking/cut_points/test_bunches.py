from itertools import combinations

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from drupe import Detections
from drupe.picking.cut_points.bunches import NO_STALK, assign_stalks, cluster_fruit


def create_fruit(circles):
    return Detections.from_arrays([(x - size / 2, y - size / 2, x + size / 2, y + size / 2) for x, y, size in circles])


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 300), st.integers(8, 60)), min_size=1, max_size=25))
def test_cluster_fruit_matches_pairwise_merging(circles):
    expected = list(range(len(circles)))
    for (first, (x1, y1, size1)), (second, (x2, y2, size2)) in combinations(enumerate(circles), 2):
        distance = np.hypot(x1 - x2, y1 - y2) / ((size1 + size2) / 2)
        assume(abs(distance - 1.3) > 1e-5)  # a tie depends on float32 rounding
        if distance < 1.3 and 0.5 <= size1 / size2 <= 2:
            expected = [expected[first] if label == expected[second] else label for label in expected]
    actual = cluster_fruit(create_fruit(circles))
    assert np.array_equal(np.equal.outer(actual, actual), np.equal.outer(expected, expected))


def test_assign_stalks_splits_adjacent_bunches_and_leaves_other_clusters():
    fruit = create_fruit([(100, 100, 30), (130, 100, 30), (160, 100, 30), (190, 100, 30), (290, 100, 30)])
    stalk_index = assign_stalks(fruit, cluster_fruit(fruit), np.array([[180.0, 50], [110, 50]]))
    assert stalk_index.tolist() == [1, 1, 0, 0, NO_STALK]


def test_assign_stalks_ignores_points_below_or_far_from_fruit():
    fruit = create_fruit([(100, 300, 30), (130, 300, 30)])
    assert set(assign_stalks(fruit, cluster_fruit(fruit), np.array([[100.0, 340], [100, 20]]))) == {NO_STALK}


@pytest.mark.parametrize("circles", [[(100, 100, 30)], [(100, 100, 12), (112, 100, 12)]], ids=["isolated", "small"])
def test_assign_stalks_ignores_points_above_isolated_or_small_fruit(circles):
    fruit = create_fruit(circles)
    assert set(assign_stalks(fruit, cluster_fruit(fruit), np.array([[100.0, 70]]))) == {NO_STALK}
