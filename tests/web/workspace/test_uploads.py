import re

import numpy as np
import pytest
from serving import count_with_model, create_canopy_jpeg, upload_file
from support import create_texture

from drupe.media.encoding import encode_jpeg
from drupe.media.video import VideoReader, write_video
from drupe.synthetic.row_video import render_pan


def test_upload_name_does_not_determine_the_stored_path(client, tmp_path):
    upload_file(client, "../../..\\..\\escape.sh", create_canopy_jpeg()).raise_for_status()
    assert [path.name for path in tmp_path.iterdir()] == ["work"]
    (stored_path,) = (tmp_path / "work/files").iterdir()
    assert re.fullmatch(r"[0-9a-f]{64}\.jpg", stored_path.name)


def test_duplicate_upload_is_rejected_and_repairs_the_stored_file(client, tmp_path):
    upload_file(client, "a.jpg", create_canopy_jpeg())
    (stored_path,) = (tmp_path / "work/files").iterdir()
    stored_path.unlink()
    response = upload_file(client, "copy.jpg", create_canopy_jpeg())
    assert response.status_code == 409
    assert response.json()["detail"].startswith("copy.jpg: is here already as a.jpg")
    assert stored_path.read_bytes() == create_canopy_jpeg()


def test_live_photo_clip_is_rejected(client, tmp_path):
    write_video(tmp_path / "clip.mov", render_pan(create_texture(0, (320, 240)), 5))
    upload_file(client, "IMG_1.JPG", create_canopy_jpeg())
    response = upload_file(client, "img_1.mov", (tmp_path / "clip.mov").read_bytes(), "videos")
    assert response.status_code == 409
    assert "Live Photo" in response.json()["detail"]


def test_invalid_upload_is_rejected_under_its_own_name(client):
    overlay = encode_jpeg(create_texture(0), is_overlay=True)
    for name, content, endpoint, expected_message in [
        ("text.mp4", b"text", "videos", "text.mp4: not a readable video"),
        ("notes.txt", b"text", "videos", "notes.txt: is not named as a video"),
        ("overlay.jpg", overlay, "photos", "overlay.jpg: is an overlay"),
    ]:
        response = upload_file(client, name, content, endpoint)
        assert response.status_code == 422
        assert response.json()["detail"].startswith(expected_message)


def test_upload_beyond_the_file_limit_is_rejected(client, tmp_path, monkeypatch):
    monkeypatch.setattr("drupe.web.workspace.file_repository.MAX_FILE_COUNT", 1)
    assert upload_file(client, "a.jpg", create_canopy_jpeg()).is_success
    assert upload_file(client, "b.jpg", create_canopy_jpeg(3)).status_code == 413
    assert len(list((tmp_path / "work/files").iterdir())) == 1


def list_stored_names(client):
    return [file["name"] for file in client.get("/work").json()["files"]]


def test_live_photo_still_replaces_its_clip(client, tmp_path):
    write_video(tmp_path / "clip.mov", render_pan(create_texture(0, (320, 240)), 5))
    upload_file(client, "IMG_1.MOV", (tmp_path / "clip.mov").read_bytes(), "videos").raise_for_status()
    assert upload_file(client, "IMG_1.JPG", create_canopy_jpeg()).json()["replaced"] == ["IMG_1.MOV"]
    assert list_stored_names(client) == ["IMG_1.JPG"]


@pytest.mark.parametrize("order", [1, -1])
def test_original_is_stored_instead_of_its_edit(client, order):
    image = create_texture(0)
    for name, content in [("IMG_0001.JPG", encode_jpeg(image)), ("IMG_E0001.JPG", encode_jpeg(image // 2))][::order]:
        upload_file(client, name, content)
    upload_file(client, "IMG_0001.png", encode_jpeg(create_texture(1))).raise_for_status()
    assert sorted(list_stored_names(client)) == ["IMG_0001.JPG", "IMG_0001.png"]


@pytest.mark.parametrize("numbers", [(1, 2, 3), (3, 1, 2)])
def test_chapters_are_joined_in_any_upload_order(client, tmp_path, numbers):
    for number in numbers:
        path = tmp_path / f"GX0{number}0007.MP4"
        write_video(path, ((index / 30, np.full((64, 96, 3), 50 * number, np.uint8)) for index in range(4)))
        upload_file(client, f"row/{path.name}", path.read_bytes(), "videos").raise_for_status()
    assert upload_file(client, f"row/{path.name}", path.read_bytes(), "videos").status_code == 409
    assert list_stored_names(client) == ["row/GX010007.MP4 + GX020007.MP4 + GX030007.MP4"]
    (stored_path,) = (tmp_path / "work/files").iterdir()
    levels = [frame.to_array().mean() for frame in VideoReader(stored_path).read_frames()]
    assert levels == pytest.approx(np.repeat([50, 100, 150], 4), abs=4)


def test_damaged_image_is_named_and_not_counted(client):
    content = create_canopy_jpeg()[:8000] + b"\xff\xd9"
    upload_file(client, "cut.jpg", content).raise_for_status()
    (file,) = count_with_model(client)
    assert file["count"] is None
    assert file["fault"].startswith("cut.jpg: cannot be read: it is cut off or damaged")
    response = client.post("/api/detect", files={"photo": ("cut.jpg", content)}, data={"fruit": "litchi"})
    assert response.status_code == 422
    assert response.json()["detail"].startswith(file["fault"])  # the API adds the decoder's reason
