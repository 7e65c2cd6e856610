"""A `drupe serve` process for benchmarks, and an HTTP client with little CPU overhead."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from commands import DRUPE_COMMAND

MULTIPART_BOUNDARY = "drupe-benchmark-boundary"


@contextmanager
def run_server(workspace_directory: Path) -> Iterator[tuple[int, psutil.Process]]:
    """Start a server on a free loopback port, and yield the port and the process."""
    command = [*DRUPE_COMMAND, "serve", "--port", "0", "--work", workspace_directory]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield urlsplit(process.stdout.readline().split()[-1]).port, process
        finally:
            process.terminate()


def encode_multipart_form(**fields: object) -> bytes:
    """Encode `fields` as a multipart body. A `Path` is sent as a file, and any other value as text."""
    body = b""
    for name, value in fields.items():
        disposition = f'form-data; name="{name}"'
        if isinstance(value, Path):
            disposition += f'; filename="{value.name}"'
        content = value.read_bytes() if isinstance(value, Path) else str(value).encode()
        body += f"--{MULTIPART_BOUNDARY}\r\nContent-Disposition: {disposition}\r\n\r\n".encode() + content + b"\r\n"
    return body + f"--{MULTIPART_BOUNDARY}--\r\n".encode()


class ApiClient(HTTPConnection):
    """A persistent connection to the API on `port`."""

    def __init__(self, port: int) -> None:
        super().__init__("127.0.0.1", port)

    def post(self, endpoint: str, body: bytes) -> bytes:
        """Send a multipart `body` to `/api/<endpoint>`, and return the body of the successful response."""
        headers = {"Content-Type": f"multipart/form-data; boundary={MULTIPART_BOUNDARY}"}
        self.request("POST", f"/api/{endpoint}", body, headers)
        response = self.getresponse()
        if response.status != HTTPStatus.OK:
            raise RuntimeError(f"/api/{endpoint} returned status {response.status}: {response.read()!r}")
        return response.read()
