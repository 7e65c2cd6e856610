import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import jitter_boxes

from drupe import Detections
from drupe.web.workspace.annotations import (
    Annotation,
    convert_to_annotations,
    decode_annotations,
    encode_annotations,
    merge_concurrent_edit,
    merge_corrections,
    select_active_annotations,
)


def create_annotation(x, y, size=20, state="found"):
    return Annotation(xyxy=(x, y, x + size, y + size), label="litchi", state=state)


def generate_annotations(*states):
    coordinates = st.integers(0, 100)
    return st.lists(st.builds(create_annotation, coordinates, coordinates, st.integers(5, 40), st.sampled_from(states)))


def test_merge_corrections_counts_added_boxes_once_and_keeps_removed_boxes_removed():
    fruit = [create_annotation(30 * (index % 15), 30 * (index // 15)) for index in range(150)]
    false_positives = [create_annotation(1000, y, state="removed") for y in (10, 100)]
    added = [annotation.model_copy(update={"state": "added"}) for annotation in fruit[:20]]
    previous = fruit[20:] + added + false_positives

    # The recount finds half of the added fruit, and repeats one of the false positives.
    recount = Detections.from_arrays([annotation.xyxy for annotation in fruit[10:] + false_positives[:1]])
    predictions = convert_to_annotations(jitter_boxes(np.random.default_rng(0), recount), ["litchi"])
    assert len(select_active_annotations(merge_corrections(previous, predictions))) == 150
    assert select_active_annotations(merge_corrections(previous, [])) == added


def test_merge_corrections_keeps_a_prediction_that_an_added_box_overlaps():
    prediction, added = create_annotation(0, 0), create_annotation(6, 0, state="added")
    assert merge_corrections([prediction, added], [prediction]) == [prediction, added]


@given(generate_annotations("found", "added", "removed"), generate_annotations("found"))
def test_merge_corrections_replaces_at_most_one_prediction_per_correction(previous, predictions):
    merged = merge_corrections(previous, predictions)
    corrections = [annotation for annotation in previous if annotation.is_correction]
    assert [annotation for annotation in merged if annotation.is_correction] == corrections
    assert all(annotation in predictions for annotation in merged if not annotation.is_correction)
    assert len(predictions) <= len(merged) <= len(predictions) + len(corrections)


@given(generate_annotations("found", "added", "removed"))
def test_decode_annotations_inverts_encoding(annotations):
    assert decode_annotations(encode_annotations(annotations)) == annotations


def test_merge_concurrent_edit_keeps_both_devices_corrections_once():
    base = [create_annotation(x, 0) for x in (0, 100, 200)]
    own_added, other_added = create_annotation(300, 0, state="added"), create_annotation(400, 0, state="added")
    edited = [create_annotation(0, 0, state="removed"), *base[1:], own_added]
    current = [base[0], create_annotation(100, 0, state="removed"), base[2], create_annotation(302, 0, state="added")]
    unseen_prediction = create_annotation(500, 0)
    for is_reviewed, extra in ((False, {unseen_prediction}), (True, set())):
        merged = merge_concurrent_edit(base, edited, [*current, other_added, unseen_prediction], is_reviewed)
        assert set(select_active_annotations(merged)) == {base[2], own_added, other_added} | extra
        assert len(merged) == 5 + len(extra)
