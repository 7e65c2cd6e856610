import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from box_strategies import detection_sets
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import create_random_boxes, save_image

from drupe import Detections
from drupe.boxes.nms import apply_nms
from drupe.boxes.wbf import apply_wbf
from drupe.io.html_table import MAX_DISPLAYED_ROWS
from drupe.visualization.detections import PALETTE

CLASS_NAMES = ("apple", "pear", "plum")
DETECTIONS = Detections.from_arrays([[0, 0, 4, 9], [1, 1, 2, 2], [5, 5, 7, 7]], [0.1, 0.9, 0.5], [0, 2, 0], CLASS_NAMES)


def test_getitem_accepts_integer_slice_and_mask():
    assert DETECTIONS[0].side.tolist() == [6]
    assert DETECTIONS[1:].class_id.tolist() == [2, 0]
    assert len(DETECTIONS[DETECTIONS.confidence > 0.3]) == 2
    assert [len(detection) for detection in DETECTIONS] == [1, 1, 1]


def test_scale_and_translate_keeps_corner_order_when_flipping():
    assert Detections.from_arrays([1, 2, 3, 5]).scale_and_translate((-2, 1), (10, 1)).xyxy.tolist() == [[4, 3, 8, 6]]


@given(detection_sets(), st.sampled_from([-3, -1, 0.25, 1, 7]), st.integers(-500, 500))
def test_scale_and_translate_is_invertible(detections, scale, offset):
    transformed = detections.scale_and_translate(scale, offset)
    np.testing.assert_allclose(transformed.side, abs(scale) * detections.side, atol=1e-3)
    restored = transformed.scale_and_translate(1 / scale, -offset / scale)
    np.testing.assert_allclose(restored.xyxy, detections.xyxy, atol=1e-3)


@given(detection_sets(), st.tuples(st.integers(1, 150), st.integers(1, 150)))
def test_clip_and_drop_truncated_keeps_boxes_with_a_quarter_of_their_area(detections, size_wh):
    clipped = detections.clip_to_image(size_wh)
    assert (clipped.xyxy >= 0).all()
    assert (clipped.xyxy <= size_wh * 2).all()
    is_kept = 4 * clipped.size_wh.prod(1) >= detections.size_wh.prod(1)
    np.testing.assert_array_equal(detections.clip_and_drop_truncated(size_wh).xyxy, clipped.xyxy[is_kept])


@pytest.mark.parametrize(
    "transform",
    [
        lambda detections: detections[1:],
        lambda detections: detections[:0],
        lambda detections: detections.scale_and_translate(2, 3),
        lambda detections: detections.clip_and_drop_truncated((5, 5)),
        lambda detections: detections.sort_by_confidence(),
        lambda detections: Detections.concatenate([Detections.from_arrays(), detections, detections]),
        lambda detections: apply_nms(detections, 0.5),
        lambda detections: apply_wbf([detections, detections], 0.5),
    ],
)
def test_transforms_keep_class_names(transform):
    assert transform(DETECTIONS).class_names == CLASS_NAMES


@pytest.mark.parametrize("other_names", [None, ("pear", "apple", "plum")])
def test_concatenate_drops_conflicting_class_names(other_names):
    assert Detections.concatenate([DETECTIONS, replace(DETECTIONS, class_names=other_names)]).class_names is None


@pytest.fixture
def supervision_module(monkeypatch):
    """Use supervision if it is installed, and otherwise a stub with the same constructor keywords."""
    try:
        import supervision  # noqa: F401
    except ImportError:
        monkeypatch.setitem(sys.modules, "supervision", SimpleNamespace(Detections=SimpleNamespace))


@pytest.mark.parametrize("class_names", [None, CLASS_NAMES])
@pytest.mark.parametrize("box_count", [0, 1, 7])
@pytest.mark.parametrize("library", ["pandas", "supervision"])
def test_conversion_round_trip(supervision_module, library, box_count, class_names):
    detections = replace(
        create_random_boxes(np.random.default_rng(0), box_count, 300, (4, 60), 3), class_names=class_names
    )
    restored = getattr(Detections, f"from_{library}")(getattr(detections, f"to_{library}")())
    for name in ("xyxy", "confidence", "class_id"):
        np.testing.assert_array_equal(getattr(restored, name), getattr(detections, name))
    assert restored.get_class_labels() == detections.get_class_labels()


def test_to_supervision_stores_class_names_in_data(supervision_module):
    assert DETECTIONS.to_supervision().data["class_name"].tolist() == ["apple", "plum", "apple"]


def test_to_pandas_appends_class_name_column():
    columns = ["x1", "y1", "x2", "y2", "confidence", "class_id"]
    assert list(replace(DETECTIONS, class_names=None).to_pandas()) == columns
    assert list(DETECTIONS.to_pandas()) == [*columns, "class_name"]
    assert DETECTIONS.to_pandas()["class_name"].tolist() == ["apple", "plum", "apple"]


def test_from_pandas_numbers_class_names_without_class_id():
    frame = pd.DataFrame({"x1": 0, "y1": 0, "x2": 5, "y2": 5, "class_name": ["pear", "apple", "pear"]})
    detections = Detections.from_pandas(frame)
    assert detections.class_names == ("apple", "pear")
    assert detections.class_id.tolist() == [1, 0, 1]


def test_repr_summarizes_classes_and_confidence():
    assert repr(DETECTIONS) == "Detections(3 boxes: 2 apple, 1 plum; confidence 0.10 to 0.90)"
    assert repr(DETECTIONS[:0]) == "Detections(0 boxes)"


def test_repr_html_escapes_names_and_states_box_count():
    markup = Detections.from_arrays([[0, 0, 5, 5]] * 25, class_names=["<b>"])._repr_html_()
    assert "<b>" not in markup
    assert markup.count("<td>&lt;b&gt;</td>") == MAX_DISPLAYED_ROWS
    assert "25 boxes" in markup


def test_plot_draws_class_colors_on_a_copy():
    image = np.full((60, 120, 3), (10, 20, 30), np.uint8)
    plotted = np.asarray(Detections.from_arrays([[10, 10, 50, 50], [70, 10, 110, 50]], 1, [0, 1]).plot(image))
    assert plotted.shape == image.shape
    assert (image == (10, 20, 30)).all()
    np.testing.assert_array_equal(plotted[30, 30], (10, 20, 30))
    np.testing.assert_allclose(plotted[30, [9, 69]], PALETTE[:2], atol=20)


def test_plot_accepts_every_image_source(tmp_path):
    image = np.full((20, 30, 3), (10, 20, 30), np.uint8)
    expected = DETECTIONS.plot(image)
    assert DETECTIONS.plot(save_image(tmp_path / "tree.png", image)) == expected
    assert DETECTIONS.plot(Image.fromarray(image)) == expected
    assert DETECTIONS.plot(image[..., ::-1], channel_order="bgr") == expected
