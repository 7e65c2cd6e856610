"""Helpers for the tests that drive the page with Playwright. DRUPE_SCREENSHOTS names a directory for screenshots."""

import json
import os
import re
import shutil
from importlib import resources
from pathlib import Path

import numpy as np
from playwright.sync_api import expect
from serving import count_with_model, create_canopy_jpeg, upload_file, wait_until, wait_until_counted

import drupe

CHROMIUM_PATH = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
CHINESE_CATALOG = json.loads(resources.files("drupe.web").joinpath("static/zh-Hans.json").read_bytes())
DESKTOP = {"viewport": {"width": 1280, "height": 800}, "locale": "en-GB"}
PHONE = {"viewport": {"width": 360, "height": 740}, "locale": "zh-CN", "is_mobile": True, "has_touch": True}
ENGLISH_PHONE = PHONE | {"locale": "en"}
IMAGE_SIZE_WH = np.array([400, 300])
FRUIT_COUNT = 8
expect.set_options(timeout=20_000)


def verify_layout(page, screenshot_name):
    """Assert that the page does not overflow horizontally, and save a screenshot if requested."""
    width = page.viewport_size["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width, f"{screenshot_name} overflows the viewport"
    if screenshot_directory := os.environ.get("DRUPE_SCREENSHOTS"):
        page.evaluate("scrollTo(0, 0)")
        page.wait_for_timeout(400)
        page.screenshot(path=Path(screenshot_directory, f"{width}-{screenshot_name}.png"), full_page=True)


def convert_to_page_point(page, image_xy, image_size_wh=IMAGE_SIZE_WH):
    """Map image pixels to page coordinates, assuming that the image is fitted to the canvas."""
    box = page.locator("canvas").bounding_box()
    canvas_size_wh = np.array([box["width"], box["height"]])
    scale = (canvas_size_wh / image_size_wh).min()
    return ([box["x"], box["y"]] + canvas_size_wh / 2 + (image_xy - image_size_wh / 2) * scale).tolist()


def get_annotations_path(file):
    return f"/work/files/{file['id']}/marks"


def fetch_annotations(server, file):
    return server.client.get(get_annotations_path(file)).json()["marks"]


def fetch_annotation_centers(server, file):
    boxes = [annotation["xyxy"] for annotation in fetch_annotations(server, file)]
    return drupe.Detections.from_arrays(boxes).center_xy


def upload_and_count(server, jpeg):
    """Return the file's entry in the page's state."""
    server.client.post("/work/photos", params={"name": "tree.jpg"}, content=jpeg)
    server.client.put("/work/model", json={"name": "litchi"})
    return wait_until_counted(server.client)["files"][0]


def find_background_point(centers_xy):
    """Return a point that is far from every fruit, and not under a toolbar."""
    grid = np.mgrid[40:360:10, 80:260:10].reshape(2, -1).T
    return grid[np.linalg.norm(grid[:, None] - centers_xy, axis=2).min(1).argmax()]


def upload_canopies(server, *names):
    """Upload and count a distinct image under each name, and return the state's files."""
    for index, name in enumerate(names):
        upload_file(server.client, name, create_canopy_jpeg(FRUIT_COUNT + index, index)).raise_for_status()
    return count_with_model(server.client)


def create_survey(server, tree_count=3):
    """Create trees 1, 2, ... in the default block, each with one image."""
    files = upload_canopies(server, *(f"{number}/a.jpg" for number in range(1, tree_count + 1)))
    server.client.post("/work/assign/by-folders").raise_for_status()
    return files


def fetch_state(server):
    return server.client.get("/work").json()


def get_field(page, group_name, label):
    return page.get_by_role("group", name=group_name).get_by_label(label, exact=True)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def wait_for_editor(page):
    expect(page.locator(".save-status")).to_have_text(re.compile(f"Saved|{CHINESE_CATALOG['Saved']}"))
    expect(page.locator("canvas")).to_have_attribute("data-preview", re.compile("."))


def drop_first_response(page, pattern, method):
    """Let one request reach the server, and then cut the network before its response arrives."""
    dropped_urls = []

    def handle_request(route):
        if dropped_urls or route.request.method != method:
            return route.fallback()
        route.fetch()
        dropped_urls.append(route.request.url)
        page.context.set_offline(True)
        return route.abort()

    page.route(pattern, handle_request)
    return dropped_urls


def wait_for_condition(page, condition):
    """Like `wait_until`, but Playwright keeps dispatching events."""
    return wait_until(lambda: page.wait_for_timeout(20) or condition())
