"""End-to-end tests of the page in Chromium."""

import json
import os
import re
import shutil
import zipfile

import numpy as np
import pytest
from page_support import (
    CHINESE_CATALOG,
    DESKTOP,
    FRUIT_COUNT,
    IMAGE_SIZE_WH,
    PHONE,
    convert_to_page_point,
    fetch_annotation_centers,
    fetch_annotations,
    fetch_state,
    find_background_point,
    get_annotations_path,
    upload_and_count,
    verify_layout,
    wait_for_editor,
)
from playwright.sync_api import expect
from serving import ServerProcess, create_canopy_jpeg, wait_until_counted
from support import save_text

import drupe
from drupe.datasets.reader import read_dataset
from drupe.detection.model_card import resolve_model
from drupe.media.encoding import encode_jpeg
from drupe.media.video import write_video
from drupe.synthetic.canopy import draw_canopy
from drupe.synthetic.row_video import render_pan


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop-english", "phone-chinese"])
def test_page_workflow_from_upload_to_yield_and_custom_model(device, server, open_page, tmp_path):
    def t(template, *values):
        return (CHINESE_CATALOG[template] if device is PHONE else template).format(*values)

    def click_control(name, role="button"):
        page.get_by_role(role, name=t(name), exact=True).click()

    def choose_directory(button_name, path):
        with page.expect_file_chooser() as chooser:
            click_control(button_name)
        chooser.value.set_files(path)

    def fill_field(group_name, label, text):
        page.get_by_role("group", name=group_name).get_by_label(t(label)).fill(text)
        page.keyboard.press("Tab")

    counts = [8, 11, 14, 17, 20]
    for index, count in enumerate(counts):
        image_path = tmp_path / f"farm/东坡/{index + 1}/IMG_{index + 1}.jpg"
        image_path.parent.mkdir(parents=True)
        image_path.write_bytes(create_canopy_jpeg(count, seed=index))
    save_text(tmp_path / "farm/notes.txt", "not a photo")
    server.client.put("/work/model", json={"name": "mango"})
    page = open_page(server.url, device)
    tap_point = page.touchscreen.tap if device is PHONE else page.mouse.click
    total, save_status = page.locator(".total b"), page.locator(".save-status")

    # Photos
    page.get_by_role("radio", name=t("Litchi")).check()
    verify_layout(page, "0-start")
    choose_directory("Add a folder", tmp_path / "farm")
    expect(page.locator(".badge")).to_have_text(list(map(str, counts)))
    expect(page.locator(".warning")).to_contain_text("farm/notes.txt")
    verify_layout(page, "1-photos")

    # Check
    click_control("Check the fruit", "link")
    page.get_by_label(t("Order")).select_option("name")
    page.goto(f"{server.url}/#check/{fetch_state(server)['files'][0]['id']}")
    expect(total).to_have_text(str(counts[0]))
    wait_for_editor(page)
    centers = fetch_annotation_centers(server, wait_until_counted(server.client)["files"][0])
    background_xy = find_background_point(centers)
    for image_xy, count_change in ((centers[0], -1), (centers[1], -2), (background_xy, -1)):
        tap_point(*convert_to_page_point(page, image_xy))
        expect(total).to_have_text(str(counts[0] + count_change))
    click_control("Undo")
    expect(total).to_have_text(str(counts[0] - 2))
    click_control("Redo")
    expect(save_status).to_have_text(t("Saved"))
    verify_layout(page, "2-check")
    page.reload()
    expect(page.locator(".count-summary")).to_contain_text(t("Model {0} · added {1} · removed {2}", counts[0], 1, 2))
    for file_number in range(1, 6):
        expect(page.locator(".file-navigation small")).to_have_text(t("{0} of {1}", file_number, 5))
        expect(save_status).to_have_text(t("Saved"))
        click_control("Done, next photo")
    corrected_counts = [counts[0] - 1, *counts[1:]]

    # Trees
    click_control("Use folder names")
    verify_layout(page, "3-folders")
    click_control("Use these names")
    fill_field(t("Tree {0}", 1), "Hand count", "many")
    expected_error = "人工计数必须" if device is PHONE else "'many'"
    expect(page.locator(".manual-counts .error").first).to_contain_text(expected_error)
    for tree_number, text in enumerate(["\uff12\uff10", "27", "33"], 1):  # the first is 20 in full-width digits
        fill_field(t("Tree {0}", tree_number), "Hand count", text)
    block_name = t("Block {0}", "东坡")
    fill_field(block_name, "Bearing trees", "1 200")
    fill_field(block_name, "Area in hectares", "2,5")
    fill_field(block_name, "Weights of single fruit, in grams", "21 19,5 23")
    expect(page.locator(".block-row")).to_contain_text(t("Weighed: {0} · mean {1} g", 3, 21.2))
    verify_layout(page, "3-trees")

    # Yield
    click_control("See the yield", "link")
    expected_total = 1200 * (20 + 27 + 33) / sum(corrected_counts[:3]) * np.mean(corrected_counts)
    expect(page.frame_locator("iframe").locator(".summary b").last).to_have_text(f"{round(expected_total, -2):,.0f}")
    expect(page.get_by_text(t("Working out the yield…"))).to_be_hidden()
    verify_layout(page, "4-yield")

    # Improve
    click_control("Improve", "link")
    page.locator("details").evaluate("details => (details.open = true)")
    with page.expect_download() as download:
        click_control("Labelled photos")
    zipfile.ZipFile(download.value.path()).extractall(tmp_path)
    dataset = read_dataset(tmp_path / "drupe-labels")
    assert dataset.classes == ["litchi"]
    assert [len(image.boxes) for image in dataset.images] == corrected_counts
    assert dataset.images[0].boxes.center_xy[-1] == pytest.approx(background_xy, abs=1.5)

    model_name = f"model-{device['locale']}"
    model_directory = shutil.copytree(resolve_model("litchi").directory, tmp_path / model_name)
    card = json.loads((model_directory / "card.json").read_bytes())
    save_text(model_directory / "card.json", json.dumps(card | {"threshold": 1.0}))  # detects nothing
    choose_directory("Add a model folder", model_directory)
    expect(page.get_by_role("radio", name=model_name)).to_be_checked()
    files = wait_until_counted(server.client)["files"]
    assert [file["model_count"] for file in files] == [0] * 5
    assert [file["count"] for file in files] == corrected_counts
    verify_layout(page, "5-improve")
    assert all(page.locator("pre span").evaluate_all("spans => spans.map(span => span.getClientRects().length == 1)"))
    page.get_by_role("radio", name=t("Litchi")).check()
    page.get_by_role("button", name=t("Remove {0}", model_name)).click()
    click_control("Remove")
    expect(page.get_by_role("radio", name=model_name)).to_have_count(0)


