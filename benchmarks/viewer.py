"""Frame times of the app's viewer on a 12 MP image with about 600 fruit, in headless Chromium.

python benchmarks/viewer.py
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright
from server import run_server

from drupe.media.encoding import encode_jpeg
from drupe.synthetic.canopy import draw_canopy

# Width and height in CSS pixels, and the device pixel ratio.
VIEWPORTS = [(1280, 800, 1), (390, 844, 2)]
# Sends one input event per animation frame, reversing direction every 60 frames, and returns the frames' timestamps.
ANIMATION_SCRIPT = """async (gesture) => {
  const canvas = document.querySelector("canvas"), timestamps = [];
  for (let frameIndex = 0; frameIndex < 240; frameIndex++) {
    const sign = frameIndex % 120 < 60 ? -1 : 1, key = sign < 0 ? "ArrowLeft" : "ArrowRight";
    const wheelEvent = new WheelEvent("wheel", { deltaY: 14 * sign, clientX: 200, clientY: 300 });
    canvas.dispatchEvent(gesture === "zoom" ? wheelEvent : new KeyboardEvent("keydown", { key, shiftKey: true }));
    timestamps.push(await new Promise(requestAnimationFrame));
  }
  return timestamps;
}"""


def print_frame_times(page: Page, viewport_name: str) -> None:
    page.wait_for_selector("canvas[data-preview]")
    page.evaluate(ANIMATION_SCRIPT, "zoom")  # a warm-up, which loads the full-size preview
    for gesture in ("zoom", "pan"):
        frame_times_ms = np.diff(page.evaluate(ANIMATION_SCRIPT, gesture))
        fps, p95_ms = 1000 / frame_times_ms.mean(), np.percentile(frame_times_ms, 95)
        print(f"| {viewport_name} | {page.inner_text('.total b')} | {gesture} | {fps:.0f} | {p95_ms:.0f} |", flush=True)
        page.locator("canvas").press("+")


def main() -> None:
    jpeg = encode_jpeg(np.tile(draw_canopy("litchi", 50, (1000, 1000), 40)[0], (3, 4, 1)))
    with (
        tempfile.TemporaryDirectory() as workspace_directory,
        sync_playwright() as playwright,
        run_server(Path(workspace_directory)) as (port, _),
    ):
        url = f"http://127.0.0.1:{port}/"
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        client = playwright.request.new_context(base_url=url)
        client.post("/work/photos?name=tree.jpg", data=jpeg)
        client.put("/work/model", data={"name": "litchi"})
        print("| Viewport | Fruit | Gesture | FPS | 95th percentile, ms |\n|---|--:|---|--:|--:|")
        for width, height, pixel_ratio in VIEWPORTS:
            page = browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=pixel_ratio)
            page.goto(f"{url}#check")
            print_frame_times(page, f"{width}×{height}, pixel ratio {pixel_ratio}")
            page.close()


if __name__ == "__main__":
    main()
