"""Limits on request size, concurrency and upload inactivity."""

import asyncio
from collections import Counter
from http import HTTPStatus

from fastapi import Request
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.types import Message as ASGIMessage

from drupe.i18n import Message
from drupe.media.image import MAX_FILE_BYTES
from drupe.web.error_handlers import create_error_response

MEGABYTE = 10**6
MAX_BODY_BYTES_BY_PATH = {
    "/api/detect": 200 * MEGABYTE,
    "/api/locate": 200 * MEGABYTE,
    "/work/photos": MAX_FILE_BYTES,
    "/work/videos": 20_000 * MEGABYTE,
    "/work/models": 500 * MEGABYTE,
}
DEFAULT_MAX_BODY_BYTES = 20 * MEGABYTE
MAX_CONCURRENT_REQUESTS = 32  # counted separately for the API and for the page
UPLOAD_TIMEOUT_SECONDS = 30.0  # between two chunks of a request body


def get_max_body_bytes(path: str) -> int:
    """Return the size limit of a request body for the URL path `path`."""
    return MAX_BODY_BYTES_BY_PATH.get(path, DEFAULT_MAX_BODY_BYTES)


class RequestLimitMiddleware:
    """Enforces the limits. Excess requests and an excessive Content-Length are rejected before the body is read."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._active_request_counts: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if not path.startswith(("/api/", "/work")) or path == "/api/health":
            return await self._app(scope, receive, send)
        request, max_bytes = Request(scope), get_max_body_bytes(path)
        queue_name = "api" if path.startswith("/api/") else "page"
        if int(request.headers.get("content-length", 0)) > max_bytes:
            return await create_error_response(request, _create_size_error(max_bytes))(scope, receive, send)
        if self._active_request_counts[queue_name] >= MAX_CONCURRENT_REQUESTS:
            return await create_error_response(request, _create_overload_error())(scope, receive, send)
        self._active_request_counts[queue_name] += 1
        try:
            await self._app(scope, _limit_request_body(receive, max_bytes), send)
        finally:
            self._active_request_counts[queue_name] -= 1


def _limit_request_body(receive: Receive, max_bytes: int) -> Receive:
    """Wrap `receive` to raise an `HTTPException` if the body exceeds `max_bytes` or its upload times out."""
    received_bytes, has_more_body = 0, True

    async def receive_with_limits() -> ASGIMessage:
        nonlocal received_bytes, has_more_body
        try:
            # After the last chunk, `receive` waits for a disconnect, which may take any time.
            async with asyncio.timeout(UPLOAD_TIMEOUT_SECONDS if has_more_body else None):
                message = await receive()
        except TimeoutError:
            detail = Message("the upload stalled for {seconds:g} seconds", seconds=UPLOAD_TIMEOUT_SECONDS)
            raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, detail) from None
        has_more_body = message.get("more_body", False)
        received_bytes += len(message.get("body", b""))
        if received_bytes > max_bytes:
            raise _create_size_error(max_bytes)
        return message

    return receive_with_limits


def _create_size_error(max_bytes: int) -> HTTPException:
    detail = Message("the upload is larger than the limit of {megabytes:,} MB", megabytes=max_bytes // MEGABYTE)
    return HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, detail)


def _create_overload_error() -> HTTPException:
    detail = Message("busy with {count} other requests; try again shortly", count=MAX_CONCURRENT_REQUESTS)
    return HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, detail, {"Retry-After": "1"})
