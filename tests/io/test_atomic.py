import errno
from pathlib import PurePath

import pytest

from drupe.errors import UsageError
from drupe.io.atomic import create_directory_atomically, reserve_unique_name, write_atomically


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_failed_write_keeps_old_file_and_removes_temporary_file(tmp_path, monkeypatch, error):
    def raise_error(descriptor):
        raise error

    write_atomically(tmp_path / "result", b"old")
    monkeypatch.setattr("os.fsync", raise_error)
    with pytest.raises(type(error)):
        write_atomically(tmp_path / "result", b"new", durable=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"result": b"old"}


def test_create_directory_leaves_nothing_when_interrupted(tmp_path):
    with pytest.raises(KeyboardInterrupt), create_directory_atomically(tmp_path / "dataset") as directory:
        (directory / "file").touch()
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_create_directory_rejects_non_empty_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="already exists"), create_directory_atomically(tmp_path):
        pass


def test_reserve_unique_name_ignores_letter_case():
    reserved_names = set()
    names = [str(reserve_unique_name(PurePath(name), reserved_names)) for name in ("tree", "TREE", "Tree", "row")]
    assert names == ["tree", "TREE-2", "Tree-3", "row"]