def test_editor_handles_keyboard_wheel_and_drag_on_dense_12_megapixel_image(server, open_page):
    image_size_wh, tile = np.array([4000, 3000]), draw_canopy("litchi", 52, (1000, 1000), 40)[0]
    file = upload_and_count(server, encode_jpeg(np.tile(tile, (3, 4, 1))))
    count = file["count"]
    assert count == 12 * 52
    page = open_page(f"{server.url}/#check", DESKTOP)
    total = page.locator(".total b")
    wait_for_editor(page)
    while page.evaluate("document.activeElement.tagName") != "CANVAS":
        page.keyboard.press("Tab")
    for key in ("Equal", "Equal", "Equal", "n", "n", "Enter", "n", "Enter", "Control+z"):
        page.keyboard.press(key)
    expect(total).to_have_text(str(count - 1))
    expect(page.locator("canvas")).to_have_attribute("data-preview", "full")
    verify_layout(page, "keyboard")

    centers = fetch_annotation_centers(server, file)
    target_index = np.linalg.norm(centers - [1500, 1000], axis=1).argmin()
    x, y = convert_to_page_point(page, centers[target_index], image_size_wh)
    page.keyboard.press("0")
    page.mouse.move(x, y)
    page.mouse.wheel(0, -700)
    page.mouse.down()
    page.mouse.move(x + 150, y + 90, steps=5)
    page.mouse.up()
    expect(total).to_have_text(str(count - 1))
    page.mouse.click(x + 155, y + 90)
    expect(total).to_have_text(str(count - 2))
    expect(page.locator(".save-status")).to_have_text("Saved")
    is_removed = np.array([annotation["state"] == "removed" for annotation in fetch_annotations(server, file)])
    assert is_removed[target_index]
    assert is_removed.sum() == 2
    assert centers[is_removed, 0].min() == np.sort(centers[:, 0])[1], "N, N, Enter removes the second from the left"


