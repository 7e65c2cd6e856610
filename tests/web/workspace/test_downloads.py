import io
import json
import re
import zipfile

import numpy as np
import pytest
from PIL import ExifTags, Image
from serving import correct_annotations, count_with_model, create_canopy_jpeg, upload_file, wait_until_counted

from drupe.datasets.reader import read_dataset
from drupe.synthetic.canopy import draw_canopy


def download_archive(client, name):
    return zipfile.ZipFile(io.BytesIO(client.get(f"/work/{name}").raise_for_status().content))


def get_estimated_fruit_count(client):
    estimate = json.loads(download_archive(client, "tables.zip").read("drupe-tables/estimate.json"))
    return estimate["farm"]["fruit"]["estimate"]


@pytest.fixture
def surveyed_files(client):
    """One image each of six trees in a block of 100. The first three have a manual count of twice the predicted."""
    for index in range(6):
        upload_file(client, f"IMG_{index + 8}.jpg", create_canopy_jpeg(10 + index, index))
    files = count_with_model(client)
    client.post("/work/assign/in-order", json={"block": "A", "text": "1"})
    client.put("/work/blocks/trees", json={"block": "a", "text": "100"})
    for tree_number, file in enumerate(files[:3], 1):
        body = {"block": "A", "row": "", "tree": f"0{tree_number}", "text": str(2 * file["count"])}
        client.put("/work/hand-count", json=body)
    return files


def test_estimate_uses_corrections_only_once_the_whole_block_is_reviewed(client, surveyed_files):
    predicted_counts = np.array([file["count"] for file in surveyed_files])
    for file in surveyed_files[:3]:
        correct_annotations(client, file, remove_count=4, is_reviewed=True)
    assert get_estimated_fruit_count(client) == pytest.approx(100 * 2 * predicted_counts.mean())
    assert "3 of 6 views are not checked" in client.get("/work/report").text

    for file in surveyed_files[3:]:
        correct_annotations(client, file, remove_count=1, is_reviewed=True)
    corrected_counts = predicted_counts - [4, 4, 4, 1, 1, 1]
    factor = 2 * predicted_counts[:3].sum() / corrected_counts[:3].sum()
    assert get_estimated_fruit_count(client) == pytest.approx(100 * factor * corrected_counts.mean())


def test_chinese_report_contains_no_english(client, surveyed_files):
    correct_annotations(client, surveyed_files[0], remove_count=1)
    for name, seed in (("B/1/1.jpg", 7), ("B/2/2.jpg", 8), ("C/1/3.jpg", 9), ("A/6/4.jpg", 10)):
        upload_file(client, name, create_canopy_jpeg(5, seed))
    upload_file(client, "B/3/5.jpg", create_canopy_jpeg(5, 11)[:9000])
    client.post("/work/assign/by-folders")
    upload_file(client, "6.jpg", create_canopy_jpeg(5, 12))
    wait_until_counted(client)
    readiness = client.get("/work/readiness", headers={"accept-language": "zh-CN"})
    assert readiness.json()["detail"].startswith("地块 B 尚未")

    for block in "BC":
        client.put("/work/blocks/trees", json={"block": block, "text": "50"})
    client.put("/work/blocks/fruit_grams", json={"block": "A", "text": "20"})
    client.put("/work/outlook/drop_percent", json={"text": "5 %"})
    client.put("/work/borrow-factor", json={"is_on": True})
    html = client.get("/work/report?language=zh-Hans").text
    text = re.sub(r"<style>.*</style>|<[^>]*>", "", html, flags=re.S)
    assert html.count("<li>") >= 7
    assert set(re.findall(r"[A-Za-z]{2,}", text)) == {"Drupe", "jpg"}


def test_downloads_sanitize_file_names(client):
    upload_file(client, "../../..\\..\\escape.sh", create_canopy_jpeg(3))
    upload_file(client, "=cmd|x/树 1.jpg", create_canopy_jpeg())
    for file in count_with_model(client):
        correct_annotations(client, file, is_reviewed=True)
    assert "\n'=cmd|x" in client.get("/work/counts.csv").text
    image_names = [name for name in download_archive(client, "labels.zip").namelist() if "images" in name]
    assert image_names == ["drupe-labels/images/_escape.jpg", "drupe-labels/images/树_1.jpg"]


def test_preview_and_labels_follow_the_exif_orientation(client, tmp_path):
    image, ground_truth = draw_canopy("litchi", 6, (400, 300), 28)
    exif, stream = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(image)).save(stream, "JPEG", exif=exif, quality=95)
    upload_file(client, "rotated.jpg", stream.getvalue())
    (file,) = count_with_model(client)
    correct_annotations(client, file, is_reviewed=True)
    assert Image.open(io.BytesIO(client.get(f"/work/files/{file['id']}/full.jpg").content)).size == (400, 300)

    download_archive(client, "labels.zip").extractall(tmp_path / "dataset")
    centers_xy = read_dataset(tmp_path / "dataset").images[0].boxes.center_xy
    assert np.linalg.norm(ground_truth.center_xy[:, None] - centers_xy, axis=2).min(1).max() < 4
