import errno
import json
import sqlite3

import pytest
from fastapi import Request

from drupe import DrupeError
from drupe.web.error_handlers import create_error_response
from drupe.web.workspace.errors import ConflictError, LimitExceededError, NotFoundError

CHINESE = {"accept-language": "zh-CN"}


@pytest.mark.parametrize(
    ("error", "expected_status", "expected_detail"),
    [
        (DrupeError("invalid"), 422, "invalid"),
        (DrupeError("\udcff.jpg"), 422, "\\udcff.jpg"),
        (NotFoundError("missing"), 404, "missing"),
        (ConflictError("duplicate"), 409, "duplicate"),
        (LimitExceededError("too many"), 413, "too many"),
        (OSError(errno.EACCES, "Permission denied", "/private"), 500, "the disk cannot be used: Permission denied"),
        (OSError(errno.ENOSPC, "No space"), 507, "the disk cannot be used: No space"),
        (sqlite3.OperationalError("disk is full"), 507, "the disk cannot be used: disk is full"),
    ],
)
def test_error_response_has_the_status_of_the_error_type(error, expected_status, expected_detail):
    response = create_error_response(Request({"type": "http", "headers": []}), error)
    assert response.status_code == expected_status
    assert json.loads(response.body) == {"detail": expected_detail}


def test_error_response_is_plain_text_for_browser_navigation(shared_client):
    response = shared_client.get("/work/labels.zip", headers={"accept": "text/html"})
    assert response.text == "no photo has been corrected or checked yet"


def test_error_response_translates_nested_messages(shared_client):
    response = shared_client.put("/work/blocks/area_ha", json={"block": "A", "text": "many"}, headers=CHINESE)
    assert response.json()["detail"].startswith("面积必须是")


def test_error_response_translates_middleware_errors(shared_client):
    response = shared_client.get("/work", headers=CHINESE | {"origin": "null"})
    assert response.json()["detail"] == "不接受来自 'null' 的请求"
