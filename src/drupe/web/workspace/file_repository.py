"""Storage of a workspace's images and videos, with their counts and annotations."""

import hashlib
import json
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Literal, Self

from drupe.detection.region import Region
from drupe.errors import DrupeError
from drupe.i18n import Message, deserialize_message, serialize_message
from drupe.media.exif import CaptureMetadata
from drupe.media.file_discovery import natural_sort_key
from drupe.web.workspace.annotations import (
    Annotation,
    convert_to_detections,
    decode_annotations,
    discard_corrected_neighbors,
    encode_annotations,
    find_neighbors,
    merge_corrections,
    select_active_annotations,
)
from drupe.web.workspace.database import Workspace
from drupe.web.workspace.errors import ConflictError, LimitExceededError, NotFoundError

MAX_FILE_COUNT = 20_000

TreeField = Literal["block", "row", "tree"]


@dataclass(frozen=True, slots=True)
class StoredFile:
    """A row of the table `files`, whose columns schema.sql describes."""

    id: int
    digest: str
    suffix: str
    name: str
    is_video: bool
    width: int
    height: int
    latitude: float | None
    longitude: float | None
    block: str
    row: str
    tree: str
    is_pending: bool
    error: str | None
    predicted_count: int | None
    corrected_count: int | None
    correction_count: int
    is_reviewed: bool
    revision: int
    warnings: list[str]
    uncertainty: float
    reference_count: int | None
    stage_counts: list[int] | None
    region: list[float] | None

    @classmethod
    def from_row(cls, row: sqlite3.Row) -> Self:
        """Create an instance from a row with all columns."""
        return cls(
            id=row["id"],
            digest=row["digest"],
            suffix=row["suffix"],
            name=row["name"],
            is_video=bool(row["is_video"]),
            width=row["width"],
            height=row["height"],
            latitude=row["latitude"],
            longitude=row["longitude"],
            block=row["block"],
            row=row["row"],
            tree=row["tree"],
            is_pending=bool(row["is_waiting"]),
            error=row["error"] and deserialize_message(json.loads(row["error"])),
            predicted_count=row["model_count"],
            corrected_count=row["count"],
            correction_count=row["corrections"],
            is_reviewed=bool(row["is_checked"]),
            revision=row["revision"],
            warnings=json.loads(row["warnings"]),
            uncertainty=row["uncertainty"],
            reference_count=row["reference_count"],
            stage_counts=json.loads(row["stage_counts"] or "null"),
            region=json.loads(row["region"] or "null"),
        )


def sort_by_name(files: Iterable[StoredFile]) -> list[StoredFile]:
    """Return `files` in natural order, in which IMG_9 precedes IMG_10."""
    return sorted(files, key=lambda file: natural_sort_key(file.name))


