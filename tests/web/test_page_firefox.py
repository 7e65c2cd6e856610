"""The main path in Firefox, through geckodriver and the W3C WebDriver protocol."""

import base64
import os
import re
import shutil
import subprocess
from pathlib import Path

import httpx2
import pytest
from page_support import IMAGE_SIZE_WH, fetch_annotation_centers, fetch_state
from serving import TIMEOUT_SECONDS, create_canopy_jpeg, wait_until

FIREFOX_PATH = shutil.which("firefox-esr") or shutil.which("firefox")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (FIREFOX_PATH and shutil.which("geckodriver")), reason="needs Firefox and geckodriver"),
]


class FirefoxSession:
    """A WebDriver session. Its methods take XPath expressions, and wait for the element."""

    def __init__(self, client):
        options = {"binary": FIREFOX_PATH, "args": ["-headless"], "prefs": {"intl.accept_languages": "en"}}
        capabilities = {"moz:firefoxOptions": options, "timeouts": {"implicit": 20_000}}
        response = client.post("/session", json={"capabilities": {"alwaysMatch": capabilities}}).raise_for_status()
        self.client, self.path = client, f"/session/{response.json()['value']['sessionId']}"

    def send_command(self, path, **body):
        response = self.client.post(f"{self.path}/{path}", json=body)
        assert response.is_success, response.text
        return response.json()["value"]

    def find_element(self, xpath):
        return self.send_command("element", using="xpath", value=xpath)

    def send_element_command(self, xpath, command, **body):
        (element_id,) = self.find_element(xpath).values()
        self.send_command(f"element/{element_id}/{command}", **body)

    def click_control(self, text):
        self.send_element_command(f"//*[self::a or self::button][not(@disabled)][normalize-space()='{text}']", "click")

    def type_text(self, xpath, text):
        self.send_element_command(xpath, "value", text=text)


@pytest.fixture
def firefox():
    with subprocess.Popen(["geckodriver", "--port", "0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"Listening on (\S+)", process.stdout.readline())[1]
            with httpx2.Client(base_url=f"http://{address}", timeout=TIMEOUT_SECONDS, trust_env=False) as client:
                session = FirefoxSession(client)
                yield session
                client.delete(session.path)
        finally:
            process.terminate()


def test_page_workflow_in_firefox(server, firefox, tmp_path):
    counts = [8, 11, 14]
    paths = [tmp_path / f"{index}.jpg" for index in range(len(counts))]
    for path, count in zip(paths, counts, strict=True):
        path.write_bytes(create_canopy_jpeg(count))
    firefox.send_command("url", url=server.url)
    firefox.send_element_command("//input[@value='litchi']", "click")
    firefox.type_text("//input[@multiple]", "\n".join(map(str, paths)))
    firefox.find_element(f"//*[@class='total']/b[.='{sum(counts)}']")

    firefox.click_control("Check the fruit")
    firefox.find_element("//aside//h1[.='2.jpg']")
    canvas = firefox.find_element("//canvas[@data-preview]")
    canvas_size_wh = firefox.send_command(
        "execute/sync", script="return [arguments[0].clientWidth, arguments[0].clientHeight]", args=[canvas]
    )
    center_xy = fetch_annotation_centers(server, fetch_state(server)["files"][2])[0]
    x, y = ((center_xy - IMAGE_SIZE_WH / 2) * (canvas_size_wh / IMAGE_SIZE_WH).min()).round().astype(int).tolist()
    actions = [{"type": "pointerMove", "origin": canvas, "x": x, "y": y}]
    actions += [{"type": event_type, "button": 0} for event_type in ("pointerDown", "pointerUp")]
    firefox.send_command("actions", actions=[{"type": "pointer", "id": "mouse", "actions": actions}])
    for number in (1, 2, 3):
        firefox.find_element(f"//small[.='{number} of 3']")
        firefox.click_control("Done, next photo")

    firefox.type_text("//label[span='Photos of each tree']/input", "\ue010\ue0031")  # End, Backspace, 1
    firefox.click_control("Number them in order")
    for number, manual_count in enumerate((16, 22, 26), 1):
        firefox.type_text(f"//li[@aria-label='Tree {number}']//input", str(manual_count))
    firefox.type_text("//label[span='Bearing trees']/input", "300")
    firefox.send_command("refresh")  # while the last field is unsent
    wait_until(lambda: fetch_state(server)["blocks"][0]["trees"] == 300)
    assert [file["count"] for file in fetch_state(server)["files"]] == [8, 11, 13]

    firefox.click_control("Yield")
    firefox.find_element("//section[not(div[@class='notice'])]/iframe")
    if directory := os.environ.get("DRUPE_SCREENSHOTS"):
        Path(directory, "firefox.pdf").write_bytes(base64.b64decode(firefox.send_command("print")))
    firefox.send_command("frame", id=firefox.find_element("//iframe"))
    firefox.find_element("//*[contains(@class, 'summary')]//b[.='6,400']")
