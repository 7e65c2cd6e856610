import io
import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from serving import create_test_client
from support import save_text

from drupe import DrupeError
from drupe.web.workspace.database import DATABASE_FILE, Workspace, WorkspaceSettings
from drupe.web.workspace.migrations import FORMAT_VERSION

# A workspace that the server of release 0.1.0 wrote, and that server's responses for it.
FORMAT_1_DIRECTORY = Path(__file__).parents[2] / "fixtures/format-1"


@pytest.fixture
def format_1_workspace(tmp_path):
    return shutil.copytree(FORMAT_1_DIRECTORY / "workspace", tmp_path / "format-1")


def read_columns(workspace):
    query = "SELECT m.name, p.* FROM sqlite_master m, pragma_table_info(m.name) p ORDER BY m.name, p.cid"
    return list(map(tuple, workspace.fetch_rows(query)))


def select_released_keys(actual, released):
    """Omit the keys that were added after the release from an object, or from each object of a list."""
    if isinstance(released, list):
        return [select_released_keys(*pair) for pair in zip(actual, released, strict=True)]
    return {key: actual[key] for key in released}


def test_format_1_workspace_gives_the_released_responses(format_1_workspace):
    expected = json.loads((FORMAT_1_DIRECTORY / "workspace_responses.json").read_bytes())
    expected_state, expected_csv = expected.pop("/work"), expected.pop("/work/counts.csv")
    Workspace(format_1_workspace).close()  # the app then opens a workspace that has been migrated already
    with create_test_client(format_1_workspace) as client:
        state = client.get("/work").json()
        for key in ("settings", "files", "trees", "blocks"):
            actual = select_released_keys(state[key], expected_state[key])
            assert json.dumps(actual) == json.dumps(expected_state[key])  # as text, to distinguish 1 from true
        assert client.get("/work/counts.csv").text == expected_csv
        for url, expected_body in expected.items():
            assert client.get(url).json() == expected_body
        assert client.get("/work/files/1/thumbnail.jpg").is_success
        assert (
            "drupe-labels/labels/a.txt"
            in zipfile.ZipFile(io.BytesIO(client.get("/work/labels.zip").content)).namelist()
        )
        assert client.get("/work/readiness").is_success


def test_migrated_schema_equals_new_schema(format_1_workspace, tmp_path):
    with closing(Workspace(format_1_workspace)) as migrated, closing(Workspace(tmp_path / "new")) as new:
        assert read_columns(migrated) == read_columns(new)
        assert migrated.fetch_rows("PRAGMA user_version")[0][0] == FORMAT_VERSION


def test_transaction_rolls_back_nested_transactions(tmp_path):
    with closing(Workspace(tmp_path)) as workspace:
        with pytest.raises(sqlite3.IntegrityError), workspace.begin_transaction() as connection:
            workspace.update_settings(drop_percent=5)
            connection.execute("INSERT INTO settings VALUES ('model', NULL)")
        assert workspace.read_settings() == WorkspaceSettings()


def test_workspace_rejects_a_directory_in_use(tmp_path):
    with closing(Workspace(tmp_path)), pytest.raises(DrupeError, match="another Drupe is using it"):
        Workspace(tmp_path)


def test_workspace_rejects_a_newer_format(tmp_path):
    with closing(sqlite3.connect(tmp_path / DATABASE_FILE)) as connection:
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(DrupeError, match="newer Drupe"):
        Workspace(tmp_path)


def test_workspace_rejects_a_corrupt_database(tmp_path):
    save_text(tmp_path / DATABASE_FILE, "not a database")
    with pytest.raises(DrupeError, match="cannot be opened"):
        Workspace(tmp_path)


def test_workspace_rejects_a_directory_with_unrelated_files(tmp_path):
    path = save_text(tmp_path / "incoming/letter.txt", "keep")
    with pytest.raises(DrupeError, match="holds other things"):
        Workspace(tmp_path)
    assert path.read_text() == "keep"
