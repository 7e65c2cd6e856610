from contextlib import closing
from unittest.mock import patch

from drupe.media.exif import CaptureMetadata
from drupe.web.workspace.database import Workspace
from drupe.web.workspace.file_repository import FileRepository


def test_open_video_is_unlinked_once_it_is_closed(tmp_path):
    with closing(Workspace(tmp_path)) as workspace:
        files, upload_path = FileRepository(workspace), workspace.temporary_directory / "upload"
        upload_path.write_bytes(b"video")
        file = files.add_file(
            upload_path, "a.mp4", suffix=".mp4", is_video=True, size_wh=(2, 2), metadata=CaptureMetadata()
        )
        with patch("pathlib.Path.unlink", side_effect=PermissionError("in use by another process")):
            files.delete_files([file])
        assert files.list_files() == []
        assert files.get_path(file).exists()
        files.unlink_deleted_files()
        assert not files.get_path(file).exists()
