"""An image's predicted boxes together with a person's corrections, and their merging after a recount."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, Field, FiniteFloat, TypeAdapter

from drupe.boxes.detections import Detections, FloatArray
from drupe.boxes.iou import find_overlapping_pairs_between
from drupe.boxes.matching import match_boxes_by_iou

MIN_MATCH_IOU = 0.2  # low, because a box that was added with one click has only an estimated size


class Annotation(BaseModel, frozen=True):
    """One box. The field names and the values of `state` are stored, and are exchanged with the page.

    Attributes:
        xyxy: The box, in pixels of the EXIF-oriented image.
        label: The class name.
        state: "found" for a prediction, "added" for a false negative that a person has added, and "removed" for a
            false positive that a person has rejected.
    """

    xyxy: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    label: Annotated[str, Field(max_length=200)]
    state: Literal["found", "added", "removed"] = "found"

    @property
    def is_correction(self) -> bool:
        """Whether a person has added or removed this box."""
        return self.state != "found"


_ANNOTATION_LIST_ADAPTER = TypeAdapter(list[Annotation])


def encode_annotations(annotations: list[Annotation]) -> str:
    """Return `annotations` as JSON."""
    return _ANNOTATION_LIST_ADAPTER.dump_json(annotations).decode()


def decode_annotations(text: str) -> list[Annotation]:
    """The inverse of `encode_annotations`."""
    return _ANNOTATION_LIST_ADAPTER.validate_json(text)


def convert_to_annotations(detections: Detections, class_names: list[str]) -> list[Annotation]:
    """Return an uncorrected annotation for each detection, with its box rounded to 0.1 px."""
    boxes = detections.xyxy.astype(float).round(1).tolist()
    return [
        Annotation(xyxy=xyxy, label=class_names[class_id])
        for xyxy, class_id in zip(boxes, detections.class_id, strict=True)
    ]


def convert_to_detections(annotations: Sequence[Annotation], class_names: list[str]) -> Detections:
    """Return the boxes with confidence 1. A label that is not in `class_names`, from another model, gets class 0."""
    class_ids = {name: class_id for class_id, name in enumerate(class_names)}
    return Detections.from_arrays(
        [annotation.xyxy for annotation in annotations],
        1.0,
        [class_ids.get(annotation.label, 0) for annotation in annotations],
    )


def select_active_annotations(annotations: list[Annotation]) -> list[Annotation]:
    """Return the annotations that count, which are all but the removed ones."""
    return [annotation for annotation in annotations if annotation.state != "removed"]


def merge_corrections(previous: list[Annotation], predictions: list[Annotation]) -> list[Annotation]:
    """Apply the corrections among `previous` to the `predictions` of a recount.

    A correction replaces the prediction that matches it, so an added box counts once and a removed box stays removed.

    Returns:
        The remaining predictions, followed by the corrections.
    """
    corrections = [annotation for annotation in previous if annotation.is_correction]
    if not corrections:
        return predictions
    # Uncorrected boxes take part in the matching, so that a correction cannot replace an overlapping neighbor.
    matches = _match_annotations(previous, predictions)
    replaced_indices = {index for previous_index, index in matches.items() if previous[previous_index].is_correction}
    return [prediction for index, prediction in enumerate(predictions) if index not in replaced_indices] + corrections


def find_neighbors(annotations: list[Annotation], earlier_neighbors: list[Annotation]) -> list[Annotation]:
    """Return the predictions that overlap a correction, and yet are other fruit.

    They outlast a model that misses them, so that the correction does not replace them in a later recount.

    Args:
        annotations: The image's annotations before a recount.
        earlier_neighbors: The result at the previous recount. Those that `annotations` repeats are omitted.
    """
    corrections = [annotation for annotation in annotations if annotation.is_correction]
    predictions = [annotation for annotation in annotations if not annotation.is_correction]
    candidates = predictions + _select_unmatched(earlier_neighbors, predictions)
    indices, _ = find_overlapping_pairs_between(_get_boxes(candidates), _get_boxes(corrections), MIN_MATCH_IOU)
    return [candidates[index] for index in sorted(set(indices.tolist()))]


def discard_corrected_neighbors(
    neighbors: list[Annotation], before: list[Annotation], after: list[Annotation]
) -> list[Annotation]:
    """Return the `neighbors` that the edit from `before` to `after` has not added or removed."""
    old_corrections, corrections = ([box for box in boxes if box.is_correction] for boxes in (before, after))
    return _select_unmatched(neighbors, _select_unmatched(corrections, old_corrections))


def merge_concurrent_edit(
    base: list[Annotation], edited: list[Annotation], current: list[Annotation], is_reviewed: bool
) -> list[Annotation]:
    """Apply the edit from `base` to `edited` to `current`, which a recount or another device may have changed.

    With `is_reviewed`, the result keeps the predictions that the reviewer saw.
    """
    if current == base:
        return edited
    base_set, edited_set = set(base), set(edited)
    inserted = [annotation for annotation in edited if annotation not in base_set]
    matches = _match_annotations(base, current)
    kept = [current[index] for base_index, index in sorted(matches.items()) if base[base_index] in edited_set]
    merged = kept + _select_unmatched(_select_unmatched(current, base), inserted) + inserted
    if not is_reviewed:
        return merged
    own_corrections = [box for box in merged if box.is_correction and box in edited_set]
    others = [box for box in merged if box not in own_corrections]
    return merge_corrections(others, [box for box in edited if not box.is_correction]) + own_corrections


def _get_boxes(annotations: Sequence[Annotation]) -> FloatArray:
    return convert_to_detections(annotations, []).xyxy


def _match_annotations(first: Sequence[Annotation], second: Sequence[Annotation]) -> dict[int, int]:
    return match_boxes_by_iou(_get_boxes(first), _get_boxes(second), MIN_MATCH_IOU)


def _select_unmatched(annotations: Sequence[Annotation], others: Sequence[Annotation]) -> list[Annotation]:
    matched_indices = set(_match_annotations(others, annotations).values())
    return [annotation for index, annotation in enumerate(annotations) if index not in matched_indices]
