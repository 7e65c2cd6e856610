import itertools
from pathlib import Path, PurePath

import numpy as np
import pytest
from counting_support import draw_fruit, save_canopy

import drupe
from drupe.counting.batch import count_image, count_inputs
from drupe.counting.inputs import InputFile, list_inputs
from drupe.i18n import Message
from drupe.media.encoding import encode_jpeg
from drupe.media.image import ImageFile
from drupe.media.video import write_video


@pytest.fixture
def detector(stub_runtime):
    return drupe.load("litchi")


def test_count_image_returns_boxes_and_counts(tmp_path, detector):
    file_count = count_image(detector, ImageFile.open(save_canopy(tmp_path / "tree.jpg", 4)))
    assert file_count.counts_by_class == {"litchi": 4}
    assert file_count.size_wh == (320, 240)
    assert len(file_count.detections) == 4


def test_count_inputs_yields_an_outcome_for_each_input_in_order(tmp_path, detector):
    save_canopy(tmp_path / "a.jpg", 2)
    (tmp_path / "b.jpg").write_bytes(encode_jpeg(draw_fruit(1), is_overlay=True))
    write_video(tmp_path / "c.mp4", iter([(0, np.zeros((64, 64, 3), np.uint8))]), is_overlay=True)
    paths = [tmp_path / name for name in ("a.jpg", "b.jpg", "c.mp4", "missing.jpg")]
    file_count, *failures = count_inputs(detector, list_inputs(paths).files)
    assert file_count.count == 2
    assert [failure.path for failure in failures] == paths[1:]
    assert [failure.is_overlay for failure in failures] == [True, True, False]
    assert all(isinstance(failure.message, Message) for failure in failures)


def test_count_inputs_reads_a_bounded_number_of_inputs_ahead(detector):
    image, indices = draw_fruit(1), itertools.count()
    inputs = (InputFile(Path(str(index)), PurePath(str(index)), image) for index in indices)
    outcomes = count_inputs(detector, inputs, threads=1)
    assert next(outcomes).count == 1
    outcomes.close()
    assert next(indices) == 3
