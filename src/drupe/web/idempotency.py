"""Idempotent edits: a request that is repeated with the same Idempotency-Key header is applied once."""

import inspect
import json
from collections.abc import Callable
from functools import wraps
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import Header
from starlette.exceptions import HTTPException

from drupe.i18n import Message
from drupe.web.workspace.database import Workspace

# The format is "<workspace ID>.<random text>".
IdempotencyKey = Annotated[str | None, Header(alias="Idempotency-Key", max_length=100)]


def find_response(workspace: Workspace, key: str | None) -> str | None:
    """Return the JSON body of the response to the request with `key`, or None if it has not been applied.

    Raises:
        HTTPException: If the edit was made in another workspace, which was served at the same address.
    """
    if key is not None and key.partition(".")[0] != workspace.id:
        raise HTTPException(HTTPStatus.MISDIRECTED_REQUEST, Message("this change belongs to another work folder"))
    rows = workspace.fetch_rows("SELECT response FROM applied_edits WHERE key = ?", key)
    return rows[0]["response"] if rows else None


def save_response(workspace: Workspace, key: str | None, body: object) -> None:
    """Record that the request with `key` has been applied."""
    if key is not None:
        with workspace.begin_transaction() as connection:
            connection.execute("REPLACE INTO applied_edits VALUES (?, ?)", (key, json.dumps(body)))


def make_idempotent(workspace: Workspace) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator for a synchronous route. The edit and its key are committed in one transaction."""

    def decorate_route(route: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(route)
        def apply_once(idempotency_key: str | None, **arguments: object) -> Any:
            with workspace.begin_transaction():
                if (response := find_response(workspace, idempotency_key)) is not None:
                    return json.loads(response)
                body = route(**arguments)
                save_response(workspace, idempotency_key, body)
                return body

        signature = inspect.signature(route)
        key_parameter = inspect.Parameter(
            "idempotency_key", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=IdempotencyKey
        )
        parameters = [*signature.parameters.values(), key_parameter]
        vars(apply_once)["__signature__"] = signature.replace(parameters=parameters)  # which FastAPI reads
        return apply_once

    return decorate_route
