import numpy as np
import pytest
from picking.scenes import create_spheres

from drupe import Detections, DrupeError
from drupe.picking.measurement.validation import (
    reject_implausible_lengths,
    reject_inconsistent_fruit,
    reject_misaligned_fruit,
)


def create_row_of_spheres(diameters_mm):
    return create_spheres([(0.5 * index, 0, 1) for index in range(len(diameters_mm))], diameters_mm)


def find_skip_reasons(spheres, confidence=1.0, class_id=0, *, allow_mixed_sizes=False):
    detections = Detections.from_arrays(np.zeros((len(spheres), 4)), confidence, class_id)
    reject_inconsistent_fruit(spheres, detections, allow_mixed_sizes=allow_mixed_sizes)
    return spheres.skip_reason.tolist()


@pytest.mark.parametrize(
    ("diameter_mm", "is_depth_distinct", "allow_mixed_sizes", "expected"),
    [
        (139, True, False, ""),
        (141, True, False, "wrong_size"),
        (45, True, False, "wrong_size"),
        (141, True, True, ""),
        (301, True, True, "wrong_size"),
        (4, True, True, "wrong_size"),
        (111, False, True, ""),
        (113, False, True, "wrong_size"),
    ],
)
def test_size_outliers_are_rejected(diameter_mm, is_depth_distinct, allow_mixed_sizes, expected):
    spheres = create_row_of_spheres([diameter_mm, 80, 80, 80, 80])
    spheres.is_depth_distinct[0] = is_depth_distinct
    assert find_skip_reasons(spheres, allow_mixed_sizes=allow_mixed_sizes) == [expected, "", "", "", ""]


def test_sizes_are_compared_within_each_class():
    spheres = create_row_of_spheres([30, 80, 80, 80, 80, 80])
    assert find_skip_reasons(spheres, class_id=[1, 0, 0, 0, 0, 0]) == [""] * 6


@pytest.mark.parametrize(
    ("alignment", "unclear_count", "valid_count", "expected"),
    [
        ("aligned", 4, 1, ""),
        ("aligned", 5, 8, "misaligned"),
        ("aligned", 5, 9, ""),
        ("unconfirmed", 1, 1, ""),
        ("unconfirmed", 3, 19, "misaligned"),
        ("unconfirmed", 3, 21, ""),
        ("shifted", 0, 1, "misaligned"),
    ],
)
def test_frame_with_shifted_or_much_unclear_depth_is_misaligned(alignment, unclear_count, valid_count, expected):
    spheres = create_row_of_spheres([80] * (unclear_count + valid_count))
    spheres.skip_reason[:unclear_count] = "unclear_depth"
    reject_misaligned_fruit(spheres, alignment)
    assert spheres.skip_reason.tolist()[unclear_count:] == [expected] * valid_count


@pytest.mark.parametrize("diameters_mm", [[140], [140, 140], [140, 140, 140, 30, 30], [140, 140, 5, 5]])
def test_few_implausible_lengths_are_skipped(diameters_mm):
    spheres = create_row_of_spheres(diameters_mm)
    reject_implausible_lengths(spheres, np.arange(len(spheres)), "litchi", (10, 65), 0.001)
    assert spheres.is_localized.tolist() == [diameter_mm == 30 for diameter_mm in diameters_mm]


@pytest.mark.parametrize("diameter_mm", [3, 140])
def test_mostly_implausible_lengths_are_a_depth_unit_error(diameter_mm):
    spheres = create_row_of_spheres([diameter_mm] * 3 + [30])
    with pytest.raises(DrupeError, match=f"litchi would be {diameter_mm} mm.*--depth-unit"):
        reject_implausible_lengths(spheres, np.arange(4), "litchi", (10, 65), 0.001)


def test_less_confident_of_two_overlapping_spheres_is_a_duplicate():
    spheres = create_spheres([(0, 0, 1), (0.03, 0, 1), (0.08, 0, 1)])
    assert find_skip_reasons(spheres, confidence=[0.5, 0.9, 0.7]) == ["duplicate", "", ""]
