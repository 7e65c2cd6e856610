import pytest
from serving import create_test_client

from drupe.web.auth import AccessPolicy

TOKEN = "0123456789abcdefghijkl"


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"host": "127.0.0.1:8000", "origin": "http://127.0.0.1:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "orchard.example"}, 400),
        ({"host": "localhost.orchard.example:8000"}, 400),
        ({"host": "orchard.example@localhost"}, 400),
        ({"host": "[broken"}, 400),
        ({"origin": "http://orchard.example"}, 403),
        ({"origin": "http://localhost:9000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}, 403),
    ],
)
def test_access_control_rejects_foreign_hosts_and_origins(real_model_server, headers, expected_status):
    for path in ("/", "/work", "/api/health"):
        assert real_model_server.client.get(path, headers=headers).status_code == expected_status


def test_access_control_allows_cross_site_navigation_to_the_page_only(real_model_server):
    headers = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert real_model_server.client.get("/", headers=headers).status_code == 200
    assert real_model_server.client.get("/work/counts.csv", headers=headers).status_code == 403


def test_access_control_requires_the_token_for_every_path(tmp_path):
    url = f"http://192.168.1.2:8000/?token={TOKEN}"
    with create_test_client(tmp_path, access_policy=AccessPolicy(TOKEN, network_urls=(url,))) as client:
        for path in ("/", "/?token=wrong", "/static/main.js", "/work", "/api/health", "/docs", "/openapi.json"):
            assert client.get(path, headers={"authorization": "Bearer wrong"}).status_code == 401

        bearer = {"authorization": f"Bearer {TOKEN}"}
        assert client.get("/work", headers=bearer | {"host": "orchard.example"}).status_code == 400
        assert [link["url"] for link in client.get("/work/setup", headers=bearer).json()["links"]] == [url]

        assert client.get("/work").status_code == 401
        redirect = client.get(f"/?token={TOKEN}", follow_redirects=False)
        assert redirect.headers["location"] == "/"
        assert "HttpOnly" in redirect.headers["set-cookie"]
        assert client.get("/work").is_success
