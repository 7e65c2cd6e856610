"""Exports of a workspace: the yield report, the count table, and a labeled dataset for training."""

import re
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import ZipFile

from drupe.boxes.detections import Detections
from drupe.datasets.dataset import LabeledImage
from drupe.datasets.writer import encode_dataset_files
from drupe.detection.region import Region
from drupe.errors import DrupeError
from drupe.i18n import Language, Message
from drupe.io.csv_writer import encode_csv
from drupe.media.image import ImageFile
from drupe.survey.estimation import Survey
from drupe.web.workspace.annotations import convert_to_detections, select_active_annotations
from drupe.web.workspace.errors import replace_path_in_errors
from drupe.web.workspace.file_repository import FileRepository, StoredFile, sort_by_name
from drupe.web.workspace.model_registry import ModelRegistry

MAX_STEM_LENGTH = 50  # characters, of an exported image's name

_COUNT_TABLE_COLUMNS = (
    "name",
    "block",
    "row",
    "tree",
    "count",
    "model_count",
    "is_checked",
    "latitude",
    "longitude",
    "fault",
)
_MATPLOTLIB_LOCK = threading.Lock()  # rcParams are global


def render_report(files: FileRepository, models: ModelRegistry, survey: Survey, language: Language) -> bytes:
    """Return the HTML report of `survey`. Its overlays show the boxes, predicted or corrected, that the survey used."""
    from drupe.report.survey_html import render_survey_report

    settings = files.workspace.read_settings()
    detector, record = models.try_load_detector(settings.model_name), models.read_training_record(settings.model_name)
    files_by_path = {files.get_path(file): file for file in files.list_files()}
    used_count_by_path = {view.file: view.visible_count for tree in survey.trees for view in tree.views}

    def get_detections(path: Path) -> Detections:
        assert detector is not None
        file = files_by_path.get(path)
        if file is None:  # of an earlier survey in the same round
            return detector.detect(path)
        if record and used_count_by_path[path] not in (file.predicted_count, file.corrected_count):
            reference = models.load_detector(record.reference_model)
            return (reference.copy_with_region(Region(file.region)) if file.region else reference).detect(path)
        annotations = files.read_annotations(file.id, uncorrected=used_count_by_path[path] != file.corrected_count)
        return convert_to_detections(select_active_annotations(annotations), detector.classes)

    with _MATPLOTLIB_LOCK:
        return render_survey_report(survey, detector, settings.farm_name, language, get_detections)


def encode_count_table(files: FileRepository) -> bytes:
    """Return a CSV table with one row for each file, in natural order of their names. Pending files have no counts."""
    rows = (
        (
            file.name,
            file.block,
            file.row,
            file.tree,
            None if file.is_pending else file.corrected_count,
            None if file.is_pending else file.predicted_count,
            int(file.is_reviewed),
            file.latitude,
            file.longitude,
            "waiting to be counted" if file.is_pending else file.error,
        )
        for file in sort_by_name(files.list_files())
    )
    return encode_csv([_COUNT_TABLE_COLUMNS, *rows])


def encode_labeled_dataset(
    files: FileRepository, model_class_names: list[str], split_by_file_id: Mapping[int, str] | None = None
) -> Iterable[tuple[str, bytes]]:
    """Return the (relative path, content) pairs of a YOLO dataset of the corrected or reviewed images.

    For a single-class model, every box gets that class. Otherwise, labels that the model lacks become extra classes.
    With `split_by_file_id`, the dataset has only those images, in those splits.

    Raises:
        DrupeError: If there is no such image.
    """
    splits = split_by_file_id or {}
    labeled_files = [file for file in files.list_labeled_images() if not splits or file.id in splits]
    if not labeled_files:
        raise DrupeError(Message("no photo has been corrected or checked yet"))
    annotations_by_image = [select_active_annotations(files.read_annotations(file.id)) for file in labeled_files]
    class_names = model_class_names
    if len(class_names) != 1:
        labels = (annotation.label for annotations in annotations_by_image for annotation in annotations)
        class_names = list(dict.fromkeys([*class_names, *labels]))
    images = (
        LabeledImage(
            _open_for_export(files, file), convert_to_detections(annotations, class_names), split=splits.get(file.id)
        )
        for file, annotations in zip(labeled_files, annotations_by_image, strict=True)
    )
    return encode_dataset_files("yolo", class_names, images)


def write_zip_archive(stream: IO[bytes], directory_name: str, entries: Iterable[tuple[str, bytes]]) -> None:
    """Write the (relative path, content) pairs of `entries` to an uncompressed archive, under `directory_name`."""
    with ZipFile(stream, "w") as archive:
        for relative_path, content in entries:
            archive.writestr(f"{directory_name}/{relative_path}", content)


def _open_for_export(files: FileRepository, file: StoredFile) -> ImageFile:
    """Open a stored image under its display name, reduced to characters that are valid on every file system."""
    stem = re.sub(r"[^\w-]+", "_", PurePosixPath(file.name).stem)[:MAX_STEM_LENGTH] or "photo"
    path = files.get_path(file)
    with replace_path_in_errors(path, file.name):
        return replace(ImageFile.open(path), path=Path(f"{stem}{file.suffix}"), read_content=path.read_bytes)