def test_editor_resizes_added_annotation_and_discards_corrections(server, open_page):
    file = upload_and_count(server, create_canopy_jpeg(FRUIT_COUNT))
    detections = fetch_annotations(server, file)
    page = open_page(f"{server.url}/#check", DESKTOP)
    save_status = page.locator(".save-status")
    wait_for_editor(page)
    page.mouse.click(*convert_to_page_point(page, find_background_point(fetch_annotation_centers(server, file))))
    page.get_by_role("button", name="Larger ring").click()
    expect(save_status).to_have_text("Saved")
    sizes_wh = drupe.Detections.from_arrays([box["xyxy"] for box in fetch_annotations(server, file)]).size_wh
    assert len(sizes_wh) == FRUIT_COUNT + 1
    assert np.abs(sizes_wh[:-1, 0] - sizes_wh[-1, 0] / 1.15).min() < 0.2, "the initial size is a neighbor's"

    page.get_by_role("button", name="Discard corrections").click()
    expect(page.locator(".total b")).to_have_text(str(FRUIT_COUNT))
    expect(save_status).to_have_text("Saved")
    assert fetch_annotations(server, file) == detections


def test_editor_pinch_zooms_without_editing(server, open_page):
    file = upload_and_count(server, create_canopy_jpeg(FRUIT_COUNT))
    page = open_page(f"{server.url}/#check", PHONE)
    wait_for_editor(page)
    image_center = IMAGE_SIZE_WH / 2
    x, y = convert_to_page_point(page, image_center)
    devtools = page.context.new_cdp_session(page)
    for event_type, offset in (("touchStart", 30), ("touchMove", 60), ("touchMove", 90), ("touchEnd", 0)):
        touch_points = [{"x": x + sign * offset, "y": y, "id": sign + 1} for sign in (-1, 1) if offset]
        devtools.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})
    assert server.client.get(get_annotations_path(file)).json()["revision"] == file["revision"]

    centers = fetch_annotation_centers(server, file)
    target_xy = centers[np.abs(centers - image_center).max(1).argmin()]
    page.touchscreen.tap(*convert_to_page_point(page, image_center + 3 * (target_xy - image_center)))
    expect(page.locator(".total b")).to_have_text(str(FRUIT_COUNT - 1))


def test_page_escapes_dropped_file_names_and_plays_video(server, open_page, tmp_path):
    image_path, video_path = tmp_path / "<img src=x onerror=alert(1)>.jpg", tmp_path / "row.mp4"
    image_path.write_bytes(create_canopy_jpeg())
    write_video(video_path, render_pan(draw_canopy("litchi", 6, (480, 240), 26)[0], 30))
    server.client.put("/work/model", json={"name": "litchi"})
    page = open_page(server.url, DESKTOP)
    expect(page.locator(".drop-zone")).to_be_visible()
    drag_data = {"items": [], "files": [str(image_path), str(video_path)], "dragOperationsMask": 1}
    devtools = page.context.new_cdp_session(page)
    for event_type in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": event_type, "x": 300, "y": 250, "data": drag_data})
    expect(page.locator(".file-grid .name")).to_have_text([image_path.name, video_path.name])
    expect(page.locator(".badge").last).to_have_text("6")
    page.get_by_role("button", name="中文").click()
    page.get_by_role("link", name="row.mp4").click()
    expect(page.locator("video")).to_have_js_property("videoWidth", 240)
    page.reload()
    expect(page.get_by_role("link", name=CHINESE_CATALOG["Photos"])).to_be_visible()
    verify_layout(page, "video")


