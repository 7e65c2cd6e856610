"""Tests of the page with imprecise input, renames, recounts and broken files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from page_support import (
    DESKTOP,
    ENGLISH_PHONE,
    FRUIT_COUNT,
    PHONE,
    click_button,
    convert_to_page_point,
    create_survey,
    fetch_annotation_centers,
    fetch_state,
    get_annotations_path,
    get_field,
    upload_and_count,
    upload_canopies,
    verify_layout,
    wait_for_editor,
)
from playwright.sync_api import expect
from serving import create_canopy_jpeg, upload_file
from support import create_texture

from drupe.detection.model_card import resolve_model
from drupe.media.encoding import encode_jpeg
from drupe.media.video import write_video
from drupe.synthetic.row_video import render_pan


def test_dragged_thumbnail_is_not_uploaded(server, open_page):
    upload_canopies(server, "a-long-name-of-a-directory/and-of-the-file-IMG_0001.jpg")
    page = open_page(server.url, DESKTOP)
    page.evaluate("addEventListener('drop', () => (window.hasDropped = true))")
    page.locator(".thumbnail img").hover()
    box = page.locator(".thumbnail").bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2 + 30, box["y"] + box["height"] / 2, steps=10)
    assert page.locator(".file-grid .name").evaluate("name => name.scrollWidth <= name.clientWidth")
    page.mouse.up()
    assert not page.evaluate("window.hasDropped")
    assert len(fetch_state(server)["files"]) == 1


def test_directory_dialog_keeps_blocks_apart_and_skips_stray_file(server, open_page):
    upload_canopies(server, "North/1/1/a.jpg", "North/1/2/a.jpg", "North/stray.jpg")
    page = open_page(f"{server.url}/#trees", DESKTOP)
    click_button(page, "Use folder names")
    expect(page.locator("dialog b")).to_have_text(["Block North · Row 1 · Tree 1", "Left without a tree"])
    click_button(page, "Use these names")
    expect(page.locator(".manual-counts li")).to_have_count(2)
    upload_file(server.client, "South/1/7/a.jpg", create_canopy_jpeg(3))
    expect(page.get_by_text("Photos with no tree yet: 2")).to_be_visible()
    click_button(page, "Use folder names")
    page.get_by_role("dialog").get_by_label("1", exact=True).select_option("")
    click_button(page, "Use these names")
    expect(page.locator(".manual-counts b")).to_have_text(
        ["Block North · Row 1 · Tree 1", "Block North · Row 1 · Tree 2", "Block South · Tree 7"]
    )


def test_measurements_follow_renamed_blocks_and_trees(server, open_page):
    create_survey(server, 2)
    page = open_page(f"{server.url}/#trees", DESKTOP)
    get_field(page, "Whole orchard", "Bearing trees").fill("500")
    get_field(page, "Tree 1", "Hand count").fill("40")
    for name in ("1/a.jpg", "2/a.jpg"):
        get_field(page, name, "Block").fill("East")
    page.keyboard.press("Enter")
    expect(get_field(page, "Block East", "Bearing trees")).to_have_value("500")
    for old_name, label, text in (("Block East", "Block", "Block A"), ("Block A · Tree 1", "Tree", "9")):
        click_button(page, f"Rename {old_name}")
        page.get_by_role("dialog").get_by_label(label).fill(text)
        page.keyboard.press("Enter")
    expect(page.locator(".manual-counts b")).to_have_text(["Block A · Tree 2", "Block A · Tree 9"])
    expect(get_field(page, "Tree 9", "Hand count")).to_have_value("40")
    expect(get_field(page, "Block A", "Bearing trees")).to_have_value("500")
    click_button(page, "Rename Block A · Tree 9")
    page.get_by_role("dialog").get_by_label("Tree").fill("02")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_contain_text("is in use")


def test_trees_step_flags_view_counts_and_suits_touch(server, open_page):
    upload_canopies(server, "1/a.jpg", "1/b.jpg", "2/a.jpg", "3/a.jpg")
    server.client.post("/work/assign/by-folders")
    page = open_page(server.url, ENGLISH_PHONE)
    assert page.get_by_role("button", name="Remove 1/a.jpg").bounding_box()["height"] >= 44
    page.get_by_role("link", name="Trees", exact=True).click()
    expect(page.get_by_role("group", name="1/b.jpg")).to_contain_text("Photos of this tree: 2. The others have 1.")
    expect(page.locator(".rows.scrollable")).to_have_css("overflow-y", "visible")
    assert min(page.locator("input:visible, button:visible").evaluate_all("all => all.map(e => e.offsetHeight)")) >= 44
    verify_layout(page, "view-counts")
    get_field(page, "1/b.jpg", "Tree").fill("4")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The others have")).to_have_count(0)
    page.reload()
    expect(get_field(page, "Tree 1", "Hand count")).to_be_in_viewport()


def test_check_step_orders_by_doubt_skips_broken_file_and_ignores_repeated_done(server, open_page):
    upload_file(server.client, "broken.jpg", create_canopy_jpeg(20)[:9000])
    upload_file(server.client, "dark.jpg", encode_jpeg(np.full((300, 400, 3), 10, np.uint8)))
    upload_canopies(server, "a.jpg", "b.jpg")
    page = open_page(server.url, DESKTOP)
    expect(page.locator(".file-grid")).to_contain_text("broken.jpg: cannot be read: it is cut off or damaged")
    page.get_by_role("link", name="Check", exact=True).click()
    expect(page.locator("aside .caution")).to_contain_text("very dark")
    expect(page.locator(".file-navigation small")).to_have_text("1 of 3")
    page.get_by_role("button", name="Done, next photo").dblclick(delay=50)
    expect(page.locator("aside h1")).to_have_text("b.jpg")  # has more fruit, and so more uncertainty
    expect(page.get_by_role("button", name="Done, next photo")).to_be_enabled()
    page.keyboard.press("Enter")
    page.reload()
    expect(page.locator("aside h1")).to_have_text("b.jpg")
    expect(page.get_by_text("Photos checked: 1 of 3")).to_be_visible()
    assert [(file["name"], file["corrections"]) for file in fetch_state(server)["files"] if file["is_checked"]] == [
        ("dark.jpg", 0)
    ]


@pytest.mark.parametrize(("device", "fruit_size_px"), [(DESKTOP, 40), (PHONE, 10)], ids=["line", "near-small-ring"])
def test_editor_removes_ring_on_imprecise_input(device, fruit_size_px, server, open_page):
    file = upload_and_count(server, create_canopy_jpeg(3))
    body = server.client.get(get_annotations_path(file)).json()
    body["marks"] = [{"xyxy": [200 - fruit_size_px, 140, 200, 140 + fruit_size_px], "label": "litchi"}]
    server.client.put(get_annotations_path(file), json=body).raise_for_status()
    page = open_page(f"{server.url}/#check", device)
    wait_for_editor(page)
    x, y = convert_to_page_point(page, np.array([200, 140 + fruit_size_px / 2]))
    (page.touchscreen.tap if device is PHONE else page.mouse.click)(x + 3, y)
    expect(page.locator(".total b")).to_have_text("0")


def test_live_photo_clip_counts_once_if_added_first(server, open_page, tmp_path):
    write_video(tmp_path / "IMG_1.MOV", render_pan(create_texture(0, (320, 240)), 5))
    (tmp_path / "IMG_1.JPG").write_bytes(create_canopy_jpeg())
    page = open_page(server.url, DESKTOP)
    for name in ("IMG_1.MOV", "IMG_1.JPG"):
        page.locator("input[multiple]").set_input_files(tmp_path / name)
        expect(page.locator(".file-grid .name")).to_have_text([name])


def test_added_ring_keeps_its_neighbor_and_csv_omits_stale_counts(server, open_page):
    file = upload_and_count(server, create_canopy_jpeg(FRUIT_COUNT))
    model_directory = resolve_model("litchi").directory
    card = json.loads((model_directory / "card.json").read_bytes()) | {"threshold": 1.0}  # detects nothing
    model_files = {"card": json.dumps(card).encode(), "graph": (model_directory / "model.onnx").read_bytes()}
    server.client.post("/work/models", data={"name": "blind"}, files=model_files).raise_for_status()
    page = open_page(f"{server.url}/#check", DESKTOP)
    wait_for_editor(page)
    page.keyboard.down("Shift")
    page.mouse.click(*convert_to_page_point(page, fetch_annotation_centers(server, file)[0] + 4))
    page.keyboard.up("Shift")
    page.get_by_role("link", name="Photos", exact=True).click()
    for model_name, expected_count in (("blind", 1), ("Litchi", FRUIT_COUNT + 1), ("blind", 1)):
        page.get_by_role("radio", name=model_name, exact=True).check()
        expect(page.locator(".badge")).to_have_text(str(expected_count))

    # Without its model, the worker pauses, and the file stays pending.
    root = Path(server.client.get("/work/setup").json()["folder"])
    shutil.rmtree(next(path for path in root.glob("models/*/name.txt") if path.read_text() == "blind").parent)
    server.client.put(f"/work/files/{file['id']}/region", json={"region": None}).raise_for_status()
    with page.expect_download() as download:
        click_button(page, "Counts (CSV)")
    assert download.value.path().read_text("utf-8").splitlines()[1] == "tree.jpg,,,,,,0,,,waiting to be counted"
