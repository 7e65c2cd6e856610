"""Draw the README's pictures from synthetic scenes. It needs the `test` extra and Chromium."""

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx2
from PIL import Image, ImageDraw, ImageFont, ImageOps
from playwright.sync_api import Page, expect, sync_playwright

import drupe
from drupe.synthetic.canopy import draw_canopy

IMAGE_DIRECTORY = Path(__file__).parent / "images"
SIZE_WH = (1000, 750)
CAPTION_HEIGHT_PX = 52
WEBP_QUALITY = 72
TIMEOUT_SECONDS = 120
DRUPE_COMMAND = (sys.executable, "-m", "drupe")


def save_with_caption(image: Image.Image, name: str, caption: str) -> None:
    """Write `image` with the caption in its pixels, so that a copy of it also says that it is synthetic."""
    canvas = ImageOps.expand(ImageOps.pad(image.convert("RGB"), SIZE_WH), (2, 2, 2, CAPTION_HEIGHT_PX), "#444444")
    center_xy = canvas.width / 2, canvas.height - CAPTION_HEIGHT_PX / 2
    ImageDraw.Draw(canvas).text(center_xy, caption, "white", ImageFont.load_default(34), anchor="mm")
    canvas.save(IMAGE_DIRECTORY / f"{name}.webp", quality=WEBP_QUALITY, method=6)


def take_screenshot(page: Page) -> Image.Image:
    return Image.open(io.BytesIO(page.screenshot(animations="disabled")))


def draw_overlay(image_path: Path) -> None:
    drupe.count_files(image_path, "litchi", image_path.parent / "results")
    with Image.open(image_path.parent / "results/overlays" / image_path.name) as overlay:
        save_with_caption(overlay, "overlay", "An overlay of a synthetic canopy")


def draw_report(page: Page, output_directory: Path) -> None:
    subprocess.run([*DRUPE_COMMAND, "demo", "--out", output_directory], check=True, stdout=subprocess.DEVNULL)
    page.goto((output_directory / "survey/report.html").as_uri())
    save_with_caption(take_screenshot(page), "report", "The report of a synthetic orchard")


def draw_app(page: Page, image_paths: list[Path], workspace_directory: Path) -> None:
    command = [*DRUPE_COMMAND, "serve", "--port", "0", "--no-browser", "--work", workspace_directory]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            with httpx2.Client(base_url=url, timeout=TIMEOUT_SECONDS, trust_env=False) as client:
                for path in image_paths:
                    client.post(
                        "/work/photos", params={"name": path.name}, content=path.read_bytes()
                    ).raise_for_status()
                client.put("/work/model", json={"name": "litchi"}).raise_for_status()
                while any(file["is_waiting"] for file in client.get("/work").json()["files"]):
                    page.wait_for_timeout(200)
            page.goto(f"{url}#check")
            expect(page.get_by_role("button", name="Done, next photo")).to_be_enabled(timeout=1000 * TIMEOUT_SECONDS)
            page.wait_for_load_state("networkidle")
            save_with_caption(take_screenshot(page), "app", "The app, with a synthetic canopy")
        finally:
            server.terminate()


def main() -> None:
    with tempfile.TemporaryDirectory() as directory_name, sync_playwright() as playwright:
        directory = Path(directory_name)
        image_paths = [directory / f"tree-{number}.jpg" for number in range(1, 5)]
        for seed, path in enumerate(image_paths):
            Image.fromarray(draw_canopy("litchi", 48 - 5 * seed, (1000, 686), 46, seed)[0]).save(path, quality=92)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": SIZE_WH[0], "height": SIZE_WH[1]}, locale="en-GB")
        draw_overlay(image_paths[0])
        draw_report(page, directory / "demo")
        draw_app(page, image_paths[1:], directory / "work")


if __name__ == "__main__":
    main()
