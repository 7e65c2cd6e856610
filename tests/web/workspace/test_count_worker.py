import errno

from serving import count_with_model, create_canopy_jpeg, upload_file, wait_until

import drupe
from drupe.media.video import write_video
from drupe.synthetic.canopy import draw_canopy
from drupe.synthetic.row_video import render_pan


def test_worker_reports_a_truncated_image_in_each_language_and_counts_the_rest(client):
    upload_file(client, "truncated.jpg", create_canopy_jpeg()[:9000])
    upload_file(client, "valid.jpg", create_canopy_jpeg(8))
    truncated_file, valid_file = count_with_model(client)
    assert truncated_file["count"] is None
    assert truncated_file["fault"].startswith("truncated.jpg: cannot be read")
    assert valid_file["count"] == 8
    chinese_error = client.get("/work", headers={"accept-language": "zh-CN"}).json()["files"][0]["fault"]
    assert chinese_error.startswith("truncated.jpg\uff1a无法读取")


def test_worker_counts_a_video_and_stores_its_overlay(client, tmp_path):
    write_video(tmp_path / "row.mp4", render_pan(draw_canopy("litchi", 4, (320, 240), 26)[0], 30))
    upload_file(client, "row.mp4", (tmp_path / "row.mp4").read_bytes(), "videos").raise_for_status()
    (file,) = count_with_model(client)
    assert file["fault"] is None
    assert file["count"] == len(drupe.count_video(drupe.load("litchi"), tmp_path / "row.mp4")) > 0
    assert client.get(f"/work/files/{file['id']}/counted.mp4").content[4:8] == b"ftyp"


def test_worker_pauses_on_a_storage_error_and_resumes(client, monkeypatch):
    def raise_disk_full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    upload_file(client, "a.jpg", create_canopy_jpeg(8))
    with monkeypatch.context() as patch:
        patch.setattr("drupe.web.workspace.file_repository.FileRepository.save_count", raise_disk_full)
        client.put("/work/model", json={"name": "litchi"})
        error = wait_until(lambda: client.get("/work").json()["fault"])
    assert error == "the disk cannot be used: No space left on device"
    client.put("/work/model", json={"name": "litchi"})
    wait_until(lambda: client.get("/work").json()["fault"] is None)
    assert client.get("/work").json()["files"][0]["count"] == 8
