"""Creation of the database schema, and its migration from earlier format versions."""

import json
import sqlite3
from importlib import resources

FORMAT_VERSION = 2  # of the directory layout, the schema and the stored annotations

# Each script upgrades a database from the version that is its key to the next.
_MIGRATION_SCRIPTS = {
    # Version 1 stored a file's error as English text. It stays plain text, now as a JSON string.
    1: """
        ALTER TABLE files RENAME COLUMN fault TO error;
        UPDATE files SET error = encode_json(error) WHERE error IS NOT NULL;
        ALTER TABLE files ADD COLUMN warnings TEXT NOT NULL DEFAULT '[]';
        ALTER TABLE files ADD COLUMN uncertainty REAL NOT NULL DEFAULT 0;
        ALTER TABLE files ADD COLUMN reference_count INTEGER;
        ALTER TABLE files ADD COLUMN stage_counts TEXT;
        ALTER TABLE files ADD COLUMN region TEXT;
        ALTER TABLE blocks ADD COLUMN diameters_mm TEXT;
        ALTER TABLE blocks ADD COLUMN grades TEXT;
        ALTER TABLE fruit ADD COLUMN neighbors TEXT NOT NULL DEFAULT '[]';
        CREATE TABLE planned_trees (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            block TEXT NOT NULL,
            "row" TEXT NOT NULL,
            tree TEXT NOT NULL,
            needs_count INTEGER NOT NULL
        );
        CREATE TABLE applied_edits (key TEXT PRIMARY KEY, response TEXT NOT NULL)
    """,
}


def upgrade_schema(connection: sqlite3.Connection, version: int) -> None:
    """Bring a database from `version` to `FORMAT_VERSION` in one transaction. Version 0 is an empty database."""
    if version == 0:
        scripts = [resources.files(__package__).joinpath("schema.sql").read_text("utf-8")]
    else:
        scripts = [_MIGRATION_SCRIPTS[source_version] for source_version in range(version, FORMAT_VERSION)]
    connection.create_function("encode_json", 1, json.dumps)  # SQLite's JSON functions are optional before 3.38
    connection.executescript(f"BEGIN; {'; '.join(scripts)}; PRAGMA user_version = {FORMAT_VERSION}; COMMIT")
