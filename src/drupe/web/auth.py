"""Access control: Host and Origin validation, the access token, and security headers."""

import ipaddress
import secrets
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.types import Message as ASGIMessage

from drupe.i18n import Message
from drupe.web.error_handlers import create_error_response

COOKIE_MAX_AGE_SECONDS = 30 * 24 * 3600

# Values of the Content-Security-Policy (CSP) header.
_DEFAULT_CSP = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
_CSP_BY_PATH = {
    "/docs": f"{_DEFAULT_CSP}; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'",
    "/work/report": "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'self'",
}
_DEFAULT_HEADERS = {"x-content-type-options": "nosniff", "referrer-policy": "same-origin", "cache-control": "no-cache"}


@dataclass(frozen=True)
class AccessPolicy:
    """The requests that the server accepts.

    Attributes:
        token: The access token that every request must carry, or None if none is required.
        allowed_hosts: Lowercase host names that are accepted besides loopback and the socket's own address.
        network_urls: URLs, with the token, at which other devices reach the server.
    """

    token: str | None = None
    allowed_hosts: frozenset[str] = frozenset()
    network_urls: tuple[str, ...] = ()


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback IP address or `localhost`."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class AccessControlMiddleware:
    """Enforces an `AccessPolicy`, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, policy: AccessPolicy) -> None:
        self._app = app
        self._policy = policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: ASGIMessage) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _DEFAULT_HEADERS.items():
                    headers.setdefault(name, value)
                headers.setdefault("content-security-policy", _CSP_BY_PATH.get(scope["path"], _DEFAULT_CSP))
            await send(message)

        request = Request(scope)
        try:
            self._validate_host(request)
            _validate_origin(request)
            response = self._authenticate_request(request) if self._policy.token else None
        except HTTPException as error:
            response = create_error_response(request, error)
        await (response or self._app)(scope, receive, send_with_headers)

    def _validate_host(self, request: Request) -> None:
        """Reject an unknown Host header, which prevents DNS rebinding."""
        host = request.headers.get("host", "").lower()
        hostname = _parse_hostname(host)
        if not (
            is_loopback(hostname) or hostname == request.scope["server"][0] or hostname in self._policy.allowed_hosts
        ):
            raise HTTPException(
                HTTPStatus.BAD_REQUEST,
                Message("the Host {host!r} is not this server; use its link, or start with --allow-host", host=host),
            )

    def _authenticate_request(self, request: Request) -> Response | None:
        """Verify the token. If it is in the URL, return a redirect that moves it to a cookie."""
        cookie_name = f"drupe-{request.scope['server'][1]}"  # cookies are shared by all ports of a host
        if request.scope["path"] == "/" and self._is_valid_token(token := request.query_params.get("token", "")):
            redirect = RedirectResponse("/", HTTPStatus.SEE_OTHER)
            redirect.set_cookie(cookie_name, token, COOKIE_MAX_AGE_SECONDS, httponly=True, samesite="lax")
            return redirect
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        if self._is_valid_token(credentials if scheme.lower() == "bearer" else request.cookies.get(cookie_name, "")):
            return None
        raise HTTPException(
            HTTPStatus.UNAUTHORIZED,
            Message(
                "the token is missing or out of date; open the link, or scan the QR code, that `drupe serve` shows"
            ),
            {"WWW-Authenticate": "Bearer"},
        )

    def _is_valid_token(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(), str(self._policy.token).encode())


def _parse_hostname(host: str) -> str:
    """Return the Host header without its port, or an empty string if it is malformed."""
    if any(character in host for character in "@/?#"):
        return ""
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _validate_origin(request: Request) -> None:
    """Reject cross-origin requests, except top-level navigation to the page or to the API documentation."""
    host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
        raise HTTPException(
            HTTPStatus.FORBIDDEN, Message("requests from the Origin {origin!r} are refused", origin=origin)
        )
    is_navigation = request.scope["path"] in ("/", "/docs") and request.headers.get("sec-fetch-dest") == "document"
    if request.headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_navigation:
        raise HTTPException(HTTPStatus.FORBIDDEN, Message("requests from other sites' pages are refused"))
