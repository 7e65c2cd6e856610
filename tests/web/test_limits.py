import asyncio
import socket
from contextlib import ExitStack

from serving import upload_file, wait_until

from drupe.web import limits


def send_request_headers(port, content_length):
    """Start a request to /api/detect without sending its body, and return the open socket."""
    connection = socket.create_connection(("127.0.0.1", port), timeout=20)
    headers = (
        f"POST /api/detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: {content_length}\r\n"
        "Content-Type: multipart/form-data; boundary=x\r\n\r\n"
    )
    connection.sendall(headers.encode())
    return connection


def test_full_queue_rejects_requests_and_recovers(real_model_server):
    client = real_model_server.client
    with ExitStack() as stack:
        for _ in range(limits.MAX_CONCURRENT_REQUESTS):
            stack.enter_context(send_request_headers(real_model_server.port, 1000))
        wait_until(lambda: client.post("/api/detect").status_code == 503)
        assert client.post("/api/detect").headers["retry-after"] == "1"
        assert client.get("/api/health").is_success
        assert client.get("/work").is_success
    wait_until(lambda: client.post("/api/detect").status_code == 422)


def test_size_limit_rejects_content_length_before_the_body(real_model_server):
    with send_request_headers(real_model_server.port, 200_000_001) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_size_limit_applies_to_chunked_uploads(client, tmp_path, monkeypatch):
    monkeypatch.setitem(limits.MAX_BODY_BYTES_BY_PATH, "/work/photos", 1_000_000)
    response = upload_file(client, "a.jpg", iter([b"x" * 600_000] * 2))
    assert response.status_code == 413
    assert response.json()["detail"] == "the upload is larger than the limit of 1 MB"
    assert list(tmp_path.glob("work/*/*")) == []


def test_stalled_upload_times_out_and_stores_nothing(client, tmp_path, monkeypatch):
    sent_messages = []

    async def receive_nothing():
        await asyncio.Event().wait()

    async def record_message(message):
        sent_messages.append(message)

    monkeypatch.setattr(limits, "UPLOAD_TIMEOUT_SECONDS", 0.01)
    scope = {
        "type": "http",
        "method": "POST",
        "path": "/work/photos",
        "query_string": b"name=a.jpg",
        "headers": [(b"host", b"localhost")],
    }
    client.portal.call(client.app, scope, receive_nothing, record_message)
    assert sent_messages[0]["status"] == 408
    assert list(tmp_path.glob("work/*/*")) == []
