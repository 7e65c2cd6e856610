"""Conversion of exceptions to HTTP error responses, in the client's language."""

from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, PlainTextResponse, Response

from drupe.errors import DrupeError
from drupe.i18n import Language, translate
from drupe.web.workspace.errors import (
    STORAGE_ERRORS,
    ConflictError,
    LimitExceededError,
    NotFoundError,
    describe_error,
    hide_library_reason,
    is_disk_full,
)

MAX_REPORTED_FIELD_ERRORS = 5

_STATUS_BY_ERROR_TYPE: dict[type[Exception], int] = {
    NotFoundError: HTTPStatus.NOT_FOUND,
    ConflictError: HTTPStatus.CONFLICT,
    LimitExceededError: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
}


def get_request_language(request: Request) -> Language:
    """Return the language that the Accept-Language header selects."""
    return "zh-Hans" if request.headers.get("accept-language", "").lower().startswith("zh") else "en"


def create_error_response(request: Request, error: Exception) -> Response:
    """Return `{"detail": message}`, or plain text if a browser has navigated to the URL."""
    headers = error.headers if isinstance(error, HTTPException) else None
    detail = _get_detail(error)
    if request.scope.get("path", "").startswith("/work"):
        detail = hide_library_reason(detail)
    detail = translate(detail, get_request_language(request))
    detail = detail.encode(errors="backslashreplace").decode()  # file names may contain lone surrogates
    if request.headers.get("accept", "").startswith("text/html"):
        return PlainTextResponse(detail, _get_status_code(error), headers)
    return JSONResponse({"detail": detail}, _get_status_code(error), headers)


def register_error_handlers(app: FastAPI) -> None:
    """Make `app` respond to input errors and storage errors with `create_error_response`."""

    async def handle_error(request: Request, error: Exception) -> Response:
        return create_error_response(request, error)

    for error_type in (DrupeError, HTTPException, RequestValidationError, *STORAGE_ERRORS):
        app.add_exception_handler(error_type, handle_error)


def _get_status_code(error: Exception) -> int:
    if isinstance(error, HTTPException):
        return error.status_code
    if isinstance(error, STORAGE_ERRORS):
        return HTTPStatus.INSUFFICIENT_STORAGE if is_disk_full(error) else HTTPStatus.INTERNAL_SERVER_ERROR
    return _STATUS_BY_ERROR_TYPE.get(type(error), HTTPStatus.UNPROCESSABLE_ENTITY)


def _get_detail(error: Exception) -> str:
    if isinstance(error, HTTPException):
        return error.detail
    if isinstance(error, RequestValidationError):
        # A location starts with the part of the request, such as "body", which is omitted if a field name follows.
        return "; ".join(
            f"{'.'.join(map(str, field_error['loc'][1:] or field_error['loc']))}: {field_error['msg']}"
            for field_error in error.errors()[:MAX_REPORTED_FIELD_ERRORS]
        )
    return describe_error(error)