class FileRepository:
    """Reads and writes the files of `workspace`, and the tables `files` and `fruit`."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._files_to_unlink: list[StoredFile] = []  # deleted from the database, but still on disk

    def list_files(self) -> list[StoredFile]:
        """Return all files, in upload order."""
        return self._select_files("ORDER BY id")

    def list_pending_files(self, max_count: int) -> list[StoredFile]:
        """Return the first `max_count` files that are queued for counting. Images precede videos."""
        return self._select_files("WHERE is_waiting = 1 ORDER BY is_video, id LIMIT ?", max_count)

    def list_labeled_images(self) -> list[StoredFile]:
        """Return the readable images that a person has corrected or reviewed. One with a region is incomplete."""
        return self._select_files("WHERE (corrections OR is_checked) AND error IS NULL AND region IS NULL ORDER BY id")

    def list_files_by_name(self, is_match: Callable[[str], bool]) -> list[StoredFile]:
        """Return the files whose display name satisfies `is_match`, in upload order."""
        rows = self.workspace.fetch_rows("SELECT id, name FROM files ORDER BY id")
        return [file for row in rows if is_match(row["name"]) and (file := self.find_file(row["id"]))]

    def find_file(self, file_id: int) -> StoredFile | None:
        """Return the file with `file_id`, or None if there is none."""
        return next(iter(self._select_files("WHERE id = ?", file_id)), None)

    def get_file(self, file_id: int) -> StoredFile:
        """Return the file with `file_id`, or raise `NotFoundError`."""
        if (file := self.find_file(file_id)) is None:
            raise NotFoundError(Message("that file has been removed"))
        return file

    def get_path(self, file: StoredFile) -> Path:
        """Return the path of the file's content."""
        return self.workspace.files_directory / f"{file.digest}{file.suffix}"

    def get_preview_directory(self, file: StoredFile) -> Path:
        """Return the directory of the file's cached previews, which may not exist yet."""
        return self.workspace.previews_directory / file.digest

    def add_file(
        self,
        source_path: Path,
        name: str,
        *,
        suffix: str,
        is_video: bool,
        size_wh: tuple[int, int],
        metadata: CaptureMetadata,
    ) -> StoredFile:
        """Move `source_path` into the workspace under its digest and `suffix`, and queue it for counting.

        Raises:
            ConflictError: If a file with the same content is stored already.
            LimitExceededError: If the workspace holds `MAX_FILE_COUNT` files.
        """
        with source_path.open("r+b") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
            os.fsync(stream.fileno())
        with self.workspace.begin_transaction() as connection:
            for duplicate in self._select_files("WHERE digest = ?", digest):
                source_path.replace(self.get_path(duplicate))  # repairs a stored copy that is missing or corrupt
                raise ConflictError(
                    Message("{name}: is here already as {other}, and counts once", name=name, other=duplicate.name)
                )
            if connection.execute("SELECT count(*) FROM files").fetchone()[0] >= MAX_FILE_COUNT:
                raise LimitExceededError(
                    Message("{name}: a work folder has a limit of {count:,} files", name=name, count=MAX_FILE_COUNT)
                )
            connection.execute(
                "INSERT INTO files (digest, suffix, name, is_video, width, height, latitude, longitude)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (digest, suffix, name, is_video, *size_wh, metadata.latitude, metadata.longitude),
            )
            (file,) = self._select_files("WHERE digest = ?", digest)
            source_path.replace(self.get_path(file))  # before the commit, so that no row is without its file
            return file

    def delete_files(self, files: Sequence[StoredFile]) -> None:
        """Delete the rows, content and previews of `files`."""
        with self.workspace.begin_transaction() as connection:
            connection.executemany("DELETE FROM files WHERE id = ?", [(file.id,) for file in files])
            connection.commit()  # a crash may then leave a file without a row, but never a row without its file
            self._files_to_unlink += files
        self.unlink_deleted_files()

    def unlink_deleted_files(self) -> None:
        """Remove deleted files from disk. Windows refuses while a video is open, so that one waits for a later call."""
        with self.workspace.begin_transaction():
            files, self._files_to_unlink = self._files_to_unlink, []
            for file in files:
                if self._select_files("WHERE digest = ?", file.digest):
                    continue  # it was uploaded again
                try:
                    self.get_path(file).unlink(missing_ok=True)
                    with suppress(FileNotFoundError):
                        shutil.rmtree(self.get_preview_directory(file))
                except PermissionError:
                    self._files_to_unlink.append(file)

    def set_tree_field(self, file_id: int, field: TreeField, label: str) -> None:
        """Set the block, row or tree label of one file."""
        with self.workspace.begin_transaction() as connection:
            connection.execute(f'UPDATE files SET "{field}" = ? WHERE id = ?', (label, self.get_file(file_id).id))

    def assign_trees(self, labels_by_file_id: Mapping[int, tuple[str, str, str]]) -> None:
        """Set the (block, row, tree) labels of several files. An empty tree label leaves a file unassigned."""
        rows = [(*labels, file_id) for file_id, labels in labels_by_file_id.items()]
        with self.workspace.begin_transaction() as connection:
            connection.executemany('UPDATE files SET block = ?, "row" = ?, tree = ? WHERE id = ?', rows)

    def set_region(self, file_id: int, region: list[float] | None) -> None:
        """Count only the fruit inside `region`, or all if it is None. The image is queued, and marked unreviewed."""
        with self.workspace.begin_transaction() as connection:
            if self.get_file(file_id).is_video:
                raise DrupeError(Message("only a photo that has been counted can be corrected"))
            connection.execute(
                "UPDATE files SET region = ?, is_waiting = 1 WHERE id = ?", (region and json.dumps(region), file_id)
            )
            annotations = _select_inside_region(self.read_annotations(file_id), self.get_file(file_id))
            _write_annotations(connection, file_id, annotations, is_reviewed=False)

    def queue_recount(self, model_name: str) -> None:
        """Select a model, and queue every file for counting. Results that are still in progress are discarded."""
        with self.workspace.begin_transaction() as connection:
            generation = self.workspace.read_settings().generation + 1
            self.workspace.update_settings(model_name=model_name, generation=generation)
            connection.execute("UPDATE files SET is_waiting = 1")

    def read_annotations(self, file_id: int, *, uncorrected: bool = False) -> list[Annotation]:
        """Return an image's annotations, or with `uncorrected` the model's predictions. An uncounted file has none."""
        rows = self.workspace.fetch_rows("SELECT found, marks FROM fruit WHERE file = ?", file_id)
        return decode_annotations(rows[0]["found" if uncorrected else "marks"]) if rows else []

    def save_count(
        self,
        file_id: int,
        generation: int,
        *,
        count: int | None = None,
        predictions: list[Annotation] | None = None,
        error: str | None = None,
        warnings: Sequence[str] = (),
        uncertainty: float = 0,
        reference_count: int | None = None,
        stage_counts: list[int] | None = None,
        region: list[float] | None = None,
    ) -> None:
        """Store the result of counting a file, unless it was deleted or another model was selected meanwhile.

        Args:
            file_id: The file that was counted.
            generation: The value of `WorkspaceSettings.generation` when counting started.
            count: The predicted count, or None if counting failed.
            predictions: An image's boxes. They are merged with its corrections; a reviewed image keeps its annotations.
            error: Why the count is missing or unusable.
            warnings: The detector's reasons why the count is unreliable.
            uncertainty: The sum of 1 - confidence over the predictions.
            reference_count: The count of `TrainingRecord.reference_model`, if it is needed.
            stage_counts: The predicted fruit at each stage of ripeness, if the model has stages.
            region: The file's region when counting started. If that has changed, the result is discarded.
        """
        with self.workspace.begin_transaction() as connection:
            file = self.find_file(file_id)
            if file is None or file.region != region or generation != self.workspace.read_settings().generation:
                return
            connection.execute(
                "UPDATE files SET is_waiting = 0, error = ?, model_count = ?, count = ?, warnings = ?, uncertainty = ?,"
                " reference_count = ?, stage_counts = ? WHERE id = ?",
                (
                    error and json.dumps(serialize_message(error)),
                    count,
                    count,
                    json.dumps(warnings),
                    uncertainty,
                    reference_count,
                    json.dumps(stage_counts),
                    file_id,
                ),
            )
            if predictions is not None:
                annotations = self.read_annotations(file_id)
                neighbors = find_neighbors(annotations, self._read_neighbors(file_id))
                if not file.is_reviewed:
                    annotations = merge_corrections(list(dict.fromkeys(annotations + neighbors)), predictions)
                connection.execute(
                    "REPLACE INTO fruit VALUES (?, ?, '[]', ?)",
                    (file_id, encode_annotations(predictions), encode_annotations(neighbors)),
                )
                _write_annotations(connection, file_id, annotations, file.is_reviewed)

    def save_corrections(
        self, file_id: int, revision: int, annotations: list[Annotation], is_reviewed: bool
    ) -> StoredFile:
        """Replace an image's annotations, and return the updated file.

        Raises:
            ConflictError: If `revision`, on which the edit is based, is not the current one.
            DrupeError: If the file is not a counted image, or a box is not inside the image.
        """
        with self.workspace.begin_transaction() as connection:
            file = self.get_file(file_id)
            if file.is_video or file.corrected_count is None:
                raise DrupeError(Message("only a photo that has been counted can be corrected"))
            if file.revision != revision:
                raise ConflictError(
                    Message("this photo was recounted or changed elsewhere; check your last correction")
                )
            for left, top, right, bottom in (annotation.xyxy for annotation in annotations):
                if not (0 <= left <= right <= file.width and 0 <= top <= bottom <= file.height):
                    raise DrupeError(Message("a fruit's box must lie inside the photo"))
            annotations = _select_inside_region(annotations, file)
            neighbors = discard_corrected_neighbors(
                self._read_neighbors(file_id), self.read_annotations(file_id), annotations
            )
            connection.execute(
                "UPDATE fruit SET neighbors = ? WHERE file = ?", (encode_annotations(neighbors), file_id)
            )
            _write_annotations(connection, file_id, annotations, is_reviewed)
            return self.get_file(file_id)

    def _read_neighbors(self, file_id: int) -> list[Annotation]:
        rows = self.workspace.fetch_rows("SELECT neighbors FROM fruit WHERE file = ?", file_id)
        return decode_annotations(rows[0]["neighbors"]) if rows else []

    def _select_files(self, clauses: str, *parameters: object) -> list[StoredFile]:
        rows = self.workspace.fetch_rows(f"SELECT * FROM files {clauses}", *parameters)
        return [StoredFile.from_row(row) for row in rows]


def _select_inside_region(annotations: list[Annotation], file: StoredFile) -> list[Annotation]:
    if file.region is None:
        return annotations
    centers_xy = convert_to_detections(annotations, []).center_xy
    return list(compress(annotations, Region(file.region).contains(centers_xy, (file.width, file.height))))


def _write_annotations(
    connection: sqlite3.Connection, file_id: int, annotations: list[Annotation], is_reviewed: bool
) -> None:
    corrected_count = len(select_active_annotations(annotations))
    correction_count = sum(annotation.is_correction for annotation in annotations)
    connection.execute("UPDATE fruit SET marks = ? WHERE file = ?", (encode_annotations(annotations), file_id))
    connection.execute(
        "UPDATE files SET count = ?, corrections = ?, is_checked = ?, revision = revision + 1 WHERE id = ?",
        (corrected_count, correction_count, is_reviewed, file_id),
    )
