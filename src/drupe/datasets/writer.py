"""Writing datasets in the YOLO, Pascal VOC and COCO formats."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from drupe.boxes.detections import Detections
from drupe.datasets.dataset import LabeledImage
from drupe.io.atomic import encode_json, reserve_unique_name, write_atomically

LabelFormat = Literal["yolo", "voc", "coco"]
EncodedFiles = Iterator[tuple[str, bytes]]  # each file's relative path and content

# Beside YOLO label files, because Ultralytics skips a training image whose labels have a sixth column.
YOLO_SCORES_FILE = "scores.json"
YOLO_SCORES_FORMAT_VERSION = 1


class LabelEntry(NamedTuple):
    """What the label files record about one image."""

    name: PurePath  # the image's relative path, including its suffix
    size_wh: tuple[int, int]
    boxes: Detections
    split: str | None = None


def write_dataset(
    label_format: LabelFormat, classes: list[str], images: Iterable[LabeledImage], output_directory: Path
) -> None:
    """Write the files of `encode_dataset_files` below `output_directory`."""
    for relative_path, content in encode_dataset_files(label_format, classes, images):
        write_atomically(output_directory / relative_path, content)


def encode_dataset_files(label_format: LabelFormat, classes: list[str], images: Iterable[LabeledImage]) -> EncodedFiles:
    """Yield the image files, byte for byte, and then their label files.

    Args:
        label_format: The format to write.
        classes: Class names, indexed by `class_id`.
        images: The images, which are consumed one at a time. Equal stems get a numeric suffix.
    """
    reserved_stems: set[str] = set()
    entries = []
    for image in images:
        stem = reserve_unique_name(PurePath(image.file.path.stem), reserved_stems)
        file_name = PurePath(f"{stem}{image.file.suffix}")
        entries.append(LabelEntry(file_name, image.file.size_wh, image.boxes, image.split))
        directory = PurePath("JPEGImages" if label_format == "voc" else f"images/{image.split or ''}")
        yield str(directory / file_name), image.file.read_bytes()
    yield from encode_label_files(label_format, classes, entries)


def encode_label_files(
    label_format: LabelFormat, classes: list[str], entries: list[LabelEntry], threshold: float | None = None
) -> EncodedFiles:
    """Yield the label files of `entries`. Boxes are in the EXIF-oriented frame.

    Args:
        label_format: The format to write.
        classes: Class names, indexed by `class_id`.
        entries: One item for each image.
        threshold: For predictions, the confidence from which a box counts. It is written with each box's score, in
            fields that readers of training labels ignore. None for ground truth, which has no scores.
    """
    return _ENCODERS[label_format](classes, entries, threshold)


def encode_yolo_labels(boxes: Detections, size_wh: tuple[int, int]) -> bytes:
    """Return a line `class_id center_x center_y width height` for each box, normalized by the image's `size_wh`."""
    rows = zip(boxes.class_id, boxes.center_xy / size_wh, boxes.size_wh / size_wh, strict=True)
    lines = (f"{class_id} {x:.7f} {y:.7f} {width:.7f} {height:.7f}\n" for class_id, (x, y), (width, height) in rows)
    return "".join(lines).encode()


def _group_by_split(entries: list[LabelEntry]) -> Mapping[str | None, list[LabelEntry]]:
    entries_by_split = defaultdict(list)
    for entry in entries:
        entries_by_split[entry.split].append(entry)
    return entries_by_split


def _list_scores(boxes: Detections) -> list[float]:
    """The shortest decimals that identify the float32 values, so that the ranking is kept."""
    return [float(str(confidence)) for confidence in boxes.confidence]


def _encode_yolo_files(classes: list[str], entries: list[LabelEntry], threshold: float | None) -> EncodedFiles:
    import yaml  # deferred, because `drupe count` imports this module even when it writes no labels

    label_paths = [PurePath(entry.split or "", entry.name.with_suffix(".txt")) for entry in entries]
    for label_path, entry in zip(label_paths, entries, strict=True):
        yield str("labels" / label_path), encode_yolo_labels(entry.boxes, entry.size_wh)
    if threshold is not None:
        scores = {path.as_posix(): _list_scores(entry.boxes) for path, entry in zip(label_paths, entries, strict=True)}
        document = {"format": YOLO_SCORES_FORMAT_VERSION, "threshold": threshold, "scores": scores}
        yield f"labels/{YOLO_SCORES_FILE}", encode_json(document, indent=None)
    split_directories = {split: f"images/{split}" for split in _group_by_split(entries) if split}
    config = split_directories | {"names": dict(enumerate(classes))}
    yield "data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False).encode()


def _add_text_elements(parent: Element, **text_by_tag: object) -> Element:
    for tag, text in text_by_tag.items():
        SubElement(parent, tag).text = "".join(filter(str.isprintable, str(text)))
    return parent


def _encode_voc_files(classes: list[str], entries: list[LabelEntry], threshold: float | None) -> EncodedFiles:
    for image_path, (width, height), boxes, _ in entries:
        root = _add_text_elements(Element("annotation"), filename=image_path.name)
        _add_text_elements(SubElement(root, "size"), width=width, height=height, depth=3)
        if threshold is not None:
            model_element = _add_text_elements(SubElement(root, "model"), threshold=threshold)
            for name in classes:
                _add_text_elements(model_element, class_name=name)
        for xyxy, class_id, score in zip(boxes.xyxy.tolist(), boxes.class_id, _list_scores(boxes), strict=True):
            object_element = _add_text_elements(SubElement(root, "object"), name=classes[class_id], difficult=0)
            x1, y1, x2, y2 = (f"{coordinate:.2f}".removesuffix(".00") for coordinate in xyxy)
            _add_text_elements(SubElement(object_element, "bndbox"), xmin=x1, ymin=y1, xmax=x2, ymax=y2)
            if threshold is not None:
                _add_text_elements(object_element, score=score)
        indent(root)
        yield str("Annotations" / image_path.with_suffix(".xml")), tostring(root, encoding="utf-8")
    for split, split_entries in _group_by_split(entries).items():
        if split:
            stems = "".join(f"{entry.name.stem}\n" for entry in split_entries)
            yield f"ImageSets/Main/{split}.txt", stems.encode()


def _encode_coco_files(classes: list[str], entries: list[LabelEntry], threshold: float | None) -> EncodedFiles:
    categories = [{"id": category_id, "name": name} for category_id, name in enumerate(classes, 1)]
    for split, split_entries in _group_by_split(entries).items():
        images: list[object] = []
        annotations: list[object] = []
        for image_id, (image_path, (width, height), boxes, _) in enumerate(split_entries, 1):
            images.append({"id": image_id, "file_name": image_path.as_posix(), "width": width, "height": height})
            rows = zip(boxes.xyxy.tolist(), boxes.class_id.tolist(), _list_scores(boxes), strict=True)
            for (x1, y1, x2, y2), class_id, score in rows:
                bbox = [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)]
                ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": class_id + 1}
                annotation = ids | {"bbox": bbox, "area": round(bbox[2] * bbox[3], 3), "iscrowd": 0}
                annotations.append(annotation if threshold is None else annotation | {"score": score})
        info = {} if threshold is None else {"threshold": threshold}
        document = {"info": info, "images": images, "annotations": annotations, "categories": categories}
        file_name = f"instances_{split}.json" if split else "instances.json"
        yield f"annotations/{file_name}", encode_json(document, indent=None)


_ENCODERS = {"yolo": _encode_yolo_files, "voc": _encode_voc_files, "coco": _encode_coco_files}
