import shutil
from pathlib import Path

import pytest

from drupe.errors import DrupeError
from drupe.io.output_directory import JOURNAL_FILE, OutputDirectory

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "fixtures/format-1/output-directory"


def test_write_replaces_only_unmodified_results(tmp_path):
    (tmp_path / "foreign.csv").write_bytes(b"user")
    for name in ("unmodified.csv", "edited.csv"):
        OutputDirectory(tmp_path).write(name, b"first")
    (tmp_path / "edited.csv").write_bytes(b"user")
    for content in (b"second", b"third"):
        output_directory = OutputDirectory(tmp_path)
        for name in ("unmodified.csv", "edited.csv", "foreign.csv"):
            output_directory.write(name, content)
    assert {path.name: path.read_bytes() for path in tmp_path.glob("*.csv")} == {
        "unmodified.csv": b"third",
        "edited.csv": b"user",
        "edited (2).csv": b"third",
        "foreign.csv": b"user",
        "foreign (2).csv": b"third",
    }
    assert len(output_directory.preserved_files) == 2


def test_write_replaces_result_listed_in_format_1_journal(tmp_path):
    directory = shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "results")
    assert (directory / "counts.json").is_file()
    assert OutputDirectory(directory).write("counts.json", b"new") == directory / "counts.json"


@pytest.fixture
def lock_file(monkeypatch):
    """Make a file behave as one that Excel has open on Windows: it can be neither renamed nor replaced."""
    locked_paths, replace = set(), Path.replace

    def replace_unless_locked(source, target):
        if locked_paths & {source, target}:
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    return locked_paths.add


def test_write_diverts_from_locked_file(tmp_path, lock_file):
    directory = OutputDirectory(tmp_path)
    lock_file(directory.write("counts.csv", b"old"))
    assert directory.write("counts.csv", b"new").read_bytes() == b"new"
    assert directory.preserved_files == [(tmp_path / "counts.csv", tmp_path / "counts (2).csv")]


def test_write_all_replaces_every_file_or_none(tmp_path, lock_file):
    def read_files():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir() if path.name != JOURNAL_FILE}

    directory = OutputDirectory(tmp_path)
    directory.write_all({"a": b"1", "b": b"1"})
    directory.write_all({"a": b"2", "b": b"2"})
    assert read_files() == {"a": b"2", "b": b"2"}
    lock_file(tmp_path / "b")
    with pytest.raises(DrupeError, match="close the program"):
        directory.write_all({"a": b"3", "new": b"3", "b": b"3"})
    assert read_files() == {"a": b"2", "b": b"2"}
