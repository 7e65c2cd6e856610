"""Tests of training in the app, with a stand-in process."""

import csv
import io
import re
import zipfile
from pathlib import Path

from page_support import DESKTOP, click_button, create_survey, verify_layout
from playwright.sync_api import expect
from serving import correct_annotations, wait_until_counted


def fetch_estimate(server):
    archive = zipfile.ZipFile(io.BytesIO(server.client.get("/work/tables.zip").raise_for_status().content))
    row = next(csv.DictReader(archive.read("drupe-tables/blocks.csv").decode("utf-8-sig").splitlines()))
    return [float(row[column]) for column in ("fruit", "fruit_low", "fruit_high")]


def test_training_can_be_cancelled_offers_only_a_better_model_and_keeps_the_estimate(server, open_page):
    files = create_survey(server, 9)
    server.client.put("/work/blocks/trees", json={"block": "", "text": "100"})
    for number in (1, 2, 3):
        server.client.put("/work/hand-count", json={"block": "", "tree": str(number), "text": str(20 + number)})
    for file in files[:8]:
        correct_annotations(server.client, file, is_reviewed=True)
    root = Path(server.client.get("/work/setup").json()["folder"])
    page = open_page(f"{server.url}/#improve", DESKTOP)
    status = page.locator(".training-status")

    page.get_by_label("Train for").select_option("60")
    click_button(page, "Train a model")
    expect(status).to_contain_text("Training…")
    verify_layout(page, "training")
    click_button(page, "Cancel")
    expect(status).to_be_empty()
    assert list((root / "incoming").iterdir()) == []

    page.get_by_label("Train for").select_option("5")  # gives a model that detects nothing
    click_button(page, "Train a model")
    expect(status).to_contain_text(re.compile("On 2 checked photos.*by 0.0 fruit.*no better"))
    expect(page.get_by_role("radio", name="my-litchi")).to_have_count(0)

    for file in files[:8]:
        correct_annotations(server.client, file, remove_count=file["count"] - 1, is_reviewed=True)
    expected_estimate = fetch_estimate(server)
    click_button(page, "Train a model")
    expect(status).to_contain_text("and by 1.0 after. The new model is my-litchi.")
    verify_layout(page, "trained")
    (dataset_directory,) = root.glob("models/*/dataset")
    assert [len(list(dataset_directory.glob(f"images/{split}/*"))) for split in ("train", "val", "test")] == [5, 1, 0]
    click_button(page, "Count with it")
    expect(page.get_by_role("radio", name="my-litchi")).to_be_checked()
    assert [file["model_count"] for file in wait_until_counted(server.client)["files"]] == [0] * 9
    assert fetch_estimate(server) == expected_estimate
