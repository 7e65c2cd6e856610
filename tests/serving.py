"""Test servers, and images to upload to them. They run the stub runtime unless `real_model` is set."""

import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext
from functools import cache
from unittest.mock import patch
from urllib.parse import urlsplit

import httpx2
import stub_runtime
from fastapi.testclient import TestClient

from drupe.media.encoding import encode_jpeg
from drupe.synthetic.canopy import draw_canopy
from drupe.web.app import create_app
from drupe.web.auth import AccessPolicy
from drupe.web.workspace.database import Workspace
from drupe.web.workspace.model_registry import ModelRegistry

TIMEOUT_SECONDS = 60
POLL_INTERVAL_SECONDS = 0.02


class ServerProcess:
    """`drupe serve` in a child process, as a context manager. `link` is the URL that it prints, with any token."""

    def __init__(self, workspace_directory, *options, port=0, env=None, real_model=False, script=stub_runtime):
        program = ["-m", "drupe"] if real_model else [script.__file__]
        command = [sys.executable, *program, "serve", "--port", port, "--work", workspace_directory, *options]
        self.process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, encoding="utf-8", env=env)
        self.link = self.process.stdout.readline().split()[-1]
        self.port = urlsplit(self.link).port
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = httpx2.Client(base_url=self.url, timeout=TIMEOUT_SECONDS, trust_env=False)

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        self.kill()

    def kill(self):
        self.client.close()
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


@contextmanager
def create_test_client(workspace_directory, *, real_model=False, access_policy=None):
    """Run the app in this process, and yield a client for it."""
    with nullcontext() if real_model else patch("drupe.detection.loading.open_runtime", stub_runtime.open_stub_runtime):
        workspace = Workspace(workspace_directory)
        app = create_app(
            workspace, ModelRegistry(workspace.models_directory, [], None), access_policy or AccessPolicy()
        )
        with TestClient(app, "http://localhost:8000") as client:
            yield client


@cache
def create_canopy_jpeg(count=8, seed=0, size_wh=(400, 300)):
    """Return a synthetic JPEG image of `count` litchis."""
    return encode_jpeg(draw_canopy("litchi", count, size_wh, 28, seed)[0])


def wait_until(condition):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {TIMEOUT_SECONDS} s"
        time.sleep(POLL_INTERVAL_SECONDS)
    return value


def wait_until_counted(client):
    """Poll the page's state until no file is waiting to be counted, and return it."""

    def get_final_state():
        state = client.get("/work").json()
        return None if any(file["is_waiting"] for file in state["files"]) else state

    return wait_until(get_final_state)


def upload_file(client, name, content, endpoint="photos"):
    return client.post(f"/work/{endpoint}", params={"name": name}, content=content)


def count_with_model(client, model_name="litchi"):
    """Select a model, wait for the recount, and return the state's files."""
    client.put("/work/model", json={"name": model_name}).raise_for_status()
    return wait_until_counted(client)["files"]


def correct_annotations(client, file, remove_count=0, is_reviewed=False):
    """Mark the first `remove_count` boxes of `file` as removed, and return the response."""
    url = f"/work/files/{file['id']}/marks"
    body = client.get(url).json()
    for annotation in body["marks"][:remove_count]:
        annotation["state"] = "removed"
    return client.put(url, json=body | {"is_checked": is_reviewed}).raise_for_status()
