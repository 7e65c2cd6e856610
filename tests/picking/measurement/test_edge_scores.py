import numpy as np
import pytest
from picking.scenes import FOLIAGE_RGB, add_occluder, render_ellipsoid

from drupe.picking.measurement.edge_scores import compute_edge_scores
from drupe.picking.measurement.polar_sampling import BIN_DIRECTIONS_XY, RADIAL_BIN_WIDTH, SAMPLE_RADII
from drupe.picking.measurement.segmentation import segment_foreground


def score_edges(image, box_scale=1.0):
    patches = image.sample_patches(box_scale)
    return compute_edge_scores(patches, segment_foreground(patches))


@pytest.mark.parametrize("box_scale", [1, 1.25])
def test_edge_scores_peak_on_the_contour(box_scale):
    scores = score_edges(render_ellipsoid(), box_scale)
    for score_map in (scores.strength, scores.sharpness, scores.votes):
        assert SAMPLE_RADII[score_map[0].argmax(0), 0] == pytest.approx(1 / box_scale, abs=RADIAL_BIN_WIDTH)
    assert scores.strength[0].max(0).min() > 0.8
    assert scores.strength.min() >= 0
    assert scores.strength.max() <= 1


def test_votes_oppose_a_contour_inside_the_fruit_and_ignore_the_background():
    votes = score_edges(render_ellipsoid()).votes[0]
    assert votes[SAMPLE_RADII < 0.65] == pytest.approx(-0.6, abs=0.02)
    assert votes[SAMPLE_RADII > 1.3] == pytest.approx(0, abs=0.02)


def test_contour_of_an_occluder_has_no_strength():
    peak_strength = score_edges(add_occluder(render_ellipsoid(), 170)).strength[0].max(0)
    assert peak_strength[BIN_DIRECTIONS_XY[0] > 0.7].max() < 0.05
    assert peak_strength[BIN_DIRECTIONS_XY[0] < 0].min() > 0.8


def test_uniform_image_without_depth_has_no_edges():
    image = render_ellipsoid(fruit_rgb=FOLIAGE_RGB)
    image.depth_m[:] = 0
    assert np.abs(score_edges(image).strength).max() < 1e-6