def test_page_paginates_files_and_confirms_removal(server, open_page):
    for index in range(61):
        jpeg = encode_jpeg(np.full((16, 16 + index, 3), 90, np.uint8))
        server.client.post("/work/photos", params={"name": f"{index}.jpg"}, content=jpeg)
    page = open_page(server.url, DESKTOP)
    page.get_by_role("link", name="55.jpg").scroll_into_view_if_needed()
    scroll_y = page.evaluate("scrollY")
    page.get_by_role("link", name="55.jpg").click()
    expect(page.locator(".viewer")).to_be_visible()
    page.go_back()
    page.reload()
    expect(page.get_by_role("link", name="55.jpg")).to_be_in_viewport()
    assert page.evaluate("scrollY") == scroll_y > 0
    page.get_by_role("button", name="Next page").click()
    page.get_by_role("link", name="60.jpg").click()
    page.go_back()
    page.reload()
    expect(page.locator(".file-grid .name")).to_have_text(["60.jpg"])
    for choice in ("Cancel", "Remove"):
        page.get_by_role("button", name="Remove 60.jpg").click()
        page.get_by_role("dialog").get_by_role("button", name=choice).click()
        expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.locator(".file-grid .name")).to_have_count(60)
    expect(page.locator(".pagination")).to_be_hidden()


def test_api_docs_work_offline(server, open_page, tmp_path):
    page = open_page(f"{server.url}/docs", DESKTOP)
    expect(page.locator(".opblock-summary-path")).to_have_text(
        [re.compile(name) for name in ("health", "detect", "locate", "estimate")]
    )
    (image_path := tmp_path / "tree.jpg").write_bytes(create_canopy_jpeg(FRUIT_COUNT))
    page.get_by_text("/api/detect").click()
    page.get_by_role("button", name="Try it out").click()
    page.locator("input[type=file]").set_input_files(image_path)
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text(f'"count": {FRUIT_COUNT},')
    verify_layout(page, "docs")


def test_page_authenticates_by_link_and_saves_corrections_after_server_restart(open_page, tmp_path):
    token = "a-user-supplied-token"
    arguments, environment = (tmp_path / "work", "--host", "0.0.0.0"), os.environ | {"DRUPE_TOKEN": token}
    with ServerProcess(*arguments, env=environment) as first_server:
        first_server.client.headers["Authorization"] = f"Bearer {token}"
        file = upload_and_count(first_server, create_canopy_jpeg(FRUIT_COUNT))
        centers = fetch_annotation_centers(first_server, file)
        page = open_page(first_server.link, PHONE | {"locale": "en"})
        assert page.url == f"{first_server.url}/"
        page.get_by_role("button", name="Open on a phone").click()
        expect(page.get_by_role("img", name="QR code").first).to_be_visible()
        page.get_by_role("button", name="Close").click()

        save_status = page.locator(".save-status")
        page.get_by_role("link", name="Check", exact=True).click()
        wait_for_editor(page)
        page.touchscreen.tap(*convert_to_page_point(page, centers[0]))
        expect(page.locator(".total b")).to_have_text(str(FRUIT_COUNT - 1))
        expect(save_status).to_have_text("Saved")
        first_server.client.put("/work/model", json={"name": "litchi"})
        wait_until_counted(first_server.client)
        page.reload()
        wait_for_editor(page)

    page.touchscreen.tap(*convert_to_page_point(page, centers[1]))
    expect(page.locator("#error-banner")).to_contain_text("cannot be reached")
    with ServerProcess(*arguments, port=first_server.port, env=environment):
        expect(save_status).to_have_text("Saved")
        page.reload()
        expect(page.locator(".count-summary")).to_contain_text(f"Model {FRUIT_COUNT} · added 0 · removed 2")
