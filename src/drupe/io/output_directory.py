"""An output directory in which only unmodified files that Drupe wrote are replaced."""

import hashlib
import os
import threading
from collections.abc import Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from drupe.errors import DrupeError, UsageError
from drupe.io.atomic import use_temporary_path

JOURNAL_FILE = ".drupe-written-1"  # the number is the format version


@dataclass
class StagedFile:
    """A file that is being written into an `OutputDirectory`.

    Attributes:
        temporary_path: The path to write to.
        path: The destination, which is final only after the `stage_file` context has exited.
    """

    temporary_path: Path
    path: Path


class OutputDirectory:
    """Writes result files atomically, and never overwrites a file that the user created or edited.

    A journal lists the SHA-256 digest of each written file's relative path and content. The digest is appended before
    the file is renamed into place, so that a killed process leaves no unlisted result. Threads may share an instance.

    Attributes:
        root: The directory, which is created if it is missing.
        preserved_files: (requested path, actual path) of each result that was diverted from an edited or open file.
    """

    def __init__(self, root: Path) -> None:
        if root.exists() and not root.is_dir():
            raise UsageError(f"{root}: is a file, but results need a folder")
        root.mkdir(parents=True, exist_ok=True)
        self.root = root
        self.preserved_files: list[tuple[Path, Path]] = []
        self._journal_path = root / JOURNAL_FILE
        self._journal_path.touch()
        self._written_digests = set(self._journal_path.read_bytes().split())
        self._lock = threading.Lock()

    def write(self, name: str, content: bytes) -> Path:
        """Write `content` to the relative path `name`, or to "NAME (2)" and so on. Returns the actual path."""
        with self.stage_file(name) as staged_file:
            staged_file.temporary_path.write_bytes(content)
        return staged_file.path

    @contextmanager
    def stage_file(self, name: str) -> Iterator[StagedFile]:
        """Like `write`, for streamed content: the caller writes to `temporary_path`, which is renamed on success."""
        requested_path = self.root / name
        with use_temporary_path(requested_path) as temporary_path:
            staged_file = StagedFile(temporary_path, requested_path)
            yield staged_file
            locked_paths: set[Path] = set()
            while True:
                staged_file.path = self._find_writable_path(requested_path, locked_paths)
                self._add_to_journal(staged_file.path, temporary_path)
                try:
                    temporary_path.replace(staged_file.path)
                    break
                except PermissionError:  # on Windows, a file that a spreadsheet has open cannot be replaced
                    if not staged_file.path.exists():
                        raise
                    locked_paths.add(staged_file.path)
            if staged_file.path != requested_path:
                self.preserved_files.append((requested_path, staged_file.path))

    def write_all(self, contents: Mapping[str, bytes]) -> None:
        """Like `write` for each name, except that after an error every file is as it was before.

        Raises:
            DrupeError: If a file cannot be replaced because another program has it open.
        """
        paths = {name: self._find_writable_path(self.root / name) for name in contents}
        with ExitStack() as cleanup, ExitStack() as rollback:
            staged_paths = {}
            for name, path in paths.items():
                staged_paths[path] = cleanup.enter_context(use_temporary_path(path))
                staged_paths[path].write_bytes(contents[name])
                self._add_to_journal(path, staged_paths[path])
            for path, staged_path in staged_paths.items():
                if path.exists():
                    backup_path = cleanup.enter_context(use_temporary_path(path))
                    try:
                        path.replace(backup_path)
                    except PermissionError as error:
                        raise DrupeError(f"{path}: cannot be replaced; close the program that has it open") from error
                    rollback.callback(backup_path.replace, path)
                staged_path.replace(path)
                rollback.callback(path.unlink)
            rollback.pop_all()
        self.preserved_files += [(self.root / name, path) for name, path in paths.items() if path != self.root / name]

    def _add_to_journal(self, destination_path: Path, content_path: Path) -> None:
        digest = self._compute_digest(destination_path, content_path)
        with self._lock:
            if digest not in self._written_digests:
                with self._journal_path.open("ab") as journal:
                    journal.write(b"\n" + digest)
                self._written_digests.add(digest)

    def _find_writable_path(self, requested_path: Path, locked_paths: Container[Path] = ()) -> Path:
        path, copy_number = requested_path, 1
        while path in locked_paths or (os.path.lexists(path) and not self._is_unmodified_result(path)):
            copy_number += 1
            path = requested_path.with_stem(f"{requested_path.stem} ({copy_number})")
        return path

    def _is_unmodified_result(self, path: Path) -> bool:
        try:
            return path.is_file() and self._compute_digest(path, path) in self._written_digests
        except PermissionError:  # locked against reading too
            return False

    def _compute_digest(self, destination_path: Path, content_path: Path) -> bytes:
        hasher = hashlib.sha256(os.fsencode(destination_path.relative_to(self.root).as_posix()) + b"\0")
        with content_path.open("rb") as file:
            return hashlib.file_digest(file, lambda: hasher).hexdigest().encode()
