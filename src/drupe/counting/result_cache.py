"""Counting results in SQLite, so that a count needs constant memory, resumes after a kill, and can be reused."""

import json
import os
import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePath

import numpy as np

from drupe.boxes.detections import Detections
from drupe.counting.inputs import FailedInput, InputFile
from drupe.counting.results import FileCount, ResultFiles
from drupe.errors import DrupeError, UsageError
from drupe.i18n import deserialize_message, serialize_message

FORMAT_VERSION = 1
CACHE_FILE = ".drupe-counted.sqlite"

_DECODER_REVISION = 2  # incremented when a file that was counted before would now be decoded differently, or rejected
_LOCK_TIMEOUT_SECONDS = 1
# `counted` and its column names are the stored format. `inputs` lists the current run's inputs, in order.
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS counted (
    real_path BLOB PRIMARY KEY,
    name BLOB UNIQUE,  -- InputFile.name
    stamp TEXT,  -- the decoder revision, the detector's cache key, and each chapter's size and timestamps
    row TEXT,  -- JSON of FileCount.to_dict(), with Detections.serialize_colors() as "colors" if they were measured
    fruit BLOB,  -- little-endian float32 of shape (N, 6): xyxy, confidence, class_id; NULL for a video
    files TEXT  -- JSON of FileCount.result_files
);
CREATE TEMP TABLE inputs (path BLOB, real_path BLOB, name BLOB UNIQUE, stamp TEXT, error TEXT, related_paths TEXT);
PRAGMA user_version = {FORMAT_VERSION};
"""


class ResultCache:
    """The stored counts of a directory, and the inputs of the current run. Create it with `open_result_cache`.

    Iterating yields the `FileCount` of each registered input that has one, in input order.
    """

    def __init__(self, connection: sqlite3.Connection, directory: Path | None, cache_key: str) -> None:
        self._connection = connection
        self._directory = directory
        self._cache_key = cache_key
        self._require_result_files = False
        self._in_memory_inputs: dict[PurePath, InputFile] = {}

    def __iter__(self) -> Iterator[FileCount]:
        query = """SELECT path, inputs.name, related_paths, row, fruit, files
            FROM inputs CROSS JOIN counted USING (real_path) ORDER BY inputs.rowid"""
        for path, name, related_paths, entry, boxes, files in self._connection.execute(query):
            result_files = json.loads(files) if self._require_result_files else {}
            yield _decode_file_count(_decode_input_file(path, name, related_paths), entry, boxes, result_files)

    def register_inputs(self, inputs: Iterable[InputFile | FailedInput], *, require_result_files: bool) -> None:
        """Set the inputs of this run, and delete their stale counts. Call it once.

        Args:
            inputs: The results of `find_inputs`.
            require_result_files: Whether a count is also stale if any of its result files is missing or empty.
        """
        with self._connection as connection:
            connection.executemany("INSERT INTO inputs VALUES (?, ?, ?, ?, ?, ?)", map(self._encode_input, inputs))
            connection.execute("CREATE INDEX temp.by_real_path ON inputs (real_path)")
            connection.create_function("has_result_files", 1, self._has_result_files)
            connection.execute(
                """DELETE FROM counted WHERE rowid IN (
                    SELECT c.rowid FROM counted c JOIN inputs i ON c.name = i.name OR c.real_path = i.real_path
                    WHERE (c.real_path, c.name, c.stamp) IS NOT (i.real_path, i.name, i.stamp)
                    OR (? AND NOT has_result_files(c.files)))""",
                (require_result_files,),
            )
        self._require_result_files = require_result_files

    def get_progress(self) -> tuple[int, int]:
        """Return the number of registered files that have a count, and the number of registered files."""
        query = "SELECT count(row), count(inputs.name) FROM inputs LEFT JOIN counted USING (real_path)"
        return self._connection.execute(query).fetchone()

    def iter_pending_inputs(self) -> Iterator[InputFile]:
        """Yield the registered inputs that have neither a count nor a failure, in input order."""
        query = """SELECT path, inputs.name, related_paths FROM inputs LEFT JOIN counted USING (real_path)
            WHERE row IS NULL AND error IS NULL ORDER BY inputs.rowid"""
        for path, name, related_paths in self._connection.execute(query):
            input_file = _decode_input_file(path, name, related_paths)
            yield self._in_memory_inputs.get(input_file.name, input_file)

    def record_count(self, file_count: FileCount) -> None:
        """Store and commit the count of a registered input."""
        with self._connection as connection:
            connection.execute(
                "INSERT INTO counted SELECT real_path, name, stamp, ?, ?, ? FROM inputs WHERE name = ?",
                (
                    _encode_entry(file_count),
                    _encode_detections(file_count.detections),
                    json.dumps(file_count.result_files),
                    os.fsencode(file_count.input_file.name),
                ),
            )

    def record_failure(self, input_file: InputFile, message: str) -> None:
        """Mark a registered input as failed. Failures are not stored, so the next run retries it."""
        with self._connection as connection:
            connection.execute(
                "UPDATE inputs SET error = ? WHERE name = ?", (_encode_message(message), os.fsencode(input_file.name))
            )

    def list_failures(self) -> list[FailedInput]:
        """Return the failures of this run, in input order."""
        rows = self._connection.execute("SELECT path, error FROM inputs WHERE error IS NOT NULL ORDER BY rowid")
        return [FailedInput(Path(os.fsdecode(path)), deserialize_message(json.loads(error))) for path, error in rows]

    def get_cached_result(self, path: Path, continuation_paths: tuple[Path, ...] = ()) -> FileCount | None:
        """Return the stored count of `path` and its later chapters, unless a file or the cache key has changed."""
        query = "SELECT name, row, fruit FROM counted WHERE real_path = ? AND stamp = ?"
        row = self._connection.execute(query, self._identify_file(path, continuation_paths)).fetchone()
        if row is None:
            return None
        name, entry, boxes = row
        input_file = InputFile(path, PurePath(os.fsdecode(name)), continuation_paths=continuation_paths)
        return _decode_file_count(input_file, entry, boxes, {})

    def _encode_input(self, entry: InputFile | FailedInput) -> tuple[object, ...]:
        """Return the row of the `inputs` table."""
        path = os.fsencode(entry.path)
        if isinstance(entry, FailedInput):
            return path, None, None, None, _encode_message(entry.message), None
        if entry.image is None:
            real_path, stamp = self._identify_file(entry.path, entry.continuation_paths)
        else:
            # A relative path cannot equal a file's real path, and a random stamp matches no stored count.
            real_path, stamp = path, secrets.token_hex()
            self._in_memory_inputs[entry.name] = entry
        related_paths = json.dumps([entry.continuation_paths, entry.duplicate_paths], default=str)
        return path, real_path, os.fsencode(entry.name), stamp, None, related_paths

    def _identify_file(self, path: Path, continuation_paths: tuple[Path, ...]) -> tuple[bytes, str | None]:
        """Return the values of the `real_path` and `stamp` columns."""
        real_path = os.fsencode(os.path.realpath(path))
        try:
            stats = [chapter_path.stat() for chapter_path in (path, *continuation_paths)]
        except OSError:
            return real_path, None  # the error is reported when the file is opened
        versions = " ".join(f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}" for stat in stats)
        return real_path, f"{_DECODER_REVISION} {self._cache_key} {versions}"

    def _has_result_files(self, files_json: str) -> bool:
        paths = [Path(self._directory or "", name) for name in json.loads(files_json).values()]
        return bool(paths) and all(path.is_file() and path.stat().st_size for path in paths)


@contextmanager
def open_result_cache(directory: Path | None, cache_key: str) -> Iterator[ResultCache]:
    """Open or create a result cache, and lock it against other processes.

    Args:
        directory: The output directory that holds the cache, or None for a temporary cache.
        cache_key: The result of `Detector.get_cache_key`. Counts made with another key are stale.

    Raises:
        DrupeError: If the cache is locked, corrupt or of a newer format, or cannot be written.
    """
    path = directory / CACHE_FILE if directory else ""
    try:
        with closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)) as connection:
            # With an exclusive lock, WAL mode needs no shared memory, so it also works on network file systems.
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            if connection.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
                raise DrupeError(f"{path}: written by a newer Drupe; upgrade, or choose another folder")
            connection.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {_SCHEMA}")
            yield ResultCache(connection, directory, cache_key)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise DrupeError(f"{directory}: another run of Drupe is using this folder") from error
        raise DrupeError(f"{path or 'temporary file'}: cannot save the counts: {error}") from error


def read_cached_results(directory: Path, cache_key: str, paths: Iterable[Path | InputFile]) -> dict[Path, FileCount]:
    """Return the counts of those `paths` that an earlier run stored in `directory`, and that are not stale.

    A video of several chapters is given as an `InputFile`, and its count is returned under the first chapter's path.

    Raises:
        UsageError: If `directory` has no result cache.
    """
    if not (directory / CACHE_FILE).is_file():
        raise UsageError(f"{directory}: holds no counts; give the --out folder of `drupe count`")
    with open_result_cache(directory, cache_key) as cache:
        inputs = (entry if isinstance(entry, InputFile) else InputFile(entry, entry) for entry in paths)
        file_counts = (cache.get_cached_result(entry.path, entry.continuation_paths) for entry in inputs)
        return {file_count.path: file_count for file_count in file_counts if file_count}


def _decode_input_file(path: bytes, name: bytes, related_paths_json: str) -> InputFile:
    continuation_paths, duplicate_paths = (tuple(map(Path, paths)) for paths in json.loads(related_paths_json))
    return InputFile(Path(os.fsdecode(path)), PurePath(os.fsdecode(name)), None, continuation_paths, duplicate_paths)


def _encode_message(message: str) -> str:
    return json.dumps(serialize_message(message))


def _encode_entry(file_count: FileCount) -> str:
    entry, detections = file_count.to_dict(), file_count.detections
    if detections is not None and detections.color_rgb is not None:
        entry["colors"] = detections.serialize_colors()
    return json.dumps(entry)


def _encode_detections(detections: Detections | None) -> bytes | None:
    if detections is None:
        return None
    return np.column_stack([detections.xyxy, detections.confidence, detections.class_id]).astype("<f4").tobytes()


def _decode_file_count(
    input_file: InputFile, entry_json: str, boxes: bytes | None, result_files: ResultFiles
) -> FileCount:
    entry = json.loads(entry_json)
    detections = None
    if boxes is not None:
        table = np.frombuffer(boxes, "<f4").reshape(-1, 6)
        class_names = list(entry["by_class"])
        detections = Detections.from_arrays(table[:, :4].copy(), table[:, 4], table[:, 5].astype(np.intp), class_names)
        if "colors" in entry:
            detections = detections.deserialize_colors(entry["colors"])
    return FileCount.from_dict(entry, input_file, detections, result_files)
