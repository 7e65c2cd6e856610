"""Tests of the page with a network that fails."""

import re

import numpy as np
from page_support import (
    DESKTOP,
    ENGLISH_PHONE,
    FRUIT_COUNT,
    click_button,
    convert_to_page_point,
    create_survey,
    drop_first_response,
    fetch_annotation_centers,
    fetch_state,
    find_background_point,
    get_field,
    upload_and_count,
    verify_layout,
    wait_for_condition,
    wait_for_editor,
)
from playwright.sync_api import expect
from serving import count_with_model, create_canopy_jpeg

from drupe.media.encoding import encode_jpeg


def list_manual_counts(server):
    return [tree["counted"] for tree in fetch_state(server)["trees"]]


def test_outbox_sends_manual_counts_after_network_cut_rename_and_reload(server, open_page):
    create_survey(server)
    page = open_page(f"{server.url}/#trees", ENGLISH_PHONE)
    expect(get_field(page, "Tree 1", "Hand count")).to_be_visible()
    page.context.set_offline(True)
    for number in (1, 2, 3):
        get_field(page, f"Tree {number}", "Hand count").fill(f"{number}0")
        page.keyboard.press("Enter")
    expect(page.locator("#error-banner")).to_contain_text("to be sent: 3")
    verify_layout(page, "offline")
    for step in ("Photos", "Trees"):
        page.get_by_role("link", name=step, exact=True).click()
    expect(get_field(page, "Tree 3", "Hand count")).to_have_value("30")
    server.client.post("/work/rename/block", json={"old": {"block": ""}, "new": {"block": "A"}}).raise_for_status()
    page.context.set_offline(False)
    expect(get_field(page, "Block A · Tree 3", "Hand count")).to_have_value("30")
    assert list_manual_counts(server) == [10, 20, 30]

    get_field(page, "Tree 2", "Hand count").fill("many")
    get_field(page, "Tree 1", "Hand count").fill("77")
    page.route("**/hand-count", lambda route: route.abort(), times=1)
    page.reload()
    expect(page.locator(".manual-counts")).to_contain_text("Not saved")
    expect(get_field(page, "Tree 2", "Hand count")).to_have_value("many")
    wait_for_condition(page, lambda: list_manual_counts(server) == [77, 20, 30])


def test_outbox_applies_correction_once_if_response_is_lost(server, open_page):
    file = upload_and_count(server, create_canopy_jpeg(FRUIT_COUNT))
    centers = fetch_annotation_centers(server, file)
    page = open_page(f"{server.url}/#check", DESKTOP)
    wait_for_editor(page)
    dropped_urls = drop_first_response(page, "**/marks", "PUT")
    for _ in range(5):
        centers = np.vstack([centers, find_background_point(centers)])
        page.mouse.click(*convert_to_page_point(page, centers[-1]))
        wait_for_condition(page, lambda: dropped_urls)
    count_with_model(server.client)  # a recount meanwhile must not discard the edits
    page.context.set_offline(False)
    wait_for_editor(page)
    assert fetch_state(server)["files"][0]["count"] == FRUIT_COUNT + 5
    expect(page.locator(".total b")).to_have_text(str(FRUIT_COUNT + 5))
    expect(page.locator("#toast")).to_be_empty()


def test_uploads_survive_reload_and_can_be_retried(server, open_page):
    def add_file(name, content):
        file = {"name": name, "mimeType": "image/jpeg", "buffer": content}
        page.locator("input[multiple]").set_input_files(file)

    page = open_page(server.url, DESKTOP)
    failures = page.locator(".notice.warning")
    page.route("**/photos?*", lambda route: route.fulfill(status=500, json={"detail": "disk error"}), times=1)
    add_file("a.jpg", create_canopy_jpeg(3))
    expect(failures).to_contain_text("a.jpg: disk error")
    page.route("**/photos?*", lambda route: route.abort())
    add_file("b.jpg", create_canopy_jpeg(4))
    expect(page.locator("#error-banner")).to_contain_text("to be sent: 1")
    page.reload()
    expect(failures).to_contain_text("a.jpg: disk error")
    page.unroute("**/photos?*")
    expect(page.locator(".file-grid .name")).to_have_text(["b.jpg"])
    click_button(page, "Try again")
    expect(page.locator(".file-grid .name")).to_have_text(["a.jpg", "b.jpg"])
    expect(failures).to_be_hidden()


def test_image_and_report_load_after_failure_and_report_prints(server, open_page):
    create_survey(server)
    server.client.put("/work/blocks/trees", json={"block": "", "text": "100"})
    page = open_page(server.url, DESKTOP)
    for pattern in ("**/screen.jpg?*", "**/readiness", "**/report?*"):
        page.route(pattern, lambda route: route.abort(), times=1)
    page.get_by_role("link", name="Check", exact=True).click()
    wait_for_editor(page)
    page.get_by_role("link", name="Yield", exact=True).click()
    expect(page.frame_locator("iframe").locator("h1")).to_contain_text("Crop estimate")
    expect(page.get_by_text("Working out the yield…")).to_be_hidden()
    page.emulate_media(media="print")
    expect(page.locator("iframe")).to_be_hidden()
    expect(page.locator(".print-only h1")).to_be_visible()
    verify_layout(page, "print")


def test_field_step_keeps_photos_and_count_of_planned_tree_while_offline(server, open_page):
    count_with_model(server.client)
    page = open_page(f"{server.url}/#field", ENGLISH_PHONE)
    for label, text in (("Block", "A"), ("Bearing trees", "5"), ("Trees in a row", "3")):
        page.get_by_label(label, exact=True).fill(text)
    click_button(page, "Pick the trees")
    expect(page.locator(".field-card h1")).to_have_text("Block A · Row 1 · Tree 1")
    page.context.set_offline(True)
    for content in (create_canopy_jpeg(3), encode_jpeg(np.full((300, 400, 3), 10, np.uint8))):
        page.locator("input[capture]").set_input_files(
            {"name": "image.jpg", "mimeType": "image/jpeg", "buffer": content}
        )
    expect(page.get_by_text("Photos: 2 of 2 · not yet sent: 2")).to_be_visible()
    page.get_by_label("Hand count").fill("31")
    click_button(page, "Next tree")
    expect(page.locator(".field-card h1")).to_have_text("Block A · Row 1 · Tree 2")
    expect(page.get_by_label("Hand count")).to_be_empty()
    page.route("**/photos?*", lambda route: route.abort())
    page.context.set_offline(False)
    page.reload()
    page.unroute("**/photos?*")
    click_button(page, "Previous tree")
    expect(page.locator(".field-images")).to_contain_text(re.compile("3 fruit seen.*very dark"))
    verify_layout(page, "field")
    (tree,) = fetch_state(server)["trees"]
    assert (tree["block"], tree["row"], tree["tree"], tree["counted"], len(tree["files"])) == ("A", "1", "1", 31, 2)
