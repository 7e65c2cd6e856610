"""`hf://OWNER/NAME`, against a mock Hub on localhost."""

import hashlib
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants
from serving import create_test_client
from support import save_image, save_synthetic_dataset

import drupe
from drupe.detection.model_card import BUNDLED_DIRECTORY, resolve_model
from drupe.errors import DrupeError, UsageError
from drupe.web.workspace.model_registry import ModelRegistry

COMMIT_HASH = "a1" * 20
MODEL_FILES = {
    "card.json": (BUNDLED_DIRECTORY / "apple/card.json").read_bytes(),
    "model.onnx": b"graph",
    "weights.safetensors": b"weights",
}
FILES_BY_REPOSITORY = {
    "lab/apple": MODEL_FILES | {"modeling.py": b"", "model.pt": b""},
    "lab/no-weights": {name: MODEL_FILES[name] for name in ("card.json", "model.onnx")},
    "lab/no-graph": {"card.json": MODEL_FILES["card.json"]},
    "lab/pickle": {"model.pt": b""},
}

pytestmark = pytest.mark.usefixtures("stub_runtime")


class MockHubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        repository, _, remainder = self.path[1:].partition("/resolve/")
        revision, _, file_name = remainder.partition("/")
        content = FILES_BY_REPOSITORY.get(repository, {}).get(file_name, b"")
        if repository not in FILES_BY_REPOSITORY:
            error_code = "RepoNotFound"
        elif revision not in ("main", "v1", COMMIT_HASH):
            error_code = "RevisionNotFound"
        else:
            error_code = None if file_name in FILES_BY_REPOSITORY[repository] else "EntryNotFound"
        self.send_response(404 if error_code else 200)
        if error_code:
            self.send_header("X-Error-Code", error_code)
        self.send_header("X-Repo-Commit", COMMIT_HASH)
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_GET = do_HEAD

    def log_message(self, *arguments):
        pass


def set_endpoint(monkeypatch, port):
    endpoint = f"http://127.0.0.1:{port}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}")


@pytest.fixture(autouse=True)
def hub_requests(monkeypatch, tmp_path):
    """Point huggingface_hub at the mock Hub and an empty cache. Yields the path and user agent of each request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        set_endpoint(monkeypatch, server.server_port)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield server.requests
        server.shutdown()


@pytest.fixture
def disconnect_hub(monkeypatch):
    """A function that moves the endpoint to a port that is bound but refuses connections."""
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda seconds: None)  # the retry backoff
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        yield lambda: set_endpoint(monkeypatch, closed_socket.getsockname()[1])


@pytest.mark.parametrize("uri", ["hf://lab/apple", "hf://lab/apple@v1", "hf:\\lab\\apple"])
def test_load_downloads_only_model_files_without_telemetry(hub_requests, uri):
    assert drupe.load(uri).classes == ["apple"]
    assert {path.rpartition("/")[2] for path, _ in hub_requests} == set(MODEL_FILES)
    assert not any("torch" in user_agent or "agent/" in user_agent for _, user_agent in hub_requests)
    assert {path.name: path.read_bytes() for path in resolve_model(uri).directory.iterdir()} == MODEL_FILES


def test_commands_accept_hub_model(run_command, tmp_path):
    data = save_synthetic_dataset(tmp_path / "data", {"val": 1})
    assert run_command("count", data, "--model", "hf://lab/no-weights", "--json").json["total"] == 5
    assert run_command("evaluate", data, "--model", "hf://lab/apple", "--json").json["model"] == "hf://lab/apple"


@pytest.mark.parametrize(
    ("uri", "expected_message"),
    [
        ("hf://lab/absent", "no such model"),
        ("hf://lab/apple@v2", "no such revision"),
        ("hf://lab/pickle", "no card.json"),
        ("hf://lab/no-graph", "no model.onnx"),
        ("hf://apple", "expected hf://OWNER/NAME"),
        ("hf://lab/apple/model.pt", "expected hf://OWNER/NAME"),
        ("hf://lab/..", "cannot be downloaded"),
    ],
)
def test_load_names_hub_error(uri, expected_message):
    with pytest.raises(DrupeError, match=expected_message):
        drupe.load(uri)


@pytest.mark.parametrize("uri", ["hf://lab/apple", "hf://lab/no-weights"])
def test_load_uses_cache_if_hub_is_unreachable(disconnect_hub, uri):
    drupe.load(uri)
    disconnect_hub()
    assert drupe.load(uri).classes == ["apple"]


def test_load_reports_unreachable_hub(disconnect_hub):
    disconnect_hub()
    with pytest.raises(DrupeError, match=r"127\.0\.0\.1:\d+ cannot be reached"):
        drupe.load("hf://lab/apple")


def test_load_names_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(UsageError, match=r"\[hub\]"):
        drupe.load("hf://lab/apple")


def test_load_makes_no_request_without_scheme(hub_requests):
    with pytest.raises(UsageError, match="neither a model folder"):
        drupe.load("lab/apple")
    assert hub_requests == []


def test_server_lists_hub_model_under_its_name(tmp_path):
    registry = ModelRegistry(tmp_path / "models", [Path("hf://lab/no-weights")], None)
    assert registry.load_detector("no-weights").classes == ["apple"]


def test_server_downloads_nothing_for_client(hub_requests, tmp_path):
    files = {"photo": ("tree.jpg", save_image(tmp_path / "tree.jpg").read_bytes())}
    with create_test_client(tmp_path / "work") as client:
        responses = [
            client.post("/api/detect", files=files, data={"fruit": "hf://lab/apple"}),
            client.put("/work/model", json={"name": "hf://lab/apple"}),
        ]
    assert all("no model is named" in response.text for response in responses)
    assert hub_requests == []
