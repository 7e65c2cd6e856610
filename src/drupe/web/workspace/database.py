"""The workspace directory and its SQLite database, which hold all state that survives a restart."""

import json
import secrets
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drupe.errors import DrupeError, UsageError
from drupe.web.workspace.migrations import FORMAT_VERSION, upgrade_schema

DATABASE_FILE = "drupe.sqlite"

# The name of each setting in the database and in the page's JSON.
_SETTING_KEYS = {
    "model_name": "model",
    "generation": "round",
    "drop_percent": "drop_percent",
    "growth_percent": "growth_percent",
    "borrow_factor": "borrow_factor",
    "farm_name": "farm_name",
    "date": "date",
    "includes_earlier_surveys": "includes_earlier_surveys",
}


@dataclass(frozen=True)
class WorkspaceSettings:
    """The options that were selected on the page.

    Attributes:
        model_name: The model that counts the files, or None until one is selected.
        generation: Incremented at each model selection, so that results of an earlier selection can be discarded.
        drop_percent: The expected fruit drop before harvest.
        growth_percent: The expected gain in fruit weight before harvest.
        borrow_factor: Whether blocks without manual counts use the hidden-fruit factor of the other blocks.
        farm_name: The report's title. It may be empty.
        date: The day of the survey, in ISO format, or empty.
        includes_earlier_surveys: Whether the report shows the change since the farm's surveys with earlier dates.
    """

    model_name: str | None = None
    generation: int = 0
    drop_percent: float = 0
    growth_percent: float = 0
    borrow_factor: bool = False
    farm_name: str = ""
    date: str = ""
    includes_earlier_surveys: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as the page receives them."""
        return {key: getattr(self, name) for name, key in _SETTING_KEYS.items()}


class Workspace:
    """An open workspace. It is thread-safe, and locked against other processes until it is closed.

    Args:
        root: An existing workspace, which is migrated to the current format, or a new or empty directory.

    Attributes:
        id: Random and permanent. It keeps a device's unsent edits out of other workspaces.

    Raises:
        DrupeError: If `root` holds unrelated files, is in use, is corrupt, or has a newer format.
    """

    def __init__(self, root: Path) -> None:
        self.root = root = root.resolve()
        is_new = not (root / DATABASE_FILE).exists()
        if is_new and root.exists() and (not root.is_dir() or any(root.glob("[!.]*"))):
            raise UsageError(f"{root}: holds other things; choose a new or empty folder for Drupe's work")
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = threading.RLock()
        self._transaction_depth = 0
        self._connection = _open_database(root / DATABASE_FILE)
        with self.begin_transaction() as connection:
            connection.execute("INSERT OR IGNORE INTO settings VALUES ('id', ?)", [json.dumps(secrets.token_hex(8))])
        self.id: str = json.loads(self.fetch_rows("SELECT value FROM settings WHERE name = 'id'")[0]["value"])
        self.files_directory = root / "files"
        self.models_directory = root / "models"
        self.previews_directory = root / "previews"
        self.temporary_directory = root / "incoming"
        shutil.rmtree(self.temporary_directory, ignore_errors=True)
        for directory in (
            self.files_directory,
            self.models_directory,
            self.previews_directory,
            self.temporary_directory,
        ):
            directory.mkdir(exist_ok=True)

    def close(self) -> None:
        """Close the database, which releases the workspace for other processes."""
        with self._lock:
            self._connection.close()

    @contextmanager
    def begin_transaction(self) -> Iterator[sqlite3.Connection]:
        """Exclude other threads, and commit on success or roll back on error. A nested call joins the outer one."""
        with self._lock, nullcontext() if self._transaction_depth else self._connection:
            self._transaction_depth += 1
            try:
                yield self._connection
            finally:
                self._transaction_depth -= 1

    def fetch_rows(self, query: str, *parameters: object) -> list[sqlite3.Row]:
        """Run a SELECT statement, and return all of its rows."""
        with self._lock:
            return self._connection.execute(query, parameters).fetchall()

    @property
    def change_count(self) -> int:
        """The number of rows that have been modified since the workspace was opened."""
        with self._lock:
            return self._connection.total_changes

    def read_settings(self) -> WorkspaceSettings:
        """Return the stored settings, with defaults for those that have not been set."""
        stored = {key: json.loads(value) for key, value in self.fetch_rows("SELECT name, value FROM settings")}
        return WorkspaceSettings(**{name: stored[key] for name, key in _SETTING_KEYS.items() if key in stored})

    def update_settings(self, **changes: object) -> None:
        """Store new values for fields of `WorkspaceSettings`."""
        rows = [(_SETTING_KEYS[name], json.dumps(value)) for name, value in changes.items()]
        with self.begin_transaction() as connection:
            connection.executemany("REPLACE INTO settings VALUES (?, ?)", rows)


def _open_database(path: Path) -> sqlite3.Connection:
    """Open the database with an exclusive lock, and create or migrate its schema."""
    try:
        with ExitStack() as close_on_error:
            connection = sqlite3.connect(path, timeout=1, check_same_thread=False)
            close_on_error.callback(connection.close)
            connection.row_factory = sqlite3.Row
            connection.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA foreign_keys = ON; BEGIN EXCLUSIVE; COMMIT"
            )
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise DrupeError(f"{path.parent}: written by a newer Drupe; upgrade to open this work")
            if version < FORMAT_VERSION:
                upgrade_schema(connection, max(version, 0))
            close_on_error.pop_all()
    except sqlite3.Error as error:
        if error.sqlite_errorname == "SQLITE_BUSY":
            raise UsageError(f"{path.parent}: another Drupe is using it; stop that one, or give --work") from error
        raise DrupeError(f"{path}: cannot be opened: {error}") from error
    return connection
