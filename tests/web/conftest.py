import pytest
import stand_in_training
from page_support import CHROMIUM_PATH
from playwright.sync_api import sync_playwright
from serving import ServerProcess, create_test_client


@pytest.fixture
def client(tmp_path):
    """A client of an in-process app with an empty workspace at `tmp_path / "work"`."""
    with create_test_client(tmp_path / "work") as client:
        yield client


@pytest.fixture(scope="module")
def shared_client(tmp_path_factory):
    """Like `client`, for tests that leave the workspace unchanged."""
    with create_test_client(tmp_path_factory.mktemp("work")) as client:
        yield client


@pytest.fixture(scope="session")
def real_model_server(tmp_path_factory):
    """A server process with the real inference runtime. Tests must leave its workspace unchanged."""
    with ServerProcess(tmp_path_factory.mktemp("work"), real_model=True) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM_PATH:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH)


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("page") / "orchard", script=stand_in_training) as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.client.delete("/work")
    shared_server.client.put("/work/model", json={"name": "litchi"})
    for name in shared_server.client.get("/work").json()["models"]["removable"]:
        shared_server.client.delete("/work/models", params={"name": name})
    return shared_server


@pytest.fixture
def open_page(browser):
    """Open pages, and fail on any uncaught exception, CSP violation or cross-origin request in them."""
    errors, contexts = [], []

    def create_page(url, device):
        contexts.append(browser.new_context(**device))
        page = contexts[-1].new_page()
        allowed_prefixes = "/".join(url.split("/")[:3]), "data:", "blob:"
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.on("request", lambda request: request.url.startswith(allowed_prefixes) or errors.append(request.url))
        page.goto(url)
        return page

    yield create_page
    for context in contexts:
        context.close()
    assert errors == []
